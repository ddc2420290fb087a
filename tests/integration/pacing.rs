//! When sizes follow the metrics, on the simulated clock of `replay`.

use serde_json::Value;

use crate::support::fleet::{node, pods, repo};
use crate::support::metrics::{API, KEEP_UP, LOAD, measured, write};
use crate::support::{Repo, app};

const BUSY: &str = "{name: busy, constraint: load / api.replicas > 100}";
const NO_FORECAST: &str = "[scaling]\nforecast = false\n";

/// One row for each minute.
fn replay(
    repo: &Repo,
    header: &str,
    rows: impl IntoIterator<Item = impl std::fmt::Display>,
) -> Value {
    let rows: String =
        (0..).zip(rows).map(|(minute, row)| format!("{},{row}\n", 60 * minute)).collect();
    repo.write("load.csv", format!("time,{header}\n{rows}"));
    repo.stowage(&["replay", "--metrics", "load.csv", "-o", "json"]).ok().json()
}

/// Each value for so many minutes.
fn held<'a>(spans: &[(usize, &'a str)]) -> Vec<&'a str> {
    spans.iter().flat_map(|(minutes, value)| std::iter::repeat_n(*value, *minutes)).collect()
}

fn decisions(report: &Value) -> Vec<String> {
    let line = |it: &Value| {
        format!("{} {}", &it["time"].as_str().unwrap()[11..19], it["text"].as_str().unwrap())
    };
    report["applications"][0]["decisions"].as_array().unwrap().iter().map(line).collect()
}

fn calm(model: &str, metrics: &[&str], slos: &[&str]) -> Repo {
    let repo = measured(model, metrics, slos);
    repo.write("stowage.toml", NO_FORECAST);
    repo
}

#[test]
fn growth_is_prompt_and_shrinking_waits_out_the_window() {
    let repo = calm(KEEP_UP, &[LOAD], &[BUSY]);
    let report = replay(
        &repo,
        "load",
        held(&[(10, "250"), (10, "840"), (2, "100"), (1, "450"), (17, "100")]),
    );
    assert_eq!(
        decisions(&report),
        [
            "00:10:00 api 3 to 9: load / api.replicas 280, over 100",
            "00:25:00 api 9 to 5: load 450, was 840",
            "00:28:00 api 5 to 1: load 100, was 450",
        ]
    );
    // The new pods take a minute. One node at 1 an hour is in use for 40 minutes.
    assert_eq!([&report["violation_seconds"], &report["changes"]], [60, 3]);
    assert_eq!(report["cost"], 0.6667);
    assert_eq!(
        report["applications"][0]["pod_hours"],
        (3.0 * 10.0 + 9.0 * 15.0 + 5.0 * 3.0 + 12.0) / 60.0
    );
    let chart = repo.read("replay.svg");
    assert!(
        ["<svg", "load of shop", "api.replicas", "SLO violated"]
            .iter()
            .all(|part| chart.contains(part))
    );
}

#[test]
fn p37_a_missing_or_unusable_value_holds_what_runs_and_starts_the_window_again() {
    let metrics = ["{name: load, sensor: prometheus load, template: double -9 9000}"];
    for model in [KEEP_UP, &KEEP_UP.replace("param load;", "param load default 0;")] {
        let repo = calm(&model.replace("param load", "param load >= 0"), &metrics, &[]);
        for odd in ["", "99999", "-1"] {
            let report =
                replay(&repo, "load", held(&[(10, "2000"), (3, "100"), (20, odd), (10, "100")]));
            assert_eq!(decisions(&report), ["00:38:00 api 20 to 1: load 100, was 2000"], "{odd:?}");
            assert!(report["applications"][0]["held_seconds"].as_u64() > Some(19 * 60));
            assert_eq!(report["problems"].as_array().unwrap().len(), 1, "{report}");
        }
    }
}

#[test]
fn a_start_scales_nothing_down_before_its_windows_are_full() {
    let repo = repo(
        &[("stowage.toml", NO_FORECAST)],
        &[
            vec![node("a", 64, "1")],
            pods("api", "a", 20, serde_json::json!({"cpu": 1, "memory": "1Gi"})),
        ],
    );
    write(&repo, KEEP_UP, &[LOAD], &[]);
    assert_eq!(
        decisions(&replay(&repo, "load", held(&[(30, "100")]))),
        ["00:05:00 api 20 to 1: load 100"]
    );
    write(
        &repo,
        KEEP_UP,
        &[
            "{name: raw, sensor: prometheus raw}",
            "{name: load, formula: add(raw), window: sliding 10 min}",
        ],
        &[],
    );
    assert_eq!(
        decisions(&replay(&repo, "raw", held(&[(30, "10")]))),
        ["00:15:00 api 20 to 6: load 600, was 10"]
    );
}

