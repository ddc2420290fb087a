//! SLOs that constrain a plan, and plans for more load than any size can take.

use serde_json::json;

use crate::support::fleet::{node, repo};
use crate::support::metrics::{API, KEEP_UP, LOAD, measured, plan, shop, write};
use crate::support::{Repo, app};

const FREE: &str = "var api.replicas integer >= 1, <= 40; minimize pods: api.replicas;";

fn replicas(repo: &Repo, values: &[&str]) -> (f64, bool) {
    let shop = shop(plan(repo, values));
    (shop["sizes"]["api.replicas"].as_f64().unwrap(), shop["overloaded"] == true)
}

#[test]
fn an_slo_that_reads_a_variable_constrains_the_plan() {
    let metrics = [
        LOAD,
        "{name: each, formula: mean(load) / api.replicas}",
        "{name: lag, sensor: own}",
        "{name: smooth, formula: mean(each), window: sliding 1 min}",
    ];
    for (constraint, least) in [
        ("each > 80", 5.0),
        ("smooth > 80", 5.0),
        ("each >= 80", 6.0),
        ("load - 50 * api.replicas > 0", 8.0),
        ("NOT each < 40", 11.0),
        ("each > 80 AND api.replicas < 3", 3.0),
        ("each > 80 OR lag > 1", 5.0),
        ("IF lag > 1 THEN each > 20 ELSE each > 200", 20.0),
        ("'round(each / 30) > max(1, sqrt(lag))'", 4.0),
    ] {
        let repo =
            measured(FREE, &metrics, &[&format!("{{name: busy, constraint: {constraint}}}")]);
        assert_eq!(replicas(&repo, &["load=400", "lag=9"]), (least, false), "{constraint}");
        assert_eq!(
            replicas(&repo, &["load=40000", "lag=9"]).0,
            if least == 3.0 { 3.0 } else { 40.0 },
            "{constraint}"
        );
    }
    let repo = measured(FREE, &metrics, &["{name: busy, constraint: each > 80}"]);
    repo.stowage(&["plan", "--metric", "load=400"]).ok().says("; met at the planned size");
    repo.stowage(&["plan"]).ok().says("no value for `mean(load)`");
    repo.stowage(&["explain", "api", "--metric", "load=400"])
        .ok()
        .says("less would break `busy` (line 12)");
}

#[test]
fn overload_takes_the_size_that_violates_least_and_says_so() {
    for demand in [
        "c: 100 * api.replicas >= load;",
        "c: load / api.replicas < 100;",
        "c: not (load / api.replicas > 100 or load < 0);",
        "c: api.replicas = ceil(load / 100);",
        "var each; define: each = load / api.replicas; c: each <= 100;",
        "var each <= 100; define: each = load / api.replicas;",
        "c: sum {n in stowage.NODES} 100 * api.on[n] >= load;",
    ] {
        let model = format!(
            "param load; param most; {FREE}\n{demand}\ncap: api.replicas <= most; floor: api.replicas >= 2;"
        );
        let repo = measured(&model, &[LOAD], &[]);
        assert_eq!(replicas(&repo, &["load=450", "most=99"]), (5.0, false), "{demand}");
        assert_eq!(replicas(&repo, &["load=9000", "most=99"]), (40.0, true), "{demand}");
        assert_eq!(replicas(&repo, &["load=9000", "most=7"]), (7.0, true), "a cap stays: {demand}");
    }
    let repo = measured(KEEP_UP, &[LOAD], &[]);
    let run = plan(&repo, &["load=9000"])
        .says("`shop` is overloaded: it gets the size that comes closest to `keep_up` (line 2)");
    assert_eq!(run.json()["status"], "feasible");
    repo.stowage(&["explain", "api", "--metric", "load=9000"])
        .ok()
        .says("api.replicas is 40: it is overloaded");
}

#[test]
fn overload_stays_within_the_budget_and_the_room() {
    let repo = repo(&[], &[vec![node("a", 4, "1"), node("b", 4, "1"), node("c", 4, "1")]]);
    for model in [KEEP_UP, "param load; var api.replicas integer >= load / 100, <= 40;"] {
        write(&repo, model, &[LOAD], &[]);
        assert_eq!(replicas(&repo, &["load=2000"]), (12.0, true), "{model}");
        write(&repo, &format!("{model} param budget; b: stowage.cost <= budget;"), &[LOAD], &[]);
        assert_eq!(replicas(&repo, &["load=1100", "budget=2"]), (8.0, true), "{model}");
        assert_eq!(replicas(&repo, &["load=9000", "budget=2"]), (8.0, true), "{model}");
    }
}

#[test]
fn what_can_be_met_is_met_beside_what_cannot() {
    let model = format!(
        "{KEEP_UP} param jobs; var batch.replicas integer >= 1, <= 9; c: batch.replicas >= jobs;"
    );
    let repo = measured(&model, &[LOAD], &[]);
    repo.write("app.yaml", app("shop", &[API, &API.replace("api", "batch")]));
    assert_eq!(
        shop(plan(&repo, &["load=9000", "jobs=3"]))["sizes"],
        json!({"api.replicas": 40.0, "batch.replicas": 3.0})
    );
}

#[test]
fn a_model_may_not_claim_the_count_of_an_autoscaled_workload() {
    let repo = measured(KEEP_UP, &[LOAD], &[]);
    let autoscaler = "---\n{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: api},
        spec: {maxReplicas: 5, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: api}}}";
    repo.write("other/hpa.yaml", autoscaler);
    for command in ["check", "plan"] {
        repo.stowage(&[command])
            .exits(1)
            .says("size.ampl:1:17: `api.replicas` and an autoscaler both set the count");
    }
}
