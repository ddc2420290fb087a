//! `plan -o html`.

use maud::html;

use super::parts::{self, Tone, figure_card};
use super::{frame, map};
use crate::diagnostic::count;
use crate::reconcile::{PlanReport, PlanState};

pub fn plan_file(plan: &PlanReport) -> String {
    let (now, planned) = (&plan.current_map, &plan.planned_map);
    let all = plan.applications.len();
    let held = plan.applications.iter().filter(|it| it.state != PlanState::Planned).count();
    let used = planned.nodes.iter().filter(|node| node.in_use).count();
    let pods: u32 = planned.nodes.iter().map(|node| node.pods()).sum();
    let body = html! {
        h1.unseen { "Plan" }
        div.figures {
            (figure_card("Planned applications", if held > 0 { Tone::Bad } else { Tone::Good }, &format!("{} of {all}", all - held), &html! {
                @if held > 0 { (held) " held" } @else { "None is held" }
            }))
            (figure_card("Changes", Tone::Plain, &count(plan.changes.len(), "object"), &html! { (count(plan.moves.len(), "pod")) " to move" }))
            (figure_card("Nodes in use", Tone::Plain, &format!("{used} of {}", planned.nodes.len()), &html! { (count(pods as usize, "pod")) }))
            (parts::cost_card(plan, "Cost an hour", plan.hourly_cost))
        }
        (parts::problems(plan.all_problems()))
        section #map .card {
            @if now == planned || now.nodes.iter().all(|node| !node.in_use) {
                h2 { "Fleet" } (map::single(planned))
            } @else {
                (map::pair([&format!("Now, at {} an hour", parts::money(plan.current_hourly_cost)), "Planned"], [now, planned]))
            }
        }
        section.card {
            h2 { "Pods" }
            div.scrolls { table {
                thead { tr { th { "Application" } th { "Workload" } th.number { "Replicas" } th { "Nodes" } } }
                tbody {
                    @for row in &plan.placements {
                        tr {
                            td.whole { (row.application) }
                            td.whole { (row.workload) }
                            td.number { (row.replicas) }
                            td { (parts::nodes(row)) }
                        }
                    }
                }
            } }
        }
    };
    frame::file("Plan", &body)
}
