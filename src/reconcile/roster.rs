//! Which version of each application a pass works with.
//!
//! An application starts at the newest revision. A fault drops it to its last good revision, where
//! scaling and drift correction go on; the next fault to that revision at its present size; and one
//! more freezes it. It never climbs within a pass, so deciding always ends.

use std::collections::{BTreeMap, BTreeSet};

use crate::diagnostic::{Diagnostic, has_errors};
use crate::fleet::{Address, AppName};
use crate::plan::Refusal;
use crate::render::{Application, Origin, Revision};

/// Before the problems of the version that a held application has dropped to.
pub const AT_LAST_GOOD: &str = "at the last good revision: ";

#[derive(Clone)]
pub struct Roster<'a> {
    pub head: &'a Revision,
    pub entries: BTreeMap<AppName, Entry<'a>>,
}

#[derive(Clone)]
pub struct Entry<'a> {
    /// `None` once frozen: its objects are neither applied nor pruned.
    pub current: Option<Version<'a>>,
    /// The next one last.
    fallbacks: Vec<Version<'a>>,
    /// Why the newest revision is not applied.
    pub hold: Option<Hold>,
    pub problems: Vec<Diagnostic>,
}

#[derive(Clone, Copy)]
pub struct Version<'a> {
    pub application: &'a Application,
    pub revision: &'a Revision,
    pub is_last_good: bool,
    pub keeps_size: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold {
    Refused(Refusal),
    /// Its rollout failed.
    RolledBack,
    Suspended,
    /// By a policy.
    Denied,
    /// The cluster could not say yes or no.
    Failed,
}

impl Hold {
    pub const INVALID: Self = Self::Refused(Refusal::Invalid);
}

