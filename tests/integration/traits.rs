//! The objects of each component type and trait, which the real API server must take.

use crate::support::{Repo, Scenario, app, project};

#[test]
fn every_type_renders_as_kubevela_has_it_and_a_second_pass_writes_nothing() {
    let scenario = Scenario::new();
    scenario
        .write("app.yaml", std::fs::read_to_string(project("tests/fixtures/traits.yaml")).unwrap());
    let rendered = scenario.stowage(&["render"]).ok();
    assert_eq!(rendered.stderr, "");
    let lines = rendered
        .stdout
        .lines()
        .filter(|it| !it.contains("app.oam.dev/") || it.contains("/component"));
    insta::assert_snapshot!(
        lines.collect::<Vec<_>>().join("\n").replace(&scenario.namespace, "shop")
    );
    scenario.settle();
    let writes = scenario.writes();
    scenario.once_with(&[]).ok();
    assert_eq!((scenario.writes(), scenario.diff().ok().stdout), (writes, String::new()));
}

#[test]
fn a_trait_that_cannot_do_what_it_says_is_an_error() {
    let doubling = (0..60)
        .map(|it| format!("{{op: copy, from: /spec, path: /spec/c{it}}}"))
        .collect::<Vec<_>>()
        .join(",");
    let cases = [
        ("command", "{args: [a], addArgs: [b]}", "cannot go with it"),
        ("container-image", "{containerName: wbe, image: b}", "did you mean `web`"),
        ("container-image", "{containers: [{imagee: b}]}", "did you mean `image`"),
        ("securitycontext", "{privileged: true, containers: []}", "the only property"),
        ("gateway", "{domain: example.com}", "needs `http`"),
        ("k8s-update-strategy", "{strategy: {type: OnDelete}}", "no strategy of that `type`"),
        ("k8s-update-strategy", "{targetKind: DaemonSet}", "not of the `targetKind`"),
        ("json-patch", "{operations: [{op: remove, path: /spec/none}]}", "this operation fails"),
        (
            "json-patch",
            "{operations: [{op: replace, path: '', value: 1}]}",
            "leaves no `apiVersion`",
        ),
        ("json-patch", &format!("{{operations: [{doubling}]}}"), "too large"),
        ("json-merge-patch", "{kind: null}", "leaves no `apiVersion`"),
    ];
    for (kind, properties, message) in cases {
        let web = format!(
            "{{name: web, type: webservice, properties: {{image: a}}, traits: [{{type: {kind}, properties: {properties}}}]}}"
        );
        Repo::with(&[("a.yaml", &app("a", &[&web]))])
            .stowage(&["check"])
            .exits(1)
            .says(message)
            .says("error: a.yaml:6:");
    }
}
