//! Everything that a plan depends on, as data.

use std::collections::{BTreeMap, BTreeSet};

use super::{Demands, Origin, PlacedPod, Plan};
use crate::fleet::{
    Address, Admission, AppName, ClusterName, Fleet, NodeName, Resources, Workload,
};
use crate::render::Application;
use crate::repo::PlacementSettings;

#[derive(Clone)]
pub struct PlanInput<'a> {
    /// Valid ones only. The pods of any other application stay where they are, like anyone else's.
    pub applications: Vec<&'a Application>,
    /// Those of them that are sized as if no metric had a value.
    pub keeping_size: BTreeSet<&'a AppName>,
    pub fleet: &'a Fleet,
    pub demands: &'a Demands,
    pub settings: &'a PlacementSettings,
    /// Objects that have left Git and will be pruned, with the application that had them. They go
    /// only if that application is planned, or has itself left.
    pub leaving: &'a BTreeMap<Address, AppName>,
    pub past: &'a Past,
    pub mode: Mode,
    /// Is told what the search is doing. It has no effect on the plan.
    pub report: &'a dyn Fn(&str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Only finds out what fits.
    Fit,
    /// Finds the cheapest nodes for new pods, and leaves running ones.
    Place,
    /// Also moves running pods, where that pays.
    Move,
    /// Places every movable pod as if it were new: what is possible, not a way to get there.
    Repack,
}

/// What earlier passes leave for this one.
#[derive(Clone, Debug, Default)]
pub struct Past {
    /// Pods of these workloads wait out a cooldown: on one node, or on all.
    pub resting: BTreeSet<(Address, Option<NodeName>)>,
    /// Where the last plan put each workload. Pods that are still to come go there if they can, so
    /// that a plan does not change while it is being carried out.
    pub promises: BTreeMap<Address, Promise>,
}

#[derive(Clone, Debug)]
pub struct Promise {
    pub requests: Resources,
    /// A node for each pod, with its number if it has one.
    pub seats: Vec<(NodeName, Option<u32>)>,
}

impl Past {
    pub fn is_resting(&self, workload: &Address, node: &NodeName) -> bool {
        [None, Some(node.clone())]
            .into_iter()
            .any(|node| self.resting.contains(&(workload.clone(), node)))
    }

    /// A pod whose move has not begun keeps the seat that it has.
    pub fn promise(&mut self, plan: &Plan, has_begun: impl Fn(&str) -> bool) {
        let promises = plan.placements().map(|(_, placement)| {
            let mut pods: Vec<_> = placement.pods.iter().collect();
            pods.sort_by_key(|pod| pod.turn);
            let seat = |pod: &PlacedPod| match &pod.origin {
                Origin::Moved { pod: name, from } if !has_begun(name) => {
                    (from.clone(), pod.ordinal)
                }
                _ => (pod.node.clone(), pod.ordinal),
            };
            let seats = pods.into_iter().map(seat).collect();
            (
                placement.address.clone(),
                Promise { requests: placement.workload.shape.requests.clone(), seats },
            )
        });
        self.promises = promises.collect();
    }
}

impl<'a> PlanInput<'a> {
    pub(super) fn running(&self, (cluster, key): &Address) -> Option<&'a Workload> {
        self.fleet.get(cluster)?.workloads.get(key)
    }

    /// What bears on pods in each cluster, once the applications are applied.
    pub(super) fn admissions(&self) -> BTreeMap<ClusterName, Admission> {
        let mut admissions: BTreeMap<_, _> = self
            .fleet
            .iter()
            .map(|(cluster, snapshot)| (cluster.clone(), snapshot.admission.clone()))
            .collect();
        for component in self.applications.iter().flat_map(|application| &application.components) {
            let admission = admissions.entry(component.cluster.clone()).or_default();
            component.manifests.iter().for_each(|manifest| admission.learn(&manifest.object));
        }
        admissions
    }

    pub(super) fn elastic_clusters(&self) -> BTreeSet<&'a ClusterName> {
        self.fleet
            .iter()
            .filter(|(_, snapshot)| self.settings.is_elastic(snapshot))
            .map(|(cluster, _)| cluster)
            .collect()
    }
}
