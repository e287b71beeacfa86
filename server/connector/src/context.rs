//! What every part of one piece of work shares: its supervisor, its stop signal and its secrets.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use futures_util::future::BoxFuture;
use heddle_model::{FileLayout, Level, ReplyOutline, RequestOutcome};
use heddle_rows::{Error, Fault, OpenSpool, ResolvedColumn, Result, Row, lock};
use tokio_util::sync::CancellationToken;

use crate::secrets::Secrets;
use crate::stall::Stall;
use crate::supervisor::{Progress, Supervisor, Unsupervised};

#[derive(Clone)]
pub struct Context {
    pub stop: CancellationToken,
    shared: Arc<Shared>,
    role: Role,
    origin: Arc<OnceLock<Vec<ResolvedColumn>>>,
    /// A source that is down is waited for, however long it takes.
    pub retries_forever: bool,
    /// The spools that the work's rows come through, if they are still being filled.
    early: Vec<Arc<OpenSpool>>,
}

/// What becomes of the rows that are counted and rejected here.
#[derive(Clone)]
enum Role {
    /// Nothing is kept, as in a preview.
    Plain,
    /// They are the run's own.
    Run(Arc<dyn FailedRows>),
    /// A step works for one row, which counts elsewhere. This is why its load rejected that row.
    Step(Arc<Mutex<Option<Fault>>>),
}

struct Shared {
    supervisor: Arc<dyn Supervisor>,
    secrets: Arc<Secrets>,
    progress: Mutex<Progress>,
    warnings: Mutex<Vec<String>>,
    layout: OnceLock<FileLayout>,
    reply: OnceLock<ReplyOutline>,
}

const MAX_WARNINGS: usize = 50;

