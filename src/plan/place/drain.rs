//! Empties nodes, one at a time, for as long as that pays.
//!
//! A node that running pods have left takes no pod again, so each move's destination has its room
//! from the start, and the moves fit in any order. The search ends where no node can be emptied,
//! which is why a plan that has been carried out gives no further moves.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::anchor::Anchor;
use super::board::adjust;
use super::fit::best_node;
use super::layout::{Homes, Layout, Seat, Start};
use super::rules::Obstacle;
use super::site::fits;
use crate::plan::{Mode, PlanInput};

struct Drain<'a, 'b> {
    layout: &'b mut Layout<'a>,
    input: &'b PlanInput<'b>,
    /// Seats by node, without those of DaemonSets.
    seated: Vec<Vec<usize>>,
    homes: Homes,
    is_retired: Vec<bool>,
    /// Seats of running pods, in the order in which they were moved.
    moved: Vec<usize>,
}

pub fn drain(layout: &mut Layout, input: &PlanInput) {
    let nodes = layout.board.site.len();
    let mut seated = vec![Vec::new(); nodes];
    for (index, seat) in layout.seats.iter().enumerate().filter(|(_, seat)| !seat.load.is_daemon) {
        seat.node.into_iter().for_each(|node| seated[node].push(index));
    }
    let mut drain = Drain {
        homes: layout.homes(),
        layout,
        input,
        seated,
        is_retired: vec![false; nodes],
        moved: Vec::new(),
    };
    while drain.candidates().into_iter().filter(|node| drain.try_to_empty(*node)).count() > 0 {}

    // A move takes its turn after every new pod, when its old pod is still there.
    let mut turns = vec![0; drain.layout.seats.len()];
    drain.moved.iter().zip(1..).for_each(|(seat, turn)| turns[*seat] = turn);
    layout.reorder(turns);
}

