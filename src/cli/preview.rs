//! `preview`.

use std::sync::Arc;

use anyhow::{Context, Result};

use super::args::{self, Format};
use super::output::Output;
use super::progress::Progress;
use super::{Success, text};
use crate::diagnostic::{Diagnostic, printable};
use crate::git::Location;
use crate::preview::layout::{self, Line, Section, Span};
use crate::preview::{self, Preview, Setting};
use crate::reconcile::Recording;

pub async fn preview(args: args::Preview, output: &Output) -> Result<Success> {
    let progress = Progress::start();
    let mut source = args.git.open(&args.repo)?;
    // A clone lacks the commits of pull requests, and may be behind.
    if let Some(origin) = source.origin().filter(|_| args.pull.is_some()) {
        source = origin;
    }
    let mut request = None;
    if let Some((mut forge, number)) = args.forge.connect(&source)?.zip(args.pull) {
        request = Some((forge.pull(number).await?, forge));
    }
    let find = |name: &str, flag: &str| {
        let found = source.find(name)?;
        found.with_context(|| {
            format!(
                "{} has no branch, tag or commit `{name}`; name another with {flag}",
                source.location()
            )
        })
    };
    let setting = Arc::new(Setting {
        git_dir: source.git_dir().to_owned(),
        path: args.path,
        base: find(request.as_ref().map_or(&args.base, |(pull, _)| &pull.base), "--base")?,
        recording: Recording::read(&source, &args.name)?,
        given: args.values.into_iter().collect(),
        time_limit: args.timeout,
    });
    progress.report("planning");
    let preview = match &request {
        Some((pull, _)) => preview::preview_pull(&Arc::new(source), &setting, pull).await?,
        None => {
            let checked_out = matches!(source.location(), Location::Local(_)).then_some("HEAD");
            let head = args
                .head
                .as_deref()
                .or(checked_out)
                .context("name the branch to merge with --head")?;
            setting.preview(&find(head, "--head")?)?
        }
    };
    drop(progress);

    let json =
        if output.format == Format::Json { preview.to_json() } else { serde_json::Value::Null };
    output.result(&json, || match output.format {
        Format::Markdown => preview::markdown(&preview, &args.name),
        Format::Html => crate::web::preview_file(&preview),
        _ => for_terminal(&preview),
    })?;
    if let Some((pull, mut forge)) = request.filter(|_| args.post) {
        match preview::post(&mut forge, &pull, &args.name, &preview).await? {
            true => output.note(format_args!("Posted to pull request {}.", pull.number)),
            false => output.note(Diagnostic::warning(format!(
                "pull request {} has a newer commit by now, so its comment was left alone",
                pull.number
            ))),
        }
    }
    Ok(preview.verdict.passes())
}

fn for_terminal(preview: &Preview) -> String {
    let (sections, diffs) = (layout::sections(preview), &preview.effect.diffs);
    let between = if sections.is_empty() && diffs.is_empty() { " " } else { "\n" };
    let verdict = format!("{}{between}{}\n", preview.summary, layout::basis(preview));
    let diffs = diffs
        .iter()
        .map(|it| it.diff.split_terminator('\n').map(|line| printable(line) + "\n").collect());
    text::paragraphs([verdict].into_iter().chain(sections.iter().map(section)).chain(diffs))
}

fn section(Section { title, columns, rows }: &Section) -> String {
    let plain = |line: &Line| -> String {
        line.iter().map(|(Span::Words(text) | Span::Quoted(text))| printable(text)).collect()
    };
    let rows = rows.iter().map(|row| row.iter().map(plain).collect::<Vec<_>>());
    let body = if columns.is_empty() {
        rows.map(|lines| lines.join("\n  ") + "\n").collect()
    } else {
        let header: Vec<String> = columns.iter().map(|name| name.to_uppercase()).collect();
        text::table(header.iter().map(String::as_str), rows)
    };
    body.lines().fold(format!("{title}:\n"), |all, line| all + "  " + line + "\n")
}
