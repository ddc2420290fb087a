//! Rounds a fractional mix: fixes some nodes, solves for the pods that are left, and repeats.

use super::master::{self, Effort, Mix};
use super::pricing::NOISE;
use super::{Bin, Problem, Work};

/// Each step fixes about one in this many of the remaining nodes.
const STEP: f64 = 6.0;

/// May leave pods out, if the nodes that it fixed early leave them no room.
pub fn dive(problem: &Problem, mut mix: Mix, work: &mut Work) -> Vec<Bin> {
    let mut rest = problem.clone();
    let mut bins = Vec::new();
    loop {
        let fixed_before = bins.len();
        let nodes: f64 = mix.used.iter().map(|(times, _)| times).sum();
        mix.used.sort_by(|a, b| (b.0 + NOISE).fract().total_cmp(&(a.0 + NOISE).fract()));
        let whole = mix
            .used
            .iter()
            .flat_map(|(times, bin)| std::iter::repeat_n(bin, (times + NOISE) as usize));
        bins.extend(whole.filter_map(|bin| rest.take(bin)));
        for (_, bin) in &mix.used {
            if bins.len() - fixed_before < (nodes / STEP).ceil() as usize
                && rest.trimmed(bin) == *bin
            {
                bins.extend(rest.take(bin));
            }
        }
        if bins.len() == fixed_before || rest.pods() == 0 {
            return bins;
        }
        match master::relax(
            &rest,
            rest.usable(&mix.promising),
            &mix.values,
            Effort::Rounds(3),
            work,
        ) {
            Some(next) => mix = next,
            None => return bins,
        }
    }
}
