//! How far each application's workflow has come.
//!
//! That follows from the objects themselves, but for the steps that wait: the inventory has those.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::draft::Draft;
use super::step::Step;
use crate::cluster::{Inventory, Passage, WorkflowRun};
use crate::fleet::{AppName, Moment, SealKey};
use crate::oam::{Gate, Workflow};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StepStatus {
    pub name: String,
    pub phase: Phase,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    Pending,
    /// It waits for `stowage resume`.
    Suspended,
    /// It waits for its time to pass.
    Waiting,
    Running,
    Succeeded,
}

/// Of each workflow that is being rolled out, or has been, its steps in their order.
#[derive(Default)]
pub struct Workflows(pub BTreeMap<AppName, Vec<StepStatus>>);

impl Workflows {
    pub fn advance(draft: &Draft, inventory: &mut Inventory, key: &SealKey, now: Moment) -> Self {
        let (roster, mut all) = (&draft.decision.roster, BTreeMap::new());
        let workflow_of =
            |name| roster.head.applications.get(name).filter(|it| !it.workflow.steps.is_empty());
        inventory.workflows.retain(|name, _| {
            roster.is_held(name)
                || roster
                    .head
                    .applications
                    .get(name)
                    .is_some_and(|it| it.workflow.steps.iter().any(|it| it.gate.is_some()))
        });
        // Nobody is to approve what status does not show.
        for (_, run) in inventory.workflows.iter_mut().filter(|(name, _)| roster.is_held(name)) {
            run.gates.retain(|_, passage| *passage == Passage::Passed);
        }
        let waiting = super::due::waiting_applications(draft);
        for steps in draft.steps.chunk_by(|a, b| a.application == b.application) {
            let name = &steps[0].application;
            let Some(application) = workflow_of(name).filter(|_| !roster.is_held(name)) else {
                continue;
            };
            let version = application.version(key);
            let known = inventory.workflows.remove(name).filter(|run| run.version == version);
            let mut run = known.unwrap_or(WorkflowRun { version, gates: BTreeMap::new() });
            let is_through = inventory.revisions.get(name) == roster.head.id.as_ref();
            let prunes = draft.decision.leaving.values().any(|owner| owner == name);
            let phases = match waiting.contains(name) && !is_through {
                true => vec![Phase::Pending; application.workflow.steps.len()],
                false => phases(&application.workflow, steps, [is_through, prunes], &mut run, now),
            };
            let status =
                application.workflow.steps.iter().zip(phases).map(|(step, phase)| StepStatus {
                    name: step.name.clone(),
                    phase,
                    message: step
                        .message
                        .as_deref()
                        .filter(|_| phase != Phase::Pending)
                        .map(|it| draft.redactor.text(it)),
                });
            all.insert(name.clone(), status.collect());
            inventory.workflows.extend((!run.gates.is_empty()).then(|| (name.clone(), run)));
        }
        Self(all)
    }

    pub fn has_begun(&self, step: &Step) -> bool {
        let own = self.0.get(&step.application).and_then(|steps| steps.get(step.workflow_step));
        own.is_none_or(|it| matches!(it.phase, Phase::Running | Phase::Succeeded))
    }

    /// The applications that have a step in this phase.
    pub fn at(&self, phase: Phase) -> impl Iterator<Item = &AppName> {
        self.0
            .iter()
            .filter(move |(_, steps)| steps.iter().any(|step| step.phase == phase))
            .map(|(name, _)| name)
    }
}

fn phases(
    workflow: &Workflow,
    objects: &[Step],
    [is_through, prunes]: [bool; 2],
    run: &mut WorkflowRun,
    now: Moment,
) -> Vec<Phase> {
    let unwritten: BTreeSet<usize> = objects
        .iter()
        .filter(|it| it.action.is_some() && !is_through)
        .map(|it| it.workflow_step)
        .collect();
    let unready: BTreeSet<usize> = objects
        .iter()
        .filter(|it| !it.is_ready() && !is_through)
        .map(|it| it.workflow_step)
        .collect();
    let mut phases = vec![Phase::Pending; workflow.steps.len()];
    loop {
        let is_next = |index: &usize| {
            phases[*index] == Phase::Pending
                && workflow.steps[*index].after.iter().all(|it| phases[*it] == Phase::Succeeded)
        };
        let Some(index) = (0..phases.len()).find(is_next) else { return phases };
        let step = &workflow.steps[index];
        // With nothing left to write or delete behind it, as after a takeover, there is nothing to hold back.
        let is_needed =
            || prunes && !is_through || unwritten.iter().any(|it| workflow.follows(*it, index));
        let held = step.gate.and_then(|gate| {
            let passage = run.gates.entry(step.name.clone()).or_insert(Passage::Since(now));
            match (gate, *passage) {
                (Gate::Resume, Passage::Since(_)) if is_needed() => return Some(Phase::Suspended),
                (Gate::Time(time), Passage::Since(start))
                    if now.since(start) < time && is_needed() =>
                {
                    return Some(Phase::Waiting);
                }
                _ => *passage = Passage::Passed,
            }
            None
        });
        let is_busy = if step.awaits_health { &unready } else { &unwritten }.contains(&index);
        phases[index] = held.unwrap_or(if is_busy { Phase::Running } else { Phase::Succeeded });
    }
}
