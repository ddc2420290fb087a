//! What scaling keeps in the cluster for the next run. Losing it costs forecasts, never safety.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::cluster::Cluster;
use crate::fleet::AppName;
use crate::metric::History;
use crate::scale::Governor;
use crate::sensor::Watch;

const BETWEEN_SAVES: Duration = Duration::from_mins(1);
/// The windows of a metric with more groups would crowd all else out.
const MOST_GROUPS: usize = 200;
/// What is tried in turn when all is too much.
const FEWER_DAYS: [usize; 3] = [7, 3, 0];

pub struct Memory {
    /// What was loaded, until its application is watched.
    pub unclaimed: BTreeMap<AppName, History>,
    saved: Cell<Instant>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Remembered {
    governors: BTreeMap<AppName, Governor>,
    histories: BTreeMap<AppName, History>,
}

impl Remembered {
    pub fn of(governors: BTreeMap<AppName, Governor>, watches: &[(AppName, Arc<Watch>)]) -> Self {
        let histories = watches
            .iter()
            .map(|(name, watch)| (name.clone(), watch.monitor().history(MOST_GROUPS)));
        Self { governors, histories: histories.collect() }
    }
}

impl Memory {
    pub async fn load(cluster: &Cluster) -> (Self, BTreeMap<AppName, Governor>) {
        let loaded = cluster
            .load_history()
            .await
            .inspect_err(|error| tracing::warn!("{error:#}; starting without it"));
        let Remembered { governors, histories } = loaded.unwrap_or_default();
        (Self { unclaimed: histories, saved: Cell::new(Instant::now()) }, governors)
    }

    pub fn is_due(&self) -> bool {
        self.saved.get().elapsed() >= BETWEEN_SAVES
    }

    pub async fn save(&self, cluster: &Cluster, mut remembered: Remembered) {
        let waiting =
            self.unclaimed.iter().filter(|(name, _)| remembered.governors.contains_key(name));
        remembered.histories.extend(waiting.map(|(name, history)| (name.clone(), history.clone())));
        for days in FEWER_DAYS.into_iter().map(Some).chain([None]) {
            match (cluster.save_history(&remembered).await, days) {
                (Ok(false), Some(days)) => {
                    remembered.histories.values_mut().for_each(|it| it.shorten(days))
                }
                (Ok(false), None) => tracing::warn!("the history of metrics is too large to save"),
                (Ok(true), _) => break,
                (Err(error), _) => {
                    tracing::warn!("{error:#}");
                    break;
                }
            }
        }
        self.saved.set(Instant::now());
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn format_1_opens_whole() {
        let stored = include_str!("../../tests/fixtures/history-1.json");
        let remembered: Remembered = serde_json::from_str(stored).unwrap();
        assert_eq!(json!(remembered), serde_json::from_str::<Value>(stored).unwrap());
    }
}
