//! One workload, as the choice of clusters sees it: what it needs, and what it has now.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use serde_json::json;

use super::needs::{Holders, lacking};
use super::record::{Division, Portion};
use super::terrain::Terrain;
use crate::fleet::{
    Admission, AppName, Contact, GPU, Object, ObjectKey, Pod, Quantity, Replicas, Toleration,
    Workload,
};
use crate::oam::PlacementPolicy;
use crate::plan::PlanInput;
use crate::plan::place::{Amounts, selects, times_within};
use crate::render::{Component, Piece};

pub struct Unit<'a> {
    pub piece: Piece<'a>,
    pub pods: u32,
    pub is_divisible: bool,
    /// Whether it is where another policy, or another application, has put it.
    pub is_fixed: bool,
    pub may_fail_over: bool,
    /// By cluster: what the last plan gave it.
    pub past: BTreeMap<usize, Portion>,
    /// By cluster, wherever it exists: how many pods it is set to have.
    pub live: BTreeMap<usize, u32>,
    /// By cluster. `None` where it may not go.
    pub demands: Vec<Option<Rc<Demand>>>,
    /// By cluster: the most pods that the placer has found room for.
    pub caps: BTreeMap<usize, u32>,
    /// The clusters that the policy allows, and that lack something which it needs.
    pub shut: BTreeSet<usize>,
    /// Whether it holds data in several clusters, as under a `topology` policy before.
    pub had_copies: bool,
}

/// What one pod needs in one cluster.
pub struct Demand {
    /// Without and with a GPU. `None` if it keeps no pods running.
    pub amounts: Option<[Amounts; 2]>,
    /// By node, and likewise.
    pub eligible: [Rc<[bool]>; 2],
    pub is_one_per_node: bool,
    workload: Option<Workload>,
}

/// What the units of one application are made from.
#[derive(Clone, Copy)]
pub struct Origin<'a, 't> {
    pub input: &'t PlanInput<'a>,
    pub terrain: &'t Terrain<'a>,
    pub application: &'t AppName,
    pub policy: &'t PlacementPolicy,
    pub recorded: Option<&'t Division>,
    pub holders: &'t Holders<'a>,
    /// Whether each workload is to be in one cluster.
    pub stays_whole: bool,
}

impl<'a> Unit<'a> {
    pub fn fixed(piece: Piece<'a>, clusters: impl IntoIterator<Item = usize>) -> Self {
        let past = clusters
            .into_iter()
            .map(|it| (it, Portion { pods: 1, ..Portion::default() }))
            .collect();
        let (live, demands, caps, shut, had_copies) = Default::default();
        Self {
            piece,
            pods: 1,
            is_divisible: false,
            is_fixed: true,
            may_fail_over: false,
            past,
            live,
            demands,
            caps,
            shut,
            had_copies,
        }
    }

    pub fn floating(piece: Piece<'a>, components: &[Component], origin: Origin) -> Self {
        let Origin { terrain, policy, .. } = origin;
        let (mut demands, live) = (demands(&piece, origin), copies(&piece.key, origin));
        let is_opted_in = piece.names.iter().any(|it| policy.fail_over.contains(it));
        let barred = origin.input.past.barred.get(origin.application).into_iter().flatten();
        let barred = barred.filter_map(|it| terrain.number_of(it)).filter(|it| {
            !live.contains_key(it)
                || !terrain.clusters[*it].snapshot.workloads.contains_key(&piece.key)
        });
        let ending = origin.input.past.ending.as_ref().and_then(|it| terrain.number_of(it));
        let lacks = lacking(&piece, components, is_opted_in, origin)
            .into_iter()
            .filter(|it| !live.contains_key(it) && demands[*it].is_some());
        let shut: BTreeSet<usize> = lacks.chain(barred).chain(ending).collect();
        shut.iter().for_each(|it| demands[*it] = None);
        let is_scaled_there = |cluster: &usize| {
            let autoscalers = &terrain.clusters[*cluster].snapshot.autoscalers;
            autoscalers.values().any(|it| *it == piece.key)
        };
        let is_autoscaled = piece.is_autoscaled || live.keys().any(is_scaled_there);
        let recorded = origin.recorded.and_then(|it| it.workloads.get(&piece.key.to_string()));
        let mut past: BTreeMap<usize, Portion> = match recorded {
            Some(all) => all
                .iter()
                .filter_map(|(name, it)| Some((terrain.number_of(name)?, it.clone())))
                .collect(),
            None => live
                .iter()
                .map(|(cluster, pods)| (*cluster, Portion { pods: *pods, ..Portion::default() }))
                .collect(),
        };
        let running = past
            .iter()
            .map(|(cluster, it)| {
                live.get(cluster)
                    .filter(|_| terrain.contact(*cluster) == Contact::Reachable)
                    .map_or(it.pods, |it| *it)
            })
            .max();
        let written = Workload::from_object(piece.object, &Admission::default()).ok().flatten();
        let (pods, is_counted) = match written.map(|it| it.replicas) {
            Some(Replicas::Count(count)) if is_autoscaled => {
                (running.unwrap_or(count.max(piece.least)), false)
            }
            Some(Replicas::Count(count)) => (count, true),
            _ => (running.unwrap_or(piece.least.max(1)), false),
        };
        let is_divisible = piece.is_divisible && is_counted && !origin.stays_whole;
        let had_copies = past.len() > 1 && piece.is_rooted && !is_opted_in && recorded.is_none();
        if !is_divisible {
            let largest =
                past.iter().rev().max_by_key(|(_, it)| it.pods).map(|(cluster, _)| *cluster);
            past.retain(|cluster, _| Some(*cluster) == largest);
        }
        let had_several = past.values().map(|it| it.pods).sum::<u32>() > 1;
        Self {
            may_fail_over: is_opted_in || !piece.is_rooted && had_several,
            piece: Piece { is_autoscaled, ..piece },
            is_fixed: false,
            caps: domains(&demands, terrain),
            shut,
            had_copies,
            pods,
            is_divisible,
            past,
            live,
            demands,
        }
    }

