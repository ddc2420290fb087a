//! A change of size and its cause, in one line for people.

use itertools::Itertools;

use crate::ampl::MetricValues;
use crate::diagnostic::figure;
use crate::metric::{MetricModel, Reading, Slo, SloState};
use crate::plan::Dial;
use crate::render::Dimension;

const MOST_NAMED: usize = 4;

/// Such as "detector 3 to 5: queue 840, over 600". `None` if nothing changes.
pub fn describe_change<'a>(
    resized: impl Iterator<Item = &'a (Dial, f64)>,
    cause: &str,
) -> Option<String> {
    let mut workloads =
        resized.sorted_by_key(|(dial, _)| (&dial.address, dial.dimension)).collect_vec();
    workloads.retain(|(dial, _)| {
        dial.live.is_some() && (dial.restarts_pods || dial.dimension == Dimension::Replicas)
    });
    let of_workload = |changes: &[&(Dial, f64)]| {
        let mut parts = changes.iter().map(|(dial, new)| {
            let what = match dial.dimension {
                Dimension::Replicas => "",
                Dimension::Cpu => "cpu ",
                Dimension::Memory => "memory ",
                Dimension::Gpu => "gpu ",
            };
            let limit = if dial.is_limit { "limit " } else { "" };
            format!(
                "{what}{limit}{} to {}",
                dial.show(dial.live.unwrap_or_default()),
                dial.show(*new)
            )
        });
        format!("{} {}", changes[0].0.address.1.name, parts.join(", "))
    };
    let changes = workloads.chunk_by(|a, b| a.0.address == b.0.address).map(of_workload).join("; ");
    (!changes.is_empty())
        .then(|| if cause.is_empty() { changes } else { format!("{changes}: {cause}") })
}

/// What violates an SLO that bears on these dials: by reading one of their variables, or else by
/// measuring some of what the optimisation model reads.
pub(super) fn violation(model: &MetricModel, reading: &Reading, dials: &[&Dial]) -> Option<String> {
    let inputs = model.reached_from(model.inputs.values().copied().collect(), |_| true);
    let is_related = |slo: &Slo| {
        let read = model.reached_from(slo.violation.metrics(), |_| true);
        match model.is_decided(&slo.violation) {
            true => {
                dials.iter().any(|it| model.find(&it.variable).is_some_and(|id| read.contains(&id)))
            }
            false => !read.is_disjoint(&inputs),
        }
    };
    let violated =
        model.slos.iter().zip(&reading.slos).filter(|(_, it)| it.state == SloState::Violated);
    violated.filter(|(slo, _)| is_related(slo)).find_map(|(_, status)| status.detail.clone())
}

/// Such as "queue 840, was 480", for the values that differ from `others`; or else all of them.
pub(super) fn contrast(
    values: &MetricValues,
    word: &str,
    others: &MetricValues,
    higher_first: bool,
) -> String {
    let other =
        |name, value: &f64| others.get(name).filter(|other| figure(**other) != figure(*value));
    let has_changes = values.iter().any(|(name, value)| other(name, value).is_some());
    let ordered = values
        .iter()
        .sorted_by_key(|(name, value)| (Some(*value) > others.get(name)) != higher_first);
    let parts = ordered.filter_map(|(name, value)| match other(name, value) {
        Some(other) => Some(format!("{name} {}, {word} {}", figure(*value), figure(*other))),
        None => (!has_changes).then(|| format!("{name} {}", figure(*value))),
    });
    parts.take(MOST_NAMED).join("; ")
}
