//! The pods that want room, in classes, and what it would cost at least to hold them.

use std::collections::BTreeMap;

use itertools::Itertools;

use crate::fleet::{
    ClusterName, Fleet, Node, NodeName, NodeRules, Replicas, Resources, STRICT_TAINTS, Toleration,
    Workload,
};
use crate::plan::pack::pooled::{self, Demand, Pool, Relaxed};
use crate::plan::place::obstacle;
use crate::plan::{Plan, PlanInput, size};
use crate::repo::PlacementSettings;
use crate::supply::Offer;

/// Beyond so many pairs of a class and a kind, the relaxation would take longer than the search.
const MOST_PAIRS: usize = 400_000;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Class {
    /// `ClusterName::any` under a `placement` policy.
    pub cluster: ClusterName,
    pub requests: Resources,
    pub rules: NodeRules,
    /// Whether its pods may each need a node of their own, and the labels in which those may have to differ.
    pub is_solitary: bool,
    pub domains: Vec<String>,
}

/// With the number of pods of each.
pub type Classes = BTreeMap<Class, u32>;

/// Nodes that are alike, or the machines of one offer.
#[derive(Clone)]
pub struct Kind {
    pub cluster: ClusterName,
    /// With the room that it has for these pods.
    pub node: Node,
    pub count: u32,
    /// In the unit of the objective.
    pub cost: f64,
}

impl Class {
    fn of(cluster: &ClusterName, Workload { shape, .. }: &Workload) -> Self {
        let (is_solitary, rules) = (shape.pod_rules != Default::default(), &shape.pod_rules);
        let domains = rules
            .anti_affinity
            .iter()
            .map(|it| it.topology_key.clone())
            .chain(rules.spread.iter().map(|it| it.topology_key.clone()));
        let domains = domains.filter(|it| it != "kubernetes.io/hostname").collect();
        Self {
            cluster: cluster.clone(),
            requests: shape.requests.clone(),
            rules: shape.node_rules.clone(),
            is_solitary,
            domains,
        }
    }

    /// How many of its pods one such node takes.
    pub fn times_on(&self, Kind { cluster, node, .. }: &Kind) -> u32 {
        let is_in_reach =
            self.cluster == *cluster || self.cluster.is_any() && *cluster != ClusterName::hosts();
        if is_in_reach && obstacle(&self.rules, node).is_none() {
            self.requests.times_within(&node.allocatable)
        } else {
            0
        }
    }
}

impl Kind {
    pub fn of(offer: &Offer, count: u32, input: &PlanInput) -> Self {
        let (cluster, mut node) =
            (offer.build.cluster.clone(), offer.build.as_node(&NodeName::new(offer.name.as_str())));
        node.carbon_intensity =
            input.fleet.get(&cluster).and_then(|it| it.settings.carbon_intensity).map(f64::from);
        Self { cost: weight(&node, input.settings), cluster, node, count }
    }
}

pub fn weight(node: &Node, settings: &PlacementSettings) -> f64 {
    settings.objective.weight(node).unwrap_or(0) as f64 / 1e6
}

/// The pods that do not run yet, at the sizes that models would choose if any number of machines could be had.
/// The offers lose the room of their DaemonSets.
pub fn wanted(input: &PlanInput, offers: &mut [Kind]) -> Classes {
    let mut fleet = input.fleet.clone();
    for Kind { cluster, node, .. } in offers.iter() {
        let snapshot = fleet.entry(cluster.clone()).or_default();
        snapshot.nodes.insert(node.name.clone(), node.clone());
        snapshot.is_unfounded = false;
    }
    let settings = PlacementSettings { elastic: Some(true), ..input.settings.clone() };
    let input = PlanInput { fleet: &fleet, settings: &settings, ..input.clone() };
    let (admissions, mut classes) = (input.admissions(), Classes::new());
    for (component, manifest) in size::size(&input).values().flat_map(|it| it.manifests()) {
        let admission = admissions.get(&component.cluster).cloned().unwrap_or_default();
        let Ok(Some(workload)) = Workload::from_object(&manifest.object, &admission) else {
            continue;
        };
        let address = component.address_of(manifest);
        let live = input.running(&address);
        if workload.replicas == Replicas::OnEveryNode {
            let daemon = Class::of(&address.0, &workload);
            offers
                .iter_mut()
                .filter(|it| daemon.times_on(it) > 0)
                .for_each(|it| it.node.allocatable.subtract(&daemon.requests));
        }
        let pods = match (workload.replicas, live.map(|it| it.replicas)) {
            (Replicas::OnEveryNode, _) | (_, Some(Replicas::Finished)) => 0,
            (Replicas::Count(count), _) | (_, Some(Replicas::Count(count))) => count,
            _ => 1,
        };
        let is_same = live.is_some_and(|it| {
            it.shape.requests == workload.shape.requests && workload.is_no_tighter_than(it)
        });
        let running = fleet.get(&address.0).filter(|_| is_same).map_or(0, |snapshot| {
            let pods = snapshot.pods_of(&address.1).iter();
            pods.filter(|it| snapshot.nodes.get(&it.node).is_some_and(|it| it.ready)).count() as u32
        });
        *classes.entry(Class::of(&address.0, &workload)).or_default() +=
            pods.saturating_sub(running);
    }
    classes.retain(|_, pods| *pods > 0);
    classes
}

