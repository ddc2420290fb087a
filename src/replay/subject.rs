//! One application in a replay: its monitor and governor, its pods' readiness, and its tally.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::chart::Chart;
use super::cluster::Readiness;
use super::{ApplicationReport, Decision, Feed, SloReport};
use crate::ampl::MetricValues;
use crate::diagnostic::Diagnostic;
use crate::fleet::Moment;
use crate::metric::{History, Monitor, SloState, Source};
use crate::plan::{self, Advice, Demand, Dial, PlanInput};
use crate::render::{Application, Dimension};
use crate::repo::ScalingSettings;
use crate::scale::{Circumstances, Governor, describe_change, is_short};

const MOST_ADVICE_KEPT: usize = 50_000;

pub struct Subject<'a> {
    pub application: &'a Application,
    /// Each with when it is next sampled, and how often; and what it gave last.
    feeds: Vec<(&'a Feed, Moment, Duration, Option<Moment>)>,
    monitor: Monitor,
    governor: Governor,
    dials: Vec<Dial>,
    readiness: Readiness,
    /// A recording comes back to the same values again and again.
    advice: BTreeMap<String, Result<Advice, Option<Diagnostic>>>,
    pub demand: Demand,
    /// What the last plan was made for, and whether that was to hold the size.
    planned: Option<(Advice, bool)>,
    is_short: bool,
    tally: Tally,
}

#[derive(Default)]
struct Tally {
    pod_hours: f64,
    short: Duration,
    held: Duration,
    decisions: Vec<Decision>,
}

impl<'a> Subject<'a> {
    pub fn new(
        application: &'a Application,
        feeds: &'a [Feed],
        given: &MetricValues,
        settings: &ScalingSettings,
        start: Moment,
    ) -> Option<Self> {
        let model = application.metrics.as_ref()?;
        let own = feeds.iter().filter(|feed| feed.application == application.name);
        let feeds = own.map(|feed| {
            (
                feed,
                start,
                model[feed.metric].sampling_period().unwrap_or(settings.sample_interval),
                None,
            )
        });
        let (mut monitor, governor) =
            (Monitor::new(Arc::clone(model), given, History::default()), Governor::default());
        model.sensors().for_each(|(id, ..)| {
            monitor.engine.deliver(id, Err("the file has no column for it".to_owned()))
        });
        (monitor.lead, monitor.quantile) = (governor.lead(settings), settings.quantile());
        let (dials, readiness, advice, demand, planned, is_short, tally) = Default::default();
        Some(Self {
            application,
            feeds: feeds.collect(),
            monitor,
            governor,
            dials,
            readiness,
            advice,
            demand,
            planned,
            is_short,
            tally,
        })
    }

    /// Says whether it is time for a plan.
    pub fn step(
        &mut self,
        now: Moment,
        input: &PlanInput,
        given: &MetricValues,
        settings: &ScalingSettings,
    ) -> bool {
        for (feed, due, period, last) in self.feeds.iter_mut().filter(|(_, due, ..)| *due <= now) {
            let (batch, recorded) = feed.at(now);
            // A sensor that is asked repeats its value. One that pushes does not.
            let is_asked = matches!(&self.monitor.engine.model[feed.metric].source, Source::Sensor(it) if !it.is_pushed());
            if std::mem::replace(last, recorded) != recorded || is_asked || recorded.is_none() {
                self.monitor.engine.deliver(feed.metric, batch);
            }
            self.monitor.engine.departed.extend(feed.ended(now - *period, now));
            *due = now + *period;
        }
        if self.planned.is_none() {
            self.dials = plan::dials(input, self.application);
            self.readiness.follow(&self.dials, now, Duration::ZERO);
        }
        self.readiness.advance(now);
        self.monitor.engine.set_variables(self.readiness.serving.clone());
        self.monitor.advance(now);

        if self.advice.len() > MOST_ADVICE_KEPT {
            self.advice.clear();
        }
        let (application, known) = (self.application, &mut self.advice);
        let mut advise = |demand: &Demand| {
            let key = format!("{:?}{:?}{:?}", demand.values, demand.fixed, demand.at_least);
            known.entry(key).or_insert_with(|| plan::advise(input, application, demand)).clone()
        };
        let at = Circumstances {
            now,
            application,
            dials: &self.dials,
            rolling: &self.readiness.rolling(&self.dials),
            settings,
            given,
        };
        let (demand, advice) = self.governor.demand(&at, self.monitor.reading(), &mut advise);
        self.is_short = self.governor.present_wish().is_some_and(|it| {
            it.is_overloaded || is_short(&self.dials, &self.readiness.serving, &it.sizes)
        });
        self.demand = demand;
        self.planned.replace((advice, self.is_held())) != self.planned
    }

