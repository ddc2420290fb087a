//! Windows, output schedules and levels, each as a map or in its short form.

use std::time::Duration;

use super::fields::{Report, one_or_many};
use crate::diagnostic::did_you_mean;
use crate::metric::{Grouping, LEVELS, Output, Selection, Size, Window};
use crate::repo::Node;

const DAY: f64 = 86_400.0;
/// In seconds. Each may also end in `s`.
const UNITS: [(&str, f64); 21] = [
    ("sec", 1.0),
    ("min", 60.0),
    ("hour", 3600.0),
    ("day", DAY),
    ("week", 7.0 * DAY),
    ("month", 30.0 * DAY),
    ("year", 365.0 * DAY),
    ("ms", 0.001),
    ("millisecond", 0.001),
    ("second", 1.0),
    ("minute", 60.0),
    ("msec", 0.001),
    ("milli", 0.001),
    ("s", 1.0),
    ("m", 60.0),
    ("h", 3600.0),
    ("hr", 3600.0),
    ("d", DAY),
    ("w", 7.0 * DAY),
    ("mon", 30.0 * DAY),
    ("y", 365.0 * DAY),
];
const LONGEST: f64 = 3650.0 * DAY;
const MOST_EVENTS: f64 = 1e9;
const SELECTIONS: [(&str, Selection); 4] = [
    ("all", Selection::All),
    ("first", Selection::First),
    ("last", Selection::Last),
    ("snapshot", Selection::Snapshot),
];

#[derive(Clone, Copy, PartialEq)]
enum Processing {
    Group,
    Sort,
    Rank,
}

const PROCESSINGS: [(&str, Processing); 6] = [
    ("group", Processing::Group),
    ("sort", Processing::Sort),
    ("rank", Processing::Rank),
    ("grouping", Processing::Group),
    ("sorting", Processing::Sort),
    ("ranking", Processing::Rank),
];

impl Report<'_> {
    /// Also gives the groups that its processing asks for.
    pub fn window(&mut self, node: &Node) -> Option<(Window, Grouping)> {
        self.keys(node, &["type", "size", "processing"]);
        let (kind, size) = self.kind_and_size(node, "size", "sliding")?;
        let is_batch =
            self.choice(node, "kind of window", &kind, &[("sliding", false), ("batch", true)])?;
        let (mut groups, mut newest_per) = (Grouping::GLOBAL.clone(), None);
        for step in one_or_many(node.get("processing")) {
            self.keys(step, &["type", "criteria", "function", "ascending"]);
            let kind = self.required_text(step, "type")?;
            let kind = self.choice(step, "processing", &kind, &PROCESSINGS)?;
            let mut by = Grouping::GLOBAL.clone();
            for criterion in one_or_many(self.required(step, "criteria")) {
                by = by.and(&self.criterion(criterion)?);
            }
            let is_unique = match step.get("function") {
                Some(function) if kind == Processing::Group => {
                    let name = self.text(function)?;
                    self.choice(
                        function,
                        "function",
                        &name,
                        &[("unique", true), ("groupwin", false)],
                    )?
                }
                _ => kind == Processing::Rank,
            };
            // No aggregate depends on the order of its samples, so sorting asks for nothing.
            if is_unique {
                newest_per = Some(by);
            } else if kind == Processing::Group {
                groups = groups.and(&by);
            }
        }
        Some((Window { is_batch, size, newest_per }, groups))
    }

    pub fn output(&mut self, node: &Node) -> Option<Output> {
        self.keys(node, &["type", "schedule"]);
        let (kind, every) = self.kind_and_size(node, "schedule", "all")?;
        Some(Output { selection: self.choice(node, "kind of output", &kind, &SELECTIONS)?, every })
    }

    pub fn level(&mut self, node: &Node) -> Option<Grouping> {
        let level = self.text(node)?;
        Grouping::at_level(&level).or_else(|| {
            let bare = level.to_lowercase().replace("per_", "");
            let hint = did_you_mean(&bare, LEVELS.into_iter().chain(["global"]));
            self.refuse(node, format!("unknown level `{level}`"), hint)
        })
    }

    fn criterion(&mut self, node: &Node) -> Option<Grouping> {
        let kind = node.get("type").unwrap_or(node);
        match self.text(kind)?.to_lowercase().as_str() {
            "timestamp" => Some(Grouping::GLOBAL.clone()),
            "custom" => Some(Grouping::By(vec![self.required_text(node, "custom")?])),
            _ => self.level(kind),
        }
    }

    /// `sliding 5 min`, or `{type: sliding, size: 5 min}`.
    fn kind_and_size(
        &mut self,
        node: &Node,
        size_key: &str,
        usual: &str,
    ) -> Option<(String, Size)> {
        if node.fields().is_empty() {
            let text = self.text(node)?;
            let (kind, size) =
                text.split_at(text.find(|it: char| !it.is_alphabetic()).unwrap_or(text.len()));
            return Some((
                if kind.is_empty() { usual } else { kind }.to_owned(),
                self.size(node, size)?,
            ));
        }
        let kind = node.get("type").map_or(Some(usual.to_owned()), |kind| self.text(kind))?;
        let size = self.required(node, size_key)?;
        if size.fields().is_empty() {
            let text = self.text(size)?;
            return Some((kind, self.size(size, &text)?));
        }
        self.keys(size, &["value", "unit"]);
        let (value, unit) =
            (self.required_text(size, "value")?, size.text_at(&["unit"]).unwrap_or("sec"));
        Some((kind, self.size(size, &format!("{value} {unit}"))?))
    }

    fn size(&mut self, node: &Node, text: &str) -> Option<Size> {
        let (amount, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let Some(amount) = amount.trim().parse().ok().filter(|amount: &f64| *amount > 0.0) else {
            return self.refuse(
                node,
                "this needs an amount above zero",
                "write one such as `5 min` or `10 events`",
            );
        };
        let unit = unit.trim().to_lowercase();
        let unit =
            match unit.strip_suffix('s').filter(|singular| singular.len() > 1).unwrap_or(&unit) {
                "" => "sec",
                "yr" => "y",
                "event" if amount.fract() == 0.0 && amount <= MOST_EVENTS => {
                    return Some(Size::Count(amount as u32));
                }
                "event" => {
                    return self.refuse(
                        node,
                        "this is no count of events",
                        "write a whole number up to a billion",
                    );
                }
                unit => unit,
            };
        let seconds = amount * self.choice(node, "unit", unit, &UNITS)?;
        if !(0.001..=LONGEST).contains(&seconds) {
            return self.refuse(
                node,
                "this time is out of range",
                "write one from 1 ms to 10 years",
            );
        }
        Some(Size::Time(Duration::from_millis((seconds * 1000.0).round() as u64)))
    }
}
