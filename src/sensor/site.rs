//! Where an application runs: which pods are its own, and the places that levels group by.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use itertools::Itertools;

use crate::fleet::{
    AppName, ComponentName, Fleet, Node, ObjectKey, REGION_LABEL, ZONE_LABEL, pod_template_path,
};
use crate::metric::{INSTANCE, LEVELS, Labels};
use crate::render::Application;

const CLOUD_LABEL: &str = "stowage.dev/cloud";

/// By node: its name, zone, region and cloud.
pub type Places = BTreeMap<Arc<str>, [Arc<str>; 4]>;

#[derive(Default)]
pub struct Site {
    pub application: String,
    pub namespace: String,
    workloads: Vec<Workload>,
    /// By name: each pod's workload, and its node.
    pods: BTreeMap<String, (usize, Arc<str>)>,
    places: Arc<Places>,
}

pub struct Workload {
    component: ComponentName,
    pub key: ObjectKey,
    pub selector: String,
}

/// The part of a site that one metric is about.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub site: &'a Site,
    /// None stands for all.
    pub components: &'a [ComponentName],
}

impl Site {
    /// Those of all applications that have a metric model.
    pub fn all<'a>(
        applications: impl Iterator<Item = &'a Application>,
        fleet: &Fleet,
    ) -> Vec<(&'a Application, Arc<Self>)> {
        let place = |cluster: &str, node: &Node| {
            let label = |key| node.labels.get(key).map(String::as_str);
            let areas =
                [label(ZONE_LABEL), label(REGION_LABEL), label(CLOUD_LABEL).or(Some(cluster))];
            let [zone, region, cloud] = areas.map(|area| Arc::from(area.unwrap_or_default()));
            let name: Arc<str> = node.name.as_str().into();
            (Arc::clone(&name), [name, zone, region, cloud])
        };
        let nodes = fleet
            .iter()
            .flat_map(|(cluster, it)| it.nodes.values().map(|node| place(cluster.as_str(), node)));
        let places = Arc::new(nodes.collect());
        applications
            .filter(|it| it.metrics.is_some())
            .map(|it| (it, Arc::new(Self::new(it, fleet, &places))))
            .collect()
    }

    fn new(application: &Application, fleet: &Fleet, places: &Arc<Places>) -> Self {
        let (name, namespace) =
            (short_name(&application.name).to_owned(), application.namespace.clone());
        let mut site =
            Self { application: name, namespace, places: Arc::clone(places), ..Self::default() };
        for component in &application.components {
            let pods = fleet.get(&component.cluster).map_or(&[][..], |snapshot| &snapshot.pods);
            for object in component
                .manifests
                .iter()
                .map(|it| &it.object)
                .filter(|it| pod_template_path(&it.kind()).is_some())
            {
                let key = object.key();
                let own = pods[pods.partition_point(|pod| pod.owner < key)..]
                    .iter()
                    .take_while(|pod| pod.owner == key);
                site.pods.extend(own.map(|pod| {
                    (pod.name.clone(), (site.workloads.len(), pod.node.as_str().into()))
                }));
                let labels = object
                    .at(&["spec", "selector", "matchLabels"])
                    .as_object()
                    .into_iter()
                    .flatten();
                let selector = labels
                    .map(|(name, value)| format!("{name}={}", value.as_str().unwrap_or_default()))
                    .join(",");
                site.workloads.push(Workload { component: component.name.clone(), key, selector });
            }
        }
        site
    }

    pub(super) fn of<'a>(&'a self, components: &'a [ComponentName]) -> Scope<'a> {
        Scope { site: self, components }
    }

    /// Adds the levels that `pod`, `instance` or `node` imply, to a series' own labels.
    pub fn locate(&self, own: &[(Arc<str>, Arc<str>)]) -> Labels {
        static NAMES: std::sync::LazyLock<[Arc<str>; 5]> =
            std::sync::LazyLock::new(|| LEVELS.map(Arc::from));
        let label =
            |wanted: &str| own.iter().find(|(name, _)| **name == *wanted).map(|(_, value)| value);
        let pod = label("pod");
        let node =
            pod.or(label(INSTANCE)).and_then(|pod| self.pods.get(&**pod)).map(|(_, node)| node);
        let node = node.or(label("node")).or(label("host"));
        let known = node.and_then(|node| self.places.get(node));
        let places = known.map_or(node.map_or(&[][..], std::slice::from_ref), |places| places);
        // Prometheus calls a target's address `instance`. It may be all that tells two series apart.
        let address =
            pod.and(label(INSTANCE)).map(|address| ("address".into(), Arc::clone(address)));
        let instance = pod.map(|pod| (Arc::clone(&NAMES[0]), Arc::clone(pod)));
        let implied = NAMES[1..].iter().cloned().zip(places.iter().cloned());
        instance.into_iter().chain(own.iter().cloned()).chain(address).chain(implied).collect()
    }

    pub(super) fn locate_pod(
        &self,
        pod: &str,
        others: impl IntoIterator<Item = (Arc<str>, Arc<str>)>,
    ) -> Labels {
        self.locate(&[("pod".into(), pod.into())].into_iter().chain(others).collect_vec())
    }
}

impl<'a> Scope<'a> {
    pub fn workloads(self) -> impl Iterator<Item = &'a Workload> {
        self.site.workloads.iter().filter(move |workload| self.has(workload))
    }

    pub fn namespaces(self) -> BTreeSet<&'a str> {
        self.workloads()
            .filter_map(|it| it.key.namespace.as_deref())
            .chain([&*self.site.namespace])
            .collect()
    }

    pub fn pods(self) -> impl Iterator<Item = &'a str> {
        self.site.pods.keys().map(String::as_str).filter(move |pod| self.has_pod(pod))
    }

    pub fn has_pod(self, name: &str) -> bool {
        self.site
            .pods
            .get(name)
            .is_some_and(|(workload, _)| self.has(&self.site.workloads[*workload]))
    }

    fn has(self, workload: &Workload) -> bool {
        self.components.is_empty() || self.components.contains(&workload.component)
    }
}

/// Without the namespace that tells it from others.
fn short_name(name: &AppName) -> &str {
    name.as_str().rsplit('/').next().unwrap_or_default()
}
