//! `status.json`: how each application stands after a pass.
//!
//! It holds no count of pods, so that it changes only when something happened. The figures of an
//! SLO are as of the last commit, and prompt none.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use super::draft::Draft;
use super::outages::ClusterStatus;
use super::roster::Hold;
use super::step::Finding;
use super::workflows::{Phase, StepStatus, Workflows};
use crate::cluster::health::Health;
use crate::cluster::{Inventory, Sighting};
use crate::diagnostic::{Diagnostic, count, has_errors, printable};
use crate::fleet::{
    Address, AppName, ClusterName, InstanceName, Price, RevisionId, Snapshot, describe,
};
use crate::metric::{Anomaly, SloState, SloStatus};
use crate::plan::{Change, Refusal};

pub const FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StatusReport {
    pub format: u32,
    /// The newest commit that was read.
    pub revision: Option<RevisionId>,
    pub name: String,
    pub cluster_id: String,
    /// Who picks the node of a new pod.
    pub node_choice: NodeChoice,
    /// Why it is not Stowage.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_choice_reason: Option<String>,
    /// Of the nodes that pods are really on.
    pub observed_hourly_cost: Price,
    /// Empty while there is only the reconciler's own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub clusters: Vec<ClusterStatus>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub machines: Vec<super::MachineStatus>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub devices: Vec<super::DeviceStatus>,
    pub applications: Vec<ApplicationStatus>,
    /// Objects that have left Git and are still in the cluster.
    pub retained: Vec<Retained>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub awaits_confirmation: bool,
    /// Why this is not on the status branch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub not_committed: Option<String>,
    pub problems: Vec<Diagnostic>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum NodeChoice {
    Stowage,
    Scheduler,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ApplicationStatus {
    pub name: AppName,
    pub state: State,
    pub healthy: bool,
    /// The last commit at which it was applied whole.
    pub revision: Option<RevisionId>,
    pub unhealthy: Vec<Unhealthy>,
    /// The steps of its workflow, while that is being rolled out or has something to say.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub workflow: Vec<StepStatus>,
    /// The objects that differ from Git, and are left so.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub drifted: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub slos: Vec<SloStatus>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub anomalies: Vec<Anomaly>,
    pub problems: Vec<Diagnostic>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Applied,
    /// It, or a component, waits for those that it depends on, or for a machine.
    Waiting,
    Suspended,
    #[serde(rename = "rolled-back")]
    RolledBack,
    Invalid,
    Unplaced,
    Failed,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unhealthy {
    pub object: String,
    pub reason: String,
    /// Waiting will not help.
    pub failed: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retained {
    pub object: String,
    pub reason: String,
    /// It should have gone, and deleting it is tried again.
    pub failed: bool,
}

/// What the writes of a pass came to.
#[derive(Default)]
pub struct Progress {
    pub changes: Vec<Change>,
    pub failures: BTreeMap<AppName, Vec<Diagnostic>>,
    /// Applications with an object still to be written.
    pub incomplete: BTreeSet<AppName>,
    pub retained: Vec<Retained>,
    pub workflows: Workflows,
    /// Why pods are not pinned, where they are not.
    pub unsteered: BTreeMap<ClusterName, String>,
}

pub fn report(
    instance: &InstanceName,
    cluster_id: &str,
    draft: &Draft,
    inventory: &Inventory,
    mut progress: Progress,
) -> StatusReport {
    let mut objects: BTreeMap<&AppName, Vec<(&Address, Option<&Sighting>)>> = BTreeMap::new();
    let mut drifted: BTreeMap<&AppName, Vec<String>> = BTreeMap::new();
    for step in &draft.steps {
        objects.entry(&step.application).or_default().push((&step.address, step.seen.as_ref()));
        if step.finding == Finding::Drifted {
            drifted.entry(&step.application).or_default().push(describe(&step.address));
        }
    }
    // A frozen application has no steps, and is as healthy as what it last applied.
    let planned: BTreeSet<&AppName> =
        draft.decision.plan.accepted().map(|(name, _)| name).collect();
    for (key, entry) in inventory.objects.iter().filter(|(key, entry)| {
        // A Job that has deleted itself is not missed.
        !planned.contains(&entry.application)
            && (entry.run.is_none() || draft.live.sighting(key).is_some())
    }) {
        objects.entry(&entry.application).or_default().push((key, draft.live.sighting(key)));
    }
    let mut setbacks: BTreeMap<&AppName, Vec<Diagnostic>> = BTreeMap::new();
    for rest in &inventory.rests {
        if let Some((reason, entry)) = rest
            .reason
            .as_ref()
            .zip(inventory.objects.get(&(rest.cluster.clone(), rest.workload.clone())))
        {
            setbacks
                .entry(&entry.application)
                .or_default()
                .push(Diagnostic::warning(reason).hint("it is tried again after the cooldown"));
        }
    }
    let applications = draft.decision.roster.entries.iter().map(|(name, entry)| {
        let mut failures = progress.failures.remove(name).unwrap_or_default();
        let unfinished = progress.workflows.unfinished.remove(name);
        failures.extend(unfinished.iter().flatten().cloned());
        let mut workflow = progress.workflows.steps.remove(name).unwrap_or_default();
        let is_paused = workflow.iter().any(|step| step.phase == Phase::Suspended)
            && !workflow.iter().any(|step| matches!(step.phase, Phase::Running | Phase::Waiting));
        if !progress.incomplete.contains(name) {
            workflow.retain(|step| step.phase == Phase::Succeeded && step.message.is_some());
        }
        let state = match entry.hold {
            Some(Hold::Refused(Refusal::Invalid) | Hold::Denied) => State::Invalid,
            Some(Hold::Refused(Refusal::Unplaced { .. })) => State::Unplaced,
            Some(Hold::Failed) => State::Failed,
            Some(Hold::RolledBack) => State::RolledBack,
            Some(Hold::Suspended) => State::Suspended,
            None if !failures.is_empty() => State::Failed,
            None if is_paused => State::Suspended,
            None if progress.incomplete.contains(name) => State::Waiting,
            None => State::Applied,
        };
        let unhealthy: Vec<Unhealthy> = objects
            .get(name)
            .into_iter()
            .flatten()
            .filter_map(|(key, live)| Unhealthy::of(key, *live, draft.fleet.get(&key.0)))
            .collect();
        let revision = inventory.revisions.get(name).cloned();
        let reading = &draft.decision.demands.of(name).reading;
        ApplicationStatus {
            name: name.clone(),
            state,
            healthy: unhealthy.is_empty()
                && revision.is_some()
                && state != State::Waiting
                && unfinished.is_none_or(|it| it.is_empty()),
            revision,
            unhealthy,
            workflow,
            drifted: drifted.remove(name).unwrap_or_default(),
            slos: reading.slos.clone(),
            anomalies: reading.anomalies.clone(),
            problems: entry
                .problems
                .iter()
                .cloned()
                .chain(failures)
                .chain(setbacks.remove(name).unwrap_or_default())
                .collect(),
        }
    });
    let clusters =
        draft.fleet.iter().filter(|_| draft.fleet.len() > 1).map(|(name, it)| ClusterStatus {
            name: name.clone(),
            state: it.contact,
            unreachable_since: draft.outages.all.get(name).map(|it| it.since.to_string()),
            node_choice_reason: progress.unsteered.get(name).cloned(),
        });
    let unsteered = progress.unsteered.get(&ClusterName::local()).cloned();
    StatusReport {
        format: FORMAT,
        clusters: clusters.collect(),
        machines: super::machines::report(inventory),
        devices: super::devices::report(inventory),
        revision: draft.decision.roster.head.id.clone(),
        name: instance.to_string(),
        cluster_id: cluster_id.to_owned(),
        node_choice: if unsteered.is_some() { NodeChoice::Scheduler } else { NodeChoice::Stowage },
        node_choice_reason: unsteered,
        observed_hourly_cost: draft.current_cost(),
        applications: applications.collect(),
        retained: progress.retained,
        awaits_confirmation: inventory.awaits_confirmation(),
        not_committed: None,
        problems: [&draft.problems[..], &draft.decision.provision.problems].concat(),
    }
}

impl StatusReport {
    pub fn parse(json: &[u8]) -> anyhow::Result<Self> {
        let value: serde_json::Value = serde_json::from_slice(json)?;
        anyhow::ensure!(
            value["format"] == FORMAT,
            "it has format {}, and this version of Stowage reads format {FORMAT}",
            value["format"]
        );
        Ok(serde_json::from_value(value)?)
    }

    pub fn all_problems(&self) -> impl Iterator<Item = &Diagnostic> {
        self.problems
            .iter()
            .chain(self.applications.iter().flat_map(|application| &application.problems))
    }

    /// Whether nothing is held and no write failed. Health is a question of its own.
    pub fn is_success(&self) -> bool {
        let is_on_course = |application: &ApplicationStatus| {
            matches!(application.state, State::Applied | State::Waiting | State::Suspended)
        };
        self.applications.iter().all(is_on_course)
            && !has_errors(&self.problems)
            && !self.retained.iter().any(|object| object.failed)
    }

    pub fn describe_cost(&self) -> String {
        let choice = match (self.node_choice, &self.node_choice_reason) {
            (NodeChoice::Stowage, _) => "Stowage chooses the nodes".to_owned(),
            (NodeChoice::Scheduler, None) => "The scheduler chooses the nodes".to_owned(),
            (NodeChoice::Scheduler, Some(why)) => {
                format!("The scheduler chooses the nodes: {}", printable(why))
            }
        };
        let choice = if self.clusters.is_empty() {
            choice
        } else {
            format!("In `local`, {}", choice.replacen("The", "the", 1))
        };
        let those = if self.clusters.is_empty() { "Those" } else { "The nodes" };
        format!("{choice}. {those} in use cost {} an hour.", self.observed_hourly_cost)
    }

    /// Such as "2 applied, 1 invalid; 2 of 3 healthy".
    pub fn summary(&self) -> String {
        let mut counts: BTreeMap<State, usize> = BTreeMap::new();
        self.applications
            .iter()
            .for_each(|application| *counts.entry(application.state).or_default() += 1);
        let states: Vec<String> =
            counts.iter().map(|(state, count)| format!("{count} {state}")).collect();
        let healthy = self.applications.iter().filter(|application| application.healthy).count();
        let slos = self.applications.iter().flat_map(|application| &application.slos);
        let violated =
            match slos.filter(|slo| slo.state == SloState::Violated || slo.flapping).count() {
                0 => String::new(),
                violated => format!("; {} violated", count(violated, "SLO")),
            };
        match self.applications.len() {
            0 => "no applications".to_owned(),
            all => format!("{}; {healthy} of {all} healthy{violated}", states.join(", ")),
        }
    }
}

impl Unhealthy {
    fn of(address: &Address, live: Option<&Sighting>, cluster: Option<&Snapshot>) -> Option<Self> {
        let is_blocked = cluster.is_some_and(|it| it.blocked.contains(&address.1));
        let unseen = match cluster.map(Snapshot::is_reachable) {
            Some(true) => "it has not been found",
            Some(false) => "its cluster cannot be reached",
            None => "its cluster is not there",
        };
        let (reason, failed) = match live.map_or(Health::Waiting(unseen), |it| it.health) {
            Health::Healthy => return None,
            Health::Waiting(_) if is_blocked => {
                ("it is blocked: no node has room for a new pod", false)
            }
            Health::Waiting(reason) => (reason, false),
            Health::Failed(reason) => (reason, true),
        };
        Some(Self { object: describe(address), reason: reason.to_owned(), failed })
    }
}

impl Retained {
    pub fn new(address: &Address, reason: String, failed: bool) -> Self {
        Self { object: describe(address), reason, failed }
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Applied => "applied",
            Self::Waiting => "waiting",
            Self::Suspended => "suspended",
            Self::RolledBack => "rolled back",
            Self::Invalid => "invalid",
            Self::Unplaced => "unplaced",
            Self::Failed => "failed",
        })
    }
}
