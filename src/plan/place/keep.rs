//! The seats that a workload starts with: its running pods, and then the nodes it was promised.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::board::{Board, Load, adjust};
use super::layout::{Layout, Seat, Start};
use super::need::{Need, RunningPod};
use super::rules::Obstacle;
use super::ties::Check;
use crate::plan::{Mode, Past, PlanInput};

type Kept<'a> = (&'a RunningPod, Rc<Load>);

/// Seats the pods that stay, and frees the room of all others. Returns the seats still to fill.
pub fn keep_running<'a>(
    layout: &mut Layout<'a>,
    need: &'a Need,
    input: &PlanInput,
) -> Vec<Seat<'a>> {
    let first = need.workload.first_ordinal;
    let mut ordinals: BTreeSet<u32> = need.workload.ordinals(need.replicas).collect();
    let mut kept: Vec<Kept> = Vec::new();
    let mut covered = BTreeSet::new();
    need.running.iter().for_each(|pod| layout.board.remove(pod.node, &pod.load));
    for pod in need.running.iter().filter(|_| need.keeps_pods) {
        // From here on it counts with the labels and rules that its workload now has.
        let load = Rc::new(Load { amounts: pod.load.amounts.clone(), ..Load::clone(&need.load) });
        let stays = layout.board.site.node(pod.node).ready
            && !(input.mode == Mode::Repack && need.may_move && !pod.must_stay)
            // A new quota changes the template and so replaces the pod. New shares only move it.
            && (need.shares.is_some() || layout
                .board
                .obstacles(&load.ties, pod.node)
                .all(|obstacle| obstacle != Obstacle::Quota))
            && (!load.is_daemon
                || need.eligible.binary_search(&pod.node).is_ok() && covered.insert(pod.node))
            && (first.is_none() || pod.ordinal.is_some_and(|ordinal| ordinals.remove(&ordinal)));
        if stays {
            layout.board.add(pod.node, &load);
            kept.push((pod, load));
        }
    }
    let kept = without_surplus(&mut layout.board, need, kept, input.settings.spread);
    let missing = need.replicas as usize - kept.len();
    let seats = kept.into_iter().map(|(pod, load)| Seat {
        need,
        ordinal: pod.ordinal,
        load,
        start: Start::Running(pod),
        node: Some(pod.node),
    });
    layout.seats.extend(seats);
    (0..missing)
        .map(|_| Seat {
            need,
            ordinal: ordinals.pop_first(),
            load: Rc::clone(&need.load),
            start: Start::New,
            node: None,
        })
        .collect()
}

/// On a scale-down, pods go from the fullest domains first, and then from where that saves most.
fn without_surplus<'a>(
    board: &mut Board,
    need: &Need,
    mut kept: Vec<Kept<'a>>,
    spread: bool,
) -> Vec<Kept<'a>> {
    let surplus = kept.len().saturating_sub(need.replicas as usize);
    let mut homes: BTreeMap<usize, Vec<Kept>> = BTreeMap::new();
    kept.sort_by_key(|(pod, _)| !pod.must_stay);
    kept.into_iter().for_each(|seat| homes.entry(seat.0.node).or_default().push(seat));
    for _ in 0..surplus {
        let urge = |(node, pods): (&usize, &Vec<Kept>)| {
            let crowding = need.load.ties.checks.iter().filter_map(|check| match check {
                Check::Even { tally, .. } => board.count(*tally, *node),
                _ => None,
            });
            let stays_spread = !spread || need.replicas < 2 || homes.len() != 2 || pods.len() > 1;
            let saving = board.site.weight(*node) / u64::from(board.hosted(*node).max(1));
            (
                need.beyond_share(&board.site, *node, pods.len()) > 0,
                pods.last().is_some_and(|(pod, _)| !pod.must_stay),
                crowding.sum::<u32>(),
                stays_spread,
                saving,
                *node,
            )
        };
        let Some((.., node)) = homes.iter().map(urge).max() else { break };
        let mut pods = homes.remove(&node).unwrap_or_default();
        pods.pop().into_iter().for_each(|(_, load)| board.remove(node, &load));
        homes.extend((!pods.is_empty()).then_some((node, pods)));
    }
    homes.into_values().flatten().collect()
}

/// Moves seats from `open` to the layout, on the nodes of the last plan that have no pod for it yet.
pub fn keep_promises<'a>(
    layout: &mut Layout<'a>,
    need: &'a Need,
    kept: &BTreeMap<usize, u32>,
    open: &mut Vec<Seat<'a>>,
    past: &Past,
) {
    let promise = past
        .promises
        .get(&need.address)
        .filter(|promise| promise.requests == need.workload.shape.requests && !need.load.is_daemon);
    let mut kept = kept.clone();
    for (name, ordinal) in promise.iter().flat_map(|promise| &promise.seats) {
        let Some(node) = layout.board.site.number_of(&need.address.0, name) else { continue };
        if ordinal.is_none() && kept.contains_key(&node) {
            adjust(&mut kept, node, -1);
        } else if let Some(index) = open.iter().position(|seat| {
            seat.ordinal == *ordinal && seat.eligible().binary_search(&node).is_ok()
        }) && layout.board.allows(&need.load, node)
        {
            layout.board.add(node, &need.load);
            layout.seats.push(Seat {
                start: Start::Promised,
                node: Some(node),
                ..open.remove(index)
            });
        }
    }
}
