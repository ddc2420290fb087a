//! `labels` and `annotations`: a map for the workload and its pods, where null deletes.

use std::collections::BTreeMap;

use super::template_path;
use crate::fleet::{Object, json};
use crate::oam::component::Context;

pub fn labels(context: &mut Context, workload: Option<&mut Object>) -> Option<()> {
    merge("labels", context, workload)
}

pub fn annotations(context: &mut Context, workload: Option<&mut Object>) -> Option<()> {
    merge("annotations", context, workload)
}

fn merge(map: &str, context: &mut Context, workload: Option<&mut Object>) -> Option<()> {
    let changes: BTreeMap<String, Option<String>> = context.decode()?;
    let workload = workload?;
    for holder in [&[], template_path(workload)] {
        let Some(holder) = json::existing(&mut workload.0, holder) else { continue };
        for (key, value) in &changes {
            match value {
                Some(value) => *json::slot(holder, &["metadata", map, key]) = value.as_str().into(),
                None => _ = json::remove(holder, &["metadata", map, key]),
            }
        }
    }
    Some(())
}
