//! Which of two sizes is the larger, for one component.

use std::cmp::Ordering;

use itertools::Itertools;

use crate::fleet::ComponentName;
use crate::plan::{Dial, Sizes};
use crate::render::Dimension;

/// Whether any component has less than is wanted.
pub fn is_short(dials: &[Dial], sizes: &Sizes, wanted: &Sizes) -> bool {
    !sizes.is_empty() && Gauge::all(dials).iter().any(|gauge| gauge.compare(sizes, wanted).is_lt())
}

/// The variables of one component.
pub struct Gauge<'a> {
    pub component: &'a ComponentName,
    pub dials: Vec<&'a Dial>,
}

impl<'a> Gauge<'a> {
    pub fn all(dials: &'a [Dial]) -> Vec<Self> {
        let components = dials.iter().map(|dial| &dial.component).unique();
        let of = |component| Self {
            component,
            dials: dials.iter().filter(|it| it.component == *component).collect(),
        };
        components.map(of).collect()
    }

    /// By the cores and GPUs of all pods together, and then by their memory. What no variable sets
    /// counts as one.
    pub fn compare(&self, a: &Sizes, b: &Sizes) -> Ordering {
        let totals = |sizes: &Sizes| {
            let workloads = self.dials.iter().map(|dial| &dial.address).unique();
            workloads.fold([0.0; 3], |[work, memory, rest], address| {
                let amount = |dimension, is_limit| {
                    let dial = self.dials.iter().find(|it| {
                        (&it.address, it.dimension, it.is_limit) == (address, dimension, is_limit)
                    })?;
                    Some(sizes.get(&dial.variable)? * dial.scale)
                };
                let either = |dimension| amount(dimension, false).or(amount(dimension, true));
                let count = either(Dimension::Replicas).unwrap_or(1.0);
                let each =
                    either(Dimension::Cpu).unwrap_or(1.0) + either(Dimension::Gpu).unwrap_or(0.0);
                let limits: f64 = [Dimension::Cpu, Dimension::Memory]
                    .into_iter()
                    .filter_map(|it| amount(it, true))
                    .sum();
                [
                    work + count * each,
                    memory + count * either(Dimension::Memory).unwrap_or(0.0),
                    rest + count * limits,
                ]
            })
        };
        let [a, b] = [a, b].map(|sizes| totals(sizes).map(|total| (total * 1e4).round()));
        a.partial_cmp(&b).unwrap_or(Ordering::Equal)
    }

    pub fn is_same(&self, a: &Sizes, b: &Sizes) -> bool {
        self.dials.iter().all(|dial| a.get(&dial.variable) == b.get(&dial.variable))
    }

    pub fn copy(&self, from: &Sizes, to: &mut Sizes) {
        to.extend(
            self.dials
                .iter()
                .filter_map(|dial| Some((dial.variable.clone(), *from.get(&dial.variable)?))),
        );
    }

    /// A pod that needs more memory cannot wait, even if fewer pods will do. More memory that only
    /// goes with more cores can.
    pub fn raise_memory(&self, wanted: &Sizes, sizes: &mut Sizes) {
        for dial in self.dials.iter().filter(|dial| dial.dimension == Dimension::Memory) {
            let grows = |dial: &Dial| wanted.get(&dial.variable) > sizes.get(&dial.variable);
            let mut cores = self
                .dials
                .iter()
                .filter(|it| it.dimension == Dimension::Cpu && it.address == dial.address);
            if grows(dial) && !cores.any(|it| grows(it)) {
                sizes.extend(
                    wanted.get(&dial.variable).map(|amount| (dial.variable.clone(), *amount)),
                );
            }
        }
    }
}
