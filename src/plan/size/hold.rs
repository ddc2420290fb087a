//! A size that is held, for want of a metric or because the demand says so.

use std::collections::BTreeMap;

use super::task::{Setting, Task};
use crate::diagnostic::{Diagnostic, quoted_list};
use crate::fleet::MetricName;
use crate::plan::Demand;
use crate::render::Sizing;
use crate::solver::{Linear, Row, Variable};

/// How the warning about a metric without a value begins.
pub const NO_VALUE: &str = "no value for";

impl Task<'_> {
    /// Where a size that is held should be.
    fn aim(&self, setting: &Setting) -> Option<f64> {
        let toward =
            self.demand.toward.as_ref().filter(|_| !self.input.keeping_size.contains(self.name));
        toward.and_then(|sizes| sizes.get(&setting.binding.variable).copied()).or(setting.live)
    }

    pub(super) fn distance_from_aim(&mut self) -> Linear {
        let mut total = Linear::default();
        for setting in self.settings.clone() {
            let Some(aim) = self.aim(&setting) else { continue };
            let gap = Linear::from(self.instance.problem.add(Variable::AMOUNT));
            for sign in [1.0, -1.0] {
                self.instance.problem.require(Row::at_least(
                    gap.clone().plus(sign, &setting.variable.into()),
                    sign * aim,
                ));
            }
            // Under a budget, what must grow goes before what only waits to shrink.
            total.add(setting.weight() * if Some(aim) > setting.live { 100.0 } else { 1.0 }, &gap);
        }
        total
    }

    /// One warning for each cause.
    pub(super) fn missing_metrics(&self, sizing: &Sizing) -> Vec<Diagnostic> {
        const HELD: &str = "running workloads keep their size and new ones get the least allowed";
        let Demand { reading, toward, unusable, .. } = self.demand;
        let mut by_cause: BTreeMap<Option<String>, Vec<&MetricName>> = BTreeMap::new();
        for name in &self.instance.missing {
            let cause = reading
                .gaps
                .get(name)
                .map(|gap| if gap.metric == *name { gap.reason.clone() } else { gap.to_string() });
            // A size that waits has values, which it sets aside.
            if cause.is_some()
                || toward.is_none()
                || !reading.present.contains_key(name) && !reading.present.is_empty()
            {
                by_cause.entry(cause).or_default().push(name);
            }
        }
        let warning = |(cause, names): (Option<String>, Vec<&MetricName>)| {
            let (first, cause) =
                (names[0].as_str(), cause.map_or(String::new(), |cause| format!(": {cause}")));
            let declared = sizing.model.metrics().find(|it| it.name == first).map(|it| it.position);
            let defined = || {
                self.application
                    .metrics
                    .as_ref()
                    .and_then(|model| Some(&model[model.find(first)?].position))
            };
            let hint = if toward.is_some() {
                HELD.to_owned()
            } else {
                format!("{HELD}; pass `--metric {first}=VALUE`")
            };
            let warning = Diagnostic::warning(format!("{NO_VALUE} {}{cause}", quoted_list(&names)))
                .hint(hint);
            Diagnostic { position: declared.or_else(defined).cloned(), ..warning }
        };
        let unusable = unusable.iter().map(|mistake| Diagnostic {
            position: mistake.position.clone(),
            ..Diagnostic::warning(format!(
                "the metrics' values cannot be used: {}",
                mistake.message
            ))
            .hint(HELD)
        });
        by_cause.into_iter().map(warning).chain(unusable).collect()
    }

    /// Without metric values, nothing that runs is resized to fit.
    pub(super) fn may_adapt(&self) -> bool {
        let grows = |setting: &Setting| self.aim(setting) > setting.live;
        !self.holds
            || self.settings.iter().any(grows)
            || self.settings.iter().all(|setting| setting.live.is_none())
    }
}
