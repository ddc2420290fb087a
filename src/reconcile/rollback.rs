//! Returns an application whose rollout has failed to its last healthy revision, if it asks for that.

use std::collections::{BTreeMap, BTreeSet};

use super::draft::Draft;
use crate::cluster::health::Health;
use crate::cluster::{Fallback, Inventory};
use crate::fleet::{AppName, RevisionId, SealKey};
use crate::render::{Application, Revision};

/// The applications whose newest version is the one that failed.
pub fn rolled_back(head: &Revision, inventory: &Inventory, key: &SealKey) -> BTreeSet<AppName> {
    let has_failed = |(name, fallback): &(&AppName, &Fallback)| {
        let application = head.applications.get(name).filter(|it| asks(head, it));
        application
            .is_some_and(|it| fallback.failed.is_some() && fallback.failed == Some(it.version(key)))
    };
    inventory.fallbacks.iter().filter(has_failed).map(|(name, _)| name.clone()).collect()
}

/// Notes which are healthy and which have failed. `unsettled` had something to write in this pass.
/// Says whether one is now to go back.
pub fn note(
    draft: &Draft,
    unsettled: &BTreeSet<&AppName>,
    rendered: &BTreeMap<RevisionId, Revision>,
    inventory: &mut Inventory,
    key: &SealKey,
) -> bool {
    let (roster, mut goes_back) = (&draft.decision.roster, false);
    let head = roster.head;
    inventory.fallbacks.retain(|name, _| {
        roster.is_held(name) || head.applications.get(name).is_some_and(|it| asks(head, it))
    });
    for steps in draft.steps.chunk_by(|a, b| a.application == b.application) {
        let name = &steps[0].application;
        let application =
            head.applications.get(name).filter(|it| !roster.is_held(name) && asks(head, it));
        let Some((application, id)) = application.zip(head.id.as_ref()) else { continue };
        let sightings =
            steps.iter().filter(|step| step.action.is_none()).filter_map(|step| step.seen.as_ref());
        if !unsettled.contains(name) && steps.iter().all(|step| step.is_ready()) {
            inventory
                .fallbacks
                .insert(name.clone(), Fallback { healthy: id.clone(), failed: None });
        } else if sightings.into_iter().any(|seen| matches!(seen.health, Health::Failed(_)))
            && let Some(fallback) = inventory.fallbacks.get_mut(name)
            && let Some(healthy) =
                rendered.get(&fallback.healthy).and_then(|it| it.applications.get(name))
            && healthy.version(key) != application.version(key)
        {
            fallback.failed = Some(application.version(key));
            inventory.revisions.insert(name.clone(), fallback.healthy.clone());
            goes_back = true;
        }
    }
    goes_back
}

fn asks(revision: &Revision, application: &Application) -> bool {
    application.manifests().any(|manifest| revision.config.apply.rolls_back(&manifest.object))
}
