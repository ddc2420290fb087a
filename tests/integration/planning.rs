//! Sizing and placement against a snapshot.

use serde_json::{Value, json};

use crate::support::fleet::{node, nodes_of, one_core_each, pods, repo};
use crate::support::{Repo, app, application};

const API: &str =
    "{name: face-detection, type: worker, properties: {image: a, cpu: 1, memory: 1Gi}}";
const MODEL: &str = "param load;
    var faceDetection.replicas integer >= 2, <= 6;
    var faceDetection.memory >= 200, <= 2048;
    subject to keep_up: 10 * faceDetection.replicas >= load;
    subject to buffer: faceDetection.memory >= 20.01 * load;
    minimize size: faceDetection.replicas;";

#[test]
fn metrics_size_a_component_and_their_absence_keeps_what_runs() {
    let files = [("app.yaml", &*app("a", &[API])), ("size.mod", MODEL)];
    let variables = |items: &[Vec<Value>], flags: &[&str]| {
        repo(&files, items).stowage(&[&["plan", "-o", "json"], flags].concat()).ok().json()["applications"][0]["variables"].take()
    };
    let sized = |replicas, memory| json!({"faceDetection.replicas": replicas, "faceDetection.memory": memory});
    let nodes = vec![node("a", 16, "1")];
    let running = |count| {
        [nodes.clone(), pods("face-detection", "a", count, json!({"cpu": 1, "memory": "512Mi"}))]
    };
    assert_eq!(variables(&running(5), &["--metric", "load=31"]), sized(4, 621));
    assert_eq!(variables(&running(0), &[]), sized(2, 200), "a new workload gets the least");
    assert_eq!(variables(&running(5), &[]), sized(5, 512), "a running one keeps its size");
    assert_eq!(variables(&running(9), &[]), sized(6, 512), "within the bounds");
}

#[test]
fn a_data_file_beside_the_application_feeds_its_model() {
    let model = "param least; var faceDetection.replicas integer >= least, <= 6;
        minimize size: faceDetection.replicas;
        data; param least := 2;";
    let files =
        [("app.yaml", &*app("a", &[API])), ("size.mod", model), ("size.dat", "param least := 5;")];
    let plan =
        repo(&files, &[vec![node("a", 16, "1")]]).stowage(&["plan", "-o", "json"]).ok().json();
    assert_eq!(plan["applications"][0]["variables"], json!({"faceDetection.replicas": 5}));
}

#[test]
fn a_model_without_an_answer_names_the_constraint() {
    let model = MODEL.replace("param load;", "param load := 70;");
    let repo =
        repo(&[("app.yaml", &app("a", &[API])), ("size.mod", &model)], &[vec![node("a", 16, "1")]]);
    let run = repo.stowage(&["plan", "-o", "json"]).exits(1);
    let plan = run
        .says("size.mod:4:16: no size within the variables' bounds satisfies `keep_up` (line 4)\n")
        .json();
    assert_eq!([&plan["status"], &plan["applications"][0]["state"]], ["infeasible", "unplaced"]);
}

#[test]
fn models_find_their_application_or_say_why_not() {
    let other = app("b", &["{name: b, type: worker, properties: {image: a}}"]);
    let repo = Repo::with(&[
        ("apps/a.yaml", &app("a", &[API])),
        ("apps/b.yaml", &other),
        ("apps/size.mod", MODEL),
    ]);
    repo.stowage(&["check"]).exits(1).says("several Applications share a folder with this model");
    repo.edit("apps/a.yaml", "name: a,", "name: a, annotations: {stowage.dev/model: sise.mod},");
    repo.stowage(&["check"]).exits(1).says("there is no model `sise.mod`");
    repo.edit("apps/a.yaml", "sise.mod", "size.mod");
    repo.stowage(&["check"]).ok().says("no metric supplies `load`").says("1 warning");
    repo.write("apps/size.mod", "var faceDetecton.cpu;\nvar faceDetection.replica;");
    repo.stowage(&["check"])
        .exits(1)
        .says("did you mean `face-detection`?")
        .says("did you mean `faceDetection.replicas`?");
    repo.write("lost/metrics.yaml", "apiVersion: nebulous/v1\nkind: MetricModel");
    repo.stowage(&["check"])
        .says("lost/metrics.yaml:1:1: this metric model belongs to no Application");
}

