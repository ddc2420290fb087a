//! For few pods and nodes: one integer variable per workload and node, solved to a proof.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::board::Board;
use super::layout::{Homes, Layout, Seat};
use super::site::times_within;
use super::ties::Check;
use crate::plan::PlanInput;
use crate::solver::{Linear, Program, Row, Sense, Status, Variable, VariableId};

const MOST_PODS: usize = 80;
const MOST_VARIABLES: usize = 700;
const NODE_LIMIT: i32 = 3_000;

/// Seats that are alike, and for each node that could take any, how many it does.
struct Group<'a> {
    sample: Seat<'a>,
    seats: Vec<usize>,
    counts: BTreeMap<usize, VariableId>,
}

struct Model<'a, 'b> {
    /// Without the free seats.
    board: &'b Board<'a>,
    program: Program,
    groups: Vec<Group<'a>>,
    /// Whether every valid placement is a solution, so that the best solution is the best placement.
    is_complete: bool,
}

/// Seats the free pods at the least cost, and says whether that is proven for them.
pub fn solve(layout: &mut Layout, input: &PlanInput) -> bool {
    let free = |all: bool| -> Vec<usize> {
        let is_wanted =
            |seat: &Seat| seat.is_free() && (all || seat.node.is_some() || seat.need.must_fit);
        (0..layout.seats.len()).filter(|seat| is_wanted(&layout.seats[*seat])).collect()
    };
    let (all, needed) = (free(true), free(false));
    let has_wishes = layout.board.tallies.iter().any(|tally| !tally.counted.is_empty())
        && all.iter().any(|seat| !layout.seats[*seat].load.ties.wishes.is_empty());
    if all.is_empty() || all.len() > MOST_PODS || has_wishes {
        return false;
    }
    let spread = input.settings.spread;
    // Each attempt asks for less than the one before, and is made only while pods lack a node.
    let attempts = [(&all, spread), (&all, false), (&needed, spread)];
    for (turn, (seats, spread)) in attempts.into_iter().enumerate() {
        if attempts[..turn].contains(&(seats, spread)) {
            continue;
        }
        (input.report)("proving the optimum");
        match attempt(layout, seats, spread) {
            Some(is_proven) => return is_proven,
            None if all.iter().all(|seat| layout.seats[*seat].node.is_some()) => break,
            None => {}
        }
    }
    false
}

/// `None` if nothing was found or proven.
fn attempt(layout: &mut Layout, seats: &[usize], spread: bool) -> Option<bool> {
    let (homes, has_holes) =
        (layout.homes(), seats.iter().any(|seat| layout.seats[*seat].node.is_none()));
    let mut trial = layout.clone();
    seats.iter().for_each(|seat| trial.seat(*seat, None));
    let saving_possible = layout.score().1 - trial.score().1;
    if !has_holes && saving_possible == 0 {
        return Some(true);
    }
    let mut model = Model::new(&trial, seats)?;
    let unit =
        (0..trial.board.site.len()).map(|node| trial.board.site.weight(node)).max()?.max(1) as f64;
    let goal = model.open_nodes().map(|weight| weight / unit);
    model.bind_pods();
    if spread {
        model.spread(&homes, &trial.homes(), has_holes);
    }
    if !has_holes {
        // Only a cheaper answer is of interest. That there is none is quicker to show than which is best.
        model.program.rows.push(Row::at_most(goal.clone(), saving_possible as f64 / unit - 4e-6));
    }
    let solution = model.program.optimise(Sense::Minimize, &goal, NODE_LIMIT);
    if !solution.is_found() {
        return (solution.status == Status::Infeasible && !has_holes).then_some(model.is_complete);
    }
    let mut wanted = Vec::new();
    for Group { seats, counts, .. } in &model.groups {
        let nodes = counts.iter().flat_map(|(node, count)| {
            std::iter::repeat_n(*node, solution.values[count.0] as usize)
        });
        wanted.extend(seats.iter().copied().zip(nodes));
    }
    let is_proven = model.is_complete && solution.status == Status::Optimal;
    *layout = seat_in_some_order(trial, wanted).filter(Layout::is_sound)?;
    Some(is_proven)
}

/// The model knows only the end state, and the scheduler needs an order that leads to it.
fn seat_in_some_order(
    mut layout: Layout<'_>,
    mut wanted: Vec<(usize, usize)>,
) -> Option<Layout<'_>> {
    let mut turns = vec![0; layout.seats.len()];
    for turn in 1..=wanted.len() {
        let next = wanted
            .iter()
            .position(|(seat, node)| layout.board.allows(&layout.seats[*seat].load, *node))?;
        let (seat, node) = wanted.remove(next);
        layout.seat(seat, Some(node));
        turns[seat] = turn;
    }
    layout.reorder(turns);
    Some(layout)
}

