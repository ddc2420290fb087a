//! Brings running pods to the nodes that their application's model has chosen.

use super::layout::{Layout, Seat, Start};
use super::need::Need;
use super::rules::Obstacle;
use crate::diagnostic::{Diagnostic, count};
use crate::plan::{Mode, Placement, PlanInput};

/// Moves each pod that is beyond its node's share, if it may move now.
pub fn follow(layout: &mut Layout, input: &PlanInput) {
    let has_shares = layout.seats.iter().any(|seat| seat.need.shares.is_some());
    let mut has_moved = has_shares && input.mode == Mode::Move;
    // One move may make the room for another.
    while std::mem::take(&mut has_moved) {
        let mut homes = layout.homes();
        let mut turns = vec![0; layout.seats.len()];
        for (index, turn) in turns.iter_mut().enumerate() {
            let seat = layout.seats[index].clone();
            let (Start::Running(pod), need) = (seat.start, seat.need) else { continue };
            let site = &layout.board.site;
            let Some(here) = homes.get_mut(&need.number).and_then(|home| home.get_mut(&pod.node))
            else {
                continue;
            };
            let is_due = seat.node == Some(pod.node)
                && need.beyond_share(site, pod.node, *here as usize) > 0
                && need.may_move
                && !pod.must_stay
                && !input.past.is_resting(&need.address, &site.node(pod.node).name);
            if is_due && send(layout, index, &seat) {
                (*here, *turn, has_moved) = (*here - 1, 1, true);
            }
        }
        layout.reorder(turns);
    }
}

/// The new pod must get along with the old one, but for the spread, which is judged without it.
fn send(layout: &mut Layout, index: usize, seat: &Seat) -> bool {
    let board = &layout.board;
    let suits_surge = |node: &usize| {
        board.has_room(*node, &seat.load)
            && board.obstacles(&seat.load.ties, *node).all(|obstacle| obstacle == Obstacle::Spread)
    };
    let candidates: Vec<usize> = seat.eligible().iter().copied().filter(suits_surge).collect();
    layout.seat(index, None);
    let target = candidates.into_iter().find(|node| layout.board.allows(&seat.load, *node));
    layout.seat(index, target.or(seat.node));
    target.is_some()
}

/// What the model says of nodes, such as a budget, holds only where its pods follow it.
pub fn warning(need: &Need, placement: &Placement, input: &PlanInput) -> Option<Diagnostic> {
    let (shares, name) = (need.shares.as_ref()?, &need.component);
    let beyond =
        |(node, pods): (_, u32)| pods.saturating_sub(shares.get(&node).copied().unwrap_or(0));
    let astray: u32 = placement.nodes().into_iter().map(beyond).sum();
    let (message, hint) = if astray > 0 {
        (
            format!(
                "`{name}` keeps {} where its model does not want it",
                count(astray as usize, "pod")
            ),
            "the model's budget and other limits on nodes may be exceeded until it can be moved",
        )
    } else if need.is_elastic && !input.settings.steer_elastic && need.replicas > 0 {
        (
            format!("the nodes that the model chose for `{name}` are not enforced"),
            "the cluster is elastic; set `steer_elastic` to pin pods there",
        )
    } else {
        return None;
    };
    Some(Diagnostic::warning(message).at(&need.position).hint(hint))
}
