//! Types and documents that are written in Nickel.

use serde_json::{Value, json};

use crate::support::{Repo, Scenario, app, application, config_map, project};

const SETTINGS: &str = r#"{
  Properties = { value | String, size | Number | default = (import "../lib/team.json").size },
  component = fun { name, properties, replica_key, .. } => let own = if replica_key == null then name else "%{name}-%{replica_key}" in [{
    apiVersion = "v1",
    kind = "ConfigMap",
    metadata.name = own,
    data.value = "%{properties.value}-%{std.to_string properties.size}",
  }],
}"#;
const PROXY: &str = r#"{
  trait = fun context => {
    patch.spec.template.spec.containers = [
      { name = context.name, env = [{ name = "PROXIED", value = context.workload.kind }] },
      { name = "proxy", image = context.properties.image },
    ],
    objects = [{ apiVersion = "v1", kind = "ServiceAccount" }],
  },
}"#;

fn define(repo: &Repo) {
    repo.write("definitions/settings.ncl", SETTINGS);
    repo.write("definitions/proxy.ncl", PROXY);
    repo.write("lib/team.json", r#"{"size": 3}"#);
}

fn items(repo: &Repo) -> Vec<Value> {
    repo.stowage(&["render", "-ojson"]).ok().json()["items"].as_array().unwrap().clone()
}

#[test]
fn own_types_make_and_patch_objects_and_replication_tells_copies_apart() {
    let repo = Repo::new();
    define(&repo);
    let web = "{name: web, type: worker, properties: {image: a}, traits: [{type: proxy, properties: {image: 'p\"%{1}'}}, {type: scaler, properties: {replicas: 2}}]}";
    let more = "  policies: [{name: r, type: replication, properties: {keys: [eu, us], selector: [s]}}]\n  workflow: {steps: [{name: all, type: deploy, properties: {policies: [r]}}]}";
    repo.write(
        "a.yaml",
        app("a", &[web, "{name: s, type: settings, properties: {value: x}}"]) + more,
    );
    let items = items(&repo);
    let names: Vec<_> = items
        .iter()
        .map(|it| json!([it["kind"], it["metadata"]["name"], it["data"]["value"]]))
        .collect();
    assert_eq!(
        json!(names),
        json!([
            ["Deployment", "web", null],
            ["ServiceAccount", "web", null],
            ["ConfigMap", "s-eu", "x-3"],
            ["ConfigMap", "s-us", "x-3"]
        ])
    );
    assert_eq!(items[0]["spec"]["replicas"], 2);
    let expected = json!([{"name": "web", "image": "a", "env": [{"name": "PROXIED", "value": "Deployment"}]}, {"name": "proxy", "image": "p\"%{1}"}]);
    assert_eq!(items[0]["spec"]["template"]["spec"]["containers"], expected);
    assert_eq!(items[2]["metadata"]["labels"]["workload.oam.dev/type"], "settings");
}

#[test]
fn a_broken_contract_holds_its_own_application_and_an_edited_definition_is_followed() {
    let scenario = Scenario::new();
    define(&scenario);
    for (name, properties) in [
        ("good", "value: x"),
        ("wrong", "value: 1"),
        ("missing", ""),
        ("extra", "value: x, sise: 1"),
    ] {
        scenario.write(
            &format!("{name}.yaml"),
            app(
                name,
                &[&format!("{{name: {name}, type: settings, properties: {{{properties}}}}}")],
            ),
        );
    }
    let run = scenario
        .deploy()
        .exits(1)
        .says("contract broken by the value of `value`")
        .says("missing definition for `value`")
        .says("extra field `sise`");
    assert_eq!(
        ["good", "wrong"].map(|it| application(&run.json(), it)["state"].clone()),
        ["applied", "invalid"]
    );
    let _reconciler = scenario.start(&[]);
    for size in ["4", "5"] {
        scenario.write("lib/team.json", format!(r#"{{"size": {size}}}"#));
        scenario.commit();
        crate::support::eventually("the import is followed", || {
            scenario.value("good") == format!("x-{size}")
        });
    }
}

#[test]
fn applications_are_written_in_nickel_with_imports_from_above_the_watched_folder() {
    let repo = Repo::new();
    let make = r#"fun own => { apiVersion = "core.oam.dev/v1beta1", kind = "Application", metadata.name = own, spec.components = [{ name = own, type = "worker", properties.image = "a" }] }"#;
    repo.write("lib/make.ncl", make);
    repo.write(
        "live/all.ncl",
        "# import \"gone.ncl\"\nstd.array.map (import \"../lib/make.ncl\") [\"one\", \"two\"]",
    );
    repo.write("live/notes.ncl", "[] # like import \"all.ncl\"");
    repo.write("live/unrelated.ncl", "{ broken = }");
    assert_eq!(
        items(&repo).iter().map(|it| &it["metadata"]["name"]).collect::<Vec<_>>(),
        ["one", "two"]
    );
    repo.stowage(&["check", "live"]).ok().says("2 applications");
    repo.edit("lib/make.ncl", "\"a\"", "1 + \"a\"");
    repo.stowage(&["check", "live"]).exits(1).says("../lib/make.ncl:1");
}

#[test]
fn nickel_imports_nothing_from_outside_and_is_stopped_when_it_runs_away() {
    let repo = Repo::with(&[("m.yaml", &config_map("m", "1"))]);
    let outside = repo.home().join("token.txt");
    std::fs::write(&outside, "canary-5").unwrap();
    repo.link("link.txt", &outside);
    repo.write("inner.txt", format!("import \"{}\"", outside.display()));
    let absolute = format!("\"{}\"", outside.display());
    for target in [
        &absolute,
        "\"../token.txt\"",
        "\"link.txt\"",
        "\"inner.txt\" as 'Nickel",
        "\"inner.txt\" # so\n as 'Nickel",
        "\".git/config\" as 'Text",
        "package",
    ] {
        repo.write("app.ncl", format!("{{ apiVersion = \"v1\", kind = \"ConfigMap\", metadata.name = \"x\", data.a = (import {target}) }}"));
        let run = repo.stowage(&["render"]).exits(1).says("names no text file of the repository");
        assert!(!(run.stdout + &run.stderr).contains("canary"), "{target}");
    }
    repo.write(
        "app.ncl",
        "let rec go = fun t => std.seq t (go (t ++ t)) in { apiVersion = go \"x\" }",
    );
    assert!(
        repo.stowage(&["render"]).exits(1).says("ran past its limit").stdout.contains("name: m")
    );
}

#[test]
fn the_shipped_knative_definition_makes_a_service() {
    let component = "{name: hello, type: knative-serving, properties: {image: a, port: 8080, maxScale: 3, env: [{name: A, value: b}]}}";
    let repo = Repo::with(&[("a.yaml", &app("a", &[component]))]);
    repo.stowage(&["check"]).exits(1).says("definitions/knative-serving.ncl");
    repo.write(
        "definitions/knative-serving.ncl",
        std::fs::read_to_string(project("contrib/definitions/knative-serving.ncl")).unwrap(),
    );
    let template = &items(&repo)[0]["spec"]["template"];
    assert_eq!(template["metadata"]["annotations"]["autoscaling.knative.dev/max-scale"], "3");
    let container = json!({"name": "hello", "image": "a", "env": [{"name": "A", "value": "b"}], "ports": [{"containerPort": 8080}], "resources": {}});
    assert_eq!(template["spec"]["containers"], json!([container]));
}
