//! Whether a rolling update to another size can finish, in the room that there is meanwhile.

use super::board::{Board, Load};
use super::layout::Layout;
use super::need::Need;
use super::site::times_within;
use crate::fleet::AppName;

impl Need {
    /// Whether pods of an earlier size still run, which the cluster is replacing.
    pub fn is_rolling(&self) -> bool {
        self.keeps_pods && self.running.iter().any(|pod| pod.load.amounts != self.load.amounts)
    }

    fn is_resized(&self) -> bool {
        !self.keeps_pods && self.running.iter().any(|pod| pod.load.amounts != self.load.amounts)
    }
}

/// Each workload is judged by itself, beside the others as they will be.
pub fn would_stall(layout: &Layout, application: &AppName) -> bool {
    let mut needs: Vec<&Need> = layout.seats.iter().map(|seat| seat.need).collect();
    needs.retain(|need| need.application == *application && !need.is_elastic && need.is_resized());
    needs.sort_by_key(|need| need.number);
    needs.dedup_by_key(|need| need.number);
    needs.into_iter().any(|need| {
        let mut board = layout.board.clone();
        for seat in layout.seats.iter().filter(|seat| seat.need.number == need.number) {
            seat.node.into_iter().for_each(|node| board.remove(node, &seat.load));
        }
        need.workload.unavailable(need.replicas).is_some_and(|spare| stalls(board, need, spare))
    })
}

/// Plays the update through. `spare` pods may be missing at a time.
fn stalls(mut board: Board, need: &Need, spare: u32) -> bool {
    let wanted = need.replicas as usize;
    let roomiest = |board: &Board, load: &Load| {
        let nodes = need.eligible.iter().copied().filter(|node| board.has_room(*node, load));
        nodes.max_by_key(|node| times_within(&load.amounts, board.free(*node)))
    };
    let mut old: Vec<(usize, &Load)> =
        need.running.iter().take(wanted).map(|pod| (pod.node, &*pod.load)).collect();
    old.iter().for_each(|(node, load)| board.add(*node, load));
    // A Deployment first scales its old pods to the new count. The scheduler spreads those.
    while let Some(&(_, load)) = old.first().filter(|_| old.len() < wanted)
        && let Some(node) = roomiest(&board, load)
    {
        board.add(node, load);
        old.push((node, load));
    }
    let mut new = 0;
    while new < wanted {
        if let Some(node) = need.eligible.iter().find(|node| board.has_room(**node, &need.load)) {
            board.add(*node, &need.load);
            new += 1;
        } else if old.len() + new + spare as usize > wanted
            && let Some((node, load)) = old.pop()
        {
            board.remove(node, load);
        } else {
            return true;
        }
    }
    false
}
