//! Branch and bound over the decisions.
//!
//! Each part of the space is bounded by intervals, which see the tiniest differences, and unless it
//! has few points also by its relaxation. If the first relaxation is exact, that is the whole search.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BinaryHeap};

use itertools::Itertools;

use super::bounds::Bounds;
use super::faint::{FAINT, faint_terms};
use super::interval::Interval;
use super::loss::{Kept, NOISE, compare, size};
use super::prepare::Prepared;
use super::program::{GOAL_SLACK, Precision};
use super::relax::{Relaxation, relax};
use super::wide::Wide;
use super::{Effort, Linear, Problem, Row, Solution, Status, VariableId};

/// How near a relaxation's bound must come to an answer to prove it, relative to the goal's terms.
const GAP: f64 = 1e-7;
/// Up to so many points, intervals alone are quicker than relaxations.
const FEW_POINTS: f64 = 2_000.0;
const NARROWEST: f64 = 1e-10;
/// A decision that gets this far has no bound, and its goal no best value.
const ENDLESS: f64 = 1e14;
const FAR: f64 = 1e10;

struct Search<'a> {
    problem: &'a Prepared,
    root: &'a Bounds,
    kept: &'a [Kept],
    loss: &'a Linear,
    best: Option<Bounds>,
    left: Effort,
    is_complete: bool,
    is_unbounded: bool,
    has_relaxed: bool,
}

/// A part of the space that is yet to be searched.
struct Part {
    ranges: BTreeMap<VariableId, Interval>,
    bound: Wide,
    number: usize,
}

pub fn solve(problem: &Problem, losses: &[Linear], effort: Effort) -> Solution {
    let problem = Prepared::new(problem, losses);
    let Some(root) = narrowed_root(&problem) else { return Solution::none(Status::Infeasible) };
    let (mut kept, mut best, mut is_complete) = (Vec::new(), None, true);
    let nothing = [Linear::default()];
    for loss in if losses.is_empty() { &nothing } else { losses } {
        let (mut loss, mut region) = (problem.simplified(loss), root.clone());
        let mut faint_before = usize::MAX;
        loop {
            let effort = if is_complete { effort } else { effort.reduced() };
            let mut search = Search::new(&problem, &region, &kept, &loss, best.take(), effort);
            search.run();
            is_complete &= search.is_complete;
            let has_relaxed = search.has_relaxed;
            let point = match search.best {
                _ if search.is_unbounded => return Solution::none(Status::Unbounded),
                None if is_complete => return Solution::none(Status::Infeasible),
                None => return Solution::none(Status::Unknown),
                Some(point) => best.insert(point),
            };
            let faint = faint_terms(&problem, &loss, point);
            // Intervals alone tell the terms of a plain sum apart, however small they are.
            let is_seen =
                !has_relaxed && faint.variables().all(|id| loss.variables().contains(&id));
            let is_last = is_seen || faint.terms().len() >= faint_before;
            kept.push(Kept::new(&problem, loss, point));
            if is_last || !faint.varies() {
                break;
            }
            let open = problem.support(faint.variables());
            let others = problem.support(
                problem
                    .definitions
                    .iter()
                    .filter(|it| problem.facts[it.result.0].is_curved)
                    .map(|it| it.result),
            );
            others
                .into_iter()
                .filter(|id| open.binary_search(id).is_err())
                .for_each(|id| region[id] = point[id]);
            (loss, faint_before) = (problem.simplified(&faint), faint.terms().len());
        }
    }
    let status = if is_complete { Status::Optimal } else { Status::Feasible };
    Solution { status, values: best.map(|point| point.values()).unwrap_or_default() }
}

pub fn narrowed_root(problem: &Prepared) -> Option<Bounds> {
    let mut root = Bounds::declared(problem)?;
    root.tighten(problem, &[]).map(|()| root)
}

