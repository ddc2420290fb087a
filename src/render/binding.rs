//! Connects a model's variables to what they set, by dotted names such as `api.replicas`.

use std::collections::BTreeMap;

use super::Component;
use crate::ampl::Model;
use crate::diagnostic::{Diagnostic, Position, closest, did_you_mean, fold, has_errors};
use crate::fleet::{ComponentName, pod_template_path};
use crate::solver::VariableId;

const DIMENSIONS: [(&str, Dimension); 4] = [
    ("replicas", Dimension::Replicas),
    ("cpu", Dimension::Cpu),
    ("memory", Dimension::Memory),
    ("gpu", Dimension::Gpu),
];
const TIERS: [&str; 4] = ["edge", "cloud", "edgeworkers", "cloudworkers"];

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

pub fn bind(
    model: Model,
    declared: &[&str],
    components: &[Component],
    problems: &mut Vec<Diagnostic>,
) -> Sizing {
    let mut bindings = Vec::new();
    let mut bound: BTreeMap<(&str, Dimension), &Position> = BTreeMap::new();
    for (index, (name, position)) in model.variables().enumerate() {
        let (component, dimension) = match target(name, declared) {
            Ok(Some(target)) => target,
            Ok(None) => continue,
            Err(problem) => {
                problems.push(problem.at(position));
                continue;
            }
        };
        if let Some(first) = bound.insert((component, dimension), position) {
            let problem = Diagnostic::error(format!("`{name}` sets what another variable sets"));
            problems.push(problem.at(position).hint(format!("the other is at {first}")));
        }
        let component = ComponentName::new(component);
        let workload = components
            .iter()
            .find(|known| known.name == component)
            .and_then(|known| known.manifests.first());
        if let Some(kind) = workload.map(|manifest| manifest.object.kind()) {
            let applies = match dimension {
                Dimension::Replicas => {
                    matches!(kind.pair(), ("apps", "Deployment" | "StatefulSet" | "ReplicaSet"))
                }
                _ => pod_template_path(&kind).is_some(),
            };
            if !applies && !has_errors(problems) {
                let problem =
                    Diagnostic::error(format!("`{name}` cannot be set on a {}", kind.kind));
                problems.push(
                    problem.at(position).hint("a variable sets the first object of its component"),
                );
            }
        }
        bindings.push(Binding { variable: VariableId(index), component, dimension });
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

/// `None` for a variable that only the model itself uses.
fn target<'a>(
    variable: &str,
    components: &[&'a str],
) -> Result<Option<(&'a str, Dimension)>, Diagnostic> {
    let unsupported = |what: &str| {
        let problem = Diagnostic::error(format!(
            "variables that {what}, like `{variable}`, are not supported yet"
        ));
        Err(problem.hint("name it after a component, such as `api.replicas`"))
    };
    if variable.starts_with("spec_components_") {
        return unsupported("spell a path");
    }
    let Some((owner, field)) = variable.rsplit_once('.') else { return Ok(None) };
    if owner.rsplit_once('.').is_some_and(|(_, tier)| TIERS.contains(&fold(tier).as_str())) {
        return unsupported("set one tier");
    }
    let matching: Vec<&str> =
        components.iter().copied().filter(|name| fold(name) == fold(owner)).collect();
    let exact = matching.iter().find(|name| name.replace('-', "_") == owner);
    let dimension =
        DIMENSIONS.iter().find(|(name, _)| *name == fold(field)).map(|(_, dimension)| *dimension);
    match (matching.as_slice(), exact, dimension) {
        ([only], _, Some(dimension)) | (_, Some(only), Some(dimension)) => {
            Ok(Some((only, dimension)))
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
                    Diagnostic::error(message).hint(format!("did you mean `{owner}.{name}`?"))
                }
                None => Diagnostic::warning(message)
                    .hint("a component has `replicas`, `cpu`, `memory` and `gpu`"),
            })
        }
    }
}
