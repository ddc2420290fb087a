//! A whole repository as applications: each with its objects, its model and its own problems.
//!
//! A mistake stays with the application that has it. Only broken settings and policies concern all.

mod assembly;
mod binding;
mod calls;
mod companions;
mod conflicts;
mod copies;
mod field;
mod intents;
mod memo;
mod order;
mod outline;
mod part;
mod pieces;
mod ports;
mod releases;
pub mod reservations;
mod shard;
mod sops;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use binding::{Binding, Sizing, Target, Unit};
pub use calls::{Call, Party, calls, selects};
pub use field::{Dimension, Field, WHAT_CAN_BE_SET};
pub use memo::Memo;
pub use outline::{Outline, OutlinedComponent};
pub use pieces::{Piece, family, pieces};
pub use ports::Connection;
pub use shard::{Elsewhere, Shard};
pub use sops::AgeKeys;

use self::assembly::assemble;
use self::releases::Outcome;
use crate::ampl::{Declared, MetricValues, unused_values};
use crate::diagnostic::{Diagnostic, Position, Severity, has_errors};
use crate::fleet::manner::DEPENDS_ON;
use crate::fleet::{Address, AppName, ClusterName, Fingerprint, Object, RevisionId, Seal, SealKey};
use crate::metric::{MetricModel, SloStatus};
pub use crate::oam::Component;
use crate::oam::{PlacementPolicy, Workflow};
pub use crate::repo::Scopes;
use crate::repo::{AS_BUILT, CHART_FILE, Config, Manifest, Script, SnapshotFile};

/// Everything that one commit, or one working tree, asks for.
#[derive(Debug)]
pub struct Revision {
    /// `None` for a working tree.
    pub id: Option<RevisionId>,
    pub applications: BTreeMap<AppName, Application>,
    pub supply: crate::supply::Supply,
    pub config: Config,
    pub policies: Vec<Script>,
    pub snapshots: BTreeMap<ClusterName, SnapshotFile>,
    /// Those of a metric model that is read by itself, each with the name of its file.
    pub lone_slos: Vec<(AppName, SloStatus)>,
    pub recorded_metrics: Option<SnapshotFile>,
    pub elsewhere: Elsewhere,
    /// A file that cannot be built or read, so that the bases are not all known.
    pub unbuilt: Option<Arc<str>>,
    /// The kustomizations and charts that something refers to.
    pub bases: BTreeSet<Arc<str>>,
    /// The addresses that it has charts from, or names for that.
    pub chart_sources: BTreeSet<String>,
    /// The requests whose answers it is made of.
    pub asked: BTreeSet<Fingerprint>,
    /// What belongs to no application. An error here holds them all.
    pub problems: Vec<Diagnostic>,
}

#[derive(Clone, Debug)]
pub struct Application {
    pub name: AppName,
    pub origin: Origin,
    /// That of its objects, unless they state another.
    pub namespace: String,
    /// Every file that went into it, to find it again when one of them cannot be read.
    pub files: BTreeSet<Arc<str>>,
    pub components: Vec<Component>,
    /// The applications that must be healthy before this one changes.
    pub depends_on: BTreeSet<AppName>,
    /// By `component/service`.
    pub connections: BTreeMap<String, Connection>,
    /// Whether it is deployed only while another uses it.
    pub is_in_catalogue: bool,
    pub workflow: Workflow,
    pub placement: Option<Arc<PlacementPolicy>>,
    pub outcome: Outcome,
    pub sizing: Option<Sizing>,
    pub metrics: Option<Arc<MetricModel>>,
    pub problems: Vec<Diagnostic>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Application,
    Folder,
    /// Stands for whatever a file that cannot be read was meant to hold, and is named after it.
    UnreadableFile,
    /// A workload that a cluster has, when there is no repository to plan.
    Running,
}

