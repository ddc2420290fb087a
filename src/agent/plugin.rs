//! A plugin is a program of the operator's that prints JSON.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::Value;
use tokio::io::AsyncReadExt;
use tokio::process::Command;

const LARGEST_OUTPUT: u64 = 16 << 10;
const LONGEST: Duration = Duration::from_secs(10);

/// Ends a plugin with its own children, which would otherwise pile up.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        self.0.into_iter().for_each(|it| _ = kill_process_group(it, Signal::KILL));
    }
}

pub async fn run(program: &Path, patience: Duration) -> Result<Value, String> {
    let mut command = Command::new(program);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).process_group(0).kill_on_drop(true);
    let mut child = command.spawn().map_err(|why| format!("it cannot be run: {why}"))?;
    let mut group = Group(child.id().and_then(|it| Pid::from_raw(it.cast_signed())));
    let (mut output, patience) = (Vec::new(), patience.clamp(Duration::from_secs(1), LONGEST));
    let finish = async {
        if let Some(printed) = child.stdout.take() {
            printed.take(LARGEST_OUTPUT + 1).read_to_end(&mut output).await?;
        }
        child.wait().await
    };
    let Ok(status) = tokio::time::timeout(patience, finish).await else {
        return Err(format!("it did not end within {}", humantime::format_duration(patience)));
    };
    // Once it has been waited for, its number may be another's.
    group.0 = None;
    match status.map_err(|why| why.to_string())? {
        _ if output.len() as u64 > LARGEST_OUTPUT => {
            Err(format!("it prints over {} KiB", LARGEST_OUTPUT >> 10))
        }
        status if !status.success() => Err(format!("it ends with {status}")),
        _ => serde_json::from_slice(&output).map_err(|why| format!("it prints no JSON: {why}")),
    }
}
