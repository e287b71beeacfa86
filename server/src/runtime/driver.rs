//! The task that owns the engine. It empties its inbox, lets the engine decide, and hands the changes to the committer.
//! It never waits for a client, a data source or the disk: what is decided during one commit makes the next batch.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use heddle_engine::{Action, ElementId, Engine, Ticket};
use heddle_model::{Kind, RunId, Time, Waiting};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::committer::Decided;
use super::fleet::{Fleet, News};
use super::host::{WorkHost, pauses_of};
use super::work::{self, SharedState};
use super::{AD_HOC_WAIT, AdHoc, Command, InUse, Permit};
use crate::{lock, now};

const MAX_COMMANDS_PER_STEP: usize = 1_000;
/// How often the row counts of running work are read.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);
/// Timers follow the monotonic clock and schedules the wall clock, which may jump.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
/// How far work may run ahead of the store. It bounds what runs again after a crash.
const LONGEST_LEAD: Duration = Duration::from_millis(250);
/// Changes that nobody waits for gather for this long, so that one commit stores many.
const COMMIT_INTERVAL: Duration = Duration::from_millis(40);
/// Elements that began together end together, and a commit at the first of those ends would slow the others.
const SHORTEST_GATHERING: Duration = Duration::from_millis(8);
/// A step looks at every collector, so the reports of a large fleet gather for this long and share one.
const REPORT_INTERVAL: Duration = Duration::from_millis(20);

enum Waiter {
    AdHoc { granted: oneshot::Sender<Result<Permit, Option<Waiting>>>, until: Instant },
    Thread(oneshot::Sender<Permit>),
    Request(oneshot::Sender<()>),
}

pub(super) struct Driver {
    engine: Engine,
    shared: SharedState,
    work: BTreeMap<ElementId, Arc<WorkHost>>,
    waiters: BTreeMap<Ticket, Waiter>,
    /// The signal that preempts each permit.
    preemptions: BTreeMap<Ticket, CancellationToken>,
    progress_read_at: Instant,
    fleet: Fleet,
    decided: Decided,
    batches: Batches,
}

struct Batches {
    sender: mpsc::UnboundedSender<Decided>,
    sent: u64,
    sent_at: Instant,
    /// When the changes that are gathering are to be sent.
    due: Option<Instant>,
    committed: watch::Receiver<u64>,
    /// No work begins until this many are committed. A start that is lost in a crash does no harm, since the element
    /// runs again all the same. But a new run or an edit must be stored before anything is done in its name.
    barrier: u64,
    last_run: RunId,
}

impl Batches {
    fn is_idle(&self) -> bool {
        *self.committed.borrow() == self.sent
    }
}

fn are_reports(commands: &[Command]) -> bool {
    commands.iter().all(|command| matches!(command, Command::Fleet(News::Reported { .. })))
}

/// Waits for what calls for a step. If it is cancelled, `commands` keeps what has come.
async fn receive(inbox: &mut mpsc::UnboundedReceiver<Command>, commands: &mut Vec<Command>, reports_due: Instant) {
    if commands.is_empty() {
        inbox.recv_many(commands, MAX_COMMANDS_PER_STEP).await;
    }
    let gather = async { while are_reports(commands) && inbox.recv_many(commands, MAX_COMMANDS_PER_STEP).await > 0 {} };
    _ = tokio::time::timeout_at(reports_due, gather).await;
}

impl Driver {
    pub fn new(engine: Engine, first: Decided, shared: SharedState, sender: mpsc::UnboundedSender<Decided>) -> Self {
        let (committed, last_run) = (shared.committed.clone(), engine.last_run());
        Self {
            engine,
            shared,
            work: BTreeMap::new(),
            waiters: BTreeMap::new(),
            preemptions: BTreeMap::new(),
            progress_read_at: Instant::now(),
            fleet: Fleet::default(),
            decided: first,
            batches: Batches { sender, sent: 0, sent_at: Instant::now(), due: None, committed, barrier: 1, last_run },
        }
    }

    /// Ends when it has been drained, or if the committer is gone.
    pub async fn drive(mut self, mut inbox: mpsc::UnboundedReceiver<Command>) {
        let (mut commands, mut reports_due) = (Vec::new(), Instant::now());
        loop {
            let was_drained = self.is_drained();
            let is_stored = if are_reports(&commands) && Instant::now() < reports_due {
                self.step(&mut Vec::new())
            } else {
                reports_due = Instant::now() + REPORT_INTERVAL;
                self.step(&mut commands)
            };
            if was_drained && is_stored {
                return;
            }
            let longest_wait = match self.batches.due {
                _ if is_stored && self.is_drained() => Duration::ZERO,
                Some(due) if self.batches.is_idle() => due.saturating_duration_since(Instant::now()),
                _ if self.work.is_empty() => LONGEST_SLEEP,
                _ => PROGRESS_INTERVAL,
            };
            let sleep =
                self.engine.next_deadline().map_or(longest_wait, |due| (due - now()).duration().min(longest_wait));
            tokio::select! {
                () = receive(&mut inbox, &mut commands, reports_due) => {}
                // The committer ends first only when the process does.
                committed = self.batches.committed.changed() => if committed.is_err() { return },
                () = tokio::time::sleep(sleep) => {}
            }
        }
    }

