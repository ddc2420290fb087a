//! What the API server does to objects of particular kinds, and how much it is asked.

use serde_json::{Value, json};

use crate::support::{Relay, Repo, Scenario, app, application, config_map, deployment, eventually};

fn opted_in(manifest: &str) -> String {
    manifest.replacen("$NS", "$NS, annotations: {stowage.dev/recreate: 'true'}", 1)
}

fn many(count: usize, manifest: impl Fn(usize) -> String) -> String {
    (0..count).map(manifest).collect::<Vec<_>>().join("---\n")
}

#[test]
fn p14_only_an_immutable_field_and_an_opt_in_lead_to_a_delete() {
    let scenario = Scenario::new();
    let web = deployment("web", "", "image: a");
    scenario.write("web.yaml", &web);
    scenario.deploy().ok();
    let uid = scenario.uid("deployment/web");
    let moved = web.replace("app: web", "app: other");
    scenario.write("web.yaml", &moved);
    scenario.deploy().exits(1).says("immutable").says("stowage.dev/recreate");
    for broken in [
        web.replace("name: main", "name: Not_Valid"),
        moved.replace("name: main", "name: Not_Valid"),
    ] {
        scenario.write("web.yaml", opted_in(&broken));
        scenario.deploy().exits(1).says("Not_Valid");
    }
    assert_eq!(scenario.uid("deployment/web"), uid);
    scenario.write("web.yaml", opted_in(&moved));
    scenario.settle();
    assert_ne!(scenario.uid("deployment/web"), uid);
}

#[test]
fn jobs_secrets_and_bindings_are_made_anew_on_opt_in_and_claims_never() {
    let scenario = Scenario::new();
    let metadata = "metadata: {name: x, namespace: $NS}";
    let objects = [
        (
            "job/x",
            format!(
                "{{apiVersion: batch/v1, kind: Job, {metadata}, spec: {{template: {{spec: {{restartPolicy: Never, containers: [{{name: a, image: first}}]}}}}}}}}"
            ),
        ),
        (
            "secret/x",
            format!(
                "{{apiVersion: v1, kind: Secret, {metadata}, immutable: true, stringData: {{a: first-canary}}}}"
            ),
        ),
        (
            "rolebinding/x",
            format!(
                "{{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, {metadata}, roleRef: {{apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: first}}}}"
            ),
        ),
        (
            "pvc/x",
            format!(
                "{{apiVersion: v1, kind: PersistentVolumeClaim, {metadata}, spec: {{storageClassName: first, accessModes: [ReadWriteOnce], resources: {{requests: {{storage: 1Gi}}}}}}}}"
            ),
        ),
    ];
    objects.iter().for_each(|(name, text)| scenario.write(&format!("{name}.yaml"), opted_in(text)));
    scenario.deploy().ok();
    let before = objects.each_ref().map(|(name, _)| scenario.uid(name));
    objects.iter().for_each(|(name, _)| scenario.edit(&format!("{name}.yaml"), "first", "second"));
    let run = scenario.deploy().exits(1);
    assert!(!run.to_string().contains("canary"));
    assert_eq!(
        [0, 1, 2, 3].map(|it| scenario.uid(objects[it].0) != before[it]),
        [true, true, true, false],
        "{run}"
    );
}

#[test]
fn p25_p27_a_fix_does_not_wait_for_a_bad_rollout_and_health_is_followed_without_a_commit() {
    let scenario = Scenario::new();
    let web = |properties: &str| {
        let web = format!("{{name: web, type: webservice, properties: {{{properties}}}}}");
        app(
            "a",
            &[&web, "{name: next, type: webservice, dependsOn: [web], properties: {image: a}}"],
        )
    };
    scenario
        .write("app.yaml", web("image: bad, annotations: {sandbox.stowage.dev/ready: 'false'}"));
    scenario.commit();
    let _reconciler = scenario.start(&[]);
    eventually("it waits for health", || {
        scenario.status()["applications"][0]["state"] == "waiting"
    });
    scenario.write("app.yaml", web("image: good"));
    scenario.commit();
    scenario.wait_until_healthy();

    scenario
        .kubectl(&["annotate", "pods", "--all", "sandbox.stowage.dev/ready=false", "--overwrite"])
        .ok();
    eventually("it is unhealthy", || scenario.status()["applications"][0]["healthy"] == false);
}

#[test]
fn p28_a_claim_that_waits_for_its_pod_does_not_hold_that_back() {
    let scenario = Scenario::new();
    scenario.create("{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: $NS}, provisioner: example.com/none, volumeBindingMode: WaitForFirstConsumer}");
    let claim = "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {storageClassName: $NS, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}";
    let web = "{name: web, type: webservice, dependsOn: [data], properties: {image: a, volumeMounts: {pvc: [{name: data, claimName: data, mountPath: /data}]}}}";
    scenario.write(
        "app.yaml",
        app(
            "a",
            &[
                &format!("{{name: data, type: k8s-objects, properties: {{objects: [{claim}]}}}}"),
                web,
            ],
        ),
    );
    scenario.deploy().ok();
    eventually("the pod is made", || scenario.pods().len() == 1);
    assert_eq!(scenario.get("pvc/data")["status"]["phase"], "Pending");
}

