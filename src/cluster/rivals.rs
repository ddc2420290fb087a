//! Objects that Flux, Argo CD or KubeVela manages, and how to get these to let go.

use super::{Cluster, ClusterError, ownership};
use crate::fleet::{GroupKind, Object, ObjectKey, json};

const ARGO_INSTANCE: [&str; 2] = ["argocd.argoproj.io/instance", "app.kubernetes.io/instance"];
const VELA_PAUSE: &str = "controller.core.oam.dev/pause";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Tool {
    Kustomization,
    HelmRelease,
    Argo,
    Vela,
}

/// The owner that an object names.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Claim {
    tool: Tool,
    /// Argo CD leaves out its own.
    namespace: Option<String>,
    name: String,
}

/// An owner that exists.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rival {
    tool: Tool,
    key: ObjectKey,
    pub is_suspended: bool,
}

impl Claim {
    pub fn on(live: &Object) -> Option<Self> {
        let by_labels = |tool, prefix: &str| {
            let [name, namespace] = ["name", "namespace"]
                .map(|it| live.label(&format!("{prefix}/{it}")).map(str::to_owned));
            Some(Self { tool, name: name?, namespace: Some(namespace?) })
        };
        // Charts set the second label too, so a label counts only where Argo CD has written.
        let by_argo = || {
            let tracked = live
                .annotation("argocd.argoproj.io/tracking-id")
                .and_then(|id| id.split(':').next());
            let labelled = ARGO_INSTANCE.iter().find_map(|it| live.label(it));
            let instance = tracked
                .or(labelled
                    .filter(|_| ownership::managers(live).any(|it| it.starts_with("argocd"))))?;
            let (namespace, name) = instance
                .split_once('_')
                .map_or((None, instance), |(space, name)| (Some(space.to_owned()), name));
            Some(Self { tool: Tool::Argo, namespace, name: name.to_owned() })
        };
        by_labels(Tool::HelmRelease, "helm.toolkit.fluxcd.io")
            .or_else(|| by_labels(Tool::Vela, "app.oam.dev"))
            .or_else(|| by_labels(Tool::Kustomization, "kustomize.toolkit.fluxcd.io"))
            .or_else(by_argo)
    }
}

impl Cluster {
    /// `None` if the owner is gone, or the whole tool is.
    pub async fn rival(
        &self,
        Claim { tool, namespace, name }: &Claim,
    ) -> Result<Option<Rival>, ClusterError> {
        let kind = match tool {
            Tool::Kustomization => GroupKind::new("kustomize.toolkit.fluxcd.io", "Kustomization"),
            Tool::HelmRelease => GroupKind::new("helm.toolkit.fluxcd.io", "HelmRelease"),
            Tool::Argo => GroupKind::new("argoproj.io", "Application"),
            Tool::Vela => GroupKind::new("core.oam.dev", "Application"),
        };
        let found = match self.own().namesakes(&kind, namespace.as_deref(), name).await {
            Err(ClusterError::NotServed { .. }) => Vec::new(),
            found => found?,
        };
        let rivals = found.iter().map(|owner| Rival {
            tool: *tool,
            key: owner.key(),
            is_suspended: is_suspended(*tool, owner),
        });
        Ok(rivals.min_by_key(|rival| rival.is_suspended))
    }
}

fn is_suspended(tool: Tool, owner: &Object) -> bool {
    match tool {
        Tool::Kustomization | Tool::HelmRelease => owner.at(&["spec", "suspend"]) == true,
        Tool::Vela => owner.label(VELA_PAUSE) == Some("true"),
        Tool::Argo => {
            let automated = owner.at(&["spec", "syncPolicy", "automated"]);
            let is_syncing = !owner.0["operation"].is_null()
                || matches!(
                    json::text(owner.at(&["status", "operationState", "phase"])),
                    "Running" | "Terminating"
                );
            owner.annotation("argocd.argoproj.io/skip-reconcile") == Some("true")
                || !is_syncing && (automated.is_null() || automated["enabled"] == false)
        }
    }
}

impl Rival {
    pub fn how_to_suspend(&self) -> String {
        match self.tool {
            Tool::Kustomization | Tool::HelmRelease => self.patch(r#"{"spec":{"suspend":true}}"#),
            Tool::Argo => self.patch(r#"{"spec":{"syncPolicy":{"automated":null}}}"#),
            Tool::Vela => self.kubectl("label", &format!(" --overwrite {VELA_PAUSE}=true")),
        }
    }

    /// Commands that delete the owner, and leave all that it has made.
    pub fn how_to_remove(&self) -> String {
        let delete = self.kubectl("delete", "");
        let steps = match self.tool {
            // Flux neither prunes nor uninstalls what is deleted while it is suspended.
            Tool::Kustomization => vec![self.patch(r#"{"spec":{"suspend":true,"prune":false}}"#), delete],
            Tool::HelmRelease => vec![self.how_to_suspend(), delete],
            Tool::Argo => vec![self.patch(r#"{"metadata":{"finalizers":null}}"#), delete],
            // While it is paused, KubeVela does not finish a deletion.
            Tool::Vela => vec![
                self.kubectl("patch", r#" --type=json -p '[{"op":"add","path":"/metadata/finalizers/-","value":"app.oam.dev/orphan-resource"}]'"#),
                delete + " --wait=false",
                self.kubectl("label", &format!(" {VELA_PAUSE}-")),
            ],
        };
        steps.join(" && ")
    }

    fn patch(&self, patch: &str) -> String {
        self.kubectl("patch", &format!(" --type=merge -p '{patch}'"))
    }

    /// The names are those of an object that exists, so a shell takes them as they are.
    fn kubectl(&self, verb: &str, rest: &str) -> String {
        let ObjectKey { kind, namespace, name } = &self.key;
        let namespace = namespace.as_deref().unwrap_or_default();
        format!(
            "kubectl -n {namespace} {verb} {}.{} {name}{rest}",
            kind.kind.to_lowercase(),
            kind.group
        )
    }
}

impl std::fmt::Display for Rival {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let tool = match self.tool {
            Tool::Kustomization | Tool::HelmRelease => "Flux",
            Tool::Argo => "Argo CD",
            Tool::Vela => "KubeVela",
        };
        write!(f, "{tool}'s {}", self.key)
    }
}
