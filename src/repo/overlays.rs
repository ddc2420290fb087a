//! Finds the Kustomize folders that are to be built, and just the files that each needs.
//!
//! `kustomize` then sees a copy of those alone, so it cannot be led to anything else.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::load::is_own_file;
use super::path::{file_name, folder_of, folders_above, join, resolve, shown};
use super::tree::{LARGEST_FILE, LARGEST_TREE, Target, follow};
use super::{Answers, Content, Entry, Files, Job, Node, TextFile, Tree, parse_yaml};
use crate::diagnostic::{Diagnostic, Position, Severity};

const NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];
/// Their items may be other Kustomize folders.
const PARTS: [&str; 6] =
    ["bases", "components", "generators", "resources", "transformers", "validators"];
/// Under these, a text may name a file.
const PATHS: [&str; 8] =
    ["configurations", "crds", "env", "envs", "files", "patchesstrategicmerge", "path", "paths"];

/// Ends the name of the file that a folder builds.
pub const AS_BUILT: &str = " (as built)";

/// A folder that no other refers to.
#[derive(Clone, Debug)]
pub struct Overlay {
    /// Its kustomization, by its path from the watched folder.
    pub file: Arc<str>,
    pub input: Result<Build, Diagnostic>,
}

/// Paths are from the repository's top.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Build {
    pub folder: String,
    pub files: BTreeMap<String, Vec<u8>>,
}

/// Takes all that belongs to Kustomize out of the tree, whose files lie under `root`.
pub fn gather(files: &impl Files, root: &str, tree: &mut Tree) -> Result<(), String> {
    let is_one = |path: &&Arc<str>| {
        let name = file_name(path).to_lowercase().replace("kustomis", "kustomiz");
        NAMES.iter().any(|known| known.eq_ignore_ascii_case(&name))
    };
    let found = tree.files.keys().chain(tree.unreadable.keys()).filter(is_one);
    let found: BTreeMap<String, Arc<str>> =
        found.map(|path| (folder_of(path).to_owned(), Arc::clone(path))).collect();
    let (mut used, mut overlays, mut bytes) = (BTreeSet::new(), Vec::new(), 0);
    for (folder, file) in &found {
        // One that its parent does not list has been taken out of that, and its bases with it.
        let is_inner =
            !folder.is_empty() && folders_above(folder).any(|above| found.contains_key(above));
        let folder = join(root, folder).trim_end_matches('/').to_owned();
        let mut walk = Walk {
            files,
            root,
            build: Build { folder: folder.clone(), ..Build::default() },
            open: vec![folder],
            seen: BTreeSet::new(),
            is_component: false,
            bytes: &mut bytes,
        };
        let outcome = walk.run();
        let own = join(root, file);
        used.extend(walk.seen.into_iter().filter(|path| *path != own));
        overlays.extend(
            (!walk.is_component && !is_inner)
                .then(|| Overlay { file: Arc::clone(file), input: outcome.map(|()| walk.build) }),
        );
        if bytes > LARGEST_TREE {
            return Err(format!(
                "the Kustomize folders read over {} MiB together; watch one of them",
                LARGEST_TREE >> 20
            ));
        }
    }
    // Folders that refer to each other in a circle have their error to tell.
    overlays.retain(|it| !used.contains(&join(root, &it.file)) || it.input.is_err());
    tree.bases = found.values().filter(|file| used.contains(&join(root, file))).cloned().collect();
    let is_called_base =
        |it: &mut Overlay| it.file.split('/').any(|part| part == "base" || part == "bases");
    tree.remarks.extend(overlays.extract_if(.., is_called_base).map(|Overlay { file, input }| {
        let problem = Diagnostic::warning("no overlay refers to this base, so it is not deployed")
            .at(&Position::start_of(&file));
        let unread = input.err().map(|it| Diagnostic { severity: Severity::Warning, ..it });
        unread.unwrap_or(problem.hint("refer to it from an overlay, or name it with --path"))
    }));
    let built: BTreeSet<&str> = overlays.iter().map(|it| folder_of(&it.file)).collect();
    tree.files.retain(|path, bytes| {
        let is_claimed = used.contains(&join(root, path))
            || folders_above(path).any(|folder| found.contains_key(folder));
        let is_beside_build = built.contains(folder_of(path));
        !is_claimed
            || !used.contains(&join(root, path)) && is_own_file(path, bytes, is_beside_build)
    });
    // Most likely a patch that has been taken out of its overlay, and is no object by itself.
    let borrowed: BTreeSet<&str> = used.iter().map(|path| folder_of(path)).collect();
    let is_left_over = |path: &Arc<str>, bytes: &mut Vec<u8>| {
        borrowed.contains(folder_of(&join(root, path)))
            && !is_own_file(path, bytes, true)
            && String::from_utf8_lossy(bytes).contains("apiVersion")
    };
    tree.unreadable.extend(tree.files.extract_if(.., is_left_over).map(|(path, _)| {
        let problem = Diagnostic::error(
            "a Kustomize folder reads other files of this folder, but not this one",
        )
        .at(&Position::start_of(&path));
        (
            path,
            problem
                .hint("refer to it too, move it to another folder, or list it in .stowageignore"),
        )
    }));
    tree.overlays = overlays;
    Ok(())
}

