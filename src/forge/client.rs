//! Requests to a forge, one at a time, paged, paced and repeated as its documentation asks.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result};
use http::header::{self, HeaderMap, HeaderValue};
use http::{Method, StatusCode};
use http_body_util::{BodyExt, Limited};
use reqwest::redirect;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::sleep;
use url::Url;

use super::Kind;
use crate::diagnostic::HIDDEN;
use crate::fleet::Moment;
use crate::git::Token;

const TIMEOUT: Duration = Duration::from_secs(30);
const LARGEST_ANSWER: usize = 32 << 20;
const MOST_PAGES: usize = 100;
const MOST_REDIRECTS: usize = 5;
/// Of the answers that are kept in order to ask only whether they have changed.
const MOST_REMEMBERED_BYTES: usize = 16 << 20;
/// A longer wait is an error, so that a CI job ends and a reconciler says why it is silent.
const PATIENCE: Duration = Duration::from_secs(90);
/// GitHub's rules: after a limit that names no time, and between two writes.
const UNSTATED_WAIT: Duration = Duration::from_mins(1);
const BETWEEN_WRITES: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_hours(1);

/// Between the tries of one request.
pub fn pauses() -> impl Iterator<Item = Duration> {
    [1, 2, 4].into_iter().map(Duration::from_secs)
}

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{request} is answered with {status}: {message}{}", hint(*status))]
    Refused { request: String, status: StatusCode, message: String },
    #[error("the forge's rate limit is used up until {0}")]
    Limited(Moment),
    /// A write that must not be repeated blindly may or may not have happened.
    #[error("{0}")]
    Uncertain(String),
    #[error("{0}")]
    Other(String),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Repeat {
    Safely,
    Never,
}

pub struct Client {
    http: reqwest::Client,
    kind: Kind,
    token: Token,
    not_before: Moment,
    last_write: Moment,
    /// How many limits in a row have named no time.
    unstated_limits: u32,
    remembered: HashMap<Url, Answer>,
}

#[derive(Clone)]
struct Answer {
    status: StatusCode,
    headers: HeaderMap,
    body: hyper::body::Bytes,
}

