//! The groups of flags that several commands share. The comments here are the help text.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use clap::Args;
use url::Url;

use super::values::{assignment, existing_path, http_url, member, member_secret, namespace};
use crate::ampl::MetricValues;
use crate::cluster::{Account, Cluster, Connection};
use crate::fleet::{ClusterName, InstanceName, MetricName, ObjectKey};
use crate::forge::{Address, Forge, Kind};
use crate::git::{Credentials, Location, Source, Token};
use crate::sensor::{Servers, Sources};

#[derive(Args)]
#[command(next_help_heading = "Metrics")]
pub struct MetricFlags {
    /// The value of a metric, instead of what its sensor says; repeatable
    #[arg(long = "metric", value_name = "NAME=VALUE", value_parser = assignment)]
    values: Vec<(MetricName, f64)>,
    /// The server that `prometheus` sensors ask
    #[arg(long, value_name = "URL", value_parser = http_url)]
    prometheus: Option<Url>,
    /// A file with a bearer token for that server
    #[arg(long, value_name = "FILE", value_parser = existing_path, requires = "prometheus")]
    prometheus_token_file: Option<PathBuf>,
    /// An agent that `netdata` sensors ask; repeatable
    #[arg(long, value_name = "URL", value_parser = http_url)]
    netdata: Vec<Url>,
}

#[derive(Args)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterFlags {
    /// The reconciler's name; each has its own objects and status branch
    #[arg(long, default_value = "default")]
    pub name: InstanceName,
    /// Instead of KUBECONFIG, ~/.kube/config or the pod's own cluster
    #[arg(long, value_name = "FILE", value_parser = existing_path)]
    kubeconfig: Option<PathBuf>,
    /// Instead of the kubeconfig's current context
    #[arg(long)]
    context: Option<String>,
    /// Another cluster, and its context in the kubeconfig; repeatable
    #[arg(long = "cluster", value_name = "NAME=CONTEXT", value_parser = member)]
    members: Vec<(ClusterName, String)>,
    /// Another cluster, and the Secret that has its kubeconfig or will have it; repeatable
    #[arg(long = "cluster-secret", value_name = "NAME=NAMESPACE/SECRET", value_parser = member_secret)]
    member_secrets: Vec<(ClusterName, ObjectKey)>,
    /// Write only to this namespace, and keep Stowage's own state there
    #[arg(long, value_parser = namespace)]
    pub namespace: Option<String>,
    /// Apply the repository with this account's rights, and no more
    #[arg(long, value_name = "NAMESPACE/NAME")]
    pub service_account: Option<Account>,
}

#[derive(Args)]
#[command(next_help_heading = "Git access")]
pub struct GitFlags {
    /// A file with the HTTPS token or password; STOWAGE_GIT_TOKEN works too
    #[arg(long, value_name = "FILE", value_parser = existing_path)]
    token_file: Option<PathBuf>,
    /// The user that goes with the token, for forges that ask for one
    #[arg(long, env = "STOWAGE_GIT_USER", value_name = "USER")]
    git_user: Option<String>,
    /// A private SSH key, instead of the agent and the usual keys in ~/.ssh
    #[arg(long, value_name = "FILE", value_parser = existing_path)]
    ssh_key: Option<PathBuf>,
}

#[derive(Args)]
#[command(next_help_heading = "Forge")]
pub struct ForgeFlags {
    /// The forge whose pull requests are previewed
    #[arg(long, value_name = "KIND")]
    pub forge: Option<Kind>,
    /// Its API, such as https://git.example.com/api/v1 [default: from the repository's URL]
    #[arg(long, value_name = "URL", value_parser = http_url, requires = "forge")]
    forge_api: Option<Url>,
    /// The repository's name there [default: from its URL]
    #[arg(long, value_name = "OWNER/NAME", requires = "forge")]
    project: Option<String>,
    /// A file with a token for that API; STOWAGE_FORGE_TOKEN works too [default: the Git token]
    #[arg(long, value_name = "FILE", value_parser = existing_path, requires = "forge")]
    forge_token_file: Option<PathBuf>,
}

impl MetricFlags {
    pub fn values(&self) -> MetricValues {
        self.values.iter().cloned().collect()
    }

    pub fn sources(&self, cluster: Option<&Cluster>) -> Sources {
        let servers = Servers {
            prometheus: self.prometheus.clone(),
            prometheus_token_file: self.prometheus_token_file.clone(),
            netdata: self.netdata.clone(),
        };
        Sources::new(servers, cluster.cloned())
    }
}

impl ClusterFlags {
    pub fn connection(&self) -> Connection {
        let (home, members): (Vec<_>, _) =
            self.members.iter().cloned().partition(|(it, _)| it.is_local());
        Connection {
            kubeconfig: self.kubeconfig.clone(),
            context: home.into_iter().map(|(_, it)| it).next_back().or(self.context.clone()),
            members,
            member_secrets: self.member_secrets.clone(),
            namespace: self.namespace.clone(),
            account: self.service_account.clone(),
        }
    }
}

impl GitFlags {
    pub fn open(self, repository: &str) -> Result<Source> {
        let credentials = Credentials {
            user: self.git_user,
            token: Token::given(self.token_file, "STOWAGE_GIT_TOKEN"),
            ssh_key: self.ssh_key,
        };
        Source::open(Location::parse(repository).map_err(|why| anyhow!(why))?, credentials)
    }
}

impl ForgeFlags {
    pub fn connect(self, source: &Source) -> Result<Option<Forge>> {
        let Some(kind) = self.forge else { return Ok(None) };
        let address = Address::new(kind, source.location(), self.forge_api, self.project)?;
        let token = Token::given(self.forge_token_file, "STOWAGE_FORGE_TOKEN")
            .or(source.token().filter(|_| address.is_home_of(source.location())))
            .context("the forge needs a token; give --forge-token-file or STOWAGE_FORGE_TOKEN")?;
        Forge::new(address, token).map(Some)
    }
}
