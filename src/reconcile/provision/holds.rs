//! Holds the applications for which it would be of no use to make machines.

use std::collections::BTreeSet;

use itertools::Itertools;

use crate::cluster::Inventory;
use crate::diagnostic::Diagnostic;
use crate::fleet::{Address, AppName, ClusterName, Fleet, Machines};
use crate::plan::{Plan, Refusal};
use crate::reconcile::roster::{Hold, Roster};
use crate::repo::Manifest;

/// Holds what is new and would have machines made, only to wait for an application that is held. Says whether there was any.
pub fn hold_followers(
    roster: &mut Roster,
    plan: &Plan,
    new: &Machines,
    inventory: &Inventory,
) -> bool {
    let renting: BTreeSet<&AppName> = plan
        .tenants()
        .filter(|(_, it)| !new.is_empty() && it.pods.iter().any(|it| new.contains_key(&it.node)))
        .map(|(name, _)| name)
        .collect();
    let mut has_held = false;
    for name in renting.into_iter().filter(|it| !inventory.revisions.contains_key(it)) {
        let needs = roster.head.applications.get(name).into_iter().flat_map(|it| &it.depends_on);
        if let Some(needed) = needs.into_iter().find(|it| roster.is_held(it)) {
            let problem = Diagnostic::error(format!(
                "no machine is made for `{name}` while `{needed}`, which it waits for, is held"
            ));
            roster.hold(
                name,
                Hold::Refused(Refusal::Unplaced { proven: false }),
                vec![problem.hint("mend that first")],
            );
            has_held = true;
        }
    }
    has_held
}

/// Holds what a cluster would refuse as soon as it is founded. Says whether there was any.
pub fn hold_without_namespace(roster: &mut Roster, fleet: &Fleet) -> bool {
    let unfounded = |it: &ClusterName| fleet.get(it).filter(|it| it.is_unfounded);
    let active =
        if fleet.values().any(|it| it.is_unfounded) { roster.active() } else { Vec::new() };
    let written = active.iter().flat_map(|it| it.application.addressed()).map(|(it, _)| it);
    let written: BTreeSet<_> = written.filter(|(_, key)| key.kind.is_namespace()).collect();
    let lack = |((cluster, key), manifest): (Address, &Manifest)| {
        let namespace = key.namespace_key()?;
        let is_there = unfounded(&cluster)?.admission.has(&namespace)
            || [cluster.clone(), ClusterName::any()]
                .into_iter()
                .any(|it| written.contains(&(it, namespace.clone())));
        let problem = Diagnostic::error(format!(
            "the cluster `{cluster}` will be new, and lack the namespace `{}`",
            namespace.name
        ));
        (!is_there)
            .then(|| problem.at(&manifest.position).hint("add a Namespace object that goes there"))
    };
    let lacking = active
        .iter()
        .filter_map(|it| Some((&it.application.name, it.application.addressed().find_map(lack)?)));
    let lacking = lacking.collect_vec();
    let has_held = !lacking.is_empty();
    lacking
        .into_iter()
        .for_each(|(name, problem)| _ = roster.hold(name, Hold::INVALID, vec![problem]));
    has_held
}
