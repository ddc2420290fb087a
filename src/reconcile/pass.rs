//! One pass: draft, record the intent, apply, prune, report. It is safe to repeat and to interrupt.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use tokio::sync::watch;

use super::apply::apply;
use super::context::Context;
use super::devices::{Guards, Visits};
use super::draft::{Caches, Draft, Pace, Situation, draft};
use super::due::due_steps;
use super::events::Events;
use super::expiry::{self, ExpiringJobs};
use super::news::Journal;
use super::pinning::Pinning;
use super::plan_report::PlanReport;
use super::record::Record;
use super::revisions::Revisions;
use super::scaling::Scaling;
use super::status::{self, Progress};
use super::steering::{Steering, Webhook};
use super::step::Finding;
use super::upkeep::{Tended, Upkeep};
use super::workflows::{self, Phase, Runner, Workflows};
use super::{bases, connections, divisions, machines, moves, releases, rollback, sweep};
use crate::agent::Register;
use crate::cluster::{Clusters, Inventory, InventoryEntry, SourceId, Suspension};
use crate::courier::Courier;
use crate::fleet::{Address, AppName, Moment, RevisionId, SealKey, stands_for};
use crate::git::Source;
use crate::plan::{Action, Change, Past};
use crate::render::{Scopes, Shard};
use crate::sensor::Hub;

/// For so long, a new commit need not wait for discovery.
const DISCOVERY_LASTS: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Settings {
    pub reference: String,
    /// The watched folder, from the repository's top.
    pub path: String,
    pub shard: Option<Shard>,
    pub allowed_signers: Option<PathBuf>,
    pub age_key_file: Option<PathBuf>,
    pub may_adopt: bool,
    pub courier: Courier,
    pub agents: Arc<Register>,
    pub steering: Option<Webhook>,
    pub devices: crate::device::Access,
    pub guard_image: String,
}

pub struct Reconciler {
    pub(super) source: Arc<Source>,
    pub(super) settings: Settings,
    pub(super) scaling: Scaling,
    pub(super) clusters: Clusters,
    pub(super) caches: Caches,
    /// It may change in the middle of a pass.
    pub(super) suspension: watch::Sender<Suspension>,
    events: Events,
    journal: Journal,
    cluster_id: String,
    key: SealKey,
    steering: Option<Steering>,
    past: Past,
    visits: Visits,
    guards: Guards,
    revisions: Revisions,
    /// As the last pass left it, if that ended well.
    inventory: Option<Arc<Inventory>>,
    discovered: Instant,
}

impl Reconciler {
    pub async fn new(
        source: Arc<Source>,
        mut clusters: Clusters,
        hub: Arc<Hub>,
        settings: Settings,
    ) -> Result<Self> {
        clusters.home.discover().await?;
        let cluster = &clusters.home;
        let (cluster_id, key) = tokio::try_join!(cluster.id(), cluster.seal_key())?;
        Ok(Self {
            revisions: Revisions::new(Arc::clone(&source)),
            steering: settings.steering.clone().map(|webhook| Steering::start(cluster, webhook)),
            scaling: Scaling::new(hub, cluster).await,
            caches: Caches::default(),
            suspension: watch::Sender::default(),
            events: Events::default(),
            journal: Journal::default(),
            past: Past::default(),
            visits: Visits::new(settings.devices.clone()),
            guards: Guards::new(settings.guard_image.clone()),
            inventory: None,
            discovered: Instant::now(),
            source,
            settings,
            clusters,
            cluster_id,
            key,
        })
    }

    /// Saves what the next run should know of the metrics.
    pub async fn remember(&self) {
        self.scaling.remember(&self.clusters.home).await;
    }

    /// Returns when the metrics call for a pass over this revision.
    pub(super) async fn metrics_changed(&self, id: &RevisionId) {
        match self.revisions.rendered.get(id) {
            Some(head) => {
                self.scaling.news(&self.clusters.home, head, &self.revisions.rendered).await
            }
            None => std::future::pending().await,
        }
    }

