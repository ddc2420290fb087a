//! Seeded property tests of the languages.

use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use stowage::fleet::Quantity;
use stowage::render::{Memo, Scopes};
use stowage::repo::{TextFile, Tree, parse_yaml, to_yaml};
use stowage::solver::Status;

use crate::support::model::solve;

fn text_file(path: &str, text: String) -> TextFile {
    TextFile { path: path.into(), text }
}

fn awkward_text() -> impl Strategy<Value = String> {
    let pieces = [
        "yes", "n", "0", "7", "1e3", "_", ".", "-", " ", "\n", "\r", "\t", ":", "#", "'", "\"",
        "\\", "~", "<<", "é", "\u{85}", "\u{feff}", "---", "|", "x",
    ];
    prop::collection::vec(prop::sample::select(pieces.to_vec()), 0..6)
        .prop_map(|pieces| pieces.concat())
}

/// Cuts, repeats or replaces parts of a file.
fn damaged(original: &'static str) -> impl Strategy<Value = Vec<u8>> {
    let insertions = vec![
        "",
        "null",
        "[]",
        "{}",
        "-1",
        "99999999999999999999",
        "\n",
        ": ",
        "- ",
        "*a",
        "é",
        "(",
        ";",
        "1e999",
        ".",
    ];
    let words: Vec<&str> = original.split_inclusive([' ', '\n']).collect();
    prop::collection::vec((0..words.len(), prop::sample::select(insertions)), 1..5).prop_map(
        move |edits| {
            let mut words: Vec<String> = words.iter().map(|word| (*word).to_owned()).collect();
            for (index, insertion) in edits {
                words[index] =
                    format!("{insertion}{}", &words[index][words[index].trim_end().len()..]);
            }
            words.concat().into_bytes()
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_quantity_survives_being_printed(number in 0..u64::MAX >> 31, shift in 0..20_u32, unit in prop::sample::select(vec![1, 1000])) {
        let quantity = Quantity::from_thousandths((number << shift) * unit);
        prop_assert_eq!(quantity.to_string().parse(), Ok(quantity));
    }

    #[test]
    fn yaml_that_is_written_reads_back_the_same(key in awkward_text(), texts in prop::collection::vec(awkward_text(), 1..8)) {
        let value: Value = json!({key: texts, "nested": {"first": texts[0]}});
        let read = parse_yaml(&text_file("a.yaml", to_yaml(&value))).unwrap();
        prop_assert_eq!(read[0].to_json(), value);
    }

    #[test]
    fn damaged_files_give_errors_with_places_and_never_a_panic(
        application in damaged(include_str!("../fixtures/everything.yaml")),
        model in damaged("param a; var api.cpu >= 1, <= 2 ; s.t. c : 2 * ( api.cpu - 1 ) >= max ( a , 1 ) ^ 2 ; minimize m : api.cpu ;"),
    ) {
        let files = [(Arc::from("app.yaml"), application), (Arc::from("size.mod"), model)].into();
        let revision = Memo::default().render(None, Ok(Tree { files, ..Tree::default() }), &Scopes::built_in(), &Default::default());
        for problem in revision.applications.values().flat_map(|application| &application.problems) {
            prop_assert!(problem.position.is_some() && problem.hint.is_some(), "{problem}");
        }
    }

    #[test]
    fn small_integer_models_agree_with_trying_every_answer(rows in prop::collection::vec([-4..5_i32, -4..5, -10..10], 0..4), goal in [-3..4_i32, -3..4]) {
        let constraints: String = rows.iter().enumerate().map(|(i, [a, b, c])| format!("c{i}: {a} * x + {b} * y <= {c};")).collect();
        let text = format!("var x in integer [0, 5]; var y in integer [-2, 3]; {constraints} minimize m: {} * x + {} * y;", goal[0], goal[1]);
        let solution = solve(&text, &[]);
        let points = (0..=5).flat_map(|x| (-2..=3).map(move |y| (x, y)));
        match points.filter(|(x, y)| rows.iter().all(|[a, b, c]| a * x + b * y <= *c)).map(|(x, y)| goal[0] * x + goal[1] * y).min() {
            None => prop_assert_eq!(solution.status, Status::Infeasible),
            Some(best) => prop_assert_eq!(solution.values.get("m").copied(), Some(f64::from(best))),
        }
    }
}
