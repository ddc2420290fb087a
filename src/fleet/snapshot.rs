//! One cluster at one moment.

use std::borrow::Borrow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::json;

use super::{
    Admission, ClusterSettings, Contact, Node, NodeName, Object, ObjectKey, Pod, PodShape, Price,
    PriceTable, Replicas, Workload, autoscaled_workload, is_unschedulable, owner,
};
use crate::diagnostic::Diagnostic;

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub nodes: BTreeMap<NodeName, Node>,
    /// Without those that are about to go.
    pub pods: Vec<Pod>,
    /// What runs now, whoever owns it.
    pub workloads: BTreeMap<ObjectKey, Workload>,
    /// Each autoscaler, and the workload whose count it sets.
    pub autoscalers: BTreeMap<ObjectKey, ObjectKey>,
    /// Workloads with a pod that the scheduler has found no node for.
    pub blocked: BTreeSet<ObjectKey>,
    pub admission: Admission,
    pub settings: ClusterSettings,
    /// Unless it is reachable, nothing else is known of it.
    pub contact: Contact,
    /// Whether it is only on offer, with no machine planned to found it.
    pub is_unfounded: bool,
}

/// What is gathered on the way to a snapshot.
#[derive(Default)]
struct Reading {
    shapes: BTreeSet<Arc<PodShape>>,
    /// The workloads that pods speak of, for snapshots of nodes and pods alone.
    implied: BTreeMap<ObjectKey, Workload>,
}

impl Snapshot {
    /// An object that cannot be read is reported by name and left out.
    pub fn from_objects(objects: &[Object], prices: &PriceTable) -> (Self, Vec<Diagnostic>) {
        Self::read(objects.iter(), objects.iter(), prices)
    }

    /// As `from_objects`. `rules` has at least those that bear on admission.
    pub fn read<T: Borrow<Object>>(
        rules: impl Iterator<Item = T>,
        objects: impl Iterator<Item = T>,
        prices: &PriceTable,
    ) -> (Self, Vec<Diagnostic>) {
        let mut snapshot = Self::default();
        rules.for_each(|object| snapshot.admission.learn(object.borrow()));
        let mut reading = Reading::default();
        let mut problems = Vec::new();
        for object in objects {
            let object = object.borrow();
            if let Err(why) = snapshot.add(object, prices, &mut reading) {
                problems.push(Diagnostic::error(format!("{}: {why}", object.key())));
            }
        }
        for (key, workload) in reading.implied {
            snapshot.workloads.entry(key).or_insert(workload);
        }
        snapshot.pods.sort_by(|a, b| (&a.owner, &a.name).cmp(&(&b.owner, &b.name)));
        (snapshot, problems)
    }

    /// It has what every new cluster has.
    pub fn unfounded() -> Self {
        let mut snapshot = Self { is_unfounded: true, ..Self::default() };
        for name in ["default", "kube-system"] {
            let namespace =
                json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
            snapshot.admission.learn(&Object(namespace));
        }
        snapshot
    }

    #[must_use]
    pub fn with(mut self, settings: Option<&ClusterSettings>) -> Self {
        self.settings = settings.cloned().unwrap_or_default();
        for node in self.nodes.values_mut() {
            node.carbon_intensity =
                node.carbon_intensity.or(self.settings.carbon_intensity.map(f64::from));
        }
        self
    }

    pub fn is_reachable(&self) -> bool {
        self.contact == Contact::Reachable
    }

    pub fn pods_of(&self, workload: &ObjectKey) -> &[Pod] {
        let rest = &self.pods[self.pods.partition_point(|pod| pod.owner < *workload)..];
        &rest[..rest.partition_point(|pod| pod.owner == *workload)]
    }

    /// The price of the nodes that now host anything but DaemonSet pods.
    pub fn hourly_cost(&self) -> Price {
        let used: BTreeSet<&NodeName> =
            self.pods.iter().filter(|pod| !pod.is_daemon()).map(|pod| &pod.node).collect();
        used.into_iter().filter_map(|name| self.nodes.get(name)?.price).sum()
    }

    /// Whether Karpenter or the cluster autoscaler shows, which add nodes for pending pods.
    pub fn has_node_autoscaler(&self) -> bool {
        let is_marked = |node: &Node| {
            node.labels.contains_key("karpenter.sh/nodepool")
                || node.labels.contains_key("karpenter.sh/provisioner-name")
        };
        self.nodes.values().any(is_marked)
            || self
                .workloads
                .keys()
                .any(|key| key.name == "karpenter" || key.name.ends_with("cluster-autoscaler"))
    }

    fn add(
        &mut self,
        object: &Object,
        prices: &PriceTable,
        reading: &mut Reading,
    ) -> Result<(), String> {
        match object.kind().pair() {
            ("", "Node") => {
                let node = Node::from_object(object)?;
                return self
                    .nodes
                    .entry(node.name.clone())
                    .insert_entry(node)
                    .into_mut()
                    .read_costs(object, prices);
            }
            ("", "Pod") => {
                self.blocked.extend(is_unschedulable(object).then(|| owner(object)));
                if let Some(pod) = Pod::from_object(object)? {
                    return self.add_pod(pod, object, reading);
                }
                if owner(object).kind != object.kind() {
                    return Ok(());
                }
            }
            _ => self
                .autoscalers
                .extend(autoscaled_workload(object).map(|target| (object.key(), target))),
        }
        self.workloads.extend(
            Workload::from_object(object, &self.admission)?.map(|found| (object.key(), found)),
        );
        Ok(())
    }

    fn add_pod(
        &mut self,
        mut pod: Pod,
        object: &Object,
        reading: &mut Reading,
    ) -> Result<(), String> {
        if pod.is_leaving {
            return Ok(());
        }
        if !reading.implied.contains_key(&pod.owner) {
            reading.implied.insert(pod.owner.clone(), Workload::implied_by(object, &pod.shape)?);
        }
        if let Some(Workload { replicas: Replicas::Count(count), .. }) =
            reading.implied.get_mut(&pod.owner)
        {
            *count += 1;
        }
        match reading.shapes.get(&pod.shape) {
            Some(shared) => pod.shape = Arc::clone(shared),
            None => _ = reading.shapes.insert(Arc::clone(&pod.shape)),
        }
        self.pods.push(pod);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fleet::planning_fields;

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
