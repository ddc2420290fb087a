//! Linear and mixed-integer programs, and how they are put to HiGHS.

use highs::{HighsModelStatus, HighsSolutionStatus, RowProblem};

use super::{Linear, Solution, Status, VariableId};

/// How far a later goal may worsen an earlier one, relative to its size: rounding errors only.
pub(super) const GOAL_SLACK: f64 = 1e-9;

#[derive(Clone, Debug, Default)]
pub struct Program {
    pub variables: Vec<Variable>,
    pub rows: Vec<Row>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Variable {
    pub lower: f64,
    pub upper: f64,
    pub integer: bool,
}

/// `lower <= expression <= upper`.
#[derive(Clone, Debug)]
pub struct Row {
    pub expression: Linear,
    pub lower: f64,
    pub upper: f64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Precision {
    Ordinary,
    /// For programs with switches: a large factor multiplies whatever a switch is off by.
    Fine,
}

impl Variable {
    pub const FREE: Self = Self { lower: f64::NEG_INFINITY, upper: f64::INFINITY, integer: false };
    pub const SWITCH: Self = Self::count(1.0);
    pub const AMOUNT: Self = Self { lower: 0.0, ..Self::FREE };

    pub const fn count(upper: f64) -> Self {
        Self { lower: 0.0, upper, integer: true }
    }
}

impl Row {
    pub fn at_most(expression: Linear, upper: f64) -> Self {
        Self { expression, lower: f64::NEG_INFINITY, upper }
    }

    pub fn at_least(expression: Linear, lower: f64) -> Self {
        Self { expression, lower, upper: f64::INFINITY }
    }

    pub fn equal(expression: Linear, value: f64) -> Self {
        Self { expression, lower: value, upper: value }
    }

    /// Asks only that the expression has a value.
    pub fn defined(expression: Linear) -> Self {
        Self::at_most(expression, f64::INFINITY)
    }
}

impl Program {
    pub fn add(&mut self, variable: Variable) -> VariableId {
        self.variables.push(variable);
        VariableId(self.variables.len() - 1)
    }

    /// Searches at most `node_limit` nodes.
    pub fn minimise(&self, loss: &Linear, node_limit: i32) -> Solution {
        self.minimise_with(loss, node_limit, Precision::Ordinary)
    }

    /// Each loss chooses only among the best answers to those before it.
    pub(super) fn minimise_in_turn(mut self, losses: &[Linear], node_limit: i32) -> Solution {
        let mut best = self.minimise(losses.first().unwrap_or(&Linear::default()), node_limit);
        for (earlier, loss) in losses.iter().zip(losses.iter().skip(1)) {
            if !best.is_found() {
                break;
            }
            let reached = earlier.evaluate(&best.values);
            self.rows.push(Row::at_most(earlier.clone(), reached + GOAL_SLACK * reached.abs()));
            let next = self.minimise(loss, node_limit);
            match next.status {
                Status::Unbounded => return next,
                Status::Optimal => best.values = next.values,
                Status::Feasible if loss.evaluate(&next.values) < loss.evaluate(&best.values) => {
                    best = next;
                }
                _ => best.status = Status::Feasible,
            }
        }
        best
    }

    pub(super) fn minimise_with(
        &self,
        loss: &Linear,
        node_limit: i32,
        precision: Precision,
    ) -> Solution {
        let Some(solved) = self.run_highs(loss, node_limit, precision) else {
            return Solution::none(Status::Unknown);
        };
        let status = match solved.status() {
            HighsModelStatus::Optimal => Status::Optimal,
            HighsModelStatus::Infeasible => return Solution::none(Status::Infeasible),
            HighsModelStatus::Unbounded | HighsModelStatus::UnboundedOrInfeasible => {
                let any = || self.minimise_with(&Linear::default(), node_limit, precision);
                return Solution::none(match loss.varies().then(|| any().status) {
                    Some(Status::Optimal | Status::Feasible) => Status::Unbounded,
                    other => other.unwrap_or(Status::Infeasible),
                });
            }
            _ if solved.primal_solution_status() == HighsSolutionStatus::Feasible => {
                Status::Feasible
            }
            _ => return Solution::none(Status::Unknown),
        };
        let exact = |(variable, value): (&Variable, &f64)| match variable.integer {
            true => value.round(),
            false => value.max(variable.lower).min(variable.upper),
        };
        Solution {
            status,
            values: self.variables.iter().zip(solved.get_solution().columns()).map(exact).collect(),
        }
    }

    fn run_highs(
        &self,
        loss: &Linear,
        node_limit: i32,
        precision: Precision,
    ) -> Option<highs::SolvedModel> {
        let mut costs = vec![0.0; self.variables.len()];
        for (variable, factor) in loss.terms() {
            *costs.get_mut(variable.0)? += factor;
        }
        // HiGHS's tolerances are absolute, so it would take small costs for none.
        let scale =
            costs.iter().fold(f64::MIN_POSITIVE, |most, cost| cost.abs().max(most)).min(1.0);
        let mut problem = RowProblem::default();
        let columns: Vec<_> = (self.variables.iter().zip(costs))
            .map(|(Variable { lower, upper, integer }, cost)| {
                problem.add_column_with_integrality(cost / scale, *lower..=*upper, *integer)
            })
            .collect();
        // HiGHS does not look at the rows of a program without columns.
        problem.add_column(0.0, 0.0..=0.0);
        for Row { expression, lower, upper } in &self.rows {
            let expression = expression.clone().merged();
            let terms = expression.terms().iter().filter(|(_, factor)| *factor != 0.0);
            let scale = terms.clone().map(|(_, factor)| factor.abs()).reduce(f64::max);
            let scale = scale.filter(|largest| *largest < 1e-3).unwrap_or(1.0);
            let [lower, upper] = [lower, upper].map(|bound| (bound - expression.constant) / scale);
            problem.add_row(
                lower..=upper,
                terms.filter_map(|(id, factor)| Some((*columns.get(id.0)?, factor / scale))),
            );
        }
        let mut model = problem.try_optimise(highs::Sense::Minimise).ok()?;
        configure(&mut model)?;
        model.try_set_option("mip_max_nodes", node_limit).ok()?;
        model.try_set_option("mip_rel_gap", 0.0).ok()?;
        if precision == Precision::Fine {
            model.try_set_option("mip_abs_gap", 1e-9).ok()?;
            model.try_set_option("mip_feasibility_tolerance", 1e-9).ok()?;
            model.try_set_option("primal_feasibility_tolerance", 1e-9).ok()?;
            // Its fixed effort is many times that of solving a small program.
            model.try_set_option("mip_heuristic_run_feasibility_jump", false).ok()?;
        }
        model.try_solve().ok()
    }
}

pub(super) fn configure(model: &mut highs::Model) -> Option<()> {
    model.make_quiet();
    model.try_set_option("threads", 1).ok()?;
    model.try_set_option("random_seed", 0).ok()
}
