//! Settles which copy counts where a workflow deploys one object more than once.

use std::collections::{BTreeMap, BTreeSet};

use super::Application;
use crate::diagnostic::Diagnostic;
use crate::oam::Errand;

/// Of equal copies the first, which later steps then find there. Git says what is to be, so of others the last.
pub fn settle(Application { components, workflow, problems, .. }: &mut Application) {
    if workflow.steps.is_empty() {
        return;
    }
    let (mut kept, mut dropped) = (BTreeMap::new(), BTreeSet::new());
    for (index, component) in components.iter().enumerate() {
        for (place, manifest) in component.manifests.iter().enumerate() {
            let own = ((index, place), component, manifest);
            let known = kept.entry(component.address_of(manifest)).or_insert(own);
            let (earlier, early, late) = (known.0, known.1.step, component.step);
            if known.2.object == manifest.object
                && earlier.0 != index
                && (early != late || known.1.name == component.name)
            {
                dropped.insert(own.0);
            } else if early != late {
                let is_between = |step| {
                    step != early && workflow.follows(step, early) && workflow.follows(late, step)
                };
                let waits = workflow.steps.iter().enumerate().any(|(step, it)| {
                    (it.gate.is_some() || !matches!(it.errand, None | Some(Errand::Group(_))))
                        && is_between(step)
                });
                let [early, late] =
                    [early, late].map(|it| workflow.steps.get(it).map_or("", |it| &it.name));
                let message = format!(
                    "{} is only applied as `{late}` has it, and never as `{early}` does",
                    manifest.object.key()
                );
                // Someone would approve or test what has not been tried.
                let problem =
                    if waits { Diagnostic::error(message) } else { Diagnostic::warning(message) };
                problems.push(
                    problem
                        .at(&manifest.position)
                        .hint("give the earlier version a name or a namespace of its own"),
                );
                dropped.insert(earlier);
                *known = own;
            }
        }
    }
    for (index, component) in components.iter_mut().enumerate() {
        let mut places = 0..;
        component
            .manifests
            .retain(|_| places.next().is_some_and(|place| !dropped.contains(&(index, place))));
    }
    components.retain(|it| !it.manifests.is_empty());
}
