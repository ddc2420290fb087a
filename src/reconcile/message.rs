//! The message of a status commit: the state, each change of size in a line, and which models changed their answer and why.

use std::collections::BTreeMap;

use serde_json::{Number, Value, json};

use super::plan_report::PlannedApplication;
use super::{PlanReport, StatusReport};
use crate::diagnostic::printable;
use crate::fleet::{RevisionId, json};

/// How the paragraph about a model begins.
pub const NEW_ANSWER: &str = "The model of";
const MOST_LINES: usize = 12;

/// `before` is the plan of the last status commit.
pub fn commit_message(
    status: &StatusReport,
    plan: &PlanReport,
    decisions: &[&str],
    before: &Value,
) -> String {
    let revision = status.revision.as_ref().map_or("", RevisionId::short);
    let earlier: BTreeMap<&str, &Value> = json::items(&before["applications"])
        .iter()
        .map(|it| (json::text(&it["name"]), it))
        .collect();
    let paragraphs =
        plan.applications.iter().filter_map(|it| new_answer(it, earlier.get(it.name.as_str())?));
    let decisions: String = decisions.iter().map(|line| printable(line) + "\n").collect();
    let decisions = if decisions.is_empty() { decisions } else { format!("\n{decisions}") };
    format!(
        "Status at {revision}: {}\n{decisions}{}",
        status.summary(),
        paragraphs.collect::<String>()
    )
}

fn new_answer(now: &PlannedApplication, before: &Value) -> Option<String> {
    let changes = |values: &BTreeMap<String, Number>, field: &str| -> Vec<String> {
        let changed = values.iter().filter_map(|(name, value)| {
            let old = before[field][name].as_number().filter(|old| *old != value)?;
            Some(format!("{name} went from {old} to {value}"))
        });
        changed.take(MOST_LINES).collect()
    };
    // Other variables move with every value.
    (json!(now.sizes) != before["sizes"]).then_some(())?;
    let variables = Some(changes(&now.variables, "variables")).filter(|it| !it.is_empty())?;
    let causes = changes(&now.params, "params").into_iter().chain(now.reason.clone());
    let room = now.limited_by_room.then(|| "a better size does not fit on the nodes".to_owned());
    let section = |heading: String, lines: Vec<String>| match lines.is_empty() {
        true => String::new(),
        false => lines
            .iter()
            .fold(printable(&heading) + "\n", |text, line| text + "  " + &printable(line) + "\n"),
    };
    Some(format!(
        "\n{}{}{}",
        section(format!("{NEW_ANSWER} {} has a new answer:", now.name), variables),
        section("Why:".to_owned(), causes.chain(room).collect()),
        section("As a result:".to_owned(), changes(&now.objectives, "objectives")),
    ))
}
