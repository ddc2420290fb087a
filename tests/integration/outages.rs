//! Servers that are busy, forgetful, partly down or silent.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::json;

use crate::support::{
    Background, Forge, Gate, Passage, Relay, Run, Scenario, USER, application, config_map,
    eventually,
};

#[test]
fn a_429_is_waited_out_for_as_long_as_the_server_says() {
    let scenario = Scenario::new();
    scenario.write("a.yaml", config_map("a", "1"));
    scenario.commit();
    let tries = Arc::new(Mutex::new(Vec::new()));
    let seen = Arc::clone(&tries);
    let relay = Relay::start(&scenario, move |line, _| {
        let mut tries = seen.lock().unwrap();
        (line.starts_with("PATCH") && !line.contains("dryRun"))
            .then(|| tries.push(Instant::now()))?;
        (tries.len() == 1)
            .then(|| Relay::answer("429 Too Many Requests\r\nRetry-After: 2", "later"))
    });
    scenario.once_with(&[&relay.flag()]).ok();
    assert!(
        matches!(tries.lock().unwrap()[..], [first, second] if second - first >= Duration::from_secs(2))
    );
}

#[test]
fn p46_after_an_expired_watch_an_object_that_went_meanwhile_is_missed() {
    let scenario = Scenario::new();
    scenario.write("a.yaml", config_map("a", "1"));
    scenario.deploy().ok();
    let [is_deleted, has_expired] = [(); 2].map(|()| Arc::new(AtomicBool::new(false)));
    let (deleted, expired) = (Arc::clone(&is_deleted), Arc::clone(&has_expired));
    let relay = Relay::start(&scenario, move |line, _| {
        let is_first = line.contains("/v1/configmaps?")
            && line.contains("watch=")
            && !expired.swap(true, Ordering::SeqCst);
        is_first.then(|| {
            eventually("the object is deleted", || deleted.load(Ordering::SeqCst));
            let gone = json!({"type": "ERROR", "object": {"kind": "Status", "status": "Failure", "reason": "Expired", "code": 410}});
            Relay::answer("200 OK", &format!("{gone}\n"))
        })
    });
    let reconciler = scenario.start(&[&relay.flag(), "--log-level=debug"]);
    reconciler.wait_for("pass ended");
    scenario.kubectl(&["delete", "configmap/a"]).ok();
    is_deleted.store(true, Ordering::SeqCst);
    eventually("it is made again", || scenario.exists("configmap/a"));
    assert!(has_expired.load(Ordering::SeqCst));
}

