//! What people have put into a cluster, of any kind.

use futures::{StreamExt, TryStreamExt, stream};

use super::{CONCURRENT_REQUESTS, Cluster, ClusterError};
use crate::fleet::{GroupKind, ObjectKey, is_system_namespace};

/// These only tell of other objects.
const DERIVED_KINDS: [&str; 5] = ["Endpoints", "EndpointSlice", "Event", "Lease", "PodMetrics"];
/// Kubernetes makes these by itself.
const GIVEN: [(&str, &str); 3] =
    [("ConfigMap", "kube-root-ca.crt"), ("Service", "kubernetes"), ("ServiceAccount", "default")];

impl Cluster {
    /// The first object in a namespace that is not the system's.
    pub async fn first_content(&self) -> Result<Option<ObjectKey>, ClusterError> {
        let is_content = |it: &ObjectKey| {
            !is_system_namespace(it.namespace.as_deref().unwrap_or_default())
                && !GIVEN.contains(&(&it.kind.kind, &it.name))
        };
        let own = self.own();
        let first = async |kind: GroupKind| match own.names(&kind, None, None).await {
            // Some kinds are only ever written.
            Err(error) if error.has_code(404) || error.has_code(405) => Ok(None),
            names => Ok::<_, ClusterError>(names?.into_iter().find(is_content)),
        };
        let kinds = self.kinds.namespaced().filter(|it| !DERIVED_KINDS.contains(&it.kind.as_str()));
        let lists = stream::iter(kinds.cloned().collect::<Vec<_>>()).map(first);
        let found: Vec<_> = lists.buffered(CONCURRENT_REQUESTS).try_collect().await?;
        Ok(found.into_iter().flatten().next())
    }
}
