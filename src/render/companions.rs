//! Finds the Application that each optimisation model and metric model belongs to.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::field::Marker;
use super::{Application, binding};
use crate::ampl::{MetricValues, Model, Sources, essence};
use crate::diagnostic::{Diagnostic, Position, did_you_mean, has_errors};
use crate::fleet::{AppName, digest};
use crate::metric::{self, Engine, SloStatus, Variables};
use crate::oam::{METRICS_ANNOTATION, MODEL_ANNOTATION};
use crate::repo::{ModelFile, Node, extension, folder_of, resolve};

pub struct Companions<'a> {
    models: Pool<'a, ModelFile>,
    metric_models: Pool<'a, Node>,
}

impl<'a> Companions<'a> {
    pub fn new(
        applications: &[&'a Node],
        models: &'a [ModelFile],
        metric_models: &[&'a Node],
    ) -> Self {
        let models = models.iter().map(|file| Candidate {
            item: file,
            name: None,
            position: Position::start_of(&file.path),
        });
        let metric_models = metric_models.iter().copied().map(|document| Candidate {
            item: document,
            name: document.text_at(&["metadata", "name"]),
            position: document.position.clone(),
        });
        Self {
            models: Pool::new("model", MODEL_ANNOTATION, models.collect(), applications),
            metric_models: Pool::new(
                "metric model",
                METRICS_ANNOTATION,
                metric_models.collect(),
                applications,
            ),
        }
    }

    pub fn attach(&mut self, document: &Node, markers: &[Marker], application: &mut Application) {
        let problems = &mut application.problems;
        let documents = self.metric_models.claim(document, problems);
        let files = self.models.claim(document, problems);
        application
            .files
            .extend(documents.iter().map(|document| Arc::clone(&document.position.file)));
        application.files.extend(files.iter().map(|file| Arc::clone(&file.path)));

        if !files.is_empty() || !markers.is_empty() {
            let texts = files
                .iter()
                .filter_map(|file| file.text.as_ref().ok())
                .map(|file| essence(&file.text));
            let ranges = markers.iter().map(|marker| (&marker.variable, marker.range));
            let digest = digest(
                format!("{:?}{:?}", Vec::from_iter(texts), Vec::from_iter(ranges)).as_bytes(),
            );
            let model = parse_model(files, markers, problems);
            application.sizing = Some(binding::bind(
                model,
                digest,
                markers,
                document,
                &application.components,
                problems,
            ));
        }
        if documents.is_empty() {
            return;
        }
        let declared = binding::declared(document, &application.components);
        let model = application.sizing.as_ref().map(|sizing| &sizing.model);
        let variables = model.into_iter().flat_map(Model::variables).filter(|it| !it.is_indexed);
        let variables: Vec<&str> = variables.map(|variable| variable.name).collect();
        let mut metrics =
            metric::read(&documents, Some(&declared), Variables::Declared(&variables), problems);
        let params = model.into_iter().flat_map(Model::metrics).filter(|param| param.is_used);
        problems.extend(params.filter_map(|param| metrics.supply(param)));
        application.metrics = Some(Arc::new(metrics));
    }

    pub fn unclaimed(&self) -> impl Iterator<Item = Diagnostic> {
        self.models.unclaimed(is_model).chain(self.metric_models.unclaimed(|_| true))
    }
}

/// `.dat` and `.mod` are also the endings of many things that are no models.
pub fn is_model(file: &ModelFile) -> bool {
    let declares_variable =
        |text: &str| text.lines().any(|line| line.trim_start().starts_with("var "));
    extension(&file.path) == "ampl"
        || file.text.as_ref().is_ok_and(|file| declares_variable(&file.text))
}

/// Reports what can be said of them without their Application.
pub fn check_alone(
    models: &[ModelFile],
    metric_models: &[&Node],
    problems: &mut Vec<Diagnostic>,
) -> Vec<(AppName, SloStatus)> {
    parse_model(models.iter().collect(), &[], problems);
    let mut slos = Vec::new();
    for document in metric_models {
        let model = metric::read(&[*document], None, Variables::Unknown, problems);
        let reading = (!has_errors(problems)).then(|| {
            Engine::instant(Arc::new(model), &MetricValues::new(), [], BTreeMap::new()).reading()
        });
        slos.extend(
            reading
                .into_iter()
                .flat_map(|it| it.slos)
                .map(|slo| (AppName::new(&document.position.file), slo)),
        );
    }
    slos
}

/// Reports every mistake that depends on neither a metric nor the fleet.
fn parse_model(
    files: Vec<&ModelFile>,
    markers: &[Marker],
    problems: &mut Vec<Diagnostic>,
) -> Model {
    problems.extend(files.iter().filter_map(|file| file.text.clone().err()));
    let texts = files.iter().filter_map(|file| file.text.as_ref().ok());
    let (data, models) = texts.partition(|file| extension(&file.path) == "dat");
    let variables = markers.iter().map(|it| (it.variable.as_str(), &it.position)).collect();
    let model = Model::parse(&Sources { models, data, variables }, problems);
    model.instantiate(&MetricValues::new(), None, problems);
    model
}

struct Candidate<'a, T> {
    item: &'a T,
    name: Option<&'a str>,
    position: Position,
}

/// The companions of one kind.
struct Pool<'a, T> {
    noun: &'static str,
    annotation: &'static str,
    candidates: Vec<Candidate<'a, T>>,
    /// Candidates by their path and by their name.
    by_reference: BTreeMap<String, Vec<usize>>,
    /// Candidates that no annotation names, by folder.
    unnamed: BTreeMap<String, Vec<usize>>,
    applications_in_folder: BTreeMap<&'a str, usize>,
    claimed: BTreeSet<usize>,
}

