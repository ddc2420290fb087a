//! What one metric is expected to be when new pods become ready.
//!
//! STL takes the daily season out, and exponential smoothing with a damped trend carries the rest
//! forward; both are those of the `augurs` crates. The upper quantile is that of the errors that
//! this forecast has really made, since load is rarely as normal as a model's own intervals assume.

use std::collections::VecDeque;
use std::time::Duration;

use augurs_core::{Fit, Predict};
use augurs_ets::model::{ErrorComponent, ModelType, SeasonalComponent, TrendComponent, Unfit};
use augurs_mstl::{MSTLModel, stlrs};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::track::{Shape, Track};
use crate::fleet::Moment;

const DAY: usize = 288;
const DAILY: Shape = Shape {
    step: Duration::from_mins(5),
    length: 7 * DAY,
    longest_gap: 2 * DAY,
    period: Some(DAY),
};
const RECENT: Shape =
    Shape { step: Duration::from_secs(30), length: 90, longest_gap: 30, period: None };
const LEAST_POINTS: usize = 12;
const SEASON_REFIT: Duration = Duration::from_hours(1);
/// How many errors give the quantile, and how many of the latest decide whether to trust it.
const ERRORS_KEPT: usize = 240;
const ERRORS_JUDGED: usize = 120;
const LEAST_ERRORS: usize = 10;
/// Of the value. While a metric stands still, rounding must not discredit its season.
const NEGLIGIBLE: f64 = 0.002;
/// In median errors.
const OUTLIER: f64 = 5.0;
/// A change is a jump if it is so many times those around it.
const JUMP: f64 = 4.0;
/// A value is an anomaly if it is so many typical errors off, and this share of the forecast.
const ANOMALY: (f64, f64) = (8.0, 0.3);
const LEAST_ERRORS_FOR_ANOMALY: usize = 60;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Forecaster {
    recent: Track,
    daily: Track,
    /// How far the value lay above the forecast, and above the present value of that time.
    errors: VecDeque<[f32; 2]>,
    /// Forecasts that are still to be scored: when each is due, it, and the value when it was made.
    #[serde(skip)]
    open: VecDeque<(Moment, f64, f64)>,
    /// For each step of a day, if there is a season; and when that was last looked for.
    #[serde(skip)]
    season: (Vec<f64>, Option<Moment>),
    /// Without the season, for each coming step after this time.
    #[serde(skip)]
    trend: (Moment, Vec<f64>),
}

impl Forecaster {
    /// If the value is an anomaly, gives what was expected instead.
    pub fn observe(&mut self, now: Moment, value: f64, lead: Duration) -> Option<f64> {
        // Single precision could not hold it, and no load is that large.
        let value = value.clamp(-1e30, 1e30);
        let mut anomaly = None;
        while let Some((due, point, then)) = self.open.pop_front_if(|(due, ..)| *due <= now) {
            if now.since(due) <= lead {
                anomaly = anomaly.or(self.is_anomaly(value, point).then_some(point));
                self.errors.push_back([value - point, value - then].map(|error| error as f32));
            }
        }
        self.errors.drain(..self.errors.len().saturating_sub(ERRORS_KEPT));
        self.daily.add(DAILY, now, value);
        if self.season.1.is_none_or(|fitted| now.since(fitted) >= SEASON_REFIT) {
            self.season = (self.fit_season().unwrap_or_default(), Some(now));
        }
        if self.recent.add(RECENT, now, value) {
            self.trend = self.fit_trend(lead).unwrap_or_default();
            self.open.extend(self.point(now + lead).map(|point| (now + lead, point, value)));
        }
        anomaly
    }

    /// What the metric stays under until `lead` from now, with this probability. `None` while the
    /// forecast has done worse than taking the present value for the future one.
    pub fn upper(&self, now: Moment, lead: Duration, quantile: f64) -> Option<f64> {
        let judged = || self.errors.iter().rev().take(ERRORS_JUDGED);
        let [own, naive] =
            [0, 1].map(|which| judged().map(|errors| f64::from(errors[which].abs())).sum::<f64>());
        let highest = self.point(now + lead)?.max(self.point(now + lead / 2)?);
        let negligible = NEGLIGIBLE * highest.abs() * judged().len() as f64;
        if self.errors.len() < LEAST_ERRORS || own > naive + negligible {
            return None;
        }
        // No margin covers a burst, and one that tried to would be paid for long after it.
        let largest = OUTLIER * self.typical_error(0.5);
        let usual =
            self.errors.iter().map(|[error, _]| f64::from(*error)).filter(|it| it.abs() <= largest);
        Some(highest + quantile_of(usual, quantile).max(0.0))
    }

    pub fn shorten(&mut self, days: usize) {
        self.daily.keep_last(days * DAY);
    }

    fn is_anomaly(&self, value: f64, point: f64) -> bool {
        let off = (value - point).abs();
        self.errors.len() >= LEAST_ERRORS_FOR_ANOMALY
            && off > ANOMALY.1 * point.abs()
            && off > ANOMALY.0 * self.typical_error(0.8)
    }

