//! `nocalhost`: a Service, and the annotation from which that tool sets up a container for development.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use crate::fleet::{Object, json};
use crate::oam::component::{COMPONENT_LABEL, Context};
use crate::repo::Located;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
#[expect(dead_code, reason = "these are passed on as they are written")]
struct Properties {
    port: u16,
    image: Located<String>,
    service_type: Option<String>,
    git_url: Option<String>,
    shell: Option<String>,
    work_dir: Option<String>,
    storage_class: Option<String>,
    hot_reload: Option<bool>,
    port_forward: Option<Vec<String>>,
    command: Option<IgnoredAny>,
    debug: Option<IgnoredAny>,
    sync: Option<IgnoredAny>,
    env: Option<IgnoredAny>,
    persistent_volume_dirs: Option<IgnoredAny>,
    resources: Option<IgnoredAny>,
}

pub fn apply(context: &mut Context, workload: Option<&mut Object>) -> Option<()> {
    let Properties { port, image, service_type, .. } = context.decode()?;
    if ["go", "java", "node", "python", "ruby"].contains(&image.as_str()) {
        let message =
            format!("`{}` is KubeVela's short name for an image of Nocalhost", image.value);
        context.error(&image.position, message, "write the image's full name");
    }
    let mut settings = json!({
        "shell": "bash",
        "workDir": "/home/nocalhost-dev",
        "hotReload": true,
        "portForward": [format!("{port}:{port}")],
        "command": {"run": ["sh", "run.sh"], "debug": ["sh", "debug.sh"]},
        "sync": {"type": "send", "filePattern": ["./"], "ignoreFilePattern": [".git", ".vscode", ".idea", ".gradle", "build"]},
        "resources": {"limits": {"memory": "2Gi", "cpu": "2"}, "requests": {"memory": "512Mi", "cpu": "0.5"}},
    });
    super::overlay(&mut settings, context.properties.without(&["port", "serviceType"]).to_json());
    let name = context.component;
    let all = json!({
        "name": name,
        "serviceType": service_type.as_deref().unwrap_or("deployment"),
        "containers": [{"name": name, "dev": settings}],
    });
    let annotations = json!({
        "dev.nocalhost": all.to_string(),
        "dev.nocalhost/application-name": context.application,
        "dev.nocalhost/application-namespace": context.namespace,
    });
    super::overlay(json::slot(&mut workload?.0, &["metadata", "annotations"]), annotations);
    let spec = json!({"type": "ClusterIP", "selector": {COMPONENT_LABEL: name}, "ports": [{"port": port, "targetPort": port}]});
    context.emit("nocalhostService", json!({"apiVersion": "v1", "kind": "Service", "spec": spec}));
    Some(())
}
