//! Looks for the most valuable ways to fill one node, given a value for each class of pod.
//!
//! Values come close to a linear price for each resource, which leaves exact methods nothing to
//! prune by. So this takes good fillings, removes a pod or two, and refills the gap.

use super::vector::Vector;
use super::{Bin, Problem};

/// Gains below this are the solver's noise.
pub const NOISE: f64 = 1e-6;
/// First choices that are tried for one gap. After the first, the best pod that fits is taken.
const FIRST_CHOICES: usize = 14;
/// The pairs to remove grow with the square of this.
const MOST_REMOVED_CLASSES: usize = 7;

#[derive(Clone, Copy)]
struct Item {
    size: Vector,
    value: f64,
    class: u32,
}

pub struct Pricer<'a> {
    problem: &'a Problem,
    kind: usize,
    values: &'a [f64],
    /// What is worth adding, the most valuable first.
    menu: Vec<Item>,
    /// For each class, how many more the node may take.
    left: Vec<u32>,
    pub work: u64,
}

/// A filling in the making.
struct Filling {
    pods: Vec<u32>,
    room: Vector,
}

impl<'a> Pricer<'a> {
    pub fn new(problem: &'a Problem, kind: usize, values: &'a [f64]) -> Self {
        let left: Vec<u32> = (0..values.len())
            .map(|class| if values[class] > NOISE { problem.most(class, kind) } else { 0 })
            .collect();
        let item = |class: usize| Item {
            size: problem.classes[class].size,
            value: values[class],
            class: class as u32,
        };
        let mut items: Vec<Item> =
            (0..values.len()).filter(|class| left[*class] > 0).map(item).collect();
        items.sort_by(|a, b| b.value.total_cmp(&a.value));
        // A pod is of no use while there are enough others that are smaller and worth more.
        let mut menu: Vec<Item> = Vec::new();
        for item in items {
            let better = menu
                .iter()
                .filter(|other| other.size.fits(item.size))
                .map(|other| left[other.class as usize]);
            if better.sum::<u32>() < item.size.times_within(problem.kinds[kind].room) {
                menu.push(item);
            }
        }
        Self { problem, kind, values, work: (menu.len() * values.len()) as u64, menu, left }
    }

    pub fn choices(&self) -> usize {
        self.menu.len()
    }

    /// Starts with the `first`-th most valuable pod, and keeps adding the one that gives most for
    /// the share of the remaining room that it takes.
    pub fn build(&mut self, first: usize) -> Bin {
        let mut filling = self.empty();
        let mut next = self.menu.get(first).map(|item| item.class);
        while let Some(class) = next {
            self.put(&mut filling, class);
            let shares = filling.room.shares();
            let fitting = self
                .menu
                .iter()
                .filter(|item| item.size.fits(filling.room) && self.left[item.class as usize] > 0);
            let densities =
                fitting.map(|item| (item.value as f32 / item.size.dot(&shares), item.class));
            next = densities.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, class)| class);
            self.work += 3 * self.menu.len() as u64;
        }
        self.polish(filling)
    }

    pub fn improve(&mut self, bin: &Bin) -> Bin {
        let mut filling = self.empty();
        for &class in &bin.pods {
            if self.left[class as usize] > 0 {
                self.put(&mut filling, class);
            }
        }
        self.polish(filling)
    }

    fn empty(&self) -> Filling {
        Filling { pods: Vec::new(), room: self.problem.kinds[self.kind].room }
    }

    fn put(&mut self, filling: &mut Filling, class: u32) {
        self.left[class as usize] -= 1;
        filling.room = filling.room - self.problem.classes[class as usize].size;
        filling.pods.push(class);
    }

    fn polish(&mut self, mut filling: Filling) -> Bin {
        for _ in 0..2 {
            filling.pods.sort_unstable();
            let Some((removed, added)) = self.best_exchange(&filling) else { break };
            for index in removed.into_iter().flatten().rev() {
                let class = filling.pods.remove(index) as usize;
                self.left[class] += 1;
                filling.room = filling.room + self.problem.classes[class].size;
            }
            added.into_iter().for_each(|class| self.put(&mut filling, class));
        }
        filling.pods.iter().for_each(|class| self.left[*class as usize] += 1);
        filling.pods.sort_unstable();
        Bin { kind: self.kind, pods: filling.pods }
    }

    /// The indices of up to two pods to remove, in order, and the pods to add in their place.
    fn best_exchange(
        &mut self,
        Filling { pods, room }: &Filling,
    ) -> Option<([Option<usize>; 2], Vec<u32>)> {
        let firsts: Vec<usize> = (0..pods.len())
            .filter(|index| *index == 0 || pods[index - 1] != pods[*index])
            .collect();
        let firsts =
            firsts.iter().copied().step_by(firsts.len().div_ceil(MOST_REMOVED_CLASSES).max(1));
        let removals = firsts.clone().flat_map(|a| {
            let twin = (pods.get(a + 1) == pods.get(a)).then_some(a + 1);
            let partners = firsts.clone().filter(move |b| *b > a).chain(twin).map(Some);
            partners.chain([None]).map(move |b| [Some(a), b])
        });
        let (mut best_gain, mut best) = (NOISE, None);
        let (mut fitting, mut added) = (Vec::new(), Vec::new());
        for removed in removals.chain([[None; 2]]) {
            let classes = || removed.into_iter().flatten().map(|index| pods[index] as usize);
            let gap = classes().fold(*room, |gap, class| gap + self.problem.classes[class].size);
            let lost: f64 = classes().map(|class| self.values[class]).sum();
            classes().for_each(|class| self.left[class] += 1);
            fitting.clear();
            fitting.extend(
                self.menu
                    .iter()
                    .filter(|item| item.size.fits(gap) && self.left[item.class as usize] > 0),
            );
            self.work += self.menu.len() as u64;
            for first in 0..fitting.len().min(FIRST_CHOICES) {
                let gain = self.refill(&fitting[first..], gap, &mut added) - lost;
                if gain > best_gain {
                    (best_gain, best) = (gain, Some((removed, added.clone())));
                }
            }
            classes().for_each(|class| self.left[class] -= 1);
        }
        best
    }

    /// Takes as many of each item in turn as fit, and returns their value.
    fn refill(&mut self, items: &[Item], mut gap: Vector, added: &mut Vec<u32>) -> f64 {
        added.clear();
        self.work += items.len() as u64;
        let mut value = 0.0;
        for item in items {
            let mut taken = 0;
            while item.size.fits(gap) && taken < self.left[item.class as usize] {
                (gap, value, taken) = (gap - item.size, value + item.value, taken + 1);
                added.push(item.class);
            }
        }
        value
    }
}
