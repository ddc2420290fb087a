//! What the inventory has of machines and devices. Nothing that is not listed here is ever released.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Inventory;
use crate::fleet::{ClusterName, Machine, MachineState, Moment, Object, Resources};
use crate::supply::{Capacity, Device};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MachineRecord {
    pub machine: Machine,
    pub made_in: ClusterName,
    /// Whole until they are applied, and then only what names them.
    pub objects: Vec<Object>,
    /// Of its offer, as that was.
    pub digest: String,
    pub timeout: Duration,
    /// When it came to its state.
    pub since: Moment,
    pub idle_since: Option<Moment>,
    /// Of a founder: whether a plan has used its cluster since that is there.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_served: bool,
    pub reason: Option<String>,
}

/// What has been learnt of one version of an offer.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Lesson {
    pub digest: String,
    /// Until when, and why.
    pub set_aside: Option<(Moment, String)>,
    /// If that is less than it says.
    pub delivers: Option<Resources>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeviceRecord {
    /// As it was last taken from Git, so that it can leave after its file has.
    pub device: Device,
    pub state: DeviceState,
    pub since: Moment,
    pub reason: Option<String>,
    pub measured: Option<Capacity>,
    /// Whether the join command has begun there, and the leave command has not succeeded since.
    pub is_touched: bool,
    /// When to contact it again after a failure that may pass; while onboarding, when its node is overdue.
    pub retry_at: Option<Moment>,
    /// Since when its node is not ready, or its leave command fails.
    pub silent_since: Option<Moment>,
    /// Whether only a policy refuses it.
    pub is_denied: bool,
    /// Why its onboarding is being undone.
    pub failure: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DeviceState {
    Requested,
    Probed,
    Refused,
    Onboarding,
    Ready,
    Withdrawing,
    Gone,
}

impl Inventory {
    pub fn founders(&self) -> impl Iterator<Item = &Machine> {
        self.machines.values().map(|it| &it.machine).filter(|it| it.build.founds)
    }

    /// Whether it is being founded, and has been given nothing yet. Its silence is no outage.
    pub fn is_arising(&self, cluster: &ClusterName) -> bool {
        self.founders().any(|it| it.build.cluster == *cluster && it.is_awaited())
            && self.objects.keys().all(|(it, _)| it != cluster)
    }

    /// Whether its founder is being released. It counts as gone, even while it answers.
    pub fn is_dissolving(&self, cluster: &ClusterName) -> bool {
        self.founders()
            .any(|it| it.build.cluster == *cluster && it.state == MachineState::Releasing)
    }

    pub fn forget_cluster(&mut self, cluster: &ClusterName) {
        self.objects.retain(|(it, _), _| it != cluster);
        self.moves.retain(|it| it.cluster != *cluster);
        self.rests.retain(|it| it.cluster != *cluster);
        for division in self.divisions.values_mut() {
            division
                .workloads
                .retain(|_, portions| portions.remove(cluster).is_none() || !portions.is_empty());
        }
    }
}

impl DeviceRecord {
    pub fn requested(device: Device, is_touched: bool, since: Moment) -> Self {
        let (reason, measured, retry_at, silent_since, is_denied, failure) = Default::default();
        Self {
            device,
            state: DeviceState::Requested,
            since,
            reason,
            measured,
            is_touched,
            retry_at,
            silent_since,
            is_denied,
            failure,
        }
    }
}

impl std::fmt::Display for DeviceState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}
