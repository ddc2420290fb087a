//! Column generation: the cheapest fractional mix of whole-node packings that holds every pod.

use std::collections::BTreeSet;

use super::pricing::{NOISE, Pricer};
use super::{Bin, Problem, Work};
use crate::solver::Columns;

/// For a pod that no packing holds, as a multiple of the dearest node.
const UNPLACED_PRICE: f64 = 3.0;
/// Early values swing wildly and produce useless packings. So for some rounds they are held within
/// this share of the guess, by columns that buy and sell single pods at those prices.
const TETHER: f64 = 0.03;
const TETHERED_ROUNDS: usize = 8;
/// The weight of earlier rounds in the values that packings are sought for.
const SMOOTHING: f64 = 0.7;
/// Three rounds that gain less than this share end the search.
const STALL: f64 = 1e-4;
const FRESH_PACKINGS_PER_KIND: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effort {
    Thorough,
    /// The seeds are nearly right already.
    Rounds(usize),
}

#[derive(Clone)]
pub struct Mix {
    /// In shares of the highest price.
    pub cost: f64,
    /// Packings, with how often each is used.
    pub used: Vec<(f64, Bin)>,
    /// The packings that are closest to being worth using.
    pub promising: Vec<Bin>,
    /// What one more pod of each class would add.
    pub values: Vec<f64>,
    /// The price of each kind, plus what its scarcity adds.
    pub node_values: Vec<f64>,
}

/// A packing around each class of pod, on each kind of node where it nearly pays.
pub fn first_packings(problem: &Problem, values: &[f64]) -> Vec<Bin> {
    let packings = problem.shares().into_iter().enumerate().flat_map(|(kind, price)| {
        let mut pricer = Pricer::new(problem, kind, values);
        (0..pricer.choices())
            .map(move |first| pricer.build(first))
            .filter(move |bin| bin.value(values) > 0.9 * price)
    });
    packings.collect()
}

pub fn relax(
    problem: &Problem,
    seeds: Vec<Bin>,
    guess: &[f64],
    effort: Effort,
    work: &mut Work,
) -> Option<Mix> {
    let (tethered_rounds, most_rounds) = match effort {
        Effort::Thorough => (TETHERED_ROUNDS, 60),
        Effort::Rounds(rounds) => (0, rounds),
    };
    let mut master = Master::new(problem, (effort == Effort::Thorough).then_some(guess));
    let (mut fresh, mut smoothed, mut costs) = (seeds, guess.to_vec(), Vec::new());
    for round in 0.. {
        fresh.into_iter().for_each(|bin| master.add(bin));
        if round == tethered_rounds {
            master.program.drop_temporary();
        }
        let mix = master.solve(work)?;
        costs.push(mix.cost);
        let has_stalled =
            round >= tethered_rounds + 3 && costs[round - 3] - mix.cost < STALL * mix.cost;
        // While pods are unplaced, their values say little but that.
        smoothed.iter_mut().zip(&mix.values).for_each(|(old, new)| {
            *old = SMOOTHING * *old + (1.0 - SMOOTHING) * new.min(2.0 * *old + 0.01)
        });
        fresh = Vec::new();
        // A few rounds more, if that is what it takes to place every pod.
        let rounds_allowed = most_rounds
            + if mix.values.iter().any(|value| *value > UNPLACED_PRICE - NOISE) { 8 } else { 0 };
        for values in [&smoothed, &mix.values] {
            if round < rounds_allowed && !has_stalled && fresh.len() <= 10 {
                fresh.extend(
                    price(problem, &mix, values, round, work)
                        .into_iter()
                        .filter(|bin| mix.gain(bin) > NOISE && !master.known.contains(bin)),
                );
            }
        }
        if fresh.is_empty() && round >= tethered_rounds {
            return Some(master.finish(mix));
        }
    }
    None
}

