//! An application's components in columns, each to the left of those that it needs.

use std::collections::BTreeMap;

use maud::{Markup, html};

use super::parts::Tone;
use crate::diagnostic::count;
use crate::render::OutlinedComponent;
use crate::web::dashboard::ApplicationView;

const MOST_COMPONENTS: usize = 60;
const LONGEST_NAME: usize = 22;
const BOX: [usize; 2] = [190, 52];
const GAP: [usize; 2] = [70, 14];
/// A wider one takes the whole row, and scrolls instead.
const WIDEST_SHRUNK: usize = 600;
/// Components without any arrow fill so many rows, and then the next column.
const LOOSE_ROWS: usize = 6;

struct Arrow {
    from: usize,
    to: usize,
    /// Otherwise it only calls the other.
    waits: bool,
}

pub fn graph(view: &ApplicationView) -> Markup {
    let all = &view.components.0;
    let components = &all[..all.len().min(MOST_COMPONENTS)];
    let arrows = arrows(components);
    let corners = corners(components.len(), &arrows);
    let [width, height] =
        [0, 1].map(|axis| corners.iter().map(|it| it[axis] + BOX[axis] + 2).max().unwrap_or(0));
    html! {
        @if components.is_empty() { p.muted { "They show once the application is valid." } }
        div.scrolls {
            svg.graph.wide[width > WIDEST_SHRUNK] width=(width) height=(height) viewBox={ "0 0 " (width) " " (height) } role="img" aria-label="The components, and which needs which" {
                marker #arrow viewBox="0 0 8 8" refX="8" refY="4" markerWidth="6" markerHeight="6" orient="auto" {
                    path d="M0 0 8 4 0 8z" {}
                }
                @for arrow in &arrows {
                    path.edge.calls[!arrow.waits] d=(curve(corners[arrow.from], corners[arrow.to])) marker-end="url(#arrow)" {}
                }
                @for (component, [x, y]) in components.iter().zip(&corners) {
                    g transform=(format!("translate({x} {y})")) { (component_box(view, component)) }
                }
            }
        }
        (super::parts::more(all.len(), MOST_COMPONENTS))
        @if !arrows.is_empty() {
            p.legend.muted {
                @if arrows.iter().any(|it| it.waits) { span { i.stroke {} "depends on" } }
                @if arrows.iter().any(|it| !it.waits) { span { i.stroke.calls {} "names the Service of" } }
            }
        }
    }
}

fn arrows(components: &[OutlinedComponent]) -> Vec<Arrow> {
    let pairs = itertools::iproduct!(components.iter().enumerate(), components.iter().enumerate());
    let arrow = |((from, own), (to, other)): ((_, &OutlinedComponent), (_, &OutlinedComponent))| {
        let waits = own.depends_on.contains(&other.name);
        (waits || own.calls.contains(&other.name)).then_some(Arrow { from, to, waits })
    };
    pairs.filter_map(arrow).collect()
}

/// The top left corner of each box.
fn corners(boxes: usize, arrows: &[Arrow]) -> Vec<[usize; 2]> {
    // Each round takes those that nothing left needs. In a circle, the first one must give way.
    let is_linked = |index: &usize| arrows.iter().any(|it| it.from == *index || it.to == *index);
    let (mut open, loose): (Vec<usize>, Vec<usize>) = (0..boxes).partition(is_linked);
    let mut columns: Vec<Vec<usize>> = Vec::new();
    while !open.is_empty() {
        let is_free =
            |index: &usize| !arrows.iter().any(|it| it.to == *index && open.contains(&it.from));
        let mut column: Vec<usize> = open.iter().copied().filter(is_free).collect();
        column.extend(column.is_empty().then_some(open[0]));
        open.retain(|index| !column.contains(index));
        columns.push(column);
    }
    columns.extend(loose.chunks(LOOSE_ROWS).map(<[usize]>::to_vec));
    let (rows, step) = (columns.iter().map(Vec::len).max().unwrap_or(0), BOX[1] + GAP[1]);
    let placed = columns.iter().enumerate().flat_map(|(x, column)| {
        let top = 1 + (rows - column.len()) * step / 2;
        column
            .iter()
            .enumerate()
            .map(move |(y, index)| (index, [1 + x * (BOX[0] + GAP[0]), top + y * step]))
    });
    placed.collect::<BTreeMap<_, _>>().into_values().collect()
}

fn curve(from: [usize; 2], to: [usize; 2]) -> String {
    let [x1, x2] =
        if from[0] < to[0] { [from[0] + BOX[0], to[0]] } else { [from[0], to[0] + BOX[0]] };
    let ([y1, y2], middle) = ([from[1], to[1]].map(|top| top + BOX[1] / 2), x1.midpoint(x2));
    format!("M{x1} {y1}C{middle} {y1} {middle} {y2} {x2} {y2}")
}

fn component_box(view: &ApplicationView, component: &OutlinedComponent) -> Markup {
    let unhealthy =
        view.status.unhealthy.iter().filter(|it| component.objects.contains(&it.object));
    let tone = unhealthy.map(|it| if it.failed { Tone::Bad } else { Tone::Wary }).min();
    let tone =
        tone.unwrap_or(if view.status.revision.is_some() { Tone::Good } else { Tone::Plain });
    let placements = view.placements.iter().filter(|row| row.component == component.name);
    let pods = placements.map(|row| row.replicas as usize).reduce(|a, b| a + b);
    let name = component.name.as_str();
    html! {
        title { (name) ": " (component.objects.join(", ")) }
        rect width=(BOX[0]) height=(BOX[1]) rx="8" {}
        circle.(tone.class()) cx="17" cy="18" r="4" {}
        text.name x="29" y="23" {
            (name.chars().take(LONGEST_NAME).collect::<String>()) @if name.chars().count() > LONGEST_NAME { "…" }
        }
        text.muted x="29" y="40" {
            @if let Some(pods) = pods { (count(pods, "pod")) " · " }
            (count(component.objects.len(), "object"))
        }
    }
}
