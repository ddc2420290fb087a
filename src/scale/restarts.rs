//! A change of CPU, memory or GPUs restarts pods. This keeps such changes rare, and worth it.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Circumstances;
use crate::fleet::Moment;
use crate::plan::{Demand, Dial, Sizes};
use crate::render::Dimension;

const BETWEEN_RESTARTS: Duration = Duration::from_hours(1);
/// As shares of what runs. They lie far enough apart that the smallest rise is not undone.
const SMALLEST_RISE: f64 = 1.15;
const SMALLEST_FALL: f64 = 0.8;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Restarts {
    /// By workload.
    last: BTreeMap<String, Moment>,
    /// Of the model that has had its way.
    settled_model: Option<String>,
}

impl Restarts {
    /// A demand with nothing but what must stay as it is.
    pub fn restraints(&self, at: &Circumstances, model: &str) -> Demand {
        let mut demand = Demand::default();
        for (dial, live) in of_pods(at.dials) {
            let last = self.last.get(&dial.address.1.to_string());
            let must_wait = at.rolling.contains(&dial.address)
                || last.is_some_and(|time| at.now.since(*time) < BETWEEN_RESTARTS);
            if must_wait && !self.is_edited(model) {
                demand.fixed.insert(dial.variable.clone(), live);
            } else if dial.moves_memory_limit && !at.settings.lower_memory_limits {
                demand.at_least.insert(dial.variable.clone(), live);
            }
        }
        demand
    }

    /// Noise would otherwise restart pods every hour, and so use up the restart that a surge needs.
    /// Says whether it changed anything.
    pub fn round(&self, dials: &[Dial], model: &str, sizes: &mut Sizes) -> bool {
        let before = sizes.clone();
        for (dial, live) in of_pods(dials)
            .filter(|(it, _)| it.dimension != Dimension::Gpu && !self.is_edited(model))
        {
            let Some(size) = sizes.get_mut(&dial.variable) else { continue };
            if *size > live {
                *size = size.max(dial.rounded(live * SMALLEST_RISE));
            } else if *size > live * SMALLEST_FALL {
                *size = live;
            }
        }
        *sizes != before
    }

    /// `is_final` if the model's own answer now runs.
    pub fn note(&mut self, now: Moment, model: String, is_final: bool, resized: &[(Dial, f64)]) {
        self.last.retain(|_, time| now.since(*time) < BETWEEN_RESTARTS);
        let restarted = || resized.iter().filter(|(dial, _)| dial.restarts_pods);
        self.last.extend(restarted().map(|(dial, _)| (dial.address.1.to_string(), now)));
        if is_final || restarted().next().is_some() || self.settled_model.is_none() {
            self.settled_model = Some(model);
        }
    }

    /// A commit that changes the model is no metric, and may restart pods once without waiting.
    pub fn is_edited(&self, model: &str) -> bool {
        self.settled_model.as_ref().is_some_and(|settled| settled != model)
    }
}

/// The dials that would restart a pod, with their values.
fn of_pods(dials: &[Dial]) -> impl Iterator<Item = (&Dial, f64)> {
    dials.iter().filter(|dial| dial.restarts_pods).filter_map(|dial| Some((dial, dial.live?)))
}
