//! The tasks that wait for a source which is down. Only the oldest tries it, and no new one begins, so that events
//! go on in their order once it is back.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::sync::watch;

/// The waiting tasks, each known by the ID of its first event.
#[derive(Default)]
pub(super) struct Outage(watch::Sender<BTreeSet<u64>>);

impl Outage {
    pub fn is_on(&self) -> bool {
        !self.0.borrow().is_empty()
    }

    /// Adds a waiting task. Returns whether that begins the outage.
    pub fn join(&self, task: u64) -> bool {
        self.0.send_if_modified(|tasks| tasks.insert(task)) && self.0.borrow().len() == 1
    }

    /// Removes a waiting task. Returns whether that ends the outage.
    pub fn leave(&self, task: u64) -> bool {
        self.0.send_if_modified(|tasks| tasks.remove(&task)) && !self.is_on()
    }

    /// Waits until a task may retry: the oldest after `pause`, any other as soon as it has become the oldest.
    pub async fn wait(&self, task: u64, pause: Duration) {
        let is_oldest = |tasks: &BTreeSet<u64>| tasks.first() == Some(&task);
        if is_oldest(&self.0.borrow()) {
            tokio::time::sleep(pause).await;
        }
        _ = self.0.subscribe().wait_for(is_oldest).await;
    }
}
