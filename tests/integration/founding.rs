//! Clusters that an offer founds: planned against snapshots, and made and ended on sandboxes.

use itertools::Itertools;
use proptest::prelude::*;
use rustix::process::Signal;
use serde_json::{Value, json};
use stowage::cluster::{Cluster, Connection};
use stowage::fleet::MachineState;

use crate::support::fleet::{self, division, node, offer, placed, worker};
use crate::support::provider::{define_servers, delivered_node, found, kubectl, names};
use crate::support::{Background, Repo, Scenario, app, application, eventually, seeded};

const SECRET: &str = "--cluster-secret=ci=default/ci-kubeconfig";

fn repo(offers: &str) -> Repo {
    let settings = "[provision]\nmax_hourly_cost = 9\nrelease_after = '1s'\n";
    fleet::repo(
        &[("offers.yaml", offers), ("stowage.toml", settings)],
        &[vec![node("own", 4, "0.1")]],
    )
}

fn with_provider(offers: &str) -> Scenario {
    let scenario = Scenario::alone(repo(offers));
    define_servers(&scenario);
    scenario
}

/// What others change in a cluster prompts no pass, and is seen at the interval.
fn start_polling(scenario: &Scenario) -> Background {
    Background::start(scenario, &mut scenario.named(&["run", "--repo=.", "--interval=1s", SECRET]))
}

fn in_ci(component: &str) -> String {
    app("a", &[component])
        + "  policies: [{name: where, type: topology, properties: {clusters: [ci]}}]\n"
}

fn steps(plan: &Value) -> Value {
    plan["provision"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| json!([it["machine"], it["after"]]))
        .collect()
}

#[track_caller]
fn wait_for_machine(scenario: &Scenario, state: &str, reason: &str) {
    eventually(&format!("a machine is {state}: {reason}"), || {
        let all = scenario.status()["machines"].as_array().cloned().unwrap_or_default();
        all.iter().any(|it| {
            it["state"] == state && it["reason"].as_str().unwrap_or_default().contains(reason)
        })
    });
}

