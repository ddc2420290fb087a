//! Keeps a Kustomize base or a chart from going live just because the last thing that refers to it has gone.

use super::roster::{Hold, Roster};
use crate::cluster::{Consent, Inventory};
use crate::diagnostic::{Diagnostic, Position};
use crate::render::Revision;

pub fn note(head: &Revision, inventory: &mut Inventory) {
    let known = std::mem::take(&mut inventory.bases);
    let alone = head.applications.values().filter(|it| !inventory.revisions.contains_key(&it.name));
    let asking = alone.filter_map(|it| known.get_key_value(it.built_from()?));
    // A commit that cannot be read whole proves nothing.
    inventory
        .bases
        .extend(known.keys().filter(|_| !head.is_complete()).map(|file| (file.clone(), None)));
    inventory
        .bases
        .extend(asking.map(|(file, consent)| (file.clone(), consent.or(Some(Consent::Awaited)))));
    inventory.bases.extend(head.bases.iter().map(|file| (file.to_string(), None)));
}

pub fn hold(roster: &mut Roster, inventory: &Inventory) {
    for (name, application) in
        roster.head.applications.iter().filter(|_| !inventory.bases.is_empty())
    {
        let is_awaited = |file: &&str| inventory.bases.get(*file) == Some(&Some(Consent::Awaited));
        if let Some(file) = application.built_from().filter(is_awaited) {
            let problem = Diagnostic::error("this was a base, and nothing refers to it any more")
                .at(&Position::start_of(file));
            let hint = "delete it or list it in .stowageignore; to deploy it as it is, run `stowage confirm`";
            roster.hold(name, Hold::INVALID, vec![problem.hint(hint)]);
        }
    }
}
