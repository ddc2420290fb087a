//! What `--listen` serves: the dashboard and its API, Stowage's own metrics, pushed ones, and the
//! forge's webhook. Nothing here changes a cluster or a repository.

mod access;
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

use anyhow::{Context, Result};
use axum::middleware;
use axum::routing::{get, post};
use tokio::net::TcpListener;
use tokio::sync::watch;

pub use self::pages::{plan_file, preview_file};

use self::dashboard::Dashboard;
use crate::fleet::InstanceName;
use crate::git::Token;
use crate::preview::OpenPreviews;
use crate::reconcile::Feeds;
use crate::sensor::Hub;

pub struct Settings {
    pub address: SocketAddr,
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
    let address = settings.address;
    let listener =
        TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
    tracing::info!("listening on http://{}", listener.local_addr()?);
    let dashboard = Arc::new(Dashboard::new(settings, Arc::clone(&hub), feeds));
    let guard = middleware::from_fn_with_state(Arc::clone(&dashboard), access::guard);
    let routes = (pages::routes().merge(api::routes()))
        .route("/metrics", get(metrics::answer))
        .layer(guard)
        .route("/healthz", get(probes::health))
        .route("/readyz", get(probes::readiness))
        // These two have secrets of their own.
        .route("/v1/metrics/{*application}", post(push::answer).put(push::answer).with_state(hub))
        .route("/v1/webhook", post(webhook::answer))
        .with_state(Arc::clone(&dashboard));
    tokio::spawn(dashboard.keep_sampling());
    tokio::spawn(server::accept(listener, routes));
    Ok(())
}
