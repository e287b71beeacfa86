//! The values that a query binds by name, and that a command finds in its environment.

use std::collections::BTreeMap;

use heddle_model::{Params, Time};
use heddle_rows::{Error, Result, listed};
use jiff::civil::{Date, DateTime};
use jiff::tz::Offset;
use serde_json::Value as Json;

pub const CURSOR: &str = "cursor";
pub const LAST_MEASUREMENT_TIME: &str = "last_measurement_time";

#[derive(Clone, Debug, PartialEq)]
pub enum Param {
    Null,
    Boolean(bool),
    Integer(i64),
    Decimal(String),
    Text(String),
    /// As `\x` and hexadecimal digits.
    Bytes(String),
    Day(Date),
    /// In UTC.
    Instant(DateTime),
}

impl Param {
    pub fn text(&self) -> Option<String> {
        match self {
            Self::Null => None,
            Self::Boolean(value) => Some(value.to_string()),
            Self::Integer(value) => Some(value.to_string()),
            Self::Decimal(text) | Self::Text(text) | Self::Bytes(text) => Some(text.clone()),
            Self::Day(day) => Some(day.to_string()),
            Self::Instant(utc) => Some(format!("{utc}Z")),
        }
    }
}

impl From<Time> for Param {
    fn from(time: Time) -> Self {
        Self::Instant(utc(time))
    }
}

impl From<&Json> for Param {
    fn from(value: &Json) -> Self {
        match value {
            Json::Null => Self::Null,
            Json::Bool(value) => Self::Boolean(*value),
            Json::Number(number) => number.as_i64().map_or_else(|| Self::Decimal(number.to_string()), Self::Integer),
            Json::String(text) => Self::Text(text.clone()),
            Json::Array(_) | Json::Object(_) => Self::Text(value.to_string()),
        }
    }
}

/// Each word that follows a colon in some SQL. That is each value that it binds, and perhaps more.
pub fn mentioned(sql: &str) -> impl Iterator<Item = &str> {
    let words = sql.split(':').skip(1).filter_map(|rest| rest.split(|c: char| !c.is_alphanumeric() && c != '_').next());
    words.filter(|word| !word.is_empty())
}

pub fn utc(time: Time) -> DateTime {
    Offset::UTC.to_datetime(time.timestamp())
}

#[derive(Clone, Debug, Default)]
pub struct Bindings(BTreeMap<String, Param>);

impl Bindings {
    pub fn with(mut self, name: &str, value: impl Into<Param>) -> Self {
        self.0.insert(name.to_owned(), value.into());
        self
    }

    pub fn with_text(self, name: &str, text: &str) -> Self {
        self.with(name, Param::Text(text.to_owned()))
    }

    pub fn with_all(self, params: &Params) -> Self {
        params.iter().fold(self, |bindings, (name, value)| bindings.with(name, value))
    }

    pub fn get(&self, name: &str) -> Result<&Param> {
        self.0.get(name).ok_or_else(|| {
            let known = listed(self.0.keys().map(String::as_str));
            Error::new(format!("the query uses `:{name}`, which is not in `params`; it may use {known}"))
        })
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Param)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value))
    }
}
