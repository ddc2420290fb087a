//! Evaluates Nickel policies.

use std::time::Duration;

use nickel_lang_core::error::{Error, IntoDiagnostics};
use nickel_lang_core::eval::cache::CacheImpl;
use nickel_lang_core::eval::value::NickelValue;
use nickel_lang_core::files::Files;
use nickel_lang_core::parser::lexer::{Lexer, NormalToken, Token};
use nickel_lang_core::program::{Program, ProgramBuilder};
use serde_json::Value;

use super::worker::{self, Limits, TimeLimit, WorkerError};
use crate::diagnostic::{Diagnostic, LineIndex};
use crate::policy::{Answer, Cause, Failure, Request, Response, Verdict};
use crate::repo::TextFile;

/// The hidden subcommand under which the binary calls `serve`.
pub const SUBCOMMAND: &str = "evaluate-policy";

const SECONDS: u64 = 10;
/// A large repository needs more time without being at fault.
const BYTES_PER_EXTRA_SECOND: u64 = 100_000;
const MEMORY_GIB: u64 = 2;
const LARGEST_RESPONSE: u64 = 16 << 20;

/// Merged with the policy. The subjects come as a value, so that no text of theirs is read as code.
const DRIVER: &str = include_str!("driver.ncl");
const SHAPE: &str = "a policy is `{ deny = fun { object, .. } => [\"message\"] }`, with `[]` for an object that may pass";

pub fn evaluate(request: &Request) -> Response {
    worker::call(SUBCOMMAND, request, LARGEST_RESPONSE).unwrap_or_else(|why| {
        let problem = |why: &str| Diagnostic::error(format!("this policy gave no verdict: {why}"));
        Err(match why {
            WorkerError::Exhausted => Failure {
                problem: problem(&format!(
                    "it crashed, or ran past its limit of {SECONDS} seconds or {MEMORY_GIB} GiB"
                ))
                .hint("look for a function that never returns"),
                cause: Cause::Limit,
            },
            WorkerError::Io(_) => {
                Failure { problem: problem(&why.to_string()), cause: Cause::Machine }
            }
        })
    })
}

pub fn serve() -> std::io::Result<()> {
    let limits = |_: &Request, bytes| Limits {
        time: TimeLimit::Processor(Duration::from_secs(SECONDS + bytes / BYTES_PER_EXTRA_SECOND)),
        memory_gib: MEMORY_GIB,
    };
    worker::serve(limits, |request: Request| -> Response {
        run(&request).map_err(|problem| Failure { problem, cause: Cause::Rule })
    })
}

fn run(Request { policy, subjects }: &Request) -> Result<Answer, Diagnostic> {
    refuse_imports(policy)?;
    let input = NickelValue::string_posless(serde_json::json!(subjects).to_string());
    let mut program: Program<CacheImpl> = ProgramBuilder::new()
        .add_source_string(policy.text.clone(), &*policy.path)
        .add_source_string(DRIVER.to_owned(), "driver")
        .extend_initial_env(vec![("stowage_subjects".into(), input)])
        .build()
        .map_err(|why| Diagnostic::error(format!("this policy cannot be loaded: {why}")))?;
    let messages =
        program.parse_field_path("stowage_answer".into()).map_err(Error::from).and_then(|field| {
            program.field = field;
            program.eval_full_for_export()
        });
    let messages = messages.map_err(|error| explain(error, program.files(), policy))?;
    let wrong = |what: &str, hint: &str| Diagnostic::error(what).hint(hint);
    let (has_rule, messages, exempt, examples): (bool, Value, Value, Value) =
        serde_json::to_value(messages)
            .and_then(serde_json::from_value)
            .map_err(|_| wrong("this policy's answer is not data", SHAPE))?;
    if !has_rule {
        return Err(wrong("this policy has no rule", SHAPE));
    }
    let messages: Vec<[Vec<String>; 2]> = serde_json::from_value(messages)
        .map_err(|_| wrong("a rule must return an array of strings", SHAPE))?;
    Ok(Answer {
        messages: messages.into_iter().map(|[deny, warn]| Verdict { deny, warn }).collect(),
        exempt: serde_json::from_value(exempt).map_err(|why| {
            wrong(
                &format!("`exempt` is wrong: {why}"),
                "write `[{ application = \"shop\", reason = \"…\" }]`",
            )
        })?,
        examples: serde_json::from_value(examples).map_err(|why| {
            wrong(
                &format!("`examples` is wrong: {why}"),
                "write `[{ object = { … }, expect = 'deny }]`",
            )
        })?,
    })
}

/// An import would read the reconciler's own files, such as its token.
fn refuse_imports(policy: &TextFile) -> Result<(), Diagnostic> {
    let mut tokens = Lexer::new(&policy.text).flatten();
    match tokens.find(|(_, token, _)| matches!(token, Token::Normal(NormalToken::Import))) {
        None => Ok(()),
        Some((offset, ..)) => Err(Diagnostic::error("`import` is not supported in a policy yet")
            .at(&LineIndex::new(&policy.path, &policy.text).position(offset))
            .hint("write the value or function into this file")),
    }
}

fn explain(error: Error, mut files: Files, policy: &TextFile) -> Diagnostic {
    let reports = error.into_diagnostics(&mut files);
    let is_in_policy = |file| std::path::Path::new(files.name(file)).ends_with(&*policy.path);
    let label =
        reports.iter().flat_map(|report| &report.labels).find(|label| is_in_policy(label.file_id));
    let cause = reports
        .first()
        .map_or("", |report| &report.message)
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ");
    let problem = Diagnostic::error(format!("this policy is broken: {cause}"));
    match label {
        Some(label) => problem.at(&LineIndex::new(&policy.path, &policy.text).position(label.range.start)).hint(
            match cause.starts_with("missing field") {
                true => "a rule sees objects of every kind; test with `std.record.has_field`, or use `match`",
                false => "until it is mended, it holds every application that it fails on",
            },
        ),
        None => problem.hint(SHAPE),
    }
}
