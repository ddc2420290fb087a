//! Reads each cluster for one pass. One that does not answer is unknown, and holds up no other.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::future::join_all;
use tokio::time::timeout;

use super::live::Live;
use super::outages::Outages;
use crate::cluster::{Cluster, ClusterError, Clusters, Inventory, Mirror, Observed, Wanted};
use crate::diagnostic::{Diagnostic, closest};
use crate::fleet::{
    ClusterName, ClusterSettings, Fleet, GroupKind, Measurements, Moment, PriceTable, Snapshot,
    Spot,
};
use crate::render::Component;
use crate::repo::Config;

/// The lists go on meanwhile, and serve a later pass.
const PATIENCE: Duration = Duration::from_secs(10);
const NOT_GIVEN: &str = "no --cluster and no Secret gives it any more";

/// What is remembered between passes only to save work.
#[derive(Default)]
pub struct Surveyor {
    mirrors: BTreeMap<ClusterName, Mirror>,
    sources: BTreeMap<ClusterName, (Source, Vec<Diagnostic>)>,
    fleet: Arc<Fleet>,
}

type Source = (Observed, PriceTable, Option<ClusterSettings>);

pub struct Survey {
    pub live: Live,
    /// Of the clusters that have answered.
    pub observed: BTreeMap<ClusterName, Observed>,
    pub outages: Outages,
}

impl Surveyor {
    /// Begins to list what the inventory has, so that other work can go on meanwhile.
    pub fn anticipate(&mut self, clusters: &Clusters, inventory: &Inventory) {
        for (cluster, mirror) in self.mirrors(clusters, inventory) {
            mirror.anticipate(cluster, &wanted(cluster, &[], inventory));
        }
    }

    pub async fn survey(
        &mut self,
        clusters: &Clusters,
        components: &[&Component],
        inventory: &Inventory,
        grace: Duration,
    ) -> Result<Survey> {
        let refreshes =
            self.mirrors(clusters, inventory).into_iter().map(async |(cluster, mirror)| {
                let (wanted, is_home) =
                    (wanted(cluster, components, inventory), cluster.name.is_local());
                let slow = |_| Err(ClusterError::Away("it is slow to list its objects".to_owned()));
                let refresh = mirror.refresh(cluster, &wanted);
                (
                    cluster,
                    if is_home {
                        refresh.await
                    } else {
                        timeout(PATIENCE, refresh).await.unwrap_or_else(slow)
                    },
                )
            });
        let outcomes = join_all(refreshes).await;
        let (mut live, mut observed, mut reasons) =
            (Live::default(), BTreeMap::new(), clusters.unreached());
        for (Cluster { name, .. }, outcome) in outcomes {
            match (outcome, self.mirrors.get(name)) {
                (Err(error), _) if name.is_local() => return Err(error.into()),
                (Err(error), _) => _ = reasons.entry(name.clone()).or_insert(error.reason()),
                // Objects are read before pods. Otherwise a workload could show as healthy beside a snapshot
                // that lacks its pods, and the next pass would have a plan to correct.
                (Ok(()), Some(mirror)) if !reasons.contains_key(name) => {
                    live.see(name, mirror.sightings());
                    observed.insert(
                        name.clone(),
                        mirror.observed().with(name, &inventory.measurements),
                    );
                }
                (Ok(()), _) => {}
            }
        }
        // One that has only just come back was not listed for this pass.
        for cluster in clusters.all().filter(|it| !observed.contains_key(&it.name)) {
            reasons
                .entry(cluster.name.clone())
                .or_insert_with(|| "it has only just answered".to_owned());
        }
        let used: BTreeSet<_> = (inventory.objects.keys().map(|(cluster, _)| cluster))
            .chain(inventory.founders().map(|it| &it.build.cluster))
            .collect();
        reasons.extend(
            used.into_iter()
                .filter(|it| !clusters.is_given(it))
                .map(|it| (it.clone(), NOT_GIVEN.to_owned())),
        );
        reasons.retain(|it, _| !inventory.is_arising(it) && !inventory.is_dissolving(it));
        let outages =
            Outages::after(&inventory.outages, reasons, observed.len(), grace, Moment::now());
        Ok(Survey { live, observed, outages })
    }

    /// Only what has changed since the last time is read again.
    pub fn fleet(
        &mut self,
        Survey { observed, outages, .. }: &Survey,
        config: &Config,
    ) -> (Arc<Fleet>, Vec<Diagnostic>) {
        self.sources.retain(|name, _| observed.contains_key(name));
        let is_current = |name: &ClusterName, it: &Snapshot| {
            observed.contains_key(name)
                || outages.all.contains_key(name)
                    && it.contact == outages.contact(name)
                    && it.settings == config.clusters.get(name).cloned().unwrap_or_default()
        };
        if !self.fleet.iter().all(|(name, it)| is_current(name, it)) {
            self.fleet = Arc::new(
                self.fleet
                    .iter()
                    .filter(|(name, it)| is_current(name, it))
                    .map(|(name, it)| (name.clone(), it.clone()))
                    .collect(),
            );
        }
        for name in outages.all.keys() {
            if !self.fleet.contains_key(name) {
                let unknown = Snapshot { contact: outages.contact(name), ..Snapshot::default() };
                Arc::make_mut(&mut self.fleet)
                    .insert(name.clone(), unknown.with(config.clusters.get(name)));
            }
        }
        for (name, observed) in observed {
            let source =
                (observed.clone(), config.prices.clone(), config.clusters.get(name).cloned());
            if self.sources.get(name).is_none_or(|(known, _)| *known != source) {
                // Then there is nothing to keep, and copying it would only take memory.
                if self.fleet.keys().all(|it| it == name) {
                    self.fleet = Arc::default();
                }
                let (snapshot, problems) = observed.snapshot(&config.prices);
                Arc::make_mut(&mut self.fleet)
                    .insert(name.clone(), snapshot.with(source.2.as_ref()));
                self.sources.insert(name.clone(), (source, problems));
            }
        }
        (
            Arc::clone(&self.fleet),
            self.sources.values().flat_map(|(_, problems)| problems.clone()).collect(),
        )
    }

