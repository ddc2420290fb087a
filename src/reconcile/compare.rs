//! Finds out what applying each object would change, by asking the server for a dry run.
//!
//! The server's answer has its defaults, its spelling of quantities and its webhooks' changes, so
//! none of those show as a difference.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::hash::{BuildHasher, RandomState};

use futures::{StreamExt, stream};

use super::live::Live;
use super::roster::Hold;
use crate::cluster::{CONCURRENT_REQUESTS, Cluster, ClusterError, Write, ownership};
use crate::diagnostic::{Diagnostic, Redactor, closest, quoted_list};
use crate::fleet::{Address, AppName, ComponentName, GroupKind, Object, json};
use crate::plan::{Action, CheckedPlan};
use crate::repo::Manifest;

/// How often an object is read again when it changes between two requests.
pub const ATTEMPTS: usize = 4;

/// One object of a checked plan, beside what the cluster has.
pub struct Step {
    pub application: AppName,
    pub component: ComponentName,
    pub address: Address,
    pub manifest: Manifest,
    pub live: Option<Object>,
    /// `None` when the cluster has it as wanted.
    pub action: Option<Action>,
    /// What the server would make of it. `None` if it cannot say before other steps are done.
    pub outcome: Option<Object>,
    pub is_refused: bool,
}

/// Pairs of a wanted object and a live version that are known to agree, which saves the dry run.
#[derive(Default)]
pub struct Agreements {
    hasher: RandomState,
    this_pass: HashSet<u64>,
    last_pass: HashSet<u64>,
}

impl Agreements {
    pub fn begin_pass(&mut self) {
        self.last_pass = std::mem::take(&mut self.this_pass);
    }

    pub fn record(&mut self, step: &Step) {
        self.this_pass.extend(self.key(step));
    }

    fn contains(&self, step: &Step) -> bool {
        self.key(step)
            .is_some_and(|key| self.this_pass.contains(&key) || self.last_pass.contains(&key))
    }

    fn key(&self, step: &Step) -> Option<u64> {
        Some(
            self.hasher.hash_one((
                &step.manifest.object.0,
                step.live.as_ref()?.metadata("resourceVersion")?,
            )),
        )
    }
}

pub struct Comparison {
    pub steps: Vec<Step>,
    /// Applications of which the server would refuse a part.
    pub refused: BTreeMap<AppName, (Hold, Vec<Diagnostic>)>,
}

pub async fn compare(
    cluster: &Cluster,
    plan: &CheckedPlan,
    live: &Live,
    agreements: &mut Agreements,
    redactor: &Redactor,
) -> Result<Comparison, ClusterError> {
    let manifests = plan
        .accepted()
        .flat_map(|(name, application)| application.manifests().map(move |pair| (name, pair)));
    let known = &*agreements;
    let examined = manifests.map(async |(name, (component, manifest))| {
        let address = component.address_of(manifest);
        let lookup = live.get(&address.1).clone();
        let mut step = Step {
            application: name.clone(),
            component: component.name.clone(),
            address,
            manifest: manifest.clone(),
            live: lookup.clone().unwrap_or_default(),
            action: None,
            outcome: None,
            is_refused: false,
        };
        let result = match lookup {
            Ok(_) if known.contains(&step) || live.is_remembered(&step.address.1) => Ok(()),
            Ok(_) => examine(cluster, &mut step).await,
            Err(error) => Err(error),
        };
        (step, result)
    });
    let mut examined: Vec<(Step, Result<(), ClusterError>)> =
        stream::iter(examined).buffered(CONCURRENT_REQUESTS).collect().await;

    for (step, _) in examined.iter_mut().filter(|(_, result)| result.is_err()) {
        step.action = Some(step.write_action());
    }
    let prerequisites = Prerequisites::among(examined.iter().map(|(step, _)| step));
    let mut comparison = Comparison { steps: Vec::new(), refused: BTreeMap::new() };
    for (mut step, result) in examined {
        match result {
            Err(error @ ClusterError::Unreachable(_)) => return Err(error),
            Err(error) if !prerequisites.excuse(&step, &error) => {
                let (hold, problems) = comparison
                    .refused
                    .entry(step.application.clone())
                    .or_insert((Hold::Failed, Vec::new()));
                if !error.is_transient() {
                    *hold = Hold::INVALID;
                }
                problems.push(refusal(cluster, &step, &error, redactor));
                step.is_refused = true;
            }
            Ok(()) if step.action.is_none() => agreements.record(&step),
            _ => {}
        }
        comparison.steps.push(step);
    }
    Ok(comparison)
}

impl Step {
    fn write_action(&self) -> Action {
        if self.live.is_some() { Action::Update } else { Action::Create }
    }

    fn has_strays(&self, cluster: &Cluster) -> bool {
        self.live.as_ref().is_some_and(|live| {
            ownership::claim_strays(&self.manifest.object, live, &cluster.instance).is_some()
        })
    }

