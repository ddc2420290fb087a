//! A CSV file as columns of timed values: one column for each series, or the rows `series, time, value`.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::cells::{self, Decimal};
use super::dates::{self, DateOrder};
use crate::diagnostic::{Diagnostic, Position, fold};
use crate::fleet::Moment;
use crate::repo::TextFile;

const DELIMITERS: [u8; 4] = [b'|', b',', b';', b'\t'];
/// How far down the header may be, under titles and notes.
const PREAMBLE: usize = 30;
const TIME_HEADERS: [&str; 8] =
    ["time", "timestamp", "datetime", "date", "ts", "t", "seconds", "elapsed"];
const SERIES_HEADERS: [&str; 3] = ["series", "metric", "name"];

/// What the file may not show by itself.
#[derive(Clone, Copy, Default)]
pub struct Dialect {
    pub decimal: Option<Decimal>,
    pub date_order: Option<DateOrder>,
}

pub struct Table {
    pub header: Position,
    pub columns: Vec<Column>,
    decimal: Result<Decimal, Diagnostic>,
}

pub struct Column {
    pub header: String,
    /// In the order of time.
    cells: Vec<(Moment, Cell)>,
}

#[derive(Clone)]
pub struct Cell {
    pub text: Box<str>,
    pub position: Position,
}

type Row = Vec<Cell>;

impl Table {
    pub fn read(file: &TextFile, dialect: Dialect) -> Result<Self, Diagnostic> {
        let start = Position::start_of(&file.path);
        let score = |delimiter: &u8| {
            let rows = rows(file, *delimiter).take(2 * PREAMBLE).collect_vec();
            let header = find_header(&rows)?;
            Some((
                rows[header..].iter().filter(|row| row.len() == rows[header].len()).count(),
                rows[header].len(),
            ))
        };
        let delimiter = DELIMITERS.into_iter().max_by_key(score).unwrap_or(b',');
        let mut rows = rows(file, delimiter).collect_vec();
        let header = find_header(&rows).ok_or_else(|| {
            let problem =
                Diagnostic::error("there is no header with rows of times and values under it")
                    .at(&start);
            problem.hint("start with a line such as `time,queue_length`")
        })?;
        let header = rows.drain(..=header).next_back().unwrap_or_default();
        // A row of units may come before the values.
        rows.drain(..usize::from(rows.first().is_some_and(|row| !has_time(row))));
        // Files that were joined repeat their header.
        rows.retain(|row| !row.iter().map(|it| &it.text).eq(header.iter().map(|it| &it.text)));
        if let Some(extra) = rows
            .iter()
            .find_map(|row| row.iter().skip(header.len()).find(|cell| !cell.text.is_empty()))
        {
            let problem =
                Diagnostic::error("this row has more cells than the header").at(&extra.position);
            return Err(problem.hint("put quotes around a number that has a comma in it"));
        }

        let named = |names: &[&str]| {
            names.iter().find_map(|name| header.iter().position(|it| bare(&it.text) == *name))
        };
        let time = time_column(&header, &rows[..]).unwrap_or(0);
        let date = named(&["date"]).filter(|date| *date != time);
        let stamp = |row: &Row| {
            let text = date
                .into_iter()
                .chain([time])
                .filter_map(|index| row.get(index))
                .map(|it| &it.text)
                .join(" ");
            Cell {
                text: text.trim().into(),
                position: row.get(time).unwrap_or(&row[0]).position.clone(),
            }
        };
        let stamps = rows.iter().map(stamp).collect_vec();
        let title = header.get(time).map_or("", |cell| &cell.text);
        let mut times = dates::read(&stamps, title, dialect.date_order)?;
        let long = named(&SERIES_HEADERS).zip(named(&["value"]));
        if long.is_none() {
            dates::across_midnight(&stamps, &mut times);
        }
        let mut columns: BTreeMap<(usize, String), Vec<(Moment, Cell)>> = BTreeMap::new();
        for (moment, row) in times.into_iter().zip(rows) {
            let series =
                long.and_then(|(series, _)| row.get(series)).map(|cell| cell.text.to_string());
            for (index, (cell, title)) in row.into_iter().zip(&header).enumerate() {
                if long.map_or(index != time && Some(index) != date, |(_, value)| index == value)
                    && !cells::is_blank(&cell.text)
                {
                    columns
                        .entry((index, series.clone().unwrap_or_else(|| title.text.to_string())))
                        .or_default()
                        .push((moment, cell));
                }
            }
        }
        let all = columns.values().flatten().map(|(_, cell)| cell);
        let decimal = dialect.decimal.map_or_else(|| cells::decimal_of(all, delimiter), Ok);
        let columns = columns.into_iter().map(|((_, header), mut cells)| {
            cells.sort_by_key(|(moment, _)| *moment);
            Column { header, cells }
        });
        Ok(Self {
            header: header.first().map_or(start, |cell| cell.position.clone()),
            columns: columns.collect(),
            decimal,
        })
    }

