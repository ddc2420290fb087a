//! What `--listen` serves: Stowage's own metrics, and the door for pushed ones.

mod metrics;
mod push;

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::Router;
use axum::routing::{get, post};
use tokio::net::TcpListener;

use crate::sensor::Hub;

/// Serves in the background, until the process ends.
pub async fn serve(address: SocketAddr, hub: Arc<Hub>) -> Result<()> {
    let listener =
        TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
    tracing::info!("listening on http://{}", listener.local_addr()?);
    let routes = Router::new()
        .route("/metrics", get(metrics::answer))
        .route("/v1/metrics/{*application}", post(push::answer).put(push::answer))
        .with_state(hub);
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(())
}
