//! What planning reads of a cluster: reduced to the fields that it needs, and so safe to commit.

use std::sync::Arc;

use super::{Cluster, ClusterError};
use crate::diagnostic::Diagnostic;
use crate::fleet::{
    Admission, GroupKind, LATENCY_ANNOTATION, Latencies, NodeName, Object, PriceTable, Snapshot,
    planning_fields,
};
use crate::repo::snapshot_text;

const OBSERVED: [(&str, &str); 7] = [
    ("", "Node"),
    ("", "Pod"),
    ("apps", "DaemonSet"),
    ("apps", "Deployment"),
    ("apps", "StatefulSet"),
    ("autoscaling", "HorizontalPodAutoscaler"),
    ("batch", "Job"),
];

pub(super) fn observed_kinds() -> impl Iterator<Item = GroupKind> {
    OBSERVED.into_iter().chain(Admission::KINDS).map(|(group, kind)| GroupKind::new(group, kind))
}

/// The JSON of each object, by kind. Only one at a time is ever held as a tree.
#[derive(Clone, Default, PartialEq)]
pub struct Observed(pub(super) Vec<(GroupKind, Vec<Arc<str>>)>);

impl Observed {
    pub fn add(&mut self, object: &Object) {
        self.0.push((object.kind(), vec![planning_fields(object).0.to_string().into()]));
    }

    pub fn add_latencies(&mut self, measured: &Latencies) {
        let nodes = self
            .0
            .iter_mut()
            .filter(|(kind, _)| kind.pair() == ("", "Node") && !measured.is_empty());
        for text in nodes.flat_map(|(_, texts)| texts) {
            if let Ok(node) = serde_json::from_str(text) {
                *text = with_latencies(node, measured).0.to_string().into();
            }
        }
    }

    pub fn snapshot(&self, prices: &PriceTable) -> (Snapshot, Vec<Diagnostic>) {
        Snapshot::read(
            self.objects(|kind| Admission::KINDS.contains(&kind.pair())),
            self.objects(|_| true),
            prices,
        )
    }

    pub fn pods(&self) -> impl Iterator<Item = Object> {
        self.objects(|kind| kind.pair() == ("", "Pod"))
    }

    pub fn text(&self) -> String {
        snapshot_text(self.0.iter().flat_map(|(_, texts)| texts))
    }

    fn objects(&self, is_wanted: fn(&GroupKind) -> bool) -> impl Iterator<Item = Object> {
        let texts =
            self.0.iter().filter(move |(kind, _)| is_wanted(kind)).flat_map(|(_, texts)| texts);
        texts.filter_map(|text| serde_json::from_str(text).ok())
    }
}

impl Cluster {
    /// The items of a snapshot.
    pub async fn observe(&self) -> Result<Vec<Object>, ClusterError> {
        let own = self.own();
        let list =
            async |kind| own.list(&kind, None, None, |object| planning_fields(&object)).await;
        let objects = futures::future::try_join_all(observed_kinds().map(list)).await?.concat();
        // A first look at a cluster needs no right to read it.
        let measured = self.load_inventory().await.unwrap_or_default().latencies;
        Ok(objects.into_iter().map(|it| with_latencies(it, &measured)).collect())
    }
}

/// They go into a node's annotation before what that states, which so counts instead.
fn with_latencies(mut node: Object, measured: &Latencies) -> Object {
    if let Some(own) =
        measured.get(&NodeName::new(node.name())).filter(|_| node.0["kind"] == "Node")
    {
        let entries = own.iter().map(|(place, latency)| format!("{place}={latency}"));
        let entries: Vec<String> =
            entries.chain(node.annotation(LATENCY_ANNOTATION).map(str::to_owned)).collect();
        node.set(&["metadata", "annotations", LATENCY_ANNOTATION], entries.join(","));
    }
    node
}
