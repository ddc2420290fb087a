//! Runs a metric model. Nothing here reads a clock: each call is told the time.

mod engine;
mod forecast;
mod formula;
mod gate;
mod monitor;
mod roll;
mod slo;
mod stream;
mod track;
mod window;

pub use engine::Engine;
pub use monitor::{Anomaly, History, Monitor, Reading};
pub use slo::{SloState, SloStatus};
pub use stream::{Batch, Gap, MOST_SERIES};
