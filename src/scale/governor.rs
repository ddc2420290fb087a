//! Paces one application: it grows at once, shrinks late, and restarts its pods seldom.
//!
//! Each reading, and its forecast, is a wish for a size. Each component gets the largest that was
//! wished for within the stabilisation window. Until there have been sound values for a whole
//! window, what runs counts as such a wish too, so neither a restart nor a gap scales anything down.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::capacity::{Gauge, is_short};
use super::decision::{contrast, violation};
use crate::ampl::MetricValues;
use crate::diagnostic::Diagnostic;
use crate::fleet::{Address, Moment, digest};
use crate::metric::{Engine, MetricModel, Reading, SloState};
use crate::plan::{Advice, Demand, Dial, Sizes};
use crate::render::{Application, Dimension};
use crate::repo::ScalingSettings;

const BETWEEN_RESTARTS: Duration = Duration::from_hours(1);
const USUAL_STARTUP: Duration = Duration::from_mins(1);
/// Pods that take longer are stuck, and say nothing about the next ones.
const LONGEST_STARTUP: Duration = Duration::from_mins(15);
const STARTUPS_KEPT: usize = 5;

/// Solves the model for a demand. The error is a mistake that the values lead to, if any.
pub type Adviser<'a> = dyn FnMut(&Demand) -> Result<Advice, Option<Diagnostic>> + 'a;

pub struct Circumstances<'a> {
    pub now: Moment,
    pub application: &'a Application,
    pub dials: &'a [Dial],
    /// The workloads that are replacing their pods.
    pub rolling: &'a BTreeSet<Address>,
    pub settings: &'a ScalingSettings,
    /// The values of `--metric`.
    pub given: &'a MetricValues,
}

/// What is serialised outlasts a restart.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Governor {
    /// When each workload's pods were last restarted for a new size.
    restarted: BTreeMap<String, Moment>,
    /// Of the model that was last applied.
    applied_model: Option<String>,
    applied_values: MetricValues,
    startups: VecDeque<Duration>,
    /// What was measured when the size of the last demand was wished for.
    #[serde(skip)]
    basis: MetricValues,
    #[serde(skip)]
    growing_since: Option<Moment>,
    #[serde(skip)]
    sound_since: Option<Moment>,
    /// The oldest first.
    #[serde(skip)]
    wishes: Vec<Wish>,
    /// The model and the restraints that the wishes were made under.
    #[serde(skip)]
    terms: (String, Sizes, Sizes),
}

#[derive(Clone, Debug)]
struct Wish {
    values: MetricValues,
    /// The same, unless those are a forecast.
    measured: MetricValues,
    advice: Advice,
    /// When it was last the present one. `None` while it is.
    until: Option<Moment>,
}

