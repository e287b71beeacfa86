//! Blocking work that waits on other tasks.

use std::sync::LazyLock;
use std::time::Duration;

use heddle_rows::{Error, Result};
use tokio::runtime::{Builder, Runtime};

/// Only its blocking pool is used. The main runtime's is capped, so producers that filled it would wait for ever for
/// their consumers.
static THREADS: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
    let mut builder = Builder::new_current_thread();
    builder.max_blocking_threads(1 << 24).thread_keep_alive(Duration::from_secs(2)).thread_name("heddle-rows").build()
});

/// Runs work on a thread that it has to itself. It must not use tokio's timers or sockets, which do not run there.
pub async fn on_thread<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let threads = THREADS.as_ref().map_err(|error| Error::new(format!("cannot start a thread: {error}")))?;
    threads.spawn_blocking(work).await.map_err(|_| Error::new("a worker thread ended unexpectedly"))?
}

/// For a database's work while it waits for Heddle itself: it keeps waking, so that its connection is not taken to have
/// gone silent.
pub async fn with_heartbeat<T>(wait: impl Future<Output = T>) -> T {
    let mut wait = std::pin::pin!(wait);
    loop {
        if let Ok(outcome) = tokio::time::timeout(Duration::from_millis(500), &mut wait).await {
            return outcome;
        }
    }
}
