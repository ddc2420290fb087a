//! When passes run: on a new commit, on a change to an owned object, and at every interval.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout};

use super::contest::Contests;
use super::feeds::{Feeds, Task};
use super::publish::ForeignBranch;
use super::{ApplicationStatus, Publisher, Reconciler, Record, State, StatusReport};
use crate::diagnostic::{Diagnostic, printable};
use crate::fleet::RevisionId;
use crate::git::Source;

/// A rollout is a burst of events, which one pass can take in together.
const SETTLING: Duration = Duration::from_millis(200);
const CONTESTED_REST: Duration = Duration::from_secs(15);
const FIRST_RETRY: Duration = Duration::from_secs(1);

pub struct Once {
    pub wait_for_health: bool,
    pub timeout: Duration,
}

impl Reconciler {
    /// Passes until every application is applied or held. Also says whether that was reached, with
    /// health if asked for, and the status branch was this reconciler's to write.
    pub async fn once(
        &mut self,
        publisher: &Publisher,
        once: &Once,
        feeds: &Feeds,
    ) -> Result<(StatusReport, bool)> {
        let started = Instant::now();
        // No later pass would catch up with a slow sensor.
        self.scaling.patience = once.timeout;
        let revision = self.source.resolve(&self.settings.reference)?;
        let is_open = |application: &&ApplicationStatus| match application.state {
            State::Waiting => true,
            State::Applied => once.wait_for_health && !application.healthy,
            _ => false,
        };
        let record = loop {
            let record = Arc::new(self.pass(&revision).await?);
            feeds.record.send_replace(Some(Arc::clone(&record)));
            let mut open = record.status.applications.iter().filter(is_open);
            let may_progress = record.is_moving
                || open
                    .any(|application| !application.unhealthy.iter().any(|object| object.failed));
            // What a pass has just changed shows in pods and costs only on the next.
            let is_unobserved = once.wait_for_health && !record.plan.changes.is_empty();
            if !may_progress && !is_unobserved {
                break record;
            }
            if started.elapsed() >= once.timeout {
                tracing::error!(
                    "gave up waiting after {}",
                    humantime::format_duration(once.timeout)
                );
                break record;
            }
            let _ = timeout(FIRST_RETRY, self.watches.changed()).await;
            sleep(SETTLING).await;
        };
        log_news(None, &record.status);
        let owns_branch =
            !publish(publisher, &record, feeds).is_err_and(|error| error.is::<ForeignBranch>());
        let is_done = !record.status.applications.iter().any(|application| is_open(&application));
        Ok((record.status.clone(), is_done && owns_branch))
    }

    /// Returns only if the repository cannot be watched at all. Fetching and publishing run beside
    /// the passes, so that a slow forge never delays a correction.
    pub async fn forever(
        &mut self,
        publisher: Publisher,
        interval: Duration,
        feeds: Arc<Feeds>,
    ) -> Result<()> {
        let prompted = Arc::clone(&feeds);
        let _watcher = self.source.watch(move || prompted.refs_moved.notify_one())?;
        let mut beside = tokio::task::JoinSet::new();
        let (source, reference) = (Arc::clone(&self.source), self.settings.reference.clone());
        beside.spawn(follow(source, reference, interval, Arc::clone(&feeds)));
        beside.spawn(keep_publishing(Arc::new(publisher), interval, Arc::clone(&feeds)));
        self.keep_passing(interval, &feeds).await
    }

