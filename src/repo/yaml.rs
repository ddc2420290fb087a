//! YAML and JSON, read with the scalars that kubectl would see: `0400` is octal, bare `yes` is true.

use std::fmt;
use std::sync::Arc;

use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Number, Value};
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::{DuplicateKeyPolicy, Error, Location, Spanned};

use super::{Content, Node, TextFile};
use crate::diagnostic::{Diagnostic, Position};

const DEEPEST_NESTING: usize = 100;
/// Aliases may add this many values per byte of the file, so that memory stays in step with it.
const ALIAS_GROWTH: usize = 4;
const TEXT_GROWTH: usize = 256;
/// How many documents of a broken file are looked at one by one.
const MOST_PARTS: usize = 200;
const NO_TEMPLATES: &str = "`{{ … }}` is not expanded; list a template in .stowageignore";

/// Every document of a file but the empty ones.
pub fn parse_yaml(file: &TextFile) -> Result<Vec<Node>, Diagnostic> {
    parse(Part { file: &file.path, text: &file.text, lines_before: 0 }, DuplicateKeyPolicy::Error)
}

/// The same, for what a chart prints. Its user cannot mend a key that it gives twice, so the last counts.
pub fn parse_generated(file: &TextFile) -> Result<Vec<Node>, Diagnostic> {
    parse(
        Part { file: &file.path, text: &file.text, lines_before: 0 },
        DuplicateKeyPolicy::LastWins,
    )
}

/// The same, but a syntax error costs only its own document, whose text comes with it.
pub fn parse_documents(file: &TextFile) -> Vec<Result<Node, (&str, Diagnostic)>> {
    let first_problem = match parse_yaml(file) {
        Ok(documents) => return documents.into_iter().map(Ok).collect(),
        Err(problem) => problem,
    };
    let text = &file.text;
    let is_marker =
        |start: &usize| text[start + 3..].chars().next().is_none_or(char::is_whitespace);
    let ends = text
        .match_indices("\n---")
        .map(|(newline, _)| newline + 1)
        .filter(is_marker)
        .take(MOST_PARTS)
        .chain([text.len()]);
    let (mut start, mut lines_before, mut parsed) = (0, 0, Vec::new());
    for end in ends {
        let part = Part { file: &file.path, text: &text[start..end], lines_before };
        match parse(part, DuplicateKeyPolicy::Error) {
            Ok(documents) => parsed.extend(documents.into_iter().map(Ok)),
            Err(problem) => parsed.push(Err((part.text, problem))),
        }
        (start, lines_before) = (end, lines_before + part.text.lines().count() as u64);
    }
    // Parts can be within limits that the whole is not.
    if parsed.iter().all(Result::is_ok) { vec![Err((text, first_problem))] } else { parsed }
}

#[derive(Clone, Copy)]
struct Part<'a> {
    file: &'a Arc<str>,
    text: &'a str,
    lines_before: u64,
}

fn parse(file: Part, duplicate_keys: DuplicateKeyPolicy) -> Result<Vec<Node>, Diagnostic> {
    let size = file.text.len().max(4096);
    let options = serde_saphyr::options! {
        legacy_octal_numbers: true,
        duplicate_keys: duplicate_keys,
        with_snippet: false,
        emit_comments: false,
        // An unquoted `!x` is a tag. Dropping it would silently deploy another value.
        reject_unsupported_tags: true,
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: size * ALIAS_GROWTH },
        budget: serde_saphyr::budget! {
            max_depth: DEEPEST_NESTING,
            max_total_scalar_bytes: size.saturating_mul(TEXT_GROWTH),
            enforce_alias_anchor_ratio: false,
            max_aliases: usize::MAX,
            max_anchors: usize::MAX,
            max_documents: usize::MAX,
            max_events: usize::MAX,
            max_merge_keys: usize::MAX,
            max_nodes: usize::MAX,
        },
    };
    match serde_saphyr::from_multiple_with_options::<Spanned<Raw>>(file.text, options) {
        Ok(documents) => Ok(documents.into_iter().map(|raw| locate(raw, file)).collect()),
        Err(error) => Err(explain(&error, file)),
    }
}

