//! Pods land where the plan says, by way of the webhook and the real scheduler.

use std::collections::{BTreeMap, BTreeSet};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::fleet::{node, one_core_each, repo};
use crate::support::{Repo, Run, Scenario, eventually, project};

/// The scheduler prefers `roomy`, which is the dearest.
fn three_nodes(replicas: u32) -> Scenario {
    let nodes = vec![node("cheap", 2, "1"), node("middling", 2, "2"), node("roomy", 64, "50")];
    Scenario::alone(repo(&[("web.yaml", &one_core_each("web", replicas))], &[nodes]))
}

fn uids(pods: &[Value]) -> BTreeSet<String> {
    pods.iter().map(|pod| pod["metadata"]["uid"].to_string()).collect()
}

fn wait_for_nodes(cluster: &Scenario, nodes: Value) {
    eventually(&format!("pods are at {nodes}"), || cluster.occupancy() == nodes);
}

#[test]
fn pods_follow_the_plan_through_scaling_updates_and_failures() {
    let cluster = three_nodes(3);
    let mut stowage = cluster.steer();
    assert_eq!(cluster.wait_until_healthy()["node_choice"], "stowage");
    let first = cluster.pods();
    assert!(cluster.occupancy()["roomy"].is_null());
    assert!(cluster.get("deployment/web")["spec"]["template"]["spec"]["affinity"].is_null());

    cluster.edit("web.yaml", "replicas: 3", "replicas: 4");
    cluster.commit();
    wait_for_nodes(&cluster, json!({"cheap": 2, "middling": 2}));
    assert!(uids(&cluster.pods()).is_superset(&uids(&first)));

    // Both planned nodes are full, so surge pods land off plan, and are moved back afterwards.
    cluster.edit("web.yaml", "image: a", "image: b");
    cluster.commit();
    cluster.wait_until_healthy();
    wait_for_nodes(&cluster, json!({"cheap": 2, "middling": 2}));
    assert!(cluster.pods().iter().all(|pod| pod["spec"]["containers"][0]["image"] == "b"));

    let lost =
        json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}}).to_string();
    cluster.kubectl(&["patch", "node", "cheap", "--subresource=status", "-p", &lost]).ok();
    eventually("the lost node's pods run elsewhere", || {
        let nodes = cluster.occupancy();
        nodes["cheap"].is_null() && nodes[""].is_null() && cluster.pods().len() == 4
    });

    stowage.stop(Signal::KILL);
    cluster.kubectl(&["delete", "pods", "--all"]).ok();
    cluster
        .kubectl(&[
            "wait",
            "--for=jsonpath={.status.readyReplicas}=4",
            "deployment/web",
            "--timeout=2m",
        ])
        .ok();
    eventually("the pods are replaced", || {
        cluster.pods().len() == 4 && cluster.occupancy()[""].is_null()
    });
    assert!(cluster.pods().iter().all(|pod| pod["spec"]["affinity"].is_null()));
}

#[test]
fn a_move_waits_for_a_pod_that_is_shutting_down_at_its_destination() {
    let cluster = three_nodes(1);
    cluster.write("stowage.toml", "[placement]\nspread = false\n");
    cluster.settle();
    wait_for_nodes(&cluster, json!({"roomy": 1}));
    cluster.create(
        "{apiVersion: v1, kind: Pod, metadata: {name: slow, namespace: default, finalizers: [example.com/wait]},
        spec: {nodeName: cheap, containers: [{name: main, image: a, resources: {requests: {cpu: 2}}}]}}",
    );
    cluster.kubectl(&["delete", "pod", "slow", "--wait=false"]).ok();
    let stowage = cluster.steer_with(&["--log-level", "debug"]);
    eventually("three passes", || stowage.log().matches("pass ended").count() >= 3);
    assert_eq!(cluster.occupancy(), json!({"roomy": 1}));

    cluster
        .kubectl(&[
            "patch",
            "pod",
            "slow",
            "--type=merge",
            "-p",
            r#"{"metadata": {"finalizers": null}}"#,
        ])
        .ok();
    wait_for_nodes(&cluster, json!({"cheap": 1}));
}

#[test]
fn scaling_down_takes_the_pods_that_the_plan_does_without() {
    let cluster = three_nodes(2);
    cluster.write("stowage.toml", "[placement]\nspread = false\nmove_gain = 1000\n");
    let _stowage = cluster.steer();
    wait_for_nodes(&cluster, json!({"cheap": 2}));
    let first = cluster.pods();
    cluster.edit("web.yaml", "replicas: 2", "replicas: 3");
    cluster.commit();
    wait_for_nodes(&cluster, json!({"cheap": 2, "middling": 1}));
    cluster.wait_until_healthy();
    // Left to itself, a ReplicaSet would take one from the node that has two.
    cluster.edit("web.yaml", "replicas: 3", "replicas: 2");
    cluster.commit();
    eventually("one pod is gone", || cluster.pods().len() == 2);
    assert_eq!(uids(&cluster.pods()), uids(&first));
}

