//! The first stages of a pass, for a working tree. Nothing here writes.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::decide::{World, decide};
use super::draft::{Caches, draft};
use super::prune::{Fate, fates};
use super::roster::Roster;
use super::verdicts::Verdicts;
use super::{ObjectDiff, PlanReport, Retained};
use crate::ampl::MetricValues;
use crate::cluster::{Cluster, Inventory};
use crate::diagnostic::{Diagnostic, Position, Redactor};
use crate::fleet::{ClusterName, Fleet, Snapshot};
use crate::plan::{Action, changes_from_snapshot};
use crate::render::Revision;

/// Every mistake that shows without a cluster, with the policies' verdicts on the objects as written.
pub fn check(revision: &Revision) -> BTreeSet<Diagnostic> {
    let mut problems = revision.problems.clone();
    read_snapshots(revision, &mut problems);
    problems.extend(
        revision.applications.values().flat_map(|application| application.problems.clone()),
    );
    let valid = revision.applications.values().filter(|application| application.is_valid());
    // The empty one is there so that a policy is tried even when no application is valid.
    let manifests: Vec<Vec<_>> =
        valid.map(|application| application.manifests().collect()).chain([Vec::new()]).collect();
    problems.extend(
        Verdicts::default()
            .judge(&revision.policies, &manifests, &redactor(revision))
            .into_iter()
            .flatten(),
    );
    problems.into_iter().collect()
}

/// Plans against the revision's `snapshot/` folder.
pub fn plan_offline(revision: &Revision, metrics: &MetricValues) -> Result<PlanReport> {
    let mut problems = revision.general_problems(metrics);
    let fleet = read_snapshots(revision, &mut problems);
    let world = World {
        fleet: &fleet,
        metrics,
        inventory: &Inventory::default(),
        verdicts: &Verdicts::default(),
        redactor: &redactor(revision),
    };
    let decision = decide(Roster::new(revision, &BTreeMap::new()), &world)?;
    Ok(PlanReport::new(&decision, &problems, changes_from_snapshot(&decision.plan, &fleet)))
}

pub struct LiveOutlook {
    pub plan: PlanReport,
    pub diffs: Vec<ObjectDiff>,
    pub retained: Vec<Retained>,
}

/// What a pass would do if the working tree were pushed.
pub async fn plan_live(
    cluster: &Cluster,
    revision: &Revision,
    metrics: &MetricValues,
) -> Result<LiveOutlook> {
    let inventory = cluster.load_inventory().await?;
    let draft =
        draft(cluster, revision, &BTreeMap::new(), &inventory, metrics, &mut Caches::default())
            .await?;
    let mut diffs: Vec<_> = draft
        .steps
        .iter()
        .filter_map(|step| ObjectDiff::of_step(step, &cluster.instance, &draft.redactor))
        .collect();
    let roster = &draft.decision.roster;
    let held = roster.entries.keys().filter(|name| roster.is_held(name)).cloned().collect();
    let mut retained = Vec::new();
    for (address, fate) in fates(&draft, &inventory, &cluster.instance, &held) {
        match fate {
            Fate::Delete(live) => diffs.push(ObjectDiff::new(
                Action::Delete,
                &address,
                [Some(live), None],
                &draft.redactor,
            )),
            Fate::Keep(reason) => retained.push(Retained::new(&address.1, reason, false)),
            Fate::Forget => {}
        }
    }
    let plan = PlanReport::new(
        &draft.decision,
        &draft.problems,
        diffs.iter().map(|diff| diff.change.clone()).collect(),
    );
    Ok(LiveOutlook { plan, diffs, retained })
}

fn redactor(revision: &Revision) -> Redactor {
    Redactor::new(revision.objects().map(|object| &object.0))
}

fn read_snapshots(revision: &Revision, problems: &mut Vec<Diagnostic>) -> Fleet {
    let mut fleet = Fleet::new();
    for (cluster, file) in &revision.snapshots {
        match file.objects(problems) {
            Ok(objects) => {
                let (snapshot, found) = Snapshot::from_objects(&objects, &revision.config.prices);
                let place = |problem: Diagnostic| {
                    problem
                        .at(&Position::start_of(&file.path))
                        .hint("correct that object in the snapshot")
                };
                problems.extend(found.into_iter().map(place));
                fleet.insert(cluster.clone(), snapshot);
            }
            Err(problem) => problems.push(problem),
        }
    }
    if let Some(file) = revision
        .snapshots
        .values()
        .next()
        .filter(|_| !revision.snapshots.contains_key(&ClusterName::local()))
    {
        let problem = Diagnostic::error("there is no snapshot of the cluster `local`")
            .hint("call this file snapshot/local.json");
        problems.push(problem.at(&Position::start_of(&file.path)));
    }
    fleet
}