    /// What to send, unless the live object is another reconciler's.
    pub fn prepare(&self, cluster: &Cluster) -> Result<Object, ClusterError> {
        match self.live.as_ref().and_then(|live| ownership::other_owner(live, &cluster.instance)) {
            Some(owner) => Err(ClusterError::OwnedBy(owner.to_owned())),
            None => {
                Ok(ownership::prepare(&self.manifest.object, self.live.as_ref(), &cluster.instance))
            }
        }
    }

    pub async fn read_again(&mut self, cluster: &Cluster) -> Result<(), ClusterError> {
        self.live = cluster.get(&self.address.1, Some(self.manifest.object.api_version())).await?;
        Ok(())
    }
}

async fn examine(cluster: &Cluster, step: &mut Step) -> Result<(), ClusterError> {
    let mut attempts = 1..ATTEMPTS;
    let outcome = loop {
        let mut wanted = step.prepare(cluster)?;
        json::remove(&mut wanted.0, &["metadata", "resourceVersion"]);
        let outcome = match cluster.apply(&wanted, Write::DryRun).await {
            // The fields that make it invalid may be just those that the real write removes.
            Err(error) if error.has_code(422) && step.has_strays(cluster) => {
                step.action = Some(Action::Update);
                return Ok(());
            }
            outcome => outcome?,
        };
        // What a controller wrote since the object was read would look like a difference.
        let read_at = step.live.as_ref().and_then(|live| live.metadata("resourceVersion"));
        if outcome.metadata("resourceVersion") == read_at || attempts.next().is_none() {
            break outcome;
        }
        step.read_again(cluster).await?;
    };
    let instance = &cluster.instance;
    let agrees = step.live.as_ref().is_some_and(|live| {
        ownership::content(live) == ownership::content(&outcome)
            // A field that is right but not owned would stay when it leaves Git.
            && ownership::applied_fields(live, instance.as_str()) == ownership::applied_fields(&outcome, instance.as_str())
    });
    if !agrees || step.has_strays(cluster) {
        step.action = Some(step.write_action());
        step.outcome = Some(outcome);
    }
    Ok(())
}

/// What this pass brings into being, for lack of which the server refuses other objects now.
struct Prerequisites {
    defined_kinds: BTreeSet<GroupKind>,
    created_names: BTreeSet<String>,
}

impl Prerequisites {
    fn among<'a>(steps: impl Iterator<Item = &'a Step> + Clone) -> Self {
        let changed = steps.clone().filter(|step| step.action.is_some());
        // Admission looks these up. A Deployment called like a missing namespace proves nothing.
        let is_looked_up = |kind: &str| {
            kind == "Namespace"
                || kind == "ServiceAccount"
                || kind.ends_with("Class")
                || kind.ends_with("Role")
        };
        let created =
            steps.filter(|step| step.live.is_none() && is_looked_up(&step.address.1.kind.kind));
        Self {
            defined_kinds: changed.filter_map(|step| step.manifest.object.defined_kind()).collect(),
            created_names: created.map(|step| step.address.1.name.clone()).collect(),
        }
    }

    fn excuse(&self, step: &Step, error: &ClusterError) -> bool {
        match error {
            ClusterError::OwnedBy(_) => false,
            _ if self.defined_kinds.contains(&step.address.1.kind) => true,
            ClusterError::Refused { code: 403 | 404, message } => {
                let not_found = message
                    .strip_suffix(" not found")
                    .or_else(|| message.strip_suffix(" was found"));
                let missing = not_found.and_then(|start| start.split_whitespace().last());
                missing.is_some_and(|name| self.created_names.contains(name.trim_matches('"')))
            }
            _ => false,
        }
    }
}

pub fn refusal(
    cluster: &Cluster,
    step: &Step,
    error: &ClusterError,
    redactor: &Redactor,
) -> Diagnostic {
    let key = &step.address.1;
    let said = error.to_string();
    let hint = match error {
        ClusterError::OwnedBy(_) => {
            format!(
                "remove it from that repository, or release it by deleting its label `{}`",
                ownership::OWNER_LABEL
            )
        }
        ClusterError::NotServed { .. } if cluster.kinds().versions(&key.kind).next().is_some() => {
            format!("it is served in {}", quoted_list(cluster.kinds().versions(&key.kind)))
        }
        ClusterError::NotServed { .. } => {
            let guess =
                closest(&key.kind.kind, cluster.kinds().all().map(|kind| kind.kind.as_str()));
            let served = cluster.kinds().all().find(|kind| Some(kind.kind.as_str()) == guess);
            match served.and_then(|kind| Some((kind, cluster.kinds().versions(kind).next()?))) {
                Some((kind, version)) => format!("did you mean `{}` in `{version}`?", kind.kind),
                None => "add its CustomResourceDefinition to the repository".to_owned(),
            }
        }
        _ if said.starts_with("namespaces ") => "add that Namespace to the repository".to_owned(),
        _ if said.contains("immutable") => {
            "give the object a new name, or delete it by hand so that it is made anew".to_owned()
        }
        _ if error.is_transient() => "it will be tried again".to_owned(),
        _ => "correct the object, and push again".to_owned(),
    };
    Diagnostic::error(format!("{key} cannot be applied: {}", redactor.text(&said)))
        .at(&step.manifest.position)
        .hint(hint)
}
