//! Nickel rules.

use crate::support::{Repo, Scenario, app, application, config_map, deployment, project};

fn with_policy(policy: &str) -> Repo {
    let repo = Repo::with(&[("policies/rule.ncl", policy), ("map/a.yaml", &config_map("a", "1"))]);
    repo.write("web/a.yaml", deployment("web", "replicas: 0,", "image: a"));
    repo.write("snapshot/local.json", r#"{"items": []}"#);
    repo
}

#[test]
fn the_shipped_rules_refuse_what_they_should_and_nothing_else() {
    let repo = Repo::new();
    for rule in ["no-privileged", "pinned-images", "requests-present"] {
        repo.write(
            &format!("policies/{rule}.ncl"),
            std::fs::read_to_string(project(&format!("policies/{rule}.ncl"))).unwrap(),
        );
    }
    let sized = "resources: {requests: {cpu: 1}, limits: {memory: 1Gi}}";
    let workloads = [
        ("tag", format!("image: 'host:5000/a:1', securityContext: {{privileged: false}}, {sized}")),
        ("digest", format!("image: 'a:latest@sha256:00', securityContext: null, {sized}")),
        ("latest", format!("image: 'a:latest', {sized}")),
        ("port", format!("image: 'host:5000/a', {sized}")),
        ("root", format!("image: 'a:1', securityContext: {{privileged: true}}, {sized}")),
        ("unsized", "image: 'a:1', resources: {requests: {cpu: 1}}".to_owned()),
    ];
    workloads.iter().for_each(|(name, container)| {
        repo.write(&format!("{name}.yaml"), deployment(name, "", container))
    });
    repo.write("other.yaml", config_map("other", "%{import \"x\"}"));
    let report = repo.stowage(&["check", "-o", "json"]).exits(1).json();
    let messages: Vec<_> =
        report["problems"].as_array().unwrap().iter().map(|problem| &problem["message"]).collect();
    assert_eq!(
        messages,
        [
            "Deployment default/latest is refused: the image of `main` needs a version or a digest",
            "Deployment default/port is refused: the image of `main` needs a version or a digest",
            "Deployment default/root is refused: the container `main` is privileged",
            "Deployment default/unsized is refused: the container `main` requests no memory",
        ]
    );
}

#[test]
fn a_rule_that_breaks_on_one_application_holds_only_that_one() {
    let repo = with_policy(
        "{\n  deny = fun { object, .. } => if object.spec.replicas > 5 then [\"too many\"] else [],\n}",
    );
    let plan = repo
        .stowage(&["plan", "-o", "json"])
        .exits(1)
        .says("policies/rule.ncl:2:")
        .says("missing field `spec`")
        .json();
    assert_eq!(
        ["map", "web"].map(|name| &application(&plan, name)["state"]),
        ["invalid", "planned"]
    );
}

#[test]
fn a_broken_rule_holds_everything_and_harms_nothing() {
    let cases = [
        ("{ deny = fun _ =>\n [ }", "policies/rule.ncl:2:"),
        ("{ denny = fun _ => [] }", "a policy is `{ deny ="),
        ("42", "this policy is broken"),
        ("{ deny = fun _ => true }", "must return an array of strings"),
        (
            "{ deny = fun _ => [\"%{import \"../.gitconfig\" as 'Text}\"] }",
            "`import` names no text file of the repository",
        ),
        ("let rec spin = fun n => spin (n + 1) in { deny = fun _ => spin 0 }", "past its limit"),
        (
            "let rec grow = fun text => if text == \"\" then [] else grow (text ++ text) in { deny = fun _ => grow \"a\" }",
            "past its limit",
        ),
    ];
    for (policy, message) in cases {
        let plan =
            with_policy(policy).stowage(&["plan", "-o", "json"]).exits(1).says(message).json();
        assert_eq!(
            ["map", "web"].map(|name| &application(&plan, name)["state"]),
            ["invalid", "invalid"],
            "{policy}"
        );
    }
}

#[test]
fn rules_judge_the_sizes_that_the_model_chose() {
    let scenario = Scenario::new();
    scenario.write("app.yaml", app("a", &["{name: api, type: worker, properties: {image: a}}"]));
    scenario.write("size.mod", "var api.replicas >= 2;");
    scenario.write("policies/cap.ncl", "{ deny = fun { object, .. } => if std.record.get_or \"replicas\" 1 object.spec > 3 then [\"too many\"] else [] }");
    scenario.deploy().ok();
    scenario.write("size.mod", "var api.replicas >= 4;");
    scenario.deploy().exits(1).says("is refused: too many");
    assert_eq!(scenario.get("deployment/api")["spec"]["replicas"], 2);
}

#[test]
fn the_library_agrees_with_its_examples_and_a_wrong_example_is_an_error() {
    let repo = Repo::new();
    for entry in std::fs::read_dir(project("policies")).unwrap().map(Result::unwrap) {
        let (path, text) = (
            format!("policies/{}", entry.file_name().display()),
            std::fs::read_to_string(entry.path()).unwrap(),
        );
        repo.write(&path, text.replacen("expect = 'deny", "expect = 'pass", 1));
        repo.stowage(&["check"])
            .exits(1)
            .says(r#"expects "pass", but it is refused"#)
            .says("1 error");
        repo.write(&path, text);
        repo.stowage(&["check"]).ok();
        repo.remove(&path);
    }
}

#[test]
fn a_warning_holds_nothing_and_an_exemption_covers_only_what_it_names() {
    let repo = with_policy(
        r#"{ deny = fun _ => ["no"], warn = fun { application, .. } => ["hello %{application}"],
             exempt = [{ application = "map", kind = "ConfigMap", reason = "a" }, { application = "web", name = "other", reason = "b" }, { reason = "all" }] }"#,
    );
    let states = |code| {
        let plan = repo
            .stowage(&["plan", "-o", "json"])
            .exits(code)
            .says("Deployment default/web: hello web")
            .json();
        ["map", "web"].map(|name| application(&plan, name)["state"].clone())
    };
    assert_eq!(states(1), ["planned", "invalid"]);
    repo.edit("policies/rule.ncl", r#"deny = fun _ => ["no"],"#, "");
    assert_eq!(states(0), ["planned", "planned"]);
    repo.edit("policies/rule.ncl", "name =", "nmae =");
    repo.stowage(&["check"]).exits(1).says("unknown field `nmae`");
}

#[test]
fn rules_see_the_plan_and_its_nodes() {
    let repo = with_policy(&std::fs::read_to_string(project("policies/budget.ncl")).unwrap());
    let node = |name: &str| {
        let metadata = serde_json::json!({"name": name, "labels": {"site": name}, "annotations": {"stowage.dev/hourly-price": "2.25"}});
        serde_json::json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": {"allocatable": {"cpu": "1", "memory": "1Gi", "pods": "9"}}})
    };
    repo.write(
        "snapshot/local.json",
        serde_json::json!({"items": (["a", "b", "c"].map(node))}).to_string(),
    );
    let plan = |replicas: u32| {
        repo.write(
            "web/a.yaml",
            deployment(
                "web",
                &format!("replicas: {replicas},"),
                "image: a, resources: {requests: {cpu: 1}}",
            ),
        );
        repo.stowage(&["plan"])
    };
    assert!(!plan(1).ok().stderr.contains("budget"));
    plan(2).ok().says("warning: web/a.yaml:1:1: the plan of `web`: its nodes cost 4.5 an hour");
    plan(3).exits(1).says("the plan of `web` is refused: its nodes cost 6.75");
    repo.write("policies/rule.ncl", r#"{ deny_node = fun { node, .. } => if node.labels.site == "c" then ["not there"] else [] }"#);
    plan(3).exits(1).says("`web` on the node c is refused: not there");
}
