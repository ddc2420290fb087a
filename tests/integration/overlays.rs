//! Kustomize folders and SOPS Secrets, with the real `kustomize`, `sops` and `age-keygen`.

use serde_json::{Value, json};

use crate::support::{
    Exporter, Repo, Run, STOWAGE, Scenario, application, config_map, deployment, eventually,
};

const SECRET: &str = "apiVersion: v1\nkind: Secret\nmetadata: {name: s, namespace: $NS}\nstringData: {password: canary-1, empty: ''}\ndata: {binary: AAE=}\n";

/// Gives the file of the private key, and the public one.
pub fn age_key(repo: &Repo, name: &str) -> (String, String) {
    let path = repo.home().join(name).display().to_string();
    Run::of(repo.command("age-keygen").args(["-o", &path])).ok();
    (
        path.clone(),
        Run::of(repo.command("age-keygen").args(["-y", &path])).ok().stdout.trim().to_owned(),
    )
}

pub fn encrypt(repo: &Repo, path: &str, text: &str, public: &str) {
    repo.write(path, text);
    let flags = [
        "--encrypt",
        "--in-place",
        "--age",
        public,
        "--encrypted-regex",
        "^(data|stringData)$",
        path,
    ];
    Run::of(repo.command("sops").args(flags)).ok();
}

