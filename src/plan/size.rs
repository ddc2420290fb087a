//! Solves an application's model, and writes the answer into its workloads.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{ApplicationPlan, PlanInput, Refusal};
use crate::ampl::{Instance, MetricValues};
use crate::diagnostic::{Diagnostic, has_errors, quoted_list};
use crate::fleet::{
    Address, CPU, GPU, MEMORY, Object, Quantity, Replicas, Workload, autoscaled_workload, json,
    pod_template_path,
};
use crate::render::{Application, Binding, Component, Dimension, Sizing};
use crate::solver::{Linear, Program, Row, Sense, Status, Variable};

/// Each constraint costs one more solve when looking for the ones in conflict.
const MOST_CONSTRAINTS_EXPLAINED: usize = 200;

/// Workloads whose count belongs to an autoscaler that is in Git, or in a cluster and staying there.
pub fn autoscaled_workloads(input: &PlanInput) -> BTreeSet<Address> {
    let live = input.fleet.iter().flat_map(|(cluster, snapshot)| {
        let staying = snapshot
            .autoscalers
            .iter()
            .filter(|(key, _)| !input.leaving.contains_key(&(cluster.clone(), (*key).clone())));
        staying.map(|(_, target)| (cluster.clone(), target.clone()))
    });
    let written = input.applications.iter().flat_map(|application| application.addressed());
    written
        .filter_map(|((cluster, _), manifest)| {
            Some((cluster, autoscaled_workload(&manifest.object)?))
        })
        .chain(live)
        .collect()
}

pub fn size(
    application: &Application,
    input: &PlanInput,
    autoscaled: &BTreeSet<Address>,
) -> ApplicationPlan {
    let mut plan = ApplicationPlan {
        components: application.components.clone(),
        ..ApplicationPlan::default()
    };
    if let Some(sizing) = &application.sizing {
        apply_model(
            sizing,
            input.keeping_size.contains(&application.name),
            input,
            autoscaled,
            &mut plan,
        );
    }
    for Component { cluster, manifests, .. } in &mut plan.components {
        for manifest in manifests {
            let address = (cluster.clone(), manifest.object.key());
            // The count in Git is only where an autoscaled workload starts.
            if autoscaled.contains(&address) && input.running(&address).is_some() {
                json::remove(&mut manifest.object.0, &["spec", "replicas"]);
            }
        }
    }
    plan
}

fn apply_model(
    sizing: &Sizing,
    keeps_size: bool,
    input: &PlanInput,
    autoscaled: &BTreeSet<Address>,
    plan: &mut ApplicationPlan,
) {
    let no_metrics = MetricValues::new();
    let mut instance = sizing
        .model
        .instantiate(if keeps_size { &no_metrics } else { input.metrics }, &mut plan.problems);
    let mut live_values = Vec::new();
    for binding in &sizing.bindings {
        let address = workload_of(binding, &mut plan.components).map(|(address, _)| address);
        let (Some(address), Some(variable)) =
            (address, instance.variables.get_mut(binding.variable.0))
        else {
            continue;
        };
        if binding.dimension == Dimension::Replicas && autoscaled.contains(&address) {
            let problem = Diagnostic::error(format!(
                "`{}` and an autoscaler both set the count of {}",
                variable.name, address.1
            ));
            plan.problems.push(problem.at(&variable.position).hint("remove one of the two"));
        }
        restrict(&mut variable.item, binding.dimension);
        live_values.extend(
            input
                .running(&address)
                .and_then(|live| value_in(live, binding.dimension))
                .map(|value| (binding, value)),
        );
    }
    if has_errors(&plan.problems) {
        plan.refusal = Some(Refusal::Invalid);
        return;
    }

    let mut program = instance.program();
    let mut goals = match instance.missing.first() {
        _ if keeps_size => vec![(Sense::Minimize, distance_from(&live_values, &mut program))],
        None => instance.goals(),
        Some(first) => {
            let warning = Diagnostic::warning(format!("no value for {}", quoted_list(&instance.missing))).hint(format!(
                "running workloads keep their size and new ones get the least allowed; pass `--metric {first}=VALUE`"
            ));
            let declaration = sizing.model.metrics().find(|(name, _)| *name == first.as_str());
            plan.problems.push(Diagnostic {
                position: declaration.map(|(_, position)| position.clone()),
                ..warning
            });
            vec![(Sense::Minimize, distance_from(&live_values, &mut program))]
        }
    };
    // Among equally good answers, the smallest is the cheapest.
    let weighted = |sum: Linear, binding: &Binding| {
        sum.plus(weight(binding.dimension), &binding.variable.into())
    };
    goals.push((Sense::Minimize, sizing.bindings.iter().fold(Linear::default(), weighted)));
    let solution = program.solve(&goals);
    if !solution.is_found() {
        let (refusal, problem) = explain_failure(solution.status, &instance);
        return plan.refuse(refusal, problem);
    }
    plan.variables = instance.variable_values(&solution.values).collect();
    plan.objectives = instance.objective_values(&solution.values).collect();
    for binding in &sizing.bindings {
        if let Some((_, workload)) = workload_of(binding, &mut plan.components) {
            set(
                workload,
                binding.dimension,
                Linear::from(binding.variable).evaluate(&solution.values),
            );
        }
    }
}