#[test]
fn replicas_take_the_cheapest_nodes_and_two_of_them_by_default() {
    let repo = repo(
        &[("web.yaml", &one_core_each("web", 3))],
        &[vec![node("dear", 8, "5"), node("a", 4, "1"), node("b", 4, "1.5")]],
    );
    let plan = repo.stowage(&["plan", "-o", "json"]).ok().json();
    assert_eq!(
        (nodes_of(&plan, "web"), &plan["hourly_cost"]),
        (&json!({"a": 2, "b": 1}), &json!(2.5))
    );
    repo.write("stowage.toml", "[placement]\nspread = false");
    assert_eq!(
        nodes_of(&repo.stowage(&["plan", "-o", "json"]).ok().json(), "web"),
        &json!({"a": 3})
    );
}

#[test]
fn an_application_that_does_not_fit_is_explained_and_displaces_nobody() {
    let files = [
        ("a-new/a.yaml", &*one_core_each("new", 2)),
        ("b-small/a.yaml", &one_core_each("small", 1)),
        ("z-old/a.yaml", &one_core_each("old", 3)),
    ];
    let repo = repo(&files, &[vec![node("a", 4, "1")], pods("old", "a", 3, json!({"cpu": 1}))]);
    let run = repo.stowage(&["plan", "-o", "json"]).exits(1);
    let plan = run
        .says(
            "`new` does not fit: no room for 1 of 2 pods (cpu 1 each)\n  hint: 1 node short of cpu",
        )
        .json();
    let states = ["a-new", "b-small", "z-old"].map(|name| &application(&plan, name)["state"]);
    assert_eq!(states, ["unplaced", "planned", "planned"]);
    assert_eq!(plan["status"], "unknown", "it would fit an empty cluster, so nothing is proven");
}

#[test]
fn a_change_that_asks_for_no_more_is_never_held_for_fit() {
    let mut cordoned = node("a", 2, "1");
    cordoned["spec"] = json!({"unschedulable": true});
    let repo = repo(
        &[("web.yaml", &one_core_each("web", 3))],
        &[vec![cordoned], pods("web", "a", 3, json!({"cpu": 1}))],
    );
    assert_eq!(
        nodes_of(&repo.stowage(&["plan", "-o", "json"]).ok().json(), "web"),
        &json!({"a": 3})
    );
    repo.edit("web.yaml", "cpu: 1", "cpu: 500m");
    repo.stowage(&["plan"]).ok().says("3 without room");
    repo.edit("web.yaml", "replicas: 3", "replicas: 4");
    repo.stowage(&["plan"]).exits(1).says("1 node cordoned");
}

#[test]
fn a_node_without_a_price_is_not_free() {
    let mut unpriced = node("a", 4, "");
    unpriced["metadata"] =
        json!({"name": "a", "labels": {"node.kubernetes.io/instance-type": "m.large"}});
    let repo = repo(
        &[("web.yaml", &one_core_each("web", 1))],
        &[vec![unpriced, node("b", 4, "1"), node("c", 4, "2")]],
    );
    assert_eq!(
        nodes_of(&repo.stowage(&["plan", "-o", "json"]).ok().json(), "web"),
        &json!({"b": 1})
    );
    repo.write("stowage.toml", "[prices]\n'm.large' = 0.25");
    assert_eq!(repo.stowage(&["plan", "-o", "json"]).ok().json()["hourly_cost"], 0.25);
}
