//! The commands that run, or deal with, a reconciler and its cluster.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::args::{self, Run, Status};
use super::flags::ClusterFlags;
use super::output::Output;
use super::planning::connect;
use super::{Success, text, until_stopped};
use crate::cluster::Cluster;
use crate::diagnostic::count;
use crate::git::{SigningKey, Token};
use crate::preview::{Follower, OpenPreviews};
use crate::reconcile::{Feeds, Once, Publisher, Reconciler, Settings, StatusReport, status_branch};
use crate::sandbox::Sandbox;
use crate::sensor::Hub;
use crate::steer::Endpoint;
use crate::web;

pub async fn run(args: Run, output: &Output) -> Result<Success> {
    let branch = args.reference.trim_start_matches("refs/heads/");
    ensure!(
        branch != status_branch(&args.cluster.name),
        "--ref cannot be the status branch, which Stowage writes"
    );
    let source = Arc::new(args.git.open(&args.repo)?);
    let (branch, forge) = (branch.to_owned(), args.forge.connect(&source)?);
    let feeds = Arc::new(Feeds::default());
    let previews = tokio::sync::watch::Sender::new(OpenPreviews::new());
    let webhook_port = args
        .steer_listen
        .map(|it| it.port())
        .or(args.steer_url.as_ref().and_then(|url| url.port_or_known_default()));
    ensure!(
        args.listen.is_none_or(|it| it.port() == 0 || Some(it.port()) != webhook_port),
        "--listen needs another port than the webhook; --steer-listen says where that listens"
    );
    let mut started = None;
    let work = async {
        let cluster = connect(&args.cluster).await?;
        let key = signing_key(args.signing_key.as_deref(), &cluster).await?;
        tracing::info!(repository = %source.location(), "ref" = %args.reference, signer = %key.allowed_signer()?, "starting");
        let publisher = Publisher::new(Arc::clone(&source), &cluster.instance, key);
        let settings = Settings {
            reference: args.reference,
            path: args.path.clone(),
            steering: args.steer_url.map(|url| Endpoint { url, listen: args.steer_listen }),
        };
        let hub = Arc::new(Hub::new(
            args.metrics.sources(Some(&cluster)),
            args.metrics.values(),
            args.listen.is_some(),
        ));
        if let Some(address) = args.listen {
            let site = web::Settings {
                address,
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
        if let Some(forge) = forge {
            let follower = Follower {
                forge,
                source: Arc::clone(&source),
                name: cluster.instance.clone(),
                branch,
                path: args.path,
                time_limit: args.preview_timeout,
                feeds: Arc::clone(&feeds),
                previews,
            };
            tokio::spawn(follower.run(args.interval));
        }
        let reconciler =
            started.insert(Reconciler::new(Arc::clone(&source), cluster, hub, settings).await?);
        if !args.once {
            return reconciler.forever(publisher, args.interval, feeds).await.map(|()| true);
        }
        let (status, is_done) = reconciler
            .once(&publisher, &Once { wait_for_health: args.wait, timeout: args.timeout }, &feeds)
            .await?;
        output.result(&status, || text::status(&status))?;
        Ok(is_done && status.is_success())
    };
    let outcome = until_stopped(work).await;
    if let Some(reconciler) = started {
        let _ = tokio::time::timeout(Duration::from_secs(5), reconciler.remember()).await;
    }
    // Being stopped is how a reconciler ends, but leaves a single run unfinished.
    Ok(outcome?.unwrap_or(!args.once))
}

pub fn status(args: Status, output: &Output) -> Result<Success> {
    let mut source = args.git.open(&args.repo)?;
    let mut found = StatusReport::read(&source, &args.name)?;
    if let Some(origin) = source.origin().filter(|_| found.is_none()) {
        source = origin;
        found = StatusReport::read(&source, &args.name)?;
    }
    let (commit, status) = found.with_context(|| {
        format!(
            "{} has no branch {}; it appears after the first pass of `stowage run`",
            source.location(),
            status_branch(&args.name)
        )
    })?;
    output.problems(status.all_problems());
    // Dates after the year 9999 cannot be written out.
    let time =
        UNIX_EPOCH + Duration::from_secs(commit.time.clamp(0, 253_402_300_799).cast_unsigned());
    output.result(&status, || {
        let written = humantime::format_rfc3339_seconds(time);
        format!("{}{}\nLast change: {written}\n", text::status(&status), status.describe_cost())
    })?;
    Ok(status.is_success())
}

pub async fn confirm(args: &ClusterFlags, output: &Output) -> Result<Success> {
    let cluster = connect(args).await?;
    let mut inventory = cluster.load_inventory().await?;
    let change = inventory.previous_source.take().zip(inventory.source.clone());
    if change.is_some() {
        cluster.save_inventory(&mut inventory).await?;
    }
    output.result(&json!({"confirmed": change.is_some(), "source": inventory.source}), || match &change {
        Some((previous, source)) => format!("Confirmed: {source} replaces {previous}.\nThe next pass prunes what is not in it.\n"),
        None => format!("Nothing waits for confirmation under the name `{}`.\n", args.name),
    })?;
    Ok(true)
}

pub async fn sandbox(args: &args::Sandbox, output: &Output) -> Result<Success> {
    let work = async {
        let sandbox = Sandbox::start(&args.snapshot, args.tools.as_deref()).await?;
        let kubeconfig = sandbox.kubeconfig();
        output.note(format_args!(
            "The sandbox is ready, with {}. Ctrl-C ends it and deletes its data.\n\
             No container runs here: the scheduler is real, but pods are only marked ready.\n\
             In another terminal: export KUBECONFIG={}",
            count(sandbox.nodes(), "node"),
            kubeconfig.display()
        ));
        output
            .result(&json!({"kubeconfig": kubeconfig}), || format!("{}\n", kubeconfig.display()))?;
        sandbox.serve().await
    };
    until_stopped(work).await.map(|_| true)
}

async fn signing_key(file: Option<&Path>, cluster: &Cluster) -> Result<SigningKey> {
    if let Some(file) = file {
        let key = std::fs::read(file)
            .map_err(Into::into)
            .and_then(|text| SigningKey::from_openssh(&text));
        return key.with_context(|| format!("cannot sign with {}", file.display()));
    }
    let generate = || {
        let key = SigningKey::generate()?;
        Ok(json!({"identity": key.to_openssh()?, "allowed_signers": key.allowed_signer()? + "\n"}))
    };
    let key = cluster.signing_key(generate).await.and_then(|text| SigningKey::from_openssh(&text));
    key.context("cannot keep a signing key in the cluster")
}
