//! Keeps a model from changing what may not change just now.

use super::task::{Setting, Task};
use crate::solver::{Effort, Problem, Status};

impl Task<'_> {
    /// A restraint that the model rules out without any metric gives way: Git has the last word.
    pub(super) fn restrain(&mut self) {
        let range = |setting: &Setting| {
            let name = &setting.binding.variable;
            let fixed = self.demand.fixed.get(name);
            let least = fixed.or(self.demand.at_least.get(name))?;
            // What runs was rounded up to a whole step.
            Some((
                setting.binding.variable.clone(),
                least - 0.998 * setting.step(),
                *fixed.unwrap_or(&f64::INFINITY),
            ))
        };
        let ranges: Vec<_> = self.settings.iter().filter_map(range).collect();
        if ranges.is_empty() {
            return;
        }
        let mut base = self.without_values();
        for (name, least, most) in ranges {
            let narrow = |task: &Self| {
                let mut problem: Problem = task.instance.problem.clone();
                let variable = &mut problem.program.variables[task.instance.variable(&name)?.0];
                let least = if variable.integer { least.ceil() } else { least };
                (variable.lower, variable.upper) =
                    (variable.lower.max(least), variable.upper.min(most));
                Some(problem)
            };
            let allowed = narrow(&base)
                .filter(|it| it.solve(&[], Effort::BRISK).status != Status::Infeasible);
            if let Some((allowed, own)) = allowed.zip(narrow(self)) {
                (base.instance.problem, self.instance.problem) = (allowed, own);
            }
        }
    }

    /// The model as it is whatever the metrics are, within the restraints, and at its smallest.
    pub(super) fn unmeasured(&self) -> Self {
        let mut base = self.without_values();
        base.restrain();
        base.goals.clear();
        base
    }
}
