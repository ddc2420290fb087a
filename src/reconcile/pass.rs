//! One pass: draft, record the intent, apply, prune, report. It is safe to repeat and to interrupt.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use tokio::sync::watch;

use super::apply::apply;
use super::context::Context;
use super::draft::{Caches, Draft, Pace, Situation, draft, wanted};
use super::due::due_steps;
use super::events::Events;
use super::expiry::{self, ExpiringJobs};
use super::news::Journal;
use super::plan_report::PlanReport;
use super::record::Record;
use super::revisions::Revisions;
use super::scaling::Scaling;
use super::status::{self, Progress};
use super::steering::{self, Steering, Webhook};
use super::step::Finding;
use super::workflows::{self, Phase, Runner, Workflows};
use super::{bases, moves, releases, rollback, sweep};
use crate::agent::Register;
use crate::cluster::{Cluster, Inventory, InventoryEntry, SourceId, Suspension};
use crate::courier::Courier;
use crate::fleet::{Address, AppName, Moment, RevisionId, SealKey};
use crate::git::Source;
use crate::plan::{Action, Change, Mode, Past};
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
}

pub struct Reconciler {
    pub(super) source: Arc<Source>,
    pub(super) settings: Settings,
    pub(super) scaling: Scaling,
    pub(super) cluster: Cluster,
    pub(super) caches: Caches,
    /// It may change in the middle of a pass.
    pub(super) suspension: watch::Sender<Suspension>,
    events: Events,
    journal: Journal,
    cluster_id: String,
    key: SealKey,
    steering: Option<Steering>,
    past: Past,
    revisions: Revisions,
    /// As the last pass left it, if that ended well.
    inventory: Option<Arc<Inventory>>,
    discovered: Instant,
}

impl Reconciler {
    pub async fn new(
        source: Arc<Source>,
        mut cluster: Cluster,
        hub: Arc<Hub>,
        settings: Settings,
    ) -> Result<Self> {
        cluster.discover().await?;
        let (cluster_id, key) = tokio::try_join!(cluster.id(), cluster.seal_key())?;
        Ok(Self {
            revisions: Revisions::new(Arc::clone(&source)),
            steering: settings.steering.clone().map(|webhook| Steering::start(&cluster, webhook)),
            scaling: Scaling::new(hub, &cluster).await,
            caches: Caches::default(),
            suspension: watch::Sender::default(),
            events: Events::default(),
            journal: Journal::default(),
            past: Past::default(),
            inventory: None,
            discovered: Instant::now(),
            source,
            settings,
            cluster,
            cluster_id,
            key,
        })
    }

    /// Saves what the next run should know of the metrics.
    pub async fn remember(&self) {
        self.scaling.remember(&self.cluster).await;
    }

    /// Returns when the metrics call for a pass over this revision.
    pub(super) async fn metrics_changed(&self, id: &RevisionId) {
        match self.revisions.rendered.get(id) {
            Some(head) => self.scaling.news(&self.cluster, head, &self.revisions.rendered).await,
            None => std::future::pending().await,
        }
    }

