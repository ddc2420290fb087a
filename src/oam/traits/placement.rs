//! NebulOuS's `nodePlacement` and `geoLocation`. Both narrow whatever node affinity there is.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::affinity::Requirement;
use super::pod_template;
use crate::fleet::{NodeName, Object, QUOTA_ANNOTATION, json, node_name_term, require_nodes};
use crate::oam::Tier;
use crate::oam::component::Context;
use crate::repo::Located;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct NodePlacement {
    edge_workers: Option<Workers>,
    cloud_workers: Option<Workers>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Workers {
    count: Option<Located<u32>>,
    #[serde(default)]
    node_selector: Vec<Share>,
}

#[derive(Deserialize)]
struct Share {
    name: String,
    value: u16,
}

pub fn node_placement(context: &mut Context, workload: Option<&mut Object>) -> Option<()> {
    let placement: NodePlacement = context.decode()?;
    let Workers { count, node_selector } = if context.tier? == Tier::Edge {
        placement.edge_workers?
    } else {
        placement.cloud_workers?
    };
    let mut shares: BTreeMap<NodeName, u32> = BTreeMap::new();
    node_selector.iter().filter(|share| share.value > 0).for_each(|share| {
        *shares.entry(NodeName::new(&share.name)).or_default() += u32::from(share.value)
    });
    let total = (!node_selector.is_empty())
        .then(|| shares.values().fold(0, |sum: u32, pods| sum.saturating_add(*pods)));
    if let Some((count, total)) =
        count.as_ref().zip(total).filter(|(count, total)| count.value != *total)
    {
        let message =
            format!("`count` is {}, but the nodes below it get {total} replicas", count.value);
        context.error(
            &count.position,
            message,
            "make the values add up to the count, or leave `count` out",
        );
    }
    let workload = workload?;
    if let Some(replicas) = total.or(count.map(|count| count.value)) {
        workload.set(&["spec", "replicas"], replicas);
    }
    let template = pod_template(context, Some(workload)).filter(|_| !shares.is_empty())?;
    let quota: Vec<String> = shares.iter().map(|(node, pods)| format!("{node}={pods}")).collect();
    *json::slot(template, &["metadata", "annotations", QUOTA_ANNOTATION]) = quota.join(",").into();
    require_nodes(
        json::slot(template, &["spec"]),
        &shares.keys().map(node_name_term).collect::<Vec<_>>(),
    );
    Some(())
}

#[derive(Deserialize)]
struct GeoLocation {
    affinity: Affinity,
}

#[derive(Deserialize)]
struct Affinity {
    required: Vec<Region>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Region {
    label_selector: Vec<Requirement>,
}

/// Every entry must hold. Reading them as alternatives could put data where it must not be.
pub fn geo_location(context: &mut Context, workload: Option<&mut Object>) -> Option<()> {
    let location: GeoLocation = context.decode()?;
    let rules: Vec<Value> = location
        .affinity
        .required
        .iter()
        .flat_map(|region| &region.label_selector)
        .map(|rule| json!(rule))
        .collect();
    let template = pod_template(context, workload).filter(|_| !rules.is_empty())?;
    let mut term = json!({"matchExpressions": rules});
    json::drop_nulls(&mut term);
    require_nodes(json::slot(template, &["spec"]), &[term]);
    Some(())
}
