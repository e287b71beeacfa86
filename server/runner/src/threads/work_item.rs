//! The piece of work that a row thread takes: one row, or one batch for an API.

use std::collections::HashSet;
use std::sync::Arc;

use heddle_connector::Context;
use heddle_rows::{Error, Fault, Row};

use super::progress::Trace;
use crate::cursor::Print;
use crate::recovery::journal::{Journal, bytes_of};
use crate::recovery::position::Totals;
use crate::scope::Item;
use crate::sinks::api::ApiWriter;
use crate::steps::Steps;
use crate::{FailedRowRecord, Host};

/// It also stands for the rows before and among its own that the local steps dropped.
#[derive(Default)]
pub(crate) struct WorkItem {
    /// The rows that are still on their way.
    pub items: Vec<Item>,
    /// A hash of each of their partitions.
    pub partitions: Vec<u64>,
    pub totals: Totals,
    pub digest: u64,
    /// One for each row, if they go to an API.
    pub traces: Vec<Trace>,
    pub failed: Vec<FailedRowRecord>,
    /// The children of its failed rows that an API has taken.
    pub children_sent: Vec<Print>,
    /// Why the run cannot go on past this work item.
    pub halt: Option<Error>,
    /// Why no later work item may start, although this one is done with: each of its rows is written or kept.
    pub halt_after: Option<Error>,
}

/// What all row threads share.
pub(crate) struct Route {
    pub steps: Steps,
    /// Nothing if the rows go on to a load.
    pub api: Option<ApiWriter>,
    /// The rows and the children that an earlier attempt has delivered.
    pub delivered: HashSet<Print>,
    /// How many rows a work item has.
    pub batch_size: usize,
    pub host: Arc<dyn Host>,
    /// False for a micro-batch, which can be stopped but not aborted.
    pub can_abort: bool,
    pub journal: Arc<Journal>,
    pub context: Context,
}

impl WorkItem {
    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        let (items, failed) = (self.items.iter().map(Item::bytes), self.failed.iter().map(bytes_of));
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
}
