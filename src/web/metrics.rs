//! `GET /metrics`.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::metric::SloState;
use crate::sensor::Hub;

type Labels = [(&'static str, String); 2];

pub async fn answer(State(hub): State<Arc<Hub>>) -> impl IntoResponse {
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

    for (application, watch) in hub.all() {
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
    let mut text = String::new();
    let _ = encode(&mut text, &registry);
    ([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
}
