//! A machine that founds a cluster. To release it is to end that cluster.

use anyhow::{Context, Result};

use crate::cluster::{Cluster, MachineRecord};
use crate::fleet::{ClusterName, MachineState, NodeName};
use crate::plan::may_use;
use crate::reconcile::provision::Tenancy;
use crate::reconcile::upkeep::Upkeep;

impl Upkeep<'_> {
    /// The loss of its node does not end it, as the others may hold data.
    pub(super) fn keep_founder(&self, name: &NodeName, record: &mut MachineRecord) {
        let node = self.node_of(name, record);
        record.machine.node = node.map(|it| it.name.clone()).or(record.machine.node.take());
        let tenancy = self.draft.decision.provision.tenancies.get(&record.machine.build.cluster);
        record.has_served |= tenancy == Some(&Tenancy::Needed);
        record.reason = match tenancy {
            Some(Tenancy::Kept(what)) => Some(format!("its cluster is kept for {what}")),
            _ => node.is_none_or(|it| !it.ready).then(|| "its node is not ready".to_owned()),
        };
    }

    /// A plan sees only some kinds, so all are looked at before the cluster goes.
    pub(super) async fn end_founder(
        &mut self,
        name: &NodeName,
        record: &mut MachineRecord,
    ) -> Result<()> {
        let (draft, cluster) = (self.draft, record.machine.build.cluster.clone());
        if let Some(live) = self.cluster(&cluster)
            && let Some(key) =
                live.first_content().await.context("its cluster cannot be searched")?
        {
            record.reason = Some(format!("its cluster is kept for {key}"));
            return Ok(());
        }
        // Otherwise the same would be founded again, and be as useless.
        let roster = &draft.decision.roster;
        let let_down =
            draft.fleet.get(&cluster).filter(|_| !record.has_served).and_then(|snapshot| {
                let mut all = roster.head.applications.values();
                all.find(|it| roster.lacks_room(&it.name) && may_use(it, &cluster, snapshot))
            });
        let why = let_down.map(|it| format!("its cluster came without room for `{}`", it.name));
        why.iter().for_each(|why| self.set_aside(record, why));
        self.enter(name, record, MachineState::Releasing, why);
        Ok(())
    }

    /// While its cluster cannot be seen, only its removal by hand ends it.
    pub(super) async fn miss_founder(
        &mut self,
        maker: &Cluster,
        name: &NodeName,
        record: &mut MachineRecord,
    ) -> Result<()> {
        if self.clusters.is_given(&record.machine.build.cluster)
            || super::last_object(maker, name, record).await?.is_some()
        {
            return Ok(());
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
            None => match self.clusters.announced().find(|(it, _)| it == cluster) {
                Some((_, secret)) => format!("{secret} has not come"),
                None => format!("no --cluster-secret names the cluster `{cluster}`"),
            },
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