fn names(repo: &Repo, folder: &str) -> Vec<String> {
    let list = repo.stowage(&["render", folder, "-ojson"]).ok().json();
    list["items"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["metadata"]["name"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn an_overlay_and_its_encrypted_secret_are_deployed_in_one_push_and_then_left_alone() {
    let scenario = Scenario::new();
    let (key, public) = age_key(&scenario, "key");
    scenario.write(
        "base/web.yaml",
        deployment("web", "", "image: 'a:1', envFrom: [{configMapRef: {name: settings}}]"),
    );
    scenario.write("base/kustomization.yaml", "resources: [web.yaml]\n");
    scenario.write("common/count.yaml", "{apiVersion: apps/v1, kind: Deployment, metadata: {name: web, namespace: $NS}, spec: {replicas: 2}}");
    scenario.write("live/.env", "MODE=live\n");
    scenario.write(
        "live/kustomization.yaml",
        "namespace: $NS\nnamePrefix: live-\nresources: [../base, secret.yaml]\npatches: [{path: ../common/count.yaml}]\n\
         images: [{name: a, newTag: '2'}]\nconfigMapGenerator: [{name: settings, envs: [.env]}]\n",
    );
    encrypt(&scenario, "live/secret.yaml", SECRET, &public);
    assert_eq!(names(&scenario, "."), names(&scenario, "live"));
    scenario.commit();
    let once = || scenario.once_with(&["--age-key-file", &key, "--wait"]).ok();
    assert_eq!(once().json()["applications"].as_array().unwrap().len(), 1);
    let web = scenario.get("deployment/live-web");
    assert_eq!(web["status"]["readyReplicas"], 2);
    assert_eq!(web["spec"]["template"]["spec"]["containers"][0]["image"], "a:2");
    assert_eq!(
        scenario.get("secret/live-s")["data"],
        json!({"password": "Y2FuYXJ5LTE=", "empty": "", "binary": "AAE="})
    );
    assert!(!scenario.exists("deployment/web"));

    let writes = scenario.writes();
    let said =
        format!("{}{}", once(), scenario.git(&["log", "--patch", &scenario.status_branch()]));
    assert_eq!(scenario.writes(), writes);
    assert!(!said.contains("canary") && !said.contains("Y2FuYXJ5"));
    assert_eq!(scenario.diff().ok().says("cannot be compared").stdout, "");

    scenario.propose(|repo| {
        repo.edit("live/.env", "live", "other");
        encrypt(repo, "live/secret.yaml", &SECRET.replace("canary-1", "canary-2"), &public);
    });
    let preview = scenario
        .preview(&["--name", &scenario.namespace])
        .ok()
        .says("2 pods restarted")
        .says("Secret");
    assert!(!preview.stdout.contains("canary"));
    scenario.git(&["merge", "--quiet", "change"]);
    once();
    assert_eq!(scenario.get("secret/live-s")["data"]["password"], "Y2FuYXJ5LTI=");
    assert_eq!(
        scenario
            .kubectl(&["get", "configmaps", "-l", "stowage.dev/owner", "-o", "name"])
            .stdout
            .lines()
            .count(),
        1
    );
}

#[test]
fn a_secret_that_cannot_be_opened_holds_its_application_until_the_key_comes() {
    let scenario = Scenario::new();
    let [(right, public), (wrong, other)] = ["right", "wrong"].map(|name| age_key(&scenario, name));
    encrypt(&scenario, "a/secret.yaml", SECRET, &public);
    scenario.write("b/b.yaml", config_map("b", "1"));
    let status = scenario.deploy().exits(1).says("--age-key-file").json();
    assert_eq!(
        [&application(&status, "a")["state"], &application(&status, "b")["state"]],
        ["invalid", "applied"]
    );

    let reconciler = crate::support::Background::start(
        &scenario,
        &mut scenario.named(&["run", "--repo=.", "--interval=200ms", "--age-key-file", &wrong]),
    );
    reconciler.wait_for(&other);
    let both = [&wrong, &right].map(|it| std::fs::read_to_string(it).unwrap()).concat();
    std::fs::write(scenario.home().join("both"), format!("\u{feff}{}", both.replace('\n', "\r\n")))
        .unwrap();
    std::fs::rename(scenario.home().join("both"), &wrong).unwrap();
    eventually("the new key is used", || scenario.exists("secret/s"));

    scenario.edit("a/secret.yaml", "password:", "renamed:");
    scenario.commit();
    reconciler.wait_for("`stringData.renamed` is damaged");
    assert_eq!(scenario.get("secret/s")["data"]["renamed"], Value::Null);
    std::fs::write(&right, &public).unwrap();
    scenario.once_with(&["--age-key-file", &right]).exits(1).says("right:1");
}

#[test]
fn ciphertext_is_never_taken_for_a_value() {
    let repo = Repo::new();
    let (_, public) = age_key(&repo, "key");
    encrypt(&repo, "a.yaml", &config_map("a", "1"), &public);
    repo.stowage(&["check"]).exits(1).says("only in a Secret");
    repo.write("a.yaml", SECRET);
    Run::of(repo.command("sops").args(["--encrypt", "--in-place", "--age", &public, "a.yaml"]))
        .ok();
    repo.stowage(&["check"]).exits(1).says("--encrypted-regex");
    repo.write("a.env", "A=1\n");
    Run::of(repo.command("sops").args(["--encrypt", "--in-place", "--age", &public, "a.env"])).ok();
    repo.write("kustomization.yaml", "secretGenerator: [{name: s, envs: [a.env]}]");
    repo.stowage(&["check"]).exits(1).says("holds SOPS ciphertext");
}

#[test]
fn only_what_a_folder_lists_is_deployed() {
    let repo = Repo::with(&[
        ("apps/kustomization.yaml", "resources: [a]\ncomponents: [../extra]\n"),
        ("apps/unlisted.yaml", &config_map("unlisted", "1")),
        ("apps/a/kustomization.yml", "resources: [a.yaml]\ntransformers: [t.yaml]"),
        ("apps/a/a.yaml", &config_map("a", "1")),
        (
            "apps/a/t.yaml",
            "{apiVersion: builtin, kind: PatchTransformer, metadata: {name: t}, path: p.yaml, target: {name: a}}",
        ),
        ("apps/a/p.yaml", "- {op: replace, path: /metadata/name, value: patched}"),
        ("apps/off/kustomization.yaml", "resources: [b.yaml]"),
        ("apps/off/b.yaml", &config_map("off", "1")),
        (
            "extra/kustomization.yaml",
            "{apiVersion: kustomize.config.k8s.io/v1alpha1, kind: Component, resources: [e.yaml]}",
        ),
        ("extra/e.yaml", &config_map("extra", "1")),
        (
            "idle/kustomization.yaml",
            "{apiVersion: kustomize.config.k8s.io/v1alpha1, kind: Component, nameSuffix: x}",
        ),
        ("plain.yaml", &config_map("plain", "1")),
    ]);
    assert_eq!(names(&repo, "."), ["extra", "patched", "plain"]);
    repo.write("apps/off/kustomization.yaml", "resources: [../../common]");
    for folder in ["common", "web/base"] {
        repo.write(&format!("{folder}/kustomization.yaml"), "configMapGenerator: [{name: raw}]");
    }
    assert_eq!(names(&repo, "."), ["extra", "patched", "plain"]);
    repo.stowage(&["check"]).ok().says("web/base/kustomization.yaml:1:1: no overlay refers");
    repo.write("loose/used.yaml", config_map("used", "1"));
    repo.write("loose/unused.yaml", config_map("unused", "1"));
    repo.write("more/kustomization.yaml", "resources: [../loose/used.yaml]");
    repo.stowage(&["check"]).exits(1).says("loose/unused.yaml:1:1");
    repo.write("kustomization.yaml", "resources: [plain.yaml]");
    repo.write("stowage.toml", "[prun]");
    repo.stowage(&["check"]).exits(1).says("stowage.toml:1");
}

#[test]
fn a_build_reads_nothing_outside_the_repository_and_runs_nothing() {
    let (repo, server) = (Repo::new(), Exporter::start(Some("canary")));
    let outside = repo.home().join("outside");
    std::fs::create_dir(&outside).unwrap();
    std::fs::write(outside.join("a.yaml"), config_map("canary", "1")).unwrap();
    std::fs::write(outside.join("kustomization.yaml"), "resources: [a.yaml]").unwrap();
    repo.link("link", &outside);
    repo.write(".stowageignore", "link");
    let plugin = "{apiVersion: a/v1, kind: A, metadata: {name: a, annotations: {config.kubernetes.io/function: 'exec: {path: ./run}'}}}";
    repo.write("plugin.yaml", plugin);
    repo.write("run", format!("#!/bin/sh\ntouch {}/ran", outside.display()));
    let (absolute, url) = (outside.display(), format!("http://{}/a.yaml", server.address));
    let cases = [
        ("resources: [../outside]".to_owned(), "outside the repository"),
        ("Resources: [./../outside]".to_owned(), "outside the repository"),
        ("resources: [link]".to_owned(), "outside the repository"),
        (format!("resources: ['{url}']"), "outside the repository"),
        ("resources: [git.example.com/a/b]".to_owned(), "remote base is not fetched"),
        (
            format!("configMapGenerator: [{{name: a, files: [{absolute}/a.yaml]}}]"),
            "`kustomize` says",
        ),
        (format!("configMapGenerator: [{{name: a, files: ['a={url}']}}]"), "`kustomize` says"),
        ("generators: [plugin.yaml]".to_owned(), "`kustomize` says"),
        ("secretGenerator: [{name: a, literals: [canary]}]".to_owned(), "words are withheld"),
        ("resources: [.]".to_owned(), "in a circle"),
        ("helmCharts: [{name: a}]".to_owned(), "not supported in a kustomization"),
    ];
    for (text, message) in cases {
        repo.write("kustomization.yaml", &text);
        let run = repo
            .stowage(&["render", "--show-secrets"])
            .exits(1)
            .says(message)
            .says("kustomization.yaml:1");
        assert!(!run.to_string().contains("canary"), "{run}");
    }
    assert!(server.requests().is_empty() && !outside.join("ran").exists());
    repo.write("kustomization.yaml", "nameSuffix: a");
    Run::of(repo.command(STOWAGE).arg("check").env("PATH", "/none"))
        .exits(1)
        .says("needs the program `kustomize`");
}

#[test]
fn a_broken_overlay_holds_its_application_and_does_not_deploy_its_base() {
    let scenario = Scenario::new();
    scenario.write("common/a.yaml", config_map("a", "1"));
    scenario.write("common/kustomization.yaml", "resources: [a.yaml]");
    scenario.write("live/kustomization.yaml", "namePrefix: live-\nresources: [../common]");
    scenario.deploy().ok();
    for broken in [
        "namePrefix: live-\nresources: [gone.yaml, ../common]",
        "namePrefix: live-\nresources: [../common",
        "namePrefix: live-\nresources: [../comon]",
        "namePrefix: live-\nresorces: [../common]",
    ] {
        scenario.write("live/kustomization.yaml", broken);
        assert_eq!(application(&scenario.deploy().exits(1).json(), "live")["state"], "invalid");
        assert!(scenario.exists("configmap/live-a") && !scenario.exists("configmap/a"), "{broken}");
    }
    scenario.remove("live");
    for _ in 0..2 {
        assert_eq!(
            scenario.deploy().exits(1).says("this was a base").json()["awaits_confirmation"],
            true
        );
    }
    assert!(!scenario.exists("configmap/a"));
    scenario.control(&["confirm"]).ok().says("common/kustomization.yaml");
    scenario.once_with(&[]).ok();
    assert!(scenario.exists("configmap/a") && !scenario.exists("configmap/live-a"));
}