impl<'a> Search<'a> {
    fn new(
        problem: &'a Prepared,
        root: &'a Bounds,
        kept: &'a [Kept],
        loss: &'a Linear,
        best: Option<Bounds>,
        left: Effort,
    ) -> Self {
        let (is_complete, is_unbounded, has_relaxed) = (true, false, false);
        Self { problem, root, kept, loss, best, left, is_complete, is_unbounded, has_relaxed }
    }

    fn run(&mut self) {
        let mut open =
            BinaryHeap::from([Part { ranges: BTreeMap::new(), bound: Wide::ZERO, number: 0 }]);
        let mut number = 0;
        while let Some(Part { ranges, .. }) = open.pop().filter(|_| !self.is_unbounded) {
            if self.left.terms == 0 || self.left.relaxations == 0 {
                self.is_complete = false;
                break;
            }
            self.left.terms = self.left.terms.saturating_sub(self.problem.size);
            let mut bounds = self.root.clone();
            ranges.iter().for_each(|(variable, range)| bounds[*variable] = *range);
            let Some((variable, bound)) = self.visit(&mut bounds) else { continue };
            for half in self.halves(variable, bounds[variable]) {
                let mut ranges = ranges.clone();
                ranges.insert(variable, half);
                number += 1;
                open.push(Part { ranges, bound, number });
            }
        }
        // So far out, the loss is only ever nearer to a value that it does not reach.
        self.is_complete &= self.best.as_ref().is_none_or(|best| !self.is_beyond(best, FAR));
        self.round_off();
    }

    /// Looks for answers in one part. If it may hold better ones: where to split it, and its bound.
    fn visit(&mut self, bounds: &mut Bounds) -> Option<(VariableId, Wide)> {
        self.narrow(bounds)?;
        let problem = self.problem;
        self.offer(|variable| Self::middle(problem, variable, bounds[variable]));
        self.may_improve(bounds)?;
        let open: Vec<VariableId> = self.open_decisions(bounds, self.used_variables());
        let points = open.iter().map(|variable| match self.problem.facts[variable.0].is_whole {
            true => bounds[*variable].width() + 1.0,
            false => f64::INFINITY,
        });
        let least = bounds.of(self.loss).low;
        if points.product::<f64>() <= FEW_POINTS {
            return Some((self.widest(bounds, open)?, least));
        }

        let (Relaxation { loose, .. }, solution) = self.relaxed(bounds);
        match solution.status {
            Status::Infeasible => return None,
            Status::Unbounded if loose.is_empty() => self.is_unbounded = true,
            Status::Optimal | Status::Feasible => self.follow(bounds, &loose, &solution.values),
            Status::Unbounded | Status::Unknown => {}
        }
        let bound = match solution.status {
            Status::Optimal => least.max(self.loss.evaluate(&solution.values).into()),
            _ => least,
        };
        if self.is_within_gap(bound) {
            return None;
        }
        // A search that HiGHS gave up is not begun again on each half.
        if solution.status == Status::Feasible
            || solution.status == Status::Unknown && loose.is_empty()
        {
            self.left.relaxations /= 2;
            if loose.is_empty() {
                self.is_complete = false;
                return None;
            }
        }
        let suspects = [self.misjudged(&loose, &solution), loose, open];
        let variable = suspects
            .into_iter()
            .find_map(|it| self.widest(bounds, self.open_decisions(bounds, it)));
        // Next to a pole, not even the narrowest part is settled by its middle.
        self.is_complete &= variable.is_some() || bound.is_finite();
        Some((variable?, bound))
    }

    fn narrow(&self, bounds: &mut Bounds) -> Option<()> {
        let best = self.best.iter().map(|point| Kept::exactly(self.loss.clone(), point));
        let rows: Vec<Row> =
            self.kept.iter().filter_map(Kept::row).chain(best.filter_map(|it| it.row())).collect();
        bounds.tighten(self.problem, &rows)?;
        self.may_improve(bounds)
    }

