//! A row that has left its batch.

use heddle_rows::{Batch, Cell};

use super::Record;

/// A row on its way through the steps that take it alone.
#[derive(Clone)]
pub(crate) struct Item {
    /// A batch of this one row.
    pub origin: Batch,
    pub fingerprint: u128,
    pub made: Vec<Cell>,
}

impl Item {
    pub fn record(&self) -> Record<'_> {
        Record { row: self.origin.row(0), made: &self.made }
    }

    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        let made: usize = self.made.iter().map(|cell| size_of::<Cell>() + cell.text.len()).sum();
        size_of::<Self>() + 2 * self.origin.bytes() + made
    }
}
