//! Instants and lengths of time, both in whole milliseconds.

use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// Milliseconds since the Unix epoch; RFC 3339 text on the wire.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(value_type = String, format = DateTime))]
pub struct Time(pub i64);

impl Time {
    pub fn timestamp(self) -> jiff::Timestamp {
        jiff::Timestamp::from_millisecond(self.0).unwrap_or(jiff::Timestamp::MAX)
    }
}

impl From<jiff::Timestamp> for Time {
    fn from(timestamp: jiff::Timestamp) -> Self {
        Self(timestamp.as_millisecond())
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.3}", self.timestamp())
    }
}

impl FromStr for Time {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.parse::<jiff::Timestamp>()
            .map(Self::from)
            .map_err(|_| "must be a time such as 2026-01-31T02:00:00Z".to_owned())
    }
}

/// A day of the calendar; `2026-01-31` on the wire.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(value_type = String, format = Date))]
pub struct Day(pub jiff::civil::Date);

impl fmt::Display for Day {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04}-{:02}-{:02}", self.0.year(), self.0.month(), self.0.day())
    }
}

impl FromStr for Day {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let day = match Vec::from_iter(text.trim().split('-'))[..] {
            [year, month, day] if year.len() == 4 => (year.parse().ok().zip(month.parse().ok()).zip(day.parse().ok()))
                .and_then(|((year, month), day)| jiff::civil::Date::new(year, month, day).ok()),
            _ => None,
        };
        day.map(Self).ok_or_else(|| "must be a day that exists, such as 2026-01-31".to_owned())
    }
}

impl Add<Span> for Time {
    type Output = Self;

    fn add(self, span: Span) -> Self {
        Self(self.0.saturating_add_unsigned(span.0))
    }
}

impl Sub for Time {
    type Output = Span;

    /// Zero when `earlier` is in fact later, as after a step of the clock.
    fn sub(self, earlier: Self) -> Span {
        Span(self.0.saturating_sub(earlier.0).max(0).unsigned_abs())
    }
}

/// A length of time in milliseconds; text such as `"90s"` or `"1h 30m"` in files and on the wire.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(value_type = String, example = "15m"))]
pub struct Span(pub u64);

impl Span {
    pub const SECOND: Self = Self(1_000);
    pub const MINUTE: Self = Self(60_000);
    pub const HOUR: Self = Self(3_600_000);
    pub const DAY: Self = Self(86_400_000);
    const LONGEST: Self = Self(366 * Self::DAY.0);

    pub fn seconds(self) -> f64 {
        self.0 as f64 / 1000.0
    }

    pub fn from_seconds(seconds: f64) -> Self {
        Self((seconds * 1000.0).round() as u64)
    }

    pub fn duration(self) -> Duration {
        Duration::from_millis(self.0)
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(Self::DAY, "d"), (Self::HOUR, "h"), (Self::MINUTE, "m"), (Self::SECOND, "s")];
        match units.iter().find(|(unit, _)| self.0.is_multiple_of(unit.0)) {
            Some((unit, suffix)) => write!(f, "{}{suffix}", self.0 / unit.0),
            None => write!(f, "{}ms", self.0),
        }
    }
}

const SPAN_SPELLING: &str = "must be a length of time with a unit, such as \"30s\", \"15m\" or \"1h 30m\"";

pub(crate) fn names_months_or_years(text: &str) -> bool {
    text.to_lowercase()
        .split(|c: char| !c.is_alphabetic())
        .any(|unit| unit.starts_with("month") || unit.starts_with('y'))
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // In lower case, so that "15M" is not fifteen months.
        let text = text.trim().to_lowercase();
        let mut duration = humantime::parse_duration(&text).map_err(|_| SPAN_SPELLING)?;
        // Nobody means the average month of 30.44 days.
        if names_months_or_years(&text) {
            duration = Duration::from_secs(duration.as_secs() / 86_400 * 86_400);
        }
        match u64::try_from(duration.as_millis()) {
            Ok(millis @ 1..) if millis <= Self::LONGEST.0 => Ok(Self(millis)),
            _ => Err(format!("must be between 1ms and {}", Self::LONGEST)),
        }
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

impl Serialize for Day {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Day {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

impl Serialize for Span {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer).map_err(|_| de::Error::custom(SPAN_SPELLING))?;
        text.parse().map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_are_read_as_people_type_them() {
        for (typed, canonical) in [
            ("90s", "90s"),
            (" 1h 30m ", "90m"),
            ("15M", "15m"),
            ("2 days", "2d"),
            ("250ms", "250ms"),
            ("1 month", "30d"),
            ("1y", "365d"),
        ] {
            assert_eq!(typed.parse::<Span>().unwrap().to_string(), canonical);
        }
        for refused in ["", "15", "0s", "-1s", "soon", "400d"] {
            assert!(refused.parse::<Span>().is_err(), "{refused}");
        }
    }

    #[test]
    fn times_keep_their_milliseconds() {
        let time: Time = "2026-03-01T02:00:00.250+01:00".parse().unwrap();
        assert_eq!(time.to_string(), "2026-03-01T01:00:00.250Z");
    }
}
