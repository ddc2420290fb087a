//! Explanations take many plans each, so they are worked out only when asked for, one at a time.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::Serialize;
use serde_json::json;

use super::Settings;
use crate::ampl::MetricValues;
use crate::fleet::{AppName, digest};
use crate::plan::Explanation;
use crate::preview::Setting;
use crate::reconcile::Record;

#[derive(Clone, Default, Serialize)]
pub struct Explained {
    /// If not, a new one is on its way.
    pub is_current: bool,
    pub workloads: Vec<Explanation>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(Clone, Default)]
pub struct Explanations(Arc<Mutex<Known>>);

#[derive(Default)]
struct Known {
    /// Each with a digest of the plan that it is about.
    answers: BTreeMap<AppName, (String, Explained)>,
    is_busy: bool,
}

impl Explanations {
    /// Gives what is known at once.
    pub fn ask(
        &self,
        settings: &Settings,
        record: &Arc<Record>,
        application: &AppName,
    ) -> Explained {
        let plan = &record.plan;
        let sizes: Vec<_> = plan.applications.iter().map(|it| (it.state, &it.sizes)).collect();
        let key = json!([plan.revision, plan.placements, plan.current_hourly_cost, sizes]);
        let key = digest(key.to_string().as_bytes());
        let mut known = self.known();
        known
            .answers
            .retain(|name, _| plan.applications.binary_search_by_key(&name, |it| &it.name).is_ok());
        let (about, answer) = known.answers.get(application).cloned().unwrap_or_default();
        let is_current = about == key;
        if let Some(base) = plan.revision.clone().filter(|_| !is_current && !known.is_busy) {
            known.is_busy = true;
            let (git_dir, path, time_limit) =
                (settings.git_dir.clone(), settings.path.clone(), settings.time_limit);
            let (this, record, application) =
                (self.clone(), Arc::clone(record), application.clone());
            tokio::task::spawn_blocking(move || {
                let (recording, given) = (Some(record.recording()), MetricValues::new());
                let setting = Setting { git_dir, path, base, recording, given, time_limit };
                let answer = match setting.explain(&application) {
                    Ok(workloads) => Explained { workloads, ..Explained::default() },
                    Err(error) => {
                        Explained { error: Some(format!("{error:#}")), ..Explained::default() }
                    }
                };
                let mut known = this.known();
                known.answers.insert(application, (key, answer));
                known.is_busy = false;
            });
        }
        Explained { is_current, ..answer }
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
