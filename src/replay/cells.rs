//! Numbers as spreadsheets and Grafana write them: with either decimal mark, grouped digits and units.

use std::sync::LazyLock;

use regex::Regex;

use super::table::Cell;
use crate::diagnostic::Diagnostic;

const BLANKS: [&str; 15] = [
    "",
    "-",
    "–",
    "—",
    "na",
    "n/a",
    "#n/a",
    "nan",
    "null",
    "undefined",
    "no data",
    "inf",
    "+inf",
    "infinity",
    "∞",
];
/// Grafana's short forms of large numbers.
const MULTIPLES: [(&str, f64); 5] =
    [("K", 1e3), ("k", 1e3), ("Mil", 1e6), ("M", 1e6), ("Bil", 1e9)];

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Decimal {
    Point,
    Comma,
}

pub fn is_blank(text: &str) -> bool {
    BLANKS.iter().any(|blank| blank.eq_ignore_ascii_case(text))
}

/// The mark that the first telling cell has. An error counts only for a cell that could be read both ways.
pub fn decimal_of<'a>(
    mut cells: impl Iterator<Item = &'a Cell> + Clone,
    delimiter: u8,
) -> Result<Decimal, Diagnostic> {
    let has_comma =
        cells.clone().any(|cell| cell.text.contains(',') && readings(&cell.text)[0].is_some());
    let telling = cells.find_map(|cell| match readings(&cell.text) {
        [Some(_), None] => Some(Decimal::Point),
        [None, Some(_)] => Some(Decimal::Comma),
        _ => None,
    });
    // Where commas part the cells, a number without one has a decimal point.
    telling.or((delimiter == b',' && !has_comma).then_some(Decimal::Point)).ok_or_else(|| {
        Diagnostic::error("could have a decimal mark or a thousands separator")
            .hint("pass `--decimal point` or `--decimal comma`")
    })
}

pub fn numbers<'a>(
    cells: impl Iterator<Item = &'a Cell>,
    decimal: &Result<Decimal, Diagnostic>,
    header: &str,
    warnings: &mut Vec<Diagnostic>,
) -> Result<Vec<f64>, Diagnostic> {
    let (mut numbers, mut column_unit) = (Vec::new(), None);
    for Cell { text, position } in cells {
        let shown: String = text.chars().take(40).collect();
        let refuse = |why: &str, hint: &str| {
            Diagnostic::error(format!("`{shown}` in `{header}` {why}")).at(position).hint(hint)
        };
        let reading = match (readings(text), decimal) {
            ([point, comma], _) if point == comma => point,
            ([point, _], Ok(Decimal::Point)) => point,
            ([_, comma], Ok(Decimal::Comma)) => comma,
            (_, Err(doubt)) => {
                return Err(refuse(&doubt.message, doubt.hint.as_deref().unwrap_or_default()));
            }
        };
        let (number, unit) = reading.ok_or_else(|| {
            refuse("is not a number like the others", "correct it, or leave the cell empty")
        })?;
        match column_unit {
            None if !unit.is_empty() => warnings.push(
                Diagnostic::warning(format!(
                    "`{header}` is read without its unit, `{unit}`: `{shown}` is {number}"
                ))
                .at(position)
                .hint("if the sensor has another scale, export the values unformatted"),
            ),
            Some(usual) if usual != unit => {
                return Err(refuse(
                    "has another unit than the values before it",
                    "in Grafana, turn off `Formatted data` before you download",
                ));
            }
            _ => {}
        }
        column_unit = Some(unit);
        numbers.push(number);
    }
    Ok(numbers)
}

/// The number and its unit, with a decimal point and with a decimal comma.
fn readings(text: &str) -> [Option<(f64, &str)>; 2] {
    static PATTERNS: LazyLock<[Option<Regex>; 2]> = LazyLock::new(|| {
        [(r"\.", ","), (",", r"\.")].map(|(mark, group)| {
            let whole = format!(r"[1-9][0-9]{{0,2}}(?:[{group}'’\s][0-9]{{3}})+|[0-9]*");
            Regex::new(&format!(r"^([-+−]?)({whole})(?:{mark}([0-9]*))?([eE][-+]?[0-9]+)?\s*([\p{{L}}%°][\p{{L}}%°/ ]*)?$")).ok()
        })
    });
    if let Some(plain) = text.parse::<i64>().ok().map(|whole| (whole as f64, "")) {
        return [Some(plain); 2];
    }
    PATTERNS.each_ref().map(|pattern| {
        let found = pattern.as_ref()?.captures(text)?;
        let [sign, whole, fraction, exponent, unit] =
            [1, 2, 3, 4, 5].map(|index| found.get(index).map_or("", |it| it.as_str()));
        let digits: String = whole.chars().filter(char::is_ascii_digit).collect();
        let number: f64 =
            format!("{}{digits}.{fraction}{exponent}", sign.replace('−', "-")).parse().ok()?;
        let (first, rest) = unit.split_once(' ').unwrap_or((unit, ""));
        let (factor, unit) = MULTIPLES
            .iter()
            .find(|(name, _)| *name == first)
            .map_or((1.0, unit), |(_, factor)| (*factor, rest));
        // Through text, since 1.1 * 1000 is not 1100.
        let number = if factor == 1.0 {
            number
        } else {
            format!("{:.12e}", number * factor).parse().ok()?
        };
        number.is_finite().then_some((number, unit))
    })
}
