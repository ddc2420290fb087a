//! The reconciler's loop, with the same monitor, governor and planner, and a clock that jumps.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use itertools::Itertools;

use super::chart::Chart;
use super::cluster::carry_out;
use super::subject::Subject;
use super::{Feed, Report};
use crate::ampl::MetricValues;
use crate::fleet::Fleet;
use crate::plan::{self, Demand, Demands, Mode, Past, PlanInput};
use crate::render::Revision;
use crate::scale::Governor;

const MOST_STEPS: u128 = 2_000_000;

pub fn simulate(
    revision: &Revision,
    mut fleet: Fleet,
    feeds: &[Feed],
    given: &MetricValues,
    progress: &dyn Fn(&str),
) -> Result<(Report, Chart)> {
    let settings = &revision.config.scaling;
    let spans = || feeds.iter().filter_map(Feed::span);
    let (start, end) = spans()
        .map(|it| it.0)
        .min()
        .zip(spans().map(|it| it.1).max())
        .ok_or(anyhow!("the file has no values"))?;
    let measured = revision
        .applications
        .values()
        .filter_map(|it| Subject::new(it, feeds, given, settings, start));
    let mut subjects = measured.collect_vec();
    let shortest =
        subjects.iter().flat_map(Subject::periods).min().unwrap_or(settings.sample_interval);
    ensure!(
        end.since(start).as_millis() / shortest.as_millis() <= MOST_STEPS,
        "from {start} to {end} is over the limit of {MOST_STEPS} sampling periods; replay a shorter time"
    );
    let startup = Governor::default().startup(settings);
    let (mut report, mut chart) = (Report::default(), Chart::new(start, end));
    let (mut now, mut hourly_cost, mut violated, mut pods_made) = (start, 0.0, Duration::ZERO, 0);
    let (common, leaving, past) =
        (Demands::from(Demand::from(given.clone())), BTreeMap::new(), Past::default());
    while now < end {
        let input = PlanInput {
            applications: revision.applications.values().collect(),
            keeping_size: BTreeSet::new(),
            fleet: &fleet,
            demands: &common,
            settings: &revision.config.placement,
            leaving: &leaving,
            past: &past,
            mode: Mode::Move,
            report: &|_| {},
        };
        let changed = subjects
            .iter_mut()
            .map(|subject| subject.step(now, &input, given, settings))
            .filter(|it| *it)
            .count();
        if changed > 0 {
            progress(&format!("replaying {now}"));
            let own = subjects
                .iter()
                .map(|it| (it.application.name.clone(), it.demand.clone()))
                .collect();
            let demands = Demands { own, ..common.clone() };
            let input = PlanInput { demands: &demands, ..input };
            let plan = plan::check(&input, plan::plan(&input)).map_err(|faults| {
                anyhow!(
                    "the plan at {now} failed its check, which is a fault in Stowage: {}",
                    faults.iter().join("; ")
                )
            })?;
            let mut after = fleet.clone();
            carry_out(&plan, &mut after, &mut pods_made);
            let input = PlanInput { fleet: &after, ..input };
            for subject in &mut subjects {
                let sized = plan.accepted().find(|(name, _)| **name == subject.application.name);
                subject.note_plan(now, &input, sized.map_or(&[], |(_, it)| &it.resized), startup);
            }
            for problem in plan.applications.values().flat_map(|it| &it.problems) {
                let known = report.problems.iter().any(|it| it.headline() == problem.headline());
                report.problems.extend((!known).then(|| problem.clone()));
            }
            (hourly_cost, fleet) = (plan.cost.hourly.into(), after);
        }
        let next = subjects
            .iter()
            .flat_map(Subject::appointments)
            .chain([end])
            .min()
            .unwrap_or(end)
            .max(now + Duration::from_millis(1));
        let span = next.since(now);
        let is_violated = subjects
            .iter_mut()
            .map(|it| it.account(now, span, &mut chart))
            .filter(|it| *it)
            .count()
            > 0;
        violated += if is_violated { span } else { Duration::ZERO };
        report.cost += hourly_cost * span.as_secs_f64() / 3600.0;
        chart.add(None, "Cost an hour", "nodes in use", now, hourly_cost);
        now = next;
    }
    let applications = subjects.into_iter().map(|subject| subject.report(end)).collect_vec();
    let (seconds, rounded) = (end.since(start), |amount: f64| (amount * 1e4).round() / 1e4);
    let report = Report {
        from: start.to_string(),
        to: end.to_string(),
        seconds: seconds.as_secs(),
        startup_seconds: startup.as_secs(),
        cost: rounded(report.cost),
        mean_hourly_cost: rounded(report.cost * 3600.0 / seconds.as_secs_f64()),
        violation_seconds: violated.as_secs(),
        changes: applications.iter().map(|it| it.decisions.len()).sum(),
        applications,
        problems: report.problems,
    };
    Ok((report, chart))
}
