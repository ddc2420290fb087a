//! Planning from a snapshot alone, which needs no rights but to read: the `plan` and `explain` commands.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};

use super::decide::{Decision, World, decide};
use super::roster::Roster;
use super::verdicts::Verdicts;
use super::{PlanReport, PlanState};
use crate::ampl::MetricValues;
use crate::cluster::Inventory;
use crate::diagnostic::{Diagnostic, Position, Redactor, did_you_mean, fold};
use crate::fleet::{ClusterName, Fleet, Node, Object, Snapshot, ZONE_LABEL};
use crate::plan::{self, Explanation, Mode, Past, PlanInput, changes_from_snapshot};
use crate::render::Revision;

/// Nodes and zones to plan without.
#[derive(Default)]
pub struct WhatIf {
    pub nodes: Vec<String>,
    pub zones: Vec<String>,
}

/// A revision, and the clusters to plan it onto.
pub struct Outlook<'a> {
    revision: Revision,
    fleet: Fleet,
    /// Whether the applications are just the workloads that run, for want of any in a repository.
    is_survey: bool,
    problems: Vec<Diagnostic>,
    metrics: MetricValues,
    report: &'a dyn Fn(&str),
}

impl<'a> Outlook<'a> {
    /// Plans against `observed`, or else against the revision's `snapshot/` folder.
    pub fn new(
        mut revision: Revision,
        observed: Option<Vec<Object>>,
        metrics: MetricValues,
        report: &'a dyn Fn(&str),
    ) -> Self {
        let mut problems = revision.general_problems(&metrics);
        let is_survey = revision.applications.is_empty();
        let (mut fleet, mut running) = (Fleet::new(), Vec::new());
        let clusters = observed.map_or_else(
            || snapshot_files(&revision, &mut problems),
            |objects| vec![(ClusterName::local(), None, objects)],
        );
        for (cluster, position, objects) in clusters {
            let (snapshot, found) = Snapshot::from_objects(&objects, &revision.config.prices);
            problems.extend(found.into_iter().map(|problem| {
                Diagnostic { position: position.clone(), ..problem }.hint("correct that object")
            }));
            running.extend(
                objects.into_iter().filter(|_| is_survey).map(|object| (cluster.clone(), object)),
            );
            fleet.insert(cluster, snapshot);
        }
        revision.adopt(running);
        Self { revision, fleet, is_survey, problems, metrics, report }
    }

    /// Every mistake that shows without a cluster, with the policies' verdicts on the objects as written.
    pub fn check(self) -> BTreeSet<Diagnostic> {
        let own = self.revision.applications.values().filter(|_| !self.is_survey);
        let valid = own.clone().filter(|application| application.is_valid());
        // The empty one is there so that a policy is tried even when no application is valid.
        let manifests: Vec<Vec<_>> = valid
            .map(|application| application.manifests().collect())
            .chain([Vec::new()])
            .collect();
        let verdicts =
            Verdicts::default().judge(&self.revision.policies, &manifests, &self.redactor());
        own.flat_map(|application| application.problems.clone())
            .chain(verdicts.into_iter().flatten())
            .chain(self.problems)
            .collect()
    }

    pub fn plan(mut self, what_if: &WhatIf) -> Result<PlanReport> {
        let current = self.fleet.values().map(Snapshot::hourly_cost).sum();
        let is_hypothetical = self.remove(what_if)?;
        let decision = self.decide(Mode::Move)?;
        let mut report = PlanReport::new(
            &decision,
            current,
            &self.problems,
            changes_from_snapshot(&decision.plan, &self.fleet),
        );
        if self.is_survey {
            report.changes.clear();
            let repacked = self.decide(Mode::Repack)?;
            let pending = |decision: &Decision| {
                decision.plan.placements().map(|(_, placement)| placement.pending).sum::<u32>()
            };
            report.repacked_hourly_cost = (pending(&repacked) <= pending(&decision))
                .then(|| repacked.plan.cost.hourly.min(report.hourly_cost));
        }
        // Waiting for room is no fault of a commit, but it is the answer to "what if".
        if is_hypothetical && report.estimated_extra_cost.is_none() {
            let short: BTreeSet<_> = report
                .placements
                .iter()
                .filter(|row| row.pending > 0)
                .map(|row| row.application.clone())
                .collect();
            report
                .applications
                .iter_mut()
                .filter(|entry| short.contains(&entry.name))
                .for_each(|entry| entry.state = PlanState::Unplaced);
        }
        Ok(report)
    }

