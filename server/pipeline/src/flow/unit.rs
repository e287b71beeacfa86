//! The piece of work that a row thread takes: one row, or one batch for an API.

use std::sync::Arc;

use super::Journal;
use super::journal::bytes;
use super::outlet::Trace;
use super::position::Totals;
use crate::context::Context;
use crate::error::Error;
use crate::host::KeptRow;
use crate::rows::{Batch, Cell, Fault, Row};
use crate::steps::{ApiWriter, Record, Steps};

/// A row that has been through the local steps.
pub(super) struct Item {
    /// Of that row alone.
    pub origin: Batch,
    pub fingerprint: u128,
    pub made: Vec<Cell>,
}

impl Item {
    pub fn record(&self) -> Record<'_> {
        Record { row: self.origin.row(0), made: &self.made }
    }

    fn bytes(&self) -> usize {
        let made: usize = self.made.iter().map(|cell| size_of::<Cell>() + cell.text.len()).sum();
        size_of::<Self>() + 2 * self.origin.bytes() + made
    }
}

/// It also stands for the rows before and among its own that the local steps dropped.
#[derive(Default)]
pub(super) struct Unit {
    /// The rows that are still on their way.
    pub items: Vec<Item>,
    /// A hash of each of their partitions.
    pub partitions: Vec<u64>,
    pub totals: Totals,
    pub digest: u64,
    /// Those of its rows, if they go to an API.
    pub traces: Vec<Trace>,
    pub failed: Vec<KeptRow>,
    /// Why the run cannot go on past this unit.
    pub halt: Option<Error>,
    /// Why no later unit may start, although this one is done with: each of its rows is written or kept.
    pub halt_after: Option<Error>,
}

/// What all row threads share.
pub(super) struct Route {
    pub steps: Steps,
    /// Nothing if the rows go on to a load.
    pub api: Option<ApiWriter>,
    pub journal: Arc<Journal>,
    pub context: Context,
}

impl Unit {
    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        let (items, failed) = (self.items.iter().map(Item::bytes), self.failed.iter().map(bytes));
        size_of::<Self>() + self.traces.iter().map(Trace::bytes).sum::<usize>() + items.chain(failed).sum::<usize>()
    }

    pub fn fail(&mut self, row: Row<'_>, fault: &Fault, route: &Route) {
        // A row that was cut short has not failed: it is sent again.
        if !fault.error.is_stopped() {
            self.failed.push(route.journal.failed_row(row, fault, &route.context));
            self.totals.failed += 1;
        }
        if route.journal.halts || fault.error.is_stopped() {
            self.halt.get_or_insert_with(|| fault.at(row));
        }
    }

    /// Takes its rows through the other steps, and to the API if there is one.
    pub async fn work(mut self, route: &Route) -> Self {
        for mut item in std::mem::take(&mut self.items) {
            match finish_steps(&mut item, route).await {
                Ok(true) => self.items.push(item),
                Ok(false) => self.totals.filtered += 1,
                Err(fault) => self.fail(item.record().row, &fault, route),
            }
            if self.halt.is_some() {
                return self;
            }
        }
        let Some(api) = &route.api else { return self };
        let items = std::mem::take(&mut self.items);
        if api.batch_size.is_some() {
            self.send_batch(&items, api, route).await;
        } else if let Some(item) = items.first()
            && let Err(fault) = api.write_row(item.record(), item.fingerprint, &route.context).await
        {
            self.fail(item.record().row, &fault, route);
        }
        self
    }

    async fn send_batch(&mut self, items: &[Item], api: &ApiWriter, route: &Route) {
        let (mut objects, mut sent) = (Vec::new(), Vec::new());
        for item in items {
            match api.columns.json(item.record()) {
                Ok(object) => {
                    objects.push(object);
                    sent.push(item);
                }
                Err(fault) => self.fail(item.record().row, &fault, route),
            }
        }
        if sent.is_empty() || self.halt.is_some() {
            return;
        }
        let (rows, fingerprints): (Vec<_>, Vec<_>) = sent.iter().map(|item| (item.record(), item.fingerprint)).unzip();
        let faults = match api.write_batch(&objects, &rows, &fingerprints, &route.context).await {
            Ok(faults) => faults,
            Err(fault) => vec![Some(fault); rows.len()],
        };
        for (record, fault) in rows.iter().zip(&faults) {
            fault.iter().for_each(|fault| self.fail(record.row, fault, route));
        }
        // To go back before this batch would send the rows that the API has taken again.
        if faults.iter().any(Option::is_none) {
            self.halt_after = self.halt.take();
        }
    }
}

/// Returns whether the row goes on.
async fn finish_steps(item: &mut Item, route: &Route) -> Result<bool, Fault> {
    // Answers from a cache never wait, and would keep the runtime's thread to themselves.
    tokio::task::consume_budget().await;
    for step in route.steps.local()..route.steps.len() {
        if !route.steps.apply(step, item.origin.row(0), item.fingerprint, &mut item.made, &route.context).await? {
            return Ok(false);
        }
    }
    Ok(true)
}
