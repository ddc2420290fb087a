//! When a device may be used.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use crate::fleet::Moment;

const DAYS: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const DAY: u32 = 24 * 60;

/// Such as `Mon-Fri 18:00-08:00`. One that passes midnight belongs to the day on which it begins.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Span {
    text: String,
    days: [bool; 7],
    /// Minutes.
    start: u32,
    length: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Zone(String);

impl Span {
    pub fn covers(&self, moment: Moment, zone: Option<&Zone>) -> bool {
        let zone = zone.and_then(|it| TimeZone::get(&it.0).ok()).unwrap_or(TimeZone::UTC);
        let time =
            zone.to_datetime(Timestamp::from_millisecond(moment.millis()).unwrap_or_default());
        let (day, minute) = (
            time.weekday().to_monday_zero_offset() as usize,
            time.hour() as u32 * 60 + time.minute() as u32,
        );
        let within = |day: usize, minute| {
            self.days[day] && (self.start..self.start + self.length).contains(&minute)
        };
        within(day, minute) || within((day + 6) % 7, minute + DAY)
    }

    fn read(text: &str) -> Option<Self> {
        let plain = text.to_lowercase().replace('–', "-").replace(" - ", "-");
        let (days, times) = plain.split_at(plain.find(char::is_numeric).unwrap_or(plain.len()));
        let day = |name: &str| {
            let name = name.trim().trim_end_matches(['.', ':']);
            DAYS.iter().position(|it| {
                name.len() >= 3 && it.starts_with(name) || name.strip_suffix('s') == Some(it)
            })
        };
        let mut chosen = [days.trim().is_empty(); 7];
        for range in days.split(',').filter(|it| !it.trim().is_empty()) {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let (first, last) = (day(first)?, day(last)?);
            (0..=(last + 7 - first) % 7).for_each(|it| chosen[(first + it) % 7] = true);
        }
        let minute = |text: &str| {
            let (hour, minute) = text.trim().split_once(':')?;
            let (hour, minute) =
                (hour.parse::<u8>().ok()?, minute.parse::<u8>().ok().filter(|it| *it < 60)?);
            Some(u32::from(hour) * 60 + u32::from(minute)).filter(|it| *it <= DAY)
        };
        let (start, end) =
            if times.is_empty() { ("0:00", "24:00") } else { times.split_once('-')? };
        let (start, end) = (minute(start).filter(|it| *it < DAY)?, minute(end)?);
        let length = if end > start { end - start } else { end + DAY - start };
        (start != end && !plain.trim().is_empty()).then(|| Self {
            text: text.to_owned(),
            days: chosen,
            start,
            length,
        })
    }
}

impl TryFrom<String> for Span {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Self::read(&text)
            .ok_or("is not written like `Mon-Fri 18:00-08:00`, `Sat,Sun` or `22:00-06:00`")
    }
}

impl From<Span> for String {
    fn from(span: Span) -> Self {
        span.text
    }
}

impl TryFrom<String> for Zone {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        TimeZone::get(&name)
            .map(|_| Self(name))
            .map_err(|_| "is no time zone; write one such as Europe/Oslo")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_night_belongs_to_the_day_on_which_it_begins_in_the_owners_time() {
        let covers = |span: &str, time: &str| {
            let moment = Moment::from_millis(time.parse::<Timestamp>().unwrap().as_millisecond());
            Span::read(span).unwrap().covers(moment, Some(&Zone("Europe/Oslo".into())))
        };
        // 2 January 2027 is a Saturday, and Oslo is an hour ahead in winter and two in summer.
        assert!(covers("Mon-Fri 18:00-08:00", "2027-01-02T06:59:00Z"));
        assert!(!covers("Mon-Fri 18:00-08:00", "2027-01-02T07:00:00Z"));
        assert!(!covers("Mon-Fri 18:00-08:00", "2027-01-02T20:00:00Z"));
        assert!(!covers("22:00-08:00", "2027-07-02T06:30:00Z"));
        assert!(
            covers("Fri–Monday", "2027-01-03T22:59:00Z")
                && !covers("Sat, Sun", "2027-01-03T23:00:00Z")
        );
        assert!(
            ["", "Moo", "8-18", "08:00-08:00", "25:00-26:00"]
                .iter()
                .all(|it| Span::read(it).is_none())
        );
    }
}
