//! Objects that keep pods running, read the same way from Git and from the cluster.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use serde_json::Value;

use super::pod::{has_finished, is_marked_to_stay};
use super::shape::container_requests;
use super::{
    Admission, GroupKind, NodeName, Object, ObjectKey, PodShape, Resources, STRICT_TAINTS,
    Toleration, UNPINNED_LABEL, UNPINNED_NAMESPACES, json,
};

/// On a pod template, such as `a=2,b=1`: the most replicas that each node takes. Others take none.
pub const QUOTA_ANNOTATION: &str = "stowage.dev/replicas-per-node";
/// What Kubernetes is built for in a whole cluster.
pub const MOST_PODS: u32 = 150_000;
/// The DaemonSet controller adds a toleration for each of these to its pods.
const DAEMON_TOLERATIONS: [(&str, &str); 6] = [
    ("not-ready", "NoExecute"),
    ("unreachable", "NoExecute"),
    ("disk-pressure", "NoSchedule"),
    ("memory-pressure", "NoSchedule"),
    ("pid-pressure", "NoSchedule"),
    ("unschedulable", "NoSchedule"),
];

#[derive(Clone, Debug, PartialEq)]
pub struct Workload {
    pub replicas: Replicas,
    pub shape: Arc<PodShape>,
    /// The requests of the first container, which is the one that models size.
    pub main_requests: Resources,
    pub main_limits: Resources,
    /// The number of a StatefulSet's first pod.
    pub first_ordinal: Option<u32>,
    /// The shapes of those of its pods whose claims exist.
    ordinal_shapes: BTreeMap<u32, Arc<PodShape>>,
    pub quota: Option<BTreeMap<NodeName, u32>>,
    /// Whether a pin does no harm to its pods.
    pub may_pin: bool,
    /// Whether one of its pods may be replaced by one on another node.
    pub may_move: bool,
    /// Whether an evicted pod is replaced, and loses nothing.
    pub is_stateless: bool,
    /// For a Deployment that starts new pods before it stops old ones.
    max_unavailable: Option<Allowance>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Allowance {
    Pods(u32),
    Percent(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Replicas {
    Count(u32),
    /// The object leaves its count to whoever scales it; a new one starts with one pod.
    Unstated,
    /// A Job or a bare pod that has run to its end, and needs no room again.
    Finished,
    OnEveryNode,
}

impl Workload {
    /// `None` for an object that keeps no pods running.
    pub fn from_object(object: &Object, admission: &Admission) -> Result<Option<Self>, String> {
        let Some(replicas) = replicas(object)? else { return Ok(None) };
        let (kind, namespace) = (object.kind(), object.metadata("namespace").unwrap_or("default"));
        let template =
            admission.admit(object.at(pod_template_path(&kind).unwrap_or_default()), namespace);
        let mut shape = PodShape::of(&template, namespace)?;
        if replicas == Replicas::OnEveryNode {
            let on_host_network = (template["spec"]["hostNetwork"] == true)
                .then_some(("network-unavailable", "NoSchedule"));
            shape.node_rules.tolerations.extend(
                DAEMON_TOLERATIONS.into_iter().chain(on_host_network).map(|(key, effect)| {
                    Toleration {
                        effect: effect.to_owned(),
                        ..Toleration::of(&format!("node.kubernetes.io/{key}"))
                    }
                }),
            );
            let tolerations = &mut shape.node_rules.tolerations;
            let of_all = tolerations.iter().filter(|it| it.key.is_empty());
            let strict = of_all.flat_map(|it| {
                STRICT_TAINTS.map(|key| Toleration { key: key.to_owned(), ..it.clone() })
            });
            tolerations.extend(strict.collect::<Vec<_>>());
        }
        let volumes = json::items(&template["spec"]["volumes"]);
        let mut has_open_claim = false;
        for volume in volumes.iter().filter(|volume| {
            !volume["persistentVolumeClaim"].is_null() || !volume["ephemeral"].is_null()
        }) {
            let name = json::text(&volume["persistentVolumeClaim"]["claimName"]);
            let reach = admission.reach(
                namespace,
                name,
                &volume["ephemeral"]["volumeClaimTemplate"]["spec"],
            )?;
            shape.node_rules.volumes.extend(reach.terms);
            has_open_claim |= reach.is_open;
        }

        let first_ordinal = (kind.kind == "StatefulSet")
            .then(|| whole_number(object, &["spec", "ordinals", "start"]))
            .transpose()?
            .map(Option::unwrap_or_default);
        let claims = json::items(object.at(&["spec", "volumeClaimTemplates"]));
        let mut with_claims = |ordinal: Option<u32>| {
            let mut shape = shape.clone();
            for claim in claims {
                let reach = admission.reach(
                    namespace,
                    &claim_name(claim, object, ordinal),
                    &claim["spec"],
                )?;
                shape.node_rules.volumes.extend(reach.terms);
                has_open_claim |= reach.is_open;
            }
            Ok::<_, String>(Arc::new(shape))
        };
        let count = if let Replicas::Count(count) = replicas { count } else { 1000 };
        let existing = ordinals(first_ordinal, count).filter(|ordinal| {
            claims.iter().any(|claim| {
                admission.has_claim(namespace, &claim_name(claim, object, Some(*ordinal)))
            })
        });
        let ordinal_shapes = existing
            .map(|ordinal| Ok((ordinal, with_claims(Some(ordinal))?)))
            .collect::<Result<_, String>>()?;
        let shape = with_claims(None)?;

        // A pin hides the other domains, so the scheduler would never count enough of them.
        let counts_domains = shape.pod_rules.spread.iter().any(|spread| spread.min_domains > 1);
        // Deleting a Job's pod, as is done when a pin turns out wrong, counts as its failure.
        let is_replaced =
            matches!(kind.pair(), ("apps", "Deployment" | "StatefulSet" | "ReplicaSet"));
        let is_left_out = UNPINNED_NAMESPACES.contains(&namespace)
            || template["metadata"]["labels"][UNPINNED_LABEL.0] == UNPINNED_LABEL.1;
        let may_pin = is_replaced
            && !is_left_out
            && !counts_domains
            && !has_open_claim
            && shape.node_rules.node_name.is_none();
        let is_stateless = matches!(kind.pair(), ("apps", "Deployment" | "ReplicaSet"))
            && !volumes.iter().any(holds_data)
            && !is_marked_to_stay(&template)
            && !is_marked_to_stay(&object.0);
        Ok(Some(Self {
            replicas,
            main_requests: container_requests(&template["spec"]["containers"][0])?,
            main_limits: Resources::from_json(
                &template["spec"]["containers"][0]["resources"]["limits"],
            )?,
            first_ordinal,
            ordinal_shapes,
            quota: template["metadata"]["annotations"][QUOTA_ANNOTATION]
                .as_str()
                .map(quota)
                .transpose()?,
            may_move: may_pin && can_surge(object) && is_stateless,
            is_stateless,
            max_unavailable: can_surge(object).then(|| max_unavailable(object)),
            may_pin,
            shape,
        }))
    }

    /// What one pod tells of its workload, for snapshots of nodes and pods alone.
    pub(super) fn implied_by(pod: &Object, shape: &PodShape) -> Result<Self, String> {
        let mut shape = shape.clone();
        // Admission adds these to every pod; its template does not have them.
        shape
            .node_rules
            .tolerations
            .retain(|toleration| !toleration.key.starts_with("node.kubernetes.io/"));
        Ok(Self {
            replicas: Replicas::Count(0),
            shape: Arc::new(shape),
            main_requests: container_requests(&pod.at(&["spec", "containers"])[0])?,
            main_limits: Resources::from_json(
                &pod.at(&["spec", "containers"])[0]["resources"]["limits"],
            )?,
            first_ordinal: None,
            ordinal_shapes: BTreeMap::new(),
            quota: None,
            may_pin: false,
            may_move: false,
            is_stateless: false,
            max_unavailable: None,
        })
    }

    /// The numbers of so many pods. Only those of a StatefulSet have any.
    pub fn ordinals(&self, pods: u32) -> Range<u32> {
        ordinals(self.first_ordinal, pods)
    }

    /// How many of so many pods a rolling update may do without. `None` if it stops them first anyway.
    pub fn unavailable(&self, pods: u32) -> Option<u32> {
        self.max_unavailable.map(|allowance| match allowance {
            Allowance::Pods(count) => count,
            Allowance::Percent(percent) => pods.saturating_mul(percent) / 100,
        })
    }

    pub fn shape_of(&self, ordinal: Option<u32>) -> &Arc<PodShape> {
        ordinal.and_then(|ordinal| self.ordinal_shapes.get(&ordinal)).unwrap_or(&self.shape)
    }

    /// Whether every node that suits the pods of `old` certainly suits these, room aside.
    pub fn is_no_tighter_than(&self, old: &Self) -> bool {
        self.shape.is_no_tighter_than(&old.shape)
            && (self.quota.is_none() || self.quota == old.quota)
    }
}

fn ordinals(first: Option<u32>, pods: u32) -> Range<u32> {
    first.map_or(0..0, |first| first..first.saturating_add(pods))
}

fn replicas(object: &Object) -> Result<Option<Replicas>, String> {
    let count = |field| match whole_number(object, &["spec", field])? {
        Some(count) if count > MOST_PODS => Err(format!("`{field}` is over {MOST_PODS}")),
        count => Ok(count),
    };
    Ok(Some(match object.kind().pair() {
        ("apps", "Deployment" | "StatefulSet" | "ReplicaSet") | ("", "ReplicationController") => {
            count("replicas")?.map_or(Replicas::Unstated, Replicas::Count)
        }
        ("apps", "DaemonSet") => Replicas::OnEveryNode,
        ("batch", "Job")
            if object.condition_holds("Complete") || object.condition_holds("Failed") =>
        {
            Replicas::Finished
        }
        ("batch", "Job") if object.at(&["spec", "suspend"]) == true => Replicas::Count(0),
        ("batch", "Job") => {
            let parallelism = count("parallelism")?.unwrap_or(1);
            Replicas::Count(
                parallelism
                    .min(whole_number(object, &["spec", "completions"])?.unwrap_or(parallelism)),
            )
        }
        ("", "Pod") if has_finished(object) => Replicas::Finished,
        ("", "Pod") => Replicas::Count(1),
        _ => return Ok(None),
    }))
}

fn whole_number(object: &Object, path: &[&str]) -> Result<Option<u32>, String> {
    let stated = object.at(path);
    match stated.as_u64().and_then(|number| u32::try_from(number).ok()) {
        None if !stated.is_null() => {
            Err(format!("`{}` must be a whole number, 0 or more", path.join(".")))
        }
        number => Ok(number),
    }
}

fn claim_name(template: &Value, set: &Object, ordinal: Option<u32>) -> String {
    ordinal.map_or(String::new(), |ordinal| {
        format!("{}-{}-{ordinal}", json::text(&template["metadata"]["name"]), set.name())
    })
}

fn quota(text: &str) -> Result<BTreeMap<NodeName, u32>, String> {
    let entry = |entry: &str| {
        let (node, pods) = entry.split_once('=')?;
        Some((NodeName::new(node.trim()), pods.trim().parse().ok()?))
    };
    text.split(',')
        .map(entry)
        .collect::<Option<_>>()
        .ok_or(format!("`{QUOTA_ANNOTATION}` must be written like `a=2,b=1`"))
}

/// A Deployment that forbids a surge may not be able to run one pod more.
fn can_surge(object: &Object) -> bool {
    let strategy = object.at(&["spec", "strategy"]);
    let surge = &strategy["rollingUpdate"]["maxSurge"];
    object.kind().kind == "Deployment"
        && strategy["type"] != "Recreate"
        && *surge != 0
        && *surge != "0%"
        && *surge != "0"
}

fn max_unavailable(deployment: &Object) -> Allowance {
    let stated = deployment.at(&["spec", "strategy", "rollingUpdate", "maxUnavailable"]);
    let percent = stated.as_str().and_then(|text| text.strip_suffix('%')?.parse().ok());
    let pods = stated.as_u64().and_then(|pods| pods.try_into().ok());
    pods.map_or(Allowance::Percent(percent.unwrap_or(25)), Allowance::Pods)
}

fn holds_data(volume: &Value) -> bool {
    ["persistentVolumeClaim", "ephemeral", "emptyDir", "hostPath"]
        .iter()
        .any(|source| volume.get(source).is_some())
}

/// Where objects of a built-in kind keep their pod template. A pod is its own template.
pub fn pod_template_path(kind: &GroupKind) -> Option<&'static [&'static str]> {
    match kind.pair() {
        ("apps", "Deployment" | "StatefulSet" | "ReplicaSet" | "DaemonSet")
        | ("batch", "Job")
        | ("", "ReplicationController") => Some(&["spec", "template"]),
        ("batch", "CronJob") => Some(&["spec", "jobTemplate", "spec", "template"]),
        ("", "Pod") => Some(&[]),
        _ => None,
    }
}

/// The workload whose count `object` controls, if it is an autoscaler.
pub fn autoscaled_workload(object: &Object) -> Option<ObjectKey> {
    let kind = object.kind();
    if !matches!(
        kind.pair(),
        ("autoscaling", "HorizontalPodAutoscaler") | ("keda.sh", "ScaledObject")
    ) {
        return None;
    }
    let target = object.at(&["spec", "scaleTargetRef"]);
    let kind = GroupKind::from_api_version(
        target["apiVersion"].as_str().unwrap_or("apps/v1"),
        target["kind"].as_str().unwrap_or("Deployment"),
    );
    Some(object.key().sibling(kind, json::text(&target["name"])))
}
