//! KubeVela's policies and workflows.

use serde_json::{Value, json};

use crate::support::{Repo, Scenario, app, application, config_map, eventually};

pub const WEB: &str =
    "{name: web, type: webservice, properties: {image: 'a:1', ports: [{port: 80, expose: true}]}}";

pub fn map(name: &str) -> String {
    format!(
        "{{name: {name}, type: raw, properties: {{apiVersion: v1, kind: ConfigMap, data: {{value: '1'}}}}}}"
    )
}

pub fn with(components: &[&str], policies: &str, steps: &str) -> String {
    format!("{}  policies: [{policies}]\n  workflow: {{steps: [{steps}]}}\n", app("a", components))
}

pub fn apply(name: &str) -> String {
    format!("{{name: {name}, type: apply-component, properties: {{component: {name}}}}}")
}

pub fn phases(status: &Value) -> Vec<&str> {
    application(status, "a")["workflow"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|it| it["phase"].as_str().unwrap())
        .collect()
}

#[test]
fn overrides_merge_add_and_select_for_each_destination() {
    let policies = "{name: test, type: topology, properties: {clusters: [local], namespace: test}}, {name: live, type: topology}, \
        {name: small, type: override, properties: {selector: [web], components: [{name: 'w*', traits: [{type: labels, disable: true}]}]}}, \
        {name: large, type: override, properties: {components: [\
          {type: webservice, properties: {image: 'a:2', limit: {memory: 1Gi}}, traits: [{type: scaler, properties: {replicas: 3}}]}, \
          {name: extra, type: worker, properties: {image: b}}]}}";
    let steps = "{name: test, type: deploy, properties: {policies: [test, small]}}, {name: live, type: deploy, properties: {policies: [live, large]}}";
    let web = "{name: web, type: webservice, properties: {image: 'a:1', limit: {cpu: 2}}, traits: [{type: labels, properties: {team: x}}]}";
    let list = Repo::with(&[("a.yaml", &with(&[web, &map("m")], policies, steps))])
        .stowage(&["render", "-ojson"])
        .ok()
        .json();
    let gist = |it: &Value| {
        let (metadata, container) =
            (&it["metadata"], &it["spec"]["template"]["spec"]["containers"][0]);
        json!([
            metadata["namespace"],
            metadata["name"],
            metadata["labels"]["team"],
            it["spec"]["replicas"],
            container["image"],
            container["resources"]["limits"]
        ])
    };
    let expected = json!([
        ["test", "web", null, null, "a:1", {"cpu": "2"}],
        ["default", "web", "x", 3, "a:2", {"cpu": "2", "memory": "1Gi"}],
        ["default", "m", null, null, null, null],
        ["default", "extra", null, null, "b", null],
    ]);
    assert_eq!(list["items"].as_array().unwrap().iter().map(gist).collect::<Value>(), expected);
}

#[test]
fn what_is_for_another_cluster_is_held_and_what_ran_here_stays() {
    let scenario = Scenario::new();
    scenario.write(
        "a.yaml",
        with(&[&map("m")], "{type: topology, properties: {clusters: [local]}}", ""),
    );
    scenario.deploy().ok();
    for (properties, message) in [
        ("clusters: [edge]", "a cluster `edge`"),
        ("clusterLabelSelector: {region: eu}", "labels `region=eu`"),
    ] {
        scenario.write(
            "a.yaml",
            with(
                &[&map("other")],
                &format!("{{type: topology, properties: {{{properties}}}}}"),
                "",
            ),
        );
        scenario.stowage(&["render"]).ok();
        assert_eq!(
            application(&scenario.deploy().exits(1).says(message).json(), "a")["state"],
            "unplaced"
        );
        assert!(scenario.exists("configmap/m") && !scenario.exists("configmap/other"));
    }
}

