//! The checker against the real scheduler, on generated pods and nodes.
//!
//! Each node has a resource of its own. A pod that asks for it can go nowhere else, and unlike a
//! selector, that changes nothing about how spread is counted.

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::runtime::wait::await_condition;
use serde_json::{Value, json};
use stowage::cluster::Connection;
use stowage::fleet::{NodeName, Object, PriceTable, Snapshot, Workload};
use stowage::plan::check::{Occupancy, Scheduler};

use crate::support::Scenario;
use crate::support::fleet::repo;

const NODES: usize = 24;
const PODS: usize = 700;
const HOST: &str = "kubernetes.io/hostname";
const ADMISSION: &str = "
{apiVersion: v1, kind: Namespace, metadata: {name: limited, labels: {team: b}}}
---
{apiVersion: v1, kind: LimitRange, metadata: {name: defaults, namespace: limited}, spec: {limits: [{type: Container, default: {cpu: 4}, defaultRequest: {cpu: 700m}}]}}
---
{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: heavy}, handler: heavy, overhead: {podFixed: {cpu: 350m}}, scheduling: {tolerations: [{key: b, operator: Exists}]}}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: zonal}
spec:
  {capacity: {storage: 1Gi}, accessModes: [ReadWriteMany], hostPath: {path: /data}, storageClassName: '', claimRef: {namespace: default, name: zonal},
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: zone, operator: In, values: ['1', '2']}]}]}}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: zonal, namespace: default}, spec: {accessModes: [ReadWriteMany], storageClassName: '', volumeName: zonal, resources: {requests: {storage: 1Gi}}}}
";

fn pick<T: Clone>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())].clone()
}

