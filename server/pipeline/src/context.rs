//! What every part of one piece of work shares: its host, its stop signal and its secrets.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use heddle_model::{Fared, Level};
use tokio_util::sync::CancellationToken;

use crate::collect::Settled;
use crate::error::{Error, Result};
use crate::flow::Journal;
use crate::host::{Host, Progress};
use crate::rows::{Fault, Growth, Row};
use crate::secrets::Secrets;
use crate::thread::lock;
use crate::trouble::Trouble;

#[derive(Clone)]
pub(crate) struct Context {
    pub stop: CancellationToken,
    shared: Arc<Shared>,
    role: Role,
    /// A source that is down is waited for, however long it takes.
    pub is_patient: bool,
    /// The spools that the work's rows come through, if they are still being filled.
    early: Vec<Arc<Growth>>,
}

/// What becomes of the rows that are counted and rejected here.
#[derive(Clone)]
enum Role {
    /// Nothing is kept, as in a preview.
    Plain,
    /// They are the run's own.
    Run(Arc<Journal>),
    /// A step works for one row, which counts elsewhere. This is why its load rejected that row.
    Step(Arc<Mutex<Option<Fault>>>),
}

struct Shared {
    host: Option<Arc<dyn Host>>,
    secrets: Secrets,
    progress: Mutex<Progress>,
    warnings: Mutex<Vec<String>>,
    origin: OnceLock<Vec<Settled>>,
}

const MAX_WARNINGS: usize = 50;

impl Context {
    pub fn new(host: Option<Arc<dyn Host>>, secrets: Secrets, stop: CancellationToken) -> Self {
        let (progress, warnings, origin) = Default::default();
        let shared = Arc::new(Shared { host, secrets, progress, warnings, origin });
        Self { stop, shared, role: Role::Plain, is_patient: false, early: Vec::new() }
    }

    pub fn patient(self) -> Self {
        Self { is_patient: true, ..self }
    }

    /// A part of the work that can also be stopped by itself.
    pub fn child(&self) -> Self {
        Self { stop: self.stop.child_token(), ..self.clone() }
    }

    /// For a run whose failed rows go to this journal.
    pub fn keeping(&self, journal: Arc<Journal>) -> Self {
        Self { role: Role::Run(journal), ..self.clone() }
    }

    /// For work that may have to be done again, and so may keep no row as failed before that is known.
    pub fn ahead_of(&self, growth: Arc<Growth>) -> Self {
        Self { early: [&self.early[..], &[growth]].concat(), ..self.clone() }
    }

    /// To be called before what cannot be undone.
    pub fn check_confirmed(&self) -> Result<()> {
        // The last is confirmed only after those that feed it.
        self.early.last().map_or(Ok(()), |growth| growth.check_confirmed())
    }

    /// The destination takes each column of text as text.
    pub fn keep_text(&self) {
        self.early.iter().for_each(|growth| growth.keep_text());
    }

