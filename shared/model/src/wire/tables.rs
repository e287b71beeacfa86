//! A database's tables, and what a pipeline with `tables` does with each.

use serde::{Deserialize, Serialize};

use crate::config::is_default;
use crate::{Deletes, TableOptions, Time, WriteMode, matches_pattern};

/// A table that a source has.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct SourceTable {
    /// As `tables` names it.
    pub name: String,
    /// Without its schema, if that is the connection's own.
    pub short_name: Option<String>,
    /// The database's own estimates.
    pub rows: Option<u64>,
    pub bytes: Option<u64>,
    pub key: Vec<String>,
    pub columns: Vec<String>,
}

impl SourceTable {
    pub fn is_named(&self, name: &str) -> bool {
        self.name == name || self.short_name.as_deref() == Some(name)
    }

    pub fn is_chosen_by(&self, patterns: &[String]) -> bool {
        let matches = |pattern: &str| match pattern.contains('.') {
            true => matches_pattern(pattern, &self.name),
            false => self.short_name.as_ref().is_some_and(|name| matches_pattern(pattern, name)),
        };
        patterns.iter().any(|pattern| !pattern.starts_with('!') && matches(pattern))
            && !patterns.iter().filter_map(|pattern| pattern.strip_prefix('!')).any(matches)
    }
}

/// What a run of a pipeline with `tables` is to do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default)]
pub struct TablesPlan {
    pub tables: Vec<TableCopy>,
    /// The foreign keys between them need work once all have been copied.
    pub has_foreign_keys: bool,
    /// The copies of tables that the origin no longer has. They stay.
    pub vanished: Vec<String>,
    /// The views that a pattern matches. Only a view's own name chooses it.
    pub views: Vec<String>,
}

/// How one table is copied.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default)]
pub struct TableCopy {
    pub table: String,
    /// Its name at the destination. For a file, the value of `table` in that file's name.
    pub target: String,
    /// What the pipeline sets for it.
    #[serde(skip_serializing_if = "is_default")]
    pub options: TableOptions,
    /// Null if it has a `problem`.
    pub mode: Option<WriteMode>,
    pub cursor: Option<String>,
    pub key: Vec<String>,
    pub deletes: Option<Deletes>,
    /// How it is read and written, and why.
    pub why: String,
    /// Why it cannot be copied.
    pub problem: Option<String>,
    /// What it has that its copy will not.
    pub omitted: Vec<String>,
    /// The tables that are copied first, since it refers to them.
    pub after: Vec<String>,
    /// The destination does not have it yet.
    pub is_new: bool,
    /// Changes when the origin's table is made anew.
    #[serde(skip_serializing_if = "is_default")]
    pub version: String,
    /// Its size, if the origin knows that for certain.
    #[serde(skip_serializing_if = "is_default")]
    pub bytes: Option<u64>,
    /// The origin's estimates: of its rows, and of the size of one.
    #[serde(skip_serializing_if = "is_default")]
    pub rows: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub row_bytes: Option<u64>,
    /// A foreign key at the destination refers to it, so its deletes wait for those of its children.
    #[serde(skip_serializing_if = "is_default")]
    pub is_referenced: bool,
    /// It has foreign keys at the destination, and all are among the tables of this pipeline.
    #[serde(skip_serializing_if = "is_default")]
    pub is_linked: bool,
    /// Those that its copy can have, with the destination's names.
    #[serde(skip_serializing_if = "is_default")]
    pub foreign_keys: Vec<ForeignKey>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct ForeignKey {
    pub name: String,
    pub columns: Vec<String>,
    pub parent: String,
    pub parent_columns: Vec<String>,
    /// Such as `CASCADE`.
    pub on_delete: String,
    pub on_update: String,
    /// The database vouches that each row has its parent.
    pub is_valid: bool,
}

/// The sums over the elements of a pipeline's tables.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default)]
pub struct TableTotals {
    pub tables: u32,
    /// These two are set when the last has ended.
    pub rows_written: u64,
    pub ended_at: Option<Time>,
}
