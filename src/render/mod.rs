//! A whole repository as applications: each with its objects, its model and its own problems.
//!
//! A mistake stays with the application that has it. Only broken settings and policies concern all.

mod binding;
mod companions;
mod conflicts;
mod copies;
mod field;
mod memo;
mod order;
mod outline;
mod part;
mod scopes;
mod shard;
mod sops;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use binding::{Binding, Sizing, Target, Unit};
pub use field::{Dimension, Field, WHAT_CAN_BE_SET};
pub use memo::Memo;
pub use outline::{Outline, OutlinedComponent};
pub use scopes::Scopes;
pub use shard::{Elsewhere, Shard};
pub use sops::AgeKeys;

use self::companions::Companions;
use self::part::Part;
use crate::ampl::{Declared, MetricValues, unused_values};
use crate::diagnostic::{Diagnostic, Position, has_errors};
use crate::fleet::manner::DEPENDS_ON;
use crate::fleet::{
    Address, AppName, ClusterName, ComponentName, Fingerprint, Object, RevisionId, Seal, SealKey,
    pod_template_path,
};
use crate::metric::{MetricModel, SloStatus};
pub use crate::oam::Component;
use crate::oam::{Header, Workflow};
use crate::repo::{AS_BUILT, Config, Folder, Manifest, Repository, SnapshotFile, TextFile};

/// Everything that one commit, or one working tree, asks for.
#[derive(Debug)]
pub struct Revision {
    /// `None` for a working tree.
    pub id: Option<RevisionId>,
    pub applications: BTreeMap<AppName, Application>,
    pub config: Config,
    pub policies: Vec<TextFile>,
    pub snapshots: BTreeMap<ClusterName, SnapshotFile>,
    /// Those of a metric model that is read by itself, each with the name of its file.
    pub lone_slos: Vec<(AppName, SloStatus)>,
    pub recorded_metrics: Option<SnapshotFile>,
    pub elsewhere: Elsewhere,
    /// A kustomization that cannot be built, so that its bases are not all known.
    pub unbuilt: Option<Arc<str>>,
    /// The kustomizations that another refers to.
    pub bases: BTreeSet<Arc<str>>,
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
    pub workflow: Workflow,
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
            let (component, position) = (
                ComponentName::new(object.name()),
                Position::start_of(&format!("cluster {cluster}")),
            );
            let component = Component {
                name: component,
                cluster,
                depends_on: Vec::new(),
                step: 0,
                manifests: vec![Manifest { object: object.into(), position }],
            };
            self.applications.insert(
                AppName::new(&name),
                Application::new(&name, Origin::Running, vec![component], Vec::new()),
            );
            // Objects that are reduced for planning lack what policies look for.
            self.policies.clear();
        }
    }

    pub fn objects(&self) -> impl Iterator<Item = &Object> {
        self.applications
            .values()
            .flat_map(Application::manifests)
            .map(|manifest| &*manifest.object)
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
            workflow: Workflow::default(),
            sizing: None,
            metrics: None,
            problems,
        }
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

    /// The one that it is built from, if any.
    pub fn kustomization(&self) -> Option<&str> {
        self.files.iter().find_map(|file| file.strip_suffix(AS_BUILT))
    }

    /// The same in each commit that leaves the application alone.
    pub fn version(&self, key: &SealKey) -> Seal {
        let model = Fingerprint::of(&self.sizing.as_ref().map(|sizing| &sizing.digest));
        key.seal(self.manifests().map(|manifest| manifest.object.fingerprint()).chain([model]))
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

pub fn render(id: Option<RevisionId>, mut repository: Repository, known: &Scopes) -> Revision {
    let part = Part::of(&mut repository, known, true);
    assemble(id, repository, [&part])
}

/// `repository` has what is in none of the parts.
fn assemble<'a>(
    id: Option<RevisionId>,
    repository: Repository,
    parts: impl IntoIterator<Item = &'a Part>,
) -> Revision {
    let Repository { models, mut problems, .. } = repository;
    let (mut written, mut metric_models) = (Vec::new(), Vec::new());
    let mut folders: BTreeMap<&str, Folder> = BTreeMap::new();
    let mut unreadable: BTreeMap<&str, Vec<Diagnostic>> = BTreeMap::new();
    for part in parts {
        written.extend(&part.applications);
        metric_models.extend(&part.metric_models);
        for (path, Folder { manifests, problems }) in &part.folders {
            let folder = folders.entry(path).or_default();
            folder.manifests.extend_from_slice(manifests);
            folder.problems.extend_from_slice(problems);
        }
        for (path, problems) in &part.unreadable {
            unreadable.entry(path).or_default().extend_from_slice(problems);
        }
    }
    let mut declared: Vec<_> =
        written.iter().map(|it| (&it.header, it.application.clone())).collect();
    let mut lone_slos = Vec::new();
    if repository.is_single_file {
        lone_slos = companions::check_alone(&models, &metric_models, &mut problems);
    } else {
        let documents: Vec<_> = written.iter().map(|it| &it.document).collect();
        let mut companions = Companions::new(&documents, &models, &metric_models);
        for ((_, application), it) in declared.iter_mut().zip(&written) {
            companions.attach(&it.document, &it.markers, application);
        }
        problems.extend(companions.unclaimed());
    }

    let plain = folders.into_iter().map(|(path, folder)| folder_application(path, folder));
    let stand_ins = unreadable.into_iter().map(|(path, problems)| {
        Application::new(path, Origin::UnreadableFile, Vec::new(), problems)
    });
    let mut applications = name_uniquely(declared, plain.chain(stand_ins));
    conflicts::share(&mut applications);
    conflicts::report(&mut applications);
    if !repository.is_single_file {
        order::check(&mut applications);
    }
    for application in applications.values_mut() {
        application.problems.sort();
        application.problems.dedup();
    }
    Revision {
        id,
        applications,
        problems,
        config: repository.config,
        policies: repository.policies,
        snapshots: repository.snapshots,
        lone_slos,
        recorded_metrics: repository.recorded_metrics,
        elsewhere: Elsewhere::default(),
        unbuilt: repository.unbuilt,
        bases: repository.bases,
    }
}

