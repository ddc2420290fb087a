//! `preview`.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use super::args::{self, Format};
use super::output::Output;
use super::progress::Progress;
use super::{Success, text};
use crate::diagnostic::{Diagnostic, count, printable};
use crate::fleet::{InstanceName, RevisionId};
use crate::forge::Forge;
use crate::git::{Location, Source};
use crate::preview::layout::{self, Line, Section, Span};
use crate::preview::{self, Preview, Setting};
use crate::reconcile::{Recording, status_branch};

pub async fn preview(args: args::Preview, output: &Output) -> Result<Success> {
    let progress = Progress::start();
    let mut source = args.git.open(&args.repo)?;
    // A clone lacks the commits of pull requests, and may be behind.
    if let Some(origin) = source.origin().filter(|_| args.forge.forge.is_some()) {
        source = origin;
    }
    let (mut forge, source) = (args.forge.connect(&source)?, Arc::new(source));
    let pull = match forge.as_mut().zip(args.pull) {
        Some((forge, number)) => Some(forge.pull(number).await?),
        None => None,
    };
    let base = pull.as_ref().map_or(&args.base, |pull| &pull.base);
    let recording = Recording::read(&source, &args.name)?;
    let deployed = recording.as_ref().and_then(|it| it.context.path.clone());
    if let Some((deployed, _)) = deployed.as_ref().zip(args.path.as_ref()).filter(|(a, b)| a != b) {
        let deployed = if deployed.is_empty() { "." } else { deployed };
        bail!(
            "the reconciler `{}` deploys the folder `{deployed}`; correct --path or --name",
            args.name
        );
    }
    if recording.is_none() && !args.name.is_default() {
        output
            .note(Diagnostic::warning(format!("there is no branch {}", status_branch(&args.name))));
    }
    let setting = Arc::new(Setting {
        git_dir: source.git_dir().to_owned(),
        path: args.path.or(deployed).unwrap_or_default(),
        base: find(&source, base, "--base")?,
        recording,
        given: args.values.into_iter().collect(),
        time_limit: args.timeout,
    });
    progress.report("planning");
    let preview = match (&pull, &mut forge) {
        (Some(pull), _) => preview::preview_pull(&source, &setting, pull).await?,
        (None, Some(forge)) => {
            drop(progress);
            return refresh(forge, base, &source, &setting, &args.name, output).await;
        }
        (None, None) => {
            let checked_out = matches!(source.location(), Location::Local(_)).then_some("HEAD");
            let head = args
                .head
                .as_deref()
                .or(checked_out)
                .context("name the branch to merge with --head")?;
            setting.preview(&find(&source, head, "--head")?)?
        }
    };
    drop(progress);

    output.result(&preview.to_json(), || match output.format {
        Format::Markdown => preview::markdown(&preview, &args.name),
        Format::Html => crate::web::preview_file(&preview),
        _ => for_terminal(&preview),
    })?;
    if let Some((pull, mut forge)) = pull.zip(forge).filter(|_| args.post) {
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

/// A pull request that fails is no fault of the base, and does not fail this.
async fn refresh(
    forge: &mut Forge,
    base: &str,
    source: &Arc<Source>,
    setting: &Arc<Setting>,
    name: &InstanceName,
    output: &Output,
) -> Result<Success> {
    let (pulls, mut posted) = (forge.open_pulls(base).await?, Vec::new());
    for pull in &pulls {
        let outcome = async {
            let preview = preview::preview_pull(source, setting, pull).await?;
            preview::post(forge, pull, name, &preview).await.map(|_| preview)
        };
        match outcome.await {
            Ok(Preview { verdict, summary, .. }) => posted.push((pull.number, verdict, summary)),
            Err(error) => {
                output.note(Diagnostic::error(format!("pull request {}: {error:#}", pull.number)))
            }
        }
    }
    let listed = posted.iter().map(|(number, verdict, summary)| json!({"pull": number, "verdict": verdict, "summary": summary}));
    output.result(&json!({"previews": listed.collect::<Value>()}), || {
        let lines = posted.iter().map(|(number, _, summary)| format!("{number}: {summary}\n"));
        lines.chain([format!("Posted to {}.\n", count(posted.len(), "pull request"))]).collect()
    })?;
    Ok(posted.len() == pulls.len())
}

fn find(source: &Source, name: &str, flag: &str) -> Result<RevisionId> {
    source.find(name)?.with_context(|| {
        format!(
            "{} has no branch, tag or commit `{name}`; name another with {flag}",
            source.location()
        )
    })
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
