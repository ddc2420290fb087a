//! What the worker knows of the cluster, and what a pass would make of the base there.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context as _, Result, bail};

use super::server::Offer;
use super::stage::{Rehearsal, Stage};
use super::{Setting, SnapshotSource};
use crate::diagnostic::Redactor;
use crate::fleet::{ClusterName, Fleet, Moment, Object, RevisionId, Snapshot};
use crate::git::Scratch;
use crate::plan::Past;
use crate::reconcile::{Context, Recording, Verdicts, recall, snapshot_file, snapshot_files};
use crate::render::Revision;
use crate::repo::{self, METRICS_FILE, SnapshotFile};
use crate::scale::Standstill;

/// Until the worker ends, which it does after one answer. Freeing would only take time.
pub fn keep<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

pub struct Ground {
    pub source: SnapshotSource,
    pub time: Moment,
    clusters: Vec<(ClusterName, Vec<Object>)>,
    metrics: Standstill,
    context: Context,
}

impl Ground {
    /// Without a recording, the first of `revisions` that has a snapshot supplies it.
    pub fn new(
        setting: &Setting,
        git: &Scratch,
        revisions: &[(&Revision, &RevisionId)],
    ) -> Result<Self> {
        let file = |path: &str, text: &str| SnapshotFile { path: path.into(), bytes: text.into() };
        let recorded;
        let (source, time, snapshots, values) = match &setting.recording {
            Some(Recording { is_live, time, snapshots, metrics, .. }) => {
                let snapshots: BTreeMap<_, _> = snapshots
                    .iter()
                    .map(|(it, text)| (it.clone(), file(&snapshot_file(it), text)))
                    .collect();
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
                let path = repo::resolve(
                    &setting.path,
                    revision.snapshots.values().next().map_or("", |it| &it.path),
                )
                .unwrap_or_default();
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
        let context = setting.recording.as_ref().map(|it| it.context.clone()).unwrap_or_default();
        Ok(Self { source, time, clusters, metrics, context })
    }

    /// At this revision's prices. As in a pass, an object that cannot be read stops no other.
    pub fn fleet(&self, revision: &Revision) -> Fleet {
        let read = |objects| Snapshot::from_objects(objects, &revision.config.prices).0;
        let unknown = self
            .context
            .clusters
            .iter()
            .map(|(name, it)| (name, Snapshot { contact: *it, ..Snapshot::default() }));
        let all = unknown.chain(self.clusters.iter().map(|(name, objects)| (name, read(objects))));
        all.map(|(name, it)| (name.clone(), it.with(revision.config.clusters.get(name)))).collect()
    }

    /// What still holds of the metrics once `merged` has replaced `base`.
    pub fn metrics_after(&self, base: &Revision, merged: &Revision) -> Standstill {
        let mut metrics = self.metrics.clone();
        let pairs = merged
            .applications
            .iter()
            .filter_map(|(name, new)| Some((base.applications.get(name)?, new)));
        pairs.for_each(|(old, new)| metrics.follow_edit(old, new));
        metrics
    }

    /// What a cluster itself has said that it serves. A snapshot in Git may be of nodes alone.
    pub fn offer(&self) -> Option<Offer<'_>> {
        let objects =
            self.clusters.iter().filter(|(it, _)| it.is_local()).flat_map(|(_, objects)| objects);
        let namespaces: BTreeSet<_> =
            objects.filter(|it| it.kind().is_namespace()).map(Object::name).collect();
        (!self.context.kinds.is_empty() && !namespaces.is_empty())
            .then_some(Offer { namespaces, kinds: &self.context.kinds })
    }

    /// The Secrets of `others` are hidden too.
    pub fn rehearse(
        &'static self,
        setting: &Setting,
        git: &Scratch,
        base: &'static Revision,
        others: &[&Revision],
    ) -> Result<Rehearsal<'static>> {
        let inventory = &self.context.inventory;
        let redactor = |earlier: &[Revision]| {
            let revisions = others.iter().copied().chain([base]).chain(earlier);
            keep(Redactor::new(revisions.flat_map(Revision::secrets)))
        };
        let past = recall(inventory, others.iter().copied().chain([base]), Moment::now());
        let stage = Stage {
            fleet: keep(self.fleet(base)),
            metrics: &self.metrics,
            past: keep(Past { unsteered: self.context.unsteered.clone(), ..past }),
            foundable: self.context.foundable.as_ref(),
            mode: self.context.mode(),
            verdicts: keep(Verdicts::default()),
            redactor: redactor(&[]),
        };
        let at_base = inventory.revisions.iter().filter(|(_, id)| **id == setting.base);
        let mut last_good: BTreeMap<_, _> = at_base.map(|(name, _)| (name.clone(), base)).collect();
        let rehearsal = stage.rehearse(base, &last_good, inventory, &[])?;

        // Earlier commits take time to read, and matter only for what the base holds at them.
        let (roster, is_complete) = (&rehearsal.decision.roster, base.is_complete());
        let behind = inventory
            .revisions
            .iter()
            .filter(|(name, id)| **id != setting.base && (roster.is_held(name) || !is_complete));
        let needed: BTreeSet<&RevisionId> = behind.clone().map(|(_, id)| id).collect();
        let mut renderer = crate::reconcile::Renderer::default();
        let earlier: &Vec<_> = keep(
            needed
                .into_iter()
                .filter_map(|id| setting.render(git, id, &mut renderer).ok())
                .collect(),
        );
        if earlier.is_empty() {
            return Ok(rehearsal);
        }
        let rendered = |id| earlier.iter().find(|revision| revision.id.as_ref() == Some(id));
        last_good.extend(behind.filter_map(|(name, id)| Some((name.clone(), rendered(id)?))));
        Stage { redactor: redactor(earlier), ..stage }.rehearse(base, &last_good, inventory, &[])
    }
}
