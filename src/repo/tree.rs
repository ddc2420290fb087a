//! Picks the files that matter out of a commit or a folder, by the same rules for both.
//!
//! Links are resolved here, part by part, so that nothing outside the repository is ever opened.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io::Read;
use std::sync::Arc;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::path::{extension, file_name, folder_of, join};
use super::{Charts, Overlay, Scripts, TextFile, charts, overlays, scripts};
use crate::diagnostic::{Diagnostic, Position};

const IGNORE_FILE: &str = ".stowageignore";
const MEBI: u64 = 1 << 20;
pub(super) const LARGEST_FILE: u64 = 16 * MEBI;
const LARGEST_SNAPSHOT: u64 = 256 * MEBI;
pub(super) const LARGEST_TREE: u64 = 512 * MEBI;
const MOST_ENTRIES: usize = 500_000;
/// Linux's own limit for one path.
const MOST_LINK_HOPS: usize = 40;

/// A repository's content. Paths start at its top and pass through no link.
pub trait Files {
    /// What is at `path`, without following a link there.
    fn entry(&self, path: &str) -> Result<Option<Entry>, String>;
    fn list(&self, folder: &str) -> Result<Vec<String>, String>;
    fn read(&self, file: &str) -> Result<Vec<u8>, String>;
}

#[derive(Debug, PartialEq, Eq)]
pub enum Entry {
    File { size: u64 },
    Folder,
    Link { target: String },
    Submodule,
}

/// The files under the watched folder, by their path from there.
#[derive(Clone, Debug, Default)]
pub struct Tree {
    /// The watched folder, from the repository's top.
    pub root: String,
    pub files: BTreeMap<Arc<str>, Vec<u8>>,
    pub unreadable: BTreeMap<Arc<str>, Diagnostic>,
    /// The Kustomize folders, until they are built. Then each is in `files` or in `unbuilt`.
    pub overlays: Vec<Overlay>,
    pub unbuilt: BTreeMap<Arc<str>, Diagnostic>,
    /// The kustomizations that another refers to.
    pub bases: BTreeSet<Arc<str>>,
    pub charts: Charts,
    pub scripts: Scripts,
    pub remarks: Vec<Diagnostic>,
    /// One file by itself, so that what it refers to is not expected to be here.
    pub is_single_file: bool,
}

impl Tree {
    pub fn of_file(name: &str, content: impl Read) -> Result<Self, String> {
        let mut bytes = Vec::new();
        content.take(LARGEST_FILE + 1).read_to_end(&mut bytes).map_err(|why| why.to_string())?;
        if bytes.len() as u64 > LARGEST_FILE {
            return Err(format!("the file is over {} MiB", LARGEST_FILE / MEBI));
        }
        let mut tree =
            Self { files: [(name.into(), bytes)].into(), is_single_file: true, ..Self::default() };
        scripts::gather(&mut tree, |_| None);
        Ok(tree)
    }

    /// Fails only if the tree as a whole cannot be trusted.
    pub fn read(files: &impl Files, watched: &str) -> Result<Self, String> {
        let root = match follow(files, watched)? {
            Target::Inside(root, Entry::Folder) => root,
            _ => return Err(format!("there is no folder `{watched}`")),
        };
        let mut walk = Walk {
            files,
            ignored: ignore_rules(files, &root)?,
            tree: Self { root: root.clone(), ..Self::default() },
            visited: BTreeSet::new(),
            queue: VecDeque::from([(String::new(), root.clone())]),
            bytes: 0,
        };
        walk.run()?;
        overlays::gather(files, &root, &mut walk.tree)?;
        charts::gather(files, &mut walk.tree)?;
        scripts::gather(&mut walk.tree, |path| match follow(files, path).ok()? {
            Target::Inside(real, Entry::File { size: ..=LARGEST_FILE }) => files.read(&real).ok(),
            _ => None,
        });
        Ok(walk.tree)
    }
}

struct Walk<'a, F> {
    files: &'a F,
    ignored: Gitignore,
    tree: Tree,
    /// Real paths. What two paths lead to is read once, which also ends cycles of links.
    visited: BTreeSet<String>,
    /// The path that the user sees, and the real one. Links wait at the back, so that a file
    /// is known by its own name if it has one here.
    queue: VecDeque<(String, String)>,
    bytes: u64,
}