impl<'a> Roster<'a> {
    /// `last_good` has, for each deployed application, its revision if that can still be read.
    pub fn new(head: &'a Revision, last_good: &BTreeMap<AppName, &'a Revision>) -> Self {
        let version = |name: &AppName, revision: &'a Revision| {
            let is_last_good = last_good.get(name).is_some_and(|last| last.id == revision.id);
            Some(Version {
                application: revision.applications.get(name)?,
                revision,
                is_last_good,
                keeps_size: false,
            })
        };
        let mut entries = BTreeMap::new();
        let mut traced = BTreeSet::new();
        for name in head.applications.keys().chain(last_good.keys()).collect::<BTreeSet<_>>() {
            let current = version(name, head);
            let earlier = last_good
                .get(name)
                .filter(|revision| revision.id != head.id)
                .and_then(|revision| version(name, revision));
            let mut problems =
                current.map(|version| version.application.problems.clone()).unwrap_or_default();
            problems.extend(head.problems.iter().filter(|problem| problem.is_error()).cloned());
            let is_new_overlay = !last_good.contains_key(name)
                && current.is_some_and(|it| it.application.built_from().is_some());
            problems.extend(head.unbuilt.iter().filter(|_| is_new_overlay).map(|file| {
                Diagnostic::error(format!(
                    "`{name}` may only be a base of {file}, which cannot be built"
                ))
                .hint("mend that first")
            }));
            // An unreadable file does not say whose it is, but the last good revision does.
            for file in earlier.iter().flat_map(|version| &version.application.files) {
                let stand_in = head
                    .applications
                    .get(&AppName::new(file))
                    .filter(|found| found.origin == Origin::UnreadableFile);
                problems.extend(stand_in.iter().flat_map(|stand_in| stand_in.problems.clone()));
                traced.extend(stand_in.map(|stand_in| &stand_in.name));
            }
            let fallback = earlier.filter(|version| {
                version.application.is_valid() && !has_errors(&version.revision.problems)
            });
            let proven = fallback
                .or(current.filter(|version| version.is_last_good && !has_errors(&problems)));
            let unscaled = proven
                .filter(|version| version.application.sizing.is_some())
                .map(|version| Version { keeps_size: true, ..version });
            let mut fallbacks: Vec<Version> = unscaled.into_iter().chain(fallback).collect();
            if has_errors(&problems) {
                entries.insert(
                    name.clone(),
                    Entry {
                        current: fallbacks.pop(),
                        fallbacks,
                        hold: Some(Hold::INVALID),
                        problems,
                    },
                );
            } else if current.is_some() {
                entries.insert(name.clone(), Entry { current, fallbacks, hold: None, problems });
            }
        }
        entries.retain(|name, _| !traced.contains(name));
        Self { head, entries }
    }

    /// The versions to plan. An earlier one is left out if another has taken one of its objects.
    pub fn active(&self) -> Vec<Version<'a>> {
        let versions = |held: bool| {
            self.entries
                .values()
                .filter(move |entry| entry.hold.is_some() == held)
                .filter_map(|entry| entry.current)
        };
        let addresses =
            |version: &Version<'a>| version.application.addressed().map(|(address, _)| address);
        let mut active: Vec<Version> = versions(false).collect();
        if versions(true).next().is_none() {
            return active;
        }
        let mut taken: BTreeSet<Address> = active.iter().flat_map(addresses).collect();
        for version in versions(true) {
            if addresses(&version).all(|address| !taken.contains(&address)) {
                taken.extend(addresses(&version));
                active.push(version);
            }
        }
        active
    }

    /// The application as it was last applied, if this is another revision of it.
    pub fn earlier(&self, version: &Version) -> Option<&'a Application> {
        let fallback = self.entries.get(&version.application.name)?.fallbacks.last()?;
        (fallback.revision.id != version.revision.id).then_some(fallback.application)
    }

    pub fn lacks_room(&self, name: &AppName) -> bool {
        let hold = self.entries.get(name).and_then(|it| it.hold);
        matches!(hold, Some(Hold::Refused(Refusal::Unplaced { .. })))
    }

    pub fn is_held(&self, name: &AppName) -> bool {
        self.entries.get(name).is_some_and(|entry| entry.hold.is_some())
    }

    pub fn held(&self) -> BTreeSet<AppName> {
        self.entries.keys().filter(|name| self.is_held(name)).cloned().collect()
    }

    pub fn is_at_last_good(&self, name: &AppName) -> bool {
        self.entries
            .get(name)
            .and_then(|entry| entry.current)
            .is_some_and(|version| version.is_last_good)
    }

    /// Drops the application one step, and says whether it has a version left.
    pub fn hold(&mut self, name: &AppName, hold: Hold, problems: Vec<Diagnostic>) -> bool {
        self.report(name, hold, problems);
        let Some(entry) = self.entries.get_mut(name) else { return false };
        // Going back for a passing fault would undo a rollout that is half done.
        entry.current = entry.fallbacks.pop().filter(|_| hold != Hold::Failed);
        entry.current.is_some()
    }

    /// Freezes the application, also one that has left Git.
    pub fn suspend(&mut self, name: &AppName) {
        let problems = self.entries.remove(name).map(|entry| entry.problems).unwrap_or_default();
        let entry =
            Entry { current: None, fallbacks: Vec::new(), hold: Some(Hold::Suspended), problems };
        self.entries.insert(name.clone(), entry);
    }

    /// Marks the application as held, and leaves it at its version.
    pub fn report(&mut self, name: &AppName, hold: Hold, problems: Vec<Diagnostic>) {
        self.note(name, problems);
        self.entries.entry(name.clone()).and_modify(|entry| _ = entry.hold.get_or_insert(hold));
    }

    pub fn note(&mut self, name: &AppName, problems: Vec<Diagnostic>) {
        let Some(entry) = self.entries.get_mut(name) else { return };
        for mut problem in problems {
            if entry.problems.contains(&problem) {
                continue;
            }
            if entry.hold.is_some() {
                problem.message.insert_str(0, AT_LAST_GOOD);
            }
            entry.problems.push(problem);
        }
    }
}
