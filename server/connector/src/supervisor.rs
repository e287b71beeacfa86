//! Whoever watches over some work: it keeps the limits of sources, and hears how the work goes.

use std::time::Duration;

use futures_util::future::BoxFuture;
use heddle_model::{Level, RequestOutcome};

use crate::stall::Stalls;

/// How many lines of a command's output one attempt puts into the log.
pub const MAX_OUTPUT_LINES: u32 = 5_000;

/// The totals of an element. After a resume they include the rows of earlier attempts.
#[derive(Clone, Copy, Default, Debug, PartialEq)]
pub struct Progress {
    pub rows_read: u64,
    /// Goes back to zero if the load is then rolled back.
    pub rows_written: u64,
    pub rows_failed: u64,
    pub rows_filtered: u64,
    /// Through all steps, whatever became of them.
    pub rows_done: u64,
    /// How many rows there will be in all, where that is known or can be estimated.
    pub rows_expected: Option<u64>,
    pub busy_threads: u32,
}

/// `progress` and `log` are also called from threads outside the async runtime.
pub trait Supervisor: Send + Sync {
    /// Resolves when the source's Rate Limit allows one more request, and no pause holds.
    fn request<'a>(&'a self, _source: &'a str) -> BoxFuture<'a, ()> {
        Box::pin(async {})
    }

    /// Holds back all requests to a source.
    fn pause(&self, _source: &str, _length: Duration) {}

    fn progress(&self, _: Progress) {}

    fn log(&self, _: Level, _message: String) {}

    /// A request has failed in a way that may pass.
    fn request_failed(&self, _: RequestOutcome) {}

    /// Where to note what holds the work up, if it has a status that shows that.
    fn stalls(&self) -> Option<&Stalls> {
        None
    }

    /// Waits before the next attempt at a source that is down. The future may be dropped.
    fn back_off(&self, length: Duration) -> BoxFuture<'_, ()> {
        Box::pin(tokio::time::sleep(length))
    }
}

/// For work that belongs to no run, such as the test of a connection.
pub struct Unsupervised;

impl Supervisor for Unsupervised {}
