//! What a pass would do to the cluster if a working tree were pushed. Nothing here writes.

use std::collections::BTreeMap;

use anyhow::Result;

use super::draft::{Caches, Pace, Situation, draft};
use super::prune::{Fate, fates};
use super::{ObjectDiff, PlanReport, Retained};
use crate::ampl::MetricValues;
use crate::cluster::Cluster;
use crate::plan::{Action, Mode, Past};
use crate::render::Revision;
use crate::sensor::Sources;

pub struct DryRun {
    pub plan: PlanReport,
    pub diffs: Vec<ObjectDiff>,
    pub retained: Vec<Retained>,
}

pub async fn dry_run(
    cluster: &Cluster,
    revision: &Revision,
    metrics: &MetricValues,
    sources: &Sources,
    report: &dyn Fn(&str),
) -> Result<DryRun> {
    let inventory = cluster.load_inventory().await?;
    let past = Past { resting: inventory.resting(super::moves::now()), ..Past::default() };
    let situation = Situation {
        inventory: &inventory,
        metrics,
        pace: Pace::Once(sources),
        past: &past,
        mode: Mode::Move,
        report,
    };
    let draft =
        draft(cluster, revision, &BTreeMap::new(), &situation, &mut Caches::default()).await?;
    let mut diffs: Vec<_> = draft
        .steps
        .iter()
        .filter_map(|step| ObjectDiff::of_step(step, &cluster.instance, &draft.redactor))
        .collect();
    let held = draft.decision.roster.held();
    let mut retained = Vec::new();
    for (address, fate) in fates(&draft, &inventory, &cluster.instance, &held) {
        match fate {
            Fate::Delete(live) => diffs.push(ObjectDiff::new(
                Action::Delete,
                &address,
                "cluster",
                [Some(live), None],
                &draft.redactor,
            )),
            Fate::Keep(reason) => retained.push(Retained::new(&address.1, reason, false)),
            Fate::Forget => {}
        }
    }
    let plan = PlanReport::new(
        &draft.decision,
        &draft.fleet,
        &draft.problems,
        diffs.iter().map(|diff| diff.change.clone()).collect(),
    );
    Ok(DryRun { plan, diffs, retained })
}