#[test]
fn one_component_grows_while_another_waits_to_shrink() {
    let model = format!(
        "{KEEP_UP} param jobs; var batch.replicas integer >= 1, <= 9; c: batch.replicas = jobs;"
    );
    let repo = calm(&model, &[LOAD, "{name: jobs, sensor: prometheus jobs}"], &[]);
    repo.write("app.yaml", app("shop", &[API, &API.replace("api", "batch")]));
    let report = replay(&repo, "load,jobs", held(&[(10, "100,8"), (10, "500,2")]));
    let changes: Vec<String> =
        decisions(&report).iter().map(|line| line.split(": ").next().unwrap().to_owned()).collect();
    assert_eq!(changes, ["00:10:00 api 1 to 5", "00:15:00 batch 8 to 2"]);
}

#[test]
fn an_slo_that_only_a_smaller_size_meets_does_not_wait() {
    let repo = calm(KEEP_UP, &[LOAD], &["{name: idle, constraint: load / api.replicas < 20}"]);
    let report = replay(&repo, "load", held(&[(10, "900"), (10, "100")]));
    assert_eq!(decisions(&report), ["00:10:00 api 9 to 1: load 100, was 900"]);
    let repo = calm(KEEP_UP, &[LOAD], &["{name: always, constraint: load > 0}"]);
    assert_eq!(
        decisions(&replay(&repo, "load", held(&[(10, "900"), (10, "100")]))),
        ["00:15:00 api 9 to 1: load 100, was 900"]
    );
}

#[test]
fn pods_restart_for_a_new_size_at_most_hourly_and_the_count_makes_up_for_it() {
    let model = "param load; var api.replicas integer >= 1, <= 20; var api.cpu integer >= 1, <= 8;
        c: 100 * api.replicas * api.cpu >= load; minimize pods: api.replicas;";
    let report =
        replay(&calm(model, &[LOAD], &[]), "load", held(&[(10, "100"), (10, "200"), (60, "600")]));
    assert_eq!(
        decisions(&report),
        [
            "00:10:00 api cpu 1 to 2: load 200, was 100",
            "00:20:00 api 1 to 3: load 600, was 200",
            "01:10:00 api 3 to 1, cpu 2 to 6: load 600"
        ],
    );
    let model = "param load; var api.cpu >= 1, <= 8; c: 100 * api.cpu >= load;";
    let report =
        replay(&calm(model, &[LOAD], &[]), "load", held(&[(10, "100"), (10, "200"), (60, "600")]));
    assert_eq!(
        decisions(&report),
        [
            "00:10:00 api cpu 1 to 2: load 200, was 100",
            "01:10:00 api cpu 2 to 6: load 600, was 200"
        ]
    );
    assert!(report["problems"].to_string().contains("at most hourly"));
}

#[test]
fn a_memory_limit_is_lowered_only_on_opt_in() {
    let repo =
        calm("param load; var api.memory >= 100, <= 4096; c: api.memory >= load;", &[LOAD], &[]);
    let rows = held(&[(10, "512"), (10, "2048"), (120, "256")]);
    let raised = "00:10:00 api memory 512Mi to 2Gi: load 2048, was 512";
    assert_eq!(decisions(&replay(&repo, "load", &rows)), [raised]);
    repo.write("stowage.toml", format!("{NO_FORECAST}lower_memory_limits = true"));
    assert_eq!(
        decisions(&replay(&repo, "load", &rows)),
        [raised, "01:10:00 api memory 2Gi to 256Mi: load 256, was 2048"]
    );
}

