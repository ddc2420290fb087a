//! Files that are meant for another tool. Applying them raw would do harm, so they are named and held.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::path::{file_name, folder_of, folders_above};
use super::{Node, Tree};
use crate::diagnostic::{Diagnostic, Position};
use crate::fleet::manner::FLUX_PREFIX;

/// How each value begins that SOPS has encrypted.
pub const CIPHERTEXT: &str = "ENC[AES256_GCM,";

/// By folder.
pub struct Charts {
    pub problems: BTreeMap<String, Diagnostic>,
}

impl Charts {
    pub fn find(tree: &Tree) -> Self {
        let files = tree.files.keys().chain(tree.unreadable.keys());
        let problem = |path: &Arc<str>| {
            let problem = Diagnostic::error("Helm charts are not supported yet")
                .at(&Position::start_of(path));
            (
                folder_of(path).to_owned(),
                problem.hint(
                    "commit the rendered objects instead, and list this folder in .stowageignore",
                ),
            )
        };
        Self {
            problems: files
                .filter(|path| file_name(path).eq_ignore_ascii_case("Chart.yaml"))
                .map(problem)
                .collect(),
        }
    }

    pub fn claim(&self, path: &str) -> bool {
        folders_above(path).any(|folder| self.problems.contains_key(folder))
    }
}

/// In any other kind, its values would show in diffs and on the status branch.
pub fn ciphertext(document: &Node) -> Option<Diagnostic> {
    let sops = document.get("sops").filter(|_| document.text_at(&["kind"]) != Some("Secret"))?;
    let problem =
        Diagnostic::error("SOPS ciphertext can stand only in a Secret").at(&sops.position);
    Some(problem.hint("move the values into one, and refer to that"))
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
    if group == "kustomize.config.k8s.io" {
        let problem = Diagnostic::error("a kustomization is only built with its folder")
            .at(&document.position);
        return Some(problem.hint("call the file kustomization.yaml, and name the folder instead"));
    }
    let tool = match group {
        "core.oam.dev" => Some("KubeVela"),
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
