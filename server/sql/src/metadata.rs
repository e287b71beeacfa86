//! What Heddle notes about the tables that it writes. It lives beside them, and commits with their rows.

use heddle_connector::{Load, Original, Staging, Write, micro_batch_id};
use heddle_rows::ColumnSchema;
use serde::{Deserialize, Serialize};

/// A [`Record`] for each table.
pub const TABLES: &str = "_heddle_tables";
/// A [`Receipt`] for each append and each task, so that an attempt after a crash does not add the same rows again.
pub const LOADS: &str = "_heddle_loads";
/// A position for each table and each pipeline that writes to it with a cursor.
pub const POSITIONS: &str = "_heddle_positions";
const RECEIPT_MILLIS: i64 = 30 * 24 * 3_600_000;
const ROW_RECEIPT_MILLIS: i64 = 2 * 24 * 3_600_000;
/// How many of a stream's last micro-batches keep their receipts, in case a collector sends one again.
const MICRO_BATCH_RECEIPTS: u64 = 1_000;

/// Creates the tables of records and receipts, in standard SQL.
pub fn records_sql() -> String {
    format!(
        "CREATE TABLE IF NOT EXISTS {TABLES} (identifier TEXT PRIMARY KEY, name TEXT NOT NULL, element TEXT NOT NULL, \
         pipeline TEXT NOT NULL, row_count BIGINT NOT NULL, updated_at BIGINT NOT NULL, state TEXT NOT NULL); \
         CREATE TABLE IF NOT EXISTS {LOADS} (id TEXT PRIMARY KEY, loaded_at BIGINT NOT NULL); \
         CREATE INDEX IF NOT EXISTS {LOADS}_by_age ON {LOADS} (loaded_at)"
    )
}

pub fn positions_sql() -> String {
    format!(
        "CREATE TABLE IF NOT EXISTS {POSITIONS} (identifier TEXT NOT NULL, owner TEXT NOT NULL, load_id TEXT NOT NULL, \
         body TEXT NOT NULL, PRIMARY KEY (identifier, owner))"
    )
}

/// Which of Heddle's tables a login can use.
#[derive(Clone, Copy)]
pub struct Metadata {
    /// Both [`TABLES`] and [`LOADS`].
    pub has_records: bool,
    pub has_positions: bool,
}

impl Metadata {
    /// Whether a load would create more of them.
    pub(crate) fn lacks_for(self, load: &Load, is_new_table: bool) -> bool {
        // Without a cursor, a replace or a keyed load into a user's own table leaves nothing else in that database.
        let needs_records = is_new_table
            || load.to_warehouse
            || load.position.is_some()
            || load.replica.is_some()
            || load.needs_receipt()
            || matches!(load.write, Write::Snapshot { .. });
        !self.has_records && needs_records || !self.has_positions && needs_positions(load)
    }
}

/// The notes of a stage's parts stand among the positions.
pub(crate) fn needs_positions(load: &Load) -> bool {
    load.position.is_some() || load.staging == Some(Staging::Shape)
}

#[derive(Clone, Debug, Default)]
pub struct Record {
    pub row_count: u64,
    pub state: TableState,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TableState {
    /// The columns that Heddle made. Nothing if someone else created the table.
    pub own_columns: Option<Vec<String>>,
    /// Those of them that have held only NULL, and so may still take any type.
    pub untyped_columns: Vec<String>,
    /// Those of them that are integers of 32 bits, as the origin's were.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub narrow_columns: Vec<String>,
    /// A report's snapshots, the latest first. One without rows is known only here.
    pub snapshots: Vec<String>,
    /// The rest is for the copy of another table.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub original: Option<Original>,
    /// How Heddle has declared its columns.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub columns: Vec<ColumnSchema>,
    /// Hashes of the original's columns when all rows had them, and of the foreign keys that it was last given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shape: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub foreign_keys: Option<u64>,
    /// It has just been published from its parts, and has all rows whose cursor is below this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cursor_start: Option<String>,
}

impl TableState {
    pub fn parse(json: &str) -> Self {
        serde_json::from_str(json).unwrap_or_default()
    }

    pub fn json(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }
}

/// Times are in milliseconds since 1970.
pub struct Receipt<'a> {
    pub id: &'a str,
    pub time: i64,
    /// Receipts from before this time have expired.
    pub oldest: i64,
    /// An older receipt to delete, since a job may have millions of micro-batches.
    pub replaces: Option<String>,
}

impl<'a> Receipt<'a> {
    pub(crate) fn named(id: &'a str) -> Self {
        let time = jiff::Timestamp::now().as_millisecond();
        Self { id, time, oldest: time - RECEIPT_MILLIS, replaces: None }
    }

    pub(crate) fn of(load: &'a Load) -> Self {
        let Self { id, time: now, oldest, .. } = Self::named(&load.id);
        let replaces = load
            .micro_batch()
            .map(|(stream, number)| micro_batch_id(stream, number.wrapping_sub(MICRO_BATCH_RECEIPTS)));
        // A `write` step leaves a receipt for each row, so those are dated to expire sooner.
        let is_for_a_row = load.rows.spool.rows() == 1 && replaces.is_none();
        Self { id, time: if is_for_a_row { oldest + ROW_RECEIPT_MILLIS } else { now }, oldest, replaces }
    }
}
