//! Commands and flags. The comments here are the help text.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum};
use url::Url;

use crate::ampl::MetricValues;
use crate::cluster::{Cluster, Connection};
use crate::fleet::{InstanceName, MetricName};
use crate::git::Credentials;
use crate::replay::{DateOrder, Decimal};
use crate::sensor::{Servers, Sources};

/// A GitOps reconciler that also decides how large workloads are and where they run
#[derive(Parser)]
#[command(name = "stowage", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// The form of the result
    #[arg(short, long, global = true, default_value = "text", help_heading = "Output")]
    pub output: Format,
    /// The form of log lines
    #[arg(long, global = true, default_value = "text", help_heading = "Output")]
    pub log_format: LogFormat,
    /// error, warn, info or debug
    #[arg(
        long,
        global = true,
        default_value = "info",
        value_name = "LEVEL",
        help_heading = "Output"
    )]
    pub log_level: tracing::Level,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    Json,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Subcommand)]
pub enum Command {
    /// Start a new repository
    Init(Init),
    /// Report every mistake in a folder or file
    Check(Check),
    /// Print the objects as written, with no cluster and no optimisation
    Render(Render),
    /// Size and place a working tree, against its snapshot or the cluster; writes nothing
    Plan(Plan),
    /// Say why a component has its size and nodes, or why it does not fit
    Explain(Explain),
    /// Save what planning reads of the cluster, for planning without it
    Snapshot(Snapshot),
    /// Show what a pass would change in the cluster
    Diff(Diff),
    /// Solve a model by itself
    Solve(Solve),
    /// Run the planner over recorded metrics, and say what that would have cost
    Replay(Replay),
    /// Reconcile a cluster with a Git repository
    Run(Box<Run>),
    /// Read the status branch
    Status(Status),
    /// Allow pruning again after the repository's URL or path has changed
    Confirm(ClusterFlags),
    /// Start a throwaway control plane, in which no container runs
    Sandbox(Sandbox),
    #[command(name = crate::tools::nickel::SUBCOMMAND, hide = true)]
    EvaluatePolicy,
}

#[derive(Args)]
pub struct Init {
    /// The folder to write into
    #[arg(default_value = ".")]
    pub dir: PathBuf,
}

#[derive(Args)]
pub struct Check {
    /// A folder, or one file
    #[arg(default_value = ".", value_parser = existing_path)]
    pub path: PathBuf,
    #[command(flatten)]
    pub metrics: MetricFlags,
}

#[derive(Args)]
pub struct Render {
    /// A folder, or one file
    #[arg(default_value = ".", value_parser = existing_path)]
    pub path: PathBuf,
    /// Print the values of Secrets instead of hiding them
    #[arg(long)]
    pub show_secrets: bool,
}

#[derive(Args)]
pub struct Plan {
    /// Show what would happen without this node; repeatable
    #[arg(long, value_name = "NODE")]
    pub without_node: Vec<String>,
    /// Show what would happen without this zone; repeatable
    #[arg(long, value_name = "ZONE")]
    pub without_zone: Vec<String>,
    /// List what one objective costs in another [default: each model's first two]
    #[arg(long, value_name = "FIRST,SECOND", require_equals = true, value_parser = two_names)]
    pub trade_offs: Option<Option<[String; 2]>>,
    #[command(flatten)]
    pub source: PlanSource,
}

#[derive(Args)]
pub struct Explain {
    /// A component's name, or APPLICATION/COMPONENT
    pub component: String,
    #[command(flatten)]
    pub source: PlanSource,
}

#[derive(Args)]
pub struct PlanSource {
    /// The working tree; without any application, the workloads that run are planned [default: .]
    #[arg(value_parser = existing_path)]
    pub dir: Option<PathBuf>,
    /// Use the cluster even though there is a snapshot/ folder
    #[arg(long)]
    pub live: bool,
    #[command(flatten)]
    pub metrics: MetricFlags,
    #[command(flatten)]
    pub cluster: ClusterFlags,
}

