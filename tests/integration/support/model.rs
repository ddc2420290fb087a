//! Models that are solved in this process, for tests that try thousands.

use std::collections::BTreeMap;

use stowage::ampl::{Instance, MetricValues, Model, Sources};
use stowage::diagnostic::Diagnostic;
use stowage::fleet::MetricName;
use stowage::repo::TextFile;
use stowage::solver::{Effort, Status};

#[derive(Debug)]
pub struct Answer {
    pub status: Status,
    /// Of variables and objectives.
    pub values: BTreeMap<String, f64>,
}

pub fn translate(text: &str, metrics: &[(&str, f64)]) -> (Instance, Vec<Diagnostic>) {
    let (file, mut problems) =
        (TextFile { path: "m.mod".into(), text: text.to_owned() }, Vec::new());
    let model = Model::parse(&Sources { models: vec![&file], ..Sources::default() }, &mut problems);
    let metrics: MetricValues =
        metrics.iter().map(|(name, it)| (MetricName::new(name), *it)).collect();
    let instance = model.instantiate(&metrics, None, &mut problems);
    problems.sort();
    (instance, problems)
}

#[track_caller]
pub fn solve(text: &str, metrics: &[(&str, f64)]) -> Answer {
    let (instance, problems) = translate(text, metrics);
    assert_eq!(problems, [], "{text}");
    let solution = instance.problem.solve(&instance.goals(), Effort::THOROUGH);
    let values =
        [instance.variable_values(&solution.values), instance.objective_values(&solution.values)];
    let values = values.into_iter().flatten().filter(|_| solution.is_found());
    Answer {
        status: solution.status,
        values: values.map(|(name, it)| (name, it.as_f64().unwrap())).collect(),
    }
}

pub fn is_close(a: f64, b: f64) -> bool {
    (a - b).abs() <= 1e-6 * a.abs().max(b.abs()).max(1.0)
}
