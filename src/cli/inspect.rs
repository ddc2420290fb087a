//! The commands that read a working tree and write nothing.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::args::{Check, Diff, Plan, Render, Solve};
use super::output::Output;
use super::{Success, text};
use crate::ampl::{MetricValues, Model, unused_values};
use crate::cluster::Cluster;
use crate::diagnostic::{Diagnostic, Redactor, count, has_errors};
use crate::git::worktree;
use crate::reconcile::{self, LiveOutlook};
use crate::render::{self, Application, Revision, Scopes};
use crate::repo::{self, Repository, TextFile, to_yaml};

pub fn check(args: &Check, output: &Output) -> Result<Success> {
    let revision = render_offline(load(&args.path)?);
    let problems = reconcile::check(&revision);
    let errors = problems.iter().filter(|problem| problem.is_error()).count();
    let (applications, objects) = (revision.applications.len(), revision.objects().count());
    output.problems(&problems);
    output.result(&json!({"valid": errors == 0, "applications": applications, "objects": objects, "problems": problems}), || {
        let found = [(applications, "application"), (objects, "object"), (errors, "error"), (problems.len() - errors, "warning")];
        let [applications, objects, errors, warnings] = found.map(|(number, noun)| count(number, noun));
        format!("{applications} with {objects}: {errors}, {warnings}\n")
    })?;
    Ok(errors == 0)
}

pub fn render(args: &Render, output: &Output) -> Result<Success> {
    let revision = render_offline(load(&args.path)?);
    output.problems(
        revision
            .problems
            .iter()
            .chain(revision.applications.values().flat_map(|application| &application.problems)),
    );
    let valid = revision.applications.values().filter(|application| application.is_valid());
    let written: Vec<&Value> =
        valid.flat_map(Application::manifests).map(|manifest| &manifest.object.0).collect();
    let redactor = Redactor::new(revision.objects().map(|object| &object.0));
    let shown: Vec<Value> = written
        .iter()
        .map(|object| if args.show_secrets { (*object).clone() } else { redactor.object(object) })
        .collect();
    if !shown.iter().eq(written) {
        output.note(
            Diagnostic::warning("the values of Secrets are replaced, so do not apply this output")
                .hint("--show-secrets prints them"),
        );
    }
    output.result(&json!({"apiVersion": "v1", "kind": "List", "items": shown}), || {
        shown.iter().map(|object| format!("---\n{}", to_yaml(object))).collect()
    })?;
    Ok(revision.is_complete())
}

pub async fn plan(args: &Plan, output: &Output) -> Result<Success> {
    let repository = load(&args.tree.dir)?;
    // A snapshot that could not be read is an error, never a reason to turn to a real cluster.
    let has_snapshot = !repository.snapshots.is_empty()
        || repository.unreadable.keys().any(|path| path.starts_with("snapshot/"));
    let report = match (args.live, has_snapshot) {
        (false, true) => {
            reconcile::plan_offline(&render_offline(repository), &args.tree.metrics.values())?
        }
        (false, false) => {
            against_cluster(repository, &args.tree)
                .await
                .context("there is no snapshot/local.json, so the cluster was asked")?
                .plan
        }
        (true, _) => against_cluster(repository, &args.tree).await?.plan,
    };
    output.problems(report.all_problems());
    output.result(&report, || text::plan(&report))?;
    Ok(report.is_success())
}

pub async fn diff(args: &Diff, output: &Output) -> Result<Success> {
    let LiveOutlook { plan, diffs, retained } = against_cluster(load(&args.dir)?, args).await?;
    output.problems(plan.all_problems());
    retained.iter().for_each(|kept| {
        output.note(Diagnostic::warning(format!("{} would be kept: {}", kept.object, kept.reason)))
    });
    let problems: Vec<&Diagnostic> = plan.all_problems().collect();
    output
        .result(&json!({"changes": diffs, "retained": retained, "problems": problems}), || {
            text::paragraphs(diffs.iter().map(|diff| diff.diff.clone()))
        })?;
    output.note(format_args!("Changes: {}", text::changes(&plan.changes)));
    Ok(plan.is_success())
}

pub fn solve(args: &Solve, output: &Output) -> Result<Success> {
    let values: MetricValues = args.values.iter().cloned().collect();
    let mut problems = Vec::new();
    ensure!(!args.model.is_dir(), "{} is a folder; name one model", args.model.display());
    let files = worktree::read(&args.model)?.files;
    let files: Vec<TextFile> = files
        .iter()
        .filter_map(|(path, bytes)| {
            TextFile::decode(path, bytes).map_err(|problem| problems.push(problem)).ok()
        })
        .collect();
    let model = Model::parse(&files, &mut problems);
    let instance = model.instantiate(&values, &mut problems);
    problems.extend(unused_values(&values, [&model]));
    for (name, position) in model
        .metrics()
        .filter(|(name, _)| instance.missing.iter().any(|missing| missing.as_str() == *name))
    {
        problems.push(
            Diagnostic::error(format!("`{name}` has no value"))
                .at(position)
                .hint(format!("pass `--set {name}=VALUE`")),
        );
    }
    output.problems(&problems);
    if has_errors(&problems) {
        return Ok(false);
    }
    let solution = instance.program().solve(&instance.goals());
    let variables: BTreeMap<_, _> = instance.variable_values(&solution.values).collect();
    let objectives: BTreeMap<_, _> =
        instance.objective_values(&solution.values).filter(|_| solution.is_found()).collect();
    let status = json!(solution.status);
    output.result(
        &json!({"status": status, "objectives": objectives, "variables": variables}),
        || {
            let rows = variables
                .iter()
                .chain(&objectives)
                .map(|(name, value)| [name.clone(), value.to_string()]);
            text::paragraphs([
                text::table(["NAME", "VALUE"], rows),
                format!("Status: {}\n", status.as_str().unwrap_or_default()),
            ])
        },
    )?;
    Ok(solution.is_found())
}

fn load(path: &Path) -> Result<Repository> {
    worktree::read(path).map(repo::load)
}

fn render_offline(repository: Repository) -> Revision {
    render::render(None, repository, &Scopes::built_in())
}

async fn against_cluster(repository: Repository, args: &Diff) -> Result<LiveOutlook> {
    let cluster = Cluster::connect(&args.cluster.connection(), args.cluster.name.clone()).await?;
    let revision =
        render::render(None, repository, &Scopes::built_in().with(cluster.kinds().cluster_wide()));
    reconcile::plan_live(&cluster, &revision, &args.metrics.values()).await
}
