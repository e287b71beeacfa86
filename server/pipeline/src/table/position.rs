//! A cursor that is kept beside the table which it describes, and commits with that table's rows.

use serde::{Deserialize, Serialize};

use super::{Load, Plan, Write};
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
    /// Made for a cursor when it begins, and kept when its pipeline is renamed.
    pub owner: String,
    /// That of the load which led here. Blank once the rows that it has passed are gone from the table.
    pub load_id: String,
    pub pipeline: String,
    pub slot: String,
    pub cursor: Cursor,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct PositionChange {
    pub to: TablePosition,
    /// The load's ID of the position that the table had when the origin was read.
    pub follows: Option<String>,
    /// Those of other cursors, if the table had been emptied by then.
    pub emptied: Vec<String>,
    /// The load's rows are only those that the table lacked then.
    pub needs_old_rows: bool,
    /// The table's rows go.
    pub replaces: bool,
}

impl PositionChange {
    pub fn body(&self) -> String {
        serde_json::to_string(&self.to).unwrap_or_default()
    }
}

/// What a load does to its table's positions, by their owners, before it adds its own.
#[derive(Default)]
pub(crate) struct PositionEdits {
    deleted: Vec<String>,
    /// Their load's ID is made blank, so that their pipelines read all rows again.
    voided: Vec<String>,
}

impl PositionEdits {
    /// The start of each statement, and the owner that it is for.
    pub fn statements(self) -> Vec<(String, String)> {
        let deletes = self.deleted.into_iter().map(|owner| (format!("DELETE FROM {POSITIONS}"), owner));
        deletes
            .chain(self.voided.into_iter().map(|owner| (format!("UPDATE {POSITIONS} SET load_id = ''"), owner)))
            .collect()
    }
}

impl Load {
    pub fn touches_positions(&self, plan: &Plan) -> bool {
        self.position.is_some() || plan.creates || self.write == Write::Replace
    }

    /// Takes the owner and the load's ID of each position that the table has. Nothing if this load has been made
    /// already, and an error if another has come between.
    pub fn position_edits(&self, plan: &Plan, found: Vec<(String, String)>) -> Result<Option<PositionEdits>> {
        let mut edits = PositionEdits::default();
        // Without a cursor, nobody knows whose rows the table has afterwards.
        let Some(change) = &self.position else {
            edits.deleted.extend(found.into_iter().map(|(owner, _)| owner));
            return Ok(Some(edits));
        };
        let own = found.iter().find(|(owner, id)| *owner == change.to.owner && !id.is_empty()).map(|(_, id)| id);
        match own {
            _ if plan.creates => {}
            Some(id) if *id == change.to.load_id => return Ok(None),
            None if !change.needs_old_rows => {}
            own if own == change.follows.as_ref() => {}
            _ => return Err(Error::new(OUTDATED)),
        }
        for (owner, id) in found {
            if owner == change.to.owner {
                edits.deleted.push(owner);
            } else if plan.creates || change.replaces || change.emptied.contains(&id) {
                edits.voided.push(owner);
            }
        }
        Ok(Some(edits))
    }
}
