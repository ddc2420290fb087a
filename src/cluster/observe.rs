//! Reads what planning needs from a live cluster.

use super::{Cluster, ClusterError};
use crate::fleet::{Admission, GroupKind, Object, planning_fields};

const OBSERVED: [(&str, &str); 7] = [
    ("", "Node"),
    ("", "Pod"),
    ("apps", "DaemonSet"),
    ("apps", "Deployment"),
    ("apps", "StatefulSet"),
    ("autoscaling", "HorizontalPodAutoscaler"),
    ("batch", "Job"),
];

impl Cluster {
    /// The items of a snapshot: reduced to the fields that planning reads, and so safe to commit.
    pub async fn observe(&self) -> Result<Vec<Object>, ClusterError> {
        let list = async |(group, kind)| {
            self.list(&GroupKind::new(group, kind), None, None, |object| planning_fields(&object))
                .await
        };
        Ok(futures::future::try_join_all(OBSERVED.into_iter().chain(Admission::KINDS).map(list))
            .await?
            .into_iter()
            .flatten()
            .collect())
    }
}