    /// Returns whether everything is stored.
    fn step(&mut self, commands: &mut Vec<Command>) -> bool {
        let now = now();
        if self.progress_read_at.elapsed() >= PROGRESS_INTERVAL {
            self.progress_read_at = Instant::now();
            self.work.iter().for_each(|(id, host)| host.report_progress(*id, &mut self.engine));
            self.fleet.tidy(&self.engine);
        }
        let was_idle = self.batches.is_idle();
        if was_idle {
            self.engine.budgets_stored();
        }
        let gathering = if commands.is_empty() { Duration::ZERO } else { SHORTEST_GATHERING };
        commands.drain(..).for_each(|command| self.handle(command, now));
        self.drop_expired_waiters();
        self.engine.advance(now);

        let batches = &mut self.batches;
        if std::mem::replace(&mut batches.last_run, self.engine.last_run()) != batches.last_run
            || !self.decided.objects.is_empty()
        {
            batches.barrier = batches.sent + 1;
        } else if !batches.is_idle() && batches.sent_at.elapsed() > LONGEST_LEAD {
            batches.barrier = batches.barrier.max(batches.sent);
        }
        self.engine.take_actions().into_iter().for_each(|action| self.act(action));

        let earliest = (self.batches.sent_at + COMMIT_INTERVAL).max(Instant::now() + gathering);
        let due = *self.batches.due.get_or_insert(earliest);
        if !was_idle || !self.is_awaited() && Instant::now() < due {
            return false;
        }
        self.batches.due = None;
        if self.is_drained() {
            self.engine.settle_budgets();
        }
        self.fleet.issue_orders(&mut self.engine, &self.shared, &mut self.decided, now);
        self.decided.changes = self.engine.take_changes();
        if self.decided.is_empty() {
            return true;
        }
        _ = self.batches.sender.send(std::mem::take(&mut self.decided));
        (self.batches.sent, self.batches.sent_at) = (self.batches.sent + 1, Instant::now());
        false
    }

    fn is_drained(&self) -> bool {
        self.shared.draining.is_cancelled() && self.work.is_empty() && self.shared.gateways.is_empty()
    }

    /// Whether anybody waits for the next commit.
    fn is_awaited(&self) -> bool {
        self.batches.barrier > self.batches.sent
            || !self.decided.is_empty()
            || self.engine.has_ended_runs()
            || self.engine.awaits_budgets()
            || self.fleet.owes_orders()
    }

