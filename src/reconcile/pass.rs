//! One pass: draft, record the intent, apply, prune, report. It is safe to repeat and to interrupt.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;
use futures::{StreamExt, stream};

use super::apply::{apply, waiting_components};
use super::compare::Step;
use super::context::Context;
use super::draft::{Caches, Draft, Pace, Situation, draft};
use super::events::Events;
use super::expiry::ExpiringJobs;
use super::moves;
use super::news::Journal;
use super::plan_report::PlanReport;
use super::prune::{Fate, fates};
use super::record::Record;
use super::scaling::Scaling;
use super::status::{self, Progress, Retained};
use super::steering::{self, Steering};
use crate::cluster::{CONCURRENT_REQUESTS, Cluster, Inventory, InventoryEntry, SourceId, Watches};
use crate::diagnostic::Diagnostic;
use crate::fleet::{Address, AppName, RevisionId};
use crate::git::Source;
use crate::plan::{Action, Change, Mode, Past};
use crate::render::{self, Revision, Scopes};
use crate::repo::{self, Repository};
use crate::sensor::Hub;
use crate::steer::Endpoint;

pub struct Settings {
    pub reference: String,
    /// The watched folder, from the repository's top.
    pub path: String,
    pub steering: Option<Endpoint>,
}

pub struct Reconciler {
    pub(super) source: Arc<Source>,
    pub(super) settings: Settings,
    pub(super) watches: Watches,
    pub(super) scaling: Scaling,
    events: Events,
    journal: Journal,
    cluster: Cluster,
    cluster_id: String,
    caches: Caches,
    steering: Option<Steering>,
    past: Past,
    /// Rendered revisions, which hold only for the scopes that they were rendered with.
    history: (Scopes, BTreeMap<RevisionId, Revision>),
}

impl Reconciler {
    pub async fn new(
        source: Arc<Source>,
        cluster: Cluster,
        hub: Arc<Hub>,
        settings: Settings,
    ) -> Result<Self> {
        let cluster_id = cluster.id().await?;
        let steering = match settings.steering.clone() {
            Some(endpoint) => Some(Steering::start(&cluster, endpoint).await?),
            None => None,
        };
        let history = (Scopes::built_in(), BTreeMap::new());
        Ok(Self {
            source,
            settings,
            watches: Watches::new(&cluster),
            scaling: Scaling::new(hub, &cluster).await,
            events: Events::default(),
            journal: Journal::default(),
            steering,
            past: Past::default(),
            cluster,
            cluster_id,
            caches: Caches::default(),
            history,
        })
    }

    /// Saves what the next run should know of the metrics.
    pub async fn remember(&self) {
        self.scaling.remember(&self.cluster).await;
    }

    /// Returns when the metrics call for a pass over this revision.
    pub(super) async fn metrics_changed(&self, id: &RevisionId) {
        let (_, history) = &self.history;
        match history.get(id) {
            Some(head) => self.scaling.news(&self.cluster, head, history).await,
            None => std::future::pending().await,
        }
    }