/// Each workload is a component, and all other objects together are one more.
fn folder_application(path: &str, folder: Folder) -> Application {
    let component = |name: &str, manifests| Component {
        name: ComponentName::new(name),
        cluster: ClusterName::local(),
        depends_on: Vec::new(),
        step: 0,
        manifests,
    };
    let (workloads, others): (Vec<_>, Vec<_>) = folder
        .manifests
        .into_iter()
        .partition(|manifest| pod_template_path(&manifest.object.kind()).is_some());
    let workloads = workloads
        .into_iter()
        .map(|manifest| component(&manifest.object.key().name, vec![manifest]));
    let components = (!others.is_empty())
        .then(|| component("objects", others))
        .into_iter()
        .chain(workloads)
        .collect();
    Application::new(
        if path.is_empty() { "root" } else { path },
        Origin::Folder,
        components,
        folder.problems,
    )
}

/// Applications of one name in different namespaces become `namespace/name`, and a folder whose
/// name is taken gets a `/` at its end.
fn name_uniquely(
    declared: Vec<(&Header, Application)>,
    others: impl Iterator<Item = Application>,
) -> BTreeMap<AppName, Application> {
    let mut namespaces: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
    for (header, _) in &declared {
        namespaces.entry(header.name.clone()).or_default().insert(header.namespace.clone());
    }
    let mut named: BTreeMap<AppName, Application> = BTreeMap::new();
    let mut positions: BTreeMap<AppName, Position> = BTreeMap::new();
    for (header, mut application) in declared {
        if header.name.is_empty() {
            application.name = AppName::new(&header.position.to_string());
        } else if namespaces.get(&header.name).is_some_and(|all| all.len() > 1) {
            application.name = AppName::new(&format!("{}/{}", header.namespace, header.name));
        }
        match (named.get_mut(&application.name), positions.get(&application.name)) {
            (Some(first), Some(first_position)) => {
                let problem =
                    Diagnostic::error(format!("two Applications are called `{}`", header.name));
                first.problems.push(
                    problem.at(&header.position).hint(format!("the other is at {first_position}")),
                );
                first.problems.extend(application.problems);
                first.files.extend(application.files);
            }
            _ => {
                positions.insert(application.name.clone(), header.position.clone());
                named.insert(application.name.clone(), application);
            }
        }
    }
    for mut application in others {
        while named.contains_key(&application.name) {
            application.name = AppName::new(&format!("{}/", application.name));
        }
        named.insert(application.name.clone(), application);
    }
    named
}
