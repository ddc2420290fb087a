//! Decides which values a plan is made for, and when.
//!
//! The planner knows no time. What it is given here is a `Demand`, from which the same plan can be
//! made again.

mod capacity;
mod decision;
mod governor;
mod restarts;
mod standstill;
mod wishes;

pub use capacity::is_short;
pub use decision::describe_change;
pub use governor::{Adviser, Circumstances, Governor};
pub use standstill::{Samples, Standstill, record};
