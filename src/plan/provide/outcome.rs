//! What a trial comes to, and how trials rank.

use itertools::Itertools;

use crate::fleet::Machines;
use crate::plan::{IntentState, Plan};

/// The prices in a trial are off by a millionth each, to break ties.
pub const NOISE: f64 = 1e-4;

pub struct Trial {
    /// Without the pods that stand for guests.
    pub plan: Plan,
    pub new: Machines,
    pub wants: Wants,
    /// The objective, less the machines that are paid for already.
    pub cost: f64,
    pub is_proven: bool,
}

/// What a plan leaves to be desired, the worst first.
#[derive(Clone, Default, PartialEq, PartialOrd)]
pub struct Wants {
    unplaced: usize,
    pending: u32,
    /// How far each model is from its best, objective by objective.
    regrets: Vec<f64>,
    given_up: usize,
}

impl Wants {
    pub fn of(plan: &Plan) -> Self {
        let regrets = plan
            .accepted()
            .flat_map(|(_, it)| it.regrets.iter().copied().enumerate())
            .into_grouping_map()
            .sum();
        let mut regrets = regrets.into_iter().sorted_by_key(|it| it.0).map(|it| it.1).collect_vec();
        while regrets.pop_if(|it| *it == 0.0).is_some() {}
        let intents = plan.accepted().flat_map(|(_, it)| &it.divided).flat_map(|it| &it.intents);
        Self {
            unplaced: plan.applications.values().filter(|it| it.is_unplaced()).count(),
            pending: plan.tenants().map(|(_, it)| it.pending).sum(),
            regrets,
            given_up: intents.filter(|it| it.state == IntentState::Broken).count(),
        }
    }
}

/// The weight of the soft intents that it gives up.
pub fn forgone(plan: &Plan) -> f64 {
    let intents = plan.accepted().flat_map(|(_, it)| &it.divided).flat_map(|it| &it.intents);
    intents.filter(|it| it.state == IntentState::GivenUp).filter_map(|it| it.weight).sum()
}

impl Trial {
    pub fn beats(&self, other: &Self) -> bool {
        let saving = other.cost - self.cost;
        self.wants < other.wants
            || self.wants == other.wants
                && (saving > NOISE || saving > -NOISE && self.new.len() < other.new.len())
    }
}
