//! Mistakes in a user's files: where each is, what is wrong, and what to try.
//!
//! A diagnostic never quotes a source line, because the line may hold a secret.

pub mod markdown;
mod redact;
mod suggest;

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use redact::{HIDDEN, Redactor, hide_secret_values, secret_with};
pub use suggest::{closest, did_you_mean, fold, quoted_list};

/// A place in a file, whose path is relative to the watched folder. Lines and columns count from 1.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Position {
    pub file: Arc<str>,
    pub line: u32,
    pub column: u32,
}

impl Position {
    pub fn new(file: &Arc<str>, line: impl TryInto<u32>, column: impl TryInto<u32>) -> Self {
        Self {
            file: Arc::clone(file),
            line: line.try_into().unwrap_or(u32::MAX).max(1),
            column: column.try_into().unwrap_or(u32::MAX).max(1),
        }
    }

    pub fn start_of(file: &str) -> Self {
        Self::new(&file.into(), 1, 1)
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.file, self.line, self.column)
    }
}

/// Turns byte offsets in one file into positions.
pub struct LineIndex<'a> {
    file: &'a Arc<str>,
    line_starts: Vec<usize>,
}

impl<'a> LineIndex<'a> {
    pub fn new(file: &'a Arc<str>, text: &str) -> Self {
        let after_newlines = text.match_indices('\n').map(|(offset, _)| offset + 1);
        Self { file, line_starts: std::iter::once(0).chain(after_newlines).collect() }
    }

    pub fn position(&self, offset: usize) -> Position {
        let line = self.line_starts.partition_point(|&start| start <= offset);
        Position::new(self.file, line, offset - self.line_starts[line - 1] + 1)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Diagnostic {
    #[serde(flatten)]
    pub position: Option<Position>,
    pub severity: Severity,
    pub message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
}

impl Diagnostic {
    /// At the start of this file, unless it has a place.
    #[must_use]
    pub fn or_in(mut self, file: &str) -> Self {
        self.position.get_or_insert_with(|| Position::start_of(file));
        self
    }

    pub fn error(message: impl Into<String>) -> Self {
        Self { position: None, severity: Severity::Error, message: message.into(), hint: None }
    }

    pub fn warning(message: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, ..Self::error(message) }
    }

    #[must_use]
    pub fn at(self, position: &Position) -> Self {
        Self { position: Some(position.clone()), ..self }
    }

    #[must_use]
    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }

    /// The place and the message, without severity or hint.
    pub fn headline(&self) -> String {
        match &self.position {
            Some(position) => printable(&format!("{position}: {}", self.message)),
            None => printable(&self.message),
        }
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let severity = if self.is_error() { "error" } else { "warning" };
        write!(f, "{severity}: {}", self.headline())?;
        self.hint.iter().try_for_each(|hint| write!(f, "\n  hint: {}", printable(hint)))
    }
}

pub fn has_errors(diagnostics: &[Diagnostic]) -> bool {
    diagnostics.iter().any(Diagnostic::is_error)
}

/// Escapes control characters, so that a user's text cannot steer a terminal or forge a log line.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        // Line separators, and the marks that make text read in another order than it has.
        let is_layout = matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if character.is_control() || is_layout {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// "1 node", "2 nodes".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// A measured value, for people: whole from 1000 up, and with four digits below.
pub fn figure(value: f64) -> String {
    match value.abs() {
        1e15.. => format!("{value:.3e}"),
        1e3.. => format!("{value:.0}"),
        _ => format!("{value:.3e}").parse().unwrap_or(value).to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn offsets_become_lines_and_columns() {
        let file = "a.mod".into();
        let index = LineIndex::new(&file, "ab\r\ncd\n");
        let places = [0, 1, 4, 5, 7].map(|offset| index.position(offset).to_string());
        assert_eq!(places, ["a.mod:1:1", "a.mod:1:2", "a.mod:2:1", "a.mod:2:2", "a.mod:3:1"]);
    }

    #[test]
    fn control_characters_stay_text() {
        let shown = Diagnostic::error("a\n\u{1b}[2J").at(&Position::start_of("x\r.yaml"));
        assert_eq!(shown.to_string(), r"error: x\r.yaml:1:1: a\n\u{1b}[2J");
    }
}
