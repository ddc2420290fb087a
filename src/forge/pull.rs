//! A pull request, or GitLab's merge request, from each forge's JSON.

use std::fmt;
use std::num::ParseIntError;
use std::str::FromStr;

use serde::Serialize;
use serde_json::Value;
use url::Url;

use super::{Kind, login_of};
use crate::fleet::{RevisionId, json};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct PullNumber(u64);

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Pull {
    pub number: PullNumber,
    pub title: String,
    pub author: String,
    #[serde(serialize_with = "as_text")]
    pub url: Option<Url>,
    /// The branch that it would be merged into.
    pub base: String,
    pub head: RevisionId,
    /// Where the base's repository keeps `head`, also if that is from a fork.
    #[serde(skip)]
    pub reference: String,
    /// The GitLab project that it comes from, if that is another.
    #[serde(skip)]
    pub(super) fork: Option<u64>,
}

impl Pull {
    /// `None` while it has no commit.
    pub(super) fn read(kind: Kind, pull: &Value) -> Option<Self> {
        let (folder, [number, author, url, base, head]) = match kind {
            Kind::Gitlab => {
                ("merge-requests", ["/iid", "/author", "/web_url", "/target_branch", "/sha"])
            }
            _ => ("pull", ["/number", "/user", "/html_url", "/base/ref", "/head/sha"]),
        };
        let text = |path| pull.pointer(path)?.as_str();
        let is_commit = |id: &&str| id.len() == 40 && id.bytes().all(|it| it.is_ascii_hexdigit());
        let number = pull.pointer(number)?.as_u64()?;
        let source = &pull["source_project_id"];
        Some(Self {
            number: PullNumber(number),
            title: json::text(&pull["title"]).to_owned(),
            author: pull.pointer(author).map(login_of).unwrap_or_default().to_owned(),
            url: text(url)
                .and_then(|url| Url::parse(url).ok())
                .filter(|url| ["http", "https"].contains(&url.scheme())),
            base: text(base)?.to_owned(),
            head: RevisionId::new(text(head).filter(is_commit)?),
            reference: format!("refs/{folder}/{number}/head"),
            fork: source.as_u64().filter(|_| *source != pull["target_project_id"]),
        })
    }
}

impl FromStr for PullNumber {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.trim_start_matches(['#', '!']).parse().map(Self)
    }
}

impl fmt::Display for PullNumber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

fn as_text<S: serde::Serializer>(url: &Option<Url>, serializer: S) -> Result<S::Ok, S::Error> {
    url.as_ref().map(Url::as_str).serialize(serializer)
}
