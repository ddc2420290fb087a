//! Optimisation: linear and integer programs by HiGHS, and all else by a global search on top.
//!
//! One thread, a fixed seed and limits on work, never on time: the same problem gives the same answer.

mod bounds;
mod columns;
mod conflict;
mod faint;
mod interval;
mod linear;
mod loss;
mod lp_file;
mod parts;
mod prepare;
mod problem;
mod program;
mod relax;
mod search;
mod slack;
mod wide;

use serde::Serialize;

pub use columns::{Columns, Priced};
pub use conflict::smallest_conflict;
pub use linear::{Linear, VariableId};
pub use lp_file::{LpNames, NotLinear};
pub use problem::{Function, Problem};
pub use program::{Program, Row, Variable};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sense {
    Maximize,
    Minimize,
}

#[derive(Clone, Debug)]
pub struct Goal {
    pub sense: Sense,
    pub expression: Linear,
}

/// How much work one goal is worth.
#[derive(Clone, Copy, Debug)]
pub struct Effort {
    /// Nodes of HiGHS's search in one integer program.
    nodes: i32,
    /// Programs that the global search gives to HiGHS.
    relaxations: usize,
    /// Terms that it evaluates on intervals.
    terms: usize,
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

impl Effort {
    /// For a model that is solved by itself.
    pub const THOROUGH: Self = Self { nodes: 100_000, relaxations: 10_000, terms: 30_000_000 };
    /// For the many solves of one pass.
    pub const BRISK: Self = Self { nodes: 2_000, relaxations: 1_000, terms: 3_000_000 };

    /// For the goals after one whose search was cut short: choosing among its near-ties is worth less.
    fn reduced(self) -> Self {
        Self {
            nodes: self.nodes / 20 + 1,
            relaxations: self.relaxations / 20 + 1,
            terms: self.terms,
        }
    }
}

impl Goal {
    pub fn least(expression: impl Into<Linear>) -> Self {
        Self { sense: Sense::Minimize, expression: expression.into() }
    }

    /// The same as something to minimise.
    pub fn loss(&self) -> Linear {
        self.expression.clone().times(if self.sense == Sense::Minimize { 1.0 } else { -1.0 })
    }
}

impl Solution {
    fn none(status: Status) -> Self {
        Self { status, values: Vec::new() }
    }

    pub fn is_found(&self) -> bool {
        matches!(self.status, Status::Optimal | Status::Feasible)
    }
}
