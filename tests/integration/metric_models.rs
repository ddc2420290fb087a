//! The language of metric models, as `check` and `plan` show it.

use serde_json::json;

use crate::support::metrics::{KEEP_UP, LOAD, measured, plan, shop};
use crate::support::{Repo, corpus};

#[test]
fn check_reports_every_mistake_with_its_line() {
    let repo = measured(
        KEEP_UP,
        &[
            LOAD,
            "{name: a, formula: b + 1}",
            "{name: b, formula: mean(a), window: sliding 1 min}",
            "{name: c, ref: d}",
            "{name: d, ref: '[api].[c]'}",
            "{name: dangling, ref: '[api].[laod]'}",
            "{name: misspelt, formula: 2 * laod}",
            "{name: unclosed, formula: '(load + 1'}",
            "{name: call, formula: meen(load)}",
            "{name: compound, formula: mean(load * 2)}",
            "{name: unit, formula: mean(load), window: sliding 5 minuts}",
            "{name: key, formula: mean(load), windw: sliding 5 min}",
            "{name: level, formula: mean(load), level: per_zome}",
            "{name: template, formula: load, template: percent}",
            "{name: away, sensor: {type: prometheus, config: {metric: up, url: 'http://elsewhere'}}}",
            "{name: path, sensor: {type: prometheus, config: {metric: up, port: 80, path: '@elsewhere/'}}}",
            "{name: kind, sensor: promethues up}",
            "{name: kind, type: constant, initial: 1}",
            "{name: bare}",
            "{name: idle, formula: load * 1, window: sliding 5 min}",
            "{name: 'x_{{ID}}', sensor: own}",
        ],
        &[
            "{name: number, type: slo, constraint: load}",
            "{name: range, type: slo, constraint: 1 < load < 2}",
            "{name: percent, type: slo, constraint: load > 80%}",
            "{name: operator, constraint: {type: metric, metric: load, operator: '>>', threshold: 1}}",
        ],
    );
    let scopes = "  scopes:\n    - {name: all, components: [api, apo]}\n";
    repo.write("metrics.yaml", repo.read("metrics.yaml") + scopes);
    insta::assert_snapshot!(repo.stowage(&["check"]).exits(1));
}

#[test]
fn an_slo_is_printed_as_its_violation_with_its_verdict() {
    let slos = [
        "{name: slow, type: slo, constraint: 200 < lag}",
        "{name: none, type: slo, constraint: ()}",
    ];
    let repo = measured(KEEP_UP, &[LOAD, "{name: lag, sensor: own}"], &slos);
    let rule = "SLO `slow` of shop: violated when 200 < lag\n  now ";
    repo.stowage(&["check"]).ok().says(&format!("{rule}unknown: no value for `lag`"));
    repo.stowage(&["check", "--metric", "lag=200"]).ok().says(&format!("{rule}met\n"));
    repo.stowage(&["plan", "--metric", "lag=240"])
        .ok()
        .says(&format!("{rule}violated: lag 240, over 200\n"));
    repo.stowage(&["check", "metrics.yaml"]).ok().says("violated when 200 < lag");
}

#[test]
fn every_form_of_constraint_has_its_verdict() {
    let cases = [
        ("a = 1", true),
        ("a == 2", false),
        ("a <> 1", false),
        ("1 =< a", true),
        ("a => 2", false),
        ("not a > 0 or b > 1", true),
        ("NOT (a > 0 OR b > 1)", false),
        ("a > 0 Or b > 5 and a > 5", true),
        ("b - 30 * a < 0", true),
        ("IF a > 0 THEN b > 5", false),
        ("IF a > 5 THEN b > 0", false),
        ("if (a > 5) then b > 5 else b > 1", true),
        ("a > 0 OR unset > 0", true),
        ("a > 5 AND unset > 0", false),
        ("{type: metric, metric: a, operator: '>=', threshold: 1}", true),
        (
            "{type: logical, operator: and, constraints: [a > 0, {metric: b, operator: <, threshold: 2}]}",
            false,
        ),
        ("{type: logical, operator: OR, constraints: [a > 1, b > 1]}", true),
        ("{type: conditional, if: a > 1, then: b > 9, else: b = 2}", true),
    ];
    let slos: Vec<String> = (0..)
        .zip(cases)
        .map(|(index, (text, _))| format!("{{name: s{index}, type: slo, constraint: {text}}}"))
        .collect();
    let metrics = [
        LOAD,
        "{name: a, type: constant, initial: 1}",
        "{name: b, formula: a * 2}",
        "{name: unset, sensor: own}",
    ];
    let repo = measured(KEEP_UP, &metrics, &slos.iter().map(String::as_str).collect::<Vec<_>>());
    let found = repo.stowage(&["check", "-o", "json"]).ok().json();
    for (index, (text, is_violated)) in cases.into_iter().enumerate() {
        assert_eq!(
            found["slos"][index]["state"],
            if is_violated { "violated" } else { "met" },
            "{text}"
        );
    }
}

