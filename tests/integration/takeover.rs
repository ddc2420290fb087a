//! Objects that kubectl, Flux, Argo CD or KubeVela made first. Their owners are real objects of minimal
//! definitions; their controllers do not run.

use serde_json::json;

use crate::support::{Run, Scenario, config_map, deployment, eventually};

fn apply_as(scenario: &Scenario, manifest: &str, flags: &[&str]) {
    let path = scenario.home().join("applied.yaml");
    std::fs::write(&path, manifest.replace("$NS", &scenario.namespace)).unwrap();
    scenario.kubectl(&[&["apply", "-f", path.to_str().unwrap()], flags].concat()).ok();
}

/// Runs the command that a message has between these two texts.
fn follow_advice(scenario: &Scenario, message: &str, start: &str, end: char) {
    let command = message.split_once(start).unwrap().1.split(end).next().unwrap();
    Run::of(scenario.cluster_command("sh").args(["-c", command])).ok();
}

#[test]
fn p16_a_key_that_kubectl_applied_goes_when_it_leaves_git() {
    for flags in [&[][..], &["--server-side"]] {
        let scenario = Scenario::new();
        let whole = config_map("a", "1").replace("{value", "{old: x, value");
        apply_as(&scenario, &whole, flags);
        scenario.write("a.yaml", whole);
        scenario.deploy().ok();
        scenario.write("a.yaml", config_map("a", "1"));
        scenario.deploy().ok();
        assert_eq!(scenario.get("configmap/a")["data"], json!({"value": "1"}));
    }
}

#[test]
fn each_rival_holds_its_objects_until_it_is_suspended_and_no_pod_restarts() {
    let flux = |group: &str| format!("labels: {{{group}/name: old, {group}/namespace: $NS}}");
    let rivals = [
        (
            "kustomize.toolkit.fluxcd.io",
            "Kustomization",
            "kustomize-controller",
            flux("kustomize.toolkit.fluxcd.io"),
        ),
        (
            "helm.toolkit.fluxcd.io",
            "HelmRelease",
            "helm-controller",
            flux("helm.toolkit.fluxcd.io"),
        ),
        (
            "argoproj.io",
            "Application",
            "argocd-controller",
            "annotations: {argocd.argoproj.io/tracking-id: 'old:apps/Deployment:$NS/web'}".into(),
        ),
        ("core.oam.dev", "Application", "kubevela", flux("app.oam.dev")),
    ];
    for (group, kind, manager, marks) in rivals {
        let scenario = Scenario::new();
        let plural = format!("{}s", kind.to_lowercase());
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let versions = json!([{"name": "v1", "served": true, "storage": true, "schema": schema}]);
        let definition = json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": format!("{plural}.{group}")},
            "spec": {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": versions},
        });
        scenario.create(&definition.to_string());
        scenario
            .kubectl(&["wait", "--for=condition=Established", &format!("crd/{plural}.{group}")])
            .ok();
        let metadata = json!({"name": "old", "namespace": "$NS", "finalizers": (kind == "Application").then_some(["example.com/prunes"])});
        scenario.create(&json!({"apiVersion": format!("{group}/v1"), "kind": kind, "metadata": metadata, "spec": {"syncPolicy": {"automated": {}}}}).to_string());
        let web = deployment("web", "", "image: a");
        apply_as(
            &scenario,
            &web.replacen("$NS", &format!("$NS, {marks}"), 1),
            &["--server-side", "--field-manager", manager],
        );
        eventually("it has a pod", || scenario.pods().len() == 1);
        let state = || {
            (
                scenario.pods()[0]["metadata"]["uid"].clone(),
                scenario.get("deployment/web")["spec"].take(),
            )
        };
        let before = state();

        scenario.write("web.yaml", web);
        scenario.deploy().exits(1).says(&format!("{kind} {}/old", scenario.namespace));
        scenario.control(&["diff", "--adopt"]).ok().says("stowage.dev/owner");
        let held = scenario.once_with(&["--adopt"]).exits(1).json();
        assert!(
            scenario.get("deployment/web")["metadata"]["labels"]["stowage.dev/owner"].is_null()
        );
        follow_advice(
            &scenario,
            held["applications"][0]["problems"][0]["hint"].as_str().unwrap(),
            "run `",
            '`',
        );
        scenario.once_with(&[]).exits(1).says("--adopt");
        let adopted = scenario.once_with(&["--adopt", "--wait"]).ok();
        scenario.once_with(&[]).ok();
        follow_advice(&scenario, &adopted.stderr, "without pruning: ", '\n');
        assert!(!scenario.exists(&format!("{plural}.{group}/old")));
        scenario.once_with(&[]).ok();
        assert_eq!(state(), before, "{group}");
    }
}

#[test]
fn the_marks_of_an_owner_that_is_gone_hold_nothing_and_keep_marks_are_honoured() {
    let scenario = Scenario::new();
    let marks = [
        "labels: {kustomize.toolkit.fluxcd.io/name: gone, kustomize.toolkit.fluxcd.io/namespace: $NS}",
        "labels: {kustomize.toolkit.fluxcd.io/prune: disabled}",
        "annotations: {argocd.argoproj.io/sync-options: 'Replace=true, Prune=false'}",
        "annotations: {helm.sh/resource-policy: keep}",
        "annotations: {stowage.dev/prune: 'false'}",
    ];
    for (index, mark) in marks.iter().enumerate() {
        let plain = config_map(&format!("m{index}"), "1");
        apply_as(&scenario, &plain.replace("$NS", &format!("$NS, {mark}")), &["--server-side"]);
        scenario.write(&format!("maps/{index}.yaml"), plain);
    }
    scenario.write("a.yaml", config_map("a", "1"));
    scenario.deploy().ok();
    scenario.remove("maps");
    scenario.deploy().ok().says("marked to be kept");
    assert_eq!(
        [0, 1, 2, 3, 4].map(|it| scenario.exists(&format!("configmap/m{it}"))),
        [false, true, true, true, true]
    );
}

#[test]
fn the_diff_of_a_takeover_shows_what_would_restart_pods_and_nothing_else() {
    let scenario = Scenario::new();
    let web = deployment("web", "", "image: 'a:1', ports: [{containerPort: 80}]");
    apply_as(&scenario, &web, &[]);
    apply_as(&scenario, &web.replace("web", "edited"), &[]);
    scenario.kubectl(&["set", "env", "deployment/edited", "HOT=1"]).ok();
    scenario.write("web.yaml", format!("{web}---\n{}", web.replace("web", "edited")));
    let diff = scenario.diff().ok().stdout;
    let removed: Vec<&str> =
        diff.lines().filter_map(|it| it.strip_prefix("- ")).map(str::trim).collect();
    assert_eq!(removed, ["- env:", "- name: HOT", "value: \"1\"", "image: a:1"], "{diff}");
    let spec = || scenario.get("deployment/web")["spec"].take();
    let before = spec();
    scenario.deploy().ok();
    assert_eq!(spec(), before);
}
