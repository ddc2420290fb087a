//! A pass, rehearsed on what was recorded of a cluster.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use itertools::Itertools;

use crate::cluster::Inventory;
use crate::diagnostic::{Diagnostic, Redactor};
use crate::fleet::{AppName, ClusterName, ComponentName, Fleet};
use crate::plan::{self, Explanation, Mode, Past, PlanInput};
use crate::reconcile::{Decision, Hold, PlanReport, Roster, Verdicts, World, decide};
use crate::render::{Application, Revision};
use crate::scale::Standstill;

/// What the base and the merge result have in common, but for the prices in `fleet`.
#[derive(Clone, Copy)]
pub struct Stage<'a> {
    pub fleet: &'a Fleet,
    pub metrics: &'a Standstill,
    pub past: &'a Past,
    pub foundable: Option<&'a BTreeSet<ClusterName>>,
    pub mode: Mode,
    pub verdicts: &'a Verdicts,
    pub redactor: &'a Redactor,
}

pub struct Rehearsal<'a> {
    pub stage: Stage<'a>,
    pub decision: Decision<'a>,
    pub plan: PlanReport,
    /// As it was before.
    pub inventory: &'a Inventory,
}

impl<'a> Stage<'a> {
    pub fn rehearse(
        self,
        head: &'a Revision,
        last_good: &BTreeMap<AppName, &'a Revision>,
        inventory: &'a Inventory,
        refused: &[(AppName, Diagnostic)],
    ) -> Result<Rehearsal<'a>> {
        let world = World {
            fleet: self.fleet,
            metrics: &self.metrics.given,
            demand: &|input, application| self.metrics.demand(input, application),
            inventory,
            past: self.past,
            foundable: self.foundable,
            mode: self.mode,
            report: &|_| {},
            verdicts: self.verdicts,
            redactor: self.redactor,
        };
        let mut roster = Roster::new(head, last_good);
        crate::reconcile::hold_switches(&mut roster, inventory);
        for (name, problems) in refused.iter().cloned().into_group_map() {
            roster.hold(&name, Hold::INVALID, problems);
        }
        let decision = decide(roster, &world)?;
        let mut plan = PlanReport::new(
            &decision,
            self.fleet,
            &head.general_problems(&self.metrics.given),
            Vec::new(),
        );
        let problems = plan.applications.iter_mut().map(|it| &mut it.problems);
        for problem in problems.chain([&mut plan.problems]).flatten() {
            *problem = self.redactor.problem(problem);
        }
        Ok(Rehearsal { stage: self, decision, plan, inventory })
    }
}

impl<'a> Rehearsal<'a> {
    pub fn head(&self) -> &'a Revision {
        self.decision.roster.head
    }

    /// The revision that each application is at afterwards.
    pub fn last_good(&self) -> BTreeMap<AppName, &'a Revision> {
        let active = self.decision.roster.active().into_iter();
        active.map(|version| (version.application.name.clone(), version.revision)).collect()
    }

    pub fn problems_of(&self, application: &AppName) -> &[Diagnostic] {
        let found = self.plan.applications.binary_search_by_key(&application, |it| &it.name);
        found.map_or(&[], |index| &self.plan.applications[index].problems)
    }

    /// Plans this version of an application among the others, and passes on how to explain it.
    pub fn explain<T>(
        &self,
        application: &Application,
        ask: impl FnOnce(&dyn Fn(&ComponentName) -> Vec<Explanation>) -> T,
    ) -> T {
        let Decision { roster, plan, demands, leaving, .. } = &self.decision;
        let others = roster.active().into_iter().map(|version| version.application);
        let others = others.filter(|other| other.name != application.name);
        let mut input = PlanInput {
            applications: others.chain([application]).collect(),
            keeping_size: BTreeSet::new(),
            fleet: self.decision.fleet(self.stage.fleet),
            demands,
            settings: &roster.head.config.placement,
            leaving,
            past: self.stage.past,
            mode: self.stage.mode,
            report: &|_| {},
        };
        input.applications.sort_by_key(|it| &it.name);
        let mut demands = demands.clone();
        let own = self.stage.metrics.demand(&input, application);
        demands.own.extend(own.map(|demand| (application.name.clone(), demand)));
        let input = PlanInput { demands: &demands, ..input };
        let afresh = roster.is_held(&application.name).then(|| plan::plan(&input));
        let plan = afresh.as_ref().unwrap_or(plan);
        let hide = |mut it: Explanation| {
            let lines = [&mut it.size, &mut it.binding, &mut it.conflict, &mut it.remedies];
            lines.into_iter().flatten().for_each(|line| *line = self.stage.redactor.text(line));
            it.removed = it
                .removed
                .into_iter()
                .map(|(rule, nodes)| (self.stage.redactor.text(&rule), nodes))
                .collect();
            it
        };
        ask(&|component| {
            plan::explain(&input, plan, application, component).into_iter().map(hide).collect()
        })
    }
}
