//! `plan`, `explain` and `snapshot`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::args::{Explain, Format, Plan, PlanSource, Snapshot};
use super::flags::ClusterFlags;
use super::inspect::render_for;
use super::output::Output;
use super::progress::Progress;
use super::{Success, text};
use crate::cluster::{Cluster, Clusters, Inventory};
use crate::diagnostic::{Diagnostic, count, has_errors};
use crate::git::worktree;
use crate::reconcile::{self, Comparison, Observation, Outlook, WhatIf, snapshot_file};
use crate::repo::{Tree, is_snapshot, snapshot_text};

pub async fn plan(args: Plan, output: &Output) -> Result<Success> {
    let what_if = WhatIf { nodes: args.without_node, zones: args.without_zone };
    let comparison = args.trade_offs.map(Comparison);
    let progress = Progress::start();
    let report_step = |step: &str| progress.report(step);
    let (tree, cluster) = open(&args.source).await?;
    let (revision, metrics) =
        (render_for(&tree, cluster.as_ref()).await?, args.source.metrics.values());
    let sources = args.source.metrics.sources(cluster.as_ref().map(|it| &it.home));
    let report = match &cluster {
        // Only dry runs can say which objects would change.
        Some(cluster)
            if !revision.applications.is_empty() && what_if.is_empty() && comparison.is_none() =>
        {
            reconcile::dry_run(cluster, &revision, &metrics, &sources, false, &report_step)
                .await?
                .plan
        }
        _ => {
            let outlook =
                Outlook::new(revision, observe(cluster.as_ref()).await?, metrics, &report_step);
            outlook
                .remembering(inventory(cluster.as_ref()).await)
                .sample(&sources)
                .await
                .plan(&what_if, comparison.as_ref())?
        }
    };
    drop(progress);
    output.problems(report.all_problems());
    output.result(&report, || match output.format {
        Format::Html => crate::web::plan_file(&report),
        _ => text::plan(&report),
    })?;
    Ok(report.is_success())
}

/// These commands need only the right to read nodes and pods.
async fn inventory(clusters: Option<&Clusters>) -> Inventory {
    let Some(clusters) = clusters else { return Inventory::default() };
    clusters.home.load_inventory().await.unwrap_or_else(|why| {
        tracing::warn!("this is planned as if no reconciler had run: {why:#}");
        Inventory::default()
    })
}

pub async fn explain(args: Explain, output: &Output) -> Result<Success> {
    let progress = Progress::start();
    let (tree, cluster) = open(&args.source).await?;
    let observed = observe(cluster.as_ref()).await?;
    let revision = render_for(&tree, cluster.as_ref()).await?;
    let (explanations, problems) =
        Outlook::new(revision, observed, args.source.metrics.values(), &|step| {
            progress.report(step)
        })
        .remembering(inventory(cluster.as_ref()).await)
        .sample(&args.source.metrics.sources(cluster.as_ref().map(|it| &it.home)))
        .await
        .explain(&args.component)?;
    drop(progress);
    output.problems(&problems);
    ensure!(!explanations.is_empty() || has_errors(&problems), "`{}` runs no pods", args.component);
    output
        .result(&explanations, || text::paragraphs(explanations.iter().map(text::explanation)))?;
    Ok(!has_errors(&problems) && explanations.iter().all(|explanation| explanation.fits))
}

pub async fn snapshot(args: &Snapshot, output: &Output) -> Result<Success> {
    let (mut written, mut is_whole) = (Vec::new(), true);
    for (cluster, objects) in connect_all(&args.cluster).await?.observe().await? {
        let path = args.dir.join(snapshot_file(&cluster));
        let objects = match objects {
            Ok(objects) => objects,
            Err(why) => {
                output.note(Diagnostic::error(format!(
                    "the cluster `{cluster}` cannot be reached: {why}"
                )));
                is_whole = false;
                continue;
            }
        };
        // Through a temporary file, so that a full disk cannot leave half of a snapshot for a good one.
        let (folder, text) =
            (args.dir.join("snapshot"), snapshot_text(objects.iter().map(|it| &it.0)));
        let draft = folder.join(".snapshot.tmp");
        let write = || {
            std::fs::create_dir_all(&folder)
                .and_then(|()| std::fs::write(&draft, text))
                .and_then(|()| std::fs::rename(&draft, &path))
        };
        write().with_context(|| format!("cannot write {}", path.display()))?;
        let [nodes, pods] =
            ["Node", "Pod"].map(|kind| objects.iter().filter(|it| it.0["kind"] == kind).count());
        written.insert(if cluster.is_local() { 0 } else { written.len() }, (path, nodes, pods));
    }
    let mut files = written
        .iter()
        .map(|(file, nodes, pods)| json!({"file": file, "nodes": nodes, "pods": pods}));
    let mut report = files.next().unwrap_or_default();
    if written.len() > 1 {
        report["others"] = files.collect();
    }
    let line = |(path, nodes, pods): &(PathBuf, usize, usize)| {
        format!(
            "Wrote {} with {} and {}\n",
            path.display(),
            count(*nodes, "node"),
            count(*pods, "pod")
        )
    };
    output.result(&report, || written.iter().map(line).collect())?;
    Ok(is_whole)
}

pub(super) async fn observe(clusters: Option<&Clusters>) -> Result<Option<Observation>> {
    Ok(match clusters {
        Some(clusters) => Some(clusters.observe().await?),
        None => None,
    })
}

/// The repository, and the clusters if that is what to plan against.
pub(super) async fn open(
    PlanSource { dir, live, cluster, .. }: &PlanSource,
) -> Result<(Tree, Option<Clusters>)> {
    let here = Path::new(".");
    // A first look at a cluster is often taken from a home folder, which is no repository.
    let is_elsewhere = *live
        && dir.is_none()
        && !worktree::is_in_repository(here)
        && !here.join("stowage.toml").exists();
    let tree = if is_elsewhere {
        Tree::default()
    } else {
        worktree::read(dir.as_deref().unwrap_or(here))?
    };
    // A snapshot that could not be read is an error, never a reason to turn to a real cluster.
    let has_snapshot = tree.files.keys().any(|path| is_snapshot(path))
        || tree.unreadable.keys().any(|path| path.starts_with("snapshot/"));
    let cluster = match (live, has_snapshot) {
        (false, true) => None,
        (false, false) => Some(
            connect_all(cluster)
                .await
                .context("there is no snapshot/local.json, so the cluster was asked")?,
        ),
        (true, _) => Some(connect_all(cluster).await?),
    };
    Ok((tree, cluster))
}

pub(super) async fn connect(flags: &ClusterFlags) -> Result<Cluster> {
    Cluster::connect(&flags.connection(), flags.name.clone()).await
}

pub(super) async fn connect_all(flags: &ClusterFlags) -> Result<Clusters> {
    Clusters::connect(&flags.connection(), flags.name.clone()).await
}
