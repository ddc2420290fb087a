//! One cluster at one moment, and the few fields of its objects that planning reads.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{
    Node, NodeName, Object, ObjectKey, Pod, Price, PriceTable, Replicas, Workload,
    autoscaled_workload, json, pod_template_path,
};
use crate::diagnostic::Diagnostic;

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub nodes: BTreeMap<NodeName, Node>,
    pub pods: Vec<Pod>,
    /// What runs now, whoever owns it.
    pub workloads: BTreeMap<ObjectKey, Workload>,
    /// Each autoscaler, and the workload whose count it sets.
    pub autoscalers: BTreeMap<ObjectKey, ObjectKey>,
}

impl Snapshot {
    /// An object that cannot be read is reported by name and left out.
    pub fn from_objects(objects: &[Object], prices: &PriceTable) -> (Self, Vec<Diagnostic>) {
        let mut snapshot = Self::default();
        let mut problems = Vec::new();
        let mut implied = BTreeMap::new();
        for object in objects {
            if let Err(why) = snapshot.add(object, prices, &mut implied) {
                problems.push(Diagnostic::error(format!("{}: {why}", object.key())));
            }
        }
        for (key, workload) in implied {
            snapshot.workloads.entry(key).or_insert(workload);
        }
        (snapshot, problems)
    }

    /// The price of the nodes that now host anything but DaemonSet pods.
    pub fn hourly_cost(&self) -> Price {
        let used: BTreeSet<&NodeName> =
            self.pods.iter().filter(|pod| !pod.is_daemon()).map(|pod| &pod.node).collect();
        used.into_iter().filter_map(|name| self.nodes.get(name)?.price).sum()
    }

    /// `implied` collects the workloads that pods speak of, for snapshots of nodes and pods alone.
    fn add(
        &mut self,
        object: &Object,
        prices: &PriceTable,
        implied: &mut BTreeMap<ObjectKey, Workload>,
    ) -> Result<(), String> {
        let kind = object.kind();
        if kind.pair() == ("", "Node") {
            let node = Node::from_object(object)?;
            let node = self.nodes.entry(node.name.clone()).insert_entry(node).into_mut();
            node.price = Node::read_price(object, prices)?;
            return Ok(());
        }
        if kind.pair() == ("", "Pod")
            && let Some(pod) = Pod::from_object(object)?
        {
            match implied.get_mut(&pod.owner) {
                Some(Workload { replicas: Replicas::Count(count), .. }) => *count += 1,
                _ => {
                    let mut first =
                        Workload::from_pod_spec(object.at(&["spec"]), Replicas::Count(1))?;
                    first.shape.rules.tolerations.retain(|toleration| {
                        // Admission adds these to every pod; its template does not have them.
                        !toleration.key.starts_with("node.kubernetes.io/")
                    });
                    implied.insert(pod.owner.clone(), first);
                }
            }
            self.pods.push(pod);
            return Ok(());
        }
        self.autoscalers.extend(autoscaled_workload(object).map(|target| (object.key(), target)));
        self.workloads.extend(Workload::from_object(object)?.map(|found| (object.key(), found)));
        Ok(())
    }
}

const IDENTITY: &[&str] = &["apiVersion", "kind", "metadata.name", "metadata.namespace"];
const CONDITIONS: &[&str] = &["status.conditions.type", "status.conditions.status"];
const NODE: &[&str] = &[
    "metadata.labels",
    "spec.taints.key",
    "spec.taints.value",
    "spec.taints.effect",
    "spec.unschedulable",
    "status.allocatable",
    "status.capacity",
];
const POD: &[&str] = &[
    "metadata.deletionTimestamp",
    "metadata.labels.pod-template-hash",
    "metadata.ownerReferences.apiVersion",
    "metadata.ownerReferences.controller",
    "metadata.ownerReferences.kind",
    "metadata.ownerReferences.name",
    "status.phase",
];
const CONTROLLER: &[&str] = &[
    "spec.completions",
    "spec.parallelism",
    "spec.replicas",
    "spec.scaleTargetRef",
    "spec.suspend",
];
const POD_TEMPLATE: &[&str] = &[
    "spec.affinity.nodeAffinity",
    "spec.containers.name",
    "spec.containers.resources",
    "spec.initContainers.name",
    "spec.initContainers.resources",
    "spec.initContainers.restartPolicy",
    "spec.nodeName",
    "spec.nodeSelector",
    "spec.overhead",
    "spec.resources",
    "spec.tolerations",
];

/// A copy of `object` with only what planning reads, and so without environments or commands.
pub fn planning_fields(object: &Object) -> Object {
    let mut kept = Value::Null;
    let mut keep = |prefix: &[&str], paths: &[&str]| {
        for path in paths {
            let path: Vec<&str> = prefix.iter().copied().chain(path.split('.')).collect();
            json::copy_path(&object.0, &mut kept, &path);
        }
    };
    let kind = object.kind();
    keep(&[], IDENTITY);
    match kind.pair() {
        ("", "Node") => keep(&[], &[NODE, CONDITIONS].concat()),
        ("", "Pod") => keep(&[], POD),
        ("batch", "Job") => keep(&[], &[CONTROLLER, CONDITIONS].concat()),
        _ => keep(&[], CONTROLLER),
    }
    if let Some(template) = pod_template_path(&kind) {
        keep(template, POD_TEMPLATE);
    }
    if kind.pair() == ("", "Node") {
        let price = ["metadata", "annotations", super::node::PRICE_ANNOTATION];
        json::copy_path(&object.0, &mut kept, &price);
    }
    Object(kept)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pod() -> Object {
        Object(json!({
            "apiVersion": "v1", "kind": "Pod",
            "metadata": {
                "name": "api-5d8-x", "namespace": "shop", "labels": {"pod-template-hash": "5d8"},
                "annotations": {"note": "private"},
                "ownerReferences": [{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "api-5d8", "controller": true}],
            },
            "spec": {"nodeName": "a", "containers": [
                {"name": "api", "env": [{"name": "A", "value": "private"}], "resources": {"requests": {"cpu": "1"}}},
                {"name": "proxy", "args": ["private"]},
            ]},
        }))
    }

    #[test]
    fn a_reduced_pod_plans_the_same_and_holds_nothing_private() {
        let reduced = planning_fields(&pod());
        assert!(!reduced.0.to_string().contains("private"));
        let read = |pod| Snapshot::from_objects(&[pod], &PriceTable::new()).0;
        assert_eq!(read(reduced.clone()).pods, read(pod()).pods);
        assert_eq!(read(reduced).pods[0].owner.to_string(), "Deployment shop/api");
    }

    #[test]
    fn pods_alone_imply_their_workload() {
        let (snapshot, _) = Snapshot::from_objects(&[pod(), pod()], &PriceTable::new());
        assert_eq!(snapshot.workloads[&snapshot.pods[0].owner].replicas, Replicas::Count(2));
    }

    #[test]
    fn a_malformed_price_names_the_node_and_is_not_zero() {
        let annotations = json!({"stowage.dev/hourly-price": "0,35"});
        let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a", "annotations": annotations}});
        let (snapshot, problems) = Snapshot::from_objects(&[Object(node)], &PriceTable::new());
        assert_eq!(snapshot.nodes[&NodeName::new("a")].price, None);
        assert_eq!(
            problems[0].message,
            "Node a: `stowage.dev/hourly-price` is not a price such as `0.35`"
        );
    }
}
