//! The second half of a run, as far as all databases share it: what to write to a table, and whether the table fits.

mod element;
mod encode;
mod plan;
mod position;
mod record;

pub(crate) use element::{DIMENSION, Period, SNAPSHOT_TIME, TIME, VALUE, periods};
pub(crate) use encode::{Encoded, Encoder, Encoding, Feed};
pub(crate) use plan::{Existing, Plan, TableColumn};
pub use position::OUTDATED;
pub(crate) use position::{POSITIONS, PositionChange, TablePosition, positions_sql};
pub use record::round_id;
pub(crate) use record::{LOADS, Metadata, RECEIPT_MILLIS, Record, State, TABLES, bookkeeping_sql};

use heddle_model::ElementType;

use self::record::{ROUND_MARK, ROUND_RECEIPTS, ROW_RECEIPT_MILLIS};
use crate::collect::Collected;
use crate::context::Context;
use crate::error::{Cause, Error, Result};

/// Rows, and how they are to be written. A load is applied whole or not at all.
pub(crate) struct Load {
    pub table: String,
    pub pipeline: String,
    pub element: ElementType,
    pub write: Write,
    pub rows: Collected,
    /// The same for every attempt at this work.
    pub id: String,
    /// The cursor that follows its rows.
    pub position: Option<PositionChange>,
    pub to_warehouse: bool,
    /// It has some of the rows of an endless origin.
    pub is_round: bool,
    /// Its rows come straight from the origin, and are not in the spool.
    pub is_passed: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Write {
    Replace,
    Append,
    /// With the positions of the key's columns among the rows'. The outcome is as if the rows were written one by one.
    Keyed {
        key: Vec<usize>,
        action: Action,
    },
    /// Replaces the rows of that `snapshot_time`, and deletes those of all but the last `keep` snapshots.
    Snapshot {
        time: String,
        keep: usize,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Action {
    Upsert,
    Update,
    InsertMissing,
    Delete,
}

impl Action {
    pub fn inserts(self) -> bool {
        matches!(self, Self::Upsert | Self::InsertMissing)
    }

    pub fn updates(self) -> bool {
        matches!(self, Self::Upsert | Self::Update)
    }
}

/// What a load did.
#[derive(Clone, Copy, Default)]
pub(crate) struct RowChange {
    /// Its rows that were not rejected, whether or not they changed the table.
    pub taken: u64,
    pub inserted: u64,
    pub updated: u64,
    pub deleted: u64,
}

impl std::ops::AddAssign for RowChange {
    fn add_assign(&mut self, more: Self) {
        self.taken += more.taken;
        self.inserted += more.inserted;
        self.updated += more.updated;
        self.deleted += more.deleted;
    }
}

impl Load {
    pub fn needs_receipt(&self) -> bool {
        self.write == Write::Append && !self.id.is_empty()
    }

    /// Without a cursor, a replace or a keyed load into a user's own table leaves nothing else in that database.
    pub fn needs_metadata(&self) -> bool {
        self.to_warehouse
            || self.position.is_some()
            || self.needs_receipt()
            || matches!(self.write, Write::Snapshot { .. })
    }

    /// A `write` step leaves a receipt for each row, so those are dated to expire sooner.
    pub fn receipt_time(&self, now_millis: i64) -> i64 {
        let is_for_a_row = self.rows.spool.rows() == 1 && self.outdated_receipt().is_none();
        if is_for_a_row { now_millis - RECEIPT_MILLIS + ROW_RECEIPT_MILLIS } else { now_millis }
    }

    /// The receipt that this load's takes the place of, since a job may have millions of rounds.
    pub fn outdated_receipt(&self) -> Option<String> {
        let (stream, round) = self.id.rsplit_once(ROUND_MARK)?;
        Some(round_id(stream, round.parse::<u64>().ok()?.wrapping_sub(ROUND_RECEIPTS)))
    }

    /// Shows how far a large load has come.
    pub fn report(&self, change: RowChange, context: &Context) {
        if !self.rows.spool.is_small() {
            context.count(|progress| progress.rows_written = change.taken);
        }
    }

    /// To be called before the commit.
    pub fn review(&self, plan: &Plan, change: RowChange, context: &Context) -> Result<()> {
        context.check_confirmed()?;
        if plan.creates && self.position.as_ref().is_some_and(|position| position.needs_old_rows) {
            return Err(Error::new(OUTDATED));
        }
        if change.taken == 0 && self.rows.spool.rows() > 0 && !plan.targets.is_empty() {
            return Err(all_rejected());
        }
        if matches!(self.write, Write::Keyed { action: Action::Update, .. }) && change.taken > 0 && change.updated == 0
        {
            context.warn(&format!("an update found none of its keys in the table `{}`", self.table));
        }
        Ok(())
    }
}

/// Rolls a load back, so that the old rows stay. It never leaves the landing.
pub(crate) fn all_rejected() -> Error {
    Error::of(Cause::NothingTaken, "every row was rejected")
}

pub(crate) fn would_cascade(other_table: &str) -> Error {
    Error::new(format!(
        "replacing its rows would change those of `{other_table}` through a foreign key's ON DELETE; use an upsert"
    ))
}

pub(crate) const NO_RECEIPT: &str =
    "Heddle may not create its tables in this database, so an append could be repeated after a crash";
pub(crate) const ALREADY_LOADED: &str = "an earlier attempt had already added its rows, so none were added again";
