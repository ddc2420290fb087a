//! The modelling language, the solver's answers, and the `solve` command.

use serde_json::json;
use stowage::diagnostic::Diagnostic;
use stowage::solver::Status;

use crate::support::Repo;
use crate::support::model::{is_close, solve, translate};

#[track_caller]
fn assert_optimum(model: &str, expected: &[(&str, f64)]) {
    let answer = solve(model, &[("load", 130.0)]);
    assert_eq!(answer.status, Status::Optimal, "{model}");
    for (name, value) in expected {
        assert!(
            is_close(answer.values[*name], *value),
            "{name} should be {value}: {model}\n{answer:?}"
        );
    }
}

fn mistakes(model: &str) -> Vec<String> {
    translate(model, &[]).1.iter().map(Diagnostic::headline).collect()
}

#[test]
fn expressions_have_their_values() {
    let declarations = "param load; set S := {'a', 'b', 'c'}; set E := {(1, 2), (1, 3), (2, 3)};
        set Sites := North South, east-1; set Near {i in 1..3} := {j in 1..3: abs(i - j) = 1};
        param fib {i in 0..40} := if i < 2 then i else fib[i - 1] + fib[i - 2];
        param down {i in 1..20000} := if i = 20000 then 0 else down[i + 1] + 1;
        param name symbolic := 'it''s';";
    let cases = [
        ("1 + 2 * 3", 7.0),
        ("-2^2", -4.0),
        ("2^3^2", 512.0),
        ("2 ** -1", 0.5),
        ("8 / 4 / 2", 1.0),
        ("10 - 3 - 2", 5.0),
        ("ceil(load / 50) + max(1, .5, 2.)", 5.0),
        ("1e2 /* a; comment */ - (3 - 1) # another\r\n", 98.0),
        ("-7 div 2 + -7 mod 3 * 10", 17.0),
        ("(3 less 5) + (5 less 3)", 2.0),
        ("round(2.5) + round(-2.5) + trunc(-1.27, 1)", -0.2),
        ("2min + 60s + 500ms", 180.5),
        ("sum {i in 1..3} i + 1", 7.0),
        ("prod {i in 10..1 by -4} i", 120.0),
        ("min {(i, j) in E} (i - j) + max {i in 1..3} i^2", 7.0),
        ("sum {i in 1..3, (i, j) in E: j > 2} 10 * i", 30.0),
        ("sum {(i, 3) in E} i", 3.0),
        ("card(S cross S diff setof {s in S} (s, s))", 6.0),
        ("card(1..5 inter 4..9 union {0}) + card({1, 2} symdiff {2, 3})", 5.0),
        ("card(Sites) + card(Near[2]) + card({})", 5.0),
        ("if 'east-1' in Sites and (3, 1) not in E then 1", 1.0),
        ("if E within 1..2 cross 1..3 && !(S within {'a'}) then 1 else 2", 1.0),
        ("if forall {s in S} s < 'd' and exists {(i, j) in E} i = j then 1", 0.0),
        ("if 1 or 1 / 0 then 5", 5.0),
        ("if 1.5 in interval [1, 2] then length(name & 12) + substr('a42', 2)", 48.0),
        ("fib[40] + down[1]", 102_354_154.0),
    ];
    for (expression, value) in cases {
        assert_optimum(&format!("{declarations} var x; c: x = ({expression});"), &[("x", value)]);
    }
}

#[test]
fn every_way_to_declare() {
    let model = "option solver highs;
        param load 'an alias' >= 0, != 7; param each default 50; param spare = 1; param unused;
        var api.replicas in integer [1, 8];
        var api.cpu >= 0.5 <= 2 := 1;
        var on binary;
        var total = 2 * api.replicas;
        var size in {2, 8, 32}; var step in 0.5..3 by 0.5; var below >= 0, <= api.replicas;
        param per_replica = load / api.replicas;
        subject to keep_up: each * (api.replicas - spare) >= load;
        window: 0.75 <= api.cpu <= 1;
        s.t. large: size + step, >= 6.2;
        calm: per_replica < 40 and step == 1;
        check {i in 1..2}: i > 0;
        minimize cost: total + api.cpu + size - below;
        maximize wanted: on;
        solve; display total; printf {i in 1..2}: '%d;', i > 'file';
        for {i in 1..2} { for {j in 1..2} { printf '}'; } } check total < 0;
 set Used := {i in 1..2: total > i}; param dual := keep_up.dual;
        end; anything";
    let expected =
        [("api.replicas", 4.0), ("api.cpu", 0.75), ("on", 1.0), ("size", 8.0), ("below", 4.0)];
    assert_optimum(model, &expected);
}

