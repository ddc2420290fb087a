//! Machines that are made and released on the sandbox. The tests play the provider.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::fleet::{self, node, offer, placed, worker};
use crate::support::provider::{define_servers, delivered_node, found, names};
use crate::support::{Scenario, announce, app, application, deployment, eventually, project};

const SETTINGS: &str = "[provision]\nmax_hourly_cost = 1\nrelease_after = '1s'\n";

fn with_provider(offers: &str) -> Scenario {
    let scenario = Scenario::alone(fleet::repo(
        &[("stowage.toml", SETTINGS), ("offers.yaml", offers)],
        &[vec![node("own", 4, "0.1")]],
    ));
    define_servers(&scenario);
    scenario
}

fn deliver(scenario: &Scenario, machine: &str, cpu: &str) {
    eventually(&format!("{machine} is ordered"), || scenario.exists(&format!("server/{machine}")));
    scenario.create(&delivered_node(machine, cpu).to_string());
}

fn scale(scenario: &Scenario, replicas: u32) {
    scenario.write("a.yaml", app("a", &[&worker("api", replicas, "1", "")]));
}

#[test]
fn a_push_that_does_not_fit_brings_a_node_and_then_the_pods_and_reverting_it_releases_the_node() {
    let scenario = with_provider(
        &(offer("dud", 4, 0.2, "timeout: 2s")
            + &offer("good", 4, 0.3, "")
            + &offer("dear", 4, 0.5, "")),
    );
    scale(&scenario, 2);
    scenario.commit();
    let mut reconciler = scenario.start(&["--lease-duration=3s"]);
    scenario.wait_until_healthy();
    scenario.propose(|_| scale(&scenario, 7));
    scenario.preview(&[]).ok().says("Machines:").says("dud-1    dud    make");
    scenario.git(&["merge", "change"]);
    eventually("the next best is ordered", || names(&scenario, "servers") == json!(["good-1"]));
    eventually("status says why", || {
        scenario.status().to_string().contains("`dud` is set aside: after 2s, no node has come")
    });
    assert_eq!(
        (&application(&scenario.status(), "a")["state"], scenario.pods().len()),
        (&json!("waiting"), 2)
    );

    reconciler.stop(Signal::KILL);
    let _reconciler = scenario.start(&[]);
    deliver(&scenario, "good-1", "3900m");
    let status = scenario.wait_until_healthy();
    assert_eq!(
        (scenario.occupancy(), names(&scenario, "servers")),
        (json!({"own": 4, "ip-good-1": 3}), json!(["good-1"]))
    );
    assert!(status.to_string().contains("`good` delivers only cpu 3900m"), "{status}");
    assert_eq!(
        scenario.get("node/ip-good-1")["metadata"]["annotations"]["stowage.dev/hourly-price"],
        "0.3"
    );

    let mut lookalike = node("good-7", 0, "0");
    lookalike["metadata"]["labels"] =
        json!({"stowage.dev/machine": "good-7", "stowage.dev/offer": "good"});
    scenario.create(&lookalike.to_string());
    scenario.git(&["revert", "--no-edit", "HEAD"]);
    eventually("it is released", || names(&scenario, "nodes") == json!(["good-7", "own"]));
    assert_eq!((scenario.occupancy(), names(&scenario, "servers")), (json!({"own": 2}), json!([])));
}

