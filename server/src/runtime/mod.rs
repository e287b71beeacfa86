//! Drives the engine: one task owns it, and everything else reaches it through a [`Runtime`].

mod board;
mod driver;
mod recovery;
mod work;

use std::future::Future;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use heddle_engine::{Declined, ElementId, NewRun, Outcome, Target, Ticket};
use heddle_model::{Level, RunId, Stop, Waiting};
use heddle_pipeline::{Host, Runner};
use tokio::sync::{Mutex, OwnedMutexGuard, mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;

pub use board::Board;

use crate::catalog::Catalog;
use crate::store::{ObjectRows, Store};
use crate::vault::Vault;

/// How long a preview or a connection test waits for a thread, and then how long it may take.
const ERRAND_PATIENCE: Duration = Duration::from_secs(10);
const ERRAND_TIMEOUT: Duration = Duration::from_secs(60);

/// Who the runtime works for.
pub enum Role {
    /// Triggers fire by themselves, and the runs that a server left unfinished go on.
    Server,
    /// `heddle run`, which takes up its last unfinished run of `resume`, if there is one.
    Standalone { resume: Option<Target> },
}

/// Each sender waits for its reply, or belongs to work that holds a thread, so the inbox stays small.
enum Command {
    Configure {
        catalog: Arc<Catalog>,
        rows: ObjectRows,
        editing: OwnedMutexGuard<()>,
        done: oneshot::Sender<()>,
    },
    Run(NewRun, oneshot::Sender<Result<RunId, Declined>>),
    Stop {
        run: RunId,
        stop: Stop,
        why: String,
        done: oneshot::Sender<bool>,
    },
    Errand {
        source: String,
        label: String,
        granted: oneshot::Sender<Result<Permit, Option<Waiting>>>,
    },
    Request {
        source: String,
        granted: oneshot::Sender<()>,
    },
    Release(Ticket),
    Logged(ElementId, Level, String),
    Ended(ElementId, Outcome),
    Answered(Ticket, Result<bool, String>),
    /// Start nothing more, and end once running work has.
    Drain,
    /// Stop running work, so that it runs again at the next start.
    Interrupt,
}

#[derive(Clone)]
struct Inbox(mpsc::UnboundedSender<Command>);

impl Inbox {
    /// After the runtime has ended nobody listens, and nothing is owed.
    fn send(&self, command: Command) {
        _ = self.0.send(command);
    }

    async fn ask<T>(&self, command: impl FnOnce(oneshot::Sender<T>) -> Command) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        self.send(command(reply));
        answer.await.context(ShuttingDown)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("The server is shutting down")]
pub struct ShuttingDown;

/// An errand's thread, which goes back when this is dropped.
struct Permit(Ticket, Inbox);

impl Drop for Permit {
    fn drop(&mut self) {
        self.1.send(Command::Release(self.0));
    }
}

#[derive(Debug, thiserror::Error)]
#[error("No thread came free within {} s: {}", ERRAND_PATIENCE.as_secs(), .0)]
pub struct NoThread(String);

#[derive(Clone)]
pub struct Runtime {
    inbox: Inbox,
    editing: Arc<Mutex<()>>,
    pub board: watch::Receiver<Board>,
    pub runner: Runner,
}

impl Runtime {
    /// Recovers what the store holds, and starts the task that owns the engine. `catalog` is as stored; `first_edit`
    /// follows it before anything starts.
    pub async fn start(
        role: Role,
        catalog: Catalog,
        first_edit: Option<(Catalog, ObjectRows)>,
        store: Store,
        runner: Runner,
    ) -> Result<(Self, tokio::task::JoinHandle<()>)> {
        let (catalog, rows) = first_edit.map_or((catalog, None), |(edited, rows)| (edited, Some(rows)));
        let (sender, commands) = mpsc::unbounded_channel();
        let inbox = Inbox(sender);
        let recovered = recovery::recover(&role, Arc::new(catalog), rows, &store).await?;
        let (mut driver, board) = driver::Driver::new(recovered, &role, store, runner.clone(), inbox.clone());
        driver.turn(Vec::new()).await;
        Ok((Self { inbox, editing: Arc::default(), board, runner }, tokio::spawn(driver.drive(commands))))
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        self.board.borrow().catalog.clone()
    }

    /// Stores and applies what `edit` makes of the latest catalog. Edits take turns, so that none is lost.
    pub async fn edit<T, E: From<anyhow::Error>>(
        &self,
        vault: &Vault,
        edit: impl FnOnce(&Catalog) -> Result<(Catalog, T), E>,
    ) -> Result<(Arc<Catalog>, T), E> {
        let editing = self.editing.clone().lock_owned().await;
        let old = self.catalog();
        let (catalog, result) = tokio::task::block_in_place(|| edit(&old))?;
        let (rows, catalog) = (ObjectRows::between(&old, &catalog, vault)?, Arc::new(catalog));
        self.inbox.ask(|done| Command::Configure { catalog: catalog.clone(), rows, editing, done }).await?;
        Ok((catalog, result))
    }

    /// Returns once the run is stored.
    pub async fn request_run(&self, new: NewRun) -> Result<Result<RunId, Declined>> {
        self.inbox.ask(|reply| Command::Run(new, reply)).await
    }

    /// Returns once the order is stored, with whether the run was under way.
    pub async fn stop_run(&self, run: RunId, stop: Stop, why: String) -> Result<bool> {
        self.inbox.ask(|done| Command::Stop { run, stop, why, done }).await
    }

    /// Takes one thread of a source, until the returned value is dropped.
    pub async fn thread_of(&self, source: &str, label: String) -> Result<impl Send + use<>> {
        let asked = self.inbox.ask(|granted| Command::Errand { source: source.to_owned(), label, granted });
        Ok(asked.await?.map_err(|waiting| NoThread(waiting.map(|waiting| waiting.message).unwrap_or_default()))?)
    }

    /// Does work outside a run on one thread of a source. If the caller goes away the work is told to stop, and
    /// the thread comes back when it has.
    pub async fn errand<F>(
        &self,
        source: &str,
        label: String,
        work: impl FnOnce(Arc<dyn Host>, CancellationToken) -> F,
    ) -> Result<F::Output>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let thread = self.thread_of(source, label).await?;
        let stop = CancellationToken::new();
        let _stop_when_dropped = stop.clone().drop_guard();
        let origin = self.catalog().config.resolve(source).to_owned();
        let host = work::WorkHost::new(None, origin, self.inbox.clone(), self.board.clone(), stop.clone());
        let work = work::within(ERRAND_TIMEOUT, stop.clone(), work(Arc::new(host), stop));
        let finish = async move {
            let result = work.await;
            drop(thread);
            result
        };
        tokio::spawn(finish).await?.with_context(|| TooSlow)
    }

    pub fn drain(&self) {
        self.inbox.send(Command::Drain);
    }

    pub fn interrupt(&self) {
        self.inbox.send(Command::Interrupt);
    }
}

#[derive(Debug, thiserror::Error)]
#[error("The source gave no answer within {} s", ERRAND_TIMEOUT.as_secs())]
pub struct TooSlow;
