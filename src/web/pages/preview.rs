//! Previews: the list of open ones, and each with its map before and after.

use maud::{Markup, html};

use super::frame::{self, Page, Tab};
use super::map;
use super::parts::{self, Tone, badge};
use crate::diagnostic::count;
use crate::preview::layout::{self, Line, Section, Span};
use crate::preview::{OpenPreview, Preview, Verdict};
use crate::web::Dashboard;

/// For a page that is fetched again and again. A file has all.
const MOST_ROWS: usize = 200;

pub fn list(dashboard: &Dashboard) -> Page {
    let body = html! {
        div #title .title { h1 { "Open previews" } }
        section #previews .card { (rows(dashboard, usize::MAX)) }
    };
    Page { title: "Previews".to_owned(), tab: Tab::Previews, body }
}

pub fn rows(dashboard: &Dashboard, most: usize) -> Markup {
    let previews = dashboard.previews();
    html! {
        @if dashboard.settings.previews.is_none() { p.muted { "Start Stowage with " code { "--forge" } " to preview pull requests." } }
        @else if previews.is_empty() { p.muted { "No pull request is open." } }
        ul.rows {
            @for OpenPreview { pull, preview } in previews.values().rev().take(most) {
                li {
                    (verdict(preview.verdict))
                    div {
                        a href={ "/previews/" (pull.number) } { "#" (pull.number) " " (pull.title) }
                        div.muted { (preview.summary) }
                    }
                }
            }
        }
    }
}

pub fn page(OpenPreview { pull, preview }: &OpenPreview) -> Page {
    let title = format!("#{} {}", pull.number, pull.title);
    let body = html! {
        div #title .title {
            h1 { (title) }
            span.muted { "by " (pull.author) }
            @if let Some(url) = &pull.url { a href=(url) { "Open on the forge" } }
        }
        (report(preview, MOST_ROWS))
    };
    Page { title, tab: Tab::Previews, body }
}

/// For `preview -o html`.
pub fn preview_file(preview: &Preview) -> String {
    frame::file("Preview", &report(preview, usize::MAX))
}

fn verdict(verdict: Verdict) -> Markup {
    badge(match verdict {
        Verdict::Unchanged => (Tone::Plain, "no effect"),
        Verdict::Fits => (Tone::Good, "fits"),
        Verdict::Held => (Tone::Bad, "held"),
        Verdict::Conflict => (Tone::Bad, "conflict"),
        Verdict::Stopped => (Tone::Bad, "stopped"),
    })
}

fn report(preview: &Preview, most_rows: usize) -> Markup {
    let (sections, [before, after], diffs) =
        (layout::sections(preview), &preview.effect.maps, &preview.effect.diffs);
    html! {
        section #verdict .card.verdict {
            p { (verdict(preview.verdict)) strong { (preview.summary) } }
            div.muted { (layout::basis(preview)) }
        }
        div #map { @if before != after { section.card { (map::pair(["Before", "After"], [before, after])) } } }
        div #sections {
            @if !sections.is_empty() { section.card.report { @for it in &sections { (section(it, most_rows)) } } }
        }
        div #diffs {
            @if !diffs.is_empty() {
                details #folded .card {
                    summary { (count(diffs.len(), "object diff")) }
                    @for it in diffs.iter().take(most_rows) { (diff(&it.diff, most_rows)) }
                    (parts::more(diffs.len(), most_rows))
                }
            }
        }
    }
}

fn section(Section { title, columns, rows }: &Section, most_rows: usize) -> Markup {
    let shown = rows.iter().take(most_rows);
    html! {
        h2 { (title) }
        @if columns.is_empty() {
            ul.rows { @for row in shown { li { div { @for (index, it) in row.iter().enumerate() { div.muted[index > 0] { (line(it)) } } } } } }
        } @else {
            div.scrolls { table {
                thead { tr { @for column in *columns { th { (column) } } } }
                tbody { @for row in shown { tr { @for cell in row { td.whole[cell.len() == 1] { (line(cell)) } } } } }
            } }
        }
        (parts::more(rows.len(), most_rows))
    }
}

fn line(spans: &Line) -> Markup {
    html! {
        @for span in spans {
            @match span {
                Span::Words(words) => (words),
                Span::Quoted(text) => (parts::with_code(text)),
            }
        }
    }
}

fn diff(text: &str, most_lines: usize) -> Markup {
    let class = |line: &str| match line.chars().next() {
        _ if line.starts_with("--- ") || line.starts_with("+++ ") => "name",
        Some('+') => "added",
        Some('-') => "removed",
        Some('@' | '#') => "muted",
        _ => "",
    };
    let lines = text.split_terminator('\n');
    html! {
        pre.diff { @for line in lines.clone().take(most_lines) { span.(class(line)) { (line) "\n" } } }
        (parts::more(lines.count(), most_lines))
    }
}
