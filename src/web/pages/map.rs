//! Clusters, zones and nodes, with how full each node is and with what.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use maud::{Markup, html};

use super::parts::{money, percent};
use crate::diagnostic::figure;
use crate::fleet::NodeName;
use crate::plan::{Amounts, FleetMap, MappedNode, Tenant};

/// With more nodes than this, each is a square that opens its card.
const MOST_CARDS: usize = 24;
const MOST_KINDS: usize = 8;
const MOST_TENANTS: usize = 12;
const COLOURS: usize = 10;
const SHADES: f64 = 5.0;

type Measure = fn(&Amounts) -> f64;
/// Each with its unit, and how many of its measure that is.
const RESOURCES: [(&str, Measure, &str, f64); 3] = [
    ("CPU", |it| it.cores, "", 1.0),
    ("Memory", |it| it.mebibytes, " Gi", 1024.0),
    ("GPU", |it| it.gpus, "", 1.0),
];

struct Drawing<'a> {
    /// Starts the ids of its elements.
    name: &'a str,
    colours: &'a BTreeMap<&'a str, usize>,
    /// A node that differs from the one there is marked.
    other: Option<&'a FleetMap>,
}

pub fn single(map: &FleetMap) -> Markup {
    Drawing { name: "node", colours: &colours(&[map]), other: None }.map(map)
}

/// Both have the same nodes.
pub fn pair(titles: [&str; 2], [before, after]: [&FleetMap; 2]) -> Markup {
    let colours = &colours(&[before, after]);
    html! {
        div.pair.sides {
            div { h3.side { (titles[0]) } (Drawing { name: "before", colours, other: Some(after) }.map(before)) }
            div { h3.side { (titles[1]) } (Drawing { name: "after", colours, other: Some(before) }.map(after)) }
        }
    }
}

fn colours<'a>(maps: &[&'a FleetMap]) -> BTreeMap<&'a str, usize> {
    let tenants = maps.iter().flat_map(|map| &map.nodes).flat_map(|node| &node.tenants);
    let own = tenants.filter(|it| it.application.is_some()).map(|it| it.workload.as_str());
    own.collect::<BTreeSet<_>>().into_iter().zip((0..COLOURS).cycle()).collect()
}

fn requested(node: &MappedNode, measure: Measure) -> f64 {
    node.tenants.iter().fold(0.0, |sum, tenant| sum + measure(&tenant.requests))
}

/// By the resource that runs out first.
fn fullness(node: &MappedNode) -> f64 {
    let shares =
        RESOURCES.map(|(_, measure, ..)| requested(node, measure) / measure(&node.capacity));
    shares.into_iter().filter(|share| share.is_finite()).fold(0.0, f64::max)
}

/// The nodes in use as if they were one, with its largest applications for workloads.
fn summary(nodes: &[(usize, &MappedNode)]) -> Markup {
    let used = || nodes.iter().map(|(_, node)| *node).filter(|node| node.in_use);
    let Some(first) = used().next() else { return html! {} };
    let merged = |name: &str, tenants: &[Tenant]| Tenant {
        application: tenants
            .iter()
            .map(|it| &it.application)
            .all_equal_value()
            .ok()
            .cloned()
            .flatten(),
        workload: name.to_owned(),
        pods: tenants.iter().map(|it| it.pods).sum(),
        requests: tenants.iter().map(|it| it.requests).sum(),
    };
    let by_owner =
        used().flat_map(|node| node.tenants.clone()).into_group_map_by(|it| it.application.clone());
    let owners = by_owner
        .iter()
        .map(|(name, all)| merged(name.as_ref().map_or("other owners", |it| it.as_str()), all));
    let mut tenants = owners
        .sorted_by(|a, b| {
            b.requests.cores.total_cmp(&a.requests.cores).then(a.workload.cmp(&b.workload))
        })
        .collect_vec();
    if tenants.len() > COLOURS {
        let rest = tenants.split_off(COLOURS - 1);
        tenants.push(merged(&format!("{} others", rest.len()), &rest));
    }
    let whole = MappedNode {
        name: NodeName::new("All nodes in use"),
        tier: None,
        ready: true,
        hourly_price: used().map(|node| node.hourly_price).sum(),
        capacity: used().map(|node| node.capacity).sum(),
        tenants,
        ..first.clone()
    };
    let colours = &whole.tenants.iter().map(|it| it.workload.as_str()).zip(0..).collect();
    Drawing { name: "", colours, other: None }.card(0, &whole)
}

