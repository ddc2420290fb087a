//! The first line of a preview. It is made of counts and fixed words, so it is safe anywhere.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::effect::Effect;
use super::findings::Fault;
use super::nodes::CostChange;
use crate::diagnostic::{Diagnostic, count};
use crate::metric::SloState;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Unchanged,
    Fits,
    /// An application would be invalid, unplaced or refused.
    Held,
    Conflict,
    /// Planning ran past its limits.
    Stopped,
}

impl Verdict {
    pub fn passes(self) -> bool {
        matches!(self, Self::Unchanged | Self::Fits)
    }
}

pub fn of(effect: &Effect) -> (Verdict, String) {
    let findings = &effect.findings;
    let faults = [
        (Fault::Invalid, "invalid"),
        (Fault::Refused, "refused by a policy"),
        (Fault::Unplaced, "without room"),
    ];
    let faults = faults
        .map(|(fault, words)| (findings.held.values().filter(|it| **it == fault).count(), words));
    let faults = faults.iter().filter(|(held, _)| *held > 0);
    let faults =
        faults.map(|(held, words)| format!("{} {words}", count(*held, "application"))).join(", ");
    let violated =
        findings.slos.iter().filter(|slo| slo.status.state == SloState::Violated).count();
    let restarts = effect.restarts.iter().map(|it| it.pods as usize).sum();
    let counted = [
        (effect.diffs.len() - effect.deleted.len(), "object", "changed"),
        (effect.deleted.len(), "object", "deleted"),
        (restarts, "pod", "restarted"),
        (effect.moves.len(), "pod", "moved"),
        (violated, "new SLO", "violated"),
    ];
    let counted = counted.iter().filter(|(number, ..)| *number > 0);
    let counted =
        counted.map(|(number, noun, verb)| format!("{} {verb}", count(*number, noun))).join(", ");
    let counted = if counted.is_empty() { counted } else { format!(" {counted}.") };
    let cost = describe(&effect.cost);

    if !faults.is_empty() {
        let rest = if effect.changes_cluster() {
            format!(" The rest is applied, {cost}.")
        } else {
            " The cost stays the same.".to_owned()
        };
        (Verdict::Held, format!("Would be held: {faults}.{rest}"))
    } else if findings.problems.iter().any(Diagnostic::is_error) {
        (Verdict::Held, "Would be held: the repository is invalid.".to_owned())
    } else if effect.pods_without_room > 0 {
        let pods = count(effect.pods_without_room, "pod");
        let nodes = if effect.cost.is_estimate && effect.cost.monthly_change > 0.0 {
            "with"
        } else {
            "without"
        };
        (
            Verdict::Fits,
            format!(
                "Is applied, but has no room for {pods}: {cost}, {nodes} nodes for them.{counted}"
            ),
        )
    } else if findings.edits_unrendered {
        (
            Verdict::Fits,
            format!(
                "A changed chart is not previewed, as it needs a Secret. The rest fits, {cost}.{counted}"
            ),
        )
    } else if effect.changes_cluster() {
        (Verdict::Fits, format!("Fits, {cost}.{counted}"))
    } else if !findings.missing_metrics.is_empty() {
        (Verdict::Unchanged, format!("No effect while metrics have no value.{counted}"))
    } else if findings.edits_models {
        (Verdict::Unchanged, format!("No effect at these metric values.{counted}"))
    } else {
        (Verdict::Unchanged, "No effect on the cluster.".to_owned())
    }
}

fn describe(cost: &CostChange) -> String {
    let CostChange { monthly_before: before, monthly_after: after, monthly_change: change, .. } =
        cost;
    let about = if cost.is_estimate { "about " } else { "" };
    let known = match change {
        _ if !cost.is_priced => {
            return "at an unknown cost per month, as no node has a price".to_owned();
        }
        0.0 => format!("for {about}the same {after:.2} a month"),
        _ => {
            let direction = if *change > 0.0 { "more" } else { "less" };
            format!(
                "for {about}{:.2} a month {direction} ({before:.2} to {after:.2})",
                change.abs()
            )
        }
    };
    match cost.unpriced_nodes {
        0 => known,
        nodes => format!("{known}, not counting {} without a price", count(nodes, "node")),
    }
}