impl Governor {
    /// Also gives the size that the demand should lead to. Asking twice changes nothing.
    pub fn demand(
        &mut self,
        at: &Circumstances,
        reading: Reading,
        advise: &mut Adviser,
    ) -> (Demand, Advice) {
        let running: Sizes =
            at.dials.iter().filter_map(|it| Some((it.variable.clone(), it.live?))).collect();
        let with_given = |values: &MetricValues| {
            at.given.clone().into_iter().chain(values.clone()).collect::<MetricValues>()
        };
        let mut demand = Demand { values: with_given(&reading.present), ..self.restraints(at) };
        let candidates = [Some(&reading.present), reading.expected.as_ref()]
            .into_iter()
            .flatten()
            .map(with_given)
            .collect();
        let outcome = match reading.gaps.is_empty() {
            true => self.wish(at, &demand, candidates, advise),
            false => Err(None),
        };
        if let Err(mistake) = outcome {
            (self.wishes, self.sound_since) = (Vec::new(), None);
            // Values that leave no size at all go to the planner, which says why.
            if mistake.is_some() || !reading.gaps.is_empty() {
                demand.toward =
                    Some(running.clone()).filter(|it| !it.is_empty() || mistake.is_some());
            }
            if mistake.is_some() {
                demand.values.clear();
            }
            let cause = contrast(&reading.present, "was", &self.applied_values);
            return (
                Demand { reading, cause, unusable: mistake, ..demand },
                Advice { sizes: running, is_overloaded: false },
            );
        }

        let since = self.sound_since.filter(|_| reading.doubt.is_none());
        let is_settling = since.is_none_or(|since| at.now.since(since) < at.settings.stabilisation);
        self.sound_since = since.or(reading.doubt.is_none().then_some(at.now));
        if self.is_remedy(at, &reading, &running) {
            self.wishes.retain(|wish| wish.until.is_none());
        }
        let sizes = self.largest(at.dials, &running, is_settling);
        let granted = self.wishes.iter().rfind(|wish| wish.advice.sizes == sizes);
        self.basis = granted.map_or(&demand.values, |wish| &wish.measured).clone();
        let is_overloaded = granted.is_some_and(|wish| wish.advice.is_overloaded);
        let grows = is_short(at.dials, &running, &sizes);
        let violation = at
            .application
            .metrics
            .as_ref()
            .filter(|_| grows)
            .and_then(|model| violation(model, &reading));
        demand.cause = violation.unwrap_or_else(|| match granted {
            Some(Wish { values, measured, .. }) if values != measured => {
                contrast(measured, "expected", values)
            }
            _ => contrast(&self.basis, "was", &self.applied_values),
        });
        demand.delay =
            granted.is_none_or(|wish| wish.until.is_some()).then(|| match &reading.doubt {
                Some(doubt) => format!("it does not shrink while a value may be too low: {doubt}"),
                None => format!(
                    "it shrinks once less has been enough for {}",
                    humantime::format_duration(at.settings.stabilisation)
                ),
            });
        match granted {
            Some(wish) => demand.values = wish.values.clone(),
            None => (demand.values, demand.toward) = (MetricValues::new(), Some(sizes.clone())),
        }
        (Demand { reading, ..demand }, Advice { sizes, is_overloaded })
    }

    /// Is told what each pass has changed, and of the `application` if its model's answer now runs.
    pub fn note_applied(
        &mut self,
        now: Moment,
        application: Option<&Application>,
        resized: &[(Dial, f64)],
    ) {
        self.applied_model = application.map(model_digest).or(self.applied_model.take());
        self.restarted.retain(|_, time| now.since(*time) < BETWEEN_RESTARTS);
        for (dial, value) in resized {
            if dial.dimension != Dimension::Replicas {
                self.restarted.insert(dial.address.1.to_string(), now);
            } else if Some(*value) > dial.live {
                self.growing_since = Some(now);
            }
        }
        if !resized.is_empty() || self.applied_values.is_empty() {
            self.applied_values = self.basis.clone();
        }
    }

    /// Is told when all pods are ready, and so learns how long that takes.
    pub fn note_ready(&mut self, now: Moment) {
        let took = self.growing_since.take().map(|since| now.since(since));
        self.startups.extend(took.filter(|took| *took <= LONGEST_STARTUP));
        self.startups.drain(..self.startups.len().saturating_sub(STARTUPS_KEPT));
    }

    /// From now until pods are ready that the next sample asks for.
    pub fn lead(&self, settings: &ScalingSettings) -> Duration {
        self.startup(settings) + settings.sample_interval
    }

    /// What the model makes of the present values, if it can use them.
    pub fn present_wish(&self) -> Option<&Advice> {
        self.wishes.last().map(|wish| &wish.advice)
    }

    pub fn startup(&self, settings: &ScalingSettings) -> Duration {
        let measured = self.startups.iter().sorted().nth(self.startups.len() / 2).copied();
        settings.startup.or(measured).unwrap_or(USUAL_STARTUP)
    }

    fn restraints(&self, at: &Circumstances) -> Demand {
        let mut demand = Demand::default();
        // A commit that changes the model is no metric, and need not wait.
        let is_edited =
            self.applied_model.as_ref().is_some_and(|it| *it != model_digest(at.application));
        for dial in at.dials.iter().filter(|dial| dial.dimension != Dimension::Replicas) {
            let is_empty = |count: &Dial| {
                count.address == dial.address
                    && count.dimension == Dimension::Replicas
                    && count.live == Some(0.0)
            };
            let Some(live) = dial.live else { continue };
            let last = self.restarted.get(&dial.address.1.to_string());
            let must_wait = at.rolling.contains(&dial.address)
                || last.is_some_and(|time| at.now.since(*time) < BETWEEN_RESTARTS);
            if must_wait && !is_edited && !at.dials.iter().any(is_empty) {
                demand.fixed.insert(dial.variable.clone(), live);
            } else if dial.moves_memory_limit && !at.settings.lower_memory_limits {
                demand.at_least.insert(dial.variable.clone(), live);
            }
        }
        demand
    }

