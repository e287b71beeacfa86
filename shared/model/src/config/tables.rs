//! A pipeline with `tables`: what it sets for single ones, and the names of their elements.

use serde::{Deserialize, Serialize};

use super::is_default;
use crate::connectors::groups::sql;
use crate::{Config, Deletes, Pipeline, WriteMode};

/// The column in which `deletes = "mark"` notes when a row was found to be gone.
pub const DELETED_AT: &str = "_deleted_at";
/// In the place of a table, for the element that deals with the foreign keys once all tables have ended.
pub const FOREIGN_KEYS: &str = "(foreign keys)";

/// How one of a pipeline's `tables` differs from the others.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct TableOptions {
    /// In the place of the origin's. Empty text means none.
    #[serde(skip_serializing_if = "is_default")]
    pub cursor: Option<String>,
    /// Blank: its primary key, or else a unique index without NULLs.
    #[serde(skip_serializing_if = "is_default")]
    pub key: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub mode: Option<WriteMode>,
    /// A condition in the origin's SQL.
    #[serde(rename = "where", skip_serializing_if = "is_default")]
    pub condition: Option<String>,
    /// Columns that are not read.
    #[serde(skip_serializing_if = "is_default")]
    pub exclude: Vec<String>,
    /// Its name at the destination.
    #[serde(skip_serializing_if = "is_default")]
    pub table: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub deletes: Option<Deletes>,
    /// Its copy is emptied when it is. Otherwise that fails.
    #[serde(skip_serializing_if = "is_default")]
    pub allow_empty: bool,
}

/// The name of a table's element. No pipeline's name has a slash.
pub fn table_element(pipeline: &str, table: &str) -> String {
    format!("{pipeline}/{table}")
}

/// The pipeline that an element is, or is a table of.
pub fn pipeline_name(element: &str) -> &str {
    element.split_once('/').map_or(element, |(pipeline, _)| pipeline)
}

pub fn table_of(element: &str) -> Option<&str> {
    element.split_once('/').map(|(_, table)| table)
}

impl Pipeline {
    pub fn has_tables(&self) -> bool {
        self.from.connector_keys.contains_key("tables")
    }

    /// Whether `heddle verify` can compare its ends, as far as its own keys tell.
    pub fn is_plain_copy(&self) -> bool {
        self.task.is_none() && self.steps.is_empty() && !self.is_streaming() && self.element == Default::default()
    }

    /// As it is set.
    pub fn deletes(&self) -> Option<Deletes> {
        self.to.keys::<sql::Destination>().deletes
    }
}

impl Config {
    pub fn pipeline_of(&self, element: &str) -> Option<&Pipeline> {
        self.pipelines.get(pipeline_name(element))
    }

    /// Why a pipeline's origin and destination cannot be compared, as the rest of a sentence.
    pub fn obstacle_to_verifying(&self, pipeline: &Pipeline) -> Option<&'static str> {
        let is_readable = |kind: crate::SourceKind| kind.is_sql() || pipeline.to.file().is_some();
        if !pipeline.is_plain_copy() {
            Some("is no plain copy: only a dataset that has no steps, and whose origin ends, can be verified")
        } else if !self.source_kind(pipeline.to.source()).is_some_and(is_readable) {
            Some("writes neither a table nor a file, so its rows cannot be read back")
        } else if !pipeline.labels.is_empty() && pipeline.to.source() == crate::WAREHOUSE {
            Some("runs on a collector, which cannot read the warehouse")
        } else {
            None
        }
    }
}
