//! The times of a CSV file. One without an offset is taken as UTC.

use std::sync::LazyLock;

use itertools::Itertools;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use regex::Regex;

use super::table::Cell;
use crate::diagnostic::Diagnostic;
use crate::fleet::Moment;

const DAY_MILLIS: f64 = 86_400_000.0;
/// A spreadsheet's number for 1 January 1970, and the numbers of the years from 1982 to 2091.
const SERIAL_EPOCH: f64 = 25_569.0;
const SERIAL_DAYS: std::ops::Range<f64> = 30_000.0..70_000.0;
const UNITS: [(&str, f64); 5] = [
    ("ms millis milliseconds", 1.0),
    ("s sec secs second seconds", 1e3),
    ("min mins minute minutes", 6e4),
    ("h hr hrs hour hours", 3.6e6),
    ("day days", DAY_MILLIS),
];
const MONTHS: [&str; 12] =
    ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum DateOrder {
    DayFirst,
    MonthFirst,
}

pub fn is_time(text: &str) -> bool {
    number(text).is_some()
        || [DateOrder::DayFirst, DateOrder::MonthFirst]
            .into_iter()
            .any(|order| written(text, order).is_some())
}

/// `header` may give the unit of times that count from the start.
pub fn read(
    cells: &[Cell],
    header: &str,
    order: Option<DateOrder>,
) -> Result<Vec<Moment>, Diagnostic> {
    if let Some(times) = cells.iter().map(|cell| compact(&cell.text)).collect() {
        return Ok(times);
    }
    if let Some(numbers) = cells.iter().map(|cell| number(&cell.text)).collect::<Option<Vec<f64>>>()
    {
        return counted(&numbers, cells, header);
    }
    let all = |order| -> Result<Vec<Moment>, usize> {
        cells
            .iter()
            .enumerate()
            .map(|(index, cell)| written(&cell.text, order).ok_or(index))
            .collect()
    };
    let refuse = |index: usize, why: &str, hint: &str| {
        let shown: String = cells[index].text.chars().take(40).collect();
        Err(Diagnostic::error(format!("`{shown}` {why}")).at(&cells[index].position).hint(hint))
    };
    match [DateOrder::DayFirst, DateOrder::MonthFirst].map(|assumed| all(order.unwrap_or(assumed)))
    {
        [Ok(first), Ok(second)] => match first.iter().zip(&second).position(|(a, b)| a != b) {
            Some(index) => refuse(
                index,
                "could have its day or its month first",
                "pass `--dates day-first` or `--dates month-first`",
            ),
            None => Ok(first),
        },
        [Ok(times), _] | [_, Ok(times)] => Ok(times),
        [Err(first), Err(second)] => {
            let odd =
                cells.iter().position(|cell| !is_time(&cell.text)).unwrap_or(first.max(second));
            refuse(
                odd,
                "is not a time like the others",
                "write times like `2026-03-01 14:30:00`, and remove rows of totals or notes",
            )
        }
    }
}

/// Times of day that go back and forth have passed midnight. Each is put next to the one before it.
pub fn across_midnight(cells: &[Cell], times: &mut [Moment]) {
    let is_dateless = cells.iter().all(|cell| cell.text.find(':').is_some_and(|colon| colon <= 2));
    if is_dateless && !times.is_sorted() && !times.iter().rev().is_sorted() {
        for index in 1..times.len() {
            let days =
                ((times[index - 1].millis() - times[index].millis()) as f64 / DAY_MILLIS).round();
            times[index] = Moment::from_millis(times[index].millis() + (days * DAY_MILLIS) as i64);
        }
    }
}

/// `202603011430`, also without its time or with seconds.
fn compact(text: &str) -> Option<Moment> {
    let digits = Some(text).filter(|it| [8, 12, 14].contains(&it.len()) && it.starts_with("20"))?;
    let time = jiff::civil::DateTime::strptime("%Y%m%d%H%M%S", format!("{digits:0<14}")).ok()?;
    Some(Moment::from_millis(time.to_zoned(TimeZone::UTC).ok()?.timestamp().as_millisecond()))
}

fn number(text: &str) -> Option<f64> {
    text.replace(',', ".").parse().ok().filter(|number: &f64| (0.0..4e18).contains(number))
}

