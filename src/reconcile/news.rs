//! What is worth a status commit. Each function takes `status.json` and `plan.json`.

use std::collections::VecDeque;

use serde_json::Value;

use crate::fleet::json;

#[derive(Clone, Copy, PartialEq)]
pub enum News {
    None,
    /// Only warnings, anomalies, or whether an SLO is known to be met.
    Remarks,
    Substance,
}

/// The latest changes of size, so that none is lost when commits fall behind the passes.
#[derive(Clone, Default)]
pub struct Journal {
    lines: VecDeque<String>,
    dropped: usize,
}

impl Journal {
    const MOST_LINES: usize = 1_000;

    pub fn add(&mut self, lines: impl Iterator<Item = String>) {
        self.lines.extend(lines);
        self.dropped +=
            self.lines.drain(..self.lines.len().saturating_sub(Self::MOST_LINES)).count();
    }

    /// How many lines there have ever been.
    pub fn end(&self) -> usize {
        self.dropped + self.lines.len()
    }

    pub fn after(&self, known: usize) -> Vec<&str> {
        self.lines.iter().skip(known.saturating_sub(self.dropped)).map(String::as_str).collect()
    }
}

/// `changes` and `reason` are left out: the pass after a change has none, and is no news. Nor is a
/// metric that moves without changing a size or an SLO's state, nor each turn of an SLO that flaps.
pub fn substance(mut status: Value, mut plan: Value) -> [Value; 2] {
    remove(&mut plan, &["changes", "status"]);
    for application in each(&mut plan, "applications") {
        remove(
            application,
            &["delay", "limited_by_room", "objectives", "params", "reason", "slos", "variables"],
        );
    }
    for slo in each(&mut status, "applications").flat_map(|it| each(it, "slos")) {
        remove(slo, &["detail", "expected", "since", "violated_seconds"]);
        remove(slo, if slo["flapping"] == true { &["state"] } else { &[] });
    }
    [status, plan]
}

pub fn without_remarks(mut files: [Value; 2]) -> [Value; 2] {
    for application in files.iter_mut().flat_map(|file| each(file, "applications")) {
        remove(application, &["anomalies", "overloaded"]);
        let remark = |problem: &mut Value| (problem["severity"] == "error").then(|| problem.take());
        let errors: Value = each(application, "problems").filter_map(remark).collect();
        *json::slot(application, &["problems"]) = errors;
        each(application, "slos")
            .filter(|it| it["state"] != "violated")
            .for_each(|it| remove(it, &["state"]));
    }
    files
}

fn each<'a>(parent: &'a mut Value, list: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    parent.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten()
}

fn remove(from: &mut Value, fields: &[&str]) {
    fields.iter().for_each(|field| _ = json::remove(from, &[field]));
}
