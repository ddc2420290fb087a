//! Evaluates Nickel: policies, definitions and documents. But for `policy::evaluate`, all of this runs in a worker.

mod imports;
pub mod policy;

use std::time::Duration;

use nickel_lang_core::error::{Error, IntoDiagnostics};
use nickel_lang_core::eval::cache::CacheImpl;
use nickel_lang_core::eval::value::NickelValue;
use nickel_lang_core::files::Files;
use nickel_lang_core::program::{Program, ProgramBuilder};
use serde_json::{Value, json};

use super::program::Scratch;
use super::worker::{Limits, TimeLimit};
use crate::diagnostic::{Diagnostic, LineIndex};
use crate::fleet::json;
use crate::repo::{Answer, Script};

const SECONDS: u64 = 10;
/// A large repository needs more time without being at fault.
const BYTES_PER_EXTRA_SECOND: u64 = 100_000;
const MEMORY_GIB: u64 = 2;

pub(super) fn limits(request_bytes: u64) -> Limits {
    let time = Duration::from_secs(SECONDS + request_bytes / BYTES_PER_EXTRA_SECOND);
    Limits { time: TimeLimit::Processor(time), memory_gib: MEMORY_GIB }
}

pub(super) fn exhausted(what: &str) -> Diagnostic {
    let limit = format!("{SECONDS} seconds or {MEMORY_GIB} GiB");
    Diagnostic::error(format!("{what}: it crashed, or ran past its limit of {limit}"))
        .hint("look for a function that never returns")
}

pub(super) fn documents(script: &Script) -> Answer {
    run(script, include_str!("documents.ncl"), &[])
}

/// A call that fails must not take the others along, so those are tried by halves.
pub(super) fn call(script: &Script, calls: &[Value]) -> Vec<Answer> {
    const DRIVER: &str = include_str!("definition.ncl");
    match run(script, DRIVER, calls) {
        Ok(answers) => json::items(&answers).iter().cloned().map(Ok).collect(),
        Err(_) if calls.len() > 1 && run(script, DRIVER, &[]).is_ok() => {
            let (left, right) = calls.split_at(calls.len() / 2);
            [call(script, left), call(script, right)].concat()
        }
        Err(problem) => vec![Err(problem); calls.len()],
    }
}

/// `driver` is a function of the script's value and the subjects. Those come as a value, so that no
/// text of theirs is read as code.
fn run(script: &Script, driver: &str, subjects: &[Value]) -> Answer {
    imports::check(script)?;
    let cannot_load =
        |why: std::io::Error| Diagnostic::error(format!("it cannot be loaded: {why}"));
    let copy = (!script.imports.is_empty()).then(Scratch::new).transpose().map_err(cannot_load)?;
    let top = copy.as_ref().map_or(String::new(), |it| format!("{}/", it.path().display()));
    for (copy, (path, text)) in copy.iter().cycle().zip(&script.imports) {
        copy.write(path, &**text).map_err(cannot_load)?;
    }
    let input = NickelValue::string_posless(json!(subjects).to_string());
    let subjects = include_str!("subjects.ncl");
    let text = format!("({}\n) |> (fun script => ({driver}) script ({subjects}))", script.text);
    let mut program: Program<CacheImpl> = ProgramBuilder::new()
        .add_source_string(text, format!("{top}{}{DRIVEN}", script.place()))
        .extend_initial_env(vec![("stowage_subjects".into(), input)])
        .build()
        .map_err(|why| cannot_load(std::io::Error::other(why.to_string())))?;
    let value = program.eval_full_for_export();
    let value = value.map_err(|error| explain(error, program.files(), script, &top))?;
    serde_json::to_value(value).map_err(|_| Diagnostic::error("its value is not data"))
}

/// Ends the name of the script with its driver, which an import of the script must not get.
const DRIVEN: &str = ".driven.ncl";

fn explain(error: Error, mut files: Files, script: &Script, top: &str) -> Diagnostic {
    let reports = error.into_diagnostics(&mut files);
    let position = reports.iter().flat_map(|report| &report.labels).find_map(|label| {
        let name = files.name(label.file_id).to_string_lossy();
        if name.ends_with(DRIVEN) {
            let offset =
                label.range.start.checked_sub(1).filter(|it| *it <= script.text.len() + 1)?;
            return Some(
                LineIndex::new(&script.path, &script.text).position(offset.min(script.text.len())),
            );
        }
        let (path, text) = script.imports.get_key_value(name.strip_prefix(top)?)?;
        Some(LineIndex::new(&script.shown(path), text).position(label.range.start))
    });
    let cause = reports.first().map_or("", |report| &report.message).replace(top, "");
    Diagnostic {
        position,
        ..Diagnostic::error(cause.split_whitespace().collect::<Vec<_>>().join(" "))
    }
}
