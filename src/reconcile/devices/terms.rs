//! Holds a device's node to its owner's terms: who may use it, and when.

use std::time::Duration;

use anyhow::Result;
use itertools::Itertools;

use super::Tender;
use crate::cluster::is_system_helper;
use crate::fleet::{GroupKind, Node, Object, ObjectKey, owner};
use crate::supply::PASS_LABEL;

impl Tender<'_, '_> {
    /// Gives what there is to say of it.
    pub(super) async fn uphold_terms(&mut self, node: &Node) -> Result<Option<String>> {
        let (device, now) = (self.record.device.clone(), self.upkeep.now);
        // Pods begin to move before the hours end.
        let notice = self.upkeep.draft.decision.roster.head.config.placement.move_timeout;
        let (is_open, is_closed) = (device.is_open(now), !device.stays_open(now, notice));
        if device.spec.terms.hours.is_some() {
            let into_minute = now.millis().rem_euclid(60_000) as u64;
            self.upkeep.has_come(now + Duration::from_millis(60_000 - into_minute));
        }
        let relief = self.guard(is_closed).await;
        let is_dressed = self.is_dressed(node, is_closed);
        // The scheduler tries a waiting pod again when the node changes, and not when a guard goes.
        if !is_dressed && (is_closed || !relief.is_under_way) {
            if let Some(live) = self.cluster.node(&device.name).await?.filter(|it| self.is_own(it))
            {
                self.cluster.edit_node(&live, |it| self.dress(it, is_closed)).await?;
            }
            self.upkeep.outcome.has_more = true;
        }
        let said = if !is_dressed || !node.ready {
            None
        } else if is_closed {
            let left = self
                .upkeep
                .expel(self.cluster, &device.name, self.residents, !is_open, |it| {
                    !is_system_helper(it)
                })
                .await?;
            let when =
                if is_open { "its hours are about to end" } else { "it is outside its hours" };
            Some([when.to_owned()].into_iter().chain(left).join("; "))
        } else {
            self.expel_strangers().await?
        };
        Ok(Some(said.into_iter().chain(relief.trouble).join("; ")).filter(|it| !it.is_empty()))
    }

    /// Deletes the pods of applications that its terms do not name, and says so.
    pub(super) async fn expel_strangers(&mut self) -> Result<Option<String>> {
        let device = &self.record.device;
        let (Some(passes), Some(named)) = (device.passes(), &device.spec.terms.applications) else {
            return Ok(None);
        };
        // Those that have only just been named get their pass by a rollout.
        let objects = self.upkeep.inventory.objects.iter();
        let named = objects
            .filter(|((at, _), it)| *at == self.cluster.name && named.contains(&it.application));
        let named = named.map(|((_, key), _)| key.clone()).collect_vec();
        let is_allowed = |pod: &Object| {
            passes.iter().any(|it| pod.label(PASS_LABEL) == Some(it.as_str()))
                || [Some(owner(pod)), cron_job(&owner(pod))]
                    .iter()
                    .flatten()
                    .any(|it| named.contains(it))
                || is_system_helper(pod)
        };
        let left = self
            .upkeep
            .expel(self.cluster, &device.name, self.residents, true, |it| !is_allowed(it))
            .await?;
        Ok(left.map(|it| format!("it has pods that its terms do not allow; {it}")))
    }
}

/// Its Jobs are named after it, with their time appended.
fn cron_job(job: &ObjectKey) -> Option<ObjectKey> {
    let (name, time) = job.name.rsplit_once('-').filter(|_| job.kind.kind == "Job")?;
    time.parse::<u64>().ok().map(|_| job.sibling(GroupKind::new("batch", "CronJob"), name))
}