impl<'a, 'b> Model<'a, 'b> {
    fn new(layout: &'b Layout<'a>, seats: &[usize]) -> Option<Self> {
        let mut alike: BTreeMap<(usize, &Rc<[usize]>), Vec<usize>> = BTreeMap::new();
        seats.iter().for_each(|seat| {
            alike
                .entry((layout.seats[*seat].need.number, layout.seats[*seat].eligible()))
                .or_default()
                .push(*seat)
        });
        let mut model = Self {
            board: &layout.board,
            program: Program::default(),
            groups: Vec::new(),
            is_complete: true,
        };
        for seats in alike.into_values() {
            let sample = layout.seats[seats[0]].clone();
            let mut counts = BTreeMap::new();
            for &node in sample.eligible().iter() {
                let most = times_within(&sample.load.amounts, layout.board.free(node))
                    .min(seats.len() as u32);
                counts.extend((most > 0).then(|| {
                    (
                        node,
                        model.program.add(Variable {
                            lower: 0.0,
                            upper: most.into(),
                            integer: true,
                        }),
                    )
                }));
            }
            (model.program.variables.len() <= MOST_VARIABLES).then_some(())?;
            model.program.rows.push(Row {
                expression: sum(counts.values()),
                lower: seats.len() as f64,
                upper: seats.len() as f64,
            });
            model.is_complete &= !sample.need.has_dislikes() && sample.load.ties.wishes.is_empty();
            model.groups.push(Group { sample, seats, counts });
        }
        Some(model)
    }

    fn switch(&mut self) -> VariableId {
        self.program.add(Variable { lower: 0.0, upper: 1.0, integer: true })
    }

    /// Adds the capacities, and returns what the nodes cost.
    fn open_nodes(&mut self) -> Linear {
        let (board, mut costs) = (self.board, Vec::new());
        let mut last_twins: BTreeMap<_, VariableId> = BTreeMap::new();
        for node in 0..board.site.len() {
            let here: Vec<(usize, VariableId)> = self
                .groups
                .iter()
                .enumerate()
                .filter_map(|(g, group)| Some((g, *group.counts.get(&node)?)))
                .collect();
            if here.is_empty() {
                continue;
            }
            let is_open = self.switch();
            let seat = |group: usize| &self.groups[group].sample;
            for (resource, room) in
                board.free(node).iter().enumerate().filter(|(_, room)| **room > 0)
            {
                let shares = here.iter().map(|(group, count)| {
                    (*count, seat(*group).load.amounts[resource] as f64 / *room as f64)
                });
                self.program
                    .rows
                    .push(Row::at_most(shares.chain([(is_open, -1.0)]).collect(), 0.0));
            }
            let unmet = |group| {
                f64::from(seat(group).need.dislike(node))
                    + f64::from(board.unmet_wishes(&seat(group).load.ties, node))
            };
            costs.extend(
                here.iter()
                    .map(|(group, count)| (*count, unmet(*group) * board.site.point))
                    .chain([(is_open, board.opening_weight(node) as f64)]),
            );
            // Equal nodes open in order, or the search would try each of them in every role.
            let likeness = (
                board.free(node),
                board.opening_weight(node),
                here.iter().map(|(group, _)| (*group, unmet(*group) as u64)).collect::<Vec<_>>(),
            );
            if let Some(earlier) =
                last_twins.insert(likeness, is_open).filter(|_| board.tallies.is_empty())
            {
                self.program.rows.push(Row::at_most(
                    [(is_open, 1.0), (earlier, -1.0)].into_iter().collect(),
                    0.0,
                ));
            }
        }
        costs.into_iter().collect()
    }

    /// A workload that could use two nodes may not have all its pods on one.
    fn spread(&mut self, before: &Homes, fixed: &Homes, has_holes: bool) {
        let mut by_node: BTreeMap<(usize, usize), (u32, Vec<VariableId>)> = BTreeMap::new();
        for Group { sample: Seat { need, .. }, counts, .. } in &self.groups {
            let could = before.get(&need.number).is_some_and(|home| home.len() > 1)
                || has_holes && counts.len() > 1;
            for (node, count) in counts.iter().filter(|_| could && need.replicas > 1) {
                by_node
                    .entry((need.number, *node))
                    .or_insert((need.replicas - 1, Vec::new()))
                    .1
                    .push(*count);
            }
        }
        for ((need, node), (most, counts)) in by_node {
            let present = fixed.get(&need).and_then(|home| home.get(&node)).copied().unwrap_or(0);
            self.program
                .rows
                .push(Row::at_most(sum(&counts), f64::from(most) - f64::from(present)));
        }
    }

    /// The rules between pods, as conditions on the end state.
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
                            let allowed = limits.get(node).copied().unwrap_or(0);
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
            let is_there = self.switch();
            self.program.rows.push(Row::at_most(
                within(domains[node])
                    .plus(-(self.groups[group].seats.len() as f64), &is_there.into()),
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
        let new: usize = (0..self.groups.len())
            .filter(|group| self.is_counted(*group, tally))
            .map(|group| self.groups[group].seats.len())
            .sum();
        new as f64 + f64::from(self.board.count(tally, node).unwrap_or(0)) + 1.0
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
    variables.into_iter().map(|variable| (*variable, 1.0)).collect()
}
