//! `kind: Offer`: a machine that can be made.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use serde::Deserialize;
use serde_json::Value;

use super::template::{HOST_PLACEHOLDER, Parameter, Template, Values};
use crate::diagnostic::{Diagnostic, Position, did_you_mean};
use crate::fleet::{
    ARCHITECTURE_LABEL, Build, CPU, ClusterName, GPU, Labels, MACHINE_LABEL, MEMORY, NodeName,
    OFFER_LABEL, Object, OfferName, PODS, Price, Quantity, Resources, Taint, Watts, digest,
    is_dns_label, is_label_key, is_label_value, json,
};
use crate::repo::{Located, Node};

const TIMEOUT: Duration = Duration::from_mins(15);
const MOST_OF_ONE: u32 = 10_000;

#[derive(Clone, Debug)]
pub struct Offer {
    pub name: OfferName,
    pub position: Position,
    pub build: Build,
    pub limit: u32,
    pub hosting: Option<Hosting>,
    /// Where its objects are applied.
    pub made_in: ClusterName,
    pub timeout: Duration,
    /// How many offers lie beneath it.
    pub depth: usize,
    template: Arc<Template>,
    parameters: BTreeMap<String, Parameter>,
}

#[derive(Clone, Debug)]
pub struct Hosting {
    pub cluster: ClusterName,
    pub host: Host,
    /// The keys of taints.
    pub tolerates: Vec<String>,
    /// With the overhead.
    pub needs: Resources,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Host {
    Offer(OfferName),
    /// Any node with these, unless that runs on another itself.
    Labels(Labels),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    provides: Located<Provides>,
    price: Price,
    watts: Option<Watts>,
    limit: Option<u32>,
    runs_on: Option<Located<RunsOn>>,
    cluster: Option<String>,
    founds: Option<Located<String>>,
    made_in: Option<String>,
    timeout: Option<Located<String>>,
    template: Located<Value>,
    #[serde(default)]
    parameters: BTreeMap<String, Parameter>,
}

#[derive(Deserialize)]
struct Provides {
    cpu: Quantity,
    memory: Quantity,
    gpu: Option<Quantity>,
    pods: Option<u32>,
    architecture: Option<String>,
    node: Option<bool>,
    #[serde(default)]
    resources: BTreeMap<String, Quantity>,
    #[serde(default)]
    labels: Labels,
    #[serde(default)]
    taints: Vec<Taint>,
}

#[derive(Deserialize)]
struct RunsOn {
    offer: Option<String>,
    labels: Option<Labels>,
    #[serde(default)]
    tolerates: Vec<String>,
    #[serde(default)]
    overhead: Overhead,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Overhead {
    cpu: Quantity,
    memory: Quantity,
}

/// By name. `None` for one that has a mistake.
type Templates<'a> = BTreeMap<&'a str, Option<Arc<Template>>>;

pub fn read(
    document: &Node,
    templates: &Templates,
    problems: &mut Vec<Diagnostic>,
) -> Option<Offer> {
    let (name, spec) = super::decode::<Spec>(document, problems)?;
    spec.offer(&name, &document.position, templates).map_err(|it| problems.push(it)).ok()?
}

impl Spec {
    fn offer(
        self,
        name: &str,
        position: &Position,
        templates: &Templates,
    ) -> Result<Option<Offer>, Diagnostic> {
        let template = match self.template.value {
            Value::Array(objects) => Template::of(objects).map(|it| Some(Arc::new(it))),
            named => templates.get(json::text(&named)).cloned().ok_or_else(|| {
                let problem = Diagnostic::error(format!(
                    "there is no OfferTemplate `{}`",
                    json::text(&named)
                ));
                problem.hint(format!(
                    "add one, or list objects here; {}",
                    did_you_mean(json::text(&named), templates.keys().copied())
                ))
            }),
        };
        let Some(template) = template.map_err(|it| it.at(&self.template.position))? else {
            return Ok(None);
        };
        let named =
            |it: Option<String>| it.map_or_else(ClusterName::local, |it| ClusterName::new(&it));
        let (made_in, place) = (named(self.made_in), self.provides.position);
        let founded = self.founds.as_ref().map(|it| it.value.clone());
        let cluster = named(self.cluster.or(founded));
        let mut build = self
            .provides
            .value
            .build(name, cluster, self.price, self.watts)
            .map_err(|it| it.at(&place))?;
        match &self.founds {
            Some(it) => check_founding(&it.value, &build).map_err(|why| why.at(&it.position))?,
            None => template.check_for_many().map_err(|it| it.at(&self.template.position))?,
        }
        build.founds = self.founds.is_some();
        let hosting = self
            .runs_on
            .map(|it| it.value.hosting(&build, &made_in).map_err(|why| why.at(&it.position)));
        let timeout = self.timeout.map_or(Ok(TIMEOUT), |it| {
            let time = humantime::parse_duration(&it.value)
                .ok()
                .filter(|it| *it <= Duration::from_hours(24 * 30));
            time.ok_or_else(|| {
                Diagnostic::error("this is no time").at(&it.position).hint("write one such as 15m")
            })
        });
        let offer = Offer {
            name: OfferName::new(name),
            position: position.clone(),
            limit: self.limit.unwrap_or(MOST_OF_ONE).min(MOST_OF_ONE),
            hosting: hosting.transpose()?,
            timeout: timeout?,
            depth: 0,
            parameters: template.parameters.clone().into_iter().chain(self.parameters).collect(),
            template,
            build,
            made_in,
        };
        offer
            .template
            .fill(&offer.values(&NodeName::new(name)))
            .map_err(|it| it.at(&self.template.position))?;
        Ok(Some(offer))
    }
}

fn check_founding(name: &str, build: &Build) -> Result<(), Diagnostic> {
    let (message, hint) = match () {
        () if !is_dns_label(name) => {
            ("this cannot be the name of a cluster", "use lower-case letters, digits and `-`")
        }
        () if !build.is_node() => ("only a node can found a cluster", "remove `node: false`"),
        () if build.cluster.as_str() != name => {
            ("this offer would found one cluster and join another", "remove `cluster`")
        }
        () if build.cluster.is_local() => {
            ("`local` is the cluster that the reconciler runs in", "write the name of a new one")
        }
        () => return Ok(()),
    };
    Err(Diagnostic::error(message).hint(hint))
}

impl Provides {
    fn build(
        self,
        offer: &str,
        cluster: ClusterName,
        price: Price,
        watts: Option<Watts>,
    ) -> Result<Build, Diagnostic> {
        let mut resources = Resources::default();
        let pods = Quantity::from_units(self.pods.unwrap_or(110).into());
        let usual = [
            (CPU, self.cpu),
            (MEMORY, self.memory),
            (GPU, self.gpu.unwrap_or_default()),
            (PODS, pods),
        ];
        usual
            .into_iter()
            .chain(self.resources.iter().map(|(name, it)| (name.as_str(), *it)))
            .for_each(|(name, it)| resources.set(name, it));
        let architecture =
            crate::fleet::architecture(self.architecture.as_deref().unwrap_or("amd64"));
        let presumed = [
            (ARCHITECTURE_LABEL, architecture),
            ("kubernetes.io/os", "linux"),
            (OFFER_LABEL, offer),
        ];
        let mut labels: Labels = presumed.map(|(key, it)| (key.to_owned(), it.to_owned())).into();
        labels.extend(self.labels);
        labels.insert(OFFER_LABEL.to_owned(), offer.to_owned());
        let mut pairs = labels.iter().chain(self.taints.iter().map(|it| (&it.key, &it.value)));
        if let Some((key, value)) =
            pairs.find(|(key, value)| !is_label_key(key) || !is_label_value(value))
        {
            return Err(Diagnostic::error(format!("`{key}={value}` cannot be a label or a taint"))
                .hint("use letters, digits, `-`, `_` and `.`"));
        }
        if self.taints.iter().any(|it| {
            !["NoSchedule", "NoExecute", "PreferNoSchedule"].contains(&it.effect.as_str())
        }) {
            return Err(Diagnostic::error("a taint here has no known `effect`")
                .hint("write NoSchedule, NoExecute or PreferNoSchedule"));
        }
        if self.cpu == Quantity::ZERO || self.memory < Quantity::from_mebibytes(1) {
            return Err(Diagnostic::error("this offer has next to no CPU or memory")
                .hint("memory needs its unit, as in 8Gi"));
        }
        let cluster = if self.node == Some(false) { ClusterName::hosts() } else { cluster };
        Ok(Build {
            cluster,
            founds: false,
            resources: resources.in_scheduler_units(),
            labels,
            taints: self.taints,
            price,
            watts,
        })
    }
}

impl RunsOn {
    fn hosting(self, guest: &Build, made_in: &ClusterName) -> Result<Hosting, Diagnostic> {
        let host = match (self.offer, self.labels) {
            (Some(offer), None) => Host::Offer(OfferName::new(&offer)),
            (None, Some(labels)) => Host::Labels(labels),
            _ => {
                return Err(Diagnostic::error("`runsOn` needs either `offer` or `labels`")
                    .hint("`labels: {}` is any node"));
            }
        };
        let mut needs = Resources::default();
        for (name, more) in
            [(CPU, self.overhead.cpu), (MEMORY, self.overhead.memory), (GPU, Quantity::ZERO)]
        {
            needs.set(
                name,
                Quantity::from_thousandths(
                    guest.resources.get(name).thousandths().saturating_add(more.thousandths()),
                ),
            );
        }
        Ok(Hosting { cluster: made_in.clone(), host, tolerates: self.tolerates, needs })
    }
}

impl Offer {
    pub fn host_offer(&self) -> Option<&OfferName> {
        if let Host::Offer(name) = &self.hosting.as_ref()?.host { Some(name) } else { None }
    }

