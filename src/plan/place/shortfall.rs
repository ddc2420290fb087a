//! Says why a workload does not fit.

use std::collections::BTreeMap;

use super::board::Board;
use super::need::Need;
use super::rules::{Obstacle, obstacle};
use crate::diagnostic::{Diagnostic, count};

/// The problem, if the workload would not fit even with every node to itself.
pub fn prove(board: &Board, need: &Need) -> Option<Diagnostic> {
    if !need.must_fit {
        return None;
    }
    let room = need.most_pods(&board.site);
    // Pods that stay may do so where no new one could go.
    let staying = if need.keeps_pods { need.running.len() as u64 } else { 0 };
    (room + staying < u64::from(need.replicas) && need.workload.first_ordinal.is_none()).then(
        || {
            let mut filled = board.clone();
            need.running.iter().for_each(|pod| filled.remove(pod.node, &pod.load));
            let mut missing = need.replicas;
            for &node in need.eligible.iter() {
                while missing > 0 && filled.has_room(node, &need.load) {
                    filled.add(node, &need.load);
                    missing -= 1;
                }
            }
            explain(&filled, need, missing)
        },
    )
}

/// `board` holds those of the workload's pods that did fit.
pub fn explain(board: &Board, need: &Need, missing: u32) -> Diagnostic {
    let mut reasons: BTreeMap<String, usize> = BTreeMap::new();
    for (number, _, node) in
        board.site.nodes().filter(|(_, cluster, _)| **cluster == need.address.0)
    {
        let mut resources =
            board.site.resources.iter().zip(board.free(number)).zip(&need.load.amounts);
        let scarce = resources
            .find(|((_, free), amount)| **amount > 0 && free < amount)
            .map(|((name, _), _)| format!("short of {name}"));
        let reason = match obstacle(&need.workload.shape.node_rules, node) {
            Some(found) => describe(found).to_owned(),
            None => scarce.unwrap_or_else(|| {
                describe(
                    board.obstacles(&need.load.ties, number).next().unwrap_or(Obstacle::Volume),
                )
                .to_owned()
            }),
        };
        *reasons.entry(reason).or_default() += 1;
    }
    let mut reasons: Vec<String> = reasons
        .into_iter()
        .map(|(reason, nodes)| format!("{} {reason}", count(nodes, "node")))
        .collect();
    let named = need.workload.quota.iter().flat_map(BTreeMap::keys);
    let unknown = named.filter(|name| board.site.number_of(&need.address.0, name).is_none());
    reasons
        .extend(unknown.map(|name| format!("no node `{name}`, which its `nodePlacement` names")));
    let requests = need.workload.shape.requests.to_string();
    let each = if requests.is_empty() { requests } else { format!(" ({requests} each)") };
    let message = format!(
        "`{}` does not fit: no room for {missing} of {}{each}",
        need.component,
        count(need.replicas as usize, "pod")
    );
    Diagnostic::error(message).at(&need.position).hint(match reasons.is_empty() {
        true => format!("the cluster `{}` has no nodes", need.address.0),
        false => format!(
            "{}; `stowage explain {}` says what would help",
            reasons.join(", "),
            need.component
        ),
    })
}

fn describe(obstacle: Obstacle) -> &'static str {
    match obstacle {
        Obstacle::Selector => "outside its node selector",
        Obstacle::Affinity => "outside its node affinity",
        Obstacle::NotReady => "not ready",
        Obstacle::Cordon => "cordoned",
        Obstacle::Taint => "with a taint that it does not tolerate",
        Obstacle::Volume => "out of its volume's reach",
        Obstacle::HostPort => "with its host port taken",
        Obstacle::PodAffinity => "without the pods that it must be near",
        Obstacle::AntiAffinity => "ruled out by anti-affinity",
        Obstacle::Spread => "ruled out by its topology spread",
        Obstacle::Quota => "with all the replicas that it is given",
    }
}