#[test]
fn a_workflow_waits_for_health_and_approval_through_restarts_and_once_for_each_version() {
    let scenario = Scenario::new();
    let steps = format!(
        "{}, {{name: ask, type: suspend, properties: {{message: Ready?}}}}, {}",
        apply("web"),
        apply("m")
    );
    let unready =
        WEB.replace("image:", "annotations: {sandbox.stowage.dev/ready: 'false'}, image:");
    scenario.write("a.yaml", with(&[&unready, &map("m")], "", &steps));
    scenario.commit();
    assert_eq!(
        phases(&scenario.once_with(&["--timeout=1ms"]).json()),
        ["running", "pending", "pending"]
    );
    scenario.control(&["resume", "a"]).exits(1).says("no step of its workflow waits");

    scenario.write("a.yaml", with(&[WEB, &map("m")], "", &steps));
    assert_eq!(phases(&scenario.deploy().ok().json()), ["succeeded", "suspended", "pending"]);
    scenario.control(&["status"]).says("waits for `stowage resume a`").says("Ready?");
    assert!(!scenario.exists("configmap/m"));
    scenario.control(&["resume", "a"]).ok().says("past `ask`");
    assert_eq!(application(&scenario.once_with(&[]).ok().json(), "a")["state"], "applied");

    scenario.kubectl(&["delete", "configmap/m"]).ok();
    scenario.write("other/b.yaml", config_map("b", "1"));
    scenario.deploy().ok();
    assert_eq!(scenario.value("m"), "1", "another application's commit asks for no approval");

    let _reconciler = scenario.start(&[]);
    scenario.write(
        "a.yaml",
        with(&[WEB], "", &format!("{}, {{name: ask, type: suspend}}", apply("web"))),
    );
    scenario.commit();
    eventually("a deletion waits too", || {
        scenario.status()["applications"][0]["state"] == "suspended"
    });
    assert!(scenario.exists("configmap/m"));
    scenario.control(&["resume", "a"]).ok();
    eventually("it is pruned", || !scenario.exists("configmap/m"));
}

#[test]
fn steps_apply_objects_of_their_own_in_groups_and_after_a_time() {
    let scenario = Scenario::new();
    let members = "{name: worker, type: apply-deployment, properties: {image: a, replicas: 2}}, \
        {name: config, type: export2config, properties: {configName: c, data: {value: x}}}, \
        {name: secret, type: export2secret, dependsOn: [config], properties: {secretName: s, kind: docker-registry, dockerRegistry: {server: example.com, username: u, password: canary}}}";
    let steps = format!(
        "{{type: depends-on-app, properties: {{name: first, namespace: $NS}}}}, {{name: group, type: step-group, subSteps: [{members}]}}, \
         {{name: pause, type: suspend, properties: {{duration: 2s}}}}, \
         {{name: last, type: apply-object, properties: {{value: {{apiVersion: v1, kind: ConfigMap, metadata: {{name: last}}}}}}}}, \
         {{name: say, type: print-message-in-status, properties: {{message: All done}}}}"
    );
    scenario.write("a.yaml", with(&[], "", &steps).replace("components:\n", "components: []\n"));
    scenario.write("first/a.yaml", config_map("first", "1"));
    let run = scenario.deploy().ok().says("All done");
    let created: Vec<&str> = run
        .stderr
        .lines()
        .filter_map(|it| it.split_once("created ")?.1.split(['/', ' ']).nth(2))
        .collect();
    assert!(matches!(created[..], ["first", "c", _, _, "last"]), "{run}");
    assert!(!run.to_string().contains("canary"));
    assert_eq!(scenario.get("secret/s")["type"], "kubernetes.io/dockerconfigjson");
    let made = |object: &str| {
        scenario.get(object)["metadata"]["creationTimestamp"]
            .as_str()
            .unwrap()
            .parse::<jiff::Timestamp>()
            .unwrap()
            .as_second()
    };
    assert!(made("configmap/last") - made("deployment/worker") >= 2);
    let writes = scenario.writes();
    scenario.once_with(&[]).ok().says("All done");
    assert_eq!(scenario.writes(), writes);
}

