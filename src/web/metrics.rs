//! `GET /metrics`.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;

use super::Dashboard;
use crate::metric::SloState;
use crate::reconcile::{Feeds, Role, Task};

type Labels = [(&'static str, String); 2];

pub async fn answer(State(dashboard): State<Arc<Dashboard>>) -> impl IntoResponse {
    let mut registry = Registry::with_prefix("stowage");
    let [violated, value, forecast, series, anomaly] = [
        (
            "slo_violated",
            "1 while the SLO is violated and 0 while it is met; absent while that is not known",
        ),
        ("metric_value", "The value of a metric that has one series"),
        ("metric_forecast", "What is planned for, where that is above the present value"),
        ("metric_series", "How many series a metric has; 0 while it has no value"),
        ("metric_anomaly", "1 if the metric was far from its forecast in the last half hour"),
    ]
    .map(|(name, help)| {
        let family = Family::<Labels, Gauge<f64, AtomicU64>>::default();
        registry.register(name, help, family.clone());
        family
    });
    let seconds = Family::<Labels, Counter>::default();
    registry.register(
        "slo_violated_seconds",
        "The time for which the SLO has been violated",
        seconds.clone(),
    );

    for (application, watch) in dashboard.hub.all() {
        let labels =
            |kind, name: &str| [("application", application.to_string()), (kind, name.to_owned())];
        let monitor = watch.monitor();
        let reading = monitor.reading();
        for slo in &reading.slos {
            seconds
                .get_or_create(&labels("slo", &slo.name))
                .inc_by(slo.violated_seconds.unwrap_or(0));
            if slo.state != SloState::Unknown {
                violated
                    .get_or_create(&labels("slo", &slo.name))
                    .set(f64::from(slo.state == SloState::Violated));
            }
        }
        for (id, metric) in monitor.engine.model.metrics() {
            let labels = labels("metric", metric.name.as_str());
            series.get_or_create(&labels).set(monitor.engine.series(id).len() as f64);
            monitor
                .engine
                .value(id)
                .into_iter()
                .for_each(|it| _ = value.get_or_create(&labels).set(it));
        }
        for (name, expected) in reading
            .expected
            .iter()
            .flatten()
            .filter(|(name, it)| reading.present.get(name) != Some(it))
        {
            forecast.get_or_create(&labels("metric", name.as_str())).set(*expected);
        }
        reading.anomalies.iter().for_each(|it| {
            _ = anomaly.get_or_create(&labels("metric", it.metric.as_str())).set(1.0)
        });
    }
    describe_reconciler(&mut registry, &dashboard.feeds);
    let mut text = String::new();
    let _ = encode(&mut text, &registry);
    ([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
}

fn describe_reconciler(registry: &mut Registry, feeds: &Feeds) {
    let (passes, record) = (*feeds.passes.borrow(), feeds.record.borrow().clone());
    registry.register("passes", "Passes that have ended", ConstCounter::new(passes.ended));
    registry.register("passes_failed", "Those that ended early", ConstCounter::new(passes.failed));
    registry.register(
        "pass_seconds",
        "The time that they took",
        ConstCounter::new(passes.took.as_secs_f64()),
    );
    let status = record.as_ref().map(|record| &record.status);
    let gauges = [
        (
            "leader",
            "1 while this replica leads",
            Some(f64::from(*feeds.role.borrow() == Role::Leader)),
        ),
        (
            "last_pass_timestamp_seconds",
            "When a pass last ended well",
            passes.last_success.map(|it| (it.millis() / 1000) as f64),
        ),
        (
            "awaits_confirmation",
            "1 while something waits for `stowage confirm`",
            status.map(|it| it.awaits_confirmation.into()),
        ),
        (
            "hourly_cost",
            "Of the nodes that pods are on",
            status.map(|it| it.observed_hourly_cost.into()),
        ),
    ];
    for (name, help, value) in gauges {
        value.into_iter().for_each(|value| registry.register(name, help, ConstGauge::new(value)));
    }
    let [failing, state, healthy, drifted] = [
        ("task_failing", "1 if the last try of a task failed"),
        ("application_state", "1 for the state that an application is in"),
        ("application_healthy", "1 while it is healthy"),
        ("application_drifted_objects", "Those that differ from Git, and are left so"),
    ]
    .map(|(name, help)| {
        let family = Family::<Vec<(&str, String)>, Gauge>::default();
        registry.register(name, help, family.clone());
        family
    });
    for task in [Task::Elect, Task::Fetch, Task::Pass, Task::Publish, Task::Preview] {
        let labels = vec![("task", format!("{task:?}").to_lowercase())];
        failing.get_or_create(&labels).set(feeds.troubles.borrow().contains_key(&task).into());
    }
    for application in status.iter().flat_map(|status| &status.applications) {
        let name = vec![("application", application.name.to_string())];
        state
            .get_or_create(&[&name[..], &[("state", application.state.to_string())]].concat())
            .set(1);
        healthy.get_or_create(&name).set(application.healthy.into());
        drifted.get_or_create(&name).set(application.drifted.len() as i64);
    }
}
