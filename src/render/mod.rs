//! A whole repository as applications: each with its objects, its model and its own problems.
//!
//! A mistake stays with the application that has it. Only broken settings and policies concern all.

mod binding;
mod companions;
mod conflicts;
mod field;
mod outline;
mod scopes;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use binding::{Binding, Sizing, Target, Unit};
pub use field::Dimension;
pub use outline::{Outline, OutlinedComponent};
pub use scopes::Scopes;

use self::companions::Companions;
use crate::ampl::{Declared, MetricValues, unused_values};
use crate::diagnostic::{Diagnostic, Position, has_errors};
use crate::fleet::{
    Address, Admission, AppName, ClusterName, ComponentName, Object, RevisionId, Workload,
    pod_template_path,
};
use crate::metric::{MetricModel, SloStatus};
pub use crate::oam::Component;
use crate::oam::{self, Header};
use crate::repo::{self, Config, Folder, Manifest, Repository, SnapshotFile, TextFile};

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
        !has_errors(&self.problems) && self.applications.values().all(Application::is_valid)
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
                manifests: vec![Manifest { object, position }],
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
        self.applications.values().flat_map(Application::manifests).map(|manifest| &manifest.object)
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
        Self {
            name: AppName::new(name),
            origin,
            namespace: String::new(),
            files,
            components,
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

    fn finish(&mut self, namespace: &str, scopes: &Scopes) {
        namespace.clone_into(&mut self.namespace);
        for manifest in self.components.iter_mut().flat_map(|component| &mut component.manifests) {
            scopes.set_namespace(&mut manifest.object, namespace);
            repo::tidy(manifest, &mut self.problems);
        }
        // Whatever is unreadable here has mostly been reported already, and with a better place.
        if self.is_valid() {
            let unreadable = |manifest: &Manifest| {
                let why = Workload::from_object(&manifest.object, &Admission::default()).err()?;
                let problem = Diagnostic::error(format!("{}: {why}", manifest.object.key()));
                Some(problem.at(&manifest.position).hint("correct the pod template"))
            };
            self.problems.extend(self.manifests().filter_map(unreadable).collect::<Vec<_>>());
        }
    }
}

pub fn render(id: Option<RevisionId>, repository: Repository, known: &Scopes) -> Revision {
    let Repository {
        applications: mut documents,
        folders,
        metric_models,
        models,
        unreadable,
        mut problems,
        ..
    } = repository;
    let mut markers = Vec::new();
    let mut declared: Vec<(Header, Application)> = (documents.iter_mut())
        .map(|document| {
            let mut problems = Vec::new();
            markers.push(field::take_markers(document, &mut problems));
            let (header, components) = oam::render(document, &mut problems);
            let mut application =
                Application::new(&header.name, Origin::Application, components, problems);
            application.files.insert(Arc::clone(&document.position.file));
            (header, application)
        })
        .collect();
    let mut plain: Vec<Application> =
        folders.into_iter().map(|(path, folder)| folder_application(&path, folder)).collect();

    let everything = declared.iter().map(|(_, application)| application).chain(&plain);
    let scopes = known.with_definitions(
        everything.flat_map(Application::manifests).map(|manifest| &manifest.object),
    );
    plain.iter_mut().for_each(|application| application.finish("default", &scopes));
    declared
        .iter_mut()
        .for_each(|(header, application)| application.finish(&header.namespace, &scopes));
    let mut lone_slos = Vec::new();
    if repository.is_single_file {
        lone_slos = companions::check_alone(&models, &metric_models, &mut problems);
    } else {
        let mut companions = Companions::new(&documents, &models, &metric_models);
        for (((_, application), document), markers) in
            declared.iter_mut().zip(&documents).zip(&markers)
        {
            companions.attach(document, markers, application);
        }
        problems.extend(companions.unclaimed());
    }

    let stand_ins = unreadable.into_iter().map(|(path, problems)| {
        Application::new(&path, Origin::UnreadableFile, Vec::new(), problems)
    });
    let mut applications = name_uniquely(declared, plain.into_iter().chain(stand_ins));
    conflicts::report(&mut applications);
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
    }
}

/// Each workload is a component, and all other objects together are one more.
fn folder_application(path: &str, folder: Folder) -> Application {
    let component = |name: &str, manifests| Component {
        name: ComponentName::new(name),
        cluster: ClusterName::local(),
        depends_on: Vec::new(),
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
    declared: Vec<(Header, Application)>,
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
                positions.insert(application.name.clone(), header.position);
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