    /// Whether what it has in this cluster must stay there, whatever the intents say.
    pub fn is_locked_in(&self, cluster: usize, terrain: &Terrain) -> bool {
        match terrain.contact(cluster) {
            _ if self.is_fixed => true,
            Contact::Reachable => self.piece.is_rooted && !self.may_fail_over,
            Contact::Unknown => true,
            Contact::Lost => !self.may_fail_over,
        }
    }

    /// While some may or may not be running, none is taken away.
    pub fn wanted(&self, terrain: &Terrain) -> u32 {
        let is_in_doubt = self.past.keys().any(|it| terrain.contact(*it) == Contact::Unknown);
        let had = self.past.values().map(|it| it.pods).sum();
        if is_in_doubt && self.is_divisible { self.pods.max(had) } else { self.pods }
    }

    /// Its pods there, each with its node.
    pub fn running<'t>(
        &self,
        cluster: usize,
        terrain: &'t Terrain,
    ) -> impl Iterator<Item = (usize, &'t Pod)> + use<'t> {
        let land = &terrain.clusters[cluster];
        let is_own = self.is_fixed || self.live.contains_key(&cluster);
        let pods = if is_own { land.snapshot.pods_of(&self.piece.key) } else { &[] };
        pods.iter().filter_map(|pod| Some((terrain.site.number_of(land.name, &pod.node)?, pod)))
    }

    /// Whether those can stand for its new ones.
    pub fn keeps_pods(&self, cluster: usize, terrain: &Terrain, amounts: &Amounts) -> bool {
        let wanted = self.demands[cluster].as_ref().and_then(|it| it.workload.as_ref());
        let live = terrain.clusters[cluster].snapshot.workloads.get(&self.piece.key);
        wanted.zip(live).is_some_and(|(wanted, live)| {
            wanted.is_no_tighter_than(live)
                && terrain.site.amounts(&live.shape.requests) == *amounts
        })
    }

    /// Whether so many of its pods are ready there. What runs none is, once it is applied.
    pub fn is_ready_in(&self, cluster: usize, pods: u32, terrain: &Terrain) -> bool {
        let runs_for_good = self.piece.key.kind.pair().0 == "apps";
        let pods =
            self.live.get(&cluster).filter(|_| self.piece.is_autoscaled).map_or(pods, |it| *it);
        !runs_for_good
            || self.running(cluster, terrain).filter(|(_, pod)| pod.is_ready).count()
                >= pods as usize
    }
}

/// A namesake that another owner has is none. Before there is any record, one in a cluster of its choice is taken over.
fn copies(
    key: &ObjectKey,
    Origin { input, terrain, policy, recorded, application, .. }: Origin,
) -> BTreeMap<usize, u32> {
    let copy = |(cluster, land): (usize, &super::terrain::Land)| {
        let live = land.snapshot.workloads.get(key);
        let is_ours = match input.past.owners.get(&(land.name.clone(), key.clone())) {
            Some(owner) => {
                owner == application
                    || input.applications.iter().all(|it| it.name != *owner)
                    || recorded.is_none()
            }
            None => {
                live.is_some()
                    && recorded.is_none()
                    && policy.allows(land.name, &land.snapshot.settings)
            }
        };
        let pods = match live.map(|it| it.replicas) {
            Some(Replicas::Count(count)) => count,
            _ => 1,
        };
        is_ours.then_some((cluster, pods))
    };
    terrain.clusters.iter().enumerate().filter_map(copy).collect()
}

