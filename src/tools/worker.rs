//! Runs this same binary as a worker: a JSON request in, a JSON response out.
//!
//! It has no environment but `PATH` and how to reach the network, and a loop, a huge value or a crash there cannot harm the caller.

use std::io::{Read, Write};
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::process::{
    Resource, Rlimit, Signal, getrlimit, set_parent_process_death_signal, setrlimit,
};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use serde::Serialize;
use serde::de::DeserializeOwned;

#[derive(Debug, thiserror::Error)]
pub enum WorkerError {
    #[error("it crashed, or ran past its limits")]
    Exhausted,
    #[error("its worker could not be run: {0}")]
    Io(#[from] std::io::Error),
}

pub struct Limits {
    pub time: TimeLimit,
    pub memory_gib: u64,
}

pub enum TimeLimit {
    /// A busy machine does not change whether this is met.
    Processor(Duration),
    /// This also bounds the time spent waiting for workers of its own.
    Clock(Duration),
}

pub fn call<R: DeserializeOwned>(
    subcommand: &str,
    request: &impl Serialize,
    largest_response: u64,
) -> Result<R, WorkerError> {
    let request = serde_json::to_vec(request).map_err(std::io::Error::from)?;
    // Unlike the binary's path, this still names the running build after an upgrade.
    let mut child = Command::new("/proc/self/exe")
        .arg(subcommand)
        .env_clear()
        .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
        .envs(network_settings())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()?;
    // The worker reads all of its input before it writes. If it dies first, that shows below.
    let _ = child.stdin.take().map(|mut input| input.write_all(&request));
    let mut response = Vec::new();
    let read =
        child.stdout.take().map(|output| output.take(largest_response).read_to_end(&mut response));
    child.wait()?;
    read.transpose()?;
    serde_json::from_slice(&response).map_err(|_| WorkerError::Exhausted)
}

/// The worker's side of `call`. `limits` is also told the request's size in bytes.
pub fn serve<Q: DeserializeOwned, R: Serialize>(
    limits: impl FnOnce(&Q, u64) -> Limits,
    handle: impl FnOnce(Q) -> R,
) -> std::io::Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    let mut bytes = Vec::new();
    std::io::stdin().read_to_end(&mut bytes)?;
    let request = serde_json::from_slice(&bytes)?;
    limits(&request, bytes.len() as u64).impose()?;
    let mut output = std::io::stdout().lock();
    output.write_all(&serde_json::to_vec(&handle(request))?)?;
    output.flush()
}

/// The variables that name proxies and trusted certificates.
pub fn network_settings() -> impl Iterator<Item = (std::ffi::OsString, std::ffi::OsString)> {
    const NAMES: [&str; 5] =
        ["HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY", "SSL_CERT_DIR", "SSL_CERT_FILE"];
    std::env::vars_os().filter(|(name, _)| NAMES.iter().any(|it| name.eq_ignore_ascii_case(it)))
}

/// From now on, neither this thread nor a program that it starts can open a socket.
pub fn forbid_network() -> std::io::Result<()> {
    let install = || {
        let refusal = SeccompAction::Errno(libc::EACCES.cast_unsigned());
        let filter = SeccompFilter::new(
            [(libc::SYS_socket, Vec::new())].into(),
            SeccompAction::Allow,
            refusal,
            std::env::consts::ARCH.try_into()?,
        )?;
        seccompiler::apply_filter(&BpfProgram::try_from(filter)?)
    };
    install().map_err(std::io::Error::other)
}

impl Limits {
    fn impose(self) -> std::io::Result<()> {
        let lower = |resource, limit: u64| {
            let limit = Some(getrlimit(resource).maximum.map_or(limit, |it| it.min(limit)));
            setrlimit(resource, Rlimit { current: limit, maximum: limit })
        };
        match self.time {
            TimeLimit::Processor(time) => lower(Resource::Cpu, time.as_secs())?,
            TimeLimit::Clock(time) => drop(std::thread::Builder::new().spawn(move || {
                std::thread::sleep(time);
                let _ = rustix::process::kill_process(rustix::process::getpid(), Signal::KILL);
            })?),
        }
        lower(Resource::As, self.memory_gib << 30)?;
        lower(Resource::Core, 0)?;
        // Where a container has less memory than that, the worker is to be killed, not its caller.
        let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
        Ok(())
    }
}
