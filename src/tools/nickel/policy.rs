//! Both sides of the worker that evaluates a policy.

use serde_json::Value;

use crate::diagnostic::Diagnostic;
use crate::policy::{Answer, Cause, Failure, Request, Response, Verdict};
use crate::tools::worker::{self, WorkerError};

/// The hidden subcommand under which the binary calls `serve`.
pub const SUBCOMMAND: &str = "evaluate-policy";

const LARGEST_RESPONSE: u64 = 16 << 20;
const SHAPE: &str = "a policy is `{ deny = fun { object, .. } => [\"message\"] }`, with `[]` for an object that may pass";

pub fn evaluate(request: &Request) -> Response {
    const WHAT: &str = "this policy gave no verdict";
    worker::call(SUBCOMMAND, request, LARGEST_RESPONSE).unwrap_or_else(|why| {
        Err(match why {
            WorkerError::Exhausted => {
                Failure { problem: super::exhausted(WHAT), cause: Cause::Limit }
            }
            WorkerError::Io(_) => Failure {
                problem: Diagnostic::error(format!("{WHAT}: {why}")),
                cause: Cause::Machine,
            },
        })
    })
}

pub fn serve() -> std::io::Result<()> {
    worker::serve(
        |_: &Request, bytes| super::limits(bytes),
        |request| -> Response {
            run(&request).map_err(|problem| Failure { problem, cause: Cause::Rule })
        },
    )
}

fn run(Request { policy, subjects }: &Request) -> Result<Answer, Diagnostic> {
    let answer = super::run(policy, include_str!("policy.ncl"), subjects).map_err(explain)?;
    let wrong = |what: &str, hint: &str| Diagnostic::error(what).hint(hint);
    let (has_rule, messages, exempt, examples): (bool, Value, Value, Value) =
        serde_json::from_value(answer)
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

fn explain(problem: Diagnostic) -> Diagnostic {
    let hint = match &problem {
        Diagnostic { hint: Some(_), .. } => return problem,
        Diagnostic { position: None, .. } => SHAPE,
        _ if problem.message.starts_with("missing field") => {
            "a rule sees objects of every kind; test with `std.record.has_field`, or use `match`"
        }
        _ => "until it is mended, it holds every application that it fails on",
    };
    Diagnostic { message: format!("this policy is broken: {}", problem.message), ..problem }
        .hint(hint)
}
