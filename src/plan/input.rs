//! Everything that a plan depends on, as data.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use super::{Demands, Division, Origin, PlacedPod, Plan};
use crate::fleet::{
    Address, Admission, AppName, ClusterName, Fleet, NodeName, Replicas, Resources, Snapshot,
    Workload,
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
    /// The clusters in which no pod can be pinned, and so none is moved.
    pub unsteered: BTreeSet<ClusterName>,
    pub divisions: BTreeMap<AppName, Division>,
    /// The clusters that have refused an application's objects.
    pub barred: BTreeMap<AppName, BTreeSet<ClusterName>>,
    /// One that no `placement` policy may choose, so that its founder can go.
    pub ending: Option<ClusterName>,
    /// Whose each object is, if any application has a `placement` policy.
    pub owners: BTreeMap<Address, AppName>,
}

#[derive(Clone, Debug)]
pub struct Promise {
    pub requests: Resources,
    /// A node for each pod, with its number if it has one.
    pub seats: Vec<(NodeName, Option<u32>)>,
}

impl Past {
    pub fn is_resting(&self, workload: &Address, node: &NodeName) -> bool {
        self.unsteered.contains(&workload.0)
            || [None, Some(node.clone())]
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

    /// Under a `placement` policy, all of its copies as one. Those on their way out are not counted.
    pub(super) fn running_anywhere(
        &self,
        application: &Application,
        address: &Address,
    ) -> Option<Cow<'a, Workload>> {
        let Some(policy) = application.placement.as_ref() else {
            return self.running(address).map(Cow::Borrowed);
        };
        let (key, count) =
            (
                &address.1,
                |it: &Workload| if let Replicas::Count(pods) = it.replicas { pods } else { 1 },
            );
        let recorded = self
            .past
            .divisions
            .get(&application.name)
            .and_then(|it| it.workloads.get(&key.to_string()));
        let is_own = |cluster: &ClusterName, snapshot: &Snapshot| match recorded {
            Some(all) => {
                all.contains_key(cluster)
                    || self.past.owners.contains_key(&(cluster.clone(), key.clone()))
            }
            None => {
                *cluster == address.0
                    || address.0.is_any() && policy.allows(cluster, &snapshot.settings)
            }
        };
        let copies = self.fleet.iter().filter(|(cluster, it)| is_own(cluster, it));
        let copies: Vec<_> =
            copies.filter_map(|(cluster, it)| Some((cluster, it.workloads.get(key)?))).collect();
        let pods = match recorded {
            Some(all) if all.len() > 1 => all.values().map(|it| it.pods).sum(),
            Some(all) => all
                .iter()
                .map(|(cluster, it)| {
                    self.running(&(cluster.clone(), key.clone())).map_or(it.pods, count)
                })
                .sum(),
            None => copies.iter().map(|(_, it)| count(it)).sum(),
        };
        let written = || {
            let (_, manifest) = application
                .addressed()
                .find(|(it, _)| it.1 == *key)
                .filter(|_| recorded.is_some())?;
            Workload::from_object(&manifest.object, &Admission::default()).ok()?
        };
        let mut whole = copies.first().map(|(_, it)| (*it).clone()).or_else(written)?;
        whole.replicas = Replicas::Count(pods);
        Some(Cow::Owned(whole))
    }

    /// Nothing is placed in a cluster that cannot be reached, or that has yet to be chosen.
    pub(super) fn is_in_sight(&self, cluster: &ClusterName) -> bool {
        !cluster.is_any() && self.fleet.get(cluster).is_none_or(Snapshot::is_reachable)
    }

    /// What bears on pods in each cluster, once the applications are applied.
    pub(super) fn admissions(&self) -> BTreeMap<ClusterName, Admission> {
        let mut admissions: BTreeMap<_, _> = self
            .fleet
            .iter()
            .map(|(cluster, snapshot)| (cluster.clone(), snapshot.admission.clone()))
            .collect();
        for component in self.applications.iter().flat_map(|application| &application.components) {
            if !component.cluster.is_any() {
                admissions.entry(component.cluster.clone()).or_default();
            }
            let rules = component
                .manifests
                .iter()
                .filter(|it| Admission::KINDS.contains(&it.object.kind().pair()));
            for manifest in rules {
                let own = admissions
                    .iter_mut()
                    .filter(|(it, _)| component.cluster.is_any() || **it == component.cluster);
                own.for_each(|(_, admission)| admission.learn(&manifest.object));
            }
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