    /// Those of the clusters that answer. One that has not is listed afresh when it does.
    fn mirrors<'c>(
        &mut self,
        clusters: &'c Clusters,
        inventory: &Inventory,
    ) -> Vec<(&'c Cluster, &mut Mirror)> {
        let reachable = clusters.reachable().filter(|it| !inventory.is_dissolving(&it.name));
        let reachable: BTreeMap<_, _> = reachable.map(|it| (&it.name, it)).collect();
        self.mirrors.retain(|name, mirror| reachable.get(name).is_some_and(|it| mirror.is_of(it)));
        for (name, cluster) in &reachable {
            self.mirrors
                .entry((*name).clone())
                .or_insert_with(|| Mirror::new(cluster, &clusters.changed));
        }
        reachable.into_values().zip(self.mirrors.values_mut()).collect()
    }
}

/// What to watch in one cluster for these components, and for the objects of the inventory.
fn wanted(cluster: &Cluster, components: &[&Component], inventory: &Inventory) -> Wanted {
    let own = components.iter().filter(|it| it.cluster == cluster.name || it.cluster.is_any());
    let mut places: BTreeSet<_> = own
        .flat_map(|it| &it.manifests)
        .map(|it| {
            (it.object.api_version(), it.object.0["kind"].as_str(), it.object.metadata("namespace"))
        })
        .collect();
    let of_objects: BTreeSet<_> = places
        .iter()
        .map(|(version, kind, _)| (version.split_once('/').unwrap_or_default().0, *kind))
        .collect();
    for (_, key) in inventory.objects.keys().filter(|(it, _)| *it == cluster.name) {
        let (group, kind) = key.kind.pair();
        let version = cluster
            .kinds()
            .versions(&key.kind)
            .next()
            .filter(|_| !of_objects.contains(&(group, Some(kind))));
        places.extend(version.map(|version| (version, Some(kind), key.namespace.as_deref())));
    }
    let mut wanted = Wanted::new();
    for (version, kind, namespace) in places {
        let kind = GroupKind::from_api_version(version, kind.unwrap_or_default());
        wanted.entry((kind, version.to_owned())).or_default().extend(namespace.map(str::to_owned));
    }
    wanted
}

/// A cluster may well be declared before it is given, so only a name close to a known one is a slip.
pub fn misspelt_clusters(config: &Config, fleet: &Fleet) -> Vec<Diagnostic> {
    let places = config
        .clusters
        .values()
        .flat_map(|it| it.latency_ms.keys().chain(it.bandwidth_mbps.keys()));
    let named: BTreeSet<&str> =
        config.clusters.keys().map(ClusterName::as_str).chain(places.map(String::as_str)).collect();
    let warning = |name: &str| {
        // One that has no settings may be the one that is meant. `site-2` beside `site-1` is no slip.
        let unnamed = fleet.keys().map(ClusterName::as_str).filter(|it| {
            it.trim_end_matches(char::is_numeric) != name.trim_end_matches(char::is_numeric)
        });
        let meant = closest(name, unnamed.filter(|it| !named.contains(it)))?;
        Some(
            Diagnostic::warning(format!("stowage.toml names `{name}`, which is no cluster"))
                .hint(format!("did you mean `{meant}`?")),
        )
    };
    named
        .iter()
        .copied()
        .filter(|it| !fleet.contains_key(&ClusterName::new(it)))
        .filter_map(warning)
        .collect()
}

/// An agent may well be on no node, so only a name that is close to a known one is taken for a slip.
pub fn misspelt_places(measurements: &Measurements, fleet: &Fleet) -> Vec<Diagnostic> {
    let spots = fleet.iter().filter(|_| !measurements.is_empty()).flat_map(|(cluster, it)| {
        it.nodes.values().map(|node| Spot { cluster, settings: &it.settings, node })
    });
    let known: BTreeSet<&str> =
        spots.flat_map(Spot::places).chain(fleet.keys().map(ClusterName::as_str)).collect();
    let named: BTreeSet<&str> = measurements
        .iter()
        .flat_map(|(name, it)| it.latencies.keys().map(String::as_str).chain([name.as_str()]))
        .collect();
    let warning = |name: &&str| {
        let problem = Diagnostic::warning(format!(
            "an agent measures `{name}`, which is no node, zone, region or cluster"
        ));
        Some(problem.hint(format!("did you mean `{}`?", closest(name, known.iter().copied())?)))
    };
    // The nodes of a cluster that cannot be reached are not known.
    named
        .difference(&known)
        .filter(|_| fleet.values().all(Snapshot::is_reachable))
        .filter_map(warning)
        .collect()
}
