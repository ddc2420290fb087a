//! Builds Kustomize folders with the real `kustomize`, which gets no network, no plugin and no other program.

use std::time::Duration;

use super::program::{Failure, SECONDS, Scratch};
use super::worker;
use crate::diagnostic::Diagnostic;
use crate::repo::{Answer, Build};

pub fn build(input: &Build) -> Answer {
    run(input).map(Into::into).map_err(|failure| failure.explain(|said| explain(said, input)))
}

fn run(Build { folder, files }: &Build) -> Result<String, Failure> {
    let copy = Scratch::new()?;
    let mut command = copy.command("kustomize")?;
    files.iter().try_for_each(|(path, bytes)| copy.write(path, bytes))?;
    std::fs::create_dir_all(copy.path().join(folder))?;
    worker::forbid_network()?;
    command.args(["build", "--load-restrictor=LoadRestrictionsRootOnly", "."]);
    copy.run(command.current_dir(copy.path().join(folder)), "", Duration::from_secs(SECONDS))
}

/// It quotes objects, lines and values in many ways.
fn explain(error: &str, Build { files, .. }: &Build) -> Diagnostic {
    let tells_of_secret = |line: &str| {
        line.contains("secretgenerator") || line.contains("kind") && line.contains("secret")
    };
    let message = match files
        .values()
        .any(|it| String::from_utf8_lossy(it).to_lowercase().lines().any(tells_of_secret))
    {
        true => "`kustomize` fails; its words are withheld, as they may quote a Secret".to_owned(),
        false => format!("`kustomize` says: {error}"),
    };
    Diagnostic::error(message).hint("`kustomize build` in that folder says more")
}
