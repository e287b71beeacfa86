//! Filters on dates and times.
//!
//! Those are text everywhere else. Only on its way from one of these filters to the next does a time keep its zone.

use std::fmt;
use std::sync::Arc;

use heddle_model::DateOrder;
use heddle_rows::temporal::{self, Moment};
use heddle_rows::{Cell, Kind};
use jiff::civil::{Date, DateTime};
use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::{Offset, TimeZone};
use jiff::{Span, ZonedDateTime};
use minijinja::Value;
use minijinja::value::{Object, ObjectRepr};

use crate::{Result, excerpt, invalid};

pub(crate) const FILTERS: [&str; 4] = ["shift", "start_of", "in_zone", "strftime"];
const MAX_FORMAT_BYTES: usize = 1_000;

#[derive(Clone, Debug)]
pub(crate) enum When {
    Day(Date),
    /// A time without a zone.
    Local(DateTime),
    Instant(ZonedDateTime),
}

impl fmt::Display for When {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Day(day) => day.fmt(f),
            Self::Local(time) => time.fmt(f),
            Self::Instant(time) if time.offset().is_zero() => time.timestamp().fmt(f),
            Self::Instant(time) => time.timestamp().display_with_offset(time.offset()).fmt(f),
        }
    }
}

impl Object for When {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The value with a date or a time as text.
pub(crate) fn as_text(value: Value) -> Value {
    value.downcast_object_ref::<When>().map(|when| when.to_string().into()).unwrap_or(value)
}

impl When {
    fn read(value: &Value) -> Result<Self> {
        if let Some(when) = value.downcast_object_ref::<Self>() {
            return Ok(when.clone());
        }
        let text = value.to_string();
        let (one, other) = (Moment::read(text.trim(), DateOrder::Dmy), Moment::read(text.trim(), DateOrder::Mdy));
        if one.zip(other).is_some_and(|(one, other)| one != other) {
            return Err(invalid(format!(
                "{} may have its day or its month first; give its column a type in `types`",
                excerpt(&text)
            )));
        }
        let no_date = || invalid(format!("{} is no date or time", excerpt(&text)));
        let Moment { date, time, offset_seconds } = one.or(other).ok_or_else(no_date)?;
        let Some(time) = time.map(|time| date.to_datetime(time)) else { return Ok(Self::Day(date)) };
        let zoned = |seconds| time.to_zoned_datetime(Offset::from_seconds(seconds)?.to_time_zone()).map(Self::Instant);
        offset_seconds.map_or(Ok(Self::Local(time)), zoned).map_err(|_| no_date())
    }

    pub fn cell(&self) -> Cell {
        let (kind, text) = match self {
            Self::Day(day) => (Kind::Date, day.to_string()),
            Self::Local(time) => (Kind::Timestamp, format!("{} {}", time.date(), time.time())),
            Self::Instant(time) => {
                (Kind::Timestamptz, temporal::timestamptz(Offset::UTC.to_datetime(time.timestamp())))
            }
        };
        Cell { kind, text }
    }

    /// Days and longer units go by the calendar, and stop at a month's end. Shorter ones are time that passes.
    fn shift(self, span: Span) -> Result<Self, jiff::Error> {
        let has_clock = span.get_hours() != 0 || span.get_minutes() != 0 || span.get_seconds() != 0;
        Ok(match self {
            Self::Day(day) if has_clock => Self::Local(DateTime::from(day).checked_add(span)?),
            Self::Day(day) => Self::Day(day.checked_add(span)?),
            Self::Local(time) => Self::Local(time.checked_add(span)?),
            Self::Instant(time) => Self::Instant(time.checked_add(span)?),
        })
    }

