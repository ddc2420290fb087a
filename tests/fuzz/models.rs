//! Any bytes, read as a model, must give an instance or errors with places. Run by `contrib/fuzz`.
#![no_main]

use stowage::ampl::{MetricValues, Model, Sources};
use stowage::repo::TextFile;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (file, mut problems) = (TextFile { path: "m.mod".into(), text: text.into() }, Vec::new());
    let model = Model::parse(&Sources { models: vec![&file], ..Sources::default() }, &mut problems);
    let instance = model.instantiate(&MetricValues::new(), None, &mut problems);
    assert!(problems.iter().all(|problem| problem.position.is_some()));
    // The export runs all of the solver that comes before the search.
    if problems.is_empty() && instance.variable_count() < 1_000 {
        _ = instance.to_lp();
    }
});
