//! Runs this same binary as a worker: a JSON request in, a JSON response out.
//!
//! A loop, a huge value or a crash there cannot harm the caller. Time is limited as processor
//! time, so that a busy machine does not change a verdict.

use std::io::{Read, Write};
use std::process::{Command, Stdio};

use rustix::process::{Resource, Rlimit, setrlimit};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub const SECONDS: u64 = 10;
pub const MEMORY_GIB: u64 = 2;
const LARGEST_RESPONSE: u64 = 16 << 20;
/// A large repository needs more time without being at fault.
const REQUEST_BYTES_PER_EXTRA_SECOND: u64 = 100_000;

#[derive(Debug, thiserror::Error)]
pub enum WorkerError {
    #[error("it crashed, or ran past its limit of {SECONDS} seconds or {MEMORY_GIB} GiB")]
    Exhausted,
    #[error("its worker could not be run: {0}")]
    Io(#[from] std::io::Error),
}

pub fn call<R: DeserializeOwned>(
    subcommand: &str,
    request: &impl Serialize,
) -> Result<R, WorkerError> {
    let request = serde_json::to_vec(request).map_err(std::io::Error::from)?;
    // Unlike the binary's path, this still names the running build after an upgrade.
    let mut child = Command::new("/proc/self/exe")
        .arg(subcommand)
        .env_clear()
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()?;
    // The worker reads all of its input before it writes. If it dies first, that shows below.
    let _ = child.stdin.take().map(|mut input| input.write_all(&request));
    let mut response = Vec::new();
    let read =
        child.stdout.take().map(|output| output.take(LARGEST_RESPONSE).read_to_end(&mut response));
    child.wait()?;
    read.transpose()?;
    serde_json::from_slice(&response).map_err(|_| WorkerError::Exhausted)
}

/// The worker's side of `call`.
pub fn serve<Q: DeserializeOwned, R: Serialize>(
    handle: impl FnOnce(Q) -> R,
) -> std::io::Result<()> {
    let mut request = Vec::new();
    std::io::stdin().read_to_end(&mut request)?;
    let seconds = SECONDS + request.len() as u64 / REQUEST_BYTES_PER_EXTRA_SECOND;
    for (resource, limit) in
        [(Resource::Cpu, seconds), (Resource::As, MEMORY_GIB << 30), (Resource::Core, 0)]
    {
        let limit = Some(
            rustix::process::getrlimit(resource)
                .maximum
                .map_or(limit, |allowed| allowed.min(limit)),
        );
        setrlimit(resource, Rlimit { current: limit, maximum: limit })?;
    }
    let response = handle(serde_json::from_slice(&request)?);
    let mut output = std::io::stdout().lock();
    output.write_all(&serde_json::to_vec(&response)?)?;
    output.flush()
}
