//! Work on devices, which goes on between passes.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::Notify;
use tokio::task::{JoinHandle, spawn_blocking};

use crate::cluster::Cluster;
use crate::device::{Access, Credentials, Failure, Visit};
use crate::fleet::{GroupKind, NodeName, ObjectKey, json};
use crate::supply::{Capacity, Device};

pub struct Visits {
    access: Access,
    running: BTreeMap<NodeName, JoinHandle<Return>>,
}

pub enum Errand {
    Probe,
    /// With whether to remove what an earlier try has left.
    Join(Capacity, bool),
    Leave,
}

pub enum Return {
    Probed(Result<Capacity, Failure>),
    Joined(Result<(), Failure>),
    Left(Result<(), Failure>),
}

impl Visits {
    pub fn new(access: Access) -> Self {
        Self { access, running: BTreeMap::new() }
    }

    pub fn count(&self) -> usize {
        self.running.len()
    }

    pub(super) fn is_away(&self, device: &NodeName) -> bool {
        self.running.get(device).is_some_and(|it| !it.is_finished())
    }

    pub(super) async fn take(&mut self, device: &NodeName) -> Option<Return> {
        self.running.remove(device)?.await.ok()
    }

    pub(super) async fn prepare(&self, device: &Device, home: &Cluster) -> Result<Visit, String> {
        if self.access.ranges.is_empty() {
            return Err("the reconciler has no --device-range".to_owned());
        }
        let key = ObjectKey {
            kind: GroupKind::new("", "Secret"),
            namespace: Some(home.home().into()),
            name: device.secret().into(),
        };
        let secret = home
            .own()
            .get(&key, None)
            .await
            .map_err(|why| format!("{key} cannot be read: {why}"))?;
        let secret = secret.ok_or_else(|| format!("there is no {key}"))?;
        let entry = |name: &str| json::decoded(secret.0["data"][name].as_str()?);
        let private_key =
            entry("ssh-privatekey").ok_or_else(|| format!("{key} has no `ssh-privatekey`"))?;
        let user = entry("username").map_or("root".to_owned(), |it| it.trim().to_owned());
        Ok(Visit {
            access: self.access.clone(),
            device: device.clone(),
            credentials: Credentials { user, private_key },
        })
    }

    pub(super) fn begin(&mut self, visit: Visit, errand: Errand, done: Arc<Notify>) {
        let name = visit.device.name.clone();
        let work = move || {
            let outcome = match errand {
                Errand::Probe => Return::Probed(visit.probe()),
                Errand::Join(measured, afresh) => Return::Joined(visit.join(&measured, afresh)),
                Errand::Leave => Return::Left(visit.leave()),
            };
            done.notify_one();
            outcome
        };
        self.running.insert(name, spawn_blocking(work));
    }
}
