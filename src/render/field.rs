//! The fields of an Application that a variable can set, and the markers that stand in them.

use serde_json::Value;

use crate::diagnostic::{Diagnostic, Position, fold};
use crate::fleet::Quantity;
use crate::oam::Tier;
use crate::repo::{Content, MarkerText, Node};

pub const DIMENSIONS: [(&str, Dimension); 4] = [
    ("replicas", Dimension::Replicas),
    ("cpu", Dimension::Cpu),
    ("memory", Dimension::Memory),
    ("gpu", Dimension::Gpu),
];
const SIZING_TRAITS: [&str; 3] = ["scaler", "resource", "nodePlacement"];
/// Steps of a path that say nothing about which field it ends in.
const PASSAGES: [&str; 7] =
    ["properties", "objects", "spec", "template", "containers", "resources", "0"];
pub const WHAT_CAN_BE_SET: &str =
    "a variable can set a component's `replicas`, `cpu`, `memory` and `gpu`";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dimension {
    Replicas,
    /// In cores.
    Cpu,
    /// In mebibytes.
    Memory,
    Gpu,
}

#[derive(Clone, Copy, Debug)]
pub struct Field {
    /// By its place in the Application.
    pub component: usize,
    pub tier: Option<Tier>,
    pub dimension: Dimension,
    /// The limit alone, and not the request.
    pub is_limit: bool,
}

pub struct Marker {
    pub variable: String,
    pub position: Position,
    pub field: Field,
    pub range: Option<(f64, f64)>,
}

impl Dimension {
    pub fn named(name: &str) -> Option<Self> {
        DIMENSIONS.iter().find(|(known, _)| *known == fold(name)).map(|(_, dimension)| *dimension)
    }
}

pub fn tier_named(name: &str) -> Option<Tier> {
    Tier::ALL
        .into_iter()
        .find(|tier| [fold(tier.name()), fold(&tier.workers())].contains(&fold(name)))
}

impl Field {
    /// The field at a path from the top of an Application, which need not be written yet.
    pub fn at(application: &Node, path: &[&str]) -> Option<Self> {
        let ["spec", "components", index, within @ ..] = path else { return None };
        let component: usize = index.parse().ok()?;
        let written = application.find(&["spec", "components"])?.items().get(component)?;
        let within = match within {
            ["traits", index, rest @ ..] | ["properties", "traits", index, rest @ ..] => {
                let kind = written
                    .get("traits")?
                    .items()
                    .get(index.parse::<usize>().ok()?)?
                    .text_at(&["type"])?;
                SIZING_TRAITS.contains(&kind).then_some(rest)?
            }
            _ => within,
        };
        let mut steps = within.iter().copied().filter(|step| !PASSAGES.contains(step)).peekable();
        let tier = steps.next_if(|step| tier_named(step).is_some()).and_then(tier_named);
        let bound = steps.next_if(|step| matches!(*step, "requests" | "limits" | "limit"));
        let dimension = match steps.next()? {
            "count" if tier.is_some() => Dimension::Replicas,
            name => Dimension::named(name)?,
        };
        let is_limit =
            bound.is_some_and(|bound| bound != "requests") && dimension != Dimension::Gpu;
        steps.next().is_none().then_some(Self { component, tier, dimension, is_limit })
    }
}

/// Puts the least value of each marker in its place, so that the Application renders.
pub fn take_markers(application: &mut Node, problems: &mut Vec<Diagnostic>) -> Vec<Marker> {
    let mut found = Vec::new();
    find_markers(application, application, &mut Vec::new(), &mut found, problems);
    let take = |(path, marker): (Vec<String>, Marker)| {
        let least = marker.range.map_or(1.0, |(least, _)| least);
        let node =
            path.iter().try_fold(&mut *application, |node, step| match &mut node.content {
                Content::List(items) => items.get_mut(step.parse::<usize>().ok()?),
                Content::Map(fields) => {
                    fields.iter_mut().find(|(key, _)| key == step).map(|(_, it)| it)
                }
                _ => None,
            })?;
        node.content = match marker.field.dimension {
            Dimension::Cpu => Content::Text(format!("{}m", (least * 1000.0).round().max(1.0))),
            Dimension::Memory => Content::Text(format!("{}Mi", least.ceil().max(1.0))),
            Dimension::Replicas | Dimension::Gpu => Content::Number((least.ceil() as u64).into()),
        };
        Some(marker)
    };
    found.into_iter().filter_map(take).collect()
}

fn find_markers(
    application: &Node,
    node: &Node,
    path: &mut Vec<String>,
    found: &mut Vec<(Vec<String>, Marker)>,
    problems: &mut Vec<Diagnostic>,
) {
    if let Some(MarkerText { variable, range }) = MarkerText::of(node) {
        let steps: Vec<&str> = path.iter().map(String::as_str).collect();
        let mut refuse = |message: &str, hint: &str| {
            problems.push(Diagnostic::error(message).at(&node.position).hint(hint))
        };
        match (Field::at(application, &steps), range) {
            (Some(field), _) => {
                let range = range.map(|ends| ends.map(|end| amount(end, field.dimension)));
                let range = match range {
                    Some([Some(least), Some(most)]) if least <= most => Some((least, most)),
                    Some(_) => {
                        refuse(
                            "this marker's range is not from a lower amount to a higher one",
                            "write it like `{0.5..2}` or `{256Mi..1Gi}`",
                        );
                        None
                    }
                    None => None,
                };
                let (variable, position) = (variable.to_owned(), node.position.clone());
                return found.push((path.clone(), Marker { variable, position, field, range }));
            }
            (None, Some(_)) => return refuse("a marker cannot stand here", WHAT_CAN_BE_SET),
            (None, None) => {}
        }
    }
    let items = node.items().iter().enumerate().map(|(index, item)| (index.to_string(), item));
    for (step, child) in items.chain(node.fields().iter().map(|(key, value)| (key.clone(), value)))
    {
        path.push(step);
        find_markers(application, child, path, found, problems);
        path.pop();
    }
}

/// A bare number is in the unit that models use.
fn amount(text: &str, dimension: Dimension) -> Option<f64> {
    let quantity = || Quantity::from_json(&Value::from(text)).ok();
    text.parse().ok().or_else(|| match dimension {
        Dimension::Cpu => quantity().map(Quantity::units),
        Dimension::Memory => quantity().map(Quantity::mebibytes),
        Dimension::Replicas | Dimension::Gpu => None,
    })
}
