//! Small pieces that several pages have.

use maud::{Markup, html};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::diagnostic::{Diagnostic, count, printable};
use crate::fleet::{AppName, Price};
use crate::metric::{SloState, SloStatus};
use crate::reconcile::{ApplicationStatus, HistoryEntry, PlanReport, State};

const NOT_IN_A_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
const MOST_PROBLEMS: usize = 50;

/// In the order in which things need attention.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tone {
    Bad,
    Wary,
    Good,
    Plain,
}

impl Tone {
    pub fn class(self) -> &'static str {
        match self {
            Self::Bad => "bad",
            Self::Wary => "wary",
            Self::Good => "good",
            Self::Plain => "plain",
        }
    }
}

pub fn badge((tone, text): (Tone, impl AsRef<str>)) -> Markup {
    html! { span.badge.(tone.class()) { (text.as_ref()) } }
}

pub fn link(application: &AppName) -> Markup {
    let name = utf8_percent_encode(application.as_str(), NOT_IN_A_PATH);
    html! { a href={ "/applications/" (name) } { (printable(application.as_str())) } }
}

pub fn health(application: &ApplicationStatus) -> (Tone, &'static str) {
    match application.healthy {
        true => (Tone::Good, "healthy"),
        false if application.unhealthy.iter().any(|it| it.failed) => (Tone::Bad, "failing"),
        false if application.revision.is_none() && application.unhealthy.is_empty() => {
            (Tone::Plain, "not deployed")
        }
        false => (Tone::Wary, "not ready"),
    }
}

pub fn state(state: State) -> (Tone, String) {
    let tone = match state {
        State::Applied => Tone::Plain,
        State::Waiting => Tone::Wary,
        _ => Tone::Bad,
    };
    (tone, state.to_string())
}

pub fn slo_tone(slo: &SloStatus) -> Tone {
    match slo.state {
        SloState::Violated => Tone::Bad,
        SloState::Met if !slo.flapping && !slo.expected => Tone::Good,
        _ => Tone::Wary,
    }
}

/// Of these SLOs together, by the worst of them.
pub fn slo_state<'a>(slos: impl Iterator<Item = &'a SloStatus> + Clone) -> (Tone, String) {
    let number = |state| slos.clone().filter(|slo| slo.state == state).count();
    let worst = [SloState::Violated, SloState::Unknown, SloState::Met]
        .into_iter()
        .find(|it| number(*it) > 0);
    let tone = slos.clone().map(slo_tone).min().unwrap_or(Tone::Plain);
    (tone, worst.map_or("none".to_owned(), |state| format!("{} {state}", number(state))))
}

pub fn figure_card(label: &str, tone: Tone, value: &str, detail: &Markup) -> Markup {
    html! { div.card.figure { h2 { (label) } strong.(tone.class()) { (value) } div.muted { (detail) } } }
}

/// What the nodes cost, beside the least that any plan could.
pub fn cost_card(plan: &PlanReport, label: &str, shown: Price) -> Markup {
    if plan.planned_map.nodes.iter().all(|node| node.hourly_price.is_none()) {
        return figure_card(label, Tone::Plain, "unknown", &html! { "No node has a price" });
    }
    let most = f64::from(shown.max(plan.hourly_cost).max(plan.cost_bound));
    let share = |price: Price| percent(f64::from(price), most);
    let above = f64::from(shown) / f64::from(plan.cost_bound) - 1.0;
    let detail = html! {
        svg.bar aria-hidden="true" {
            rect.excess width=(share(shown)) height="100%" {}
            rect.bound width=(share(plan.cost_bound.min(shown))) height="100%" {}
        }
        @if shown == plan.cost_bound { "At the bound: no plan is cheaper" }
        @else if above.is_finite() && above > 0.0 { (format!("{:.1}% over the bound of {}", above * 100.0, plan.cost_bound)) }
        @else { "The bound is " (plan.cost_bound) }
        @if shown != plan.hourly_cost { "; planned: " (plan.hourly_cost) }
        @if !plan.unpriced_nodes.is_empty() { "; " (count(plan.unpriced_nodes.len(), "node")) " without a price" }
    };
    figure_card(label, Tone::Plain, &shown.to_string(), &detail)
}

pub fn percent(part: f64, whole: f64) -> String {
    format!("{:.1}%", if whole > 0.0 { (part / whole * 100.0).min(100.0) } else { 0.0 })
}

pub fn problems<'a>(problems: impl IntoIterator<Item = &'a Diagnostic>) -> Markup {
    let mut problems: Vec<_> = problems.into_iter().collect();
    problems.sort_by_key(|problem| (problem.severity, *problem));
    problems.dedup();
    html! {
        div #problems {
            @if !problems.is_empty() {
                section.card {
                    h2 { "Problems" }
                    ul.rows {
                        @for problem in problems.iter().take(MOST_PROBLEMS) {
                            li {
                                (badge(if problem.is_error() { (Tone::Bad, "error") } else { (Tone::Wary, "warning") }))
                                div { (with_code(&problem.headline())) @if let Some(hint) = &problem.hint { div.muted { (with_code(hint)) } } }
                            }
                        }
                    }
                    (more(problems.len(), MOST_PROBLEMS))
                }
            }
        }
    }
}

pub fn more(all: usize, shown: usize) -> Markup {
    html! { @if all > shown { p.muted { "and " (all - shown) " more" } } }
}

pub fn timeline<'a>(entries: impl Iterator<Item = &'a HistoryEntry>) -> Markup {
    html! {
        ol.timeline {
            @for entry in entries {
                li {
                    div.muted {
                        @if let Some(time) = &entry.time { time datetime=(time) { (time.replace('T', " ").replace('Z', " UTC")) } }
                    }
                    div { (entry.summary) }
                    @for decision in &entry.decisions { pre { (decision) } }
                }
            }
        }
    }
}

/// Messages put names between backticks.
pub fn with_code(message: &str) -> Markup {
    html! {
        @for (index, part) in printable(message).split('`').enumerate() {
            @if index % 2 == 1 { code { (part) } } @else { (part) }
        }
    }
}
