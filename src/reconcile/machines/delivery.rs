//! Orders a machine, and holds what comes against its offer.

use std::time::Duration;

use anyhow::Result;
use serde_json::json;

use super::is_of;
use crate::cluster::health::{self, Health};
use crate::cluster::{Cluster, ClusterError, Lesson, MachineRecord, Write, ownership, set_costs};
use crate::fleet::{MachineState, Node, NodeName, Object, json};
use crate::reconcile::upkeep::Upkeep;
use crate::supply::HOST_PLACEHOLDER;

const SET_ASIDE_FOR: Duration = Duration::from_hours(1);

impl Upkeep<'_> {
    fn lesson(&mut self, record: &MachineRecord) -> &mut Lesson {
        let lesson = self.inventory.lessons.entry(record.machine.offer.clone()).or_default();
        if lesson.digest != record.digest {
            *lesson = Lesson { digest: record.digest.clone(), ..Lesson::default() };
        }
        lesson
    }

    pub(super) fn set_aside(&mut self, record: &MachineRecord, why: &str) {
        self.lesson(record).set_aside = Some((self.now + SET_ASIDE_FOR, why.to_owned()));
    }

    /// One that has delivered before may hold pods or data, so it goes only by the usual way.
    fn give_up(&mut self, name: &NodeName, record: &mut MachineRecord, why: String) {
        let why = self.draft.redactor.text(&why);
        self.set_aside(record, &why);
        let node = self.node_of(name, record).filter(|it| it.ready);
        let has_pods = |node: &Node| {
            self.draft.fleet[&record.machine.build.cluster]
                .pods
                .iter()
                .any(|it| it.node == node.name && !it.is_daemon())
        };
        let is_in_use = node.is_some_and(has_pods) || self.holds_data(record);
        self.enter(
            name,
            record,
            if is_in_use { MachineState::Ready } else { MachineState::Releasing },
            Some(why),
        );
    }

    pub(super) async fn make(
        &mut self,
        maker: &Cluster,
        name: &NodeName,
        record: &mut MachineRecord,
        host: Option<NodeName>,
    ) -> Result<()> {
        for object in &mut record.objects {
            host.iter().for_each(|host| {
                json::edit_texts(&mut object.0, &mut |text| {
                    *text = text.replace(HOST_PLACEHOLDER, host.as_str())
                })
            });
        }
        for object in record.objects.clone() {
            let write = async {
                match maker.get(&object.key(), Some(object.api_version())).await? {
                    Some(live) if is_of(&live, name, maker) => Ok(()),
                    Some(_) => Err(ClusterError::Refused {
                        code: 409,
                        message: "it exists, and Stowage has not made it".into(),
                    }),
                    None => maker
                        .apply(&ownership::prepare(&object, None, &maker.instance), Write::Real)
                        .await
                        .map(drop),
                }
            };
            match write.await {
                Err(error)
                    if error.is_fatal()
                        || error.is_transient()
                            && !error.has_code(409)
                            && !self.has_come(record.since + record.timeout) =>
                {
                    return Err(error.into());
                }
                Err(error) => {
                    self.give_up(
                        name,
                        record,
                        format!("{} cannot be applied: {error}", object.key()),
                    );
                    return Ok(());
                }
                Ok(()) => {}
            }
        }
        let named = |it: &Object| json!({"apiVersion": it.api_version(), "kind": it.0["kind"], "metadata": {"name": it.name(), "namespace": it.metadata("namespace")}});
        record.objects = record.objects.iter().map(named).map(Object).collect();
        self.enter(name, record, MachineState::Making, None);
        Ok(())
    }

    pub(super) async fn await_delivery(
        &mut self,
        maker: &Cluster,
        name: &NodeName,
        record: &mut MachineRecord,
    ) -> Result<()> {
        let (build, node) = (record.machine.build.clone(), self.node_of(name, record).cloned());
        record.machine.node =
            node.as_ref().map(|it| it.name.clone()).or(record.machine.node.take());
        let mut lack = match &node {
            _ if !build.is_node() => None,
            None if self.cluster(&build.cluster).is_none() => Some(self.absence(&build.cluster)),
            None => Some("no node has come".to_owned()),
            Some(node) if !node.ready || node.allocatable == Default::default() => {
                Some("its node is not ready".to_owned())
            }
            Some(node) => node
                .taints
                .iter()
                .find(|it| !build.taints.contains(it))
                .map(|it| format!("its node has the taint `{}`", it.key)),
        };
        for object in record.objects.clone() {
            let live = maker
                .get(&object.key(), Some(object.api_version()))
                .await?
                .filter(|it| is_of(it, name, maker));
            match live.as_ref().map(health::of) {
                Some(Health::Waiting(why) | Health::Failed(why)) if !build.is_node() => {
                    lack = Some(format!("{}: {why}", object.key()))
                }
                Some(_) => {}
                None => {
                    self.give_up(name, record, format!("{} has been deleted", object.key()));
                    return Ok(());
                }
            }
        }
        match (lack, node.zip(self.cluster(&build.cluster))) {
            (Some(why), _) if self.has_come(record.since + record.timeout) => self.give_up(
                name,
                record,
                format!("after {}, {why}", humantime::format_duration(record.timeout)),
            ),
            (Some(why), _) => record.reason = Some(why),
            (None, Some((node, cluster))) => self.receive(cluster, name, record, &node).await?,
            (None, None) => self.enter(name, record, MachineState::Ready, None),
        }
        Ok(())
    }

    /// Gives the node the labels and costs of its offer. What else it lacks is remembered, or more of the same would be made.
    async fn receive(
        &mut self,
        cluster: &Cluster,
        name: &NodeName,
        record: &mut MachineRecord,
        node: &Node,
    ) -> Result<()> {
        let build = record.machine.build.clone();
        let Some(live) = cluster.node(&node.name).await? else { return Ok(()) };
        let dress = |it: &mut Object| {
            let missing = build
                .as_node(name)
                .labels
                .into_iter()
                .filter(|(key, _)| !node.labels.contains_key(key));
            missing.for_each(|(key, value)| it.set(&["metadata", "labels", &key], value));
            let missing = build
                .taints
                .iter()
                .filter(|it| !node.taints.contains(it) && !node.soft_taints.contains(it));
            missing.for_each(|taint| json::append(&mut it.0, &["spec", "taints"], [json!(taint)]));
            set_costs(it, Some(build.price), build.watts);
        };
        cluster.edit_node(&live, dress).await?;
        if !build.resources.is_within(&node.allocatable) {
            let mut delivers = build.resources.clone();
            build.resources.iter().for_each(|(resource, amount)| {
                delivers.set(resource, amount.min(node.allocatable.get(resource)))
            });
            // A device plugin announces its resource a while after the node is ready.
            if let Some((resource, _)) =
                build.resources.iter().find(|(it, _)| delivers.get(it) == Default::default())
            {
                let why = format!("its node has no {resource}");
                if self.has_come(record.since + record.timeout) {
                    self.give_up(name, record, why)
                } else {
                    record.reason = Some(why)
                }
                return Ok(());
            }
            self.lesson(record).delivers = Some(delivers);
        }
        match build
            .labels
            .iter()
            .find(|(key, value)| node.labels.get(*key).is_some_and(|it| it != *value))
        {
            Some((key, value)) => {
                self.give_up(name, record, format!("its node's `{key}` is not `{value}`"))
            }
            None => self.enter(name, record, MachineState::Ready, None),
        }
        Ok(())
    }
}
