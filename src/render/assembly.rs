//! Joins the parts of a repository into applications, and does what needs more than one file.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::json;

use super::companions::{self, Companions};
use super::part::Part;
use super::releases::{self, Outcome};
use super::{
    Application, Component, Elsewhere, Origin, Revision, Scopes, conflicts, intents, order, ports,
    reservations,
};
use crate::diagnostic::{Diagnostic, Position, has_errors};
use crate::fleet::{AppName, ClusterName, RevisionId, pod_template_path};
use crate::helm::Shelf;
use crate::oam::Header;
use crate::repo::{
    Answers, Definitions, Folder, Job, ModelFile, Node, Repository, folder_of, join,
};
use crate::supply::Supply;

/// `repository` has what is in none of the parts.
pub fn assemble<'a>(
    id: Option<RevisionId>,
    repository: Repository,
    parts: impl IntoIterator<Item = &'a Part>,
    scopes: &Scopes,
    answers: &Answers,
) -> Revision {
    let Repository { models, mut problems, mut bases, mut unbuilt, charts, root, .. } = repository;
    let (mut written, mut metric_models, mut supply) = (Vec::new(), Vec::new(), Vec::new());
    let mut folders: BTreeMap<String, (Folder, Outcome)> = BTreeMap::new();
    let mut unreadable: BTreeMap<&str, Vec<Diagnostic>> = BTreeMap::new();
    for part in parts {
        written.extend(&part.applications);
        metric_models.extend(&part.metric_models);
        supply.extend(&part.supply);
        for (path, Folder { manifests, releases, problems }) in &part.folders {
            let (folder, _) = folders.entry(path.clone()).or_default();
            folder.manifests.extend_from_slice(manifests);
            folder.releases.extend_from_slice(releases);
            folder.problems.extend_from_slice(problems);
        }
        for (path, problems) in &part.unreadable {
            unreadable.entry(path).or_default().extend_from_slice(problems);
        }
    }
    // A mistake there holds no application, but until it is mended nothing is let go.
    let mut mistakes = Vec::new();
    let supply = Supply::read(&supply, &mut mistakes);
    for problem in &mistakes {
        unreadable
            .entry(problem.position.as_ref().map_or("", |it| &it.file))
            .or_default()
            .push(problem.clone());
    }
    let mut declared: Vec<_> =
        written.iter().map(|it| (&it.header, it.application.clone())).collect();

    let plain = folders.values().flat_map(|(it, _)| &it.manifests);
    let objects =
        declared.iter().flat_map(|(_, it)| it.manifests()).chain(plain).map(|it| &it.object);
    let objects = objects.filter(|it| releases::is_for_shelf(it)).map(|it| (it.key(), it.clone()));
    let mut shelf = Shelf::new(answers, scopes, &charts, &root, objects.collect());
    declared.iter_mut().for_each(|(_, it)| releases::expand_components(it, &mut shelf));
    // What cannot be read may be just what refers to a chart.
    let own = declared.iter().flat_map(|(_, it)| &it.problems);
    let mistakes = own
        .chain(folders.values().flat_map(|(it, _)| &it.problems))
        .chain(unreadable.values().flatten());
    let doubtful = mistakes
        .filter(|it| it.is_error())
        .find_map(|it| Some(Arc::clone(&it.position.as_ref()?.file)));
    bases.extend(releases::expand_folders(&mut folders, &mut shelf));
    unbuilt = unbuilt.or(doubtful.filter(|_| {
        charts.watched.iter().any(|it| !bases.contains(join(it, crate::repo::CHART_FILE).as_str()))
    }));
    let chart_sources = shelf.used_addresses;

    let mut plain: Vec<(String, Application)> = folders
        .into_iter()
        .map(|(path, (folder, outcome))| (path.clone(), folder_application(&path, folder, outcome)))
        .collect();
    let mut lone_slos = Vec::new();
    if repository.is_single_file {
        lone_slos = companions::check_alone(&models, &metric_models, &mut problems);
    } else {
        let documents = written.iter().map(|it| &it.document);
        let stand_ins = stand_ins(&plain, documents.clone(), &models, &metric_models);
        let documents: Vec<_> = documents.chain(stand_ins.values()).collect();
        let mut companions = Companions::new(&documents, &models, &metric_models);
        for ((_, application), it) in declared.iter_mut().zip(&written) {
            companions.attach(&it.document, &it.markers, application);
        }
        for (document, application) in
            plain.iter_mut().filter_map(|(path, it)| Some((stand_ins.get(path)?, it)))
        {
            let namespace = application.manifests().find_map(|it| it.object.metadata("namespace"));
            application.namespace = namespace.unwrap_or_default().to_owned();
            companions.attach(document, &[], application);
        }
        problems.extend(companions.unclaimed());
    }

    let unreadable = unreadable
        .into_iter()
        .map(|(path, it)| Application::new(path, Origin::UnreadableFile, Vec::new(), it));
    let mut applications =
        name_uniquely(declared, plain.into_iter().map(|(_, it)| it).chain(unreadable));
    if !repository.is_single_file {
        ports::connect(&mut applications);
        problems.extend(reservations::unknown_users(&applications, &supply));
    }
    reservations::apply(&mut applications, &supply);
    conflicts::share(&mut applications);
    conflicts::report(&mut applications);
    if !repository.is_single_file {
        order::check(&mut applications);
        releases::check(&mut applications);
    }
    for application in applications.values_mut() {
        let found = intents::check(application);
        application.problems.extend(found);
        application.problems.sort();
        application.problems.dedup();
    }
    if applications.values().all(|it| !has_errors(&it.problems)) {
        problems.extend(broken_definitions(&repository.definitions, answers));
    }
    Revision {
        id,
        applications,
        problems,
        supply,
        config: repository.config,
        policies: repository.policies,
        snapshots: repository.snapshots,
        lone_slos,
        recorded_metrics: repository.recorded_metrics,
        elsewhere: Elsewhere::default(),
        unbuilt,
        bases,
        chart_sources,
        asked: BTreeSet::new(),
    }
}