/// Good packings at these values: the ones in use, improved, and a few built afresh.
fn price(problem: &Problem, mix: &Mix, values: &[f64], round: usize, work: &mut Work) -> Vec<Bin> {
    let mut found = Vec::new();
    for kind in (0..problem.kinds.len()).filter(|kind| problem.kinds[*kind].count > 0) {
        let mut pricer = Pricer::new(problem, kind, values);
        let (choices, builds) = (pricer.choices(), pricer.choices().min(FRESH_PACKINGS_PER_KIND));
        found.extend(
            (0..builds).map(|build| pricer.build((build * choices / builds + 7 * round) % choices)),
        );
        found.extend(
            mix.used.iter().filter(|(_, bin)| bin.kind == kind).map(|(_, bin)| pricer.improve(bin)),
        );
        work.0 += 3 * pricer.work + 10 * values.len() as u64;
    }
    found
}

impl Mix {
    /// What using the packing once more would save. Never above zero for one that is known.
    pub fn gain(&self, bin: &Bin) -> f64 {
        bin.value(&self.values) - self.node_values[bin.kind]
    }
}

struct Master<'a> {
    problem: &'a Problem,
    prices: Vec<f64>,
    /// A row for each class that has pods, then one for each kind.
    program: Columns,
    classes: Vec<usize>,
    /// How many columns come before those of `packings`.
    helpers: usize,
    packings: Vec<Bin>,
    known: BTreeSet<Bin>,
}

impl<'a> Master<'a> {
    fn new(problem: &'a Problem, tether: Option<&[f64]>) -> Self {
        let classes: Vec<usize> =
            (0..problem.classes.len()).filter(|class| problem.classes[*class].count > 0).collect();
        let count = |class: usize| f64::from(problem.classes[class].count);
        let supply = problem.kinds.iter().map(|kind| (f64::NEG_INFINITY, kind.count.into()));
        let mut program =
            Columns::new(classes.iter().map(|class| (count(*class), f64::INFINITY)).chain(supply));
        for (row, &class) in classes.iter().enumerate() {
            program.add(UNPLACED_PRICE, [(row, 1.0)]);
            if let Some(guess) = tether {
                program.add_temporary(
                    guess[class] * (1.0 + TETHER) + 0.001,
                    f64::INFINITY,
                    (row, 1.0),
                );
                program.add_temporary(
                    -guess[class] * (1.0 - TETHER),
                    0.2 * count(class),
                    (row, -1.0),
                );
            }
        }
        let helpers = classes.len() * if tether.is_some() { 3 } else { 1 };
        Self {
            problem,
            prices: problem.shares(),
            program,
            classes,
            helpers,
            packings: Vec::new(),
            known: BTreeSet::new(),
        }
    }

    fn add(&mut self, bin: Bin) {
        if !bin.pods.is_empty() && self.known.insert(bin.clone()) {
            let row =
                |class: u32| self.classes.partition_point(|earlier| *earlier < class as usize);
            let counts =
                bin.pods.chunk_by(|a, b| a == b).map(|same| (row(same[0]), same.len() as f64));
            self.program
                .add(self.prices[bin.kind], counts.chain([(self.classes.len() + bin.kind, 1.0)]));
            self.packings.push(bin);
        }
    }

    fn solve(&mut self, work: &mut Work) -> Option<Mix> {
        let solved = self.program.solve()?;
        let size = (self.packings.len() + 5 * self.classes.len()) as u64;
        work.0 += 150_000 + (solved.iterations + 30) * 20 * size;
        let (of_classes, of_kinds) = solved.duals.split_at_checked(self.classes.len())?;
        let mut values = vec![0.0; self.problem.classes.len()];
        self.classes.iter().zip(of_classes).for_each(|(class, value)| values[*class] = *value);
        let used = solved
            .values
            .get(self.helpers..)?
            .iter()
            .zip(&self.packings)
            .filter(|(times, _)| **times > NOISE);
        Some(Mix {
            cost: solved.objective,
            used: used.map(|(times, bin)| (*times, bin.clone())).collect(),
            promising: Vec::new(),
            values,
            node_values: self
                .prices
                .iter()
                .zip(of_kinds)
                .map(|(price, scarcity)| price - scarcity)
                .collect(),
        })
    }

    fn finish(self, mix: Mix) -> Mix {
        let mut ranked: Vec<(f64, Bin)> =
            self.packings.into_iter().map(|bin| (mix.gain(&bin), bin)).collect();
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
        Mix {
            promising: ranked
                .into_iter()
                .take(3 * self.classes.len() + 50)
                .map(|(_, bin)| bin)
                .collect(),
            ..mix
        }
    }
}
