//! Rolls out Helm releases turn by turn, and notes in the inventory how far each has come.

use std::collections::{BTreeMap, BTreeSet};

use super::draft::Draft;
use super::step::Step;
use crate::cluster::{Inventory, ReleaseRun};
use crate::fleet::{Address, AppName, SealKey};
use crate::helm::{HOOK, Occasion, Release};

/// A release at the version that the pass works with, and its objects with their turns.
struct Rollout<'a> {
    application: &'a AppName,
    release: &'a Release,
    steps: Vec<(usize, &'a Step)>,
}

fn rollouts<'a>(draft: &'a Draft) -> Vec<Rollout<'a>> {
    let mut all = Vec::new();
    for steps in draft.steps.chunk_by(|a, b| a.application == b.application) {
        let application = &steps[0].application;
        let version = draft.decision.roster.entries.get(application).and_then(|it| it.current);
        for release in version.iter().flat_map(|it| &it.application.outcome.releases) {
            let steps =
                steps.iter().filter_map(|it| Some((*release.turns.get(&it.address.1)?, it)));
            all.push(Rollout { application, release, steps: steps.collect() });
        }
    }
    all
}

impl Rollout<'_> {
    fn is_open(&self) -> bool {
        self.release.occasion != Some(Occasion::Upkeep) && !self.steps.is_empty()
    }

    /// The first turn that the next must wait for.
    fn present_turn(&self) -> Option<usize> {
        let Release { main_turn, waits, .. } = self.release;
        let is_followed = self.steps.iter().any(|(turn, _)| turn > main_turn);
        let holds_up = |(turn, step): &&(usize, &Step)| {
            let must_be_healthy = step.manifest.object.annotation(HOOK).is_some()
                || turn == main_turn && *waits && is_followed;
            step.action.is_some() || must_be_healthy && !step.is_ready()
        };
        self.steps.iter().filter(holds_up).map(|(turn, _)| *turn).min()
    }
}

/// The objects that wait for a hook, or for another release.
pub fn waiting<'a>(draft: &'a Draft) -> BTreeSet<&'a Address> {
    let rollouts = rollouts(draft);
    if rollouts.iter().all(|it| !it.is_open()) {
        return BTreeSet::new();
    }
    let active = draft.decision.roster.entries.values().filter_map(|it| it.current);
    let suspended =
        active.flat_map(|it| &it.application.outcome.releases).filter(|it| it.is_suspended);
    let is_healthy = |it: &&Rollout| it.steps.iter().all(|(_, step)| step.is_ready());
    let healthy: BTreeSet<&String> = rollouts
        .iter()
        .filter(is_healthy)
        .map(|it| it.release)
        .chain(suspended)
        .flat_map(|it| &it.known_as)
        .collect();
    let mut waiting = BTreeSet::new();
    for rollout in rollouts.iter().filter(|it| it.is_open()) {
        let may_begin = rollout.release.needs.iter().all(|it| healthy.contains(it));
        let present = rollout.present_turn().filter(|_| may_begin);
        waiting.extend(
            rollout
                .steps
                .iter()
                .filter(|(turn, _)| Some(*turn) > present)
                .map(|(_, it)| &it.address),
        );
    }
    waiting
}

/// Once the first objects are there, an install could no longer be told from an adoption.
pub fn begin(draft: &Draft, inventory: &mut Inventory) {
    for Rollout { application, release, .. } in rollouts(draft).into_iter().filter(Rollout::is_open)
    {
        let run = release.occasion.map(|occasion| ReleaseRun {
            application: application.clone(),
            occasion,
            done: None,
        });
        if let Some(run) = run {
            inventory.releases.entry(release.id.clone()).or_insert(run);
        }
    }
}

/// Gives the applications that have a release still under way.
pub fn finish(draft: &Draft, inventory: &mut Inventory, key: &SealKey) -> BTreeSet<AppName> {
    let (roster, mut unfinished) = (&draft.decision.roster, BTreeSet::new());
    let in_git = roster
        .head
        .applications
        .iter()
        .flat_map(|(name, it)| it.outcome.releases.iter().map(move |it| (&it.id, name)));
    let in_git: BTreeMap<&String, &AppName> = in_git.collect();
    inventory.releases.retain(|id, run| {
        in_git.get(id).into_iter().for_each(|name| run.application = (*name).clone());
        let is_undecided =
            roster.head.applications.get(&run.application).is_some_and(|it| it.is_undecided());
        in_git.contains_key(id)
            || !roster.head.is_complete()
            || roster.is_held(&run.application)
            || is_undecided
    });
    for rollout in rollouts(draft).iter().filter(|it| it.is_open()) {
        match (rollout.present_turn(), inventory.releases.get_mut(&rollout.release.id)) {
            (None, Some(run)) => {
                (run.occasion, run.done) =
                    (Occasion::Upgrade, Some(key.seal([rollout.release.version])))
            }
            _ => _ = unfinished.insert(rollout.application.clone()),
        }
    }
    unfinished
}
