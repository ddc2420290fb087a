//! `install`, and the reconciler with nothing but what that gives its pod.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{
    Forge, Pod, Repo, Run, Scenario, USER, application, config_map, deployment, eventually,
    project, request,
};

const SYSTEM: &str = "stowage-system";
const EXAMPLE: &str = "https://git.example.com/shop.git";

fn file(repo: &Repo, name: &str, content: &str) -> String {
    let path = repo.home().join(name);
    fs::write(&path, content).unwrap();
    path.display().to_string()
}

fn install_over_https(scenario: &Scenario, flags: &[&str]) -> Run {
    let forge = Forge::get();
    let url = forge.host(scenario);
    scenario.push();
    let (token, authority) = (file(scenario, "token", Forge::PASSWORD), forge.certificate());
    let own = ["install", "--apply", "--repo", &url, "--interval=200ms", "--git-user", USER];
    let files = ["--token-file", &token, "--ca-file", authority.to_str().unwrap()];
    scenario.control(&[&own[..], &files, flags].concat()).ok()
}

/// Pushes, and gives the status that the pod commits for that.
fn push_and_await(scenario: &Scenario) -> Value {
    let (revision, mut status) = (scenario.push(), Value::Null);
    eventually("the status is pushed", || {
        Run::of(scenario.command("git").args(["fetch", "--quiet", "origin"]));
        let file = format!("origin/{}:status.json", scenario.status_branch());
        status =
            serde_json::from_str(&Run::of(scenario.command("git").args(["show", &file])).stdout)
                .unwrap_or_default();
        status["revision"] == revision
    });
    status
}

fn may(scenario: &Scenario, home: &str, action: &[&str]) -> bool {
    let account = format!("--as=system:serviceaccount:{home}:stowage-{}", scenario.namespace);
    scenario.kubectl(&[&["auth", "can-i", &account], action].concat()).code == 0
}

#[test]
fn two_pods_deploy_over_ssh_hand_over_and_leave_all_running_when_uninstalled() {
    let (forge, scenario) = (Forge::get(), Scenario::new());
    forge.host(&scenario);
    scenario.write("web.yaml", deployment("web", "", "image: a"));
    scenario.push();
    let url = format!("ssh://git@127.0.0.1:{}/{USER}/{}.git", forge.ssh_port, scenario.namespace);
    let hosts = file(&scenario, "known_hosts", &forge.host_keys());
    let install = || {
        scenario
            .control(&[
                "install",
                "--apply",
                "--repo",
                &url,
                "--known-hosts",
                &hosts,
                "--interval=200ms",
                "-ojson",
            ])
            .ok()
            .json()
    };
    let keys = install();
    assert_eq!(install(), keys, "the keys are kept");
    forge.add_deploy_key(&scenario, keys["deploy_key"].as_str().unwrap(), false);

    let mut first = Pod::start(&scenario, SYSTEM, 0);
    let second = Pod::start(&scenario, SYSTEM, 1);
    push_and_await(&scenario);
    let signers = format!(
        "gpg.ssh.allowedSignersFile={}",
        file(&scenario, "signers", keys["signer"].as_str().unwrap())
    );
    scenario.git(&[
        "-c",
        &signers,
        "verify-commit",
        &format!("origin/{}", scenario.status_branch()),
    ]);
    let served = || {
        let service = format!("service/stowage-{}", scenario.namespace);
        let service = scenario.kubectl(&["-n", SYSTEM, "get", &service, "-ojson"]).json();
        let (key, value) = service["spec"]["selector"].as_object().unwrap().iter().next().unwrap();
        let selector = format!("-l{key}={}", value.as_str().unwrap());
        scenario
            .kubectl(&[
                "-n",
                SYSTEM,
                "get",
                "pods",
                &selector,
                "-ojsonpath={.items[*].metadata.name}",
            ])
            .stdout
    };
    eventually("the Service leads to the leader alone", || served() == first.name);
    assert_eq!(request(&second.url("/readyz"), &[]).body, "standing by\n");

    assert_eq!(first.process.stop(Signal::TERM), Some(0));
    scenario.write("a.yaml", config_map("a", "1"));
    push_and_await(&scenario);
    assert!(scenario.exists("configmap/a"));
    eventually("the Service follows", || served() == second.name);
    assert!(!(first.process.log() + &second.process.log()).contains("ERROR"));

    eventually("the workload has its pod", || scenario.pods().len() == 1);
    let pods =
        || scenario.pods().iter().map(|pod| pod["metadata"]["uid"].clone()).collect::<Vec<_>>();
    let before = pods();
    scenario.control(&["uninstall"]).ok().says("keeps running");
    let kinds = "deployments,services,serviceaccounts,pdb,secrets,configmaps,clusterroles,clusterrolebindings,mutatingwebhookconfigurations";
    let left = scenario.kubectl(&["-n", SYSTEM, "get", kinds, "-o", "name"]).ok().stdout;
    let left: Vec<&str> = left.lines().filter(|it| it.ends_with(&scenario.namespace)).collect();
    let kept = ["secret/seal-key", "secret/signing-key", "configmap/inventory"];
    assert_eq!(left, kept.map(|it| format!("{it}-{}", scenario.namespace)));
    assert!(pods() == before && scenario.exists("configmap/a"));
    scenario.control(&["uninstall"]).exits(1).says("no reconciler");
}

