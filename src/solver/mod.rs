//! Linear and mixed-integer programs, solved by HiGHS.
//!
//! One thread, a fixed seed and a limit on nodes, never on time: the same program gives the same answer.

mod columns;
mod linear;

use highs::{HighsModelStatus, HighsSolutionStatus, RowProblem};
use serde::Serialize;

pub use columns::{Columns, Priced};
pub use linear::{Linear, VariableId};

const NODE_LIMIT: i32 = 100_000;
/// How far a later goal may worsen an earlier one, relative to its size: rounding errors only.
const GOAL_SLACK: f64 = 1e-9;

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

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sense {
    Maximize,
    Minimize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Optimal,
    Feasible,
    Infeasible,
    Unbounded,
    Unknown,
}

#[derive(Clone, Debug)]
pub struct Solution {
    pub status: Status,
    /// One per variable if the status is optimal or feasible, else none.
    pub values: Vec<f64>,
}

impl Variable {
    pub const FREE: Self = Self { lower: f64::NEG_INFINITY, upper: f64::INFINITY, integer: false };
}

impl Row {
    pub fn at_most(expression: Linear, upper: f64) -> Self {
        Self { expression, lower: f64::NEG_INFINITY, upper }
    }

    pub fn at_least(expression: Linear, lower: f64) -> Self {
        Self { expression, lower, upper: f64::INFINITY }
    }
}

impl Solution {
    pub fn is_found(&self) -> bool {
        matches!(self.status, Status::Optimal | Status::Feasible)
    }
}

impl Program {
    pub fn add(&mut self, variable: Variable) -> VariableId {
        self.variables.push(variable);
        VariableId(self.variables.len() - 1)
    }

    /// Optimises the goals in order; each chooses only among the best answers to those before it.
    pub fn solve(&self, goals: &[(Sense, Linear)]) -> Solution {
        // Feasibility is settled first, since HiGHS may not tell it from unboundedness later.
        let mut best = self.optimise(Sense::Minimize, &Linear::default(), NODE_LIMIT);
        let mut narrowed = self.clone();
        for (sense, goal) in goals {
            if !best.is_found() {
                break;
            }
            let next = narrowed.optimise(*sense, goal, NODE_LIMIT);
            match next.status {
                Status::Unbounded => return next,
                Status::Optimal => best.values = next.values,
                Status::Feasible => best = next,
                Status::Infeasible | Status::Unknown => best.status = Status::Feasible,
            }
            let reached = goal.evaluate(&best.values);
            let slack = GOAL_SLACK * reached.abs();
            narrowed.rows.push(match sense {
                Sense::Maximize => Row::at_least(goal.clone(), reached - slack),
                Sense::Minimize => Row::at_most(goal.clone(), reached + slack),
            });
        }
        best
    }

    /// One goal, and a search of at most `node_limit` nodes.
    pub fn optimise(&self, sense: Sense, goal: &Linear, node_limit: i32) -> Solution {
        let none = |status| Solution { status, values: Vec::new() };
        let Some(solved) = self.run_highs(sense, goal, node_limit) else {
            return none(Status::Unknown);
        };
        let status = match solved.status() {
            HighsModelStatus::Optimal => Status::Optimal,
            HighsModelStatus::Infeasible => return none(Status::Infeasible),
            HighsModelStatus::Unbounded | HighsModelStatus::UnboundedOrInfeasible => {
                return none(if goal.varies() { Status::Unbounded } else { Status::Infeasible });
            }
            _ if solved.primal_solution_status() == HighsSolutionStatus::Feasible => {
                Status::Feasible
            }
            _ => return none(Status::Unknown),
        };
        let exact = |(variable, value): (&Variable, &f64)| {
            if variable.integer { value.round() } else { *value }
        };
        Solution {
            status,
            values: self.variables.iter().zip(solved.get_solution().columns()).map(exact).collect(),
        }
    }

    fn run_highs(
        &self,
        sense: Sense,
        goal: &Linear,
        node_limit: i32,
    ) -> Option<highs::SolvedModel> {
        let mut problem = RowProblem::default();
        let columns: Vec<_> = (self.variables.iter().enumerate())
            .map(|(index, variable)| {
                let bounds = variable.lower..=variable.upper;
                problem.add_column_with_integrality(
                    goal.coefficient(VariableId(index)),
                    bounds,
                    variable.integer,
                )
            })
            .collect();
        // HiGHS does not look at the rows of a program without columns.
        problem.add_column(0.0, 0.0..=0.0);
        for Row { expression, lower, upper } in &self.rows {
            let terms =
                expression.terms().filter_map(|(id, factor)| Some((*columns.get(id.0)?, factor)));
            problem.add_row(lower - expression.constant..=upper - expression.constant, terms);
        }
        let sense = match sense {
            Sense::Maximize => highs::Sense::Maximise,
            Sense::Minimize => highs::Sense::Minimise,
        };
        let mut model = problem.try_optimise(sense).ok()?;
        configure(&mut model)?;
        model.try_set_option("mip_max_nodes", node_limit).ok()?;
        model.try_set_option("mip_rel_gap", 0.0).ok()?;
        model.try_solve().ok()
    }
}

fn configure(model: &mut highs::Model) -> Option<()> {
    model.make_quiet();
    model.try_set_option("threads", 1).ok()?;
    model.try_set_option("random_seed", 0).ok()
}
