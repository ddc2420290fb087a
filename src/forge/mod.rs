//! GitHub, GitLab and Gitea: their pull requests, comments, commit statuses and webhooks.

mod address;
mod client;
mod pull;
pub mod webhook;

use anyhow::{Context, Result};
use http::{Method, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

pub use self::address::{Address, Kind};
use self::client::{Client, Failure, Repeat};
pub use self::pull::{Pull, PullNumber};
use crate::fleet::json;
use crate::git::Token;

/// GitHub's limit, which is the lowest.
const LONGEST_DESCRIPTION: usize = 140;

pub struct Forge {
    address: Address,
    client: Client,
    /// The login of the token's account, once it is known.
    login: Option<String>,
}

/// A commit status.
pub struct Check<'a> {
    pub name: &'a str,
    pub passes: bool,
    pub description: &'a str,
    pub link: Option<&'a Url>,
}

#[derive(Deserialize)]
struct Comment {
    id: u64,
    body: Option<String>,
    #[serde(default, alias = "author")]
    user: Value,
}

impl Forge {
    pub fn new(address: Address, token: Token) -> Result<Self> {
        Ok(Self { client: Client::new(address.kind, token)?, address, login: None })
    }

    /// Those that would be merged into `base`, the newest first.
    pub async fn open_pulls(&mut self, base: &str) -> Result<Vec<Pull>> {
        let kind = self.address.kind;
        let mut url = self.address.url(&[kind.pulls()]);
        url.query_pairs_mut().extend_pairs(match kind {
            Kind::Github => [("state", "open"), ("base", base)],
            Kind::Gitlab => [("state", "opened"), ("target_branch", base)],
            Kind::Gitea => [("state", "open"), ("base_branch", base)],
        });
        let listed: Vec<Value> = self.client.list(url).await?;
        let mut pulls: Vec<Pull> = listed.iter().filter_map(|it| Pull::read(kind, it)).collect();
        // Older servers ignore the filter, and a list may shift between its pages.
        pulls.retain(|pull| pull.base == base);
        pulls.sort_by_key(|pull| std::cmp::Reverse(pull.number));
        pulls.dedup_by_key(|pull| pull.number);
        Ok(pulls)
    }

    pub async fn pull(&mut self, number: PullNumber) -> Result<Pull> {
        let kind = self.address.kind;
        let found = self.client.get(self.address.url(&[kind.pulls(), &number.to_string()])).await?;
        Pull::read(kind, &found).with_context(|| format!("pull request {number} has no commit"))
    }

    /// Writes the one comment of this account that starts with `marker`, and gives its address.
    pub async fn comment(&mut self, pull: &Pull, marker: &str, text: &str) -> Result<Option<Url>> {
        let body = json!({"body": format!("{marker}\n\n{text}")});
        let mut pauses = client::pauses();
        let id = loop {
            match self.write_comment(pull, marker, &body).await {
                // It may have been made all the same, so it is looked for before it is sent again.
                Err(error) if matches!(error.downcast_ref(), Some(Failure::Uncertain(_))) => {
                    tokio::time::sleep(pauses.next().ok_or(error)?).await;
                }
                outcome => break outcome?,
            }
        };
        let anchor = if self.address.kind == Kind::Gitlab { "note_" } else { "issuecomment-" };
        Ok(pull.url.clone().map(|mut url| {
            url.set_fragment(Some(&format!("{anchor}{id}")));
            url
        }))
    }

    async fn write_comment(&mut self, pull: &Pull, marker: &str, body: &Value) -> Result<u64> {
        let (number, is_gitlab) = (pull.number.to_string(), self.address.kind == Kind::Gitlab);
        let thread = match is_gitlab {
            true => ["merge_requests", &number, "notes"],
            false => ["issues", &number, "comments"],
        };
        // Anyone can write the marker, and could then edit a preview that was put into their comment.
        let login = self.login().await?;
        let comments: Vec<Comment> = self.client.list(self.address.url(&thread)).await?;
        let own = comments.iter().filter(|comment| {
            login_of(&comment.user) == login
                && comment.body.as_ref().is_some_and(|text| text.starts_with(marker))
        });
        let Some(id) = own.map(|comment| comment.id).min() else {
            let url = self.address.url(&thread);
            let made = self.client.write(Method::POST, url, body, Repeat::Never).await?;
            return made["id"].as_u64().context("the forge did not say which comment it made");
        };
        let (method, url) = match is_gitlab {
            true => (Method::PUT, self.address.url(&[&thread[..], &[&id.to_string()]].concat())),
            false => (Method::PATCH, self.address.url(&["issues", "comments", &id.to_string()])),
        };
        self.client.write(method, url, body, Repeat::Safely).await?;
        Ok(id)
    }

    pub async fn set_status(&mut self, pull: &Pull, check: &Check<'_>) -> Result<()> {
        let is_gitlab = self.address.kind == Kind::Gitlab;
        let failed = if is_gitlab { "failed" } else { "failure" };
        let mut body = json!({
            "state": if check.passes { "success" } else { failed },
            (if is_gitlab { "name" } else { "context" }): check.name,
            "description": check.description.chars().take(LONGEST_DESCRIPTION).collect::<String>(),
            "target_url": check.link.map(Url::as_str),
        });
        json::drop_nulls(&mut body);
        let path = ["statuses", pull.head.as_str()];
        // GitLab shows the statuses of the fork, which the token may have no right to write.
        if let Some(fork) = pull.fork {
            let url = self.address.url_in(&fork.to_string(), &path);
            match self.client.write(Method::POST, url, &body, Repeat::Safely).await {
                Err(Failure::Refused { .. }) => {}
                outcome => return Ok(outcome.map(drop)?),
            }
        }
        self.client.write(Method::POST, self.address.url(&path), &body, Repeat::Safely).await?;
        Ok(())
    }

    async fn login(&mut self) -> Result<String> {
        if let Some(login) = &self.login {
            return Ok(login.clone());
        }
        let account = match self.client.get(self.address.top(&["user"])).await {
            // The token of a GitHub App or a workflow is no user's.
            Err(Failure::Refused { status: StatusCode::FORBIDDEN, .. })
                if self.address.kind == Kind::Github =>
            {
                let (url, query) = (self.address.graphql(), json!({"query": "{viewer{login}}"}));
                let answer = self.client.write(Method::POST, url, &query, Repeat::Safely).await?;
                answer["data"]["viewer"].clone()
            }
            account => account?,
        };
        let login = Some(login_of(&account)).filter(|login| !login.is_empty());
        let login = login.context("the forge did not say whose the token is")?;
        Ok(self.login.insert(login.to_owned()).clone())
    }
}

fn login_of(account: &Value) -> &str {
    account["login"].as_str().unwrap_or(json::text(&account["username"]))
}
