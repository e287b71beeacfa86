use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Destination, is_default};

/// What is done to each row on its way. Exactly one key is set.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Step {
    /// Columns and their expressions, all over the row as it was before this step.
    #[serde(skip_serializing_if = "is_default")]
    pub set: Option<BTreeMap<String, String>>,
    /// An expression that a row must make true in order to go on.
    #[serde(skip_serializing_if = "is_default")]
    pub filter: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub lookup: Option<Lookup>,
    /// One more destination: a table or an API.
    #[serde(skip_serializing_if = "is_default")]
    pub write: Option<Destination>,
}

impl Step {
    /// The source that it sends requests to.
    pub fn source(&self) -> Option<&str> {
        self.lookup.as_ref().map(|lookup| lookup.source.as_str()).or(self.write.as_ref().map(Destination::source))
    }
}

/// Fetches one row for each row, from a database or an API.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Lookup {
    pub source: String,
    /// SQL, which binds the row's columns as `:name`.
    #[serde(skip_serializing_if = "is_default")]
    pub query: Option<String>,
    /// Added to the URL of an `http` source: a template over the row.
    #[serde(skip_serializing_if = "is_default")]
    pub path: Option<String>,
    /// A JSON pointer to the part of the reply that is wanted.
    #[serde(skip_serializing_if = "is_default")]
    pub rows: Option<String>,
    /// The column that gets what was found, as an object, or NULL if nothing was.
    pub into: String,
    /// Asks only once in a run for the same values.
    #[serde(skip_serializing_if = "is_default")]
    pub cache: bool,
}
