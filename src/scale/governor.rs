//! Paces one application: it grows at once, shrinks late, and restarts its pods seldom.
//!
//! Until there have been sound values for a whole stabilisation window, what runs is the least that
//! it gets. So neither a restart nor a gap scales anything down.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::capacity::Gauge;
use super::decision::{contrast, violation};
use super::restarts::Restarts;
use super::wishes::{Wish, Wishes};
use crate::ampl::MetricValues;
use crate::diagnostic::Diagnostic;
use crate::fleet::{Address, Moment, digest};
use crate::metric::{Engine, MetricModel, Reading, SloState};
use crate::plan::{Advice, Demand, Dial, Sizes};
use crate::render::{Application, Dimension};
use crate::repo::ScalingSettings;

const USUAL_STARTUP: Duration = Duration::from_mins(1);
/// Pods that take longer are stuck, and say nothing about the next ones.
const LONGEST_STARTUP: Duration = Duration::from_mins(15);
const STARTUPS_KEPT: usize = 5;
/// A gap or a doubt of up to this share of the window does not start it again.
const HICCUP: f64 = 0.2;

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
    restarts: Restarts,
    startups: VecDeque<Duration>,
    /// What the size that runs was chosen for.
    applied_values: MetricValues,
    #[serde(skip)]
    growing_since: Option<Moment>,
    #[serde(skip)]
    sound_since: Option<Moment>,
    #[serde(skip)]
    unsound_since: Option<Moment>,
    #[serde(skip)]
    wishes: Wishes,
}

impl Governor {
    /// Also gives the size that the demand should lead to. Asking twice changes nothing.
    pub fn demand(
        &mut self,
        at: &Circumstances,
        reading: Reading,
        advise: &mut Adviser,
    ) -> (Demand, Advice) {
        let (model, window) = (model_digest(at.application), at.settings.stabilisation);
        let running: Sizes =
            at.dials.iter().filter_map(|it| Some((it.variable.clone(), it.live?))).collect();
        let with_given = |values: &MetricValues| {
            at.given.clone().into_iter().chain(values.clone()).collect::<MetricValues>()
        };
        let mut demand =
            Demand { values: with_given(&reading.present), ..self.restarts.restraints(at, &model) };
        self.wishes.close(at.now);
        let outcome = match reading.gaps.is_empty() {
            true => self.wishes.renew(
                model.clone(),
                &demand,
                reading.expected.as_ref().map(with_given),
                advise,
            ),
            false => Err(None),
        };
        self.wishes.forget_older(at.now, window);
        let is_trusted = self.is_trusted(at, outcome.is_ok() && reading.doubt.is_none());
        (demand.measured, demand.reading) = (demand.values.clone(), reading);
        if let Err(mistake) = outcome {
            self.wishes.close(at.now);
            demand.cause = contrast(&demand.measured, "was", &self.applied_values, true);
            return (
                held(demand, mistake, &running),
                Advice { sizes: running, is_overloaded: false },
            );
        }

        self.release_for_slos(at, &demand.reading, &running);
        let mut sizes = self.wishes.largest(at.dials, &running, !is_trusted);
        let wish = self.wishes.for_exactly(&sizes);
        let is_rounded = self.restarts.round(at.dials, &model, &mut sizes);
        demand.measured = wish.map_or(demand.measured, |wish| wish.measured.clone());
        demand.cause = self.cause(at, &demand, wish, [&running, &sizes]);
        if self.restarts.is_edited(&model) {
            demand.cause.insert_str(0, "the model was changed; ");
        }
        demand.delay = match (wish.is_some_and(|wish| wish.until.is_none()), &demand.reading.doubt)
        {
            (true, _) => is_rounded
                .then(|| "a small change of CPU or memory is not worth a restart".to_owned()),
            (false, Some(doubt)) => {
                Some(format!("it does not shrink while a value may be too low: {doubt}"))
            }
            (false, None) => Some(format!(
                "it shrinks once less has been enough for {}",
                humantime::format_duration(window)
            )),
        };
        let granted = wish.filter(|_| !is_rounded);
        demand.values = granted.map(|wish| wish.values.clone()).unwrap_or_default();
        demand.toward = granted.is_none().then(|| sizes.clone());
        (demand, Advice { sizes, is_overloaded: granted.is_some_and(|it| it.advice.is_overloaded) })
    }

    /// Is told what each pass has changed. `is_whole` if that is all that was planned.
    pub fn note_applied(
        &mut self,
        now: Moment,
        application: &Application,
        demand: &Demand,
        resized: &[(Dial, f64)],
        is_whole: bool,
    ) {
        self.restarts.note(
            now,
            model_digest(application),
            is_whole && demand.toward.is_none(),
            resized,
        );
        if resized
            .iter()
            .any(|(it, value)| it.dimension == Dimension::Replicas && Some(*value) > it.live)
        {
            self.growing_since = Some(now);
        }
        if !resized.is_empty() || self.applied_values.is_empty() {
            self.applied_values = demand.measured.clone();
        }
    }