#[test]
fn a_domain_has_the_members_that_its_loops_give() {
    let cases = [
        ("i in 1..3, j in 2..6 by 2", 9.0),
        ("i in 1..3, j in setof {k in 5..9} i + 1", 3.0),
        ("i in 1..3, j in {k in 1..3: k >= i}", 6.0),
        ("i in 1..2, j in {k in 1..4: k > 1}", 6.0),
        ("(i, j) in {(1, 5), (2, 4)}", 2.0),
        ("i in 1..0, j in 1..1 / 0", 0.0),
    ];
    for (domain, members) in cases {
        let model = format!(
            "var x {{{domain}}} >= 0, <= 10 * i + j;
            maximize all: sum {{{domain}}} (x[i, j] - 10 * i - j + 1);"
        );
        assert_optimum(&model, &[("all", members)]);
    }
}

#[test]
fn every_form_of_data_gives_the_same_values() {
    let model = "set K dimen 2; param p {K} default 4; param q {K}, default 0;
        var x; c: x = sum {(i, j) in K} p[i, j] * length(i) * j; data;";
    let sets = [
        "set K := (a, 1) (a, 2) (b-b, 2);",
        "set K := a 1, a 2, 'b-b' 2;",
        "set K := (a, *) 1 2 (*, 2) b-b;",
        "set K : 1 2 := a + + b-b - +;",
        "set K (tr) : a b-b := 1 + - 2 + +;",
    ];
    let params = [
        "param p := a 1 5 b-b 2 7;",
        "param p := [a, 1] 5, [b-b, 2] 7.;",
        "param p := [a, *] 1 5 [*, 2] b-b 7e0;",
        "param p : 1 2 := a 5 . b-b . 7;",
        "param p (tr) : a := 1 5 : b-b := 2 7;",
        "param : p q := a 1 5 1 b-b 2 7 .;",
    ];
    let pairs = sets.iter().flat_map(|set| params.map(|param| format!("{set} {param}")));
    for data in pairs.chain(["param : K : p := a 1 5 a 2 . b-b 2 7; end;".to_owned()]) {
        assert_optimum(&format!("{model} {data}"), &[("x", 55.0)]);
    }
}

#[test]
fn objectives_rank_by_priority_then_sense_then_order() {
    let n = "var n integer >= 1, <= 5;";
    assert_optimum(&format!("{n} minimize cost: n; maximize use: n;"), &[("n", 5.0)]);
    assert_optimum(&format!("{n} minimize a: n; minimize b: -n;"), &[("n", 1.0)]);
    assert_optimum(&format!("{n} maximize use: min(n, 3); minimize cost: n;"), &[("n", 3.0)]);
    for ranked in [
        "suffix objpriority IN, integer; minimize cost: n; let cost.objpriority := 2;",
        "minimize cost: n suffix objpriority 1;",
        "minimize cost {i in 1..2}: (i - 1.5) * n; let {i in 1..2} cost[i].objpriority := i;",
    ] {
        assert_optimum(&format!("{n} maximize use: n; {ranked}"), &[("n", 1.0)]);
    }
}

#[test]
fn statuses_are_honest() {
    let cases = [
        ("", Status::Optimal),
        ("var n integer >= 1; maximize more: n;", Status::Unbounded),
        ("var x; maximize more: x^2;", Status::Unbounded),
        ("var n integer; var m; s.t. half: 2 * n = 1; maximize more: m;", Status::Infeasible),
        ("var n >= 3, <= 2;", Status::Infeasible),
        ("param load; s.t. calm: load <= 100;", Status::Infeasible),
        ("var x >= -2, <= -1; maximize u: log(x);", Status::Infeasible),
        ("var x >= 0, <= 9; var y >= 0, <= 9; c: x * y >= 30 and x + y <= 10;", Status::Infeasible),
        // It has no best point, however near to zero one goes.
        ("var x >= 0, <= 1; maximize u: 1 / x;", Status::Feasible),
        ("var x >= -1, <= 1; minimize m: 1 / x;", Status::Feasible),
        ("var x >= 0, <= 1; minimize m: log(x);", Status::Feasible),
        ("var n integer >= 1; minimize m: 1000 / n;", Status::Feasible),
    ];
    for (model, status) in cases {
        assert_eq!(solve(model, &[("load", 130.0)]).status, status, "{model}");
    }
}

