//! A cursor's values, in a form that compares as they should.

use bigdecimal::BigDecimal;
use heddle_connector::utc;
use heddle_model::{Span, Time};
use heddle_rows::temporal::Moment;
use heddle_rows::{Kind, Value, number};
use jiff::SignedDuration;
use jiff::civil::DateTime;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Class {
    Number,
    Time,
    Text,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Key {
    Number(BigDecimal),
    /// In UTC.
    Time(DateTime),
    Text(String),
}

/// A cursor's value, with the origin's own spelling of it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Point {
    pub key: Key,
    pub text: String,
}

impl Class {
    pub fn point(self, text: &str) -> Option<Point> {
        Some(Point { key: self.key(text)?, text: text.to_owned() })
    }

    /// A database sorts digits in a text column as text, while an API that quotes its numbers means numbers.
    pub fn of(value: Value<'_>, is_sql: bool) -> Self {
        let may_be_number = value.kind.is_number() || !is_sql || value.kind == Kind::Untyped;
        match value.text {
            text if may_be_number && (value.kind.is_number() || number::plain_kind(text).is_some()) => Self::Number,
            text if Moment::iso(text).is_some() => Self::Time,
            _ => Self::Text,
        }
    }

    pub fn key(self, text: &str) -> Option<Key> {
        const MAX_PLACES: u64 = 2_000;
        match self {
            Self::Number => {
                let number = text.parse::<BigDecimal>().ok();
                number.filter(|number| number.fractional_digit_count().unsigned_abs() <= MAX_PLACES).map(Key::Number)
            }
            Self::Time => Moment::iso(text)?.utc().map(Key::Time),
            Self::Text => Some(Key::Text(text.to_owned())),
        }
    }

    pub fn noun(self) -> &'static str {
        match self {
            Self::Number => "a number",
            Self::Time => "a time such as 2026-01-31T02:00:00Z",
            Self::Text => "text",
        }
    }
}

impl Key {
    pub fn at(millis: i64) -> Self {
        Self::Time(utc(Time(millis)))
    }

    pub fn is_after(&self, millis: i64) -> bool {
        matches!(self, Self::Time(_)) && *self > Self::at(millis)
    }

    /// Only a time moves.
    pub fn back(&self, span: Span) -> Self {
        let length = SignedDuration::from_millis(span.0.try_into().unwrap_or(i64::MAX));
        match self {
            Self::Time(time) => Self::Time(time.checked_sub(length).unwrap_or(DateTime::MIN)),
            other => other.clone(),
        }
    }
}
