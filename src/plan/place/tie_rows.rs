//! The rules between pods, as rows of a program that counts pods on nodes.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::board::Board;
use super::layout::Seat;
use super::ties::Check;
use crate::solver::{Linear, Program, Row, Variable, VariableId};

/// Pods that are alike, and for each node that could take any, how many it does.
pub struct Group<'a> {
    pub sample: Seat<'a>,
    /// How many they can be.
    pub most: u32,
    pub counts: BTreeMap<usize, VariableId>,
}

struct Rows<'a, 'b> {
    board: &'b Board<'a>,
    groups: &'b [Group<'a>],
    program: &'b mut Program,
    is_complete: bool,
}

/// The rows are conditions on the end state, and `board` is without the groups' pods. Says whether
/// every valid placement meets them.
pub fn add_tie_rows<'a>(board: &Board<'a>, groups: &[Group<'a>], program: &mut Program) -> bool {
    let mut rows = Rows { board, groups, program, is_complete: true };
    rows.bind_pods();
    rows.is_complete
}

impl Rows<'_, '_> {
    fn bind_pods(&mut self) {
        for group in 0..self.groups.len() {
            let load = Rc::clone(&self.groups[group].sample.load);
            for check in &load.ties.checks {
                match check {
                    Check::Absent(tally, _) => self.keep_apart(group, *tally),
                    Check::Present { tallies, may_found } => tallies
                        .iter()
                        .for_each(|tally| self.keep_together(group, *tally, *may_found)),
                    Check::Even { tally, headroom, has_enough_domains } => {
                        self.keep_even(group, *tally, *headroom, *has_enough_domains)
                    }
                    Check::Quota(tally, limits) => {
                        for node in self.groups[group].counts.keys() {
                            // Running pods may be over a share that a model has just lowered.
                            let present = self.board.count(*tally, *node).unwrap_or(0);
                            let allowed = limits.get(node).copied().unwrap_or(0).max(present);
                            self.program.rows.push(Row::at_most(
                                self.count_at(*tally, *node, None),
                                allowed.into(),
                            ));
                        }
                    }
                }
            }
        }
    }

    fn keep_apart(&mut self, group: usize, tally: usize) {
        let own = f64::from(self.is_counted(group, tally));
        for (node, is_there) in self.presence(group, tally, true) {
            let slack = self.slack(tally, node);
            self.program.rows.push(Row::at_most(
                self.count_at(tally, node, None).plus(slack, &is_there.into()),
                slack + own,
            ));
        }
    }

    fn keep_together(&mut self, group: usize, tally: usize, may_found: bool) {
        self.is_complete = false;
        let presence = self.presence(group, tally, false);
        if may_found && self.board.counts_none(tally) {
            return self
                .program
                .rows
                .push(Row::at_most(sum(presence.iter().map(|(_, is_there)| is_there)), 1.0));
        }
        for (node, is_there) in presence {
            self.program.rows.push(Row::at_least(
                self.count_at(tally, node, Some(group)).plus(-1.0, &is_there.into()),
                0.0,
            ));
        }
    }

    fn keep_even(&mut self, group: usize, tally: usize, headroom: i64, has_enough_domains: bool) {
        let counted = &self.board.tallies[tally].counted;
        // Another workload's pods may upset the balance afterwards, which the scheduler allows.
        self.is_complete &=
            counted.iter().all(|need| *need == self.groups[group].sample.need.number);
        let least = self.program.add(Variable {
            lower: 0.0,
            upper: if has_enough_domains { f64::INFINITY } else { 0.0 },
            integer: false,
        });
        for node in
            one_node_per_domain(&self.board.tallies[tally].domains, 0..self.board.site.len())
        {
            self.program.rows.push(Row::at_least(
                self.count_at(tally, node, None).plus(-1.0, &least.into()),
                0.0,
            ));
        }
        let skew = headroom as f64 + f64::from(self.is_counted(group, tally));
        for (node, is_there) in self.presence(group, tally, false) {
            let slack = self.slack(tally, node);
            self.program.rows.push(Row::at_most(
                self.count_at(tally, node, None)
                    .plus(-1.0, &least.into())
                    .plus(slack, &is_there.into()),
                slack + skew,
            ));
        }
    }

    /// For each domain that the group could use: one of its nodes, and whether the group is there.
    fn presence(
        &mut self,
        group: usize,
        tally: usize,
        allows_no_domain: bool,
    ) -> Vec<(usize, VariableId)> {
        let (domains, counts) =
            (Rc::clone(&self.board.tallies[tally].domains), self.groups[group].counts.clone());
        let within = |domain| {
            sum(counts.iter().filter(|(node, _)| domains[**node] == domain).map(|(_, count)| count))
        };
        if !allows_no_domain {
            self.program.rows.push(Row::at_most(within(None), 0.0));
        }
        let switch = |node: usize| {
            let is_there = self.program.add(Variable::SWITCH);
            self.program.rows.push(Row::at_most(
                within(domains[node]).plus(-f64::from(self.groups[group].most), &is_there.into()),
                0.0,
            ));
            (node, is_there)
        };
        one_node_per_domain(&domains, counts.keys().copied()).into_iter().map(switch).collect()
    }

    fn is_counted(&self, group: usize, tally: usize) -> bool {
        self.groups[group].sample.load.ties.counted_in.contains(&tally)
    }

    /// More than the tally can come to in the node's domain.
    fn slack(&self, tally: usize, node: usize) -> f64 {
        let new: f64 = (0..self.groups.len())
            .filter(|group| self.is_counted(*group, tally))
            .map(|group| f64::from(self.groups[group].most))
            .sum();
        new + f64::from(self.board.count(tally, node).unwrap_or(0)) + 1.0
    }

    /// The tally's pods in the node's domain at the end.
    fn count_at(&self, tally: usize, node: usize, except: Option<usize>) -> Linear {
        let domains = &self.board.tallies[tally].domains;
        let groups = (0..self.groups.len())
            .filter(|group| Some(*group) != except && self.is_counted(*group, tally));
        let counts = groups
            .flat_map(|group| &self.groups[group].counts)
            .filter(|(other, _)| domains[**other] == domains[node]);
        sum(counts.map(|(_, count)| count))
            .plus(1.0, &f64::from(self.board.count(tally, node).unwrap_or(0)).into())
    }
}

fn one_node_per_domain(domains: &[Option<u32>], nodes: impl Iterator<Item = usize>) -> Vec<usize> {
    nodes
        .filter_map(|node| Some((domains[node]?, node)))
        .collect::<BTreeMap<_, _>>()
        .into_values()
        .collect()
}

fn sum<'v>(variables: impl IntoIterator<Item = &'v VariableId>) -> Linear {
    Linear::sum_of(variables.into_iter().copied())
}