impl Revision {
    /// Whether every object that the repository means is known, which pruning relies on.
    pub fn is_complete(&self) -> bool {
        !has_errors(&self.problems)
            && !self.elsewhere.has_errors
            && self.applications.values().all(Application::is_valid)
    }

    /// What concerns no single application, when planning with these metric values.
    pub fn general_problems(&self, metrics: &MetricValues) -> Vec<Diagnostic> {
        let models = self
            .applications
            .values()
            .filter_map(|application| Some(&application.sizing.as_ref()?.model));
        let defined = || self.applications.values().filter_map(|it| it.metrics.as_ref());
        let mut others = metrics.clone();
        others.retain(|name, _| defined().all(|model| model.find(name.as_str()).is_none()));
        // The model of a broken application may be just the one that reads them.
        let unused = self.is_complete().then(|| unused_values(&others, models));
        self.problems.iter().cloned().chain(unused.into_iter().flatten()).collect()
    }

    /// Adds an application for each Deployment and StatefulSet that a cluster has.
    pub fn adopt(&mut self, running: Vec<(ClusterName, Object)>) {
        for (cluster, object) in running {
            let name =
                format!("{}/{}", object.metadata("namespace").unwrap_or("default"), object.name());
            let name = if self.applications.contains_key(&AppName::new(&name)) {
                object.key().to_string()
            } else {
                name
            };
            let position = Position::start_of(&format!("cluster {cluster}"));
            let component = Component::new(
                &object.key().name,
                cluster,
                vec![Manifest { object: object.into(), position }],
            );
            self.applications.insert(
                AppName::new(&name),
                Application::new(&name, Origin::Running, vec![component], Vec::new()),
            );
            // Objects that are reduced for planning lack what policies look for.
            self.policies.clear();
        }
    }

    /// For a cluster that turns out to be `local` under another name.
    pub fn make_local(&mut self, alias: &ClusterName) {
        let real = |it: &ClusterName| if it == alias { ClusterName::local() } else { it.clone() };
        if let Some(settings) = self.config.clusters.remove(alias) {
            self.config.clusters.entry(ClusterName::local()).or_insert(settings);
        }
        for settings in self.config.clusters.values_mut() {
            for table in [&mut settings.latency_ms, &mut settings.bandwidth_mbps] {
                let figure = table.remove(alias.as_str());
                table.extend(figure.map(|it| (ClusterName::local().to_string(), it)));
            }
        }
        for Application { components, placement, outcome, .. } in self.applications.values_mut() {
            components.iter_mut().for_each(|it| it.cluster = real(&it.cluster));
            let mut seen = BTreeSet::new();
            components.retain(|it| {
                it.manifests.first().is_none_or(|first| seen.insert(it.address_of(first)))
            });
            outcome.kept =
                outcome.kept.iter().map(|(cluster, key)| (real(cluster), key.clone())).collect();
            for named in placement.iter_mut().flat_map(|it| &mut Arc::make_mut(it).clusters) {
                *named = named.iter().map(real).collect();
            }
        }
    }

    pub fn objects(&self) -> impl Iterator<Item = &Object> {
        self.applications
            .values()
            .flat_map(Application::manifests)
            .map(|manifest| &*manifest.object)
    }

    /// All that a `Redactor` is to learn from.
    pub fn secrets(&self) -> impl Iterator<Item = &serde_json::Value> {
        let unapplied = self.applications.values().flat_map(|it| &it.outcome.secrets);
        self.objects().map(|object| &object.0).chain(unapplied)
    }

    /// Whether it has any object, in this shard or another.
    pub fn has_objects(&self) -> bool {
        self.objects().next().is_some() || !self.elsewhere.objects.is_empty()
    }
}

