//! The cost of a placement, and a bound that no placement of the same pods can beat.

use super::fit::Fitted;
use crate::fleet::Price;
use crate::plan::Cost;

pub fn cost(fitted: &Fitted) -> Cost {
    let board = &fitted.board;
    let used =
        || board.nodes().filter(|(number, ..)| board.hosted(*number) > 0).map(|(.., node)| node);
    let hourly: Price = used().filter_map(|node| node.price).sum();
    Cost {
        hourly,
        bound: Price::from_millionths(lower_bound(fitted)).min(hourly),
        unpriced: used()
            .filter(|node| node.price.is_none())
            .map(|node| node.name.clone())
            .collect(),
    }
}

/// Nodes with other people's pods are paid for anyway. For the rest, each resource alone must be
/// bought, at best in fractions of the nodes that offer it cheapest.
fn lower_bound(Fitted { board, assignments }: &Fitted) -> u64 {
    let mut planned_pods = vec![0; board.nodes().count()];
    let mut planned_load = vec![vec![0; board.resources().len()]; planned_pods.len()];
    for assignment in assignments.iter().filter(|assignment| !assignment.need.load.is_daemon) {
        for (&node, &pods) in &assignment.nodes {
            planned_pods[node] += pods;
            let amounts = planned_load[node].iter_mut().zip(&assignment.need.load.amounts);
            amounts.for_each(|(total, amount)| *total += amount * i128::from(pods));
        }
    }
    let price = |node: usize| board.node(node).price.map_or(0, Price::millionths);
    let (paid, optional): (Vec<usize>, Vec<usize>) =
        (0..planned_pods.len()).partition(|node| board.hosted(*node) > planned_pods[*node]);
    let price_of_resource = |resource: usize| {
        let capacity = |node: usize| board.capacity(node)[resource];
        // Capped, since running pods may overcommit a node.
        let demand: i128 = planned_load
            .iter()
            .enumerate()
            .map(|(node, load)| load[resource].min(capacity(node)))
            .sum();
        let mut uncovered = (demand - paid.iter().map(|node| capacity(*node)).sum::<i128>()) as f64;
        let mut offers: Vec<(f64, f64)> =
            optional.iter().map(|node| (price(*node) as f64, capacity(*node) as f64)).collect();
        offers.retain(|(_, amount)| *amount > 0.0);
        offers.sort_by(|a, b| (a.0 / a.1).total_cmp(&(b.0 / b.1)));
        let buy = |(price, amount): (f64, f64)| {
            let share = (uncovered / amount).clamp(0.0, 1.0);
            uncovered -= amount;
            share * price
        };
        offers.into_iter().map(buy).sum::<f64>() as u64
    };
    let bought = (0..board.resources().len()).map(price_of_resource).max().unwrap_or(0);
    paid.iter().fold(bought, |sum, node| sum.saturating_add(price(*node)))
}
