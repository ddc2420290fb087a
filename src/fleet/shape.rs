//! What a pod asks of a node, and what other pods' rules see of it.

use serde_json::Value;

use super::rules::{Owner, read};
use super::{
    CPU, Labels, MEMORY, NodeRules, PODS, PodRules, Preferences, Quantity, Resources, json,
};

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct PodShape {
    /// Includes one of `pods`, so that a node's pod limit is a resource like any other.
    pub requests: Resources,
    pub namespace: String,
    pub labels: Labels,
    pub node_rules: NodeRules,
    pub pod_rules: PodRules,
    pub preferences: Preferences,
    pub priority: i64,
}

impl PodShape {
    /// `pod` is a pod, or a template that has been through admission.
    pub fn of(pod: &Value, namespace: &str) -> Result<Self, String> {
        let spec = &pod["spec"];
        let labels = read(&pod["metadata"]["labels"], "labels")?.unwrap_or_default();
        let (pod_rules, preferences) = Owner { namespace, labels: &labels }.rules(spec)?;
        Ok(Self {
            requests: pod_requests(pod)?,
            namespace: namespace.to_owned(),
            labels,
            node_rules: NodeRules::from_spec(spec)?,
            pod_rules,
            preferences,
            priority: spec["priority"].as_i64().unwrap_or(0),
        })
    }

    pub fn is_no_tighter_than(&self, old: &Self) -> bool {
        self.node_rules.are_no_tighter_than(&old.node_rules)
            && self.pod_rules.are_no_tighter_than(&old.pod_rules)
    }
}

/// The scheduler's sum: the larger of what runs together and the peak while init containers run.
fn pod_requests(pod: &Value) -> Result<Resources, String> {
    let spec = &pod["spec"];
    let running = |container: &Value, statuses: &str| {
        let mut requests = container_requests(container)?;
        // While a pod is resized in place, it holds the larger of its two sizes.
        for status in json::items(&pod["status"][statuses])
            .iter()
            .filter(|status| status["name"] == container["name"])
        {
            requests.raise_to(&Resources::from_json(&status["allocatedResources"])?);
        }
        Ok::<_, String>(requests)
    };
    let mut sidecars = Resources::default();
    let mut init_peak = Resources::default();
    for container in json::items(&spec["initContainers"]) {
        if container["restartPolicy"] == "Always" {
            sidecars.add(&running(container, "initContainerStatuses")?, 1);
        } else {
            let mut requests = container_requests(container)?;
            requests.add(&sidecars, 1);
            init_peak.raise_to(&requests);
        }
    }
    let mut total = sidecars;
    for container in json::items(&spec["containers"]) {
        total.add(&running(container, "containerStatuses")?, 1);
    }
    total.raise_to(&init_peak);

    // A pod's own request replaces that sum. Its limit does so only where no container names one.
    for bound in ["limits", "requests"] {
        for (name, amount) in spec["resources"][bound].as_object().into_iter().flatten() {
            let is_shared = name == CPU || name == MEMORY;
            if name.starts_with("hugepages-")
                || is_shared && (bound == "requests" || !is_named_by_a_container(spec, name))
            {
                total.set(
                    name,
                    Quantity::from_json(amount).map_err(|why| format!("`{name}` {why}"))?,
                );
            }
        }
    }
    total.add(&Resources::from_json(&spec["overhead"])?, 1);
    total.set(PODS, Quantity::from_units(1));
    Ok(total.in_scheduler_units())
}

fn is_named_by_a_container(spec: &Value, resource: &str) -> bool {
    let mut containers =
        ["initContainers", "containers"].into_iter().flat_map(|list| json::items(&spec[list]));
    containers.any(|container| {
        ["requests", "limits"]
            .iter()
            .any(|bound| !container["resources"][bound][resource].is_null())
    })
}

/// A limit stands in for a request that is not stated.
pub(super) fn container_requests(container: &Value) -> Result<Resources, String> {
    let stated = &container["resources"]["requests"];
    let mut requests = Resources::from_json(stated)?;
    for (name, limit) in Resources::from_json(&container["resources"]["limits"])?.iter() {
        if stated[name].is_null() {
            requests.set(name, limit);
        }
    }
    Ok(requests)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn millicores(spec: Value) -> u64 {
        pod_requests(&json!({"spec": spec})).unwrap().get(CPU).thousandths()
    }

    fn cpu(bound: &str, amount: &str) -> Value {
        json!({bound: {"cpu": amount}})
    }

    #[test]
    fn p43_an_init_container_runs_beside_earlier_sidecars() {
        let spec = json!({
            "containers": [{"resources": cpu("requests", "100m")}],
            "initContainers": [
                {"resources": cpu("requests", "100m"), "restartPolicy": "Always"},
                {"resources": cpu("requests", "200m")},
            ],
        });
        assert_eq!(millicores(spec), 300);
    }

    #[test]
    fn a_limit_stands_in_only_for_an_absent_request() {
        let with = |resources| json!({"containers": [{"resources": resources}]});
        assert_eq!(millicores(with(cpu("limits", "2"))), 2000);
        assert_eq!(millicores(with(json!({"limits": {"cpu": 2}, "requests": {"cpu": 0}}))), 0);
    }

    #[test]
    fn pod_level_resources_replace_the_sum_and_overhead_is_added() {
        let with = |pod, container| json!({"resources": pod, "overhead": {"cpu": "10m"}, "containers": [{"resources": container}]});
        assert_eq!(millicores(with(cpu("requests", "3"), cpu("requests", "1"))), 3010);
        assert_eq!(millicores(with(cpu("limits", "3"), cpu("requests", "1"))), 1010);
        assert_eq!(millicores(with(cpu("limits", "3"), json!({}))), 3010);
    }
}
