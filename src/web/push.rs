//! `POST /v1/metrics/APPLICATION`.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use tokio::time::timeout;

use crate::fleet::AppName;
use crate::sensor::{Hub, Refusal};

const LARGEST_BODY: usize = 1 << 20;
const SLOWEST_BODY: Duration = Duration::from_secs(10);

pub async fn answer(
    State(hub): State<Arc<Hub>>,
    Path(application): Path<String>,
    headers: HeaderMap,
    body: Body,
) -> (StatusCode, String) {
    let token = super::access::offered_token(&headers);
    let take = async {
        // The body is not read for a stranger.
        let watch = hub.admit(&AppName::new(&application), &token)?;
        let body =
            timeout(SLOWEST_BODY, to_bytes(body, LARGEST_BODY)).await.ok().and_then(Result::ok);
        let body = body
            .ok_or_else(|| Refusal::TooLarge("a push may take 1 MiB and 10 seconds".to_owned()))?;
        watch.push(&String::from_utf8_lossy(&body))
    };
    let (status, message) = match take.await {
        Ok(()) => return (StatusCode::NO_CONTENT, String::new()),
        Err(Refusal::Unauthorised) => (
            StatusCode::UNAUTHORIZED,
            "send `Authorization: Bearer` and the `token` of the Secret APPLICATION-push"
                .to_owned(),
        ),
        Err(Refusal::TooOften) => {
            (StatusCode::TOO_MANY_REQUESTS, "push less often, with more lines each time".to_owned())
        }
        Err(Refusal::TooLarge(why)) => (StatusCode::PAYLOAD_TOO_LARGE, why),
        Err(Refusal::Unreadable(why)) => (StatusCode::BAD_REQUEST, why),
    };
    (status, message + "\n")
}
