//! A fault stays with its application, which goes on at its last good revision.

use serde_json::Value;

use crate::support::{Run, Scenario, app, application, config_map, deployment};

fn value(scenario: &Scenario, name: &str) -> Value {
    scenario.get(&format!("configmap/{name}"))["data"]["value"].take()
}

#[test]
fn p5_a_syntax_error_is_reported_with_its_line_and_nothing_is_deleted() {
    let scenario = Scenario::new();
    for path in ["shop/a", "shop/b", "other/c", "other/d"] {
        scenario.write(&format!("{path}.yaml"), config_map(&path[path.len() - 1..], "1"));
    }
    let good = scenario.deploy().ok().json()["revision"].take();
    scenario.edit("shop/b.yaml", "{value: ", "{value: ]");
    scenario.write("shop/a.yaml", config_map("a", "2"));
    scenario.write("other/c.yaml", config_map("c", "2"));
    scenario.remove("other/d.yaml");
    scenario.kubectl(&["delete", "configmap/a"]).ok();
    let status = scenario.deploy().exits(1).says("shop/b.yaml:4:").json();
    let shop = application(&status, "shop");
    assert_eq!((&shop["state"], &shop["revision"]), (&"invalid".into(), &good));
    assert_eq!(["a", "b", "c", "d"].map(|name| value(&scenario, name)), ["1", "1", "2", "1"]);

    scenario.write("shop/b.yaml", config_map("b", "2"));
    scenario.deploy().ok();
    assert_eq!(
        ["a", "b", "d"].map(|name| value(&scenario, name)),
        ["2".into(), "2".into(), Value::Null]
    );
}

#[test]
fn an_application_in_an_unreadable_file_still_scales() {
    let scenario = Scenario::new();
    scenario.write("app.yaml", app("shop", &["{name: api, type: worker, properties: {image: a}}"]));
    scenario.write("size.mod", "param load; var api.replicas >= load;");
    scenario.commit();
    scenario.once_with(&["--metric", "load=1"]).ok();
    scenario.write("app.yaml", "\t{{{");
    scenario.commit();
    let status = scenario.once_with(&["--metric", "load=3"]).exits(1).json();
    assert_eq!(status["applications"].as_array().unwrap().len(), 1);
    assert_eq!(application(&status, "shop")["problems"][0]["file"], "app.yaml");
    assert_eq!(scenario.get("deployment/api")["spec"]["replicas"], 3);
}

#[test]
fn what_the_server_would_refuse_holds_the_whole_application() {
    let scenario = Scenario::new();
    scenario.write("a.yaml", config_map("a", "1"));
    scenario.write("web.yaml", deployment("web", "", "image: a"));
    scenario.deploy().ok();
    let uid = scenario.uid("deployment/web");
    scenario.write("a.yaml", config_map("a", "2"));
    let faults = [
        (deployment("web", "", "image: a").replace("app: web", "app: other"), "immutable"),
        (deployment("web", "", "image: a, futureField: 1"), "futureField"),
        (
            deployment("web", "", "image: a").replace("Deployment", "Deploymnet"),
            "did you mean `Deployment` in `apps/v1`?",
        ),
        (
            deployment("web", "", "image: a").replace("apps/v1", "apps/v1beta1"),
            "no `Deployment` in `apps/v1beta1`",
        ),
        (
            deployment("web", "", "image: a").replace("apps/v1", "apps.example.com/v1"),
            "did you mean `Deployment` in `apps/v1`?",
        ),
        (deployment("web", "", "image: a").replace("$NS", "nowhere"), "add that Namespace"),
        (
            deployment("web", "replicas: 9,", "image: a, resources: {requests: {cpu: 150}}"),
            "does not fit",
        ),
    ];
    for (manifest, message) in faults {
        scenario.write("web.yaml", manifest);
        scenario.deploy().exits(1).says("web.yaml:1:1").says(message);
        assert_eq!(
            (value(&scenario, "a"), scenario.uid("deployment/web")),
            ("1".into(), uid.clone()),
            "{message}"
        );
    }
}

#[test]
fn broken_settings_or_a_missing_folder_hold_everything() {
    let scenario = Scenario::new();
    scenario.write("live/a.yaml", config_map("a", "1"));
    let deploy = || {
        scenario.commit();
        scenario.once_with(&["--path", "live"])
    };
    deploy().ok();
    scenario.write("live/a.yaml", config_map("a", "2"));
    scenario.write("live/stowage.toml", "[prune");
    deploy().exits(1).says("stowage.toml:1:");
    assert_eq!(value(&scenario, "a"), "1");
    scenario.remove("live");
    scenario.kubectl(&["delete", "configmap/a"]).ok();
    deploy().exits(1).says("there is no folder `live`");
    assert_eq!(value(&scenario, "a"), "1");
}