#[derive(Args)]
pub struct Snapshot {
    /// The working tree to write snapshot/local.json into
    #[arg(default_value = ".")]
    pub dir: PathBuf,
    #[command(flatten)]
    pub cluster: ClusterFlags,
}

#[derive(Args)]
pub struct Diff {
    /// The working tree
    #[arg(default_value = ".", value_parser = existing_path)]
    pub dir: PathBuf,
    #[command(flatten)]
    pub metrics: MetricFlags,
    #[command(flatten)]
    pub cluster: ClusterFlags,
}

#[derive(Args)]
pub struct Solve {
    /// An AMPL file
    #[arg(value_parser = existing_path)]
    pub model: PathBuf,
    /// A data file, which replaces the model's own data section
    #[arg(value_parser = existing_path)]
    pub data: Option<PathBuf>,
    /// Write the model to this file in the LP format, instead of solving it
    #[arg(long, value_name = "FILE.lp")]
    pub write: Option<PathBuf>,
    /// The value of a param that the model leaves open; repeatable
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = assignment)]
    pub values: Vec<(MetricName, f64)>,
}

#[derive(Args)]
pub struct Replay {
    /// The working tree, with its snapshot
    #[arg(default_value = ".", value_parser = existing_path)]
    pub dir: PathBuf,
    /// A column of times, and a column for each metric
    #[arg(long, value_name = "FILE.csv", value_parser = existing_path)]
    pub metrics: PathBuf,
    /// Where to write the chart [default: replay.svg]
    #[arg(long, value_name = "FILE.svg")]
    pub chart: Option<PathBuf>,
    /// How long a new pod takes to become ready [default: as in stowage.toml, or 1m]
    #[arg(long, value_name = "TIME", value_parser = any_duration)]
    pub startup: Option<Duration>,
    /// The column of a metric, if it is not called after it; repeatable
    #[arg(long = "column", value_name = "METRIC=HEADER", value_parser = column)]
    pub columns: Vec<(MetricName, String)>,
    /// A metric that has one value throughout; repeatable
    #[arg(long = "metric", value_name = "NAME=VALUE", value_parser = assignment)]
    pub values: Vec<(MetricName, f64)>,
    /// The decimal mark, where the file does not show it
    #[arg(long, value_name = "MARK")]
    pub decimal: Option<Decimal>,
    /// How to read 01/02/2026, where the file does not show it
    #[arg(long, value_name = "ORDER")]
    pub dates: Option<DateOrder>,
}

#[derive(Args)]
pub struct Run {
    /// A local path, or an HTTPS or SSH URL
    #[arg(long, value_name = "URL")]
    pub repo: String,
    /// A branch, a tag or a full commit id
    #[arg(long = "ref", default_value = "main", value_name = "REF")]
    pub reference: String,
    /// The folder of the repository to deploy
    #[arg(long, default_value = ".", value_parser = inner_path)]
    pub path: String,
    /// How often to fetch, and to pass over everything
    #[arg(long, default_value = "30s", value_parser = positive_duration)]
    pub interval: Duration,
    /// End when every application is applied or held
    #[arg(long)]
    pub once: bool,
    /// With --once, also wait until they are healthy
    #[arg(long, requires = "once")]
    pub wait: bool,
    /// With --once, how long to wait at most
    #[arg(long, default_value = "5m", value_parser = positive_duration)]
    pub timeout: Duration,
    /// An Ed25519 SSH key for status commits; without it, one is made and kept in a Secret
    #[arg(long, value_name = "FILE", value_parser = existing_path)]
    pub signing_key: Option<PathBuf>,
    /// Where the API server can reach this process; with it, pods are pinned and moved
    #[arg(long, value_name = "URL", value_parser = https_url)]
    pub steer_url: Option<Url>,
    /// Where the webhook listens, if not on the port of --steer-url
    #[arg(long, value_name = "ADDR", requires = "steer_url")]
    pub steer_listen: Option<SocketAddr>,
    /// Where to serve /metrics and take pushed metrics, such as 127.0.0.1:8080
    #[arg(long, value_name = "ADDR")]
    pub listen: Option<SocketAddr>,
    #[command(flatten)]
    pub metrics: MetricFlags,
    #[command(flatten)]
    pub cluster: ClusterFlags,
    #[command(flatten)]
    pub git: GitFlags,
}