    pub fn note_plan(
        &mut self,
        now: Moment,
        after: &PlanInput,
        resized: &[(Dial, f64)],
        startup: Duration,
    ) {
        self.governor.note_applied(now, self.application, &self.demand, resized, true);
        let change = describe_change(resized.iter(), &self.demand.cause);
        self.tally.decisions.extend(change.map(|text| Decision { time: now.to_string(), text }));
        self.dials = plan::dials(after, self.application);
        self.readiness.follow(&self.dials, now, startup);
        self.readiness.advance(now);
        self.monitor.engine.set_variables(self.readiness.serving.clone());
        self.monitor.advance(now);
        self.demand.reading.slos = self.monitor.reading().slos;
    }

    pub fn periods(&self) -> impl Iterator<Item = Duration> {
        self.feeds.iter().map(|(_, _, period, _)| *period)
    }

    fn is_held(&self) -> bool {
        self.governor.present_wish().is_none()
    }

    pub fn appointments(&self) -> impl Iterator<Item = Moment> {
        self.feeds.iter().map(|(_, due, ..)| *due).chain(self.readiness.next_change())
    }

    /// Counts and draws the time from `now`. Says whether an SLO is violated in it.
    pub fn account(&mut self, now: Moment, span: Duration, chart: &mut Chart) -> bool {
        let (name, reading) = (Some(&self.application.name), &self.demand.reading);
        let counts = self.dials.iter().filter(|dial| dial.dimension == Dimension::Replicas);
        self.tally.pod_hours +=
            counts.filter_map(|dial| dial.live).sum::<f64>() * span.as_secs_f64() / 3600.0;
        self.tally.short += if self.is_short { span } else { Duration::ZERO };
        self.tally.held += if self.is_held() { span } else { Duration::ZERO };
        for (metric, value) in &reading.present {
            let planned_for =
                reading.expected.as_ref().and_then(|it| it.get(metric)).unwrap_or(value);
            chart.add(name, metric.as_str(), "measured", now, *value);
            chart.add(name, metric.as_str(), "with the forecast", now, *planned_for);
        }
        for (dial, value) in
            self.dials.iter().filter_map(|dial| Some((dial, dial.live? * dial.scale)))
        {
            let panel = match dial.dimension {
                Dimension::Replicas => "Replicas",
                Dimension::Cpu => "Cores for each pod",
                Dimension::Memory => "MiB for each pod",
                Dimension::Gpu => "GPUs for each pod",
            };
            chart.add(name, panel, &dial.variable, now, value);
        }
        let is_violated = reading.slos.iter().any(|slo| slo.state == SloState::Violated);
        if is_violated {
            chart.shade(&self.application.name, now, now + span);
        }
        is_violated
    }

    pub fn report(mut self, end: Moment) -> ApplicationReport {
        self.monitor.advance(end);
        let model = &self.monitor.engine.model;
        let slos =
            model.slos.iter().zip(self.monitor.reading().slos).map(|(slo, status)| SloReport {
                name: status.name,
                violated_when: status.violated_when,
                violation_seconds: status.violated_seconds.unwrap_or(0),
                depends_on_size: model
                    .reached_from(slo.violation.metrics(), |_| true)
                    .iter()
                    .any(|id| model[*id].is_decided),
            });
        ApplicationReport {
            name: self.application.name.clone(),
            pod_hours: (self.tally.pod_hours * 1e3).round() / 1e3,
            short_seconds: self.tally.short.as_secs(),
            held_seconds: self.tally.held.as_secs(),
            slos: slos.collect(),
            decisions: self.tally.decisions,
        }
    }
}
