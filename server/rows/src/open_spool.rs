//! Lets a spool be read while it is still being filled.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::{Error, Result, lock};

/// A reader with a limit gives up after one wait this long, or once it has waited for this share of its time.
const LONGEST_WAIT: Duration = Duration::from_secs(2);
const MOST_WAITING: f64 = 0.75;

#[derive(Default)]
pub struct OpenSpool {
    state: Mutex<Filled>,
    changed: Condvar,
}

#[derive(Default)]
struct Filled {
    batches: usize,
    rows: u64,
    /// Whether the rows that were read early are valid. Whichever end sets it first decides.
    is_confirmed: Option<bool>,
    /// Since when the reader's waiting is limited, and how long it has waited.
    wait_budget: Option<(Instant, Duration)>,
    /// The reader takes each column of text as text, so it does not matter how numbers and dates are written there.
    keeps_text: bool,
}

/// The filling end. Unless it is [confirmed](Self::confirm), dropping it tells the reader that it came too early.
#[derive(Default)]
pub struct OpenSpoolWriter(pub Arc<OpenSpool>);

impl OpenSpoolWriter {
    pub(crate) fn reach(&self, batches: usize, rows: u64) {
        let mut state = lock(&self.0.state);
        (state.batches, state.rows) = (batches, rows);
        self.0.changed.notify_all();
    }

    pub fn is_text_kept(&self) -> bool {
        lock(&self.0.state).keeps_text
    }

    pub fn confirm(self) {
        self.0.decide(true);
    }
}

impl Drop for OpenSpoolWriter {
    fn drop(&mut self) {
        self.0.decide(false);
    }
}

impl OpenSpool {
    pub(crate) fn rows(&self) -> u64 {
        lock(&self.state).rows
    }

    fn decide(&self, is_confirmed: bool) -> bool {
        let decision = *lock(&self.state).is_confirmed.get_or_insert(is_confirmed);
        self.changed.notify_all();
        decision
    }

    /// For a reader that is about to do what cannot be undone. If it is too early for that, it stays so.
    pub fn check_confirmed(&self) -> Result<()> {
        if self.decide(false) { Ok(()) } else { Err(Error::too_early()) }
    }

    /// From now on the reader gives up where the spool is slow to fill.
    pub fn limit_waiting(&self) {
        lock(&self.state).wait_budget = Some((Instant::now(), Duration::ZERO));
    }

    pub fn keep_text(&self) {
        lock(&self.state).keeps_text = true;
    }

    /// Blocks until it is known whether there are more batches than these.
    pub(crate) fn has_more_than(&self, batches: usize) -> Result<bool> {
        let is_open = |state: &mut Filled| state.batches <= batches && state.is_confirmed.is_none();
        let mut state = lock(&self.state);
        match state.wait_budget {
            None => state = self.changed.wait_while(state, is_open).unwrap_or_else(PoisonError::into_inner),
            Some((since, before)) => {
                let (asked, wait) = (Instant::now(), self.changed.wait_timeout_while(state, LONGEST_WAIT, is_open));
                let timeout;
                (state, timeout) = wait.unwrap_or_else(PoisonError::into_inner);
                let waited = before + asked.elapsed();
                state.wait_budget = Some((since, waited));
                if timeout.timed_out() || waited > LONGEST_WAIT.max(since.elapsed().mul_f64(MOST_WAITING)) {
                    state.is_confirmed.get_or_insert(false);
                }
            }
        }
        if state.is_confirmed == Some(false) { Err(Error::too_early()) } else { Ok(state.batches > batches) }
    }
}
