//! The room on nodes that an elastic cluster has yet to add.

use std::collections::BTreeMap;

use super::{Builder, Tenant};
use crate::plan::PlanInput;
use crate::plan::place::need::Need;
use crate::plan::place::site::{Amounts, Site};
use crate::solver::{Linear, Row, Variable, VariableId};

/// The kinds of node that an elastic cluster could add for the workload, going by those that it
/// has: the room beside the DaemonSets, and the cheapest node that is like that.
pub fn addable_kinds(site: &Site, need: &Need, input: &PlanInput) -> Vec<(Amounts, usize)> {
    let mut rooms: BTreeMap<usize, Amounts> = need
        .eligible
        .iter()
        .filter(|_| need.is_elastic)
        .map(|node| (*node, site.capacity(*node).to_vec()))
        .collect();
    let pods = input.fleet.get(&need.address.0).into_iter().flat_map(|snapshot| &snapshot.pods);
    for pod in pods.filter(|pod| need.is_elastic && pod.is_daemon()) {
        if let Some(room) =
            site.number_of(&need.address.0, &pod.node).and_then(|node| rooms.get_mut(&node))
        {
            room.iter_mut()
                .zip(site.amounts(&pod.shape.requests))
                .for_each(|(room, used)| *room -= used);
        }
    }
    let mut kinds: Vec<_> = rooms.into_iter().map(|(node, room)| (room, node)).collect();
    kinds.sort_by_cached_key(|(room, node)| (room.clone(), site.weight(*node)));
    kinds.dedup_by(|later, first| later.0 == first.0);
    kinds
}

impl Builder<'_, '_> {
    /// For each workload, its pods on nodes that an elastic cluster has yet to add.
    pub(super) fn add_nodes(&mut self, tenants: &[Tenant]) -> Vec<Linear> {
        let site = &self.board.site;
        let mut arriving = vec![Linear::default(); tenants.len()];
        if self.leeway.has_all_nodes && !self.leeway.may_wait {
            return arriving;
        }
        let mut kinds: BTreeMap<(usize, Amounts), Vec<(&Tenant, VariableId)>> = BTreeMap::new();
        for (tenant, arriving) in
            tenants.iter().zip(&mut arriving).filter(|(it, _)| it.need.is_elastic)
        {
            let known = addable_kinds(site, tenant.need, self.input);
            if known.is_empty() {
                *arriving = self.problem.add(Variable::count(tenant.most.into())).into();
            }
            for (room, like) in known {
                let (count, is_any) = (
                    self.problem.add(Variable::count(tenant.most.into())),
                    self.problem.add(Variable::SWITCH),
                );
                self.problem.require(Row::at_most(
                    Linear::from(count).plus(-f64::from(tenant.most), &is_any.into()),
                    0.0,
                ));
                self.limit(&[(tenant, is_any)], &room, is_any);
                arriving.add(1.0, &count.into());
                self.room.arriving.push((
                    tenant.need.address.clone(),
                    site.node(like).name.clone(),
                    count,
                ));
                kinds.entry((like, room)).or_default().push((tenant, count));
            }
            self.room.started.add(1.0, arriving);
            if self.leeway.has_all_nodes {
                self.room.waiting.add(1.0, arriving);
            }
        }
        for ((like, room), pods) in kinds {
            let added = self
                .problem
                .add(Variable::count(pods.iter().map(|(it, _)| f64::from(it.most)).sum()));
            self.limit(&pods, &room, added);
            // A little dearer than its like, so that the nodes that are there are used first.
            self.room.fleet_cost.add((site.weight(like) as f64 * 1.01 + 1.0) / 1e6, &added.into());
            self.room.added.push((site.node(like).name.clone(), added));
        }
        arriving
    }
}
