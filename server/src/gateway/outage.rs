//! The turns that wait for a source which is down. Only the oldest tries it, and no new one begins, so that events
//! go on in their order once it is back.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::sync::watch;

/// Each turn is known by its first event.
#[derive(Default)]
pub(super) struct Outage(watch::Sender<BTreeSet<u64>>);

impl Outage {
    pub fn is_on(&self) -> bool {
        !self.0.borrow().is_empty()
    }

    /// Returns whether it is the only one that waits, and has not done so before.
    pub fn join(&self, turn: u64) -> bool {
        self.0.send_if_modified(|turns| turns.insert(turn)) && self.0.borrow().len() == 1
    }

    /// Returns whether it was the last.
    pub fn leave(&self, turn: u64) -> bool {
        self.0.send_if_modified(|turns| turns.remove(&turn)) && !self.is_on()
    }

    /// Waits until a turn may try again: after a pause if it is the oldest, and else as soon as it has become that.
    pub async fn wait(&self, turn: u64, pause: Duration) {
        let is_oldest = |turns: &BTreeSet<u64>| turns.first() == Some(&turn);
        if is_oldest(&self.0.borrow()) {
            tokio::time::sleep(pause).await;
        }
        _ = self.0.subscribe().wait_for(is_oldest).await;
    }
}
