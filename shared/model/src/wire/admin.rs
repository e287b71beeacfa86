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
    /// For each time zone that a source names: its offsets from UTC in seconds, each after the time from which it holds.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[cfg_attr(feature = "openapi", schema(value_type = Object))]
    pub zones: BTreeMap<String, crate::Zone>,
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
    /// Also undoes edits that were made elsewhere. With `prune`, it deletes every object that the file lacks.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub exact: bool,
}

/// What applying a file did, or would do. Objects are given by keys such as `sources.sales`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Applied {
    pub created: Vec<String>,
    pub updated: Vec<String>,
    pub deleted: Vec<String>,
    /// By their new keys.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub renamed: Vec<String>,
    pub warnings: Vec<Problem>,
    /// The keys of the updated objects that change.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<Difference>,
    /// What still differs from the file afterwards, since it was edited elsewhere.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub drift: Vec<Difference>,
    /// The saved cursors that the changes affect.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cursors: Vec<AffectedCursor>,
}

/// A key, or a whole object, as the server has it and as the file does. Null is blank, and a secret is a marker.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Difference {
    pub key: String,
    #[cfg_attr(feature = "openapi", schema(value_type = Object))]
    pub server: Value,
    #[cfg_attr(feature = "openapi", schema(value_type = Object))]
    pub file: Value,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct AffectedCursor {
    pub pipeline: String,
    /// Its saved value.
    pub cursor: String,
    /// What would happen to it.
    pub message: String,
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
