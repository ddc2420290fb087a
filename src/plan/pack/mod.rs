//! Packs classes of identical pods onto kinds of identical nodes, at the least price.
//!
//! The size of the problem is the number of classes and kinds, whatever the number of pods. A
//! pooled relaxation gives each pod a first value; column generation finds the best fractional mix
//! of whole-node packings; a dive rounds it; and a local search redoes the worst nodes. Each step
//! stops on a count of work, so the same problem gives the same packing on any machine.

mod dive;
mod master;
pub mod pooled;
mod pricing;
mod refine;
mod vector;

pub use vector::{Vector, WIDTH};

use self::master::Effort;
use self::pooled::{Demand, Pool};

#[derive(Clone, Debug)]
pub struct Problem {
    pub classes: Vec<Class>,
    pub kinds: Vec<Kind>,
}

#[derive(Clone, Debug)]
pub struct Class {
    pub size: Vector,
    pub count: u32,
    /// The most that one node may hold.
    pub per_node: u32,
}

#[derive(Clone, Debug)]
pub struct Kind {
    pub room: Vector,
    pub price: u64,
    pub count: u32,
    /// For each class, whether it may run here.
    pub allows: Vec<bool>,
}

/// One node with its pods.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Bin {
    pub kind: usize,
    /// The class of each pod, in order.
    pub pods: Vec<u32>,
}

/// What a search has spent, in steps that take about a nanosecond each.
#[derive(Default)]
struct Work(u64);

/// `None` if no packing of all pods was found. `report` is told which step is under way.
pub fn pack(problem: &Problem, report: &dyn Fn(&str)) -> Option<Vec<Bin>> {
    let mut work = Work::default();
    report("pricing whole nodes");
    let guess = problem.pooled_values()?;
    let root = master::relax(
        problem,
        master::first_packings(problem, &guess),
        &guess,
        Effort::Thorough,
        &mut work,
    )?;
    report("rounding to whole nodes");
    let bins = dive::dive(problem, root.clone(), &mut work);
    report("improving the worst nodes");
    refine::refine(problem, bins, &root, &mut work)
}

impl Problem {
    /// How many pods of a class one node can hold.
    fn most(&self, class: usize, kind: usize) -> u32 {
        let (pods, node) = (&self.classes[class], &self.kinds[kind]);
        if node.allows[class] && pods.count > 0 {
            pods.size.times_within(node.room).min(pods.count).min(pods.per_node)
        } else {
            0
        }
    }

    /// Prices as shares of the highest, which keeps the numbers where the solver is accurate.
    fn shares(&self) -> Vec<f64> {
        let highest = self.kinds.iter().map(|kind| kind.price).max().unwrap_or(0).max(1);
        self.kinds.iter().map(|kind| kind.price as f64 / highest as f64).collect()
    }

    fn cost(&self, bins: &[Bin]) -> u64 {
        bins.iter().fold(0, |sum, bin| sum.saturating_add(self.kinds[bin.kind].price))
    }

    fn pods(&self) -> u64 {
        self.classes.iter().map(|class| u64::from(class.count)).sum()
    }

    fn pooled_values(&self) -> Option<Vec<f64>> {
        let amounts = |vector: Vector| vector.0.map(f64::from).into();
        let demands: Vec<Demand> = self
            .classes
            .iter()
            .map(|class| Demand { size: amounts(class.size), count: class.count.into() })
            .collect();
        let pool = |(k, (kind, price)): (usize, (&Kind, f64))| Pool {
            room: amounts(kind.room),
            price,
            count: kind.count.into(),
            allows: (0..self.classes.len()).map(|class| self.most(class, k) > 0).collect(),
        };
        let pools: Vec<Pool> = self.kinds.iter().zip(self.shares()).enumerate().map(pool).collect();
        Some(pooled::relax(&demands, &pools)?.values)
    }

    /// The bin without the pods that this problem does not have.
    fn trimmed(&self, bin: &Bin) -> Bin {
        let wanted = bin
            .pods
            .chunk_by(|a, b| a == b)
            .flat_map(|same| same.iter().take(self.classes[same[0] as usize].count as usize));
        Bin { kind: bin.kind, pods: wanted.copied().collect() }
    }

    /// Takes one node and as many of the bin's pods as are left out of the problem.
    fn take(&mut self, bin: &Bin) -> Option<Bin> {
        let bin = Some(self.trimmed(bin)).filter(|bin| !bin.pods.is_empty())?;
        self.kinds[bin.kind].count = self.kinds[bin.kind].count.checked_sub(1)?;
        bin.pods.iter().for_each(|class| self.classes[*class as usize].count -= 1);
        Some(bin)
    }

    /// Those of `bins` that are still of use, cut down to what is left.
    fn usable<'a>(&self, bins: impl IntoIterator<Item = &'a Bin>) -> Vec<Bin> {
        bins.into_iter()
            .filter(|bin| self.kinds[bin.kind].count > 0)
            .map(|bin| self.trimmed(bin))
            .collect()
    }
}

impl Bin {
    fn value(&self, values: &[f64]) -> f64 {
        self.pods.iter().map(|class| values[*class as usize]).sum()
    }
}