#[derive(Args)]
pub struct Status {
    /// A local path, or an HTTPS or SSH URL; a clone is asked for its origin
    #[arg(long, default_value = ".", value_name = "URL")]
    pub repo: String,
    /// The reconciler's name
    #[arg(long, default_value = "default")]
    pub name: InstanceName,
    #[command(flatten)]
    pub git: GitFlags,
}

#[derive(Args)]
pub struct Sandbox {
    /// The file to take the nodes from
    #[arg(long, default_value = "snapshot/local.json", value_name = "FILE", value_parser = existing_path)]
    pub snapshot: PathBuf,
    /// Where the control plane's programs are, if not on PATH or in ~/.cache/stowage/tools/bin
    #[arg(long, env = "STOWAGE_TOOLS", value_name = "DIR")]
    pub tools: Option<PathBuf>,
}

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
        Connection { kubeconfig: self.kubeconfig.clone(), context: self.context.clone() }
    }
}

impl GitFlags {
    pub fn credentials(self) -> Credentials {
        // Not a flag, since other users of a machine can read a process's arguments.
        let token = std::env::var("STOWAGE_GIT_TOKEN").ok().filter(|token| !token.is_empty());
        Credentials {
            user: self.git_user,
            token,
            token_file: self.token_file,
            ssh_key: self.ssh_key,
        }
    }
}

fn existing_path(text: &str) -> Result<PathBuf, String> {
    std::fs::metadata(text).map(|_| text.into()).map_err(|why| why.to_string())
}

fn https_url(text: &str) -> Result<Url, &'static str> {
    Url::parse(text)
        .ok()
        .filter(|url| url.scheme() == "https")
        .ok_or("write a URL such as https://127.0.0.1:8443")
}

fn http_url(text: &str) -> Result<Url, &'static str> {
    Url::parse(text)
        .ok()
        .filter(|url| ["http", "https"].contains(&url.scheme()))
        .ok_or("write a URL such as http://127.0.0.1:9090")
}

fn inner_path(text: &str) -> Result<String, &'static str> {
    crate::repo::resolve("", text).ok_or("it must stay inside the repository")
}

fn positive_duration(text: &str) -> Result<Duration, &'static str> {
    let range = Duration::from_millis(1)..=Duration::from_hours(24 * 365);
    humantime::parse_duration(text)
        .ok()
        .filter(|duration| range.contains(duration))
        .ok_or("write a time such as 30s or 5m")
}

fn any_duration(text: &str) -> Result<Duration, &'static str> {
    if humantime::parse_duration(text) == Ok(Duration::ZERO) {
        Ok(Duration::ZERO)
    } else {
        positive_duration(text)
    }
}

fn column(text: &str) -> Result<(MetricName, String), &'static str> {
    let (metric, header) = text.split_once('=').ok_or("write METRIC=HEADER")?;
    Ok((MetricName::new(metric.trim()), header.trim().to_owned()))
}

/// A comma within subscripts is part of a name.
fn two_names(text: &str) -> Result<[String; 2], String> {
    let is_outside =
        |(offset, _): &(usize, &str)| text[..*offset].matches(['[', ']']).count().is_multiple_of(2);
    let (offset, _) = text
        .match_indices(',')
        .find(is_outside)
        .ok_or("name two objectives, like `cost,throughput`")?;
    Ok([&text[..offset], &text[offset + 1..]].map(|name| name.trim().to_owned()))
}

fn assignment(text: &str) -> Result<(MetricName, f64), &'static str> {
    let (name, value) = text
        .split_once('=')
        .filter(|(name, _)| !name.trim().is_empty())
        .ok_or("write NAME=VALUE")?;
    let value = value.trim().parse().ok().filter(|value: &f64| value.is_finite());
    Ok((
        MetricName::new(name.trim()),
        value.ok_or("the value must be a number such as 120 or 0.5")?,
    ))
}
