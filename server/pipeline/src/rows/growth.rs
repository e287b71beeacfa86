//! Lets a spool be read while it is still being filled.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::error::{Error, Result};
use crate::thread::lock;

const PATIENCE: Duration = Duration::from_secs(2);
const MOST_WAITING: f64 = 0.75;

#[derive(Default)]
pub(crate) struct Growth {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    batches: usize,
    rows: u64,
    /// Whether what was read stands. The first to say so decides, at either end.
    is_confirmed: Option<bool>,
    /// Since when the reader's waiting is limited, and how long it has waited.
    impatience: Option<(Instant, Duration)>,
    /// The reader takes each column of text as text, so it does not matter how numbers and dates are written there.
    keeps_text: bool,
}

/// The filling end. Unless it is [confirmed](Self::confirm), dropping it tells the reader that it came too early.
#[derive(Default)]
pub(crate) struct Lead(pub(crate) Arc<Growth>);

impl Lead {
    pub(super) fn reach(&self, batches: usize, rows: u64) {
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

impl Drop for Lead {
    fn drop(&mut self) {
        self.0.decide(false);
    }
}

impl Growth {
    pub(super) fn rows(&self) -> u64 {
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
        lock(&self.state).impatience = Some((Instant::now(), Duration::ZERO));
    }

    pub fn keep_text(&self) {
        lock(&self.state).keeps_text = true;
    }

    /// Blocks until it is known whether there are more batches than these.
    pub(super) fn has_more_than(&self, batches: usize) -> Result<bool> {
        let is_open = |state: &mut State| state.batches <= batches && state.is_confirmed.is_none();
        let mut state = lock(&self.state);
        match state.impatience {
            None => state = self.changed.wait_while(state, is_open).unwrap_or_else(PoisonError::into_inner),
            Some((since, before)) => {
                let (asked, wait);
                asked = Instant::now();
                (state, wait) =
                    self.changed.wait_timeout_while(state, PATIENCE, is_open).unwrap_or_else(PoisonError::into_inner);
                let waited = before + asked.elapsed();
                state.impatience = Some((since, waited));
                if wait.timed_out() || waited > PATIENCE.max(since.elapsed().mul_f64(MOST_WAITING)) {
                    state.is_confirmed.get_or_insert(false);
                }
            }
        }
        if state.is_confirmed == Some(false) { Err(Error::too_early()) } else { Ok(state.batches > batches) }
    }
}
