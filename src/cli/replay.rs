//! `stowage replay`.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use humantime::format_duration;

use super::args::Replay;
use super::inspect::render_offline;
use super::output::Output;
use super::progress::Progress;
use super::{Success, text};
use crate::diagnostic::{Diagnostic, figure, printable};
use crate::reconcile::Outlook;
use crate::replay::{self, Dialect, MARK, Report, Table};
use crate::repo::TextFile;

const LARGEST_FILE: u64 = 64 << 20;
const USUAL_CHART: &str = "replay.svg";
const DECISIONS_SHOWN: usize = 10;

pub fn replay(args: &Replay, output: &Output) -> Result<Success> {
    let chart_path = args.chart.as_deref().unwrap_or(Path::new(USUAL_CHART));
    ensure!(
        !fs::read(chart_path).is_ok_and(|old| !old.is_empty() && !old.ends_with(MARK.as_bytes())),
        "{} is there already, and is not a chart of a replay; name another file with --chart",
        chart_path.display()
    );
    let progress = Progress::start();
    let given = args.values.iter().cloned().collect();
    let outlook = Outlook::new(
        render_offline(&crate::git::worktree::read(&args.dir)?)?,
        None,
        Clone::clone(&given),
        &|_| {},
    );
    let mut problems = Vec::from_iter(outlook.check());
    let (mut revision, fleet) = outlook.into_parts();
    revision.config.scaling.startup = args.startup.or(revision.config.scaling.startup);
    let dialect = Dialect { decimal: args.decimal, date_order: args.dates };
    let feeds = read(&args.metrics)?
        .and_then(|file| Table::read(&file, dialect))
        .and_then(|table| replay::feeds(&revision, &table, &args.columns, &mut problems));
    let is_valid = !problems.iter().any(Diagnostic::is_error);
    let feeds = feeds.map_err(|problem| problems.extend(is_valid.then_some(problem)));
    let (Ok(feeds), true) = (feeds, is_valid) else {
        drop(progress);
        output.problems(&problems);
        return Ok(false);
    };
    ensure!(
        !fleet.is_empty(),
        "there is no snapshot/local.json to take nodes from; write one with `stowage snapshot`"
    );

    let (mut report, chart) =
        replay::simulate(&revision, fleet, &feeds, &given, &|step| progress.report(step))?;
    drop(progress);
    report.problems.extend(problems);
    output.problems(&report.problems);
    output.result(&report, || describe(&report))?;
    fs::write(chart_path, chart.to_svg()?)
        .with_context(|| format!("cannot write {}", chart_path.display()))?;
    output.note(format_args!("The chart is in {}", chart_path.display()));
    Ok(!report.problems.iter().any(Diagnostic::is_error))
}

fn read(path: &Path) -> Result<Result<TextFile, Diagnostic>> {
    let mut bytes = Vec::new();
    let read = fs::File::open(path).and_then(|file| {
        std::io::copy(&mut std::io::Read::take(file, LARGEST_FILE + 1), &mut bytes)
    });
    let size = read.with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(
        size <= LARGEST_FILE,
        "{} is over the limit of {} MiB",
        path.display(),
        LARGEST_FILE >> 20
    );
    let file = TextFile::decode(&path.display().to_string().into(), &bytes);
    Ok(file.map_err(|problem| problem.hint("save the file as CSV in UTF-8")))
}

fn describe(report: &Report) -> String {
    let length = |seconds: u64| format_duration(Duration::from_secs(seconds)).to_string();
    let share = |seconds: u64| {
        format!(
            "{} ({:.1}%)",
            length(seconds),
            100.0 * seconds as f64 / report.seconds.max(1) as f64
        )
    };
    let decisions = report
        .applications
        .iter()
        .flat_map(|it| it.decisions.iter().map(|decision| (&it.name, decision)));
    let shown = decisions
        .take(DECISIONS_SHOWN)
        .map(|(name, it)| [it.time.clone(), name.to_string(), it.text.clone()]);
    let mut decisions = text::table(["TIME", "APPLICATION", "CHANGE"], shown);
    if report.changes > DECISIONS_SHOWN {
        decisions.push_str(&format!(
            "and {} more, which `-o json` lists\n",
            report.changes - DECISIONS_SHOWN
        ));
    }
    let applications = report.applications.iter().map(|it| {
        [
            it.name.to_string(),
            figure(it.pod_hours),
            it.decisions.len().to_string(),
            share(it.short_seconds),
            share(it.held_seconds),
        ]
    });
    let slos = report.applications.iter().flat_map(|application| {
        application.slos.iter().map(|slo| {
            let rule = printable(&format!(
                "SLO `{}` of {}: violated when {}",
                slo.name, application.name, slo.violated_when
            ));
            let remark = if slo.depends_on_size {
                ""
            } else {
                ", as recorded: it reads no variable, so no size changes that"
            };
            format!("{rule}\n  violated for {}{remark}\n", share(slo.violation_seconds))
        })
    });
    let summary = format!(
        "From {} for {}, with pods ready after {}\nCost: {}, or {} an hour\nTime in violation: {}\nChanges of size: {}\n",
        report.from,
        length(report.seconds),
        length(report.startup_seconds),
        figure(report.cost),
        figure(report.mean_hourly_cost),
        if report.applications.iter().all(|it| it.slos.is_empty()) {
            "none, as there is no SLO".to_owned()
        } else {
            share(report.violation_seconds)
        },
        report.changes
    );
    let header = ["APPLICATION", "POD-HOURS", "CHANGES", "SHORT OF THE MODEL", "WITHOUT A VALUE"];
    text::paragraphs([decisions, text::table(header, applications), slos.collect(), summary])
}
