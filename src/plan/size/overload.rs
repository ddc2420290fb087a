//! When the metrics leave no feasible size, asks for the one that violates least instead.
//!
//! What gives way is what asks for more: the constraints that the least size would break, and lower
//! bounds that come from a metric. Whatever caps the size stays, and so does any budget.

use std::collections::{BTreeMap, BTreeSet};

use super::task::Task;
use crate::ampl::{Instance, Placed};
use crate::diagnostic::Diagnostic;
use crate::solver::{Effort, Goal, Linear, Sense, Variable};

const TOLERANCE: f64 = 1e-6;

/// Something that has given way.
#[derive(Clone)]
pub struct Slack {
    /// Such as "`keep_up` (line 4)".
    name: String,
    amount: Linear,
    /// Equations mostly define variables, and so give way last.
    is_equation: bool,
}

impl Task<'_> {
    /// `None` unless the metrics are to blame.
    pub fn relaxed(&self) -> Option<Self> {
        (self.reads_metrics() && self.slacks.is_empty()).then_some(())?;
        let (mut task, base) = (self.clone(), self.unmeasured());
        let least = base.solve_alone().0;
        least.refusal.is_none().then_some(())?;
        task.loosen_bounds(&base.instance);

        let instance = &task.instance;
        let touches = |index: &usize, is_it: fn(&Placed) -> bool| {
            let read: BTreeSet<_> =
                instance.problem.inputs_of(instance.rows_of(&instance.constraints[*index]));
            instance
                .placed
                .iter()
                .any(|(placed, variable)| is_it(placed) && read.contains(variable))
        };
        let candidates = (0..instance.constraints.len())
            .filter(|index| !touches(index, |it| *it == Placed::Cost));
        let candidates: Vec<usize> = candidates.collect();

        let mut probe = instance.clone();
        for setting in &task.settings {
            let variable = &mut probe.problem.program.variables[setting.variable.0];
            let lowest = least.sizes.get(&setting.binding.variable).copied().unwrap_or(0.0);
            variable.lower = variable.lower.max(lowest).min(variable.upper);
        }
        let slacks: Vec<Slack> =
            candidates.iter().map(|index| soften(&mut probe, *index)).collect();
        let goals =
            [vec![task.smallest()], goals(slacks.iter().map(|slack| (slack, 1.0)))].concat();
        let at_least =
            Some(probe.problem.solve(&goals, Effort::BRISK)).filter(|it| it.is_found())?.values;

        // Without their room, the pods on each node can be whatever a constraint asks.
        let unmeasured: BTreeSet<String> =
            base.instance.constraints.iter().map(|it| base.instance.name_of(it)).collect();
        let is_demand_on_nodes = |index: &usize| {
            touches(index, |_| true)
                && !unmeasured.contains(&instance.name_of(&instance.constraints[*index]))
        };
        let amounts =
            candidates.into_iter().zip(slacks.iter().map(|slack| slack.amount.evaluate(&at_least)));
        let broken: Vec<(usize, f64)> = amounts
            .filter(|(index, amount)| *amount > TOLERANCE || is_demand_on_nodes(index))
            .collect();

        // Each counts by the share of it that is still unmet, so that their units do not matter.
        let mut weights = vec![1.0; task.slacks.len()];
        for (index, amount) in broken {
            task.slacks.push(soften(&mut task.instance, index));
            weights.push(if amount > TOLERANCE { amount } else { 1.0 });
        }
        let heaviest = weights.iter().copied().fold(0.0, f64::max);
        let weighted =
            task.slacks.iter().zip(weights.iter().map(|weight| (heaviest / weight).min(1e6)));
        task.goals = [self::goals(weighted), task.goals].concat();
        (!task.slacks.is_empty()).then_some(task)
    }

    /// The warning for an answer that does not meet all that has given way.
    pub(super) fn overload(&self, values: &[f64]) -> Option<Diagnostic> {
        let unmet = self.slacks.iter().filter(|slack| slack.amount.evaluate(values) > TOLERANCE);
        let names: Vec<&str> = unmet.map(|slack| slack.name.as_str()).take(12).collect();
        let hint = match self.demand.fixed.is_empty() {
            true => "raise a bound or the budget, or add nodes",
            false => {
                "metrics change CPU and memory at most hourly, and not during a rollout; let the model set the count too"
            }
        };
        let message = format!(
            "`{}` is overloaded: it gets the size that comes closest to {}",
            self.name,
            names.join(", ")
        );
        let position = self.settings.first().map(|setting| setting.binding.position.clone());
        (!names.is_empty())
            .then(|| Diagnostic { position, ..Diagnostic::warning(message).hint(hint) })
    }

    fn loosen_bounds(&mut self, base: &Instance) {
        let variables = &base.problem.program.variables;
        let usual: BTreeMap<String, Variable> =
            base.variables().map(|(id, name, _)| (name, variables[id.0])).collect();
        let own: Vec<_> =
            self.instance.variables().map(|(id, name, at)| (id, name, at.line)).collect();
        for (id, name, line) in own {
            let Some(usual) = usual.get(&name) else { continue };
            let variable = &mut self.instance.problem.program.variables[id.0];
            let wanted = variable.lower;
            (variable.lower, variable.upper) =
                (usual.lower.min(wanted), variable.upper.max(usual.lower));
            if wanted > usual.lower {
                let short = Linear::from(wanted).minus(id);
                let amount = self.instance.problem.max(vec![short, 0.0.into()]);
                self.slacks.push(Slack {
                    name: format!("the lower bound of `{name}` (line {line})"),
                    amount,
                    is_equation: false,
                });
            }
        }
    }
}

fn soften(instance: &mut Instance, index: usize) -> Slack {
    let constraint = instance.constraints[index].clone();
    let is_equation = instance.rows_of(&constraint).iter().all(|row| row.lower == row.upper);
    Slack { name: instance.list(&[&constraint]), amount: instance.soften(&constraint), is_equation }
}

/// As goals to maximise, which rank before spreading and cost.
fn goals<'a>(slacks: impl Iterator<Item = (&'a Slack, f64)>) -> Vec<Goal> {
    let mut sums = [Linear::default(), Linear::default()];
    slacks.for_each(|(slack, weight)| {
        sums[usize::from(!slack.is_equation)].add(-weight, &slack.amount)
    });
    sums.into_iter()
        .filter(Linear::varies)
        .map(|expression| Goal { sense: Sense::Maximize, expression })
        .collect()
}
