//! Other people's files, from the folder that `STOWAGE_CORPUS` names.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::support::{Background, Repo, Run, Scenario, announce, corpus, eventually, project};

const SUPPORTED: &str = "webservice worker task k8s-objects scaler expose env resource labels annotations storage sidecar affinity";

/// The component, trait, policy and step types that a file uses and Stowage lacks.
fn unsupported_types(text: &str) -> Vec<String> {
    fn collect(items: &Value, types: &mut Vec<String>) {
        for item in items.as_array().into_iter().flatten() {
            types.extend(item["type"].as_str().map(str::to_owned));
            ["traits", "subSteps"].iter().for_each(|inner| collect(&item[inner], types));
        }
    }
    let mut types = Vec::new();
    for document in serde_saphyr::from_multiple::<Value>(text).unwrap() {
        let spec = &document["spec"];
        [&spec["components"], &spec["policies"], &spec["workflow"]["steps"]]
            .iter()
            .for_each(|items| collect(items, &mut types));
    }
    types.retain(|name| !SUPPORTED.split(' ').any(|supported| supported == name));
    types
}

#[test]
fn kubevela_examples_pass_a_strict_dry_run_or_name_what_is_not_supported() {
    let Some(folder) = corpus("kubevela") else { return };
    let scenario = Scenario::new();
    let (mut passed, mut named) = (0, 0);
    for path in std::fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().unwrap() == "yaml")
    {
        let unsupported = unsupported_types(&std::fs::read_to_string(&path).unwrap());
        let run = scenario.stowage(&["render", "--show-secrets", path.to_str().unwrap()]);
        if unsupported.is_empty() {
            scenario.write("rendered.yaml", run.ok().stdout);
            scenario
                .kubectl(&[
                    "apply",
                    "-n",
                    "default",
                    "--server-side",
                    "--dry-run=server",
                    "--validate=strict",
                    "-f",
                    "rendered.yaml",
                ])
                .ok();
            passed += 1;
        } else {
            unsupported.iter().fold(run.exits(1).says("not supported yet"), |run, name| {
                run.says(&format!("type `{name}`"))
            });
            named += 1;
        }
    }
    announce(&format!(
        "KubeVela examples: {passed} pass the dry run, {named} name an unsupported type"
    ));
    assert!(passed > 0 && named > 0);
}

#[test]
fn the_boutique_runs_beside_the_sample_and_follows_pushes() {
    let Some(folder) = corpus("boutique") else { return };
    let repo = Repo::new();
    repo.copy(&project("sample-repo"));
    let manifests = "boutique/kubernetes-manifests.yaml";
    repo.write_bytes(manifests, &std::fs::read(folder.join("kubernetes-manifests.yaml")).unwrap());
    let scenario = Scenario::alone(repo);
    scenario.git(&["init", "--quiet", "--bare", "../remote.git"]);
    let flags =
        ["run", "--repo", "../remote.git", "--interval", "1h", "--metric", "queued_frames=900"];
    let reconciler = Background::start(&scenario, &mut scenario.named(&flags));
    let push = || {
        let revision = scenario.commit();
        scenario.git(&["push", "--quiet", "../remote.git", "main"]);
        let done = format!("At commit {}: 2 applied; 2 of 2 healthy", &revision[..8]);
        eventually(&done, || {
            scenario.stowage(&["status", "--repo", "../remote.git"]).stdout.contains(&done)
        });
    };
    let pods = || -> BTreeMap<String, Value> {
        let all = scenario.get("pods")["items"].take();
        let staying = all
            .as_array()
            .unwrap()
            .iter()
            .filter(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        staying
            .map(|pod| (pod["metadata"]["name"].as_str().unwrap().to_owned(), pod.clone()))
            .collect()
    };

    push();
    let first = pods();
    assert_eq!(first.len(), 12 + 5);
    for (name, pod) in &first {
        let holds = |wanted: &str| {
            pod["status"]["conditions"]
                .as_array()
                .unwrap()
                .iter()
                .any(|c| c["type"] == wanted && c["status"] == "True")
        };
        assert!(
            pod["spec"]["nodeName"].is_string() && holds("PodScheduled") && holds("Ready"),
            "{name}"
        );
    }

    scenario.edit(manifests, "image: redis:alpine", "image: redis:8-alpine");
    push();
    let new: Vec<String> = pods().into_keys().filter(|name| !first.contains_key(name)).collect();
    assert!(matches!(new.as_slice(), [only] if only.starts_with("redis-cart-")), "{new:?}");

    let image = || {
        scenario.get("deployment/frontend")["spec"]["template"]["spec"]["containers"][0]["image"]
            .take()
    };
    let written = image();
    scenario.kubectl(&["set", "image", "deployment/frontend", "server=other:1"]).ok();
    eventually("the edit is undone", || image() == written);

    let text = scenario.read(manifests);
    scenario.write(
        manifests,
        text.split("\n---\n")
            .filter(|part| !part.contains("name: frontend-external"))
            .collect::<Vec<_>>()
            .join("\n---\n"),
    );
    assert!(scenario.exists("service/frontend-external"));
    push();
    assert!(!scenario.exists("service/frontend-external"));

    scenario.edit(
        "apps/video-analytics/detector.ampl",
        "drain_seconds := 30",
        "drain_seconds := 15",
    );
    push();
    assert_eq!(scenario.get("deployment/detector-cloud")["status"]["readyReplicas"], 2);

    drop(reconciler);
    let state = || (scenario.writes(), scenario.git(&["ls-remote", "../remote.git"]));
    let before = state();
    Run::of(scenario.named(&flags).arg("--once")).ok();
    assert_eq!(state(), before);
}