    /// The first candidate is the present values. An error is about those.
    fn wish(
        &mut self,
        at: &Circumstances,
        restraints: &Demand,
        candidates: Vec<MetricValues>,
        advise: &mut Adviser,
    ) -> Result<(), Option<Diagnostic>> {
        let mut advise = |values: &MetricValues| {
            advise(&Demand { values: values.clone(), ..restraints.clone() })
        };
        let terms =
            (model_digest(at.application), restraints.fixed.clone(), restraints.at_least.clone());
        if std::mem::replace(&mut self.terms, terms) != self.terms {
            self.wishes
                .retain_mut(|wish| advise(&wish.values).map(|advice| wish.advice = advice).is_ok());
        }
        self.wishes.iter_mut().for_each(|wish| _ = wish.until.get_or_insert(at.now));
        let measured = candidates.first().cloned().unwrap_or_default();
        // The present values go last, so that they are the ones on record when a forecast adds nothing.
        for (index, values) in candidates.into_iter().enumerate().rev() {
            let known = self
                .wishes
                .iter()
                .find(|wish| wish.values == values)
                .map(|wish| wish.advice.clone());
            match known.map_or_else(|| advise(&values), Ok) {
                Ok(advice) => {
                    self.wishes.retain(|wish| wish.advice.sizes != advice.sizes);
                    self.wishes.push(Wish {
                        values,
                        measured: measured.clone(),
                        advice,
                        until: None,
                    });
                }
                Err(mistake) if index == 0 => return Err(mistake),
                Err(_) => {}
            }
        }
        self.wishes.retain(|wish| {
            wish.until.is_none_or(|until| at.now.since(until) < at.settings.stabilisation)
        });
        Ok(())
    }

    fn largest(&self, dials: &[Dial], running: &Sizes, is_settling: bool) -> Sizes {
        let mut sizes = self.present_wish().map(|advice| advice.sizes.clone()).unwrap_or_default();
        let mut kept = sizes.clone();
        kept.extend(running.clone());
        for gauge in Gauge::all(dials) {
            let wished = self
                .wishes
                .iter()
                .map(|wish| &wish.advice.sizes)
                .chain(is_settling.then_some(&kept));
            // Between sizes that are as large, what runs stays.
            let order = |a: &&Sizes, b: &&Sizes| {
                gauge.compare(a, b).then(gauge.is_same(a, running).cmp(&gauge.is_same(b, running)))
            };
            wished.max_by(order).into_iter().for_each(|largest| gauge.copy(largest, &mut sizes));
            let present = self.wishes.iter().filter(|wish| wish.until.is_none());
            present.for_each(|wish| gauge.raise_memory(&wish.advice.sizes, &mut sizes));
        }
        sizes
    }

    /// Whether the size that runs violates an SLO that the present wish meets.
    fn is_remedy(&self, at: &Circumstances, reading: &Reading, running: &Sizes) -> bool {
        let Some((model, wish)) = at.application.metrics.as_ref().zip(self.wishes.last()) else {
            return false;
        };
        if reading.slos.iter().all(|slo| slo.state != SloState::Violated) {
            return false;
        }
        let [before, after] = [running, &wish.advice.sizes]
            .map(|sizes| Engine::instant(Arc::clone(model), &wish.values, [], sizes.clone()));
        model.constraining_slos().any(|slo| {
            (before.judge(slo).state, after.judge(slo).state) == (SloState::Violated, SloState::Met)
        })
    }
}

fn model_digest(application: &Application) -> String {
    let slos = |model: &MetricModel| {
        model.constraining_slos().map(|slo| model.describe(&slo.violation)).join(" ")
    };
    let model = application.sizing.as_ref().map_or("", |sizing| &sizing.digest);
    digest(
        format!("{model}{}", application.metrics.as_deref().map(slos).unwrap_or_default())
            .as_bytes(),
    )
}
