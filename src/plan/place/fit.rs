//! Best fit: running pods stay, and each other pod goes where it adds least to the bill.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::board::{Board, adjust};
use super::keep::{keep_promises, keep_running};
use super::layout::{Layout, Seat};
use super::need::{Need, Request};
use super::site::times_within;
use crate::plan::PlanInput;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Manner {
    Spread,
    /// Spreading takes room on more nodes, and must not be what keeps an application out.
    Tight,
    /// Pods that others must join go where there is most room left for them.
    Roomy,
}

/// One workload's pods without a node, and where its others are.
struct Queue<'a> {
    need: &'a Need,
    /// The next one last.
    open: Vec<Seat<'a>>,
    homes: BTreeMap<usize, u32>,
}

/// Places `requests` on a copy of `board`. Pods that find no room get seats without a node.
pub fn fit<'a>(board: &Board<'a>, requests: &[&'a Request], input: &PlanInput) -> Layout<'a> {
    let first = fit_once(
        board,
        requests,
        input,
        if input.settings.spread { Manner::Spread } else { Manner::Tight },
    );
    let attracts = board.tallies.iter().any(|tally| tally.attracts);
    let others =
        [input.settings.spread.then_some(Manner::Tight), attracts.then_some(Manner::Roomy)]
            .into_iter()
            .flatten();
    let mut retries = others
        .take_while(|_| first.first_unseated().is_some())
        .map(|manner| fit_once(board, requests, input, manner));
    retries.find(|layout| layout.first_unseated().is_none()).unwrap_or(first)
}

fn fit_once<'a>(
    board: &Board<'a>,
    requests: &[&'a Request],
    input: &PlanInput,
    manner: Manner,
) -> Layout<'a> {
    let mut layout = Layout { board: board.clone(), seats: Vec::new() };
    requests
        .iter()
        .flat_map(|request| &request.leaving)
        .for_each(|pod| layout.board.remove(pod.node, &pod.load));
    let needs = requests.iter().flat_map(|request| &request.needs);
    let mut queues: Vec<Queue> = needs
        .map(|need| Queue {
            need,
            open: keep_running(&mut layout, need, input),
            homes: BTreeMap::new(),
        })
        .collect();
    queues.retain(|queue| !queue.open.is_empty());

    // Those with a right to their room go first, then those bound to others while there is most
    // choice, then those with the fewest nodes, and then the largest.
    let rank = |need: &Need| (need.must_fit, !need.load.is_daemon, need.load.ties.is_loose());
    queues.sort_by_cached_key(|Queue { need, .. }| {
        (
            rank(need),
            Reverse(if need.must_fit { 0 } else { need.workload.shape.priority }),
            need.eligible.len(),
            need.most_pods(&board.site),
        )
    });
    let kept = layout.homes();
    for Queue { need, open, .. } in &mut queues {
        keep_promises(
            &mut layout,
            need,
            kept.get(&need.number).unwrap_or(&BTreeMap::new()),
            open,
            input.past,
        );
        open.reverse();
    }
    let mut homes = layout.homes();
    queues
        .iter_mut()
        .for_each(|queue| queue.homes = homes.remove(&queue.need.number).unwrap_or_default());
    // A pod may have to wait for the one that it is drawn to.
    for group in queues.chunk_by_mut(|a, b| rank(a.need) == rank(b.need)) {
        while group.iter_mut().map(|queue| queue.seat_all(&mut layout, manner)).sum::<usize>() > 0 {
        }
    }
    while queues.iter_mut().map(|queue| queue.seat_all(&mut layout, manner)).sum::<usize>() > 0 {}
    layout.seats.extend(queues.into_iter().flat_map(|queue| queue.open));
    layout
}