#[test]
fn what_is_undefined_is_infeasible_unless_it_is_not_needed() {
    let n = "param load; var n integer >= 0, <= 5;";
    assert_optimum(&format!("{n} maximize u: load / n;"), &[("n", 1.0)]);
    assert_optimum(&format!("{n} minimize m: n + 0 * log(n - 1);"), &[("n", 2.0)]);
    assert_optimum(&format!("{n} var each = sqrt(n - 3); minimize m: n;"), &[("n", 3.0)]);
    assert_optimum(&format!("{n} minimize m: if n > 0 then load / n else 0;"), &[("n", 0.0)]);
    assert_optimum(&format!("{n} c: n = 0 or load / n <= 30; minimize m: n;"), &[("n", 0.0)]);
}

#[test]
fn peaks_are_found_where_floating_point_sees_only_zero() {
    let near = |variable: &str, load: &str| format!("-20 * ({load} - 80 * {variable})^2");
    let (first, second) = (near("n", "a"), near("m", "b"));
    let utilities = [
        format!("maximize u: 0.5 * exp({first}) + 0.5 * exp({second});"),
        format!("var sum = exp({first}) + exp({second}); maximize u: 3 * sum;"),
        format!("minimize u: 1 - exp({first}) - 1 / exp(-({second}));"),
        format!("maximize u: exp({first}) * exp({second});"),
        format!("maximize u: (exp({first}) + exp({second}))^2;"),
        format!("maximize u: if n > 0 then exp({first}) + exp({second});"),
        format!("maximize u: log(exp({first}) + exp({second}));"),
    ];
    let loads = [(130.0, 410.0), (160.0, 350.0), (170.0, 240.0), (1e6, 81.0), (-5.0, 799.0)];
    // Few points are searched by intervals alone, and many with relaxations.
    for (most, utility, (a, b)) in itertools::iproduct!([10.0, 3000.0], &utilities, loads) {
        let model = format!(
            "param a; param b; var n integer >= 1, <= {most}; var m integer >= 1, <= {most};
            {utility} minimize size: n + m;"
        );
        let answer = solve(&model, &[("a", a), ("b", b)]);
        let nearest = [a, b].map(|load: f64| (load / 80.0).round().clamp(1.0, most));
        assert_eq!(
            (answer.status, [answer.values["n"], answer.values["m"]]),
            (Status::Optimal, nearest),
            "{model} {a} {b}"
        );
    }
}

#[test]
fn real_variables_reach_the_global_optimum() {
    let two_valleys = "var x >= -3, <= 3; minimize m: (x^2 - 4)^2 + (x - 2)^2;";
    assert_optimum(two_valleys, &[("x", 2.0), ("m", 0.0)]);
    let circle = "var x; var y; c: x^2 + y^2 = 25; maximize u: 3 * x + 4 * y;";
    assert_optimum(circle, &[("x", 3.0), ("y", 4.0)]);
    let camel = "var x >= -3, <= 3; var y >= -2, <= 2;
        minimize m: (4 - 2.1 * x^2 + x^4 / 3) * x^2 + x * y + (4 * y^2 - 4) * y^2;";
    assert_optimum(camel, &[("m", -1.031_628_453)]);
    let ridge = "param load; var n integer >= 1, <= 8; var cpu >= 0.5, <= 2;
        maximize u: exp(-20 * (load - 40 * n * cpu)^2); minimize cost: n;";
    assert_optimum(ridge, &[("n", 2.0), ("cpu", 1.625), ("u", 1.0)]);
    let faint = "param load; var n integer >= 1, <= 8; var x >= 0, <= 9;
        maximize u: exp(-(x - 2)^2) + exp(-20 * (load - 30 * n)^2); minimize cost: n;";
    assert_optimum(faint, &[("n", 4.0), ("x", 2.0)]);
}

#[test]
fn a_utility_per_cost_keeps_its_faint_terms() {
    let model = "var n integer >= 1, <= 20; var m integer >= 1, <= 20;
        maximize u: (exp(-20 * (1234 - 80 * n)^2) + exp(-20 * (800 - 80 * m)^2)) / m;";
    assert_optimum(model, &[("n", 15.0), ("m", 10.0)]);
}