    /// Whether its machines take room or money even without a pod, so that the search is given their number.
    pub fn is_counted(&self) -> bool {
        self.hosting.is_some() || self.build.founds
    }

    /// Those that make this machine, but for the name of its host.
    pub fn objects(&self, machine: &NodeName) -> Vec<Object> {
        let mut objects = self.template.fill(&self.values(machine)).unwrap_or_default();
        objects
            .iter_mut()
            .for_each(|it| it.set(&["metadata", "labels", MACHINE_LABEL], machine.as_str()));
        objects
    }

    /// What its `spec` has beyond its size, labels, costs and template.
    pub fn particulars(&self) -> Value {
        let Build { cluster, founds, resources, taints, .. } = &self.build;
        let runs_on = self.hosting.as_ref().map(|Hosting { host, tolerates, needs, .. }| {
            let mut overhead = needs.clone();
            overhead.subtract(resources);
            let labels = if let Host::Labels(labels) = host { Some(labels) } else { None };
            serde_json::json!({"offer": self.host_offer(), "labels": labels, "tolerates": tolerates, "overhead": overhead})
        });
        let others: BTreeMap<_, _> =
            resources.iter().filter(|(name, _)| ![CPU, MEMORY, GPU, PODS].contains(name)).collect();
        let is_node = self.build.is_node();
        let provides = serde_json::json!({"node": is_node, "pods": resources.get(PODS).units() as u64, "taints": taints, "resources": others});
        let mut spec = serde_json::json!({"provides": provides, "runsOn": runs_on, "cluster": (is_node && !founds).then_some(cluster), "founds": founds.then_some(cluster), "madeIn": self.made_in, "timeout": humantime::format_duration(self.timeout).to_string()});
        json::drop_nulls(&mut spec);
        spec
    }

