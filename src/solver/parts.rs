//! Splits a problem into parts that share no variable. Searched together, their efforts would
//! multiply; apart, they add up.

use std::collections::BTreeMap;

use super::problem::{Definition, Operation};
use super::{Linear, Problem, Row, Solution, Status, VariableId};

/// Each part is searched with all variables in place, so very many would take quadratic time.
const MOST_PARTS: usize = 100;

/// For each variable, another one of its part; the first of a part points to itself.
struct Links(Vec<usize>);

impl Links {
    fn first(&mut self, VariableId(mut variable): VariableId) -> usize {
        while self.0[variable] != variable {
            self.0[variable] = self.0[self.0[variable]];
            variable = self.0[variable];
        }
        variable
    }

    fn join(&mut self, mut variables: impl Iterator<Item = VariableId>) {
        let Some(anchor) = variables.next() else { return };
        for variable in variables {
            let (a, b) = (self.first(anchor), self.first(variable));
            self.0[a.max(b)] = a.min(b);
        }
    }
}

/// Gives each part that has a curve to `solve`, and all others together. The losses are sums, so
/// the best answers of the parts make the best of the whole.
pub fn solve_apart(
    problem: &Problem,
    losses: &[Linear],
    solve: impl Fn(&Problem, &[Linear]) -> Solution,
) -> Solution {
    let variables = (0..problem.program.variables.len()).map(VariableId);
    let mut links = Links(variables.clone().map(|variable| variable.0).collect());
    problem.program.rows.iter().for_each(|row| links.join(row.expression.variables()));
    problem.definitions.iter().for_each(|it| links.join(it.inputs().chain([it.result])));
    let is_curve = |it: &&Definition| {
        matches!(
            it.operation,
            Operation::Quotient | Operation::Power | Operation::Exp | Operation::Log
        )
    };
    let mut numbers = BTreeMap::new();
    for curve in problem.definitions.iter().filter(is_curve) {
        let next = (numbers.len() + 1) % MOST_PARTS;
        numbers.entry(links.first(curve.result)).or_insert(next);
    }
    if numbers.len() < 2 {
        return solve(problem, losses);
    }

    let part_of: Vec<usize> =
        variables.map(|it| numbers.get(&links.first(it)).copied().unwrap_or(0)).collect();
    let mut whole = Solution { status: Status::Optimal, values: vec![0.0; part_of.len()] };
    let mut failures = Vec::new();
    for part in 0..=numbers.len().min(MOST_PARTS - 1) {
        let is_own =
            |row: &Row| row.expression.variables().next().map_or(0, |it| part_of[it.0]) == part;
        let mut own = problem.clone();
        own.program.rows.retain(is_own);
        let share = |loss: &Linear| {
            loss.terms().iter().copied().filter(|(it, _)| part_of[it.0] == part).collect()
        };
        let solution = solve(&own, &losses.iter().map(share).collect::<Vec<_>>());
        match solution.status {
            Status::Infeasible => return solution,
            Status::Unbounded | Status::Unknown => failures.push(solution.status),
            Status::Feasible => whole.status = Status::Feasible,
            Status::Optimal => {}
        }
        for (index, value) in
            solution.values.into_iter().enumerate().filter(|(it, _)| part_of[*it] == part)
        {
            whole.values[index] = value;
        }
    }
    // Unbounded only if every other part has an answer.
    failures
        .into_iter()
        .max_by_key(|status| *status == Status::Unknown)
        .map_or(whole, Solution::none)
}
