//! Files that are meant for another tool. Applying them raw would do harm, so they are named and held.

use super::Node;
use crate::diagnostic::Diagnostic;
use crate::fleet::manner::FLUX_PREFIX;

/// How each value begins that SOPS has encrypted.
pub const CIPHERTEXT: &str = "ENC[AES256_GCM,";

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
    if group == "core.oam.dev" && ["ComponentDefinition", "TraitDefinition"].contains(&kind) {
        let problem =
            Diagnostic::error("a definition in CUE is not supported").at(&document.position);
        return Some(problem.hint("write it in Nickel, as definitions/NAME.ncl"));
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
