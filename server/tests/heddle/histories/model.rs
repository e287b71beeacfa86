//! What the destination must hold, worked out from the history alone.

use std::collections::{BTreeMap, BTreeSet};

use super::plan::{Mode, Place, Setup};

/// A row's `version` rises with each edit. `batch` numbers the snapshots of a pipeline without a cursor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Row {
    pub id: i64,
    pub version: i64,
    pub batch: i64,
}

/// The committed version of each row.
pub type Table = BTreeMap<i64, i64>;

pub struct Model {
    setup: Setup,
    pub origin: Table,
    /// What the destination has been seen or promised to hold, and so must not lose.
    owed: BTreeSet<Row>,
}

impl Model {
    pub fn new(setup: Setup) -> Self {
        Self { setup, origin: Table::new(), owed: BTreeSet::new() }
    }

    /// A run that began when the origin was `before` has succeeded, or a gateway has worked off these events.
    pub fn promise(&mut self, before: impl IntoIterator<Item = (i64, i64)>, batch: i64) {
        self.owed.extend(before.into_iter().map(|(id, version)| Row { id, version, batch }));
    }

    pub fn forget_destination(&mut self) {
        self.owed.clear();
    }

    /// By what a row may be there only once.
    fn identity(&self, row: &Row) -> (i64, i64, i64) {
        match (self.setup.mode, self.setup.cursor) {
            (Mode::Replace | Mode::Upsert, _) | (Mode::Append, Some("id")) => (row.id, 0, 0),
            (Mode::Append, _) => (row.id, row.version, row.batch),
        }
    }

    /// Whether a row of the destination makes good one that is owed.
    fn stands_for(&self, held: &Row, owed: &Row) -> bool {
        match (self.setup.mode, self.setup.cursor) {
            // An edit does not move such a cursor.
            (_, Some("id")) => true,
            (Mode::Replace | Mode::Upsert, _) => held.version >= owed.version,
            (Mode::Append, _) => held.version == owed.version && held.batch == owed.batch,
        }
    }

    pub fn check(&mut self, held: &[Row]) {
        let mut seen = BTreeMap::new();
        for row in held {
            assert!(self.origin.get(&row.id).is_some_and(|now| row.version <= *now), "{row:?} was never at the origin");
            assert_eq!(seen.insert(self.identity(row), row), None, "{row:?} is there twice");
        }
        let is_held = |owed: &&Row| seen.get(&self.identity(owed)).is_some_and(|held| self.stands_for(held, owed));
        let lost = Vec::from_iter(self.owed.iter().filter(|owed| !is_held(owed)));
        assert!(lost.is_empty(), "{} rows are lost, from {:?} on", lost.len(), lost[0]);
        if self.setup.place != Place::Gateway {
            self.owed.extend(held);
        }
    }
}
