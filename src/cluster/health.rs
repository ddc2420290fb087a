//! Whether a live object does what it was asked to.
//!
//! Reasons hold no counts and none of the object's own words: they are committed, and must neither
//! change with every pod nor carry a secret.

use crate::fleet::{Object, json};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    Healthy,
    /// May become healthy by itself.
    Waiting(&'static str),
    Failed(&'static str),
}

const NOT_READY: Health = Health::Waiting("not all pods are updated and ready");

pub fn of(object: &Object) -> Health {
    let number = |path: &[&str]| object.at(path).as_i64();
    let status = |field| number(&["status", field]).unwrap_or(0);
    let wanted = number(&["spec", "replicas"]).unwrap_or(1);
    let all = |fields: &[&'static str], count| {
        if fields.iter().all(|field| status(field) == count) { Health::Healthy } else { NOT_READY }
    };
    let kind = object.kind();
    let has_controller = kind.group == "apps" && kind.kind != "ControllerRevision";
    let observed = number(&["status", "observedGeneration"]).or(has_controller.then_some(0));
    if object.metadata("deletionTimestamp").is_some() {
        return Health::Waiting("it is being deleted");
    }
    // Until then the status speaks of the pods of an earlier version.
    if observed.is_some() && observed < number(&["metadata", "generation"]) {
        return if has_controller {
            NOT_READY
        } else {
            Health::Waiting("its controller has not seen the change")
        };
    }
    let phase = json::text(object.at(&["status", "phase"]));
    let replaces_on_delete = object.at(&["spec", "updateStrategy", "type"]) == "OnDelete";
    match kind.pair() {
        ("apps", "Deployment") => match object.condition("Progressing") {
            Some(condition) if condition["reason"] == "ProgressDeadlineExceeded" => {
                Health::Failed("its rollout passed its deadline")
            }
            _ => {
                all(&["replicas", "updatedReplicas", "readyReplicas", "availableReplicas"], wanted)
            }
        },
        ("apps", "StatefulSet") => {
            let held_back =
                number(&["spec", "updateStrategy", "rollingUpdate", "partition"]).unwrap_or(0);
            let is_updated = replaces_on_delete || status("updatedReplicas") >= wanted - held_back;
            if is_updated { all(&["replicas", "readyReplicas"], wanted) } else { NOT_READY }
        }
        ("apps", "DaemonSet") if replaces_on_delete => {
            all(&["numberAvailable"], status("desiredNumberScheduled"))
        }
        ("apps", "DaemonSet") => {
            all(&["updatedNumberScheduled", "numberAvailable"], status("desiredNumberScheduled"))
        }
        ("apps", "ReplicaSet") | ("", "ReplicationController") => {
            all(&["replicas", "readyReplicas"], wanted)
        }
        ("batch", "Job") if object.condition_holds("Failed") => Health::Failed("it failed"),
        ("batch", "Job")
            if object.condition_holds("Complete") || object.condition_holds("Suspended") =>
        {
            Health::Healthy
        }
        ("batch", "Job") => Health::Waiting("it has not finished"),
        ("", "Pod") if phase == "Failed" => Health::Failed("it failed"),
        ("", "Pod") if phase == "Succeeded" || object.condition_holds("Ready") => Health::Healthy,
        ("", "Pod") => Health::Waiting("it is not ready"),
        // A pending claim may be waiting for its first pod, which must not wait for it in turn.
        ("", "PersistentVolumeClaim") if phase == "Lost" => Health::Failed("its volume is lost"),
        _ if kind.is_crd() && !object.condition_holds("Established") => {
            Health::Waiting("it is not established")
        }
        _ if object.condition_holds("Stalled") => Health::Failed("it is stalled"),
        _ if object.condition("Ready").is_some() && !object.condition_holds("Ready") => {
            Health::Waiting("it is not ready")
        }
        _ => Health::Healthy,
    }
}

/// Whether a workload is replacing its pods. Adding or removing some is no rollout.
pub fn is_rolling_out(object: &Object) -> bool {
    let status = |field| object.at(&["status", field]);
    match object.kind().pair() {
        ("apps", "Deployment") => {
            let progress = object.condition("Progressing");
            status("updatedReplicas").as_u64() < status("replicas").as_u64()
                || progress.is_some_and(|condition| condition["reason"] != "NewReplicaSetAvailable")
        }
        ("apps", "StatefulSet") => status("currentRevision") != status("updateRevision"),
        ("apps", "DaemonSet") => {
            status("updatedNumberScheduled").as_u64() < status("currentNumberScheduled").as_u64()
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn deployment(observed: u32, [replicas, updated, ready]: [u32; 3]) -> Health {
        of(&Object(json!({
            "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"generation": 2}, "spec": {"replicas": 2},
            "status": {
                "observedGeneration": observed, "replicas": replicas, "updatedReplicas": updated,
                "readyReplicas": ready, "availableReplicas": ready,
            },
        })))
    }

    #[test]
    fn p26_ready_pods_of_the_old_version_are_not_health() {
        assert_eq!(deployment(2, [2, 2, 2]), Health::Healthy);
        assert_eq!(deployment(1, [2, 2, 2]), NOT_READY, "the status is of generation 1");
        assert_eq!(deployment(2, [3, 1, 2]), NOT_READY, "the new pod is not ready");
        assert_eq!(deployment(2, [3, 2, 2]), NOT_READY, "an old pod is still there");
    }
}
