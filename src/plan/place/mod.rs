//! Places the pods of all applications together, by best fit.
//!
//! An application is placed whole or not at all. One that is refused keeps the room of its running
//! pods, so it neither displaces another nor is displaced.

mod board;
mod bound;
mod fit;
mod need;
mod rules;
mod shortfall;

use std::collections::BTreeMap;

use self::board::Board;
use self::fit::{Assignment, Fitted};
use self::need::{Need, Request};
use super::{ApplicationPlan, Cost, Placement, PlanInput, Refusal};
use crate::diagnostic::{Diagnostic, count};
use crate::fleet::AppName;

/// How often everything is placed afresh to make room for one more application.
const MOST_REPACKINGS: usize = 16;

pub fn place(input: &PlanInput, applications: &mut BTreeMap<AppName, ApplicationPlan>) -> Cost {
    let (start, mut requests) = need::gather(input, applications);
    // Who comes first where room is short: what runs and asks for no more, what runs, what is new.
    requests.sort_by_key(|request| {
        (request.needs.iter().any(|need| need.asks_for_more), request.is_new())
    });

    let mut refusals = Vec::new();
    let mut candidates = Vec::new();
    for request in &requests {
        match request.needs.iter().find_map(|need| shortfall::prove(&start, need)) {
            Some(problem) => refusals.push((request, true, problem)),
            None => candidates.push(request),
        }
    }
    let mut fitted = fit::fit(&start, &candidates, input.spread).unwrap_or_else(|_| {
        admit_in_turn(&start, &candidates, input.spread, |request, problem| {
            refusals.push((request, false, problem))
        })
    });
    if input.spread {
        fitted.spread_what_remains();
    }

    for (request, proven, problem) in refusals {
        if let Some(plan) = applications.get_mut(&request.application) {
            plan.refuse(Refusal::Unplaced { proven }, problem);
        }
    }
    fitted.assignments.sort_by_key(|assignment| assignment.need.order);
    for assignment in &fitted.assignments {
        if let Some(plan) = applications.get_mut(&assignment.need.application) {
            plan.placements.push(placement(&fitted.board, assignment));
            plan.problems.extend(pending_warning(assignment));
        }
    }
    bound::cost(&fitted)
}

/// For when not everything fits: takes each application that still does.
fn admit_in_turn<'a>(
    start: &Board<'a>,
    candidates: &[&'a Request],
    spread: bool,
    mut refuse: impl FnMut(&'a Request, Diagnostic),
) -> Fitted<'a> {
    let mut fitted = Fitted { board: start.clone(), assignments: Vec::new() };
    let mut admitted = Vec::new();
    let mut repackings = 0..MOST_REPACKINGS;
    for &request in candidates {
        admitted.push(request);
        match fit::fit(&fitted.board, &[request], spread) {
            Ok(more) => {
                fitted.board = more.board;
                fitted.assignments.extend(more.assignments);
            }
            Err(problem) => {
                match repackings.next().and_then(|_| fit::fit(start, &admitted, spread).ok()) {
                    Some(repacked) => fitted = repacked,
                    None => {
                        admitted.pop();
                        refuse(request, *problem);
                    }
                }
            }
        }
    }
    fitted
}

fn placement(board: &Board, assignment: &Assignment) -> Placement {
    let named = |counts: &BTreeMap<usize, u32>| {
        counts.iter().map(|(node, count)| (board.node(*node).name.clone(), *count)).collect()
    };
    let (cluster, workload) = assignment.need.address.clone();
    Placement {
        component: assignment.need.component.clone(),
        cluster,
        workload,
        replicas: assignment.nodes.values().sum::<u32>() + assignment.pending,
        nodes: named(&assignment.nodes),
        kept: named(&assignment.kept),
        pending: assignment.pending,
    }
}

fn pending_warning(Assignment { need, pending, .. }: &Assignment) -> Option<Diagnostic> {
    let Need { component, position, .. } = need;
    (*pending > 0).then(|| {
        Diagnostic::warning(format!(
            "there is no room for {} of `{component}`",
            count(*pending as usize, "pod")
        ))
        .at(position)
        .hint("it is applied all the same, and those pods wait for room")
    })
}
