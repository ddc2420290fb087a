//! Decides which objects that have left Git are deleted. In doubt an object stays, and says why.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::draft::Draft;
use super::roster::Roster;
use crate::cluster::{ClusterError, Inventory, InventoryEntry, ownership};
use crate::fleet::{Address, AppName, InstanceName, Object, ObjectKey, SYSTEM_NAMESPACE};
use crate::render::Revision;
use crate::repo::PruneOptIns;

pub enum Fate<'a> {
    Delete(&'a Object),
    Keep(String),
    /// It is gone, or what has its name is no longer ours.
    Forget,
}

/// Why nothing at all may be pruned now.
fn pause(head: &Revision, inventory: &Inventory) -> Option<String> {
    if let Some(previous) = &inventory.previous_source {
        Some(format!("this name was used for {previous}; run `stowage confirm` to allow pruning"))
    } else if !head.is_complete() {
        Some("nothing is pruned while a file or an application has errors".into())
    } else if head.objects().next().is_none() && !head.config.prune.allow_empty {
        Some("the repository has no objects at all; if that is meant, set `allow_empty = true` under [prune] in stowage.toml".into())
    } else {
        None
    }
}

fn in_git(head: &Revision) -> BTreeSet<Address> {
    head.applications
        .values()
        .flat_map(|application| application.addressed())
        .map(|(address, _)| address)
        .collect()
}

/// Whether a namespace or a definition may be about to go.
pub fn may_delete_containers(head: &Revision, inventory: &Inventory) -> bool {
    let in_git = in_git(head);
    let mut gone = inventory.objects.keys().filter(|address| !in_git.contains(address));
    gone.any(|(_, key)| {
        (key.kind.is_namespace() || key.kind.is_crd())
            && missing_opt_in(key, head.config.prune).is_none()
    })
}

/// The objects whose room a plan may count on.
pub fn leaving(roster: &Roster, inventory: &Inventory) -> BTreeMap<Address, AppName> {
    if inventory.objects.is_empty() || pause(roster.head, inventory).is_some() {
        return BTreeMap::new();
    }
    let in_git = in_git(roster.head);
    let gone = inventory.objects.iter().filter(|(address, entry)| {
        !in_git.contains(address) && !roster.is_held(&entry.application)
    });
    gone.map(|(address, entry)| (address.clone(), entry.application.clone())).collect()
}

/// `judge`, for the objects that a cluster has.
pub(super) fn fates<'a>(
    draft: &'a Draft,
    inventory: &Inventory,
    instance: &InstanceName,
    unfinished: &BTreeSet<AppName>,
) -> BTreeMap<Address, Fate<'a>> {
    let find = |(_, key): &Address, entry: &InventoryEntry| match draft.live.get(key) {
        Ok(Some(live)) if is_ours(live, entry, instance) => Fate::Delete(live),
        Ok(_) | Err(ClusterError::NotServed { .. }) => Fate::Forget,
        Err(error) => Fate::Keep(format!("it cannot be read: {error}")),
    };
    let applied = draft.steps.iter().map(|step| step.address.clone());
    judge(draft.decision.roster.head, inventory, applied, unfinished, &draft.neighbours, find)
}

/// The fate of each object in the inventory that is neither in Git nor `applied` from an earlier
/// revision. `unfinished` are the applications that are not at the newest revision, and `find` gives
/// the fate that an object has if nothing here speaks against it.
pub fn judge<'a>(
    head: &Revision,
    inventory: &Inventory,
    applied: impl Iterator<Item = Address>,
    unfinished: &BTreeSet<AppName>,
    neighbours: &Result<BTreeSet<Address>>,
    find: impl Fn(&Address, &InventoryEntry) -> Fate<'a>,
) -> BTreeMap<Address, Fate<'a>> {
    let mut staying = in_git(head);
    staying.extend(applied);
    let pause = pause(head, inventory);
    let newcomer = unfinished.iter().find(|name| !inventory.revisions.contains_key(name));

    // With a slip in its kind or namespace, a moved object looks like another one of the same name.
    let held_back = unfinished.iter().filter_map(|name| head.applications.get(name));
    let namesakes: BTreeMap<&str, &AppName> = held_back
        .flat_map(|held| held.manifests().map(|manifest| (manifest.object.name(), &held.name)))
        .collect();

    let fate = |address: &Address, entry: &InventoryEntry| {
        let (key, owner) = (&address.1, &entry.application);
        let live = match find(address, entry) {
            Fate::Delete(live) => live,
            other => return other,
        };
        let reason = match newcomer {
            _ if pause.is_some() => pause.clone(),
            _ if unfinished.contains(owner) => Some(format!("`{owner}` is not applied yet")),
            Some(new) if !head.applications.contains_key(owner) => Some(format!(
                "`{owner}` may have been renamed to `{new}`, which is not applied yet"
            )),
            _ => match namesakes.get(key.name.as_str()).or(namesakes.get(owner.as_str())) {
                Some(held) => {
                    Some(format!("it may have moved to `{held}`, which is not applied yet"))
                }
                None => missing_opt_in(key, head.config.prune),
            },
        };
        reason.map_or(Fate::Delete(live), Fate::Keep)
    };
    let leftovers = inventory.objects.iter().filter(|(address, _)| !staying.contains(address));
    let mut fates: BTreeMap<Address, Fate> =
        leftovers.map(|(address, entry)| (address.clone(), fate(address, entry))).collect();

    // Deleting a namespace or a definition takes everything in it along.
    staying.extend(
        fates
            .iter()
            .filter(|(_, fate)| matches!(fate, Fate::Keep(_)))
            .map(|(address, _)| address.clone()),
    );
    staying.extend(neighbours.iter().flatten().cloned());
    for ((cluster, key), fate) in &mut fates {
        let Fate::Delete(live) = fate else { continue };
        let defined = live.defined_kind();
        if !key.kind.is_namespace() && defined.is_none() {
            continue;
        }
        let holds = |inner: &ObjectKey| {
            defined
                .as_ref()
                .map_or(inner.namespace.as_ref() == Some(&key.name), |kind| inner.kind == *kind)
        };
        if let Some((_, inner)) =
            staying.iter().find(|(home, inner)| home == cluster && holds(inner))
        {
            *fate = Fate::Keep(format!("deleting it would delete {inner}"));
        } else if let Err(why) = neighbours {
            *fate = Fate::Keep(format!("it may hold another reconciler's objects: {why}"));
        }
    }
    fates
}

/// The field manager vouches for an object whose UID was never recorded, as after a crash.
fn is_ours(live: &Object, entry: &InventoryEntry, instance: &InstanceName) -> bool {
    let was_applied = entry.uid.is_some() && entry.uid.as_deref() == live.metadata("uid")
        || ownership::applied_fields(live, instance.as_str()).is_some();
    was_applied && ownership::other_owner(live, instance).is_none()
}

fn missing_opt_in(key: &ObjectKey, allowed: PruneOptIns) -> Option<String> {
    let setting = match key.kind.pair() {
        ("", "Namespace") if key.name == SYSTEM_NAMESPACE => {
            return Some("it holds Stowage's inventories and keys".into());
        }
        ("", "Namespace") if !allowed.namespaces => "namespaces",
        ("", "PersistentVolume" | "PersistentVolumeClaim") if !allowed.volumes => "volumes",
        _ if key.kind.is_crd() && !allowed.crds => "crds",
        _ => return None,
    };
    Some(format!(
        "deleting it loses data; delete it by hand, or set `{setting} = true` under [prune] in stowage.toml"
    ))
}
