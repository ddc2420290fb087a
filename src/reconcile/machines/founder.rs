//! A machine that founds a cluster. To release it is to end that cluster.

use anyhow::Result;

use crate::cluster::{Cluster, MachineRecord};
use crate::fleet::{ClusterName, MachineState, NodeName};
use crate::reconcile::tenancy::Tenancy;
use crate::reconcile::upkeep::Upkeep;

impl Upkeep<'_> {
    /// It is not drained, and the loss of its node does not end it, as the others may hold data.
    pub(super) fn keep_founder(
        &mut self,
        name: &NodeName,
        record: &mut MachineRecord,
        is_idle: bool,
    ) {
        if is_idle {
            return self.enter(name, record, MachineState::Releasing, None);
        }
        let node = self.node_of(name, record).map(|it| it.name.clone());
        record.machine.node = node.or(record.machine.node.take());
        let tenancies = &self.draft.decision.provision.tenancies;
        record.reason = match tenancies.get(&record.machine.build.cluster) {
            Some(Tenancy::Kept(what)) => Some(format!("its cluster is kept for {what}")),
            _ => None,
        };
    }

    /// While its cluster cannot be seen, only its removal by hand ends it.
    pub(super) async fn miss_founder(
        &mut self,
        maker: &Cluster,
        name: &NodeName,
        record: &mut MachineRecord,
    ) -> Result<()> {
        if self.clusters.is_given(&record.machine.build.cluster) {
            return Ok(());
        }
        for object in &record.objects {
            if maker.get(&object.key(), None).await?.is_some() {
                return Ok(());
            }
        }
        let why = "its objects and its cluster's Secret have been deleted".to_owned();
        self.enter(name, record, MachineState::Releasing, Some(why));
        Ok(())
    }

    /// Why nothing is seen of a cluster yet.
    pub(super) fn absence(&self, cluster: &ClusterName) -> String {
        match self.clusters.unreached().get(cluster) {
            Some(why) => format!("its cluster cannot be reached: {why}"),
            None if self.clusters.is_given(cluster) => "its cluster has not been read".to_owned(),
            None => format!(
                "no Secret gives the cluster `{cluster}`; --cluster-secret says where to look"
            ),
        }
    }

    /// Says whether the cluster is given no more. Until then it might answer, and be taken for one that stays.
    pub(super) async fn dissolve(
        &self,
        name: &NodeName,
        record: &mut MachineRecord,
    ) -> Result<bool> {
        let cluster = &record.machine.build.cluster;
        let Some(secret) = self.clusters.secret_of(cluster) else { return Ok(true) };
        if secret.label(crate::fleet::MACHINE_LABEL) == Some(name.as_str()) {
            self.clusters.home.own().delete(secret).await?;
        }
        record.reason = Some(format!("{} has yet to be deleted", secret.key()));
        Ok(false)
    }
}
