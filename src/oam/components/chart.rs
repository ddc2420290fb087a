//! `helmchart`: orders a release. Its own object is the ConfigMap in which KubeVela notes the chart.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::helm::{Order, Reference, Source, ValuesFrom, ValuesKind};
use crate::oam::component::Context;
use crate::repo::{Manifest, folder_of};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
#[expect(dead_code, reason = "health is judged by each object's own status")]
struct Properties {
    chart: Chart,
    #[serde(default)]
    release: Release,
    #[serde(default)]
    values: serde_json::Map<String, Value>,
    #[serde(default)]
    values_from: Vec<Values>,
    health_status: Option<IgnoredAny>,
    #[serde(default)]
    options: Options,
}

#[derive(Deserialize)]
struct Chart {
    source: String,
    #[serde(rename = "repoURL")]
    repo_url: Option<String>,
    version: Option<String>,
    auth: Option<Auth>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Auth {
    secret_ref: Option<Reference>,
}

#[derive(Default, Deserialize)]
struct Release {
    name: Option<String>,
    namespace: Option<String>,
}

#[derive(Deserialize)]
struct Values {
    kind: ValuesKind,
    name: String,
    namespace: Option<String>,
    key: Option<String>,
    #[serde(default)]
    optional: bool,
}

/// Those that are ignored are about Helm's own history and waiting.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Options {
    #[serde(rename = "includeCRDs")]
    include_crds: Option<bool>,
    skip_hooks: bool,
    create_namespace: Option<bool>,
    wait: bool,
    skip_tests: IgnoredAny,
    timeout: IgnoredAny,
    max_history: IgnoredAny,
    atomic: IgnoredAny,
    force: IgnoredAny,
    recreate_pods: IgnoredAny,
    cleanup_on_fail: IgnoredAny,
    cache: IgnoredAny,
}

pub fn render(context: &mut Context) -> Option<Manifest> {
    let Properties { chart, release, values, values_from, options, .. } = context.decode()?;
    let position = context.properties.position_of(&["chart"]);
    let name = release.name.unwrap_or_else(|| context.component.to_owned());
    let namespace = (context.destination.namespace.clone().or(release.namespace))
        .unwrap_or_else(|| context.namespace.to_owned());
    let source = match (&chart.repo_url, chart.source.starts_with('.')) {
        (None, true) => {
            Ok(Source::Watched(format!("{}/{}", folder_of(&position.file), chart.source)))
        }
        (Some(url), _) if !chart.source.contains("://") => {
            Source::remote(url, &chart.source, chart.version.as_deref())
        }
        _ => Source::at(&chart.source, chart.version.as_deref()),
    };
    let source = source.map_err(|problem| context.problems.push(problem.at(position))).ok()?;
    let values_from = values_from.into_iter().map(|it| ValuesFrom {
        kind: it.kind,
        name: it.name,
        namespace: it.namespace.unwrap_or_else(|| context.home.to_owned()),
        key: it.key,
        target_path: None,
        is_optional: it.optional,
    });
    let login = chart.auth.and_then(|it| it.secret_ref);
    *context.order = Some(Order {
        login: login.map(|it| (it.namespace.unwrap_or_else(|| namespace.clone()), it.name)),
        values: values.into(),
        values_from: values_from.collect(),
        includes_crds: options.include_crds != Some(false),
        creates_namespace: options.create_namespace != Some(false),
        runs_hooks: [!options.skip_hooks; 2],
        waits: options.wait,
        ..Order::new(&name, &namespace, source, position)
    });
    Some(context.manifest(json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": format!("{name}-helm-release"), "namespace": namespace, "annotations": {"helm.oam.dev/chart": chart.source}},
        "data": {
            "chartSource": chart.source,
            "chartVersion": chart.version,
            "releaseName": name,
            "releaseNamespace": namespace,
            "repoURL": chart.repo_url,
        },
    })))
}
