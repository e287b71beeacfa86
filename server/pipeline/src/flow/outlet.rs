//! Takes finished units in the order in which they were read: it moves the checkpoint, or gathers rows for a load.

use std::sync::Arc;

use super::Journal;
use super::position::{Position, Totals};
use super::unit::Unit;
use crate::context::Context;
use crate::cursor::Window;
use crate::error::Result;
use crate::steps::Product;

pub(super) struct Outlet {
    pub journal: Arc<Journal>,
    pub context: Context,
    /// For a load. Until that is committed no row has arrived, so the checkpoint stays at the start.
    pub product: Option<Product>,
    /// For a cursor that moves with the checkpoints.
    pub window: Option<Window>,
}

impl Outlet {
    /// Shows a unit in the run's progress as soon as it is done.
    pub fn count(&self, unit: &Unit) {
        let totals = unit.totals;
        let passed = if unit.halt.is_some() { 0 } else { totals.passed() };
        self.context.count(|progress| {
            progress.rows_written += if self.product.is_some() { 0 } else { passed };
            progress.rows_failed += totals.failed;
            progress.rows_filtered += totals.filtered;
            progress.rows_done += passed + totals.failed + totals.filtered;
        });
    }

    pub fn take(&mut self, unit: Unit) -> Result<()> {
        if let Some(product) = &mut self.product {
            self.journal.record(None, unit.failed, None);
            return unit.items.iter().try_for_each(|item| product.add(item.record()));
        }
        let mut position = self.journal.position();
        position.reached += unit.totals;
        position.digest = position.digest.wrapping_add(unit.digest);
        self.journal.record(Some(position), unit.failed, None);
        if let Some(window) = &mut self.window {
            unit.marks.into_iter().for_each(|mark| window.advance(mark));
        }
        Ok(())
    }

    /// Moves the cursor up to the checkpoint, if it can be.
    pub fn note_cursor(&self) {
        if self.journal.position().rows_to_skip() > 0 {
            self.move_cursor(Totals::default());
        }
    }

    fn move_cursor(&self, ahead: Totals) {
        if let Some(cursor) = self.window.as_ref().and_then(Window::cursor) {
            let mut reached = self.journal.position().reached;
            reached += ahead;
            self.journal.record(Some(Position::at(reached)), Vec::new(), Some(cursor));
        }
    }

    /// Takes the units that finished past the checkpoint. Their failed rows are kept, and a cursor notes the others,
    /// so that the next run does not send them again.
    pub fn close(&mut self, stranded: impl Iterator<Item = Unit>) {
        self.note_cursor();
        let mut ahead = Totals::default();
        for unit in stranded {
            if let Some(window) = self.window.as_mut().filter(|_| unit.halt.is_none() && unit.failed.is_empty()) {
                ahead += Totals { number: 0, ..unit.totals };
                unit.marks.into_iter().for_each(|mark| window.remember(mark));
            }
            self.journal.record(None, unit.failed, None);
        }
        if ahead.rows > 0 {
            self.move_cursor(ahead);
        }
    }
}
