//! Connects a model's variables to what they set: by a marker, a name that spells a path, or a
//! dotted name such as `api.replicas`.

use std::collections::BTreeMap;

use super::Component;
use super::field::{DIMENSIONS, Dimension, Field, Marker, WHAT_CAN_BE_SET, tier_named};
use crate::ampl::{Declared, Model};
use crate::diagnostic::{Diagnostic, Position, closest, did_you_mean, fold, has_errors};
use crate::fleet::{Address, ComponentName, Object, Quantity, TIER_LABEL, pod_template_path};
use crate::oam::Tier;
use crate::repo::Node;

#[derive(Clone, Debug)]
pub struct Sizing {
    pub model: Model,
    /// Of the files and markers that it was made from.
    pub digest: String,
    pub bindings: Vec<Binding>,
    /// For each `….on` that the model reads, the workloads whose pods it counts.
    pub counted: BTreeMap<String, Vec<Target>>,
}

/// A workload, as a component and one of its manifests.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Target {
    pub component: ComponentName,
    pub manifest: usize,
}

impl Target {
    pub fn address(&self, components: &[Component]) -> Option<Address> {
        let component = components.iter().find(|it| it.name == self.component)?;
        Some(component.address_of(component.manifests.get(self.manifest)?))
    }
}

/// A variable that sets one dimension of a workload.
#[derive(Clone, Debug)]
pub struct Binding {
    pub variable: String,
    pub position: Position,
    pub target: Target,
    pub dimension: Dimension,
    /// It sets the limit alone.
    pub is_limit: bool,
    /// What a marker allows.
    pub range: Option<(f64, f64)>,
    pub unit: Unit,
}

#[derive(Clone, Copy, Debug)]
pub enum Unit {
    /// That of the dimension.
    Usual,
    /// Memory by a path, which NebulOuS counts in Gi where the numbers are small. With the amount
    /// that the Application states, in Mi.
    ByMagnitude(Option<f64>),
}

struct Binder<'a> {
    application: &'a Node,
    declared: Vec<&'a str>,
    /// None if there is a mistake: a component may then lack the workload that it is meant to have.
    rendered: &'a [Component],
}

/// The names of the Application's components in its order, also of those that have a mistake. Then
/// come those that it does not state, such as the workloads of a chart.
pub fn declared<'a>(application: &'a Node, components: &'a [Component]) -> Vec<&'a str> {
    let written = application.find(&["spec", "components"]).map_or(&[][..], Node::items);
    let mut names: Vec<&str> =
        written.iter().map(|it| it.text_at(&["name"]).unwrap_or_default()).collect();
    let others = components.iter().map(|it| it.name.as_str()).filter(|it| !names.contains(it));
    names.extend(std::collections::BTreeSet::from_iter(others));
    names
}

pub fn bind(
    model: Model,
    digest: String,
    markers: &[Marker],
    application: &Node,
    components: &[Component],
    problems: &mut Vec<Diagnostic>,
) -> Sizing {
    let binder = Binder {
        application,
        declared: declared(application, components),
        rendered: if has_errors(problems) { &[] } else { components },
    };
    let mut bindings = Vec::new();
    let mut warned = Vec::new();
    for variable in model.variables() {
        match binder.bindings(variable, markers) {
            Ok(found) => bindings.extend(found),
            Err(problem) => {
                warned.push(variable.name);
                problems.push(problem.at(variable.position));
            }
        }
    }
    let mut taken = BTreeMap::new();
    for Binding { variable, position, target, dimension, is_limit, .. } in &bindings {
        if let Some(first) = taken.insert((target, dimension, is_limit), position) {
            let problem =
                Diagnostic::error(format!("`{variable}` sets what another variable sets"));
            problems.push(problem.at(position).hint(format!("the other is at {first}")));
        }
    }
    let mut counted = BTreeMap::new();
    for (name, position) in model.built_ins() {
        let Some(owner) = name.strip_suffix(".on") else { continue };
        match binder.counted(name, owner) {
            Ok(targets) => _ = counted.insert(owner.to_owned(), targets),
            Err(problem) => problems.push(problem.at(position)),
        }
    }
    let is_marker =
        |variable: &Declared| markers.iter().any(|it| it.position == *variable.position);
    for marker in model.variables().filter(|it| !it.is_used && is_marker(it)) {
        let names = model.variables().map(|it| it.name).filter(|name| *name != marker.name);
        let hint = closest(marker.name, names)
            .map_or("it gets its least value".into(), |it| format!("did you mean `{it}`?"));
        problems.push(
            Diagnostic::warning(format!("no model mentions `{}`", marker.name))
                .at(marker.position)
                .hint(hint),
        );
    }
    if !has_errors(problems) {
        let idle = model.variables_apart_from(bindings.iter().map(|it| it.variable.as_str()));
        problems.extend(idle.filter(|it| !warned.contains(&it.name)).map(|variable| {
            Diagnostic::warning(format!("`{}` is bound to nothing", variable.name)).at(variable.position).hint(
                "name it after a component, such as `api.replicas`, or tie it to such a variable in a constraint",
            )
        }));
    }
    Sizing { model, digest, bindings, counted }
}

