//! Rows for a table or a file, and how they are to be written.

use heddle_model::{ElementType, Expect, OnChange};
use heddle_rows::{Cause, Error, RowSet, Stage};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

use crate::{Context, Replica, Staging};

pub const TIME: &str = "time";
pub const VALUE: &str = "value";
pub const DIMENSION: &str = "dimension";
pub const SNAPSHOT_TIME: &str = "snapshot_time";
pub const ALREADY_LOADED: &str = "an earlier attempt had already added its rows, so none were added again";
/// The error of an attempt whose next one will find out what the destination has, and go on from there.
pub const OUTDATED: &str = "the destination may have changed since this attempt began, so nothing was written";

const MICRO_BATCH_MARK: &str = "/round-";

/// The load ID of one micro-batch of a streaming job or a gateway.
pub fn micro_batch_id(stream: &str, number: u64) -> String {
    format!("{stream}{MICRO_BATCH_MARK}{number}")
}

/// Rows, and how they are to be written. A load is applied whole or not at all.
#[derive(Clone)]
pub struct Load {
    pub table: String,
    pub pipeline: String,
    pub element: ElementType,
    pub write: Write,
    pub rows: RowSet,
    /// The same whenever these rows are loaded again, and for no others.
    pub id: String,
    /// An append fails with [`Cause::NoReceipts`] where it could leave no receipt.
    pub insists_on_receipt: bool,
    /// The cursor that follows its rows.
    pub position: Option<PositionChange>,
    pub to_warehouse: bool,
    /// It has some of the rows of a streaming origin.
    pub is_micro_batch: bool,
    /// Its rows come straight from the origin, and are not in the spool.
    pub is_passthrough: bool,
    /// The runner checks the rules on rows that it has read. The sink checks how many it has taken, before its commit.
    pub expect: Expect,
    pub on_change: Option<OnChange>,
    /// Set if the table is the copy of another.
    pub replica: Option<Arc<Replica>>,
    pub staging: Option<Staging>,
    /// The table's foreign keys, and those that refer to it, neither refuse its rows nor cascade.
    pub ignores_foreign_keys: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Write {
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
pub enum Action {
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
pub struct RowChange {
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

/// A cursor as it is kept beside the table that it describes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TablePosition {
    /// Tells it from the positions of the table's other writers.
    pub owner: String,
    /// The load that wrote it. Blank once the rows that it has passed are gone from the table.
    pub load_id: String,
    /// Only the runner reads it.
    pub body: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct PositionChange {
    pub to: TablePosition,
    /// The load ID of the position that the table had when the origin was read.
    pub follows: Option<String>,
    /// The load IDs of other cursors, if the table had been emptied by then.
    pub emptied: Vec<String>,
    /// The load's rows are only those that the table lacked then.
    pub needs_old_rows: bool,
    /// The table's old rows are deleted.
    pub replaces: bool,
}

impl Load {
    /// A dataset's rows, with no ID, cursor or checks.
    pub fn new(table: &str, pipeline: &str, write: Write, rows: RowSet) -> Self {
        Self {
            table: table.to_owned(),
            pipeline: pipeline.to_owned(),
            element: ElementType::Dataset,
            write,
            rows,
            id: String::new(),
            insists_on_receipt: false,
            position: None,
            to_warehouse: false,
            is_micro_batch: false,
            is_passthrough: false,
            expect: Expect::default(),
            on_change: None,
            replica: None,
            staging: None,
            ignores_foreign_keys: false,
        }
    }

    pub fn needs_receipt(&self) -> bool {
        self.write == Write::Append && !self.id.is_empty()
    }

    /// The stream and the number that [`micro_batch_id`] has made its ID from.
    pub fn micro_batch(&self) -> Option<(&str, u64)> {
        let (stream, number) = self.id.rsplit_once(MICRO_BATCH_MARK)?;
        Some((stream, number.parse().ok()?))
    }

    /// The same without some columns. Those of its key stay. Nothing if it has none of them.
    pub fn without_columns(&self, is_unwanted: impl Fn(&str) -> bool) -> Option<Self> {
        let key = if let Write::Keyed { key, .. } = &self.write { key.as_slice() } else { &[] };
        let stays = |place: &usize| key.contains(place) || !is_unwanted(self.rows.columns[*place].name());
        let kept = Vec::from_iter((0..self.rows.columns.len()).filter(stays));
        let mut load = (kept.len() < self.rows.columns.len()).then(|| self.clone())?;
        load.rows.columns = kept.iter().map(|place| self.rows.columns[*place].clone()).collect();
        if let Write::Keyed { key, .. } = &mut load.write {
            key.iter_mut().for_each(|place| *place = kept.partition_point(|other| other < place));
        }
        Some(load)
    }

    /// `old` is how many rows a replace has found, which matters only with `max_shrink`.
    pub fn check_size(&self, taken: u64, old: Option<u64>) -> Result<(), Error> {
        self.expect.size_problem(taken, old).map_or(Ok(()), |problem| Err(unmet(&problem)))
    }

    /// Shows how far a large load has come.
    pub fn report(&self, change: RowChange, context: &Context) {
        if !self.rows.spool.is_small() {
            context.count(|progress| progress.rows_written = change.taken);
        }
    }
}

/// The error for rows that are not as the pipeline expects.
pub fn unmet(problem: &str) -> Error {
    Error::new(format!("{problem}, so nothing was written")).at_stage(Stage::Expect)
}

/// Rolls a load back, so that the old rows stay. The runner takes it for a load of no rows.
pub fn all_rejected() -> Error {
    Error::of(Cause::NothingTaken, "every row was rejected")
}