impl<'a> Queue<'a> {
    /// Returns how many pods it seated.
    fn seat_all(&mut self, layout: &mut Layout<'a>, manner: Manner) -> usize {
        let (before, load) = (self.open.len(), &self.need.load);
        let mut stuck = Vec::new();
        if load.is_daemon {
            for &node in self.need.eligible.iter() {
                if !self.homes.contains_key(&node) && layout.board.allows(load, node) {
                    self.seat_next(layout, node);
                }
            }
        }
        while let Some(seat) = self.open.last().filter(|_| !load.is_daemon) {
            let Some(node) = self.choose(&layout.board, seat, manner) else {
                // Another ordinal has other volumes, and may fare better.
                let is_ordinal = seat.ordinal.is_some();
                stuck.extend(self.open.pop());
                if is_ordinal { continue } else { break }
            };
            self.seat_next(layout, node);
            // Loose pods do not change each other's choice, so the node is filled at once.
            while load.ties.is_loose()
                && self.open.len() > 1
                && self.open.last().is_some_and(|seat| seat.ordinal.is_none())
                && layout.board.has_room(node, load)
            {
                self.seat_next(layout, node);
            }
        }
        self.open.extend(stuck.into_iter().rev());
        before - self.open.len()
    }

    fn choose(&self, board: &Board, seat: &Seat, manner: Manner) -> Option<usize> {
        let is_allowed = |node| board.obstacles(&seat.load.ties, node).next().is_none();
        if manner == Manner::Roomy
            && seat.load.ties.counted_in.iter().any(|tally| board.tallies[*tally].attracts)
        {
            let room = |node: &usize| {
                (times_within(&seat.load.amounts, board.free(*node)), Reverse(*node))
            };
            return seat
                .eligible()
                .iter()
                .copied()
                .filter(|node| board.allows(&seat.load, *node))
                .max_by_key(room);
        }
        let is_last_on_one_node =
            manner != Manner::Tight && self.open.len() == 1 && self.homes.len() == 1;
        let elsewhere = is_last_on_one_node.then(|| {
            best_node(board, seat, 1, |node| !self.homes.contains_key(&node) && is_allowed(node))
        });
        let wanted = if seat.load.ties.checks.is_empty() { self.open.len() as u32 } else { 1 };
        elsewhere.flatten().or_else(|| best_node(board, seat, wanted, is_allowed))
    }

    fn seat_next(&mut self, layout: &mut Layout<'a>, node: usize) {
        if let Some(seat) = self.open.pop() {
            layout.board.add(node, &seat.load);
            layout.seats.push(Seat { node: Some(node), ..seat });
            adjust(&mut self.homes, node, 1);
        }
    }
}

/// Of the allowed nodes with room, the one that adds least per pod if it takes up to `wanted` of
/// them; then the one with the least room left over; then the first by name.
pub fn best_node(
    board: &Board,
    seat: &Seat,
    wanted: u32,
    is_allowed: impl Fn(usize) -> bool,
) -> Option<usize> {
    let Seat { load, need, .. } = seat;
    let mut best = (f64::INFINITY, 0.0, None);
    for &node in
        seat.eligible().iter().filter(|node| board.has_room(**node, load) && is_allowed(**node))
    {
        let pods =
            if wanted == 1 { 1 } else { times_within(&load.amounts, board.free(node)).min(wanted) };
        let unmet = f64::from(need.dislike(node)) + f64::from(board.unmet_wishes(&load.ties, node));
        let added = board.opening_weight(node) as f64 / f64::from(pods) + unmet * board.site.point;
        if added <= best.0 {
            let resources =
                board.free(node).iter().zip(board.site.capacity(node)).zip(&load.amounts);
            let shares = resources.filter(|((_, capacity), _)| **capacity > 0).map(
                |((free, capacity), amount)| {
                    (free - amount * i128::from(pods)) as i64 as f64 / *capacity as u64 as f64
                },
            );
            let left_over: f64 = shares.sum();
            if added < best.0 || left_over < best.1 {
                best = (added, left_over, Some(node));
            }
        }
    }
    best.2
}
