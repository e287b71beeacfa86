//! Dates and times as ISO 8601 and spreadsheets write them.

use std::fmt::Write;

use heddle_model::DateOrder;
use jiff::SignedDuration;
use jiff::civil::{Date, DateTime, Time};

use crate::Kind;

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

/// A date, perhaps with a time of day, perhaps with that time's offset from UTC.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Moment {
    pub date: Date,
    pub time: Option<Time>,
    pub offset_seconds: Option<i32>,
}

impl Moment {
    /// `2026-01-31`, or that and a time of day in 24 hours.
    pub fn iso(text: &str) -> Option<Self> {
        let (date, rest) = text.split_at_checked(10)?;
        if date.as_bytes()[4] != b'-' || date.as_bytes()[7] != b'-' {
            return None;
        }
        let date = Date::new(unsigned(&date[..4])?, unsigned(&date[5..7])?, unsigned(&date[8..])?).ok()?;
        if rest.is_empty() {
            return Some(Self { date, time: None, offset_seconds: None });
        }
        let (time, zone) = clock(rest.strip_prefix(['T', 't', ' '])?)?;
        Some(Self { date, time: Some(time), offset_seconds: offset(zone)? })
    }

    /// Any spelling with a four-digit year. `order` decides those such as `03/04/2026`.
    pub fn read(text: &str, order: DateOrder) -> Option<Self> {
        if let Some(moment) = Self::iso(text) {
            return Some(moment);
        }
        let Some((before_colon, _)) = text.split_once(':') else {
            return Some(Self { date: date(text, order)?, time: None, offset_seconds: None });
        };
        let (day, time) = text.split_at(before_colon.trim_end_matches(|c: char| c.is_ascii_digit()).len());
        let (time, zone) = twelve_hour_clock(time)?;
        Some(Self { date: date(day.trim_end_matches('T'), order)?, time: Some(time), offset_seconds: offset(zone)? })
    }

    pub fn kind(self) -> Kind {
        match (self.time, self.offset_seconds) {
            (None, _) => Kind::Date,
            (Some(_), None) => Kind::Timestamp,
            (Some(_), Some(_)) => Kind::Timestamptz,
        }
    }

    /// A moment without an offset is taken to be in UTC.
    pub fn utc(self) -> Option<DateTime> {
        let local = self.date.to_datetime(self.time.unwrap_or(Time::midnight()));
        match self.offset_seconds {
            None | Some(0) => Some(local),
            Some(seconds) => local.checked_sub(SignedDuration::from_secs(seconds.into())).ok(),
        }
    }
}

fn unsigned<T: std::str::FromStr>(text: &str) -> Option<T> {
    text.bytes().all(|byte| byte.is_ascii_digit()).then(|| text.parse().ok())?
}

fn date(text: &str, order: DateOrder) -> Option<Date> {
    let month_named = |word: &str| {
        let word = Some(word.to_ascii_lowercase()).filter(|word| word.len() >= 3)?;
        MONTHS.iter().position(|month| month.starts_with(&word)).map(|index| index as i8 + 1)
    };
    let parts: Vec<&str> = text.split(['/', '.', '-', ' ', ',']).filter(|part| !part.is_empty()).take(4).collect();
    let (year, month, day) = match parts[..] {
        [year, month] if year.len() == 4 && text.contains('-') => (year, month, "1"),
        [year, month, day] if year.len() == 4 => (year, month, day),
        [month, day, year] if month_named(month).is_some() => (year, month, day),
        [day, month, year] if month_named(month).is_some() || order == DateOrder::Dmy => (year, month, day),
        [month, day, year] => (year, month, day),
        _ => return None,
    };
    // `2024-0001-0017` is a serial number.
    let year = Some(year)
        .filter(|year| year.len() == 4 && day.len() <= 2 && (month.len() <= 2 || month_named(month).is_some()))?;
    Date::new(unsigned(year)?, unsigned(month).or_else(|| month_named(month))?, unsigned(day)?).ok()
}

/// The same date with a year from 1969 to 2068 in the place of its last two digits, as POSIX has it. Also returns
/// whether it may as well start with its year, like `26-01-13`.
pub fn with_century(text: &str) -> Option<(String, bool)> {
    let (day, time) = text.split_at(text.find(' ').filter(|_| text.contains(':')).unwrap_or(text.len()));
    let (start, year) = day.split_at_checked(day.len().checked_sub(2)?)?;
    let mark = start.chars().last().filter(|mark| matches!(mark, '/' | '.' | '-' | ' '))?;
    let century = if unsigned::<u8>(year)? < 69 { 20 } else { 19 };
    let (first, has_name) = (start.split(mark).next()?, start.contains(char::is_alphabetic));
    (start.matches(mark).count() == 2 && (first.len() <= 2 || has_name))
        .then(|| (format!("{start}{century}{year}{time}"), mark == '-' && first.len() == 2 && !has_name))
}

