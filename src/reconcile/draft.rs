//! Everything that a pass would do, worked out without writing anything.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;

use super::compare::Examiner;
use super::decide::{Decision, World, decide};
use super::expiry::ExpiringJobs;
use super::live::Live;
use super::roster::{Hold, Roster};
use super::scaling::Scaling;
use super::step::Step;
use super::verdicts::Verdicts;
use super::{bases, prune, rollback};
use crate::ampl::MetricValues;
use crate::cluster::{Cluster, Inventory, Mirror, Observed, Suspension, Wanted};
use crate::diagnostic::{Diagnostic, Redactor, closest};
use crate::fleet::{
    Address, AppName, Fleet, GroupKind, Latencies, Object, Price, PriceTable, REGION_LABEL,
    SealKey, Snapshot, ZONE_LABEL,
};
use crate::plan::{Mode, Past};
use crate::render::Revision;
use crate::scale::Standstill;
use crate::sensor::Sources;

/// What is remembered between passes only to save work.
#[derive(Default)]
pub struct Caches {
    pub mirror: Mirror,
    verdicts: Verdicts,
    fleet: Option<KnownFleet>,
}

struct KnownFleet {
    source: (Observed, PriceTable),
    fleet: Arc<Fleet>,
    problems: Vec<Diagnostic>,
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
    pub observed: Observed,
    pub fleet: Arc<Fleet>,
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
    let Situation { inventory, key, may_adopt, metrics, pace, past, mode, report, .. } = *situation;
    caches.verdicts.begin_pass();
    let mut roster = roster(head, last_good, situation);
    let active = roster.active();
    let objects = active.iter().flat_map(|it| it.application.manifests()).map(|it| &*it.object);
    caches.mirror.refresh(cluster, &wanted(cluster, objects, inventory)).await?;
    // Objects are read before pods. Otherwise a workload could show as healthy beside a snapshot
    // that lacks its pods, and the next pass would have a plan to correct.
    let mut live = Live::new(caches.mirror.sightings());
    let mut observed = caches.mirror.observed();
    observed.add_latencies(&inventory.latencies);

    let leftovers = prune::leftovers(head, inventory);
    let neighbours = match prune::concern_neighbours(head, &leftovers) {
        true => cluster.neighbours_objects().await.map(|it| it.into_keys().collect()),
        false => Ok(BTreeSet::new()),
    };
    let jobs = || inventory.objects.iter().filter(|(_, entry)| entry.run.is_some());
    let unseen = jobs().map(|(address, _)| address).filter(|(_, key)| live.sighting(key).is_none());
    live.fetch(cluster, leftovers.into_iter().chain(unseen).map(|(_, key)| key.clone()).collect())
        .await?;
    let expiring = ExpiringJobs::among(&active);
    for (address, entry) in jobs() {
        let remembered = expiring.remembered(address, entry);
        if let Some(job) = remembered.filter(|_| matches!(live.fetched(&address.1), Some(Ok(None))))
        {
            observed.add(&job);
            live.remember(cluster, &job);
        }
    }
    let (fleet, mut problems) = caches.fleet(cluster, &observed, &head.config.prices);
    problems.extend(head.general_problems(metrics));
    problems.extend(misspelt_places(&inventory.latencies, &fleet));

    let revisions: BTreeMap<_, &Revision> =
        last_good.values().chain([&head]).map(|revision| (&revision.id, *revision)).collect();
    let written = revisions.values().flat_map(|revision| revision.secrets());
    let redactor = Redactor::new(written.chain(live.secrets()));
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
        let examiner = Examiner {
            cluster,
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

/// An agent may well be on no node, so only a name that is close to a known one is taken for a slip.
fn misspelt_places(latencies: &Latencies, fleet: &Fleet) -> Vec<Diagnostic> {
    let nodes = fleet.values().flat_map(|it| it.nodes.values()).filter(|_| !latencies.is_empty());
    let areas = nodes
        .clone()
        .flat_map(|it| [ZONE_LABEL, REGION_LABEL].map(|key| it.labels.get(key)))
        .flatten();
    let known: BTreeSet<&str> =
        nodes.map(|it| it.name.as_str()).chain(areas.map(String::as_str)).collect();
    let named: BTreeSet<&str> = latencies
        .iter()
        .flat_map(|(name, peers)| peers.keys().map(String::as_str).chain([name.as_str()]))
        .collect();
    let warning = |name: &&str| {
        let problem = Diagnostic::warning(format!(
            "an agent measures `{name}`, which is no node, zone or region"
        ));
        Some(problem.hint(format!("did you mean `{}`?", closest(name, known.iter().copied())?)))
    };
    named.difference(&known).filter_map(warning).collect()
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

/// What to watch for these objects, and for those of the inventory.
pub fn wanted<'a>(
    cluster: &Cluster,
    objects: impl Iterator<Item = &'a Object>,
    inventory: &Inventory,
) -> Wanted {
    let mut places: BTreeSet<_> = objects
        .map(|it| (it.api_version(), it.0["kind"].as_str(), it.metadata("namespace")))
        .collect();
    let of_objects: BTreeSet<_> = places
        .iter()
        .map(|(version, kind, _)| (version.split_once('/').unwrap_or_default().0, *kind))
        .collect();
    for (_, key) in inventory.objects.keys() {
        let (group, kind) = key.kind.pair();
        let version = cluster
            .kinds()
            .versions(&key.kind)
            .next()
            .filter(|_| !of_objects.contains(&(group, Some(kind))));
        places.extend(version.map(|version| (version, Some(kind), key.namespace.as_deref())));
    }
    let mut wanted = Wanted::new();
    for (version, kind, namespace) in places {
        let kind = GroupKind::from_api_version(version, kind.unwrap_or_default());
        wanted.entry((kind, version.to_owned())).or_default().extend(namespace.map(str::to_owned));
    }
    wanted
}

impl Caches {
    fn fleet(
        &mut self,
        cluster: &Cluster,
        observed: &Observed,
        prices: &PriceTable,
    ) -> (Arc<Fleet>, Vec<Diagnostic>) {
        let source = (observed.clone(), prices.clone());
        self.fleet.take_if(|known| known.source != source);
        let known = self.fleet.get_or_insert_with(|| {
            let (snapshot, problems) = observed.snapshot(prices);
            KnownFleet {
                source,
                fleet: Arc::new([(cluster.name.clone(), snapshot)].into()),
                problems,
            }
        });
        (Arc::clone(&known.fleet), known.problems.clone())
    }
}
