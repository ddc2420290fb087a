//! The separate things that a workload asks for, each of which can be dropped or eased.

use std::fmt;

use serde_json::{Value, json};

use super::pod_spec;
use crate::fleet::{
    CPU, MEMORY, Object, PODS, QUOTA_ANNOTATION, Quantity, REQUIRED, Replicas, Workload, json,
};

#[derive(Debug, PartialEq, Eq)]
pub enum Demand {
    Replicas(u32),
    Request(String, Quantity),
    Selector(String, String),
    NodeAffinity,
    NoToleration,
    PodAffinity,
    AntiAffinity,
    Spread,
    HostPorts,
    Volumes,
    Quota,
}

impl Demand {
    pub fn all_of(workload: &Workload) -> Vec<Self> {
        let shape = &workload.shape;
        let (nodes, pods) = (&shape.node_rules, &shape.pod_rules);
        let replicas = if let Replicas::Count(count @ 2..) = workload.replicas {
            Some(Self::Replicas(count))
        } else {
            None
        };
        let requests = shape
            .requests
            .iter()
            .filter(|(name, _)| *name != PODS)
            .map(|(name, amount)| Self::Request(name.to_owned(), amount));
        let selectors =
            nodes.selector.iter().map(|(key, value)| Self::Selector(key.clone(), value.clone()));
        let rules = [
            (nodes.terms.is_some(), Self::NodeAffinity),
            (!pods.affinity.is_empty(), Self::PodAffinity),
            (!pods.anti_affinity.is_empty(), Self::AntiAffinity),
            (!pods.spread.is_empty(), Self::Spread),
            (!pods.host_ports.is_empty(), Self::HostPorts),
            (!nodes.volumes.is_empty() || workload.first_ordinal.is_some(), Self::Volumes),
            (workload.quota.is_some(), Self::Quota),
            (true, Self::NoToleration),
        ];
        replicas
            .into_iter()
            .chain(requests)
            .chain(selectors)
            .chain(rules.into_iter().filter(|(has, _)| *has).map(|(_, rule)| rule))
            .collect()
    }

    pub fn dropped_from(&self, mut object: Object) -> Object {
        match self {
            Self::Replicas(_) => return with_replicas(object, 1),
            Self::Volumes => _ = json::remove(&mut object.0, &["spec", "volumeClaimTemplates"]),
            Self::Quota => {
                _ = json::remove(
                    &mut object.0,
                    &["spec", "template", "metadata", "annotations", QUOTA_ANNOTATION],
                )
            }
            _ => {}
        }
        let Some(spec) = pod_spec(&mut object) else { return object };
        let path: &[&str] = match self {
            Self::Selector(key, _) => &["nodeSelector", key],
            Self::NodeAffinity => &["affinity", "nodeAffinity", REQUIRED],
            Self::PodAffinity => &["affinity", "podAffinity"],
            Self::AntiAffinity => &["affinity", "podAntiAffinity"],
            Self::Spread => &["topologySpreadConstraints"],
            Self::Volumes => &["volumes"],
            _ => &[],
        };
        json::remove(spec, path);
        match self {
            Self::NoToleration => spec["tolerations"] = json!([{"operator": "Exists"}]),
            Self::HostPorts => {
                containers(spec).for_each(|container| _ = json::remove(container, &["ports"]))
            }
            Self::Request(name, _) => {
                // Zero, since a request that is absent would get its limit or a default.
                containers(spec).for_each(|container| {
                    *json::slot(container, &["resources", "requests", name]) = 0.into()
                });
                json::remove(spec, &["resources"]);
            }
            _ => {}
        }
        object
    }

    /// The least change to this demand alone that makes the workload fit.
    pub fn remedy(&self, object: &Object, fits: &dyn Fn(Object) -> bool) -> Option<String> {
        match self {
            Self::Replicas(count) => {
                largest((*count).into(), |count| fits(with_replicas(object.clone(), count)))
                    .map(|count| format!("lower the replicas to {count}"))
            }
            Self::Request(name, amount) => {
                let step = match name.as_str() {
                    CPU => Quantity::from_thousandths(10),
                    MEMORY => Quantity::from_mebibytes(1),
                    _ => Quantity::from_units(1),
                };
                let times = |steps: u64| Quantity::from_thousandths(steps * step.thousandths());
                let with = |steps| {
                    let mut eased = self.dropped_from(object.clone());
                    let main = pod_spec(&mut eased)
                        .and_then(|spec| spec.get_mut("containers")?.get_mut(0));
                    main.into_iter().for_each(|main| {
                        *json::slot(main, &["resources", "requests", name]) =
                            times(steps).to_string().into()
                    });
                    eased
                };
                largest(amount.thousandths().div_ceil(step.thousandths()), |steps| {
                    fits(with(steps))
                })
                .map(|steps| format!("lower each pod's {name} to {}", times(steps)))
            }
            Self::NoToleration => fits(self.dropped_from(object.clone()))
                .then(|| "tolerate the nodes' taints, or lift them".to_owned()),
            _ => fits(self.dropped_from(object.clone())).then(|| format!("drop {self}")),
        }
    }
}

/// The largest number from 1 to just under `limit` that is accepted, if all below it are.
fn largest(limit: u64, accepts: impl Fn(u64) -> bool) -> Option<u64> {
    let (mut good, mut bad) = (0, limit);
    while bad - good > 1 {
        let middle = good.midpoint(bad);
        if accepts(middle) { good = middle } else { bad = middle }
    }
    (good > 0).then_some(good)
}

fn with_replicas(mut object: Object, count: u64) -> Object {
    let field = if object.kind().kind == "Job" { "parallelism" } else { "replicas" };
    object.set(&["spec", field], count);
    object
}

fn containers(spec: &mut Value) -> impl Iterator<Item = &mut Value> {
    let lists = spec
        .as_object_mut()
        .into_iter()
        .flatten()
        .filter(|(field, _)| ["containers", "initContainers"].contains(&field.as_str()));
    lists.filter_map(|(_, list)| list.as_array_mut()).flatten()
}

impl fmt::Display for Demand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Replicas(count) => write!(f, "{count} replicas"),
            Self::Request(name, amount) => write!(f, "{name} {amount} for each pod"),
            Self::Selector(key, value) => write!(f, "the node selector {key}={value}"),
            Self::NodeAffinity => write!(f, "the required node affinity"),
            Self::NoToleration => write!(f, "keeping off tainted and cordoned nodes"),
            Self::PodAffinity => write!(f, "the pod affinity"),
            Self::AntiAffinity => write!(f, "the pod anti-affinity"),
            Self::Spread => write!(f, "the topology spread"),
            Self::HostPorts => write!(f, "the host ports"),
            Self::Volumes => write!(f, "the volumes"),
            Self::Quota => write!(f, "the replicas per node"),
        }
    }
}
