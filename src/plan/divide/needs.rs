//! The clusters that a workload can start in, as far as that depends on objects which do not go with it.

use std::collections::{BTreeMap, BTreeSet};

use super::unit::Origin;
use crate::fleet::{ClusterName, GroupKind, ObjectKey, json};
use crate::plan::PlanInput;
use crate::render::{Component, Piece};

/// Where the repository puts each object that pods may name. `ClusterName::any` is among them if that is not fixed.
pub type Holders<'a> = BTreeMap<ObjectKey, BTreeSet<&'a ClusterName>>;

const NAMED_KINDS: [&str; 5] =
    ["ConfigMap", "Namespace", "PersistentVolumeClaim", "Secret", "ServiceAccount"];

pub fn holders<'a>(input: &PlanInput<'a>) -> Holders<'a> {
    let mut holders = Holders::new();
    for component in input.applications.iter().flat_map(|it| &it.components) {
        for manifest in component
            .manifests
            .iter()
            .filter(|it| NAMED_KINDS.contains(&json::text(&it.object.0["kind"])))
        {
            holders.entry(manifest.object.key()).or_default().insert(&component.cluster);
        }
    }
    holders
}

/// The clusters that lack something which others are known to have. `components` are those of its application.
pub fn lacking(
    piece: &Piece,
    components: &[Component],
    may_leave_data: bool,
    origin: Origin,
) -> BTreeSet<usize> {
    let Origin { terrain, input, holders, .. } = origin;
    let named = |kind: &str, name: &str| piece.key.sibling(GroupKind::new("", kind), name);
    let namespace = piece.key.namespace_key();
    let account = piece.template()["spec"]["serviceAccountName"]
        .as_str()
        .map(|it| named("ServiceAccount", it));
    let claims = piece.claims().map(|it| named("PersistentVolumeClaim", it));
    let mut lacking = BTreeSet::new();
    for key in
        piece.object.configuration().into_iter().chain(namespace).chain(account).chain(claims)
    {
        let goes_along = components
            .iter()
            .filter(|it| it.cluster.is_any())
            .flat_map(|it| &it.manifests)
            .any(|it| it.object.key() == key);
        let is_data = key.kind.kind == "PersistentVolumeClaim" && !may_leave_data;
        let written = holders.get(&key);
        if !is_data && (goes_along || written.is_some_and(|it| it.contains(&ClusterName::any()))) {
            continue;
        }
        let has = |cluster: &usize| {
            let land = &terrain.clusters[*cluster];
            let shows = land.snapshot.admission.has(&key);
            // A snapshot that is written by hand lists no namespaces.
            let is_silent = key.kind.is_namespace() && !land.snapshot.admission.lists_namespaces();
            shows
                || is_silent
                || written.is_some_and(|it| it.contains(land.name))
                || input.past.owners.contains_key(&(land.name.clone(), key.clone()))
        };
        let (with, without): (Vec<usize>, Vec<usize>) = (0..terrain.clusters.len()).partition(has);
        lacking.extend(without.into_iter().filter(|_| !with.is_empty()));
    }
    lacking
}
