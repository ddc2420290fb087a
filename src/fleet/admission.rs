//! What the API server adds to a pod on its way in, and where its volumes let it run.

use std::collections::BTreeMap;

use serde_json::Value;

use super::rules::read;
use super::{Labels, NodeTerm, Object, ObjectKey, Operator, Requirement, json};

const ZONE_LABELS: [&str; 4] = [
    "topology.kubernetes.io/zone",
    "topology.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/region",
];

/// The objects that bear on pods without being workloads.
#[derive(Clone, Debug, Default)]
pub struct Admission {
    /// By kind, namespace and name.
    objects: BTreeMap<String, BTreeMap<(String, String), Object>>,
}

/// Where a claim lets its pod run.
#[derive(Default)]
pub(super) struct Reach {
    pub terms: Vec<Vec<NodeTerm>>,
    /// The cluster has yet to choose the volume, and may choose one that fewer nodes reach.
    pub is_open: bool,
}

impl Admission {
    pub const KINDS: [(&str, &str); 7] = [
        ("", "LimitRange"),
        ("", "Namespace"),
        ("", "PersistentVolume"),
        ("", "PersistentVolumeClaim"),
        ("node.k8s.io", "RuntimeClass"),
        ("scheduling.k8s.io", "PriorityClass"),
        ("storage.k8s.io", "StorageClass"),
    ];

    /// Any other kind is ignored. A claim that is known stays as it is, since it may be bound.
    pub fn learn(&mut self, object: &Object) {
        if Self::KINDS.contains(&object.kind().pair()) {
            let ObjectKey { kind, namespace, name } = object.key();
            let is_claim = kind.kind == "PersistentVolumeClaim";
            let known = self.objects.entry(kind.kind.into()).or_default();
            let key = (namespace.unwrap_or_default().into(), name.into());
            if !(is_claim && known.contains_key(&key)) {
                known.insert(key, object.clone());
            }
        }
    }

    fn all(&self, kind: &str) -> impl Iterator<Item = &Object> {
        self.objects.get(kind).into_iter().flat_map(BTreeMap::values)
    }

    fn get(&self, kind: &str, namespace: &str, name: &str) -> Option<&Object> {
        self.objects.get(kind)?.get(&(namespace.to_owned(), name.to_owned()))
    }

    pub fn has(&self, key: &ObjectKey) -> bool {
        self.get(&key.kind.kind, key.namespace.as_deref().unwrap_or_default(), &key.name).is_some()
    }

    pub fn volumes(&self) -> impl Iterator<Item = &Object> {
        self.all("PersistentVolume")
    }

    /// Whether a volume lies on this very node.
    pub fn has_local_volume(&self, node: &super::Node) -> bool {
        let names = [
            Some(node.name.as_str()),
            node.labels.get("kubernetes.io/hostname").map(String::as_str),
        ];
        let terms = self.volumes().flat_map(|it| volume_terms(it).unwrap_or_default()).flatten();
        let mut rules =
            terms.flat_map(|it| it.match_expressions.into_iter().chain(it.match_fields));
        rules.any(|it| {
            it.operator == Operator::In && it.values.iter().any(|it| names.contains(&Some(it)))
        })
    }

    pub fn lists_namespaces(&self) -> bool {
        self.all("Namespace").next().is_some()
    }

    pub fn namespace_labels(&self, namespace: &str) -> Labels {
        let labels = self
            .get("Namespace", "", namespace)
            .and_then(|found| read(found.at(&["metadata", "labels"]), "").ok()?);
        let mut labels: Labels = labels.unwrap_or_default();
        labels.insert("kubernetes.io/metadata.name".to_owned(), namespace.to_owned());
        labels
    }

    /// The template with default requests, its runtime's overhead and rules, and its priority.
    pub fn admit(&self, template: &Value, namespace: &str) -> Value {
        let mut pod = template.clone();
        for range in
            self.all("LimitRange").filter(|range| range.metadata("namespace") == Some(namespace))
        {
            for list in ["initContainers", "containers"] {
                let containers =
                    json::existing(&mut pod, &["spec", list]).and_then(Value::as_array_mut);
                containers
                    .into_iter()
                    .flatten()
                    .for_each(|container| add_default_requests(container, range));
            }
        }
        if let Some(runtime) =
            self.get("RuntimeClass", "", json::text(&template["spec"]["runtimeClassName"]))
        {
            *json::slot(&mut pod, &["spec", "overhead"]) =
                runtime.at(&["overhead", "podFixed"]).clone();
            for (key, value) in
                runtime.at(&["scheduling", "nodeSelector"]).as_object().into_iter().flatten()
            {
                *json::slot(&mut pod, &["spec", "nodeSelector", key]) = value.clone();
            }
            json::append(
                &mut pod,
                &["spec", "tolerations"],
                json::items(runtime.at(&["scheduling", "tolerations"])).to_vec(),
            );
        }
        let priority = match json::text(&template["spec"]["priorityClassName"]) {
            "system-node-critical" => Some(2_000_001_000),
            "system-cluster-critical" => Some(2_000_000_000),
            "" => self
                .all("PriorityClass")
                .filter(|class| class.0["globalDefault"] == true)
                .filter_map(|class| class.0["value"].as_i64())
                .min(),
            name => self.get("PriorityClass", "", name).and_then(|class| class.0["value"].as_i64()),
        };
        if let Some(priority) = priority {
            *json::slot(&mut pod, &["spec", "priority"]) = priority.into();
        }
        pod
    }