impl Client {
    pub fn new(kind: Kind, token: Token) -> Result<Self> {
        // Redirects are followed by hand, since a write must stay one.
        let http = reqwest::Client::builder()
            .user_agent(concat!("stowage/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .timeout(TIMEOUT);
        let (not_before, last_write, unstated_limits, remembered) = Default::default();
        let http = http.build().context("there is no HTTP client")?;
        Ok(Self { http, kind, token, not_before, last_write, unstated_limits, remembered })
    }

    pub async fn get(&mut self, url: Url) -> Result<Value, Failure> {
        self.send(Method::GET, &url, None, Repeat::Safely).await?.json(&url)
    }

    /// All pages.
    pub async fn list<T: DeserializeOwned>(&mut self, mut url: Url) -> Result<Vec<T>, Failure> {
        url.query_pairs_mut()
            .append_pair(if self.kind == Kind::Gitea { "limit" } else { "per_page" }, "100");
        let mut items = Vec::new();
        for _ in 0..MOST_PAGES {
            let answer = self.send(Method::GET, &url, None, Repeat::Safely).await?;
            items.extend(answer.json::<Vec<T>>(&url)?);
            match answer.next_page(&url) {
                Some(next) => url = next,
                None => return Ok(items),
            }
        }
        Err(Failure::Other(format!("{} has over {MOST_PAGES} pages", url.path())))
    }

    /// Gives null if the answer has no body.
    pub async fn write(
        &mut self,
        method: Method,
        url: Url,
        body: &Value,
        repeat: Repeat,
    ) -> Result<Value, Failure> {
        Ok(self.send(method, &url, Some(body), repeat).await?.json(&url).unwrap_or_default())
    }

    async fn send(
        &mut self,
        method: Method,
        url: &Url,
        body: Option<&Value>,
        repeat: Repeat,
    ) -> Result<Answer, Failure> {
        let request = format!("{method} {url}", url = &url[..url::Position::AfterPath]);
        let mut pauses = pauses();
        loop {
            self.wait_turn(body.is_some()).await?;
            let token = self.token.read().map_err(|why| Failure::Other(format!("{why:#}")))?;
            let answer = self.exchange(&method, url, body, &token).await;
            self.last_write = if body.is_some() { Moment::now() } else { self.last_write };
            let why = match answer {
                Ok(answer) if self.note_limit(&answer) => {
                    pauses.next().ok_or(Failure::Limited(self.not_before))?;
                    continue;
                }
                Ok(answer) if answer.status.is_success() => return Ok(answer),
                // GitLab answers 409 while another status of the commit is being written.
                Ok(Answer { status, .. })
                    if status.is_server_error() || status == StatusCode::CONFLICT =>
                {
                    format!("{request} is answered with {status}")
                }
                Ok(answer) => {
                    let message =
                        answer.message().replace(&token, HIDDEN).chars().take(300).collect();
                    return Err(Failure::Refused { request, status: answer.status, message });
                }
                Err(why) => format!("{request} failed: {why:#}"),
            };
            match pauses.next() {
                _ if repeat == Repeat::Never => return Err(Failure::Uncertain(why)),
                Some(pause) => sleep(pause).await,
                None => return Err(Failure::Other(why)),
            }
        }
    }

    async fn wait_turn(&self, is_write: bool) -> Result<(), Failure> {
        let paced =
            (is_write && self.kind == Kind::Github).then(|| self.last_write + BETWEEN_WRITES);
        let wait = self.not_before.max(paced.unwrap_or_default()).since(Moment::now());
        if wait > PATIENCE {
            return Err(Failure::Limited(self.not_before));
        }
        sleep(wait).await;
        Ok(())
    }

    /// Follows redirects, but only on the same server, as each request carries the token.
    async fn exchange(
        &mut self,
        method: &Method,
        url: &Url,
        body: Option<&Value>,
        token: &str,
    ) -> Result<Answer> {
        let mut target = url.clone();
        let known = self.remembered.get(url).filter(|_| body.is_none()).cloned();
        for _ in 0..MOST_REDIRECTS {
            let mut request = self.http.request(method.clone(), target.clone()).bearer_auth(token);
            request = request.header(header::ACCEPT, "application/json");
            if let Some(body) = body {
                request =
                    request.header(header::CONTENT_TYPE, "application/json").body(body.to_string());
            }
            if let Some(tag) = known.as_ref().and_then(|known| known.headers.get(header::ETAG)) {
                request = request.header(header::IF_NONE_MATCH, tag);
            }
            let response = request.send().await.map_err(reqwest::Error::without_url)?;
            let (head, content) = http::Response::from(response).into_parts();
            let content = Limited::new(content, LARGEST_ANSWER).collect().await;
            let content = content.map_err(anyhow::Error::from_boxed)?.to_bytes();
            let answer = Answer { status: head.status, headers: head.headers, body: content };
            let moved = answer.header("location").and_then(|to| target.join(to).ok());
            match (moved.filter(|to| to.origin() == url.origin()), &known) {
                (_, Some(known)) if answer.status == StatusCode::NOT_MODIFIED => {
                    // What it said of the rate limit is no longer true.
                    let mut known = known.clone();
                    REMAINING.iter().for_each(|name| _ = known.headers.remove(*name));
                    return Ok(known);
                }
                (Some(to), _) if answer.status.is_redirection() => target = to,
                _ => {
                    if body.is_none() {
                        self.remember(url, &answer);
                    }
                    return Ok(answer);
                }
            }
        }
        anyhow::bail!("it is redirected over {MOST_REDIRECTS} times")
    }

    fn remember(&mut self, url: &Url, answer: &Answer) {
        if self.remembered.values().map(|it| it.body.len()).sum::<usize>() > MOST_REMEMBERED_BYTES {
            self.remembered.clear();
        }
        if answer.status.is_success() && answer.headers.contains_key(header::ETAG) {
            self.remembered.insert(url.clone(), answer.clone());
        }
    }

    /// Notes when the next request may be sent. Says whether this one was refused for its rate.
    fn note_limit(&mut self, answer: &Answer) -> bool {
        let now = Moment::now();
        let number =
            |names: &[&str]| names.iter().find_map(|it| answer.header(it)?.parse::<u32>().ok());
        let retry =
            number(&["retry-after"]).map(|seconds| now + Duration::from_secs(seconds.into()));
        let reset = number(&["x-ratelimit-reset", "ratelimit-reset"])
            .filter(|_| number(&REMAINING) == Some(0))
            .map(|seconds| Moment::from_seconds(seconds.into()).max(now + Duration::from_secs(1)));
        let stated = retry.or(reset);
        let is_limited = match answer.status {
            StatusCode::TOO_MANY_REQUESTS => true,
            StatusCode::FORBIDDEN => stated.is_some() || answer.message().contains("rate limit"),
            _ => false,
        };
        let unstated = now + UNSTATED_WAIT * 2_u32.pow(self.unstated_limits.min(6));
        let until = stated.or(is_limited.then_some(unstated));
        self.not_before = until.map_or(now, |until| until.min(now + LONGEST_WAIT));
        self.unstated_limits =
            if is_limited && stated.is_none() { self.unstated_limits + 1 } else { 0 };
        is_limited
    }
}

const REMAINING: [&str; 2] = ["x-ratelimit-remaining", "ratelimit-remaining"];

impl Answer {
    fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(HeaderValue::to_str)?.ok()
    }

    fn json<T: DeserializeOwned>(&self, url: &Url) -> Result<T, Failure> {
        serde_json::from_slice(&self.body).map_err(|_| {
            let url = &url[..url::Position::AfterPath];
            Failure::Other(format!(
                "{url} does not answer as that forge does; check --forge and --forge-api"
            ))
        })
    }

    fn message(&self) -> String {
        let body: Value = serde_json::from_slice(&self.body).unwrap_or_default();
        match ["message", "error_description", "error"].into_iter().find_map(|key| body.get(key)) {
            Some(Value::String(text)) => text.clone(),
            Some(other) => other.to_string(),
            None => "it gives no reason".to_owned(),
        }
    }

    /// A server behind a proxy may call itself by another name. Only the query is taken then.
    fn next_page(&self, current: &Url) -> Option<Url> {
        let links = self.header("link")?.split('<').filter_map(|link| link.split_once('>'));
        let (next, _) = links.into_iter().find(|(_, about)| about.contains("rel=\"next\""))?;
        let next = current.join(next).ok()?;
        let mut own = current.clone();
        own.set_query(next.query());
        Some(if next.origin() == current.origin() { next } else { own })
    }
}

fn hint(status: StatusCode) -> &'static str {
    match status {
        StatusCode::UNAUTHORIZED => {
            "; give a valid token with --forge-token-file or STOWAGE_FORGE_TOKEN"
        }
        StatusCode::FORBIDDEN => {
            "; the token must be allowed to read its own account and pull requests, and to write comments and commit statuses"
        }
        StatusCode::NOT_FOUND => {
            "; check that it exists, that the token may see it, and --forge-api and --project"
        }
        status if status.is_redirection() => "; give the new address with --forge-api",
        _ => "",
    }
}
