use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Positive, WAREHOUSE, is_default};
use crate::Span;

/// Named values that a query binds as `:name`: text, numbers, booleans or null.
pub type Params = BTreeMap<String, Value>;

/// Rows from an origin to a destination. A pipeline that names a trigger is one of its elements.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Pipeline {
    #[serde(skip_serializing_if = "is_default")]
    pub trigger: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub element: ElementType,
    /// Elements of the same trigger that must have succeeded first.
    #[serde(skip_serializing_if = "is_default")]
    pub after: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub retries: u32,
    /// The wait before the first retry, which doubles for each later one. Blank: 1 s.
    #[serde(skip_serializing_if = "is_default")]
    pub retry_delay: Option<Span>,
    /// Stops an attempt that has lasted this long.
    #[serde(skip_serializing_if = "is_default")]
    pub timeout: Option<Span>,
    /// How many snapshots of a report stay. Blank: 10.
    #[serde(skip_serializing_if = "is_default")]
    pub keep: Option<Positive>,
    /// The calendar element by whose periods a metric is charted.
    #[serde(skip_serializing_if = "is_default")]
    pub calendar: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    #[cfg_attr(feature = "openapi", schema(value_type = Object))]
    pub params: Params,
    pub from: Origin,
    /// Blank: the warehouse table with the pipeline's name.
    #[serde(skip_serializing_if = "is_default")]
    pub to: Destination,
}

impl Pipeline {
    pub fn destination_source(&self) -> &str {
        self.to.source.as_deref().unwrap_or(WAREHOUSE)
    }

    pub fn table<'a>(&'a self, own_name: &'a str) -> &'a str {
        self.to.table.as_deref().unwrap_or(own_name)
    }

    /// How a dataset is written. The other element types each have one way.
    pub fn mode(&self) -> WriteMode {
        self.to.mode.unwrap_or(WriteMode::Replace)
    }

    pub fn keep(&self) -> u32 {
        self.keep.map_or(10, Positive::get)
    }

    /// Whether two runs at once would spoil each other's result.
    pub fn runs_alone(&self) -> bool {
        self.element != ElementType::Dataset || self.mode() == WriteMode::Replace
    }

    /// The wait that follows the given number of failed attempts.
    pub fn backoff(&self, failures: u32) -> Span {
        let first = self.retry_delay.unwrap_or(Span::SECOND);
        let doubled = Span(first.0.saturating_mul(2u64.saturating_pow(failures.saturating_sub(1))));
        doubled.min(Span::HOUR.max(first))
    }
}

/// The groups of a run, in the order in which they start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum ElementType {
    /// A table.
    #[default]
    Dataset,
    /// Periods (`name`, `start`, `end`) that do not overlap.
    Calendar,
    /// A series (`time`, `value` and perhaps `dimension`), collected incrementally.
    Metric,
    /// A table of which the last snapshots stay.
    Report,
}

impl ElementType {
    pub const ALL: [Self; 4] = [Self::Dataset, Self::Calendar, Self::Metric, Self::Report];

    pub fn name(self) -> &'static str {
        match self {
            Self::Dataset => "dataset",
            Self::Calendar => "calendar",
            Self::Metric => "metric",
            Self::Report => "report",
        }
    }
}

/// Where rows come from. [`SourceKind::origin_keys`](super::SourceKind::origin_keys) says which keys apply.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Origin {
    pub source: String,
    /// SQL, which may bind `:scheduled_time`, `:last_measurement_time` and the pipeline's `params`.
    #[serde(skip_serializing_if = "is_default")]
    pub query: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub table: Option<String>,
    /// Added to the URL of an `http` source.
    #[serde(skip_serializing_if = "is_default")]
    pub path: Option<String>,
    /// A JSON pointer to the rows. Blank: the whole document.
    #[serde(skip_serializing_if = "is_default")]
    pub rows: Option<String>,
    /// A file or a glob inside a `folder` source.
    #[serde(skip_serializing_if = "is_default")]
    pub file: Option<String>,
    /// A program and its arguments.
    #[serde(skip_serializing_if = "is_default")]
    pub run: Vec<String>,
    /// Blank: by the file's extension; for a command, `jsonl`.
    #[serde(skip_serializing_if = "is_default")]
    pub format: Option<Format>,
    /// Blank: comma, semicolon, tab or bar, whichever the file uses.
    #[serde(skip_serializing_if = "is_default")]
    pub delimiter: Option<char>,
    /// A WHATWG label such as `windows-1252`. Blank: UTF-8, or what a byte order mark says.
    #[serde(skip_serializing_if = "is_default")]
    pub encoding: Option<String>,
    /// The decimal mark: `.` or `,`.
    #[serde(skip_serializing_if = "is_default")]
    pub decimal: Option<char>,
    /// How to read `03/04/2026`. Blank: as the column's other dates show.
    #[serde(skip_serializing_if = "is_default")]
    pub date_order: Option<DateOrder>,
    /// The text that stands for NULL.
    #[serde(skip_serializing_if = "is_default")]
    pub null: Option<String>,
    /// The line that holds the column names, counted from 1.
    #[serde(skip_serializing_if = "is_default")]
    pub header_row: Option<Positive>,
    #[serde(skip_serializing_if = "is_default")]
    pub types: BTreeMap<String, ColumnType>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Format {
    Csv,
    Tsv,
    Json,
    Jsonl,
    Lines,
}

impl Format {
    pub fn of_file(file: &str) -> Option<Self> {
        match file.rsplit_once('.')?.1.to_ascii_lowercase().as_str() {
            "csv" => Some(Self::Csv),
            "tsv" | "tab" => Some(Self::Tsv),
            "json" => Some(Self::Json),
            "jsonl" | "ndjson" => Some(Self::Jsonl),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum ColumnType {
    Text,
    Integer,
    Decimal,
    Float,
    Boolean,
    Date,
    Time,
    /// Without a time zone.
    Timestamp,
    Timestamptz,
    Json,
    Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum DateOrder {
    /// Day, month, year.
    Dmy,
    /// Month, day, year.
    Mdy,
}

/// Where rows go.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Destination {
    /// A SQL source. Blank: the warehouse.
    #[serde(skip_serializing_if = "is_default")]
    pub source: Option<String>,
    /// Blank: the pipeline's name. The table is created if need be.
    #[serde(skip_serializing_if = "is_default")]
    pub table: Option<String>,
    /// Blank: `replace`.
    #[serde(skip_serializing_if = "is_default")]
    pub mode: Option<WriteMode>,
    /// The columns that identify a row, for `upsert`.
    #[serde(skip_serializing_if = "is_default")]
    pub key: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum WriteMode {
    Replace,
    Append,
    Upsert,
}
