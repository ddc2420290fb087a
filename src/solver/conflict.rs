//! Finds the few requirements that are to blame when many cannot be met.

use itertools::Itertools;

/// The fewest of `all` that conflict, given that all together do. None of those returned can be
/// spared. Up to `most_smaller_sets` sets, smallest first, are tried for a smaller conflict.
pub fn smallest_conflict<T>(
    all: &[T],
    most_smaller_sets: usize,
    conflicts: impl Fn(&[&T]) -> bool,
) -> Vec<&T> {
    if conflicts(&[]) {
        return Vec::new();
    }
    let all: Vec<&T> = all.iter().collect();
    let needed = needed_beside(&[], &all, &conflicts);
    let smaller = (1..needed.len()).flat_map(|size| all.iter().copied().combinations(size));
    smaller.take(most_smaller_sets).find(|set| conflicts(set)).unwrap_or(needed)
}

/// Junker's QuickXplain. `given` alone do not conflict, but do with all `candidates`.
fn needed_beside<'a, T>(
    given: &[&'a T],
    candidates: &[&'a T],
    conflicts: &impl Fn(&[&T]) -> bool,
) -> Vec<&'a T> {
    if candidates.len() <= 1 {
        return candidates.to_vec();
    }
    let needed_of = |half: &[&'a T], others: &[&'a T]| {
        let given = [given, others].concat();
        let is_enough = !others.is_empty() && conflicts(&given);
        if is_enough { Vec::new() } else { needed_beside(&given, half, conflicts) }
    };
    let (first, second) = candidates.split_at(candidates.len() / 2);
    let of_second = needed_of(second, first);
    [needed_of(first, &of_second), of_second].concat()
}