    /// Reads what a pass starts from. Gives the inventory as it is stored, and as it is to be used.
    async fn prepare(&mut self, id: &RevisionId) -> Result<(Arc<Inventory>, Inventory)> {
        let known = self.inventory.take();
        let load = async {
            match known {
                Some(known) if self.clusters.home.has_inventory(&known).await? => Ok(known),
                _ => self.clusters.home.load_inventory().await.map(Arc::new),
            }
        };
        let (stored, suspension) = tokio::try_join!(load, self.clusters.home.suspension())?;
        self.suspension.send_replace(suspension);
        self.clusters.refresh(&stored.objects.keys().map(|(it, _)| it).collect()).await?;
        let mut inventory = Inventory::clone(&stored);
        if self.revisions.rendered.is_empty() {
            self.caches.surveyor.anticipate(&self.clusters, &inventory);
        }
        let mut is_due =
            self.revisions.rendered.contains_key(id) || self.discovered.elapsed() > DISCOVERY_LASTS;
        loop {
            if is_due {
                self.clusters.discover().await?;
                self.discovered = Instant::now();
            }
            let scopes = Scopes::built_in()
                .with(self.clusters.cluster_wide())
                .within(self.clusters.home.confined_to.as_deref());
            self.revisions
                .render((&self.clusters, &self.key), id, &mut inventory, scopes, &self.settings)
                .await?;
            let mut objects =
                self.revisions.rendered.get(id).into_iter().flat_map(|head| head.objects());
            if std::mem::replace(&mut is_due, true)
                || objects.all(|object| self.clusters.all().any(|it| it.kinds().serves(object)))
            {
                return Ok((stored, inventory));
            }
        }
    }