/// Puts what each folder builds into the tree, as one more file of that folder.
pub fn build(tree: &mut Tree, answers: &Answers) {
    for Overlay { file, input } in std::mem::take(&mut tree.overlays) {
        match input.and_then(|input| answers.run(Job::Kustomize(input))) {
            Ok(built) => {
                _ = tree.files.insert(
                    format!("{file}{AS_BUILT}").into(),
                    crate::fleet::json::text(built).into(),
                )
            }
            Err(problem) => _ = tree.unbuilt.insert(Arc::clone(&file), problem.or_in(&file)),
        }
    }
}

struct Walk<'a, F> {
    files: &'a F,
    root: &'a str,
    build: Build,
    /// Folders still to be read.
    open: Vec<String>,
    /// Files, also those of a build that fails.
    seen: BTreeSet<String>,
    is_component: bool,
    bytes: &'a mut u64,
}

impl<F: Files> Walk<'_, F> {
    /// It goes on after a mistake, so that no base is taken for a folder that stands alone.
    fn run(&mut self) -> Result<(), Diagnostic> {
        let (mut outcome, mut done) = (Ok(()), BTreeSet::new());
        while let Some(folder) = self.open.pop().filter(|_| *self.bytes <= LARGEST_TREE) {
            if done.insert(folder.clone()) {
                outcome = outcome.and(self.read_folder(&folder));
            }
        }
        outcome
    }

    fn read_folder(&mut self, folder: &str) -> Result<(), Diagnostic> {
        for path in NAMES.map(|name| join(folder, name)) {
            let Some(bytes) = self.read(&path)? else { continue };
            let file = shown(self.root, &path);
            let mut document = parse_yaml(&TextFile::decode(&file, &bytes)?)?
                .into_iter()
                .next()
                .unwrap_or(Node { position: Position::start_of(&file), content: Content::Null });
            self.is_component |=
                folder == self.build.folder && document.text_at(&["kind"]) == Some("Component");
            let outcome = self.follow_references(folder, &mut document, "");
            // Written anew, so that `kustomize` cannot read it in another way than it was checked.
            self.build.files.insert(
                path,
                Some(document.to_json())
                    .filter(Value::is_object)
                    .map_or("{}".to_owned(), |it| it.to_string())
                    .into(),
            );
            outcome?;
        }
        Ok(())
    }

    /// `key` is that of the map's field that `node` is, or is an item of.
    fn follow_references(
        &mut self,
        folder: &str,
        node: &mut Node,
        key: &str,
    ) -> Result<(), Diagnostic> {
        let mut outcome = Ok(());
        match &mut node.content {
            Content::List(items) => items.iter_mut().for_each(|it| {
                outcome = outcome.clone().and(self.follow_references(folder, it, key))
            }),
            Content::Map(fields) => {
                for (key, field) in fields {
                    // As in Go's JSON, which also takes `ſ` for `s`.
                    let key = key.to_uppercase().to_lowercase();
                    outcome = outcome.and(match key.as_str() {
                        "helmcharts" | "helmchartinflationgenerator" => {
                            Err(Diagnostic::error("charts are not supported in a kustomization")
                                .at(&field.position)
                                .hint("list a HelmRelease under `resources` instead"))
                        }
                        "labels" | "commonlabels" | "commonannotations" | "metadata"
                        | "options" => Ok(()),
                        _ => self.follow_references(folder, field, &key),
                    });
                }
            }
            Content::Text(text)
                if !text.contains('\n') && (PARTS.contains(&key) || PATHS.contains(&key)) =>
            {
                outcome = self.follow_reference(folder, text, key).map_err(|problem| Diagnostic {
                    position: problem.position.clone().or(Some(node.position.clone())),
                    ..problem
                });
            }
            _ => {}
        }
        outcome
    }

    fn follow_reference(
        &mut self,
        folder: &str,
        text: &mut String,
        key: &str,
    ) -> Result<(), Diagnostic> {
        let (name, written) = text
            .split_once('=')
            .filter(|_| key == "files")
            .map_or((None, text.as_str()), |(name, path)| (Some(name), path));
        let is_part = PARTS.contains(&key);
        let outside = || {
            let problem = Diagnostic::error(
                "this refers to something outside the repository, which is not read",
            );
            problem.hint("commit a copy, and refer to that")
        };
        if written.starts_with('/') || written.contains("://") {
            // In a patch, `path` is also a pointer.
            return if is_part { Err(outside()) } else { Ok(()) };
        }
        let path = resolve(folder, written).ok_or_else(outside)?;
        match follow(self.files, &path).map_err(Diagnostic::error)? {
            Target::Outside => return Err(outside()),
            Target::Inside(_, Entry::Submodule) => {
                return Err(Diagnostic::error("Git submodules are not supported yet")
                    .hint("copy its files in"));
            }
            Target::Inside(_, Entry::Folder) if is_part && path == self.build.folder => {
                return Err(Diagnostic::error("Kustomize folders refer to each other in a circle")
                    .hint("remove this reference"));
            }
            Target::Inside(_, Entry::Folder) if is_part => self.open.push(path),
            Target::Missing if is_part => {
                return Err(Diagnostic::error(format!("there is no `{written}`"))
                    .hint("correct the path; a remote base is not fetched, so commit a copy"));
            }
            _ => {
                let Some(bytes) = self.read(&path)? else { return Ok(()) };
                let mut place = path.clone();
                // Flux reads files above a folder, and `kustomize` by itself does not.
                if !folder.is_empty() && !path.starts_with(&format!("{folder}/")) {
                    let inside = format!("from-above/{path}");
                    place = join(folder, &inside);
                    *text = name.map_or(inside.clone(), |name| format!("{name}={inside}"));
                }
                let configures = ["generators", "transformers", "validators"].contains(&key)
                    && !self.build.files.contains_key(&place);
                let file = TextFile::decode(&shown(self.root, &path), &bytes);
                self.build.files.entry(place).or_insert(bytes);
                for mut document in if configures { parse_yaml(&file?)? } else { Vec::new() } {
                    document = document.without(&PARTS);
                    self.follow_references(folder, &mut document, "")?;
                }
            }
        }
        Ok(())
    }

    fn read(&mut self, path: &str) -> Result<Option<Vec<u8>>, Diagnostic> {
        let Target::Inside(real, Entry::File { size }) =
            follow(self.files, path).map_err(Diagnostic::error)?
        else {
            return Ok(None);
        };
        self.seen.insert(path.to_owned());
        *self.bytes += size.max(4096);
        if size > LARGEST_FILE || *self.bytes > LARGEST_TREE {
            let problem = Diagnostic::error(format!("the file is over {} MiB", LARGEST_FILE >> 20));
            return Err(problem.at(&Position::start_of(&shown(self.root, path))).hint("split it"));
        }
        self.files.read(&real).map(Some).map_err(Diagnostic::error)
    }
}
