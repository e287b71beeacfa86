//! Rows as the app shows them: previews, and what the warehouse holds.

use serde::{Deserialize, Serialize};

use crate::{ColumnType, ElementType, FailedRow, Page, Time};

/// A row of values as text, so that no digit is lost on the way. Null is NULL.
pub type TextRow = Vec<Option<String>>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Column {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: ColumnType,
}

/// An origin's first rows, and what each step makes of them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Preview {
    pub columns: Vec<Column>,
    #[cfg_attr(feature = "openapi", schema(value_type = Vec<Vec<Option<String>>>))]
    pub rows: Vec<TextRow>,
    /// Whether the origin has more.
    pub more: bool,
    pub warnings: Vec<String>,
    /// The first of the rows that would fail here, as the origin gave them. They are not among `rows`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failed: Vec<FailedRow>,
    /// The key that is likeliest to mend the first of those, as [`Element::field`](crate::Element::field) is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
    /// The rows after each step. A `write` step writes nothing here, and a row that fails in a step is also a warning.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[cfg_attr(feature = "openapi", schema(no_recursion))]
    pub steps: Vec<Preview>,
    /// What the first rows would send to an API that is the destination.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "openapi", schema(no_recursion))]
    pub requests: Option<Box<Preview>>,
    /// What the topology would get, or what a table would after the steps.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "openapi", schema(no_recursion))]
    pub written: Option<Box<Preview>>,
    /// The first reply of an API that is the origin.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reply: Option<ReplyOutline>,
    /// The collector that has read the rows. Blank: the server.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub collector: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub layout: Option<FileLayout>,
}

/// How the first file of an origin, or its only reply, was found to be laid out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct FileLayout {
    /// 0 if there is none.
    pub header_row: u64,
    /// One of these two is set.
    pub delimiter: Option<char>,
    pub sheet: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct ConnectionTest {
    pub ok: bool,
    /// What answered, or why nothing did.
    pub message: String,
    pub seconds: f64,
}

/// A table in the warehouse.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Table {
    pub name: String,
    pub element: ElementType,
    /// The pipeline that wrote it last, which may since have been deleted.
    pub pipeline: String,
    pub rows: u64,
    pub updated_at: Time,
}

/// Which rows of a table to show.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::IntoParams), into_params(parameter_in = Query))]
#[serde(default)]
pub struct RowFilter {
    /// Text that any column contains, in any letter case.
    pub search: Option<String>,
    /// The column to order by.
    pub sort: Option<String>,
    pub descending: Option<bool>,
    /// One of a report's `snapshots`. Blank: the latest.
    pub snapshot: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Rows {
    pub columns: Vec<Column>,
    /// A report's snapshots, the latest first.
    pub snapshots: Vec<String>,
    #[serde(flatten)]
    #[cfg_attr(feature = "openapi", schema(value_type = Object))]
    pub page: Page<TextRow>,
}

/// A metric, ready to chart.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Chart {
    /// The calendar whose periods the points are, each the sum of its measurements.
    pub calendar: Option<String>,
    pub series: Vec<Series>,
    /// Says so when points were averaged or dimensions left out to fit.
    pub note: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Series {
    pub dimension: Option<String>,
    pub points: Vec<Point>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Point {
    pub time: Time,
    pub value: f64,
    /// The name of the calendar's period.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub period: Option<String>,
}

/// An API's reply, cut short, with the keys that would suit it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct ReplyOutline {
    /// In the reply's order. Of a list there is only the first item.
    pub parts: Vec<ReplyPart>,
    pub rows: Option<String>,
    pub paginate: Option<crate::Paginate>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct ReplyPart {
    /// A JSON pointer.
    pub pointer: String,
    /// The start of its JSON, or for a list or an object its size in brackets or braces.
    pub value: String,
}
