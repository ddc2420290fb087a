//! Stand-ins for GitHub and GitLab, with the paths, fields, limits and errors that their
//! documentation gives. They have the pull requests of `o/r`, and pages of two items.

use std::collections::VecDeque;
use std::net::TcpListener;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use axum::Router;
use axum::http::{HeaderMap, Method, Response, Uri};
use serde_json::{Value, json};

pub const TOKEN: &str = "canary-token";
const PAGE: usize = 2;

pub struct MockForge {
    pub api: String,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
pub struct State {
    is_gitlab: bool,
    api: String,
    /// The head of each, numbered from 1.
    pub pulls: Vec<String>,
    /// Each has `id`, `pull`, `author` and `body`.
    pub comments: Vec<Value>,
    pub statuses: Vec<Value>,
    /// Each is spent on the next request that it matches.
    pub faults: VecDeque<Fault>,
    pub requests: Vec<Logged>,
}

pub struct Fault {
    /// Such as "POST /comments": the method, and how the path ends.
    pub request: &'static str,
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    /// Whether the request takes effect although its answer is this.
    pub is_carried_out: bool,
}

pub struct Logged {
    pub time: Instant,
    /// The method and the path, with its query.
    pub request: String,
    pub status: u16,
}

type Answer = (u16, Vec<(&'static str, String)>, Value);

impl MockForge {
    pub fn start(kind: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let is_gitlab = kind == "gitlab";
        let api =
            format!("http://{}/api/v{}", listener.local_addr().unwrap(), 3 + u8::from(is_gitlab));
        let state = Arc::new(Mutex::new(State { is_gitlab, api: api.clone(), ..State::default() }));
        let shared = Arc::clone(&state);
        let routes = Router::new().fallback(
            async move |method: Method, uri: Uri, headers: HeaderMap, body: String| {
                shared.lock().unwrap().respond(&method, &uri, &headers, &body)
            },
        );
        std::thread::spawn(move || {
            let runtime =
                tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            runtime.block_on(async {
                axum::serve(tokio::net::TcpListener::from_std(listener).unwrap(), routes).await
            })
        });
        Self { api, state }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

impl State {
    pub fn add_comment(&mut self, pull: usize, author: &str, body: &str) {
        let id = 100 + self.comments.len();
        self.comments.push(json!({"id": id, "pull": pull, "author": author, "body": body}));
    }

    fn respond(
        &mut self,
        method: &Method,
        uri: &Uri,
        headers: &HeaderMap,
        body: &str,
    ) -> Response<String> {
        let matches = |fault: &Fault| {
            fault
                .request
                .split_once(' ')
                .is_some_and(|(verb, end)| method == verb && uri.path().ends_with(end))
        };
        let fault =
            self.faults.iter().position(matches).and_then(|index| self.faults.remove(index));
        let header = |name| headers.get(name).and_then(|it| it.to_str().ok()).unwrap_or_default();
        let mut answer = (401, Vec::new(), json!({"message": "Bad credentials"}));
        let is_known = header("authorization") == format!("Bearer {TOKEN}")
            && !header("user-agent").is_empty();
        if is_known && fault.as_ref().is_none_or(|fault| fault.is_carried_out) {
            let body = serde_json::from_str(body)
                .ok()
                .filter(|_| header("content-type") == "application/json");
            answer = self.route(method.as_str(), uri, &body.unwrap_or_default());
        }
        let (mut status, mut extra, content) =
            fault.map_or(answer, |it| (it.status, it.headers, json!({"message": "Not now"})));
        if method == "GET" && status == 200 {
            let tag = format!(
                "W/\"{}\"",
                stowage::fleet::digest(format!("{content}{extra:?}").as_bytes())
            );
            status = if header("if-none-match") == tag { 304 } else { status };
            extra.push(("etag", tag));
        }
        self.requests.push(Logged {
            time: Instant::now(),
            request: format!("{method} {uri}"),
            status,
        });
        let response = extra
            .into_iter()
            .fold(Response::builder().status(status), |it, (name, value)| it.header(name, value));
        response.body(if status == 304 { String::new() } else { content.to_string() }).unwrap()
    }

    fn route(&mut self, method: &str, uri: &Uri, body: &Value) -> Answer {
        let path: Vec<&str> = uri.path().split('/').skip(2).collect();
        let query = uri.query().unwrap_or_default();
        let plain = |status, content| (status, Vec::new(), content);
        match (self.is_gitlab, method, &path[..]) {
            // As for the token of a workflow.
            (false, "GET", ["v3", "user"]) => {
                plain(403, json!({"message": "Resource not accessible by integration"}))
            }
            (false, "POST", ["graphql"]) => {
                plain(200, json!({"data": {"viewer": {"login": self.login()}}}))
            }
            (true, "GET", ["v4", "user"]) => plain(200, json!({"id": 7, "username": self.login()})),
            (false, "GET", ["v3", "repos", "o", "r", "pulls"])
                if query.contains("state=open&base=main") =>
            {
                self.page(uri, self.all_pulls())
            }
            (true, "GET", ["v4", "projects", "o%2Fr", "merge_requests"])
                if query.contains("state=opened&target_branch=main") =>
            {
                self.page(uri, self.all_pulls())
            }
            (false, "GET", ["v3", "repos", "o", "r", "pulls", number])
            | (true, "GET", ["v4", "projects", "o%2Fr", "merge_requests", number]) => {
                plain(200, self.pull(number.parse().unwrap()))
            }
            (false, _, ["v3", "repos", "o", "r", "issues", number, "comments"])
            | (true, _, ["v4", "projects", "o%2Fr", "merge_requests", number, "notes"]) => {
                let pull: usize = number.parse().unwrap();
                if method == "GET" {
                    let own = self.comments.iter().filter(|it| it["pull"] == pull);
                    return self.page(uri, own.map(|it| self.comment(it)).collect());
                }
                self.too_long(body).unwrap_or_else(|| {
                    self.add_comment(pull, self.login(), body["body"].as_str().unwrap());
                    plain(201, self.comment(self.comments.last().unwrap()))
                })
            }
            (false, "PATCH", ["v3", "repos", "o", "r", "issues", "comments", id])
            | (true, "PUT", ["v4", "projects", "o%2Fr", "merge_requests", _, "notes", id]) => {
                self.too_long(body).unwrap_or_else(|| {
                    let index = id.parse::<usize>().unwrap() - 100;
                    self.comments[index]["body"] = body["body"].clone();
                    plain(200, self.comment(&self.comments[index]))
                })
            }
            (false, "POST", ["v3", "repos", "o", "r", "statuses", commit]) => {
                self.add_status("o/r", commit, body, ["failure", "context"])
            }
            (true, "POST", ["v4", "projects", project, "statuses", commit]) => {
                self.add_status(project, commit, body, ["failed", "name"])
            }
            _ => plain(404, json!({"message": "Not Found"})),
        }
    }

    fn login(&self) -> &'static str {
        if self.is_gitlab { "project_1_bot" } else { "github-actions[bot]" }
    }

    fn all_pulls(&self) -> Vec<Value> {
        (1..=self.pulls.len()).rev().map(|number| self.pull(number)).collect()
    }

    /// On GitLab, the second is from a fork.
    fn pull(&self, number: usize) -> Value {
        let (head, title) = (&self.pulls[number - 1], "<img src=x> Change");
        let url = format!("https://forge.example.com/o/r/{number}");
        match self.is_gitlab {
            true => json!({
                "id": 900 + number, "iid": number, "title": title, "state": "opened", "web_url": url, "sha": head,
                "author": {"id": 1, "username": "contributor"}, "target_branch": "main", "source_branch": "change",
                "target_project_id": 1, "source_project_id": if number == 2 { 2 } else { 1 },
            }),
            false => json!({
                "id": 900 + number, "number": number, "title": title, "state": "open", "html_url": url,
                "user": {"id": 1, "login": "contributor"},
                "base": {"ref": "main", "sha": "0".repeat(40)}, "head": {"ref": "change", "sha": head, "repo": null},
            }),
        }
    }

    fn comment(&self, stored: &Value) -> Value {
        let (id, body, author) = (&stored["id"], &stored["body"], &stored["author"]);
        match self.is_gitlab {
            true => {
                json!({"id": id, "body": body, "system": false, "author": {"username": author}})
            }
            false => json!({"id": id, "body": body, "user": {"login": author}}),
        }
    }

    fn too_long(&self, body: &Value) -> Option<Answer> {
        let limit = if self.is_gitlab { 1_000_000 } else { 65_536 };
        let refusal =
            json!({"message": format!("Body is too long (maximum is {limit} characters)")});
        (body["body"].as_str()?.chars().count() > limit).then_some((422, Vec::new(), refusal))
    }

    fn add_status(
        &mut self,
        project: &str,
        commit: &str,
        body: &Value,
        [failed, name]: [&str; 2],
    ) -> Answer {
        let longest = if self.is_gitlab { 255 } else { 140 };
        if !["success", failed].contains(&body["state"].as_str().unwrap())
            || body["description"].as_str().unwrap().chars().count() > longest
        {
            return (422, Vec::new(), json!({"message": "Validation Failed"}));
        }
        self.statuses.push(json!({"project": project, "commit": commit, "state": body["state"], "name": body[name], "link": body["target_url"]}));
        (201, Vec::new(), body.clone())
    }

    fn page(&self, uri: &Uri, items: Vec<Value>) -> Answer {
        let query = uri.query().unwrap_or_default();
        let (rest, page) = query
            .split_once("&page=")
            .map_or((query, 1), |(rest, page)| (rest, page.parse().unwrap()));
        let link = |page, relation| {
            format!(
                "<{}{}?{rest}&page={page}>; rel=\"{relation}\"",
                self.api.split("/api").next().unwrap(),
                uri.path()
            )
        };
        let next = (page * PAGE < items.len())
            .then(|| ("link", format!("{}, {}", link(1, "first"), link(page + 1, "next"))));
        (
            200,
            next.into_iter().collect(),
            items.into_iter().skip((page - 1) * PAGE).take(PAGE).collect(),
        )
    }
}
