//! Finds objects that are rendered twice. Applying both would make them overwrite each other for ever.

use std::collections::BTreeMap;

use super::Application;
use crate::diagnostic::{Diagnostic, Position};
use crate::fleet::AppName;

pub fn report(applications: &mut BTreeMap<AppName, Application>) {
    let mut first_seen: BTreeMap<_, (&AppName, &Position)> = BTreeMap::new();
    let mut found = Vec::new();
    for (name, application) in &*applications {
        for (address, manifest) in
            application.addressed().filter(|((_, key), _)| !key.name.is_empty())
        {
            let here = &manifest.position;
            let Some(&(other, there)) = first_seen.get(&address) else {
                first_seen.insert(address, (name, here));
                continue;
            };
            let (_, key) = address;
            let message = match other == name {
                true => format!("`{name}` renders {key} twice"),
                false => format!("`{other}` and `{name}` both render {key}"),
            };
            let problem = |at, other_at| {
                Diagnostic::error(&message)
                    .at(at)
                    .hint(format!("the other is at {other_at}; remove or rename one"))
            };
            found.push((name.clone(), problem(here, there)));
            found.extend((other != name).then(|| (other.clone(), problem(there, here))));
        }
    }
    for (name, problem) in found {
        applications.entry(name).and_modify(|application| application.problems.push(problem));
    }
}
