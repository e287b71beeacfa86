//! What Heddle notes about the tables that it writes. It lives beside them, and commits with their rows.

use serde::{Deserialize, Serialize};

/// A [`Record`] for each table.
pub(crate) const TABLES: &str = "_heddle_tables";
/// A receipt for each append, so that an attempt after a crash does not add the same rows again.
pub(crate) const LOADS: &str = "_heddle_loads";
pub(crate) const RECEIPT_MILLIS: i64 = 30 * 24 * 3_600_000;
pub(super) const ROW_RECEIPT_MILLIS: i64 = 2 * 24 * 3_600_000;
/// So many of an endless job's last rounds keep their receipts, for parcels that come again.
pub(super) const ROUND_RECEIPTS: u64 = 1_000;
pub(super) const ROUND_MARK: &str = "/round-";

/// The load ID of one round of an endless job or a gateway. Its receipt outlasts the stream's next thousand.
pub fn round_id(stream: &str, round: u64) -> String {
    format!("{stream}{ROUND_MARK}{round}")
}

pub(crate) fn bookkeeping_sql() -> String {
    format!(
        "CREATE TABLE IF NOT EXISTS {TABLES} (identifier TEXT PRIMARY KEY, name TEXT NOT NULL, element TEXT NOT NULL, \
         pipeline TEXT NOT NULL, row_count BIGINT NOT NULL, updated_at BIGINT NOT NULL, state TEXT NOT NULL); \
         CREATE TABLE IF NOT EXISTS {LOADS} (id TEXT PRIMARY KEY, loaded_at BIGINT NOT NULL); \
         CREATE INDEX IF NOT EXISTS {LOADS}_by_age ON {LOADS} (loaded_at)"
    )
}

/// Which of Heddle's tables a login can use.
#[derive(Clone, Copy)]
pub(crate) struct Metadata {
    /// Those of records and receipts.
    pub has_records: bool,
    pub has_positions: bool,
}

impl Metadata {
    /// Whether a load would create more of them.
    pub fn lacks_for(self, load: &super::Load, is_new_table: bool) -> bool {
        !self.has_records && (load.needs_metadata() || is_new_table) || !self.has_positions && load.position.is_some()
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Record {
    pub row_count: u64,
    pub state: State,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct State {
    /// The columns that Heddle made. Nothing if someone else created the table.
    pub own_columns: Option<Vec<String>>,
    /// Those of them that have held only NULL, and so may still take any type.
    pub untyped_columns: Vec<String>,
    /// A report's snapshots, the latest first. One without rows is known only here.
    pub snapshots: Vec<String>,
}

impl State {
    pub fn parse(json: &str) -> Self {
        serde_json::from_str(json).unwrap_or_default()
    }

    pub fn json(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }
}