impl<'a> Drain<'a, '_> {
    /// The nodes in use, those that pay most for what they hold first.
    fn candidates(&self) -> Vec<usize> {
        let board = &self.layout.board;
        let waste = |node: usize| {
            let resources = board
                .free(node)
                .iter()
                .zip(board.site.capacity(node))
                .filter(|(_, capacity)| **capacity > 0);
            let fullness = resources
                .map(|(free, capacity)| 1.0 - *free as f64 / *capacity as f64)
                .fold(1e-3, f64::max);
            board.site.weight(node) as f64 / fullness
        };
        let mut nodes: Vec<(f64, usize)> = (0..board.site.len())
            .filter(|node| self.is_emptiable(*node))
            .map(|node| (waste(node), node))
            .collect();
        nodes.sort_by(|a, b| b.0.total_cmp(&a.0));
        nodes.into_iter().map(|(_, node)| node).collect()
    }

    fn is_emptiable(&self, node: usize) -> bool {
        let (board, seats) = (&self.layout.board, &self.seated[node]);
        let may_leave = |Seat { start, need, .. }: &Seat| match start {
            Start::New => true,
            Start::Promised => false,
            Start::Running(pod) => {
                let is_resting =
                    || self.input.past.is_resting(&need.address, &board.site.node(pod.node).name);
                self.input.mode == Mode::Move && need.may_move && !pod.must_stay && !is_resting()
            }
        };
        !seats.is_empty()
            && board.site.weight(node) > 0
            && board.hosted(node) as usize == seats.len()
            && seats.iter().all(|seat| may_leave(&self.layout.seats[*seat]))
    }

    fn try_to_empty(&mut self, node: usize) -> bool {
        if !self.is_emptiable(node) {
            return false;
        }
        let (board, mut seats) = (&self.layout.board, self.seated[node].clone());
        let share = |seat: &Seat| {
            seat.load
                .amounts
                .iter()
                .zip(board.site.capacity(node))
                .map(|(amount, room)| (amount << 20) / room.max(&1))
                .max()
        };
        seats.sort_by_key(|seat| {
            (Reverse(share(&self.layout.seats[*seat])), self.layout.seats[*seat].need.number)
        });
        let is_move = |seat: &&usize| self.layout.seats[**seat].origin() == Some(node);
        let moves = seats.iter().filter(is_move).count() as u64;
        let Some(budget) = board
            .site
            .weight(node)
            .checked_sub(moves.saturating_mul(self.input.settings.move_gain.millionths()))
        else {
            return false;
        };
        let anchors: Vec<Anchor> = seats
            .iter()
            .map(|seat| Anchor::of(board, &self.layout.seats[*seat].load, node))
            .collect();

        // First into the room that is paid for and one more node; failing that, pod by pod.
        for one_more_node in [true, false] {
            if self.relocate(node, &seats, &anchors, budget as f64, one_more_node).is_some() {
                self.seated[node].clear();
                for &index in &seats {
                    let seat = &self.layout.seats[index];
                    seat.node.into_iter().for_each(|target| self.seated[target].push(index));
                    self.moved.extend(matches!(seat.start, Start::Running(_)).then_some(index));
                }
                self.is_retired[node] |= moves > 0;
                return true;
            }
            seats.iter().for_each(|seat| self.shift(*seat, node));
        }
        false
    }

    /// Sends each seat elsewhere, for less than `budget` in all. On `None` some may have gone.
    fn relocate(
        &mut self,
        from: usize,
        seats: &[usize],
        anchors: &[Anchor],
        mut budget: f64,
        one_more_node: bool,
    ) -> Option<()> {
        let mut left_over = Vec::new();
        for (&index, anchor) in seats.iter().zip(anchors) {
            let (board, seat) = (&self.layout.board, &self.layout.seats[index]);
            let is_affordable = |node| {
                if one_more_node {
                    board.hosted(node) > 0
                } else {
                    (board.opening_weight(node) as f64) < budget
                }
            };
            match best_node(board, seat, 1, |node| {
                is_affordable(node) && self.may_take(node, seat, anchor, from)
            }) {
                Some(node) => budget -= self.send(index, from, node),
                None if one_more_node => left_over.push((index, anchor)),
                None => return None,
            }
        }
        if let Some((first, _)) = left_over.first() {
            let board = &self.layout.board;
            let mut total = vec![0; board.site.resources.len()];
            left_over.iter().for_each(|(seat, _)| {
                total
                    .iter_mut()
                    .zip(&self.layout.seats[*seat].load.amounts)
                    .for_each(|(sum, amount)| *sum += amount)
            });
            let takes_all = |node: &usize| {
                board.hosted(*node) == 0
                    && (board.site.weight(*node) as f64) < budget
                    && fits(&total, board.free(*node))
                    && left_over.iter().all(|(seat, _)| {
                        self.layout.seats[*seat].eligible().binary_search(node).is_ok()
                    })
            };
            let node = self.layout.seats[*first]
                .eligible()
                .iter()
                .copied()
                .filter(takes_all)
                .min_by_key(|node| (self.is_retired[*node], board.site.weight(*node)))?;
            for (index, anchor) in left_over {
                self.may_take(node, &self.layout.seats[index], anchor, from).then_some(())?;
                budget -= self.send(index, from, node);
            }
        }
        (budget > 0.0).then_some(())
    }

    fn may_take(&self, node: usize, seat: &Seat, anchor: &Anchor, from: usize) -> bool {
        let board = &self.layout.board;
        let ends_spread = |home: &BTreeMap<usize, u32>| {
            home.len() == 2 && home.contains_key(&node) && home.get(&from) == Some(&1)
        };
        // The anchor answers for the spread. For all else the new pod must get along with the old.
        let suits_surge =
            || board.obstacles(&seat.load.ties, node).all(|obstacle| obstacle == Obstacle::Spread);
        node != from
            && !self.is_retired[node]
            && anchor.admits(board, node)
            && !(self.input.settings.spread
                && self.homes.get(&seat.need.number).is_some_and(ends_spread))
            && (matches!(seat.start, Start::New) || suits_surge())
    }

    /// Returns what it adds to the objective.
    fn send(&mut self, index: usize, from: usize, to: usize) -> f64 {
        let (board, need) = (&self.layout.board, self.layout.seats[index].need);
        let added = board.opening_weight(to) as f64
            + (f64::from(need.dislike(to)) - f64::from(need.dislike(from))).max(0.0)
                * board.site.point;
        self.shift(index, to);
        added
    }

    fn shift(&mut self, index: usize, to: usize) {
        let Seat { need, node, .. } = self.layout.seats[index];
        let home = self.homes.entry(need.number).or_default();
        node.into_iter().for_each(|from| _ = adjust(home, from, -1));
        adjust(home, to, 1);
        self.layout.seat(index, Some(to));
    }
}
