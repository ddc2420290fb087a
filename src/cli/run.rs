//! `run`: starts what a reconciler consists of, and lets it work while it leads.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tokio::sync::{Mutex, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::args::Run;
use super::output::Output;
use super::planning::connect;
use super::{Success, text, until_stopped};
use crate::agent::Register;
use crate::chat::Chat;
use crate::cluster::{Cluster, ClusterError, Clusters, Leadership};
use crate::courier::Courier;
use crate::git::{AllowedSigners, SigningKey, Source, Token};
use crate::preview::{Follower, OpenPreviews};
use crate::reconcile::{
    Audience, Feeds, Once, Publisher, Reconciler, Role, Settings, Task, Webhook, read_age_keys,
    status_branch,
};
use crate::sensor::Hub;
use crate::steer::Endpoint;
use crate::web;

/// Well within the 30 seconds that a pod gets.
const FAREWELL: Duration = Duration::from_secs(5);

struct Replica {
    source: Arc<Source>,
    clusters: Clusters,
    leadership: Arc<Leadership>,
    hub: Arc<Hub>,
    feeds: Arc<Feeds>,
    settings: Settings,
    signing_key: Option<SigningKey>,
    chat: Option<Chat>,
    follower: Option<Arc<Mutex<Follower>>>,
    pod: Option<String>,
    /// That of the present term.
    reconciler: Option<Reconciler>,
}

pub async fn run(args: Run, output: &Output) -> Result<Success> {
    let (is_once, interval) = (args.once, args.interval);
    let once = Once { wait_for_health: args.wait, timeout: args.timeout };
    let mut started = None;
    let work = async {
        let replica = started.insert(Replica::start(args).await?);
        if is_once { replica.once(&once, output).await } else { replica.forever(interval).await }
    };
    let outcome = until_stopped(work).await;
    if let Some(replica) = started {
        replica.stop().await;
    }
    // Being stopped is how a reconciler ends, but leaves a single run unfinished.
    Ok(outcome?.unwrap_or(!is_once))
}

impl Replica {
    async fn start(args: Run) -> Result<Self> {
        let branch = args.reference.trim_start_matches("refs/heads/").to_owned();
        ensure!(
            branch != status_branch(&args.cluster.name),
            "--ref cannot be the status branch, which Stowage writes"
        );
        let webhook_port = args
            .steer_listen
            .map(|it| it.port())
            .or(args.steer_url.as_ref().and_then(|url| url.port_or_known_default()));
        ensure!(
            args.listen.is_none_or(|it| it.port() == 0 || Some(it.port()) != webhook_port),
            "--listen needs another port than the webhook; --steer-listen says where that listens"
        );
        args.allowed_signers.as_deref().map(AllowedSigners::read).transpose()?;
        args.age_key_file.as_deref().map(read_age_keys).transpose()?;
        let signing_key = args.signing_key.as_deref().map(|file| {
            let key = std::fs::read(file)
                .map_err(Into::into)
                .and_then(|text| SigningKey::from_openssh(&text));
            key.with_context(|| format!("cannot sign with {}", file.display()))
        });
        let signing_key = signing_key.transpose()?;
        let chat =
            Token::given(args.notify_url_file, "STOWAGE_NOTIFY_URL").map(Chat::new).transpose()?;
        let source = Arc::new(args.git.open(&args.repo)?);
        let forge = args.forge.connect(&source)?;

        let mut cluster = connect(&args.cluster).await?;
        let leadership = cluster.stand_for_election(args.lease_duration);
        let (feeds, previews) =
            (Arc::new(Feeds::default()), watch::Sender::new(OpenPreviews::new()));
        let hub = Arc::new(Hub::new(
            args.metrics.sources(Some(&cluster)),
            args.metrics.values(),
            args.listen.is_some(),
        ));
        let agents = Arc::new(Register::new(cluster.clone()));
        if let Some(address) = args.listen {
            let site = web::Settings {
                address,
                agents: Arc::clone(&agents),
                token: Token::given(args.dashboard_token_file, "STOWAGE_DASHBOARD_TOKEN"),
                webhook_secret: Token::given(args.webhook_secret_file, "STOWAGE_WEBHOOK_SECRET"),
                name: cluster.instance.clone(),
                git_dir: source.git_dir().to_owned(),
                path: args.path.clone(),
                time_limit: args.preview_timeout,
                previews: forge.is_some().then(|| previews.subscribe()),
            };
            web::serve(site, Arc::clone(&hub), Arc::clone(&feeds)).await?;
        }
        let follower = forge.map(|forge| {
            Arc::new(Mutex::new(Follower {
                forge,
                source: Arc::clone(&source),
                name: cluster.instance.clone(),
                branch,
                path: args.path.clone(),
                time_limit: args.preview_timeout,
                feeds: Arc::clone(&feeds),
                previews,
            }))
        });
        let steering = match args.steer_url {
            Some(url) => Some(Webhook::serve(Endpoint { url, listen: args.steer_listen }).await?),
            None => None,
        };
        let settings = Settings {
            reference: args.reference,
            path: args.path,
            shard: args.shard,
            allowed_signers: args.allowed_signers,
            age_key_file: args.age_key_file,
            may_adopt: args.adopt,
            agents,
            courier: Courier { allowed_hosts: args.allow_host },
            steering,
            devices: crate::device::Access {
                ranges: args.device_range,
                join: args.join_command,
                leave: args.leave_command,
            },
            guard_image: args.guard_image,
        };
        let (pod, reconciler) = (args.pod, None);
        let clusters = Clusters::around(cluster, &args.cluster.connection()).await?;
        for alias in clusters.aliases() {
            tracing::info!("`{alias}` is this reconciler's own cluster, and shows as `local`");
        }
        Ok(Self {
            source,
            clusters,
            leadership,
            hub,
            feeds,
            settings,
            signing_key,
            chat,
            follower,
            pod,
            reconciler,
        })
    }

