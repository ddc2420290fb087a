//! Applying, drift and health, on a real API server.

use serde_json::{Value, json};

use crate::support::{
    Scenario, Verdict, Webhook, app, application, config_map, deployment, eventually,
};

fn container(scenario: &Scenario, name: &str) -> Value {
    scenario.get(&format!("deployment/{name}"))["spec"]["template"]["spec"]["containers"][0].take()
}

#[track_caller]
fn assert_at_rest(scenario: &Scenario) {
    let writes = scenario.writes();
    assert!(!writes.is_empty(), "the audit log must show the first deployment");
    assert_eq!(scenario.diff().ok().stdout, "");
    scenario.once_with(&[]).ok();
    assert_eq!(scenario.writes(), writes);
}

#[test]
fn p11_another_spelling_of_a_quantity_is_no_change() {
    let scenario = Scenario::new();
    scenario.write(
        "web.yaml",
        deployment("web", "", "image: a, resources: {requests: {cpu: 1000m, memory: 1000M}}"),
    );
    scenario.settle();
    assert_eq!(
        container(&scenario, "web")["resources"]["requests"],
        json!({"cpu": "1", "memory": "1G"})
    );
    assert_at_rest(&scenario);
}

#[test]
fn p12_defaults_and_a_webhooks_changes_are_no_change() {
    let scenario = Scenario::new();
    Webhook::install(&scenario, |request| {
        let path = "/spec/template/spec/containers/0/image";
        match request["object"].pointer(path).and_then(Value::as_str) {
            Some(image) if !image.starts_with("mirror/") => Verdict::Patch(
                json!([{"op": "replace", "path": path, "value": format!("mirror/{image}")}]),
            ),
            _ => Verdict::Allow,
        }
    });
    scenario.write("app.yaml", app("a", &["{name: web, type: webservice, properties: {image: 'a:1', ports: [{port: 80, expose: true}]}}"]));
    scenario.settle();
    assert_eq!(container(&scenario, "web")["image"], "mirror/a:1");
    assert_at_rest(&scenario);
}

#[test]
fn p13_an_autoscaler_keeps_its_count_and_the_handover_does_not_dip() {
    let scenario = Scenario::new();
    let replicas = || scenario.get("deployment/web")["spec"]["replicas"].take();
    scenario.write("web.yaml", deployment("web", "replicas: 2,", "image: 'a:1'"));
    scenario.settle();
    let autoscaler = "apiVersion: autoscaling/v2\nkind: HorizontalPodAutoscaler\nmetadata: {name: web, namespace: $NS}\n\
        spec: {minReplicas: 1, maxReplicas: 9, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}}";
    scenario.write("hpa.yaml", autoscaler);
    scenario.edit("web.yaml", "replicas: 2,", "");
    scenario.settle();
    assert_eq!(
        (replicas(), &scenario.get("deployment/web")["metadata"]["generation"]),
        (json!(2), &json!(1))
    );

    // Without metrics, raising the minimum is the one way to make the real autoscaler act.
    scenario.edit("hpa.yaml", "minReplicas: 1", "minReplicas: 7");
    scenario.deploy().ok();
    eventually("the autoscaler scales", || replicas() == 7);
    scenario.write("web.yaml", deployment("web", "replicas: 2,", "image: 'a:2'"));
    scenario.settle();
    assert_eq!((replicas(), &container(&scenario, "web")["image"]), (json!(7), &json!("a:2")));
    assert_eq!(
        scenario.get("deployment/web")["metadata"]["generation"],
        3,
        "one change each from the autoscaler and from Git"
    );
    assert_at_rest(&scenario);
}

#[test]
fn p15_a_definition_its_namespace_and_its_resource_arrive_in_one_commit() {
    let scenario = Scenario::new();
    let definition = |fields: &str| {
        format!(
            "apiVersion: apiextensions.k8s.io/v1\nkind: CustomResourceDefinition\nmetadata: {{name: widgets.$NS.example.com}}\n\
             spec: {{group: $NS.example.com, scope: Namespaced, names: {{kind: Widget, plural: widgets}}, versions: [{{name: v1, served: true, \
             storage: true, schema: {{openAPIV3Schema: {{type: object, properties: {{{fields}}}}}}}}}]}}"
        )
    };
    scenario.write("a/widget.yaml", "apiVersion: $NS.example.com/v1\nkind: Widget\nmetadata: {name: first, namespace: $NS-new}\nsize: 1\n");
    scenario.write("a/pod.yaml", "{apiVersion: v1, kind: Pod, metadata: {name: p, namespace: $NS-new}, spec: {containers: [{name: a, image: a}]}}");
    scenario.write("z/crd.yaml", definition("size: {type: integer}"));
    scenario
        .write("z/namespace.yaml", "{apiVersion: v1, kind: Namespace, metadata: {name: $NS-new}}");
    scenario.diff().ok().says("Widget").says("4 objects to create");
    scenario.deploy().ok();

    scenario.write("z/crd.yaml", definition("size: {type: integer}, colour: {type: string}"));
    scenario.edit("a/widget.yaml", "size: 1", "size: 1\ncolour: red");
    scenario.deploy().ok();
    let name = &scenario.namespace;
    let widget = scenario.kubectl(&[
        "get",
        &format!("widgets.{name}.example.com/first"),
        "-n",
        &format!("{name}-new"),
        "-o",
        "json",
    ]);
    assert_eq!(widget.ok().json()["colour"], "red");
}

