//! The offers that a decision may use, and the machines that it comes to.

mod holds;
mod steps;
mod tenancy;

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

pub use self::holds::{hold_followers, hold_without_namespace};
pub use self::steps::{ProvisionAction, ProvisionStep};
pub use self::tenancy::Tenancy;
use super::decide::World;
use super::roster::Roster;
use crate::diagnostic::{Diagnostic, has_errors};
use crate::fleet::{AppName, ClusterName, Fleet, Machines, NodeName, Price, Snapshot};
use crate::plan::{self, Market, Placement, Plan, PlanInput};
use crate::policy::Case;
use crate::render::Revision;
use crate::repo::Manifest;
use crate::supply::Offer;

#[derive(Default)]
pub struct Provision {
    /// With the machines and the clusters on offer in it, if there are any.
    pub fleet: Option<Fleet>,
    /// Those of earlier passes and of this one.
    pub machines: Machines,
    pub spare: BTreeSet<NodeName>,
    /// Of the clusters that machines found.
    pub tenancies: BTreeMap<ClusterName, Tenancy>,
    /// One of them that is no longer worth its price.
    pub ending: Option<ClusterName>,
    pub problems: Vec<Diagnostic>,
}

/// The offers of a revision, less what has been learnt of them.
pub struct Shop {
    offers: Vec<Offer>,
    machines: Machines,
    cap: Option<Price>,
    problems: Vec<Diagnostic>,
}

/// The fleet with the clusters that offers or machines would found, if it lacks any.
pub fn with_unfounded(head: &Revision, World { fleet, inventory, .. }: &World) -> Option<Fleet> {
    let offered = head.supply.offers.values().map(|it| &it.build);
    let builds = offered.chain(inventory.machines.values().map(|it| &it.machine.build));
    let lacking = builds.filter(|it| it.founds && !fleet.contains_key(&it.cluster));
    let mut lacking = lacking.map(|it| &it.cluster).peekable();
    lacking.peek()?;
    let unfounded = |name: &ClusterName| {
        (name.clone(), Snapshot::unfounded().with(head.config.clusters.get(name)))
    };
    Some(Fleet::clone(fleet).into_iter().chain(lacking.map(unfounded)).collect())
}

impl Shop {
    pub fn open(
        head: &Revision,
        fleet: &Fleet,
        World { inventory, foundable, .. }: &World,
    ) -> Self {
        let (mut offers, mut problems, cap) =
            (Vec::new(), Vec::new(), head.config.provision.max_hourly_cost);
        for mut offer in head.supply.offers.values().filter(|_| cap.is_some()).cloned() {
            let lesson = inventory
                .lessons
                .get(&offer.name)
                .filter(|it| it.digest == offer.digest())
                .cloned()
                .unwrap_or_default();
            let clusters = [
                Some(&offer.made_in),
                Some(&offer.build.cluster).filter(|_| offer.build.is_node()),
            ];
            let warn = |message: String, hint: String| {
                Diagnostic::warning(format!("the offer `{}` {message}", offer.name))
                    .at(&offer.position)
                    .hint(hint)
            };
            if let Some(unknown) = clusters.iter().flatten().find(|it| !fleet.contains_key(it)) {
                problems.push(warn(
                    format!("is not used, as there is no cluster `{unknown}`"),
                    "give the reconciler that cluster, or add an offer that `founds` it".into(),
                ));
            } else if let Some((until, why)) = lesson.set_aside {
                problems.push(warn(
                    format!("is set aside: {why}"),
                    format!("it is tried again at {until}, or when it changes"),
                ));
            } else if offer.build.founds && !fleet[&offer.build.cluster].is_unfounded {
                continue;
            } else if offer.build.founds && inventory.is_dissolving(&offer.build.cluster) {
                problems.push(warn(
                    "is not used while its cluster is being released".into(),
                    "`stowage status` says what that waits for".into(),
                ));
            } else if offer.build.founds
                && foundable.is_some_and(|it| !it.contains(&offer.build.cluster))
            {
                problems.push(warn(
                    "is not used, as the kubeconfig of its cluster would not be found".into(),
                    format!("give --cluster-secret {}=NAMESPACE/SECRET", offer.build.cluster),
                ));
            } else if clusters.iter().flatten().all(|it| fleet[*it].is_reachable())
                && !fleet[&offer.made_in].is_unfounded
            {
                problems.extend(lesson.delivers.iter().map(|it| {
                    warn(
                        format!("delivers only {it}"),
                        "it is planned with that; say so under `provides`".into(),
                    )
                }));
                offer.build.resources = lesson.delivers.unwrap_or(offer.build.resources);
                offers.push(offer);
            }
        }
        let machines = inventory
            .machines
            .iter()
            .map(|(name, it)| (name.clone(), it.machine.clone()))
            .collect();
        Self { offers, machines, cap, problems }
    }

