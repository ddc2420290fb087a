//! What offers rest on: their hosts, and the clusters that must be there first.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::Offer;
use crate::diagnostic::{Diagnostic, did_you_mean, quoted_list};
use crate::fleet::{ClusterName, OfferName};

const DEEPEST_NESTING: usize = 8;

/// Follows each offer to the ground, and drops those that do not get there. `written` are all names.
pub fn link(
    offers: &mut BTreeMap<OfferName, Offer>,
    written: &BTreeSet<&str>,
    problems: &mut Vec<Diagnostic>,
) {
    let all = offers.clone();
    offers.retain(|_, offer| {
        let beneath = std::iter::successors(offer.host_offer(), |it| all.get(it)?.host_offer());
        let beneath = beneath.take(DEEPEST_NESTING + 1).cloned().collect_vec();
        let problem = match beneath.last() {
            _ if beneath.contains(&offer.name) => Diagnostic::error(format!(
                "these offers run on each other in a circle: {}",
                quoted_list(beneath.iter().unique().sorted())
            ))
            .hint("let one run on a node"),
            Some(last) if !written.contains(last.as_str()) => {
                Diagnostic::error(format!("there is no offer `{last}` to run on"))
                    .hint(did_you_mean(last.as_str(), written.iter().copied()))
            }
            Some(last) if !all.contains_key(last) || !beneath.iter().all_unique() => return false,
            _ if beneath.len() > DEEPEST_NESTING => {
                Diagnostic::error(format!("offers nest at most {DEEPEST_NESTING} deep"))
                    .hint("join some into one")
            }
            _ => {
                let host = beneath.first().map(|it| &all[it].build);
                offer.depth = beneath.len();
                let Some((hosting, host)) = offer.hosting.as_mut().zip(host) else { return true };
                hosting.cluster.clone_from(&host.cluster);
                if hosting.needs.is_within(&host.resources) {
                    return true;
                }
                Diagnostic::error(format!(
                    "with its overhead `{}` needs {}, and its host has less",
                    offer.name, hosting.needs
                ))
                .hint("let it provide less")
            }
        };
        problems.push(problem.at(&offer.position));
        false
    });
    drop_circular_founders(offers, problems);
}

fn drop_circular_founders(offers: &mut BTreeMap<OfferName, Offer>, problems: &mut Vec<Diagnostic>) {
    let needs = |founder: &Offer| {
        let hosts = std::iter::successors(founder.host_offer(), |it| offers.get(it)?.host_offer());
        let hosts =
            hosts.filter_map(|it| offers.get(it)).flat_map(|it| [&it.made_in, &it.build.cluster]);
        hosts.chain([&founder.made_in]).cloned().collect::<BTreeSet<ClusterName>>()
    };
    let founders = || offers.values().filter(|it| it.build.founds);
    let mut before: BTreeMap<&ClusterName, BTreeSet<ClusterName>> = BTreeMap::new();
    founders().for_each(|it| before.entry(&it.build.cluster).or_default().extend(needs(it)));
    let is_circular = |founder: &&Offer| {
        let (mut open, mut seen) = (Vec::from_iter(needs(founder)), BTreeSet::new());
        while let Some(cluster) = open.pop() {
            if seen.insert(cluster.clone()) {
                open.extend(before.get(&cluster).into_iter().flatten().cloned());
            }
        }
        seen.contains(&founder.build.cluster)
    };
    for name in founders().filter(is_circular).map(|it| it.name.clone()).collect_vec() {
        problems.extend(offers.remove(&name).map(|it| {
            Diagnostic::error(format!(
                "to found the cluster `{}`, `{name}` needs that cluster",
                it.build.cluster
            ))
            .at(&it.position)
            .hint("let it be made in another one, and run on a machine of another")
        }));
    }
}
