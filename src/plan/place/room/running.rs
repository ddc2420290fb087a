//! What the cluster's present state allows and forbids: pods that wait, pods that stay, and volumes.

use std::collections::BTreeMap;

use super::{Builder, Tenant};
use crate::fleet::Replicas;
use crate::plan::place::tie_rows::Group;
use crate::solver::{Linear, Row, Variable};

impl Builder<'_, '_> {
    pub(super) fn waiting(&mut self, tenant: &Tenant) -> Linear {
        let live = self.input.running(&tenant.need.address).map(|live| live.replicas);
        let (Some(Replicas::Count(wanted)), true) = (live, self.leeway.may_wait) else {
            return Linear::default();
        };
        let missing = wanted.saturating_sub(tenant.running.values().sum());
        let waiting = Linear::from(self.problem.add(Variable::count(missing.into())));
        // Only a workload that asks for nothing more is applied with pods that wait.
        let most = f64::from(tenant.most);
        let is_waiting = Linear::from(self.problem.add(Variable::SWITCH));
        self.problem
            .require(Row::at_most(waiting.clone().plus(-f64::from(missing), &is_waiting), 0.0));
        self.problem.require(Row::at_most(
            tenant.replicas.clone().plus(most, &is_waiting),
            most + f64::from(wanted),
        ));
        if let Some(is_same_size) = &tenant.variation.is_same_size {
            self.problem.require(Row::at_most(is_waiting.minus(is_same_size.clone()), 0.0));
        }
        self.room.waiting.add(1.0, &waiting);
        waiting
    }

    /// Pods that cannot be moved stay, unless they are scaled away.
    pub(super) fn hold_running(&mut self, tenant: &Tenant, group: &Group) {
        let Tenant { need, variation, replicas, running, .. } = tenant;
        // A new size frees them. If the rows knew that, they would restart pods to get round a move.
        if !variation.is_pinned && variation.is_same_size.is_some() {
            return;
        }
        let may_move = variation.is_pinned && self.leeway.may_move && need.may_move;
        let total = f64::from(running.values().sum::<u32>());
        let shrinks = self.problem.is_at_most_zero(replicas.clone().minus(total - 1.0));
        for (node, count) in
            running.keys().filter_map(|node| Some((*node, *group.counts.get(node)?)))
        {
            let held =
                need.running.iter().filter(|pod| pod.node == node && (pod.must_stay || !may_move));
            let mut staying = Linear::default();
            for pod in held {
                // A StatefulSet loses its last pods. Any other loses those that the plan names.
                let stays = match pod.ordinal.zip(need.workload.first_ordinal) {
                    Some((own, first)) => self.problem.is_at_most_zero(
                        Linear::from(f64::from(own.saturating_sub(first)) + 1.0)
                            .minus(replicas.clone()),
                    ),
                    None => shrinks.clone().negation(),
                };
                staying.add(1.0, &stays);
            }
            self.problem.require(Row::at_least(Linear::from(count).minus(staying), 0.0));
        }
        for (node, count) in
            group.counts.iter().filter(|_| !may_move && shrinks != Linear::default())
        {
            let (most, present) =
                (f64::from(tenant.most), f64::from(running.get(node).copied().unwrap_or(0)));
            self.problem
                .require(Row::at_most(Linear::from(*count).plus(most, &shrinks), most + present));
        }
        self.room.is_complete &= variation.is_same_size.is_none() || may_move || running.is_empty();
    }

    /// A StatefulSet's pod must get a node within reach of its volume.
    pub(super) fn follow_volumes(&mut self, tenant: &Tenant, group: &Group) {
        let need = tenant.need;
        let mut bound: BTreeMap<&[usize], f64> = BTreeMap::new();
        for ordinal in need.workload.ordinals(need.replicas) {
            let reach = need.eligible_for(Some(ordinal));
            let runs = need.running.iter().any(|pod| pod.ordinal == Some(ordinal));
            if *reach != need.eligible && !runs && tenant.variation.is_pinned {
                *bound.entry(reach).or_default() += 1.0;
            }
        }
        for (reach, pods) in bound.into_iter().filter(|_| !need.is_elastic && !self.leeway.may_wait)
        {
            let there =
                Linear::sum_of(reach.iter().filter_map(|node| group.counts.get(node).copied()));
            self.problem.require(Row::at_least(there, pods));
        }
    }
}
