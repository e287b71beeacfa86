//! A value is its kind and its text. Text loses no digit, and most origins and destinations speak it anyway.

use heddle_model::ColumnType;
use serde::{Deserialize, Serialize};

/// What a value is, and so how its text is spelled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    Null,
    /// A CSV cell, whose type depends on the rest of its column.
    Untyped,
    /// A CSV's `""` beside cells without quotes. It makes its column text, and is NULL in a column of another type.
    Empty,
    Text,
    /// Fits 64 bits.
    Integer,
    /// As JSON spells numbers, or `NaN`, `Infinity` or `-Infinity`.
    Decimal,
    /// The same, with the fewest digits that identify the 64-bit float.
    Float,
    /// `true` or `false`.
    Boolean,
    /// `2026-01-31`.
    Date,
    /// `02:00:00`, with a fraction if there is one.
    Time,
    /// `2026-01-31 02:00:00`.
    Timestamp,
    /// `2026-01-31 02:00:00+00:00`, always in UTC. Unlike `Z`, that suffix sorts before a fraction.
    Timestamptz,
    Json,
    /// `\x` and hexadecimal digits.
    Bytes,
}

impl Kind {
    /// In the order of their discriminants.
    pub const ALL: [Self; 14] = {
        use Kind::*;
        [Null, Untyped, Empty, Text, Integer, Decimal, Float, Boolean, Date, Time, Timestamp, Timestamptz, Json, Bytes]
    };

    pub fn is_number(self) -> bool {
        matches!(self, Self::Integer | Self::Decimal | Self::Float)
    }

    pub fn is_text(self) -> bool {
        matches!(self, Self::Untyped | Self::Text)
    }
}

impl From<ColumnType> for Kind {
    fn from(column: ColumnType) -> Self {
        match column {
            ColumnType::Text => Self::Text,
            ColumnType::Integer => Self::Integer,
            ColumnType::Decimal => Self::Decimal,
            ColumnType::Float => Self::Float,
            ColumnType::Boolean => Self::Boolean,
            ColumnType::Date => Self::Date,
            ColumnType::Time => Self::Time,
            ColumnType::Timestamp => Self::Timestamp,
            ColumnType::Timestamptz => Self::Timestamptz,
            ColumnType::Json => Self::Json,
            ColumnType::Bytes => Self::Bytes,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Value<'a> {
    pub kind: Kind,
    pub text: &'a str,
}

impl<'a> Value<'a> {
    pub const NULL: Self = Self::new(Kind::Null, "");

    pub const fn new(kind: Kind, text: &'a str) -> Self {
        Self { kind, text }
    }

    pub fn boolean(value: bool) -> Self {
        Self::new(Kind::Boolean, if value { "true" } else { "false" })
    }

    pub fn is_null(self) -> bool {
        self.kind == Kind::Null
    }

    pub fn non_null(self) -> Option<&'a str> {
        (!self.is_null()).then_some(self.text)
    }
}

/// A value that owns its text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cell {
    pub kind: Kind,
    pub text: String,
}

impl Cell {
    pub const NULL: Self = Self { kind: Kind::Null, text: String::new() };

    pub fn value(&self) -> Value<'_> {
        Value::new(self.kind, &self.text)
    }
}

impl From<Value<'_>> for Cell {
    fn from(value: Value<'_>) -> Self {
        Self { kind: value.kind, text: value.text.to_owned() }
    }
}