    /// Another one means that what was learnt of the offer no longer holds.
    pub fn digest(&self) -> String {
        digest(
            serde_json::json!([
                self.build.resources,
                self.objects(&NodeName::new("")),
                self.timeout
            ])
            .to_string()
            .as_bytes(),
        )
    }

    fn values(&self, machine: &NodeName) -> Values {
        let Build { resources, labels, taints, .. } = &self.build;
        // A kubelet may not give itself the others.
        let own = labels.iter().filter(|(key, _)| {
            !key.starts_with("kubernetes.io/") && !key.starts_with("node-role.")
        });
        let own = own
            .map(|(key, value)| format!("{key}={value}"))
            .chain([format!("{MACHINE_LABEL}={machine}")]);
        let known = [
            ("name", machine.to_string()),
            ("offer", self.name.to_string()),
            ("architecture", labels.get(ARCHITECTURE_LABEL).cloned().unwrap_or_default()),
            ("cpu", resources.get(CPU).to_string()),
            ("memory", resources.get(MEMORY).to_string()),
            ("gpu", resources.get(GPU).to_string()),
            ("labels", own.collect_vec().join(",")),
            (
                "taints",
                taints.iter().map(|it| format!("{}={}:{}", it.key, it.value, it.effect)).join(","),
            ),
        ];
        let host = self.hosting.iter().map(|_| ("host", HOST_PLACEHOLDER.to_owned()));
        let cluster = self.build.is_node().then(|| ("cluster", self.build.cluster.to_string()));
        let known = known
            .into_iter()
            .chain(host)
            .chain(cluster)
            .map(|(name, it)| (format!("stowage.{name}"), it));
        known
            .chain(
                self.parameters
                    .iter()
                    .map(|(name, it)| (format!("parameters.{name}"), it.0.clone())),
            )
            .collect()
    }
}
