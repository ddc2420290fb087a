//! `plan`, `explain` and `snapshot`.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::args::{Explain, Format, Plan, PlanSource, Snapshot};
use super::flags::ClusterFlags;
use super::inspect::render_for;
use super::output::Output;
use super::progress::Progress;
use super::{Success, text};
use crate::cluster::Cluster;
use crate::diagnostic::{count, has_errors};
use crate::fleet::Object;
use crate::git::worktree;
use crate::reconcile::{self, Comparison, Outlook, WhatIf};
use crate::repo::{Tree, is_snapshot, snapshot_text};

pub async fn plan(args: Plan, output: &Output) -> Result<Success> {
    let what_if = WhatIf { nodes: args.without_node, zones: args.without_zone };
    let comparison = args.trade_offs.map(Comparison);
    let progress = Progress::start();
    let report_step = |step: &str| progress.report(step);
    let (tree, cluster) = open(&args.source).await?;
    let (revision, metrics) =
        (render_for(&tree, cluster.as_ref()).await?, args.source.metrics.values());
    let sources = args.source.metrics.sources(cluster.as_ref());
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
            outlook.sample(&sources).await.plan(&what_if, comparison.as_ref())?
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

pub async fn explain(args: Explain, output: &Output) -> Result<Success> {
    let progress = Progress::start();
    let (tree, cluster) = open(&args.source).await?;
    let observed = observe(cluster.as_ref()).await?;
    let revision = render_for(&tree, cluster.as_ref()).await?;
    let (explanations, problems) =
        Outlook::new(revision, observed, args.source.metrics.values(), &|step| {
            progress.report(step)
        })
        .sample(&args.source.metrics.sources(cluster.as_ref()))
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
    let cluster = connect(&args.cluster).await?;
    let objects = cluster.observe().await?;
    let folder = args.dir.join("snapshot");
    let path = folder.join(format!("{}.json", cluster.name));
    // Through a temporary file, so that a full disk cannot leave half of a snapshot for a good one.
    let write = || {
        std::fs::create_dir_all(&folder)?;
        let draft = folder.join(".snapshot.tmp");
        std::fs::write(&draft, snapshot_text(objects.iter().map(|it| &it.0)))
            .and_then(|()| std::fs::rename(&draft, &path))
    };
    write().with_context(|| format!("cannot write {}", path.display()))?;
    let [nodes, pods] = ["Node", "Pod"]
        .map(|kind| objects.iter().filter(|object| object.0["kind"] == kind).count());
    output.result(&serde_json::json!({"file": path, "nodes": nodes, "pods": pods}), || {
        format!(
            "Wrote {} with {} and {}\n",
            path.display(),
            count(nodes, "node"),
            count(pods, "pod")
        )
    })?;
    Ok(true)
}

async fn observe(cluster: Option<&Cluster>) -> Result<Option<Vec<Object>>> {
    Ok(match cluster {
        Some(cluster) => Some(cluster.observe().await?),
        None => None,
    })
}

/// The repository, and the cluster if that is what to plan against.
async fn open(
    PlanSource { dir, live, cluster, .. }: &PlanSource,
) -> Result<(Tree, Option<Cluster>)> {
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
            connect(cluster)
                .await
                .context("there is no snapshot/local.json, so the cluster was asked")?,
        ),
        (true, _) => Some(connect(cluster).await?),
    };
    Ok((tree, cluster))
}

pub(super) async fn connect(flags: &ClusterFlags) -> Result<Cluster> {
    Cluster::connect(&flags.connection(), flags.name.clone()).await
}