#[test]
fn p47_a_group_that_is_down_holds_only_its_objects_and_proves_no_absence() {
    let repo = crate::support::Repo::new();
    repo.write(
        "snapshot/local.json",
        json!({"items": [{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a"}}]})
            .to_string(),
    );
    let scenario = Scenario::alone(repo);
    let schema = json!({"openAPIV3Schema": {"type": "object"}});
    scenario.create(&json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "widgets.example.com"},
        "spec": {"group": "example.com", "scope": "Namespaced", "names": {"kind": "Widget", "plural": "widgets"},
                 "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}]},
    }).to_string());
    scenario.kubectl(&["wait", "--for=condition=Established", "crd/widgets.example.com"]).ok();
    for name in ["stays", "leaves"] {
        scenario.write(
            &format!("{name}/w.yaml"),
            format!("{{apiVersion: example.com/v1, kind: Widget, metadata: {{name: {name}}}}}"),
        );
    }
    eventually("the widgets are applied", || scenario.deploy().code == 0);

    // The Service does not exist, so the API server dials nothing.
    let down = r#"{"metadata": {"labels": null}, "spec": {"service": {"name": "none", "namespace": "default"}, "insecureSkipTLSVerify": true}}"#;
    scenario.kubectl(&["patch", "apiservice/v1.example.com", "--type=merge", "-p", down]).ok();
    eventually("discovery fails", || {
        !scenario.kubectl(&["api-resources"]).stdout.contains("widgets")
    });
    scenario.remove("leaves");
    scenario.write("other/a.yaml", config_map("a", "1"));
    let status = scenario.deploy().exits(1).json();
    assert_eq!(
        [&application(&status, "other")["state"], &application(&status, "stays")["state"]],
        ["applied", "failed"]
    );

    scenario.kubectl(&["delete", "apiservice/v1.example.com", "--wait=false"]).ok();
    eventually("it is pruned after all", || {
        scenario.once_with(&[]).code == 0
            && scenario.kubectl(&["get", "widgets", "-o", "name"]).stdout
                == "widget.example.com/stays\n"
    });
}

#[test]
fn p4_a_fetch_that_hangs_stops_no_correction_and_a_rotated_token_is_picked_up() {
    let (forge, scenario) = (Forge::get(), Scenario::new());
    let gate = Gate::to(forge.https_port);
    let url = forge
        .host(&scenario)
        .replace(&forge.https_port.to_string(), &gate.address.port().to_string());
    scenario.write("a.yaml", config_map("a", "1"));
    scenario.push();
    let token = scenario.home().join("token");
    std::fs::write(&token, "expired").unwrap();
    let mut command =
        scenario.named(&["run", "--repo", &url, "--interval=200ms", "--git-user", USER]);
    let reconciler = Background::start(
        &scenario,
        command.arg("--token-file").arg(&token).env("SSL_CERT_FILE", forge.certificate()),
    );
    reconciler.wait_for("give a valid token");
    std::fs::write(&token, Forge::PASSWORD).unwrap();
    reconciler.wait_for("committed status");

    gate.set(Passage::Silent);
    eventually("a fetch and the status both hang", || gate.connections() >= 2);
    scenario.kubectl(&["delete", "configmap/a"]).ok();
    eventually("the last revision is kept in force", || scenario.value("a") == "1");
    scenario.edit("a.yaml", "'1'", "'2'");
    scenario.push();
    gate.set(Passage::Open);
    eventually("the hanging fetch is given up", || scenario.value("a") == "2");
}

#[test]
fn p4_locks_that_a_crash_has_left_block_nothing() {
    let scenario = Scenario::new();
    scenario.write("a.yaml", config_map("a", "1"));
    scenario.deploy().ok();
    scenario.edit("a.yaml", "'1'", "'2'");
    let revision = scenario.commit();
    let lock = format!(".git/refs/heads/{}.lock", scenario.status_branch());
    Run::of(scenario.command("touch").args(["-d", "1 minute ago", ".git/index.lock", &lock])).ok();
    scenario.once_with(&[]).ok();
    assert_eq!(scenario.status()["revision"], revision);
}

#[test]
fn p30_a_commit_that_another_writer_gets_in_first_is_kept() {
    let scenario = Scenario::new();
    scenario.write("a.yaml", config_map("a", "1"));
    scenario.deploy().ok();
    // The Lease is taken between reading the branch and writing it, when nothing else has changed.
    let (branch, folder, pushes) = (scenario.status_branch(), scenario.path(""), AtomicU32::new(0));
    let lease_holder = format!("/leases/stowage-{}", scenario.namespace);
    let home = scenario.home().to_owned();
    let relay = Relay::start(&scenario, move |line, _| {
        if line.starts_with("PUT")
            && line.contains(&lease_holder)
            && pushes.fetch_add(1, Ordering::SeqCst) == 0
        {
            let script = r#"git update-ref "refs/heads/$0" "$(git commit-tree -p "$0" -m Other "$0^{tree}")""#;
            Run::of(
                crate::support::isolated("sh", &home)
                    .current_dir(&folder)
                    .args(["-c", script, &branch]),
            )
            .ok();
        }
        None
    });
    let file = scenario.git(&["show", &format!("{}:status.json", scenario.status_branch())]);
    scenario.git(&["checkout", "--quiet", &scenario.status_branch()]);
    scenario.write("status.json", file.replace("applied", "waiting"));
    scenario.commit();
    scenario.git(&["checkout", "--quiet", "main"]);
    scenario.once_with(&[&relay.flag()]).ok();
    let authors = scenario.git(&["log", "--format=%an %s", &scenario.status_branch()]);
    assert!(
        matches!(authors.lines().collect::<Vec<_>>()[..], [own, "Test Other", "Test Change", _] if own.starts_with("Stowage")),
        "{authors}"
    );
}

#[test]
fn a_branch_that_vanishes_or_a_tag_of_its_name_changes_nothing() {
    let scenario = Scenario::new();
    scenario.write("a.yaml", config_map("a", "1"));
    scenario.commit();
    scenario.git(&["tag", "--annotate", "--message", "Old", "main"]);
    scenario.edit("a.yaml", "'1'", "'2'");
    scenario.commit();
    let reconciler = scenario.start(&[]);
    eventually("the branch goes before the tag", || scenario.value("a") == "2");
    scenario.git(&["branch", "--move", "renamed"]);
    reconciler.wait_for("no branch");
    scenario.kubectl(&["delete", "configmap/a"]).ok();
    eventually("the last commit stays in force", || scenario.value("a") == "2");
}
