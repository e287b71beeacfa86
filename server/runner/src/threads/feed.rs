//! Turns batches of rows into work items for the row threads. It runs the local steps, on a thread of its own.

use std::sync::Arc;

use heddle_rows::{Batch, Error, Fault, Fingerprints, MAX_ROW_BYTES, Provenance, Result, Row, Spool, Tally};
use tokio::sync::mpsc;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::progress::Trace;
use super::work_item::{Route, WorkItem};
use crate::cursor::Marker;
use crate::recovery::position::{digest, sent_print};
use crate::scope::{Item, Record, Slot};

/// Work items go to the async runtime in groups. A group is sent when it reaches either size.
const GROUP_ITEMS: usize = 256;
const GROUP_BYTES: usize = 1 << 20;
/// A work item ends after so many rows that were dropped or have failed, whether it is full or not.
const MAX_DROPPED: u64 = 50_000;
const MAX_FAILED: usize = 500;

pub(crate) struct Feed {
    pub route: Arc<Route>,
    pub fingerprints: Fingerprints,
    /// Nothing if no request needs an idempotency key.
    pub tally: Option<Tally>,
    pub partition: Vec<Slot>,
    pub marker: Option<Marker>,
    /// How many rows an earlier attempt has dealt with.
    pub skip: u64,
}

struct Outbox {
    sender: mpsc::Sender<Vec<WorkItem>>,
    group: Vec<WorkItem>,
    bytes: usize,
}

impl Outbox {
    fn push(&mut self, work_item: WorkItem) -> Result<()> {
        if work_item.totals.rows > 0 {
            self.bytes += work_item.bytes();
            self.group.push(work_item);
        }
        if self.group.len() >= GROUP_ITEMS || self.bytes >= GROUP_BYTES { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        self.bytes = 0;
        self.sender.blocking_send(std::mem::take(&mut self.group)).map_err(|_| Error::stopped())
    }
}

impl Feed {
    /// Where work items begin depends only on the rows, so that a batch is the same after a resume. It blocks.
    pub fn run(mut self, rows: &Spool, sender: mpsc::Sender<Vec<WorkItem>>) -> Result<()> {
        let route = self.route.clone();
        let size = route.batch_size;
        let mut outbox = Outbox { sender, group: Vec::new(), bytes: 0 };
        let (mut work_item, mut item_bytes) = (WorkItem::default(), 0);
        for batch in rows.batches() {
            for row in batch?.rows() {
                route.context.check_stop()?;
                let Some(mut item) = self.identify(row)? else { continue };
                let outcome = self.start(&mut item);
                if outcome.is_err() && route.journal.halts {
                    // The rows before it still go, and the checkpoint stays before it.
                    outbox.push(std::mem::take(&mut work_item))?;
                }
                work_item.totals.rows += 1;
                work_item.totals.number = row.number();
                work_item.digest = work_item.digest.wrapping_add(digest(item.fingerprint, row.number()));
                let print = sent_print(item.fingerprint, item.record().row.provenance().occurrence);
                let is_sent = route.delivered.contains(&print);
                let print = matches!(outcome, Ok(Some(_))).then_some(print);
                let mark = self.marker.as_ref().map(|marker| marker.mark(row).map(Box::new)).transpose()?;
                if route.api.is_some() && (print.is_some() || mark.is_some()) {
                    work_item.traces.reserve_exact(usize::from(size == 1 && mark.is_none()));
                    work_item.traces.push(Trace { number: row.number(), print, mark });
                }
                match outcome {
                    Ok(Some(_)) if is_sent => {}
                    Ok(Some(partition)) => {
                        item_bytes += item.origin.bytes();
                        work_item.partitions.extend((!self.partition.is_empty()).then_some(partition));
                        work_item.items.reserve_exact(usize::from(size == 1));
                        work_item.items.push(item);
                    }
                    Ok(None) => work_item.totals.filtered += 1,
                    Err(fault) => work_item.fail(item.record().row, &fault, &route),
                }
                if work_item.halt.is_some() {
                    return outbox.push(work_item).and_then(|()| outbox.flush());
                }
                let is_long = work_item.totals.rows - work_item.items.len() as u64 >= MAX_DROPPED
                    || work_item.failed.len() >= MAX_FAILED;
                if work_item.items.len() == size || item_bytes >= MAX_ROW_BYTES || is_long {
                    outbox.push(std::mem::take(&mut work_item))?;
                    item_bytes = 0;
                }
            }
            outbox.flush()?;
        }
        outbox.push(work_item).and_then(|()| outbox.flush())
    }

    /// Nothing for a row that is skipped, which still counts among its equals.
    fn identify(&mut self, row: Row<'_>) -> Result<Option<Item>> {
        let (fingerprint, mut place) = (self.fingerprints.of(row), row.provenance());
        if let Some(tally) = self.tally.as_mut().filter(|_| place.occurrence == 0) {
            place = Provenance { occurrence: tally.count(fingerprint)?, ..place };
        }
        if self.skip > 0 {
            self.skip -= 1;
            return Ok(None);
        }
        Ok(Some(Item { origin: Batch::of(place, row.values())?, fingerprint, made: Vec::new() }))
    }

    /// Returns the row's partition, unless it is filtered out.
    fn start(&self, item: &mut Item) -> Result<Option<u64>, Fault> {
        let row = item.origin.row(0);
        if !self.route.steps.start(row, &mut item.made)? {
            return Ok(None);
        }
        let record = Record { row, made: &item.made };
        let hash = |hash, slot: &Slot| Ok(xxh3_64_with_seed(slot.cell(record)?.text.as_bytes(), hash));
        self.partition.iter().try_fold(0, hash).map(Some)
    }
}
