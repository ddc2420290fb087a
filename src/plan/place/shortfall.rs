//! Says why a workload does not fit.

use std::collections::BTreeMap;

use super::board::Board;
use super::need::Need;
use super::rules::{Obstacle, obstacle};
use crate::diagnostic::{Diagnostic, count};
use crate::fleet::PODS;

/// The problem, if the workload would not fit even with every node to itself.
pub fn prove(board: &Board, need: &Need) -> Option<Diagnostic> {
    let room: u64 = need
        .eligible
        .iter()
        .map(|node| u64::from(need.load.times_within(board.capacity(*node))))
        .sum();
    // Pods that stay may do so where no new one could go.
    let staying = if need.keeps_pods { need.running.len() as u64 } else { 0 };
    (need.asks_for_more && room + staying < u64::from(need.replicas)).then(|| {
        let mut filled = board.clone();
        need.running.iter().for_each(|(node, load)| filled.remove(*node, load));
        let mut missing = need.replicas;
        for &node in need.eligible.iter() {
            let pods = need.load.times_within(filled.free(node)).min(missing);
            filled.add(node, &need.load, pods);
            missing -= pods;
        }
        explain(&filled, need, missing)
    })
}

/// `board` holds those of the workload's pods that did fit.
pub fn explain(board: &Board, need: &Need, missing: u32) -> Diagnostic {
    let mut reasons: BTreeMap<String, usize> = BTreeMap::new();
    for (number, _, node) in board.nodes().filter(|(_, cluster, _)| **cluster == need.address.0) {
        let reason = match obstacle(&need.shape.rules, need.load.is_daemon, node) {
            Some(Obstacle::Selector) => "outside its node selector".to_owned(),
            Some(Obstacle::Affinity) => "outside its node affinity".to_owned(),
            Some(Obstacle::NotReady) => "not ready".to_owned(),
            Some(Obstacle::Cordon) => "cordoned".to_owned(),
            Some(Obstacle::Taint) => "with a taint that it does not tolerate".to_owned(),
            None => {
                let mut resources =
                    board.resources().iter().zip(board.free(number)).zip(&need.load.amounts);
                let scarce = resources.find(|((_, free), amount)| **amount > 0 && free < amount);
                format!("short of {}", scarce.map_or("room", |((name, _), _)| name))
            }
        };
        *reasons.entry(reason).or_default() += 1;
    }
    let reasons: Vec<String> = reasons
        .into_iter()
        .map(|(reason, nodes)| format!("{} {reason}", count(nodes, "node")))
        .collect();
    let requests = need.shape.requests.iter().filter(|(name, _)| *name != PODS);
    let requests: Vec<String> = requests.map(|(name, amount)| format!("{name} {amount}")).collect();
    let each = if requests.is_empty() {
        String::new()
    } else {
        format!(" ({} each)", requests.join(", "))
    };
    let message = format!(
        "`{}` does not fit: no room for {missing} of {}{each}",
        need.component,
        count(need.replicas as usize, "pod")
    );
    Diagnostic::error(message).at(&need.position).hint(match reasons.is_empty() {
        true => format!("the cluster `{}` has no nodes", need.address.0),
        false => format!("{}; ask for less, or add a node", reasons.join(", ")),
    })
}
