//! The task that owns the engine. It empties its inbox, lets the engine decide, and commits the batch.
//! It never waits for a client or a data source.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use heddle_engine::{Action, Changes, ElementId, Engine, Outcome, Ticket};
use heddle_model::{Level, Time, Waiting};
use heddle_pipeline::{Job, Runner};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::recovery::Recovered;
use super::work::{WorkHost, shortened, within};
use super::{Board, Command, ERRAND_PATIENCE, ERRAND_TIMEOUT, Inbox, Permit, Role, TooSlow};
use crate::catalog::Catalog;
use crate::now;
use crate::store::{Batch, LogPlaces, ObjectRows, Store};

const MAX_BATCH: usize = 1_000;
/// How often the row counts of running work are read.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);
/// Timers follow the monotonic clock and schedules the wall clock, which may jump.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
const COMMIT_RETRY: Duration = Duration::from_secs(1);

enum Waiter {
    Errand { granted: oneshot::Sender<Result<Permit, Option<Waiting>>>, until: Instant },
    Request(oneshot::Sender<()>),
}

pub(super) struct Driver {
    engine: Engine,
    store: Store,
    runner: Runner,
    inbox: Inbox,
    board: watch::Sender<Board>,
    standalone: bool,
    log_places: LogPlaces,
    work: BTreeMap<ElementId, Arc<WorkHost>>,
    waiters: BTreeMap<Ticket, Waiter>,
    draining: bool,
    /// Stops all work, in order to shut down.
    interrupt: CancellationToken,
    /// Stops the `when` queries, whose answers no longer matter.
    stop_asking: CancellationToken,
    uncommitted: Uncommitted,
}

#[derive(Default)]
struct Uncommitted {
    objects: Vec<ObjectRows>,
    catalog: Option<Arc<Catalog>>,
    /// Acknowledged means durable, so these wait for the commit.
    replies: Vec<Box<dyn FnOnce() + Send + Sync>>,
}

impl Driver {
    pub fn new(
        recovered: Recovered,
        role: &Role,
        store: Store,
        runner: Runner,
        inbox: Inbox,
    ) -> (Self, watch::Receiver<Board>) {
        let (board, watching) = watch::channel(recovered.board);
        let driver = Self {
            engine: recovered.engine,
            store,
            runner,
            inbox,
            board,
            standalone: !matches!(role, Role::Server),
            log_places: recovered.log_places,
            work: BTreeMap::new(),
            waiters: BTreeMap::new(),
            draining: false,
            interrupt: CancellationToken::new(),
            stop_asking: CancellationToken::new(),
            uncommitted: Uncommitted { objects: Vec::from_iter(recovered.rows), ..Uncommitted::default() },
        };
        (driver, watching)
    }

    pub async fn drive(mut self, mut inbox: mpsc::UnboundedReceiver<Command>) {
        while !(self.draining && self.work.is_empty()) {
            let patience = if self.work.is_empty() { LONGEST_SLEEP } else { PROGRESS_INTERVAL };
            let sleep = self.engine.next_deadline().map_or(patience, |due| (due - now()).duration().min(patience));
            let mut commands = Vec::new();
            _ = tokio::time::timeout(sleep, inbox.recv_many(&mut commands, MAX_BATCH)).await;
            self.turn(commands).await;
        }
    }

    pub async fn turn(&mut self, commands: Vec<Command>) {
        let now = now();
        for (id, host) in &self.work {
            host.take_progress().into_iter().for_each(|rows| self.engine.progressed(*id, rows));
        }
        commands.into_iter().for_each(|command| self.handle(command, now));
        self.drop_impatient_waiters();
        self.engine.advance(now);
        let (actions, changes) = (self.engine.take_actions(), self.engine.take_changes());

        // Work need not wait for the disk: if its start is lost in a crash, it runs again all the same. But a new
        // run or limit must be stored before anything is done in its name.
        let is_edited = !self.uncommitted.objects.is_empty();
        let new_runs: Vec<_> = changes.runs.iter().filter(|change| change.is_new).map(|change| change.run.id).collect();
        let waits = |action: &Action| is_edited || matches!(action, Action::Start(id) if new_runs.contains(&id.run));
        let (later, at_once): (Vec<_>, Vec<_>) = actions.into_iter().partition(waits);
        at_once.into_iter().for_each(|action| self.act(action));
        self.commit(&changes).await;
        self.publish(changes);
        later.into_iter().for_each(|action| self.act(action));
    }

    fn handle(&mut self, command: Command, now: Time) {
        match command {
            Command::Configure { catalog, rows, editing, done } => {
                self.engine.configure(catalog.config.clone(), now);
                self.uncommitted.objects.push(rows);
                self.uncommitted.catalog = Some(catalog);
                self.uncommitted.replies.push(Box::new(move || drop((done.send(()), editing))));
            }
            Command::Run(..) | Command::Errand { .. } if self.draining => {}
            Command::Run(new, reply) => {
                let answer = self.engine.request_run(new, now);
                self.uncommitted.replies.push(Box::new(move || drop(reply.send(answer))));
            }
            Command::Stop { run, stop, why, done } => {
                let was_under_way = self.engine.stop_run(run, stop, &why, now);
                self.uncommitted.replies.push(Box::new(move || _ = done.send(was_under_way)));
            }
            Command::Errand { source, label, granted } => {
                let until = Instant::now() + ERRAND_PATIENCE;
                self.waiters.insert(self.engine.errand(&source, label), Waiter::Errand { granted, until });
            }
            Command::Request { source, granted } => {
                self.waiters.insert(self.engine.request(&source), Waiter::Request(granted));
            }
            Command::Release(ticket) => self.engine.release(ticket),
            Command::Logged(id, level, message) => self.engine.logged(id, level, message, now),
            Command::Ended(id, outcome) => {
                self.work.remove(&id);
                self.engine.ended(id, outcome, now);
            }
            Command::Answered(ticket, answer) => self.engine.answered(ticket, answer, now),
            Command::Drain => {
                self.draining = true;
                self.engine.drain();
                self.stop_asking.cancel();
            }
            Command::Interrupt => self.interrupt.cancel(),
        }
    }

