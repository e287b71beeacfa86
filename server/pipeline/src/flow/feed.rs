//! Turns batches of rows into units for the row threads. It runs the local steps, on a thread of its own.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;

use tokio::sync::mpsc;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::outlet::Trace;
use super::position::{digest, sent_print};
use super::unit::{Item, Route, Unit};
use crate::cursor::{Marker, Print};
use crate::error::{Error, Result};
use crate::rows::{Batch, Fault, Fingerprints, MAX_ROW_BYTES, Place, Row, Tally};
use crate::steps::{Record, Slot};

/// Units cross to the runtime in groups, each of which is sent at one of these sizes.
const GROUP_UNITS: usize = 256;
const GROUP_BYTES: usize = 1 << 20;
/// A unit ends after so many rows that were dropped or have failed, whether it is full or not.
const MAX_DROPPED: u64 = 50_000;
const MAX_FAILED: usize = 500;

pub(super) struct Feed {
    pub route: Arc<Route>,
    pub fingerprints: Fingerprints,
    /// Nothing if no request needs an idempotency key.
    pub tally: Option<Tally>,
    pub partition: Vec<Slot>,
    pub marker: Option<Marker>,
    /// How many rows an earlier attempt has dealt with.
    pub skip: u64,
    /// Later rows that it has delivered too.
    pub sent: HashSet<Print>,
}

struct Outbox {
    sender: mpsc::Sender<Vec<Unit>>,
    group: Vec<Unit>,
    bytes: usize,
}

impl Outbox {
    fn push(&mut self, unit: Unit) -> Result<()> {
        if unit.totals.rows > 0 {
            self.bytes += unit.bytes();
            self.group.push(unit);
        }
        if self.group.len() >= GROUP_UNITS || self.bytes >= GROUP_BYTES { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        self.bytes = 0;
        self.sender.blocking_send(std::mem::take(&mut self.group)).map_err(|_| Error::stopped())
    }
}

impl Feed {
    /// Where units begin depends only on the rows, so that a batch is the same after a resume. It blocks.
    pub fn run<'a>(
        mut self,
        batches: impl Iterator<Item = Result<Cow<'a, Batch>>>,
        sender: mpsc::Sender<Vec<Unit>>,
    ) -> Result<()> {
        let route = self.route.clone();
        let size = route.api.as_ref().and_then(|api| api.batch_size).unwrap_or(1);
        let mut outbox = Outbox { sender, group: Vec::new(), bytes: 0 };
        let (mut unit, mut unit_bytes) = (Unit::default(), 0);
        for batch in batches {
            for row in batch?.rows() {
                route.context.check_stop()?;
                let Some(mut item) = self.identify(row)? else { continue };
                let outcome = self.start(&mut item);
                if outcome.is_err() && route.journal.halts {
                    // The rows before it still go, and the checkpoint stays before it.
                    outbox.push(std::mem::take(&mut unit))?;
                }
                unit.totals.rows += 1;
                unit.totals.number = row.number();
                unit.digest = unit.digest.wrapping_add(digest(item.fingerprint, row.number()));
                let print = sent_print(item.fingerprint, item.record().row.whence().occurrence);
                let is_sent = self.sent.contains(&print);
                let print = matches!(outcome, Ok(Some(_))).then_some(print);
                let mark = self.marker.as_ref().map(|marker| marker.mark(row).map(Box::new)).transpose()?;
                if route.api.is_some() && (print.is_some() || mark.is_some()) {
                    unit.traces.reserve_exact(usize::from(size == 1 && mark.is_none()));
                    unit.traces.push(Trace { number: row.number(), print, mark });
                }
                match outcome {
                    Ok(Some(_)) if is_sent => {}
                    Ok(Some(partition)) => {
                        unit_bytes += item.origin.bytes();
                        unit.partitions.extend((!self.partition.is_empty()).then_some(partition));
                        unit.items.reserve_exact(usize::from(size == 1));
                        unit.items.push(item);
                    }
                    Ok(None) => unit.totals.filtered += 1,
                    Err(fault) => unit.fail(item.record().row, &fault, &route),
                }
                if unit.halt.is_some() {
                    return outbox.push(unit).and_then(|()| outbox.flush());
                }
                let is_long =
                    unit.totals.rows - unit.items.len() as u64 >= MAX_DROPPED || unit.failed.len() >= MAX_FAILED;
                if unit.items.len() == size || unit_bytes >= MAX_ROW_BYTES || is_long {
                    outbox.push(std::mem::take(&mut unit))?;
                    unit_bytes = 0;
                }
            }
            outbox.flush()?;
        }
        outbox.push(unit).and_then(|()| outbox.flush())
    }

    /// Nothing for a row that is skipped, which still counts among its equals.
    fn identify(&mut self, row: Row<'_>) -> Result<Option<Item>> {
        let (fingerprint, mut place) = (self.fingerprints.of(row), row.whence());
        if let Some(tally) = self.tally.as_mut().filter(|_| place.occurrence == 0) {
            place = Place { occurrence: tally.count(fingerprint)?, ..place };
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