impl<'a, T> Pool<'a, T> {
    fn new(
        noun: &'static str,
        annotation: &'static str,
        candidates: Vec<Candidate<'a, T>>,
        applications: &[&'a Node],
    ) -> Self {
        let mut by_reference: BTreeMap<String, Vec<usize>> = BTreeMap::new();
        for (index, candidate) in candidates.iter().enumerate() {
            for reference in [Some(&*candidate.position.file), candidate.name].into_iter().flatten()
            {
                by_reference.entry(reference.to_owned()).or_default().push(index);
            }
        }
        let (unnamed, applications_in_folder, claimed) = Default::default();
        let mut pool = Self {
            noun,
            annotation,
            candidates,
            by_reference,
            unnamed,
            applications_in_folder,
            claimed,
        };
        for application in applications {
            *pool
                .applications_in_folder
                .entry(folder_of(&application.position.file))
                .or_default() += 1;
            pool.claimed.extend(pool.named_by(application, &mut Vec::new()).into_iter().flatten());
        }
        for (index, candidate) in
            pool.candidates.iter().enumerate().filter(|(index, _)| !pool.claimed.contains(index))
        {
            pool.unnamed
                .entry(folder_of(&candidate.position.file).to_owned())
                .or_default()
                .push(index);
        }
        pool
    }

    /// `None` without the annotation. It lists names, or paths from the Application's folder or the top.
    fn named_by(&self, application: &Node, problems: &mut Vec<Diagnostic>) -> Option<Vec<usize>> {
        let annotation = application.find(&["metadata", "annotations", self.annotation])?;
        let mut named = Vec::new();
        for reference in
            annotation.text()?.split(',').map(str::trim).filter(|reference| !reference.is_empty())
        {
            let paths = [folder_of(&application.position.file), ""]
                .map(|folder| resolve(folder, reference));
            match paths.into_iter().flatten().find_map(|path| self.by_reference.get(&path)) {
                Some(found) => named.extend(found),
                None => {
                    let problem =
                        Diagnostic::error(format!("there is no {} `{reference}`", self.noun));
                    problems.push(problem.at(&annotation.position).hint(did_you_mean(
                        reference,
                        self.by_reference.keys().map(String::as_str),
                    )));
                }
            }
        }
        Some(named)
    }

    fn claim(&mut self, application: &Node, problems: &mut Vec<Diagnostic>) -> Vec<&'a T> {
        let folder = folder_of(&application.position.file);
        let indices = self.named_by(application, problems).unwrap_or_else(|| {
            let beside = self.unnamed.get(folder).cloned().unwrap_or_default();
            self.claimed.extend(&beside);
            let Some(&first) =
                beside.first().filter(|_| self.applications_in_folder.get(folder) > Some(&1))
            else {
                return beside;
            };
            let problem = Diagnostic::error(format!(
                "several Applications share a folder with this {}",
                self.noun
            ))
            .hint(format!(
                "name it in the annotation `{}` of the one that it belongs to",
                self.annotation
            ));
            problems.push(problem.at(&self.candidates[first].position));
            Vec::new()
        });
        indices.into_iter().map(|index| self.candidates[index].item).collect()
    }

    fn unclaimed(&self, matters: impl Fn(&T) -> bool) -> impl Iterator<Item = Diagnostic> {
        let candidates = self.candidates.iter().enumerate();
        candidates
            .filter(move |(index, candidate)| {
                !self.claimed.contains(index) && matters(candidate.item)
            })
            .map(|(_, candidate)| {
                Diagnostic::warning(format!("this {} belongs to no Application", self.noun))
                    .at(&candidate.position)
                    .hint(format!(
                        "put it in an Application's folder, or name it in the annotation `{}`",
                        self.annotation
                    ))
            })
    }
}