/// Also those of a CronJob.
pub fn pods_of(object: &Object, admission: &Admission) -> Option<Workload> {
    let job = || {
        let spec = object.at(&["spec", "jobTemplate", "spec"]);
        Object(
            json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": object.0["metadata"], "spec": spec}),
        )
    };
    let job = (object.kind().pair() == ("batch", "CronJob")).then(job);
    Workload::from_object(job.as_ref().unwrap_or(object), admission).ok()?
}

/// By cluster: how many pods it takes, if they keep out of each other's zones or the like.
fn domains(demands: &[Option<Rc<Demand>>], terrain: &Terrain) -> BTreeMap<usize, u32> {
    let of_cluster = |(cluster, demand): (usize, &Option<Rc<Demand>>)| {
        let (shape, land) =
            (&demand.as_ref()?.workload.as_ref()?.shape, &terrain.clusters[cluster]);
        let own = shape
            .pod_rules
            .anti_affinity
            .iter()
            .filter(|it| !land.is_elastic && selects(&it.pods, &shape.labels));
        let count = |key: &String| {
            let values: Option<BTreeSet<_>> =
                land.snapshot.nodes.values().map(|it| it.labels.get(key)).collect();
            Some(values?.len() as u32)
        };
        Some((cluster, own.filter_map(|it| count(&it.topology_key)).min()?))
    };
    demands.iter().enumerate().filter_map(of_cluster).collect()
}

fn demands(piece: &Piece, Origin { terrain, policy, .. }: Origin) -> Vec<Option<Rc<Demand>>> {
    let read = |admission: &Admission| {
        let workload = pods_of(piece.object, admission);
        let shape = workload.as_ref().map(|it| &*it.shape);
        let mut amounts = shape.map(|shape| {
            let mut with_gpu = shape.requests.clone();
            with_gpu.set(GPU, shape.requests.get(GPU).max(Quantity::from_units(1)));
            [&shape.requests, &with_gpu].map(|it| terrain.site.amounts(it))
        });
        let is_one_per_node = shape.is_some_and(|shape| {
            let mut terms = shape.pod_rules.anti_affinity.iter();
            !shape.pod_rules.host_ports.is_empty()
                || terms.any(|it| {
                    it.topology_key == "kubernetes.io/hostname" && selects(&it.pods, &shape.labels)
                })
        });
        let rules = shape.map(|it| it.node_rules.clone()).unwrap_or_default();
        let mut with_gpu = rules.clone();
        with_gpu.tolerations.push(Toleration {
            key: GPU.into(),
            operator: "Exists".into(),
            effect: "NoSchedule".into(),
            ..Toleration::default()
        });
        let mut eligible = [&rules, &with_gpu].map(|it| terrain.eligible(it));
        // A CronJob holds no room, and needs a node that is large enough.
        let now_and_then = amounts.take_if(|_| piece.key.kind.kind == "CronJob");
        for (eligible, amounts) in eligible.iter_mut().zip(now_and_then.iter().flatten()) {
            let holds = |(node, is_allowed): (usize, &bool)| {
                *is_allowed && times_within(amounts, terrain.site.capacity(node)) > 0
            };
            *eligible = eligible.iter().enumerate().map(holds).collect();
        }
        Rc::new(Demand { amounts, eligible, is_one_per_node, workload })
    };
    let (plain, namespace) =
        (read(&Admission::default()), piece.key.namespace.as_deref().unwrap_or_default());
    let in_cluster = |land: &super::terrain::Land| {
        let snapshot = land.snapshot;
        let differs =
            || piece.is_rooted || snapshot.admission.may_alter(piece.template(), namespace);
        (snapshot.is_reachable() && policy.allows(land.name, &snapshot.settings))
            .then(|| if differs() { read(&snapshot.admission) } else { Rc::clone(&plain) })
    };
    terrain.clusters.iter().map(in_cluster).collect()
}

/// Such as "2 pods of `api` (cpu 1)".
impl std::fmt::Display for Unit<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{} of `{}`",
            crate::diagnostic::count(self.pods as usize, "pod"),
            self.piece.names[1]
        )?;
        let requests = pods_of(self.piece.object, &Admission::default())
            .map(|it| it.shape.requests.to_string());
        requests.filter(|it| !it.is_empty()).map_or(Ok(()), |it| write!(f, " ({it})"))
    }
}
