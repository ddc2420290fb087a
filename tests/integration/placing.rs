//! Which nodes a plan chooses, which pods it moves, and how it explains itself.

use serde_json::{Value, json};

use crate::support::fleet::{node, nodes_of, one_core_each, pods, repo};
use crate::support::{Repo, app, application, deployment};

const ZONE: &str = "topology.kubernetes.io/zone";

fn plan(repo: &Repo) -> Value {
    repo.stowage(&["plan", "-o", "json"]).ok().json()
}

fn with(mut object: Value, section: &str, key: &str, value: &str) -> Value {
    object["metadata"][section][key] = json!(value);
    object
}

fn two_zones() -> Vec<Value> {
    vec![
        with(node("cheap", 4, "1"), "labels", ZONE, "b"),
        with(node("dear", 4, "3"), "labels", ZONE, "a"),
    ]
}

fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(&text.replace("$NS", "default")).unwrap()
}

/// A Deployment with one pod, which runs on `dear`.
fn running(web: &str, dear_price: &str, change_pod: impl Fn(Value) -> Value) -> Repo {
    let pods = pods("web", "dear", 1, json!({"cpu": 1})).into_iter().map(change_pod).collect();
    let nodes = vec![node("cheap", 4, "1"), node("dear", 4, dear_price)];
    repo(&[("web.yaml", web)], &[nodes, pods, vec![yaml(web)]])
}

#[test]
fn p39_a_move_must_gain_enough() {
    let moves = |price| plan(&running(&one_core_each("web", 1), price, |pod| pod))["moves"].clone();
    assert_eq!(moves("1.001"), json!([]));
    let worthwhile = moves("3");
    assert_eq!((&worthwhile[0]["from"], &worthwhile[0]["to"]), (&json!("dear"), &json!("cheap")));
}

#[test]
fn only_pods_that_can_be_replaced_unnoticed_are_moved() {
    let web = one_core_each("web", 1);
    let stays = |repo: Repo| assert_eq!(nodes_of(&plan(&repo), "web"), &json!({"dear": 1}));
    for mark in ["stowage.dev/do-not-move", "karpenter.sh/do-not-disrupt"] {
        stays(running(&web, "3", |pod| with(pod, "annotations", mark, "true")));
    }
    stays(running(
        &web.replace("labels: {", "labels: {app.kubernetes.io/name: stowage, "),
        "3",
        |pod| pod,
    ));
    for strategy in ["{type: Recreate}", "{rollingUpdate: {maxSurge: 0}}"] {
        stays(running(
            &web.replace("replicas:", &format!("strategy: {strategy}, replicas:")),
            "3",
            |pod| pod,
        ));
    }
    for volume in ["emptyDir: {}", "hostPath: {path: /a}", "persistentVolumeClaim: {claimName: a}"]
    {
        stays(running(
            &web.replace("containers:", &format!("volumes: [{{name: a, {volume}}}], containers:")),
            "3",
            |pod| pod,
        ));
    }
}

