//! One series over time.

use itertools::Itertools;
use maud::{Markup, html};

use crate::diagnostic::figure;
use crate::fleet::Moment;
use crate::web::series::Series;

/// The drawing is stretched to its box, so these only set its precision.
const WIDTH: f64 = 1000.0;
const HEIGHT: f64 = 200.0;

pub fn chart(series: &Series) -> Markup {
    let Series { points, threshold, .. } = series;
    let values = || points.iter().filter_map(|(_, value)| *value);
    let [low, high] =
        [f64::min, f64::max].map(|extreme| values().chain(*threshold).fold(0.0, extreme));
    let [(start, _), (end, present)] =
        [points.front(), points.back()].map(|it| it.copied().unwrap_or_default());
    let x = |time: Moment| {
        WIDTH * time.since(start).as_secs_f64() / end.since(start).as_secs_f64().max(1.0)
    };
    // Halved, since the distance between two numbers may be beyond the largest.
    let y = |value: f64| {
        HEIGHT
            * (0.98
                - 0.9 * (value / 2.0 - low / 2.0) / (high / 2.0 - low / 2.0).max(f64::MIN_POSITIVE))
    };
    // A gap stays one: no value is not zero.
    let runs = points.iter().chunk_by(|(_, value)| value.is_some());
    let runs: Vec<Vec<[f64; 2]>> = (&runs)
        .into_iter()
        .map(|(_, run)| run.filter_map(|(time, value)| Some([x(*time), y((*value)?)])).collect())
        .collect();
    html! {
        figure.chart {
            figcaption {
                span { (series.name) @if series.series > 1 { span.muted { " highest of " (series.series) } } }
                @match present {
                    Some(value) => strong { (figure(value)) " " span.muted { (series.unit) } },
                    None => span.badge.wary { "no value" },
                }
            }
            svg viewBox=(format!("0 0 {WIDTH} {HEIGHT}")) preserveAspectRatio="none" role="img" aria-label=(series.name) {
                @for run in &runs {
                    @if let Some(([first, _], [last, _])) = run.first().zip(run.last()) {
                        @let line = run.iter().map(|[x, y]| format!("{x:.0},{y:.0}")).join(" ");
                        polygon points=(format!("{first:.0},{HEIGHT} {line} {last:.0},{HEIGHT}")) {}
                        polyline points=(line) {}
                    }
                }
                @if let Some(level) = threshold.map(y) { path.threshold d=(format!("M0 {level:.0}H{WIDTH}")) {} }
            }
            div.axis.muted {
                span { (start.format("%H:%M:%S")) }
                span {
                    @if let Some(peak) = values().reduce(f64::max) { "peak " (figure(peak)) }
                    @if let Some(threshold) = threshold { span.bad { " SLO " (figure(*threshold)) } }
                }
                span { (end.format("%H:%M:%S UTC")) }
            }
        }
    }
}
