//! Other people's files, from the folder that `STOWAGE_CORPUS` names.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::support::{Background, Repo, Run, Scenario, announce, corpus, eventually, project};

/// What keeps each of the others from rendering.
const REFUSED: [(&str, &str); 11] = [
    ("component-helmchart", "`helmchart` is not supported yet"),
    ("component-ref-objects", "`ref-objects` is not supported yet"),
    ("policy-replication-custom-type", "unknown component type `replica-webservice`"),
    ("step-apply-object", "there is no component `express-serve`"),
    ("step-check-metrics", "`check-metrics` is not supported yet"),
    ("step-collect-service-endpoints", "`collect-service-endpoints` is not supported yet"),
    ("step-export2config", "`inputs` is not supported yet"),
    ("step-export2secret", "`inputs` is not supported yet"),
    ("step-read-object", "`read-object` is not supported yet"),
    ("step-suspend", "`notification` is not supported yet"),
    ("trait-service-binding-4", "ports` must be a list"),
];

#[test]
fn kubevela_examples_pass_a_strict_dry_run_or_say_why_not() {
    let Some(folder) = corpus("kubevela") else { return };
    let (scenario, mut passed) = (Scenario::new(), 0);
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    for path in paths.filter(|path| path.extension().unwrap() == "yaml") {
        let run = scenario.stowage(&["render", "-ojson", "--show-secrets", path.to_str().unwrap()]);
        if let Some((_, why)) = REFUSED.iter().find(|(name, _)| path.file_stem().unwrap() == *name)
        {
            run.exits(1).says(why);
            continue;
        }
        let mut list = run.ok().json();
        for object in list["items"].as_array_mut().unwrap() {
            object["metadata"].as_object_mut().unwrap().remove("namespace");
        }
        // It states only the name of an object that exists, which no server would create.
        if path.file_stem().unwrap() != "policy-take-over" {
            scenario.write("rendered.json", list.to_string());
            scenario
                .kubectl(&[
                    "apply",
                    "--server-side",
                    "--dry-run=server",
                    "--validate=strict",
                    "-f",
                    "rendered.json",
                ])
                .ok();
            passed += 1;
        }
    }
    announce(&format!(
        "KubeVela examples: {passed} pass the dry run, {} say why not",
        REFUSED.len()
    ));
    assert!(passed > 0);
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
