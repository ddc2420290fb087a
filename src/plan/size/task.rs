//! One application's model, tied to its workloads and ready to be solved.

use std::collections::{BTreeMap, BTreeSet};

use super::fleet::Nodes;
use crate::ampl::{Instance, MetricValues, without_noise};
use crate::diagnostic::{Diagnostic, has_errors, quoted_list};
use crate::fleet::{Address, AppName, Object};
use crate::plan::{ApplicationPlan, PlanInput, Refusal};
use crate::render::{Application, Binding, Component, Dimension, Sizing, Target, Unit};
use crate::solver::{Effort, Goal, Linear, Row, Solution, Status, Variable, VariableId};

/// NebulOuS reads amounts of memory up to this as gibibytes.
const MOST_GIBIBYTES: f64 = 512.0;

pub struct Task<'a> {
    pub input: &'a PlanInput<'a>,
    pub name: &'a AppName,
    pub sizing: &'a Sizing,
    pub nodes: Nodes<'a>,
    pub instance: Instance,
    pub settings: Vec<Setting<'a>>,
    /// The model's objectives; while it holds, the distance from what runs.
    pub goals: Vec<Goal>,
    /// Whether the size is held as it runs, for want of a metric.
    pub holds: bool,
    written: ApplicationPlan,
}

/// A variable, and the number in a workload that it sets.
pub struct Setting<'a> {
    pub binding: &'a Binding,
    pub address: Address,
    pub variable: VariableId,
    /// What 1 of the variable is, in the dimension's unit.
    pub scale: f64,
    /// The value that stands for what runs.
    pub live: Option<f64>,
}

impl Setting<'_> {
    /// In the variable's own unit.
    pub fn step(&self) -> f64 {
        if self.scale == 1.0 { self.binding.dimension.step() } else { 1.0 }
    }

    pub fn differs_from_live(&self, values: &[f64]) -> bool {
        let dimension = self.binding.dimension;
        let chosen = dimension.quantity(values[self.variable.0] * self.scale);
        self.live.is_some_and(|live| dimension.quantity(live * self.scale) != chosen)
    }

    fn weight(&self) -> f64 {
        self.binding.dimension.weight() * self.scale
    }
}

impl<'a> Task<'a> {
    /// `None` without a model; also with a mistake in it, for which `written` is then refused.
    pub fn new(
        application: &'a Application,
        input: &'a PlanInput<'a>,
        autoscaled: &BTreeSet<Address>,
        written: &mut ApplicationPlan,
    ) -> Option<Self> {
        let (name, sizing) = (&application.name, application.sizing.as_ref()?);
        let (keeps_size, no_metrics) = (input.keeping_size.contains(name), MetricValues::new());
        let nodes = Nodes::of(application, input.fleet);
        let metrics = if keeps_size { &no_metrics } else { input.metrics };
        let mut instance = sizing.model.instantiate(metrics, Some(&nodes), &mut written.problems);
        let mut settings = Vec::new();
        for binding in &sizing.bindings {
            let address = workload_at(&binding.target, &mut written.components).map(|(it, _)| it);
            let Some((address, variable)) = address.zip(instance.variable(&binding.variable))
            else {
                continue;
            };
            if binding.dimension == Dimension::Replicas && autoscaled.contains(&address) {
                let problem = format!(
                    "`{}` and an autoscaler both set the count of {}",
                    binding.variable, address.1
                );
                written.problems.push(
                    Diagnostic::error(problem).at(&binding.position).hint("remove one of the two"),
                );
            }
            let scale = restrict(&mut instance.problem.program.variables[variable.0], binding);
            let live = input.running(&address).and_then(|live| binding.dimension.value_in(live));
            let live = live.filter(|_| !binding.is_limit).map(|live| live / scale);
            settings.push(Setting { binding, address, variable, scale, live });
        }
        if has_errors(&written.problems) {
            written.refusal = Some(Refusal::Invalid);
            return None;
        }
        // A limit is set after its request, which would otherwise take it along.
        settings.sort_by_key(|setting| setting.binding.is_limit);
        written.problems.extend(missing_metrics(sizing, &instance).filter(|_| !keeps_size));
        written.params = instance
            .params
            .iter()
            .map(|(name, value)| (name.clone(), without_noise(*value, 0.0)))
            .collect();
        let (holds, goals) = (keeps_size || !instance.missing.is_empty(), instance.goals());
        let mut task = Self {
            input,
            name,
            sizing,
            nodes,
            instance,
            settings,
            goals,
            holds,
            written: written.clone(),
        };
        task.keep_limits_above_requests();
        if holds {
            task.goals = vec![Goal::least(task.distance_from_live())];
        }
        Some(task)
    }

