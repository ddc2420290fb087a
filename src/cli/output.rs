//! Writing to the terminal, or to a pipe that may close early.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::io::{ErrorKind, Write};

use anyhow::Result;
use serde::Serialize;

use super::args::Format;
use crate::diagnostic::Diagnostic;

pub struct Output {
    pub format: Format,
}

impl Output {
    /// Prints a command's result as JSON, or else as what `text` makes of it.
    pub fn result(&self, json: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
        let printed = match self.format {
            Format::Json => serde_json::to_string_pretty(json)? + "\n",
            _ => text(),
        };
        match std::io::stdout().lock().write_all(printed.as_bytes()) {
            // A reader such as `head` has seen enough.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
            result => Ok(result?),
        }
    }

    pub fn note(&self, line: impl Display) {
        // One write, so that a log line from another thread cannot land in the middle.
        let _ = std::io::stderr().write_all(format!("{line}\n").as_bytes());
    }

    /// Each once, in the order of files and lines.
    pub fn problems<'a>(&self, problems: impl IntoIterator<Item = &'a Diagnostic>) {
        problems
            .into_iter()
            .collect::<BTreeSet<_>>()
            .into_iter()
            .for_each(|problem| self.note(problem));
    }
}
