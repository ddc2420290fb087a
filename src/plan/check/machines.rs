//! Holds the machines that a plan would make against their offers, hosts and clusters, and the cap.

use itertools::Itertools;

use super::{Violation, outcome};
use crate::fleet::{Lodging, Machines, OFFER_LABEL, Price};
use crate::plan::{Market, Plan, PlanInput};
use crate::supply::Host;

/// `input` has all machines in its fleet.
pub fn check_machines(
    input: &PlanInput,
    plan: &Plan,
    market: &Market,
    new: &Machines,
) -> Vec<Violation> {
    if new.is_empty() {
        return Vec::new();
    }
    let (all, occupancies, mut found) =
        (|| market.machines.iter().chain(new), outcome(input, plan), Vec::new());
    let rent: Price = all().map(|(_, it)| it.build.price).sum();
    found.extend(
        (rent > market.cap && new.values().any(|it| it.build.price > Price::default()))
            .then(|| format!("the machines cost {rent}, which is over the cap")),
    );
    let counts = all().counts_by(|(_, it)| &it.offer);
    for (name, machine) in new {
        let offer = market.offers.iter().find(|it| it.name == machine.offer);
        let Some(offer) =
            offer.filter(|it| it.build == machine.build && counts[&it.name] <= it.limit as usize)
        else {
            found.push(format!("`{name}` is not on offer"));
            continue;
        };
        let cluster = &machine.build.cluster;
        let founders = all().filter(|(_, it)| it.build.founds && it.build.cluster == *cluster);
        if input.fleet.get(cluster).is_none_or(|it| it.is_unfounded) || founders.count() > 1 {
            found.push(format!("the cluster of `{name}` has no founder, or two"));
        }
        let is_lodged = match (&offer.hosting, &machine.lodging) {
            (Some(hosting), Some(Lodging { cluster, host, needs })) => {
                let node =
                    all().find(|(it, _)| *it == host).map_or(host, |(own, it)| it.node_name(own));
                input.fleet.get(cluster).and_then(|it| it.nodes.get(node)).is_some_and(|node| {
                    let is_meant = match &hosting.host {
                        Host::Offer(offer) => {
                            node.labels.get(OFFER_LABEL).is_some_and(|it| it == offer.as_str())
                        }
                        Host::Labels(labels) => {
                            labels.iter().all(|(key, it)| node.labels.get(key) == Some(it))
                        }
                    };
                    let taken = occupancies
                        .get(cluster)
                        .map(|it| it.requested_on(&node.name))
                        .unwrap_or_default();
                    let has_room = needs
                        .iter()
                        .all(|(resource, _)| taken.get(resource) <= node.allocatable.get(resource));
                    is_meant
                        && has_room
                        && *needs == hosting.needs
                        && node.taints.iter().all(|it| hosting.tolerates.contains(&it.key))
                })
            }
            (hosting, lodging) => hosting.is_none() && lodging.is_none(),
        };
        found.extend((!is_lodged).then(|| format!("`{name}` has no host that can take it")));
    }
    found.into_iter().map(Violation).collect()
}
