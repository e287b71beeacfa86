//! A cursor that is kept beside the table which it describes, and commits with that table's rows.

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::host::Cursor;

/// A [`TablePosition`] for each table and each pipeline that writes to it with a cursor.
pub(crate) const POSITIONS: &str = "_heddle_positions";
/// The error of an attempt whose next one will find out what the destination has, and go on from there.
pub const OUTDATED: &str = "the destination may have changed since this attempt began, so nothing was written";

pub(crate) fn positions_sql() -> String {
    format!(
        "CREATE TABLE IF NOT EXISTS {POSITIONS} (identifier TEXT NOT NULL, owner TEXT NOT NULL, load_id TEXT NOT NULL, \
         body TEXT NOT NULL, PRIMARY KEY (identifier, owner))"
    )
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct TablePosition {
    /// A hash of `pipeline` and `slot`.
    pub owner: String,
    /// That of the load which led here.
    pub load_id: String,
    pub pipeline: String,
    pub slot: String,
    pub cursor: Cursor,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct PositionChange {
    pub to: TablePosition,
    /// The owner and the load's ID of the position that the table had when the origin was read.
    pub follows: Option<(String, String)>,
    /// The load's rows are only those that the table lacked then.
    pub needs_old_rows: bool,
    /// The table's rows go.
    pub replaces: bool,
}

impl PositionChange {
    pub fn body(&self) -> String {
        serde_json::to_string(&self.to).unwrap_or_default()
    }

    /// The owner whose position goes when this one comes.
    pub fn old_owner(&self) -> &str {
        self.follows.as_ref().map_or(&self.to.owner, |(owner, _)| owner)
    }

    /// Whether the load is to be made, given the owner and the load's ID of each position that the table has under
    /// either owner. False if it has been made already, and an error if another load has come between.
    pub fn is_due(&self, found: &[(String, String)], creates_table: bool) -> Result<bool> {
        match found {
            _ if creates_table => Ok(true),
            [(_, load_id)] if *load_id == self.to.load_id => Ok(false),
            _ if found == self.follows.as_slice() => Ok(true),
            _ => Err(Error::new(OUTDATED)),
        }
    }
}
