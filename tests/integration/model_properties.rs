//! Seeded random models, against exhaustive search and against `glpsol`.

use itertools::{Itertools, iproduct};
use proptest::prelude::*;
use proptest::sample::select;
use stowage::solver::{Effort, Status};

use crate::support::model::{is_close, solve, translate};
use crate::support::seeded;
use crate::support::{Repo, Run};

/// An expression in `x`, `y` and `z`, with a reading of its own.
#[derive(Clone, Debug)]
enum Term {
    Number(i32),
    Variable(usize),
    Call(&'static str, Box<Term>),
    Pair(&'static str, Box<Term>, Box<Term>),
    If(Box<Condition>, Box<Term>, Box<Term>),
}

#[derive(Clone, Debug)]
enum Condition {
    Compare(&'static str, Term, Term),
    Not(Box<Condition>),
    Connect(&'static str, Box<Condition>, Box<Condition>),
}

const NAMES: [&str; 3] = ["x", "y", "z"];
const LINEARISED: (&[&str], &[&str]) =
    (&["abs(@)", "floor(@ / 3)", "ceil(@ / 2)"], &["+", "-", "*", "min", "max"]);
const CURVED: (&[&str], &[&str]) = (
    &["abs(@)", "ceil(@)", "sqrt(@)", "log(@)", "exp(-abs(@) / 4)", "(@)^2", "(@)^3"],
    &["+", "+", "-", "*", "/", "min", "max"],
);
const SMOOTH: (&[&str], &[&str]) =
    (&["sqrt(1 + (@)^2)", "exp(-abs(@) / 4)", "(@)^2"], &["+", "-", "*", "max"]);

impl Term {
    fn text(&self) -> String {
        match self {
            // As a variable that is fixed, since a constant that is undefined would be an error.
            Self::Number(number) => format!("({number} * one)"),
            Self::Variable(index) => NAMES[*index].to_owned(),
            Self::Call(pattern, inner) => format!("({})", pattern.replace('@', &inner.text())),
            Self::Pair(name @ ("min" | "max"), a, b) => {
                format!("{name}({}, {})", a.text(), b.text())
            }
            Self::Pair(operator, a, b) => format!("({} {operator} {})", a.text(), b.text()),
            Self::If(condition, a, b) => {
                format!("(if {} then {} else {})", condition.text(), a.text(), b.text())
            }
        }
    }

    /// Numbers within `blur` of each other count as equal.
    fn at(&self, point: [f64; 3], blur: f64) -> Option<f64> {
        let value = match self {
            Self::Number(number) => f64::from(*number),
            Self::Variable(index) => point[*index],
            Self::Call(pattern, inner) => {
                let inner = inner.at(point, blur)?;
                match *pattern {
                    "abs(@)" => inner.abs(),
                    "floor(@ / 3)" => (inner / 3.0).floor(),
                    "ceil(@ / 2)" => (inner / 2.0).ceil(),
                    "ceil(@)" => inner.ceil(),
                    "sqrt(@)" => inner.sqrt(),
                    "sqrt(1 + (@)^2)" => inner.hypot(1.0),
                    "log(@)" => inner.ln(),
                    "exp(-abs(@) / 4)" => (-inner.abs() / 4.0).exp(),
                    "(@)^2" => inner.powi(2),
                    _ => inner.powi(3),
                }
            }
            Self::Pair(operator, a, b) => {
                let (a, b) = (a.at(point, blur)?, b.at(point, blur)?);
                match *operator {
                    "+" => a + b,
                    "-" => a - b,
                    "*" => a * b,
                    "/" => a / b,
                    "min" => a.min(b),
                    _ => a.max(b),
                }
            }
            Self::If(condition, a, b) => {
                if condition.at(point, blur)? { a } else { b }.at(point, blur)?
            }
        };
        let is_nearly_whole = (value - value.round()).abs() <= blur;
        value.is_finite().then(|| if is_nearly_whole { value.round() } else { value })
    }
}

impl Condition {
    fn text(&self) -> String {
        match self {
            Self::Compare(relation, a, b) => format!("({} {relation} {})", a.text(), b.text()),
            Self::Not(inner) => format!("(not {})", inner.text()),
            Self::Connect(word, a, b) => format!("({} {word} {})", a.text(), b.text()),
        }
    }

    fn at(&self, point: [f64; 3], blur: f64) -> Option<bool> {
        let either = |a: Option<bool>, b: Option<bool>| {
            if a == Some(true) || b == Some(true) { Some(true) } else { a.and(b) }
        };
        let not = |truth: Option<bool>| truth.map(|it| !it);
        match self {
            Self::Compare(relation, a, b) => {
                let (a, b) = (a.at(point, blur)?, b.at(point, blur)?);
                let order =
                    if (a - b).abs() <= blur * (1.0 + a.abs()) { 0 } else { a.total_cmp(&b) as i8 };
                Some(match *relation {
                    "<=" => order <= 0,
                    ">=" => order >= 0,
                    "<" => order < 0,
                    "=" => order == 0,
                    _ => order != 0,
                })
            }
            Self::Not(inner) => not(inner.at(point, blur)),
            Self::Connect("or", a, b) => either(a.at(point, blur), b.at(point, blur)),
            Self::Connect("==>", a, b) => either(not(a.at(point, blur)), b.at(point, blur)),
            Self::Connect(_, a, b) => not(either(not(a.at(point, blur)), not(b.at(point, blur)))),
        }
    }
}

fn term((calls, pairs): (&'static [&str], &'static [&str]), has_if: bool) -> BoxedStrategy<Term> {
    let leaf = prop_oneof![1 => (-6..9).prop_map(Term::Number), 2 => (0..3_usize).prop_map(Term::Variable)];
    let deeper = move |inner: BoxedStrategy<Term>| {
        let call =
            (select(calls), inner.clone()).prop_map(|(name, it)| Term::Call(name, it.into()));
        let pair = (select(pairs), inner.clone(), inner.clone())
            .prop_map(|(name, a, b)| Term::Pair(name, a.into(), b.into()));
        let choice = (comparison(inner.clone()), inner.clone(), inner)
            .prop_map(|(it, a, b)| Term::If(it.into(), a.into(), b.into()));
        if has_if {
            prop_oneof![3 => call, 6 => pair, 1 => choice].boxed()
        } else {
            prop_oneof![call, pair].boxed()
        }
    };
    leaf.prop_recursive(3, 12, 2, deeper).boxed()
}

fn comparison(term: BoxedStrategy<Term>) -> impl Strategy<Value = Condition> {
    (select(&["<=", "<=", ">=", ">=", "<", "=", "!="]), term.clone(), term)
        .prop_map(|(relation, a, b)| Condition::Compare(relation, a, b))
}

fn condition(term: BoxedStrategy<Term>) -> impl Strategy<Value = Condition> {
    comparison(term).prop_recursive(1, 3, 2, |inner| {
        let connected = (select(&["and", "or", "==>"]), inner.clone(), inner.clone());
        prop_oneof![
            1 => inner.prop_map(|it| Condition::Not(it.into())),
            3 => connected.prop_map(|(word, a, b)| Condition::Connect(word, a.into(), b.into())),
        ]
    })
}

/// Constraints, and two objectives to minimise.
type Parts = (Vec<Condition>, [Term; 2]);

fn parts(operations: (&'static [&str], &'static [&str])) -> impl Strategy<Value = Parts> {
    let term = || term(operations, true);
    (prop::collection::vec(condition(term()), 0..3), [term(), term()])
}

fn model_text(declaration: &str, (constraints, [first, second]): &Parts) -> String {
    let variables = NAMES.map(|name| format!("var {name} {declaration};\n")).concat();
    let constraints: String =
        constraints.iter().enumerate().map(|(i, it)| format!("c{i}: {};\n", it.text())).collect();
    format!(
        "var one integer >= 1, <= 1;\n{variables}{constraints}minimize first: {};\nminimize second: {};",
        first.text(),
        second.text()
    )
}

fn objectives_at(parts: &Parts, point: [f64; 3]) -> Option<(f64, f64)> {
    blurred_objectives_at(parts, point, 0.0)
}

fn blurred_objectives_at(
    (constraints, goals): &Parts,
    point: [f64; 3],
    blur: f64,
) -> Option<(f64, f64)> {
    let is_feasible = constraints.iter().all(|it| it.at(point, blur) == Some(true));
    is_feasible.then(|| goals[0].at(point, blur).zip(goals[1].at(point, blur)))?
}

/// Such as whether `sqrt(2)^2 = 2`, which has no right answer in floating point.
fn hangs_on_rounding(parts: &Parts, point: [f64; 3]) -> bool {
    match (objectives_at(parts, point), blurred_objectives_at(parts, point, 1e-11)) {
        (Some(sharp), Some(blurred)) => {
            !is_close(sharp.0, blurred.0) || !is_close(sharp.1, blurred.1)
        }
        (sharp, blurred) => sharp != blurred,
    }
}

fn grid(values: impl Iterator<Item = f64> + Clone) -> impl Iterator<Item = [f64; 3]> {
    iproduct!(values.clone(), values.clone(), values).map(<[f64; 3]>::from)
}

fn assert_best_of_all(parts: &Parts, most: i32) -> Result<(), TestCaseError> {
    let text = model_text(&format!("in integer [-2, {most}]"), parts);
    prop_assume!(!grid((-2..=most).map(f64::from)).any(|point| hangs_on_rounding(parts, point)));
    let answer = solve(&text, &[]);
    let all = grid((-2..=most).map(f64::from))
        .filter_map(|point| objectives_at(parts, point))
        .collect_vec();
    let Some(first) = all.iter().map(|it| it.0).min_by(f64::total_cmp) else {
        prop_assert_eq!(answer.status, Status::Infeasible, "{}", text);
        return Ok(());
    };
    prop_assert_eq!(answer.status, Status::Optimal, "{}", text);
    let reached = objectives_at(parts, NAMES.map(|name| answer.values[name]));
    prop_assert!(
        reached.is_some_and(|it| is_close(it.0, first) && is_close(it.0, answer.values["first"])),
        "{text}\n{first} {answer:?}"
    );
    // Where the first objective is a fraction, ties in it are a matter of rounding.
    if all.iter().all(|it| it.0.fract() == 0.0) {
        let second =
            all.iter().filter(|it| it.0 == first).map(|it| it.1).fold(f64::INFINITY, f64::min);
        prop_assert!(is_close(answer.values["second"], second), "{text}\n{second} {answer:?}");
    }
    Ok(())
}

/// `None` if it finds no optimum.
fn glpsol(repo: &Repo, format: &str, file: &str) -> Option<f64> {
    Run::of(repo.command("glpsol").args([format, file, "--write", "solution"])).ok();
    let solution = repo.read("solution");
    let line = solution.lines().find(|line| line.starts_with("s ")).unwrap();
    match line.split(' ').collect_vec()[..] {
        [_, "mip", _, _, "o", value] | [_, "bas", _, _, "f", "f", value] => value.parse().ok(),
        _ => None,
    }
}

fn mathprog_model() -> impl Strategy<Value = String> {
    let factor = select(&[
        "a[i, j]",
        "(i less j)",
        "(-1)^j * i",
        "(i * j mod 4 - 1)",
        "a[i, j] div 2",
        "(if (i, j) in E then 2 else -1)",
        "card(N[i])",
        "max {k in I: k <= i} a[k, j]",
        "round(a[i, j] / 2)",
        "f[j]",
        "(if exists {(k, j) in E} k > i then 3)",
    ]);
    let terms = select(&[
        "j in J",
        "j in N[i]",
        "(i, j) in E",
        "j in J diff N[i]",
        "j in J inter 2..9 by 2",
        "j in J: a[i, j] != 0",
    ]);
    let rows = select(&["i in I", "i in I: i mod 2 = 1", "i in {k in I: card(N[k]) > 0}"]);
    let row = (rows, terms, factor.clone(), select(&["<=", "<=", ">=", "="]), -3..25);
    let numbers = prop::collection::vec(-4..9, 20);
    let edges = prop::collection::btree_set((1..5, 1..6), 1..12);
    let kind = select(&["", "integer,", "integer,", "binary,"]);
    (prop::collection::vec(row, 1..4), factor, numbers, edges, kind, any::<bool>()).prop_map(|(rows, cost, numbers, edges, kind, is_transposed)| {
        let rows = rows.iter().enumerate().map(|(number, (domain, terms, factor, relation, limit))| {
            format!("s.t. c{number} {{{domain}}}: sum {{{terms}}} ({factor}) * x[j] - y[i] / 2 {relation} {limit} - i;\n")
        });
        let (mark, width) = if is_transposed { ("(tr) : 1 2 3 4", 4) } else { (": 1 2 3 4 5", 5) };
        let cell = |number: &i32| if *number == 8 { ".".to_owned() } else { number.to_string() };
        let table = numbers.chunks(width).zip(1..).map(|(row, key)| format!("{key} {}\n", row.iter().map(cell).join(" ")));
        format!(
            "set I := 1..4; set J := 1..5; set E within I cross J; set N {{i in I}} := setof {{(i, j) in E}} j;\n\
             param a {{I, J}} default 1; param f {{j in J}} := if j = 1 then 1 else 2 * f[j - 1] - j;\n\
             var x {{j in J}} {kind} >= -1, <= j + 1; var y {{I}} >= -9, <= 9;\n{}\
             maximize z: 7 + sum {{i in I}} (sum {{j in J}} ({cost}) * x[j] - y[i]);\n\
             data;\nset E := {};\nparam a {mark} :=\n{};\nend;\n",
            rows.format(""),
            edges.iter().map(|(i, j)| format!("({i},{j})")).join(" "),
            table.format(""),
        )
        // GLPK lets `binary` overrule other bounds.
        .replace("binary, >= -1, <= j + 1", "binary")
    })
}

fn token_soup() -> impl Strategy<Value = String> {
    let tokens = "set param var minimize s.t. check let data end for S p x i 0 1 2.5 1e308 60s 'a' ; ; ; : := , , ( ) [ ] { } \
        + - * / ^ & .. . <= = != ==> in not within and or if then else by cross union diff sum setof exists card max \
        substr log integer symbolic dimen default interval (tr) stowage.cost Infinity é /* \"";
    let known =
        select(&["", "set S dimen 2 := {(1, 2)}; param p {S} default 1; var x {1..2} >= 0, <= 3;"]);
    let start = select(&[
        "",
        "param q :=",
        "set T :=",
        "c {(i, j) in S}:",
        "minimize m:",
        "var y",
        "data; param",
        "data; set",
    ]);
    let soup = prop::collection::vec(select(tokens.split(' ').collect_vec()), 0..14);
    (known, start, soup)
        .prop_map(|(known, start, soup)| format!("{known} {start} {};", soup.join(" ")))
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn small_nonlinear_models_agree_with_trying_every_answer(parts in parts(CURVED)) {
        assert_best_of_all(&parts, 5)?;
    }

    /// With so many points, the search uses relaxations.
    #[test]
    fn larger_nonlinear_models_agree_with_trying_every_answer(parts in parts(CURVED)) {
        assert_best_of_all(&parts, 18)?;
    }

    #[test]
    fn linearised_models_agree_with_trying_every_answer(parts in parts(LINEARISED)) {
        assert_best_of_all(&parts, 18)?;
    }

    #[test]
    fn no_point_of_a_grid_beats_the_answer_for_real_variables(goal in term(SMOOTH, false), limit in term(SMOOTH, false)) {
        let parts = (vec![Condition::Compare("<=", limit.clone(), Term::Number(2))], [goal.clone(), Term::Number(0)]);
        let text = model_text("in interval [-2, 3]", &parts);
        let answer = solve(&text, &[]);
        let points = grid((-8..=12).map(|quarters| f64::from(quarters) / 4.0));
        if let Some(best) = points.filter_map(|point| Some(objectives_at(&parts, point)?.0)).min_by(f64::total_cmp) {
            prop_assert!(matches!(answer.status, Status::Optimal | Status::Feasible), "{text}\n{answer:?}");
            let point = NAMES.map(|name| answer.values[name]);
            let (value, used) = (goal.at(point, 0.0).unwrap(), limit.at(point, 0.0).unwrap());
            prop_assert!(used < 2.0 + 1e-5 && (value < best || is_close(value, best)), "{text}\n{best} {answer:?}");
        }
    }

    #[test]
    fn linear_models_and_their_exports_agree_with_glpsol(model in mathprog_model()) {
        let repo = Repo::with(&[("m.mod", &model)]);
        let (instance, _) = translate(&model, &[]);
        repo.write("m.lp", instance.to_lp().unwrap());
        let ours = solve(&model, &[]).values.get("z").copied();
        for theirs in [glpsol(&repo, "--math", "m.mod"), glpsol(&repo, "--lp", "m.lp")] {
            prop_assert!(ours.zip(theirs).map_or(ours == theirs, |(a, b)| is_close(a, b)), "{model}\n{ours:?} {theirs:?}");
        }
    }

    #[test]
    fn glpsol_finds_the_same_optimum_in_what_is_linearised(parts in parts(LINEARISED)) {
        let (repo, text) = (Repo::new(), model_text("in integer [-2, 5]", &parts));
        // A square is not linearised.
        let Ok(lp) = translate(&text, &[]).0.to_lp() else { return Err(TestCaseError::reject("curved")) };
        repo.write("m.lp", lp);
        let best = grid((-2..=5).map(f64::from)).filter_map(|point| Some(objectives_at(&parts, point)?.0)).min_by(f64::total_cmp);
        let theirs = glpsol(&repo, "--lp", "m.lp");
        prop_assert!(best.zip(theirs).map_or(best == theirs, |(a, b)| is_close(a, b)), "{text}\n{best:?} {theirs:?}");
    }
}

proptest! {
    #![proptest_config(seeded(3000))]

    #[test]
    fn any_text_is_solved_or_has_errors_with_places(text in token_soup()) {
        let (instance, problems) = translate(&text, &[]);
        prop_assert!(problems.iter().all(|problem| problem.position.is_some()), "{problems:?}");
        if problems.is_empty() {
            let solution = instance.problem.solve(&instance.goals(), Effort::BRISK);
            prop_assert!(solution.values.iter().all(|value| value.is_finite()), "{solution:?}");
        }
    }
}
