//! Fetches and renders charts with the real `helm`. It gets no plugin and no cluster, and no network to render.

use std::io;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use url::{Host, Url};

use super::program::{Failure, SECONDS, Scratch};
use super::worker;
use crate::diagnostic::Diagnostic;
use crate::fleet::json;
use crate::repo::{Answer, Pull, Template};

/// A pass waits for it.
const FETCHING: Duration = Duration::from_secs(60);

pub fn pull(pull: &Pull) -> Answer {
    let explain = |said: &str| {
        let said =
            pull.login.iter().fold(said.to_owned(), |it, (_, password)| it.replace(password, "…"));
        Diagnostic::error(format!("the chart `{}` cannot be fetched: {said}", pull.chart))
            .hint("check its address and version; it is tried again")
    };
    let fetched = match fetch(pull, pull.is_plain_http) {
        // As Docker has it, a registry on this machine need not have TLS.
        Err(Failure::Said(said)) if said.contains("HTTP response to HTTPS") && is_local(pull) => {
            fetch(pull, true)
        }
        fetched => fetched,
    };
    fetched.map_err(|failure| failure.explain(explain))
}

fn is_local(pull: &Pull) -> bool {
    let url = Url::parse(&pull.source.replacen("oci", "https", 1));
    url.is_ok_and(|url| match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    })
}

fn fetch(
    Pull { source, chart, version, login, .. }: &Pull,
    is_plain: bool,
) -> Result<Value, Failure> {
    let home = Scratch::new()?;
    let helm = |arguments: &[&str], input: &str| {
        home.run(
            home.command("helm")?.args(arguments).envs(worker::network_settings()),
            input,
            FETCHING,
        )
    };
    let mut arguments = vec!["pull", "--untar", "--untardir=chart"];
    let version = version.as_ref().map(|it| format!("--version={it}"));
    arguments.extend(version.as_deref());
    let reference = if let Some(rest) = source.strip_prefix("oci://") {
        let logins = login.iter().map(|(user, password)| {
            let host = rest.split('/').next().unwrap_or_default();
            (host, json!({"auth": BASE64_STANDARD.encode(format!("{user}:{password}"))}))
        });
        home.write("logins.json", json!({"auths": logins.collect::<Value>()}).to_string())?;
        arguments.push("--registry-config=logins.json");
        arguments.extend(is_plain.then_some("--plain-http"));
        format!("{source}/{chart}")
    } else if chart.ends_with("gz") {
        format!("{source}/{chart}")
    } else {
        // The password is kept out of the arguments, which every process can read.
        let user = login.as_ref().map(|(user, _)| format!("--username={user}"));
        let mut add = vec!["repo", "add", "source", source];
        add.extend(user.iter().flat_map(|user| [user, "--password-stdin"]));
        helm(&add, login.as_ref().map_or("", |(_, password)| password))?;
        format!("source/{chart}")
    };
    helm(&[&arguments[..], &[&reference]].concat(), "")?;
    let mut files = json!({});
    for entry in std::fs::read_dir(home.path().join("chart"))? {
        read_all(&entry?.path(), "", &mut files)?;
    }
    Ok(files)
}

fn read_all(path: &Path, name: &str, files: &mut Value) -> io::Result<()> {
    if path.symlink_metadata()?.is_file() {
        files[name] = BASE64_STANDARD.encode(std::fs::read(path)?).into();
    } else if !path.is_symlink() {
        for entry in std::fs::read_dir(path)? {
            let entry = entry?;
            let inner = Path::new(name).join(entry.file_name());
            read_all(&entry.path(), &inner.to_string_lossy(), files)?;
        }
    }
    Ok(())
}

/// An error is in `helm`'s own words.
pub fn template(input: &Template) -> Answer {
    render(input).map_err(|failure| {
        failure.explain(|said| {
            let said = said.split("\n\nUse --debug").next().unwrap_or_default();
            let words: Vec<&str> = said.split_whitespace().collect();
            Diagnostic::error(format!("`helm` says: {}", words.join(" ")))
                .hint("`helm template` with the same values says more")
        })
    })
}

fn render(input: &Template) -> Result<Value, Failure> {
    let home = Scratch::new()?;
    let mut command = home.command("helm")?;
    for (path, content) in &input.files {
        let bytes = BASE64_STANDARD.decode(&**content).map_err(io::Error::other)?;
        home.write(&format!("chart/{path}"), bytes)?;
    }
    worker::forbid_network()?;
    add_arguments(&mut command, input);
    let mut run =
        || home.run(&mut command, &input.values.to_string(), Duration::from_secs(SECONDS));
    let first = run()?;
    std::thread::sleep(Duration::from_secs(input.tells_time.into()));
    Ok(json!([first, run()?]))
}

fn add_arguments(command: &mut Command, input: &Template) {
    let Template { release, namespace, capabilities, .. } = input;
    command.args(["template", "--values=-", "--skip-tests", &format!("--namespace={namespace}")]);
    command.args(input.includes_crds.then_some("--include-crds"));
    command.args((!input.checks_schema).then_some("--skip-schema-validation"));
    command.args(capabilities["version"].as_str().map(|it| format!("--kube-version={it}")));
    let apis = json::items(&capabilities["apis"]).iter();
    command.args(apis.map(|it| format!("--api-versions={}", json::text(it))));
    command.args(["--", release, "./chart"]);
}
