//! What follows from which metrics read which: their order, cycles, and dependence on variables.

use itertools::Itertools;

use crate::diagnostic::Diagnostic;
use crate::fleet::digest;
use crate::metric::{Grouping, MetricId, MetricModel, Source};

#[derive(Clone, Copy, PartialEq)]
enum Visit {
    Never,
    Open,
    Done,
}

/// Each after those that it reads. `reads` gives those, and `on_cycle` is told of each way back.
pub fn order(
    metrics: usize,
    reads: impl Fn(MetricId) -> Vec<MetricId>,
    mut on_cycle: impl FnMut(&[MetricId]),
) -> Vec<MetricId> {
    let (mut visits, mut order) = (vec![Visit::Never; metrics], Vec::new());
    let mut path: Vec<MetricId> = Vec::new();
    let mut unread: Vec<Vec<MetricId>> = vec![(0..metrics).rev().map(MetricId).collect()];
    while let Some(candidates) = unread.last_mut() {
        match candidates.pop() {
            Some(next) if visits[next.0] == Visit::Never => {
                visits[next.0] = Visit::Open;
                path.push(next);
                unread.push(reads(next));
            }
            Some(next) if visits[next.0] == Visit::Open => {
                on_cycle(&path[path.iter().position(|id| *id == next).unwrap_or(0)..]);
            }
            Some(_) => {}
            None => {
                unread.pop();
                order.extend(path.pop().inspect(|id| visits[id.0] = Visit::Done));
            }
        }
    }
    order
}

pub fn cycle(model: &MetricModel, members: &[MetricId]) -> Diagnostic {
    const MOST_NAMED: usize = 12;
    let first = &model[members[0]];
    let others = members[1..].iter().take(MOST_NAMED);
    let way = others
        .map(|id| format!("`{}` (line {}) → ", model[*id].name, model[*id].position.line))
        .join("");
    Diagnostic::error(format!("`{0}` depends on itself: `{0}` → {way}`{0}`", first.name))
        .at(&first.position)
        .hint("break the cycle")
}

pub fn finish(model: &mut MetricModel, problems: &mut Vec<Diagnostic>) {
    model.order = order(
        model.metrics.len(),
        |id| model[id].source.reads(),
        |it| problems.push(cycle(model, it)),
    );
    for id in model.order.clone() {
        let metric = &model[id];
        let (is_decided, definition) = match &metric.source {
            Source::Variable(name, _) => (true, name.clone()),
            Source::Formula(expression, grouping) => (
                model.is_decided(expression),
                format!("{} {grouping:?}", model.describe(expression)),
            ),
            Source::Aggregate { of, statistic, window, grouping } => {
                // Of one number that a plan sets for good, these are that number.
                let is_one = model[*of].source.grouping() == Grouping::GLOBAL
                    && !statistic.needs_whole_window();
                (model[*of].is_decided && is_one, format!("{statistic:?} {window:?} {grouping:?}"))
            }
            Source::Sensor(sensor) => (false, format!("{sensor:?} {:?}", metric.components)),
            other => (false, format!("{other:?}")),
        };
        let read = metric.source.reads().iter().map(|id| &model[*id].digest).join(" ");
        let all = format!(
            "{} {definition} {:?} {:?} {read}",
            metric.name, metric.template, metric.output
        );
        let metric = &mut model.metrics[id.0];
        (metric.is_decided, metric.digest) = (is_decided, digest(all.as_bytes()));
    }
}
