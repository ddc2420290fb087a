//! Empties a machine, and deletes what made it.

use anyhow::Result;

use super::last_object;
use crate::cluster::{Cluster, MachineRecord};
use crate::fleet::{MACHINE_LABEL, MachineState, NodeName};
use crate::reconcile::residents::Residents;
use crate::reconcile::upkeep::Upkeep;

impl Upkeep<'_> {
    pub(super) async fn drain(
        &mut self,
        name: &NodeName,
        record: &mut MachineRecord,
        is_spare: bool,
    ) -> Result<()> {
        let Some((cluster, node)) =
            self.cluster(&record.machine.build.cluster).zip(self.node_of(name, record).cloned())
        else {
            self.enter(
                name,
                record,
                if is_spare { MachineState::Releasing } else { MachineState::Ready },
                None,
            );
            return Ok(());
        };
        let patience = 3 * self.draft.decision.roster.head.config.placement.move_timeout;
        // A pod that is moving has left the snapshot, so what is spare stays so.
        if !is_spare || self.has_come(record.since + patience) {
            cluster.set_closed(&node.name, false).await?;
            let hindrance = record.reason.take().filter(|_| is_spare);
            let why = hindrance.map_or("it is still needed".into(), |it| {
                format!("it was not emptied in time; {it}")
            });
            record.idle_since = None;
            self.enter(name, record, MachineState::Ready, Some(why));
        // The pods of a node that is down cannot end, and go with it.
        } else if node.ready
            && let residents = Residents::of(self.draft, &cluster.name, |it| *it == node.name)
            && let Some(why) = self.empty(cluster, &node.name, &residents, false).await?
        {
            record.reason = Some(why);
        } else {
            self.enter(name, record, MachineState::Releasing, None);
        }
        Ok(())
    }

    /// What rests on it goes first, and the node after the objects that keep it coming back.
    pub(super) async fn release(
        &mut self,
        maker: &Cluster,
        name: &NodeName,
        record: &mut MachineRecord,
    ) -> Result<bool> {
        let founds = record.machine.build.founds;
        if founds {
            self.inventory.forget_cluster(&record.machine.build.cluster);
        }
        if self.inventory.machines.values().any(|it| it.machine.rests_on(name, &record.machine)) {
            return Ok(false);
        }
        for _ in &record.objects {
            let Some(live) = last_object(maker, name, record).await? else { break };
            if live.metadata("deletionTimestamp").is_none() {
                maker.delete(&live).await?;
            }
            if maker.get(&live.key(), None).await?.is_some() {
                return Ok(false);
            }
        }
        if let Some((cluster, node)) =
            self.cluster(&record.machine.build.cluster).zip(record.machine.node.as_ref())
            && let Some(live) = cluster.node(node).await?
            && (node == name || live.label(MACHINE_LABEL) == Some(name.as_str()))
        {
            cluster.delete(&live).await?;
        }
        if founds && !self.dissolve(name, record).await? {
            return Ok(false);
        }
        self.say(format!("machine {name} is released"));
        Ok(true)
    }
}
