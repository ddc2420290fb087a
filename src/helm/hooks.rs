//! Which of a chart's hooks are due, and in which order they and its other objects are applied.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::shelf::Lookup;
use super::{Order, Shelf};
use crate::diagnostic::{Diagnostic, Position};
use crate::fleet::manner::{PRUNE, RECREATE};
use crate::fleet::{Fingerprint, Object, ObjectKey, json, pod_template_path};
use crate::repo::Question;

pub const HOOK: &str = "helm.sh/hook";
const CHART_LABEL: &str = "helm.sh/chart";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Occasion {
    Install,
    /// Its objects were there before, at the same version of the chart.
    Adoption,
    Upgrade,
    /// This version has been rolled out.
    Upkeep,
}

#[derive(Clone, Debug)]
pub struct Release {
    /// `namespace/name`.
    pub id: String,
    pub known_as: Option<String>,
    pub needs: Vec<String>,
    pub version: Fingerprint,
    /// `None` without a cluster.
    pub occasion: Option<Occasion>,
    /// Each object waits for all of earlier turns.
    pub turns: BTreeMap<ObjectKey, usize>,
    /// The turn of the objects that are no hooks.
    pub main_turn: usize,
    /// Whether those must be healthy for the next turn, and not only applied.
    pub waits: bool,
    pub is_suspended: bool,
    pub position: Position,
}

impl Release {
    /// Its namespace counts too, which it has only until that exists.
    pub fn has(&self, object: &Object) -> bool {
        self.turns.contains_key(&object.key())
            || object.kind().is_namespace() && self.id.split('/').next() == Some(object.name())
    }
}

/// Leaves the objects that are to be applied. Also gives the hooks that have run and are to stay.
pub(super) fn arrange(
    order: &Order,
    version: Fingerprint,
    objects: &mut Vec<Object>,
    shelf: &Shelf,
) -> Result<(Release, BTreeSet<ObjectKey>), Diagnostic> {
    let id = format!("{}/{}", order.namespace, order.name);
    let mut hooks: Vec<Object> =
        objects.extract_if(.., |it| it.annotation(HOOK).is_some()).collect();
    let weight = |it: &Object| {
        it.annotation("helm.sh/hook-weight").and_then(|it| it.trim().parse().ok()).unwrap_or(0i64)
    };
    hooks.sort_by_cached_key(|it| (weight(it), is_run(it), it.name().to_owned()));
    let known = shelf.answers.ask(Question::Release(id.clone(), version))?;
    let occasion = match Occasion::deserialize(&known["occasion"]) {
        _ if known.is_null() => None,
        Ok(occasion) => Some(occasion),
        Err(_) => Some(first_occasion(objects, shelf)?),
    };
    let [on_install, on_upgrade] = order.runs_hooks;
    let events: Vec<&str> = [
        ("install", on_install && matches!(occasion, None | Some(Occasion::Install))),
        ("upgrade", on_upgrade && matches!(occasion, None | Some(Occasion::Upgrade))),
    ]
    .into_iter()
    .filter_map(|(event, is_due)| is_due.then_some(event))
    .collect();

    let main: BTreeSet<ObjectKey> = objects.iter().map(Object::key).collect();
    let (mut turns, mut kept, mut turn, mut main_turn) = (BTreeMap::new(), BTreeSet::new(), 0, 0);
    for phase in ["pre-", "post-"] {
        for written in hooks.iter().filter(|it| it.listed(HOOK).any(|it| it.starts_with(phase))) {
            let mut hook = written.clone();
            // It runs twice, and the first run is still there.
            if phase == "post-"
                && is_run(&hook)
                && hook.listed(HOOK).any(|it| it.starts_with("pre-"))
            {
                let name: String = hook.name().chars().take(58).collect();
                hook.set(&["metadata", "name"], name + "-post");
            }
            let (key, is_run) = (hook.key(), is_run(&hook));
            let is_due = written
                .listed(HOOK)
                .any(|it| it.strip_prefix(phase).is_some_and(|it| events.contains(&it)));
            if is_due && !turns.contains_key(&key) {
                turns.insert(key.clone(), turn);
                turn += usize::from(is_run);
                mark(&mut hook, known["stamp"].as_str());
                objects.extend((!main.contains(&key)).then_some(hook));
            } else if !goes_after_success(&hook) {
                kept.insert(key);
            }
        }
        if phase == "pre-" {
            main_turn = turn;
            main.iter().for_each(|key| _ = turns.entry(key.clone()).or_insert(turn));
            turn += 1;
        }
    }
    let Order { known_as, needs, waits, is_suspended, position, .. } = order.clone();
    Ok((
        Release {
            id,
            known_as,
            needs,
            version,
            occasion,
            turns,
            main_turn,
            waits,
            is_suspended,
            position,
        },
        kept,
    ))
}

fn goes_after_success(hook: &Object) -> bool {
    hook.listed("helm.sh/hook-delete-policy").any(|it| it == "hook-succeeded")
}

fn is_run(hook: &Object) -> bool {
    matches!(hook.kind().pair(), ("batch", "Job") | ("", "Pod"))
}

/// Each version has a run of its own: the stamp changes what cannot change, so the hook is made anew.
fn mark(hook: &mut Object, stamp: Option<&str>) {
    hook.set(&["metadata", "annotations", RECREATE], "true");
    // Helm leaves it too, and the data that it opens outlives the release.
    if hook.kind().is_secret() && !goes_after_success(hook) {
        hook.set(&["metadata", "annotations", PRUNE], "false");
    }
    let Some((path, stamp)) = pod_template_path(&hook.kind()).filter(|_| is_run(hook)).zip(stamp)
    else {
        return;
    };
    let containers = json::existing(&mut hook.0, &[path, &["spec", "containers"]].concat());
    if let Some(container) = containers.and_then(|it| it.get_mut(0)) {
        json::append(container, &["env"], [json!({"name": "STOWAGE_RELEASE", "value": stamp})]);
    }
}

/// Of a release that this reconciler does not know. Helm, Flux or Argo CD may have installed it.
fn first_occasion(objects: &[Object], shelf: &Shelf) -> Result<Occasion, Diagnostic> {
    let is_workload = |it: &&Object| pod_template_path(&it.kind()).is_some();
    let has_workload = objects.iter().any(|it| is_workload(&it));
    let telling = objects.iter().filter(|it| match has_workload {
        true => is_workload(it),
        false => !it.kind().is_crd() && !it.kind().is_namespace(),
    });
    let lookups: Vec<_> = telling.map(|object| (object, shelf.live(object))).collect();
    for (object, lookup) in lookups {
        if let Lookup::Found(live) = lookup? {
            let is_newer = object
                .label(CHART_LABEL)
                .zip(live.label(CHART_LABEL))
                .is_some_and(|(new, old)| new != old);
            return Ok(if is_newer { Occasion::Upgrade } else { Occasion::Adoption });
        }
    }
    Ok(Occasion::Install)
}