impl<F: Files> Walk<'_, F> {
    fn run(&mut self) -> Result<(), String> {
        while let Some((shown, real)) = self.queue.pop_front() {
            if let Err(problem) = self.visit(&shown, real) {
                let problem = problem.at(&Position::start_of(&shown));
                self.tree.unreadable.insert(shown.into(), problem);
            }
            if self.visited.len() > MOST_ENTRIES || self.bytes > LARGEST_TREE {
                return Err(format!(
                    "the repository has over {MOST_ENTRIES} files, or over {} MiB to read; \
                     watch a folder of it, or list folders in {IGNORE_FILE}",
                    LARGEST_TREE / MEBI
                ));
            }
        }
        Ok(())
    }

    fn visit(&mut self, shown: &str, real: String) -> Result<(), Diagnostic> {
        let Some(entry) = self.files.entry(&real).map_err(Diagnostic::error)? else {
            return Ok(());
        };
        let may_be_folder = !matches!(entry, Entry::File { .. });
        if !shown.is_empty() && self.ignored.matched(shown, may_be_folder).is_ignore()
            || !may_be_folder && !is_read(shown)
            || !self.visited.insert(real.clone())
        {
            return Ok(());
        }
        match entry {
            Entry::File { size } => self.read_file(shown, &real, size)?,
            Entry::Folder => {
                let mut names = self.files.list(&real).map_err(Diagnostic::error)?;
                names.sort();
                for name in names.iter().rev().filter(|name| !name.starts_with('.')) {
                    self.queue.push_front((join(shown, name), join(&real, name)));
                }
            }
            Entry::Link { .. } => self.visit_link(shown, &real)?,
            Entry::Submodule => {
                return Err(Diagnostic::error("Git submodules are not supported yet")
                    .hint(format!("copy its files in, or list it in {IGNORE_FILE}")));
            }
        }
        Ok(())
    }

    fn read_file(&mut self, shown: &str, real: &str, size: u64) -> Result<(), Diagnostic> {
        let limit = if folder_of(shown) == "snapshot" { LARGEST_SNAPSHOT } else { LARGEST_FILE };
        if size > limit {
            return Err(Diagnostic::error(format!("the file is over {} MiB", limit / MEBI))
                .hint(format!("split it, or list it in {IGNORE_FILE}")));
        }
        self.bytes += size;
        self.tree.files.insert(shown.into(), self.files.read(real).map_err(Diagnostic::error)?);
        Ok(())
    }

    fn visit_link(&mut self, shown: &str, real: &str) -> Result<(), Diagnostic> {
        let why = match follow(self.files, real).map_err(Diagnostic::error)? {
            Target::Inside(target, _) => {
                self.queue.push_back((shown.to_owned(), target));
                return Ok(());
            }
            // Without an extension it could be a folder, and looking would mean following it.
            _ if !is_read(shown) && !extension(shown).is_empty() => return Ok(()),
            Target::Outside => "this link leads out of the repository, and was not read",
            Target::Missing => "this link leads nowhere",
        };
        Err(Diagnostic::error(why)
            .hint(format!("link to a file in the repository, or list the link in {IGNORE_FILE}")))
    }
}

fn is_read(path: &str) -> bool {
    match extension(path).as_str() {
        "yaml" | "yml" | "json" | "ampl" | "dat" | "ncl" => true,
        "mod" => file_name(path) != "go.mod",
        _ => path == "stowage.toml" || file_name(path) == "Kustomization",
    }
}

pub(super) enum Target {
    Inside(String, Entry),
    Outside,
    Missing,
}

/// Resolves `path` as the operating system would, if the repository's top were its root.
pub(super) fn follow(files: &impl Files, path: &str) -> Result<Target, String> {
    let parts_of = |path: &str| path.rsplit('/').map(str::to_owned).collect::<Vec<_>>();
    let mut ahead = parts_of(path);
    let mut reached = String::new();
    let mut hops = 0;
    while let Some(part) = ahead.pop() {
        match part.as_str() {
            "" | "." => {}
            ".." if reached.is_empty() => return Ok(Target::Outside),
            ".." => reached.truncate(folder_of(&reached).len()),
            // In a working tree it holds credentials, and it is never part of a commit.
            ".git" => return Ok(Target::Outside),
            name => match files.entry(&join(&reached, name))? {
                Some(Entry::Link { target }) if target.starts_with('/') => {
                    return Ok(Target::Outside);
                }
                Some(Entry::Link { target }) if hops < MOST_LINK_HOPS => {
                    hops += 1;
                    ahead.extend(parts_of(&target));
                }
                None | Some(Entry::Link { .. }) => return Ok(Target::Missing),
                Some(_) => reached = join(&reached, name),
            },
        }
    }
    Ok(files.entry(&reached)?.map_or(Target::Missing, |entry| Target::Inside(reached, entry)))
}

fn ignore_rules(files: &impl Files, root: &str) -> Result<Gitignore, String> {
    let mut rules = GitignoreBuilder::new(".");
    match follow(files, &join(root, IGNORE_FILE))? {
        Target::Missing => {}
        Target::Inside(path, Entry::File { size: ..=LARGEST_FILE }) => {
            let file = TextFile::decode(&IGNORE_FILE.into(), &files.read(&path)?);
            for (line, number) in file.map_err(|problem| problem.headline())?.text.lines().zip(1..)
            {
                rules
                    .add_line(None, line)
                    .map_err(|why| format!("{IGNORE_FILE}:{number}: {why}"))?;
            }
        }
        _ => return Err(format!("{IGNORE_FILE} must be a text file inside the repository")),
    }
    rules.build().map_err(|why| format!("{IGNORE_FILE}: {why}"))
}