    fn keep_limits_above_requests(&mut self) {
        let (limits, requests): (Vec<_>, Vec<_>) =
            self.settings.iter().partition(|it| it.binding.is_limit);
        for (limit, request) in itertools::iproduct!(limits, requests) {
            if (&limit.address, limit.binding.dimension)
                == (&request.address, request.binding.dimension)
            {
                let excess = [(request.variable, request.scale), (limit.variable, -limit.scale)];
                self.instance.problem.require(Row::at_most(excess.into_iter().collect(), 0.0));
            }
        }
    }

    fn distance_from_live(&mut self) -> Linear {
        let mut total = Linear::default();
        for (setting, live) in self.settings.iter().filter_map(|it| Some((it, it.live?))) {
            let gap = Linear::from(self.instance.problem.add(Variable::AMOUNT));
            for sign in [1.0, -1.0] {
                self.instance.problem.require(Row::at_least(
                    gap.clone().plus(sign, &setting.variable.into()),
                    sign * live,
                ));
            }
            total.add(setting.weight(), &gap);
        }
        total
    }

    /// The last of all goals.
    pub fn smallest(&self) -> Goal {
        Goal::least(self.settings.iter().map(|it| (it.variable, it.weight())).collect::<Linear>())
    }

    pub fn speaks_of_nodes(&self) -> bool {
        !self.instance.placed.is_empty()
    }

    /// Without metric values, nothing that runs is resized to fit.
    fn may_adapt(&self) -> bool {
        !self.holds || self.settings.iter().all(|setting| setting.live.is_none())
    }

    /// The best size if there were room for any, and whether the fleet has a say all the same.
    pub fn solve_alone(&self) -> (ApplicationPlan, bool) {
        if self.speaks_of_nodes() {
            return (self.at_least_size(), true);
        }
        let solution = self.solve_with(self.smallest());
        if !solution.is_found() {
            return (self.refused(solution.status), false);
        }
        // An answer that is smallest in every way is the cheapest on any fleet.
        let could_be_smaller = |setting: &Setting| {
            let (id, value) = (setting.variable, solution.values[setting.variable.0]);
            let is_less = |other: f64| other < value - setting.step() / 2.0;
            is_less(self.instance.problem.program.variables[id.0].lower)
                && self.solve_with(Goal::least(id)).values.get(id.0).copied().is_some_and(is_less)
        };
        let has_choice = self.may_adapt()
            && self.settings.len() > 1
            && self.settings.iter().any(could_be_smaller);
        (self.answered(&self.instance, &solution), has_choice)
    }

    /// Whether the model allows a size that is smaller in some way than that of `alone`.
    pub fn could_do_with_less(&self, alone: &ApplicationPlan) -> bool {
        let has_less = |setting: &Setting| {
            let least =
                self.instance.problem.solve(&[Goal::least(setting.variable)], Effort::BRISK);
            let chosen = alone.variables.get(&setting.binding.variable).and_then(|it| it.as_f64());
            least
                .values
                .get(setting.variable.0)
                .zip(chosen)
                .is_none_or(|(least, chosen)| *least < chosen - setting.step() / 2.0)
        };
        self.may_adapt() && self.settings.iter().any(has_less)
    }

    fn solve_with(&self, last: Goal) -> Solution {
        self.instance.problem.solve(&[self.goals.clone(), vec![last]].concat(), Effort::BRISK)
    }

    /// `instance` is the task's own, or one with more rows.
    pub fn answered(
        &self,
        instance: &Instance,
        Solution { status, values }: &Solution,
    ) -> ApplicationPlan {
        let mut plan = self.sized(|setting| values[setting.variable.0]);
        plan.variables = instance.variable_values(values);
        plan.objectives = instance.objective_values(values);
        plan.reason = self.reason(instance, values);
        plan.is_unproven = *status != Status::Optimal;
        let position = self.sizing.model.built_ins().next().map(|(_, position)| position);
        plan.problems.extend(self.nodes.warnings(position));
        plan
    }

