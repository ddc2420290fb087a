//! What the agents report.

use maud::{Markup, html};

use super::frame::{Page, Tab};
use super::parts;
use crate::agent::{Filter, Table};
use crate::diagnostic::count;
use crate::web::Dashboard;

const MOST_ROWS: usize = 200;

/// For the overview. Without agents there is none.
pub fn card(dashboard: &Dashboard) -> Markup {
    let listing = dashboard.settings.agents.list(&Filter::default());
    html! {
        @if !listing.agents.is_empty() || !listing.unapproved.is_empty() {
            section #resources .card {
                h2 { "Resources" a href="/resources" { "All" } }
                (table(&listing.summed()))
                @if !listing.unapproved.is_empty() { p.muted { (count(listing.unapproved.len(), "agent")) " to approve" } }
            }
        }
    }
}

pub fn page(dashboard: &Dashboard, query: &str) -> Page {
    let page = |body| Page { title: "Resources".to_owned(), tab: Tab::None, body };
    let listing = match Filter::parse(query) {
        Ok(filter) => dashboard.settings.agents.list(&filter),
        Err(why) => {
            return page(html! { section #notice .card { p { (parts::with_code(&why)) } } });
        }
    };
    let body = html! {
        div #title .title { h1 { "Resources" } span.muted { "As the agents report them" } }
        section #totals .card { h2 { "By region and tier" } (table(&listing.summed())) }
        section #agents .card { h2 { "Agents" } (table(&listing.in_detail())) }
        @if !listing.unapproved.is_empty() {
            section #unapproved .card {
                h2 { "Not approved" }
                p.muted { "Anyone can ask. Take the command that approves a key from the agent's own log." }
                @for it in &listing.unapproved { p { (it.name) " " code { (it.key) } } }
            }
        }
    };
    page(body)
}

fn table(Table { header, rows }: &Table) -> Markup {
    html! {
        @if rows.is_empty() { p.muted { "No approved agent reports." } } @else {
            div.scrolls { table {
                thead { tr { @for name in *header { th { (name) } } } }
                tbody { @for row in rows.iter().take(MOST_ROWS) { tr { @for cell in row { td { (cell) } } } } }
            } }
            (parts::more(rows.len(), MOST_ROWS))
        }
    }
}
