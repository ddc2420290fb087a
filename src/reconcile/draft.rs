//! Everything that a pass would do, worked out without writing anything.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;

use super::compare::Examiner;
use super::decide::{Decision, World, decide};
use super::expiry::ExpiringJobs;
use super::live::Live;
use super::outages::Outages;
use super::roster::{Hold, Roster, Version};
use super::scaling::Scaling;
use super::step::Step;
use super::survey::{Survey, Surveyor, misspelt_clusters, misspelt_places};
use super::verdicts::Verdicts;
use super::{bases, departures, divisions, prune, rollback};
use crate::ampl::MetricValues;
use crate::cluster::{Clusters, Inventory, Observed, Suspension};
use crate::diagnostic::{Diagnostic, Redactor};
use crate::fleet::{Address, AppName, ClusterName, Fleet, Object, Price, SealKey, Snapshot};
use crate::plan::{Mode, Past};
use crate::render::Revision;
use crate::scale::Standstill;
use crate::sensor::Sources;

const MOST_TRIES: usize = 3;

/// What is remembered between passes only to save work.
#[derive(Default)]
pub struct Caches {
    pub surveyor: Surveyor,
    pub(super) verdicts: Verdicts,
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
    pub suspension: &'a Suspension,
    pub key: Option<&'a SealKey>,
    pub may_adopt: bool,
    pub metrics: &'a MetricValues,
    pub pace: Pace<'a>,
    pub past: &'a Past,
    pub mode: Mode,
    pub report: &'a dyn Fn(&str),
}

pub struct Draft<'a> {
    pub decision: Decision<'a>,
    pub steps: Vec<Step>,
    /// It has fetched whatever has left Git.
    pub live: Live,
    /// What other reconcilers own, if that matters for pruning.
    pub neighbours: Result<BTreeSet<Address>>,
    /// The copies that Git still has, and that are no longer wanted in their cluster.
    pub vacated: BTreeSet<Address>,
    pub observed: BTreeMap<ClusterName, Observed>,
    pub outages: Outages,
    /// The clusters that have objects, and that the reconciler is no longer given.
    pub ungiven: BTreeSet<ClusterName>,
    pub fleet: Arc<Fleet>,
    /// What belongs to no application.
    pub problems: Vec<Diagnostic>,
    pub redactor: Redactor,
}

impl Draft<'_> {
    pub fn pods(&self, cluster: &ClusterName) -> impl Iterator<Item = Object> + use<'_> {
        self.observed.get(cluster).into_iter().flat_map(Observed::pods)
    }

    pub fn current_cost(&self) -> Price {
        self.fleet.values().map(Snapshot::hourly_cost).sum()
    }
}

/// Begins again if a cluster stops answering on the way.
pub async fn draft<'a>(
    clusters: &Clusters,
    head: &'a Revision,
    last_good: &BTreeMap<AppName, &'a Revision>,
    situation: &Situation<'_>,
    caches: &mut Caches,
) -> Result<Draft<'a>> {
    let mut tries = 1..MOST_TRIES;
    loop {
        let draft = draft_once(clusters, head, last_good, situation, caches).await?;
        if clusters.unreached().keys().all(|it| !draft.live.knows(it)) || tries.next().is_none() {
            return Ok(draft);
        }
    }
}

