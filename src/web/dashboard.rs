//! What the pages and the API show, gathered from the reconciler as it is now.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use serde::Serialize;

use super::Settings;
use super::explanations::{Explained, Explanations};
use super::series::{self, Recorder, Series};
use crate::fleet::{AppName, Moment};
use crate::preview::OpenPreviews;
use crate::reconcile::{
    ApplicationStatus, Feeds, HistoryEntry, PlacementRow, PlannedApplication, Record,
};
use crate::render::Outline;
use crate::sensor::Hub;

const BETWEEN_SAMPLES: Duration = Duration::from_secs(2);

pub struct Dashboard {
    pub settings: Settings,
    pub feeds: Arc<Feeds>,
    pub hub: Arc<Hub>,
    recorder: Mutex<Recorder>,
    explanations: Explanations,
}

#[derive(Serialize)]
pub struct ApplicationView<'a> {
    pub status: ApplicationStatus,
    pub plan: Option<&'a PlannedApplication>,
    pub components: Outline,
    pub placements: Vec<&'a PlacementRow>,
    pub metrics: Vec<Series>,
    pub explanation: Explained,
    pub history: Vec<HistoryEntry>,
}

impl Dashboard {
    pub fn new(settings: Settings, hub: Arc<Hub>, feeds: Arc<Feeds>) -> Self {
        Self {
            settings,
            feeds,
            hub,
            recorder: Mutex::default(),
            explanations: Explanations::default(),
        }
    }

    /// `None` until the first pass has ended.
    pub fn record(&self) -> Option<Arc<Record>> {
        self.feeds.record.borrow().clone()
    }

    pub fn history(&self) -> Arc<[HistoryEntry]> {
        Arc::clone(&self.feeds.history.borrow())
    }

    pub fn previews(&self) -> OpenPreviews {
        self.settings.previews.as_ref().map(|it| it.borrow().clone()).unwrap_or_default()
    }

    pub fn application<'a>(
        &self,
        record: &'a Arc<Record>,
        name: &AppName,
    ) -> Option<ApplicationView<'a>> {
        let mut status = record.status.applications.iter().find(|it| it.name == *name)?.clone();
        // The figures of a record are as of its pass.
        if let Some(watch) = self.hub.get(name) {
            status.slos = watch.monitor().reading().slos;
        }
        let placements: Vec<_> =
            record.plan.placements.iter().filter(|it| it.application == *name).collect();
        let workloads: Vec<&str> = placements.iter().map(|it| it.workload.as_str()).collect();
        Some(ApplicationView {
            status,
            plan: record.plan.applications.iter().find(|it| it.name == *name),
            components: record.outlines.get(name).cloned().unwrap_or_default(),
            metrics: self.recorder().of(name),
            explanation: self.explanations.ask(&self.settings, record, name),
            history: self.history().iter().filter_map(|it| it.about(name, &workloads)).collect(),
            placements,
        })
    }

    pub async fn keep_sampling(self: Arc<Self>) {
        loop {
            let record = self.record();
            let mut pods: BTreeMap<&AppName, u32> = BTreeMap::new();
            for row in record.iter().flat_map(|record| &record.plan.placements) {
                *pods.entry(&row.application).or_default() += row.replicas;
            }
            let samples = self.hub.all().into_iter().map(|(name, watch)| {
                let mut sampled = series::sample(&watch.monitor());
                let planned =
                    Series { name: "planned pods".to_owned(), series: 1, ..Series::default() };
                sampled.push((planned, pods.get(&name).copied().map(f64::from)));
                (name, sampled)
            });
            self.recorder().add(Moment::now(), samples);
            tokio::time::sleep(BETWEEN_SAMPLES).await;
        }
    }

    fn recorder(&self) -> MutexGuard<'_, Recorder> {
        self.recorder.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