#[test]
fn guests_are_made_after_their_host_and_what_holds_data_or_is_in_doubt_is_kept() {
    let guest = offer("guest", 2, 0.0, "runsOn: {offer: host, overhead: {cpu: 1}}")
        .replace("8Gi}", "2Gi, labels: {pool: b}}")
        .replace("}'}}", "}'}, spec: {host: '${stowage.host}'}}");
    let scenario = with_provider(&(offer("host", 6, 0.4, "") + &guest));
    let selector = "traits: [{type: affinity, properties: {nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: pool, values: [b]}]}]}}}}, ";
    scenario
        .write("a.yaml", app("a", &[&worker("api", 2, "2", "").replace("traits: [", selector)]));
    scenario.write("b.yaml", app("b", &[&worker("other", 1, "1", "")]));
    scenario.commit();
    let _reconciler = scenario.start(&[]);
    eventually("the host is ordered", || scenario.status()["machines"][2]["state"] == "making");
    assert_eq!(
        (names(&scenario, "servers"), scenario.exists("deployment/other")),
        (json!(["host-1"]), true)
    );
    deliver(&scenario, "host-1", "6");
    eventually("both are ordered at once", || {
        names(&scenario, "servers") == json!(["guest-1", "guest-2", "host-1"])
    });
    assert_eq!(scenario.get("server/guest-2")["spec"]["host"], "ip-host-1");
    ["guest-1", "guest-2"].iter().for_each(|it| deliver(&scenario, it, "2"));
    scenario.wait_until_healthy();

    let terms = json!([{"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["ip-guest-1"]}]}]);
    let spec = json!({"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "local": {"path": "/d"}, "nodeAffinity": {"required": {"nodeSelectorTerms": terms}}});
    scenario.create(&json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "data"}, "spec": spec}).to_string());
    scenario.remove("a.yaml");
    scenario.remove("offers.yaml");
    scenario.commit();
    eventually("one is released", || names(&scenario, "servers") == json!(["guest-1", "host-1"]));
    scenario.kubectl(&["delete", "node/ip-guest-1"]).ok();
    eventually("it is kept", || {
        scenario.status()["machines"].to_string().contains("it is kept for a local volume")
    });
    assert_eq!(names(&scenario, "servers"), json!(["guest-1", "host-1"]));
    scenario.kubectl(&["delete", "pv/data"]).ok();
    // A volume's end brings no pass of its own.
    scenario.git(&["commit", "--allow-empty", "-m", "Nothing"]);
    eventually("all are", || {
        (names(&scenario, "servers"), names(&scenario, "nodes")) == (json!([]), json!(["own"]))
    });
}

#[test]
fn a_machine_that_is_down_is_released_though_its_pods_cannot_end() {
    let scenario = with_provider(&offer("good", 4, 0.3, ""));
    scale(&scenario, 5);
    scenario.commit();
    let _reconciler = scenario.start(&[]);
    deliver(&scenario, "good-1", "4");
    scenario.wait_until_healthy();
    for pod in scenario.pods().iter().filter(|it| it["spec"]["nodeName"] == "ip-good-1") {
        let held = r#"{"metadata": {"finalizers": ["example.com/kubelet"]}}"#;
        scenario
            .kubectl(&["patch", "pod", pod["metadata"]["name"].as_str().unwrap(), "--patch", held])
            .ok();
    }
    let down = r#"{"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}"#;
    scenario.kubectl(&["patch", "node/ip-good-1", "--subresource=status", "--patch", down]).ok();
    scale(&scenario, 0);
    scenario.commit();
    eventually("it is released", || names(&scenario, "servers") == json!([]));
}

#[test]
fn a_machine_that_has_got_a_pod_before_it_is_ready_is_drained() {
    let scenario = with_provider(&offer("good", 4, 0.3, ""));
    scale(&scenario, 5);
    scenario.commit();
    let _reconciler = scenario.start(&[]);
    eventually("it is ordered", || scenario.exists("server/good-1"));
    let mut starting = delivered_node("good-1", "4");
    starting["spec"] = json!({"taints": [{"key": "starting", "effect": "NoSchedule"}]});
    scenario.create(&starting.to_string());
    let term = "{weight: 100, preference: {matchExpressions: [{key: stowage.dev/machine, operator: Exists}]}}";
    let eager = format!(
        "tolerations: [{{key: starting, operator: Exists}}], affinity: {{nodeAffinity: {{preferredDuringSchedulingIgnoredDuringExecution: [{term}]}}}}, containers:"
    );
    scenario.create(&deployment("early", "", "image: a").replace("containers:", &eager));
    eventually("it has a pod", || scenario.occupancy() == json!({"ip-good-1": 1}));
    scale(&scenario, 1);
    scenario.commit();
    let trail = || scenario.git(&["log", "--reverse", "--format=%b", "stowage/status"]);
    eventually("it is released", || trail().contains("good-1 is released"));
    let states = trail()
        .lines()
        .filter_map(|it| Some(it.split_once("an hour) is ")?.1.to_owned()))
        .collect::<Vec<_>>();
    assert_eq!(states, ["making", "draining", "releasing"]);
    eventually("both pods run", || scenario.occupancy() == json!({"own": 2}));
}

#[test]
fn a_guest_is_not_made_once_the_cap_has_gone() {
    let guest =
        offer("guest", 2, 0.1, "runsOn: {offer: host}").replace("8Gi}", "2Gi, labels: {pool: b}}");
    let scenario = with_provider(&(offer("host", 6, 0.4, "") + &guest));
    scenario.write("pod.yaml", "{apiVersion: v1, kind: Pod, metadata: {name: a}, spec: {nodeSelector: {pool: b}, containers: [{name: a, image: a}]}}");
    scenario.commit();
    let _reconciler = scenario.start(&[]);
    eventually("the host is ordered", || scenario.exists("server/host-1"));
    scenario.edit("stowage.toml", "max_hourly_cost = 1", "");
    scenario.commit();
    eventually("the guest is dropped", || {
        scenario
            .git(&["log", "--format=%b", "stowage/status"])
            .contains("is releasing: its offer or the cap has changed")
    });
    assert!(!scenario.exists("server/guest-1"));
}

#[test]
fn the_shipped_templates_pass_the_real_schemas() {
    let Ok(schemas) = std::env::var("STOWAGE_SCHEMAS") else {
        return announce("skipped: the test on the providers' schemas needs STOWAGE_SCHEMAS");
    };
    let scenario =
        Scenario::alone(fleet::repo(&[("stowage.toml", SETTINGS)], &[vec![node("own", 8, "0.1")]]));
    scenario.kubectl(&["create", "-f", &schemas]).ok();
    scenario.kubectl(&["wait", "--for=condition=Established", "crd", "--all"]).ok();
    scenario.copy(&project("contrib/offers"));
    let nested = "runsOn: {labels: {name: own}}";
    for (name, more) in [("cluster-api", ""), ("karpenter", ""), ("kubevirt", nested)] {
        let spec = format!(
            "provides: {{cpu: 2, memory: 4Gi, labels: {{pool: {name}}}}}, price: 0.1, template: {name}, parameters: {{type: m6i.large, cluster: main, version: v1.34.1, image: a}}, {more}"
        );
        scenario.write(&format!("{name}/offer.yaml"), format!("{{apiVersion: stowage.dev/v1, kind: Offer, metadata: {{name: {name}}}, spec: {{{spec}}}}}"));
        let pod = format!(
            "{{apiVersion: v1, kind: Pod, metadata: {{name: {name}}}, spec: {{nodeSelector: {{pool: {name}}}, containers: [{{name: a, image: a}}]}}}}"
        );
        scenario.write(&format!("{name}/pod.yaml"), pod);
    }
    for (name, role) in [("k3s-server", "founds"), ("k3s-agent", "cluster")] {
        let spec = format!(
            "provides: {{cpu: 2, memory: 4Gi}}, price: 0, {role}: ci, template: {name}, parameters: {{version: v1.34.1+k3s1, image: a}}, {nested}"
        );
        scenario.write(&format!("{name}/offer.yaml"), format!("{{apiVersion: stowage.dev/v1, kind: Offer, metadata: {{name: {name}}}, spec: {{{spec}}}}}"));
    }
    scenario.write("ci.yaml", placed("ci", &[worker("runner", 2, "2", "")], "clusters: [ci]"));
    scenario.commit();
    let _reconciler = scenario.start(&["--cluster-secret=ci=default/ci-kubeconfig"]);
    let making = || {
        let all = scenario.status()["machines"].as_array().cloned().unwrap_or_default();
        all.iter()
            .filter(|it| it["state"] == "making")
            .map(|it| it["offer"].clone())
            .collect::<Value>()
    };
    eventually("each is applied", || {
        making() == json!(["cluster-api", "k3s-server", "karpenter", "kubevirt"])
    });
    let _cluster = found(&scenario, "ci", "k3s-server-1", "2");
    eventually("the agent is too", || {
        making() == json!(["cluster-api", "k3s-agent", "karpenter", "kubevirt"])
    });
}