#[test]
fn the_longest_names_are_applied_reported_and_pruned() {
    let scenario = Scenario::new();
    let (long, folder) =
        (vec!["n".repeat(62); 4].join(".") + "nn", format!("{0}/{0}", "ü ".repeat(60)));
    let role = "{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: 'system:a_b@c+d', namespace: $NS}}";
    scenario.write(&format!("{folder}/a.yaml"), format!("{}---\n{role}", config_map(&long, "1")));
    scenario.write("b.yaml", config_map("b", "1"));
    scenario.deploy().ok().says("committed status");
    let count = || {
        scenario
            .kubectl(&["get", "configmaps,roles", "-l", "stowage.dev/owner", "-o", "name"])
            .stdout
            .lines()
            .count()
    };
    assert_eq!((count(), scenario.diff().ok().stdout.as_str()), (3, ""));
    scenario.remove(&folder);
    scenario.deploy().ok();
    assert_eq!(count(), 1);
}

#[test]
fn p49_lists_come_in_pages_and_what_has_not_changed_is_not_asked_about_after_a_restart() {
    let repo = Repo::new();
    repo.write(
        "snapshot/local.json",
        json!({"items": [{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a"}}]})
            .to_string(),
    );
    let scenario = Scenario::alone(repo);
    scenario.write("maps.yaml", many(520, |it| config_map(&format!("m{it}"), "1")));
    scenario.deploy().ok();
    let (relay, before) = (
        Relay::start(&scenario, |_, _| None),
        (scenario.all_writes(), scenario.git(&["show-ref"])),
    );
    scenario.once_with(&[&relay.flag()]).ok();
    assert_eq!((scenario.all_writes(), scenario.git(&["show-ref"])), before);
    let requests = relay.take_requests();
    assert!(
        requests.iter().all(|it| it.starts_with("GET") && !it.contains("/configmaps/m")),
        "{requests:#?}"
    );
    let lists: Vec<_> = requests
        .iter()
        .filter(|it| it.contains("/v1/configmaps?") && !it.contains("watch="))
        .collect();
    assert!(
        matches!(&lists[..], [first, second] if first.contains("limit=500") && second.contains("continue=")),
        "{lists:#?}"
    );

    scenario.kubectl(&["patch", "configmap/m7", "-p", r#"{"data": {"value": "edited"}}"#]).ok();
    scenario.once_with(&[&relay.flag()]).ok();
    assert!(
        relay
            .take_requests()
            .iter()
            .filter(|it| it.contains("/configmaps/m"))
            .all(|it| it.split(['/', '?']).any(|part| part == "m7"))
    );
    assert_eq!(scenario.value("m7"), "1");
}

#[test]
fn among_many_new_objects_one_that_is_refused_holds_only_its_application() {
    let scenario = Scenario::new();
    let service = |name: &str, protocol: &str| {
        format!(
            "{{apiVersion: v1, kind: Service, metadata: {{name: {name}, namespace: $NS}}, spec: {{clusterIP: None, ports: [{{port: 80, protocol: {protocol}}}]}}}}\n"
        )
    };
    scenario.write(
        "a/all.yaml",
        many(210, |it| config_map(&format!("m{it}"), "1")) + "---\n" + &service("good", "TCP"),
    );
    scenario.write("b/all.yaml", service("bad", "TPC"));
    let status = scenario.deploy().exits(1).says("TPC").json();
    assert_eq!(application(&status, "a")["state"], "applied");
    assert_eq!(application(&status, "b")["revision"], Value::Null);
    assert_eq!(application(&scenario.once_with(&[]).json(), "b")["state"], "invalid");
}

#[test]
fn p48_an_annotation_that_keeps_changing_prompts_no_pass() {
    let repo = Repo::new();
    repo.write(
        "snapshot/local.json",
        json!({"items": [{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a"}}]})
            .to_string(),
    );
    let scenario = Scenario::alone(repo);
    scenario.write("a.yaml", config_map("a", "1"));
    scenario.settle();
    let reconciler = scenario.start(&["--log-level=debug"]);
    reconciler.wait_for("pass ended");
    let own_writes = || scenario.writes().into_iter().filter(|it| !it.contains("kubectl")).count();
    let before = own_writes();
    for second in 0..10 {
        scenario
            .kubectl(&[
                "annotate",
                "--overwrite",
                "configmap/a",
                "node/a",
                &format!("example.com/lease={second}"),
            ])
            .ok();
    }
    assert_eq!((reconciler.log().matches("pass ended").count(), own_writes()), (1, before));
    scenario.kubectl(&["delete", "configmap/a"]).ok();
    eventually("a real change still does", || scenario.exists("configmap/a"));
}
