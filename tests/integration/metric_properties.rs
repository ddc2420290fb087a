//! Windows and formulas, held against references that keep every sample and compute from scratch.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use proptest::prelude::*;
use stowage::fleet::{MetricName, Moment};
use stowage::metric::{
    self, Batch, Engine, History, Labels, MOST_SERIES, MetricModel, Monitor, Variables,
};
use stowage::repo::{TextFile, parse_yaml};

use crate::support::metrics::metric_model;
use crate::support::seeded;

const RAW: &str = "{name: raw, sensor: own}";

fn read(text: String) -> Result<Arc<MetricModel>, String> {
    let documents =
        parse_yaml(&TextFile { path: "m.yaml".into(), text }).map_err(|it| it.to_string())?;
    let mut problems = Vec::new();
    let model = metric::read(&Vec::from_iter(&documents), None, Variables::Unknown, &mut problems);
    problems.iter().find(|it| it.is_error()).map_or(Ok(Arc::new(model)), |it| Err(it.to_string()))
}

fn engine(metrics: &[&str]) -> Engine {
    Engine::new(read(metric_model(metrics, &[])).unwrap(), &BTreeMap::new())
}

fn at(seconds: u64) -> Moment {
    Moment::default() + Duration::from_secs(seconds)
}

/// Pods 0 and 1 share a host, and hosts 0 and 1 a zone.
fn labels(pod: usize) -> Labels {
    [("instance", pod), ("host", pod / 2), ("zone", pod / 4)]
        .map(|(name, it)| (name, it.to_string()))
        .into_iter()
        .collect()
}

fn push(engine: &mut Engine, time: u64, samples: impl IntoIterator<Item = (usize, f64)>) {
    let samples = samples.into_iter().map(|(pod, value)| (labels(pod), value)).collect();
    engine.push(at(time), [(engine.model.find("raw").unwrap(), samples)].into()).unwrap();
    engine.advance(at(time));
}

fn is_close(a: f64, b: f64) -> bool {
    a == b || (a - b).abs() <= 1e-9 * (1.0 + b.abs())
}

fn statistic(name: &str, values: &[f64]) -> f64 {
    let (count, sum) = (values.len() as f64, values.iter().sum::<f64>());
    match name {
        "mean" => sum / count,
        "add" => sum,
        "count" => count,
        "min" => values.iter().copied().fold(f64::INFINITY, f64::min),
        "max" => values.iter().copied().fold(f64::NEG_INFINITY, f64::max),
        _ => (values.iter().map(|it| (it - sum / count).powi(2)).sum::<f64>()
            / (count - 1.0).max(1.0))
        .sqrt(),
    }
}

#[derive(Clone, Copy)]
struct Sample {
    time: u64,
    pod: usize,
    value: f64,
}

#[derive(Debug)]
struct Case {
    statistic: &'static str,
    is_batch: bool,
    is_by_count: bool,
    size: u64,
    /// How many pods make a group, and what that is called.
    level: (usize, &'static str),
    is_ranked: bool,
}

impl Case {
    fn of(&self, samples: &[Sample]) -> f64 {
        let is_newest = |(index, it): &(usize, &Sample)| {
            samples[index + 1..].iter().all(|later| later.pod != it.pod)
        };
        let mut kept: Vec<f64> = samples
            .iter()
            .enumerate()
            .filter(|it| !self.is_ranked || is_newest(it))
            .map(|(_, it)| it.value)
            .collect();
        if self.is_by_count {
            kept.drain(..kept.len().saturating_sub(self.size as usize));
        }
        statistic(self.statistic, &kept)
    }

