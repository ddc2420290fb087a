//! Runs policies, and remembers their answers so that a pass with nothing new starts no process.

use std::cell::RefCell;
use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use crate::diagnostic::{Diagnostic, Redactor};
use crate::policy::{self, Case, Cause, Request, Response};
use crate::repo::Script;
use crate::tools::nickel;

#[derive(Default)]
pub struct Verdicts {
    hasher: RandomState,
    this_pass: RefCell<HashMap<u64, Response>>,
    last_pass: HashMap<u64, Response>,
}

impl Verdicts {
    /// Forgets what the last pass did not ask for.
    pub fn begin_pass(&mut self) {
        self.last_pass = self.this_pass.take();
    }

    pub fn judge(
        &self,
        policies: &[Script],
        cases: &[Case],
        redactor: &Redactor,
    ) -> Vec<Vec<Diagnostic>> {
        policy::judge(policies, cases, &|request| {
            // A rule can quote an object that shares a value with a Secret.
            let mut response = self.respond(request);
            match &mut response {
                Ok(answer) => (answer.messages.iter_mut())
                    .flat_map(|it| it.deny.iter_mut().chain(&mut it.warn))
                    .for_each(|message| *message = redactor.text(message)),
                Err(failure) => failure.problem.message = redactor.text(&failure.problem.message),
            }
            response
        })
    }

    pub fn try_examples(&self, policy: &Script) -> Vec<Diagnostic> {
        policy::try_examples(policy, &|request| self.respond(request))
    }

    fn respond(&self, request: &Request) -> Response {
        let key = self.hasher.hash_one((&request.policy, &request.subjects));
        let known = self.this_pass.borrow().get(&key).or_else(|| self.last_pass.get(&key)).cloned();
        let response = known.unwrap_or_else(|| nickel::policy::evaluate(request));
        if !response.as_ref().is_err_and(|failure| failure.cause == Cause::Machine) {
            self.this_pass.borrow_mut().insert(key, response.clone());
        }
        response
    }
}
