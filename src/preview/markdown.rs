//! A preview as a comment, which is short enough for any forge and says what it leaves out.

use itertools::Itertools;

use super::layout::{self, Line, Section, Span};
use super::{Preview, Verdict};
use crate::diagnostic::markdown::{cell, code, diff_block};
use crate::diagnostic::{count, printable};
use crate::fleet::InstanceName;
use crate::reconcile::ObjectDiff;

/// In bytes. GitHub takes 65,536 characters, and the marker and the ending come on top of this.
const LONGEST: usize = 60_000;
/// What the sections may take of that. Diffs get the rest.
const LONGEST_SECTIONS: usize = 40_000;
/// Tried in turn, for each section alike.
const MOST_ROWS: [usize; 6] = [100, 40, 15, 5, 1, 0];
const LONGEST_QUOTE: usize = 400;
const LONGEST_DIFF: usize = 8_000;

pub fn markdown(preview: &Preview, name: &InstanceName) -> String {
    let mark = match preview.verdict {
        Verdict::Unchanged => "⚪",
        Verdict::Fits => "✅",
        _ => "❌",
    };
    let title =
        if name.is_default() { String::new() } else { format!(" for {}", code(name.as_str())) };
    let first = format!("{mark} Stowage{title}: **{}**", preview.summary);
    let basis = format!("<sub>{}</sub>", layout::basis(preview));
    let (sections, diffs) = (layout::sections(preview), &preview.effect.diffs);
    if sections.is_empty() && diffs.is_empty() {
        return format!("{first} {basis}\n");
    }
    let mut bodies =
        MOST_ROWS.iter().map(|rows| sections.iter().map(|it| section(it, *rows)).join(""));
    let body = bodies.find(|body| body.len() <= LONGEST_SECTIONS).unwrap_or_default();
    format!("{first}\n\n{body}{}{basis}\n", folded(diffs, LONGEST - body.len()))
}

fn section(Section { title, columns, rows }: &Section, most_rows: usize) -> String {
    let shown = rows.iter().take(most_rows);
    let body: String = if columns.is_empty() {
        let item =
            |row: &Vec<Line>| format!("- {}\n", row.iter().map(|it| line(it, code)).join("\n  - "));
        shown.map(item).collect()
    } else {
        let row =
            |row: &Vec<Line>| format!("| {} |\n", row.iter().map(|it| line(it, cell)).join(" | "));
        let rows: String = shown.map(row).collect();
        format!("| {} |\n{}|\n{rows}", columns.join(" | "), "|---".repeat(columns.len()))
    };
    let cut = match rows.len().saturating_sub(most_rows) {
        0 => String::new(),
        rest => format!("\n{}", left_out(&format!("{rest} of these {} rows", rows.len()))),
    };
    format!("#### {title}\n\n{body}{cut}\n")
}

fn line(spans: &Line, quote: fn(&str) -> String) -> String {
    let span = |span: &Span| match span {
        Span::Words(words) => words.clone(),
        Span::Quoted(text) => {
            let text = printable(text);
            let (kept, rest) = text.split_at(text.floor_char_boundary(LONGEST_QUOTE));
            quote(kept) + if rest.is_empty() { "" } else { "…" }
        }
    };
    spans.iter().map(span).collect()
}

fn folded(diffs: &[ObjectDiff], room: usize) -> String {
    if diffs.is_empty() {
        return String::new();
    }
    let (mut blocks, mut shown) = (String::new(), 0);
    for ObjectDiff { diff, .. } in diffs {
        let (kept, rest) = diff.split_at(diff.floor_char_boundary(LONGEST_DIFF));
        let cut = (!rest.is_empty())
            .then(|| left_out(&format!("{} of this diff", count(rest.lines().count(), "line"))));
        let block = format!("{}{}\n", diff_block(kept), cut.unwrap_or_default());
        if blocks.len() + block.len() <= room {
            blocks += &block;
            shown += 1;
        }
    }
    let cut = (shown < diffs.len())
        .then(|| left_out(&format!("{} of {} diffs", diffs.len() - shown, diffs.len())) + "\n");
    let summary = count(diffs.len(), "object diff");
    format!(
        "<details><summary>{summary}</summary>\n\n{blocks}</details>\n\n{}",
        cut.unwrap_or_default()
    )
}

fn left_out(what: &str) -> String {
    format!("*Cut to fit a comment: {what}. `stowage preview` prints all.*\n")
}
