//! Keeps the previews of a reconciler's open pull requests up to date, one at a time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::{Preview, Setting, post, preview_pull};
use crate::ampl::MetricValues;
use crate::fleet::{InstanceName, digest};
use crate::forge::{Forge, Pull, PullNumber};
use crate::git::Source;
use crate::reconcile::{Feeds, Record, Substance, Task};

const MOST_PULLS: usize = 100;
/// How often a change in the cluster alone is worth new previews.
const REFRESH: Duration = Duration::from_mins(5);
const FIRST_RETRY: Duration = Duration::from_secs(10);
/// Webhooks come in bursts.
const SETTLING: Duration = Duration::from_millis(500);

pub type OpenPreviews = BTreeMap<PullNumber, OpenPreview>;

#[derive(Clone)]
pub struct OpenPreview {
    pub pull: Pull,
    pub preview: Arc<Preview>,
}

pub struct Follower {
    pub forge: Forge,
    pub source: Arc<Source>,
    pub name: InstanceName,
    /// The branch that the reconciler deploys.
    pub branch: String,
    pub path: String,
    pub time_limit: Duration,
    pub feeds: Arc<Feeds>,
    pub previews: watch::Sender<OpenPreviews>,
}

/// What was last done for one pull request.
struct Attempt {
    /// Its head and base, and a digest of the cluster's state.
    commits: String,
    cluster: Substance,
    /// Whether the cluster had the base by then.
    was_caught_up: bool,
    time: Instant,
    /// The digest of what the forge shows.
    posted: Option<String>,
    failure: Option<(String, Duration)>,
}

impl Follower {
    pub async fn run(&mut self, interval: Duration) {
        let (mut revisions, mut records) =
            (self.feeds.revision.subscribe(), self.feeds.record.subscribe());
        self.previews.send_replace(OpenPreviews::new());
        let (mut attempts, mut retry) = (BTreeMap::new(), FIRST_RETRY);
        while records.wait_for(Option::is_some).await.is_ok() {
            revisions.mark_unchanged();
            let outcome = self.round(&mut attempts).await;
            self.feeds.report(Task::Preview, &outcome);
            let pause = if outcome.is_ok() { interval } else { interval.min(retry) };
            retry = if outcome.is_ok() { FIRST_RETRY } else { pause.saturating_mul(2) };
            let is_behind = attempts.values().any(|it| !it.was_caught_up);
            let has_caught_up = async {
                _ = records
                    .wait_for(|it| it.as_ref().is_some_and(|it| self.is_caught_up(it)))
                    .await;
            };
            tokio::select! {
                () = sleep(pause) => {}
                () = self.feeds.pulls_changed.notified() => {}
                _ = revisions.changed() => {}
                () = has_caught_up, if is_behind && outcome.is_ok() => {}
            }
            sleep(SETTLING).await;
        }
    }

    /// A pass reads the cluster before it writes, so only one that changed nothing has seen its result.
    fn is_caught_up(&self, record: &Record) -> bool {
        record.status.revision == *self.feeds.revision.borrow() && record.plan.changes.is_empty()
    }

    async fn round(&mut self, attempts: &mut BTreeMap<PullNumber, Attempt>) -> Result<()> {
        let mut pulls = self.forge.open_pulls(&self.branch).await?;
        let left_out = pulls.split_off(pulls.len().min(MOST_PULLS)).len();
        let open: BTreeMap<_, _> = pulls.iter().map(|pull| (pull.number, pull)).collect();
        attempts.retain(|number, _| open.contains_key(number));
        self.previews.send_modify(|previews| {
            previews.retain(|number, shown| {
                open.get(number).map(|it| shown.pull = (*it).clone()).is_some()
            });
        });

        let record = self.feeds.record.borrow().clone().context("there has been no pass yet")?;
        let base = self.feeds.revision.borrow().clone().context("nothing has been fetched yet")?;
        let (cluster, is_caught_up) = (record.substance(), self.is_caught_up(&record));
        let mut setting = None;
        for pull in &pulls {
            let commits = format!("{} {base}", pull.head);
            let earlier = attempts.get(&pull.number);
            if earlier.is_some_and(|it| !it.is_due(&commits, cluster, is_caught_up)) {
                continue;
            }
            let setting = setting.get_or_insert_with(|| {
                Arc::new(Setting {
                    git_dir: self.source.git_dir().to_owned(),
                    path: self.path.clone(),
                    base: base.clone(),
                    recording: Some(record.recording()),
                    given: MetricValues::new(),
                    time_limit: self.time_limit,
                })
            });
            let mut posted = earlier.and_then(|it| it.posted.clone());
            let pause = earlier
                .and_then(|it| it.failure.as_ref())
                .map_or(FIRST_RETRY, |(_, it)| (*it * 2).min(REFRESH));
            let outcome = self.renew(setting, pull, &mut posted).await;
            let failure = outcome.err().map(|error| (format!("{error:#}"), pause));
            let time = Instant::now();
            attempts.insert(
                pull.number,
                Attempt { commits, cluster, was_caught_up: is_caught_up, time, posted, failure },
            );
        }
        if let Some((number, (why, _))) =
            attempts.iter().find_map(|(number, it)| Some((number, it.failure.as_ref()?)))
        {
            anyhow::bail!("number {number}: {why}");
        }
        anyhow::ensure!(left_out == 0, "the oldest {left_out} are over the limit of {MOST_PULLS}");
        Ok(())
    }

    async fn renew(
        &mut self,
        setting: &Arc<Setting>,
        pull: &Pull,
        posted: &mut Option<String>,
    ) -> Result<()> {
        let preview = Arc::new(preview_pull(&self.source, setting, pull).await?);
        let shown = OpenPreview { pull: pull.clone(), preview: Arc::clone(&preview) };
        self.previews.send_modify(|previews| _ = previews.insert(pull.number, shown));
        // The age of the snapshot alone is not worth an edit.
        let mut said =
            json!([preview.head, preview.base, preview.summary, preview.conflicts, preview.effect]);
        crate::fleet::json::remove(&mut said[4], &["maps"]);
        let said = digest(said.to_string().as_bytes());
        if posted.as_ref() != Some(&said)
            && post(&mut self.forge, pull, &self.name, &preview).await?
        {
            tracing::info!(pull = %pull.number, commit = %pull.head.short(), "previewed: {}", preview.summary);
            *posted = Some(said);
        }
        Ok(())
    }
}

impl Attempt {
    fn is_due(&self, commits: &str, cluster: Substance, is_caught_up: bool) -> bool {
        self.commits != commits
            || is_caught_up && !self.was_caught_up
            || self.cluster != cluster && self.time.elapsed() >= REFRESH
            || self.failure.as_ref().is_some_and(|(_, pause)| self.time.elapsed() >= *pause)
    }
}
