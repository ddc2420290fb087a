//! Holds a device's node to its owner's terms: who may use it, and when.

use std::time::Duration;

use anyhow::{Context, Result};
use itertools::Itertools;

use super::Tender;
use crate::cluster::Guard;
use crate::fleet::{CLOSED_TAINT, GUARD_LABEL, Node, Object, has_finished, owner};
use crate::supply::{RESERVED_KEY, pass_label};

impl Tender<'_, '_> {
    /// Gives what there is to say of it.
    pub(super) async fn uphold_terms(&mut self, node: &Node) -> Result<Option<String>> {
        let (device, now) = (self.record.device.clone(), self.upkeep.now);
        // Pods begin to move before the hours end.
        let notice = self.upkeep.draft.decision.roster.head.config.placement.move_timeout;
        let (is_open, stays_open) =
            (device.is_open(now), device.is_open(now) && device.is_open(now + notice));
        if device.spec.terms.hours.is_some() {
            let into_minute = now.millis().rem_euclid(60_000) as u64;
            self.upkeep.has_come(now + Duration::from_millis(60_000 - into_minute));
        }
        // Without its guard, the rest is all the more needed.
        let unguarded = self.guard(!stays_open).await.err().map(|it| format!("{it:#}"));
        self.upkeep.outcome.has_more |= unguarded.is_some();
        let said = if !self.is_dressed(node, !stays_open) {
            if let Some(live) = self.cluster.node(&device.name).await?.filter(|it| self.is_own(it))
            {
                self.cluster.edit_node(&live, |it| self.dress(it, !stays_open)).await?;
            }
            self.upkeep.outcome.has_more = true;
            None
        } else if !stays_open {
            let left = self.upkeep.empty(self.cluster, &device.name, !is_open).await?;
            Some(["it is outside its hours".to_owned()].into_iter().chain(left).join("; "))
        } else {
            self.expel_strangers().await?
        };
        Ok(Some(said.into_iter().chain(unguarded).join("; ")).filter(|it| !it.is_empty()))
    }

    fn is_dressed(&self, node: &Node, is_closed: bool) -> bool {
        let device = &self.record.device;
        let taint =
            |key: &str| node.taints.iter().find(|it| it.key == key).map(|it| it.value.clone());
        device.all_labels().iter().all(|(key, value)| node.labels.get(*key) == value.as_ref())
            && (taint(RESERVED_KEY), taint(CLOSED_TAINT).is_some())
                == (device.reservation(), is_closed)
            && device.spec.price.is_none_or(|it| node.price == Some(it))
            && device.spec.watts.is_none_or(|it| node.watts == Some(it))
    }

    /// Posts the guard that the terms call for, if any, and then takes away the others.
    pub(super) async fn guard(&self, is_closed: bool) -> Result<()> {
        let (cluster, node) = (self.cluster, &self.record.device.name);
        let pass =
            self.record.device.reservation().filter(|_| !is_closed).map(|it| pass_label(&it));
        let wanted = (is_closed || pass.is_some()).then(|| Guard {
            node,
            pass,
            image: self.visits.guard_image(),
        });
        let is_wanted = |pod: &Object| {
            wanted.as_ref().is_some_and(|it| it.name() == pod.name()) && !has_finished(pod)
        };
        let posted = self.guards.iter().filter(|(at, pod)| {
            *at == cluster.name && pod.label(GUARD_LABEL) == Some(node.as_str())
        });
        let (current, stale): (Vec<_>, Vec<_>) =
            posted.map(|(_, it)| it).partition(|it| is_wanted(it));
        let change = async {
            match &wanted {
                Some(guard) if current.is_empty() => cluster.post_guard(guard).await?,
                None if !stale.is_empty() => cluster.lift_guard_policy(node).await?,
                _ => {}
            }
            for pod in stale.iter().filter(|it| it.metadata("deletionTimestamp").is_none()) {
                cluster.own().delete(pod).await?;
            }
            anyhow::Ok(())
        };
        change.await.context("its guard cannot be changed")
    }

    /// Deletes the pods of applications that its terms do not name, and says so.
    pub(super) async fn expel_strangers(&mut self) -> Result<Option<String>> {
        let device = &self.record.device;
        let (Some(value), Some(named)) = (device.reservation(), &device.spec.terms.applications)
        else {
            return Ok(None);
        };
        // Those that are named get their new label by a rollout.
        let objects = self.upkeep.inventory.objects.iter();
        let named = objects
            .filter(|((at, _), it)| *at == self.cluster.name && named.contains(&it.application));
        let named = named.map(|((_, key), _)| key.clone()).collect_vec();
        let pass = pass_label(&value);
        let is_stranger = |it: &Object| it.label(&pass).is_none() && !named.contains(&owner(it));
        let left = self.upkeep.expel(self.cluster, &device.name, true, is_stranger).await?;
        Ok(left.map(|it| format!("it has pods that its terms do not allow; {it}")))
    }
}
