//! What KubeVela Applications render to.

use insta::assert_snapshot;
use serde_json::json;

use crate::support::{Repo, Scenario, app};

const EVERYTHING: &str = include_str!("../fixtures/everything.yaml");

#[test]
fn every_type_renders_as_in_kubevela() {
    assert_snapshot!(
        Repo::with(&[("app.yaml", EVERYTHING)]).stowage(&["render", "--show-secrets"]).ok()
    );
}

#[test]
fn every_type_becomes_healthy_on_a_real_control_plane() {
    let scenario = Scenario::new();
    scenario.write(
        "app.yaml",
        EVERYTHING.replace("  name: shop\n", "  name: shop\n  namespace: $NS\n"),
    );
    scenario.settle();
    assert_eq!(scenario.get("job/shop-migrate")["status"]["succeeded"], 2);
    assert_eq!(scenario.get("pvc/spool")["status"]["phase"], "Bound");
    assert_eq!(scenario.diff().ok().stdout, "");
}

#[test]
fn p10_one_run_reports_every_mistake_with_its_line_and_a_hint() {
    let repo = Repo::with(&[("app.yaml", include_str!("../fixtures/mistakes.yaml"))]);
    assert_snapshot!(repo.stowage(&["check"]).exits(1).says(
        "app.yaml:11:9: unknown property `api.properties.imagee`\n  hint: did you mean `image`?"
    ));
}

#[test]
fn nebulous_properties_take_their_plain_meaning() {
    let properties = "{image: a, hostname: kafka, gpu: 1, requests: {memory: 1Gi}, resources: {requests: {cpu: 2}}}";
    let repo = Repo::with(&[(
        "app.yaml",
        &app("a", &[&format!("{{name: a, type: webservice, properties: {properties}}}")]),
    )]);
    let list = repo.stowage(&["render", "-o", "json"]).ok().json();
    let pod = &list["items"][0]["spec"]["template"]["spec"];
    assert_eq!(pod["hostname"], "kafka");
    let resources = json!({"requests": {"cpu": "2", "memory": "1Gi", "nvidia.com/gpu": "1"}, "limits": {"nvidia.com/gpu": "1"}});
    assert_eq!(pod["containers"][0]["resources"], resources);
}

#[test]
fn a_claim_without_its_type_is_not_rendered_as_an_empty_folder() {
    let component = "{name: a, type: worker, properties: {image: a, volumes: [{name: data, mountPath: /d, claimName: data}]}}";
    Repo::with(&[("app.yaml", &app("a", &[component]))])
        .stowage(&["check"])
        .exits(1)
        .says("needs a `type`");
}

#[test]
fn applications_of_one_name_differ_by_namespace() {
    let shop = app("shop", &["{name: a, type: worker, properties: {image: a}}"]);
    let repo =
        Repo::with(&[("a.yaml", &shop.replace("$NS", "a")), ("b.yaml", &shop.replace("$NS", "b"))]);
    repo.stowage(&["check"]).ok().says("2 applications");
    repo.write("c.yaml", shop.replace("$NS", "b"));
    repo.stowage(&["check"]).exits(1).says("c.yaml:1:1: two Applications are called `shop`");
}
