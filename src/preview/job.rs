//! Both sides of the worker that reads and plans a pull request.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::stage::{Rehearsal, Stage};
use super::{Effect, Preview, SnapshotAge, SnapshotSource, Verdict, objects, verdict};
use crate::ampl::MetricValues;
use crate::diagnostic::{Diagnostic, Redactor, count};
use crate::fleet::{AppName, ClusterName, Fleet, Moment, Object, PriceTable, RevisionId, Snapshot};
use crate::git::{Merge, Scratch};
use crate::plan::{Explanation, Past};
use crate::reconcile::{Context, Recording, SNAPSHOT_FILE, Verdicts, snapshot_files};
use crate::render::{self, Revision, Scopes};
use crate::repo::{self, METRICS_FILE, Repository, SnapshotFile};
use crate::scale::{Standstill, model_digest};
use crate::tools::worker::{self, Limits, TimeLimit, WorkerError};

/// The hidden subcommands under which the binary calls `serve_preview` and `serve_explanation`.
pub const PREVIEWING: &str = "work-out-preview";
pub const EXPLAINING: &str = "work-out-explanation";

const MEMORY_GIB: u64 = 4;
const LARGEST_RESPONSE: u64 = 64 << 20;
/// That of a main thread, which the limits on nesting are made for.
const STACK: usize = 8 << 20;
const MOST_EXPLAINED: usize = 20;

/// What a pull request is held against. None of it is the pull request's to choose.
#[derive(Clone, Serialize, Deserialize)]
pub struct Setting {
    pub git_dir: PathBuf,
    /// The watched folder.
    pub path: String,
    pub base: RevisionId,
    /// Without it, the base's `snapshot/` is used.
    pub recording: Option<Recording>,
    /// The values of `--metric`.
    pub given: MetricValues,
    pub time_limit: Duration,
}

impl Setting {
    /// An error is no fault of the pull request.
    pub fn preview(&self, head: &RevisionId) -> Result<Preview> {
        let stopped = || {
            let summary = format!("No preview: {}.", self.describe_limits());
            Preview::without_plan(Verdict::Stopped, summary, &self.base, head)
        };
        Ok(self.call(PREVIEWING, head)?.unwrap_or_else(stopped))
    }

    /// Why the workloads of one application of the base have their sizes and nodes.
    pub fn explain(&self, application: &AppName) -> Result<Vec<Explanation>> {
        self.call(EXPLAINING, application)?.with_context(|| self.describe_limits())
    }

    fn describe_limits(&self) -> String {
        let time = humantime::format_duration(self.time_limit);
        format!("planning did not end within {time} and {MEMORY_GIB} GiB")
    }

