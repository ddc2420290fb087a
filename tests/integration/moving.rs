//! Running pods are moved to cheaper nodes, without ever being fewer.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::fleet::{node, one_core_each, repo};
use crate::support::{Scenario, eventually};

const NEVER_READY: &str = "sandbox.stowage.dev/ready";

/// One pod, which the scheduler has put on the dear node.
fn misplaced(settings: &str, web: &str) -> (Scenario, Value) {
    let files = [("web.yaml", web), ("stowage.toml", &format!("[placement]\n{settings}\n"))];
    let cluster =
        Scenario::alone(repo(&files, &[vec![node("cheap", 2, "1"), node("roomy", 64, "50")]]));
    cluster.deploy().ok();
    eventually("the pod has a node", || cluster.occupancy() == json!({"roomy": 1}));
    cure(&cluster);
    cluster.settle();
    let pod = cluster.pods().remove(0);
    (cluster, pod)
}

/// The running pod is ready, but no later one will be.
fn with_sick_replacements(settings: &str) -> (Scenario, Value) {
    let sick = format!("annotations: {{{NEVER_READY}: 'false'}}, labels:");
    misplaced(settings, &one_core_each("web", 1).replace("labels:", &sick))
}

fn cure(cluster: &Scenario) {
    cluster.kubectl(&["annotate", "pods", "--all", &format!("{NEVER_READY}-")]).ok();
}

fn only_pod(cluster: &Scenario) -> Value {
    eventually("there is one pod", || cluster.pods().len() == 1);
    cluster.pods().remove(0)
}

#[test]
fn p38_the_old_pod_goes_only_once_the_new_one_is_ready_even_across_a_crash() {
    let (cluster, old) = with_sick_replacements("");
    let mut stowage = cluster.steer();
    eventually("both pods run", || cluster.occupancy() == json!({"cheap": 1, "roomy": 1}));
    stowage.stop(Signal::KILL);

    let _stowage = cluster.steer();
    let commit = cluster.git(&["rev-parse", "HEAD"]);
    eventually("a pass has run", || cluster.status()["revision"] == commit);
    assert_eq!(cluster.pods().len(), 2);
    cure(&cluster);
    let new = only_pod(&cluster);
    assert_eq!(new["spec"]["nodeName"], "cheap");
    let eviction = format!("{}/eviction", old["metadata"]["name"].as_str().unwrap());
    assert!(cluster.writes().iter().any(|write| write.contains(&eviction)));
}

#[test]
fn p38_p40_the_old_pod_stays_if_the_new_one_is_never_ready_and_status_says_so() {
    let (cluster, old) = with_sick_replacements("move_timeout = '3s'");
    let _stowage = cluster.steer();
    eventually("the move is given up", || {
        cluster.status().to_string().contains("did not become ready in time")
    });
    let kept = only_pod(&cluster);
    assert_eq!(kept["metadata"]["uid"], old["metadata"]["uid"]);
    assert_eq!(kept["metadata"]["labels"], old["metadata"]["labels"]);
    cluster.wait_until_healthy();
}

#[test]
fn no_more_moves_are_under_way_than_the_cap_allows() {
    let (cluster, _) = with_sick_replacements("moves_in_flight = 1");
    cluster.write("other.yaml", cluster.read("web.yaml").replace("web", "other"));
    cluster.deploy().ok();
    eventually("both pods have a node", || cluster.occupancy() == json!({"roomy": 2}));
    cure(&cluster);
    cluster.settle();

    let _stowage = cluster.steer();
    eventually("a move has begun", || !cluster.occupancy()["cheap"].is_null());
    let commit = cluster.commit();
    eventually("another pass has run", || cluster.status()["revision"] == commit);
    assert_eq!(cluster.occupancy(), json!({"cheap": 1, "roomy": 2}));
    cure(&cluster);
    eventually("the next has begun", || cluster.occupancy() == json!({"cheap": 2, "roomy": 1}));
}

#[test]
fn p39_a_disruption_budget_stops_a_move_and_those_that_need_it_to_pay() {
    let budget = "{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: web, namespace: default}, spec: {maxUnavailable: 0, selector: {matchLabels: {app: web}}}}";
    let (cluster, _) = misplaced("", &format!("{}---\n{budget}", one_core_each("web", 1)));
    cluster.write("free.yaml", one_core_each("free", 1));
    cluster.settle();
    let before = cluster.pods();
    let _stowage = cluster.steer();
    eventually("status names the budget", || {
        cluster.status().to_string().contains("disruption budget")
    });
    assert_eq!(cluster.pods(), before);
}