fn node(random: &mut Rng, index: usize) -> Value {
    let name = format!("n{index}");
    let mut labels = json!({HOST: name, "rack": random.u8(..2).to_string()});
    if !index.is_multiple_of(8) {
        labels["zone"] = json!(random.u8(..3).to_string());
    }
    let taint = |key, effect| json!([{"key": key, "value": "x", "effect": effect}]);
    let spec = match index {
        1 => {
            json!({"unschedulable": true, "taints": [{"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}]})
        }
        2 | 3 => json!({"taints": taint("a", "NoSchedule")}),
        4 => json!({"taints": taint("b", "NoExecute")}),
        5 => json!({"taints": taint("a", "PreferNoSchedule")}),
        _ => json!({}),
    };
    let mut room = json!({"cpu": random.u8(3..24), "memory": "4Gi", "pods": random.u8(8..30), "example.com/gpu": random.u8(..3)});
    room[format!("example.com/{name}")] = json!(1000);
    json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}, "spec": spec, "status": {"allocatable": room}})
}

fn container(random: &mut Rng, name: &str) -> Value {
    let (cpu, memory) = (format!("{}m", random.u32(1..1200)), format!("{}Mi", random.u32(1..400)));
    let resources = match random.u8(..12) {
        0 => json!({}),
        1 | 2 => json!({"limits": {"cpu": cpu, "memory": memory}}),
        3 => json!({"limits": {"example.com/gpu": 1}}),
        _ => json!({"requests": {"cpu": cpu, "memory": memory}}),
    };
    json!({"name": name, "image": "a", "resources": resources})
}

/// Labels change as pods pile up, or else anti-affinity would soon refuse everything.
fn pod(random: &mut Rng, index: usize, node: &str) -> Value {
    let mut app = || format!("{}{}", pick(random, &["x", "y"]), index / 50);
    let (own, other) = (app(), app());
    let namespace = pick(random, &["default", "default", "default", "limited"]);
    let probe = json!({"name": "probe", "image": "a", "resources": {"requests": {"cpu": 0}, "limits": {format!("example.com/{node}"): 1}}});
    let mut spec = json!({"containers": [container(random, "main"), probe]});
    for _ in 0..random.u8(..4) {
        let key = pick(random, &["zone", "rack", HOST]);
        let selector = pick(
            random,
            &[
                json!({"matchLabels": {"app": own}}),
                json!({"matchExpressions": [{"key": "app", "operator": "In", "values": [other]}]}),
            ],
        );
        let mut term = json!({"topologyKey": key, "labelSelector": selector});
        match random.u8(..5) {
            0 => term["namespaces"] = json!(["limited"]),
            1 => {
                term["namespaceSelector"] =
                    pick(random, &[json!({}), json!({"matchLabels": {"team": "b"}})])
            }
            _ => {}
        }
        let required = "requiredDuringSchedulingIgnoredDuringExecution";
        match random.u8(..13) {
            0 => spec["nodeSelector"] = json!({"rack": "0"}),
            1 => {
                let mut term = || {
                    let operator =
                        pick(random, &["In", "NotIn", "Gt", "Lt", "Exists", "DoesNotExist"]);
                    let values = if operator.contains("Exist") { json!([]) } else { json!(["1"]) };
                    json!({"matchExpressions": [{"key": "zone", "operator": operator, "values": values}]})
                };
                spec["affinity"]["nodeAffinity"][required]["nodeSelectorTerms"] =
                    json!([term(), term()]);
            }
            2 => {
                let tolerations = [
                    json!({"operator": "Exists"}),
                    json!({"key": "a", "value": "x"}),
                    json!({"key": "a", "value": "y"}),
                    json!({"key": "b", "operator": "Exists", "effect": "NoSchedule"}),
                ];
                spec["tolerations"] = json!([pick(random, &tolerations)]);
            }
            3 | 4 => {
                let init = |name| {
                    let mut init = container(random, name);
                    init["restartPolicy"] = pick(random, &[json!("Always"), Value::Null]);
                    init
                };
                spec["initContainers"] = json!(["one", "two", "three"].map(init));
            }
            5 => {
                let (address, protocol) = (
                    pick(random, &["", "0.0.0.0", "127.0.0.1", "127.0.0.2"]),
                    pick(random, &["TCP", "TCP", "UDP"]),
                );
                spec["containers"][0]["ports"] = json!([{"containerPort": 80, "hostPort": 80, "hostIP": address, "protocol": protocol}]);
            }
            6 => spec["affinity"]["podAffinity"][required] = json!([term]),
            7 => spec["affinity"]["podAntiAffinity"][required] = json!([term]),
            8..=10 => {
                let mut policy = || pick(random, &[Value::Null, json!("Honor"), json!("Ignore")]);
                spec["topologySpreadConstraints"] = json!([{
                    "topologyKey": key, "labelSelector": selector, "whenUnsatisfiable": "DoNotSchedule",
                    "nodeAffinityPolicy": policy(), "nodeTaintsPolicy": policy(),
                    "maxSkew": random.u8(1..3), "minDomains": pick(random, &[None, None, Some(4)]),
                }]);
            }
            11 => spec["runtimeClassName"] = json!("heavy"),
            _ if namespace == "limited" => {}
            _ if random.bool() => spec["resources"] = json!({"requests": {"cpu": 5}}),
            _ => {
                spec["volumes"] =
                    json!([{"name": "data", "persistentVolumeClaim": {"claimName": "zonal"}}])
            }
        }
    }
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": format!("p{index}"), "namespace": namespace, "labels": {"app": own}}, "spec": spec})
}

/// Why the scheduler turns the pod down, if it does. Such a pod is deleted again.
async fn schedule(client: &kube::Client, pod: &Object) -> Option<String> {
    let api: Api<Pod> = Api::namespaced(client.clone(), pod.metadata("namespace").unwrap());
    api.create(&Default::default(), &serde_json::from_value(pod.0.clone()).unwrap()).await.unwrap();
    let verdict = |pod: Option<&Pod>| {
        let conditions = pod?.status.clone()?.conditions?;
        conditions.into_iter().find(|condition| condition.type_ == "PodScheduled")
    };
    let judged =
        await_condition(api.clone(), pod.name(), |pod: Option<&Pod>| verdict(pod).is_some());
    let judged = tokio::time::timeout(Duration::from_secs(120), judged).await.unwrap().unwrap();
    let refusal = verdict(judged.as_ref()).filter(|condition| condition.status != "True")?;
    api.delete(pod.name(), &Default::default()).await.unwrap();
    Some(refusal.message.unwrap_or_default())
}

#[tokio::test]
async fn the_checker_and_the_scheduler_agree_about_every_fit() {
    let mut random =
        Rng::with_seed(std::env::var("STOWAGE_SEED").map_or(1, |seed| seed.parse().unwrap()));
    let cluster =
        Scenario::alone(repo(&[], &[(0..NODES).map(|index| node(&mut random, index)).collect()]));
    cluster.create(ADMISSION);
    cluster
        .kubectl(&["wait", "--for=jsonpath={.status.phase}=Bound", "pvc/zonal", "--timeout=2m"])
        .ok();
    cluster
        .kubectl(&[
            "wait",
            "--for=create",
            "serviceaccount/default",
            "--namespace=limited",
            "--timeout=2m",
        ])
        .ok();
    let listed = cluster
        .kubectl(&["get", "nodes,namespaces,limitranges,runtimeclasses,pv,pvc", "-A", "-o", "json"])
        .json();
    let objects: Vec<Object> =
        listed["items"].as_array().unwrap().iter().cloned().map(Object).collect();
    let Snapshot { nodes, admission, .. } = Snapshot::from_objects(&objects, &PriceTable::new()).0;
    let connection =
        Connection { kubeconfig: Some(cluster.kubeconfig.clone()), ..Connection::default() };
    let client = connection.client().await.unwrap();

    let (mut occupancy, mut verdicts, mut fitted) = (Occupancy::default(), BTreeSet::new(), 0);
    for index in 0..PODS {
        let node = NodeName::new(&format!("n{}", random.usize(..NODES)));
        let pod = Object(pod(&mut random, index, node.as_str()));
        let workload = Workload::from_object(&pod, &admission).unwrap().unwrap();
        let shape = workload.shape_of(None);
        let ours = Scheduler { nodes: &nodes, admission: &admission, occupancy: &occupancy }
            .refusal(shape, &nodes[&node]);
        let theirs = schedule(&client, &pod).await;
        assert_eq!(
            ours.is_some(),
            theirs.is_some(),
            "{ours:?}, but {theirs:?}, on {node} for {}",
            pod.0
        );
        if let Some(rule) = ours {
            verdicts.insert(rule.to_string());
        } else {
            occupancy.add(&node, &workload.shape, &shape.requests);
            fitted += 1;
        }
    }
    eprintln!("{fitted} of {PODS} pods fit; the others met {verdicts:?}");
    assert!(fitted > PODS / 5);
    for rule in [
        "selector",
        "node affinity",
        "taint",
        "volume",
        "cpu",
        "gpu",
        "port",
        "its pod affinity",
        "its pod anti",
        "another pod",
        "spread",
    ] {
        assert!(verdicts.iter().any(|verdict| verdict.contains(rule)), "no pod met {rule}");
    }
}
