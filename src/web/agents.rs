//! What an agent serves, and `POST /v1/agents`, where a reconciler takes its reports.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::body::{Body, Bytes, to_bytes};
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::Response;
use axum::routing::get;
use serde_json::json;
use tokio::sync::watch;
use tokio::time::timeout;

use super::api::{error, respond};
use super::{Dashboard, server};
use crate::agent::{LARGEST_REPORT, Refusal, Resources, exposition};
use crate::reconcile::Role;

const SLOWEST_BODY: Duration = Duration::from_secs(10);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Returns only if it cannot listen. The answers are made once for each collection, not for each client.
pub async fn serve_agent(
    address: SocketAddr,
    mut latest: watch::Receiver<Resources>,
) -> Result<()> {
    let texts = |it: &Resources| [format!("{}\n", json!(it)), exposition(it)].map(Bytes::from);
    let answers = watch::Sender::new(texts(&latest.borrow()));
    let route = |index: usize, kind: &'static str| {
        let answers = answers.subscribe();
        get(move || {
            std::future::ready(([(header::CONTENT_TYPE, kind)], answers.borrow()[index].clone()))
        })
    };
    let routes = Router::new()
        .route("/v1/resources", route(0, "application/json"))
        .route("/metrics", route(1, OPEN_METRICS));
    tokio::spawn(server::accept(server::listen(address).await?, routes));
    while latest.changed().await.is_ok() {
        answers.send_replace(texts(&latest.borrow_and_update()));
    }
    Ok(())
}

pub async fn receive(State(dashboard): State<Arc<Dashboard>>, body: Body) -> Response {
    if *dashboard.feeds.role.borrow() != Role::Leader {
        return error(StatusCode::SERVICE_UNAVAILABLE, "this replica does not lead");
    }
    let Ok(Ok(body)) = timeout(SLOWEST_BODY, to_bytes(body, LARGEST_REPORT)).await else {
        return error(StatusCode::PAYLOAD_TOO_LARGE, "a report may take 128 KiB and 10 seconds");
    };
    match dashboard.settings.agents.receive(&body).await {
        Ok(challenge) => respond(StatusCode::OK, &json!({"challenge": challenge})),
        Err(Refusal::Replayed(challenge)) => {
            let why = "it answers an old challenge, as a replay would";
            respond(StatusCode::CONFLICT, &json!({"error": why, "challenge": challenge}))
        }
        Err(Refusal::Unreadable(why)) => error(StatusCode::BAD_REQUEST, &why),
        Err(Refusal::Twin) => error(
            StatusCode::LOCKED,
            "another agent reports with this name and key, or did until just now",
        ),
        Err(Refusal::Forged) => error(StatusCode::UNAUTHORIZED, "its signature does not hold"),
        Err(Refusal::Unapproved(command)) => {
            error(StatusCode::FORBIDDEN, &format!("its key is not approved; run `{command}`"))
        }
        Err(Refusal::Unavailable) => {
            error(StatusCode::SERVICE_UNAVAILABLE, "the approvals cannot be read")
        }
    }
}
