//! How many machines of each nested or founding offer to try. They take room or money whether or not
//! they get pods, so the search cannot be left to choose among them.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::demand::{Kind, relax};
use super::outcome::{NOISE, Trial, Wants};
use super::trial::Trier;
use crate::fleet::{ClusterName, Machines};
use crate::plan::Plan;

const MOST_LISTED: usize = 5_000;
const MOST_TRIALS: usize = 40;

/// By the market's offers. Those that are not counted have none.
type Counts = Vec<u32>;

/// Also says whether no other choice can be better.
pub fn search(trier: &Trier) -> (Trial, bool) {
    let most = most_of_use(trier);
    let none = vec![0; most.len()];
    let Some(mut best) = trier.without_offers() else {
        let plan = Plan::default();
        return (
            Trial {
                wants: Wants::of(&plan),
                plan,
                new: Machines::new(),
                cost: 0.0,
                is_proven: false,
            },
            false,
        );
    };
    let listed = listed(trier, &most);
    let mut is_proven = trier.is_complete && listed.is_some();
    let (mut tried, mut trials) = (BTreeSet::new(), 0..MOST_TRIALS);
    let mut open = vec![none.clone(), guess(trier, &most)];
    open.extend(listed.iter().flatten().cloned());
    open.reverse();
    while let Some(counts) = open.pop() {
        let is_hopeless =
            best.wants == Wants::default() && outlay(trier, &counts) > best.cost + NOISE;
        if is_hopeless || !is_founded(trier, &counts) || !tried.insert(counts.clone()) {
            continue;
        }
        if trials.next().is_none() {
            return (best, false);
        }
        let Some(trial) = trier.attempt(&counts) else {
            open.extend(neighbours(trier, &counts, &most, &[-1]).filter(|_| listed.is_none()));
            continue;
        };
        is_proven &= trial.is_proven;
        if trial.beats(&best) {
            let of = |place: usize| {
                trial.new.values().filter(|it| it.offer == trier.market.offers[place].name).count()
                    as u32
            };
            let used = (0..most.len()).map(|it| of(it).min(most[it])).collect_vec();
            open.extend(neighbours(trier, &used, &most, &[1, -1]).filter(|_| listed.is_none()));
            best = trial;
        } else if best.wants != Wants::default() && listed.is_none() {
            open.splice(0..0, neighbours(trier, &counts, &most, &[1]));
        }
    }
    (best, is_proven)
}

/// All choices, the cheapest first, unless they are too many.
fn listed(trier: &Trier, most: &Counts) -> Option<Vec<Counts>> {
    let of_use = (0..most.len()).filter(|it| most[*it] > 0);
    let groups = of_use.map(|it| rivals(trier, it)).unique();
    let choices = groups.map(|group| {
        let some = group.iter().flat_map(|place| (1..=most[*place]).map(|it| Some((*place, it))));
        [None].into_iter().chain(some).collect_vec()
    });
    let choices = choices.collect_vec();
    let size = choices.iter().try_fold(1_usize, |all, it| all.checked_mul(it.len()));
    size.filter(|it| *it <= MOST_LISTED)?;
    let counts = |chosen: Vec<Option<(usize, u32)>>| {
        let mut counts = vec![0; most.len()];
        chosen.into_iter().flatten().for_each(|(place, it)| counts[place] = it);
        counts
    };
    let all = choices.into_iter().multi_cartesian_product().map(counts);
    let all = all.filter(|it| with_hosts(trier, it.clone(), most) == *it);
    Some(all.sorted_by(|a, b| outlay(trier, a).total_cmp(&outlay(trier, b))).collect())
}

/// The offers of which only one can be taken: those that found the same cluster, or else this one.
fn rivals(trier: &Trier, place: usize) -> Vec<usize> {
    let build = &trier.market.offers[place].build;
    if build.founds { founders(trier, &build.cluster) } else { vec![place] }
}

fn founders(trier: &Trier, cluster: &ClusterName) -> Vec<usize> {
    let offers = trier.market.offers.iter();
    offers.positions(|it| it.build.founds && it.build.cluster == *cluster).collect()
}

/// Whether each of these machines has its cluster, and no cluster two founders.
fn is_founded(trier: &Trier, counts: &Counts) -> bool {
    let chosen = trier.market.offers.iter().zip(counts).filter(|(_, count)| **count > 0);
    chosen
        .map(|(it, _)| &it.build.cluster)
        .filter(|it| trier.is_unfounded(it))
        .all(|cluster| founders(trier, cluster).into_iter().map(|it| counts[it]).sum::<u32>() == 1)
}

