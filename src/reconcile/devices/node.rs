//! A device's Node object.

use anyhow::{Result, bail, ensure};

use super::Tender;
use crate::cluster::{DeviceState, blank_node, set_costs, set_taint};
use crate::fleet::{CLOSED_TAINT, CPU, MEMORY, Node, Object, RESERVED_TAINT, json};
use crate::supply::{Capacity, Terms};

/// With the name of the reconciler that has made the node.
const MAKER_LABEL: &str = "stowage.dev/device-of";

impl<'a> Tender<'_, 'a> {
    /// A namesake that Stowage has not made is none.
    pub(super) fn node(&self) -> Option<&'a Node> {
        let node = self.upkeep.node(&self.cluster.name, &self.record.device.name)?;
        self.is_maker(node.labels.get(MAKER_LABEL).map(String::as_str)).then_some(node)
    }

    pub(super) fn is_own(&self, node: &Object) -> bool {
        self.is_maker(node.label(MAKER_LABEL))
    }

    /// A kubelet whose Node was deleted registers it again, without Stowage's labels.
    fn is_maker(&self, label: Option<&str>) -> bool {
        let is_joined = self.record.is_touched
            && matches!(self.record.state, DeviceState::Ready | DeviceState::Withdrawing);
        label.map_or(is_joined, |it| it == self.cluster.instance.as_str())
    }

    /// It is made before the kubelet comes, and closed, so that no pod gets there before the terms.
    pub(super) async fn register(&mut self) -> Result<()> {
        let name = &self.record.device.name;
        let live = self.cluster.node(name).await?;
        ensure!(live.iter().all(|it| self.is_own(it)), "the cluster has another node of this name");
        let node = live.unwrap_or_else(|| blank_node(name));
        self.cluster.edit_node(&node, |it| self.dress(it, true)).await?;
        let Terms { applications, hours, .. } = &self.record.device.spec.terms;
        if (applications.is_some() || hours.is_some())
            && let Some(why) = self.guard(true).await.trouble
        {
            bail!(why);
        }
        Ok(())
    }

    pub(super) fn dress(&self, node: &mut Object, is_closed: bool) {
        let device = &self.record.device;
        if let Some(labels) = json::slot(&mut node.0, &["metadata", "labels"]).as_object_mut() {
            labels.retain(|key, _| !device.decides_label(key));
        }
        let maker = (MAKER_LABEL.to_owned(), self.cluster.instance.to_string());
        for (key, value) in device.labels().into_iter().chain([maker]) {
            node.set(&["metadata", "labels", &key], value);
        }
        set_costs(node, device.spec.price, device.spec.watts);
        set_taint(node, RESERVED_TAINT, device.passes().is_some());
        set_taint(node, CLOSED_TAINT, is_closed);
    }

    pub(super) fn is_dressed(&self, node: &Node, is_closed: bool) -> bool {
        let device = &self.record.device;
        let has = |key: &str| node.taints.iter().any(|it| it.key == key);
        node.labels.iter().filter(|(key, _)| device.decides_label(key)).eq(&device.labels())
            && (has(RESERVED_TAINT), has(CLOSED_TAINT)) == (device.passes().is_some(), is_closed)
            && device.spec.price.is_none_or(|it| node.price == Some(it))
            && device.spec.watts.is_none_or(|it| node.watts == Some(it))
    }

    /// Whether its kubelet has reported in. The error is why it cannot stay.
    pub(super) fn delivery(&self, measured: &Capacity) -> Result<bool, String> {
        let Some(node) =
            self.node().filter(|it| it.ready && it.allocatable.get(CPU) != Default::default())
        else {
            return Ok(false);
        };
        let device = &self.record.device;
        let mut allowed = [CPU, MEMORY]
            .into_iter()
            .zip(device.allowance(measured))
            .filter(|_| device.spec.terms.share.is_some());
        match allowed.find(|(name, most)| node.allocatable.get(name) > *most) {
            Some((name, most)) => Err(format!(
                "its node offers more {name} than its share of {most}; the join command must reserve the rest"
            )),
            None => Ok(true),
        }
    }

    /// Looks after a device that is ready.
    pub(super) async fn keep(&mut self) -> Result<()> {
        let Some(node) = self.node().filter(|it| it.ready) else {
            // It may be back at any moment.
            if let Some(node) = self.node() {
                self.uphold_terms(node).await?;
            }
            self.miss();
            return Ok(());
        };
        self.record.silent_since = None;
        match self.record.measured.as_ref().map(|it| self.delivery(it)) {
            Some(Err(why)) => self.fail(&why),
            _ => self.record.reason = self.uphold_terms(node).await?,
        }
        Ok(())
    }

    /// When most nodes are down together, the fault is likely not theirs.
    fn miss(&mut self) {
        let nodes = self
            .upkeep
            .draft
            .fleet
            .get(&self.cluster.name)
            .into_iter()
            .flat_map(|it| it.nodes.values());
        let (up, down): (Vec<_>, Vec<_>) = nodes.partition(|it| it.ready);
        self.record.reason = Some("its node is not ready".to_owned());
        if self.has_been_silent_too_long() && down.len() <= up.len().max(1) {
            self.enter(DeviceState::Withdrawing, "it has stayed unreachable");
        }
    }

    pub(super) async fn remove_node(&self) -> Result<()> {
        if let Some(live) =
            self.cluster.node(&self.record.device.name).await?.filter(|it| self.is_own(it))
        {
            self.cluster.delete(&live).await?;
        }
        Ok(())
    }
}
