//! The past of one number at even steps, as forecasting needs it.

use std::collections::VecDeque;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::fleet::Moment;

#[derive(Clone, Copy)]
pub struct Shape {
    pub step: Duration,
    pub length: usize,
    /// After more steps than this without a value, what came before is of no use.
    pub longest_gap: usize,
    /// A gap is filled from so many steps earlier, if the track reaches that far.
    pub period: Option<usize>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Track {
    /// The mean of each step that has ended. Single precision halves what is stored.
    means: VecDeque<f32>,
    /// The number of the step that is under way, and its values so far.
    open: i64,
    sum: f64,
    count: u32,
}

impl Track {
    /// Says whether a step has ended.
    pub fn add(&mut self, shape: Shape, now: Moment, value: f64) -> bool {
        let step = now.steps_of(shape.step);
        let has_ended = self.count > 0 && step > self.open;
        if has_ended {
            let (last, missed) =
                (self.sum / f64::from(self.count), (step - self.open - 1) as usize);
            self.means.push_back(last as f32);
            if missed > shape.longest_gap {
                self.means.clear();
            }
            for index in (1..=missed).take_while(|_| missed <= shape.longest_gap) {
                let earlier = shape
                    .period
                    .and_then(|period| self.means.get(self.means.len().checked_sub(period)?));
                let between = last + (value - last) * index as f64 / (missed + 1) as f64;
                self.means
                    .push_back(earlier.copied().filter(|_| missed > 2).unwrap_or(between as f32));
            }
            self.keep_last(shape.length);
            (self.sum, self.count) = (0.0, 0);
        }
        self.open = if self.count == 0 { step } else { self.open };
        (self.sum, self.count) = (self.sum + value, self.count.saturating_add(1));
        has_ended
    }

    pub fn keep_last(&mut self, length: usize) {
        self.means.drain(..self.means.len().saturating_sub(length));
    }

    /// Each mean with the middle of its step, the oldest first.
    pub fn points(
        &self,
        shape: Shape,
    ) -> impl DoubleEndedIterator<Item = (Moment, f64)> + ExactSizeIterator {
        let start = Moment::from_millis(self.open.saturating_mul(shape.step.as_millis() as i64))
            + shape.step / 2;
        let length = self.means.len();
        self.means.iter().enumerate().map(move |(index, mean)| {
            (start - shape.step * (length - index) as u32, f64::from(*mean))
        })
    }
}
