//! Takes finished work items in the order in which they were read: it moves the checkpoint, or gathers rows for a load.

use std::collections::HashSet;

use heddle_rows::Result;

use super::work_item::{Route, WorkItem};
use crate::FailedRowRecord;
use crate::cursor::{Mark, Print, Window, encode_prints};
use crate::recovery::position::{MAX_SENT, Position, Totals};
use crate::scope::output_spool::OutputSpool;

/// What is remembered of a row once an API has it.
pub(crate) struct Trace {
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

pub(crate) struct Downstream<'a> {
    pub route: &'a Route,
    /// For a load. Until that is committed no row has arrived, so the checkpoint stays at the start.
    pub output: Option<OutputSpool>,
    /// For a cursor that moves with the checkpoints.
    pub window: Option<Window>,
    /// For a delivery without a cursor: the rows that the API has taken.
    pub sent: Option<HashSet<Print>>,
}

impl Downstream<'_> {
    /// Shows a work item in the run's progress as soon as it is done.
    pub fn count(&self, work_item: &WorkItem) {
        let totals = work_item.totals;
        let passed = if work_item.halt.is_some() { 0 } else { totals.passed() };
        self.route.context.count(|progress| {
            progress.rows_written += if self.output.is_some() { 0 } else { passed };
            progress.rows_failed += totals.failed;
            progress.rows_read += totals.added;
            progress.rows_expected = progress.rows_expected.map(|rows| rows + totals.added);
            progress.rows_filtered += totals.filtered;
            progress.rows_done += passed + totals.failed + totals.filtered;
        });
    }

    pub fn take(&mut self, work_item: WorkItem) -> Result<()> {
        if let Some(output) = &mut self.output {
            self.route.journal.keep(work_item.failed);
            return work_item.items.iter().try_for_each(|item| output.add(item.record()));
        }
        let mut position = self.route.journal.position();
        position.reached += work_item.totals;
        position.digest = position.digest.wrapping_add(work_item.digest);
        self.sent.iter_mut().for_each(|sent| sent.extend(&work_item.children_sent));
        for Trace { number, print, mark } in work_item.traces {
            if let Some((window, mark)) = self.window.as_mut().zip(mark) {
                window.advance(*mark);
            }
            if let Some(sent) = self.sent.as_mut().filter(|sent| sent.len() < MAX_SENT) {
                sent.extend(print.filter(|_| !has_failed(&work_item.failed, number)));
            }
        }
        self.route.journal.record(Some(position), work_item.failed, None);
        Ok(())
    }

    /// Moves the cursor up to the checkpoint, if it can. `ahead` are the rows past the checkpoint that it knows of.
    pub fn note(&mut self, ahead: Totals, is_last: bool) {
        if let Some(sent) = &self.sent {
            self.route.journal.note_sent(encode_prints(&Vec::from_iter(sent.iter().copied())));
        }
        let position = self.route.journal.position();
        // At the end in any case, since it may record a reset.
        if (is_last || position.rows_to_skip() > 0)
            && let Some(cursor) = self.window.as_mut().and_then(|window| window.cursor(is_last))
        {
            let mut reached = position.reached;
            reached += ahead;
            self.route.journal.record(Some(Position::at(reached)), Vec::new(), Some(cursor));
        }
    }

    /// Takes the work items that finished past the checkpoint. Their failed rows are kept, and the others are noted, so
    /// that whatever runs next does not send them again.
    pub fn close(&mut self, stranded: impl Iterator<Item = WorkItem>) {
        let mut ahead = Totals::default();
        for work_item in stranded {
            self.sent.iter_mut().for_each(|sent| sent.extend(&work_item.children_sent));
            if work_item.halt.is_none() {
                ahead += Totals {
                    number: 0,
                    rows: work_item.totals.rows - work_item.totals.failed,
                    failed: 0,
                    ..work_item.totals
                };
                for trace in work_item.traces.iter().filter(|trace| !has_failed(&work_item.failed, trace.number)) {
                    if let (Some(window), Some(mark)) = (&mut self.window, &trace.mark) {
                        window.remember(mark);
                    }
                    self.sent.iter_mut().for_each(|sent| sent.extend(trace.print));
                }
            }
            self.route.journal.keep(work_item.failed);
        }
        self.note(ahead, true);
    }
}

fn has_failed(failed: &[FailedRowRecord], number: u64) -> bool {
    failed.iter().any(|row| row.shown.number == number)
}