#[test]
fn p44_a_pod_stays_in_the_zone_of_its_volume() {
    let web = one_core_each("web", 1).replace(
        "containers:",
        "volumes: [{name: a, persistentVolumeClaim: {claimName: data}}], containers:",
    );
    let claim = yaml(
        "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data, namespace: default}, spec: {volumeName: disk}}",
    );
    let bare = yaml("{apiVersion: v1, kind: PersistentVolume, metadata: {name: disk}, spec: {}}");
    let mut by_affinity = bare.clone();
    by_affinity["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"] =
        json!([{"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["a"]}]}]);
    for (volume, node) in
        [(by_affinity, "dear"), (with(bare.clone(), "labels", ZONE, "a"), "dear"), (bare, "cheap")]
    {
        let repo = repo(&[("web.yaml", &web)], &[two_zones(), vec![claim.clone(), volume]]);
        assert_eq!(nodes_of(&plan(&repo), "web"), &json!({node: 1}));
    }
}

#[test]
fn the_objective_is_price_energy_or_both() {
    let watts = |node, watts| with(node, "annotations", "stowage.dev/watts", watts);
    let nodes = vec![
        watts(node("cheap", 4, "1"), "500"),
        watts(node("cool", 4, "9"), "50"),
        watts(node("fair", 4, "2"), "100"),
    ];
    let repo = repo(&[("web.yaml", &one_core_each("web", 1))], &[nodes]);
    for (objective, node) in
        [("'price'", "cheap"), ("'energy'", "cool"), ("{price = 1, energy = 0.01}", "fair")]
    {
        repo.write("stowage.toml", format!("[placement]\nobjective = {objective}\n"));
        let plan = plan(&repo);
        assert_eq!(
            (nodes_of(&plan, "web"), &plan["status"]),
            (&json!({node: 1}), &json!("optimal"))
        );
    }
}

#[test]
fn a_preference_is_followed_unless_it_costs_too_much() {
    let web = one_core_each("web", 1).replace("containers:", "affinity: {nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 100, preference: {matchExpressions: [{key: name, operator: In, values: [liked]}]}}]}}, containers:");
    for (price, chosen) in [("1.05", "liked"), ("5", "cheap")] {
        let repo =
            repo(&[("web.yaml", &web)], &[vec![node("cheap", 4, "1"), node("liked", 4, price)]]);
        assert_eq!(nodes_of(&plan(&repo), "web"), &json!({chosen: 1}));
    }
}

#[test]
fn an_elastic_cluster_takes_what_does_not_fit_yet() {
    let repo = repo(&[("web.yaml", &one_core_each("web", 10))], &[two_zones()]);
    repo.stowage(&["plan"]).exits(1);
    repo.write("stowage.toml", "[placement]\nelastic = true\n");
    let plan = plan(&repo);
    assert_eq!(plan["placements"][0]["pending"], 2);
    assert!(plan["estimated_extra_cost"].as_f64() > Some(0.0));
}

#[test]
fn what_if_a_node_or_a_zone_were_lost() {
    let repo = repo(&[("web.yaml", &one_core_each("web", 1))], &[two_zones()]);
    for flags in [["--without-node", "cheap"], ["--without-zone", "b"]] {
        repo.stowage(&[&["plan"], &flags[..]].concat()).ok().says("1 on dear");
    }
    repo.stowage(&["plan", "--without-zone", "a", "--without-zone", "b"])
        .exits(1)
        .says("(unplaced)");
    repo.stowage(&["plan", "--without-node", "chep"])
        .says("there is no node `chep`")
        .says("`cheap`");
}

#[test]
fn a_what_if_counts_other_owners_pods() {
    let theirs = deployment("theirs", "", "image: a, resources: {requests: {cpu: 4}}");
    let running = [pods("theirs", "dear", 1, json!({"cpu": 4})), vec![yaml(&theirs)]].concat();
    let mine =
        [pods("web", "cheap", 1, json!({"cpu": 1})), vec![yaml(&one_core_each("web", 1))]].concat();
    let repo = repo(&[("web.yaml", &one_core_each("web", 1))], &[two_zones(), running, mine]);
    repo.stowage(&["plan", "--without-node", "dear"])
        .exits(1)
        .says("no room for 1 pod of `theirs`");
}

#[test]
fn a_node_without_a_price_is_named_and_is_the_last_choice() {
    let mut unknown = node("a", 4, "");
    unknown["metadata"]["annotations"] = json!({});
    let repo = repo(&[("web.yaml", &one_core_each("web", 1))], &[vec![unknown, node("b", 4, "2")]]);
    let plan = plan(&repo);
    assert_eq!(
        (nodes_of(&plan, "web"), &plan["unpriced_nodes"]),
        (&json!({"b": 1}), &json!(["a"]))
    );
    assert!(!repo.stowage(&["plan"]).stdout.contains("least possible"));
}

#[test]
fn explain_names_the_rules_and_the_next_best_choice() {
    let mut tainted = node("tainted", 4, "0.1");
    tainted["spec"]["taints"] = json!([{"key": "gpu", "effect": "NoSchedule"}]);
    let web = deployment("web", "", "image: a, resources: {requests: {cpu: 2}}");
    let repo = repo(&[("web.yaml", &web)], &[two_zones(), vec![tainted, node("tiny", 1, "0.1")]]);
    insta::assert_snapshot!(repo.stowage(&["explain", "web"]).ok().stdout);
}

#[test]
fn explain_finds_the_smallest_conflict_and_a_way_out() {
    let web = deployment("web", "", "image: a, ports: [{containerPort: 80, hostPort: 80}], resources: {requests: {cpu: 6, memory: 1Gi}}").replace("containers:", "nodeSelector: {name: cheap}, containers:");
    let repo = repo(&[("web.yaml", &web)], &[two_zones(), vec![node("large", 8, "9")]]);
    insta::assert_snapshot!(repo.stowage(&["explain", "web"]).exits(1));
}

fn edge_and_cloud(component: &str) -> Repo {
    let edge = |name, region| {
        with(
            with(node(name, 8, "1"), "labels", "stowage.dev/tier", "edge"),
            "labels",
            "region",
            region,
        )
    };
    let nodes = vec![
        edge("edge-a", "north"),
        edge("edge-b", "south"),
        with(node("cloud-a", 8, "2"), "labels", "region", "south"),
        node("cloud-b", 8, "1"),
    ];
    repo(
        &[
            ("app.yaml", &app("cameras", &[component])),
            ("stowage.toml", "[placement]\nspread = false\n"),
        ],
        &[nodes],
    )
}

fn tiers(plan: &Value) -> Value {
    let rows = plan["placements"].as_array().unwrap().iter();
    rows.map(|row| (row["workload"].as_str().unwrap(), row["nodes"].clone())).collect()
}

#[test]
fn each_tier_has_its_own_size_and_nodes_within_the_location() {
    let repo = edge_and_cloud(
        "{name: detect, type: webservice, properties: {image: a, edge: {cpu: 1}, cloud: {cpu: 2}}, traits: [\
         {type: geoLocation, properties: {affinity: {required: [{labelSelector: [{key: region, operator: In, values: [south]}]}]}}}]}",
    );
    assert_eq!(
        tiers(&plan(&repo)),
        json!({"detect-edge": {"edge-b": 1}, "detect-cloud": {"cloud-a": 1}})
    );
    repo.write(
        "app.ampl",
        "var detect.edge.replicas integer >= 3; minimize pods: detect.edge.replicas;",
    );
    assert_eq!(tiers(&plan(&repo))["detect-edge"], json!({"edge-b": 3}));
}

#[test]
fn node_placement_gives_each_node_its_share() {
    let repo = edge_and_cloud(
        "{name: detect, type: webservice, properties: {image: a, cpu: 1}, traits: [{type: nodePlacement, properties: {\
         cloudWorkers: {count: 3, nodeSelector: [{name: cloud-a, value: 2}, {name: cloud-b, value: 1}]}, edgeWorkers: {count: 2}}}]}",
    );
    assert_eq!(
        tiers(&plan(&repo)),
        json!({"detect-edge": {"edge-a": 2}, "detect-cloud": {"cloud-a": 2, "cloud-b": 1}})
    );
    repo.edit("app.yaml", "count: 3", "count: 4");
    let refused = repo.stowage(&["plan", "-o", "json"]).exits(1).says("`count` is 4").json();
    assert_eq!(application(&refused, "cameras")["state"], "invalid");
}
