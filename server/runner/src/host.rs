//! What a pipeline needs from whoever runs it: threads, rate limits, and somewhere to keep its place.

use std::time::Duration;

use futures_util::future::BoxFuture;
use heddle_connector::{Progress, Stalls};
use heddle_model::{FailedRow, Level, RequestOutcome};
use heddle_rows::Result;
use serde::{Deserialize, Serialize};

/// Whoever runs a pipeline. `progress` and `log` are also called from threads outside the async runtime.
pub trait Host: Send + Sync {
    /// Awaited before every request to a source: a query, a load, a file, an HTTP request, retry or redirect, a
    /// command. It resolves when the source's Rate Limit allows and no pause holds. `source` is the resolved name.
    fn request<'a>(&'a self, source: &'a str) -> BoxFuture<'a, ()>;
    /// From the moment this returns, no request to the source by any work resolves for so long.
    fn pause(&self, source: &str, length: Duration);
    /// Waits for one more row thread; the first comes with the run, unless its pipeline is streaming. The future may be dropped at any time.
    fn acquire_thread(&self) -> BoxFuture<'_, Box<dyn ThreadPermit>>;
    /// Resolves once all of the checkpoint is durable, in one commit.
    fn save(&self, checkpoint: Checkpoint) -> BoxFuture<'_, Result<(), String>>;
    /// For a run with `only_failed_rows`: the next of those rows after a number, in order. None are left when it is empty.
    fn failed_rows(&self, after: u64) -> BoxFuture<'_, Result<Vec<FailedRowRecord>, String>>;
    /// On a collector: takes rows for the warehouse, as a rewound file for [`Runner::deliver`](crate::Runner::deliver),
    /// and resolves once they are durable on their way. The future is dropped if the work is stopped.
    fn forward(&self, batch: std::fs::File) -> BoxFuture<'_, Result<(), String>>;
    /// Cheap enough to call for each row.
    fn progress(&self, progress: Progress);
    fn log(&self, level: Level, message: String);
    /// How many of the run's `threads` it may have now. Only with `auto` is that fewer, and are the next two heeded.
    fn row_limit(&self) -> usize {
        usize::MAX
    }
    /// Whether no more rows are to be handed out. Those in flight still end.
    fn is_aborted(&self) -> bool {
        false
    }
    /// A row thread has finished a row or a batch. It was pressed if it was one of `row_limit`, and more rows waited.
    fn row_finished(&self, _took: Duration, _was_pressed: bool) {}
    /// A request has failed in a way that may pass.
    fn request_failed(&self, _: RequestOutcome) {}
    /// Names the key that is likeliest to mend the error with which the run is about to end.
    fn blame(&self, _field: String) {}
    /// Where to note what holds the work up, if it has a status that shows that.
    fn stalls(&self) -> Option<&Stalls> {
        None
    }
    /// Waits before the next attempt at a source that is down. The future may be dropped.
    fn back_off(&self, length: Duration) -> BoxFuture<'_, ()> {
        Box::pin(tokio::time::sleep(length))
    }
}

/// A row thread, which goes back when this is dropped. Keep it from row to row while there are rows to work on.
pub trait ThreadPermit: Send + Sync {
    /// Whether it must go back before the next row.
    fn is_preempted(&self) -> bool;
    /// Tells whoever lent it how its work went.
    fn report(&self, _: RequestOutcome) {}
    /// Tells them that its work has been stopped after so long, and may have left a request behind.
    fn timed_out(&self, _: Duration) {}
}

#[derive(Clone, Debug, Default)]
pub struct Checkpoint {
    /// What the next attempt at this element gets as its run's `resume`. `None` makes it start over.
    pub position: Option<String>,
    /// First drops this element's kept rows with a higher number, which are about to be read again.
    pub forget_failed_above: Option<u64>,
    /// To be added to the kept rows.
    pub failed: Vec<FailedRowRecord>,
    /// What later runs of this pipeline get as their `cursor`. `None` leaves it as it is.
    pub cursor: Option<Cursor>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct FailedRowRecord {
    pub shown: FailedRow,
    /// All that it takes to run the row again exactly, with the same idempotency keys. Text without NUL.
    pub payload: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cursor {
    pub column: String,
    /// At full precision. Users see and set this.
    pub value: String,
    /// Tells which rows near `value` have been copied. It is blank when a user has set the value.
    #[serde(rename = "memo")]
    pub details: Option<String>,
}
