//! Which nodes are worth a variable.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::{Builder, Tenant};
use crate::plan::place::site::times_within;

impl Builder<'_, '_> {
    /// An application uses no more nodes than it has pods. So of the nodes that its rules cannot tell
    /// apart, the cheapest and the roomiest so many will do.
    pub(super) fn shortlist(&mut self, tenants: &[Tenant]) -> BTreeSet<usize> {
        let (board, site) = (self.board, &self.board.site);
        let pods = tenants.iter().map(|tenant| tenant.most as usize).sum();
        let tallies: BTreeSet<usize> =
            tenants.iter().flat_map(|it| it.need.load.ties.read()).collect();
        let mut alike: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        for node in 0..site.len() {
            let takes: Vec<bool> =
                tenants.iter().map(|it| self.capacity_for(it, node) > 0).collect();
            let places = tallies.iter().map(|number| match &board.tallies[*number] {
                tally if tally.is_per_node && !tally.attracts => board.count(*number, node),
                tally => tally.domains[node],
            });
            if takes.contains(&true) {
                alike.entry((takes, places.collect::<Vec<_>>())).or_default().push(node);
            }
        }
        let mut chosen: BTreeSet<usize> =
            tenants.iter().flat_map(|it| it.running.keys().copied()).collect();
        let has_quota = tenants.iter().any(|tenant| tenant.need.workload.quota.is_some());
        let is_pinned = tenants.iter().any(|tenant| tenant.variation.is_pinned);
        for mut nodes in alike.into_values() {
            if self.leeway.has_all_nodes || has_quota || nodes.len() <= 3 * pods {
                chosen.extend(nodes);
                continue;
            }
            let cost = |node: usize| {
                if is_pinned { site.weight(node) } else { board.opening_weight(node) }
            };
            let room = |node: usize| {
                tenants.iter().map(|it| times_within(&it.need.load.amounts, board.free(node))).min()
            };
            nodes.sort_by_cached_key(|node| (cost(*node), Reverse(room(*node))));
            chosen.extend(nodes.iter().take(pods));
            nodes.sort_by_cached_key(|node| {
                (cost(*node) / u64::from(room(*node).unwrap_or(0).max(1)), cost(*node))
            });
            chosen.extend(nodes.iter().take(pods));
            nodes.sort_by_cached_key(|node| Reverse(room(*node)));
            chosen.extend(nodes.iter().take(pods));
            self.room.is_complete = false;
        }
        chosen
    }
}