#[test]
fn rules_keep_leave_share_and_recreate_the_objects_that_they_select() {
    let scenario = Scenario::new();
    let rule =
        |kind: &str, rules: &str| format!("{{type: {kind}, properties: {{rules: [{rules}]}}}}");
    let policies = [
        rule("garbage-collect", "{selector: {resourceNames: [never]}, strategy: never}, {selector: {componentNames: [never, late], resourceTypes: [ConfigMap]}, strategy: onAppDelete}"),
        rule("read-only", "{selector: {resourceNames: [theirs]}}"),
        rule("shared-resource", "{selector: {resourceNames: [shared]}}"),
        rule("take-over", "{selector: {resourceTypes: [ConfigMap]}}"),
        rule("resource-update", "{selector: {resourceNames: [fixed]}, strategy: {recreateFields: [data.value]}}"),
        rule("apply-once", "{selector: {resourceNames: [once]}, strategy: {path: ['data[value]']}}").replace("{rules", "{enable: true, rules"),
    ]
    .join(", ");
    let write = |names: &[&str], value: &str| {
        let maps: Vec<String> = names
            .iter()
            .map(|it| {
                map(it).replace("'1'}", &format!("'{value}'}}, immutable: {}", *it == "fixed"))
            })
            .collect();
        scenario.write(
            "a.yaml",
            with(&maps.iter().map(String::as_str).collect::<Vec<_>>(), &policies, ""),
        );
    };
    let values = || {
        json!(
            ["never", "late", "plain", "theirs", "shared", "fixed", "once"]
                .map(|it| scenario.value(it))
        )
    };
    scenario.create(&config_map("theirs", "own"));
    write(&["never", "late", "plain", "theirs", "shared", "fixed", "once"], "1");
    scenario
        .write("b.yaml", with(&[&map("shared")], &policies, "").replace("name: a,", "name: b,"));
    scenario.deploy().ok();
    let shared = scenario.uid("configmap/shared");
    write(&["theirs", "shared", "fixed", "once"], "2");
    scenario.deploy().ok();
    assert_eq!(values(), json!(["1", "1", null, "own", "2", "2", "1"]));
    scenario.remove("a.yaml");
    scenario.deploy().ok();
    assert_eq!(values(), json!(["1", null, null, "own", "1", null, null]));
    assert_eq!(scenario.uid("configmap/shared"), shared);
}

#[test]
fn a_mistake_in_a_workflow_is_named_with_its_line() {
    let (web, m) = (apply("web"), apply("m"));
    let cases = [
        ("", apply("wbe"), "did you mean `web`"),
        (
            "",
            "{name: d, type: deploy, properties: {policies: [none]}}".into(),
            "there is no policy `none`",
        ),
        (
            "{type: override, properties: {selector: [wbe]}}",
            String::new(),
            "there is no component `wbe`",
        ),
        ("", format!("{web}, {web}"), "two steps are called"),
        (
            "",
            format!("{}, {m}", web.replace("type:", "dependsOn: [m], type:")),
            "neither would start",
        ),
        ("", format!("{m}, {web}"), "which a later step deploys"),
        ("", "{type: suspend, properties: {duration: soon}}".into(), "no duration"),
        ("", web.replace("type:", "if: request.ok, type:"), "`request` is not known"),
        (
            "{name: o, type: override, properties: {components: [{name: web, properties: {image: b}}]}}",
            format!("{web}, {{type: suspend}}, {{type: deploy, properties: {{policies: [o]}}}}"),
            "never as `web` does",
        ),
        (
            "{type: garbage-collect, properties: {rules: [{selector: {}, propagation: orphan}]}}",
            String::new(),
            "propagation",
        ),
        ("", "{type: vela-cli}".into(), "`vela-cli` is not supported"),
        ("", vec!["{type: deploy}"; 201].join(","), "at most 200 steps"),
    ];
    for (policies, steps, message) in cases {
        let text =
            with(&[WEB, &map("m").replace("type:", "dependsOn: [web], type:")], policies, &steps);
        Repo::with(&[("a.yaml", &text)])
            .stowage(&["check"])
            .exits(1)
            .says(message)
            .says("error: a.yaml:");
    }
}

#[test]
fn what_two_stages_share_comes_with_the_first_and_a_dependant_starts_no_clock_early() {
    let scenario = Scenario::new();
    let shared = "{name: shared, type: raw, properties: {apiVersion: v1, kind: Namespace, metadata: {name: $NS-test}}}";
    let steps = "{name: test, type: deploy, properties: {policies: [test]}}, {name: live, type: deploy, properties: {auto: false}}";
    scenario.write(
        "a.yaml",
        with(
            &[shared, &map("m")],
            "{name: test, type: topology, properties: {namespace: $NS-test}}",
            steps,
        ),
    );
    let steps = format!(
        "{{type: depends-on-app, properties: {{name: a}}}}, {{type: suspend, properties: {{duration: 1ms}}}}, {}",
        apply("late")
    );
    scenario
        .write("b.yaml", with(&[&map("late")], "", &steps).replace("{name: a, n", "{name: b, n"));
    let status = scenario.deploy().ok().json();
    assert_eq!(phases(&status), ["succeeded", "suspended"]);
    assert_eq!(application(&status, "b")["workflow"][1]["phase"], "pending");
    scenario.kubectl(&["-n", &format!("{}-test", scenario.namespace), "get", "configmap/m"]).ok();
    scenario.control(&["resume", "a"]).ok();
    scenario.once_with(&[]).ok();
    assert!(scenario.exists("configmap/m") && scenario.exists("configmap/late"));
}
