//! All contact with a Kubernetes API server.

mod api;
mod approvals;
mod contents;
mod control;
mod error;
mod fields;
mod guard;
pub mod health;
mod holdings;
mod inventory;
mod inventory_store;
mod kinds;
mod lease;
mod link;
mod measure;
mod members;
mod mirror;
mod nodes;
mod observe;
pub mod ownership;
mod packed;
mod query;
pub mod rivals;
mod sighting;
mod store;
mod traffic;
mod watch;

use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;

use anyhow::{Context, Result};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};

pub use api::Write;
pub use approvals::Approvals;
pub use contents::Content;
pub use control::Suspension;
pub use error::ClusterError;
pub use guard::{Guard, is_system_helper};
pub use holdings::{DeviceRecord, DeviceState, Lesson, MachineRecord};
pub use inventory::{
    Agreement, Consent, Fallback, Inventory, InventoryEntry, JobRun, MoveRecord, Outage, Passage,
    ReleaseRun, Rest, SourceId, TrustedCommit, WorkflowRun,
};
pub use kinds::Kinds;
pub use lease::{LEADER_LABEL, Leadership};
pub use measure::Event;
pub use members::{Clusters, MEMBER_LABEL};
pub use mirror::{Mirror, Wanted};
pub use nodes::{blank_node, set_costs, set_taint};
pub use observe::Observed;
pub use sighting::Sighting;
pub use watch::PodEvent;

use self::traffic::Traffic;
use crate::fleet::{ClusterName, InstanceName, ObjectKey, SYSTEM_NAMESPACE, is_dns_label};

/// About what an API server gains from; more only queues there.
pub const CONCURRENT_REQUESTS: usize = 16;

/// Which cluster to talk to, and as whom. With nothing set, the usual kubeconfig or the pod's own cluster.
#[derive(Clone, Debug, Default)]
pub struct Connection {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    /// The only one that is written to. It also holds Stowage's own state.
    pub namespace: Option<String>,
    /// Whose rights the repository has.
    pub account: Option<Account>,
    /// Further clusters, each with its context.
    pub members: Vec<(ClusterName, String)>,
    /// Those that are there while this Secret is.
    pub member_secrets: Vec<(ClusterName, ObjectKey)>,
}

#[derive(Clone, Debug)]
pub struct Account {
    pub namespace: String,
    pub name: String,
}

/// One cluster, as one reconciler sees it.
#[derive(Clone)]
pub struct Cluster {
    pub name: ClusterName,
    pub instance: InstanceName,
    /// The only namespace that is written to, if there is such a limit.
    pub confined_to: Option<String>,
    /// For all that the repository has a say in.
    client: Client,
    own_client: Client,
    is_own: bool,
    kinds: Arc<Kinds>,
    traffic: Arc<Traffic>,
    /// If there is one, nothing is written without it.
    leadership: Option<Arc<Leadership>>,
    /// Unless it is the reconciler's own.
    link: Option<Arc<link::Link>>,
}

impl Connection {
    pub async fn client(&self) -> Result<Client> {
        Ok(Client::try_from(self.config().await?)?)
    }

    async fn config(&self) -> Result<Config> {
        let options =
            KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        Ok(match (&self.kubeconfig, &self.context) {
            (Some(path), _) => Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?,
            (None, Some(_)) => Config::from_kubeconfig(&options).await?,
            (None, None) => Config::infer().await.ok().context(
                "no usable kubeconfig was found; set KUBECONFIG, or start a cluster to try with `stowage sandbox`",
            )?,
        })
    }
}

impl Cluster {
    pub async fn connect(connection: &Connection, instance: InstanceName) -> Result<Self> {
        let config = connection.config().await.context("cannot connect to a cluster")?;
        let mut cluster = Self::unexplored(config, connection, instance)?;
        cluster.discover().await?;
        Ok(cluster)
    }

    fn unexplored(
        mut config: Config,
        connection: &Connection,
        instance: InstanceName,
    ) -> Result<Self> {
        // A disruption budget says no with a 429, which the client would retry for minutes.
        config.default_retry = false;
        let own_client = Client::try_from(config.clone())?;
        let client = match &connection.account {
            Some(Account { namespace, name }) => {
                config.auth_info.impersonate =
                    Some(format!("system:serviceaccount:{namespace}:{name}"));
                config.auth_info.impersonate_groups = None;
                Client::try_from(config)?
            }
            None => own_client.clone(),
        };
        Ok(Self {
            name: ClusterName::local(),
            instance,
            confined_to: connection.namespace.clone(),
            client,
            own_client,
            is_own: false,
            kinds: Arc::default(),
            traffic: Arc::default(),
            leadership: None,
            link: None,
        })
    }

    /// As of the last `discover`.
    pub fn kinds(&self) -> &Kinds {
        &self.kinds
    }

    /// The namespace of Stowage's own state.
    pub fn home(&self) -> &str {
        self.confined_to.as_deref().unwrap_or(SYSTEM_NAMESPACE)
    }

    /// With the reconciler's rights instead of the repository's.
    #[must_use]
    pub fn own(&self) -> Self {
        Self { client: self.own_client.clone(), is_own: true, ..self.clone() }
    }
}

impl FromStr for Account {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts = text.split_once(['/', ':']).filter(|(namespace, name)| {
            is_dns_label(namespace) && name.split('.').all(is_dns_label)
        });
        let (namespace, name) = parts.ok_or("write NAMESPACE/NAME")?;
        Ok(Self { namespace: namespace.to_owned(), name: name.to_owned() })
    }
}

impl std::fmt::Display for Account {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}