    pub(super) async fn pass(&mut self, id: &RevisionId) -> Result<Record> {
        let (mut stored, mut inventory) = self.prepare(id).await?;
        let rendered = &self.revisions.rendered;
        let head = rendered.get(id).with_context(|| format!("commit {id} was not rendered"))?;
        inventory.size_before.get_or_insert(inventory.objects.len());
        bases::note(head, &mut inventory);
        self.settings.agents.settle(&mut inventory.measurements).await?;
        if self.settings.shard.is_some() {
            expiry::inherit(&self.clusters.home, head, &mut inventory).await?;
        }
        // A mistyped path has no objects, and is no second repository.
        if head.has_objects() || head.config.prune.allow_empty {
            inventory.note_source(&SourceId {
                url: self.source.location().identity(),
                path: self.settings.path.clone(),
            });
        }
        let last_good: BTreeMap<_, _> = inventory
            .revisions
            .iter()
            .filter_map(|(name, id)| Some((name.clone(), rendered.get(id)?)))
            .collect();
        let mut pinning = Pinning::verify(&self.clusters, self.steering.as_ref()).await;
        let misplaced = self.steering.iter().flat_map(Steering::take_misplaced);
        let cooldown = head.config.placement.move_cooldown;
        moves::update_rests(&self.clusters.home, &mut inventory, misplaced, cooldown);
        let promises = std::mem::take(&mut self.past.promises);
        self.past =
            Past { promises, ..divisions::recall(&inventory, rendered.values(), Moment::now()) };
        let mode = pinning.mode(&mut self.past);
        let mut is_second = false;
        let (mut draft, suspension) = loop {
            let suspension = self.suspension.borrow().clone();
            let situation = Situation {
                inventory: &inventory,
                suspension: &suspension,
                key: Some(&self.key),
                may_adopt: self.settings.may_adopt,
                metrics: &self.scaling.hub.given,
                pace: Pace::Running(&self.scaling),
                past: &self.past,
                mode,
                report: &|_| {},
            };
            let draft =
                draft(&self.clusters, head, &last_good, &situation, &mut self.caches).await?;
            let is_informed =
                !self.scaling.follow(&draft).await || std::mem::replace(&mut is_second, true);
            if is_informed && *self.suspension.borrow() == suspension {
                break (draft, suspension);
            }
        };

        let known = rendered.values().flat_map(|it| it.applications.values());
        workflows::forget(&mut inventory, known.map(|it| &it.workflow), &self.key);
        let at_first = (inventory.workflows.clone(), inventory.releases.clone());
        let workflows = Workflows::advance(&draft, &mut inventory, &self.key, Moment::now());
        releases::begin(&draft, &mut inventory);
        let is_due = due_steps(&draft, &inventory, &workflows);
        let listed = inventory.objects.len();
        for (step, _) in
            draft.steps.iter().zip(&is_due).filter(|(it, due)| **due || it.action.is_none())
        {
            if !inventory.objects.contains_key(&step.address) {
                inventory
                    .objects
                    .insert(step.address.clone(), InventoryEntry::of(&step.application));
            }
        }
        inventory.outages.clone_from(&draft.outages.all);
        let is_divided_anew = divisions::note(&draft.decision, &mut inventory, Moment::now());
        let has_orders = machines::order(&draft.decision, &mut inventory, Moment::now());
        let has_moves = pinning.choose(&draft, &mut inventory, &suspension).await?;
        // The intent is saved first, so that a crash cannot leave an object or a pod that nothing lists.
        if inventory.objects.len() > listed
            || has_moves
            || has_orders
            || is_divided_anew
            || inventory.releases != at_first.1
        {
            self.clusters.home.save_inventory(&mut inventory).await?;
            stored = Arc::new(inventory.clone());
        }
        let unsteered = pinning.begin(&draft, &mut self.past, &is_due).await;

        let intended: Vec<Option<Action>> = draft.steps.iter().map(|step| step.action).collect();
        let due =
            draft.steps.iter_mut().zip(&is_due).filter(|(_, due)| **due).map(|(step, _)| step);
        let suspension = self.suspension.subscribe();
        let failures =
            apply(&mut self.clusters, due.collect(), &draft.redactor, &suspension).await?;
        // The writes may have ended a step, so that the next pass can begin another.
        let before = workflows;
        let (sources, courier) = (&self.scaling.hub.sources, &self.settings.courier);
        let runner =
            Runner { clusters: &self.clusters, sources, courier, key: &self.key, draft: &draft };
        let workflows = runner.advance(&mut inventory, |it| suspension.borrow().covers(it)).await?;
        let goes_on = workflows.at(Phase::Waiting).next().is_some()
            || !workflows.concluding.is_empty()
            || workflows.steps != before.steps;
        let mut incomplete = releases::finish(&draft, &mut inventory, &self.key);
        incomplete.extend(
            workflows
                .at(Phase::Suspended)
                .chain(workflows.at(Phase::Waiting))
                .chain(workflows.unfinished.keys())
                .cloned(),
        );
        let has_advanced = inventory.workflows != at_first.0 || inventory.releases != at_first.1;
        let mut progress =
            Progress { failures, unsteered, incomplete, workflows, ..Progress::default() };
        let mut unfinished =
            note_writes(&draft, &intended, &self.key, &mut inventory, &mut progress);
        unfinished.extend(connections::note(head, &mut inventory, &unfinished));
        let unsettled = draft.steps.iter().zip(&intended).filter(|(_, it)| it.is_some());
        let unsettled = unsettled.map(|(step, _)| &step.application).collect();
        let goes_back = rollback::note(&draft, &unsettled, rendered, &mut inventory, &self.key);
        sweep::prune(
            &self.clusters,
            &draft,
            &mut inventory,
            &unfinished,
            &suspension,
            &mut progress,
        )
        .await;
        let paused = suspension.borrow().clone();
        let mut upkeep = Upkeep {
            clusters: &self.clusters,
            draft: &draft,
            suspension: &paused,
            inventory: &mut inventory,
            now: Moment::now(),
            outcome: Tended::default(),
        };
        if !paused.everything {
            upkeep.tend_machines().await?;
        }
        // A shard is shown no devices, which must not be taken for their removal.
        if self.settings.shard.is_none() {
            upkeep.tend_devices(&mut self.visits, &mut self.guards, &self.caches.verdicts).await?;
        }
        let tended = upkeep.outcome;
        if inventory.has_news_for(&stored) || !tended.lines.is_empty() {
            self.clusters.home.save_inventory(&mut inventory).await?;
        }

        let written =
            draft.steps.iter().zip(&is_due).filter(|(step, due)| **due && step.action.is_none());
        let written: BTreeSet<&Address> = written.map(|(step, _)| &step.address).collect();
        let resizes = self
            .scaling
            .note_pass(&self.clusters.home, &draft, |dial| {
                written.iter().any(|it| stands_for(dial, it))
            })
            .await;
        self.events.tell(&self.clusters, &draft, &resizes).await;
        let has_advanced = has_advanced || !tended.lines.is_empty();
        self.journal.add(resizes.into_iter().map(|resize| resize.line).chain(tended.lines));

        let plan = PlanReport::new(
            &draft.decision,
            &draft.fleet,
            &draft.problems,
            std::mem::take(&mut progress.changes),
        );
        let status = status::report(
            &self.clusters.home.instance,
            &self.cluster_id,
            &draft,
            &inventory,
            progress,
        );
        let has_more = goes_back
            || tended.has_more
            || goes_on
            || has_advanced
            || divisions::are_under_way(&draft.decision, |it| draft.live.knows(it))
            || self.clusters.reachable().any(|it| !draft.live.knows(&it.name))
            || moves::are_under_way(&draft, &inventory, &suspension.borrow());
        let context = Context::new(mode, &self.past, &self.settings, &self.clusters, &draft.fleet);
        let inventory = Arc::clone(self.inventory.insert(Arc::new(inventory)));
        let mut record =
            Record::new(status, plan, draft, context, inventory, self.journal.clone(), has_more);
        record.has_advanced = has_advanced;
        record.wake_after = record.wake_after.into_iter().chain(tended.wake_after).min();
        Ok(record)
    }
}