    /// What one group puts out at `now`, given all its samples so far. The clock ticks each second.
    fn output(&self, samples: &[Sample], now: u64) -> Vec<f64> {
        let is_fresh = |part: &[Sample]| part.last().is_some_and(|it| it.time == now);
        let within = |from: u64, to: u64| {
            samples.iter().copied().filter(|it| (from..to).contains(&it.time)).collect::<Vec<_>>()
        };
        match (self.is_batch, self.is_by_count) {
            (false, _) if !is_fresh(samples) => Vec::new(),
            (false, true) => vec![self.of(samples)],
            (false, false) => vec![self.of(&within((now + 1).saturating_sub(self.size), now + 1))],
            (true, true) => samples
                .chunks_exact(self.size as usize)
                .filter(|it| is_fresh(it))
                .map(|it| self.of(it))
                .collect(),
            (true, false) => {
                // Batches follow each other until one stays empty. The next sample then starts anew.
                let mut start = samples.first().map(|it| it.time);
                while let Some(from) = start.filter(|from| from + self.size <= now) {
                    let (end, batch) = (from + self.size, within(from, from + self.size));
                    if end == now && !batch.is_empty() {
                        return vec![self.of(&batch)];
                    }
                    start = if batch.is_empty() {
                        samples.iter().map(|it| it.time).find(|it| *it >= end)
                    } else {
                        Some(end)
                    };
                }
                Vec::new()
            }
        }
    }
}

fn case() -> impl Strategy<Value = Case> {
    let statistic = prop::sample::select(&["mean", "add", "count", "min", "max", "std"][..]);
    let level =
        prop::sample::select(&[(1, "instance"), (2, "host"), (4, "zone"), (99, "global")][..]);
    (statistic, any::<[bool; 3]>(), 1..12u64, level).prop_map(
        |(statistic, [is_batch, is_by_count, is_ranked], size, level)| Case {
            statistic,
            is_batch,
            is_by_count,
            size,
            level,
            is_ranked,
        },
    )
}

/// What arrives in each second.
fn arrivals(pods: usize) -> impl Strategy<Value = Vec<Vec<(usize, f64)>>> {
    let some = prop::collection::vec((0..pods, -1000.0..1000.0), 0..5);
    prop::collection::vec(prop_oneof![some, Just(Vec::new())], 1..80)
}

/// A formula's text, with no more brackets than it needs; how tightly that binds; and its value.
fn formula() -> impl Strategy<Value = (String, u8, f64)> {
    let named = prop::sample::select(
        &[
            ("a", 3.0),
            ("b-c", -0.5),
            ("[api].[a]", 3.0),
            ("api.d", 0.0),
            ("1e1", 10.0),
            (".25", 0.25),
        ][..],
    );
    let leaf = prop_oneof![
        named.prop_map(|(text, value)| (text.to_owned(), 9, value)),
        (0..5u8).prop_map(|it| (it.to_string(), 9, f64::from(it)))
    ];
    leaf.prop_recursive(5, 30, 3, |inner| {
        (0..14, inner.clone(), inner.clone(), inner).prop_map(|(choice, a, b, c)| {
            let operand = |(text, rank, _): &(String, u8, f64), least: u8| {
                if *rank < least { format!("({text})") } else { text.clone() }
            };
            let infix = |symbol: &str, rank: u8, value: f64| {
                (format!("{} {symbol} {}", operand(&a, rank), operand(&b, rank + 1)), rank, value)
            };
            let (x, y) = (a.2, b.2);
            let call = |text: String, value: f64| (text, 9, value);
            let unless_undefined =
                |value: f64| if x.is_nan() || y.is_nan() { f64::NAN } else { value };
            match choice {
                0 | 1 => infix("+", 1, x + y),
                2 | 3 => infix("-", 1, x - y),
                4 => infix("*", 2, x * y),
                5 => infix("/", 2, x / y),
                6 => infix("#", 2, x % y),
                7 => (format!("-{}", operand(&a, 3)), 3, -x),
                8 => (
                    format!("{}^{}", operand(&a, 5), operand(&b, 4)),
                    4,
                    unless_undefined(x.powf(y)),
                ),
                9 => call(format!("max({}, {})", a.0, b.0), unless_undefined(x.max(y))),
                10 => call(format!("sqrt(abs({}))", a.0), x.abs().sqrt()),
                11 => call(format!("floor({})", a.0), x.floor()),
                12 => call(format!("twice({})", a.0), x + x),
                _ => call(
                    format!("if({} < 1, {}, {})", a.0, b.0, c.0),
                    if x.is_nan() {
                        x
                    } else if x < 1.0 {
                        y
                    } else {
                        c.2
                    },
                ),
            }
        })
    })
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn windows_give_what_all_their_samples_would(case in case(), arrivals in arrivals(7), by_processing: bool) {
        let Case { statistic, is_batch, is_by_count, size, level: (pods, level), is_ranked } = case;
        let (kind, unit) = (if is_batch { "batch" } else { "sliding" }, if is_by_count { "events" } else { "s" });
        let rank = if is_ranked { "{type: rank, criteria: [PER_INSTANCE]}," } else { "" };
        let (by_level, by_group) = if by_processing { ("global", level) } else { (level, "global") };
        let window = format!("{{type: {kind}, size: {size} {unit}, processing: [{rank} {{type: group, criteria: {by_group}}}]}}");
        let mut engine = engine(&[RAW, &format!("{{name: x, formula: {statistic}(raw), level: {by_level}, window: {window}}}")]);
        let mut groups: BTreeMap<usize, Vec<Sample>> = BTreeMap::new();
        for (time, samples) in (0..).zip(arrivals) {
            samples.iter().for_each(|&(pod, value)| groups.entry(pod / pods).or_default().push(Sample { time, pod, value }));
            push(&mut engine, time, samples);
            let output = engine.output(engine.model.find("x").unwrap());
            let mut expected_in_all = 0;
            for (group, samples) in &groups {
                let own = output.iter().filter(|(labels, _)| labels.get(level).unwrap_or("0") == group.to_string());
                let (found, expected): (Vec<f64>, _) = (own.map(|it| it.1).collect(), case.output(samples, time));
                prop_assert!(found.len() == expected.len() && found.iter().zip(&expected).all(|(a, b)| is_close(*a, *b)), "at {time}: {found:?}, not {expected:?}");
                expected_in_all += expected.len();
            }
            prop_assert_eq!(output.len(), expected_in_all);
        }
    }

    #[test]
    fn a_schedule_lets_out_the_chosen_values_of_each_period(
        selection in prop::sample::select(&["all", "first", "last", "snapshot"][..]),
        period in 1..9u64,
        arrivals in arrivals(1),
    ) {
        let mut engine = engine(&[&format!("{{name: raw, sensor: own, output: {selection} {period} sec}}")]);
        let (mut seen, mut start): (Vec<(u64, f64)>, _) = (Vec::new(), None);
        for (time, samples) in (0..).zip(arrivals) {
            seen.extend(samples.iter().map(|(_, value)| (time, *value)));
            start = start.or(seen.first().map(|_| time));
            push(&mut engine, time, samples);
            let mut expected: Vec<f64> = Vec::new();
            if let Some(start) = start.filter(|start| time > *start && (time - start) % period == 0) {
                let is_inside = |it: &&(u64, f64)| it.0 + period > time || time == start + period || selection == "snapshot";
                expected = seen.iter().filter(is_inside).map(|it| it.1).collect();
            }
            match selection {
                "all" => {}
                "first" => expected.truncate(1),
                _ => expected = Vec::from_iter(expected.pop()),
            }
            let found: Vec<f64> = engine.output(engine.model.find("raw").unwrap()).iter().map(|it| it.1).collect();
            prop_assert_eq!(found, expected, "at {}", time);
        }
    }

    #[test]
    fn formulas_have_the_value_of_their_tree_and_read_back_as_printed((text, _, expected) in formula()) {
        let evaluate = |text: &str| {
            let metrics = ["{name: a, sensor: own}", "{name: b-c, sensor: own}", "{name: d, sensor: own}", &format!("{{name: x, formula: '{text}'}}")];
            let model = metric_model(&metrics, &[&format!("{{name: s, constraint: '{text} > 0'}}")]);
            let model = read(model + "functions: [{name: twice, arguments: [a], expression: a + a}]").unwrap();
            let given = [("a", 3.0), ("b-c", -0.5), ("d", 0.0)].map(|(name, value)| (MetricName::new(name), value));
            let engine = Engine::instant(Arc::clone(&model), &given.into(), [], BTreeMap::new());
            let value = engine.series(model.find("x").unwrap()).next().map_or(f64::NAN, |(_, value)| value);
            (value, model.describe(&model.slos[0].violation))
        };
        let (found, printed) = evaluate(&text);
        for found in [found, evaluate(printed.strip_suffix(" > 0").unwrap()).0] {
            prop_assert!(is_close(found, expected) || found.is_nan() && expected.is_nan(), "{text} or {printed}: {found}, not {expected}");
        }
    }

    #[test]
    fn no_text_in_a_metric_causes_a_panic(
        key in prop::sample::select(&["formula", "ref", "window", "output", "template", "sensor", "level"][..]),
        text in r"(raw|x|if|then|not|mean|sliding|all|int|netdata__|min|[0-9]{1,30}|[-+*/^#%(),.<>=\[\] eé_{}]){0,12}",
        value: f64,
    ) {
        let formula = if ["formula", "ref", "sensor"].contains(&key) { "" } else { "formula: mean(raw)," };
        let metric = format!("{{name: x, {formula} {key}: '{text}'}}");
        for slos in [&[][..], &[&*format!("{{name: s, constraint: '{text}'}}")]] {
            let metrics = if slos.is_empty() { &[RAW, &metric][..] } else { &[RAW] };
            if let Ok(model) = read(metric_model(metrics, slos)) {
                let mut engine = Engine::new(model, &BTreeMap::new());
                push(&mut engine, 1, [(0, value), (1, 2.0)]);
                prop_assert!(engine.reading().slos.len() <= slos.len());
            }
        }
    }
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn a_forecast_is_finite_and_never_below_the_present(steps in prop::collection::vec((0..4000u64, any::<f64>(), 1..60u64, -3.0..3.0), 1..8)) {
        let mut monitor = Monitor::new(read(metric_model(&[RAW], &["{name: s, constraint: raw > api.replicas}"])).unwrap(), &BTreeMap::new(), History::default());
        (monitor.lead, monitor.quantile) = (Duration::from_mins(1), Some(0.9));
        let (id, mut time) = (monitor.engine.model.find("raw").unwrap(), 0);
        for (pause, level, length, slope) in steps {
            time += pause;
            for step in 0..length {
                time += 20;
                monitor.engine.deliver(id, Ok(Batch { samples: vec![(labels(0), level + slope * step as f64)], flaw: None }));
                monitor.advance(at(time));
                let reading = monitor.reading();
                prop_assert!(reading.expected.iter().flatten().all(|(name, it)| it.is_finite() && *it >= reading.present[name]));
            }
        }
    }
}

#[test]
fn a_long_window_stays_small_and_close() {
    let metrics = [
        RAW,
        "{name: x, formula: add(raw), window: sliding 5000 s}",
        "{name: z, formula: add(raw), window: sliding 5000 events}",
    ];
    let mut monitor = Monitor::new(
        read(metric_model(&metrics, &[])).unwrap(),
        &BTreeMap::new(),
        History::default(),
    );
    (0..20_000).for_each(|time| push(&mut monitor.engine, time, [(0, 1.0)]));
    for name in ["x", "z"] {
        let sum = monitor.engine.value(monitor.engine.model.find(name).unwrap()).unwrap();
        assert!((5000.0..=5015.0).contains(&sum), "{name} is {sum}");
    }
    assert!(
        serde_json::to_string(&monitor.history(9)).unwrap().matches("count").count() <= 2 * 1024
    );
}

#[test]
fn a_failed_sensor_is_a_gap_in_all_that_follows_and_too_many_series_are_refused_by_name() {
    let mut engine = engine(&[
        "{name: raw, sensor: prometheus raw}",
        "{name: each, formula: raw / zone, level: instance}",
        "{name: zone, formula: add(raw), level: zone}",
        "{name: top, formula: max(each), window: sliding 1 min}",
        "{name: plain, formula: raw + 1}",
    ]);
    let [raw, top, plain] = ["raw", "top", "plain"].map(|name| engine.model.find(name).unwrap());
    let mut step = |time, batch: Result<Vec<(usize, f64)>, &str>| {
        let batch = batch.map(|it| Batch {
            samples: it.into_iter().map(|(pod, value)| (labels(pod), value)).collect(),
            flaw: None,
        });
        engine.deliver(raw, batch.map_err(str::to_owned));
        engine.advance(at(time));
        [top, plain].map(|id| engine.value(id).map_err(|gap| gap.to_string()))
    };
    let [share, several] = step(0, Ok(vec![(0, 1.0), (1, 3.0), (4, 2.0), (5, 2.0)]));
    assert_eq!(share, Ok(0.75));
    assert!(several.unwrap_err().contains("`raw` has several series"));
    assert_eq!(step(10, Err("down"))[0], Err("`raw`: down".to_owned()));
    assert_eq!(
        step(20, Ok(vec![(0, f64::NAN)]))[0],
        Err("`raw`: a value is not a number".to_owned())
    );
    assert_eq!(
        step(30, Ok((0..=MOST_SERIES).map(|pod| (pod, 1.0)).collect()))[0],
        Err("`raw`: it is over the limit of 20000 series".to_owned())
    );
    assert_eq!(step(40, Ok(vec![(0, 1.0), (1, 1.0)]))[0], Ok(0.75), "the window has kept its past");
}

#[test]
fn a_pushed_value_goes_stale() {
    let mut engine = engine(&[RAW]);
    let raw = engine.model.find("raw").unwrap();
    push(&mut engine, 0, [(0, 7.0)]);
    engine.advance(at(120));
    assert_eq!(engine.value(raw), Ok(7.0));
    engine.advance(at(121));
    assert_eq!(
        engine.value(raw).unwrap_err().reason,
        "nothing was pushed in the last 2m by a pod that is still there"
    );
}

#[test]
fn a_pod_that_was_removed_counts_no_longer_though_it_still_pushes() {
    let ranked = "{name: ranked, formula: add(raw), window: {size: 1 min, processing: {type: rank, criteria: instance}}}";
    let mut engine = engine(&[RAW, "{name: total, formula: add(raw)}", ranked]);
    push(&mut engine, 0, [(0, 150.0), (1, 150.0)]);
    engine.departed.insert("1".to_owned());
    push(&mut engine, 10, [(0, 300.0), (1, 20.0)]);
    assert_eq!(
        ["total", "ranked"].map(|name| engine.value(engine.model.find(name).unwrap())),
        [Ok(300.0), Ok(300.0)]
    );
}
