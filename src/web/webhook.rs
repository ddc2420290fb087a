//! `POST /v1/webhook`.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::Dashboard;
use crate::fleet::Moment;
use crate::forge::webhook::{self, Prompt, Rejection};

/// Polling makes up for the rare push that has a larger one.
const LARGEST_BODY: usize = 4 << 20;
const SLOWEST_BODY: Duration = Duration::from_secs(10);
/// A body must be held before its signature can be checked.
static READERS: Semaphore = Semaphore::const_new(16);

pub async fn answer(
    State(dashboard): State<Arc<Dashboard>>,
    headers: HeaderMap,
    body: Body,
) -> (StatusCode, String) {
    let (status, message) = match receive(&dashboard, &headers, body).await {
        Ok(Prompt::Fetch) => {
            dashboard.feeds.refs_moved.notify_one();
            (StatusCode::ACCEPTED, "fetching".to_owned())
        }
        Ok(Prompt::Pulls) => {
            dashboard.feeds.pulls_changed.notify_one();
            (StatusCode::ACCEPTED, "looking at the pull requests".to_owned())
        }
        Ok(Prompt::Nothing) => {
            (StatusCode::OK, "only pushes and pull requests prompt anything".to_owned())
        }
        Err(refusal) => refusal,
    };
    (status, message + "\n")
}

async fn receive(
    dashboard: &Dashboard,
    headers: &HeaderMap,
    body: Body,
) -> Result<Prompt, (StatusCode, String)> {
    let rejected = |why: Rejection| {
        let status = if why == Rejection::Unsigned {
            StatusCode::UNAUTHORIZED
        } else {
            StatusCode::BAD_REQUEST
        };
        (status, why.to_string())
    };
    let secret = dashboard.settings.webhook_secret.as_ref().ok_or((
        StatusCode::FORBIDDEN,
        "webhooks need --webhook-secret-file or STOWAGE_WEBHOOK_SECRET".to_owned(),
    ))?;
    if !webhook::claims_signature(headers) {
        return Err(rejected(Rejection::Unsigned));
    }
    let _reader = READERS
        .try_acquire()
        .map_err(|_| (StatusCode::TOO_MANY_REQUESTS, "try again".to_owned()))?;
    let body = timeout(SLOWEST_BODY, to_bytes(body, LARGEST_BODY)).await.ok().and_then(Result::ok);
    let body = body.ok_or((
        StatusCode::PAYLOAD_TOO_LARGE,
        "a webhook may take 4 MiB and 10 seconds".to_owned(),
    ))?;
    let secret =
        secret.read().inspect_err(|error| tracing::error!("{error:#}")).unwrap_or_default();
    webhook::read(headers, &body, &secret, Moment::now()).map_err(rejected)
}