/// Keeps the rows of a run that fail. Its methods may block.
pub trait FailedRows: Send + Sync {
    /// Keeps a row, and fails if the pipeline halts on that.
    fn reject(self: Arc<Self>, row: Row<'_>, fault: &Fault, context: &Context) -> Result<()>;
    /// For a row that an origin cannot read, whose values have these names. Returns whether the origin is to go on.
    fn note_unreadable(&self, row: Row<'_>, names: &[&str], fault: &Fault, context: &Context) -> Result<bool>;
    fn forget_unreadable(&self);
    /// Tells it the counts that a load is about to commit.
    fn note_counts(&self, _: Progress) {}
    /// Makes the kept rows durable.
    fn save(&self) -> BoxFuture<'_, Result<()>>;
    fn save_blocking(self: Arc<Self>) -> Result<()>;
}

impl Context {
    pub fn new(supervisor: Arc<dyn Supervisor>, secrets: impl Into<Arc<Secrets>>, stop: CancellationToken) -> Self {
        let (progress, warnings, layout, reply) = Default::default();
        let shared = Arc::new(Shared { supervisor, secrets: secrets.into(), progress, warnings, layout, reply });
        Self { stop, shared, role: Role::Plain, origin: Arc::default(), retries_forever: false, early: Vec::new() }
    }

    pub fn unsupervised(secrets: Secrets, stop: CancellationToken) -> Self {
        Self::new(Arc::new(Unsupervised), secrets, stop)
    }

    /// For other rows of the same work, which are counted from zero.
    pub fn for_next_rows(&self) -> Self {
        Self::new(self.shared.supervisor.clone(), self.shared.secrets.clone(), self.stop.clone())
    }

    /// A part of the work that can also be stopped by itself.
    pub fn child(&self) -> Self {
        Self { stop: self.stop.child_token(), ..self.clone() }
    }

    /// For a run whose failed rows are kept.
    pub fn keeping(&self, failed: Arc<dyn FailedRows>) -> Self {
        Self { role: Role::Run(failed), ..self.clone() }
    }

    /// For work that may have to be done again, and so may keep no row as failed before that is known.
    pub fn ahead_of(&self, open_spool: Arc<OpenSpool>) -> Self {
        Self { early: [&self.early[..], &[open_spool]].concat(), ..self.clone() }
    }

    /// To be called before what cannot be undone.
    pub fn check_confirmed(&self) -> Result<()> {
        // The last is confirmed only after those that feed it.
        self.early.last().map_or(Ok(()), |open_spool| open_spool.check_confirmed())
    }

    /// The destination takes each column of text as text.
    pub fn keep_text(&self) {
        self.early.iter().for_each(|open_spool| open_spool.keep_text());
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
        self.stop.run_until_cancelled(self.shared.supervisor.request(source)).await;
        self.check_stop()
    }

    /// Holds back all requests to a source.
    pub fn pause(&self, source: &str, length: Duration) {
        self.shared.supervisor.pause(source, length);
        self.warn(&format!(
            "{source} asked for a pause with 429, 503 or 403; a Rate Limit below its own would spare it that"
        ));
    }

    /// The same for a quota that the source has announced as used up, which is no fault.
    pub fn wait_for_quota(&self, source: &str, length: Duration) {
        self.shared.supervisor.pause(source, length);
    }

    pub fn request_failed(&self, outcome: RequestOutcome) {
        self.shared.supervisor.request_failed(outcome);
    }

    /// The origin's columns, by which a row that fails is kept. They are set once it has been read.
    pub fn origin(&self) -> &OnceLock<Vec<ResolvedColumn>> {
        &self.origin
    }

    /// For the rows so far of an origin whose columns may yet change.
    pub fn with_own_origin(&self) -> Self {
        Self { origin: Arc::default(), ..self.clone() }
    }

    /// The first that a preview has got from an API.
    pub fn reply(&self) -> &OnceLock<ReplyOutline> {
        &self.shared.reply
    }

    /// Of the first file that has been read.
    pub fn layout(&self) -> &OnceLock<FileLayout> {
        &self.shared.layout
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
        self.shared.supervisor.progress(*progress);
    }

    /// A destination cannot take this row. On `Ok` the row has been kept as failed and the load goes on without it;
    /// an error ends the load. Each row is to be rejected once at most. It may block, so call it from a thread.
    pub fn reject(&self, row: Row<'_>, column: Option<&str>, problem: &str) -> Result<()> {
        self.reject_for(row, &Fault::new(column, problem))
    }

    pub fn reject_for(&self, row: Row<'_>, fault: &Fault) -> Result<()> {
        self.check_confirmed()?;
        match &self.role {
            Role::Run(failed) => return failed.clone().reject(row, fault, self),
            Role::Step(rejection) => *lock(rejection) = Some(fault.clone()),
            Role::Plain => {}
        }
        Err(fault.at(row))
    }

    /// The same for a row that an origin cannot read, whose values have these names. Its error says where it is.
    pub fn reject_unreadable(&self, row: Row<'_>, names: &[&str], fault: &Fault) -> Result<()> {
        match &self.role {
            Role::Run(failed) if failed.note_unreadable(row, names, fault, self)? => Ok(()),
            _ => Err(fault.error.clone()),
        }
    }

    /// The origin is about to be read again.
    pub fn forget_unreadable(&self) {
        if let Role::Run(failed) = &self.role {
            failed.forget_unreadable();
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
        let Role::Run(failed) = &self.role else { return Ok(()) };
        failed.note_counts(self.progress());
        failed.save().await
    }

    pub fn save_rejected_blocking(&self) -> Result<()> {
        let Role::Run(failed) = &self.role else { return Ok(()) };
        failed.note_counts(self.progress());
        failed.clone().save_blocking()
    }

    pub fn info(&self, message: &str) {
        if !matches!(self.role, Role::Step(_)) {
            self.shared.supervisor.log(Level::Info, self.scrub(message));
        }
    }

    pub fn warn(&self, message: &str) {
        let message = self.scrub(message);
        let mut warnings = lock(&self.shared.warnings);
        if warnings.len() < MAX_WARNINGS && !warnings.contains(&message) {
            warnings.push(message.clone());
            self.shared.supervisor.log(Level::Warning, message);
        }
    }

    /// A warning that is given each time, since it tells of a state that comes and goes.
    pub fn alert(&self, message: &str) {
        self.shared.supervisor.log(Level::Warning, self.scrub(message));
    }

    /// An alert that also shows in the work's status, until the returned value is dropped.
    #[must_use]
    pub fn stall(&self, message: &str) -> Stall {
        self.alert(message);
        self.shared.supervisor.stalls().cloned().unwrap_or_default().raise(&self.scrub(message))
    }

    /// Waits before the next attempt at a source that is down.
    pub async fn back_off(&self, length: Duration) {
        self.shared.supervisor.back_off(length).await;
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

    /// Every error passes through here on its way out of the runner.
    pub fn scrubbed(&self, error: Error) -> Error {
        Error { message: self.scrub(&error.message), ..error }
    }
}
