//! Decides which column stands in for which metric.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use itertools::Itertools;

use super::table::{Column, Table, bare};
use crate::diagnostic::{Diagnostic, did_you_mean, fold, quoted_list};
use crate::fleet::{AppName, MetricName, Moment};
use crate::metric::{Batch, INSTANCE, Labels, Metric, MetricId, Source};
use crate::render::Revision;
use crate::sensor::{Site, labels_in};

/// The recording of one metric.
pub struct Feed {
    pub application: AppName,
    pub metric: MetricId,
    pub name: MetricName,
    series: Vec<Series>,
}

struct Series {
    labels: Labels,
    values: Vec<(Moment, f64)>,
    /// The usual time between two values.
    spacing: Duration,
}

/// `chosen` gives the headers of those metrics whose columns are not called after them.
pub fn feeds(
    revision: &Revision,
    table: &Table,
    chosen: &[(MetricName, String)],
    warnings: &mut Vec<Diagnostic>,
) -> Result<Vec<Feed>, Diagnostic> {
    let headers = || table.columns.iter().map(|column| column.header.as_str());
    if let Some((_, header)) =
        chosen.iter().find(|(_, header)| !headers().contains(&header.as_str()))
    {
        return Err(Diagnostic::error(format!("there is no column `{header}`"))
            .at(&table.header)
            .hint(did_you_mean(header, headers())));
    }
    let mut by_name: BTreeMap<String, Vec<(usize, &Column)>> = BTreeMap::new();
    for (index, column) in table.columns.iter().enumerate() {
        let stated = chosen
            .iter()
            .filter(|(_, header)| *header == column.header)
            .map(|(name, _)| fold(name.as_str()))
            .collect_vec();
        let in_labels = labels_in(&column.header).get("__name__").map(fold);
        let own = [Some(bare(&column.header)), Some(fold(&column.header)), in_labels]
            .into_iter()
            .flatten()
            .unique();
        let names = if stated.is_empty() { own.collect() } else { stated };
        names.into_iter().for_each(|name| by_name.entry(name).or_default().push((index, column)));
    }
    let (mut feeds, mut wanted, mut used) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
    for application in revision.applications.values() {
        let Some(model) = &application.metrics else { continue };
        for (id, metric) in
            model.metrics().filter(|(_, metric)| !matches!(metric.source, Source::Variable(..)))
        {
            wanted.insert(metric.name.as_str());
            let Some(columns) = names_of(metric).find_map(|name| by_name.get(&fold(name))) else {
                continue;
            };
            used.extend(columns.iter().map(|(index, _)| *index));
            let series = columns.iter().map(|(index, column)| {
                Ok(Series::new(*index, column, table.values(column, warnings)?))
            });
            let series = series.collect::<Result<_, Diagnostic>>()?;
            feeds.push(Feed {
                application: application.name.clone(),
                metric: id,
                name: metric.name.clone(),
                series,
            });
        }
    }
    if let Some((name, _)) = chosen
        .iter()
        .find(|(name, _)| feeds.iter().all(|feed| fold(feed.name.as_str()) != fold(name.as_str())))
    {
        return Err(Diagnostic::error(format!("there is no metric `{name}`"))
            .hint(did_you_mean(name.as_str(), wanted)));
    }
    let unused = headers()
        .enumerate()
        .filter(|(index, _)| !used.contains(index))
        .map(|(_, header)| header)
        .collect_vec();
    let hint = format!(
        "call a column after one of {}, or pass `--column METRIC=HEADER`",
        quoted_list(&wanted)
    );
    match (wanted.is_empty(), feeds.is_empty()) {
        (true, _) => {
            Err(Diagnostic::error("no application has a metric to replay")
                .hint("add a metric model"))
        }
        (_, true) if unused.is_empty() => {
            Err(Diagnostic::error("the file has no values").at(&table.header).hint(hint))
        }
        (_, true) => Err(Diagnostic::error(format!("no metric goes by {}", quoted_list(unused)))
            .at(&table.header)
            .hint(hint)),
        _ => {
            let warning = || {
                Diagnostic::warning(format!("no metric goes by {}", quoted_list(&unused)))
                    .at(&table.header)
                    .hint(hint)
            };
            warnings.extend((!unused.is_empty()).then(warning));
            Ok(feeds)
        }
    }
}

fn names_of(metric: &Metric) -> impl Iterator<Item = &str> {
    let alias = if let Source::Sensor(sensor) = &metric.source { sensor.alias() } else { None };
    [metric.name.as_str()].into_iter().chain(alias)
}

impl Series {
    fn new(index: usize, column: &Column, values: Vec<(Moment, f64)>) -> Self {
        let steps = values
            .iter()
            .tuple_windows()
            .map(|(before, after)| after.0.since(before.0))
            .sorted()
            .collect_vec();
        let (own, number) = (labels_in(&column.header), format!("column {index}"));
        let labels = own.iter().filter(|(name, _)| *name != "__name__").collect_vec();
        let labels = if labels.is_empty() { vec![(INSTANCE, &*number)] } else { labels };
        let spacing =
            steps.get(steps.len().saturating_sub(1) / 2).copied().unwrap_or(Duration::from_mins(1));
        Self { labels: Site::default().locate(&labels.into_iter().collect()), values, spacing }
    }

    /// A value stands until the next one is well overdue.
    fn at(&self, now: Moment) -> Option<(Moment, f64)> {
        let latest = self
            .values
            .get(self.values.partition_point(|(time, _)| *time <= now).checked_sub(1)?)?;
        (now.since(latest.0) < self.spacing * 3 / 2).then_some(*latest)
    }
}

impl Feed {
    /// From its first value until its last one has had its turn.
    pub fn span(&self) -> Option<(Moment, Moment)> {
        let first = self.series.iter().filter_map(|it| Some(it.values.first()?.0)).min();
        first.zip(self.series.iter().filter_map(|it| Some(it.values.last()?.0 + it.spacing)).max())
    }

    /// The instances whose recordings end in this time, which are taken for pods that were removed.
    pub fn ended(&self, from: Moment, to: Moment) -> impl Iterator<Item = String> {
        let ends = move |it: &&Series| {
            it.values
                .last()
                .is_some_and(|(last, _)| (from..=to).contains(&(*last + it.spacing * 3 / 2)))
        };
        self.series.iter().filter(ends).filter_map(|it| it.labels.get(INSTANCE).map(str::to_owned))
    }

    /// What a sensor would read now, and when the newest of that was recorded.
    pub fn at(&self, now: Moment) -> (Result<Batch, String>, Option<Moment>) {
        let found = self
            .series
            .iter()
            .filter_map(|series| Some((&series.labels, series.at(now)?)))
            .collect_vec();
        let samples =
            found.iter().map(|(labels, (_, value))| ((*labels).clone(), *value)).collect_vec();
        let batch = if samples.is_empty() {
            Err("the file has no value for a time".to_owned())
        } else {
            Ok(Batch { samples, flaw: None })
        };
        (batch, found.iter().map(|(_, (time, _))| *time).max())
    }
}
