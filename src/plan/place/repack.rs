//! Hands the new pods to the packer as classes, and the nodes as kinds, and seats what comes back.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::anchor::Anchor;
use super::board::Board;
use super::layout::Layout;
use super::site::{Amounts, fits, times_within};
use crate::plan::PlanInput;
use crate::plan::pack::{self, Class, Kind, Problem, Vector, WIDTH};

/// Beyond these the packer slows down more than it gains, so the pods are packed in parts.
const MOST_CLASSES: usize = 500;
const MOST_PARTLY_USED_KINDS: usize = 80;
const MOST_KINDS: usize = 160;

/// Seats that are alike in everything.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct GroupKey {
    need: usize,
    eligible: Rc<[usize]>,
    anchor: Anchor,
    /// No seat goes to a node that it likes less than its present one.
    dislike: u32,
}

/// Groups that the packer cannot tell apart.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ClassKey {
    amounts: Amounts,
    allowed: usize,
    /// The most of one group's seats that a node may take, and how many it has.
    limit: Option<(u32, usize)>,
}

/// Keeps the layout as it is unless that finds a better one.
pub fn repack(layout: &mut Layout, input: &PlanInput) {
    let parts = parts(layout);
    for part in &parts {
        let seated: Vec<usize> = part
            .iter()
            .copied()
            .filter(|seat| layout.seats[*seat].node.is_some() || layout.seats[*seat].need.must_fit)
            .collect();
        // Pods that may wait are given room only if all of them can be.
        for seats in [part, &seated].into_iter().take(if seated.len() < part.len() { 2 } else { 1 })
        {
            let mut trial = layout.clone();
            if pack_seats(&mut trial, seats, input).is_some() {
                trial.spread_what_remains(input.settings.spread);
                if trial.score() < layout.score() && trial.is_sound() {
                    *layout = trial;
                }
                break;
            }
        }
    }
}

/// The free seats, cut by node into parts of a size that the packer handles.
fn parts(layout: &Layout) -> Vec<Vec<usize>> {
    let mut by_node: BTreeMap<Option<usize>, Vec<usize>> = BTreeMap::new();
    for (index, seat) in layout.seats.iter().enumerate() {
        if seat.is_free()
            && (seat.node.is_some()
                || seat.load.ties.checks.is_empty() && seat.load.ties.counted_in.is_empty())
        {
            by_node.entry(seat.node).or_default().push(index);
        }
    }
    let mut parts: Vec<Vec<usize>> = Vec::new();
    let (mut classes, mut shared_nodes) = (BTreeSet::new(), 0);
    for (node, seats) in by_node {
        if parts.is_empty()
            || classes.len() >= MOST_CLASSES
            || shared_nodes >= MOST_PARTLY_USED_KINDS / 2
        {
            parts.push(Vec::new());
            (classes, shared_nodes) = (BTreeSet::new(), 0);
        }
        shared_nodes +=
            usize::from(node.is_some_and(|node| layout.board.hosted(node) as usize > seats.len()));
        classes.extend(seats.iter().map(|index| {
            let seat = &layout.seats[*index];
            (
                &seat.load.amounts,
                Rc::as_ptr(seat.eligible()).addr(),
                (!seat.load.ties.is_loose()).then_some(seat.need.number),
            )
        }));
        parts.last_mut().into_iter().for_each(|part| part.extend(&seats));
    }
    parts
}

fn groups(layout: &Layout, seats: &[usize]) -> BTreeMap<GroupKey, Vec<usize>> {
    let mut by_need: BTreeMap<usize, Vec<(GroupKey, usize)>> = BTreeMap::new();
    for &index in seats {
        let seat = &layout.seats[index];
        let anchor =
            seat.node.map(|node| Anchor::of(&layout.board, &seat.load, node)).unwrap_or_default();
        let dislike = seat.node.map_or(u32::MAX, |node| seat.need.dislike(node));
        let key = GroupKey {
            need: seat.need.number,
            eligible: Rc::clone(seat.eligible()),
            anchor,
            dislike,
        };
        by_need.entry(key.need).or_default().push((key, index));
    }
    let mut groups: BTreeMap<GroupKey, Vec<usize>> = BTreeMap::new();
    for siblings in by_need.into_values() {
        // The packer can keep pods apart only within one group.
        let are_alike = siblings.windows(2).all(|pair| pair[0].0 == pair[1].0);
        for (mut key, index) in siblings {
            layout.seats[index]
                .node
                .filter(|_| !are_alike)
                .into_iter()
                .for_each(|node| key.anchor.settle(node));
            groups.entry(key).or_default().push(index);
        }
    }
    groups
}