/// Reads whatever has left Git, and lets Jobs that have deleted themselves count as done.
async fn complete(
    Survey { live, observed, .. }: &mut Survey,
    clusters: &Clusters,
    leftovers: Vec<&Address>,
    active: &[Version<'_>],
    inventory: &Inventory,
) -> Result<()> {
    let jobs = || inventory.objects.iter().filter(|(_, entry)| entry.run.is_some());
    let unseen = jobs().map(|(address, _)| address).filter(|it| live.sighting(it).is_none());
    live.fetch(clusters, leftovers.into_iter().chain(unseen).cloned().collect()).await?;
    let expiring = ExpiringJobs::among(active);
    for (address, entry) in jobs() {
        let remembered = expiring.remembered(address, entry);
        if let Some(job) = remembered.filter(|_| matches!(live.fetched(address), Some(Ok(None)))) {
            observed.entry(address.0.clone()).and_modify(|it| it.add(&job));
            live.remember(&address.0, &job, &clusters.home.instance);
        }
    }
    Ok(())
}

async fn draft_once<'a>(
    clusters: &Clusters,
    head: &'a Revision,
    last_good: &BTreeMap<AppName, &'a Revision>,
    situation: &Situation<'_>,
    caches: &mut Caches,
) -> Result<Draft<'a>> {
    let Situation { inventory, key, may_adopt, metrics, pace, past, mode, report, .. } = *situation;
    caches.verdicts.begin_pass();
    let mut roster = roster(head, last_good, situation);
    let active = roster.active();
    let components: Vec<_> = active.iter().flat_map(|it| &it.application.components).collect();
    let grace = head.config.placement.failover_after;
    let mut survey = caches.surveyor.survey(clusters, &components, inventory, grace).await?;
    let leftovers = prune::leftovers(head, inventory);
    let neighbours = match prune::concern_neighbours(head, &leftovers) {
        true => clusters.home.neighbours_objects().await.map(|it| it.into_keys().collect()),
        false => Ok(BTreeSet::new()),
    };
    complete(&mut survey, clusters, leftovers, &active, inventory).await?;
    let (fleet, mut problems) = caches.surveyor.fleet(&survey, &head.config);
    let Survey { mut live, observed, outages } = survey;
    departures::hold(&mut roster, inventory, &fleet);
    problems.extend(outages.problems());
    problems.extend(head.general_problems(metrics));
    problems.extend(misspelt_clusters(&head.config, &fleet));
    problems.extend(misspelt_places(&inventory.measurements, &fleet));

    let revisions: BTreeMap<_, &Revision> =
        last_good.values().chain([&head]).map(|revision| (&revision.id, *revision)).collect();
    let written = revisions.values().flat_map(|revision| revision.secrets());
    let redactor = Redactor::new(written.chain(live.secrets()));
    let mut standstill = Standstill::new(metrics.clone());
    if let Pace::Once(sources) = pace {
        standstill.samples =
            sources.sample_once(active.iter().map(|it| it.application), &fleet).await;
    }
    let mut bars = departures::Bars::default();
    loop {
        let barred = (!bars.clusters.is_empty())
            .then(|| Past { barred: bars.clusters.clone(), ..past.clone() });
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
            foundable: Some(&clusters.foundable()),
            past: barred.as_ref().unwrap_or(past),
            mode,
            report,
            verdicts: &caches.verdicts,
            redactor: &redactor,
        };
        let mut decision = decide(roster.clone(), &world)?;
        let examiner = Examiner {
            clusters,
            live: &live,
            inventory,
            key,
            settings: head.config.apply,
            redactor: &redactor,
            may_adopt,
            is_shown: matches!(pace, Pace::Once(_)),
            rivals: Default::default(),
        };
        let comparison = examiner.compare(&decision.plan).await?;
        if bars.learn(&decision, &comparison, inventory) {
            continue;
        }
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
            bars.tell(&mut decision.roster);
            let mut vacated = divisions::vacated(&decision, inventory);
            // What runs no pods of its own shows only in its health whether the new copy works.
            let unready: BTreeSet<_> = comparison
                .steps
                .iter()
                .filter(|it| !vacated.is_empty() && !it.is_ready())
                .map(|it| &it.address.1)
                .collect();
            vacated.retain(|(_, key)| !unready.contains(key));
            live.fetch(clusters, vacated.iter().cloned().collect()).await?;
            let ungiven = outages.all.keys().filter(|it| !clusters.is_given(it)).cloned().collect();
            return Ok(Draft {
                vacated,
                outages,
                ungiven,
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

/// With what is suspended or rolled back held from the start.
fn roster<'a>(
    head: &'a Revision,
    last_good: &BTreeMap<AppName, &'a Revision>,
    situation: &Situation,
) -> Roster<'a> {
    let Situation { inventory, suspension, key, .. } = *situation;
    let mut roster = Roster::new(head, last_good);
    bases::hold(&mut roster, inventory);
    super::connections::hold(&mut roster, inventory);
    for name in key.map(|key| rollback::rolled_back(head, inventory, key)).unwrap_or_default() {
        let healthy = inventory.revisions.get(&name).map_or("", |id| id.short());
        let problem =
            Diagnostic::error(format!("its rollout failed, so it is back at commit {healthy}"));
        roster.hold(
            &name,
            Hold::RolledBack,
            vec![problem.hint("push a change to it, which is then tried")],
        );
    }
    let known = head.applications.keys().chain(inventory.revisions.keys());
    known.filter(|name| suspension.covers(name)).for_each(|name| roster.suspend(name));
    // Renaming a suspended application, or moving its objects, does not resume it.
    let is_suspended = |address: &Address| {
        inventory.objects.get(address).is_some_and(|it| suspension.covers(&it.application))
    };
    for (name, application) in
        head.applications.iter().filter(|_| !suspension.applications.is_empty())
    {
        if application.addressed().any(|(address, _)| is_suspended(&address)) {
            roster.suspend(name);
        }
    }
    roster
}
