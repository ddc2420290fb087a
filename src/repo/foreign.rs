//! Files that are meant for another tool. Applying them raw would do harm, so they are named and held.

use std::collections::{BTreeMap, BTreeSet};

use super::path::{file_name, folder_of, folders_above, resolve};
use super::{Content, Node, TextFile, Tree, parse_yaml};
use crate::diagnostic::{Diagnostic, Position};
use crate::fleet::manner::FLUX_PREFIX;

/// Kustomize and chart folders, and the files elsewhere that they refer to.
#[derive(Default)]
pub struct ToolFolders {
    pub problems: BTreeMap<String, Diagnostic>,
    referred_to: BTreeSet<String>,
}

impl ToolFolders {
    pub fn find(tree: &Tree) -> Self {
        let mut found = Self::default();
        for path in tree.files.keys().chain(tree.unreadable.keys()) {
            let what = match file_name(path).to_lowercase().as_str() {
                "kustomization.yaml" | "kustomization.yml" | "kustomization" => "Kustomize folders",
                "chart.yaml" => "Helm charts",
                _ => continue,
            };
            let problem = Diagnostic::error(format!("{what} are not supported yet"))
                .at(&Position::start_of(path))
                .hint(
                    "commit the rendered objects instead, and list this folder in .stowageignore",
                );
            found.problems.insert(folder_of(path).to_owned(), problem);
            let file = tree.files.get(path).and_then(|bytes| TextFile::decode(path, bytes).ok());
            for document in file.and_then(|file| parse_yaml(&file).ok()).unwrap_or_default() {
                found.note_references(folder_of(path), &document);
            }
        }
        found
    }

    fn note_references(&mut self, folder: &str, node: &Node) {
        match &node.content {
            Content::Text(text) if text.starts_with("../") => {
                self.referred_to.extend(resolve(folder, text).filter(|path| !path.is_empty()));
            }
            Content::List(items) => {
                items.iter().for_each(|item| self.note_references(folder, item))
            }
            Content::Map(fields) => {
                fields.iter().for_each(|(_, field)| self.note_references(folder, field))
            }
            _ => {}
        }
    }

    pub fn claim(&self, path: &str) -> bool {
        self.referred_to.contains(path)
            || folders_above(path).any(|folder| self.problems.contains_key(folder))
    }
}

pub fn ciphertext(document: &Node) -> Option<Diagnostic> {
    let problem = Diagnostic::error("SOPS ciphertext is not supported yet")
        .at(&document.get("sops")?.position);
    Some(problem.hint("create the Secret in the cluster by other means"))
}

pub fn unsupported_document(document: &Node) -> Option<Diagnostic> {
    let group = document.text_at(&["apiVersion"])?.split('/').next()?;
    let kind = document.text_at(&["kind"])?;
    let unsupported = |what: String, node: &Node, hint: &str| {
        Some(
            Diagnostic::error(format!("{what} is not supported yet")).at(&node.position).hint(hint),
        )
    };
    if let Some(problem) = ciphertext(document) {
        return Some(problem);
    }
    let tool = match group {
        "core.oam.dev" => Some("KubeVela"),
        "kustomize.config.k8s.io" => Some("Kustomize"),
        "kustomize.toolkit.fluxcd.io" | "helm.toolkit.fluxcd.io" => Some("Flux"),
        _ => None,
    };
    if let Some(tool) = tool {
        return unsupported(
            format!("{tool}'s `{kind}`"),
            document,
            "remove it, or list the file in .stowageignore",
        );
    }
    // One that is not known may tell Flux not to prune or not to overwrite.
    let marks = ["annotations", "labels"].map(|map| document.find(&["metadata", map]));
    let (key, mark) = marks.into_iter().flatten().flat_map(Node::fields).find(|(key, _)| {
        key.strip_prefix(FLUX_PREFIX).is_some_and(|name| {
            !matches!(
                name,
                "force" | "name" | "namespace" | "prune" | "reconcile" | "ssa" | "substitute"
            )
        })
    })?;
    unsupported(
        format!("Flux's `{key}`"),
        mark,
        "remove it, if Stowage may overwrite and prune this object",
    )
}