fn pack_seats(layout: &mut Layout, seats: &[usize], input: &PlanInput) -> Option<()> {
    let homes = layout.homes();
    let groups = groups(layout, seats);
    let has_holes = seats.iter().any(|seat| layout.seats[*seat].node.is_none());
    let (weight_before, vacated) = (
        layout.board.weight(),
        seats.iter().filter_map(|seat| layout.seats[*seat].node).collect::<BTreeSet<_>>(),
    );
    seats.iter().for_each(|seat| layout.seat(*seat, None));
    if !has_holes && layout.board.weight() == weight_before {
        return None;
    }

    let board = &layout.board;
    let mut allowed_sets: BTreeMap<Vec<usize>, usize> = BTreeMap::new();
    let mut classes: BTreeMap<ClassKey, Vec<Vec<usize>>> = BTreeMap::new();
    for (key, members) in groups {
        let seat = &layout.seats[members[0]];
        let allowed: Vec<usize> = key
            .eligible
            .iter()
            .copied()
            .filter(|node| {
                key.anchor.admits(board, *node) && seat.need.dislike(*node) <= key.dislike
            })
            .collect();
        let is_spread = input.settings.spread
            && members.len() == seat.need.replicas as usize
            && homes.get(&key.need).is_some_and(|home| home.len() > 1);
        let limit = if key.anchor.is_one_per_node() {
            Some(1)
        } else {
            is_spread.then(|| seat.need.replicas - 1)
        };
        let binds = |limit: &u32| {
            allowed.iter().any(|node| times_within(&seat.load.amounts, board.free(*node)) > *limit)
        };
        let limit = limit.filter(binds).map(|limit| (limit, members.len()));
        let next = allowed_sets.len();
        let allowed = *allowed_sets.entry(allowed).or_insert(next);
        classes
            .entry(ClassKey { amounts: seat.load.amounts.clone(), allowed, limit })
            .or_default()
            .push(members);
    }
    let mut kinds = kinds(board, &allowed_sets, &classes, &vacated)?;
    let problem = problem(board, &classes, &kinds)?;
    let bins = pack::pack(&problem, input.report)?;

    // Taking from a class's groups in turn keeps each within its limit on every node.
    let mut queues: Vec<Vec<usize>> = classes.into_values().map(in_turn).collect();
    for bin in bins {
        let node = kinds.get_mut(bin.kind)?.1.pop()?;
        for class in bin.pods {
            let seat = queues.get_mut(class as usize)?.pop()?;
            layout
                .board
                .has_room(node, &layout.seats[seat].load)
                .then(|| layout.seat(seat, Some(node)))?;
        }
    }
    Some(())
}

fn in_turn(groups: Vec<Vec<usize>>) -> Vec<usize> {
    let mut seats: Vec<(usize, usize)> =
        groups.into_iter().flat_map(|members| members.into_iter().enumerate()).collect();
    seats.sort_by_key(|(turn, _)| *turn);
    seats.into_iter().map(|(_, seat)| seat).collect()
}

/// For each kind, the allowed sets that its nodes are in, and the nodes with the cheapest last.
type Kinds = Vec<(Vec<usize>, Vec<usize>)>;

