//! Merges that leave nothing behind: what they write stays in memory.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Once;

use anyhow::{Context, Result};
use git2::{Commit, Oid, Repository, RepositoryOpenFlags};

use super::commit_files::CommitFiles;
use crate::fleet::{Moment, RevisionId};
use crate::repo::{Entry, Files, Tree};

/// Above that of the stores on disk, so that writes go to memory.
const MEMORY_PRIORITY: i32 = 1_000;
/// How far back to look for the last change of a file.
const MOST_COMMITS: usize = 10_000;

pub struct Scratch(Repository);

pub enum Merge {
    /// The id of the resulting tree.
    Clean(RevisionId),
    Conflicts(BTreeSet<String>),
    /// The two commits have no ancestor in common.
    Unrelated,
}

impl Scratch {
    /// `git_dir` is that of a `Source`, which has checked whose it is. A worker could not, as it has
    /// no home in which to find `safe.directory`.
    #[expect(unsafe_code, reason = "git2 offers this setting only as an unsafe function")]
    pub fn open(git_dir: &Path) -> Result<Self> {
        static SET: Once = Once::new();
        // SAFETY: it writes a global of libgit2, once, before a worker opens its first repository.
        SET.call_once(|| _ = unsafe { git2::opts::set_verify_owner_validation(false) });
        let flags = RepositoryOpenFlags::NO_SEARCH | RepositoryOpenFlags::BARE;
        let repository = Repository::open_ext(git_dir, flags, [""; 0])
            .with_context(|| format!("cannot open {}", git_dir.display()))?;
        repository.odb()?.add_new_mempack_backend(MEMORY_PRIORITY)?;
        Ok(Self(repository))
    }

    pub fn merge(&self, base: &RevisionId, head: &RevisionId) -> Result<Merge> {
        let (base, head) = (self.commit(base)?, self.commit(head)?);
        let tree = match self.0.merge_base(base.id(), head.id()) {
            Err(error) if error.code() == git2::ErrorCode::NotFound => return Ok(Merge::Unrelated),
            Err(error) => return Err(error.into()),
            Ok(ancestor) if ancestor == base.id() => head.tree_id(),
            Ok(_) => {
                let mut index = self.0.merge_commits(&base, &head, None)?;
                if index.has_conflicts() {
                    let sides = index.conflicts()?.flatten().flat_map(|it| [it.our, it.their]);
                    let paths = sides.flatten().map(|it| String::from_utf8_lossy(&it.path).into());
                    return Ok(Merge::Conflicts(paths.collect()));
                }
                index.write_tree_to(&self.0)?
            }
        };
        Ok(Merge::Clean(RevisionId::new(&tree.to_string())))
    }

    /// The files under `path` in a commit or a merge. The inner error is its own fault.
    pub fn tree(&self, revision: &RevisionId, path: &str) -> Result<Result<Tree, String>> {
        Ok(Tree::read(&CommitFiles::new(&self.0, revision)?, path))
    }

    pub fn has(&self, revision: &RevisionId, path: &str) -> bool {
        // The first part may be a link, which `tree` follows.
        let first = path.split('/').next().unwrap_or_default();
        let files = CommitFiles::new(&self.0, revision).ok();
        let entry = |path| files.as_ref()?.entry(path).ok()?;
        entry(path).is_some() || matches!(entry(first), Some(Entry::Link { .. }))
    }

    /// When what is at `path` last changed, up to this commit.
    pub fn last_change(&self, revision: &RevisionId, path: &str) -> Result<Moment> {
        let content =
            |commit: &Commit| Some(commit.tree().ok()?.get_path(Path::new(path)).ok()?.id());
        let newest = self.commit(revision)?;
        let wanted = content(&newest);
        // A merge that brought the file in is younger than the file.
        let earlier = |commit: &Commit<'_>| {
            let mut parents = commit.parent_ids().filter_map(|id| self.0.find_commit(id).ok());
            parents.find(|parent| content(parent) == wanted)
        };
        let oldest = std::iter::successors(Some(newest), earlier).take(MOST_COMMITS).last();
        Ok(Moment::from_seconds(oldest.map_or(0, |commit| commit.author().when().seconds())))
    }

    fn commit(&self, revision: &RevisionId) -> Result<Commit<'_>> {
        Ok(self.0.find_commit(Oid::from_str(revision.as_str())?)?)
    }
}
