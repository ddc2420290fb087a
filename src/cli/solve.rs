//! `solve`: one model by itself.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::json;

use super::args::Solve;
use super::output::Output;
use super::{Success, text};
use crate::ampl::{Instance, MetricValues, Model, Sources, unused_values};
use crate::diagnostic::{Diagnostic, count, has_errors};
use crate::git::worktree;
use crate::repo::{TextFile, extension};
use crate::solver::{Effort, NotLinear, Status};

pub fn solve(args: &Solve, output: &Output) -> Result<Success> {
    let mut problems = Vec::new();
    let instance = translate(args, &mut problems)?;
    problems.sort();
    output.problems(&problems);
    let Some(instance) = instance.filter(|_| !has_errors(&problems)) else { return Ok(false) };
    if let Some(path) = &args.write {
        return write(&instance, path, output);
    }

    let solution = instance.problem.solve(&instance.goals(), Effort::THOROUGH);
    let conflict =
        if solution.status == Status::Infeasible { instance.conflict() } else { Vec::new() };
    let (variables, objectives) = match solution.is_found() {
        true => (
            instance.variable_values(&solution.values),
            instance.objective_values(&solution.values),
        ),
        false => {
            output.note(instance.failure(
                solution.status,
                &conflict,
                "no point within the variables' bounds",
            ));
            Default::default()
        }
    };
    let mut result =
        json!({"status": solution.status, "objectives": objectives, "variables": variables});
    if !conflict.is_empty() {
        let located = conflict.iter().map(|it| {
            let position = instance.position_of(it);
            json!({"name": instance.name_of(it), "file": position.file, "line": position.line})
        });
        result["conflict"] = located.collect();
    }
    output.result(&result, || {
        let rows = variables
            .iter()
            .chain(&objectives)
            .map(|(name, value)| [name.clone(), value.to_string()]);
        let doubt = if solution.status == Status::Feasible {
            "; the search ended before it could prove this the best"
        } else {
            ""
        };
        let status = format!("Status: {}{doubt}\n", result["status"].as_str().unwrap_or_default());
        text::paragraphs([text::table(["NAME", "VALUE"], rows), status])
    })?;
    Ok(solution.is_found())
}

/// `None` if a file cannot be read.
fn translate(args: &Solve, problems: &mut Vec<Diagnostic>) -> Result<Option<Instance>> {
    let models = read(&args.model, problems)?;
    let data = args.data.as_deref().map(|path| read(path, problems)).transpose()?.flatten();
    if has_errors(problems) {
        return Ok(None);
    }
    let sources = Sources {
        models: models.iter().collect(),
        data: data.iter().collect(),
        ..Sources::default()
    };
    let (model, values): (_, MetricValues) =
        (Model::parse(&sources, problems), args.values.iter().cloned().collect());
    let instance = model.instantiate(&values, None, problems);
    if let Some((name, position)) = model.built_ins().min_by_key(|(_, position)| *position) {
        let problem = Diagnostic::error(format!(
            "`{name}` needs the nodes of a cluster, and `solve` has none"
        ));
        problems.push(
            problem
                .at(position)
                .hint("`stowage plan` solves the model with its Application and a snapshot"),
        );
    }
    // Values are asked for once the model is in order, as a mistake may be why they seem to be missing.
    if !has_errors(problems) {
        problems.extend(unused_values(&values, [&model]));
        for metric in model
            .metrics()
            .filter(|it| instance.missing.iter().any(|name| name.as_str() == it.name))
        {
            let problem = Diagnostic::error(format!("`{}` has no value", metric.name));
            problems.push(
                problem.at(metric.position).hint(format!("pass `--set {}=VALUE`", metric.name)),
            );
        }
    }
    Ok(Some(instance))
}

pub(super) fn read(path: &Path, problems: &mut Vec<Diagnostic>) -> Result<Option<TextFile>> {
    ensure!(!path.is_dir(), "{} is a folder; name one file", path.display());
    let tree = worktree::read(path)?;
    problems.extend(tree.unreadable.into_values());
    let file = tree.files.first_key_value().map(|(path, bytes)| TextFile::decode(path, bytes));
    Ok(file.and_then(|file| file.map_err(|problem| problems.push(problem)).ok()))
}

fn write(instance: &Instance, path: &Path, output: &Output) -> Result<Success> {
    // Any other ending may well be that of the model itself, named by a slip.
    ensure!(
        extension(&path.to_string_lossy()) == "lp",
        "--write takes a file whose name ends in .lp"
    );
    let text = instance.to_lp().map_err(|NotLinear| {
        anyhow!(
            "the LP format cannot hold this model: it divides by a variable, multiplies real ones, \
             uses `^`, `exp`, `log` or `sqrt` on one, or needs bounds that a variable lacks"
        )
    })?;
    std::fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))?;
    if let [first, _, ..] = instance.objectives.as_slice() {
        let warning =
            format!("the file has only the objective `{}`, as the format holds one", first.name);
        output.note(Diagnostic::warning(warning).at(&first.position));
    }
    let (variables, constraints) = (instance.variable_count(), instance.constraints.len());
    output.result(
        &json!({"file": path, "variables": variables, "constraints": constraints}),
        || {
            format!(
                "Wrote {} with {} and {}\n",
                path.display(),
                count(variables, "variable"),
                count(constraints, "constraint")
            )
        },
    )?;
    Ok(true)
}