#[test]
fn a_forecast_acts_before_a_rise_becomes_a_violation() {
    let repo = measured(KEEP_UP, &[LOAD], &[BUSY]);
    let ramp = || (0..90).map(|minute| 200 + 30 * minute);
    let settings = "[scaling]\nsample_interval = '1m'\nstartup = '3m'\n";
    repo.write("stowage.toml", settings);
    let ahead = replay(&repo, "load", ramp());
    repo.write("stowage.toml", format!("{settings}forecast = false"));
    let behind = replay(&repo, "load", ramp());
    let [ahead_seconds, behind_seconds] =
        [&ahead, &behind].map(|it| it["violation_seconds"].as_u64().unwrap());
    assert!(
        ahead_seconds <= 20 * 60 && behind_seconds >= 70 * 60,
        "{ahead_seconds} and {behind_seconds}"
    );
    assert!(decisions(&ahead).last().unwrap().contains(", expected "));
}

#[test]
fn a_daily_step_is_expected_from_the_third_day_on() {
    let repo = measured(KEEP_UP, &[LOAD], &[BUSY]);
    repo.write("stowage.toml", "[scaling]\nsample_interval = '1m'\nstartup = '5m'");
    let minutes = (0..3 * 1440 + 600)
        .map(|minute| if (540..1020).contains(&(minute % 1440)) { 2000 } else { 300 });
    let report = replay(&repo, "load", minutes);
    let changes = report["applications"][0]["decisions"].as_array().unwrap();
    let first_on = |day: &str| {
        changes
            .iter()
            .map(|it| it["time"].as_str().unwrap())
            .find(|time| time.starts_with(day))
            .unwrap()
    };
    assert_eq!(first_on("1970-01-01"), "1970-01-01T09:00:00Z");
    assert!(
        ("1970-01-04T08:45".."1970-01-04T08:56").contains(&first_on("1970-01-04")),
        "{changes:?}"
    );
}

#[test]
fn load_that_cannot_be_foreseen_is_planned_for_as_it_is() {
    // Each turn comes just when a trend would be sure of itself.
    let repo = measured(KEEP_UP, &[LOAD], &[]);
    repo.write("stowage.toml", "[scaling]\nsample_interval = '1m'\nstartup = '9m'");
    let report =
        replay(&repo, "load", (0..240).map(|minute: i32| 500 + 200 * (minute % 10 - 5).abs()));
    assert!(!decisions(&report).iter().any(|line| line.contains("expected")), "{report}");
}

#[test]
fn growth_for_an_slo_does_not_let_another_component_shrink() {
    let model = format!("{KEEP_UP} param jobs; var batch.replicas integer >= jobs, <= 9;");
    let repo = calm(&model, &[LOAD, "{name: jobs, sensor: prometheus jobs}"], &[BUSY]);
    repo.write("app.yaml", app("shop", &[API, &API.replace("api", "batch")]));
    let report = replay(&repo, "load,jobs", held(&[(10, "250,9"), (1, "450,1"), (10, "450,9")]));
    assert_eq!(decisions(&report), ["00:10:00 api 3 to 5: load / api.replicas 150, over 100"]);
}

#[test]
fn noise_restarts_no_pod_twice_and_leaves_the_restart_for_a_surge() {
    let repo =
        calm("param load; var api.cpu >= 0.1, <= 4; c: 1000 * api.cpu >= load;", &[LOAD], &[]);
    let noise = (0..300).map(|minute| 500 + minute * 7 % 5);
    let report = replay(&repo, "load", noise.chain([2000; 10]));
    assert_eq!(
        decisions(&report),
        [
            "00:01:00 api cpu 500m to 575m: load 502, was 500",
            "05:00:00 api cpu 575m to 2: load 2000, was 502"
        ]
    );
}

#[test]
fn a_silent_pod_delays_shrinking_and_a_hiccup_does_not() {
    let repo = calm(
        KEEP_UP,
        &["{name: raw, sensor: prometheus raw}", "{name: load, formula: add(raw)}"],
        &[],
    );
    let header = r#""raw{pod=""a""}","raw{pod=""b""}""#;
    assert_eq!(
        decisions(&replay(&repo, header, held(&[(10, "300,600"), (9, "300,"), (5, "300,600")]))),
        [""; 0]
    );
    let removed = replay(&repo, header, held(&[(10, "300,600"), (14, "300,")]));
    assert_eq!(decisions(&removed), ["00:15:30 api 9 to 3: load 300, was 900"]);
    let flaky = (0..40).map(|minute| {
        if minute % 4 == 3 {
            ","
        } else if minute < 10 {
            "300,600"
        } else {
            "50,50"
        }
    });
    assert_eq!(
        decisions(&replay(&repo, header, flaky)),
        ["00:15:00 api 9 to 1: load 100, was 900"]
    );
}
