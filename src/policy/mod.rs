//! Verdicts of the repository's Nickel rules on the objects that would be applied.
//!
//! Evaluation is passed in, since it runs in a child process. This module decides what is asked,
//! and which application each answer, or each failure, belongs to.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::diagnostic::{Diagnostic, Position, hide_secret_values};
use crate::fleet::{Object, json, pod_template_path};
use crate::repo::{Manifest, TextFile};

/// Asks for `deny` of one policy, applied to each subject.
#[derive(Debug, Serialize, Deserialize)]
pub struct Request {
    pub policy: TextFile,
    pub subjects: Vec<Value>,
}

/// The messages for each subject, in the request's order.
pub type Response = Result<Vec<Vec<String>>, Failure>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    pub problem: Diagnostic,
    pub cause: Cause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    /// A mistake in the policy, which may show only for some objects.
    Rule,
    /// Out of time or memory. Looking for the object at fault would cost that many times over.
    Limit,
    /// The evaluator could not be started, which says nothing about the policy.
    Machine,
}

/// The problems of each application, given as its manifests. A rule that cannot be evaluated for
/// an application refuses it, as a broken lock keeps a door shut.
pub fn judge(
    policies: &[TextFile],
    applications: &[Vec<&Manifest>],
    evaluate: &impl Fn(&Request) -> Response,
) -> Vec<Vec<Diagnostic>> {
    let mut problems = vec![Vec::new(); applications.len()];
    for policy in policies {
        let mut court = Court { policy, evaluate, loads: false };
        for (all, found) in problems.iter_mut().zip(court.hear(applications)) {
            all.extend(found);
        }
    }
    problems
}

struct Court<'a, E> {
    policy: &'a TextFile,
    evaluate: &'a E,
    /// Known to work when given no object, so that a failure must come from one.
    loads: bool,
}

impl<E: Fn(&Request) -> Response> Court<'_, E> {
    fn hear(&mut self, applications: &[Vec<&Manifest>]) -> Vec<Vec<Diagnostic>> {
        match self.ask(applications) {
            Ok(messages) => {
                let mut messages = messages.into_iter();
                let refusals = |manifests: &Vec<&Manifest>| {
                    let pairs = manifests.iter().zip(messages.by_ref());
                    pairs
                        .flat_map(|(manifest, found)| {
                            found.into_iter().map(|message| self.refusal(manifest, &message))
                        })
                        .collect()
                };
                applications.iter().map(refusals).collect()
            }
            Err(failure)
                if applications.len() > 1 && failure.cause == Cause::Rule && self.loads() =>
            {
                let (left, right) = applications.split_at(applications.len() / 2);
                [self.hear(left), self.hear(right)].concat()
            }
            Err(Failure { mut problem, .. }) => {
                problem.position.get_or_insert_with(|| Position::start_of(&self.policy.path));
                vec![vec![problem]; applications.len()]
            }
        }
    }

    fn loads(&mut self) -> bool {
        self.loads = self.loads || self.ask(&[]).is_ok();
        self.loads
    }

    fn ask(&self, applications: &[Vec<&Manifest>]) -> Response {
        let subjects = applications.iter().flatten().map(|manifest| subject(&manifest.object));
        (self.evaluate)(&Request { policy: self.policy.clone(), subjects: subjects.collect() })
    }

    fn refusal(&self, manifest: &Manifest, message: &str) -> Diagnostic {
        Diagnostic::error(format!("{} is refused: {message}", manifest.object.key()))
            .at(&manifest.position)
            .hint(format!("the rule is in {}", self.policy.path))
    }
}

/// What a rule is given: the object, and its pod and containers wherever its kind keeps them.
fn subject(object: &Object) -> Value {
    // A rule that never sees a secret value cannot put one into its message, however encoded.
    let mut shown = hide_secret_values(&object.0);
    // An empty key in YAML is a null, which Kubernetes takes as absent. So must the rules.
    json::drop_nulls(&mut shown);
    let template = pod_template_path(&object.kind()).unwrap_or(&["spec", "template"]);
    let pod = json::at(&shown, template)["spec"].as_object().cloned().unwrap_or_default();
    let lists = ["initContainers", "containers"].into_iter().filter_map(|list| pod.get(list));
    let containers: Vec<&Value> = lists.flat_map(json::items).collect();
    json!({"object": shown, "pod": pod, "containers": containers})
}
