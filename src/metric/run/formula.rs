//! Evaluates a formula for each group, from the latest values of the metrics that it reads.

use std::collections::{BTreeMap, BTreeSet};

use super::stream::{Stream, Yield};
use crate::metric::{Expression, Grouping, Labels, MetricId, MetricModel};

/// One metric, as the groups of a formula see it.
struct Input {
    id: MetricId,
    shared: Grouping,
    /// `None` where several series fall into one group.
    values: BTreeMap<Labels, Option<(f64, bool)>>,
}

pub fn several_series(name: &impl std::fmt::Display) -> String {
    format!(
        "`{name}` has several series; make one number of them, as with `add({name})` or `mean({name})`"
    )
}

pub fn evaluate(
    model: &MetricModel,
    streams: &[Stream],
    expression: &Expression,
    grouping: &Grouping,
) -> Yield {
    let mut groups = BTreeSet::new();
    let mut inputs = Vec::new();
    for id in expression.metrics() {
        let own = model[id].source.grouping();
        let (shared, mut values) = (own.shared_with(grouping), BTreeMap::new());
        for (labels, value) in &streams[id.0].series {
            values.entry(labels.group(&shared)).and_modify(|it| *it = None).or_insert(Some(*value));
        }
        if own.is_as_fine_as(grouping) {
            groups.extend(values.keys().cloned());
        }
        inputs.push(Input { id, shared, values });
    }
    if groups.is_empty() {
        groups.insert(Labels::default());
    }
    let mut outcome = Yield { values: Vec::new(), live: BTreeSet::new(), flaw: None };
    for group in groups {
        match in_group(model, expression, &inputs, &group) {
            Ok((value, is_fresh)) => {
                outcome.values.extend(is_fresh.then(|| (group.clone(), value)));
                outcome.live.insert(group);
            }
            Err(flaw) => _ = outcome.flaw.get_or_insert(flaw),
        }
    }
    outcome
}

/// Also says whether anything that went into it is new.
fn in_group(
    model: &MetricModel,
    expression: &Expression,
    inputs: &[Input],
    group: &Labels,
) -> Result<(f64, bool), String> {
    let (mut values, mut is_fresh) = (BTreeMap::new(), inputs.is_empty());
    for Input { id, shared, values: known } in inputs {
        let (value, is_new) = match known.get(&group.group(shared)) {
            Some(Some(found)) => *found,
            Some(None) => return Err(several_series(&model[*id].name)),
            None => {
                return Err(format!(
                    "`{}` has no series for a group that another metric has",
                    model[*id].name
                ));
            }
        };
        values.insert(*id, value);
        is_fresh |= is_new;
    }
    match expression.evaluate(&|id| values.get(&id).copied().unwrap_or(f64::NAN)) {
        value if value.is_nan() => Err("its formula is undefined, as for 0 / 0".to_owned()),
        value => Ok((value, is_fresh)),
    }
}
