use super::*;
use crate::solver::Status;

fn parse(text: &str) -> (Model, Vec<String>) {
    let mut problems = Vec::new();
    let model =
        Model::parse([&TextFile { path: "m.mod".into(), text: text.to_owned() }], &mut problems);
    problems.sort();
    (model, problems.iter().map(Diagnostic::headline).collect())
}

fn solve(text: &str) -> (Status, Vec<f64>) {
    let (model, problems) = parse(text);
    assert_eq!(problems, [""; 0]);
    let instance =
        model.instantiate(&MetricValues::from([(MetricName::new("load"), 130.0)]), &mut Vec::new());
    let solution = instance.program().solve(&instance.goals());
    (
        solution.status,
        instance
            .variable_values(&solution.values)
            .map(|(_, value)| value.as_f64().unwrap())
            .collect(),
    )
}

#[test]
fn operators_bind_as_in_ampl() {
    let cases = [
        ("1 + 2 * 3", 7.0),
        ("-2^2", -4.0),
        ("2^3^2", 512.0),
        ("2 ** -1", 0.5),
        ("8 / 4 / 2", 1.0),
        ("10 - 3 - 2", 5.0),
        ("ceil(load / 50) + max(1, .5, 2.)", 5.0),
        ("1e2 /* a; comment */ - (3 - 1) # another\r\n", 98.0),
    ];
    for (expression, value) in cases {
        let model = format!("param load; var x; s.t. c: x = {expression};");
        assert_eq!(solve(&model), (Status::Optimal, vec![value]), "{expression}");
    }
}

#[test]
fn every_way_to_declare() {
    let model = "param load >= 0; param each default 50; param spare = 1;
        var api.replicas in integer [1, 8];
        var api.cpu >= 0.5 <= 2 := 1;
        var on binary;
        var total = 2 * api.replicas;
        subject to keep_up: each * (api.replicas - spare) >= load;
        window: 0.75 <= api.cpu <= 1;
        minimize cost: total + api.cpu;
        maximize wanted: on;
        solve; display total; end; anything";
    assert_eq!(solve(model), (Status::Optimal, vec![4.0, 0.75, 1.0, 8.0]));
}

#[test]
fn maximised_objectives_rank_first() {
    let model = "var n integer >= 1, <= 5; minimize cost: n; maximize use: n;";
    assert_eq!(solve(model), (Status::Optimal, vec![5.0]));
}

#[test]
fn statuses_are_told_apart() {
    assert_eq!(solve("var n integer >= 1; maximize more: n;").0, Status::Unbounded);
    assert_eq!(
        solve("var n integer; var m; s.t. half: 2 * n = 1; maximize more: m;").0,
        Status::Infeasible
    );
    assert_eq!(solve("var n >= 3, <= 2;").0, Status::Infeasible);
    assert_eq!(solve("param load; s.t. calm: load <= 100;").0, Status::Infeasible);
    assert_eq!(solve("").0, Status::Optimal);
}

#[test]
fn one_run_finds_every_mistake_once() {
    let (_, problems) = parse(
        "var n integer >= 1\n\
         param load;\n\
         minimise cost: n;\n\
         subject to a: n * laod >= 1;\n\
         var m;\n\
         subject to b: load / m <= 70;\n\
         subject to c: m < 3;\n\
         var x{1..3};\n\
         param m;\n\
         param zero = 1 / 0;\n\
         /* never closed",
    );
    assert_eq!(
        problems,
        [
            "m.mod:1:19: this statement has no `;` at its end",
            "m.mod:3:1: expected a statement, found `minimise`",
            "m.mod:4:19: unknown name `laod`",
            "m.mod:6:22: division by a variable is not supported yet",
            "m.mod:7:17: `<` cannot be used here",
            "m.mod:8:6: indexing is not supported yet",
            "m.mod:9:7: `m` is declared twice",
            "m.mod:10:14: this has no finite value",
            "m.mod:11:1: this comment is never closed",
        ]
    );
}

#[test]
fn long_expressions_are_read_and_deep_ones_refused() {
    let long = format!("var x; s.t. c: x = 0{};", " + 1".repeat(100_000));
    assert_eq!(solve(&long).1, [100_000.0]);
    for opener in ["(", "-", "abs(", "2^"] {
        let (_, problems) = parse(&format!("param p = {}1;", opener.repeat(100_000)));
        assert!(problems[0].contains("nests over 100 deep"), "{problems:?}");
    }
}