#[test]
fn in_one_namespace_it_needs_no_right_to_write_elsewhere() {
    let scenario = Scenario::new();
    let home = &scenario.namespace;
    scenario.write("a/a.yaml", config_map("a", "1").replace(", namespace: $NS", ""));
    scenario.write("a/web.yaml", deployment("web", "", "image: a"));
    scenario
        .write("b/b.yaml", config_map("$NS", "1").replace("namespace: $NS", "namespace: default"));
    install_over_https(&scenario, &["--namespace", home]).says("all rights in the namespace");
    assert!(may(&scenario, home, &["create", "secrets"]));
    for action in [
        &["create", "configmaps", "-n", "default"][..],
        &["get", "secrets", "-n", SYSTEM],
        &["patch", "nodes", "-A"],
    ] {
        assert!(!may(&scenario, home, action), "{action:?}");
    }
    let url = scenario
        .git(&["remote", "get-url", "origin"])
        .replace(&format!("{USER}:{}@", Forge::PASSWORD), "");
    scenario.control(&["install", "--apply", "--repo", &url]).exits(1).says("already follows");
    scenario
        .control(&["install", "--apply", "--repo", EXAMPLE, "--namespace=none"])
        .exits(1)
        .says("no Namespace none");
    let _pod = Pod::start(&scenario, home, 0);
    let status = push_and_await(&scenario);
    assert_eq!(
        [&application(&status, "a")["state"], &application(&status, "b")["state"]],
        ["applied", "invalid"]
    );

    scenario.kubectl(&["delete", "configmap/a"]).ok();
    scenario.remove("b");
    scenario.remove("a/web.yaml");
    push_and_await(&scenario);
    eventually("drift is corrected", || scenario.exists("configmap/a"));
    assert!(!scenario.exists("deployment/web"));
}

