//! A machine that founds a cluster. To release it is to end that cluster.

use anyhow::{Context, Result};

use crate::cluster::{Cluster, Content, MachineRecord};
use crate::fleet::{ClusterName, MachineState, NodeName, ObjectKey};
use crate::plan::may_use;
use crate::reconcile::provision::Tenancy;
use crate::reconcile::upkeep::Upkeep;

impl Upkeep<'_> {
    /// The loss of its node does not end it, as the others may hold data.
    pub(super) async fn keep_founder(
        &mut self,
        name: &NodeName,
        record: &mut MachineRecord,
    ) -> Result<()> {
        let node = self.node_of(name, record);
        record.machine.node = node.map(|it| it.name.clone()).or(record.machine.node.take());
        let tenancy = self.draft.decision.provision.tenancies.get(&record.machine.build.cluster);
        record.has_served |= tenancy == Some(&Tenancy::Needed);
        record.reason = match tenancy {
            Some(Tenancy::Kept(what)) => Some(format!("its cluster is kept for {what}")),
            _ => node.is_none_or(|it| !it.ready).then(|| "its node is not ready".to_owned()),
        };
        let cluster = record.machine.build.cluster.clone();
        if self.draft.decision.provision.ending.as_ref() == Some(&cluster) {
            let is_own = |key: &ObjectKey| {
                self.inventory.objects.contains_key(&(cluster.clone(), key.clone()))
            };
            let mut contents = self.search(&cluster).await?.into_iter();
            let stranger = contents.find(|it| !it.has_owner && !is_own(&it.key));
            self.note_stranger(record, stranger);
        } else if tenancy != Some(&Tenancy::Vacant) {
            record.machine.holds_strangers = None;
        }
        Ok(())
    }

    async fn search(&self, cluster: &ClusterName) -> Result<Vec<Content>> {
        let Some(cluster) = self.cluster(cluster) else { return Ok(Vec::new()) };
        cluster.contents().await.context("its cluster cannot be searched")
    }

    fn note_stranger(&mut self, record: &mut MachineRecord, stranger: Option<Content>) {
        let known = record.machine.holds_strangers.replace(stranger.is_some());
        self.outcome.has_more |= known != record.machine.holds_strangers;
        let kept = stranger.map(|it| format!("its cluster is kept for {}", it.key));
        record.reason = kept.or(record.reason.take());
    }

    /// A plan sees only some kinds, so all are looked at before the cluster goes.
    pub(super) async fn end_founder(
        &mut self,
        name: &NodeName,
        record: &mut MachineRecord,
    ) -> Result<()> {
        let (draft, cluster) = (self.draft, record.machine.build.cluster.clone());
        let stranger = self.search(&cluster).await?.into_iter().next();
        // What has an owner may be about to follow that.
        self.outcome.has_more |= stranger.as_ref().is_some_and(|it| it.has_owner);
        self.note_stranger(record, stranger);
        if record.machine.holds_strangers == Some(true) {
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
