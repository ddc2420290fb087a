//! Takes one workflow as far as its objects and the clock allow.

use std::collections::{BTreeMap, BTreeSet};

use super::Phase;
use crate::cluster::Passage;
use crate::fleet::Moment;
use crate::oam::{Ending, Errand, Gate, Presence, Progress, Workflow};
use crate::reconcile::step::Step;

pub struct Course<'a> {
    pub workflow: &'a Workflow,
    pub objects: &'a [Step],
    /// Whether this commit has been applied whole, so that all else is drift.
    pub is_through: bool,
    pub prunes: bool,
    pub gates: &'a mut BTreeMap<String, Passage>,
    pub progress: Option<&'a mut Progress>,
    pub concluding: Vec<usize>,
    pub now: Moment,
}

impl Course<'_> {
    pub fn phases(&mut self) -> Vec<Phase> {
        let steps = &self.workflow.steps;
        let with = |is_it: fn(&Step) -> bool| -> BTreeSet<usize> {
            self.objects
                .iter()
                .filter(|it| is_it(it) && !self.is_through)
                .map(|it| it.workflow_step)
                .collect()
        };
        let (unwritten, unready) = (with(|it| it.action.is_some()), with(|it| !it.is_ready()));
        let mut phases = vec![Phase::Pending; steps.len()];
        loop {
            let has_ended = |it: &usize| {
                matches!(phases[*it], Phase::Succeeded | Phase::Skipped | Phase::Failed)
            };
            let is_next = |it: &usize| {
                phases[*it] == Phase::Pending && steps[*it].after.iter().all(has_ended)
            };
            let Some(index) = (0..phases.len()).find(is_next) else { return phases };
            self.progress.iter_mut().for_each(|it| it.reach(self.workflow, index, self.now));
            phases[index] = self.recorded(index).unwrap_or_else(|| {
                let is_busy = if steps[index].ignores_health { &unwritten } else { &unready }
                    .contains(&index);
                let phase = match self.held(index, &unwritten) {
                    _ if steps[index].presence != Presence::Applied => Phase::Running,
                    Some(held) => held,
                    None if is_busy => Phase::Running,
                    None => Phase::Succeeded,
                };
                self.record(index, phase)
            });
        }
    }

    fn recorded(&self, index: usize) -> Option<Phase> {
        Some(match self.progress.as_ref()?.ending(&self.workflow.steps[index])? {
            Ending::Succeeded => Phase::Succeeded,
            Ending::Skipped => Phase::Skipped,
            Ending::Failed | Ending::TimedOut => Phase::Failed,
        })
    }

    fn held(&mut self, index: usize, unwritten: &BTreeSet<usize>) -> Option<Phase> {
        let step = &self.workflow.steps[index];
        // With nothing left to write or delete behind it, as after a takeover, there is nothing to hold back.
        let is_needed = self.progress.is_some()
            || self.prunes && !self.is_through
            || step.gate.is_some() && unwritten.iter().any(|it| self.workflow.follows(*it, index));
        let gate = step.gate?;
        let passage = self.gates.entry(step.name.clone()).or_insert(Passage::Since(self.now));
        match (gate, *passage) {
            (Gate::Resume, Passage::Since(_)) if is_needed => return Some(Phase::Suspended),
            (Gate::Time(time), Passage::Since(start))
                if self.now.since(start) < time && is_needed =>
            {
                return Some(Phase::Waiting);
            }
            _ => *passage = Passage::Passed,
        }
        None
    }

    /// `phase` is what its objects and its gate say.
    fn record(&mut self, index: usize, phase: Phase) -> Phase {
        let step = &self.workflow.steps[index];
        let Some(progress) = &mut self.progress else { return phase };
        let standing = progress.steps.get(&step.name).cloned();
        let is_late = step
            .timeout
            .zip(standing.as_ref())
            .is_some_and(|(time, it)| self.now.since(it.since) >= time);
        let has_errand = !matches!(step.errand, None | Some(Errand::Group(_)));
        match phase {
            Phase::Succeeded if !has_errand && step.outputs.is_empty() => {
                progress.end(step, Ending::Succeeded, None)
            }
            _ if is_late && (has_errand || phase != Phase::Succeeded) => {
                progress.end(step, Ending::TimedOut, standing.and_then(|it| it.remark));
                self.gates.remove(&step.name);
                return Phase::Failed;
            }
            Phase::Succeeded => {
                self.concluding.push(index);
                return Phase::Running;
            }
            _ => {}
        }
        phase
    }
}
