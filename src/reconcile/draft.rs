//! Everything that a pass would do, worked out without writing anything.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::compare::{Agreements, Step, compare};
use super::decide::{Decision, World, decide};
use super::expiry::ExpiringJobs;
use super::live::Live;
use super::prune;
use super::roster::Roster;
use super::scaling::Scaling;
use super::verdicts::Verdicts;
use crate::ampl::MetricValues;
use crate::cluster::{Cluster, Inventory};
use crate::diagnostic::{Diagnostic, Redactor};
use crate::fleet::{Address, AppName, Fleet, Object, Price, Snapshot, planning_fields};
use crate::plan::{Mode, Past};
use crate::render::Revision;
use crate::scale::Standstill;
use crate::sensor::Sources;

/// What is remembered between passes only to save work.
#[derive(Default)]
pub struct Caches {
    pub agreements: Agreements,
    verdicts: Verdicts,
}

/// Where the demands of applications with a metric model come from.
#[derive(Clone, Copy)]
pub enum Pace<'a> {
    /// The reconciler's sensors, which have a past.
    Running(&'a Scaling),
    /// One sample of each sensor, taken now.
    Once(&'a Sources),
}

/// What a pass knows before it reads the cluster's objects.
pub struct Situation<'a> {
    pub inventory: &'a Inventory,
    pub metrics: &'a MetricValues,
    pub pace: Pace<'a>,
    pub past: &'a Past,
    pub mode: Mode,
    pub report: &'a dyn Fn(&str),
}

pub struct Draft<'a> {
    pub decision: Decision<'a>,
    pub steps: Vec<Step>,
    /// Also has every object of the inventory.
    pub live: Live,
    /// What other reconcilers own, if that matters for pruning.
    pub neighbours: Result<BTreeSet<Address>>,
    pub observed: Vec<Object>,
    pub fleet: Fleet,
    /// What belongs to no application.
    pub problems: Vec<Diagnostic>,
    pub redactor: Redactor,
}

impl Draft<'_> {
    pub fn current_cost(&self) -> Price {
        self.fleet.values().map(Snapshot::hourly_cost).sum()
    }
}

pub async fn draft<'a>(
    cluster: &Cluster,
    head: &'a Revision,
    last_good: &BTreeMap<AppName, &'a Revision>,
    situation: &Situation<'_>,
    caches: &mut Caches,
) -> Result<Draft<'a>> {
    let Situation { inventory, metrics, pace, past, mode, report } = *situation;
    caches.agreements.begin_pass();
    caches.verdicts.begin_pass();
    let mut roster = Roster::new(head, last_good);

    // Objects are read before pods. Otherwise a workload could show as healthy beside a snapshot
    // that lacks its pods, and the next pass would have a plan to correct.
    let mut live = Live::default();
    let active = roster.active();
    let wanted = active
        .iter()
        .flat_map(|version| version.application.manifests())
        .map(|manifest| &manifest.object);
    live.read(cluster, wanted.map(|object| (object.key(), Some(object.api_version()))).collect())
        .await?;
    live.read(cluster, inventory.objects.keys().map(|(_, key)| (key.clone(), None)).collect())
        .await?;
    let mut observed = cluster.observe().await?;
    let expiring = ExpiringJobs::among(&active);
    for (address, entry) in inventory.objects.iter().filter(|(_, entry)| entry.run.is_some()) {
        let remembered = expiring.remembered(address, entry);
        if let Some(job) = remembered.filter(|_| matches!(live.get(&address.1), Ok(None))) {
            observed.push(planning_fields(&job));
            live.remember(job);
        }
    }
    let neighbours = match prune::may_delete_containers(head, inventory) {
        true => cluster.neighbours_objects().await,
        false => Ok(BTreeSet::new()),
    };
    let (snapshot, mut problems) = Snapshot::from_objects(&observed, &head.config.prices);
    problems.extend(head.general_problems(metrics));
    let fleet = Fleet::from([(cluster.name.clone(), snapshot)]);

    let revisions: BTreeMap<_, &Revision> =
        last_good.values().chain([&head]).map(|revision| (&revision.id, *revision)).collect();
    let redactor = Redactor::new(
        revisions
            .values()
            .flat_map(|revision| revision.objects())
            .chain(live.objects())
            .map(|object| &object.0),
    );
    let mut standstill = Standstill::new(metrics.clone());
    if let Pace::Once(sources) = pace {
        standstill.samples =
            sources.sample_once(active.iter().map(|it| it.application), &fleet).await;
    }
    loop {
        let world = World {
            fleet: &fleet,
            metrics,
            demand: &|input, application| match pace {
                Pace::Running(scaling) => {
                    scaling.demand(input, application, &live, &head.config.scaling)
                }
                Pace::Once(_) => standstill.demand(input, application),
            },
            inventory,
            past,
            mode,
            report,
            verdicts: &caches.verdicts,
            redactor: &redactor,
        };
        let mut decision = decide(roster.clone(), &world)?;
        let wanted = decision
            .plan
            .accepted()
            .flat_map(|(_, application)| application.manifests())
            .map(|(_, manifest)| &manifest.object);
        live.read(
            cluster,
            wanted.map(|object| (object.key(), Some(object.api_version()))).collect(),
        )
        .await?;
        let comparison =
            compare(cluster, &decision.plan, &live, &mut caches.agreements, &redactor).await?;
        let mut fell_back = false;
        for (name, (hold, problems)) in comparison.refused {
            // What was applied once need not go in whole again, so its other objects are still corrected.
            if decision.roster.is_at_last_good(&name) {
                decision.roster.report(&name, hold, problems);
                continue;
            }
            // Only these holds carry over. Others may have lacked just the room that is now free.
            fell_back = true;
            decision.roster.hold(&name, hold, problems);
            roster.entries.extend(decision.roster.entries.remove_entry(&name));
        }
        if !fell_back {
            return Ok(Draft {
                decision,
                steps: comparison.steps,
                live,
                neighbours,
                observed,
                fleet,
                problems,
                redactor,
            });
        }
    }
}
