//! `/api/v1`: all that the pages show, as JSON.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Path, State};
use axum::http::{StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get};
use serde_json::{Value, json};

use super::Dashboard;
use crate::agent::Filter;
use crate::fleet::{AppName, json};
use crate::preview::OpenPreview;
use crate::reconcile::Record;

type Shared = State<Arc<Dashboard>>;

pub fn routes() -> Router<Arc<Dashboard>> {
    Router::new()
        .route("/api/v1/status", whole(status))
        .route("/api/v1/plan", whole(|_, record| json!(record.plan)))
        .route("/api/v1/map", whole(|_, record| json!({"now": record.plan.current_map, "planned": record.plan.planned_map})))
        .route("/api/v1/history", whole(|dashboard, _| json!({"history": *dashboard.history()})))
        .route("/api/v1/resources", get(resources))
        .route("/api/v1/previews", whole(previews))
        .route("/api/v1/previews/{number}", get(preview))
        .route("/api/v1/applications/{*name}", get(application))
        .route("/api/{*other}", get(async || error(StatusCode::NOT_FOUND, "there is no such thing")))
}

fn whole(view: fn(&Dashboard, &Record) -> Value) -> MethodRouter<Arc<Dashboard>> {
    get(async move |State(dashboard): Shared| {
        answer(&dashboard, |record| Some(view(&dashboard, record)))
    })
}

fn status(dashboard: &Dashboard, record: &Record) -> Value {
    let mut status = json!(record.status);
    *json::slot(&mut status, &["troubles"]) = json!(*dashboard.feeds.troubles.borrow());
    status
}

fn previews(dashboard: &Dashboard, _: &Record) -> Value {
    let listed = |OpenPreview { pull, preview }| json!({"pull": pull, "verdict": preview.verdict, "summary": preview.summary, "cost": preview.effect.cost});
    json!({"previews": dashboard.previews().into_values().rev().map(listed).collect::<Value>()})
}

async fn resources(State(dashboard): Shared, uri: Uri) -> Response {
    match Filter::parse(uri.query().unwrap_or_default()) {
        Ok(filter) => answer(&dashboard, |_| Some(json!(dashboard.settings.agents.list(&filter)))),
        Err(why) => error(StatusCode::BAD_REQUEST, &why),
    }
}

async fn preview(State(dashboard): Shared, Path(number): Path<String>) -> Response {
    answer(&dashboard, |_| {
        let OpenPreview { pull, preview } = dashboard.previews().remove(&number.parse().ok()?)?;
        let mut whole = preview.to_json();
        *json::slot(&mut whole, &["pull"]) = json!(pull);
        Some(whole)
    })
}

async fn application(State(dashboard): Shared, Path(name): Path<String>) -> Response {
    answer(&dashboard, |record| Some(json!(dashboard.application(record, &AppName::new(&name))?)))
}

fn answer(dashboard: &Dashboard, view: impl FnOnce(&Arc<Record>) -> Option<Value>) -> Response {
    match dashboard.record().as_ref().map(view) {
        Some(Some(found)) => respond(StatusCode::OK, &found),
        Some(None) => error(StatusCode::NOT_FOUND, "there is no such thing"),
        None => error(StatusCode::SERVICE_UNAVAILABLE, "the first pass has not ended yet"),
    }
}

pub(super) fn error(status: StatusCode, message: &str) -> Response {
    respond(status, &json!({"error": message}))
}

pub(super) fn respond(status: StatusCode, body: &Value) -> Response {
    (status, [(header::CONTENT_TYPE, "application/json")], format!("{body}\n")).into_response()
}