/// Enters what the cluster now has. Gives the applications that are not at the newest revision.
fn note_writes(
    draft: &Draft,
    intended: &[Option<Action>],
    key: &SealKey,
    inventory: &mut Inventory,
    progress: &mut Progress,
) -> BTreeSet<AppName> {
    let roster = &draft.decision.roster;
    let expiring = ExpiringJobs::among(&roster.active());
    let (mut cut_off, mut under_way) = (BTreeSet::new(), progress.incomplete.clone());
    for (step, intended) in draft.steps.iter().zip(intended) {
        if step.action.is_some() {
            if step.finding == Finding::Unreached { &mut cut_off } else { &mut under_way }
                .insert(step.application.clone());
            progress.incomplete.insert(step.application.clone());
            continue;
        }
        progress.changes.extend(intended.map(|action| Change::new(action, step.address.clone())));
        let Some(entry) = inventory.objects.get_mut(&step.address) else { continue };
        (entry.application, entry.deletion) = (step.application.clone(), None);
        if !matches!(step.finding, Finding::Drifted | Finding::Unreached) {
            entry.uid = step.seen.as_ref().map(|seen| seen.uid.to_string());
            entry.run = step.seen.as_ref().and_then(|seen| expiring.run(&step.address, seen));
            entry.agreed = step.agreement(Some(key));
        }
    }
    let (unfinished, finished): (BTreeSet<AppName>, BTreeSet<AppName>) = roster
        .entries
        .keys()
        .cloned()
        .partition(|name| roster.is_held(name) || progress.incomplete.contains(name));
    // Otherwise a mistake during the outage would take the other clusters back.
    let is_applied_somewhere = |name: &AppName| {
        draft.steps.iter().any(|it| it.application == *name && it.finding != Finding::Unreached)
    };
    cut_off.retain(|it| !under_way.contains(it) && !roster.is_held(it) && is_applied_somewhere(it));
    inventory.lagging.retain(|it| unfinished.contains(it));
    inventory.lagging.extend(cut_off.clone());
    inventory.revisions.extend(
        finished
            .into_iter()
            .chain(cut_off)
            .filter_map(|name| Some((name, roster.head.id.clone()?))),
    );
    unfinished
}
