//! What people have put into a cluster, of any kind.

use futures::{StreamExt, TryStreamExt, stream};
use kube::api::ListParams;

use super::api::Detail;
use super::kinds::unavailable;
use super::{CONCURRENT_REQUESTS, Cluster, ClusterError};
use crate::fleet::{GroupKind, Object, ObjectKey, is_system_namespace};

/// These only tell of other objects.
const DERIVED_KINDS: [&str; 4] = ["Endpoints", "EndpointSlice", "Event", "Lease"];
const DERIVED_GROUP: &str = "metrics.k8s.io";
/// Kubernetes makes these by itself.
const GIVEN: [(&str, &str); 3] =
    [("ConfigMap", "kube-root-ca.crt"), ("Service", "kubernetes"), ("ServiceAccount", "default")];

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Content {
    pub has_owner: bool,
    pub key: ObjectKey,
}

impl Cluster {
    /// All in the namespaces that are not the system's. Those without an owner come first.
    pub async fn contents(&self) -> Result<Vec<Content>, ClusterError> {
        if let Some(group) = self.kinds.stale_groups().find(|it| !it.ends_with(DERIVED_GROUP)) {
            return Err(unavailable(group));
        }
        let kinds = self.kinds.namespaced().filter(|it| {
            !DERIVED_KINDS.contains(&it.kind.as_str()) && !it.group.ends_with(DERIVED_GROUP)
        });
        let lists = stream::iter(kinds.cloned().collect::<Vec<_>>()).map(|it| self.contents_of(it));
        let mut found: Vec<Content> = lists.buffered(CONCURRENT_REQUESTS).try_concat().await?;
        found.sort();
        Ok(found)
    }

    async fn contents_of(&self, kind: GroupKind) -> Result<Vec<Content>, ClusterError> {
        let (resource, mut found) = (self.kinds.resource(&kind, None)?, Vec::new());
        let note = |it: Object| {
            let is_given = is_system_namespace(it.metadata("namespace").unwrap_or_default())
                || GIVEN.contains(&(&kind.kind, it.name()));
            let has_owner = !it.at(&["metadata", "ownerReferences"]).is_null();
            found.extend((!is_given).then(|| Content { has_owner, key: it.key() }));
        };
        match self.own().walk(resource, None, ListParams::default(), Detail::Metadata, note).await {
            // Some kinds are only ever written.
            Err(error) if !error.has_code(404) && !error.has_code(405) => Err(error),
            _ => Ok(found),
        }
    }
}
