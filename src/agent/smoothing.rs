//! Which measured latencies are steady enough to plan with.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::network::{is_place, median};
use super::{RECONCILER, Resources};

pub const MOST_PEERS: usize = 128;
/// A latency is the median of so many reports, and replaces the last if it is off by both of these.
const SMOOTHED: usize = 5;
const NOISE: f64 = 0.1;
const NOISE_MS: f64 = 1.0;
/// Of a link that was there and is cut. It is beyond any limit.
const CUT_MS: f64 = 100_000.0;

/// The latest reports of one agent, the newest first.
#[derive(Default)]
pub struct Window(VecDeque<Sample>);

struct Sample {
    /// `None` for a peer that does not answer.
    latencies: BTreeMap<String, Option<f64>>,
    /// Whether a plugin has failed, so that a peer may be missing for that.
    is_partial: bool,
}

impl Window {
    pub fn add(&mut self, resources: &Resources) {
        let peers = resources
            .network
            .peers
            .iter()
            .filter(|(peer, _)| is_place(peer) && *peer != RECONCILER);
        let latencies = peers
            .take(MOST_PEERS)
            .map(|(peer, it)| (peer.clone(), it.latency_ms.map(|it| it.clamp(0.0, CUT_MS))));
        self.0.push_front(Sample {
            latencies: latencies.collect(),
            is_partial: !resources.problems.is_empty(),
        });
        self.0.truncate(SMOOTHED);
    }

    /// What is to replace the `known` ones. Only what all of the reports agree on changes those.
    pub fn steady(&self, known: &BTreeMap<String, f64>) -> BTreeMap<String, f64> {
        let of_peer = |peer: &String| {
            let (known, heard) = (
                known.get(peer).copied(),
                Vec::from_iter(self.0.iter().filter_map(|it| it.latencies.get(peer))),
            );
            let now = match heard.len() {
                0 if self.0.len() == SMOOTHED && self.0.iter().all(|it| !it.is_partial) => {
                    return None;
                }
                SMOOTHED if heard.iter().all(|it| it.is_none()) => known.and(Some(CUT_MS)),
                SMOOTHED => heard
                    .into_iter()
                    .copied()
                    .collect::<Option<Vec<_>>>()
                    .and_then(|it| median(it.into_iter())),
                _ => None,
            };
            let is_news = |now: &f64| {
                known.is_none_or(|known| (now - known).abs() > NOISE_MS.max(known * NOISE))
            };
            Some((
                peer.clone(),
                now.filter(is_news).map(|it| (it * 10.0).round() / 10.0).or(known)?,
            ))
        };
        let peers: BTreeSet<&String> =
            known.keys().chain(self.0.iter().flat_map(|it| it.latencies.keys())).collect();
        peers.into_iter().filter_map(of_peer).take(MOST_PEERS).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::agent::resources::Link;
    use crate::fleet::NodeName;

    /// What becomes of 20 ms after these reports. Without a link, the peer is not in one.
    fn after(links: &[Option<Option<f64>>], problems: &[&str]) -> Option<f64> {
        let (mut window, mut known) = (Window::default(), BTreeMap::from([("b".to_owned(), 20.0)]));
        for link in links {
            let mut resources =
                Resources::new(NodeName::new("a"), Duration::ZERO, None, String::new());
            resources.network.peers.extend(
                link.map(|latency_ms| ("b".into(), Link { latency_ms, ..Link::default() })),
            );
            resources.problems = problems.iter().map(|it| it.to_string()).collect();
            window.add(&resources);
            known = window.steady(&known);
        }
        known.get("b").copied()
    }

    #[test]
    fn noise_spikes_and_gaps_change_nothing() {
        let noise =
            [90.0, 21.9, 18.1, 21.0, 19.0, 300.0, 20.5, 200.0, 19.0].map(|it| Some(Some(it)));
        assert_eq!(
            [after(&noise, &[]), after(&[None; 4], &[]), after(&[None; 9], &["a plugin"])],
            [Some(20.0); 3]
        );
    }

    #[test]
    fn a_lasting_change_counts() {
        let outcomes = [Some(Some(40.0)), Some(None), None].map(|it| after(&[it; 5], &[]));
        assert_eq!(outcomes, [Some(40.0), Some(CUT_MS), None]);
    }
}
