//! Lets a spool be read while it is still being filled.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::error::{Error, Result};
use crate::thread::lock;

/// A load holds its table's locks while it waits, so it gives up on an origin that is slow.
const PATIENCE: Duration = Duration::from_secs(2);
const MOST_WAITING: f64 = 0.75;

pub(super) struct Growth {
    state: Mutex<State>,
    changed: Condvar,
    began: Instant,
}

#[derive(Default)]
struct State {
    batches: usize,
    rows: u64,
    end: Option<Result<()>>,
    waited: Duration,
}

/// The filling end. To those who read, dropping it before its [end](Self::end) is a stop.
pub(crate) struct Lead(pub(super) Arc<Growth>);

impl Lead {
    pub(super) fn new() -> Self {
        Self(Arc::new(Growth { state: Mutex::default(), changed: Condvar::new(), began: Instant::now() }))
    }

    pub(super) fn reach(&self, batches: usize, rows: u64) {
        let mut state = lock(&self.0.state);
        (state.batches, state.rows) = (batches, rows);
        self.0.changed.notify_all();
    }

    pub fn end(&self, outcome: Result<()>) {
        lock(&self.0.state).end.get_or_insert(outcome);
        self.0.changed.notify_all();
    }
}

impl Drop for Lead {
    fn drop(&mut self) {
        self.end(Err(Error::stopped()));
    }
}

impl Growth {
    pub fn rows(&self) -> u64 {
        lock(&self.state).rows
    }

    /// Blocks until it is known whether there are more batches than these.
    pub fn has_more_than(&self, batches: usize) -> Result<bool> {
        let (asked, is_open) = (Instant::now(), |state: &mut State| state.batches <= batches && state.end.is_none());
        let waited = self.changed.wait_timeout_while(lock(&self.state), PATIENCE, is_open);
        let (mut state, wait) = waited.unwrap_or_else(PoisonError::into_inner);
        state.waited += asked.elapsed();
        let is_slow = wait.timed_out() || state.waited > PATIENCE.max(self.began.elapsed().mul_f64(MOST_WAITING));
        match &state.end {
            Some(end) => end.clone().map(|()| state.batches > batches),
            None if is_slow => Err(Error::too_early()),
            None => Ok(true),
        }
    }
}
