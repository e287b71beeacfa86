//! Reading and changing the configuration.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Config, Problem, Time};

/// The whole configuration, with markers for its secrets.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct VersionedConfig {
    pub version: i64,
    pub config: Config,
    /// Each object's `ETag` without its quotes, by a key such as `sources.sales`. A missing one is 0.
    pub versions: BTreeMap<String, i64>,
    /// Whether the server was started with `--allow-commands`.
    pub allow_commands: bool,
}

/// An entry in a list of objects: the object's keys, and its name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Named {
    pub name: String,
    #[serde(flatten)]
    #[cfg_attr(feature = "openapi", schema(value_type = Object))]
    pub object: Value,
}

/// A file's tables, to be applied all or nothing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct Apply {
    #[cfg_attr(feature = "openapi", schema(value_type = Config))]
    pub config: Value,
    #[serde(default)]
    pub dry_run: bool,
    /// Deletes the objects that were in the file when it was last applied and have left it.
    #[serde(default)]
    pub prune: bool,
}

/// What applying a file did, or would do. Objects are given by keys such as `sources.sales`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Applied {
    pub created: Vec<String>,
    pub updated: Vec<String>,
    pub deleted: Vec<String>,
    pub warnings: Vec<Problem>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct ScheduleDraft {
    pub schedule: String,
    #[serde(default)]
    pub timezone: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct SchedulePreview {
    pub in_words: String,
    pub next: Vec<Time>,
}