    /// `name` is a component, or `application/component`. Also returns what is wrong with it.
    pub fn explain(&self, name: &str) -> Result<(Vec<Explanation>, Vec<Diagnostic>)> {
        let applications = || self.revision.applications.values();
        let components = || {
            applications().flat_map(|application| {
                application.components.iter().map(move |component| (application, &component.name))
            })
        };
        let named: Vec<_> = components()
            .filter(|(application, component)| {
                [fold(component.as_str()), fold(&format!("{}/{component}", application.name))]
                    .contains(&fold(name))
            })
            .collect();
        let Decision { roster, plan } = self.decide(Mode::Move)?;
        let problems_of =
            |name| roster.entries.get(name).into_iter().flat_map(|entry| entry.problems.clone());
        if named.is_empty() {
            let unreadable = applications()
                .filter(|application| !application.is_valid())
                .flat_map(|application| problems_of(&application.name));
            let unknown = Diagnostic::error(format!("there is no component `{name}`"))
                .hint(did_you_mean(name, components().map(|(_, component)| component.as_str())));
            return Ok((Vec::new(), unreadable.chain([unknown]).collect()));
        }
        let (mut explanations, mut problems) = (Vec::new(), self.problems.clone());
        for (application, component) in named {
            let input = PlanInput {
                applications: applications()
                    .filter(|other| plan.applications.contains_key(&other.name))
                    .collect(),
                keeping_size: BTreeSet::new(),
                fleet: &self.fleet,
                metrics: &self.metrics,
                settings: &self.revision.config.placement,
                leaving: &BTreeMap::new(),
                past: &Past::default(),
                mode: Mode::Move,
                report: self.report,
            };
            explanations.extend(plan::explain(&input, &plan, application, component));
            problems.extend(problems_of(&application.name));
        }
        Ok((explanations, problems))
    }

    fn decide(&self, mode: Mode) -> Result<Decision<'_>> {
        let world = World {
            fleet: &self.fleet,
            metrics: &self.metrics,
            inventory: &Inventory::default(),
            past: &Past::default(),
            mode,
            report: self.report,
            verdicts: &Verdicts::default(),
            redactor: &self.redactor(),
        };
        decide(Roster::new(&self.revision, &BTreeMap::new()), &world)
    }

    fn redactor(&self) -> Redactor {
        Redactor::new(self.revision.objects().map(|object| &object.0))
    }

    /// Takes nodes out of the fleet, and says whether there were any to take.
    fn remove(&mut self, WhatIf { nodes, zones }: &WhatIf) -> Result<bool> {
        let all = || self.fleet.values().flat_map(|snapshot| snapshot.nodes.values());
        let known_zones: BTreeSet<&str> =
            all().filter_map(|node| node.labels.get(ZONE_LABEL).map(String::as_str)).collect();
        if let Some(name) = nodes.iter().find(|name| all().all(|node| node.name.as_str() != *name))
        {
            bail!(
                "there is no node `{name}`; {}",
                did_you_mean(name, all().map(|node| node.name.as_str()))
            );
        }
        for zone in zones {
            ensure!(
                known_zones.contains(zone.as_str()),
                "there is no zone `{zone}`; {}",
                did_you_mean(zone, known_zones.iter().copied())
            );
        }
        let is_lost = |node: &Node| {
            nodes.iter().any(|name| name == node.name.as_str())
                || node.labels.get(ZONE_LABEL).is_some_and(|zone| zones.contains(zone))
        };
        for Snapshot { nodes, pods, .. } in self.fleet.values_mut() {
            nodes.retain(|_, node| !is_lost(node));
            pods.retain(|pod| nodes.contains_key(&pod.node));
        }
        Ok(!nodes.is_empty() || !zones.is_empty())
    }
}

fn snapshot_files(
    revision: &Revision,
    problems: &mut Vec<Diagnostic>,
) -> Vec<(ClusterName, Option<Position>, Vec<Object>)> {
    if let Some(file) = revision
        .snapshots
        .values()
        .next()
        .filter(|_| !revision.snapshots.contains_key(&ClusterName::local()))
    {
        let problem = Diagnostic::error("there is no snapshot of the cluster `local`")
            .hint("call this file snapshot/local.json");
        problems.push(problem.at(&Position::start_of(&file.path)));
    }
    let read = revision.snapshots.iter().filter_map(|(cluster, file)| {
        let objects = file.objects(problems).map_err(|problem| problems.push(problem)).ok()?;
        Some((cluster.clone(), Some(Position::start_of(&file.path)), objects))
    });
    read.collect()
}
