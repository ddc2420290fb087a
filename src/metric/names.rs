//! Finds the metric that a name means. An owner's own names come first; all others share one space.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::MetricId;
use crate::diagnostic::{Diagnostic, did_you_mean, fold, quoted_list};

#[derive(Debug, Default)]
pub struct Names {
    /// By the name as `key` gives it: each owner that has it, the name as written, and the metric.
    known: BTreeMap<String, Vec<(String, String, MetricId)>>,
}

/// Why a name means no single metric.
pub enum Miss {
    Unknown,
    Ambiguous(Vec<String>),
}

fn key(name: &str) -> String {
    name.replace('-', "_")
}

impl Names {
    /// Returns the metric that has the name already, if any.
    pub fn add(&mut self, owner: &str, name: &str, id: MetricId) -> Option<MetricId> {
        let owners = self.known.entry(key(name)).or_default();
        let taken = owners.iter().find(|(known, ..)| known == owner).map(|(.., id)| *id);
        owners.push((owner.to_owned(), name.to_owned(), id));
        taken
    }

    /// Makes the names of references stand for what those refer to.
    pub fn redirect(&mut self, target: impl Fn(MetricId) -> MetricId) {
        self.known.values_mut().flatten().for_each(|(.., id)| *id = target(*id));
    }

    /// `name`, `owner.name` or `[owner].[name]`, as `asker` would mean it.
    pub fn find(&self, asker: Option<&str>, written: &str) -> Result<MetricId, Miss> {
        self.find_among(asker, written, |_| true)
    }

    pub fn find_among(
        &self,
        asker: Option<&str>,
        written: &str,
        is_eligible: impl Fn(MetricId) -> bool,
    ) -> Result<MetricId, Miss> {
        let written = written.replace(['[', ']'], "");
        let named = |name: &str| {
            self.known.get(&key(name)).into_iter().flatten().filter(|(.., id)| is_eligible(*id))
        };
        let mut found: Vec<_> = named(&written).collect();
        for (offset, _) in written.match_indices('.').filter(|_| found.is_empty()).collect_vec() {
            let (owner, name) = (fold(&written[..offset]), &written[offset + 1..]);
            found.extend(named(name).filter(|(known, ..)| fold(known) == owner));
        }
        let own = found.iter().find(|(owner, ..)| Some(owner.as_str()) == asker);
        let distinct: BTreeSet<MetricId> = found.iter().map(|(.., id)| *id).collect();
        match (own, distinct.first()) {
            (Some((.., id)), _) => Ok(*id),
            (None, Some(id)) if distinct.len() == 1 => Ok(*id),
            (None, None) => Err(Miss::Unknown),
            _ => {
                Err(Miss::Ambiguous(found.iter().map(|it| format!("{}.{}", it.0, it.1)).collect()))
            }
        }
    }

    /// `others` are further names that could have been meant.
    pub fn explain(&self, written: &str, miss: Miss, others: &[&str]) -> Diagnostic {
        let Miss::Ambiguous(choices) = miss else {
            let plain = written.replace(['[', ']'], "");
            let all = || self.known.values().flatten().filter(|(_, name, _)| !name.contains('('));
            let of_owner =
                |owner: &str| plain.strip_prefix(owner).is_some_and(|it| it.starts_with('.'));
            let mut known: BTreeSet<String> =
                all().filter(|it| of_owner(&it.0)).map(|it| format!("{}.{}", it.0, it.1)).collect();
            if known.is_empty() {
                known.extend(all().map(|(_, name, _)| name.clone()));
            }
            return Diagnostic::error(format!("there is no metric `{written}`")).hint(
                did_you_mean(
                    &plain,
                    known.iter().map(String::as_str).chain(others.iter().copied()),
                ),
            );
        };
        Diagnostic::error(format!("several metrics are called `{written}`"))
            .hint(format!("write one of {}", quoted_list(choices)))
    }
}