impl Drawing<'_> {
    fn map(&self, map: &FleetMap) -> Markup {
        let nodes: Vec<_> = map.nodes.iter().enumerate().collect();
        let is_large = nodes.len() > MOST_CARDS;
        html! {
            @if nodes.is_empty() { p.muted { "There are no nodes." } }
            @for cluster in nodes.chunk_by(|a, b| a.1.cluster == b.1.cluster) {
                div.zones.large[is_large] {
                    @for zone in cluster.chunk_by(|a, b| a.1.zone == b.1.zone) { (self.zone(zone, is_large)) }
                }
            }
            @if is_large {
                p.legend.muted {
                    span { i.tile.idle {} "idle" }
                    span { @for shade in 1..=SHADES as u8 { i.tile.(format!("shade{shade}")) {} } "emptier to fuller" }
                    span { i.tile.down {} "not ready" }
                    span { "Choose a node to see its pods." }
                }
            }
        }
    }

    fn zone(&self, nodes: &[(usize, &MappedNode)], is_large: bool) -> Markup {
        let (first, used) = (nodes[0].1, nodes.iter().filter(|(_, node)| node.in_use).count());
        html! {
            div.zone {
                h3 {
                    (first.cluster)
                    @if let Some(zone) = &first.zone { " / " (zone) }
                    @if nodes.len() > 1 { span.muted { (used) " of " (nodes.len()) " nodes in use" } }
                }
                @if is_large { (summary(nodes)) (self.kinds(nodes)) } @else {
                    div.nodes { @for (index, node) in nodes { (self.card(*index, node)) } }
                }
            }
        }
    }

    /// The most common sizes of node each have their own squares.
    fn kinds(&self, nodes: &[(usize, &MappedNode)]) -> Markup {
        let size = |node: &MappedNode| {
            let parts = RESOURCES.iter().filter(|(_, measure, ..)| measure(&node.capacity) > 0.0);
            let mut parts = parts.map(|(label, measure, unit, scale)| {
                let amount = rounded(measure(&node.capacity) / scale);
                if unit.is_empty() { format!("{amount} {label}") } else { amount + unit }
            });
            parts.join(", ")
        };
        let by_size = nodes.iter().copied().into_group_map_by(|(_, node)| size(node)).into_iter();
        let mut kinds = by_size
            .sorted_by_key(|(size, nodes)| (Reverse(nodes.len()), size.clone()))
            .collect_vec();
        if kinds.len() > MOST_KINDS {
            let rest = kinds.drain(MOST_KINDS - 1..).flat_map(|(_, nodes)| nodes).collect();
            kinds.push(("Other sizes".to_owned(), rest));
        }
        html! {
            @for (size, nodes) in kinds {
                div.kind {
                    div { (size) span.muted { (nodes.iter().filter(|(_, node)| node.in_use).count()) " of " (nodes.len()) " in use" } }
                    (self.tiles(nodes))
                }
            }
        }
    }

    fn tiles(&self, mut nodes: Vec<(usize, &MappedNode)>) -> Markup {
        nodes.sort_by(|(_, a), (_, b)| {
            b.in_use.cmp(&a.in_use).then(fullness(b).total_cmp(&fullness(a)))
        });
        html! {
            div.tiles {
                @for (index, node) in nodes {
                    @let id = format!("{}-{index}", self.name);
                    @let shade = format!("shade{}", (fullness(node) * SHADES).ceil().clamp(1.0, SHADES));
                    @let look = if !node.ready { "down" } else if node.in_use { &shade } else { "idle" };
                    button.tile.(look).changed[self.differs(index, node)] popovertarget=(id)
                        title={ (node.name) ": " (format!("{:.0}% full", fullness(node) * 100.0)) } {}
                    div id=(id) popover { (self.card(index, node)) }
                }
            }
        }
    }

    fn differs(&self, index: usize, node: &MappedNode) -> bool {
        self.other.is_some_and(|other| other.nodes.get(index) != Some(node))
    }

    fn card(&self, index: usize, node: &MappedNode) -> Markup {
        html! {
            div.node.idle[!node.in_use].changed[self.differs(index, node)] {
                h4 {
                    span { (node.name) }
                    @if !node.ready { span.badge.bad { "not ready" } }
                    @if node.tier.as_deref() == Some("edge") { span.badge.plain { "edge" } }
                    @if let Some(price) = node.hourly_price { span.price { (money(price)) "/h" } }
                }
                @for (label, measure, unit, scale) in RESOURCES {
                    @let [used, all] = [requested(node, measure), measure(&node.capacity)];
                    @if all > 0.0 {
                        div.meter {
                            span { (label) }
                            (self.bar(node, measure))
                            span { (rounded(used / scale)) " / " (rounded(all / scale)) (unit) }
                        }
                    }
                }
                ul {
                    @for tenant in node.tenants.iter().take(MOST_TENANTS) {
                        li.(self.colour(tenant)) title=(tenant.application.as_ref().map_or("another owner's", |it| it.as_str())) {
                            (tenant.workload) @if tenant.pods > 1 { " ×" (tenant.pods) }
                        }
                    }
                    @if node.tenants.len() > MOST_TENANTS { li.muted { "and " (node.tenants.len() - MOST_TENANTS) " more" } }
                    @if node.tenants.is_empty() { li.muted { "No pods" } }
                }
            }
        }
    }

    fn bar(&self, node: &MappedNode, measure: Measure) -> Markup {
        let all = measure(&node.capacity).max(requested(node, measure));
        let parts = node.tenants.iter().scan(0.0, |end, tenant| {
            let (start, width) = (*end, measure(&tenant.requests));
            *end += width;
            Some((tenant, start, width))
        });
        html! {
            svg.bar aria-hidden="true" {
                @for (tenant, start, width) in parts.filter(|(.., width)| *width > 0.0) {
                    rect.(self.colour(tenant)) x=(percent(start, all)) width=(percent(width, all)) height="100%" {}
                }
            }
        }
    }

    fn colour(&self, tenant: &Tenant) -> String {
        let own =
            self.colours.get(tenant.workload.as_str()).filter(|_| tenant.application.is_some());
        own.map_or("foreign".to_owned(), |colour| format!("hue{colour}"))
    }
}

fn rounded(amount: f64) -> String {
    figure(if amount >= 10.0 { amount.round() } else { (amount * 100.0).round() / 100.0 })
}
