//! Commands and flags. The comments here are the help text.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::Resettable;
use clap::{Args, Parser, Subcommand, ValueEnum};
use url::Url;

use super::flags::{ClusterFlags, ForgeFlags, GitFlags, MetricFlags};
use super::install::NOT_FOR_A_POD;
use super::values::{
    any_duration, assignment, column, existing_path, https_url, inner_path, lease_duration,
    listen_address, positive_duration, two_names,
};
use crate::fleet::{InstanceName, MetricName};
use crate::forge::PullNumber;
use crate::render::Shard;
use crate::replay::{DateOrder, Decimal};

/// A GitOps reconciler that also decides how large workloads are and where they run
#[derive(Parser)]
#[command(name = "stowage", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// The form of the result; html is for plan and preview, and markdown for preview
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
    Markdown,
    Html,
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
    /// Turn a NebulOuS message or a NEPHELE graph into an Application, or a price list into offers
    Import(Import),
    /// Print the nodes, devices and offers as Turtle, in the CoCoOn vocabulary
    Export(Export),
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
    /// Show what merging a branch or a pull request would do; needs no cluster
    Preview(Box<Preview>),
    /// Solve a model by itself
    Solve(Solve),
    /// Run the planner over recorded metrics, and say what that would have cost
    Replay(Replay),
    /// Reconcile a cluster with a Git repository
    Run(Box<Run>),
    /// Print or apply what runs the reconciler as a pod; takes the flags of `run`
    Install(Box<Install>),
    /// Remove that pod and its rights, and leave all that it deployed running
    Uninstall(ClusterFlags),
    /// Read the status branch
    Status(Status),
    /// Stop applying, pruning, scaling, pinning and moving
    Suspend(Suspend),
    /// Go on after `suspend`, or past the step that a workflow waits at
    Resume(Suspend),
    /// Allow what waits for it: a large deletion, an older commit, or another repository
    Confirm(ClusterFlags),
    /// Start a throwaway control plane, in which no container runs
    Sandbox(Sandbox),
    /// Measure this machine, serve the values, and report them to a reconciler
    Agent(super::agents::Agent),
    /// Let a reconciler take an agent's reports
    Approve(super::agents::Approve),
    /// List what a reconciler's agents report
    Resources(super::agents::Resources),
    /// List, add and retry the devices that join through Git
    Device(Box<super::devices::Devices>),
    /// Print the JSON Schema of an Application, for editors
    Schema,
    /// Print the script that completes commands and flags in a shell
    Completions { shell: clap_complete::Shell },
    #[command(name = crate::tools::jobs::SUBCOMMAND, hide = true)]
    DoJob,
    #[command(name = crate::tools::nickel::policy::SUBCOMMAND, hide = true)]
    EvaluatePolicy,
    #[command(name = crate::preview::PREVIEWING, hide = true)]
    WorkOutPreview,
    #[command(name = crate::preview::EXPLAINING, hide = true)]
    WorkOutExplanation,
}

impl Command {
    pub fn prints(&self, format: Format) -> bool {
        matches!(
            (self, format),
            (_, Format::Text | Format::Json)
                | (Self::Preview(_), _)
                | (Self::Plan(_), Format::Html)
        )
    }
}

#[derive(Args)]
pub struct Init {
    /// The folder to write into
    #[arg(default_value = ".")]
    pub dir: PathBuf,
}

#[derive(Args)]
pub struct Import {
    /// A message or a graph in JSON or YAML; a price list in .csv, or CoCoOn in .ttl
    #[arg(value_parser = existing_path)]
    pub file: PathBuf,
    /// The folder to write into; nothing is overwritten
    #[arg(long, value_name = "DIR")]
    pub into: PathBuf,
    /// The OfferTemplate that imported offers name
    #[arg(long, value_name = "NAME", default_value = "machine")]
    pub template: String,
}

