//! Best fit: running pods stay, and each other pod goes where it adds least to the bill.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::board::Board;
use super::need::{Need, Request};
use super::shortfall;
use crate::diagnostic::Diagnostic;

pub struct Fitted<'a> {
    pub board: Board<'a>,
    pub assignments: Vec<Assignment<'a>>,
}

/// Pods per node, by the node's number on the board.
pub struct Assignment<'a> {
    pub need: &'a Need,
    pub nodes: BTreeMap<usize, u32>,
    pub kept: BTreeMap<usize, u32>,
    pub pending: u32,
}

/// Places all of `requests` on a copy of `board`, or says which workload found no room.
pub fn fit<'a>(
    board: &Board<'a>,
    requests: &[&'a Request],
    spread: bool,
) -> Result<Fitted<'a>, Box<Diagnostic>> {
    match fit_once(board.clone(), requests, spread) {
        // Spreading takes room on more nodes, and must not be what keeps an application out.
        Err(_) if spread => fit_once(board.clone(), requests, false),
        result => result,
    }
}

fn fit_once<'a>(
    mut board: Board<'a>,
    requests: &[&'a Request],
    spread: bool,
) -> Result<Fitted<'a>, Box<Diagnostic>> {
    for (node, load) in requests.iter().flat_map(|request| &request.leaving) {
        board.remove(*node, load);
    }
    let needs = requests.iter().flat_map(|request| &request.needs);
    let mut assignments: Vec<Assignment> =
        needs.map(|need| Assignment::keep_running(need, &mut board)).collect();
    // Those with a right to their room go first, then those with the least choice, then the largest.
    assignments.sort_by_cached_key(|Assignment { need, .. }| {
        let rooms = need.eligible.iter().map(|node| need.load.times_within(board.capacity(*node)));
        let (nodes, pods) = rooms.fold((0_u64, 0_u64), |(nodes, pods), room| {
            (nodes + u64::from(room > 0), pods + u64::from(room))
        });
        (need.asks_for_more, !need.load.is_daemon, need.eligible.len(), pods, Reverse(nodes))
    });
    for assignment in &mut assignments {
        if assignment.need.load.is_daemon {
            assignment.cover_every_node(&mut board);
            continue;
        }
        while assignment.pending > 0
            && let Some((node, pods)) = best_node(&board, assignment.need, assignment.pending, None)
        {
            assignment.put(&mut board, node, pods);
        }
        if assignment.pending > 0 && assignment.need.asks_for_more {
            return Err(shortfall::explain(&board, assignment.need, assignment.pending).into());
        }
        if spread {
            assignment.spread(&mut board);
        }
    }
    Ok(Fitted { board, assignments })
}

impl Fitted<'_> {
    /// Room that was freed after a workload's turn may let it spread after all.
    pub fn spread_what_remains(&mut self) {
        while self
            .assignments
            .iter_mut()
            .map(|assignment| assignment.spread(&mut self.board))
            .filter(|moved| *moved)
            .count()
            > 0
        {}
    }
}

impl<'a> Assignment<'a> {
    /// Frees the room of every running pod that does not stay.
    fn keep_running(need: &'a Need, board: &mut Board) -> Self {
        let mut kept = BTreeMap::new();
        let mut pending = need.replicas;
        for (node, load) in &need.running {
            let is_wanted = !need.load.is_daemon
                || need.eligible.binary_search(node).is_ok() && !kept.contains_key(node);
            if need.keeps_pods && pending > 0 && is_wanted && board.node(*node).ready {
                *kept.entry(*node).or_default() += 1;
                pending -= 1;
            } else {
                board.remove(*node, load);
            }
        }
        Self { need, nodes: kept.clone(), kept, pending }
    }

    fn put(&mut self, board: &mut Board, node: usize, pods: u32) {
        board.add(node, &self.need.load, pods);
        *self.nodes.entry(node).or_default() += pods;
        self.pending -= pods;
    }

    fn cover_every_node(&mut self, board: &mut Board) {
        for &node in self.need.eligible.iter() {
            if !self.nodes.contains_key(&node) && self.need.load.times_within(board.free(node)) > 0
            {
                self.put(board, node, 1);
            }
        }
    }

    /// If all pods share a node, sends a new one to another. Running pods are never moved.
    fn spread(&mut self, board: &mut Board) -> bool {
        let Some((&only, &pods)) = self.nodes.first_key_value().filter(|_| self.nodes.len() == 1)
        else {
            return false;
        };
        if pods < 2 || self.kept.get(&only) == Some(&pods) {
            return false;
        }
        let Some((other, _)) = best_node(board, self.need, 1, Some(only)) else { return false };
        board.remove(only, &self.need.load);
        board.add(other, &self.need.load, 1);
        self.nodes.extend([(only, pods - 1), (other, 1)]);
        true
    }
}

/// The node with the lowest added price per pod, then the least room left over, then the first
/// name; and how many of the `wanted` pods it takes.
fn best_node(
    board: &Board,
    need: &Need,
    wanted: u32,
    except: Option<usize>,
) -> Option<(usize, u32)> {
    let score = |&node: &usize| {
        let pods = need.load.times_within(board.free(node)).min(wanted);
        (pods > 0 && Some(node) != except).then(|| {
            let resources =
                board.free(node).iter().zip(board.capacity(node)).zip(&need.load.amounts);
            let left_over = resources.filter(|((_, capacity), _)| **capacity > 0).map(
                |((free, capacity), amount)| {
                    (free - amount * i128::from(pods)) as f64 / *capacity as f64
                },
            );
            (board.opening_price(node) as f64 / f64::from(pods), left_over.sum::<f64>(), node, pods)
        })
    };
    let best = need
        .eligible
        .iter()
        .filter_map(score)
        .min_by(|a, b| a.0.total_cmp(&b.0).then(a.1.total_cmp(&b.1)));
    best.map(|(_, _, node, pods)| (node, pods))
}