/// All pods of a plan.
pub fn placed(plan: &Plan) -> Classes {
    let mut classes = Classes::new();
    for (_, application) in plan.accepted() {
        for placement in application.placements.iter().filter(|it| !it.address.1.is_on_every_node())
        {
            let mut class = Class::of(&placement.address.0, &placement.workload);
            if application.divided.is_some()
                || placement.pods.iter().any(|it| it.origin.pod().is_some())
            {
                // A division adds rules of its own, and a pod that runs may do so against its rules.
                let tolerations =
                    STRICT_TAINTS.into_iter().chain([""]).map(Toleration::of).collect();
                (class.cluster, class.rules) =
                    (ClusterName::any(), NodeRules { tolerations, ..NodeRules::default() });
            }
            *classes.entry(class).or_default() += placement.pods.len() as u32;
        }
    }
    classes.retain(|_, pods| *pods > 0);
    classes
}

/// The nodes that there are. With `as_they_are`, those in use cost nothing and have only their free room.
pub fn present(
    fleet: &Fleet,
    classes: &Classes,
    settings: &PlacementSettings,
    as_they_are: bool,
) -> Vec<Kind> {
    let mut kinds: BTreeMap<_, Kind> = BTreeMap::new();
    for (cluster, snapshot) in fleet {
        let pods = snapshot.pods.iter().filter(|_| as_they_are).into_group_map_by(|it| &it.node);
        for node in snapshot.nodes.values() {
            let mut kind = Kind {
                cluster: cluster.clone(),
                node: node.clone(),
                count: 0,
                cost: weight(node, settings),
            };
            for pod in pods.get(&node.name).into_iter().flatten() {
                kind.node.allocatable.subtract(&pod.shape.requests);
                kind.cost = if pod.is_daemon() { kind.cost } else { 0.0 };
            }
            let takes = classes.keys().map(|it| it.times_on(&kind) > 0).collect_vec();
            if takes.contains(&true) {
                kinds
                    .entry((takes, kind.node.allocatable.clone(), kind.cost.to_bits()))
                    .or_insert(kind)
                    .count += 1;
            }
        }
    }
    kinds.into_values().collect()
}

/// As if the nodes of each kind were one that can be divided. Pods without any room cost `penalty` each.
pub fn relax(classes: &Classes, kinds: &[&Kind], penalty: f64) -> Option<Relaxed> {
    let names = classes
        .keys()
        .flat_map(|it| it.requests.iter())
        .map(|(name, _)| name)
        .unique()
        .collect_vec();
    let amounts = |of: &Resources| names.iter().map(|it| of.get(it).units()).collect_vec();
    let demands = classes
        .iter()
        .map(|(class, pods)| Demand { size: amounts(&class.requests), count: f64::from(*pods) });
    let pool = |kind: &&Kind| Pool {
        room: amounts(&kind.node.allocatable),
        price: kind.cost,
        count: kind.count.into(),
        allows: classes.keys().map(|it| it.times_on(kind) > 0).collect(),
    };
    let room = names.iter().map(|it| if *it == crate::fleet::PODS { 1.0 } else { 1e18 }).collect();
    let nowhere = Pool { room, price: penalty, count: 1e9, allows: vec![true; classes.len()] };
    (classes.len() * kinds.len() <= MOST_PAIRS).then(|| {
        pooled::relax(
            &demands.collect_vec(),
            &kinds.iter().map(pool).chain([nowhere]).collect_vec(),
        )
    })?
}