/// One document, quoted so that YAML 1.1 and 1.2 readers both get `value` back.
pub fn to_yaml(value: &Value) -> String {
    let options =
        serde_saphyr::ser_options! { min_fold_chars: usize::MAX, folded_wrap_chars: usize::MAX };
    serde_saphyr::to_string_with_options(value, options).unwrap_or_else(|_| format!("{value:#}\n"))
}

fn explain(error: &Error, file: Part) -> Diagnostic {
    const QUOTE: &str = "if this is meant as text, put it in quotes";
    let location = error.location().unwrap_or(Location::UNKNOWN);
    let line =
        file.text.lines().nth(location.line().saturating_sub(1) as usize).unwrap_or_default();
    let (message, hint) = match error.original_error() {
        Error::UnsupportedTag { .. } => {
            ("a value that starts with `!` is an unknown tag".into(), QUOTE)
        }
        Error::UnknownAnchor { .. } => ("this alias has no anchor before it".into(), QUOTE),
        Error::NonFiniteFloat { .. } => ("this reads as an infinite number".into(), QUOTE),
        Error::DuplicateMappingKey { key, .. } => (
            format!("`{}` is given twice", key.as_deref().unwrap_or("this key")),
            "remove one, or put `---` between two objects",
        ),
        Error::Unexpected { .. } if line.contains("{{") => {
            ("this is a template, not YAML".into(), NO_TEMPLATES)
        }
        Error::Budget { breach: BudgetBreach::Depth { .. }, .. } => {
            (format!("values nest over {DEEPEST_NESTING} deep"), "flatten them")
        }
        Error::Budget { .. } | Error::AliasReplayLimitExceeded { .. } => {
            ("aliases expand to far more than the file holds".into(), "use fewer nested aliases")
        }
        other => {
            let text = other.to_string();
            let cause = text.split(" at line ").next().unwrap_or_default();
            (format!("invalid YAML: {cause}"), syntax_hint(line, file.text))
        }
    };
    Diagnostic::error(message).at(&position(&location, file)).hint(hint)
}

fn syntax_hint(line: &str, text: &str) -> &'static str {
    if text.lines().any(|line| line.starts_with("<<<<<<< ")) {
        "the file still holds the markers of a merge conflict"
    } else if line.starts_with("```") {
        "remove the ``` lines that came with the pasted text"
    } else if text.contains('\u{a0}') {
        "the file holds a non-breaking space, as pasted text often does; use plain spaces"
    } else if line.contains('\t') {
        "indent with spaces, not tabs"
    } else if line.contains("{{") {
        NO_TEMPLATES
    } else {
        "check the indentation, quotes and brackets here and just above"
    }
}

fn position(location: &Location, part: Part) -> Position {
    Position::new(part.file, part.lines_before + location.line(), location.column())
}

fn locate(raw: Spanned<Raw>, file: Part) -> Node {
    let content = match raw.value {
        Raw::Scalar(content) => content,
        Raw::List(items) => {
            Content::List(items.into_iter().map(|item| locate(item, file)).collect())
        }
        Raw::Map(fields) => {
            let locate_field = |(key, field): (Spanned<String>, _)| {
                (key.value, Node { position: position(&key.defined, file), ..locate(field, file) })
            };
            Content::Map(fields.into_iter().map(locate_field).collect())
        }
    };
    Node { position: position(&raw.defined, file), content }
}

/// A value with the parser's locations, which do not know their file.
enum Raw {
    Scalar(Content),
    List(Vec<Spanned<Raw>>),
    Map(Vec<(Spanned<String>, Spanned<Raw>)>),
}

impl<'de> Deserialize<'de> for Raw {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(RawVisitor)
    }
}

struct RawVisitor;

