//! Planning from a snapshot alone, which needs no rights but to read: the `plan` and `explain` commands.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};
use itertools::Itertools;

use super::decide::{Decision, World, decide};
use super::roster::Roster;
use super::verdicts::Verdicts;
use super::{PlanReport, PlanState};
use crate::ampl::MetricValues;
use crate::cluster::Inventory;
use crate::diagnostic::{Diagnostic, Position, Redactor, did_you_mean, fold};
use crate::fleet::{
    Address, AppName, ClusterName, Contact, Fleet, Moment, Node, Object, ObjectKey, Pod, Snapshot,
    ZONE_LABEL,
};
use crate::metric::SloStatus;
use crate::plan::{
    self, Demands, Explanation, Mode, Past, Plan, PlanInput, TradeOffs, changes_from_snapshot,
};
use crate::policy::Case;
use crate::render::{Application, Revision};
use crate::repo::SnapshotFile;
use crate::scale::Standstill;
use crate::sensor::Sources;

/// Nodes and zones to plan without.
#[derive(Default)]
pub struct WhatIf {
    pub nodes: Vec<String>,
    pub zones: Vec<String>,
}

impl WhatIf {
    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty() && self.zones.is_empty()
    }
}

/// The objects of each cluster, or why it has not been read.
pub type Observation = BTreeMap<ClusterName, Result<Vec<Object>, String>>;

/// The objectives to weigh against each other. Without names, each model's first two.
pub struct Comparison(pub Option<[String; 2]>);

/// A revision, and the clusters to plan it onto.
pub struct Outlook<'a> {
    revision: Revision,
    fleet: Fleet,
    /// Whether the applications are just the workloads that run, for want of any in a repository.
    is_survey: bool,
    /// The Deployments and StatefulSets that run, unless they have become the applications.
    running: Vec<(ClusterName, Object)>,
    problems: Vec<Diagnostic>,
    metrics: Standstill,
    inventory: Inventory,
    past: Past,
    report: &'a dyn Fn(&str),
}

impl<'a> Outlook<'a> {
    /// Plans against `observed`, or else against the revision's `snapshot/` folder.
    pub fn new(
        mut revision: Revision,
        observed: Option<Observation>,
        metrics: MetricValues,
        report: &'a dyn Fn(&str),
    ) -> Self {
        let mut problems = revision.general_problems(&metrics);
        let mut metrics = Standstill::new(metrics);
        let recorded = revision.recorded_metrics.as_ref().filter(|_| observed.is_none());
        problems.extend(recorded.and_then(|file| metrics.recall(file).err()));
        let is_survey = revision.applications.is_empty();
        let (mut fleet, mut running) = (Fleet::new(), Vec::new());
        let mut clusters = match observed {
            Some(_) => Vec::new(),
            None => snapshot_files(&revision.snapshots, &mut problems),
        };
        problems.extend(misnamed_snapshot(&revision).filter(|_| observed.is_none()));
        for (name, objects) in observed.into_iter().flatten() {
            match objects {
                Ok(objects) => clusters.push((name, None, objects)),
                Err(why) => {
                    problems.push(Diagnostic::warning(format!(
                        "the cluster `{name}` cannot be reached: {why}"
                    )));
                    let unknown = Snapshot { contact: Contact::Unknown, ..Snapshot::default() };
                    fleet.insert(name.clone(), unknown.with(revision.config.clusters.get(&name)));
                }
            }
        }
        for (cluster, position, objects) in clusters {
            let (snapshot, found) = Snapshot::from_objects(&objects, &revision.config.prices);
            problems.extend(found.into_iter().map(|problem| {
                Diagnostic { position: position.clone(), ..problem }.hint("correct that object")
            }));
            running.extend(
                objects
                    .into_iter()
                    .filter(|object| {
                        matches!(object.kind().pair(), ("apps", "Deployment" | "StatefulSet"))
                    })
                    .map(|object| (cluster.clone(), object)),
            );
            fleet.insert(cluster.clone(), snapshot.with(revision.config.clusters.get(&cluster)));
        }
        problems.extend(super::survey::misspelt_clusters(&revision.config, &fleet));
        if is_survey {
            revision.adopt(std::mem::take(&mut running));
        }
        let (inventory, past) = Default::default();
        Self { revision, fleet, is_survey, running, problems, metrics, inventory, past, report }
    }

    /// With the clusters that a reconciler has chosen, and the machines that it has made.
    #[must_use]
    pub fn remembering(mut self, inventory: Inventory) -> Self {
        if !self.is_survey {
            self.past = super::recall(&inventory, [&self.revision].into_iter(), Moment::now());
            self.inventory = inventory;
        }
        self
    }

