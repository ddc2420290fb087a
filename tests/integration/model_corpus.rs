//! Other people's models, from the folder that `STOWAGE_CORPUS` names.

use std::fs::read_to_string;

use stowage::solver::Status;

use crate::support::model::{is_close, solve};
use crate::support::{Repo, corpus};

#[test]
fn the_glpk_examples_have_their_known_optima() {
    let Some(folder) = corpus("ampl") else { return };
    let (repo, expected) = (Repo::new(), read_to_string(folder.join("EXPECTED.tsv")).unwrap());
    repo.copy(&folder);
    assert!(expected.lines().count() > 1);
    for line in expected.lines().skip(1) {
        let [model, data, _, objective] = line.split('\t').collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        let arguments: Vec<&str> =
            ["solve", "-o", "json", model, data].into_iter().filter(|it| *it != "-").collect();
        let result = repo.stowage(&arguments).ok().json();
        let found = result["objectives"]
            .as_object()
            .unwrap()
            .values()
            .next()
            .map_or(0.0, |it| it.as_f64().unwrap());
        assert!(
            result["status"] == "optimal" && is_close(found, objective.parse().unwrap()),
            "{line}: {found}"
        );
    }
}

#[test]
fn the_dyemac_model_agrees_with_trying_every_answer() {
    let Some(folder) = corpus("nebulous") else { return };
    let model = read_to_string(folder.join("model-dyemac.ampl")).unwrap();
    // Each of its two terms has a variable to itself, which is best where it is nearest the peak.
    let best = |load: f64, peak: f64, most: f64| {
        let allowed = [1.0, 2.0, 3.0].into_iter().filter(|n| load / n <= most);
        allowed.map(|n| (load - peak * n).abs()).min_by(f64::total_cmp)
    };
    for (cpu, requests) in itertools::iproduct!((0..=230).step_by(5), 0..=26) {
        let (cpu, requests) = (f64::from(cpu), f64::from(requests));
        let answer = solve(
            &model,
            &[("sum_cpu_consumption_all", cpu), ("sum_requests_per_second", requests)],
        );
        let off = |index: u8, load: f64, peak: f64| {
            let n = answer
                .values
                .get(&format!("spec_components_{index}_traits_0_properties_replicas"))?;
            Some((load - peak * n).abs())
        };
        let expected = best(cpu, 80.0, 70.0).zip(best(requests, 8.0, 8.0));
        assert_eq!(off(1, cpu, 80.0).zip(off(0, requests, 8.0)), expected, "{cpu} {requests}");
        assert_eq!(
            answer.status,
            if expected.is_some() { Status::Optimal } else { Status::Infeasible }
        );
    }
}

#[test]
fn the_model_with_a_constraint_agrees_with_trying_every_answer() {
    let Some(folder) = corpus("nebulous") else { return };
    let model = read_to_string(folder.join("model-var-constraint.mod")).unwrap();
    for pending in (0..=60_000).step_by(250).map(f64::from) {
        let answer = solve(&model, &[("AccumulatedSecondsPendingRequests", pending)]);
        let values =
            (1..=5).map(|n| pending / (f64::from(n) * 100.0)).filter(|value| value - 100.0 >= 0.0);
        match values.min_by(f64::total_cmp) {
            Some(best) => assert!(
                answer.status == Status::Optimal && is_close(answer.values["f"], best),
                "{pending}"
            ),
            None => assert_eq!(answer.status, Status::Infeasible),
        }
    }
}

#[test]
fn the_drafts_are_told_their_real_mistakes() {
    let Some(folder) = corpus("nebulous") else { return };
    let solve =
        |name: &str| Repo::new().stowage(&["solve", folder.join(name).to_str().unwrap()]).exits(1);
    let draft =
        solve("model-face-detection-draft.ampl").says(":21:7: `AvgResponseTime` is declared twice");
    assert_eq!(
        ["error:", "is declared twice"].map(|text| draft.stderr.matches(text).count()),
        [4, 4]
    );
    solve("model-paper-dialect.mod")
        .says(":43:41: an index set cannot depend on a variable")
        .says(":58:88: expected `]` to close the interval")
        .says("`p` is known only within its `sum`")
        .says("did you mean `faceDetection.edgeWorkers.cloud.node.instances`?")
        .says(":70:28: expected a set, found a single value");
}
