//! Blocking work that waits on other tasks.

use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio::sync::oneshot;

use crate::error::{Error, Result};

/// Runs work on a thread of its own. Tokio's blocking pool is capped, so producers that filled it would wait for ever
/// for their consumers.
pub(crate) async fn on_thread<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let (reply, result) = oneshot::channel();
    std::thread::Builder::new().name("heddle-rows".to_owned()).spawn(move || drop(reply.send(work())))?;
    result.await.map_err(|_| Error::new("a worker thread ended unexpectedly"))?
}

/// Locks data that is valid at every step, so that a panic elsewhere does not matter to it.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
