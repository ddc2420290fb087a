//! What a pass leaves behind, and the files of the status branch that are made of it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use anyhow::{Context as _, Result};
use serde::{Deserialize, Serialize};

use super::context::Context;
use super::draft::Draft;
use super::news::{Journal, Substance};
use super::{PlanReport, State, StatusReport, markdown, status_branch};
use crate::cluster::{Inventory, Observed};
use crate::diagnostic::Redactor;
use crate::fleet::{AppName, InstanceName, Moment, Shared};
use crate::git::Source;
use crate::render::Outline;
use crate::repo::{METRICS_FILE, TextFile, to_yaml};
use crate::scale;

pub(super) const STATUS_FILE: &str = "status.json";
pub(super) const PLAN_FILE: &str = "plan.json";
pub(super) const CONTEXT_FILE: &str = "context.json";
pub const SNAPSHOT_FILE: &str = "snapshot/local.json";

pub struct Record {
    pub status: StatusReport,
    pub plan: PlanReport,
    /// Whether the next pass should come soon, as for a move or a rollback.
    pub has_more: bool,
    /// Whether a workflow or a release has come further, so that the next pass is no mere retry.
    pub has_advanced: bool,
    /// The applications that wait for one which needs someone to act.
    pub(super) stalled: BTreeSet<AppName>,
    pub outlines: BTreeMap<AppName, Outline>,
    time: Moment,
    substance: OnceLock<Substance>,
    /// Without its inventory, which is made of the next only when it is needed.
    context: Context,
    inventory: Arc<Inventory>,
    pub(super) journal: Journal,
    objects: Vec<(AppName, Shared)>,
    redactor: Redactor,
    observed: Observed,
    metrics: String,
}

impl Record {
    pub(super) fn new(
        status: StatusReport,
        plan: PlanReport,
        draft: Draft,
        context: Context,
        inventory: Arc<Inventory>,
        journal: Journal,
        has_more: bool,
    ) -> Self {
        let paused = status
            .applications
            .iter()
            .filter(|it| matches!(it.state, State::Suspended | State::Failed));
        let stalled =
            super::due::behind(&draft, paused.map(|it| &it.name)).into_iter().cloned().collect();
        let planned = draft.decision.plan.applications.iter();
        let outlines =
            planned.map(|(name, it)| (name.clone(), Outline::of(&it.components))).collect();
        let objects =
            draft.steps.into_iter().map(|step| (step.application, step.manifest.object)).collect();
        Self {
            status,
            plan,
            has_more,
            has_advanced: false,
            stalled,
            outlines,
            time: Moment::now(),
            substance: OnceLock::new(),
            context,
            inventory,
            objects,
            redactor: draft.redactor,
            observed: draft.observed,
            metrics: scale::record(&draft.decision.demands),
            journal,
        }
    }

    /// What must differ for a commit to be worth making.
    pub fn substance(&self) -> Substance {
        *self.substance.get_or_init(|| {
            let files = [serde_json::to_vec(&self.status), serde_json::to_vec(&self.plan)];
            let [status, plan] = files.map(Result::unwrap_or_default);
            Substance::of(&status, &plan)
        })
    }

    fn context(&self) -> Context {
        self.context.with(&self.inventory)
    }

    pub fn recording(&self) -> Recording {
        Recording {
            is_live: true,
            time: self.time,
            snapshot: self.snapshot(),
            metrics: self.metrics.clone(),
            context: self.context(),
        }
    }

    pub(super) fn snapshot(&self) -> String {
        self.observed.text()
    }

    /// The manifests are written out one by one, as they are most of it.
    pub(super) fn files(&self) -> Result<impl Iterator<Item = (String, String)>> {
        let reports = [
            ("STATUS.md".to_owned(), markdown::status_page(&self.status, &self.plan)),
            (STATUS_FILE.to_owned(), serde_json::to_string_pretty(&self.status)? + "\n"),
            (PLAN_FILE.to_owned(), serde_json::to_string_pretty(&self.plan)? + "\n"),
            (METRICS_FILE.to_owned(), self.metrics.clone()),
            (CONTEXT_FILE.to_owned(), serde_json::to_string_pretty(&self.context())? + "\n"),
            (SNAPSHOT_FILE.to_owned(), self.snapshot()),
        ];
        let mut manifests: BTreeMap<String, Vec<&Shared>> = BTreeMap::new();
        for (application, object) in &self.objects {
            let is_plain = |character: char| character.is_ascii_alphanumeric() || character == '-';
            let name: String = application
                .as_str()
                .chars()
                .map(|c| if is_plain(c) { c } else { '_' })
                .take(200)
                .collect();
            manifests.entry(format!("manifests/{name}.yaml")).or_default().push(object);
        }
        let document =
            |object: &Shared| format!("---\n{}", to_yaml(&self.redactor.object(&object.0)));
        let manifests = manifests
            .into_iter()
            .map(move |(path, objects)| (path, objects.into_iter().map(document).collect()));
        Ok(reports.into_iter().chain(manifests))
    }
}

/// All that planning needs to know of a cluster, without access to it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Recording {
    /// Whether it is straight from a pass, and not from the status branch.
    pub is_live: bool,
    pub time: Moment,
    pub snapshot: String,
    pub metrics: String,
    pub context: Context,
}

impl Recording {
    /// `None` if the repository has no status branch of this name.
    pub fn read(source: &Source, instance: &InstanceName) -> Result<Option<Self>> {
        let branch = status_branch(instance);
        let Some(tip) = source.known_branch(&branch)? else { return Ok(None) };
        let unreadable = |path| format!("cannot read {path} on {branch}");
        let text = |path: &'static str| {
            let bytes = source.file(&tip.id, path).with_context(|| unreadable(path))?;
            let file = TextFile::decode(&path.into(), &bytes).ok();
            file.map(|file| file.text).with_context(|| unreadable(path))
        };
        let context = source.file(&tip.id, CONTEXT_FILE).ok().map(|json| Context::parse(&json));
        Ok(Some(Self {
            time: tip.moment(),
            snapshot: text(SNAPSHOT_FILE)?,
            metrics: text(METRICS_FILE).unwrap_or_default(),
            context: context
                .transpose()
                .with_context(|| unreadable(CONTEXT_FILE))?
                .unwrap_or_default(),
            is_live: false,
        }))
    }
}