    pub async fn sample(mut self, sources: &Sources) -> Self {
        let valid = self.revision.applications.values().filter(|it| it.is_valid());
        self.metrics.samples = sources.sample_once(valid, &self.fleet).await;
        self
    }

    /// What keeps it from knowing all nodes, offers and devices.
    pub fn unreadable(&self) -> Vec<Diagnostic> {
        let files = self
            .revision
            .applications
            .values()
            .filter(|it| it.origin == crate::render::Origin::UnreadableFile);
        files.flat_map(|it| &it.problems).chain(&self.problems).cloned().collect()
    }

    pub fn into_parts(self) -> (Revision, Fleet) {
        (self.revision, self.fleet)
    }

    pub fn slos(&self) -> Vec<(AppName, SloStatus)> {
        let valid = self.revision.applications.values().filter(|it| it.is_valid());
        self.with_input(Vec::new(), &Demands::default(), |input| {
            let read = valid
                .filter_map(|it| Some((&it.name, self.metrics.demand(input, it)?.reading.slos)));
            read.flat_map(|(name, slos)| slos.into_iter().map(|slo| (name.clone(), slo))).collect()
        })
    }

    /// Every mistake that shows without a cluster, with the policies' verdicts on the objects as written.
    pub fn check(&self) -> BTreeSet<Diagnostic> {
        let own = self.revision.applications.values().filter(|_| !self.is_survey);
        let valid = own.clone().filter(|application| application.is_valid());
        // The empty one is there so that a policy is tried even when no application is valid.
        let (nobody, judge, policies) =
            (AppName::new(""), Verdicts::default(), &self.revision.policies);
        let written = valid
            .clone()
            .map(|it| (&it.name, it.manifests().collect()))
            .chain([(&nobody, Vec::new())]);
        let cases: Vec<Case> = written.map(|(name, manifests)| Case::of(name, manifests)).collect();
        let mut verdicts = judge.judge(policies, &cases, &self.redactor());
        verdicts.extend(policies.iter().map(|policy| judge.try_examples(policy)));
        own.flat_map(|application| {
            [application.problems.clone(), application.unsupplied_params()].concat()
        })
        .chain(verdicts.into_iter().flatten())
        .chain(self.with_input(valid.collect(), &Demands::default(), plan::rival_scalers))
        .chain(self.problems.clone())
        .collect()
    }

    pub fn plan(mut self, what_if: &WhatIf, comparison: Option<&Comparison>) -> Result<PlanReport> {
        let current = self.fleet.values().map(Snapshot::hourly_cost).sum();
        let is_hypothetical = !what_if.is_empty();
        let displaced = self.remove(what_if)?;
        self.rehouse(&displaced);
        let decision = self.decide(if is_hypothetical { Mode::Place } else { Mode::Move })?;
        let mut report = PlanReport::new(
            &decision,
            &self.fleet,
            &self.problems,
            changes_from_snapshot(&decision.plan, &self.fleet),
        );
        report.current_hourly_cost = current;
        if let Some(comparison) = comparison {
            report.trade_offs = self.trade_offs(&decision, comparison)?;
        }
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
            report.applications.iter_mut().filter(|entry| short.contains(&entry.name)).for_each(
                |entry| {
                    entry.state = PlanState::Unplaced;
                    entry.problems.iter_mut().for_each(|problem| problem.hint = None);
                },
            );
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
            .unique_by(|(application, component)| (&application.name, *component))
            .filter(|(application, component)| {
                [fold(component.as_str()), fold(&format!("{}/{component}", application.name))]
                    .contains(&fold(name))
            })
            .collect();
        let decision @ Decision { roster, plan, demands, .. } = &self.decide(Mode::Move)?;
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
        let (mut explanations, mut problems) =
            (Vec::new(), [&self.problems[..], &decision.provision.problems].concat());
        for (application, component) in named {
            explanations.extend(self.with_input(self.planned(plan), demands, |input| {
                plan::explain(
                    &PlanInput { fleet: decision.fleet(input.fleet), ..input.clone() },
                    plan,
                    application,
                    component,
                )
            }));
            problems.extend(problems_of(&application.name));
        }
        Ok((explanations, problems))
    }

