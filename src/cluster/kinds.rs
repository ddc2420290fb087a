//! Discovery: which kinds the server has, and under which paths.

use std::collections::{BTreeMap, BTreeSet};

use kube::core::ApiResource;

use super::traffic::limited;
use super::{Cluster, ClusterError};
use crate::fleet::{GroupKind, Object};

#[derive(Debug, Default)]
pub struct Kinds {
    /// Versions in the server's order of preference.
    served: BTreeMap<GroupKind, Vec<ApiResource>>,
    cluster_wide: BTreeSet<GroupKind>,
    /// Groups whose own server did not answer. That a kind of theirs is not listed proves nothing.
    stale_groups: BTreeSet<String>,
}

impl Cluster {
    pub async fn discover(&mut self) -> Result<(), ClusterError> {
        let (core, others) = tokio::try_join!(
            limited(self.own_client.list_core_api_versions_aggregated()),
            limited(self.own_client.list_api_groups_aggregated()),
        )?;
        let mut kinds = Kinds::default();
        for listed in core.items.into_iter().chain(others.items) {
            let group = listed.metadata.and_then(|metadata| metadata.name).unwrap_or_default();
            for served in listed.versions {
                if served.freshness.as_deref() == Some("Stale") {
                    kinds.stale_groups.insert(group.clone());
                }
                let version = served.version.unwrap_or_default();
                for resource in served.resources {
                    let (Some(plural), Some(kind)) =
                        (resource.resource, resource.response_kind.and_then(|kind| kind.kind))
                    else {
                        continue;
                    };
                    let key = GroupKind::new(&group, &kind);
                    kinds.cluster_wide.extend(
                        (resource.scope.as_deref() == Some("Cluster")).then(|| key.clone()),
                    );
                    let api_version = if group.is_empty() {
                        version.clone()
                    } else {
                        format!("{group}/{version}")
                    };
                    let resource = ApiResource {
                        group: group.clone(),
                        version: version.clone(),
                        api_version,
                        kind,
                        plural,
                    };
                    kinds.served.entry(key).or_default().push(resource);
                }
            }
        }
        if kinds.served.is_empty() {
            return Err(ClusterError::Unreachable(
                "it lists no kinds; Kubernetes 1.30 or later is needed".into(),
            ));
        }
        self.kinds = kinds.into();
        Ok(())
    }
}

impl Kinds {
    pub fn cluster_wide(&self) -> impl Iterator<Item = GroupKind> {
        self.cluster_wide.iter().cloned()
    }

    pub(super) fn stale_groups(&self) -> impl Iterator<Item = &String> {
        self.stale_groups.iter()
    }

    pub(super) fn namespaced(&self) -> impl Iterator<Item = &GroupKind> {
        self.all().filter(|it| !self.cluster_wide.contains(it))
    }

    /// The `apiVersion`s under which a kind is served, the preferred one first.
    pub fn versions(&self, kind: &GroupKind) -> impl Iterator<Item = &str> {
        self.served.get(kind).into_iter().flatten().map(|resource| resource.api_version.as_str())
    }

    pub fn serves(&self, object: &Object) -> bool {
        self.versions(&object.kind()).any(|version| version == object.api_version())
    }

    pub fn all(&self) -> impl Iterator<Item = &GroupKind> {
        self.served.keys()
    }

    /// By its own name or its resource's, in any case. Without a group, the core one comes first.
    pub(super) fn named(&self, group: Option<&str>, name: &str) -> Option<GroupKind> {
        let is_it = |it: &ApiResource| {
            group.is_none_or(|group| group == it.group)
                && [&it.kind, &it.plural].iter().any(|it| it.eq_ignore_ascii_case(name))
        };
        self.served
            .iter()
            .find(|(_, versions)| versions.iter().any(is_it))
            .map(|(kind, _)| kind.clone())
    }

    /// As a chart asks for them: each version, alone and with each of its kinds.
    pub fn apis(&self) -> BTreeSet<String> {
        let all = self.served.values().flatten();
        all.flat_map(|it| [it.api_version.clone(), format!("{}/{}", it.api_version, it.kind)])
            .collect()
    }

    /// In the given `apiVersion`, or else the preferred one.
    pub(super) fn resource(
        &self,
        kind: &GroupKind,
        api_version: Option<&str>,
    ) -> Result<&ApiResource, ClusterError> {
        let mut served = self.served.get(kind).into_iter().flatten();
        served
            .find(|resource| api_version.is_none_or(|wanted| wanted == resource.api_version))
            .ok_or_else(|| {
                if self.stale_groups.contains(kind.group.as_str()) {
                    return unavailable(&kind.group);
                }
                ClusterError::NotServed {
                    api_version: api_version.unwrap_or(&kind.group).to_owned(),
                    kind: kind.kind.to_string(),
                }
            })
    }
}

pub(super) fn unavailable(group: &str) -> ClusterError {
    ClusterError::Refused { code: 503, message: format!("the API group {group} is unavailable") }
}