    fn drop_impatient_waiters(&mut self) {
        let gives_up = |_: &Ticket, waiter: &mut Waiter| match waiter {
            Waiter::Errand { granted, until } => granted.is_closed() || *until <= Instant::now(),
            Waiter::Request(granted) => granted.is_closed(),
        };
        for (ticket, waiter) in self.waiters.extract_if(.., gives_up) {
            if let Waiter::Errand { granted, .. } = waiter {
                _ = granted.send(Err(self.engine.errand_waits_for(ticket)));
            }
            self.engine.release(ticket);
        }
    }

    fn act(&mut self, action: Action) {
        match action {
            Action::Start(id) => self.start(id),
            Action::Stop(id) => self.work.get(&id).into_iter().for_each(|host| host.stop.cancel()),
            Action::Proceed(ticket) => match self.waiters.remove(&ticket) {
                Some(Waiter::Errand { granted, .. }) => _ = granted.send(Ok(Permit(ticket, self.inbox.clone()))),
                Some(Waiter::Request(granted)) => _ = granted.send(()),
                None => {}
            },
            Action::Ask { ticket, trigger, due } => self.ask(ticket, &trigger, due),
        }
    }

    fn start(&mut self, id: ElementId) {
        let config = self.engine.config().clone();
        let Some((run, element)) = self.engine.element(id) else { return };
        let Some(pipeline) = config.pipelines.get(&element.name).cloned() else { return };
        let job = Job {
            name: element.name.clone(),
            pipeline,
            config,
            scheduled_time: run.scheduled_time,
            params: run.params.clone(),
            load_id: format!("{}-{}-{}-{}", self.store.id, run.created_at.0, run.id, element.name),
        };
        let (runner, inbox, interrupt) = (self.runner.clone(), self.inbox.clone(), self.interrupt.clone());
        let stop = interrupt.child_token();
        let host = Arc::new(WorkHost::new(
            Some(id),
            element.source.clone(),
            inbox.clone(),
            self.board.subscribe(),
            stop.clone(),
        ));
        self.work.insert(id, host.clone());
        tokio::spawn(async move {
            let outcome = match AssertUnwindSafe(runner.run(job, host, stop)).catch_unwind().await {
                Ok(Ok(())) => Outcome::Succeeded,
                Ok(Err(_)) if interrupt.is_cancelled() => Outcome::Interrupted,
                Ok(Err(error)) => Outcome::Failed(shortened(error.to_string())),
                Err(_) => Outcome::Failed("Heddle met an internal error; the server's log has the details".to_owned()),
            };
            inbox.send(Command::Ended(id, outcome));
        });
    }

    fn ask(&mut self, ticket: Ticket, trigger: &str, due: Time) {
        let (config, runner, inbox) = (self.engine.config().clone(), self.runner.clone(), self.inbox.clone());
        let when = config.triggers.get(trigger).and_then(|trigger| trigger.when.clone());
        let stop = self.stop_asking.child_token();
        tokio::spawn(async move {
            let answer = match when {
                Some(when) => (within(ERRAND_TIMEOUT, stop.clone(), runner.ask(&config, &when, due, stop)).await)
                    .map_or(Err(TooSlow.to_string()), |answer| answer.map_err(|error| shortened(error.to_string()))),
                None => Ok(true),
            };
            inbox.send(Command::Answered(ticket, answer));
        });
    }

    /// Tries until it succeeds. Meanwhile nothing new starts and nothing is acknowledged.
    async fn commit(&mut self, changes: &Changes) {
        let batch = Batch {
            objects: &self.uncommitted.objects,
            changes,
            log_places: &self.log_places,
            standalone: self.standalone,
            keep_runs: self.engine.config().settings.keep_runs(),
        };
        loop {
            let error = self.store.commit(&batch).await.err().map(|error| format!("{error:#}"));
            if self.board.borrow().store_error != error {
                match &error {
                    Some(error) => {
                        tracing::error!("Cannot write to the store, so no work starts until that mends: {error}")
                    }
                    None => tracing::info!("The store takes writes again"),
                }
                self.board.send_modify(|board| board.store_error.clone_from(&error));
            }
            if error.is_none() {
                return;
            }
            tokio::time::sleep(COMMIT_RETRY).await;
        }
    }

    fn publish(&mut self, changes: Changes) {
        for change in &changes.runs {
            let run = &change.run;
            *self.log_places.entry(run.id).or_default() += change.log.len() as i64;
            if run.status.has_ended() {
                self.log_places.remove(&run.id);
            }
            for line in change.log.iter().filter(|_| !self.standalone) {
                let (name, id, message) = (run.name(), run.id, &line.message);
                match (&line.element, line.level) {
                    (Some(_), Level::Info) => {}
                    (Some(element), _) => tracing::warn!("{name} #{id}, {element}: {message}"),
                    (None, _) => tracing::info!("{name} #{id}: {message}"),
                }
            }
        }
        let Uncommitted { catalog, replies, .. } = std::mem::take(&mut self.uncommitted);
        self.board.send_if_modified(|board| board.update(changes, catalog));
        replies.into_iter().for_each(|reply| reply());
    }
}
