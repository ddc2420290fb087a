//! Finds the Helm charts of a repository. `helm` then sees a copy of one chart's files alone.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};

use base64::prelude::{BASE64_STANDARD, Engine};
use regex::bytes::Regex;

use super::load::is_own_file;
use super::path::{file_name, folder_of, folders_above, join, resolve};
use super::tree::{LARGEST_TREE, Target, follow};
use super::{Entry, Files, Tree};
use crate::diagnostic::Diagnostic;

pub const CHART_FILE: &str = "Chart.yaml";
const LARGEST_CHART: u64 = 64 << 20;

/// In base64, by their paths from the chart's folder.
pub type ChartFiles = BTreeMap<String, Arc<str>>;

#[derive(Clone, Debug, Default)]
pub struct Charts {
    /// By their folders, from the repository's top.
    pub files: BTreeMap<String, Result<ChartFiles, Diagnostic>>,
    /// The folders of those that are deployed unless something refers to them, from the watched one.
    pub watched: BTreeSet<String>,
}

/// Takes all that belongs to a chart out of the tree.
pub fn gather(files: &impl Files, tree: &mut Tree) -> Result<(), String> {
    let paths = tree.files.keys().chain(tree.unreadable.keys());
    let found = paths.filter(|path| file_name(path).eq_ignore_ascii_case(CHART_FILE));
    let found: BTreeSet<String> = found.map(|path| folder_of(path).to_owned()).collect();
    let is_outermost = |folder: &&String| {
        folder.is_empty() || folders_above(folder).all(|above| !found.contains(above))
    };
    let watched: BTreeSet<String> = found.iter().filter(is_outermost).cloned().collect();
    tree.files.retain(|path, bytes| {
        folders_above(path).all(|folder| !watched.contains(folder))
            || is_own_file(path, bytes, watched.contains(folder_of(path)))
    });

    let built = tree.overlays.iter().flat_map(|it| &it.input).flat_map(|it| &it.files);
    let own = tree.files.iter().map(|(path, bytes)| (join(&tree.root, path), bytes));
    let texts = own.chain(built.map(|(path, bytes)| (path.clone(), bytes)));
    let mut open: Vec<String> = texts.flat_map(|(path, bytes)| named_in(&path, bytes)).collect();
    open.extend(watched.iter().filter_map(|folder| resolve(&tree.root, folder)));
    let (mut charts, mut bytes) = (Charts { watched, ..Charts::default() }, 0);
    while let Some(folder) = open.pop() {
        let path = join(&folder, CHART_FILE);
        let Target::Inside(real, Entry::File { size: ..LARGEST_CHART }) = follow(files, &path)?
        else {
            continue;
        };
        if !charts.files.contains_key(&folder) {
            open.extend(named_in(&path, &files.read(&real)?));
            charts.files.insert(folder.clone(), read_chart(files, &folder, &mut bytes));
        }
        if bytes > LARGEST_TREE {
            let limit = LARGEST_TREE >> 20;
            return Err(format!("the charts are over {limit} MiB together; watch fewer of them"));
        }
    }
    tree.charts = charts;
    Ok(())
}

/// The folders that a file may mean as charts. Those above the watched folder are known only so.
fn named_in(path: &str, bytes: &[u8]) -> Vec<String> {
    static REFERENCE: LazyLock<Option<Regex>> = LazyLock::new(|| {
        Regex::new(
            r#"(?-u)(?:chart"?:\s*["']?|source"?:\s*["']?(?:\./|(\.\./))|file://)([\w./-]+)"#,
        )
        .ok()
    });
    let found = REFERENCE.iter().flat_map(|it| it.captures_iter(bytes));
    let written = found.map(|it| {
        let parts = it.iter().skip(1).flatten().map(|it| String::from_utf8_lossy(it.as_bytes()));
        parts.collect::<String>()
    });
    written.flat_map(|it| [resolve("", &it), resolve(folder_of(path), &it)]).flatten().collect()
}

fn read_chart(files: &impl Files, folder: &str, all: &mut u64) -> Result<ChartFiles, Diagnostic> {
    let (mut chart, mut open, before) = (ChartFiles::new(), vec![String::new()], *all);
    while let Some(path) = open.pop() {
        let target = follow(files, &join(folder, &path)).map_err(Diagnostic::error)?;
        let Target::Inside(real, entry @ (Entry::File { .. } | Entry::Folder)) = target else {
            let problem = format!(
                "the chart's `{path}` is a submodule, or leads to no file of the repository"
            );
            return Err(Diagnostic::error(problem).hint("commit a copy"));
        };
        // Counting folders too ends a circle of links.
        *all += if let Entry::File { size } = entry { size.max(4096) } else { 64 << 10 };
        if *all - before > LARGEST_CHART {
            let problem = format!("the chart is over {} MiB", LARGEST_CHART >> 20);
            return Err(Diagnostic::error(problem).hint("move other files out of its folder"));
        }
        if entry == Entry::Folder {
            let names = files.list(&real).map_err(Diagnostic::error)?;
            open.extend(names.iter().filter(|it| *it != ".git").map(|name| join(&path, name)));
        } else {
            let bytes = files.read(&real).map_err(Diagnostic::error)?;
            chart.insert(path, BASE64_STANDARD.encode(bytes).into());
        }
    }
    Ok(chart)
}