    /// For a request that a step makes for one row.
    pub fn aside(&self) -> Self {
        Self { role: Role::Step(Arc::default()), ..self.clone() }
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

    /// Holds back all requests to a source.
    pub fn pause(&self, source: &str, length: Duration) {
        if let Some(host) = &self.shared.host {
            host.pause(source, length);
        }
        self.warn(&format!(
            "{source} asked for a pause with 429, 503 or 403; a Rate Limit below its own would spare it that"
        ));
    }

    pub fn setback(&self, fared: Fared) {
        self.shared.host.iter().for_each(|host| host.setback(fared));
    }

    /// Hands rows for the warehouse to the collector.
    pub async fn forward(&self, parcel: std::fs::File) -> Result<()> {
        let host = self.shared.host.as_ref().ok_or_else(|| Error::new("nothing here takes rows for the server"))?;
        let failed = |problem| Error::new(format!("cannot pass rows on to the server: {problem}"));
        self.until_stopped(async { host.forward(parcel).await.map_err(failed) }).await
    }

    /// The origin's columns, by which a row that fails is kept. They are set once it has been read.
    pub fn origin(&self) -> &OnceLock<Vec<Settled>> {
        &self.shared.origin
    }

    pub fn progress(&self) -> Progress {
        *lock(&self.shared.progress)
    }

    pub fn count(&self, change: impl FnOnce(&mut Progress)) {
        if matches!(self.role, Role::Step(_)) {
            return;
        }
        let mut progress = lock(&self.shared.progress);
        change(&mut progress);
        // Without steps, a row is done only when the load has it.
        progress.rows_done =
            progress.rows_done.max(progress.rows_written + progress.rows_failed + progress.rows_filtered);
        if let Some(host) = &self.shared.host {
            host.progress(*progress);
        }
    }

    /// A destination cannot take this row. On `Ok` the row has been kept as failed and the load goes on without it;
    /// an error ends the load. Each row is to be rejected once at most. It may block, so call it from a thread.
    pub fn reject(&self, row: Row<'_>, column: Option<&str>, problem: &str) -> Result<()> {
        self.reject_for(row, &Fault::new(column, problem))
    }

    pub fn reject_for(&self, row: Row<'_>, fault: &Fault) -> Result<()> {
        self.check_confirmed()?;
        match &self.role {
            Role::Run(journal) => return journal.reject(row, fault, self),
            Role::Step(rejection) => *lock(rejection) = Some(fault.clone()),
            Role::Plain => {}
        }
        Err(fault.at(row))
    }

    /// The same for a row that an origin cannot read, whose values have these names. Its error says where it is.
    pub fn reject_unreadable(&self, row: Row<'_>, names: &[&str], fault: &Fault) -> Result<()> {
        match &self.role {
            Role::Run(journal) if journal.note_unreadable(row, names, fault, self)? => Ok(()),
            _ => Err(fault.error.clone()),
        }
    }

    /// The origin is about to be read again.
    pub fn forget_unreadable(&self) {
        if let Role::Run(journal) = &self.role {
            journal.forget_aside();
        }
    }

    /// Why a step's load rejected its row, if it did.
    pub fn rejection(&self) -> Option<Fault> {
        match &self.role {
            Role::Step(rejection) => lock(rejection).take(),
            Role::Plain | Role::Run(_) => None,
        }
    }

    /// Makes the rejected rows durable. A load awaits this before it commits, or a crash could lose them.
    pub async fn save_rejected(&self) -> Result<()> {
        if let Role::Run(journal) = &self.role { journal.save().await } else { Ok(()) }
    }

    pub fn save_rejected_blocking(&self) -> Result<()> {
        if let Role::Run(journal) = &self.role { journal.save_blocking() } else { Ok(()) }
    }

    pub fn info(&self, message: &str) {
        if !matches!(self.role, Role::Step(_)) {
            self.log(Level::Info, self.scrub(message));
        }
    }

    pub fn warn(&self, message: &str) {
        let message = self.scrub(message);
        let mut warnings = lock(&self.shared.warnings);
        if warnings.len() < MAX_WARNINGS && !warnings.contains(&message) {
            warnings.push(message.clone());
            self.log(Level::Warning, message);
        }
    }

    /// A warning that is given each time, since it tells of a state that comes and goes.
    pub fn alert(&self, message: &str) {
        self.log(Level::Warning, self.scrub(message));
    }

    /// An alert that also shows in the work's status, until the returned value is dropped.
    #[must_use]
    pub fn trouble(&self, message: &str) -> Trouble {
        self.alert(message);
        let troubles = self.shared.host.as_ref().and_then(|host| host.troubles());
        troubles.cloned().unwrap_or_default().raise(&self.scrub(message))
    }

    /// Waits before the next attempt at a source that is down.
    pub async fn back_off(&self, length: Duration) {
        match &self.shared.host {
            Some(host) => host.back_off(length).await,
            None => tokio::time::sleep(length).await,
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

    /// Adds a secret that was obtained on the way.
    pub fn hide(&self, token: &str) {
        self.shared.secrets.add_token(token);
    }

    pub fn scrub(&self, text: &str) -> String {
        self.shared.secrets.scrub(text)
    }

    /// Every error passes through here on its way out of the crate.
    pub fn scrubbed(&self, error: Error) -> Error {
        Error { message: self.scrub(&error.message), ..error }
    }
}