fn kinds(
    board: &Board,
    allowed_sets: &BTreeMap<Vec<usize>, usize>,
    classes: &BTreeMap<ClassKey, Vec<Vec<usize>>>,
    vacated: &BTreeSet<usize>,
) -> Option<Kinds> {
    let mut memberships = vec![Vec::new(); board.site.len()];
    for (nodes, set) in allowed_sets {
        nodes.iter().for_each(|node| memberships[*node].push(*set));
    }
    let is_of_use = |node: &usize| {
        classes.keys().any(|class| {
            fits(&class.amounts, board.free(*node)) && memberships[*node].contains(&class.allowed)
        })
    };
    // Nodes that are paid for anyway each have other room left, so only some of them are offered.
    let (mut paid, unused): (Vec<usize>, Vec<usize>) =
        (0..board.site.len()).filter(is_of_use).partition(|node| board.hosted(*node) > 0);
    paid.sort_by_key(|node| !vacated.contains(node));
    paid.truncate(MOST_PARTLY_USED_KINDS);
    // Spot prices make every node a kind of its own. Prices that are close then count as one.
    [0, 58, 61].into_iter().find_map(|coarseness| {
        let mut kinds: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        for &node in paid.iter().chain(&unused) {
            let weight = board.opening_weight(node);
            let dropped_bits =
                (coarseness + u64::BITS - weight.leading_zeros()).saturating_sub(u64::BITS);
            kinds
                .entry((
                    board.free(node),
                    weight >> dropped_bits << dropped_bits,
                    &memberships[node],
                ))
                .or_default()
                .push(node);
        }
        kinds.values_mut().for_each(|nodes| {
            nodes.sort_by_key(|node| std::cmp::Reverse((board.site.weight(*node), *node)))
        });
        (kinds.len() <= MOST_KINDS)
            .then(|| kinds.into_iter().map(|((.., sets), nodes)| (sets.clone(), nodes)).collect())
    })
}

/// `None` if more resources are scarce than the packer has room for.
fn problem(
    board: &Board,
    classes: &BTreeMap<ClassKey, Vec<Vec<usize>>>,
    kinds: &Kinds,
) -> Option<Problem> {
    let rooms = || kinds.iter().map(|(_, nodes)| board.free(nodes[0]));
    let count = |groups: &Vec<Vec<usize>>| groups.iter().map(Vec::len).sum::<usize>();
    let mut units = Vec::new();
    for resource in 0..board.site.resources.len() {
        let total: i128 = classes
            .iter()
            .map(|(class, groups)| class.amounts[resource] * count(groups) as i128)
            .sum();
        if total > 0 && rooms().any(|room| room[resource] < total) {
            // Exact if the sizes' common divisor makes them small enough; else rounded to be safe.
            let divisor = classes
                .keys()
                .fold(0, |divisor, class| num_integer::gcd(divisor, class.amounts[resource]));
            let largest = rooms()
                .map(|room| room[resource])
                .chain(classes.keys().map(|class| class.amounts[resource]))
                .max()?;
            units.push((resource, divisor * (((largest / divisor) >> 30) + 1)));
        }
    }
    if units.len() > WIDTH {
        return None;
    }
    let vector = |amounts: &[i128], rounding: i128| {
        Vector(std::array::from_fn(|i| {
            units.get(i).map_or(0, |(resource, unit)| {
                ((amounts[*resource].max(0) + rounding * (unit - 1)) / unit) as i32
            })
        }))
    };
    let class = |(key, groups): (&ClassKey, &Vec<Vec<usize>>)| Class {
        size: vector(&key.amounts, 1),
        count: count(groups) as u32,
        per_node: key
            .limit
            .map_or(u32::MAX, |(limit, _)| limit.saturating_mul(groups.len() as u32)),
    };
    let kind = |(sets, nodes): &(Vec<usize>, Vec<usize>)| Kind {
        room: vector(board.free(nodes[0]), 0),
        price: board.opening_weight(nodes[nodes.len() / 2]),
        count: nodes.len() as u32,
        allows: classes.keys().map(|class| sets.contains(&class.allowed)).collect(),
    };
    Some(Problem {
        classes: classes.iter().map(class).collect(),
        kinds: kinds.iter().map(kind).collect(),
    })
}