/// Reads `9:05` or `09:05:30.25` from the start of some text, and returns the rest.
fn clock(text: &str) -> Option<(Time, &str)> {
    let end = text.bytes().take_while(|byte| matches!(byte, b'0'..=b'9' | b':' | b'.')).count();
    let (hour, rest) = text[..end].split_once(':')?;
    let (minute, second) = rest.split_once(':').unwrap_or((rest, "00"));
    let (second, fraction) = second.split_once('.').unwrap_or((second, "0"));
    if minute.len() != 2 || second.len() != 2 || fraction.len() > 9 {
        return None;
    }
    let nanosecond = unsigned::<i32>(fraction)? * 10i32.pow(9 - fraction.len() as u32);
    Some((Time::new(unsigned(hour)?, unsigned(minute)?, unsigned(second)?, nanosecond).ok()?, &text[end..]))
}

fn twelve_hour_clock(text: &str) -> Option<(Time, &str)> {
    let (time, rest) = clock(text)?;
    let (afternoon, rest) = match rest.trim_start().split_at_checked(2) {
        Some((half, rest)) if half.eq_ignore_ascii_case("am") => (0, rest),
        Some((half, rest)) if half.eq_ignore_ascii_case("pm") => (12, rest),
        _ => return Some((time, rest)),
    };
    let hour = (1..=12).contains(&time.hour()).then(|| time.hour() % 12 + afternoon)?;
    Some((time.with().hour(hour).build().ok()?, rest))
}

/// The outer `None` is for text that is no offset, the inner for no text.
fn offset(text: &str) -> Option<Option<i32>> {
    let text = text.trim_start();
    match text {
        "" => return Some(None),
        "Z" | "z" | "UTC" | "GMT" => return Some(Some(0)),
        _ => {}
    }
    let (hours, minutes) = text.strip_prefix(['+', '-'])?.split_at_checked(2)?;
    let minutes = if minutes.is_empty() { "00" } else { minutes.strip_prefix(':').unwrap_or(minutes) };
    let hours = unsigned::<i32>(hours).filter(|hours| *hours < 24)?;
    let minutes = unsigned::<i32>(minutes).filter(|count| *count < 60 && minutes.len() == 2)?;
    Some(Some((hours * 3600 + minutes * 60) * if text.starts_with('-') { -1 } else { 1 }))
}

pub fn time_of_day(text: &str) -> Option<Time> {
    twelve_hour_clock(text).filter(|(_, rest)| rest.is_empty()).map(|(time, _)| time)
}

/// How many decimal places the seconds of a time or timestamp have.
pub fn scale(text: &str) -> i64 {
    text.split_once('.').map_or(0, |(_, fraction)| fraction.bytes().take_while(u8::is_ascii_digit).count() as i64)
}

pub fn write_timestamp(at: DateTime, out: &mut String) {
    _ = write!(out, "{} {}", at.date(), at.time());
}

pub fn timestamptz(utc: DateTime) -> String {
    let mut text = String::new();
    write_timestamp(utc, &mut text);
    text + "+00:00"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_instant_agree() {
        for text in [
            "2026-03-04T13:05:00Z",
            "2026-03-04 14:05+01:00",
            "2026-03-04 08:05:00.000 -0500",
            "2026/3/4 13:05",
            "04.03.2026 13:05:00",
            "4/3/2026 1:05 PM",
            "Mar 4, 2026 1:05pm UTC",
            "04-MAR-2026 13:05",
        ] {
            let utc = Moment::read(text, DateOrder::Dmy).and_then(Moment::utc).map(timestamptz);
            assert_eq!(utc.as_deref(), Some("2026-03-04 13:05:00+00:00"), "{text}");
        }
    }

    #[test]
    fn what_is_no_date_is_refused() {
        for text in ["2026-02-30", "3/4/26", "2026-03-04 25:00", "2026-03-04 13:05 EST", "2026-03-é", "20260304", ":"]
        {
            assert_eq!(Moment::read(text, DateOrder::Dmy), None, "{text}");
        }
    }
}
