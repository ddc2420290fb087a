//! Does what rendering asks of other programs, each job in a worker of its own.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::program::{LARGEST_OUTPUT, MEMORY_GIB, SECONDS};
use super::worker::{self, Limits, TimeLimit, WorkerError};
use super::{helm, kustomize, nickel};
use crate::diagnostic::Diagnostic;
use crate::fleet::Fingerprint;
use crate::repo::{Answer, Job};

/// The hidden subcommand under which the binary calls `serve`.
pub const SUBCOMMAND: &str = "do-job";

const MOST_AT_ONCE: usize = 4;

pub struct Done {
    pub key: Fingerprint,
    pub answer: Answer,
    pub took: Duration,
    /// Whether it failed for lack of a worker, which says nothing about the job.
    pub is_mishap: bool,
}

/// All calls of one definition share a worker, which takes longer to start than they do.
pub fn perform(jobs: Vec<(Fingerprint, Job)>) -> Vec<Done> {
    let (mut batches, mut calls) = (Vec::new(), BTreeMap::new());
    for (key, job) in jobs {
        match job {
            Job::Call(script, own) => {
                let batch = || (Arc::clone(&script), Vec::new(), Vec::new());
                let (_, keys, all) = calls.entry(Arc::as_ptr(&script)).or_insert_with(batch);
                keys.push(key);
                all.extend(own);
            }
            job => batches.push((vec![key], job)),
        }
    }
    batches.extend(calls.into_values().map(|(script, keys, all)| (keys, Job::Call(script, all))));
    let workers = std::thread::available_parallelism().map_or(1, usize::from);
    let workers = workers.min(MOST_AT_ONCE).min(batches.len());
    let queue = Mutex::new(batches);
    let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).pop();
    let work =
        || std::iter::from_fn(next).flat_map(|(keys, job)| call(keys, &job)).collect::<Vec<_>>();
    std::thread::scope(|scope| {
        let spawn = |_| std::thread::Builder::new().spawn_scoped(scope, work).ok();
        let others: Vec<_> = (1..workers).filter_map(spawn).collect();
        let own = work();
        others.into_iter().flat_map(|it| it.join().unwrap_or_default()).chain(own).collect()
    })
}

fn call(keys: Vec<Fingerprint>, job: &Job) -> Vec<Done> {
    let started = Instant::now();
    let outcome: Result<Vec<Answer>, _> = worker::call(SUBCOMMAND, job, 3 * LARGEST_OUTPUT);
    let is_mishap = matches!(outcome, Err(WorkerError::Io(_)));
    let answers = outcome.unwrap_or_else(|why| {
        let problem = match (job, &why) {
            (Job::Evaluate(_) | Job::Call(..), WorkerError::Exhausted) => {
                nickel::exhausted("Nickel gave no value")
            }
            _ => Diagnostic::error(format!("this cannot be built: {why}")),
        };
        vec![Err(problem); keys.len()]
    });
    let took = started.elapsed();
    keys.into_iter()
        .zip(answers)
        .map(|(key, answer)| Done { key, answer, took, is_mishap })
        .collect()
}

pub fn serve() -> std::io::Result<()> {
    let limits = |job: &Job, bytes| match job {
        Job::Evaluate(_) | Job::Call(..) => nickel::limits(bytes),
        _ => Limits {
            time: TimeLimit::Processor(Duration::from_secs(SECONDS)),
            memory_gib: MEMORY_GIB,
        },
    };
    worker::serve(limits, |job: Job| match job {
        Job::Kustomize(build) => vec![kustomize::build(&build)],
        Job::Evaluate(script) => vec![nickel::documents(&script)],
        Job::Call(script, calls) => nickel::call(&script, &calls),
        Job::Pull(pull) => vec![helm::pull(&pull)],
        Job::Template(input) => vec![helm::template(&input)],
    })
}
