//! Takes finished units in the order in which they were read: it moves the checkpoint, or gathers rows for a load.

use std::collections::HashSet;
use std::sync::Arc;

use super::Journal;
use super::position::{MAX_SENT, Position, Totals};
use super::unit::Unit;
use crate::context::Context;
use crate::cursor::{Mark, Print, Window, encode_prints};
use crate::error::Result;
use crate::host::KeptRow;
use crate::steps::Product;

/// What is remembered of a row once an API has it.
pub(super) struct Trace {
    pub number: u64,
    /// Nothing if it was not to be sent.
    pub print: Option<Print>,
    pub mark: Option<Box<Mark>>,
}

impl Trace {
    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.mark.as_ref().map_or(0, |_| 2 * size_of::<Mark>())
    }
}

pub(super) struct Outlet {
    pub journal: Arc<Journal>,
    pub context: Context,
    /// For a load. Until that is committed no row has arrived, so the checkpoint stays at the start.
    pub product: Option<Product>,
    /// For a cursor that moves with the checkpoints.
    pub window: Option<Window>,
    /// For a delivery without one.
    pub sent: Option<HashSet<Print>>,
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
        for Trace { number, print, mark } in unit.traces {
            if let Some((window, mark)) = self.window.as_mut().zip(mark) {
                window.advance(*mark);
            }
            if let Some(sent) = self.sent.as_mut().filter(|sent| sent.len() < MAX_SENT) {
                sent.extend(print.filter(|_| !has_failed(&unit.failed, number)));
            }
        }
        self.journal.record(Some(position), unit.failed, None);
        Ok(())
    }

    /// Moves the cursor up to the checkpoint, if it can be.
    pub fn note_cursor(&mut self) {
        self.note(Totals::default(), false);
    }

    /// `ahead` are the rows past the checkpoint that the cursor has been told of.
    fn note(&mut self, ahead: Totals, is_last: bool) {
        if let Some(sent) = &self.sent {
            self.journal.note_sent(encode_prints(&Vec::from_iter(sent.iter().copied())));
        }
        let position = self.journal.position();
        // At the end in any case, since it may record a reset.
        if (is_last || position.rows_to_skip() > 0)
            && let Some(cursor) = self.window.as_mut().and_then(|window| window.cursor(is_last))
        {
            let mut reached = position.reached;
            reached += ahead;
            self.journal.record(Some(Position::at(reached)), Vec::new(), Some(cursor));
        }
    }

    /// Takes the units that finished past the checkpoint. Their failed rows are kept, and the others are noted, so that
    /// whatever runs next does not send them again.
    pub fn close(&mut self, stranded: impl Iterator<Item = Unit>) {
        let mut ahead = Totals::default();
        for unit in stranded {
            if unit.halt.is_none() {
                ahead += Totals { number: 0, rows: unit.totals.rows - unit.totals.failed, failed: 0, ..unit.totals };
                for trace in unit.traces.iter().filter(|trace| !has_failed(&unit.failed, trace.number)) {
                    self.window
                        .as_mut()
                        .zip(trace.mark.as_ref())
                        .into_iter()
                        .for_each(|(window, mark)| window.remember(mark));
                    self.sent.iter_mut().for_each(|sent| sent.extend(trace.print));
                }
            }
            self.journal.record(None, unit.failed, None);
        }
        self.note(ahead, true);
    }
}

fn has_failed(failed: &[KeptRow], number: u64) -> bool {
    failed.iter().any(|row| row.shown.number == number)
}
