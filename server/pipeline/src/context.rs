//! What every part of one piece of work shares: its host, its stop signal and its secrets.

use std::sync::{Arc, Mutex};

use heddle_model::Level;
use tokio_util::sync::CancellationToken;

use crate::error::{Error, Result};
use crate::host::{Host, Progress};
use crate::secrets::Secrets;
use crate::thread::lock;

#[derive(Clone)]
pub(crate) struct Context {
    pub stop: CancellationToken,
    shared: Arc<Shared>,
}

struct Shared {
    host: Option<Arc<dyn Host>>,
    secrets: Secrets,
    progress: Mutex<Progress>,
    warnings: Mutex<Vec<String>>,
}

const MAX_WARNINGS: usize = 50;

impl Context {
    pub fn new(host: Option<Arc<dyn Host>>, secrets: Secrets, stop: CancellationToken) -> Self {
        let shared = Shared { host, secrets, progress: Mutex::default(), warnings: Mutex::default() };
        Self { stop, shared: Arc::new(shared) }
    }

    /// A part of the work that can also be stopped by itself.
    pub fn child(&self) -> Self {
        Self { stop: self.stop.child_token(), shared: self.shared.clone() }
    }

    pub fn check_stop(&self) -> Result<()> {
        if self.stop.is_cancelled() { Err(Error::stopped()) } else { Ok(()) }
    }

    /// Drops the future when the work is stopped. Ending what it had started is up to the caller.
    pub async fn until_stopped<T>(&self, future: impl Future<Output = Result<T>>) -> Result<T> {
        self.stop.run_until_cancelled(future).await.unwrap_or_else(|| Err(Error::stopped()))
    }

    /// Waits for the source's Rate Limit.
    pub async fn request(&self, source: &str) -> Result<()> {
        if let Some(host) = &self.shared.host {
            self.stop.run_until_cancelled(host.request(source)).await;
        }
        self.check_stop()
    }

    pub fn count(&self, change: impl FnOnce(&mut Progress)) {
        let mut progress = lock(&self.shared.progress);
        change(&mut progress);
        if let Some(host) = &self.shared.host {
            host.progress(*progress);
        }
    }

    /// A destination cannot take this row. On `Ok` the row has been kept as failed and the load goes on without it;
    /// an error ends the load. Each row is to be rejected once at most. It may block, so call it from a thread.
    pub fn reject(&self, row: crate::rows::Row<'_>, column: Option<&str>, problem: &str) -> Result<()> {
        Err(row.error(column.unwrap_or_default(), problem))
    }

    pub fn info(&self, message: &str) {
        self.log(Level::Info, self.scrub(message));
    }

    pub fn warn(&self, message: &str) {
        let message = self.scrub(message);
        let mut warnings = lock(&self.shared.warnings);
        if warnings.len() < MAX_WARNINGS && !warnings.contains(&message) {
            warnings.push(message.clone());
            self.log(Level::Warning, message);
        }
    }

    fn log(&self, level: Level, message: String) {
        if let Some(host) = &self.shared.host {
            host.log(level, message);
        }
    }

    pub fn warnings(&self) -> Vec<String> {
        lock(&self.shared.warnings).clone()
    }

    pub fn scrub(&self, text: &str) -> String {
        self.shared.secrets.scrub(text)
    }

    /// Every error passes through here on its way out of the crate.
    pub fn scrubbed(&self, error: Error) -> Error {
        Error { message: self.scrub(&error.message), ..error }
    }
}
