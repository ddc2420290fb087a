//! One application.

use maud::{Markup, html};

use super::chart::chart;
use super::frame::{Page, Tab};
use super::graph::graph;
use super::parts::{self, badge};
use crate::diagnostic::quoted_list;
use crate::plan::Explanation;
use crate::web::dashboard::ApplicationView;

const MOST_NAMED_NODES: usize = 5;
const MOST_ENTRIES: usize = 20;

pub fn page(view: &ApplicationView) -> Page {
    let status = &view.status;
    let title = status.name.to_string();
    let body = html! {
        div #title .title {
            h1 { (title) }
            (badge(parts::health(status))) (badge(parts::state(status.state)))
            @if let Some(revision) = &status.revision { span.muted { "at " code { (revision.short()) } } }
        }
        (parts::problems(&status.problems))
        div #structure .pair {
            section.card {
                h2 { "Components" }
                (graph(view))
                @for object in &status.drifted { p.wary { (object) " has drifted from Git, and is left so" } }
                @for object in &status.unhealthy { p.muted { (object.object) ": " (object.reason) } }
            }
            section.card { h2 { "Pods" } (pods(view)) }
        }
        div #metrics { @if !view.metrics.is_empty() { (metrics(view)) } }
        section #explanation .card {
            h2 { "Why this size, and why these nodes" @if !view.explanation.is_current { span.muted { "working it out…" } } }
            @if let Some(delay) = view.plan.and_then(|plan| plan.delay.as_ref()) { p { "Just now, " (delay) "." } }
            @if let Some(error) = &view.explanation.error { p.muted { "There is no explanation: " (error) } }
            @else if view.explanation.is_current && view.explanation.workloads.is_empty() { p.muted { "There are no pods to explain." } }
            div.reasons {
                @if let Some(binding) = view.explanation.workloads.iter().map(|it| &it.binding).find(|it| !it.is_empty()) {
                    div { h3 { "The model" } (reasons(&[("Constraints that bind", binding.clone())])) }
                }
                @for workload in &view.explanation.workloads { (explanation(workload)) }
            }
        }
        div #history {
            @if !view.history.is_empty() {
                section.card { h2 { "Decisions" } (parts::timeline(view.history.iter().take(MOST_ENTRIES))) }
            }
        }
    };
    Page { title, tab: Tab::Applications, body }
}

fn pods(view: &ApplicationView) -> Markup {
    html! {
        @if view.placements.is_empty() { p.muted { "None are planned." } } @else {
            div.scrolls { table {
                thead { tr { th { "Workload" } th.number { "Replicas" } th { "Planned nodes" } } }
                tbody {
                    @for row in &view.placements {
                        tr { td.whole { (row.workload) } td.number { (row.replicas) } td { (parts::nodes(row)) } }
                    }
                }
            } }
        }
    }
}

fn metrics(view: &ApplicationView) -> Markup {
    html! {
        section.card {
            h2 { "Metrics and SLOs" }
            ul.rows {
                @for slo in &view.status.slos {
                    li {
                        (badge((parts::slo_tone(slo), slo.state.to_string())))
                        div {
                            strong { (slo.name) } " is violated when " code { (slo.violated_when) }
                            div.muted { "Now " (slo.verdict()) "; " (slo.time_in_violation()) " in violation so far" }
                        }
                    }
                }
                @for anomaly in &view.status.anomalies {
                    li { (badge((parts::Tone::Wary, "anomaly"))) div { (anomaly) } }
                }
            }
            div.charts { @for series in &view.metrics { (chart(series)) } }
        }
    }
}

fn explanation(it: &Explanation) -> Markup {
    let removed = it.removed.iter().map(|(rule, nodes)| match nodes.len() {
        ..=MOST_NAMED_NODES => format!("{rule}: {}", quoted_list(nodes)),
        many => format!("{rule}: {many} nodes"),
    });
    let lists: [(&str, Vec<String>); 5] = [
        ("Size", it.size.clone()),
        ("Ruled out", removed.collect()),
        ("Next best", it.describe_next_best().into_iter().collect()),
        ("Cannot be met together", it.conflict.clone()),
        ("Any of these would help", it.remedies.clone()),
    ];
    html! {
        div {
            h3 { (it.workload) span.muted { (it.requests) } }
            (reasons(&lists))
        }
    }
}

fn reasons(lists: &[(&str, Vec<String>)]) -> Markup {
    html! {
        dl {
            @for (heading, lines) in lists.iter().filter(|(_, lines)| !lines.is_empty()) {
                dt { (heading) }
                dd { @for line in lines { div { (parts::with_code(&parts::shortened(line))) } } }
            }
        }
    }
}
