//! For few pods and nodes: one integer variable per workload and node, solved to a proof.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::board::Board;
use super::layout::{Homes, Layout, Seat};
use super::site::times_within;
use super::tie_rows::{Group, add_tie_rows};
use crate::plan::PlanInput;
use crate::solver::{Linear, Program, Row, Status, Variable, VariableId};

const MOST_PODS: usize = 80;
const MOST_VARIABLES: usize = 700;
const NODE_LIMIT: i32 = 3_000;

struct Model<'a, 'b> {
    /// Without the free seats.
    board: &'b Board<'a>,
    program: Program,
    groups: Vec<Group<'a>>,
    /// The seats of each group.
    seats: Vec<Vec<usize>>,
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
    model.is_complete &= add_tie_rows(model.board, &model.groups, &mut model.program);
    if spread {
        model.spread(&homes, &trial.homes(), has_holes);
    }
    if !has_holes {
        // Only a cheaper answer is of interest. That there is none is quicker to show than which is best.
        model.program.rows.push(Row::at_most(goal.clone(), saving_possible as f64 / unit - 4e-6));
    }
    let solution = model.program.minimise(&goal, NODE_LIMIT);
    if !solution.is_found() {
        return (solution.status == Status::Infeasible && !has_holes).then_some(model.is_complete);
    }
    let mut wanted = Vec::new();
    for (Group { counts, .. }, seats) in model.groups.iter().zip(&model.seats) {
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
            seats: Vec::new(),
            is_complete: true,
        };
        for seats in alike.into_values() {
            let sample = layout.seats[seats[0]].clone();
            let mut counts = BTreeMap::new();
            for &node in sample.eligible().iter() {
                let most = times_within(&sample.load.amounts, layout.board.free(node))
                    .min(seats.len() as u32);
                counts.extend(
                    (most > 0).then(|| (node, model.program.add(Variable::count(most.into())))),
                );
            }
            (model.program.variables.len() <= MOST_VARIABLES).then_some(())?;
            model
                .program
                .rows
                .push(Row::equal(Linear::sum_of(counts.values().copied()), seats.len() as f64));
            model.is_complete &= !sample.need.has_dislikes() && sample.load.ties.wishes.is_empty();
            model.groups.push(Group { sample, most: seats.len() as u32, counts });
            model.seats.push(seats);
        }
        Some(model)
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
            let is_open = self.program.add(Variable::SWITCH);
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
                .push(Row::at_most(Linear::sum_of(counts), f64::from(most) - f64::from(present)));
        }
    }
}
