//! The offers that a decision may use, and the machines that it comes to.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::decide::World;
use super::roster::{Hold, Roster};
use super::tenancy::{self, Tenancy};
use crate::cluster::Inventory;
use crate::diagnostic::{Diagnostic, has_errors};
use crate::fleet::{
    Address, AppName, ClusterName, Fleet, GroupKind, Machine, MachineState, Machines, NodeName,
    ObjectKey, OfferName, Price, Snapshot,
};
use crate::plan::{self, Market, Placement, Plan, PlanInput, Refusal};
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
    pub problems: Vec<Diagnostic>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProvisionStep {
    pub action: ProvisionAction,
    pub machine: NodeName,
    pub offer: OfferName,
    /// That which it joins. `None` if it only hosts others.
    pub cluster: Option<ClusterName>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub founds: bool,
    pub host: Option<NodeName>,
    /// The last machine that must be there first. Steps without one run at once.
    pub after: Option<NodeName>,
    pub hourly_cost: Price,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ProvisionAction {
    Make,
    Release,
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
            } else if let Some((until, why)) = lesson.set_aside {
                problems.push(warn(
                    format!("is set aside: {why}"),
                    format!("it is tried again at {until}, or when it changes"),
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
        Provision { fleet: None, machines, spare, tenancies, problems }
    }
}

/// Holds what is new and would have machines made, only to wait for an application that is held. Says whether there was any.
pub fn hold_followers(
    roster: &mut Roster,
    plan: &Plan,
    new: &Machines,
    inventory: &Inventory,
) -> bool {
    let renting: BTreeSet<&AppName> = plan
        .tenants()
        .filter(|(_, it)| !new.is_empty() && it.pods.iter().any(|it| new.contains_key(&it.node)))
        .map(|(name, _)| name)
        .collect();
    let mut has_held = false;
    for name in renting.into_iter().filter(|it| !inventory.revisions.contains_key(it)) {
        let needs = roster.head.applications.get(name).into_iter().flat_map(|it| &it.depends_on);
        if let Some(needed) = needs.into_iter().find(|it| roster.is_held(it)) {
            let problem = Diagnostic::error(format!(
                "no machine is made for `{name}` while `{needed}`, which it waits for, is held"
            ));
            roster.hold(
                name,
                Hold::Refused(Refusal::Unplaced { proven: false }),
                vec![problem.hint("mend that first")],
            );
            has_held = true;
        }
    }
    has_held
}

/// Holds what a cluster would refuse as soon as it is founded. Says whether there was any.
pub fn hold_without_namespace(roster: &mut Roster, fleet: &Fleet) -> bool {
    let unfounded = |it: &ClusterName| fleet.get(it).filter(|it| it.is_unfounded);
    let active =
        if fleet.values().any(|it| it.is_unfounded) { roster.active() } else { Vec::new() };
    let written = active.iter().flat_map(|it| it.application.addressed()).map(|(it, _)| it);
    let written: BTreeSet<_> = written.filter(|(_, key)| key.kind.is_namespace()).collect();
    let lack = |((cluster, key), manifest): (Address, &Manifest)| {
        let namespace = ObjectKey {
            kind: GroupKind::new("", "Namespace"),
            namespace: None,
            name: key.namespace?,
        };
        let is_there = unfounded(&cluster)?.admission.has(&namespace)
            || [cluster.clone(), ClusterName::any()]
                .into_iter()
                .any(|it| written.contains(&(it, namespace.clone())));
        let problem = Diagnostic::error(format!(
            "the cluster `{cluster}` will be new, and lack the namespace `{}`",
            namespace.name
        ));
        (!is_there)
            .then(|| problem.at(&manifest.position).hint("add a Namespace object that goes there"))
    };
    let lacking = active
        .iter()
        .filter_map(|it| Some((&it.application.name, it.application.addressed().find_map(lack)?)));
    let lacking = lacking.collect_vec();
    let has_held = !lacking.is_empty();
    lacking
        .into_iter()
        .for_each(|(name, problem)| _ = roster.hold(name, Hold::INVALID, vec![problem]));
    has_held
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

    /// The awaited machine that this one waits for longest, and how many come one after another before it.
    fn forerunner(&self, machine: &Machine) -> Option<(usize, &NodeName)> {
        let beneath =
            self.machines.iter().filter(|(name, it)| it.is_awaited() && machine.rests_on(name, it));
        beneath.map(|(name, it)| (1 + self.forerunner(it).map_or(0, |(turn, _)| turn), name)).max()
    }

    /// Hosts and founders are made before what rests on them.
    pub fn steps(&self) -> Vec<ProvisionStep> {
        let open = self
            .machines
            .iter()
            .filter(|(name, it)| it.state != MachineState::Ready || self.spare.contains(*name));
        let steps = open.map(|(name, it)| {
            let is_made = it.is_awaited() && !self.spare.contains(name);
            let forerunner = self.forerunner(it).filter(|_| is_made);
            let step = ProvisionStep {
                action: if is_made { ProvisionAction::Make } else { ProvisionAction::Release },
                machine: name.clone(),
                offer: it.offer.clone(),
                cluster: it.build.is_node().then(|| it.build.cluster.clone()),
                founds: it.build.founds,
                after: forerunner.map(|(_, it)| it.clone()),
                host: it.lodging.as_ref().map(|it| it.host.clone()),
                hourly_cost: it.build.price,
            };
            ((!is_made, forerunner.map(|(turn, _)| turn), !is_made && it.build.founds), step)
        });
        steps.sorted_by_key(|(order, _)| *order).map(|(_, step)| step).collect()
    }
}

impl ProvisionStep {
    /// Such as "make on big-1, as a host".
    pub fn describe(&self) -> String {
        let host = self.host.iter().map(|it| format!(" on {it}")).join("");
        let role = match &self.cluster {
            None => ", as a host".to_owned(),
            Some(cluster) if self.founds => format!(", to found {cluster}"),
            Some(cluster) if cluster.is_local() => String::new(),
            Some(cluster) => format!(", for {cluster}"),
        };
        match (self.action, &self.cluster) {
            (ProvisionAction::Make, _) => format!("make{host}{role}"),
            (_, Some(cluster)) if self.founds => format!("release, with the cluster {cluster}"),
            _ => "release".to_owned(),
        }
    }
}