/// Each workload is a component, and all other objects together are one more.
fn folder_application(path: &str, folder: Folder, outcome: Outcome) -> Application {
    let component = |name: &str, manifests| Component::new(name, ClusterName::local(), manifests);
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
    let name = if path.is_empty() { "root" } else { path };
    Application { outcome, ..Application::new(name, Origin::Folder, components, folder.problems) }
}

/// A document for each folder that has workloads, a model and no Application, for that model to bind to.
fn stand_ins<'a>(
    folders: &[(String, Application)],
    applications: impl Iterator<Item = &'a Node>,
    models: &[ModelFile],
    metric_models: &[&Node],
) -> BTreeMap<String, Node> {
    let files = models.iter().filter(|it| companions::is_model(it)).map(|it| &it.path);
    let mut modelled: BTreeSet<&str> = files
        .chain(metric_models.iter().map(|it| &it.position.file))
        .map(|it| folder_of(it))
        .collect();
    applications.for_each(|it| _ = modelled.remove(folder_of(&it.position.file)));
    let has_workload =
        |it: &Application| it.manifests().any(|it| pod_template_path(&it.object.kind()).is_some());
    let folders =
        folders.iter().filter(|(path, it)| modelled.contains(path.as_str()) && has_workload(it));
    folders
        .map(|(path, _)| {
            (path.clone(), Node::from_json(&json!({}), &Position::start_of(&join(path, "."))))
        })
        .collect()
}

/// One that no application uses holds none.
fn broken_definitions(definitions: &Definitions, answers: &Answers) -> Vec<Diagnostic> {
    let nothing = json!({"role": "", "context": {}, "given": {}});
    let tried = definitions
        .values()
        .map(|it| (it, answers.run(Job::Call(Arc::clone(it), vec![nothing.clone()]))));
    let broken = tried.filter_map(|(script, answer)| Some(answer.err()?.or_in(&script.path)));
    let warning = |it: Diagnostic| {
        let problem = Diagnostic::warning(format!("this definition is broken: {}", it.message));
        Diagnostic {
            position: it.position,
            ..problem.hint("it would hold each application that uses it")
        }
    };
    broken.map(warning).collect()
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