    fn start_of(self, unit: &str) -> Result<Self> {
        let time = match &self {
            Self::Day(day) => (*day).into(),
            Self::Local(time) => *time,
            Self::Instant(time) => time.datetime(),
        };
        let (day, days_before) = (time.date(), |days: i8| time.date().saturating_sub(Span::new().days(days)));
        let start = match unit.trim().to_ascii_lowercase().as_str() {
            "minute" => day.at(time.hour(), time.minute(), 0, 0),
            "hour" => day.at(time.hour(), 0, 0, 0),
            "day" => day.into(),
            "week" => days_before(day.weekday().to_monday_zero_offset()).into(),
            "month" => day.first_of_month().into(),
            "quarter" => jiff::civil::date(day.year(), (day.month() - 1) / 3 * 3 + 1, 1).into(),
            "year" => day.first_of_year().into(),
            _ => return Err(invalid("`start_of` takes 'minute', 'hour', 'day', 'week', 'month', 'quarter' or 'year'")),
        };
        Ok(match self {
            Self::Day(_) => Self::Day(start.date()),
            Self::Local(_) => Self::Local(start),
            // An hour that comes twice keeps its offset.
            Self::Instant(own) if start.time() != jiff::civil::Time::midnight() => {
                Self::Instant(own.with().time(start.time()).build().map_err(out_of_range)?)
            }
            Self::Instant(own) => {
                Self::Instant(start.to_zoned_datetime(own.time_zone().clone()).map_err(out_of_range)?)
            }
        })
    }

    /// A day starts at that zone's midnight, and a time without a zone is taken to be that zone's.
    fn in_zone(self, zone: TimeZone) -> Result<Self, jiff::Error> {
        Ok(Self::Instant(match self {
            Self::Day(day) => day.to_zoned_datetime(zone)?,
            Self::Local(time) => time.to_zoned_datetime(zone)?,
            Self::Instant(time) => time.with_time_zone(zone),
        }))
    }

    fn format(&self, format: &str) -> Result<String> {
        let parts = match self {
            Self::Day(day) => BrokenDownTime::from(DateTime::from(*day)),
            Self::Local(time) => BrokenDownTime::from(*time),
            Self::Instant(time) => BrokenDownTime::from(time),
        };
        parts
            .to_string(format)
            .map_err(|error| invalid(format!("`strftime` cannot write {}: {error}", excerpt(format))))
    }
}

fn out_of_range(_: jiff::Error) -> minijinja::Error {
    invalid("the date would be outside the years -9999 to 9999")
}

/// Reads `-1d`, or several parts under one sign: `-1mo 2d`.
fn span(text: &str) -> Result<Span> {
    let wrong = || {
        invalid(format!(
            "`shift` takes a number and one of the units s, m, h, d, w, mo and y, as in '-1d', and not {}",
            excerpt(text)
        ))
    };
    let (mut rest, mut span) = (text.trim().trim_start_matches('+'), None);
    let is_negative = rest.strip_prefix('-').inspect(|after| rest = after).is_some();
    while !rest.is_empty() {
        let (digits, after) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit()).ok_or_else(wrong)?);
        let after = after.trim_start();
        let (unit, after) = after.split_at(after.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(after.len()));
        let (count, so_far): (i64, Span) = (digits.parse().map_err(|_| wrong())?, span.unwrap_or_default());
        let added = match unit {
            "s" => so_far.try_seconds(count),
            "m" => so_far.try_minutes(count),
            "h" => so_far.try_hours(count),
            "d" => so_far.try_days(count),
            "w" => so_far.try_weeks(count),
            "mo" => so_far.try_months(count),
            "y" => so_far.try_years(count),
            _ => return Err(wrong()),
        };
        (span, rest) = (Some(added.map_err(out_of_range)?), after.trim_start());
    }
    span.map(|span| if is_negative { span.negate() } else { span }).ok_or_else(wrong)
}

pub(crate) fn apply(name: &str, input: &Value, arguments: &[Value]) -> Result<Value> {
    let argument =
        arguments.first().and_then(Value::as_str).filter(|text| arguments.len() == 1 && text.len() <= MAX_FORMAT_BYTES);
    let argument = argument.ok_or_else(|| invalid(format!("`{name}` takes one argument, as text")))?;
    let when = When::read(input)?;
    let result = match name {
        "shift" => when.shift(span(argument)?).map_err(out_of_range)?,
        "start_of" => when.start_of(argument)?,
        "in_zone" => {
            let unknown =
                |_| invalid(format!("{} is no time zone; use a name such as 'Europe/Berlin'", excerpt(argument)));
            when.in_zone(TimeZone::get(argument.trim()).map_err(unknown)?).map_err(out_of_range)?
        }
        _ => return when.format(argument).map(Value::from),
    };
    Ok(Value::from_object(result))
}

/// Finds a wrong unit, zone or format before any row meets it.
pub(crate) fn check(name: &str, arguments: &[Value]) -> Result<()> {
    apply(name, &"2000-01-01T00:00:00Z".into(), arguments).map(drop)
}