    /// Reads what a pass starts from. Gives the inventory as it is stored, and as it is to be used.
    async fn prepare(&mut self, id: &RevisionId) -> Result<(Arc<Inventory>, Inventory)> {
        let known = self.inventory.take();
        let load = async {
            match known {
                Some(known) if self.cluster.has_inventory(&known).await? => Ok(known),
                _ => self.cluster.load_inventory().await.map(Arc::new),
            }
        };
        let (stored, suspension) = tokio::try_join!(load, self.cluster.suspension())?;
        self.suspension.send_replace(suspension);
        let mut inventory = Inventory::clone(&stored);
        if self.revisions.rendered.is_empty() {
            self.caches
                .mirror
                .anticipate(&self.cluster, &wanted(&self.cluster, std::iter::empty(), &inventory));
        }
        let mut is_due =
            self.revisions.rendered.contains_key(id) || self.discovered.elapsed() > DISCOVERY_LASTS;
        loop {
            if is_due {
                self.cluster.discover().await?;
                self.discovered = Instant::now();
            }
            let kinds = self.cluster.kinds();
            let scopes = Scopes::built_in()
                .with(kinds.cluster_wide())
                .within(self.cluster.confined_to.as_deref());
            self.revisions
                .render((&self.cluster, &self.key), id, &mut inventory, scopes, &self.settings)
                .await?;
            let mut objects =
                self.revisions.rendered.get(id).into_iter().flat_map(|head| head.objects());
            if std::mem::replace(&mut is_due, true) || objects.all(|object| kinds.serves(object)) {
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
        self.settings.agents.settle(&mut inventory.latencies).await?;
        if self.settings.shard.is_some() {
            expiry::inherit(&self.cluster, head, &mut inventory).await?;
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
        let reachable = match &self.steering {
            Some(steering) => steering.verify(&self.cluster).await,
            None => Err("there is no --steer-url".to_owned()),
        };
        let misplaced = self.steering.iter().flat_map(Steering::take_misplaced);
        moves::update_rests(
            &self.cluster,
            &mut inventory,
            misplaced,
            head.config.placement.move_cooldown,
        );
        self.past.resting = inventory.resting(moves::now());
        let mode = if reachable.is_ok() { Mode::Move } else { Mode::Place };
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
                draft(&self.cluster, head, &last_good, &situation, &mut self.caches).await?;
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
        let busy = inventory.moves.iter().map(|record| record.workload.clone()).collect();
        moves::advance(&self.cluster, &draft, &mut inventory, &suspension).await?;
        let chosen = moves::choose(&self.cluster, &draft, &mut inventory, busy).await?;
        // The intent is saved first, so that a crash cannot leave an object or a pod that nothing lists.
        if inventory.objects.len() > listed
            || !chosen.is_empty()
            || inventory.releases != at_first.1
        {
            self.cluster.save_inventory(&mut inventory).await?;
            stored = Arc::new(inventory.clone());
        }
        let steered = reachable.and_then(|()| steering::steered(&self.cluster, &draft));
        self.past.promise(&draft.decision.plan, |pod| {
            chosen.iter().any(|chosen| chosen.pod.name() == pod)
        });
        if let Some(steering) = &self.steering {
            let steered = steered.as_deref().unwrap_or_default();
            steering.follow(&self.cluster, &draft, steered, &self.past);
            moves::mark_surplus(&self.cluster, &draft, steered, &is_due).await;
        }
        let unsteered = steered.err();
        for chosen in &chosen {
            moves::begin(&self.cluster, chosen).await;
        }

        let intended: Vec<Option<Action>> = draft.steps.iter().map(|step| step.action).collect();
        let due =
            draft.steps.iter_mut().zip(&is_due).filter(|(_, due)| **due).map(|(step, _)| step);
        let suspension = self.suspension.subscribe();
        let failures =
            apply(&mut self.cluster, due.collect(), &draft.redactor, &suspension).await?;
        // The writes may have ended a step, so that the next pass can begin another.
        let before = workflows;
        let (sources, courier) = (&self.scaling.hub.sources, &self.settings.courier);
        let runner =
            Runner { cluster: &self.cluster, sources, courier, key: &self.key, draft: &draft };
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
        let unfinished = note_writes(&draft, &intended, &self.key, &mut inventory, &mut progress);
        let unsettled = draft.steps.iter().zip(&intended).filter(|(_, it)| it.is_some());
        let unsettled = unsettled.map(|(step, _)| &step.application).collect();
        let goes_back = rollback::note(&draft, &unsettled, rendered, &mut inventory, &self.key);
        sweep::prune(
            &self.cluster,
            &draft,
            &mut inventory,
            &unfinished,
            &suspension,
            &mut progress,
        )
        .await;
        if inventory.has_news_for(&stored) {
            self.cluster.save_inventory(&mut inventory).await?;
        }

        let written =
            draft.steps.iter().zip(&is_due).filter(|(step, due)| **due && step.action.is_none());
        let written: BTreeSet<&Address> = written.map(|(step, _)| &step.address).collect();
        let resizes =
            self.scaling.note_pass(&self.cluster, &draft, |it| written.contains(it)).await;
        self.events.tell(&self.cluster, &draft, &resizes).await;
        self.journal.add(resizes.into_iter().map(|resize| resize.line));

        let plan = PlanReport::new(
            &draft.decision,
            &draft.fleet,
            &draft.problems,
            std::mem::take(&mut progress.changes),
        );
        let status =
            status::report(&self.cluster.instance, &self.cluster_id, &draft, &inventory, progress);
        let has_more = goes_back
            || goes_on
            || has_advanced
            || moves::are_under_way(&draft, &inventory, &suspension.borrow());
        let context = Context::new(mode, &self.settings, &self.cluster);
        let inventory = Arc::clone(self.inventory.insert(Arc::new(inventory)));
        let mut record =
            Record::new(status, plan, draft, context, inventory, self.journal.clone(), has_more);
        record.has_advanced = has_advanced;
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
    for (step, intended) in draft.steps.iter().zip(intended) {
        if step.action.is_some() {
            progress.incomplete.insert(step.application.clone());
            continue;
        }
        progress.changes.extend(intended.map(|action| Change::new(action, step.address.clone())));
        let Some(entry) = inventory.objects.get_mut(&step.address) else { continue };
        (entry.application, entry.deletion) = (step.application.clone(), None);
        if step.finding != Finding::Drifted {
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
    inventory
        .revisions
        .extend(finished.into_iter().filter_map(|name| Some((name, roster.head.id.clone()?))));
    unfinished
}
