//! Repositories with one measured application, `shop`, whose component is `api`.

use serde_json::Value;

use super::fleet::{node, repo};
use super::{Repo, Run, app};

pub const API: &str = "{name: api, type: webservice, properties: {image: a, cpu: 1, memory: 1Gi}}";
/// One replica for each 100 of load.
pub const KEEP_UP: &str = "param load; var api.replicas integer >= 1, <= 40;
keep_up: 100 * api.replicas >= load; minimize pods: api.replicas;";
pub const LOAD: &str = "{name: load, sensor: prometheus load}";

/// Each metric and each SLO has a line of its own. The first metric is on line 7.
pub fn metric_model(metrics: &[&str], slos: &[&str]) -> String {
    let items =
        |items: &[&str]| items.iter().map(|item| format!("        - {item}\n")).collect::<String>();
    format!(
        "apiVersion: nebulous/v1\nkind: MetricModel\nspec:\n  components:\n    - name: api\n      metrics:\n{}      requirements:\n{}",
        items(metrics),
        items(slos)
    )
}

pub fn write(repo: &Repo, model: &str, metrics: &[&str], slos: &[&str]) {
    repo.write("app.yaml", app("shop", &[API]));
    repo.write("size.ampl", model);
    repo.write("metrics.yaml", metric_model(metrics, slos));
}

/// With a snapshot of one node that has room for 64 pods.
pub fn measured(model: &str, metrics: &[&str], slos: &[&str]) -> Repo {
    let repo = repo(&[], &[vec![node("a", 64, "1")]]);
    write(&repo, model, metrics, slos);
    repo
}

/// Each of `values` is `NAME=VALUE`.
pub fn plan(repo: &Repo, values: &[&str]) -> Run {
    let flags = values.iter().flat_map(|value| ["--metric", value]);
    repo.stowage(&["plan", "-o", "json"].into_iter().chain(flags).collect::<Vec<_>>())
}

pub fn shop(run: Run) -> Value {
    run.ok().json()["applications"][0].take()
}