    fn may_improve(&self, bounds: &Bounds) -> Option<()> {
        let keeps = |kept: &Kept| kept.may_hold_in(bounds);
        let improves = |best| compare(self.loss, bounds, best, GOAL_SLACK).is_lt();
        (self.kept.iter().all(keeps) && self.best.as_ref().is_none_or(improves)).then_some(())
    }

    fn is_within_gap(&self, bound: Wide) -> bool {
        self.best.as_ref().is_some_and(|best| {
            let size = size(self.loss, best);
            let may_be_tiny = self.problem.may_be_tiny(self.loss);
            let noise = if may_be_tiny && size < FAINT.into() { -NOISE } else { NOISE };
            bound + size * GAP + noise.into() >= best.of(self.loss).low
        })
    }

    fn relaxed(&mut self, bounds: &Bounds) -> (Relaxation, Solution) {
        self.has_relaxed = true;
        self.left.relaxations = self.left.relaxations.saturating_sub(1);
        let kept: Vec<Row> = self.kept.iter().filter_map(Kept::row).collect();
        let relaxation = relax(self.problem, bounds, &kept, self.loss);
        let solution =
            relaxation.program.minimise_with(self.loss, self.left.nodes, Precision::Fine);
        (relaxation, solution)
    }

    /// Tries a relaxation's answer. If it is none, the rest may yet be fitted to its loose part.
    fn follow(&mut self, bounds: &Bounds, loose: &[VariableId], values: &[f64]) {
        if self.offer(|variable| values[variable.0]) || loose.is_empty() {
            return;
        }
        let mut fixed = bounds.clone();
        for variable in self.problem.support(loose.iter().copied()) {
            fixed[variable] = values[variable.0].into();
        }
        if self.narrow(&mut fixed).is_some() {
            let (_, solution) = self.relaxed(&fixed);
            if solution.is_found() {
                self.offer(|variable| solution.values[variable.0]);
            }
        }
    }

    /// Takes the point if it is the best so far, and says whether it is feasible.
    fn offer(&mut self, decision: impl Fn(VariableId) -> f64) -> bool {
        let point = Bounds::point(self.problem, decision);
        let is_feasible = point.is_feasible(self.problem);
        if is_feasible && self.may_improve(&point).is_some() {
            self.is_unbounded |= self.is_beyond(&point, ENDLESS);
            self.best = Some(point);
        }
        is_feasible
    }

    /// Whether a decision without a bound has gone this far for the loss.
    fn is_beyond(&self, point: &Bounds, distance: f64) -> bool {
        let is_far = |id: VariableId| {
            self.root[id].width().is_infinite() && point[id].abs().ends().0 > distance
        };
        self.problem.support(self.loss.variables()).into_iter().any(is_far)
    }

    /// Makes 2 of 1.99998, where that is as good.
    fn round_off(&mut self) {
        let curved = self.problem.definitions.iter().flat_map(|definition| definition.inputs());
        let mut reals = self.open_decisions(self.root, curved.collect());
        reals.retain(|variable| !self.problem.facts[variable.0].is_whole);
        let groups = std::iter::once(reals.as_slice()).chain(reals.chunks(1).take(16));
        for group in groups.filter(|group| !group.is_empty()) {
            let Some(best) = &self.best else { return };
            let rounded = (0..7).map(|decimals| {
                let (scale, values) = (10f64.powi(decimals), best.values());
                Bounds::point(self.problem, |variable| {
                    let (value, declared) =
                        (values[variable.0], self.problem.variables[variable.0]);
                    let near =
                        ((value * scale).round() / scale).max(declared.lower).min(declared.upper);
                    if group.binary_search(&variable).is_ok() { near } else { value }
                })
            });
            let is_as_good = |point: &Bounds| {
                let keeps = |kept: &Kept| kept.may_hold_in(point);
                let loses = point.of(self.loss).low - best.of(self.loss).low;
                point.is_feasible(self.problem)
                    && self.kept.iter().all(keeps)
                    && loses <= size(self.loss, best) * GAP
                    && self.loss.terms().iter().all(|term| {
                        let faint: Linear = [*term].into_iter().collect();
                        !self.problem.facts[term.0.0].is_exponential
                            || point.of(&faint).low - best.of(&faint).low
                                <= size(&faint, best) * 1e-2
                    })
            };
            if let Some(point) = { rounded }.find(is_as_good) {
                self.best = Some(point);
            }
        }
    }

