use serde::{Deserialize, Serialize};

use super::{CiTemplate, Format, Positive, RelationshipTemplate, TOPOLOGY, WAREHOUSE, is_default};

/// Where rows go. [`SourceKind::destination_keys`](super::SourceKind::destination_keys) says which keys apply.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Destination {
    /// Blank: the warehouse.
    #[serde(skip_serializing_if = "is_default")]
    pub source: Option<String>,
    /// The columns to write, in order. Blank: all.
    #[serde(skip_serializing_if = "is_default")]
    pub columns: Vec<String>,
    /// Blank: the pipeline's name. The table is created if need be.
    #[serde(skip_serializing_if = "is_default")]
    pub table: Option<String>,
    /// Blank: `replace`; but with a cursor, an endless origin or several instances, `upsert` if there is a `key` and
    /// else `append`.
    #[serde(skip_serializing_if = "is_default")]
    pub mode: Option<WriteMode>,
    /// The columns that identify a row.
    #[serde(skip_serializing_if = "is_default")]
    pub key: Vec<String>,
    /// A file inside a `folder` source. A name that ends in `.gz` is gzipped.
    #[serde(skip_serializing_if = "is_default")]
    pub file: Option<String>,
    /// Blank: by the file's extension.
    #[serde(skip_serializing_if = "is_default")]
    pub format: Option<Format>,
    /// Blank: a comma for CSV.
    #[serde(skip_serializing_if = "is_default")]
    pub delimiter: Option<char>,
    /// The text that stands for NULL in a CSV file. Blank: nothing, while empty text is `""`.
    #[serde(skip_serializing_if = "is_default")]
    pub null: Option<String>,
    /// Blank: `POST`.
    #[serde(skip_serializing_if = "is_default")]
    pub method: Option<Method>,
    /// Added to the URL of an `http` source: a template over the row, whose values are percent-encoded.
    #[serde(skip_serializing_if = "is_default")]
    pub path: Option<String>,
    /// A template whose values are written as JSON. Blank: the row as an object, or a batch as an array.
    #[serde(skip_serializing_if = "is_default")]
    pub body: Option<String>,
    /// Rows to a request; a template then sees them as `rows`. Blank: one row, not in an array.
    #[serde(skip_serializing_if = "is_default")]
    pub batch_size: Option<Positive>,
    /// How an API's reply says which rows it has taken. Blank: a 2xx stands for all of them.
    #[serde(skip_serializing_if = "is_default")]
    pub results: Option<Results>,
    /// For a `write` step: the column that gets the reply.
    #[serde(skip_serializing_if = "is_default")]
    pub into: Option<String>,
    /// For the topology: the CIs that each row gives.
    #[serde(skip_serializing_if = "is_default")]
    pub cis: Vec<CiTemplate>,
    /// For the topology: the relationships between those.
    #[serde(skip_serializing_if = "is_default")]
    pub relationships: Vec<RelationshipTemplate>,
    /// For the topology: one bad item fails its whole bulk.
    #[serde(skip_serializing_if = "is_default")]
    pub strict: bool,
}

impl Destination {
    /// Whether it makes its pipeline an enrichment.
    pub fn is_topology(&self) -> bool {
        self.source() == TOPOLOGY
    }

    pub fn source(&self) -> &str {
        self.source.as_deref().unwrap_or(WAREHOUSE)
    }

    /// The mode of a destination that gets only a part of the origin, as a `write` step's does.
    pub fn incremental_mode(&self) -> WriteMode {
        self.mode.unwrap_or(if self.key.is_empty() { WriteMode::Append } else { WriteMode::Upsert })
    }
}

/// The items of a reply, each of which answers one row. A row with no item has failed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Results {
    /// A JSON pointer to the items. Blank: the whole reply.
    #[serde(skip_serializing_if = "is_default")]
    pub rows: Option<String>,
    /// The column whose value a row's item has under the same name. Blank: items answer rows by position.
    #[serde(rename = "match", skip_serializing_if = "is_default")]
    pub matched_by: Option<String>,
    /// An expression over the item, which is true if its row has failed. Blank: a row with an item is written.
    #[serde(skip_serializing_if = "is_default")]
    pub failed: Option<String>,
    /// An expression over the item that gives the cause. Blank: the item itself.
    #[serde(skip_serializing_if = "is_default")]
    pub error: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum WriteMode {
    Replace,
    Append,
    Upsert,
    /// Changes the rows whose key is there, and adds none.
    Update,
    /// Adds the rows whose key is not there, and changes none.
    InsertMissing,
    Delete,
}

impl WriteMode {
    pub const ALL: [Self; 6] =
        [Self::Replace, Self::Append, Self::Upsert, Self::Update, Self::InsertMissing, Self::Delete];

    pub fn needs_key(self) -> bool {
        !matches!(self, Self::Replace | Self::Append)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "UPPERCASE")]
pub enum Method {
    #[serde(alias = "post")]
    Post,
    #[serde(alias = "put")]
    Put,
    #[serde(alias = "patch")]
    Patch,
    #[serde(alias = "delete")]
    Delete,
}
