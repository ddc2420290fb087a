//! Makes the machines that a plan needs, and releases those that it made and needs no longer.

mod delivery;
mod founder;
mod release;

use anyhow::Result;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::Decision;
use super::upkeep::{Upkeep, unless_fatal};
use crate::cluster::{Cluster, ClusterError, Inventory, MachineRecord, ownership};
use crate::fleet::{
    Build, ClusterName, MACHINE_LABEL, MachineState, Moment, Node, NodeName, Object, OfferName,
    Price,
};
use crate::render::Scopes;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MachineStatus {
    pub name: NodeName,
    pub offer: OfferName,
    pub state: MachineState,
    pub node: Option<NodeName>,
    pub hourly_cost: Price,
    pub reason: Option<String>,
}

pub fn report(inventory: &Inventory) -> Vec<MachineStatus> {
    let status = |(name, MachineRecord { machine, reason, .. }): (&NodeName, &MachineRecord)| {
        MachineStatus {
            name: name.clone(),
            offer: machine.offer.clone(),
            state: machine.state,
            node: machine.node.clone(),
            hourly_cost: machine.build.price,
            reason: reason.clone(),
        }
    };
    inventory.machines.iter().map(status).collect()
}

/// Says whether there are new ones, which must be saved before they are made.
pub fn order(
    Decision { roster, provision, .. }: &Decision,
    inventory: &mut Inventory,
    now: Moment,
) -> bool {
    let listed = inventory.machines.len();
    for (name, machine) in
        provision.machines.iter().filter(|(_, it)| it.state == MachineState::Planned)
    {
        let Some(offer) = roster.head.supply.offers.get(&machine.offer) else { continue };
        inventory.machines.entry(name.clone()).or_insert_with(|| MachineRecord {
            machine: machine.clone(),
            made_in: offer.made_in.clone(),
            objects: offer.objects(name),
            digest: offer.digest(),
            timeout: offer.timeout,
            since: now,
            idle_since: None,
            has_served: false,
            reason: None,
        });
    }
    inventory.machines.len() > listed
}