    pub(super) async fn pass(&mut self, id: &RevisionId) -> Result<Record> {
        self.cluster.discover().await?;
        let mut stored = self.cluster.load_inventory().await?;
        let mut inventory = stored.clone();

        self.render_history(id, &inventory)?;
        let (_, history) = &self.history;
        let head =
            history.get(id).ok_or_else(|| anyhow::anyhow!("commit {id} was not rendered"))?;
        // A mistyped path has no objects, and is no second repository.
        if head.objects().next().is_some() || head.config.prune.allow_empty {
            inventory.note_source(&SourceId {
                url: self.source.location().identity(),
                path: self.settings.path.clone(),
            });
        }
        let last_good = inventory
            .revisions
            .iter()
            .filter_map(|(name, id)| Some((name.clone(), history.get(id)?)))
            .collect();
        let cooldown = head.config.placement.move_cooldown;
        let reachable = match &self.steering {
            Some(steering) => steering.verify(&self.cluster).await,
            None => Err("there is no --steer-url".to_owned()),
        };
        inventory.rests.retain(|rest| rest.until > moves::now());
        for workload in self.steering.iter().flat_map(Steering::take_misplaced) {
            let reason =
                format!("the scheduler would not put a pod of {workload} on its planned node");
            moves::rest(
                &mut inventory,
                (self.cluster.name.clone(), workload),
                None,
                cooldown,
                Some(reason),
            );
        }
        self.past.resting = inventory.resting(moves::now());
        let mode = if reachable.is_ok() { Mode::Move } else { Mode::Place };
        let mut is_second = false;
        let mut draft = loop {
            let situation = Situation {
                inventory: &inventory,
                metrics: &self.scaling.hub.given,
                pace: Pace::Running(&self.scaling),
                past: &self.past,
                mode,
                report: &|_| {},
            };
            let draft =
                draft(&self.cluster, head, &last_good, &situation, &mut self.caches).await?;
            if !self.scaling.follow(&draft).await || std::mem::replace(&mut is_second, true) {
                break draft;
            }
        };

        let is_due = due_steps(&draft, &inventory);
        for (step, _) in
            draft.steps.iter().zip(&is_due).filter(|(step, due)| **due || step.action.is_none())
        {
            inventory.objects.entry(step.address.clone()).or_insert_with(|| InventoryEntry {
                application: step.application.clone(),
                uid: None,
                run: None,
            });
        }
        let busy = inventory.moves.iter().map(|record| record.workload.clone()).collect();
        moves::advance(&self.cluster, &draft, &mut inventory).await?;
        let chosen = moves::choose(&self.cluster, &draft, &mut inventory, busy).await?;
        // The intent is saved first, so that a crash cannot leave an object or a pod that nothing lists.
        if inventory.objects != stored.objects || !chosen.is_empty() {
            self.cluster.save_inventory(&mut inventory).await?;
            stored = inventory.clone();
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
        let due = draft
            .steps
            .iter_mut()
            .zip(&is_due)
            .filter(|(_, due)| **due)
            .map(|(step, _)| step)
            .collect();
        let failures = apply(&mut self.cluster, due, &draft.redactor).await;

        let expiring = ExpiringJobs::among(&draft.decision.roster.active());
        let mut progress = Progress { failures, unsteered, ..Progress::default() };
        for (step, intended) in draft.steps.iter().zip(intended) {
            if step.action.is_some() {
                progress.incomplete.insert(step.application.clone());
                continue;
            }
            self.caches.agreements.record(step);
            progress
                .changes
                .extend(intended.map(|action| Change::new(action, step.address.clone())));
            let run = step.live.as_ref().and_then(|live| expiring.run(&step.address, live));
            let uid = step.live.as_ref().and_then(|live| live.metadata("uid")).map(str::to_owned);
            inventory.objects.insert(
                step.address.clone(),
                InventoryEntry { application: step.application.clone(), uid, run },
            );
        }
        let roster = &draft.decision.roster;
        let (unfinished, finished): (BTreeSet<AppName>, BTreeSet<AppName>) = roster
            .entries
            .keys()
            .cloned()
            .partition(|name| roster.is_held(name) || progress.incomplete.contains(name));
        inventory.revisions.extend(finished.into_iter().map(|name| (name, id.clone())));
        prune(&self.cluster, &draft, &mut inventory, &unfinished, &mut progress).await;
        let owners: BTreeSet<&AppName> =
            inventory.objects.values().map(|entry| &entry.application).collect();
        inventory.revisions.retain(|name, _| {
            roster.entries.contains_key(name) || owners.contains(name) && !head.is_complete()
        });
        if inventory != stored {
            self.cluster.save_inventory(&mut inventory).await?;
        }
        self.watches.follow(
            &self.cluster,
            &inventory.objects.keys().map(|(_, key)| key.kind.clone()).collect(),
        );

        let changed: BTreeSet<&Address> = draft
            .steps
            .iter()
            .zip(&is_due)
            .filter(|(step, due)| **due && step.action.is_none())
            .map(|(step, _)| &step.address)
            .collect();
        let resizes =
            self.scaling.note_pass(&self.cluster, &draft, |it| changed.contains(it)).await;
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
        let is_moving = !inventory.moves.is_empty() || !moves::clearing_nodes(&draft).is_empty();
        let context =
            Context::new(mode, Some(self.settings.path.clone()), self.cluster.kinds(), inventory);
        Ok(Record::new(status, plan, draft, context, self.journal.clone(), is_moving))
    }

    /// Renders the newest revision and each last good one, and forgets all others. A last good
    /// commit may be gone after a force-push; its applications are then frozen when held.
    fn render_history(&mut self, head: &RevisionId, inventory: &Inventory) -> Result<()> {
        let scopes = Scopes::built_in().with(self.cluster.kinds().cluster_wide());
        let needed: BTreeSet<&RevisionId> = inventory.revisions.values().chain([head]).collect();
        let (rendered_with, history) = &mut self.history;
        history.retain(|id, _| needed.contains(id) && *rendered_with == scopes);
        for id in needed.into_iter().filter(|id| !history.contains_key(id)).collect::<Vec<_>>() {
            let repository = match self.source.tree(id, &self.settings.path) {
                Ok(Ok(tree)) => repo::load(tree),
                Ok(Err(why)) => {
                    Repository { problems: vec![Diagnostic::error(why)], ..Repository::default() }
                }
                Err(error) if id == head => return Err(error),
                Err(_) => continue,
            };
            history.insert(id.clone(), render::render(Some(id.clone()), repository, &scopes));
        }
        *rendered_with = scopes;
        Ok(())
    }
}

/// For each step, whether to write it now. `dependsOn` orders a rollout. Once that is through,
/// drift is corrected whatever the health of other components.
fn due_steps(draft: &Draft, inventory: &Inventory) -> Vec<bool> {
    let roster = &draft.decision.roster;
    let of_application = |steps: &[Step]| -> Vec<bool> {
        let rollout = steps.first().map(|step| &step.application).filter(|name| {
            !roster.is_held(name) && inventory.revisions.get(name) != roster.head.id.as_ref()
        });
        let components = rollout
            .and_then(|name| draft.decision.plan.applications.get(name))
            .map_or(&[][..], |plan| &plan.components);
        let waiting = waiting_components(components, steps);
        steps
            .iter()
            .map(|step| {
                step.action.is_some() && !step.is_refused && !waiting.contains(&step.component)
            })
            .collect()
    };
    draft.steps.chunk_by(|a, b| a.application == b.application).flat_map(of_application).collect()
}

async fn prune(
    cluster: &Cluster,
    draft: &Draft<'_>,
    inventory: &mut Inventory,
    unfinished: &BTreeSet<AppName>,
    progress: &mut Progress,
) {
    let carry_out = async |(address, fate): (Address, Fate)| {
        let outcome = match fate {
            Fate::Forget => Ok(false),
            Fate::Keep(reason) => Err((reason, false)),
            Fate::Delete(live) => (cluster.delete(live).await).map_err(|error| {
                (
                    format!("it could not be deleted: {}", draft.redactor.text(&error.to_string())),
                    true,
                )
            }),
        };
        (address, outcome)
    };
    let fates = fates(draft, inventory, &cluster.instance, unfinished);
    for (address, outcome) in
        stream::iter(fates).map(carry_out).buffered(CONCURRENT_REQUESTS).collect::<Vec<_>>().await
    {
        match outcome {
            Err((reason, failed)) => {
                progress.retained.push(Retained::new(&address.1, reason, failed))
            }
            Ok(deleted) => {
                inventory.objects.remove(&address);
                if deleted {
                    tracing::info!("deleted {}", address.1);
                    progress.changes.push(Change::new(Action::Delete, address));
                }
            }
        }
    }
}