    fn trade_offs(
        &self,
        decision @ Decision { plan, demands, .. }: &Decision,
        Comparison(names): &Comparison,
    ) -> Result<Vec<TradeOffs>> {
        (self.report)("weighing objectives");
        let (found, others): (Vec<_>, Vec<_>) =
            self.with_input(self.planned(plan), demands, |input| {
                let input = &PlanInput { fleet: decision.fleet(input.fleet), ..input.clone() };
                input
                    .applications
                    .iter()
                    .map(|application| plan::trade_offs(input, plan, application, names.as_ref()))
                    .partition_result()
            });
        let known = || others.iter().flatten().map(String::as_str);
        let unknown = names.iter().flatten().find(|name| !known().contains(&name.as_str()));
        // What keeps a model from being solved has its own message.
        let is_explained = plan.applications.values().any(|it| !it.problems.is_empty())
            || !self.revision.is_complete();
        match unknown {
            _ if !found.is_empty() || is_explained => Ok(found),
            Some(name) => bail!("there is no objective `{name}`; {}", did_you_mean(name, known())),
            None => bail!("no model has two such objectives to weigh against each other"),
        }
    }

    fn planned(&self, plan: &Plan) -> Vec<&Application> {
        self.revision
            .applications
            .values()
            .filter(|it| plan.applications.contains_key(&it.name))
            .collect()
    }

    fn with_input<T>(
        &self,
        applications: Vec<&Application>,
        demands: &Demands,
        use_it: impl FnOnce(&PlanInput) -> T,
    ) -> T {
        use_it(&PlanInput {
            applications,
            keeping_size: BTreeSet::new(),
            fleet: &self.fleet,
            demands,
            settings: &self.revision.config.placement,
            leaving: &BTreeMap::new(),
            past: &self.past,
            mode: Mode::Move,
            report: self.report,
        })
    }

    fn decide(&self, mode: Mode) -> Result<Decision<'_>> {
        let world = World {
            fleet: &self.fleet,
            metrics: &self.metrics.given,
            demand: &|input, application| self.metrics.demand(input, application),
            inventory: &self.inventory,
            foundable: None,
            past: &self.past,
            mode,
            report: self.report,
            verdicts: &Verdicts::default(),
            redactor: &self.redactor(),
        };
        decide(Roster::new(&self.revision, &BTreeMap::new()), &world)
    }

    fn redactor(&self) -> Redactor {
        Redactor::new(self.revision.secrets())
    }

    /// Other owners' workloads want room again too. Those that cannot be planned are named.
    fn rehouse(&mut self, displaced: &BTreeSet<Address>) {
        let known: BTreeSet<ObjectKey> = self.revision.objects().map(Object::key).collect();
        let mut foreign: BTreeSet<&Address> =
            displaced.iter().filter(|(_, key)| !known.contains(key)).collect();
        let mut running = std::mem::take(&mut self.running);
        running.retain(|(cluster, object)| foreign.remove(&(cluster.clone(), object.key())));
        self.revision.adopt(running);
        self.problems.extend(foreign.into_iter().map(|(_, key)| {
            Diagnostic::warning(format!(
                "{key} would lose pods, which this plan does not place again"
            ))
        }));
    }

    /// Takes nodes out of the fleet, and returns the workloads that lose pods with them.
    fn remove(&mut self, WhatIf { nodes, zones }: &WhatIf) -> Result<BTreeSet<Address>> {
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
        let mut displaced = BTreeSet::new();
        for (cluster, Snapshot { nodes, pods, .. }) in &mut self.fleet {
            let is_displaced =
                |pod: &&Pod| !pod.is_daemon() && nodes.get(&pod.node).is_some_and(is_lost);
            displaced.extend(
                pods.iter().filter(is_displaced).map(|pod| (cluster.clone(), pod.owner.clone())),
            );
            nodes.retain(|_, node| !is_lost(node));
            pods.retain(|pod| nodes.contains_key(&pod.node));
        }
        Ok(displaced)
    }
}

/// The only snapshot, if nothing goes to the cluster that it is called after.
fn misnamed_snapshot(revision: &Revision) -> Option<Diagnostic> {
    let (name, file) =
        revision.snapshots.iter().exactly_one().ok().filter(|(it, _)| !it.is_local())?;
    let mut components = revision.applications.values().flat_map(|it| &it.components);
    let problem = Diagnostic::error("there is no snapshot of the cluster `local`")
        .hint("call this file snapshot/local.json");
    components
        .all(|it| it.cluster != *name && !it.cluster.is_any())
        .then(|| problem.at(&Position::start_of(&file.path)))
}

/// The objects of each cluster, with the place that they are from.
pub fn snapshot_files(
    files: &BTreeMap<ClusterName, SnapshotFile>,
    problems: &mut Vec<Diagnostic>,
) -> Vec<(ClusterName, Option<Position>, Vec<Object>)> {
    let read = files.iter().filter_map(|(cluster, file)| {
        let objects = file.objects(problems).map_err(|problem| problems.push(problem)).ok()?;
        Some((cluster.clone(), Some(Position::start_of(&file.path)), objects))
    });
    read.collect()
}
