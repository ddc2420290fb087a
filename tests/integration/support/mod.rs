//! What the tests share: the binary, repositories, the sandbox, forges, monitoring servers, a webhook and a browser.

pub mod agents;
mod browser;
pub mod fleet;
mod forge;
mod http;
pub mod metrics;
pub mod mock_forge;
pub mod model;
mod monitoring;
mod pod;
pub mod provider;
mod relay;
mod repo;
mod scenario;
mod servers;
mod sites;
mod sshd;
mod webhook;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

pub use browser::Browser;
pub use forge::{Forge, USER};
pub use http::{Reply, request};
pub use monitoring::{Exporter, Netdata, Prometheus, free_address};
pub use pod::Pod;
use proptest::prelude::ProptestConfig;
use proptest::test_runner::RngSeed;
pub use relay::{Gate, Passage, Relay};
pub use repo::Repo;
pub use scenario::{Background, Scenario};
use serde_json::Value;
pub use servers::{Registry, Site};
pub use sites::Sites;
pub use sshd::Sshd;
pub use webhook::{Verdict, Webhook};

pub const STOWAGE: &str = env!("CARGO_BIN_EXE_stowage");

pub fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// `PROPTEST_CASES` runs more.
pub fn seeded(cases: u32) -> ProptestConfig {
    let cases = std::env::var("PROPTEST_CASES").map_or(cases, |cases| cases.parse().unwrap());
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_global_rejects: cases,
        ..ProptestConfig::default()
    }
}

/// Written directly, since the test harness hides what a passing test prints.
pub fn announce(line: &str) {
    std::io::stderr().write_all(format!("{line}\n").as_bytes()).unwrap();
}

/// A part of the folder of other people's files that `STOWAGE_CORPUS` names.
pub fn corpus(part: &str) -> Option<PathBuf> {
    let folder = std::env::var_os("STOWAGE_CORPUS");
    if folder.is_none() {
        announce(&format!("skipped: the test on {part} needs STOWAGE_CORPUS"));
    }
    Some(PathBuf::from(folder?).join(part))
}

/// A command that sees nothing of the developer's own kubeconfig, Git settings or keys.
pub fn isolated(program: &str, home: &Path) -> Command {
    let mut command = Command::new(program);
    command
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap())
        .env("HOME", home)
        .current_dir(home);
    command
}

pub struct Run {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    pub fn of(command: &mut Command) -> Self {
        let output =
            command.output().unwrap_or_else(|why| panic!("{command:?}: {why}; use contrib/test"));
        let [stdout, stderr] = [output.stdout, output.stderr]
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Self { code: output.status.code().unwrap_or(-1), stdout, stderr }
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{self}");
        self
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.to_string().contains(text), "expected {text:?} in:\n{self}");
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|why| panic!("{why}:\n{self}"))
    }
}

impl std::fmt::Display for Run {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "exit {}\n--- stderr\n{}--- stdout\n{}", self.code, self.stderr, self.stdout)
    }
}

#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !condition() {
        assert!(Instant::now() < deadline, "never happened: {what}");
        std::thread::sleep(Duration::from_millis(100));
    }
}

/// The entry with this name in a report's `applications`.
#[track_caller]
pub fn application<'a>(report: &'a Value, name: &str) -> &'a Value {
    let found =
        report["applications"].as_array().unwrap().iter().find(|entry| entry["name"] == name);
    found.unwrap_or_else(|| panic!("no application {name} in {report:#}"))
}

/// Starts a server for all tests. Statics are never dropped, so a shell stops it and removes its
/// folder once this process ends and the shell's input closes.
fn shared_server(home: &Path, program: &str, arguments: &[&str]) -> Child {
    let script = r#""$@" >out 2>err & read -r _; kill $!; wait; rm -rf "$HOME""#;
    let mut shell = isolated("sh", home);
    shell.args(["-c", script, "sh", program]).args(arguments);
    shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
}

pub fn config_map(name: &str, value: &str) -> String {
    format!(
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: {name}, namespace: $NS}}\ndata: {{value: '{value}'}}\n"
    )
}

/// An Application in the scenario's namespace, with components in flow style.
pub fn app(name: &str, components: &[&str]) -> String {
    let components: String =
        components.iter().map(|component| format!("    - {component}\n")).collect();
    format!(
        "apiVersion: core.oam.dev/v1beta1\nkind: Application\nmetadata: {{name: {name}, namespace: $NS}}\nspec:\n  components:\n{components}"
    )
}

/// `spec` is added to the Deployment's spec, and `container` to its container, in flow style.
pub fn deployment(name: &str, spec: &str, container: &str) -> String {
    format!(
        "apiVersion: apps/v1\nkind: Deployment\nmetadata: {{name: {name}, namespace: $NS}}\nspec: {{{spec}\n  \
         selector: {{matchLabels: {{app: {name}}}}},\n  \
         template: {{metadata: {{labels: {{app: {name}}}}}, spec: {{containers: [{{name: main, {container}}}]}}}}}}\n"
    )
}
