//! What a pass needs to look after machines and devices, and to empty a node.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;

use super::draft::Draft;
use super::moves;
use super::residents::Residents;
use crate::cluster::{Cluster, ClusterError, Clusters, Inventory, Suspension, Write};
use crate::fleet::{
    CLOSED_TAINT, ClusterName, MOVING_ANNOTATION, Moment, Node, NodeName, Object, has_finished,
    owner,
};
use crate::plan::has_room_elsewhere;

pub struct Upkeep<'a> {
    pub clusters: &'a Clusters,
    pub draft: &'a Draft<'a>,
    pub suspension: &'a Suspension,
    pub inventory: &'a mut Inventory,
    pub now: Moment,
    pub outcome: Tended,
}

#[derive(Default)]
pub struct Tended {
    /// For the status commit.
    pub lines: Vec<String>,
    /// Whether something is under way, which no watch may tell of.
    pub has_more: bool,
    pub wake_after: Option<Duration>,
}

/// The outer error ends the pass. The inner one stays with its machine, device or pod.
pub fn unless_fatal<T>(outcome: Result<T>) -> Result<Result<T>> {
    match outcome {
        Err(error) if error.downcast_ref().is_some_and(ClusterError::is_fatal) => Err(error),
        outcome => Ok(outcome),
    }
}

impl<'a> Upkeep<'a> {
    pub fn say(&mut self, line: String) {
        tracing::info!("{}", crate::diagnostic::printable(&line));
        self.outcome.lines.push(line);
        self.outcome.has_more = true;
    }

    /// Says whether it has come, and otherwise asks for a pass then.
    pub fn has_come(&mut self, moment: Moment) -> bool {
        let wait = Some(moment.since(self.now)).filter(|_| moment > self.now);
        self.outcome.wake_after = self.outcome.wake_after.into_iter().chain(wait).min();
        wait.is_none()
    }

    /// `None` while it cannot be reached.
    pub fn cluster(&self, name: &ClusterName) -> Option<&'a Cluster> {
        self.clusters.get(name).filter(|_| self.draft.observed.contains_key(name))
    }

    pub fn node(&self, cluster: &ClusterName, name: &NodeName) -> Option<&'a Node> {
        self.draft.fleet.get(cluster)?.nodes.get(name)
    }

    /// Whether the commit says all that is wanted, so that what it lacks may go.
    pub fn may_let_go(&self) -> bool {
        let head = self.draft.decision.roster.head;
        // A mistyped path has nothing at all.
        let is_meant = head.has_objects()
            || head.config != Default::default()
            || !head.supply.offers.is_empty()
            || !head.supply.devices.is_empty();
        head.is_complete() && is_meant && self.inventory.previous_source.is_none()
    }

    /// Closes the node, and takes its pods one step further off it. Gives what is still waited for.
    pub async fn empty(
        &mut self,
        cluster: &Cluster,
        name: &NodeName,
        residents: &Residents,
        is_urgent: bool,
    ) -> Result<Option<String>> {
        // The pods that were seen beside the taint are all that it will get.
        if self
            .node(&cluster.name, name)
            .is_some_and(|it| it.taints.iter().all(|it| it.key != CLOSED_TAINT))
        {
            cluster.set_closed(name, true).await?;
            self.outcome.has_more = true;
            return Ok(Some("it is being closed to new pods".to_owned()));
        }
        self.expel(cluster, name, residents, is_urgent, |_| true).await
    }

    /// One pod of each workload at a time. Where Stowage can, it starts the new one first; if it is urgent, it waits for nothing.
    pub async fn expel(
        &mut self,
        cluster: &Cluster,
        name: &NodeName,
        residents: &Residents,
        is_urgent: bool,
        is_meant: impl Fn(&Object) -> bool,
    ) -> Result<Option<String>> {
        let own: Vec<&Object> = residents
            .on(name)
            .filter(|it| !has_finished(it) && is_meant(it) && !owner(it).is_on_every_node())
            .collect();
        let is_leaving = |pod: &Object| pod.metadata("deletionTimestamp").is_some();
        let leaving = own.iter().filter(|it| is_leaving(it)).map(|it| owner(it));
        let mut busy: BTreeSet<_> = residents.starting_beside(name).chain(leaving).collect();
        busy.extend(
            self.inventory
                .moves
                .iter()
                .filter(|it| it.cluster == cluster.name)
                .map(|it| it.workload.clone()),
        );
        busy.extend(
            self.inventory
                .rests
                .iter()
                .filter(|it| it.cluster == cluster.name && it.reason.is_some())
                .map(|it| it.workload.clone()),
        );
        let mut waits_for = own.first().map(|it| {
            format!("its pods are moving, those of {} among them", moves::workload_of(it))
        });
        for seen in own.iter().filter(|it| !is_leaving(it)) {
            let address = (cluster.name.clone(), owner(seen));
            let is_suspended = self.suspension.everything
                || self
                    .inventory
                    .objects
                    .get(&address)
                    .is_some_and(|it| self.suspension.covers(&it.application));
            if !is_urgent
                && (is_suspended
                    || seen.annotation(MOVING_ANNOTATION).is_some()
                    || !busy.insert(address.1.clone()))
            {
                continue;
            }
            // One that cannot be touched must not shield the others.
            waits_for = match unless_fatal(self.dislodge(cluster, name, seen, is_urgent).await)? {
                Err(error) => Some(format!("{} cannot be removed: {error:#}", seen.key())),
                Ok(hindrance) => hindrance.or(waits_for),
            };
        }
        self.outcome.has_more |= waits_for.is_some();
        Ok(waits_for)
    }

    /// Gives what keeps the pod on that node.
    async fn dislodge(
        &mut self,
        cluster: &Cluster,
        node: &NodeName,
        seen: &Object,
        is_urgent: bool,
    ) -> Result<Option<String>> {
        let (pod, address) =
            (cluster.get(&seen.key(), None).await?, (cluster.name.clone(), owner(seen)));
        let Some(pod) = pod.filter(|it| it.at(&["spec", "nodeName"]) == node.as_str()) else {
            return Ok(None);
        };
        if is_urgent {
            cluster.delete(&pod).await?;
        } else if let Err(error) = cluster.evict(&pod, Write::DryRun).await {
            return Ok(Some(format!("a pod of {} cannot be evicted: {error}", address.1)));
        } else if let Some(chosen) =
            moves::choose_departure(self.draft, self.inventory, address, &pod, node)
        {
            self.clusters.home.save_inventory(self.inventory).await?;
            moves::begin(cluster, &chosen).await;
        } else if let Some(why) = self.attachment(&cluster.name, &pod) {
            return Ok(Some(format!("the pod {} {why}", pod.name())));
        } else {
            cluster.evict(&pod, Write::Real).await?;
        }
        Ok(None)
    }

    /// Why an eviction would end it, and not move it.
    fn attachment(&self, cluster: &ClusterName, pod: &Object) -> Option<&'static str> {
        let (snapshot, owner) = (self.draft.fleet.get(cluster)?, owner(pod));
        let seen = snapshot.pods_of(&owner).iter().find(|it| it.name == pod.name())?;
        if seen.must_stay || owner == pod.key() {
            Some("cannot be moved, and is waited for")
        } else {
            (!has_room_elsewhere(seen, snapshot)).then_some("has room on no other node")
        }
    }
}
