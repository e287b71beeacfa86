//! The second half of a run, as far as all databases share it: what to write to a table, and whether the table fits.

mod element;
mod plan;
mod record;

pub(crate) use element::{DIMENSION, Period, SNAPSHOT_TIME, TIME, VALUE, periods};
pub(crate) use plan::{Existing, Plan, TableColumn};
pub(crate) use record::{LOADS, RECEIPT_MILLIS, Record, State, TABLES, bookkeeping_sql};

use heddle_model::ElementType;

use crate::collect::Collected;

/// Rows, and how they are to be written. A load is applied whole or not at all.
pub(crate) struct Load {
    pub table: String,
    pub pipeline: String,
    pub element: ElementType,
    pub write: Write,
    pub rows: Collected,
    /// The same for every attempt at this work.
    pub id: String,
    pub to_warehouse: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Write {
    Replace,
    Append,
    /// With the positions of the key's columns among the rows'. Of rows with one key, the last wins.
    Upsert {
        key: Vec<usize>,
    },
    /// Replaces the rows of that `snapshot_time`, and deletes those of all but the last `keep` snapshots.
    Snapshot {
        time: String,
        keep: usize,
    },
}

/// How a load changed the number of rows, when it did not replace them all.
#[derive(Clone, Copy, Default)]
pub(crate) struct RowChange {
    pub inserted: u64,
    pub deleted: u64,
}

pub(crate) const ALREADY_LOADED: &str = "an earlier attempt had already added its rows, so none were added again";