/// Their size tells seconds since 1970 from smaller units, from a spreadsheet's days, and from seconds
/// since the start.
fn counted(numbers: &[f64], cells: &[Cell], header: &str) -> Result<Vec<Moment>, Diagnostic> {
    let largest = numbers.iter().copied().fold(0.0, f64::max);
    if let Some(cell) = cells
        .iter()
        .find(|cell| cell.text.contains(['E', 'e']) && cell.text.len() < 14 && largest > 1e8)
    {
        let problem =
            Diagnostic::error(format!("the time `{}` has lost its last digits", cell.text))
                .at(&cell.position);
        return Err(problem.hint("format the column as a whole number before you save it"));
    }
    let words = header.rsplit(|it: char| !it.is_alphabetic()).map(str::to_lowercase);
    let unit = words
        .into_iter()
        .find_map(|word| UNITS.iter().find(|(names, _)| names.split(' ').contains(&&*word)));
    let unit = unit.map(|(_, millis)| *millis);
    let is_serial = unit.is_none()
        && numbers.iter().all(|it| SERIAL_DAYS.contains(it))
        && numbers.iter().any(|it| it.fract() != 0.0);
    let millis = |number: f64| match largest {
        _ if is_serial => ((number - SERIAL_EPOCH) * DAY_MILLIS / 1000.0).round() * 1000.0,
        1e17.. => number / 1e6,
        1e14.. => number / 1e3,
        1e11.. => number,
        1e9.. => number * 1e3,
        _ => number * unit.unwrap_or(1e3),
    };
    Ok(numbers.iter().map(|number| Moment::from_millis(millis(*number).round() as i64)).collect())
}

/// A date, a time of day, or both.
fn written(text: &str, order: DateOrder) -> Option<Moment> {
    static PATTERN: LazyLock<Option<Regex>> = LazyLock::new(|| {
        let date = r"([0-9]{1,4}|[a-z]{3,9})([-/. ])\s?([0-9]{1,2}|[a-z]{3,9})[-/., ]+([0-9]{1,4})";
        let time = r"([0-9]{1,2}):([0-9]{2})(?::([0-9]{2}(?:[.,][0-9]+)?))?\s*([ap]m)?";
        Regex::new(&format!(r"(?i)^(?:{date}(?:[t,\s]+|$))?(?:{time})?\s*(?:z|utc|gmt)?(?:([-+])([0-9]{{2}}):?([0-9]{{2}})?)?$")).ok()
    });
    let found = PATTERN.as_ref()?.captures(text)?;
    let part = |index: usize| found.get(index).map_or("", |it| it.as_str());
    let whole = |index: usize| part(index).parse::<i16>().ok();
    let named = |index: usize| {
        (1..)
            .zip(MONTHS)
            .find(|(_, name)| part(index).to_lowercase().starts_with(name))
            .map(|(month, _)| month)
    };
    let [year, month, day] = match (part(1).len(), named(1), named(3)) {
        (0, ..) => whole(5).map(|_| [1970, 1, 1])?,
        (_, Some(month), _) => [whole(4)?, month, whole(3)?],
        (4, _, month) => [whole(1)?, month.or(whole(3))?, whole(4)?],
        (_, _, Some(month)) => [whole(4)?, month, whole(1)?],
        // No country puts the month first between dots.
        _ if order == DateOrder::DayFirst || part(2) == "." => [whole(4)?, whole(3)?, whole(1)?],
        _ => [whole(4)?, whole(1)?, whole(3)?],
    };
    let date = Date::new(
        if year < 100 { year + 2000 } else { year },
        month.try_into().ok()?,
        day.try_into().ok()?,
    )
    .ok()?;
    let [hour, minute, offset_hours, offset_minutes] =
        [5, 6, 10, 11].map(|index| i64::from(whole(index).unwrap_or(0)));
    let hour = match part(8).to_lowercase().as_str() {
        "" => hour,
        half => hour % 12 + if half == "pm" { 12 } else { 0 },
    };
    let seconds = number(part(7)).unwrap_or(0.0);
    (hour <= 24 && minute < 60 && seconds < 61.0).then_some(())?;
    let offset = (60 * offset_hours + offset_minutes) * if part(9) == "-" { -1 } else { 1 };
    let midnight = date.to_zoned(TimeZone::UTC).ok()?.timestamp().as_millisecond();
    Some(Moment::from_millis(
        midnight + 60_000 * (60 * hour + minute - offset) + (seconds * 1000.0).round() as i64,
    ))
}