    async fn keep_passing(&mut self, interval: Duration, feeds: &Feeds) -> Result<()> {
        let mut revisions = feeds.revision.subscribe();
        let mut retry = FIRST_RETRY;
        let mut contests = Contests::default();
        let mut reported: Option<Arc<Record>> = None;
        loop {
            let Some(revision) = revisions.borrow_and_update().clone() else {
                revisions.changed().await?;
                continue;
            };
            let started = Instant::now();
            let mut is_contested = false;
            let outcome = self.pass(&revision).await.map(Arc::new);
            feeds.report(Task::Pass, &outcome);
            let wants_retry = match outcome {
                Ok(record) => {
                    log_news(reported.as_ref().map(|record| &record.status), &record.status);
                    is_contested = contests.note(&record.plan);
                    feeds.record.send_replace(Some(Arc::clone(&record)));
                    let Record { status, is_moving, .. } = &**reported.insert(record);
                    *is_moving
                        || status
                            .applications
                            .iter()
                            .any(|application| application.state == State::Failed)
                        || status.retained.iter().any(|object| object.failed)
                }
                Err(_) => true,
            };
            tracing::debug!(took = ?started.elapsed(), "pass ended");
            let pause = if wants_retry { retry.min(interval) } else { interval };
            retry = if wants_retry { pause.saturating_mul(2) } else { FIRST_RETRY };
            // Resting as long as the pass took keeps a busy cluster from costing a whole core.
            let rest = started.elapsed().max(if is_contested { CONTESTED_REST } else { SETTLING });
            tokio::select! {
                changed = revisions.changed() => changed?,
                () = async { self.watches.changed().await; sleep(rest).await } => {}
                () = async { sleep(started.elapsed()).await; self.metrics_changed(&revision).await } => {}
                () = sleep(pause) => {}
            }
        }
    }
}

/// Announces each commit that the ref moves to. While fetching fails, the last one stands.
async fn follow(source: Arc<Source>, reference: String, interval: Duration, feeds: Arc<Feeds>) {
    loop {
        let (source, reference) = (Arc::clone(&source), reference.clone());
        let fetched = spawn_blocking(move || source.resolve(&reference))
            .await
            .unwrap_or_else(|error| Err(error.into()));
        feeds.report(Task::Fetch, &fetched);
        let is_new = |revision: &RevisionId| feeds.revision.borrow().as_ref() != Some(revision);
        if let Some(revision) = fetched.ok().filter(is_new) {
            tracing::info!(commit = %revision.short(), "fetched");
            feeds.revision.send_replace(Some(revision));
        }
        let _ = timeout(interval, feeds.refs_moved.notified()).await;
    }
}

/// Publishes the newest record. One with no news is held against the branch once per interval.
async fn keep_publishing(publisher: Arc<Publisher>, interval: Duration, feeds: Arc<Feeds>) {
    let mut last: Option<(Instant, _)> = None;
    let mut records = feeds.record.subscribe();
    records.mark_changed();
    while records.changed().await.is_ok() {
        let Some(record) = records.borrow_and_update().clone() else { continue };
        let substance = (record.substance(), record.journal.end());
        if last
            .as_ref()
            .is_none_or(|(when, known)| *known != substance || when.elapsed() >= interval)
        {
            last = Some((Instant::now(), substance));
            let (publisher, feeds) = (Arc::clone(&publisher), Arc::clone(&feeds));
            let _ = spawn_blocking(move || publish(&publisher, &record, &feeds)).await;
        }
    }
}

fn publish(publisher: &Publisher, record: &Record, feeds: &Feeds) -> Result<()> {
    let outcome = publisher.publish(record);
    feeds.report(Task::Publish, &outcome);
    feeds.history.send_replace(publisher.history(record).into());
    outcome
}

/// Logs what differs from the pass before, so that a standing problem is said once.
fn log_news(before: Option<&StatusReport>, now: &StatusReport) {
    let mut known: BTreeSet<&Diagnostic> =
        before.into_iter().flat_map(StatusReport::all_problems).collect();
    for problem in now.all_problems().filter(|problem| known.insert(problem)) {
        let hint = problem.hint.as_deref();
        if problem.is_error() {
            tracing::error!(hint, "{}", problem.headline())
        } else {
            tracing::warn!(hint, "{}", problem.headline())
        }
    }
    let known: BTreeSet<_> = before
        .into_iter()
        .flat_map(|status| &status.retained)
        .map(|kept| (&kept.object, &kept.reason))
        .collect();
    for kept in now.retained.iter().filter(|kept| !known.contains(&(&kept.object, &kept.reason))) {
        tracing::warn!("kept {}: {}", kept.object, printable(&kept.reason));
    }
    if before.is_none_or(|before| before.node_choice_reason != now.node_choice_reason) {
        tracing::info!("{}", now.describe_cost());
    }
    if before
        .is_none_or(|before| before.summary() != now.summary() || before.revision != now.revision)
    {
        tracing::info!(commit = %now.revision.as_ref().map_or("", RevisionId::short), "{}", now.summary());
    }
}
