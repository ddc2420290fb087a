//! Results as text for people.

use comfy_table::{Table, presets};

use crate::diagnostic::{count, printable, quoted_list};
use crate::fleet::RevisionId;
use crate::plan::{Action, Change};
use crate::reconcile::{PlanReport, PlanState, StatusReport};

pub fn plan(report: &PlanReport) -> String {
    let placed = report.placements.iter().map(|row| {
        let placement = &row.placement;
        [
            row.application.to_string(),
            placement.component.to_string(),
            placement.replicas.to_string(),
            placement.describe_nodes(),
        ]
    });
    let held = report.applications.iter().filter_map(|application| {
        let state = match application.state {
            PlanState::Planned => return None,
            PlanState::Unplaced => "(unplaced)",
            PlanState::Invalid => "(invalid)",
        };
        Some([application.name.to_string(), state.to_owned(), String::new(), String::new()])
    });
    let decided = report.applications.iter().flat_map(|application| {
        let values = application.variables.iter().chain(&application.objectives);
        values.map(|(name, value)| [application.name.to_string(), name.clone(), value.to_string()])
    });
    let mut summary = format!("Changes: {}\n", changes(&report.changes));
    if !report.unpriced_nodes.is_empty() {
        summary += &format!(
            "Without a price, and not counted below: {}\n",
            printable(&quoted_list(&report.unpriced_nodes))
        );
    }
    summary += &format!(
        "Cost: {} an hour; no placement costs less than {}\n",
        report.hourly_cost, report.cost_bound
    );
    paragraphs([
        table(["APPLICATION", "COMPONENT", "REPLICAS", "NODES"], placed.chain(held)),
        table(["APPLICATION", "MODEL", "VALUE"], decided),
        summary,
    ])
}

pub fn changes(changes: &[Change]) -> String {
    let counted = [Action::Create, Action::Update, Action::Delete]
        .map(|action| (changes.iter().filter(|change| change.action == action).count(), action));
    let parts: Vec<String> = counted
        .iter()
        .filter(|(objects, _)| *objects > 0)
        .map(|(objects, action)| format!("{} to {action}", count(*objects, "object")))
        .collect();
    if parts.is_empty() { "none".to_owned() } else { parts.join(", ") }
}

pub fn status(report: &StatusReport) -> String {
    let short =
        |revision: &Option<RevisionId>| revision.as_ref().map_or("-", RevisionId::short).to_owned();
    let applications = report.applications.iter().map(|application| {
        let healthy = if application.healthy { "yes" } else { "no" };
        [
            application.name.to_string(),
            application.state.to_string(),
            healthy.to_owned(),
            short(&application.revision),
        ]
    });
    let unhealthy = report.applications.iter().flat_map(|application| &application.unhealthy);
    paragraphs([
        table(["APPLICATION", "STATE", "HEALTHY", "APPLIED COMMIT"], applications),
        table(
            ["NOT HEALTHY", "WHY"],
            unhealthy.map(|found| [found.object.clone(), found.reason.clone()]),
        ),
        table(
            ["LEFT GIT, BUT KEPT", "WHY"],
            report.retained.iter().map(|kept| [kept.object.clone(), kept.reason.clone()]),
        ),
        format!("At commit {}: {}\n", printable(&short(&report.revision)), report.summary()),
    ])
}

/// Nothing at all if there are no rows.
pub fn table<const COLUMNS: usize>(
    header: [&str; COLUMNS],
    rows: impl Iterator<Item = [String; COLUMNS]>,
) -> String {
    let mut table = Table::new();
    table
        .load_style(presets::NOTHING)
        .set_header(header)
        .add_rows(rows.map(|row| row.map(|cell| printable(&cell))));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    if table.is_empty() { String::new() } else { table.trim_fmt() + "\n" }
}

pub fn paragraphs(parts: impl IntoIterator<Item = String>) -> String {
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n")
}