#[test]
fn names_functions_templates_and_references_reach_the_model() {
    let repo = measured(
        "param total; param all.twice; param ms_left; var api.replicas >= total + all.twice + ms_left, <= 60;",
        &[],
        &[],
    );
    repo.write(
        "metrics.yaml",
        "apiVersion: nebulous/v1
kind: MetricModel
shared: &whole {type: int, range: [0, inf], unit: none}
templates: [{id: small, type: double, range: [0, 10]}]
functions:
  - {name: scaled, arguments: [x, by], expression: 'x * by + offset(0)'}
  - {name: offset, arguments: [x], expression: 'x + 1'}
spec:
  components:
    - name: api
      metrics:
        - {name: raw-lag, sensor: {type: prometheus lag}, template: small, output: {schedule: {value: 30}}}
        - {name: lag, formula: max(raw-lag), window: {type: batch, size: {value: 3, unit: events}}}
        - {name: twice, formula: 2 * lag}
        - {name: ms-left, formula: raw-lag-lag+0.6, template: *whole, grouping: PER_ZONE}
    - {name: spec-comp, metrics: []}
  scopes:
    - name: all
      components: '*'
      metrics:
        - {name: lag, ref: '[api].[lag]'}
        - {name: twice, formula: '[api].[twice] * 2', template: double 0 inf ms}
        - {name: total, formula: 'scaled(lag, 2) + api.twice', busy-status: true}
",
    );
    let params = shop(plan(&repo, &["raw-lag=3"]))["params"].take();
    assert_eq!(params, json!({"total": 13, "all.twice": 12, "ms_left": 1}));
    plan(&repo, &["raw-lag=11"]).ok().says("`raw-lag`: a value is outside its template");
    repo.edit("size.ampl", "all.twice", "twice");
    repo.stowage(&["check"])
        .exits(1)
        .says("several metrics are called `twice`")
        .says("`api.twice`, `all.twice`");
}

#[test]
fn what_is_past_a_limit_is_refused() {
    let doubling = (1..40)
        .map(|n| format!("{{name: f{n}, arguments: [x], expression: 'f{0}(x) + f{0}(x)'}}", n - 1));
    let functions = format!(
        "functions: [{{name: f0, arguments: [x], expression: x}}, {{name: r, arguments: [x], expression: 'r(x)'}}, {}]\n",
        doubling.collect::<Vec<_>>().join(", ")
    );
    for (formula, message) in [
        (format!("{}load{}", "(".repeat(60), ")".repeat(60)), "limit of 50 levels"),
        (format!("load{}", "+1".repeat(600)), "limit of 500 operations"),
        ("load ".repeat(1000), "limit of 4000 bytes"),
        ("f39(load)".to_owned(), "limit of 500 operations"),
        ("r(load)".to_owned(), "the function `r` calls itself"),
    ] {
        let repo = measured(KEEP_UP, &[LOAD, &format!("{{name: x, formula: '{formula}'}}")], &[]);
        repo.write("metrics.yaml", repo.read("metrics.yaml") + &functions);
        repo.stowage(&["check"]).exits(1).says("metrics.yaml:8:").says(message);
    }
    let longest = format!("{{name: load, formula: 'raw{}'}}", "+1".repeat(490));
    let repo = measured(KEEP_UP, &["{name: raw, sensor: own}", &longest], &[]);
    assert_eq!(shop(plan(&repo, &["raw=10"]))["sizes"]["api.replicas"], 5.0);
}

#[test]
fn each_metric_model_of_the_corpus_loads_or_is_told_its_flaw() {
    let Some(folder) = corpus("nebulous") else { return };
    let repo = Repo::new();
    let check = |text: &str| {
        repo.write("metrics.yaml", text);
        repo.stowage(&["check", "metrics.yaml"])
    };
    let read = |name: &str| std::fs::read_to_string(folder.join(name)).unwrap();
    let files = std::fs::read_dir(&folder).unwrap().map(|file| file.unwrap().file_name());
    assert_eq!(files.filter(|name| name.to_string_lossy().starts_with("metrics-")).count(), 5);

    check(&read("metrics-empty.yaml")).ok();

    let complex = read("metrics-complex.yaml");
    check(&complex)
        .exits(1)
        .says(":33:11: there is no metric `comp_C`\n  hint: did you mean `comp_c`?");
    check(&complex.replace("comp_C", "comp_c")).ok().says("violated when comp_E < 10");

    let surveillance = read("metrics-surveillance.yaml");
    check(&surveillance)
        .exits(1)
        .says("unknown version `nebulous/v11`")
        .says(":272:11: there is no metric `[video-capture].[instances]`");
    check(&surveillance.replace("[instances]", "[vc_instance_number]"))
        .ok()
        .says("violated when fps - 30 * vc_instance_number < 0");

    let extension = read("metrics-extension.yaml");
    check(&extension).exits(1).says("this metric model has no header");
    let extension = extension.replace("#apiVersion", "apiVersion").replace("#kind", "kind");
    check(&extension).exits(1).says("the placeholder `{{RANDOM}}` was never filled in");
    check(&extension.replace("{{RANDOM}}", "1")).ok().says("0 errors, 0 warnings");

    let mqtt = read("metrics-mqtt.json");
    check(&mqtt).exits(1).says("inside a wrapper");
    let inner = serde_json::from_str::<serde_json::Value>(&mqtt).unwrap()["yaml"].to_string();
    check(&inner).ok().says("violated when currentcpu > -100000").says("0 errors, 0 warnings");
}
