//! Collectors, and the jobs that run on them.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::Value;

use super::{Config, Pipeline, Positive, Source, is_default};
use crate::Span;

/// The thresholds of a `heddle collector` process. They decide whether it takes more, and never evict anything.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Collector {
    /// Max CPU Load (%).
    pub max_cpu_load: Percent,
    /// Max Memory (%).
    pub max_memory: Percent,
    /// Max Running Pipeline Count.
    pub max_running_pipelines: u32,
    /// Blank: those that it was started with.
    #[serde(skip_serializing_if = "is_default")]
    pub labels: Option<Vec<String>>,
}

impl Default for Collector {
    fn default() -> Self {
        Self { max_cpu_load: Percent::ALL, max_memory: Percent::ALL, max_running_pipelines: 1_000_000, labels: None }
    }
}

/// A whole number from 0 to 100.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Percent(u8);

impl Percent {
    pub const ALL: Self = Self(100);

    pub fn get(self) -> u8 {
        self.0
    }
}

impl<'de> Deserialize<'de> for Percent {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)?.as_u64() {
            Some(percent @ 0..=100) => Ok(Self(percent as u8)),
            _ => Err(de::Error::custom("must be a whole number from 0 to 100")),
        }
    }
}

/// A pipeline that runs on collectors.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Job {
    pub pipeline: String,
    /// A collector must have all of these.
    #[serde(skip_serializing_if = "is_default")]
    pub labels: Vec<String>,
    /// Each goes to another collector. Blank: 1.
    #[serde(skip_serializing_if = "is_default")]
    #[cfg_attr(feature = "openapi", schema(value_type = Value, example = "all"))]
    pub instances: Instances,
    /// Moves an instance whose collector has gone offline.
    #[serde(skip_serializing_if = "is_default")]
    pub failover: bool,
}

impl Config {
    /// Whether a pipeline's offsets mean something only on the machine that saved them.
    pub fn has_local_offsets(&self, Pipeline { from, .. }: &Pipeline) -> bool {
        let has_offsets = from.watched_files().is_some() || from.cursor().is_some();
        has_offsets && self.sources.get(&from.source).is_some_and(|source| !source.is_common())
    }

    /// Whether a pipeline reaches the same sources in the same way under another configuration.
    pub fn connects_alike(&self, other: &Self, pipeline: &Pipeline) -> bool {
        let connection = |config: &Self, name: &str| config.sources.get(config.resolve(name)).map(Source::connection);
        let mut names = pipeline.sources();
        names.all(|name| connection(self, name) == connection(other, name))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Instances {
    Count(u32),
    /// One on each collector that matches at Start or Synchronize.
    All,
}

impl Default for Instances {
    fn default() -> Self {
        Self::Count(1)
    }
}

impl Serialize for Instances {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Count(count) => serializer.serialize_u32(*count),
            Self::All => serializer.serialize_str("all"),
        }
    }
}

impl<'de> Deserialize<'de> for Instances {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            word if word == "all" => Ok(Self::All),
            count => (Positive::deserialize(count).map(|count| Self::Count(count.get())))
                .map_err(|_| de::Error::custom("must be a whole number of 1 or more, or \"all\"")),
        }
    }
}

/// A length of time, or `"off"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(value_type = String, example = "10m"))]
pub struct AgeLimit(pub Option<Span>);

impl Serialize for AgeLimit {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Some(span) => span.serialize(serializer),
            None => serializer.serialize_str("off"),
        }
    }
}

impl<'de> Deserialize<'de> for AgeLimit {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            word if word == "off" => Ok(Self(None)),
            span => (Span::deserialize(span).map(|span| Self(Some(span))))
                .map_err(|error| de::Error::custom(format!("{error}, or \"off\""))),
        }
    }
}