    fn typical_error(&self, quantile: f64) -> f64 {
        quantile_of(self.errors.iter().map(|[error, _]| f64::from(error.abs())), quantile)
    }

    fn point(&self, time: Moment) -> Option<f64> {
        let (last, coming) = &self.trend;
        let steps = time.since(*last).div_duration_f64(RECENT.step).round() as usize;
        Some(coming.get(steps.saturating_sub(1)).or(coming.last())? + self.seasonal(time))
    }

    fn seasonal(&self, time: Moment) -> f64 {
        let time = time - DAILY.step / 2;
        let step = time.steps_of(DAILY.step);
        let share = time.millis().rem_euclid(DAILY.step.as_millis() as i64) as f64
            / DAILY.step.as_millis() as f64;
        let [before, after] = [step, step + 1]
            .map(|step| self.season.0.get(step.rem_euclid(DAY as i64) as usize).unwrap_or(&0.0));
        before + (after - before) * share
    }

    fn fit_trend(&self, lead: Duration) -> Option<(Moment, Vec<f64>)> {
        let (last, _) = self.recent.points(RECENT).next_back()?;
        let rest =
            self.recent.points(RECENT).map(|(time, mean)| mean - self.seasonal(time)).collect_vec();
        let rest = without_jumps(rest);
        let (least, most) =
            rest.iter().copied().minmax().into_option().filter(|_| rest.len() >= LEAST_POINTS)?;
        if most == least {
            return Some((last, vec![least]));
        }
        // The fit's tolerances suit numbers of this size.
        let scaled =
            rest.iter().map(|value| 100.0 + 100.0 * (value - least) / (most - least)).collect_vec();
        let kind = ModelType {
            error: ErrorComponent::Additive,
            trend: TrendComponent::Additive,
            season: SeasonalComponent::None,
        };
        let model = Unfit::new(kind).damped(true).max_iterations(200).fit(&scaled).ok()?;
        let steps = (lead.div_duration_f64(RECENT.step) as usize + 4).min(RECENT.length);
        let coming = model.predict(steps, None).ok()?.point;
        let coming = coming
            .into_iter()
            .map(|value| least + (value - 100.0) / 100.0 * (most - least))
            .collect_vec();
        coming.iter().all(|value| value.is_finite()).then_some((last, coming))
    }

    fn fit_season(&self) -> Option<Vec<f64>> {
        let (times, means): (Vec<Moment>, Vec<f64>) = self.daily.points(DAILY).unzip();
        let mean = means.iter().sum::<f64>() / means.len() as f64;
        let later = means.get(DAY..).filter(|later| later.len() >= DAY)?;
        let from_mean: f64 = later.iter().map(|value| (value - mean).abs()).sum();
        let from_day_before: f64 =
            later.iter().zip(&means).map(|(value, before)| (value - before).abs()).sum();
        // STL finds a season in anything, and yesterday's burst would be expected again.
        if from_day_before >= 0.75 * from_mean {
            return None;
        }
        let mut smoothing = stlrs::params();
        smoothing.robust(true).outer_loops(2);
        let mut params = stlrs::MstlParams::new();
        params.stl_params(smoothing);
        let fitted = MSTLModel::naive(vec![DAY]).mstl_params(params).fit(&means).ok()?;
        let mut season = vec![0.0; DAY];
        for (time, value) in times.iter().zip(fitted.fit().seasonal().first()?) {
            season[time.steps_of(DAILY.step).rem_euclid(DAY as i64) as usize] = f64::from(*value);
        }
        season.iter().all(|value| value.is_finite()).then_some(season)
    }
}

/// Of no values, zero.
fn quantile_of(values: impl Iterator<Item = f64>, quantile: f64) -> f64 {
    let mut values = values.collect_vec();
    let Some(last) = values.len().checked_sub(1) else { return 0.0 };
    *values.select_nth_unstable_by((last as f64 * quantile).ceil() as usize, f64::total_cmp).1
}

/// Lifts all that came before a sudden jump to the level after it. Smoothing would take the jump
/// for a trend, and overshoot.
fn without_jumps(mut values: Vec<f64>) -> Vec<f64> {
    let changes = values.iter().tuple_windows().map(|(before, after)| after - before).collect_vec();
    let typical = quantile_of(changes.iter().map(|change| change.abs()), 0.5);
    let mut lift = 0.0;
    for (index, change) in changes.iter().enumerate().rev() {
        // A jump may be shared between two steps. A slope that has just begun goes on after them.
        let around =
            [index.wrapping_sub(2), index + 2].into_iter().filter_map(|it| changes.get(it));
        let usual = around.map(|it| it * change.signum()).fold(typical, f64::max);
        lift += if change.abs() > JUMP * usual { *change } else { 0.0 };
        values[index] += lift;
    }
    values
}