#[test]
fn a_cluster_in_virtual_machines_is_planned_for_what_names_it_or_has_no_room_elsewhere() {
    let host = offer("metal", 16, 0.5, "").replace("8Gi}", "64Gi, node: false}");
    let nested = "runsOn: {offer: metal, overhead: {cpu: 1}}";
    let tainted = "8Gi, taints: [{key: control-plane, effect: NoSchedule}]}";
    let server = offer("server", 2, 0.1, &format!("founds: ci, {nested}")).replace("8Gi}", tainted);
    let repo = repo(&(host + &server + &offer("agent", 5, 0.1, &format!("cluster: ci, {nested}"))));
    let plan = |application: String| {
        repo.write("a.yaml", application);
        repo.stowage(&["plan", "-ojson"])
    };
    assert_eq!(steps(&plan(placed("a", &[worker("api", 4, "1", "")], "")).ok().json()), json!([]));

    let full = plan(in_ci(&worker("api", 2, "4", ""))).ok().json();
    assert_eq!(
        steps(&full),
        json!([
            ["metal-1", null],
            ["server-1", "metal-1"],
            ["agent-1", "server-1"],
            ["agent-2", "server-1"]
        ])
    );
    assert_eq!(
        (&full["hourly_cost"], &full["provision"][1]["founds"]),
        (&json!(0.8), &json!(true))
    );
    repo.stowage(&["plan"]).ok().says("make on metal-1, to found ci");
    repo.stowage(&["explain", "api"]).ok().says("agent-1");
    assert!(repo.stowage(&["export"]).ok().stdout.contains(r#"\"founds\":\"ci\""#));

    let chosen = plan(placed("a", &[worker("api", 1, "5", "")], "")).ok().json();
    assert_eq!(division(&chosen), json!({"api": {"ci": 1}}));
    let settings = "{name: settings, type: k8s-objects, properties: {objects: [{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}]}}";
    assert_eq!(
        steps(&plan(in_ci(settings)).ok().json()),
        json!([["metal-1", null], ["server-1", "metal-1"]])
    );

    let refused = plan(in_ci(&worker("api", 1, "6", "")))
        .exits(1)
        .says("the cluster `ci`, which is not there");
    assert_eq!(steps(&refused.json()), json!([]));
    repo.stowage(&["explain", "api"]).exits(1).says("which is not there");
    repo.write("stowage.toml", "[placement]\nelastic = true");
    plan(in_ci(&worker("api", 1, "1", "")))
        .exits(1)
        .says("nothing is rented without a spending cap");
}

#[test]
fn a_cluster_that_is_there_is_only_joined_and_none_is_founded_for_what_could_not_start_in_it() {
    let repo =
        repo(&(offer("server", 8, 0.1, "founds: ci") + &offer("agent", 8, 0.3, "cluster: ci")));
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop"}});
    repo.write(
        "snapshot/local.json",
        json!({"items": [node("own", 4, "0.1"), namespace]}).to_string(),
    );
    let big = placed("a", &[worker("api", 1, "6", "")], "");
    repo.write("a.yaml", big.replace("namespace: $NS", "namespace: shop"));
    repo.stowage(&["plan"]).exits(1).says("cannot go to `ci`");

    repo.write(
        "a.yaml",
        in_ci(&worker("api", 1, "6", "")).replace("namespace: $NS", "namespace: shop"),
    );
    repo.stowage(&["plan"]).exits(1).says("will be new, and lack the namespace `shop`");

    repo.write("a.yaml", in_ci(&worker("api", 1, "6", "")));
    repo.write("snapshot/ci.json", r#"{"items": []}"#);
    assert_eq!(steps(&repo.stowage(&["plan", "-ojson"]).ok().json()), json!([["agent-1", null]]));
}

#[test]
fn one_of_many_founders_is_chosen_beside_many_guests() {
    let founders =
        (1..=30).map(|it| offer(&format!("s{it}"), it, f64::from(it) / 10.0, "founds: ci"));
    let guests = (0..14).map(|it| offer(&format!("g{it}"), 3, 0.9, "runsOn: {labels: {}}"));
    let repo = repo(&founders.chain(guests).join(""));
    repo.write("a.yaml", in_ci(&worker("api", 1, "25", "")));
    repo.write("b.yaml", app("b", &[&worker("small", 1, "1", "")]));
    assert_eq!(steps(&repo.stowage(&["plan", "-ojson"]).ok().json()), json!([["s25-1", null]]));
}

#[test]
fn a_push_founds_a_cluster_and_its_revert_ends_it_once_nothing_is_left_in_it() {
    let scenario = with_provider(
        &(offer("server", 2, 0.2, "founds: ci").replace("stowage.name", "stowage.cluster")
            + &offer("agent", 4, 0.3, "cluster: ci")),
    );
    scenario.write("b.yaml", app("b", &[&worker("other", 1, "1", "")]));
    scenario.commit();
    let mut reconciler = scenario.start(&[SECRET, "--lease-duration=3s"]);
    scenario.wait_until_healthy();
    scenario.propose(|_| scenario.write("a.yaml", in_ci(&worker("api", 3, "2", ""))));
    scenario.preview(&[]).ok().says("make, to found ci").says("+1 control plane");
    let nodes = scenario.preview(&["-ojson"]).ok().json()["preview"]["nodes"].take();
    let nodes = nodes.as_array().unwrap().iter().map(|it| json!([it["node"], it["pods"]]));
    assert_eq!(nodes.collect::<Value>(), json!([["agent-1", [0, 2]], ["server-1", [0, 2]]]));
    scenario.git(&["merge", "change"]);
    wait_for_machine(&scenario, "making", "Secret default/ci-kubeconfig has not come");
    assert_eq!(
        (&application(&scenario.status(), "a")["state"], names(&scenario, "servers")),
        (&json!("waiting"), json!(["ci"]))
    );

    reconciler.stop(Signal::KILL);
    let _reconciler = start_polling(&scenario);
    let cluster = found(&scenario, "ci", "server-1", "2");
    let create = |object: Value| {
        scenario.write("../object.json", object.to_string());
        kubectl(&scenario, &cluster, &["create", "-f", "../object.json"]).ok();
    };
    let list = |kind: &str, field: &str| {
        let path = format!("-ojsonpath={{.items[*].{field}}}");
        kubectl(&scenario, &cluster, &["get", kind, &path])
            .ok()
            .stdout
            .split_whitespace()
            .sorted()
            .join(" ")
    };
    eventually("the agent follows", || names(&scenario, "servers") == json!(["agent-1", "ci"]));
    create(delivered_node("agent-1", "4"));
    scenario.wait_until_healthy();
    assert_eq!(list("pods", "spec.nodeName"), "ip-agent-1 ip-agent-1 ip-server-1");

    let spec = json!({"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "nfs": {"server": "a", "path": "/"}});
    create(
        json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "data"}, "spec": spec}),
    );
    kubectl(
        &scenario,
        &cluster,
        &["create", "deployment", "dns", "--image=a", "-n", "kube-system"],
    )
    .ok();
    kubectl(&scenario, &cluster, &["create", "deployment", "theirs", "--image=a", "--replicas=0"])
        .ok();
    scenario.git(&["revert", "--no-edit", "HEAD"]);
    wait_for_machine(&scenario, "ready", "its cluster is kept for PersistentVolume data");
    eventually("the agent goes", || names(&scenario, "servers") == json!(["ci"]));
    kubectl(&scenario, &cluster, &["delete", "pv/data"]).ok();
    kubectl(&scenario, &cluster, &["delete", "node/ip-server-1"]).ok();
    wait_for_machine(&scenario, "ready", "its cluster is kept for Deployment default/theirs");
    kubectl(
        &scenario,
        &cluster,
        &["create", "cronjob", "backup", "--image=a", "--schedule=0 0 30 2 *"],
    )
    .ok();
    kubectl(&scenario, &cluster, &["delete", "deployment/theirs"]).ok();
    wait_for_machine(&scenario, "ready", "its cluster is kept for CronJob default/backup");
    kubectl(&scenario, &cluster, &["delete", "cronjob/backup"]).ok();
    wait_for_machine(&scenario, "releasing", "Secret default/ci-kubeconfig has yet to be deleted");
    assert_eq!(names(&scenario, "servers"), json!([]));

    // The cluster still answers, and gets nothing.
    scenario.git(&["revert", "--no-edit", "HEAD"]);
    eventually("it is held", || scenario.status()["applications"][0]["state"] == "unplaced");
    assert_eq!(list("deployments", "metadata.name"), "");
    scenario.kubectl(&["delete", "secret/ci-kubeconfig"]).ok();
    eventually("it is founded anew", || names(&scenario, "servers") == json!(["ci"]));
}

#[test]
fn a_founder_that_brings_no_cluster_gives_way_and_one_that_falls_silent_is_kept() {
    let offers = offer("dud", 1, 0.1, "founds: ci, timeout: 2s")
        + &offer("good", 4, 0.5, "founds: ci")
        + &offer("agent", 4, 0.1, "cluster: ci");
    let scenario = with_provider(&offers);
    scenario.write("a.yaml", placed("a", &[worker("api", 2, "2", "")], "clusters: [ci]"));
    scenario.commit();
    let _reconciler = scenario.start(&[SECRET]);
    eventually("the next best is ordered", || names(&scenario, "servers") == json!(["good-1"]));
    let mut cluster = found(&scenario, "ci", "good-1", "4");
    let status = scenario.wait_until_healthy();
    assert!(
        status
            .to_string()
            .contains("`dud` is set aside: after 2s, Secret default/ci-kubeconfig has not come"),
        "{status}"
    );
    let trail = scenario.git(&["log", "--reverse", "--format=%b", "stowage/status"]);
    let of_agent = trail.lines().filter(|it| it.starts_with("machine agent-1 "));
    assert_eq!(
        of_agent.filter_map(|it| it.rsplit(" is ").next()).collect_vec(),
        ["releasing: its cluster goes", "released"]
    );

    cluster.stop(Signal::TERM);
    scenario.kubectl(&["delete", "secret/ci-kubeconfig"]).ok();
    scenario.remove("a.yaml");
    scenario.write("b.yaml", app("b", &[&worker("other", 1, "1", "")]));
    scenario.commit();
    let status = scenario.wait_until_healthy();
    assert_eq!(
        (&status["machines"][0]["state"], &status["clusters"][0]["state"]),
        (&json!("ready"), &json!("unknown"))
    );
    scenario.kubectl(&["delete", "server/good-1"]).ok();
    scenario.git(&["commit", "--allow-empty", "-m", "Nothing"]);
    eventually("it is forgotten", || {
        let status = scenario.status();
        status["machines"].is_null()
            && status["clusters"].is_null()
            && status["retained"] == json!([])
    });
}

#[test]
fn a_founder_is_not_made_without_its_flag_and_one_that_comes_too_small_gives_way() {
    let scenario = with_provider(
        &(offer("small", 2, 0.1, "founds: ci") + &offer("big", 4, 0.5, "founds: ci")),
    );
    scenario.write("a.yaml", in_ci(&worker("api", 1, "2", "")));
    scenario.deploy().exits(1).says("give --cluster-secret ci=NAMESPACE/SECRET");
    assert_eq!(names(&scenario, "servers"), json!([]));

    let _reconciler = scenario.start(&[SECRET]);
    eventually("the cheaper is ordered", || scenario.exists("server/small-1"));
    let _cluster = found(&scenario, "ci", "small-1", "1900m");
    eventually("it is let go", || names(&scenario, "servers") == json!([]));
    scenario.kubectl(&["label", "secret/ci-kubeconfig", "stowage.dev/machine=small-1"]).ok();
    eventually("the next best is ordered", || names(&scenario, "servers") == json!(["big-1"]));
    assert!(!scenario.exists("secret/ci-kubeconfig"));
    eventually("status says why", || {
        scenario.status().to_string().contains("came without room for `a`")
    });
}

/// As a crash does between applying a machine's objects and saving the inventory.
#[tokio::main]
async fn forget_that_it_was_ordered(scenario: &Scenario) {
    let connection =
        Connection { kubeconfig: Some(scenario.kubeconfig.clone()), ..Connection::default() };
    let mut cluster =
        Cluster::connect(&connection, scenario.namespace.parse().unwrap()).await.unwrap();
    cluster.discover().await.unwrap();
    let mut inventory = cluster.load_inventory().await.unwrap();
    inventory.machines.values_mut().for_each(|it| it.machine.state = MachineState::Planned);
    cluster.save_inventory(&mut inventory).await.unwrap();
}

#[test]
fn what_has_spilled_into_a_cluster_comes_back_when_that_pays_even_after_a_crash_while_it_was_ordered()
 {
    let scenario = with_provider(&offer("server", 4, 2.0, "founds: ci"));
    scenario
        .write("stowage.toml", scenario.read("stowage.toml") + "[placement]\nmove_cooldown = '1s'");
    scenario.write("hog.yaml", app("hog", &[&worker("hog", 4, "1", "")]));
    scenario.write("spill.yaml", placed("spill", &[worker("api", 1, "2", "")], ""));
    scenario.commit();
    let mut reconciler = scenario.start(&[SECRET, "--lease-duration=3s"]);
    wait_for_machine(&scenario, "making", "has not come");
    reconciler.stop(Signal::KILL);
    forget_that_it_was_ordered(&scenario);
    let cluster = found(&scenario, "ci", "server-1", "4");
    let _reconciler = start_polling(&scenario);
    let status = scenario.wait_until_healthy();
    assert_eq!(
        (&status["machines"][0]["state"], scenario.exists("deployment/api")),
        (&json!("ready"), false)
    );

    kubectl(&scenario, &cluster, &["create", "configmap", "theirs"]).ok();
    scenario.remove("hog.yaml");
    scenario.commit();
    wait_for_machine(&scenario, "ready", "its cluster is kept for ConfigMap default/theirs");
    assert!(!scenario.exists("deployment/api"));
    kubectl(&scenario, &cluster, &["delete", "configmap/theirs"]).ok();
    eventually("it is released", || names(&scenario, "servers") == json!([]));
    assert_eq!(scenario.occupancy(), json!({"own": 1}));
}

/// Whether `api`, which has spilled into `ci`, leaves that when the node at home comes free.
fn leaves(offers: &str, api: &str, properties: &str) -> bool {
    let scenario = with_provider(offers);
    scenario
        .write("stowage.toml", scenario.read("stowage.toml") + "[placement]\nmove_cooldown = '0s'");
    scenario.write("hog.yaml", app("hog", &[&worker("hog", 4, "1", "")]));
    scenario.write("spill.yaml", placed("spill", &[api.to_owned()], properties));
    scenario.commit();
    let _reconciler = scenario.start(&[SECRET]);
    eventually("it is ordered", || scenario.exists("server/server-1"));
    let _cluster = found(&scenario, "ci", "server-1", "4");
    scenario.wait_until_healthy();
    scenario.remove("hog.yaml");
    // One pass searches the cluster, and the next would leave it.
    for _ in 0..3 {
        scenario.git(&["commit", "--all", "--allow-empty", "-m", "Again"]);
        scenario.wait_until_healthy();
    }
    scenario.exists("deployment/api")
}

#[test]
fn nothing_leaves_a_founded_cluster_for_a_dearer_node_or_without_its_data() {
    let (server, api) =
        (|price| offer("server", 4, price, "founds: ci"), worker("api", 1, "2", ""));
    let rooted =
        worker("api", 1, "2", "volumeMounts: {hostPath: [{name: d, mountPath: /d, path: /d}]}");
    assert!(leaves(&server(2.0), &api, ""));
    assert!(!leaves(&server(0.05), &api, ""));
    assert!(!leaves(&server(2.0), &rooted, "failOver: [api]"));
}

proptest! {
    #![proptest_config(seeded(40))]

    /// The first two offers found the cluster, and the third joins it.
    #[test]
    fn the_choice_of_a_founder_equals_brute_force(cores in 1..5_u32, pods in 1..6_u32, offers in prop::array::uniform3((1..9_u32, 1..60_u32))) {
        let [a, b, agent] = offers;
        let choices = itertools::iproduct!([a, b], 0..=2);
        let roomy = choices.filter(|(founder, agents)| founder.0 / cores + agents * (agent.0 / cores) >= pods);
        let best = roomy.map(|(founder, agents)| founder.1 + agents * agent.1).min();

        let written = |name, (cpu, price): (u32, u32), more| offer(name, cpu, f64::from(price) / 100.0, more);
        let repo = repo(&[written("a", a, "founds: ci"), written("b", b, "founds: ci"), written("c", agent, "cluster: ci, limit: 2")].concat());
        repo.write("a.yaml", in_ci(&worker("api", pods, &cores.to_string(), "")));
        let run = repo.stowage(&["plan", "-ojson"]);
        let cost = (run.code == 0).then(|| (run.json()["hourly_cost"].as_f64().unwrap() * 100.0).round() as u32);
        prop_assert_eq!(cost, best, "{}", run);
    }
}
