//! What is done on a device, over SSH: measuring it, joining it, and taking it out again.

mod ssh;

use std::path::PathBuf;
use std::time::Duration;

use ipnet::IpNet;

pub use self::ssh::{Credentials, Failure};
use crate::fleet::Quantity;
use crate::supply::{Capacity, Device};

const PROBE: &str =
    "uname -m; nproc; grep MemTotal /proc/meminfo; ls /dev | grep -c '^nvidia[0-9]' || true";
const PROBE_PATIENCE: Duration = Duration::from_secs(30);
pub const SCRIPT_PATIENCE: Duration = Duration::from_mins(15);

/// What the operator has allowed.
#[derive(Clone, Default)]
pub struct Access {
    pub ranges: Vec<IpNet>,
    /// The files are read at each use.
    pub join: Option<PathBuf>,
    pub leave: Option<PathBuf>,
}

pub struct Visit {
    pub access: Access,
    pub device: Device,
    pub credentials: Credentials,
}

impl Visit {
    pub fn probe(&self) -> Result<Capacity, Failure> {
        let said = self.run("the probe", PROBE, PROBE_PATIENCE)?;
        capacity(&said)
            .ok_or_else(|| Failure::Lasting("its answer to the probe is not that of Linux".into()))
    }

    /// With `afresh`, whatever an earlier try has left is removed first.
    pub fn join(&self, measured: &Capacity, afresh: bool) -> Result<(), Failure> {
        if afresh {
            self.leave().map_err(|why| {
                tracing::warn!(device = %self.device.name, "{why}");
                Failure::Lasting("an earlier join could not be undone".into())
            })?;
        }
        let [cpu, memory] = self.device.allowance(measured);
        let rest = |all: Quantity, allowed: Quantity| {
            Quantity::from_thousandths(all.thousandths().saturating_sub(allowed.thousandths()))
                .to_string()
        };
        let variables = [
            ("STOWAGE_ARCHITECTURE", measured.architecture.clone().unwrap_or_default()),
            ("STOWAGE_RESERVED_CPU", rest(measured.cpu, cpu)),
            ("STOWAGE_RESERVED_MEMORY", rest(measured.memory, memory)),
        ];
        self.run_script("the join command", self.access.join.as_ref(), &variables)
    }

    pub fn leave(&self) -> Result<(), Failure> {
        self.run_script("the leave command", self.access.leave.as_ref(), &[])
    }

    fn run_script(
        &self,
        what: &str,
        file: Option<&PathBuf>,
        more: &[(&str, String)],
    ) -> Result<(), Failure> {
        let script = file
            .and_then(|it| std::fs::read_to_string(it).ok())
            .ok_or_else(|| Failure::Passing(format!("{what} cannot be read")))?;
        let device = &self.device;
        let own = [
            ("STOWAGE_NODE_NAME", device.name.to_string()),
            ("STOWAGE_CLUSTER", device.cluster().to_string()),
            ("STOWAGE_OWNER", device.spec.owner.clone()),
        ];
        let export = |(name, value): &(&str, String)| {
            Some(format!("export {name}={}\n", shlex::try_quote(value).ok()?))
        };
        let exports: Option<String> = own.iter().chain(more).map(export).collect();
        let exports = exports.ok_or_else(|| {
            Failure::Lasting("its file has a character that no shell takes".into())
        })?;
        self.run(what, &(exports + &script.replace("\r\n", "\n")), SCRIPT_PATIENCE).map(drop)
    }

    fn run(&self, what: &str, script: &str, patience: Duration) -> Result<String, Failure> {
        let session = ssh::connect(&self.device, &self.access.ranges, &self.credentials)?;
        // The braces make the shell read all of it before a command can take the rest for its input.
        let (code, said) =
            ssh::run(&session, &format!("set -e\n{{\n{script}\n}} </dev/null\n"), patience)
                .map_err(|why| Failure::Passing(format!("{what} broke off: {why}")))?;
        // It may quote a token, so it is not for the status branch.
        tracing::debug!(device = %self.device.name, "{what} says: {}", crate::diagnostic::printable(&said));
        if code == 0 {
            Ok(said)
        } else {
            Err(Failure::Lasting(format!(
                "{what} ended with {code}; the log has its output at --log-level debug"
            )))
        }
    }
}

/// A login may print lines of its own first.
fn capacity(said: &str) -> Option<Capacity> {
    let lines: Vec<&str> = said.lines().map(str::trim).collect();
    let [architecture, cores, memory, gpus] = lines.last_chunk()?;
    let kibibytes: u64 =
        memory.strip_prefix("MemTotal:")?.strip_suffix("kB")?.trim().parse().ok()?;
    let architecture = Some(crate::fleet::architecture(architecture))
        .filter(|it| crate::fleet::is_label_value(it))?;
    Some(Capacity {
        cpu: Quantity::from_units(cores.parse::<u16>().ok()?.into()),
        memory: Quantity::from_mebibytes(kibibytes.min(1 << 40).div_ceil(1024)),
        gpu: gpus.parse().ok()?,
        architecture: Some(architecture.to_owned()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_is_read_past_a_greeting_and_no_odd_word_is_kept() {
        let found = capacity("Welcome\naarch64\n4\nMemTotal:  3884032 kB\n0\n").unwrap();
        assert_eq!(
            (found.architecture.as_deref(), found.memory.to_string()),
            (Some("arm64"), "3793Mi".to_owned())
        );
        assert_eq!(capacity("$(reboot)\n4\nMemTotal: 1 kB\n0"), None);
    }
}