#[test]
fn independent_peaks_do_not_multiply_the_search() {
    let model = "var n {1..30} integer >= 1, <= 20;
        maximize u: sum {i in 1..30} exp(-20 * (50 * i + 1 - 80 * n[i])^2);";
    assert_optimum(model, &[("n[1]", 1.0), ("n[12]", 8.0), ("n[30]", 19.0)]);
}

#[test]
fn rounding_is_exact_for_large_whole_numbers() {
    let cases = [
        ("ceil(n / 1048576) >= 2; minimize", 1_048_577.0),
        ("ceil(n / 1e7) >= 2; minimize", 10_000_001.0),
        ("floor(n / 1e7) <= 1; maximize", 19_999_999.0),
        ("floor(n / 3.14159265358979) <= 1000000; maximize", 3_141_595.0),
    ];
    for (rule, best) in cases {
        let answer = solve(&format!("var n integer >= 0, <= 1e8; c: {rule} m: n;"), &[]);
        assert_eq!((answer.status, answer.values["n"]), (Status::Optimal, best), "{rule}");
    }
}

#[test]
fn variables_need_bounds_only_where_a_switch_does() {
    assert_optimum("var x; minimize m: abs(x - 3) + max(x, 5);", &[("m", 5.0)]);
    assert_optimum("var x; c: x <= -2 or x >= 5; minimize m: abs(x - 2);", &[("x", 5.0)]);
    assert_optimum("var n integer; c: n * n >= 50 and n > 0; minimize m: n;", &[("n", 8.0)]);
}

#[test]
fn one_run_finds_every_mistake_once() {
    let model = "var n integer >= 1\n\
        param load;\n\
        minimise cost: n;\n\
        subject to a: n * laod >= 1;\n\
        var m; set S := 1..3;\n\
        subject to b: S + 1 <= 70;\n\
        subject to c: sum {i in 1..n} i <= 3;\n\
        var x {S}; d: x[1, 2] + x[n] >= 0;\n\
        param m;\n\
        param zero = 1 / 0;\n\
        e: x[4] >= later; f: x[4] >= 0; param later := 2;\n\
        param p {S} >= 0; param loop {i in S} := loop[i]; g: loop[1] * n >= zero;\n\
        include other.mod; h: n + 1; param size := 512Mi;\n\
        data; param p := 1 -5; param q := 1;\n\
        /* never closed";
    assert_eq!(
        mistakes(model),
        [
            "m.mod:1:19: this statement has no `;` at its end",
            "m.mod:3:1: expected a statement, found `minimise`",
            "m.mod:4:19: unknown name `laod`",
            "m.mod:6:15: expected a single value, found a set",
            "m.mod:7:25: an index set cannot depend on a variable",
            "m.mod:8:15: `x` takes 1 subscript, and has 2",
            "m.mod:8:27: a subscript cannot depend on a variable",
            "m.mod:9:7: `m` is declared twice",
            "m.mod:10:18: this divides by zero",
            "m.mod:11:12: unknown name `later`",
            "m.mod:11:22: there is no `x[4]`",
            "m.mod:12:25: `loop[1]` is defined by itself",
            "m.mod:13:1: a model cannot use files, as `include` does",
            "m.mod:13:23: this constraint compares nothing",
            "m.mod:13:44: expected a number, found `512Mi`",
            "m.mod:14:20: `p[1]` is -5, but must be at least 0",
            "m.mod:14:30: the model declares no param `q`",
            "m.mod:15:1: this comment is never closed",
        ]
    );
}

#[test]
fn long_models_are_read_and_huge_ones_refused() {
    assert_optimum(&format!("var x; s.t. c: x = 0{};", " + 1".repeat(100_000)), &[("x", 1e5)]);
    let nested = ["(", "-", "abs(", "2^", "if 1 then ", "sum {1..1} ", "card({", "not "];
    let nested = nested
        .map(|opener| (format!("param p = {}1;", opener.repeat(50_000)), "levels of nesting"));
    let others = [
        ("param p = (1{});".replace("{}", &" in {1}".repeat(50_000)), "levels of nesting"),
        ("var x {1..1e12};".to_owned(), "members in one set"),
        ("var x {1..1e4, 1..1e4};".to_owned(), "1000000 variables"),
        ("set S := 1..1e4 cross 1..1e4; var x {S};".to_owned(), "members in one set"),
        ("var x; c {1..1e5, 1..1e5}: x >= 0;".to_owned(), "1000000 rows"),
        ("param t {i in 0..99} symbolic := if i then t[i - 1] & t[i - 1] else 'a'; param p := length(t[99]);".to_owned(), "bytes of text"),
    ];
    for (model, limit) in nested.into_iter().chain(others) {
        let problems = mistakes(&model);
        assert!(
            problems.iter().any(|it| it.contains("over the limit") && it.contains(limit)),
            "{model:.60}: {problems:?}"
        );
    }
}