/// No more than one for each pod that could run on it, and for each guest.
fn most_of_use(trier: &Trier) -> Counts {
    let offers = &trier.market.offers;
    let pods = |place: usize| {
        trier
            .classes
            .iter()
            .filter(|(it, _)| it.times_on(&trier.kinds[place]) > 0)
            .map(|(_, pods)| pods)
            .sum()
    };
    let most = offers.iter().enumerate().map(|(place, it)| match it.hosting {
        _ if it.build.founds => 1,
        Some(_) => pods(place),
        None => 0,
    });
    let mut most = most.collect_vec();
    for place in deepest_first(trier) {
        most[place] = most[place].min(trier.kinds[place].count);
        let guests = most[place];
        nested_host(trier, place)
            .into_iter()
            .for_each(|host| most[host] = u32::saturating_add(most[host], guests));
    }
    most
}

fn deepest_first(trier: &Trier) -> Vec<usize> {
    let offers = &trier.market.offers;
    offers
        .iter()
        .positions(|it| it.is_counted())
        .sorted_by_key(|it| std::cmp::Reverse(offers[*it].depth))
        .collect()
}

fn nested_host(trier: &Trier, guest: usize) -> Option<usize> {
    let host = trier.market.offers[guest].host_offer()?;
    trier.market.offers.iter().position(|it| it.name == *host && it.is_counted())
}

/// With at least the nested hosts that the guests need by their sum, and none that could only stand empty.
fn with_hosts(trier: &Trier, mut counts: Counts, most: &Counts) -> Counts {
    let offers = &trier.market.offers;
    for host in deepest_first(trier) {
        let guests =
            (0..offers.len()).filter(|it| nested_host(trier, *it) == Some(host)).collect_vec();
        let mut needs = crate::fleet::Resources::default();
        guests.iter().for_each(|it| {
            offers[*it].hosting.iter().for_each(|hosting| needs.add(&hosting.needs, counts[*it]))
        });
        let shares = needs
            .iter()
            .map(|(name, it)| it.units() / offers[host].build.resources.get(name).units());
        let made = trier.market.machines.values().filter(|it| it.offer == offers[host].name).count()
            as u32;
        let least = (shares.fold(0.0, f64::max).ceil() as u32).saturating_sub(made);
        let of_use = if offers[host].build.is_node() {
            most[host]
        } else {
            guests.iter().map(|it| counts[*it]).sum()
        };
        counts[host] = counts[host].min(of_use).max(least);
    }
    counts
}

/// What they add to the objective by themselves.
fn outlay(trier: &Trier, counts: &Counts) -> f64 {
    trier.kinds.iter().zip(counts).map(|(kind, count)| (kind.cost + 1e-9) * f64::from(*count)).sum()
}

/// With its share of all offers beneath it.
fn full_cost(trier: &Trier, place: usize) -> f64 {
    let offers = &trier.market.offers;
    let host = offers
        .iter()
        .position(|it| Some(&it.name) == offers[place].host_offer())
        .zip(offers[place].hosting.as_ref());
    let share = host.map(|(host, it)| {
        full_cost(trier, host)
            / f64::from(it.needs.times_within(&offers[host].build.resources).max(1))
    });
    trier.kinds[place].cost + share.unwrap_or(0.0)
}

/// As if hosts and pods could be divided.
fn guess(trier: &Trier, most: &Counts) -> Counts {
    let priced = trier
        .kinds
        .iter()
        .enumerate()
        .map(|(place, it)| Kind { cost: full_cost(trier, place), ..it.clone() })
        .collect_vec();
    let kinds = priced.iter().chain(&trier.present).collect_vec();
    let penalty = 10.0 * kinds.iter().map(|it| it.cost).fold(0.1, f64::max);
    let relaxed =
        most.iter().any(|it| *it > 0).then(|| relax(&trier.classes, &kinds, penalty)).flatten();
    let used =
        |place: usize| relaxed.as_ref().map_or(0, |it| (it.used[place] - 1e-6).ceil() as u32);
    let mut counts = (0..most.len()).map(|it| used(it).min(most[it])).collect_vec();
    let clusters = (0..most.len()).filter(|it| used(*it) > 0).map(|it| &priced[it].cluster);
    for cluster in clusters.unique() {
        let rivals = founders(trier, cluster).into_iter().filter(|it| most[*it] > 0).collect_vec();
        let best = rivals.iter().min_by(|a, b| {
            used(**b).cmp(&used(**a)).then(priced[**a].cost.total_cmp(&priced[**b].cost))
        });
        rivals.iter().for_each(|it| counts[*it] = (Some(it) == best).into());
    }
    with_hosts(trier, counts, most).into_iter().zip(most).map(|(a, b)| a.min(*b)).collect()
}

fn neighbours(
    trier: &Trier,
    counts: &Counts,
    most: &Counts,
    steps: &[i32],
) -> impl Iterator<Item = Counts> + use<> {
    let step = |(step, place): (&i32, usize)| {
        let mut next = counts.clone();
        rivals(trier, place).into_iter().for_each(|it| next[it] = 0);
        next[place] = counts[place].checked_add_signed(*step)?;
        Some(with_hosts(trier, next, most)).filter(|it| it.iter().zip(most).all(|(a, b)| a <= b))
    };
    steps.iter().cartesian_product(deepest_first(trier)).filter_map(step).collect_vec().into_iter()
}