    pub fn market(&self) -> Market<'_> {
        Market {
            offers: self.offers.iter().collect(),
            cap: self.cap.unwrap_or_default(),
            machines: &self.machines,
        }
    }

    /// Takes off the market those whose objects a policy refuses, and says whether there were any.
    pub fn vet(&mut self, new: &Machines, head: &Revision, world: &World) -> bool {
        let chosen = self.offers.iter().filter_map(|offer| {
            Some((offer, new.iter().find(|(_, it)| it.offer == offer.name)?.0))
        });
        let manifests = |(offer, machine): (&Offer, &NodeName)| {
            let all = offer
                .objects(machine)
                .into_iter()
                .map(|it| Manifest { object: it.into(), position: offer.position.clone() });
            (AppName::new(offer.name.as_str()), all.collect_vec())
        };
        let written = chosen.map(manifests).collect_vec();
        let cases =
            written.iter().map(|(name, all)| Case::of(name, all.iter().collect())).collect_vec();
        let verdicts = if cases.is_empty() {
            Vec::new()
        } else {
            world.verdicts.judge(&head.policies, &cases, world.redactor)
        };
        let denied: BTreeMap<&str, _> = written
            .iter()
            .map(|(name, _)| name.as_str())
            .zip(verdicts)
            .filter(|(_, it)| has_errors(it))
            .collect();
        self.offers.retain(|it| !denied.contains_key(it.name.as_str()));
        for (name, problem) in
            denied.iter().flat_map(|(name, all)| all.iter().cloned().map(move |it| (name, it)))
        {
            let warning =
                Diagnostic::warning(format!("the offer `{name}` is not used: {}", problem.message));
            self.problems.push(Diagnostic {
                position: problem.position,
                hint: problem.hint,
                ..warning
            });
        }
        !denied.is_empty()
    }

    pub fn close(
        mut self,
        roster: &Roster,
        input: &PlanInput,
        plan: &Plan,
        new: &Machines,
        world: &World,
    ) -> Provision {
        let is_short = roster.head.applications.values().any(|it| {
            let is_known = |it: &ClusterName| it.is_any() || input.fleet.contains_key(it);
            roster.lacks_room(&it.name) && it.components.iter().all(|it| is_known(&it.cluster))
        });
        let problem = match self.cap {
            None => Diagnostic::warning("nothing is rented without a spending cap")
                .hint("set `max_hourly_cost` under [provision] in stowage.toml"),
            Some(cap) => {
                Diagnostic::warning("the offers make no room for what is unplaced").hint(format!(
                    "none suits its pods, or their limits or the cap of {cap} an hour are reached"
                ))
            }
        };
        self.problems
            .extend((is_short && !roster.head.supply.offers.is_empty()).then_some(problem));
        let Self { mut machines, problems, .. } = self;
        machines.extend(new.clone());
        let tenancies = tenancy::judge(roster, plan, &machines, world);
        let mut spare = plan::spare(input, plan, &machines);
        let in_vacant = machines
            .iter()
            .filter(|(_, it)| tenancies.get(&it.build.cluster) == Some(&Tenancy::Vacant));
        spare.extend(in_vacant.map(|(name, _)| name.clone()));
        spare.retain(|it| !new.contains_key(it));
        Provision { fleet: None, machines, spare, tenancies, ending: None, problems }
    }
}

impl Provision {
    pub fn awaits(&self, cluster: &ClusterName, node: &NodeName) -> bool {
        self.machines.iter().any(|(name, it)| {
            it.is_awaited() && it.build.cluster == *cluster && it.node_name(name) == node
        })
    }

    /// Whether it has a new pod on a machine that is not there yet.
    pub fn holds_up(&self, placement: &Placement) -> bool {
        let mut new = placement
            .pods
            .iter()
            .filter(|it| it.origin.pod().is_none() && !placement.address.1.is_on_every_node());
        !self.machines.is_empty() && new.any(|it| self.awaits(&placement.address.0, &it.node))
    }
}
