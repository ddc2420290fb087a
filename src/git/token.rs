//! A secret that the operator gives. It is never a flag, since other users of a machine can read a
//! process's arguments.

use std::path::PathBuf;

use anyhow::{Context, Result};

#[derive(Clone)]
pub enum Token {
    /// Read at each use, so that it can rotate.
    File(PathBuf),
    Text(String),
}

impl Token {
    /// The file if there is one, or else the environment variable.
    pub fn given(file: Option<PathBuf>, variable: &str) -> Option<Self> {
        let text = std::env::var(variable).ok().filter(|text| !text.trim().is_empty());
        file.map(Self::File).or(text.map(Self::Text))
    }

    pub fn read(&self) -> Result<String> {
        let text = match self {
            Self::File(file) => &std::fs::read_to_string(file)
                .with_context(|| format!("cannot read {}", file.display()))?,
            Self::Text(text) => text,
        };
        Ok(text.trim_start_matches('\u{feff}').trim().to_owned())
    }
}
