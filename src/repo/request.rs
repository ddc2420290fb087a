//! What rendering needs from outside, and the answers that it has been given so far.
//!
//! Rendering stays pure: a request without an answer is noted and fails, and whoever renders
//! fulfils the open ones and renders again.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Build, ChartFiles, Script};
use crate::diagnostic::Diagnostic;
use crate::fleet::{Fingerprint, Object};

pub type Answer = Result<Value, Diagnostic>;

#[derive(Clone)]
pub enum Request {
    Job(Job),
    Question(Question),
}

/// Work for another program.
#[derive(Clone, Serialize, Deserialize)]
pub enum Job {
    /// Gives the YAML that it builds.
    Kustomize(Build),
    /// Gives a list of documents, or null if the file is something else.
    Evaluate(Arc<Script>),
    /// Gives what a definition makes of each of these calls.
    Call(Arc<Script>, Vec<Value>),
    /// Gives the chart's files.
    Pull(Pull),
    /// Gives the YAML of two runs, which differ where the chart draws random values.
    Template(Template),
}

/// Of the cluster. Without one, the answer is null.
#[derive(Clone)]
pub enum Question {
    /// Gives a list of objects.
    Read(Query),
    /// Gives `{version, apis}`.
    Capabilities,
    /// Gives the Secret in plain.
    Decrypt(Object),
    /// How far the workflow of this version of an Application has come.
    Progress(Fingerprint),
    /// Which hooks are due for this version of the release of this name.
    Release(String, Fingerprint),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pull {
    /// A chart repository, the folder of an OCI registry, or the folder of an archive.
    pub source: String,
    /// With `@sha256:…` in a registry; the file's name for an archive.
    pub chart: String,
    /// One version or a range; without it, the newest.
    pub version: Option<String>,
    pub is_plain_http: bool,
    /// A user and a password.
    pub login: Option<(String, String)>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Template {
    pub files: ChartFiles,
    pub release: String,
    pub namespace: String,
    pub values: Value,
    pub capabilities: Value,
    pub includes_crds: bool,
    pub checks_schema: bool,
    /// Whether the runs must be a second apart, to show where the chart tells the time.
    pub tells_time: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct Query {
    pub cluster: Option<String>,
    pub group: Option<String>,
    /// A kind, or a resource as `kubectl` takes it.
    pub kind: String,
    pub api_version: Option<String>,
    pub namespace: String,
    pub name: Option<String>,
    pub labels: BTreeMap<String, String>,
}

impl Pull {
    /// Whether it always gives the same chart.
    pub fn is_pinned(&self) -> bool {
        let is_exact = |version: &String| {
            let numbers =
                version.trim_start_matches('v').split(['-', '+']).next().unwrap_or_default();
            !version.contains(' ')
                && numbers.split('.').filter(|it| it.parse::<u64>().is_ok()).count() == 3
        };
        self.chart.contains('@')
            || self.chart.ends_with("gz")
            || self.version.as_ref().is_some_and(is_exact)
    }
}

impl Query {
    pub fn named(api_version: &str, kind: &str, namespace: &str, name: &str) -> Self {
        Self {
            cluster: None,
            group: Some(api_version.split_once('/').unwrap_or_default().0.to_owned()),
            kind: kind.to_owned(),
            api_version: Some(api_version.to_owned()),
            namespace: namespace.to_owned(),
            name: Some(name.to_owned()),
            labels: BTreeMap::new(),
        }
    }
}

impl Request {
    fn key(&self) -> Fingerprint {
        match self {
            Self::Job(job) => Fingerprint::of(job),
            Self::Question(Question::Read(query)) => Fingerprint::of(query),
            Self::Question(Question::Capabilities) => Fingerprint::of(&"capabilities"),
            Self::Question(Question::Decrypt(secret)) => Fingerprint::of(&("decrypt", secret)),
            Self::Question(Question::Progress(version)) => *version,
            Self::Question(Question::Release(name, version)) => version.and(Fingerprint::of(name)),
        }
    }
}

#[derive(Default)]
pub struct Answers {
    pub known: BTreeMap<Fingerprint, Answer>,
    asked: RefCell<Vec<Fingerprint>>,
    open: RefCell<BTreeMap<Fingerprint, Request>>,
}

impl Answers {
    pub fn run(&self, job: Job) -> Result<&Value, Diagnostic> {
        self.answer(Request::Job(job))
    }

    pub fn ask(&self, question: Question) -> Result<&Value, Diagnostic> {
        self.answer(Request::Question(question))
    }

    fn answer(&self, request: Request) -> Result<&Value, Diagnostic> {
        let key = request.key();
        self.asked.borrow_mut().push(key);
        let Some(answer) = self.known.get(&key) else {
            self.open.borrow_mut().insert(key, request);
            return Err(Diagnostic::error("this has not been worked out"));
        };
        answer.as_ref().map_err(Clone::clone)
    }

    /// It grows with each request, answered or not.
    pub fn count(&self) -> usize {
        self.asked.borrow().len()
    }

    /// All that has been asked since the last time, and what of that is open.
    pub fn take(&mut self) -> (BTreeSet<Fingerprint>, BTreeMap<Fingerprint, Request>) {
        (self.asked.take().into_iter().collect(), self.open.take())
    }
}