#[test]
fn status_says_when_nodes_are_the_schedulers_choice() {
    let cluster = three_nodes(1);
    cluster.commit();
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let _stowage = cluster.start(&[
        "--steer-url",
        &format!("https://{closed}"),
        "--steer-listen",
        "127.0.0.1:0",
    ]);
    let status = cluster.wait_until_healthy();
    assert_eq!(status["node_choice"], "scheduler");
    assert!(status["node_choice_reason"].to_string().contains("cannot reach the webhook"));
    assert_eq!(
        (cluster.occupancy(), &status["observed_hourly_cost"]),
        (json!({"roomy": 1}), &json!(50.0))
    );
}

#[test]
fn a_snapshot_and_a_first_look_need_no_repository_and_write_nothing() {
    let cluster = three_nodes(1);
    cluster.create(&cluster.read("web.yaml"));
    wait_for_nodes(&cluster, json!({"roomy": 1}));
    let writes = cluster.writes();
    let elsewhere =
        |arguments: &[&str]| Run::of(cluster.named(arguments).current_dir(cluster.home())).ok();
    let live = elsewhere(&["plan", "--live", "-o", "json"]).json();
    assert_eq!((&live["current_hourly_cost"], &live["hourly_cost"]), (&json!(50.0), &json!(1.0)));
    elsewhere(&["snapshot", "saved"]).says("3 nodes and 1 pod");
    assert_eq!(elsewhere(&["plan", "saved", "-o", "json"]).json()["moves"], live["moves"]);
    assert_eq!(cluster.writes(), writes);
}

#[test]
fn the_medium_fleet_lands_as_planned() {
    let Some(trace) = std::env::var_os("STOWAGE_TRACE") else {
        return eprintln!("skipped: STOWAGE_TRACE is not set");
    };
    let (repo, seed) = (Repo::new(), std::env::var("STOWAGE_SEED").unwrap_or("1".into()));
    let mut make = repo.command("python3");
    make.arg(project("contrib/bench/fleet.py")).args(["make", ".", "--seed", &seed]);
    Run::of(make.env("STOWAGE_TRACE", trace)).ok();
    let plan = repo.stowage(&["plan", "-o", "json"]).ok().json();
    let cluster = Scenario::alone(repo);
    let mut stowage = cluster.steer();
    cluster.wait_until_healthy();

    let (pods, mut places) = (cluster.pods(), BTreeMap::new());
    for row in plan["placements"].as_array().unwrap() {
        for (node, count) in row["nodes"].as_object().unwrap() {
            places.insert(format!("{} {}", row["component"], json!(node)), count.as_i64().unwrap());
        }
    }
    assert_eq!(pods.len() as i64, places.values().sum::<i64>());
    for pod in &pods {
        let place =
            format!("{} {}", pod["metadata"]["labels"]["workload"], pod["spec"]["nodeName"]);
        *places.entry(place).or_default() -= 1;
    }
    let astray: i64 = places.values().map(|left| left.max(&0)).sum();
    eprintln!("{astray} of {} pods are off plan", pods.len());
    assert!(astray * 100 <= pods.len() as i64 && cluster.occupancy()[""].is_null());

    let change = |edit: &dyn Fn(&mut Value)| {
        let mut file: Value = serde_json::from_str(&cluster.read("apps/app-0.json")).unwrap();
        edit(&mut file["spec"]["components"][0]["properties"]["objects"][0]["spec"]);
        cluster.write("apps/app-0.json", file.to_string());
        cluster.commit();
        cluster.wait_until_healthy();
    };
    change(&|spec| spec["replicas"] = json!(spec["replicas"].as_u64().unwrap() + 1));
    let scaled = uids(&cluster.pods());
    assert!(scaled.is_superset(&uids(&pods)) && scaled.len() == pods.len() + 1);
    change(&|spec| spec["template"]["spec"]["containers"][0]["image"] = json!("example.com/job:2"));

    stowage.stop(Signal::KILL);
    cluster.kubectl(&["delete", "pods", "--selector", "workload=w-1"]).ok();
    eventually("the pods are replaced", || {
        cluster.pods().len() >= scaled.len() && cluster.occupancy()[""].is_null()
    });
}
