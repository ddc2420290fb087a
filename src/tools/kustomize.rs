//! Builds Kustomize folders with the real `kustomize`, which gets no network, no plugin and no other program.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use super::worker::{self, Limits, TimeLimit};
use crate::diagnostic::{Diagnostic, Position};
use crate::fleet::Fingerprint;
use crate::repo::{AS_BUILT, Build, Overlay, Tree};

/// The hidden subcommand under which the binary calls `serve`.
pub const SUBCOMMAND: &str = "build-overlay";

const SECONDS: u64 = 120;
/// Of addresses, of which Go reserves more than it uses.
const MEMORY_GIB: u64 = 4;
const LARGEST_OUTPUT: u64 = 64 << 20;
const LONGEST_MESSAGE: usize = 600;

/// Remembers each folder's last build.
#[derive(Default)]
pub struct Kustomize(BTreeMap<Arc<str>, (Fingerprint, Vec<u8>)>);

impl Kustomize {
    /// Puts what each folder builds into the tree, as one more file of that folder.
    pub fn expand(&mut self, mut tree: Tree) -> Tree {
        let mut earlier = std::mem::take(&mut self.0);
        for Overlay { file, input } in std::mem::take(&mut tree.overlays) {
            let built = input.and_then(|input| {
                let source = Fingerprint::of(&input);
                match earlier.remove(&file).filter(|(known, _)| *known == source) {
                    Some(known) => Ok(known),
                    None => Ok((source, build(&input)?)),
                }
            });
            match built {
                Ok(built) => {
                    tree.files.insert(format!("{file}{AS_BUILT}").into(), built.1.clone());
                    self.0.insert(file, built);
                }
                Err(mut problem) => {
                    problem.position.get_or_insert_with(|| Position::start_of(&file));
                    tree.unbuilt.insert(file, problem);
                }
            }
        }
        tree
    }
}

fn build(input: &Build) -> Result<Vec<u8>, Diagnostic> {
    let answer: Result<String, Diagnostic> = worker::call(SUBCOMMAND, input, 2 * LARGEST_OUTPUT)
        .map_err(|why| Diagnostic::error(format!("this folder cannot be built: {why}")))?;
    answer.map(String::into_bytes)
}

pub fn serve() -> io::Result<()> {
    let limits = |_: &Build, _| Limits {
        time: TimeLimit::Processor(Duration::from_secs(SECONDS)),
        memory_gib: MEMORY_GIB,
    };
    worker::serve(limits, |input: Build| {
        run(&input).unwrap_or_else(|why| {
            Err(Diagnostic::error(format!("`kustomize` cannot be run: {why}")))
        })
    })
}

fn run(Build { folder, files }: &Build) -> io::Result<Result<String, Diagnostic>> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let Some(program) = std::env::split_paths(&path)
        .filter(|it| it.is_absolute())
        .map(|it| it.join("kustomize"))
        .find(|it| it.is_file())
    else {
        return Ok(Err(Diagnostic::error("this folder needs the program `kustomize`")
            .hint("install it on PATH")));
    };
    let copy = tempfile::Builder::new()
        .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))
        .tempdir()?;
    for (path, bytes) in files {
        std::fs::create_dir_all(copy.path().join(crate::repo::folder_of(path)))?;
        std::fs::write(copy.path().join(path), bytes)?;
    }
    std::fs::create_dir_all(copy.path().join(folder))?;
    worker::forbid_network()?;
    let mut complaints = tempfile::tempfile()?;
    let mut child = Command::new(program)
        .args(["build", "--load-restrictor=LoadRestrictionsRootOnly", "."])
        .current_dir(copy.path().join(folder))
        .env_clear()
        .envs([("GOMAXPROCS", "2"), ("MALLOC_ARENA_MAX", "1")])
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(complaints.try_clone()?)
        .spawn()?;
    let mut output = String::new();
    child
        .stdout
        .take()
        .map(|it| it.take(LARGEST_OUTPUT).read_to_string(&mut output))
        .transpose()?;
    let status = child.wait()?;
    if status.success() && (output.len() as u64) < LARGEST_OUTPUT {
        return Ok(Ok(output));
    }
    let mut said = Vec::new();
    io::Seek::rewind(&mut complaints)?;
    complaints.take(1 << 20).read_to_end(&mut said)?;
    let said = String::from_utf8_lossy(&said).replace(&format!("{}/", copy.path().display()), "");
    Ok(Err(match said.split_once("Error: ").filter(|_| status.code() == Some(1)) {
        Some((_, error)) => explain(error, files),
        None => Diagnostic::error(format!(
            "`kustomize` ran past its limit of {SECONDS} seconds, {MEMORY_GIB} GiB or {} MiB of output",
            LARGEST_OUTPUT >> 20
        )),
    }))
}

/// It quotes objects, lines and values in many ways.
fn explain(error: &str, files: &BTreeMap<String, Vec<u8>>) -> Diagnostic {
    let tells_of_secret = |line: &str| {
        line.contains("secretgenerator") || line.contains("kind") && line.contains("secret")
    };
    let message = match files
        .values()
        .any(|it| String::from_utf8_lossy(it).to_lowercase().lines().any(tells_of_secret))
    {
        true => "`kustomize` fails; its words are withheld, as they may quote a Secret".to_owned(),
        false => format!(
            "`kustomize` says: {}",
            error[..error.floor_char_boundary(LONGEST_MESSAGE)].trim()
        ),
    };
    Diagnostic::error(message).hint("`kustomize build` in that folder says more")
}