    /// It takes the Lease only if it has something to write.
    async fn once(&mut self, once: &Once, output: &Output) -> Result<Success> {
        let (started, mut is_said) = (Instant::now(), false);
        loop {
            if let Some(holder) = self.leadership.other_holder().await? {
                ensure!(
                    started.elapsed() < once.timeout,
                    "another replica leads, {holder}; that one applies each commit itself"
                );
                if !std::mem::replace(&mut is_said, true) {
                    tracing::warn!("waiting for another replica to end: {holder}");
                }
                sleep(self.leadership.pause().min(Duration::from_millis(500))).await;
                continue;
            }
            self.leadership.begin_afresh();
            let mut renewal = self.renew();
            let work = async {
                let (reconciler, audience) = self.begin_term().await?;
                reconciler.once(&audience, once).await
            };
            let outcome = tokio::select! {
                outcome = work => outcome,
                _ = renewal.join_next() => Err(ClusterError::NotLeading.into()),
            };
            match outcome {
                // Another came first, or the Lease ran out.
                Err(error)
                    if matches!(error.downcast_ref(), Some(ClusterError::NotLeading))
                        && started.elapsed() < once.timeout => {}
                outcome => {
                    let (status, is_done) = outcome?;
                    output.result(&status, || text::status(&status))?;
                    return Ok(is_done && status.is_success());
                }
            }
        }
    }

    async fn forever(&mut self, interval: Duration) -> Result<Success> {
        loop {
            self.await_election().await;
            let mut renewal = self.renew();
            tokio::select! {
                outcome = self.lead(interval) => return outcome.map(|()| true),
                _ = renewal.join_next() => tracing::warn!("the Lease is lost, so this replica no longer leads"),
            }
            self.reconciler = None;
            self.feeds.stand_by();
            self.hub.follow(Vec::new(), interval, &mut Default::default()).await;
        }
    }

    /// On another thread than the passes, which may compute for longer than the Lease lasts.
    fn renew(&self) -> JoinSet<()> {
        let leadership = Arc::clone(&self.leadership);
        JoinSet::from_iter([async move { leadership.keep().await }])
    }

    async fn await_election(&self) {
        self.leadership.begin_afresh();
        let mut is_unmarked = false;
        loop {
            let (role, outcome) = match self.leadership.ensure().await {
                Ok(()) => (Role::Leader, Ok(())),
                Err(ClusterError::NotLeading) => (Role::Standby, Ok(())),
                Err(error) => (Role::Unknown, Err(error.into())),
            };
            self.feeds.report(Task::Elect, &outcome);
            match (role, self.feeds.role.send_replace(role)) {
                (Role::Leader, _) => return,
                (Role::Standby, Role::Unknown) => {
                    tracing::info!("standing by, as another replica leads")
                }
                _ => {}
            }
            is_unmarked = is_unmarked || self.mark_pod(false).await.is_ok();
            sleep(self.leadership.pause()).await;
        }
    }

    async fn lead(&mut self, interval: Duration) -> Result<()> {
        let mut beside = JoinSet::new();
        if let Some(follower) = self.follower.clone() {
            beside.spawn(async move { follower.lock().await.run(interval).await });
        }
        let (feeds, pause) = (Arc::clone(&self.feeds), self.leadership.pause());
        loop {
            let begun = async {
                self.mark_pod(true).await?;
                self.begin_term().await
            };
            match begun.await {
                Ok((reconciler, audience)) => return reconciler.forever(&audience, interval).await,
                failure => feeds.report(Task::Pass, &failure),
            }
            sleep(pause).await;
        }
    }

    async fn begin_term(&mut self) -> Result<(&mut Reconciler, Audience)> {
        let key = match &self.signing_key {
            Some(key) => key.clone(),
            None => kept_signing_key(&self.clusters.home).await?,
        };
        let Self { source, clusters, hub, settings, .. } = self;
        tracing::info!(repository = %source.location(), "ref" = %settings.reference, signer = %key.allowed_signer()?, "starting");
        let publisher = Arc::new(Publisher::new(Arc::clone(source), &clusters.home.instance, key));
        let reconciler = Reconciler::new(
            Arc::clone(source),
            clusters.clone(),
            Arc::clone(hub),
            settings.clone(),
        )
        .await?;
        let audience =
            Audience { publisher, feeds: Arc::clone(&self.feeds), chat: self.chat.clone() };
        Ok((self.reconciler.insert(reconciler), audience))
    }

    async fn mark_pod(&self, leads: bool) -> Result<()> {
        let Some(pod) = &self.pod else { return Ok(()) };
        self.leadership.mark_pod(pod, leads).await.context("cannot label this replica's pod")
    }

    async fn stop(self) {
        if let Some(reconciler) = &self.reconciler {
            let _ = timeout(FAREWELL, reconciler.remember()).await;
        }
        let _ = timeout(FAREWELL, self.leadership.release()).await;
    }
}

/// It is made when it is first needed.
pub(super) async fn kept_signing_key(cluster: &Cluster) -> Result<SigningKey> {
    let generate = || {
        let key = SigningKey::generate()?;
        Ok(json!({"identity": key.to_openssh()?, "allowed_signers": key.allowed_signer()? + "\n"}))
    };
    let kept = cluster.signing_key(generate).await.and_then(|text| SigningKey::from_openssh(&text));
    kept.context("cannot keep a signing key in the cluster")
}