    /// Whether such a pod may take other room here than it says.
    pub fn may_alter(&self, template: &Value, namespace: &str) -> bool {
        !template["spec"]["runtimeClassName"].is_null()
            || self.all("LimitRange").any(|it| it.metadata("namespace") == Some(namespace))
    }

    pub(super) fn has_claim(&self, namespace: &str, name: &str) -> bool {
        self.get("PersistentVolumeClaim", namespace, name).is_some()
    }

    /// `template` is the spec that the claim will be made from, if it has not been found.
    pub(super) fn reach(
        &self,
        namespace: &str,
        name: &str,
        template: &Value,
    ) -> Result<Reach, String> {
        let claim = self.get("PersistentVolumeClaim", namespace, name);
        let spec = claim.map_or(template, |claim| claim.at(&["spec"]));
        if let Some(volume) = self.get("PersistentVolume", "", json::text(&spec["volumeName"])) {
            return Ok(Reach { terms: volume_terms(volume)?, is_open: false });
        }
        if let Some(node) =
            claim.and_then(|claim| claim.annotation("volume.kubernetes.io/selected-node"))
        {
            let term = NodeTerm {
                match_fields: vec![Requirement::new("metadata.name", Operator::In, [node])],
                ..NodeTerm::default()
            };
            return Ok(Reach { terms: vec![vec![term]], is_open: false });
        }
        let class = match spec["storageClassName"].as_str() {
            Some(name) => self.get("StorageClass", "", name),
            None => self.all("StorageClass").find(|class| {
                class.annotation("storageclass.kubernetes.io/is-default-class") == Some("true")
            }),
        };
        let Some(class) = class.filter(|_| !spec.is_null() && spec["volumeName"].is_null()) else {
            return Ok(Reach { is_open: true, ..Reach::default() });
        };
        let topology = |term: &Value| {
            let expression = |rule: &Value| {
                Requirement::new(
                    json::text(&rule["key"]),
                    Operator::In,
                    json::items(&rule["values"]).iter().map(json::text),
                )
            };
            NodeTerm {
                match_expressions: json::items(&term["matchLabelExpressions"])
                    .iter()
                    .map(expression)
                    .collect(),
                ..NodeTerm::default()
            }
        };
        let allowed: Vec<NodeTerm> =
            json::items(&class.0["allowedTopologies"]).iter().map(topology).collect();
        let follows_pod = class.0["volumeBindingMode"] == "WaitForFirstConsumer"
            && class.0["provisioner"] != "kubernetes.io/no-provisioner";
        Ok(Reach {
            terms: Vec::from_iter((!allowed.is_empty()).then_some(allowed)),
            is_open: !follows_pod,
        })
    }
}

/// A stated limit comes before any default, because the server copies it to the request first.
fn add_default_requests(container: &mut Value, range: &Object) {
    let items = json::items(range.at(&["spec", "limits"]))
        .iter()
        .rev()
        .filter(|item| item["type"] == "Container");
    let defaults = items
        .flat_map(|item| ["defaultRequest", "default", "max", "min"].map(|field| &item[field]));
    for (resource, amount) in defaults.filter_map(Value::as_object).flatten() {
        if ["requests", "limits"]
            .iter()
            .all(|bound| container["resources"][bound][resource].is_null())
        {
            *json::slot(container, &["resources", "requests", resource]) = amount.clone();
        }
    }
}

fn volume_terms(volume: &Object) -> Result<Vec<Vec<NodeTerm>>, String> {
    let affinity = volume.at(&["spec", "nodeAffinity", "required", "nodeSelectorTerms"]);
    let mut terms = Vec::from_iter(read::<Vec<NodeTerm>>(affinity, &volume.key().to_string())?);
    let term = |match_expressions| NodeTerm { match_expressions, ..NodeTerm::default() };
    let absent = |key| Requirement::new(key, Operator::DoesNotExist, [""; 0]);
    // Older volumes say it with labels, which bind only on nodes that have any such label.
    for (index, key) in ZONE_LABELS.into_iter().enumerate() {
        let Some(zones) = volume.label(key) else { continue };
        let within = |key| Requirement::new(key, Operator::In, zones.split("__").map(str::trim));
        let mut ways = vec![term(vec![within(key)]), term(ZONE_LABELS.map(absent).into())];
        ways.extend(
            index
                .checked_sub(2)
                .map(|current| term(vec![absent(key), within(ZONE_LABELS[current])])),
        );
        terms.push(ways);
    }
    Ok(terms)
}