#[test]
fn p17_two_applications_with_one_object_are_both_named_and_held() {
    let scenario = Scenario::new();
    scenario.write("first/x.yaml", config_map("x", "first"));
    scenario.deploy().ok();
    let uid = scenario.uid("configmap/x");
    scenario.write("first/x.yaml", config_map("x", "changed"));
    scenario.write("second/x.yaml", config_map("x", "second"));
    let status =
        scenario.deploy().exits(1).says("`first` and `second` both render ConfigMap").json();
    assert_eq!(
        ["first", "second"].map(|name| &application(&status, name)["state"]),
        ["invalid", "invalid"]
    );
    assert_eq!((value(&scenario, "x"), scenario.uid("configmap/x")), ("first".into(), uid));
}

#[test]
fn one_name_never_overwrites_or_prunes_anothers_objects() {
    let (owner, rival) = (Scenario::new(), Scenario::new());
    owner.write("x.yaml", config_map("x", "owner"));
    owner.deploy().ok();
    rival.write("a/x.yaml", config_map("x", "rival").replace("$NS", &owner.namespace));
    rival.write("b/own.yaml", config_map("own", "1"));
    rival.deploy().exits(1).says(&format!("belongs to the reconciler named `{}`", owner.namespace));
    assert_eq!(value(&owner, "x"), "owner");

    owner.kubectl(&["label", "configmap/x", "stowage.dev/owner-"]).ok();
    rival.deploy().ok();
    owner.remove("x.yaml");
    owner.write("z.yaml", config_map("z", "1"));
    owner.deploy().ok();
    assert_eq!(value(&owner, "x"), "rival");
}

#[test]
fn p1_a_force_push_to_unrelated_history_is_applied() {
    let scenario = Scenario::new();
    scenario.write("b.yaml", config_map("b", "1"));
    let old = scenario.deploy().ok().json()["revision"].take();
    scenario.git(&["checkout", "--quiet", "--orphan", "fresh"]);
    scenario.remove("b.yaml");
    scenario.write("c.yaml", "apiVersion: [");
    scenario.commit();
    scenario.git(&["branch", "-M", "main"]);
    scenario.git(&["reflog", "expire", "--expire=now", "--all"]);
    scenario.git(&["gc", "--quiet", "--prune=now"]);
    assert_ne!(
        Run::of(scenario.command("git").args(["cat-file", "-e", old.as_str().unwrap()])).code,
        0
    );
    scenario.once_with(&[]).exits(1);
    assert!(scenario.exists("configmap/b"), "held, though its last good commit is gone");

    scenario.write("c.yaml", config_map("c", "1"));
    scenario.deploy().ok();
    assert!(scenario.exists("configmap/c") && !scenario.exists("configmap/b"));
}

#[test]
fn drift_is_corrected_while_the_metrics_ask_for_too_much() {
    let scenario = Scenario::new();
    scenario.write("app.yaml", app("shop", &["{name: api, type: webservice, properties: {image: a, ports: [{port: 80, expose: true}]}}"]));
    scenario.write("size.mod", "param load; var api.replicas >= load, <= 5;");
    scenario.commit();
    scenario.once_with(&["--metric", "load=3"]).ok();
    scenario.kubectl(&["delete", "service/api"]).ok();
    scenario.once_with(&["--metric", "load=50"]).ok().says("`shop` is overloaded");
    assert!(scenario.exists("service/api"));
    assert_eq!(scenario.get("deployment/api")["spec"]["replicas"], 5);

    // No size meets a cap that the model rules out, and so the one that runs is held.
    scenario.write("size.mod", "param most; var api.replicas >= 1, <= 5; c: stowage.cost <= most;");
    scenario.commit();
    scenario.once_with(&["--metric", "most=1"]).ok();
    scenario.kubectl(&["scale", "deployment/api", "--replicas=3"]).ok();
    scenario.kubectl(&["delete", "service/api"]).ok();
    assert_eq!(
        scenario.once_with(&["--metric", "most=-1"]).exits(1).json()["applications"][0]["state"],
        "unplaced"
    );
    assert!(scenario.exists("service/api"));
    assert_eq!(scenario.get("deployment/api")["spec"]["replicas"], 3);
}