    /// `None` if the worker ran past its limits.
    fn call<R: DeserializeOwned>(&self, work: &str, subject: impl Serialize) -> Result<Option<R>> {
        match worker::call::<Result<R, String>>(work, &(self, subject), LARGEST_RESPONSE) {
            Ok(answer) => answer.map(Some).map_err(|why| anyhow!(why)),
            Err(WorkerError::Exhausted) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    fn render(&self, git: &Scratch, id: &RevisionId, context: &Context) -> Result<Revision> {
        let repository = git.tree(id, &self.path)?.map_or_else(
            |why| Repository { problems: vec![Diagnostic::error(why)], ..Repository::default() },
            repo::load,
        );
        let scopes = Scopes::built_in().with(context.cluster_wide.iter().cloned());
        Ok(render::render(Some(id.clone()), repository, &scopes))
    }
}

pub fn serve_preview() -> std::io::Result<()> {
    serve(preview)
}

pub fn serve_explanation() -> std::io::Result<()> {
    serve(explain)
}

fn serve<Q: DeserializeOwned, R: Serialize>(
    work: impl FnOnce(&Setting, &Q) -> Result<R>,
) -> std::io::Result<()> {
    worker::serve(
        |(setting, _): &(Setting, Q), _| Limits {
            time: TimeLimit::Clock(setting.time_limit),
            memory_gib: MEMORY_GIB,
        },
        |(setting, subject)| work(&setting, &subject).map_err(|error| format!("{error:#}")),
    )
}

fn preview(setting: &Setting, head: &RevisionId) -> Result<Preview> {
    let git = Scratch::open(&setting.git_dir)?;
    let tree = match git.merge(&setting.base, head)? {
        Merge::Clean(tree) => tree,
        Merge::Conflicts(files) => {
            let summary =
                format!("Cannot be merged: a conflict in {}.", count(files.len(), "file"));
            let preview = Preview::without_plan(Verdict::Conflict, summary, &setting.base, head);
            return Ok(Preview { conflicts: files.into_iter().collect(), ..preview });
        }
        Merge::Unrelated => bail!(
            "the head and the base have no commit in common; if this is a shallow clone, run `git fetch --unshallow`"
        ),
    };
    let context = setting.recording.as_ref().map(|it| it.context.clone()).unwrap_or_default();
    let (base, mut merged) = std::thread::scope(|scope| {
        let render_base =
            || setting.render(&Scratch::open(&setting.git_dir)?, &setting.base, &context);
        let base =
            std::thread::Builder::new().stack_size(STACK).spawn_scoped(scope, render_base)?;
        let merged = setting.render(&git, &tree, &context)?;
        anyhow::Ok((base.join().map_err(|_| anyhow!("the base could not be read"))??, merged))
    })?;
    let edited_policies = keep_policies(&base, &mut merged);

    let mut ground =
        Ground::new(setting, &git, context, &[(&base, &setting.base), (&merged, head)])?;
    let mut edited_metrics = ground.metrics.clone();
    for (name, edited) in &merged.applications {
        let Some(recorded) = base.applications.get(name).filter(|it| it.metrics.is_some()) else {
            continue;
        };
        edited_metrics.drop_redefined(recorded, edited);
        if model_digest(recorded) != model_digest(edited) {
            // On both sides, so that a shrink that is only waiting does not count as an effect.
            ground.metrics.drop_pacing(name);
            edited_metrics.drop_pacing(name);
        }
    }
    let repriced =
        (merged.config.prices != base.config.prices).then(|| ground.fleet(&merged.config.prices));
    ground.with_base(setting, &git, &base, &[&merged], |before| {
        let fleet = repriced.as_ref().unwrap_or(before.stage.fleet);
        let stage = Stage { fleet, metrics: &edited_metrics, ..before.stage };
        let mut after =
            stage.rehearse(&merged, &before.last_good(), objects::inventory_after(&before))?;
        let effect = Effect::between(&before, &after, edited_policies);
        after.plan.revision = Some(head.clone());
        after.plan.changes = effect.diffs.iter().map(|diff| diff.change.clone()).collect();
        let (verdict, summary) = verdict::of(&effect);
        Ok(Preview {
            snapshot: Some(SnapshotAge::new(ground.source, ground.time)),
            effect,
            plan: json!(after.plan),
            ..Preview::without_plan(verdict, summary, &setting.base, head)
        })
    })
}

fn explain(setting: &Setting, name: &AppName) -> Result<Vec<Explanation>> {
    let git = Scratch::open(&setting.git_dir)?;
    let context = setting.recording.as_ref().map(|it| it.context.clone()).unwrap_or_default();
    let base = setting.render(&git, &setting.base, &context)?;
    let ground = Ground::new(setting, &git, context, &[(&base, &setting.base)])?;
    ground.with_base(setting, &git, &base, &[], |rehearsal| {
        let newest = base.applications.get(name).filter(|it| it.is_valid());
        let applied = rehearsal.decision.roster.entries.get(name).and_then(|entry| entry.current);
        let Some(application) = newest.or(applied.map(|it| it.application)) else {
            return Ok(Vec::new());
        };
        Ok(rehearsal.explain(application, |explain| {
            application
                .components
                .iter()
                .flat_map(|it| explain(&it.name))
                .take(MOST_EXPLAINED)
                .collect()
        }))
    })
}

/// The base's policies judge the merge result, whatever that does to them. Its own judge it too, as
/// they will once it is merged. Gives the files of the base's that it changes or removes.
fn keep_policies(base: &Revision, merged: &mut Revision) -> Vec<String> {
    let edited: Vec<_> =
        base.policies.iter().filter(|it| !merged.policies.contains(it)).cloned().collect();
    let paths = edited.iter().map(|policy| policy.path.to_string()).collect();
    merged.policies.splice(..0, edited);
    paths
}

/// What is known of the cluster.
struct Ground {
    source: SnapshotSource,
    time: Moment,
    clusters: Vec<(ClusterName, Vec<Object>)>,
    metrics: Standstill,
    context: Context,
}

impl Ground {
    /// Without a recording, the first of `revisions` that has a snapshot supplies it.
    fn new(
        setting: &Setting,
        git: &Scratch,
        context: Context,
        revisions: &[(&Revision, &RevisionId)],
    ) -> Result<Self> {
        let file = |path: &str, text: &str| SnapshotFile { path: path.into(), bytes: text.into() };
        let recorded;
        let (source, time, snapshots, values) = match &setting.recording {
            Some(Recording { is_live, time, snapshot, metrics, .. }) => {
                let snapshots =
                    BTreeMap::from([(ClusterName::local(), file(SNAPSHOT_FILE, snapshot))]);
                recorded = (snapshots, file(METRICS_FILE, metrics));
                let source = if *is_live {
                    SnapshotSource::Reconciler
                } else {
                    SnapshotSource::StatusBranch
                };
                (source, *time, &recorded.0, Some(&recorded.1))
            }
            None => {
                let mut sides =
                    revisions.iter().zip([SnapshotSource::Base, SnapshotSource::PullRequest]);
                let ((revision, commit), source) = sides.find(|((it, _), _)| !it.snapshots.is_empty()).context(
                    "there is no snapshot to plan against; fetch the status branch of this --name, or run `stowage snapshot` and commit what it writes",
                )?;
                let path = repo::resolve(&setting.path, SNAPSHOT_FILE).unwrap_or_default();
                (
                    source,
                    git.last_change(commit, &path)?,
                    &revision.snapshots,
                    revision.recorded_metrics.as_ref(),
                )
            }
        };
        let mut problems = Vec::new();
        let clusters = snapshot_files(snapshots, &mut problems);
        let mut metrics = Standstill::new(setting.given.clone());
        problems.extend(values.and_then(|file| metrics.recall(file).err()));
        if let Some(problem) = problems.iter().find(|problem| problem.is_error()) {
            bail!("{}", problem.headline());
        }
        let clusters = clusters.into_iter().map(|(name, _, objects)| (name, objects)).collect();
        Ok(Self { source, time, clusters, metrics, context })
    }

    /// As in a pass, an object that cannot be read is left out, and stops no other.
    fn fleet(&self, prices: &PriceTable) -> Fleet {
        let read = |objects| Snapshot::from_objects(objects, prices).0;
        self.clusters.iter().map(|(name, objects)| (name.clone(), read(objects))).collect()
    }

    /// Rehearses the pass over the base. The Secrets of `others` are hidden too.
    fn with_base<T>(
        &self,
        setting: &Setting,
        git: &Scratch,
        base: &Revision,
        others: &[&Revision],
        go_on: impl FnOnce(Rehearsal) -> Result<T>,
    ) -> Result<T> {
        let inventory = &self.context.inventory;
        let redactor = |earlier: &[Revision]| {
            let revisions = others.iter().copied().chain([base]).chain(earlier);
            Redactor::new(revisions.flat_map(Revision::objects).map(|object| &object.0))
        };
        let now = (Moment::now().millis() / 1000).cast_unsigned();
        let stage = Stage {
            fleet: &self.fleet(&base.config.prices),
            metrics: &self.metrics,
            past: &Past { resting: inventory.resting(now), ..Past::default() },
            mode: self.context.mode(),
            verdicts: &Verdicts::default(),
            redactor: &redactor(&[]),
        };
        let at_base = inventory.revisions.iter().filter(|(_, id)| **id == setting.base);
        let mut last_good: BTreeMap<_, _> = at_base.map(|(name, _)| (name.clone(), base)).collect();
        let rehearsal = stage.rehearse(base, &last_good, inventory.clone())?;

        // Earlier commits take time to read, and matter only for what the base holds at them.
        let roster = &rehearsal.decision.roster;
        let behind = inventory.revisions.iter().filter(|(name, id)| {
            **id != setting.base && (roster.is_held(name) || !base.is_complete())
        });
        let needed: BTreeSet<&RevisionId> = behind.clone().map(|(_, id)| id).collect();
        let earlier: Vec<Revision> = needed
            .into_iter()
            .filter_map(|id| setting.render(git, id, &self.context).ok())
            .collect();
        if earlier.is_empty() {
            return go_on(rehearsal);
        }
        let rendered = |id| earlier.iter().find(|revision| revision.id.as_ref() == Some(id));
        last_good.extend(behind.filter_map(|(name, id)| Some((name.clone(), rendered(id)?))));
        let stage = Stage { redactor: &redactor(&earlier), ..stage };
        go_on(stage.rehearse(base, &last_good, inventory.clone())?)
    }
}