    fn refused(&self, status: Status) -> ApplicationPlan {
        let instance = &self.instance;
        let conflict = if status == Status::Infeasible { instance.conflict() } else { Vec::new() };
        let refusal = match status {
            Status::Unbounded => Refusal::Invalid,
            _ => Refusal::Unplaced { proven: status == Status::Infeasible },
        };
        let mut plan = self.written.clone();
        plan.refuse(
            refusal,
            instance.failure(status, &conflict, "no size within the variables' bounds"),
        );
        plan
    }

    /// The instance with these values, as they are reported, for its settings.
    pub fn with_sizes(&self, instance: &Instance, sizes: &[f64]) -> Instance {
        self.confined(instance, sizes, |_, size| 1e-7 * size)
    }

    /// The same for values that run, and so were rounded up to a whole step.
    pub fn as_it_runs(&self, instance: &Instance, sizes: &[f64]) -> Instance {
        self.confined(instance, sizes, |setting, _| 0.998 * setting.step())
    }

    fn confined(
        &self,
        instance: &Instance,
        sizes: &[f64],
        below: fn(&Setting, f64) -> f64,
    ) -> Instance {
        let mut confined = instance.clone();
        for (setting, &size) in self.settings.iter().zip(sizes) {
            let variable = &mut confined.problem.program.variables[setting.variable.0];
            let (below, above) =
                if variable.integer { (0.0, 0.0) } else { (below(setting, size), 1e-9 * size) };
            (variable.lower, variable.upper) =
                (variable.lower.max(size - below), variable.upper.min(size + above));
        }
        confined
    }

    pub fn lower_bound(&self, setting: &Setting) -> f64 {
        let Variable { lower, integer, .. } =
            self.instance.problem.program.variables[setting.variable.0];
        if integer { lower.ceil() } else { lower }
    }

    pub fn at_least_size(&self) -> ApplicationPlan {
        self.sized(|setting| self.lower_bound(setting))
    }

    pub fn sized(&self, value: impl Fn(&Setting) -> f64) -> ApplicationPlan {
        let mut plan = self.written.clone();
        for setting @ Setting { binding, scale, .. } in &self.settings {
            if let Some((_, workload)) = workload_at(&binding.target, &mut plan.components) {
                binding.dimension.set(workload, value(setting) * scale, binding.is_limit);
            }
        }
        plan
    }

    /// The workloads whose pods each `….on` counts.
    pub fn counted(&self) -> BTreeMap<&'a str, Vec<Address>> {
        let address = |Target { component, manifest }: &Target| {
            let component = self.written.components.iter().find(|it| it.name == *component)?;
            Some(component.address_of(component.manifests.get(*manifest)?))
        };
        let counted = self.sizing.counted.iter();
        counted
            .map(|(owner, targets)| (owner.as_str(), targets.iter().filter_map(address).collect()))
            .collect()
    }
}

fn workload_at<'a>(
    target: &Target,
    components: &'a mut [Component],
) -> Option<(Address, &'a mut Object)> {
    let component = components.iter_mut().find(|component| component.name == target.component)?;
    let workload = &mut component.manifests.get_mut(target.manifest)?.object;
    Some(((component.cluster.clone(), workload.key()), workload))
}

/// Adds what the marker and Kubernetes demand, and returns the variable's scale.
fn restrict(variable: &mut Variable, binding: &Binding) -> f64 {
    let (least, most) = binding.range.unwrap_or((0.0, f64::INFINITY));
    variable.lower = variable.lower.max(least).max(binding.dimension.least());
    variable.upper = variable.upper.min(most);
    variable.integer |= binding.dimension != Dimension::Cpu;
    let Unit::ByMagnitude(stated) = binding.unit else { return 1.0 };
    let is_stated_within = stated.is_some_and(|it| (variable.lower..=variable.upper).contains(&it));
    if variable.upper <= MOST_GIBIBYTES && !is_stated_within { 1024.0 } else { 1.0 }
}

fn missing_metrics(sizing: &Sizing, instance: &Instance) -> Option<Diagnostic> {
    let first = instance.missing.first()?;
    let declaration = sizing.model.metrics().find(|metric| metric.name == first.as_str())?;
    let warning = Diagnostic::warning(format!("no value for {}", quoted_list(&instance.missing)));
    Some(warning.at(declaration.position).hint(format!(
        "running workloads keep their size and new ones get the least allowed; pass `--metric {first}=VALUE`"
    )))
}
