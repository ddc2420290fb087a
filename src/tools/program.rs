//! Runs an outside program from inside a worker, in a folder of its own and with no environment.

use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::diagnostic::Diagnostic;
use crate::repo::folder_of;

pub const SECONDS: u64 = 120;
/// Of addresses, of which Go reserves more than it uses.
pub const MEMORY_GIB: u64 = 4;
pub const LARGEST_OUTPUT: u64 = 64 << 20;
const LONGEST_MESSAGE: usize = 600;
const POLL: Duration = Duration::from_millis(5);

/// A folder that only its owner can enter, and that goes when this is dropped.
pub struct Scratch(TempDir);

pub enum Failure {
    /// The program's own words, which may quote anything that it was given.
    Said(String),
    Other(Diagnostic),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Other(Diagnostic::error(format!("a program cannot be run: {error}")))
    }
}

impl Failure {
    pub fn explain(self, said: impl FnOnce(&str) -> Diagnostic) -> Diagnostic {
        match self {
            Self::Said(words) => said(words[..words.floor_char_boundary(LONGEST_MESSAGE)].trim()),
            Self::Other(problem) => problem,
        }
    }
}

impl Scratch {
    pub fn new() -> io::Result<Self> {
        let owner_only = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        tempfile::Builder::new().permissions(owner_only).tempdir().map(Self)
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn write(&self, path: &str, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        if path.split('/').any(|part| part.is_empty() || part == "..") {
            return Err(io::Error::other(format!("`{path}` is no path inside a folder")));
        }
        std::fs::create_dir_all(self.path().join(folder_of(path)))?;
        std::fs::write(self.path().join(path), bytes)
    }

    pub fn command(&self, program: &str) -> Result<Command, Failure> {
        let missing = || Diagnostic::error(format!("this needs the program `{program}`"));
        let found =
            find(program).ok_or_else(|| Failure::Other(missing().hint("install it on PATH")))?;
        let mut command = Command::new(found);
        command.current_dir(self.path()).env_clear();
        command.envs([("GOMAXPROCS", "2"), ("MALLOC_ARENA_MAX", "1")]);
        command.envs([("HOME", self.path()), ("TMPDIR", self.path())]);
        Ok(command)
    }

    /// Gives what it prints.
    pub fn run(
        &self,
        command: &mut Command,
        input: &str,
        time: Duration,
    ) -> Result<String, Failure> {
        let [mut given, mut output, mut complaints] =
            [tempfile::tempfile()?, tempfile::tempfile()?, tempfile::tempfile()?];
        given.write_all(input.as_bytes())?;
        given.rewind()?;
        command
            .stdin(Stdio::from(given))
            .stdout(output.try_clone()?)
            .stderr(complaints.try_clone()?);
        let (mut child, started) = (command.spawn()?, Instant::now());
        let printed = |output: &std::fs::File, complaints: &std::fs::File| {
            io::Result::Ok(output.metadata()?.len() + complaints.metadata()?.len())
        };
        while child.try_wait()?.is_none() {
            if started.elapsed() > time || printed(&output, &complaints)? > LARGEST_OUTPUT {
                child.kill()?;
            }
            std::thread::sleep(POLL);
        }
        let (status, is_small) = (child.wait()?, printed(&output, &complaints)? <= LARGEST_OUTPUT);
        let file = if status.success() { &mut output } else { &mut complaints };
        let mut bytes = Vec::new();
        file.rewind()?;
        file.take(LARGEST_OUTPUT).read_to_end(&mut bytes)?;
        let text = String::from_utf8_lossy(&bytes);
        match (status.code(), text.split_once("Error: ")) {
            (Some(0), _) if is_small => Ok(text.into_owned()),
            (Some(1), Some((_, error))) => {
                Err(Failure::Said(error.replace(&format!("{}/", self.path().display()), "")))
            }
            _ => Err(Failure::Other(Diagnostic::error(format!(
                "`{}` ran past its limit of {} seconds, {MEMORY_GIB} GiB or {} MiB of output",
                Path::new(command.get_program()).file_name().unwrap_or_default().display(),
                time.as_secs(),
                LARGEST_OUTPUT >> 20
            )))),
        }
    }
}

fn find(program: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH")?;
    let folders = std::env::split_paths(&path).filter(|it| it.is_absolute());
    folders.map(|it| it.join(program)).find(|it| it.is_file())
}