    /// Is told when all pods are ready, and so learns how long that takes.
    pub fn note_ready(&mut self, now: Moment) {
        let took = self.growing_since.take().map(|since| now.since(since));
        self.startups.extend(took.filter(|took| *took <= LONGEST_STARTUP));
        self.startups.drain(..self.startups.len().saturating_sub(STARTUPS_KEPT));
    }

    /// What the model makes of the present values, if it can use them.
    pub fn present_wish(&self) -> Option<&Advice> {
        self.wishes.present().map(|wish| &wish.advice)
    }

    /// From now until pods are ready that the next sample asks for.
    pub fn lead(&self, settings: &ScalingSettings) -> Duration {
        self.startup(settings) + settings.sample_interval
    }

    pub fn startup(&self, settings: &ScalingSettings) -> Duration {
        let measured = self.startups.iter().sorted().nth(self.startups.len() / 2).copied();
        settings.startup.or(measured).unwrap_or(USUAL_STARTUP)
    }

    /// Whether the values are sound, and have been for a whole window.
    fn is_trusted(&mut self, at: &Circumstances, is_sound: bool) -> bool {
        let window = at.settings.stabilisation;
        if !is_sound {
            self.unsound_since.get_or_insert(at.now);
            return false;
        }
        if self
            .unsound_since
            .take()
            .is_some_and(|since| at.now.since(since) > window.mul_f64(HICCUP))
        {
            self.sound_since = None;
        }
        at.now.since(*self.sound_since.get_or_insert(at.now)) >= window
    }

    /// A component need not wait to shrink where that alone would end a violation.
    fn release_for_slos(&mut self, at: &Circumstances, reading: &Reading, running: &Sizes) {
        let is_violated = reading.slos.iter().any(|slo| slo.state == SloState::Violated);
        let wish = self.wishes.present().filter(|_| is_violated).cloned();
        let Some((model, wish)) = at.application.metrics.as_ref().zip(wish) else { return };
        for gauge in
            Gauge::all(at.dials).iter().filter(|it| it.compare(&wish.advice.sizes, running).is_lt())
        {
            let mut smaller = running.clone();
            gauge.copy(&wish.advice.sizes, &mut smaller);
            let engines = [running.clone(), smaller]
                .map(|sizes| Engine::instant(Arc::clone(model), &wish.values, [], sizes));
            let mut turns = model
                .constraining_slos()
                .map(|slo| engines.each_ref().map(|it| it.judge(slo).state));
            if turns.contains(&[SloState::Violated, SloState::Met]) {
                self.wishes.release(gauge.component);
            }
        }
    }

    fn cause(
        &self,
        at: &Circumstances,
        demand: &Demand,
        wish: Option<&Wish>,
        [running, sizes]: [&Sizes; 2],
    ) -> String {
        let growing =
            Gauge::all(at.dials).into_iter().filter(|it| it.compare(sizes, running).is_gt());
        let growing = growing.flat_map(|gauge| gauge.dials).collect_vec();
        let model = at.application.metrics.as_ref().filter(|_| !growing.is_empty());
        model.and_then(|model| violation(model, &demand.reading, &growing)).unwrap_or_else(|| {
            match wish {
                Some(Wish { values, measured, .. }) if values != measured => {
                    contrast(measured, "expected", values, false)
                }
                _ => contrast(&demand.measured, "was", &self.applied_values, !growing.is_empty()),
            }
        })
    }
}

/// Values that leave no size at all, through no mistake, go to the planner, which says why.
fn held(mut demand: Demand, mistake: Option<Diagnostic>, running: &Sizes) -> Demand {
    if mistake.is_some() {
        (demand.values, demand.toward) = (MetricValues::new(), Some(running.clone()));
    } else if !demand.reading.gaps.is_empty() && !running.is_empty() {
        demand.toward = Some(running.clone());
    }
    Demand { unusable: mistake.map(without_figures), ..demand }
}

/// Each change of a message is committed, and so a moving value must not be in it.
fn without_figures(mistake: Diagnostic) -> Diagnostic {
    let is_figure = |word: &str| word.trim_matches([',', '`', '(', ')']).parse::<f64>().is_ok();
    let words = mistake.message.split(' ').map(|word| match is_figure(word) {
        true if word.ends_with(',') => "…,",
        true => "…",
        false => word,
    });
    Diagnostic { message: words.collect_vec().join(" "), ..mistake }
}

/// Differs for any edit that may change which size is chosen.
pub(super) fn model_digest(application: &Application) -> String {
    let slos = |model: &MetricModel| {
        model.constraining_slos().map(|slo| model.describe(&slo.violation)).join(" ")
    };
    let model = application.sizing.as_ref().map_or("", |sizing| &sizing.digest);
    digest(
        format!("{model}{}", application.metrics.as_deref().map(slos).unwrap_or_default())
            .as_bytes(),
    )
}