impl Application {
    fn new(
        name: &str,
        origin: Origin,
        components: Vec<Component>,
        problems: Vec<Diagnostic>,
    ) -> Self {
        let manifests = components.iter().flat_map(|component| &component.manifests);
        let positions = manifests
            .map(|manifest| &manifest.position)
            .chain(problems.iter().filter_map(|p| p.position.as_ref()));
        let files = positions.map(|position| Arc::clone(&position.file)).collect();
        let manifests = components.iter().flat_map(|component| &component.manifests);
        let depends_on =
            manifests.flat_map(|it| it.object.listed(DEPENDS_ON)).map(AppName::new).collect();
        Self {
            name: AppName::new(name),
            depends_on,
            origin,
            namespace: String::new(),
            files,
            components,
            connections: BTreeMap::new(),
            is_in_catalogue: false,
            workflow: Workflow::default(),
            placement: None,
            outcome: Outcome::default(),
            sizing: None,
            metrics: None,
            problems,
        }
    }

    /// One that only a plan has.
    pub fn imagined(name: &AppName, components: Vec<Component>) -> Self {
        Self::new(name.as_str(), Origin::Running, components, Vec::new())
    }

    /// The params that only `--metric` could give a value, as there is no metric model.
    pub fn unsupplied_params(&self) -> Vec<Diagnostic> {
        let sizing = self.sizing.as_ref().filter(|_| self.metrics.is_none());
        let params = sizing.into_iter().flat_map(|sizing| sizing.model.metrics());
        let warn = |param: Declared| {
            Diagnostic::warning(format!("no metric supplies `{}`", param.name))
                .at(param.position)
                .hint("define it in a metric model beside the Application, or give it a value here")
        };
        params.filter(|param| param.is_used && !param.has_value).map(warn).collect()
    }

    /// Such a step keeps the workflow from ending, but has no objects, and the others are as written.
    pub fn overlook_stray_steps(&mut self) {
        for problem in &mut self.problems {
            if problem.position.as_ref().is_some_and(|it| self.workflow.strays.contains(it)) {
                problem.severity = Severity::Warning;
                problem.message.push_str(", so this cannot be deployed");
            }
        }
    }

    /// Whether Stowage is to choose the clusters of any of its components.
    pub fn floats(&self) -> bool {
        self.placement.is_some() && self.components.iter().any(|it| it.cluster.is_any())
    }

    pub fn has_suspended_release(&self) -> bool {
        self.outcome.releases.iter().any(|it| it.is_suspended)
    }

    /// Whether its workflow has yet to say which objects it has.
    pub fn is_undecided(&self) -> bool {
        self.workflow.is_open
    }

    /// The kustomization or the chart that it is built from, if any.
    pub fn built_from(&self) -> Option<&str> {
        let chart = |file: &&Arc<str>| file.rsplit('/').next() == Some(CHART_FILE);
        let kustomization = self.files.iter().find_map(|file| file.strip_suffix(AS_BUILT));
        kustomization.or(self.files.iter().find(chart).map(|it| &**it))
    }

    /// The same in each commit that leaves the application alone.
    pub fn version(&self, key: &SealKey) -> Seal {
        let model = Fingerprint::of(&self.sizing.as_ref().map(|sizing| &sizing.digest));
        // A release's objects vary with its hooks and its random values.
        let releases = &self.outcome.releases;
        let is_own = |it: &&Manifest| releases.iter().all(|release| !release.has(&it.object));
        let objects = self.manifests().filter(is_own).map(|manifest| manifest.object.fingerprint());
        key.seal(objects.chain([model]).chain(releases.iter().map(|it| it.version)))
    }

    pub fn is_valid(&self) -> bool {
        !has_errors(&self.problems)
    }

    pub fn manifests(&self) -> impl Iterator<Item = &Manifest> {
        self.components.iter().flat_map(|component| &component.manifests)
    }

    pub fn addressed(&self) -> impl Iterator<Item = (Address, &Manifest)> {
        self.components.iter().flat_map(|component| {
            component.manifests.iter().map(|manifest| (component.address_of(manifest), manifest))
        })
    }
}