    fn handle(&mut self, command: Command, now: Time) {
        match command {
            Command::Configure { catalog, rows, editing, done } => {
                let renames = rows.renames();
                if let Some(why) = renames.iter().find_map(|rename| self.engine.obstacle_to(rename)) {
                    return drop(done.send(Err(InUse(why))));
                }
                let before = pauses_of(&self.engine);
                self.engine.configure_renamed(&renames, catalog.config.clone(), now);
                // An edit can end or move a pause. One that the engine has yet to hear of stays.
                let mut pauses = lock(&self.shared.pauses);
                pauses.retain(|source, until| before.get(source).is_none_or(|known| known < until));
                pauses_of(&self.engine)
                    .into_iter()
                    .for_each(|(source, until)| _ = pauses.entry(source).or_insert(until));
                self.decided.objects.push(rows);
                self.decided.catalog = Some(catalog);
                self.decided.replies.push(Box::new(move || drop((done.send(Ok(())), editing))));
            }
            Command::Run(..) | Command::Backfill(..) | Command::AdHoc { .. } if self.shared.draining.is_cancelled() => {
            }
            Command::Run(new, reply) => {
                let answer = self.engine.request_run(*new, now);
                self.decided.replies.push(Box::new(move || drop(reply.send(answer))));
            }
            Command::Backfill(state, reply) => {
                let answer = self.engine.request_backfill(*state, now);
                self.decided.replies.push(Box::new(move || drop(reply.send(answer))));
            }
            Command::CancelBackfill(id, why, done) => {
                let was_under_way = self.engine.cancel_backfill(id, &why, now);
                self.decided.replies.push(Box::new(move || _ = done.send(was_under_way)));
            }
            Command::Stop { run, stop, why, done } => {
                let was_under_way = self.engine.stop_run(run, stop, &why, now);
                let only = ElementId { run, index: 0 };
                if let Some((host, (run, _))) = self.work.get(&only).zip(self.engine.element(only)) {
                    host.is_aborted.store(run.is_aborting_rows(), std::sync::atomic::Ordering::Relaxed);
                }
                self.decided.replies.push(Box::new(move || _ = done.send(was_under_way)));
            }
            Command::AdHoc { sources, purpose, granted } => {
                let ticket = match purpose {
                    AdHoc::Other(label) => self.engine.request_permit(sources, label),
                    AdHoc::ConnectionTest => self.engine.request_test(sources),
                };
                self.waiters.insert(ticket, Waiter::AdHoc { granted, until: Instant::now() + AD_HOC_WAIT });
            }
            Command::HeldThreads { element, sources, granted } => {
                let tickets = self.engine.resume_row_threads(element, &sources, granted.len());
                self.waiters.extend(tickets.into_iter().zip(granted.into_iter().map(Waiter::Thread)));
            }
            Command::Sent(source, requests) => self.engine.count_requests(&source, requests, now),
            Command::Checked(ticket, answer) => self.engine.checked(ticket, answer, now),
            Command::TimedOut(ticket, timeout) => self.engine.timed_out(ticket, timeout, now),
            Command::RowThread { element, sources, granted } => {
                self.waiters.extend(
                    self.engine.request_row_thread(element, sources).map(|ticket| (ticket, Waiter::Thread(granted))),
                );
            }
            Command::Request { source, element, granted } => {
                self.waiters.insert(self.engine.request(&source, element), Waiter::Request(granted));
            }
            Command::Pause { source, until } => {
                self.engine.pause(&source, until);
                self.fleet.owe_orders_to_users_of(&source);
            }
            Command::Fleet(news) => self.fleet.hear(news, &mut self.engine, &mut self.decided, now),
            Command::EventThread { gateway, sources, granted } => {
                let gateway = self.engine.config().name_of(Kind::Gateways, &gateway).to_owned();
                self.waiters.insert(self.engine.event_thread(gateway, sources), Waiter::Thread(granted));
            }
            Command::Gateways(statuses, load) => {
                self.engine.report_gateways(statuses);
                load.into_iter().for_each(|load| self.engine.measured(load, now));
            }
            Command::Learn { trigger, history } => self.engine.learn(&trigger, history),
            Command::Tuned(id, decision) => self.engine.tuned(id, decision, now),
            Command::Reported(ticket, outcome) => self.engine.event_outcome(ticket, outcome, now),
            Command::Release(ticket) => {
                self.preemptions.remove(&ticket);
                self.engine.release(ticket);
            }
            Command::Logged(id, level, message) => self.engine.logged(id, level, message, now),
            Command::Blamed(id, field) => self.engine.blamed(id, field),
            Command::Ended(id, outcome) => {
                self.work.remove(&id).into_iter().for_each(|host| host.report_progress(id, &mut self.engine));
                self.engine.ended(id, outcome, now);
            }
            Command::Answered(ticket, answer) => self.engine.answered(ticket, answer, now),
            Command::Drain => {
                self.engine.drain();
                self.shared.draining.cancel();
            }
        }
    }

    fn drop_expired_waiters(&mut self) {
        let gives_up = |_: &Ticket, waiter: &mut Waiter| match waiter {
            Waiter::AdHoc { granted, until } => granted.is_closed() || *until <= Instant::now(),
            Waiter::Thread(granted) => granted.is_closed(),
            Waiter::Request(granted) => granted.is_closed(),
        };
        for (ticket, waiter) in self.waiters.extract_if(.., gives_up) {
            if let Waiter::AdHoc { granted, .. } = waiter {
                _ = granted.send(Err(self.engine.permit_waits_for(ticket)));
            }
            self.engine.release(ticket);
        }
    }

    fn act(&mut self, action: Action) {
        if let Action::Start(id) | Action::Stop(id) = action
            && let Some(collector) =
                self.engine.element(id).and_then(|(_, element)| element.attempts.last()?.collector.as_ref())
        {
            return self.fleet.owe_orders(collector);
        }
        match action {
            Action::Start(id) => self
                .work
                .extend(work::start(&self.shared, &self.engine, id, self.batches.barrier).map(|host| (id, host))),
            Action::Stop(id) => self.work.get(&id).into_iter().for_each(|host| host.stop.cancel()),
            Action::Proceed(ticket) => {
                let permit =
                    || Permit { ticket, inbox: self.shared.inbox.clone(), preempted: CancellationToken::new() };
                match self.waiters.remove(&ticket) {
                    Some(Waiter::AdHoc { granted, .. }) => _ = granted.send(Ok(permit())),
                    Some(Waiter::Thread(granted)) => {
                        let permit = permit();
                        self.preemptions.insert(ticket, permit.preempted.clone());
                        _ = granted.send(permit);
                    }
                    Some(Waiter::Request(granted)) => _ = granted.send(()),
                    None => {}
                }
            }
            Action::Preempt(ticket) => self.preemptions.get(&ticket).into_iter().for_each(CancellationToken::cancel),
            Action::Check { ticket, source } => {
                super::health::check(&self.shared, self.engine.config().clone(), ticket, source)
            }
            Action::Ask { ticket, trigger, due } => {
                work::ask(
                    &self.shared,
                    self.engine.config().clone(),
                    ticket,
                    &trigger,
                    due,
                    self.shared.draining.child_token(),
                );
            }
        }
    }
}