fn workload_of<'a>(
    binding: &Binding,
    components: &'a mut [Component],
) -> Option<(Address, &'a mut Object)> {
    let component = components.iter_mut().find(|component| component.name == binding.component)?;
    let workload = &mut component.manifests.get_mut(binding.workload)?.object;
    Some(((component.cluster.clone(), workload.key()), workload))
}

/// Adds what Kubernetes demands. A limit of zero would mean no limit, so sizes stay above it.
fn restrict(variable: &mut Variable, dimension: Dimension) {
    let least = match dimension {
        Dimension::Replicas | Dimension::Gpu => 0.0,
        Dimension::Cpu => 0.001,
        Dimension::Memory => 1.0,
    };
    variable.lower = variable.lower.max(least);
    variable.integer |= dimension != Dimension::Cpu;
}

/// Makes dimensions comparable: a gibibyte weighs about as much as a core.
fn weight(dimension: Dimension) -> f64 {
    if dimension == Dimension::Memory { 1.0 / 1024.0 } else { 1.0 }
}

fn value_in(workload: &Workload, dimension: Dimension) -> Option<f64> {
    let stated = |resource| {
        Some(workload.main_requests.get(resource)).filter(|amount| *amount != Quantity::ZERO)
    };
    match (dimension, workload.replicas) {
        (Dimension::Replicas, Replicas::Count(count)) => Some(count.into()),
        (Dimension::Replicas, _) => None,
        (Dimension::Cpu, _) => stated(CPU).map(Quantity::units),
        (Dimension::Memory, _) => stated(MEMORY).map(Quantity::mebibytes),
        (Dimension::Gpu, _) => stated(GPU).map(Quantity::units),
    }
}

/// How far the variables are from what runs, as a goal to minimise.
fn distance_from(live_values: &[(&Binding, f64)], program: &mut Program) -> Linear {
    live_values.iter().fold(Linear::default(), |total, (binding, live)| {
        let (gap, variable) =
            (Linear::from(program.add(Variable::FREE)), Linear::from(binding.variable));
        program.rows.push(Row::at_least(gap.clone().plus(1.0, &variable), *live));
        program.rows.push(Row::at_least(gap.clone().plus(-1.0, &variable), -live));
        total.plus(weight(binding.dimension), &gap)
    })
}

fn set(workload: &mut Object, dimension: Dimension, value: f64) {
    let (resource, amount) = match dimension {
        Dimension::Replicas => return workload.set(&["spec", "replicas"], value as u64),
        // Rounded up, but not for the solver's noise.
        Dimension::Cpu => (CPU, Quantity::from_thousandths((value * 1000.0 - 1e-3).ceil() as u64)),
        Dimension::Memory => (MEMORY, Quantity::from_mebibytes(value as u64)),
        Dimension::Gpu => (GPU, Quantity::from_units(value as u64)),
    };
    let template =
        pod_template_path(&workload.kind()).and_then(|path| json::existing(&mut workload.0, path));
    let containers =
        template.and_then(|template| json::existing(template, &["spec", "containers"]));
    let Some(main) = containers.and_then(|containers| containers.get_mut(0)) else { return };
    let [request, limit] = ["requests", "limits"]
        .map(|bound| Quantity::from_json(&main["resources"][bound][resource]).ok());
    // A limit that was set apart from the request stays, as does the choice to have none.
    let limit_follows = dimension == Dimension::Gpu
        || limit == request
        || limit.is_some_and(|limit| limit < amount);
    for bound in ["requests", "limits"].into_iter().take(if limit_follows { 2 } else { 1 }) {
        *json::slot(main, &["resources", bound, resource]) = Value::from(amount.to_string());
    }
}

fn explain_failure(status: Status, instance: &Instance) -> (Refusal, Diagnostic) {
    let anywhere = instance.objectives.iter().map(|objective| &objective.position);
    let mut position =
        anywhere.chain(instance.variables.iter().map(|variable| &variable.position)).next();
    let (refusal, message, hint) = match status {
        Status::Infeasible => {
            let conflict = conflicting_constraints(instance);
            position =
                conflict.first().map(|index| &instance.constraints[*index].position).or(position);
            let names: BTreeSet<&str> =
                conflict.iter().map(|index| instance.constraints[*index].name.as_str()).collect();
            let what = if names.is_empty() { "the model".to_owned() } else { quoted_list(names) };
            let message = format!("no size within the variables' bounds satisfies {what}");
            (Refusal::Unplaced { proven: true }, message, "widen a bound or loosen a constraint")
        }
        Status::Unbounded => (
            Refusal::Invalid,
            "an objective can improve without end".into(),
            "give its variables bounds",
        ),
        _ => (
            Refusal::Unplaced { proven: false },
            "the solver found no answer".into(),
            "look for very large or very small numbers",
        ),
    };
    (refusal, Diagnostic { position: position.cloned(), ..Diagnostic::error(message).hint(hint) })
}

/// Constraints that cannot hold together, but could without any one of them.
fn conflicting_constraints(instance: &Instance) -> Vec<usize> {
    let whole = instance.program();
    let mut needed: Vec<usize> = (0..whole.rows.len()).collect();
    for candidate in 0..needed.len().min(MOST_CONSTRAINTS_EXPLAINED) {
        let others: Vec<usize> =
            needed.iter().copied().filter(|index| *index != candidate).collect();
        let rows = others.iter().map(|index| whole.rows[*index].clone()).collect();
        if (Program { variables: whole.variables.clone(), rows }).solve(&[]).status
            == Status::Infeasible
        {
            needed = others;
        }
    }
    needed
}