#[test]
fn p24_a_new_count_or_commit_restarts_no_pod() {
    let scenario = Scenario::new();
    scenario.write("app.yaml", app("a", &["{name: web, type: worker, properties: {image: a}, traits: [{type: scaler, properties: {replicas: 1}}]}"]));
    scenario.settle();
    let template = || scenario.get("deployment/web")["spec"]["template"].take();
    let (before, first_pod) =
        (template(), scenario.get("pods")["items"][0]["metadata"]["name"].take());
    scenario.edit("app.yaml", "replicas: 1", "replicas: 3");
    scenario.settle();
    scenario.write("README.md", "Another commit.");
    scenario.settle();
    assert_eq!(
        (template(), &scenario.get("deployment/web")["metadata"]["generation"]),
        (before, &json!(2))
    );
    assert!(scenario.exists(&format!("pod/{}", first_pod.as_str().unwrap())));
}

#[test]
fn p26_an_application_whose_new_pods_are_not_ready_is_not_healthy() {
    let scenario = Scenario::new();
    scenario.write(
        "app.yaml",
        app("a", &["{name: web, type: webservice, properties: {image: 'a:1'}}"]),
    );
    assert_eq!(scenario.settle().json()["applications"][0]["healthy"], true);
    scenario.edit(
        "app.yaml",
        "image: 'a:1'",
        "image: 'a:2', annotations: {sandbox.stowage.dev/ready: 'false'}",
    );
    assert_eq!(scenario.deploy().ok().json()["applications"][0]["healthy"], false);
    eventually("the old pod is ready beside the new one", || {
        let status = scenario.get("deployment/web")["status"].take();
        status["observedGeneration"] == 2
            && status["updatedReplicas"] == 1
            && status["readyReplicas"] == 1
    });
    let status =
        scenario.once_with(&["--wait", "--timeout", "1ms"]).exits(1).says("gave up waiting").json();
    assert_eq!(
        (&status["applications"][0]["state"], &status["applications"][0]["healthy"]),
        (&json!("applied"), &json!(false))
    );
}

#[test]
fn a_component_waits_for_all_that_it_depends_on() {
    let scenario = Scenario::new();
    let db = "{name: db, type: webservice, properties: {image: a, annotations: {sandbox.stowage.dev/ready: 'false'}}}";
    let middle = "{name: middle, type: k8s-objects, dependsOn: [db], properties: {objects: []}}";
    scenario.write(
        "app.yaml",
        app(
            "a",
            &["{name: ui, type: worker, dependsOn: [middle], properties: {image: a}}", middle, db],
        ),
    );
    scenario.commit();
    let _reconciler = scenario.start(&[]);
    eventually("db runs, unready", || {
        scenario.get("pods")["items"][0]["status"]["phase"] == "Running"
    });
    eventually("status says waiting", || {
        scenario.status()["applications"][0]["state"] == "waiting"
    });
    assert!(!scenario.exists("deployment/ui"));
    scenario.kubectl(&["annotate", "pods", "--all", "sandbox.stowage.dev/ready-"]).ok();
    eventually("ui follows", || application(&scenario.status(), "a")["healthy"] == true);
    assert!(scenario.exists("deployment/ui"));
}

#[test]
fn drift_is_corrected_from_watches_and_others_fields_are_left() {
    let scenario = Scenario::new();
    scenario.write("web.yaml", deployment("web", "replicas: 2,", "image: 'a:1'"));
    scenario.write("map.yaml", config_map("map", "1"));
    scenario.commit();
    let mut reconciler = scenario.start(&[]);
    reconciler.wait_for("1 of 1 healthy");
    scenario.kubectl(&["annotate", "deployment/web", "note=mine"]).ok();
    scenario
        .kubectl(&[
            "patch",
            "deployment/web",
            "--field-manager",
            "operator",
            "-p",
            r#"{"spec": {"minReadySeconds": 1}}"#,
        ])
        .ok();

    scenario.kubectl(&["set", "image", "deployment/web", "main=b:1"]).ok();
    eventually("a changed field is restored", || container(&scenario, "web")["image"] == "a:1");
    scenario.kubectl(&["set", "env", "deployment/web", "DEBUG=1"]).ok();
    eventually("an added field is removed", || container(&scenario, "web")["env"].is_null());
    scenario.kubectl(&["scale", "deployment/web", "--replicas", "5"]).ok();
    eventually("the count is restored", || scenario.get("deployment/web")["spec"]["replicas"] == 2);
    scenario.kubectl(&["delete", "configmap/map"]).ok();
    eventually("a deleted object is back", || scenario.exists("configmap/map"));

    let web = scenario.get("deployment/web");
    assert_eq!(
        (&web["metadata"]["annotations"]["note"], &web["spec"]["minReadySeconds"]),
        (&json!("mine"), &json!(1))
    );
    assert_eq!(reconciler.stop(rustix::process::Signal::TERM), Some(0));
}

