//! A linear program that grows by columns, and is solved again from its last basis.

use highs::{ColProblem, HighsModelStatus, Model};

use super::program::configure;

/// Minimises over variables that are zero or more.
pub struct Columns {
    /// `None` once HiGHS has failed.
    model: Option<Model>,
    rows: Vec<highs::Row>,
    temporary: Vec<highs::Col>,
}

pub struct Priced {
    pub objective: f64,
    /// One per column, in the order they were added.
    pub values: Vec<f64>,
    /// One per row.
    pub duals: Vec<f64>,
    /// Simplex iterations, as a measure of work that does not depend on the machine.
    pub iterations: u64,
}

impl Columns {
    /// Each row is given by its lower and upper bound.
    pub fn new(rows: impl IntoIterator<Item = (f64, f64)>) -> Self {
        let mut problem = ColProblem::default();
        let rows = rows.into_iter().map(|(lower, upper)| problem.add_row(lower..=upper)).collect();
        let prepare = |mut model: Model| {
            configure(&mut model)?;
            model.set_sense(highs::Sense::Minimise);
            // New columns leave the last basis feasible, which only the primal simplex can use.
            model.try_set_option("simplex_strategy", 4).ok()?;
            model.try_set_option("presolve", "off").ok()?;
            Some(model)
        };
        Self { model: Model::try_new(problem).ok().and_then(prepare), rows, temporary: Vec::new() }
    }

    pub fn add(&mut self, cost: f64, entries: impl IntoIterator<Item = (usize, f64)>) {
        let entries =
            entries.into_iter().filter_map(|(row, factor)| Some((*self.rows.get(row)?, factor)));
        if self
            .model
            .as_mut()
            .is_some_and(|model| model.try_add_column(cost, 0.0.., entries).is_err())
        {
            self.model = None;
        }
    }

    /// A column of at most `upper`, until `drop_temporary` makes it zero.
    pub fn add_temporary(&mut self, cost: f64, upper: f64, (row, factor): (usize, f64)) {
        let entry = self.rows.get(row).map(|row| (*row, factor));
        self.temporary.extend(
            self.model
                .as_mut()
                .and_then(|model| model.try_add_column(cost, 0.0..=upper, entry).ok()),
        );
    }

    pub fn drop_temporary(&mut self) {
        if let Some(model) = &mut self.model {
            self.temporary
                .drain(..)
                .for_each(|column| model.change_column_bounds(column, 0.0..=0.0));
        }
    }

    /// `None` unless an optimum is found.
    pub fn solve(&mut self) -> Option<Priced> {
        let solved = self
            .model
            .take()?
            .try_solve()
            .ok()
            .filter(|solved| solved.status() == HighsModelStatus::Optimal)?;
        let solution = solved.get_solution();
        let priced = Priced {
            objective: solved.objective_value(),
            values: solution.columns().to_vec(),
            duals: solution.dual_rows().to_vec(),
            iterations: solved.simplex_iteration_count().try_into().unwrap_or(0),
        };
        self.model = Some(solved.into());
        Some(priced)
    }
}
