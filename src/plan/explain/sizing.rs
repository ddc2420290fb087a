//! What keeps each variable of a model from being smaller.

use std::collections::BTreeSet;

use crate::ampl::MetricValues;
use crate::diagnostic::quoted_list;
use crate::fleet::ComponentName;
use crate::plan::ApplicationPlan;
use crate::render::{Dimension, Sizing};

pub fn reasons(
    sizing: &Sizing,
    sized: &ApplicationPlan,
    component: &ComponentName,
    metrics: &MetricValues,
) -> Vec<String> {
    let instance = sizing.model.instantiate(metrics, &mut Vec::new());
    let values: Option<Vec<f64>> = instance
        .variables
        .iter()
        .map(|variable| sized.variables.get(&variable.name)?.as_f64())
        .collect();
    let reasons = sizing
        .bindings
        .iter()
        .filter(|binding| binding.component == *component)
        .filter_map(|binding| {
            let (variable, mut lower) =
                (instance.variables.get(binding.variable.0)?, values.clone()?);
            let value = *lower.get(binding.variable.0)?;
            lower[binding.variable.0] -=
                if binding.dimension == Dimension::Cpu { 0.001 } else { 1.0 };
            let broken = instance.constraints.iter().filter(|row| {
                !(row.item.lower - 1e-7..=row.item.upper + 1e-7)
                    .contains(&row.item.expression.evaluate(&lower))
            });
            let broken: BTreeSet<&str> = broken.map(|row| row.name.as_str()).collect();
            let why = if !broken.is_empty() {
                format!("less would break {}", quoted_list(broken))
            } else if lower[binding.variable.0] < variable.item.lower {
                "that is its lower bound".to_owned()
            } else if !instance.missing.is_empty() {
                format!("it stays as it runs while {} has no value", quoted_list(&instance.missing))
            } else {
                format!(
                    "less would be worse for {}",
                    quoted_list(instance.objectives.iter().map(|objective| &objective.name))
                )
            };
            Some(format!("{} is {value}: {why}", variable.name))
        });
    reasons.collect()
}
