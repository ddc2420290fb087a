//! `/healthz` and `/readyz`. They say nothing of the applications, and need no token.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;

use super::Dashboard;
use crate::fleet::Moment;
use crate::reconcile::Role;

/// Each request has a time limit, so only a fault in Stowage makes a pass take this long.
const STUCK: Duration = Duration::from_hours(1);

/// An outage of Git or of the API server is nothing that a restart would mend.
pub async fn health(State(dashboard): State<Arc<Dashboard>>) -> (StatusCode, &'static str) {
    match dashboard.feeds.passes.borrow().begun {
        Some(begun) if Moment::now().since(begun) > STUCK => {
            (StatusCode::INTERNAL_SERVER_ERROR, "a pass is stuck\n")
        }
        _ => (StatusCode::OK, "ok\n"),
    }
}

/// A leader is ready before its first pass, whose pods need its webhook.
pub async fn readiness(State(dashboard): State<Arc<Dashboard>>) -> (StatusCode, &'static str) {
    match *dashboard.feeds.role.borrow() {
        Role::Leader => (StatusCode::OK, "leading\n"),
        Role::Standby => (StatusCode::OK, "standing by\n"),
        Role::Unknown => (StatusCode::SERVICE_UNAVAILABLE, "the Lease has not been read\n"),
    }
}
