//! The files of one commit, straight from the object database.

use std::cell::RefCell;
use std::collections::HashMap;

use git2::{FileMode, Oid, Repository, Tree};

use crate::fleet::RevisionId;
use crate::repo::{Entry, Files};

pub struct CommitFiles<'a> {
    repository: &'a Repository,
    /// libgit2 does not cache large trees, and would parse a folder again for each file in it.
    folders: RefCell<HashMap<String, Tree<'a>>>,
}

impl<'a> CommitFiles<'a> {
    /// `revision` may also be a tree, such as the result of a merge.
    pub fn new(repository: &'a Repository, revision: &RevisionId) -> Result<Self, git2::Error> {
        let top =
            repository.find_object(Oid::from_str(revision.as_str())?, None)?.peel_to_tree()?;
        Ok(Self { repository, folders: RefCell::new([(String::new(), top)].into()) })
    }

    fn folder(&self, path: &str) -> Result<Option<Tree<'a>>, git2::Error> {
        if let Some(tree) = self.folders.borrow().get(path) {
            return Ok(Some(tree.clone()));
        }
        let Some((id, _)) = self.find(path)?.filter(|(_, mode)| *mode == i32::from(FileMode::Tree))
        else {
            return Ok(None);
        };
        let tree = self.repository.find_tree(id)?;
        self.folders.borrow_mut().insert(path.to_owned(), tree.clone());
        Ok(Some(tree))
    }

    fn find(&self, path: &str) -> Result<Option<(Oid, i32)>, git2::Error> {
        let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
        Ok(self
            .folder(folder)?
            .and_then(|tree| tree.get_name(name).map(|entry| (entry.id(), entry.filemode()))))
    }

    fn describe(&self, id: Oid, mode: i32) -> Result<Entry, git2::Error> {
        let is = |kind| mode == i32::from(kind);
        Ok(if is(FileMode::Tree) {
            Entry::Folder
        } else if is(FileMode::Commit) {
            Entry::Submodule
        } else if is(FileMode::Link) {
            Entry::Link {
                target: String::from_utf8_lossy(self.repository.find_blob(id)?.content())
                    .into_owned(),
            }
        } else {
            Entry::File { size: self.repository.odb()?.read_header(id)?.0 as u64 }
        })
    }
}

impl Files for CommitFiles<'_> {
    fn entry(&self, path: &str) -> Result<Option<Entry>, String> {
        if path.is_empty() {
            return Ok(Some(Entry::Folder));
        }
        self.find(path)
            .and_then(|found| found.map(|(id, mode)| self.describe(id, mode)).transpose())
            .map_err(message)
    }

    fn list(&self, folder: &str) -> Result<Vec<String>, String> {
        let tree = self.folder(folder).map_err(message)?.ok_or("this is not a folder")?;
        tree.iter()
            .map(|entry| {
                entry
                    .name()
                    .map(str::to_owned)
                    .map_err(|_| "a name in this folder is not UTF-8".into())
            })
            .collect()
    }

    fn read(&self, file: &str) -> Result<Vec<u8>, String> {
        let (id, _) =
            self.find(file).map_err(message)?.ok_or_else(|| format!("there is no {file}"))?;
        Ok(self.repository.find_blob(id).map_err(message)?.content().to_vec())
    }
}

fn message(error: git2::Error) -> String {
    error.message().to_owned()
}
