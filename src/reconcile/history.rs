//! The history of decisions, which is the log of the status branch.

use itertools::Itertools;
use serde::Serialize;

use super::NEW_ANSWER;
use crate::fleet::{AppName, RevisionId};
use crate::git::Commit;

/// In commits.
pub const LONGEST: usize = 300;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct HistoryEntry {
    /// Both are `None` for decisions that could not be committed.
    pub commit: Option<RevisionId>,
    pub time: Option<String>,
    /// Such as "Status at 1a2b3c4d: 1 applied; 1 of 1 healthy".
    pub summary: String,
    /// The paragraphs of the message: changes of size, and the new answers of models.
    pub decisions: Vec<String>,
}

pub fn read(waiting: &[&str], commits: Vec<Commit>) -> Vec<HistoryEntry> {
    let waiting = (!waiting.is_empty()).then(|| HistoryEntry {
        commit: None,
        time: None,
        summary: "Not committed yet".to_owned(),
        decisions: vec![waiting.join("\n")],
    });
    let committed = commits.into_iter().map(|commit| {
        let mut paragraphs = commit.message.trim_end().split("\n\n").map(str::to_owned);
        HistoryEntry {
            time: Some(commit.moment().to_string()),
            summary: paragraphs.next().unwrap_or_default(),
            decisions: paragraphs.collect(),
            commit: Some(commit.id.clone()),
        }
    });
    // Of a run of commits that only renew the snapshot, the oldest is when something happened.
    let mut entries: Vec<_> = committed.rev().collect();
    entries.dedup_by(|newer, older| newer.decisions.is_empty() && newer.summary == older.summary);
    entries.into_iter().chain(waiting).rev().collect()
}

impl HistoryEntry {
    /// With only the decisions about this application, if there are any.
    pub fn about(&self, application: &AppName, workloads: &[&str]) -> Option<Self> {
        let heading = format!("{NEW_ANSWER} {application} has");
        let is_own =
            |line: &&str| line.split(' ').next().is_some_and(|first| workloads.contains(&first));
        let own = self.decisions.iter().map(|paragraph| match paragraph.starts_with(NEW_ANSWER) {
            true if paragraph.starts_with(&heading) => paragraph.clone(),
            true => String::new(),
            false => paragraph.lines().filter(is_own).join("\n"),
        });
        let decisions: Vec<String> = own.filter(|paragraph| !paragraph.is_empty()).collect();
        (!decisions.is_empty()).then(|| Self { decisions, ..self.clone() })
    }
}