#[derive(Args)]
pub struct Export {
    #[command(flatten)]
    pub source: PlanSource,
    /// That of the prices, such as EUR
    #[arg(long, value_name = "CODE")]
    pub currency: Option<String>,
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
    /// As `run --adopt` would, once the present owner is suspended
    #[arg(long)]
    pub adopt: bool,
    #[command(flatten)]
    pub metrics: MetricFlags,
    #[command(flatten)]
    pub cluster: ClusterFlags,
}

#[derive(Args)]
#[command(mut_arg("forge", |forge| forge.requires("pulls")))]
pub struct Preview {
    /// A local path, or an HTTPS or SSH URL
    #[arg(default_value = ".")]
    pub repo: String,
    /// The branch to merge into
    #[arg(long, default_value = "main", value_name = "REF")]
    pub base: String,
    /// The branch or commit to merge [default: the one that is checked out]
    #[arg(long, value_name = "REF")]
    pub head: Option<String>,
    /// Take both from this pull request of the forge
    #[arg(long, value_name = "NUMBER", group = "pulls", requires = "forge", conflicts_with_all = ["base", "head"])]
    pub pull: Option<PullNumber>,
    /// Write the preview into its comment and its commit status
    #[arg(long, requires = "pull")]
    pub post: bool,
    /// Post the preview of each open pull request into --base anew, as after that has moved
    #[arg(long, group = "pulls", requires = "forge", conflicts_with = "head")]
    pub refresh: bool,
    /// The folder of the repository that is deployed [default: the reconciler's, or .]
    #[arg(long, value_parser = inner_path)]
    pub path: Option<String>,
    /// The reconciler's name; each has its own status branch and comment
    #[arg(long, default_value = "default")]
    pub name: InstanceName,
    /// The value of a metric, instead of the recorded one; repeatable
    #[arg(long = "metric", value_name = "NAME=VALUE", value_parser = assignment)]
    pub values: Vec<(MetricName, f64)>,
    /// How long planning may take
    #[arg(long, default_value = "2m", value_name = "TIME", value_parser = positive_duration)]
    pub timeout: Duration,
    #[command(flatten)]
    pub forge: ForgeFlags,
    #[command(flatten)]
    pub git: GitFlags,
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
    #[arg(long, conflicts_with = "forge")]
    pub once: bool,
    /// With --once, also wait until they are healthy
    #[arg(long, requires = "once")]
    pub wait: bool,
    /// With --once, how long to wait at most
    #[arg(long, default_value = "5m", value_parser = positive_duration)]
    pub timeout: Duration,
    /// Apply only commits that are signed by an SSH key in this file, which is in Git's format
    #[arg(long, value_name = "FILE", value_parser = existing_path)]
    pub allowed_signers: Option<PathBuf>,
    /// A file with the age keys that open Secrets which SOPS has encrypted
    #[arg(long, value_name = "FILE", value_parser = existing_path)]
    pub age_key_file: Option<PathBuf>,
    /// A server that the steps of workflows may send to, where Git names it; repeatable
    #[arg(long, value_name = "HOST[:PORT]")]
    pub allow_host: Vec<String>,
    /// Addresses at which devices may be contacted, such as 10.8.0.0/16; repeatable
    #[arg(long, value_name = "CIDR", requires_all = ["join_command", "leave_command"])]
    pub device_range: Vec<ipnet::IpNet>,
    /// A shell script that is run on a device to make it a node
    #[arg(long, value_name = "FILE", value_parser = existing_path, requires = "device_range")]
    pub join_command: Option<PathBuf>,
    /// One that undoes it, also where it has got only part of the way
    #[arg(long, value_name = "FILE", value_parser = existing_path, requires = "device_range")]
    pub leave_command: Option<PathBuf>,
    /// Of the idle pod that keeps others off a device, against its terms
    #[arg(long, value_name = "IMAGE", default_value = "rancher/mirrored-pause:3.6")]
    pub guard_image: String,
    /// Take over objects from a Flux, Argo CD or KubeVela that is suspended
    #[arg(long)]
    pub adopt: bool,
    /// Reconcile only this share of the applications, such as 2/4; each needs its own --name
    #[arg(long, value_name = "N/M")]
    pub shard: Option<Shard>,
    /// How long a leader that has fallen silent is waited for
    #[arg(long, default_value = "15s", value_name = "TIME", value_parser = lease_duration)]
    pub lease_duration: Duration,
    /// This replica's pod, which is labelled while it leads
    #[arg(long, env = "STOWAGE_POD", value_name = "NAME")]
    pub pod: Option<String>,
    /// A file with the URL of a Slack-compatible webhook; STOWAGE_NOTIFY_URL works too
    #[arg(long, value_name = "FILE", value_parser = existing_path)]
    pub notify_url_file: Option<PathBuf>,
    /// An Ed25519 SSH key for status commits; without it, one is made and kept in a Secret
    #[arg(long, value_name = "FILE", value_parser = existing_path)]
    pub signing_key: Option<PathBuf>,
    /// Where the API server can reach this process; with it, pods are pinned and moved
    #[arg(long, value_name = "URL", value_parser = https_url)]
    pub steer_url: Option<Url>,
    /// Where the webhook listens, if not on the port of --steer-url
    #[arg(long, value_name = "ADDR", requires = "steer_url")]
    pub steer_listen: Option<SocketAddr>,
    /// Serve the dashboard, /metrics, pushes and webhooks: on a local port [8080], or on HOST:PORT
    #[arg(long, value_name = "ADDR", num_args = 0..=1, default_missing_value = "8080", value_parser = listen_address)]
    pub listen: Option<SocketAddr>,
    /// A file with the dashboard's token, which it needs beyond loopback; STOWAGE_DASHBOARD_TOKEN works too
    #[arg(long, value_name = "FILE", value_parser = existing_path, requires = "listen")]
    pub dashboard_token_file: Option<PathBuf>,
    /// A file with the secret of the forge's webhook; STOWAGE_WEBHOOK_SECRET works too
    #[arg(long, value_name = "FILE", value_parser = existing_path, requires = "listen")]
    pub webhook_secret_file: Option<PathBuf>,
    /// How long the planning of one preview may take
    #[arg(long, default_value = "2m", value_name = "TIME", value_parser = positive_duration)]
    pub preview_timeout: Duration,
    #[command(flatten)]
    pub forge: ForgeFlags,
    #[command(flatten)]
    pub metrics: MetricFlags,
    #[command(flatten)]
    pub cluster: ClusterFlags,
    #[command(flatten)]
    pub git: GitFlags,
}

