//! Keeps the values that a chart draws at random, such as passwords and certificates.
//!
//! What differs between two runs of the chart is random. Each such value is looked for at its place
//! in the live object, and what is found there takes its place wherever the chart has used it.

mod certificates;
mod field;
mod hole;
mod salted;

use std::collections::{BTreeMap, BTreeSet};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use self::field::{Field, fields};
use self::hole::Hole;
use super::HOOK;
use super::checksums::Checksum;
use super::shelf::Lookup;
use crate::diagnostic::Diagnostic;
use crate::fleet::{Fingerprint, Object, SealKey};

/// Stands for a random value where there is no cluster. It is a name, a label and base64.
const PLACEHOLDER: &str = "random00";

/// What a chart has drawn.
pub struct Drawn {
    /// Both those that were drawn now, and those that are kept.
    pub values: Vec<String>,
    /// The checksums that vary with them.
    pub checksums: Vec<Checksum>,
}

/// What has been found of the random values.
#[derive(Default)]
struct Findings {
    /// By a value of the first run: that of the second, and the one that is kept.
    in_second: BTreeMap<String, String>,
    kept: BTreeMap<String, String>,
    /// The parts whose own live value has been found, by their field and place.
    own: BTreeMap<(usize, usize), String>,
    /// The fields that exist, and in which a value cannot be found.
    lost: BTreeSet<usize>,
}

/// The texts that `first` has where `second` has others.
pub fn differences(first: &[Object], second: &[Object]) -> Vec<String> {
    let fields = fields(first, second);
    fields.iter().flat_map(Field::holes).map(|(_, hole)| hole.values[0].to_owned()).collect()
}

/// Gives each random part of a name one value for this version, since no live object could tell it.
pub fn fix_names(first: &mut [Object], second: &mut [Object], version: Fingerprint) {
    let fixed = SealKey::new(&[]).seal([version]).to_string();
    let names = first.iter().zip(&*second).map(|(a, b)| [a, b].map(|it| it.name().to_owned()));
    let names: Vec<[String; 2]> = names.filter(|[a, b]| a != b).collect();
    for field in if names.is_empty() { Vec::new() } else { fields(first, second) } {
        for (run, objects) in [&mut *first, &mut *second].into_iter().enumerate() {
            let fix = |part: &[String; 2]| {
                let holes = names
                    .iter()
                    .map(Hole::of)
                    .filter(|it| part[0] != part[1] && !it.values[run].is_empty());
                holes.fold(part[run].clone(), |text, hole| {
                    text.replace(
                        hole.values[run],
                        &fixed[..hole.values[0].len().clamp(1, fixed.len())],
                    )
                })
            };
            field.write(&mut objects[field.object], field.parts.iter().map(fix).collect());
        }
    }
}

/// Leaves `first` with the values that are to be applied. `given` are the chart's values.
pub fn settle(
    first: &mut [Object],
    second: &[Object],
    given: &[&Value],
    live: impl Fn(&Object) -> Result<Lookup<Object>, Diagnostic>,
) -> Result<Drawn, Diagnostic> {
    let mut fields = fields(first, second);
    let checksum = |field: &Field| {
        Checksum::at(field.object, &first[field.object], field.key()?, &field.parts.first()?[0])
    };
    let checksums = fields.iter().filter_map(checksum).collect();
    fields.retain(|field| checksum(field).is_none());
    let concerned: BTreeSet<usize> = fields.iter().map(|it| it.object).collect();
    // All are asked before any failure counts, so that one round answers them.
    let lookups: Vec<_> = concerned.into_iter().map(|it| Ok((it, live(&first[it])?))).collect();
    let lookups: BTreeMap<usize, Lookup<Object>> =
        lookups.into_iter().collect::<Result<_, Diagnostic>>()?;
    let live: Vec<Option<String>> =
        fields.iter().map(|it| it.read(lookups.get(&it.object)?.found()?)).collect();
    let is_offline = lookups.values().any(|it| matches!(it, Lookup::Unknown));

    let findings = Findings::of(&fields, &live, is_offline);
    // A hook that has been deleted is not applied with the rest.
    let applied = fields
        .iter()
        .zip(&live)
        .filter(|(it, live)| live.is_some() || first[it.object].annotation(HOOK).is_none());
    certificates::check(applied.map(|(it, _)| it), &findings.kept, first)?;
    for (index, (field, live)) in fields.iter().zip(live).enumerate() {
        let part = |(place, [a, b]): (usize, &[String; 2])| match findings.own.get(&(index, place))
        {
            Some(own) if !salted::is_of_other_password(a, own, given) => own.clone(),
            None if a != b => replace(a, &findings.kept),
            _ => a.clone(),
        };
        let text = match live.filter(|_| findings.lost.contains(&index)) {
            Some(live)
                if salted::is_of_other_password(&field.parts[0][0], &live, given)
                    && field.parts.len() == 1 =>
            {
                field.parts[0][0].clone()
            }
            Some(live) if field.says_no_more_than(&live) => live,
            Some(_) => {
                let (object, key) = (first[field.object].key(), field.key().unwrap_or_default());
                let problem = format!(
                    "`{key}` of {object} has changed so that its random values cannot be told in the live one"
                );
                return Err(Diagnostic::error(problem)
                    .hint("set those values in Git, or delete the object to have new ones drawn"));
            }
            None => field.parts.iter().enumerate().map(part).collect(),
        };
        field.write(&mut first[field.object], text);
    }
    let values = findings.in_second.into_keys().chain(findings.kept.into_values());
    Ok(Drawn { values: values.filter(|it| it != PLACEHOLDER).collect(), checksums })
}

