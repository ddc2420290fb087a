//! Plans with machines that do not exist yet.
//!
//! Offers enter the ordinary search as nodes that are not there, and a machine that runs on another
//! enters it as a pod as well. A cluster on offer is empty until its founder is among them. What the best plan uses is then to be made.

mod demand;
mod founding;
mod furnish;
mod nesting;
mod outcome;
mod retreat;
mod shortlist;
mod spare;
mod trial;

use std::collections::{BTreeMap, BTreeSet};

pub use self::founding::{may_use, refuse_homeless, tenant};
pub use self::furnish::furnish;
pub use self::spare::{has_room_elsewhere, spare};

use self::trial::Trier;
use super::{Past, Plan, PlanInput};
use crate::fleet::{ClusterName, Fleet, Machines, NodeName, OFFER_LABEL, OfferName, Price};
use crate::supply::Offer;

pub struct Market<'a> {
    /// Those that may be used now.
    pub offers: Vec<&'a Offer>,
    /// The most that all machines together may cost an hour.
    pub cap: Price,
    /// Those that have been planned before, until they are gone.
    pub machines: &'a Machines,
}

pub struct Provided {
    pub plan: Plan,
    /// What it was made for, with all machines in it. `None` if there are none.
    pub setting: Option<(Fleet, Past)>,
    pub new: Machines,
    /// A founded cluster that the plan leaves, or would leave if nothing else were in it.
    pub ending: Option<ClusterName>,
}

pub fn provide(input: &PlanInput, market: &Market) -> Provided {
    let planned = |new: Machines, past: &Past| {
        let all: Machines = market.machines.clone().into_iter().chain(new.clone()).collect();
        let fleet = furnish(input.fleet, &all);
        let plan = super::plan(&PlanInput { fleet: &fleet, past, ..input.clone() });
        Provided { plan, setting: Some((fleet, past.clone())), new, ending: None }
    };
    let mut present = match market.machines.is_empty() {
        true => {
            Provided { plan: super::plan(input), setting: None, new: Machines::new(), ending: None }
        }
        false => planned(Machines::new(), input.past),
    };
    if let Some((fleet, past)) = &mut present.setting
        && let Some(better) =
            retreat::retreat(&PlanInput { fleet, ..input.clone() }, &present.plan, market.machines)
    {
        present.ending = Some(better.cluster);
        if better.is_due {
            (present.plan, *past) = (better.plan, better.past);
        }
    }
    let fleet = present.setting.as_ref().map_or(input.fleet, |(it, _)| it);
    if market.offers.is_empty() || !could_do_better(&present.plan, fleet, market.machines) {
        return present;
    }
    (input.report)("weighing offers");
    let trier = Trier::new(input, market, fleet);
    let (best, is_proven) = nesting::search(&trier);
    let better = (!best.new.is_empty()).then(|| {
        let mut past = input.past.clone();
        past.promise(&best.plan, |_| false);
        let mut provided = planned(best.new, &past);
        while let Some(fewer) = Some(furnish::used(&provided.new, &provided.plan))
            .filter(|it| it.len() < provided.new.len())
        {
            provided = planned(fewer, &past);
        }
        provided
    });
    let plan = &better.as_ref().unwrap_or(&present).plan;
    let is_least = is_proven && plan.cost.objective <= best.cost + outcome::NOISE;
    let bound =
        if is_least { plan.cost.objective } else { trier.bound(plan).min(plan.cost.objective) };
    let mut provided = better.unwrap_or(present);
    let cost = &mut provided.plan.cost;
    cost.objective_bound = bound;
    cost.hourly_bound = match input.settings.objective.is_price() {
        true => Price::from_millionths((bound * 1e6).round() as u64).min(cost.hourly),
        false => Price::default(),
    };
    provided
}

/// Machines are not made to replace others, so only what lacks room, or takes more, counts.
fn could_do_better(plan: &Plan, fleet: &Fleet, machines: &Machines) -> bool {
    let running = fleet.iter().flat_map(|(cluster, it)| {
        it.pods.iter().filter(|it| !it.is_daemon()).map(move |pod| (cluster, &pod.node))
    });
    let paid: BTreeSet<_> = running
        .chain(machines.iter().map(|(name, it)| (&it.build.cluster, it.node_name(name))))
        .collect();
    let opens = furnish::hosting(plan).into_iter().filter(|it| !paid.contains(it));
    let mut opened = opens.filter_map(|(cluster, node)| fleet.get(cluster)?.nodes.get(node));
    outcome::Wants::of(plan) != outcome::Wants::default()
        || opened.any(|it| it.price > Some(Price::default()))
}

impl Market<'_> {
    /// How many more of each offer there may be, and what is left of the cap. Nodes that say they are from an
    /// offer count too, so that the limits hold without an inventory.
    fn leeway(
        &self,
        PlanInput { fleet, applications, .. }: &PlanInput,
    ) -> (BTreeMap<&OfferName, u32>, Price) {
        let known: BTreeSet<&NodeName> =
            self.machines.iter().map(|(name, it)| it.node_name(name)).collect();
        let nodes =
            fleet.values().flat_map(|it| it.nodes.values()).filter(|it| !known.contains(&it.name));
        let strays = nodes.filter_map(|it| {
            Some((it.labels.get(OFFER_LABEL)?.as_str(), it.price.unwrap_or_default()))
        });
        let made: Vec<(&str, Price)> = self
            .machines
            .values()
            .map(|it| (it.offer.as_str(), it.build.price))
            .chain(strays)
            .collect();
        let spent: Price = made.iter().map(|(_, price)| *price).sum();
        let budget = self.cap.millionths().saturating_sub(spent.millionths());
        let is_unfounded = |cluster: &ClusterName| {
            fleet.get(cluster).is_some_and(|it| it.is_unfounded)
                && !self.machines.values().any(|it| it.build.founds && it.build.cluster == *cluster)
        };
        let most = |offer: &Offer| {
            let cluster = &offer.build.cluster;
            let is_wanted = || applications.iter().any(|it| may_use(it, cluster, &fleet[cluster]));
            if offer.build.founds {
                (is_unfounded(cluster) && is_wanted()).into()
            } else {
                u32::MAX
            }
        };
        let left = |offer: &Offer| {
            let affordable = budget
                .checked_div(offer.build.price.millionths())
                .map_or(u32::MAX, |it| it.min(u32::MAX.into()) as u32);
            offer
                .limit
                .saturating_sub(
                    made.iter().filter(|(it, _)| *it == offer.name.as_str()).count() as u32
                )
                .min(affordable)
                .min(most(offer))
        };
        (
            self.offers.iter().map(|it| (&it.name, left(it))).collect(),
            Price::from_millionths(budget),
        )
    }
}
