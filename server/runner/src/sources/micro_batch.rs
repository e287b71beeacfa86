//! The rows of one micro-batch.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use heddle_connector::{ClaimedRows, Context, Event, Output, Spooling, on_thread};
use heddle_formats::read_events;
use heddle_rows::{Cause, Result, RowSet};

pub(crate) struct MicroBatch {
    claimed: Arc<dyn ClaimedRows>,
    /// The number of the row before its first.
    number: u64,
    pub last_number: Arc<AtomicU64>,
}

impl MicroBatch {
    pub fn new(claimed: Arc<dyn ClaimedRows>, number: u64, last_number: u64) -> Self {
        Self { claimed, number, last_number: Arc::new(last_number.max(number).into()) }
    }

    /// One that follows no other.
    pub fn of(claimed: Arc<dyn ClaimedRows>) -> Self {
        Self::new(claimed, 0, 0)
    }

    pub async fn collect(&self, spool_folder: PathBuf, max_rows: Option<usize>, context: &Context) -> Result<RowSet> {
        loop {
            let (claimed, number, last_number) = (self.claimed.clone(), self.number, self.last_number.clone());
            let spooling = Spooling { max_rows, ..Spooling::new(spool_folder.clone()) };
            let read = |mut output: Output| {
                on_thread(move || {
                    output.number_after(number);
                    let mut output = claimed.read(output)?;
                    last_number.fetch_max(output.next_row_number() - 1, SeqCst);
                    output.flush_blocking()
                })
            };
            match spooling.collect(context, read).await {
                Err(error) if error.cause == Cause::ReadAgain => context.forget_unreadable(),
                row_set => return row_set,
            }
        }
    }
}

pub(crate) struct Events {
    /// Each with the identity from which its idempotency keys are made.
    pub events: Vec<(u64, Event)>,
    /// The identities rise, and are also the rows' numbers.
    pub are_numbered: bool,
}

impl ClaimedRows for Events {
    fn is_empty(&self) -> bool {
        self.events.is_empty()
    }

    fn read(&self, mut output: Output) -> Result<Output> {
        read_events(&self.events, self.are_numbered, &mut output).map(|()| output)
    }
}