    /// The results that the relaxation's answer has wrong: of the loose ones, if there are any.
    fn misjudged(&self, loose: &[VariableId], solution: &Solution) -> Vec<VariableId> {
        if !solution.is_found() {
            return Vec::new();
        }
        let truth = Bounds::point(self.problem, |variable| solution.values[variable.0]);
        let is_wrong = |result: &VariableId| {
            let claimed = solution.values[result.0];
            truth[*result].is_empty()
                || (truth[*result].ends().0 - claimed).abs() > NOISE * (1.0 + claimed.abs())
        };
        let all = self.problem.definitions.iter().map(|definition| definition.result);
        match loose {
            [] => all.filter(is_wrong).collect(),
            _ => loose.iter().copied().filter(is_wrong).collect(),
        }
    }

    fn used_variables(&self) -> Vec<VariableId> {
        self.problem.rows.iter().flat_map(|row| row.expression.variables()).collect()
    }

    /// The decisions behind these variables that still have a choice.
    fn open_decisions(&self, bounds: &Bounds, variables: Vec<VariableId>) -> Vec<VariableId> {
        let mut decisions = self.problem.support(variables);
        decisions.retain(|variable| !bounds[*variable].is_point());
        decisions
    }

    /// The one that has been narrowed least, of those that can be split.
    fn widest(&self, bounds: &Bounds, variables: Vec<VariableId>) -> Option<VariableId> {
        let share = |variable: VariableId| {
            let (width, (least, _)) = (bounds[variable].width(), bounds[variable].abs().ends());
            let whole = Some(self.root[variable].width()).filter(|it| it.is_finite());
            let share =
                if width.is_finite() { width / whole.unwrap_or(width + least + 1.0) } else { 1.0 };
            (width > NARROWEST * least.max(1.0) && least < 10.0 * ENDLESS)
                .then_some((variable, share))
        };
        let shares = variables.into_iter().rev().filter_map(share);
        shares.max_by(|a, b| a.1.total_cmp(&b.1)).map(|(variable, _)| variable)
    }

    /// An open end is approached in growing steps.
    fn middle(problem: &Prepared, variable: VariableId, range: Interval) -> f64 {
        let middle = match range.ends() {
            (low, high) if low.is_finite() && high.is_finite() => low.midpoint(high),
            (low, _) if low.is_finite() => low + 1.0 + 3.0 * low.abs(),
            (_, high) if high.is_finite() => high - 1.0 - 3.0 * high.abs(),
            _ => 0.0,
        };
        if problem.facts[variable.0].is_whole { middle.floor() } else { middle }
    }

    fn halves(&self, variable: VariableId, range: Interval) -> [Interval; 2] {
        let middle = Self::middle(self.problem, variable, range);
        let step = f64::from(self.problem.facts[variable.0].is_whole);
        [Interval::new(middle + step, range.high), Interval::new(range.low, middle)]
    }
}

/// The part with the lowest bound comes first, and of equals the newest.
impl Ord for Part {
    fn cmp(&self, other: &Self) -> Ordering {
        let by_bound = other.bound.partial_cmp(&self.bound).unwrap_or(Ordering::Equal);
        by_bound.then(self.number.cmp(&other.number))
    }
}

impl PartialOrd for Part {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Part {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Part {}
