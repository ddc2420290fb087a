//! The files of a working tree, read by the same rules as those of a commit.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};

use crate::repo::{Entry, Files, Tree};

/// Reads a folder, or one file by itself.
pub fn read(path: &Path) -> Result<Tree> {
    let context = || format!("cannot read {}", path.display());
    let tree = if path.is_dir() {
        let folder = path.canonicalize().with_context(context)?;
        // Links may lead anywhere in the repository, also above the folder that was asked for.
        let top = folder.ancestors().find(|above| above.join(".git").exists()).unwrap_or(&folder);
        Tree::read(&Worktree { top: top.to_owned() }, &folder.strip_prefix(top)?.to_string_lossy())
    } else {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        Tree::of_file(&name, fs::File::open(path).with_context(context)?)
    };
    tree.map_err(|why| anyhow!(why)).with_context(context)
}

/// Makes `folder` a repository with the branch `main`, unless it lies in one already.
pub fn ensure_repository(folder: &Path) -> Result<()> {
    if !is_in_repository(folder) {
        git2::Repository::init_opts(
            folder,
            git2::RepositoryInitOptions::new().initial_head("main")?,
        )?;
    }
    Ok(())
}

pub fn is_in_repository(folder: &Path) -> bool {
    git2::Repository::discover(folder).is_ok()
}

struct Worktree {
    top: PathBuf,
}

impl Files for Worktree {
    fn entry(&self, path: &str) -> Result<Option<Entry>, String> {
        let path = self.top.join(path);
        let metadata = match fs::symlink_metadata(&path) {
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                return Ok(None);
            }
            other => other.map_err(message)?,
        };
        Ok(if metadata.is_symlink() {
            Some(Entry::Link {
                target: fs::read_link(&path).map_err(message)?.to_string_lossy().into_owned(),
            })
        } else if metadata.is_dir() {
            Some(if path != self.top && path.join(".git").exists() {
                Entry::Submodule
            } else {
                Entry::Folder
            })
        } else {
            // Git holds no pipes or devices, and reading one might never end.
            metadata.is_file().then_some(Entry::File { size: metadata.len() })
        })
    }

    fn list(&self, folder: &str) -> Result<Vec<String>, String> {
        let name = |entry: std::io::Result<fs::DirEntry>| {
            entry
                .map_err(message)?
                .file_name()
                .into_string()
                .map_err(|_| "a name in this folder is not UTF-8".to_owned())
        };
        fs::read_dir(self.top.join(folder)).map_err(message)?.map(name).collect()
    }

    fn read(&self, file: &str) -> Result<Vec<u8>, String> {
        fs::read(self.top.join(file)).map_err(message)
    }
}

fn message(error: std::io::Error) -> String {
    format!("this cannot be read: {error}")
}
