//! CPU in cores and memory in mebibytes, for each pod, from the Kubernetes metrics API.

use super::Sampled;
use super::site::Scope;
use crate::cluster::Cluster;
use crate::fleet::{CPU, MEMORY, Moment, Object, Quantity, json};
use crate::metric::{Batch, Labels, Resource};

/// The metrics server renews its values each minute at the least.
const STALE: std::time::Duration = std::time::Duration::from_mins(3);

pub async fn sample(cluster: &Cluster, resource: Resource, scope: Scope<'_>) -> Sampled {
    let mut samples = Vec::new();
    for namespace in scope.namespaces() {
        let listed =
            cluster.pod_usage(namespace).await.map_err(|error| match error.has_code(404) {
                true => "this cluster has no metrics API",
                false => "the metrics API gives no answer",
            })?;
        let own = listed.iter().filter(|pod| scope.has_pod(pod.name()));
        samples.extend(own.filter_map(|pod| {
            Some((scope.site.locate_pod(pod.name(), &Labels::default()), used(pod, resource)?))
        }));
    }
    let is_partial = samples.is_empty() || samples.len() < scope.pods().count();
    Ok(Batch {
        samples,
        flaw: is_partial.then(|| "the metrics API has no recent value for a pod".to_owned()),
    })
}

fn used(pod: &Object, resource: Resource) -> Option<f64> {
    let time: jiff::Timestamp = json::text(&pod.0["timestamp"]).parse().ok()?;
    (Moment::now().since(Moment::from_millis(time.as_millisecond())) <= STALE).then_some(())?;
    let amounts = json::items(&pod.0["containers"]).iter().map(|container| match resource {
        Resource::Cpu => Quantity::from_json(&container["usage"][CPU]).ok().map(Quantity::units),
        Resource::Memory => {
            Quantity::from_json(&container["usage"][MEMORY]).ok().map(Quantity::mebibytes)
        }
    });
    amounts.sum()
}
