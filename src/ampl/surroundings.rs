//! What a model can know of the fleet, and what it can decide about it.

use std::sync::Arc;

use crate::fleet::NodeName;

/// The values behind `stowage.NODES`, `stowage.price` and the like.
pub trait Surroundings {
    fn nodes(&self) -> Vec<&NodeName>;
    fn has(&self, node: &NodeName) -> bool;
    /// Per hour.
    fn price(&self, node: &NodeName) -> f64;
    fn watts(&self, node: &NodeName) -> f64;
    fn label(&self, node: &NodeName, key: &str) -> Option<&str>;
    /// In milliseconds.
    fn latency(&self, from: &NodeName, to: &NodeName) -> f64;
}

/// A built-in variable. The translation leaves it free, for the planner to tie to the nodes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Placed {
    /// `api.on[n]`, with what stands before `.on`.
    On(Arc<str>, NodeName),
    Uses(NodeName),
    Cost,
}
