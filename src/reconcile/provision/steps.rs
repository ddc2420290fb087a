//! The machines to make and to release, in their order.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::Provision;
use crate::fleet::{ClusterName, Machine, MachineState, NodeName, OfferName, Price};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProvisionStep {
    pub action: ProvisionAction,
    pub machine: NodeName,
    pub offer: OfferName,
    /// That which it joins. `None` if it only hosts others.
    pub cluster: Option<ClusterName>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub founds: bool,
    pub host: Option<NodeName>,
    /// The last machine that must be there first. Steps without one run at once.
    pub after: Option<NodeName>,
    pub hourly_cost: Price,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ProvisionAction {
    Make,
    Release,
}

impl Provision {
    /// The awaited machine that this one waits for longest, and how many come one after another before it.
    fn forerunner(&self, machine: &Machine) -> Option<(usize, &NodeName)> {
        let beneath =
            self.machines.iter().filter(|(name, it)| it.is_awaited() && machine.rests_on(name, it));
        beneath.map(|(name, it)| (1 + self.forerunner(it).map_or(0, |(turn, _)| turn), name)).max()
    }

    /// Hosts and founders are made before what rests on them.
    pub fn steps(&self) -> Vec<ProvisionStep> {
        let open = self.machines.iter().filter(|(name, it)| {
            it.state != MachineState::Ready
                || self.spare.contains(*name) && it.holds_strangers != Some(true)
        });
        let steps = open.map(|(name, it)| {
            let is_made = it.is_awaited() && !self.spare.contains(name);
            let forerunner = self.forerunner(it).filter(|_| is_made);
            let step = ProvisionStep {
                action: if is_made { ProvisionAction::Make } else { ProvisionAction::Release },
                machine: name.clone(),
                offer: it.offer.clone(),
                cluster: it.build.is_node().then(|| it.build.cluster.clone()),
                founds: it.build.founds,
                after: forerunner.map(|(_, it)| it.clone()),
                host: it.lodging.as_ref().map(|it| it.host.clone()),
                hourly_cost: it.build.price,
            };
            ((!is_made, forerunner.map(|(turn, _)| turn), !is_made && it.build.founds), step)
        });
        steps.sorted_by_key(|(order, _)| *order).map(|(_, step)| step).collect()
    }
}

impl ProvisionStep {
    /// Such as "make on big-1, as a host".
    pub fn describe(&self) -> String {
        let host = self.host.iter().map(|it| format!(" on {it}")).join("");
        let role = match &self.cluster {
            None => ", as a host".to_owned(),
            Some(cluster) if self.founds => format!(", to found {cluster}"),
            Some(cluster) if cluster.is_local() => String::new(),
            Some(cluster) => format!(", for {cluster}"),
        };
        match (self.action, &self.cluster) {
            (ProvisionAction::Make, _) => format!("make{host}{role}"),
            (_, Some(cluster)) if self.founds => format!("release, with the cluster {cluster}"),
            _ => "release".to_owned(),
        }
    }
}
