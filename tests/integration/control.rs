//! What an operator can ask for: suspension, drift that stays, order, restarts, rollbacks and consent.

use serde_json::{Value, json};

use crate::support::{Relay, Scenario, app, application, config_map, deployment, eventually};

fn annotated(manifest: &str, annotations: &str) -> String {
    manifest.replacen(
        "namespace: $NS",
        &format!("namespace: $NS, annotations: {{{annotations}}}"),
        1,
    )
}

fn edit_by_hand(scenario: &Scenario, name: &str) {
    scenario.kubectl(&["patch", "configmap", name, "-p", r#"{"data": {"value": "edited"}}"#]).ok();
}

fn template(scenario: &Scenario) -> Value {
    scenario.get("deployment/web")["spec"]["template"].take()
}

#[test]
fn a_suspension_outlasts_a_restart_and_stops_applies_corrections_and_pruning() {
    let scenario = Scenario::new();
    for name in ["a/a", "a/drifts", "a/leaves", "b/b"] {
        scenario.write(&format!("{name}.yaml"), config_map(&name[2..], "1"));
    }
    scenario.deploy().ok();
    scenario.control(&["suspend", "aa"]).exits(1).says("did you mean `a`");
    scenario.control(&["suspend", "a"]).ok();
    edit_by_hand(&scenario, "drifts");
    scenario.remove("a/leaves.yaml");
    for file in ["a/a.yaml", "b/b.yaml"] {
        scenario.edit(file, "'1'", "'2'");
    }
    assert_eq!(application(&scenario.deploy().ok().json(), "a")["state"], "suspended");
    let values = || json!(["a", "drifts", "leaves", "b"].map(|name| scenario.value(name)));
    assert_eq!(values(), json!(["1", "edited", "1", "2"]));

    scenario.git(&["mv", "a", "renamed"]);
    scenario.deploy().ok();
    assert_eq!(values(), json!(["1", "edited", "1", "2"]));

    let _reconciler = scenario.start(&[]);
    scenario.control(&["suspend", "--namespace=default"]).exits(1).says("deployed nothing");
    scenario.control(&["suspend"]).ok();
    scenario.remove("b");
    scenario.write("c/c.yaml", config_map("c", "1"));
    let revision = scenario.commit();
    eventually("the commit is seen", || scenario.status()["revision"] == revision);
    assert!(scenario.exists("configmap/b") && !scenario.exists("configmap/c"));
    scenario.control(&["resume"]).ok().says("Nothing is suspended");
    eventually("all is caught up with", || {
        values() == json!(["2", "1", null, null]) && scenario.exists("configmap/c")
    });
}

#[test]
fn a_suspended_application_is_not_scaled() {
    let scenario = Scenario::new();
    scenario
        .write("app.yaml", app("a", &["{name: web, type: webservice, properties: {image: a}}"]));
    scenario.write("a.ampl", "param load; var web.replicas integer >= 1, <= 9; s.t. c: web.replicas >= load; minimize n: web.replicas;");
    scenario.commit();
    let replicas_at = |load: &str| {
        scenario.once_with(&["--metric", load]).ok();
        scenario.get("deployment/web")["spec"]["replicas"].take()
    };
    assert_eq!(replicas_at("load=2"), 2);
    scenario.control(&["suspend", "a"]).ok();
    assert_eq!(replicas_at("load=4"), 2);
    scenario.control(&["resume", "a"]).ok();
    assert_eq!(replicas_at("load=4"), 4);
}

#[test]
fn drift_can_be_reported_instead_and_a_commit_to_the_object_still_applies() {
    let scenario = Scenario::new();
    scenario.write("stowage.toml", "[apply]\ncorrect_drift = false\n");
    scenario.write("a.yaml", config_map("a", "1"));
    scenario.write("b.yaml", annotated(&config_map("b", "1"), "stowage.dev/correct-drift: 'true'"));
    scenario.deploy().ok();
    for name in ["a", "b"] {
        edit_by_hand(&scenario, name);
    }
    for _ in 0..2 {
        let status = scenario.deploy().ok().json();
        assert_eq!(
            status["applications"][0]["drifted"],
            json!([format!("ConfigMap {}/a", scenario.namespace)])
        );
        assert_eq!([scenario.value("a"), scenario.value("b")], ["edited", "1"]);
    }
    scenario.edit("a.yaml", "'1'", "'2'");
    assert_eq!(scenario.deploy().ok().json()["applications"][0]["drifted"], Value::Null);
    assert_eq!(scenario.value("a"), "2");
}

#[test]
fn an_ignored_field_is_set_once_and_then_left() {
    let scenario = Scenario::new();
    scenario.write(
        "web.yaml",
        annotated(
            &deployment("web", "replicas: 2,", "image: a"),
            "stowage.dev/ignore: /spec/replicas",
        ),
    );
    scenario.deploy().ok();
    assert_eq!(scenario.get("deployment/web")["spec"]["replicas"], 2);
    scenario.kubectl(&["scale", "deployment/web", "--replicas=3"]).ok();
    scenario.edit("web.yaml", "image: a", "image: b");
    scenario.deploy().ok();
    assert_eq!(scenario.get("deployment/web")["spec"]["replicas"], 3);
    assert_eq!(template(&scenario)["spec"]["containers"][0]["image"], "b");
    scenario.edit("web.yaml", "/spec/replicas", "spec.replicas");
    scenario.stowage(&["check"]).exits(1).says("web.yaml:1:1").says("`/spec/replicas`");
}

#[test]
fn an_application_waits_for_those_that_it_depends_on() {
    let scenario = Scenario::new();
    let unready = "annotations: {sandbox.stowage.dev/ready: 'false'}";
    scenario.write(
        "db/app.yaml",
        app(
            "db",
            &[&format!("{{name: db, type: webservice, properties: {{image: a, {unready}}}}}")],
        ),
    );
    scenario.write("shop/a.yaml", annotated(&config_map("a", "1"), "stowage.dev/depends-on: db"));
    scenario.commit();
    assert_eq!(
        application(&scenario.once_with(&["--timeout", "1ms"]).exits(1).json(), "shop")["state"],
        "waiting"
    );
    assert!(!scenario.exists("configmap/a"));
    scenario.edit("db/app.yaml", unready, "");
    scenario.deploy().ok();
    assert!(scenario.exists("configmap/a"));

    scenario.write(
        "db/app.yaml",
        annotated(
            &scenario.read("db/app.yaml").replace(&scenario.namespace, "$NS"),
            "stowage.dev/depends-on: shop",
        ),
    );
    scenario.stowage(&["check"]).exits(1).says("in a circle");
    scenario.edit("shop/a.yaml", "on: db", "on: dbb");
    scenario.stowage(&["check"]).exits(1).says("did you mean `db`");
}

#[test]
fn pods_restart_when_their_configuration_changes_and_at_no_other_time() {
    let scenario = Scenario::new();
    let secret = "{apiVersion: v1, kind: Secret, metadata: {name: s, namespace: $NS}, stringData: {key: canary-1}}";
    scenario.write("secret.yaml", secret);
    scenario.write("a.yaml", config_map("a", "1"));
    scenario.write("b.yaml", config_map("b", "1"));
    scenario.write(
        "web.yaml",
        deployment(
            "web",
            "",
            "image: a, envFrom: [{configMapRef: {name: a}}, {secretRef: {name: s}}, {configMapRef: {name: outside}}]",
        ),
    );
    let restarts_for = |change: &dyn Fn()| {
        let before = template(&scenario);
        change();
        scenario.deploy().ok();
        template(&scenario) != before
    };
    scenario.deploy().ok();
    assert!(!restarts_for(&|| scenario.edit("a.yaml", "'1'", "'2'")));
    assert!(!restarts_for(
        &|| scenario.write("stowage.toml", "[apply]\nrestart_on_config_change = true\n")
    ));
    assert!(restarts_for(&|| scenario.edit("a.yaml", "'2'", "'3'")));
    scenario.create(&config_map("outside", "1"));
    assert!(!restarts_for(&|| scenario.write("outside.yaml", config_map("outside", "1"))));
    assert!(!restarts_for(&|| scenario.edit("b.yaml", "'1'", "'2'")));
    assert!(restarts_for(&|| scenario.edit("secret.yaml", "canary-1", "canary-2")));
    assert_eq!(scenario.diff().ok().stdout, "");
    assert!(!restarts_for(&|| scenario.remove("stowage.toml")));
}

#[test]
fn a_failed_rollout_goes_back_on_opt_in_until_the_application_changes() {
    let scenario = Scenario::new();
    let web = |image: &str| {
        let deployment =
            deployment("web", "progressDeadlineSeconds: 3,", &format!("image: {image}"));
        let ready =
            format!("annotations: {{sandbox.stowage.dev/ready: '{}'}}, labels", image != "bad");
        annotated(
            &deployment.replace("{labels", &format!("{{{ready}")),
            "stowage.dev/roll-back: 'true'",
        )
    };
    let image = || template(&scenario)["spec"]["containers"][0]["image"].take();
    scenario.write("web/web.yaml", web("good"));
    scenario.commit();
    let reconciler = scenario.start(&[]);
    scenario.wait_until_healthy();
    scenario.write("web/web.yaml", web("bad"));
    scenario.commit();
    eventually("it is back", || {
        scenario.status()["applications"][0]["state"] == "rolled-back" && image() == "good"
    });
    drop(reconciler);

    scenario.write("other/a.yaml", config_map("a", "1"));
    scenario.deploy().exits(1).says("its rollout failed");
    assert!(image() == "good" && scenario.exists("configmap/a"));
    scenario.write("web/web.yaml", web("mended"));
    scenario.settle();
    assert_eq!(image(), "mended");
}

#[test]
fn deleting_over_a_fifth_and_over_ten_objects_waits_for_consent() {
    let scenario = Scenario::new();
    let keep = |count: usize| {
        let maps: Vec<String> =
            (0..count).map(|index| config_map(&format!("m{index}"), "1")).collect();
        scenario.write("maps.yaml", maps.join("---\n"));
        let status = scenario.deploy().json();
        let live = scenario
            .kubectl(&["get", "configmaps", "-l", "stowage.dev/owner", "-o", "name"])
            .stdout;
        (live.lines().count(), status["awaits_confirmation"] == true)
    };
    assert_eq!([keep(60), keep(48), keep(38)], [(60, false), (48, false), (38, false)]);
    assert_eq!([keep(27), keep(27)], [(38, true); 2]);
    scenario.control(&["confirm"]).ok().says("deleting 11 objects");
    assert_eq!(keep(10), (27, true), "consent is for the objects that were named");
    assert_eq!(keep(27), (27, false));
    scenario.control(&["confirm"]).ok().says("Nothing");
}

#[test]
fn an_annotation_of_an_application_holds_for_all_its_objects() {
    let scenario = Scenario::new();
    let map = "{name: m, type: k8s-objects, properties: {objects: [{apiVersion: v1, kind: ConfigMap, metadata: {name: m}}]}}";
    let web =
        "{name: web, type: webservice, properties: {image: a, ports: [{port: 80, expose: true}]}}";
    scenario.write("a/app.yaml", annotated(&app("a", &[map, web]), "stowage.dev/prune: 'false'"));
    scenario.write("b.yaml", config_map("b", "1"));
    scenario.deploy().ok();
    scenario.remove("a");
    assert_eq!(scenario.deploy().ok().json()["retained"].as_array().unwrap().len(), 3);
}

#[test]
fn what_a_commit_adds_does_not_make_its_deletions_look_small() {
    let scenario = Scenario::new();
    for (prefix, count) in [("old", 11), ("new", 60)] {
        let maps: Vec<String> =
            (0..count).map(|it| config_map(&format!("{prefix}{it}"), "1")).collect();
        scenario.write("maps.yaml", maps.join("---\n"));
        scenario.deploy().ok();
    }
    assert_eq!(scenario.once_with(&[]).json()["retained"].as_array().unwrap().len(), 11);
    assert!(scenario.exists("configmap/old0") && scenario.exists("configmap/new0"));
}

#[test]
fn a_suspension_stops_a_single_run_in_the_middle() {
    let scenario = Scenario::new();
    scenario.write("a.yaml", config_map("a", "1"));
    scenario.deploy().ok();
    let maps: Vec<String> = (0..150).map(|it| config_map(&format!("m{it}"), "1")).collect();
    scenario.write("maps.yaml", maps.join("---\n"));
    scenario.write("web.yaml", deployment("web", "", "image: a"));
    scenario.commit();
    let suspend = std::sync::Mutex::new(Some(scenario.named(&["suspend"])));
    let relay = Relay::start(&scenario, move |line, _| {
        if line.starts_with("PATCH") && !line.contains("dryRun") {
            let mut suspend = suspend.lock().unwrap();
            suspend
                .take()
                .into_iter()
                .for_each(|mut it| assert!(it.output().unwrap().status.success()));
        }
        None
    });
    assert_eq!(
        scenario.once_with(&[&relay.flag()]).json()["applications"][0]["state"],
        "suspended"
    );
    assert!(!scenario.exists("deployment/web"));
}

#[test]
fn whatever_the_rights_a_repository_stays_in_its_namespace_and_out_of_the_state() {
    let scenario = Scenario::new();
    scenario
        .write("a/a.yaml", config_map("$NS", "1").replace("namespace: $NS", "namespace: default"));
    scenario.write("b/a.yaml", "{apiVersion: v1, kind: Namespace, metadata: {name: $NS-more}}");
    scenario.write("c/a.yaml", config_map("control-$NS", "1"));
    scenario.commit();
    let run =
        scenario.once_with(&["--namespace", &scenario.namespace]).exits(1).says("its own state");
    assert_eq!(run.stdout.matches("outside --namespace").count(), 2);
    assert!(!scenario.writes().iter().any(|it| it.starts_with("\"patch")));
}
