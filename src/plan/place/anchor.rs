//! Where a seated pod can go without any rule between pods noticing.
//!
//! Best fit satisfies those rules. Later steps keep every pod in the same domains, so they need not
//! know the rules, and the order in which the scheduler accepts the pods stays valid.

use super::board::{Board, Load};
use super::ties::Check;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Anchor(Vec<(usize, Hold)>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Hold {
    Domain(Option<u32>),
    /// No other node will do.
    Node(usize),
    /// Any domain with none of the tally's pods will do.
    Vacant {
        excludes_twins: bool,
    },
}

impl Anchor {
    /// The pod must be on the board, at `node`.
    pub fn of(board: &Board, load: &Load, node: usize) -> Self {
        let mut tallies: Vec<usize> =
            load.ties.read().chain(load.ties.counted_in.iter().copied()).collect();
        tallies.sort_unstable();
        tallies.dedup();
        let has_quota = load.ties.checks.iter().any(|check| matches!(check, Check::Quota(..)));
        // For a pod outside the domains of its own spread, no other node is its like.
        let is_spread_over = |number: usize| {
            load.ties
                .checks
                .iter()
                .any(|check| matches!(check, Check::Even { tally, .. } if *tally == number))
        };
        let hold = |number: usize| {
            let tally = &board.tallies[number];
            let counts_itself = load.ties.counted_in.contains(&number);
            let concerns_it_alone =
                tally.is_per_node && tally.counted.len() == 1 && tally.counted == tally.readers;
            let is_alone = board.count(number, node) == Some(counts_itself.into());
            match (tally.counted.is_empty() || concerns_it_alone)
                && is_alone
                && !tally.attracts
                && !has_quota
            {
                _ if tally.domains[node].is_none() && is_spread_over(number) => Hold::Node(node),
                true => Hold::Vacant { excludes_twins: counts_itself },
                false => Hold::Domain(tally.domains[node]),
            }
        };
        Self(tallies.into_iter().map(|tally| (tally, hold(tally))).collect())
    }

    pub fn admits(&self, board: &Board, node: usize) -> bool {
        self.0.iter().all(|&(tally, hold)| match hold {
            Hold::Domain(domain) => board.tallies[tally].domains[node] == domain,
            Hold::Node(only) => node == only,
            Hold::Vacant { .. } => board.count(tally, node) == Some(0),
        })
    }

    /// Gives up the freedom to take any node that has no twin.
    pub fn settle(&mut self, node: usize) {
        for (_, hold) in &mut self.0 {
            if *hold == (Hold::Vacant { excludes_twins: true }) {
                *hold = Hold::Node(node);
            }
        }
    }

    pub fn is_one_per_node(&self) -> bool {
        self.0.iter().any(|(_, hold)| *hold == Hold::Vacant { excludes_twins: true })
    }
}
