use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::Value;

use super::{Positive, is_default};
use crate::Span;
use crate::time::names_months_or_years;

/// A schedule and a thread limit for a set of elements.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Trigger {
    /// A trigger that is not enabled runs on request only.
    #[serde(skip_serializing_if = "Clone::clone")]
    pub enabled: bool,
    /// Five cron fields, or six with seconds first.
    #[serde(skip_serializing_if = "is_default")]
    pub schedule: Option<String>,
    /// The IANA time zone of `schedule` and of `scheduled_date`. Blank: UTC.
    #[serde(skip_serializing_if = "is_default")]
    pub timezone: Option<String>,
    #[serde(skip_serializing_if = "is_default", deserialize_with = "interval")]
    pub every: Option<Span>,
    /// Fires once each of these triggers has succeeded.
    #[serde(skip_serializing_if = "is_default")]
    pub after: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub when: Option<Condition>,
    #[serde(skip_serializing_if = "is_default")]
    pub catch_up: CatchUp,
    /// Max Concurrent Threads. Blank: unlimited.
    #[serde(skip_serializing_if = "is_default")]
    pub max_concurrent_threads: Option<Positive>,
    /// Makes the order of the element types a priority, so that no thread idles between two groups.
    #[serde(skip_serializing_if = "is_default")]
    pub overlap_stages: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub abort_on_error: bool,
    /// Aborts a run that has lasted this long.
    #[serde(skip_serializing_if = "is_default")]
    pub abort_after: Option<Span>,
}

/// Firings that are a fixed length apart would drift through the month.
fn interval<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Span>, D::Error> {
    match Value::deserialize(deserializer)? {
        Value::String(text) if names_months_or_years(&text) && text.parse::<Span>().is_ok() => Err(de::Error::custom(
            "cannot be in months or years, which differ in length; give days, or use `schedule`, such as `0 0 1 * *`",
        )),
        value => Option::deserialize(value).map_err(de::Error::custom),
    }
}

impl Default for Trigger {
    fn default() -> Self {
        Self {
            enabled: true,
            schedule: None,
            timezone: None,
            every: None,
            after: Vec::new(),
            when: None,
            catch_up: CatchUp::default(),
            max_concurrent_threads: None,
            overlap_stages: false,
            abort_on_error: false,
            abort_after: None,
        }
    }
}

/// A query that holds a due firing until it returns a positive number.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Condition {
    pub source: String,
    pub query: String,
    /// How long to wait before asking again. Blank: 30 s.
    #[serde(skip_serializing_if = "is_default")]
    pub every: Option<Span>,
}

impl Condition {
    pub fn every(&self) -> Span {
        self.every.unwrap_or(Span(30_000))
    }
}

/// What happens to the firings that were missed while the server was down.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum CatchUp {
    /// One run, for the last of them.
    #[default]
    Latest,
    None,
}
