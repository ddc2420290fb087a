//! What passes remember of the clusters that Stowage has chosen, and what a new choice leaves behind.

use std::collections::{BTreeMap, BTreeSet};

use super::Decision;
use crate::cluster::Inventory;
use crate::fleet::{Address, GroupKind, Moment, ObjectKey};
use crate::plan::{EXPORT, Past};
use crate::render::{Application, Revision};

/// All of the past that is in the inventory. `revisions` are those that may be planned.
pub fn recall<'a>(
    inventory: &Inventory,
    mut revisions: impl Iterator<Item = &'a Revision>,
    now: Moment,
) -> Past {
    let floats = revisions.any(|it| it.applications.values().any(Application::floats));
    let owners = inventory.objects.iter().filter(|_| floats);
    let mut divisions = inventory.divisions.clone();
    divisions.values_mut().for_each(|it| _ = it.rests_until.take_if(|until| *until <= now));
    Past {
        resting: inventory.resting((now.millis() / 1000).cast_unsigned()),
        owners: owners.map(|(address, it)| (address.clone(), it.application.clone())).collect(),
        divisions,
        ..Past::default()
    }
}

/// Says whether any has changed, which must be saved before it is carried out.
pub fn note(
    Decision { roster, plan, provision, .. }: &Decision,
    inventory: &mut Inventory,
    now: Moment,
) -> bool {
    let before = inventory.divisions.clone();
    inventory.divisions.retain(|name, _| {
        match plan.applications.get(name).filter(|it| it.refusal.is_none()) {
            Some(plan) => plan.divided.is_some(),
            None => roster.entries.contains_key(name) || !roster.head.is_complete(),
        }
    });
    for (name, divided) in
        plan.accepted().filter_map(|(name, it)| Some((name, it.divided.as_ref()?)))
    {
        let mut division = divided.division.clone();
        let known = before.get(name);
        // Nothing of it is applied before its machines have come, and they may not be as planned.
        let waits = || plan.applications[name].placements.iter().any(|it| provision.holds_up(it));
        if known.is_none() && !inventory.revisions.contains_key(name) && waits() {
            continue;
        }
        // A workflow may have some workloads undecided for a while, and those stay where they are.
        let is_partial =
            roster.head.applications.get(name).is_some_and(|it| !it.outcome.kept.is_empty());
        for (key, portions) in known.iter().filter(|_| is_partial).flat_map(|it| &it.workloads) {
            division.workloads.entry(key.clone()).or_insert_with(|| portions.clone());
        }
        let is_same = known.is_some_and(|it| it.workloads == division.workloads);
        division.rests_until = match divided.has_moved && !is_same {
            true => Some(now + roster.head.config.placement.move_cooldown),
            false => known.and_then(|it| it.rests_until),
        };
        inventory.divisions.insert(name.clone(), division);
    }
    inventory.divisions != before
}

/// Whether old pods wait for new ones to be ready, which no watch may tell of.
pub fn are_under_way(
    decision: &Decision,
    is_reachable: impl Fn(&crate::fleet::ClusterName) -> bool,
) -> bool {
    let mut divided = decision.plan.accepted().flat_map(|(_, it)| &it.divided);
    divided.any(|it| {
        it.lingers_in.iter().any(&is_reachable)
            || it.has_surplus
                && it.division.workloads.values().flat_map(|it| it.keys()).all(&is_reachable)
    })
}

/// The copies that are no longer wanted in their cluster, and whose time has come.
pub fn vacated(
    Decision { roster, plan, .. }: &Decision,
    inventory: &Inventory,
) -> BTreeSet<Address> {
    let (mut written, any_held) = (BTreeMap::new(), !roster.held().is_empty());
    for (name, divided) in
        plan.accepted().filter_map(|(name, it)| Some((name, it.divided.as_ref()?)))
    {
        let version = roster.entries.get(name).and_then(|it| it.current);
        let floating = version
            .iter()
            .flat_map(|it| it.application.addressed())
            .filter(|(it, _)| it.0.is_any());
        // A namespace costs nothing, and one that is held may need what is shared.
        let floating = floating.filter(|((_, key), it)| {
            !(key.kind.is_namespace() || any_held && it.object.is_shareable())
        });
        written.extend(floating.map(|((_, key), _)| (key, &divided.lingers_in)));
    }
    if written.is_empty() {
        return BTreeSet::new();
    }
    let applied: BTreeSet<Address> = plan
        .accepted()
        .flat_map(|(_, it)| it.manifests())
        .map(|(part, it)| part.address_of(it))
        .collect();
    let is_vacated = |address @ (cluster, key): &&Address| {
        written
            .get(&exported(key).unwrap_or_else(|| key.clone()))
            .is_some_and(|it| !it.contains(cluster))
            && !applied.contains(*address)
    };
    inventory.objects.keys().filter(is_vacated).cloned().collect()
}

/// The Service, if this is the export of one.
pub fn exported(key: &ObjectKey) -> Option<ObjectKey> {
    (key.kind.pair() == EXPORT).then(|| key.sibling(GroupKind::new("", "Service"), &key.name))
}