impl Upkeep<'_> {
    /// Takes each one step on. None waits for another, but for its host and its founder.
    pub async fn tend_machines(&mut self) -> Result<()> {
        for (offer, mut lesson) in std::mem::take(&mut self.inventory.lessons) {
            self.outcome.has_more |=
                lesson.set_aside.take_if(|(until, _)| self.has_come(*until)).is_some();
            self.inventory.lessons.extend(
                (lesson.set_aside.is_some() || lesson.delivers.is_some())
                    .then_some((offer, lesson)),
            );
        }
        for (name, mut record) in self.inventory.machines.clone() {
            let Some(maker) = self.cluster(&record.made_in) else { continue };
            let Build { cluster, founds, .. } = &record.machine.build;
            if !self.is_in_sight(cluster) && !founds {
                continue;
            }
            let is_gone = match unless_fatal(self.tend_machine(maker, &name, &mut record).await)? {
                Err(error) => {
                    (record.reason, self.outcome.has_more) =
                        (Some(self.draft.redactor.text(&format!("{error:#}"))), true);
                    false
                }
                Ok(is_gone) => is_gone,
            };
            self.outcome.has_more |= record.machine.state != MachineState::Ready;
            self.inventory.machines.remove(&name);
            self.inventory.machines.extend((!is_gone).then_some((name, record)));
        }
        Ok(())
    }

    /// Whether all is known of it that there is to know.
    fn is_in_sight(&self, cluster: &ClusterName) -> bool {
        *cluster == ClusterName::hosts()
            || self.cluster(cluster).is_some()
            || self.inventory.is_arising(cluster)
            || self.inventory.is_dissolving(cluster)
    }

    /// Says whether it is gone.
    async fn tend_machine(
        &mut self,
        maker: &Cluster,
        name: &NodeName,
        record: &mut MachineRecord,
    ) -> Result<bool> {
        let Build { cluster, founds, .. } = record.machine.build.clone();
        if !self.is_in_sight(&cluster) {
            return self.miss_founder(maker, name, record).await.map(|()| false);
        }
        // After a crash they may be there already, and must be found whatever comes next.
        if record.machine.state == MachineState::Planned {
            let scopes = Scopes::built_in()
                .with(maker.kinds().cluster_wide())
                .within(maker.confined_to.as_deref());
            record.objects.iter_mut().for_each(|it| scopes.set_namespace(it, &scopes.namespace));
        }
        let is_spare = self.draft.decision.provision.spare.contains(name) && self.may_let_go();
        record.idle_since = is_spare.then(|| record.idle_since.unwrap_or(self.now));
        let settings = &self.draft.decision.roster.head.config;
        let is_idle = record
            .idle_since
            .is_some_and(|it| self.has_come(it + settings.provision.release_after));
        let lodging = record.machine.lodging.clone();
        let host = lodging
            .as_ref()
            .and_then(|it| Some(self.inventory.machines.get(&it.host)?.machine.clone()));
        let has_lost_host = lodging.is_some_and(|it| match &host {
            Some(host) => host.state == MachineState::Releasing,
            None => {
                self.cluster(&it.cluster).is_some() && self.node(&it.cluster, &it.host).is_none()
            }
        });
        let is_missing = record.machine.build.is_node() && self.node_of(name, record).is_none();
        let mut others = self.inventory.machines.iter();
        let awaited = others.find(|(name, it)| {
            it.machine.is_awaited() && record.machine.rests_on(name, &it.machine)
        });
        let awaited = awaited.map(|(name, _)| format!("it waits for {name}"));
        let host = host.and_then(|it| it.node).or(record
            .machine
            .lodging
            .as_ref()
            .map(|it| it.host.clone()));
        match record.machine.state {
            MachineState::Releasing => return self.release(maker, name, record).await,
            _ if self.inventory.is_dissolving(&cluster) => {
                self.enter(name, record, MachineState::Releasing, Some("its cluster goes".into()))
            }
            MachineState::Planned if founds && self.clusters.is_given(&cluster) => {
                if last_object(maker, name, record).await?.is_none() {
                    self.say(format!(
                        "machine {name} is not made, as the cluster `{cluster}` is there"
                    ));
                    return Ok(true);
                }
                self.make(maker, name, record, host).await?;
            }
            MachineState::Making | MachineState::Ready if founds && is_idle => {
                self.end_founder(name, record).await?
            }
            MachineState::Ready if founds => self.keep_founder(name, record).await?,
            MachineState::Planned | MachineState::Making
                if has_lost_host && !self.holds_data(record) =>
            {
                self.enter(name, record, MachineState::Releasing, Some("its host has gone".into()))
            }
            MachineState::Making if is_idle && !is_missing && record.machine.node.is_some() => {
                self.enter(name, record, MachineState::Draining, None)
            }
            MachineState::Planned | MachineState::Making if is_idle => {
                self.enter(name, record, MachineState::Releasing, None)
            }
            MachineState::Planned if !self.is_still_allowed(record) => {
                if self.may_let_go() {
                    self.enter(
                        name,
                        record,
                        MachineState::Releasing,
                        Some("its offer or the cap has changed".into()),
                    )
                }
            }
            MachineState::Planned if is_spare || awaited.is_some() => {
                (record.since, record.reason) = (self.now, awaited)
            }
            MachineState::Planned => self.make(maker, name, record, host).await?,
            MachineState::Making => self.await_delivery(maker, name, record).await?,
            MachineState::Ready if is_missing && self.holds_data(record) => {
                record.reason = Some("its node has gone, and it is kept for a local volume".into())
            }
            // It gets as long to come back as it had to come.
            MachineState::Ready if is_missing => {
                self.enter(name, record, MachineState::Making, Some("its node has gone".into()))
            }
            MachineState::Ready if is_idle => {
                self.enter(name, record, MachineState::Draining, None)
            }
            MachineState::Ready => record.reason = None,
            MachineState::Draining => self.drain(name, record, is_spare).await?,
        }
        Ok(false)
    }

    /// It has the machine's name, or a label with that.
    fn node_of(&self, name: &NodeName, record: &MachineRecord) -> Option<&Node> {
        let nodes = &self.draft.fleet.get(&record.machine.build.cluster)?.nodes;
        let labelled = || {
            nodes
                .values()
                .find(|it| it.labels.get(MACHINE_LABEL).is_some_and(|it| it == name.as_str()))
        };
        nodes.get(record.machine.node_name(name)).or_else(labelled)
    }

    /// A founder whose cluster answers may hold anything.
    fn holds_data(&self, MachineRecord { machine, .. }: &MachineRecord) -> bool {
        let snapshot = self.draft.fleet.get(&machine.build.cluster);
        snapshot.is_some_and(|it| machine.build.founds || machine.holds_data(it))
    }

    /// Git may have changed while it waited for its host.
    fn is_still_allowed(&self, record: &MachineRecord) -> bool {
        let head = self.draft.decision.roster.head;
        let machines = self.inventory.machines.values().map(|it| &it.machine);
        let spent: Price =
            machines.filter(|it| it.state <= MachineState::Ready).map(|it| it.build.price).sum();
        let is_free = record.machine.build.price == Price::default();
        head.config.provision.max_hourly_cost.is_some_and(|cap| is_free || spent <= cap)
            && head
                .supply
                .offers
                .get(&record.machine.offer)
                .is_some_and(|it| it.digest() == record.digest)
    }

    fn enter(
        &mut self,
        name: &NodeName,
        record: &mut MachineRecord,
        state: MachineState,
        reason: Option<String>,
    ) {
        let machine = &record.machine;
        let why = reason.iter().map(|it| format!(": {it}")).join("");
        self.say(format!(
            "machine {name} ({}, {} an hour) is {state}{why}",
            machine.offer, machine.build.price
        ));
        (record.machine.state, record.since, record.reason) = (state, self.now, reason);
    }
}

/// Of those that Stowage has made for it, and that are still there.
async fn last_object(
    maker: &Cluster,
    name: &NodeName,
    record: &MachineRecord,
) -> Result<Option<Object>> {
    for object in record.objects.iter().rev() {
        let live = match maker.get(&object.key(), None).await {
            Err(ClusterError::NotServed { .. }) => None,
            live => live?,
        };
        if let Some(live) = live.filter(|it| is_of(it, name, maker)) {
            return Ok(Some(live));
        }
    }
    Ok(None)
}

fn is_of(live: &Object, machine: &NodeName, cluster: &Cluster) -> bool {
    live.label(MACHINE_LABEL) == Some(machine.as_str())
        && live.label(ownership::OWNER_LABEL) == Some(cluster.instance.as_str())
}
