//! Writes objects to the cluster, in the order in which they need each other.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::{StreamExt, stream};
use tokio::time::{Instant, sleep};

use super::compare::{ATTEMPTS, Step, refusal};
use crate::cluster::health::{self, Health};
use crate::cluster::{CONCURRENT_REQUESTS, Cluster, ClusterError, Write, ownership};
use crate::diagnostic::{Diagnostic, Redactor};
use crate::fleet::{AppName, ComponentName, GroupKind, json};
use crate::plan::Action;
use crate::render::Component;

/// How long the server gets to take in a new definition, namespace or account.
const PREREQUISITE_PATIENCE: Duration = Duration::from_secs(15);
const POLL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Definitions,
    /// What admission looks up when other objects are made.
    Rules,
    /// What pods use when they start.
    Configuration,
    Workloads,
    /// These would block everything else until the pods behind them run.
    Extensions,
}

impl Stage {
    fn of(kind: &GroupKind) -> Self {
        match kind.pair() {
            _ if kind.is_crd() || kind.is_namespace() => Self::Definitions,
            ("", "ServiceAccount" | "ResourceQuota" | "LimitRange")
            | ("rbac.authorization.k8s.io", "Role" | "ClusterRole") => Self::Rules,
            (_, name) if name.ends_with("Class") => Self::Rules,
            ("", "Pod" | "ReplicationController") => Self::Workloads,
            ("" | "rbac.authorization.k8s.io", _) | ("networking.k8s.io", "NetworkPolicy") => {
                Self::Configuration
            }
            ("admissionregistration.k8s.io" | "apiregistration.k8s.io", _) => Self::Extensions,
            _ => Self::Workloads,
        }
    }
}

/// Of one application's components, those that must not change yet: something that they depend on,
/// directly or not, is still to be applied or is unhealthy.
pub fn waiting_components<'a>(
    components: &'a [Component],
    steps: &[Step],
) -> BTreeSet<&'a ComponentName> {
    let is_ready = |step: &Step| {
        step.action.is_none()
            && step.live.as_ref().is_some_and(|live| health::of(live) == Health::Healthy)
    };
    let mut dependents: BTreeMap<&ComponentName, Vec<&ComponentName>> = BTreeMap::new();
    for component in components {
        component
            .depends_on
            .iter()
            .for_each(|needed| dependents.entry(needed).or_default().push(&component.name));
    }
    let mut blocking: Vec<&ComponentName> =
        steps.iter().filter(|step| !is_ready(step)).map(|step| &step.component).collect();
    let mut waiting = BTreeSet::new();
    while let Some(name) = blocking.pop() {
        let blocked = dependents.remove(name).unwrap_or_default();
        blocking.extend(&blocked);
        waiting.extend(blocked);
    }
    waiting
}

/// Applies the steps, and returns what failed by application. A step that is done has its `action`
/// cleared and its `live` renewed. After a failure, the later stages of that application are skipped.
pub async fn apply(
    cluster: &mut Cluster,
    steps: Vec<&mut Step>,
    redactor: &Redactor,
) -> BTreeMap<AppName, Vec<Diagnostic>> {
    let mut stages: BTreeMap<Stage, Vec<&mut Step>> = BTreeMap::new();
    for step in steps {
        stages.entry(Stage::of(&step.address.1.kind)).or_default().push(step);
    }
    let mut failures: BTreeMap<AppName, Vec<Diagnostic>> = BTreeMap::new();
    for (_, mut steps) in stages {
        steps.retain(|step| !failures.contains_key(&step.application));
        let (shared, deadline) = (&*cluster, Instant::now() + PREREQUISITE_PATIENCE);
        let writes = steps.iter_mut().map(async |step| {
            let error = write_patiently(shared, step, deadline).await.err()?;
            Some((step.application.clone(), refusal(shared, step, &error, redactor)))
        });
        for (application, problem) in stream::iter(writes)
            .buffered(CONCURRENT_REQUESTS)
            .collect::<Vec<_>>()
            .await
            .into_iter()
            .flatten()
        {
            failures.entry(application).or_default().push(problem);
        }
        steps.retain(|step| step.action.is_none() && step.address.1.kind.is_crd());
        if !steps.is_empty() {
            await_definitions(cluster, &mut steps).await;
        }
    }
    failures
}

async fn write_patiently(
    cluster: &Cluster,
    step: &mut Step,
    deadline: Instant,
) -> Result<(), ClusterError> {
    let mut attempts = 1..ATTEMPTS;
    loop {
        match write(cluster, step).await {
            Err(error) if error.has_code(409) && attempts.next().is_some() => {
                step.read_again(cluster).await?
            }
            // Its dry run failed for lack of something that the server has only just been given.
            Err(error)
                if step.outcome.is_none()
                    && is_early(&error, step)
                    && Instant::now() < deadline =>
            {
                sleep(POLL).await
            }
            result => return result,
        }
    }
}

fn is_early(error: &ClusterError, step: &Step) -> bool {
    let schema_may_be_stale =
        step.live.is_some() || error.to_string().contains("not declared in schema");
    matches!(error, ClusterError::Refused { message, .. } if message.ends_with(" found") || error.has_code(404) || schema_may_be_stale)
}

async fn write(cluster: &Cluster, step: &mut Step) -> Result<(), ClusterError> {
    step.prepare(cluster)?;
    if let Some(live) = &step.live
        && let Some(patch) = ownership::claim_strays(&step.manifest.object, live, &cluster.instance)
    {
        step.live = Some(cluster.merge_patch(live, &patch).await?);
    }
    step.live = Some(cluster.apply(&step.prepare(cluster)?, Write::Real).await?);
    let verb = if step.action.take() == Some(Action::Create) { "created" } else { "updated" };
    tracing::info!(application = %step.application, "{verb} {}", step.address.1);
    Ok(())
}

/// Waits until the new kinds are established and discovery lists them. If that takes too long, the
/// objects of those kinds report it.
async fn await_definitions(cluster: &mut Cluster, definitions: &mut [&mut Step]) {
    let deadline = Instant::now() + PREREQUISITE_PATIENCE;
    for step in definitions {
        while !is_served(cluster, step) && Instant::now() < deadline {
            sleep(POLL).await;
            if step.read_again(cluster).await.is_err() || cluster.discover().await.is_err() {
                return;
            }
        }
    }
}

fn is_served(cluster: &Cluster, definition: &Step) -> bool {
    let Some((live, kind)) =
        definition.live.as_ref().and_then(|live| Some((live, live.defined_kind()?)))
    else {
        return false;
    };
    let versions = json::items(live.at(&["spec", "versions"]))
        .iter()
        .filter(|version| version["served"] == true);
    let mut api_versions =
        versions.map(|version| format!("{}/{}", kind.group, json::text(&version["name"])));
    live.condition_holds("Established")
        && api_versions.all(|wanted| cluster.kinds().versions(&kind).any(|served| served == wanted))
}
