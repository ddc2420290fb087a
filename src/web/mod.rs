//! What `--listen` serves: the dashboard and its API, Stowage's own metrics, pushed ones, agents' reports and the
//! forge's webhook. Nothing here changes a cluster or a repository.

mod access;
mod agents;
mod api;
mod dashboard;
mod explanations;
mod metrics;
mod pages;
mod probes;
mod push;
mod series;
mod server;
mod webhook;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::middleware;
use axum::routing::{get, post};
use tokio::sync::watch;

pub use self::agents::serve_agent;
pub use self::pages::{plan_file, preview_file};

use self::dashboard::Dashboard;
use crate::agent::Register;
use crate::fleet::InstanceName;
use crate::git::Token;
use crate::preview::OpenPreviews;
use crate::reconcile::Feeds;
use crate::sensor::Hub;

pub struct Settings {
    pub address: SocketAddr,
    pub agents: Arc<Register>,
    pub token: Option<Token>,
    pub webhook_secret: Option<Token>,
    pub name: InstanceName,
    /// These three are for working out explanations.
    pub git_dir: PathBuf,
    pub path: String,
    pub time_limit: Duration,
    /// `None` without a forge.
    pub previews: Option<watch::Receiver<OpenPreviews>>,
}

/// Serves in the background, until the process ends.
pub async fn serve(settings: Settings, hub: Arc<Hub>, feeds: Arc<Feeds>) -> Result<()> {
    access::check_at_start(&settings)?;
    let listener = server::listen(settings.address).await?;
    let dashboard = Arc::new(Dashboard::new(settings, Arc::clone(&hub), feeds));
    let guard = middleware::from_fn_with_state(Arc::clone(&dashboard), access::guard);
    let routes = (pages::routes().merge(api::routes()))
        .route("/metrics", get(metrics::answer))
        .layer(guard)
        .route("/healthz", get(probes::health))
        .route("/readyz", get(probes::readiness))
        // These have secrets or keys of their own.
        .route("/v1/agents", post(agents::receive))
        .route("/v1/metrics/{*application}", post(push::answer).put(push::answer).with_state(hub))
        .route("/v1/webhook", post(webhook::answer))
        .with_state(Arc::clone(&dashboard));
    tokio::spawn(dashboard.keep_sampling());
    tokio::spawn(server::accept(listener, routes));
    Ok(())
}