    /// Only a column that is used needs to hold numbers.
    pub fn values(
        &self,
        column: &Column,
        warnings: &mut Vec<Diagnostic>,
    ) -> Result<Vec<(Moment, f64)>, Diagnostic> {
        let cells = column.cells.iter().map(|(_, cell)| cell);
        let numbers = cells::numbers(cells, &self.decimal, &column.header, warnings)?;
        let mut values: Vec<(Moment, f64)> = Vec::new();
        for ((moment, cell), value) in column.cells.iter().zip(numbers) {
            match values.last() {
                Some(last) if *last == (*moment, value) => {}
                Some((last, _)) if last == moment => {
                    let problem = Diagnostic::error(format!(
                        "`{}` has two values at {moment}",
                        column.header
                    ))
                    .at(&cell.position);
                    return Err(problem.hint(
                        "export the times with their seconds, and in UTC if the clocks changed",
                    ));
                }
                _ => values.push((*moment, value)),
            }
        }
        Ok(values)
    }
}

/// Without those that are empty, and without comments.
fn rows(file: &TextFile, delimiter: u8) -> impl Iterator<Item = Row> {
    let mut builder = csv::ReaderBuilder::new();
    let reader = builder
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .from_reader(file.text.as_bytes());
    let (mut offset, mut line) = (0, 1);
    let rows = reader.into_records().map_while(Result::ok).map(move |record| {
        // The reader's own count takes in the line ends before a row.
        let from = record
            .position()
            .map_or(offset, |position| position.byte() as usize)
            .min(file.text.len());
        let start = from
            + file.text.as_bytes()[from..].iter().take_while(|byte| b"\r\n".contains(byte)).count();
        line += file.text.as_bytes()[offset.min(start)..start]
            .iter()
            .filter(|byte| **byte == b'\n')
            .count();
        offset = start;
        // After a space, quotes are not the reader's to remove.
        let cell = |(index, text): (usize, &str)| {
            let text = text.trim();
            let unquoted =
                text.strip_prefix('"').and_then(|it| it.strip_suffix('"')).unwrap_or(text);
            Cell { text: unquoted.into(), position: Position::new(&file.path, line, index + 1) }
        };
        record.iter().enumerate().map(cell).collect_vec()
    });
    rows.filter(|row| {
        row.iter().any(|cell| !cell.text.is_empty()) && !row[0].text.starts_with('#')
            || row.len() > 1 && &*row[0].text == "#"
    })
}

/// A row of words just above the data. One that names the time may have a row of units between.
fn find_header(rows: &[Row]) -> Option<usize> {
    let is_words =
        |row: &Row| row.iter().filter(|it| !it.text.is_empty()).count() >= 2 && !has_time(row);
    let is_named =
        |row: &Row| row.iter().any(|cell| TIME_HEADERS.contains(&bare(&cell.text).as_str()));
    let is_data = |index: usize| rows.get(index).is_some_and(|row| row.len() >= 2 && has_time(row));
    let candidates = || (0..rows.len().min(PREAMBLE)).filter(|index| is_words(&rows[*index]));
    let named = |below: usize| candidates().find(|at| is_named(&rows[*at]) && is_data(at + below));
    named(1).or(named(2)).or_else(|| candidates().find(|at| is_data(at + 1)))
}

fn has_time(row: &Row) -> bool {
    row.iter().any(|cell| dates::is_time(&cell.text))
}

fn time_column(header: &Row, rows: &[Row]) -> Option<usize> {
    let named = TIME_HEADERS
        .iter()
        .find_map(|name| header.iter().position(|cell| bare(&cell.text) == *name));
    let first = rows.first()?;
    let dated = || {
        first
            .iter()
            .position(|cell| dates::is_time(&cell.text) && cell.text.parse::<f64>().is_err())
    };
    named.or_else(dated).or_else(|| first.iter().position(|cell| !cell.text.is_empty()))
}

/// A header without its unit, spaces and capitals: `Time (UTC)` is `time`.
pub fn bare(header: &str) -> String {
    fold(&header.split(['(', '[', '{']).next().unwrap_or_default().replace(char::is_whitespace, ""))
}
