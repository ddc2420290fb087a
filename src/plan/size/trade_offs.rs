//! What one objective costs in another: the answers that cannot be bettered in both.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Number;

use super::revisit;
use crate::ampl::Objective;
use crate::fleet::AppName;
use crate::plan::{Plan, PlanInput};
use crate::render::Application;
use crate::solver::{Effort, Row, Status};

/// Where there are more, they are taken at even steps of the second objective.
const MOST_POINTS: usize = 20;

#[derive(Clone, Debug, Serialize)]
pub struct TradeOffs {
    pub application: AppName,
    pub between: [String; 2],
    /// From the best for the first objective to the best for the second.
    pub points: Vec<TradeOff>,
    /// Whether there are no others.
    pub is_complete: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct TradeOff {
    pub objectives: BTreeMap<String, Number>,
    /// Those that set something.
    pub variables: BTreeMap<String, Number>,
}

/// Between the objectives named, or else the two of the highest rank, with the room that `base`
/// leaves. The error has the objectives that the application has.
pub fn trade_offs(
    input: &PlanInput,
    base: &Plan,
    application: &Application,
    names: Option<&[String; 2]>,
) -> Result<TradeOffs, Vec<String>> {
    let (task, others) = revisit(input, &base.applications, application).ok_or_else(Vec::new)?;
    let joint = task.leeways().first().and_then(|leeway| task.joint(&others, *leeway));
    let instance = joint.ok_or_else(Vec::new)?.instance;
    let all = &instance.objectives;
    let pick = |rank: usize| {
        names.map_or(all.get(rank), |names| all.iter().find(|it| it.name == names[rank]))
    };
    let Some((first, second)) = pick(0).zip(pick(1)) else {
        return Err(all.iter().map(|objective| objective.name.clone()).collect());
    };

    let (goals, loss) =
        ([first.goal.clone(), second.goal.clone(), task.smallest()], second.goal.loss());
    let end = instance.problem.solve(std::slice::from_ref(&second.goal), Effort::BRISK);
    let walk = |steps: Option<usize>| {
        let (mut problem, mut points, mut is_proven) = (instance.problem.clone(), Vec::new(), true);
        let mut stride = None;
        while points.len() <= MOST_POINTS {
            let solution = problem.solve(&goals, Effort::BRISK);
            is_proven &= matches!(solution.status, Status::Optimal | Status::Infeasible);
            if !solution.is_found() {
                break;
            }
            let (here, least) = (loss.evaluate(&solution.values), loss.evaluate(&end.values));
            let finest =
                1e-5 * loss.magnitude(&solution.values).max(loss.magnitude(&end.values)).max(1e-3);
            let stride =
                *stride.get_or_insert(steps.map_or(0.0, |steps| (here - least) / steps as f64));
            points.push(solution.values);
            if end.is_found() && here <= least + finest {
                break;
            }
            let next = here - stride.max(finest);
            problem.require(Row::at_most(
                loss.clone(),
                if end.is_found() { next.max(least + finest / 1e3) } else { next },
            ));
        }
        (points, is_proven)
    };
    let (points, is_complete) = match walk(None) {
        (points, _) if points.len() > MOST_POINTS => (walk(Some(MOST_POINTS - 1)).0, false),
        all => all,
    };
    let point = |values: &Vec<f64>| {
        let mut variables = instance.variable_values(values);
        variables.retain(|name, _| {
            task.settings.iter().any(|setting| setting.binding.variable == *name)
        });
        let value = |objective: &Objective| (objective.name.clone(), objective.value(values));
        TradeOff { objectives: [first, second].map(value).into(), variables }
    };
    Ok(TradeOffs {
        application: application.name.clone(),
        between: [first, second].map(|objective| objective.name.clone()),
        points: points.iter().map(point).collect(),
        is_complete,
    })
}
