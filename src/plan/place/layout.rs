//! A placement in the making: a seat for each pod, in an order that the scheduler would accept.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::anchor::Anchor;
use super::board::{Board, Load, adjust};
use super::fit::best_node;
use super::need::{Need, RunningPod};
use super::rules::Obstacle;

#[derive(Clone)]
pub struct Layout<'a> {
    /// Holds every seat that has a node.
    pub board: Board<'a>,
    pub seats: Vec<Seat<'a>>,
}

#[derive(Clone)]
pub struct Seat<'a> {
    pub need: &'a Need,
    pub ordinal: Option<u32>,
    pub load: Rc<Load>,
    pub start: Start<'a>,
    pub node: Option<usize>,
}

#[derive(Clone, Copy)]
pub enum Start<'a> {
    New,
    /// New, but given its node by the last plan.
    Promised,
    Running(&'a RunningPod),
}

/// For each workload by its number, how many of its pods are on each node.
pub type Homes = BTreeMap<usize, BTreeMap<usize, u32>>;

impl Seat<'_> {
    pub fn eligible(&self) -> &Rc<[usize]> {
        self.need.eligible_for(self.ordinal)
    }

    /// The node that its pod runs on now.
    pub fn origin(&self) -> Option<usize> {
        if let Start::Running(pod) = self.start { Some(pod.node) } else { None }
    }

    /// Whether the search may put it anywhere at no cost.
    pub fn is_free(&self) -> bool {
        matches!(self.start, Start::New) && !self.load.is_daemon
    }
}

impl<'a> Layout<'a> {
    pub fn seat(&mut self, index: usize, node: Option<usize>) {
        let seat = &mut self.seats[index];
        if let Some(old) = std::mem::replace(&mut seat.node, node) {
            self.board.remove(old, &seat.load);
        }
        if let Some(new) = node {
            self.board.add(new, &seat.load);
        }
    }

    /// A workload that must fit and does not.
    pub fn first_unseated(&self) -> Option<&'a Need> {
        self.seats
            .iter()
            .find(|seat| seat.node.is_none() && seat.need.must_fit)
            .map(|seat| seat.need)
    }

    pub fn unseated(&self, need: &Need) -> u32 {
        self.seats
            .iter()
            .filter(|seat| seat.node.is_none() && seat.need.number == need.number)
            .count() as u32
    }

    /// Lower is better: pods without a node, and then the objective with unmet node preferences.
    pub fn score(&self) -> (usize, u128) {
        let points: u64 = self
            .seats
            .iter()
            .filter_map(|seat| Some(u64::from(seat.need.dislike(seat.node?))))
            .sum();
        (
            self.seats.iter().filter(|seat| seat.node.is_none()).count(),
            self.board.weight() + (points as f64 * self.board.site.point) as u128,
        )
    }

    /// Whether each pod that has yet to arrive would be let in when its turn comes. A step that
    /// improves on best fit is kept only if this still holds.
    pub fn is_sound(&self) -> bool {
        let mut board = self.board.clone();
        let arrivals = || {
            self.seats
                .iter()
                .filter(|seat| seat.origin() != seat.node)
                .filter_map(|seat| Some((&seat.load, seat.origin(), seat.node?)))
        };
        for (load, from, to) in arrivals() {
            board.remove(to, load);
            from.into_iter().for_each(|from| board.add(from, load));
        }
        arrivals().all(|(load, from, to)| {
            // A move's anchor answers for its spread.
            let is_let_in = board.has_room(to, load)
                && board
                    .obstacles(&load.ties, to)
                    .all(|obstacle| from.is_some() && obstacle == Obstacle::Spread);
            from.into_iter().for_each(|from| board.remove(from, load));
            board.add(to, load);
            is_let_in
        })
    }

    /// Sorts the seats by these numbers, one for each.
    pub fn reorder(&mut self, turns: Vec<usize>) {
        let mut seats: Vec<_> = turns.into_iter().zip(std::mem::take(&mut self.seats)).collect();
        seats.sort_by_key(|(turn, _)| *turn);
        self.seats = seats.into_iter().map(|(_, seat)| seat).collect();
    }

    pub fn homes(&self) -> Homes {
        let mut homes = Homes::new();
        for (seat, node) in self.seats.iter().filter_map(|seat| Some((seat, seat.node?))) {
            adjust(homes.entry(seat.need.number).or_default(), node, 1);
        }
        homes
    }

    /// Where all pods of a workload share a node, sends a new one to another that has room.
    pub fn spread_what_remains(&mut self, is_wanted: bool) {
        let mut homes = self.homes();
        let being_emptied: BTreeSet<usize> = self
            .seats
            .iter()
            .filter_map(|seat| seat.origin().filter(|_| seat.origin() != seat.node))
            .collect();
        let mut has_changed = is_wanted;
        while std::mem::take(&mut has_changed) {
            for index in 0..self.seats.len() {
                let seat = self.seats[index].clone();
                let Some((only, home)) = seat.node.zip(homes.get_mut(&seat.need.number)) else {
                    continue;
                };
                if matches!(seat.start, Start::Running(_))
                    || home.len() > 1
                    || home.get(&only) < Some(&2)
                {
                    continue;
                }
                let anchor = Anchor::of(&self.board, &seat.load, only);
                self.seat(index, None);
                let other = best_node(&self.board, &seat, 1, |node| {
                    node != only
                        && !being_emptied.contains(&node)
                        && anchor.admits(&self.board, node)
                });
                self.seat(index, other.or(Some(only)));
                if let Some(other) = other {
                    home.insert(other, 1);
                    has_changed = true;
                }
            }
        }
    }
}
