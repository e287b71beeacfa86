//! Drives the engine: one task owns it, and everything else reaches it through a [`Runtime`].

mod committer;
mod driver;
mod events;
mod fleet;
mod health;
mod host;
mod live_state;
mod recovery;
mod remote;
mod resume;
mod retention;
mod tuning;
mod usage;
mod work;

use std::future::Future;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result};
use heddle_engine::{BackfillState, Declined, ElementId, NewRun, Outcome, Target, Ticket};
use heddle_model::{BackfillId, Decision, History, Level, RequestOutcome, RunId, Span, Stop, Time, Waiting};
use heddle_runner::{Host, Runner};
use tokio::sync::{Mutex, OwnedMutexGuard, mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;

pub use fleet::{Assigned, News, Orders};
pub use host::{row_counts, shortened};
pub use live_state::{LiveState, Tally};
pub use remote::RemoteWork;
pub use tuning::RowTuner;
pub use work::{attempt, within};

use self::committer::{Committer, Decided};
use self::work::SharedState;
use crate::catalog::Catalog;
use crate::store::{ObjectRows, Store};
use crate::vault::Vault;

/// How long a preview or a connection test waits for a thread, and then how long it may take.
const AD_HOC_WAIT: Duration = Duration::from_secs(10);
pub const AD_HOC_TIMEOUT: Duration = Duration::from_secs(60);

/// Who the runtime works for.
pub enum Role {
    /// Triggers fire by themselves, and the runs that a server left unfinished go on.
    Server,
    /// `heddle run`, which takes up its last unfinished run of `resume`, if there is one.
    Standalone { resume: Option<Target> },
    /// `heddle backfill`, which takes up this unfinished backfill.
    Backfill { resume: Option<BackfillId> },
}

/// Work outside a run.
pub enum AdHoc {
    /// With what it is shown as.
    Other(String),
    ConnectionTest,
}

/// Each sender waits for its reply, or belongs to work that holds a thread, so the inbox stays small.
enum Command {
    Configure {
        catalog: Arc<Catalog>,
        rows: ObjectRows,
        editing: OwnedMutexGuard<()>,
        done: oneshot::Sender<Result<(), InUse>>,
    },
    Run(Box<NewRun>, oneshot::Sender<Result<RunId, Declined>>),
    Backfill(Box<BackfillState>, oneshot::Sender<Result<BackfillId, Declined>>),
    CancelBackfill(BackfillId, String, oneshot::Sender<bool>),
    Stop {
        run: RunId,
        stop: Stop,
        why: String,
        done: oneshot::Sender<bool>,
    },
    AdHoc {
        sources: Vec<String>,
        purpose: AdHoc,
        granted: oneshot::Sender<Result<Permit, Option<Waiting>>>,
    },
    Request {
        source: String,
        element: Option<ElementId>,
        granted: oneshot::Sender<()>,
    },
    RowThread {
        element: ElementId,
        sources: Vec<String>,
        granted: oneshot::Sender<Permit>,
    },
    /// The row threads that a collector has kept from an earlier server.
    HeldThreads {
        element: ElementId,
        sources: Vec<String>,
        granted: Vec<oneshot::Sender<Permit>>,
    },
    /// Requests that have gone to a source without asking.
    Sent(String, u32),
    Checked(Ticket, Result<f64, String>),
    TimedOut(Ticket, Span),
    Pause {
        source: String,
        until: Time,
    },
    Learn {
        trigger: String,
        history: Arc<History>,
    },
    Tuned(ElementId, Decision),
    Reported(Ticket, RequestOutcome),
    Release(Ticket),
    Logged(ElementId, Level, String),
    Blamed(ElementId, String),
    Ended(ElementId, Outcome),
    Answered(Ticket, Result<bool, String>),
    Fleet(News),
    EventThread {
        /// Its ID.
        gateway: String,
        sources: Vec<String>,
        granted: oneshot::Sender<Permit>,
    },
    Gateways(std::collections::BTreeMap<String, heddle_model::GatewayStatus>, Option<heddle_engine::CpuLoad>),
    /// Start nothing more, and end once running work has.
    Drain,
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

#[derive(Debug, thiserror::Error)]
#[error("The store takes no writes, {0}; the server's log says why")]
pub struct StoreUnwell(&'static str);

/// Why an object cannot be renamed now.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct InUse(String);

/// The threads of a permit, which go back when this is dropped.
struct Permit {
    ticket: Ticket,
    inbox: Inbox,
    preempted: CancellationToken,
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.inbox.send(Command::Release(self.ticket));
    }
}

#[derive(Debug, thiserror::Error)]
#[error("No thread came free within {} s: {}", AD_HOC_WAIT.as_secs(), .0)]
pub struct NoThread(String);

#[derive(Clone)]
pub struct Runtime {
    shared: SharedState,
    editing: Arc<Mutex<()>>,
    /// Set once every trigger's history has been read since the start.
    has_learnt: Arc<AtomicBool>,
    pub live_state: watch::Receiver<LiveState>,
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
        let stored = catalog.config.clone();
        let (catalog, rows) = match first_edit {
            None => (catalog, None),
            Some((edited, rows)) if rows.renames().is_empty() => (edited, Some(rows)),
            Some((edited, rows)) => {
                recovery::rename_first(&role, catalog, &rows, &store).await?;
                (edited, None)
            }
        };
        let (mut engine, live_state, log_places) = recovery::recover(&role, Arc::new(catalog), &store).await?;
        engine.outdate_instances(&stored);
        let ((inbox, commands), (batches, decided)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let (live_state, committed) = (watch::Sender::new(live_state), watch::Sender::new(0));
        let mut shared = SharedState {
            inbox: Inbox(inbox),
            live_state: live_state.subscribe(),
            committed: committed.subscribe(),
            store: store.clone(),
            runner: runner.clone(),
            pauses: Arc::new(host::pauses_of(&engine).into()),
            interrupt: CancellationToken::new(),
            draining: CancellationToken::new(),
            gateways: Default::default(),
        };
        let standalone = !matches!(role, Role::Server);
        let ((ended, to_learn), (usage, to_sample)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        tokio::spawn(Committer { store, live_state, standalone, log_places, committed, ended, usage }.run(decided));
        let first = Decided { objects: Vec::from_iter(rows), ..Decided::default() };
        let driver = tokio::spawn(driver::Driver::new(engine, first, shared.clone(), batches).drive(commands));
        shared.committed.wait_for(|committed| *committed > 0).await?;
        let (editing, has_learnt) = Default::default();
        let runtime = Self { live_state: shared.live_state.clone(), shared, editing, has_learnt, runner };
        if !standalone {
            tokio::spawn(runtime.clone().keep_learning(to_learn));
            tokio::spawn(runtime.clone().keep_forgetting());
            tokio::spawn(usage::keep_sampling(runtime.shared.store.clone(), to_sample));
        }
        Ok((runtime, driver))
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        self.live_state.borrow().catalog.clone()
    }

    /// Stores and applies what `edit` makes of the latest catalog. Edits take turns, so that none is lost.
    pub async fn edit<T, E: From<anyhow::Error>>(
        &self,
        vault: &Vault,
        user: &str,
        edit: impl FnOnce(&Catalog) -> Result<(Catalog, T), E>,
    ) -> Result<(Arc<Catalog>, T), E> {
        let editing = self.unless_unwell(async { Ok(self.editing.clone().lock_owned().await) }).await?;
        let old = self.catalog();
        let (catalog, result) = tokio::task::block_in_place(|| edit(&old))?;
        let (rows, catalog) = (ObjectRows::between(&old, &catalog, vault, user)?, Arc::new(catalog));
        let done = self.order(|done| Command::Configure { catalog: catalog.clone(), rows, editing, done }).await?;
        done.map_err(anyhow::Error::from)?;
        Ok((catalog, result))
    }

    /// Gives an order that is answered once it is stored.
    async fn order<T>(&self, command: impl FnOnce(oneshot::Sender<T>) -> Command) -> Result<T> {
        self.unless_unwell(self.shared.inbox.ask(command)).await
    }

    /// Fails, where it would otherwise wait for as long as the store takes no writes.
    async fn unless_unwell<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        anyhow::ensure!(self.live_state.borrow().store_error.is_none(), StoreUnwell("so nothing was done"));
        self.while_well(work).await
    }

    /// The same, but the work is begun in any case: an order to stop is followed even if it cannot be stored.
    pub async fn while_well<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut live_state = self.live_state.clone();
        tokio::select! {
            biased;
            done = work => done,
            true = async { live_state.wait_for(|live_state| live_state.store_error.is_some()).await.is_ok() } => {
                Err(StoreUnwell("and this may still take effect when it does again").into())
            }
        }
    }

    /// Returns once the run is stored.
    pub async fn request_run(&self, new: NewRun) -> Result<Result<RunId, Declined>> {
        if let Target::Trigger(trigger) = &new.target
            && !self.has_learnt.load(Relaxed)
        {
            self.unless_unwell(self.learn(trigger.clone())).await?;
        }
        self.order(|reply| Command::Run(new.into(), reply)).await
    }

    /// Returns once the order is stored, with whether the run was under way.
    pub async fn stop_run(&self, run: RunId, stop: Stop, why: String) -> Result<bool> {
        self.while_well(self.shared.inbox.ask(|done| Command::Stop { run, stop, why, done })).await
    }

    /// Starts a backfill or goes on with one, and returns once that is stored.
    pub async fn request_backfill(&self, state: BackfillState) -> Result<Result<BackfillId, Declined>> {
        self.order(|reply| Command::Backfill(state.into(), reply)).await
    }

    /// Returns once the order is stored, with whether the backfill was under way.
    pub async fn cancel_backfill(&self, id: BackfillId, why: String) -> Result<bool> {
        self.while_well(self.shared.inbox.ask(|done| Command::CancelBackfill(id, why, done))).await
    }

    /// Takes one thread of each source, and one request to the first, until the returned value is dropped.
    pub async fn threads_of(&self, sources: Vec<String>, purpose: AdHoc) -> Result<impl Send + use<>> {
        let asked = self.shared.inbox.ask(|granted| Command::AdHoc { sources, purpose, granted });
        Ok(asked.await?.map_err(|waiting| NoThread(waiting.map(|waiting| waiting.message).unwrap_or_default()))?)
    }

    /// Does work outside a run on one thread of each source. If the caller goes away the work is told to stop, and
    /// the thread comes back when it has.
    pub async fn run_ad_hoc<F>(
        &self,
        sources: Vec<String>,
        purpose: AdHoc,
        work: impl FnOnce(Arc<dyn Host>, CancellationToken) -> F,
    ) -> Result<F::Output>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let origin = self.catalog().config.resolve(sources.first().map_or("", String::as_str)).to_owned();
        let thread = self.threads_of(sources, purpose).await?;
        let stop = self.shared.interrupt.child_token();
        let host = host::WorkHost::new(None, origin, self.shared.clone(), stop.clone());
        let _stop_when_dropped = stop.clone().drop_guard();
        let work = work::within(AD_HOC_TIMEOUT, stop.clone(), work(Arc::new(host), stop));
        let finish = async move {
            let result = work.await;
            drop(thread);
            result
        };
        tokio::spawn(finish).await?.with_context(|| TooSlow)
    }

    pub fn tell(&self, news: News) {
        self.shared.inbox.send(Command::Fleet(news));
    }

    /// Tells, and waits for the answer.
    pub async fn ask<T>(&self, news: impl FnOnce(oneshot::Sender<T>) -> News) -> Result<T> {
        self.shared.inbox.ask(|answer| Command::Fleet(news(answer))).await
    }

    pub fn drain(&self) {
        self.shared.inbox.send(Command::Drain);
    }

    pub fn is_draining(&self) -> bool {
        self.shared.draining.is_cancelled()
    }

    /// Stops running work, so that it runs again at the next start.
    pub fn interrupt(&self) {
        self.shared.interrupt.cancel();
    }
}

#[derive(Debug, thiserror::Error)]
#[error("The source gave no answer within {} s", AD_HOC_TIMEOUT.as_secs())]
pub struct TooSlow;
