//! Local search: empties the most wasteful nodes, packs their pods again, and keeps what is no dearer.

use fastrand::Rng;

use super::master::{self, Effort, Mix};
use super::{Bin, Problem, Work, dive};

/// How many nodes are emptied, in turn. Few are quick to redo, and many give more choice.
const NEIGHBOURHOODS: [usize; 3] = [10, 14, 20];
/// Added at random to each node's waste, so that other nodes get their turn.
const SHUFFLE: f64 = 0.025;
const MOST_ATTEMPTS: usize = 200;

/// `None` if pods are still left out.
pub fn refine(
    problem: &Problem,
    mut bins: Vec<Bin>,
    root: &Mix,
    work: &mut Work,
) -> Option<Vec<Bin>> {
    let left_out =
        |bins: &[Bin]| problem.pods() - bins.iter().map(|bin| bin.pods.len() as u64).sum::<u64>();
    let prices = problem.shares();
    let share_of = |bins: &[Bin]| bins.iter().map(|bin| prices[bin.kind]).sum::<f64>();
    let budget = work.0 + (150_000_000 + 700_000 * problem.pods()).min(2_500_000_000);
    let mut random = Rng::with_seed(1);
    for attempt in 0..MOST_ATTEMPTS.min(2 * bins.len()) {
        if work.0 > budget || left_out(&bins) == 0 && share_of(&bins) < root.cost * 1.0002 {
            break;
        }
        let mut ranked: Vec<(f64, &Bin)> =
            bins.iter().map(|bin| (root.gain(bin) - SHUFFLE * random.f64(), bin)).collect();
        ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut emptied: Vec<Bin> = ranked.into_iter().map(|(_, bin)| bin.clone()).collect();
        let mut trial =
            emptied.split_off(NEIGHBOURHOODS[attempt % NEIGHBOURHOODS.len()].min(emptied.len()));
        let mut part = problem.clone();
        trial.iter().for_each(|bin| _ = part.take(bin));
        work.0 += 300 * bins.len() as u64;
        // The dive would mostly choose the same nodes again, so every other time it gets one fewer.
        if attempt % 2 == 1 {
            let kind = emptied[random.usize(..emptied.len().min(3))].kind;
            part.kinds[kind].count =
                emptied.iter().filter(|bin| bin.kind == kind).count() as u32 - 1;
        }
        let seeds = part.usable(emptied.iter().chain(&root.promising));
        let mix = master::relax(&part, seeds, &root.values, Effort::Rounds(10), work);
        if let Some(mix) = mix.filter(|mix| left_out(&bins) > 0 || mix.cost < share_of(&emptied)) {
            trial.extend(dive::dive(&part, mix, work));
            if (left_out(&trial), problem.cost(&trial)) <= (left_out(&bins), problem.cost(&bins)) {
                bins = trial;
            }
        }
    }
    (left_out(&bins) == 0).then_some(bins)
}
