//! What is wrong with the merge result, as far as the pull request has a part in it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::stage::Rehearsal;
use crate::diagnostic::Diagnostic;
use crate::fleet::{AppName, Shared};
use crate::metric::{SloState, SloStatus};
use crate::plan::{Explanation, NO_VALUE, Refusal};
use crate::reconcile::{AT_LAST_GOOD, Hold, PlannedApplication};
use crate::render::Application;

/// Each takes many plans to find.
const MOST_MISFITS: usize = 3;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Findings {
    /// Those that would be held, and that the pull request has a part in.
    pub held: BTreeMap<AppName, Fault>,
    pub held_in_base: Vec<AppName>,
    pub policy_findings: BTreeSet<Diagnostic>,
    /// Those of the base that the pull request changes or removes.
    pub edited_policies: Vec<String>,
    pub missing_metrics: BTreeSet<Diagnostic>,
    /// Those that are new or changed, and not known to be met.
    pub slos: Vec<NewSlo>,
    pub misfits: BTreeSet<Diagnostic>,
    pub explanations: Vec<Explanation>,
    /// All other new ones.
    pub problems: BTreeSet<Diagnostic>,
    pub edits_models: bool,
    /// Whether it changes a release that cannot be rendered without the reconciler's Secrets.
    pub edits_unrendered: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Fault {
    Invalid,
    Refused,
    Unplaced,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct NewSlo {
    pub application: AppName,
    #[serde(flatten)]
    pub status: SloStatus,
    /// Its state at the planned size, if it depends on that.
    pub planned: Option<SloState>,
}

impl Findings {
    pub fn between(before: &Rehearsal, after: &Rehearsal, edited_policies: Vec<String>) -> Self {
        let general = new_among(&after.plan.problems, &before.plan.problems).into_iter().cloned();
        let problems = general.collect();
        let mut findings = Self { edited_policies, problems, ..Self::default() };
        let holds = after.decision.roster.entries.values().map(|entry| entry.hold);
        for (planned, hold) in after.plan.applications.iter().zip(holds) {
            findings.add(planned, hold.map(Fault::from), [before, after]);
        }
        findings
    }

    fn add(
        &mut self,
        planned: &PlannedApplication,
        fault: Option<Fault>,
        [before, after]: [&Rehearsal; 2],
    ) {
        let name = &planned.name;
        let [old, new] = [before, after].map(|side| side.head().applications.get(name));
        let edits_model = new.is_some() && models(old) != models(new);
        let is_edited = edits_model || new.is_some() && !objects(old).eq(objects(new));
        let unknown = new_among(&planned.problems, before.problems_of(name));
        let has_part = is_edited
            || unknown.iter().any(|problem| problem.is_error())
            || !before.decision.roster.is_held(name);
        self.edits_models |= edits_model;
        let is_blind = |it: &Application| {
            it.outcome.blind.iter().any(|it| old.is_none_or(|old| !old.outcome.blind.contains(it)))
        };
        let edits_unrendered = new.is_some_and(is_blind);
        self.edits_unrendered |= edits_unrendered;
        for problem in &planned.problems {
            // What is edited is planned blind, even if the metric had no value before either.
            let (list, counts_if_known) = match (fault, problem.is_error()) {
                (_, false) if problem.message.starts_with(AT_LAST_GOOD) => continue,
                (_, false) if problem.message.starts_with(NO_VALUE) => {
                    (&mut self.missing_metrics, is_edited)
                }
                (_, false) => (&mut self.problems, edits_unrendered),
                (Some(Fault::Refused), _) => (&mut self.policy_findings, has_part),
                (Some(Fault::Unplaced), _) => (&mut self.misfits, has_part),
                _ => (&mut self.problems, has_part),
            };
            list.extend((counts_if_known || unknown.contains(problem)).then(|| problem.clone()));
        }
        match fault {
            None => self.add_slos(planned, [old, new]),
            Some(_) if !has_part => self.held_in_base.push(name.clone()),
            Some(fault) => {
                self.held.insert(name.clone(), fault);
                if let Some(application) = new.filter(|_| fault == Fault::Unplaced) {
                    self.explain_misfit(after, application);
                }
            }
        }
    }

    fn add_slos(&mut self, planned: &PlannedApplication, sides: [Option<&Application>; 2]) {
        let [old, new] = sides.map(|application| {
            let model = application.into_iter().flat_map(|it| &it.metrics);
            model
                .flat_map(|model| model.slos.iter().map(|slo| model.definition(slo)))
                .collect::<Vec<_>>()
        });
        let slos = planned.slos.iter().zip(new).filter(|(_, definition)| !old.contains(definition));
        self.slos.extend(slos.filter(|(slo, _)| slo.status.state != SloState::Met).map(
            |(slo, _)| NewSlo {
                application: planned.name.clone(),
                status: slo.status.clone(),
                planned: slo.planned,
            },
        ));
    }

    fn explain_misfit(&mut self, after: &Rehearsal, application: &Application) {
        let room = MOST_MISFITS.saturating_sub(self.explanations.len());
        if room > 0 {
            self.explanations.extend(after.explain(application, |explain| {
                let all =
                    application.components.iter().flat_map(|component| explain(&component.name));
                all.filter(|it| !it.conflict.is_empty()).take(room).collect::<Vec<_>>()
            }));
        }
    }
}

fn models(application: Option<&Application>) -> [Option<String>; 2] {
    let sizing = application.and_then(|it| Some(it.sizing.as_ref()?.digest.clone()));
    [sizing, application.and_then(|it| Some(it.metrics.as_ref()?.digest()))]
}

fn objects(application: Option<&Application>) -> impl Iterator<Item = &Shared> {
    application.into_iter().flat_map(Application::manifests).map(|manifest| &manifest.object)
}

/// A problem that has only moved to another line is not new.
fn new_among<'a>(now: &'a [Diagnostic], known: &'a [Diagnostic]) -> BTreeSet<&'a Diagnostic> {
    let identity = |it: &'a Diagnostic| (it.position.as_ref().map(|at| &at.file), &it.message);
    let known: BTreeSet<_> = known.iter().map(identity).collect();
    now.iter().filter(|problem| !known.contains(&identity(problem))).collect()
}

impl From<Hold> for Fault {
    fn from(hold: Hold) -> Self {
        match hold {
            Hold::Denied => Self::Refused,
            Hold::Refused(Refusal::Unplaced { .. }) => Self::Unplaced,
            Hold::Refused(Refusal::Invalid) | Hold::Failed | Hold::RolledBack | Hold::Suspended => {
                Self::Invalid
            }
        }
    }
}