impl Binder<'_> {
    /// None for a variable that only the model itself uses.
    fn bindings(&self, variable: Declared, markers: &[Marker]) -> Result<Vec<Binding>, Diagnostic> {
        let name = variable.name;
        let marked = markers.iter().filter(|marker| marker.variable == name);
        let mut fields: Vec<_> =
            marked.map(|marker| (marker.field, marker.range, Unit::Usual)).collect();
        if fields.is_empty() && name.starts_with("spec_components_") {
            fields.push(self.spelt(name).map(|(field, unit)| (field, None, unit))?);
        } else if fields.is_empty() {
            fields.extend(self.dotted(name)?.map(|field| (field, None, Unit::Usual)));
        }
        if variable.is_indexed && !fields.is_empty() {
            let problem =
                Diagnostic::error(format!("`{name}` has subscripts, but sets a single number"));
            return Err(
                problem.hint("for the replicas on each node, read `….on[n]`, which is built in")
            );
        }
        let mut bindings = Vec::new();
        for (field @ Field { dimension, is_limit, .. }, range, unit) in fields {
            bindings.extend(self.targets(name, field)?.into_iter().map(|target| {
                let (variable, position) = (name.to_owned(), variable.position.clone());
                Binding { variable, position, target, dimension, is_limit, range, unit }
            }));
        }
        Ok(bindings)
    }

    fn counted(&self, name: &str, owner: &str) -> Result<Vec<Target>, Diagnostic> {
        let (owner, tier) = split_tier(owner);
        let component =
            self.component(name, owner)?.ok_or_else(|| self.no_component(name, owner))?;
        // Like a size, and unlike a count, it may stand for both tiers.
        self.targets(name, Field { component, tier, dimension: Dimension::Cpu, is_limit: false })
    }

    fn targets(&self, name: &str, field: Field) -> Result<Vec<Target>, Diagnostic> {
        let declared = self.declared.get(field.component).copied();
        let Some(component) = self.rendered.iter().find(|it| Some(it.name.as_str()) == declared)
        else {
            return Ok(Vec::new());
        };
        if self.rendered.iter().filter(|it| it.name == component.name).count() > 1 {
            let message = format!(
                "`{name}` would size `{}`, which is deployed more than once",
                component.name
            );
            return Err(Diagnostic::error(message)
                .hint("size each copy with an `override`, or make each an Application"));
        }
        let target = |manifest| Target { component: component.name.clone(), manifest };
        Ok(workloads(name, field, component)?.into_iter().map(target).collect())
    }

    fn spelt(&self, name: &str) -> Result<(Field, Unit), Diagnostic> {
        let path: Vec<&str> = name.split('_').collect();
        let field = Field::at(self.application, &path).ok_or_else(|| {
            let problem = format!(
                "`{name}` spells the path /{}, where there is nothing to set",
                path.join("/")
            );
            Diagnostic::error(problem)
                .hint(format!("components and traits count from 0, and {WHAT_CAN_BE_SET}"))
        })?;
        let written = path.iter().try_fold(self.application, |node, step| {
            node.get(step).or_else(|| node.items().get(step.parse::<usize>().ok()?))
        });
        let stated = written.and_then(|node| Quantity::from_json(&node.to_json()).ok());
        let is_memory = field.dimension == Dimension::Memory;
        Ok((
            field,
            if is_memory {
                Unit::ByMagnitude(stated.map(Quantity::mebibytes))
            } else {
                Unit::Usual
            },
        ))
    }

    fn dotted(&self, name: &str) -> Result<Option<Field>, Diagnostic> {
        let Some((whole_owner, last)) = name.rsplit_once('.') else { return Ok(None) };
        let (owner, tier) = split_tier(whole_owner);
        let dimension = Dimension::named(if tier.is_some() && fold(last) == "count" {
            "replicas"
        } else {
            last
        });
        match (self.component(name, owner), dimension) {
            (component, Some(dimension)) => {
                let component = component?.ok_or_else(|| self.no_component(name, owner))?;
                Ok(Some(Field { component, tier, dimension, is_limit: false }))
            }
            (Ok(None), None) => Ok(None),
            (_, None) => {
                let message = format!("`{name}` sets nothing");
                Err(match closest(last, DIMENSIONS.map(|(known, _)| known)) {
                    Some(known) => Diagnostic::error(message)
                        .hint(format!("did you mean `{whole_owner}.{known}`?")),
                    None => Diagnostic::warning(message).hint(WHAT_CAN_BE_SET),
                })
            }
        }
    }

    fn component(&self, name: &str, owner: &str) -> Result<Option<usize>, Diagnostic> {
        let matching: Vec<usize> = (0..self.declared.len())
            .filter(|index| fold(self.declared[*index]) == fold(owner))
            .collect();
        let exact = matching.iter().find(|index| self.declared[**index].replace('-', "_") == owner);
        match (matching.as_slice(), exact) {
            ([], _) => Ok(None),
            ([component], _) | (_, Some(component)) => Ok(Some(*component)),
            _ => Err(Diagnostic::error(format!("`{name}` fits several components"))
                .hint("spell the name exactly, with `_` for `-`")),
        }
    }

    fn no_component(&self, name: &str, owner: &str) -> Diagnostic {
        Diagnostic::error(format!("`{name}` names no component"))
            .hint(did_you_mean(owner, self.declared.iter().copied()))
    }
}

fn split_tier(owner: &str) -> (&str, Option<Tier>) {
    let split =
        owner.rsplit_once('.').and_then(|(owner, tier)| Some((owner, Some(tier_named(tier)?))));
    split.unwrap_or((owner, None))
}

/// Which of the component's manifests the variable sets.
fn workloads(
    variable: &str,
    Field { tier, dimension, .. }: Field,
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