impl Findings {
    fn of(fields: &[Field], live: &[Option<String>], is_offline: bool) -> Self {
        let holes = fields
            .iter()
            .enumerate()
            .flat_map(|(index, it)| it.holes().map(move |hole| (index, hole)));
        let mut holes: Vec<_> = holes.collect();
        // The short ones come first, as the long ones may be made of them.
        holes.sort_by_key(|(_, (_, hole))| hole.values[0].len());
        let (mut findings, mut unfound) = (Self::default(), Vec::new());
        for (index, (place, hole)) in holes {
            let (field, [value, other]) = (&fields[index], hole.values);
            let [part, in_second] = &field.parts[place];
            if !findings.in_second.contains_key(value)
                && replace(part, &findings.in_second) == *in_second
            {
                continue;
            }
            findings.in_second.insert(value.to_owned(), other.to_owned());
            match live[index].as_ref().map(|live| (live, field.find(place, live))) {
                Some((_, Some(found))) => findings.keep((index, place), &hole, found),
                Some((live, None)) => unfound.push((index, place, hole, live)),
                None if is_offline => findings.keep((index, place), &hole, PLACEHOLDER),
                None => {}
            }
        }
        // A guess comes last, and only for a value that no other place has given.
        unfound.sort_by_key(|(index, place, ..)| fields[*index].parts[*place][0].len());
        let mut guessed = BTreeSet::new();
        for (index, place, hole, live) in unfound {
            let (field, [part, in_second]) = (&fields[index], &fields[index].parts[place]);
            let mut known = findings.in_second.clone();
            known.retain(|value, _| findings.kept.contains_key(value));
            if replace(part, &known) == *in_second {
                continue;
            } else if field.parts.len() == 1 && hole.may_be_whole() {
                findings.in_second.insert(part.clone(), in_second.clone());
                findings.keep(
                    (index, place),
                    &Hole { before: "", values: [part, in_second], after: "" },
                    live,
                );
            } else if let Some(found) =
                field.guess(place, live).filter(|it| guessed.insert((index, *it)))
            {
                findings.keep((index, place), &hole, found);
            } else {
                findings.lost.insert(index);
            }
        }
        findings
    }

    fn keep(&mut self, part: (usize, usize), hole: &Hole, found: &str) {
        self.kept.entry(hole.values[0].to_owned()).or_insert_with(|| found.to_owned());
        self.own.insert(part, [hole.before, found, hole.after].concat());
    }
}

/// Also where the chart has put a value into base64.
fn replace(text: &str, values: &BTreeMap<String, String>) -> String {
    let encoded =
        values.iter().map(|(from, to)| (BASE64_STANDARD.encode(from), BASE64_STANDARD.encode(to)));
    let mut all: Vec<(String, String)> =
        values.clone().into_iter().chain(encoded).filter(|(it, _)| !it.is_empty()).collect();
    all.sort_by_key(|(from, _)| std::cmp::Reverse(from.len()));
    all.iter().fold(text.to_owned(), |text, (from, to)| text.replace(from, to))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn secret(password: &str, host: &str) -> Object {
        let data = json!({"password": password, "url": format!("db://u:{password}@{host}")});
        Object(json!({"apiVersion": "v1", "kind": "ConfigMap", "data": data}))
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(2000) })]
        #[test]
        fn a_live_password_is_kept_everywhere_whatever_the_runs_share_by_chance(
            [first, second, live] in proptest::array::uniform3("[a!+]{0,2}[a-z0-9]{10}[a!=]{0,2}"),
        ) {
            let mut objects = [secret(&first, "new")];
            settle(&mut objects, &[secret(&second, "new")], &[], |_| Ok(Lookup::Found(secret(&live, "old")))).unwrap();
            prop_assert_eq!(&objects[0], &secret(&live, "new"));
        }
    }
}
