//! Whether an SLO is violated, and for how long it has been.
//!
//! A comparison holds if it does for any series. One without a value is unknown, and so is
//! whatever hangs on it.

use std::collections::VecDeque;
use std::fmt;
use std::time::Duration;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::Engine;
use crate::diagnostic::figure;
use crate::fleet::{ComponentName, Moment};
use crate::metric::{Comparison, Expression, INSTANCE, Labels, MetricId, Operation, Slo};

/// An SLO flaps if so many violations began within this time.
const FLAPPING: (usize, Duration) = (3, Duration::from_mins(10));

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SloState {
    Met,
    Violated,
    #[default]
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SloStatus {
    pub name: String,
    pub violated_when: String,
    pub state: SloState,
    /// What violates it, or why that is not known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// It is met, and would not be under the forecast.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub expected: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub flapping: bool,
    /// Only a reconciler knows these two.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub violated_seconds: Option<u64>,
    #[serde(skip)]
    pub components: Vec<ComponentName>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SloClock {
    violated_for: Duration,
    state: SloState,
    since: Option<Moment>,
    onsets: VecDeque<Moment>,
    /// Not kept, as nothing is known of the time between two runs.
    #[serde(skip)]
    last_seen: Option<Moment>,
}

/// For a condition and for its opposite: whether it holds, with the comparison that shows it.
type Findings = [Finding; 2];

#[derive(Clone, PartialEq, PartialOrd, Eq, Ord)]
enum Finding {
    No,
    Unknown(String),
    Yes(String),
}

impl Engine {
    pub fn judge(&self, slo: &Slo) -> SloStatus {
        let [violation, _] = self.findings(&slo.violation);
        let (state, detail) = match violation {
            Finding::No => (SloState::Met, None),
            Finding::Unknown(why) => (SloState::Unknown, Some(why)),
            Finding::Yes(evidence) => (SloState::Violated, Some(evidence)),
        };
        let (name, components) = (slo.name.clone(), slo.components.clone());
        SloStatus {
            name,
            violated_when: self.model.describe(&slo.violation),
            state,
            detail,
            components,
            ..SloStatus::default()
        }
    }

    fn findings(&self, condition: &Expression) -> Findings {
        let opposite = |[holds, fails]: Findings| [fails, holds];
        let any = |parts: Vec<Findings>| {
            let (holding, failing): (Vec<_>, Vec<_>) =
                parts.into_iter().map(<(_, _)>::from).unzip();
            [holding.into_iter().max(), failing.into_iter().min()]
                .map(|it| it.unwrap_or(Finding::No))
        };
        let all = |parts: Vec<Findings>| opposite(any(parts.into_iter().map(opposite).collect()));
        let Expression::Apply(operation, parts) = condition else {
            return [Finding::No, Finding::Yes(String::new())];
        };
        let of_parts = || parts.iter().map(|part| self.findings(part)).collect_vec();
        match (operation, &parts[..]) {
            (Operation::Compare(comparison), [left, right]) => [*comparison, comparison.negated()]
                .map(|it| self.compare(condition, it, [left, right])),
            (Operation::Not, _) => opposite(all(of_parts())),
            (Operation::If, [condition, then, otherwise]) => {
                let condition = self.findings(condition);
                let otherwise = all(vec![opposite(condition.clone()), self.findings(otherwise)]);
                any(vec![all(vec![condition, self.findings(then)]), otherwise])
            }
            (Operation::And, _) => all(of_parts()),
            _ => any(of_parts()),
        }
    }

    fn compare(
        &self,
        whole: &Expression,
        comparison: Comparison,
        sides: [&Expression; 2],
    ) -> Finding {
        let metrics = whole.metrics();
        if let Some(gap) = metrics.iter().find_map(|id| self.streams[id.0].gap.as_ref()) {
            return Finding::Unknown(format!("no value for {gap}"));
        }
        let (alone, mut finding) = (Labels::default(), Finding::No);
        let widest =
            metrics.iter().map(|id| &self.streams[id.0].series).max_by_key(|series| series.len());
        for labels in widest
            .into_iter()
            .flat_map(|series| series.keys())
            .chain(widest.is_none().then_some(&alone))
        {
            let [left, right] = sides.map(|side| side.evaluate(&|id| self.beside(id, labels)));
            if left.is_nan() || right.is_nan() {
                finding = Finding::Unknown(
                    "it is undefined, or its metrics' series do not match".to_owned(),
                );
            } else if comparison.holds(left, right) {
                let is_reversed = matches!(sides[0], Expression::Number(_));
                let (subject, value, limit) =
                    if is_reversed { (sides[1], right, left) } else { (sides[0], left, right) };
                let place =
                    labels.get(INSTANCE).filter(|_| widest.is_some_and(|series| series.len() > 1));
                return Finding::Yes(format!(
                    "{} {}{}, {} {}",
                    self.model.describe(subject),
                    figure(value),
                    place.map_or(String::new(), |instance| format!(" on {instance}")),
                    comparison.words()[usize::from(is_reversed)],
                    figure(limit)
                ));
            }
        }
        finding
    }

    /// The metric's only series, or else the one that goes with these labels.
    fn beside(&self, id: MetricId, labels: &Labels) -> f64 {
        let series = &self.streams[id.0].series;
        let found = series.values().exactly_one().ok();
        let found = found.or_else(|| series.get(&labels.group(self.model[id].source.grouping())));
        found.map_or(f64::NAN, |(value, _)| *value)
    }
}

impl SloClock {
    pub fn tick(&mut self, now: Moment, state: SloState) {
        if let Some(last) = self.last_seen.replace(now).filter(|_| self.state == SloState::Violated)
        {
            self.violated_for += now.since(last);
        }
        if state != self.state || self.since.is_none() {
            (self.state, self.since) = (state, Some(now));
            self.onsets.extend((state == SloState::Violated).then_some(now));
        }
        self.onsets.retain(|onset| now.since(*onset) < FLAPPING.1);
    }

    pub fn complete(&self, status: SloStatus) -> SloStatus {
        SloStatus {
            flapping: self.onsets.len() >= FLAPPING.0,
            since: self.since.map(|since| since.to_string()),
            violated_seconds: Some(self.violated_for.as_secs()),
            ..status
        }
    }
}

impl SloStatus {
    pub fn time_in_violation(&self) -> String {
        humantime::format_duration(Duration::from_secs(self.violated_seconds.unwrap_or(0)))
            .to_string()
    }

    /// Such as "violated: lag 240, over 200".
    pub fn verdict(&self) -> String {
        let mut verdict = self.state.to_string();
        verdict.extend(self.expected.then_some(", but not under the forecast"));
        verdict.extend(self.flapping.then_some(", and flapping"));
        verdict.extend(self.detail.iter().map(|detail| format!(": {detail}")));
        verdict
    }
}

impl fmt::Display for SloState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Met => "met",
            Self::Violated => "violated",
            Self::Unknown => "unknown",
        })
    }
}