#[test]
fn with_an_account_the_repository_has_its_rights_and_no_more() {
    let scenario = Scenario::new();
    let account = format!("{}/team", scenario.namespace);
    scenario.kubectl(&["create", "serviceaccount", "team"]).ok();
    scenario
        .kubectl(&[
            "create",
            "rolebinding",
            "team",
            "--clusterrole=edit",
            "--serviceaccount",
            &account.replace('/', ":"),
        ])
        .ok();
    scenario.write("own/web.yaml", deployment("web", "", "image: a"));
    scenario.write("own/a.yaml", config_map("a", "1"));
    scenario.write(
        "state/a.yaml",
        config_map("other-$NS", "1").replace("namespace: $NS", "namespace: stowage-system"),
    );
    let binding = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRoleBinding", "metadata": {"name": "$NS"},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"},
    });
    scenario.write("more/a.json", binding.to_string());
    install_over_https(&scenario, &["--service-account", &account]);
    assert!(
        !may(&scenario, SYSTEM, &["create", "deployments"])
            && !may(&scenario, SYSTEM, &["list", "secrets", "-n", SYSTEM])
    );
    let pod = Pod::start(&scenario, SYSTEM, 0);
    let status = push_and_await(&scenario);
    assert_eq!(application(&status, "own")["state"], "applied");
    for name in ["state", "more"] {
        let problems = application(&status, name)["problems"].to_string();
        assert!(problems.contains(&format!("{}:team", scenario.namespace)), "{problems}");
    }
    assert_eq!(
        status["node_choice_reason"], "no node has a price, so no node is better than another",
        "the webhook answers"
    );
    scenario.remove("own/a.yaml");
    push_and_await(&scenario);
    assert!(!scenario.exists("configmap/a"));
    assert!(!pod.process.log().contains("serviceaccount:stowage-system"), "it lacks a right");

    scenario
        .control(&["install", "--apply", "--repo", EXAMPLE])
        .exits(1)
        .says("has --service-account");
    scenario.control(&["uninstall"]).ok();
    assert_eq!(scenario.kubectl(&["get", "roles", "-o", "name"]).stdout, "");
}

#[test]
fn what_is_printed_is_shipped_and_holds_no_secret() {
    let repo = Repo::new();
    let modes = [
        ("cluster", ""),
        ("namespace", "--namespace=shop"),
        ("service-account", "--service-account=shop/deployer"),
    ];
    for (name, flag) in modes {
        let flags: Vec<&str> =
            ["install", "--repo", EXAMPLE, flag].into_iter().filter(|it| !it.is_empty()).collect();
        let shipped = fs::read_to_string(project(&format!("contrib/deploy/{name}.yaml"))).unwrap();
        assert_eq!(
            shipped,
            format!("# stowage {}\n{}", flags.join(" "), repo.stowage(&flags).ok().stdout)
        );
    }

    let token = file(&repo, "token", "canary");
    let flags = [
        "install",
        "-ojson",
        "--repo",
        EXAMPLE,
        "--token-file",
        &token,
        "--webhook-secret-file",
        &token,
        "--path",
        "$(HOME)",
        "--adopt",
    ];
    let printed = repo
        .stowage(&flags)
        .ok()
        .says("--from-file=token-file=FILE")
        .says("--path=$$(HOME)")
        .says("\"--adopt\"");
    assert!(!printed.to_string().contains("canary") && !printed.stdout.contains("Y2FuYXJ5"));
    for (flags, message) in [
        (&["--repo", "."][..], "a folder of this machine"),
        (&["--repo", "https://canary@git.example.com/a"], "give a token file"),
        (&["--repo", "git@git.example.com:a"], "--known-hosts"),
        (&["--repo", EXAMPLE, "--once"], "not for a pod"),
        (&["--repo", EXAMPLE, "--name", &"a".repeat(56)], "at most 55"),
    ] {
        assert!(
            !repo
                .stowage(&[&["install"], flags].concat())
                .exits(1)
                .says(message)
                .to_string()
                .contains("canary")
        );
    }
}

#[test]
fn its_pods_meet_the_restricted_standard() {
    let scenario = Scenario::new();
    scenario
        .kubectl(&[
            "label",
            "namespace",
            &scenario.namespace,
            "pod-security.kubernetes.io/enforce=restricted",
        ])
        .ok();
    let printed =
        scenario.control(&["install", "--repo", EXAMPLE, "--namespace", &scenario.namespace]).ok();
    assert_eq!(
        scenario
            .kubectl(&["apply", "-f", &file(&scenario, "all.yaml", &printed.stdout)])
            .ok()
            .stderr,
        ""
    );
    eventually("both pods are admitted", || scenario.pods().len() == 2);
}