#[test]
fn the_deepest_model_that_is_allowed_fits_on_a_small_stack() {
    let deep = |inner: &str| format!("{}{inner}{}", "abs(".repeat(95), ")".repeat(95));
    let model = format!(
        "param p {{i in 0..50}} := if i then {} else 1; var x; c: x = {};",
        deep("p[i - 1]"),
        deep("p[50]")
    );
    assert_optimum(&model, &[("x", 1.0)]);
}

#[test]
fn implications_hold_in_the_direction_that_they_are_written() {
    let cases = [
        ("x >= 3 ==> y <= 1 else y <= 4; maximize m: x + 2 * y", 10.0),
        ("y <= 1 <== x >= 3; maximize m: x + y", 11.0),
        ("y <= 1 <== x >= 3; minimize m: x + y", 0.0),
        ("x >= 3 <==> y <= 1; maximize m: x + y", 11.0),
        ("x >= 3 <==> y <= 1; minimize m: x + y", 2.0),
    ];
    for (rest, best) in cases {
        let model = format!("var x in integer [0, 5]; var y in integer [0, 9]; c: {rest};");
        assert_optimum(&model, &[("m", best)]);
    }
}

#[test]
fn solve_prints_the_answer_or_what_it_lacks() {
    let model = "param load; param each;\nvar n integer >= 1, <= 4;\ns.t. c: each * n >= load;\n\
        minimize cost: 1.5 * n;\ndata; param each := 50;";
    let repo = Repo::with(&[("m.mod", model), ("fast.txt", "param each := 100;")]);
    let solve = |more: &[&str]| repo.stowage(&[&["solve", "m.mod", "-o", "json"], more].concat());
    assert_eq!(
        solve(&["--set", "load=130"]).ok().json(),
        json!({"status": "optimal", "objectives": {"cost": 4.5}, "variables": {"n": 3}})
    );
    assert_eq!(solve(&["fast.txt", "--set", "load=130"]).ok().json()["variables"]["n"], 2);
    assert_eq!(solve(&["--set", "load=500"]).exits(1).json()["status"], "infeasible");
    solve(&["--set", "laod=1"])
        .exits(1)
        .says("did you mean `load`?")
        .says("m.mod:1:7: `load` has no value");
    solve(&["--set", "load=1", "--write", "m.mod"]).exits(1).says("ends in .lp");
    assert_eq!(repo.read("m.mod"), model);

    repo.write("m.mod", "var x >= 1, <= 2; minimize m: log(x) - x;");
    solve(&["--write", "m.lp"]).exits(1).says("the LP format cannot hold this model");
    repo.write("m.mod", "var x; c: stowage.cost <= x;");
    solve(&[]).exits(1).says("m.mod:1:11: `stowage.cost` needs the nodes of a cluster");
}

#[test]
fn an_infeasible_model_names_its_smallest_conflict() {
    // The first three conflict too, and none of them can be spared.
    let model = "var x {1..3} >= 0, <= 10;\n\
        a: x[1] >= x[2] + 1;\nb: x[2] >= x[3] + 1;\nc: x[3] >= x[1];\n\
        idle: x[1] + x[2] <= 100;\n\
        low {i in 1..3}: x[i] <= 2 * i;\n\
        high: x[2] * x[2] >= 25;";
    let run = Repo::with(&[("m.mod", model)]).stowage(&["solve", "m.mod", "-o", "json"]).exits(1);
    let result = run.says("satisfies `low[2]` (line 6), `high` (line 7) together").json();
    assert_eq!(result["status"], "infeasible");
    assert_eq!(result["conflict"][1], json!({"name": "high", "file": "m.mod", "line": 7}));
}