#[test]
fn diff_shows_what_a_pass_would_do_and_writes_nothing() {
    let scenario = Scenario::new();
    for name in ["changed", "removed", "same"] {
        scenario.write(&format!("{name}.yaml"), config_map(name, "1"));
    }
    scenario.deploy().ok();
    scenario.write("added.yaml", config_map("added", "1"));
    scenario.write("changed.yaml", config_map("changed", "2"));
    scenario.remove("removed.yaml");
    let writes = scenario.writes();
    insta::assert_snapshot!(scenario.diff().ok().to_string().replace(&scenario.namespace, "shop"));
    assert_eq!(scenario.writes(), writes);
}

#[test]
fn an_edit_that_cannot_be_merged_with_git_is_undone_too() {
    let scenario = Scenario::new();
    scenario.write("app.yaml", app("a", &["{name: web, type: webservice, properties: {image: a, ports: [{port: 80, expose: true}]}}"]));
    scenario.settle();
    scenario
        .kubectl(&[
            "patch",
            "service/web",
            "--type=json",
            "-p",
            r#"[{"op": "replace", "path": "/spec/ports/0/port", "value": 81}]"#,
        ])
        .ok();
    scenario.kubectl(&["rollout", "restart", "deployment/web"]).ok();
    scenario.kubectl(&["rollout", "pause", "deployment/web"]).ok();
    scenario.settle();
    assert_eq!(
        scenario.get("service/web")["spec"]["ports"],
        json!([{"name": "port-80", "port": 80, "protocol": "TCP", "targetPort": 80}])
    );
    let spec = scenario.get("deployment/web")["spec"].take();
    assert!(
        spec["paused"].is_null()
            && spec["template"]["metadata"]["annotations"]["kubectl.kubernetes.io/restartedAt"]
                .is_string()
    );
    assert_at_rest(&scenario);
}

#[test]
fn the_defaults_of_a_rolling_update_do_not_block_another_strategy() {
    let scenario = Scenario::new();
    scenario.write("web.yaml", deployment("web", "", "image: a"));
    scenario.settle();
    scenario.write("web.yaml", deployment("web", "strategy: {type: Recreate},", "image: a"));
    scenario.settle();
    assert_eq!(scenario.get("deployment/web")["spec"]["strategy"], json!({"type": "Recreate"}));
    assert_at_rest(&scenario);
}

#[test]
fn fields_that_controllers_write_are_not_fought_over() {
    let scenario = Scenario::new();
    scenario.create(&deployment("web", "", "image: 'a:1'"));
    scenario.kubectl(&["rollout", "status", "deployment/web"]).ok();
    scenario.write(
        "web.yaml",
        scenario
            .kubectl(&["get", "deployment/web", "-o", "yaml"])
            .ok()
            .stdout
            .replace("a:1", "a:2"),
    );
    scenario.write(
        "job.yaml",
        scenario
            .kubectl(&["create", "job", "once", "--image=a", "--dry-run=server", "-o", "yaml"])
            .ok()
            .stdout,
    );
    scenario.write(
        "role.yaml",
        "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: $NS}, rules: [], \
         aggregationRule: {clusterRoleSelectors: [{matchLabels: {rbac.authorization.k8s.io/aggregate-to-view: 'true'}}]}}",
    );
    scenario.settle();
    eventually("the role has rules", || {
        scenario.get(&format!("clusterrole/{}", scenario.namespace))["rules"][0].is_object()
    });
    assert_at_rest(&scenario);
}

#[test]
fn a_tug_of_war_is_named() {
    let scenario = Scenario::new();
    scenario.write("map.yaml", config_map("map", "1"));
    scenario.commit();
    let reconciler = scenario.start(&[]);
    reconciler.wait_for("1 of 1 healthy");
    eventually("the warning", || {
        scenario.kubectl(&["patch", "configmap/map", "-p", r#"{"data": {"value": "2"}}"#]).ok();
        reconciler.log().contains("something else keeps changing ConfigMap")
    });
}

#[test]
fn a_job_that_deletes_itself_runs_once_per_version() {
    let scenario = Scenario::new();
    let job = "{apiVersion: batch/v1, kind: Job, metadata: {name: migrate, namespace: $NS}, \
        spec: {ttlSecondsAfterFinished: 0, template: {spec: {restartPolicy: Never, containers: [{name: a, image: 'a:1'}]}}}}";
    for version in [job.to_owned(), job.replace("a:1", "a:2")] {
        scenario.write("job.yaml", version);
        scenario.settle().says("created Job");
        eventually("it has gone", || scenario.get("job/migrate").is_null());
        assert_at_rest(&scenario);
    }
}