#[derive(Args)]
#[command(mut_args(|it| match it.get_id().as_str() {
    "dashboard_token_file" | "webhook_secret_file" => it.requires(Resettable::Reset),
    id if NOT_FOR_A_POD.contains(&id) => it.hide(true),
    _ => it,
}))]
pub struct Install {
    /// Apply it, with its Secret and keys, instead of printing it
    #[arg(long)]
    pub apply: bool,
    /// As built from the Dockerfile, where the cluster can pull it
    #[arg(long, default_value = concat!("stowage:", env!("CARGO_PKG_VERSION")))]
    pub image: String,
    /// One leads, and the others stand by
    #[arg(long, default_value_t = 2)]
    pub replicas: u16,
    /// The keys of the SSH server, as `ssh-keyscan` prints them
    #[arg(long, value_name = "FILE", value_parser = existing_path)]
    pub known_hosts: Option<PathBuf>,
    /// Certificates of private authorities, in PEM
    #[arg(long, value_name = "FILE", value_parser = existing_path)]
    pub ca_file: Option<PathBuf>,
    #[command(flatten)]
    pub run: Run,
}

#[derive(Args)]
pub struct Status {
    /// A local path, or an HTTPS or SSH URL; a clone is asked for its origin
    #[arg(long, default_value = ".", value_name = "URL")]
    pub repo: String,
    #[command(flatten)]
    pub cluster: ClusterFlags,
    #[command(flatten)]
    pub git: GitFlags,
}

#[derive(Args)]
pub struct Suspend {
    /// One application, instead of all
    pub application: Option<String>,
    #[command(flatten)]
    pub cluster: ClusterFlags,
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
