//! Checks that the order between applications can be kept.

use std::collections::BTreeMap;

use super::{Application, Origin};
use crate::diagnostic::{Diagnostic, did_you_mean, quoted_list};
use crate::fleet::AppName;
use crate::fleet::manner::DEPENDS_ON;

pub fn check(applications: &mut BTreeMap<AppName, Application>) {
    let mut found = Vec::new();
    // An unreadable file may have been just the one that is needed.
    let are_all_known = applications.values().all(|it| it.origin != Origin::UnreadableFile);
    let mut waiting: BTreeMap<&AppName, usize> = BTreeMap::new();
    let mut dependents: BTreeMap<&AppName, Vec<&AppName>> = BTreeMap::new();
    for (name, needed) in applications
        .values()
        .flat_map(|it| it.depends_on.iter().map(move |needed| (&it.name, needed)))
    {
        if applications.contains_key(needed) {
            *waiting.entry(name).or_default() += 1;
            dependents.entry(needed).or_default().push(name);
        } else if are_all_known {
            let problem = Diagnostic::error(format!(
                "`{name}` depends on `{needed}`, which is not an application"
            ));
            found.push((
                name.clone(),
                problem
                    .hint(did_you_mean(needed.as_str(), applications.keys().map(AppName::as_str))),
            ));
        }
    }
    let mut free: Vec<&AppName> =
        dependents.keys().copied().filter(|it| !waiting.contains_key(it)).collect();
    while let Some(name) = free.pop() {
        waiting.remove(name);
        for dependent in dependents.remove(name).unwrap_or_default() {
            let left = waiting.entry(dependent).or_insert(1);
            *left -= 1;
            free.extend((*left == 0).then_some(dependent));
        }
    }
    let circle = format!(
        "`{DEPENDS_ON}` runs in a circle, so {} would never start",
        quoted_list(waiting.keys())
    );
    found.extend(waiting.keys().map(|name| {
        ((*name).clone(), Diagnostic::error(&circle).hint("remove one of the dependencies"))
    }));
    for (name, problem) in found {
        let Some(application) = applications.get_mut(&name) else { continue };
        let marked = application.manifests().find(|it| it.object.annotation(DEPENDS_ON).is_some());
        let position =
            marked.or(application.manifests().next()).map(|manifest| manifest.position.clone());
        application.problems.push(Diagnostic { position, ..problem });
    }
}