impl<'de> Visitor<'de> for RawVisitor {
    type Value = Raw;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a YAML value")
    }

    fn visit_unit<E>(self) -> Result<Raw, E> {
        Ok(Raw::Scalar(Content::Null))
    }

    fn visit_bool<E>(self, truth: bool) -> Result<Raw, E> {
        Ok(Raw::Scalar(Content::Bool(truth)))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Raw, E> {
        Ok(Raw::Scalar(Content::Number(number.into())))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Raw, E> {
        Ok(Raw::Scalar(Content::Number(number.into())))
    }

    fn visit_i128<E: serde::de::Error>(self, number: i128) -> Result<Raw, E> {
        self.visit_f64(number as f64)
    }

    fn visit_u128<E: serde::de::Error>(self, number: u128) -> Result<Raw, E> {
        self.visit_f64(number as f64)
    }

    fn visit_f64<E: serde::de::Error>(self, number: f64) -> Result<Raw, E> {
        // kubectl sends `2.0` as `2`, so integer fields accept it.
        if number.fract() == 0.0 && number.abs() < 1e15 {
            return self.visit_i64(number as i64);
        }
        Ok(Raw::Scalar(Number::from_f64(number).map_or(Content::Null, Content::Number)))
    }

    fn visit_str<E>(self, text: &str) -> Result<Raw, E> {
        Ok(Raw::Scalar(Content::Text(text.to_owned())))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Raw, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose())
            .collect::<Result<_, _>>()
            .map(Raw::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Raw, A::Error> {
        std::iter::from_fn(|| fields.next_entry().transpose())
            .collect::<Result<_, _>>()
            .map(Raw::Map)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn parse(text: &str) -> Result<Value, String> {
        let file = TextFile { path: "a.yaml".into(), text: text.to_owned() };
        parse_yaml(&file)
            .map(|documents| documents[0].to_json())
            .map_err(|problem| problem.headline())
    }

    #[test]
    fn scalars_read_as_in_kubectl() {
        let text =
            "[0400, 0x1F, 1_000, 2.0, 1e3, yes, Off, 'yes', \"on\", 1:30, 2026-01-01, ~, 1.2.3]";
        let read = json!([
            256,
            31,
            1000,
            2,
            1000,
            true,
            false,
            "yes",
            "on",
            "1:30",
            "2026-01-01",
            null,
            "1.2.3"
        ]);
        assert_eq!(parse(text), Ok(read));
    }

    #[test]
    fn keys_are_always_text() {
        assert_eq!(parse("{9000: a, on: b}"), Ok(json!({"9000": "a", "on": "b"})));
    }

    #[test]
    fn explicit_keys_win_over_merged_ones_wherever_they_stand() {
        let read = parse("- &a {x: 1, z: 1}\n- {<<: *a, x: 2}\n- {x: 3, <<: *a}");
        assert_eq!(read, Ok(json!([{"x": 1, "z": 1}, {"x": 2, "z": 1}, {"x": 3, "z": 1}])));
    }

    #[test]
    fn json_as_programs_write_it() {
        let text = "{\n\t\"a\":\"\\ud83d\\ude00 \\/\",\n\t\"b\":[\n\t\t1\n\t]\n}";
        assert_eq!(parse(text), Ok(json!({"a": "😀 /", "b": [1]})));
    }

    #[test]
    fn errors_do_not_quote_the_value() {
        for value in
            ["!canary x", "*canary", "@canary", "\"canary", "canary: x", "!!int canary", "|canary"]
        {
            let message = parse(&format!("a: b\npassword: {value}\n")).unwrap_err();
            assert!(message.starts_with("a.yaml:") && !message.contains("canary"), "{message}");
        }
    }

    #[test]
    fn alias_bombs_are_refused() {
        let levels = (1..12)
            .map(|n| format!("a{n}: &a{n} [{}]\n", vec![format!("*a{}", n - 1); 9].join(",")));
        let laughs = format!("a0: &a0 x\n{}", levels.collect::<String>());
        assert!(parse(&laughs).unwrap_err().contains("aliases expand"));
        let long = format!("a: &a {}\nb: [{}]", "x".repeat(100_000), ["*a"; 10_000].join(","));
        assert!(parse(&long).unwrap_err().contains("aliases expand"));
    }

    #[test]
    fn text_that_looks_like_something_else_is_written_in_quotes() {
        for text in
            ["yes", "no", "on", "y", "N", "0400", "089", "1_000", "1e3", "null", "~", "", "0x1F"]
        {
            let written = to_yaml(&json!({"a": text}));
            assert!(written.contains(['"', '\'']), "{written}");
        }
    }
}
