//! All contact with a Kubernetes API server.

mod api;
mod error;
pub mod health;
mod inventory;
mod kinds;
mod measure;
mod observe;
pub mod ownership;
mod packed;
mod store;
mod watch;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};

pub use api::Write;
pub use error::ClusterError;
pub use inventory::{Inventory, InventoryEntry, JobRun, MoveRecord, Rest, SourceId};
pub use kinds::Kinds;
pub use measure::Event;
pub use watch::{PodEvent, Watches};

use crate::fleet::{ClusterName, InstanceName};

/// About what an API server gains from; more only queues there.
pub const CONCURRENT_REQUESTS: usize = 16;

/// Which cluster to talk to. With nothing set, the usual kubeconfig or the pod's own cluster.
#[derive(Clone, Debug, Default)]
pub struct Connection {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
}

/// One cluster, as one reconciler sees it.
#[derive(Clone)]
pub struct Cluster {
    pub name: ClusterName,
    pub instance: InstanceName,
    client: Client,
    kinds: Arc<Kinds>,
}

impl Connection {
    pub async fn client(&self) -> Result<Client> {
        let options =
            KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let mut config = match (&self.kubeconfig, &self.context) {
            (Some(path), _) => Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?,
            (None, Some(_)) => Config::from_kubeconfig(&options).await?,
            (None, None) => Config::infer().await.ok().context(
                "no usable kubeconfig was found; set KUBECONFIG, or start a cluster to try with `stowage sandbox`",
            )?,
        };
        // A disruption budget says no with a 429, which the client would retry for minutes.
        config.default_retry = false;
        Ok(Client::try_from(config)?)
    }
}

impl Cluster {
    pub async fn connect(connection: &Connection, instance: InstanceName) -> Result<Self> {
        let client = connection.client().await.context("cannot connect to a cluster")?;
        let mut cluster =
            Self { name: ClusterName::local(), instance, client, kinds: Arc::default() };
        cluster.discover().await?;
        Ok(cluster)
    }

    /// As of the last `discover`.
    pub fn kinds(&self) -> &Kinds {
        &self.kinds
    }
}
