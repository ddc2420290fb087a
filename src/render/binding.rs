//! Connects a model's variables to what they set, by dotted names such as `api.replicas`.

use std::collections::BTreeMap;

use super::Component;
use crate::ampl::Model;
use crate::diagnostic::{Diagnostic, Position, closest, did_you_mean, fold, has_errors};
use crate::fleet::{ComponentName, Object, TIER_LABEL, pod_template_path};
use crate::oam::Tier;
use crate::solver::VariableId;

const DIMENSIONS: [(&str, Dimension); 4] = [
    ("replicas", Dimension::Replicas),
    ("cpu", Dimension::Cpu),
    ("memory", Dimension::Memory),
    ("gpu", Dimension::Gpu),
];

#[derive(Clone, Debug)]
pub struct Sizing {
    pub model: Model,
    pub bindings: Vec<Binding>,
}

/// A variable that sets one dimension of a component's workload.
#[derive(Clone, Debug)]
pub struct Binding {
    pub variable: VariableId,
    pub component: ComponentName,
    /// Which of its manifests.
    pub workload: usize,
    pub dimension: Dimension,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dimension {
    Replicas,
    /// In cores.
    Cpu,
    /// In mebibytes.
    Memory,
    Gpu,
}

/// What a variable's name says.
#[derive(Clone, Copy)]
struct Target<'a> {
    component: &'a str,
    tier: Option<Tier>,
    dimension: Dimension,
}

pub fn bind(
    model: Model,
    declared: &[&str],
    components: &[Component],
    problems: &mut Vec<Diagnostic>,
) -> Sizing {
    let mut bindings = Vec::new();
    let mut bound: BTreeMap<(&str, usize, Dimension), &Position> = BTreeMap::new();
    // A component with a mistake may lack the workload that it is meant to have.
    let has_workloads = !has_errors(problems);
    for (index, (name, position)) in model.variables().enumerate() {
        let Some(target) = target(name, declared).unwrap_or_else(|problem| {
            problems.push(problem.at(position));
            None
        }) else {
            continue;
        };
        let component = ComponentName::new(target.component);
        let rendered =
            components.iter().find(|known| known.name == component).filter(|_| has_workloads);
        let workloads = rendered.map_or(Ok(vec![0]), |rendered| workloads(name, target, rendered));
        for workload in
            workloads.map_err(|problem| problems.push(problem.at(position))).unwrap_or_default()
        {
            if let Some(first) = bound
                .insert((target.component, workload, target.dimension), position)
                .filter(|_| has_workloads)
            {
                let problem =
                    Diagnostic::error(format!("`{name}` sets what another variable sets"));
                problems.push(problem.at(position).hint(format!("the other is at {first}")));
            }
            bindings.push(Binding {
                variable: VariableId(index),
                component: component.clone(),
                workload,
                dimension: target.dimension,
            });
        }
    }
    if let Some((_, position)) =
        model.variables().next().filter(|_| bindings.is_empty() && !has_errors(problems))
    {
        let warning = Diagnostic::warning("no variable of this model sets anything");
        problems
            .push(warning.at(position).hint("name one after a component, such as `api.replicas`"));
    }
    Sizing { model, bindings }
}

/// Which of the component's manifests the variable sets.
fn workloads(
    variable: &str,
    Target { tier, dimension, .. }: Target,
    component: &Component,
) -> Result<Vec<usize>, Diagnostic> {
    let of_tier = |tier: Tier| {
        let is_it = |object: &Object| {
            object.label(TIER_LABEL) == Some(tier.name())
                && object.name().ends_with(&format!("-{tier}"))
        };
        component
            .manifests
            .iter()
            .take(Tier::ALL.len())
            .position(|manifest| is_it(&manifest.object))
    };
    let (name, tiers) =
        (&component.name, Tier::ALL.into_iter().filter_map(of_tier).collect::<Vec<_>>());
    let refuse = |why: String, hint: String| {
        Err(Diagnostic::error(format!("`{variable}` {why}")).hint(hint))
    };
    match (tier, component.manifests.first().map(|manifest| manifest.object.kind())) {
        (Some(tier), _) => of_tier(tier).map_or_else(
            || {
                refuse(
                    format!("needs a tier that `{name}` lacks"),
                    format!("add `{tier}: {{}}` to its properties"),
                )
            },
            |index| Ok(vec![index]),
        ),
        (None, _) if tiers.len() > 1 && dimension == Dimension::Replicas => refuse(
            "does not say in which tier".into(),
            "write `….edgeWorkers.count` and `….cloudWorkers.count`".into(),
        ),
        (None, _) if !tiers.is_empty() => Ok(tiers),
        (None, Some(kind))
            if matches!(kind.pair(), ("apps", "Deployment" | "StatefulSet" | "ReplicaSet")) =>
        {
            Ok(vec![0])
        }
        (None, Some(kind))
            if dimension != Dimension::Replicas && pod_template_path(&kind).is_some() =>
        {
            Ok(vec![0])
        }
        (None, kind) => refuse(
            format!(
                "cannot be set on {}",
                kind.map_or("nothing".into(), |kind| format!("a {}", kind.kind))
            ),
            "a variable sets the first object of its component".into(),
        ),
    }
}

/// `None` for a variable that only the model itself uses.
fn target<'a>(variable: &str, components: &[&'a str]) -> Result<Option<Target<'a>>, Diagnostic> {
    if variable.starts_with("spec_components_") {
        let problem = Diagnostic::error(format!(
            "variables that spell a path, like `{variable}`, are not supported yet"
        ));
        return Err(problem.hint("name it after a component, such as `api.replicas`"));
    }
    let Some((whole_owner, field)) = variable.rsplit_once('.') else { return Ok(None) };
    let tier_named = |name: &str| {
        Tier::ALL
            .into_iter()
            .find(|tier| [fold(tier.name()), fold(&tier.workers())].contains(&fold(name)))
    };
    let (owner, tier) = whole_owner
        .rsplit_once('.')
        .and_then(|(owner, tier)| Some((owner, Some(tier_named(tier)?))))
        .unwrap_or((whole_owner, None));
    let matching: Vec<&str> =
        components.iter().copied().filter(|name| fold(name) == fold(owner)).collect();
    let exact = matching.iter().find(|name| name.replace('-', "_") == owner);
    let field = if tier.is_some() && fold(field) == "count" { "replicas" } else { field };
    let dimension =
        DIMENSIONS.iter().find(|(name, _)| *name == fold(field)).map(|(_, dimension)| *dimension);
    match (matching.as_slice(), exact, dimension) {
        ([component], _, Some(dimension)) | (_, Some(component), Some(dimension)) => {
            Ok(Some(Target { component, tier, dimension }))
        }
        ([], _, Some(_)) => Err(Diagnostic::error(format!("`{variable}` names no component"))
            .hint(did_you_mean(owner, components.iter().copied()))),
        (_, _, Some(_)) => Err(Diagnostic::error(format!("`{variable}` fits several components"))
            .hint("spell the name exactly, with `_` for `-`")),
        ([], _, None) => Ok(None),
        (_, _, None) => {
            let message = format!("`{variable}` sets nothing");
            Err(match closest(field, DIMENSIONS.map(|(name, _)| name)) {
                Some(name) => {
                    Diagnostic::error(message).hint(format!("did you mean `{whole_owner}.{name}`?"))
                }
                None => Diagnostic::warning(message)
                    .hint("a component has `replicas`, `cpu`, `memory` and `gpu`"),
            })
        }
    }
}
