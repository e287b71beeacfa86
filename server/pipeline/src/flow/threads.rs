//! Row threads: hands units to the threads that the host lends, and saves checkpoints beside them.

use std::time::Duration;

use futures_util::future::{BoxFuture, Fuse, FusedFuture};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::mpsc;
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use super::outlet::Outlet;
use super::queue::{Queue, Turn};
use super::unit::{Route, Unit};
use crate::error::{Error, Result};
use crate::host::Loan;

const CHECKPOINT_EVERY: Duration = Duration::from_secs(1);
/// So many threads are asked for at once, so that a large Thread Count is reached in a few rounds.
const MAX_ASKED: usize = 64;

/// An endless job's first thread works for so long before it heeds a recall, or it might only change hands.
const SHORTEST_TURN: Duration = Duration::from_secs(1);

pub(super) enum FirstThread {
    /// It came with the job.
    Given,
    /// With the time at which it came.
    Borrowed(Box<dyn Loan>, Instant),
}

enum Thread {
    /// The first, which stays between two rows.
    Own(FirstThread),
    Borrowed(Box<dyn Loan>),
}

struct Threads<'a> {
    route: &'a Route,
    limit: usize,
    queue: Queue,
    /// Between two rounds, only the job's own is here.
    idle: Vec<Thread>,
    working: FuturesUnordered<BoxFuture<'a, (Turn, Unit, Thread, Instant)>>,
    asked: FuturesUnordered<BoxFuture<'a, Box<dyn Loan>>>,
    /// Why no more rows are handed out.
    halt: Option<Error>,
    /// The first thread has gone back, and the next loan takes its place.
    lacks_own: bool,
}

/// Returns once no thread works any more. What has become of the rows is then in the journal, perhaps unsaved.
pub(super) async fn run(
    route: &Route,
    first: FirstThread,
    limit: usize,
    mut feed: mpsc::Receiver<Vec<Unit>>,
    outlet: &mut Outlet,
) -> Result<()> {
    let (journal, context) = (&route.journal, &route.context);
    let (queue, working, asked) = Default::default();
    let mut threads =
        Threads { route, limit, queue, idle: vec![Thread::Own(first)], working, asked, halt: None, lacks_own: false };
    let mut ticks = interval_at(Instant::now() + CHECKPOINT_EVERY, CHECKPOINT_EVERY);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut saving: Fuse<BoxFuture<'_, Result<()>>> = Fuse::terminated();
    let (mut is_due, mut has_more) = (false, true);
    loop {
        while !journal.is_full()
            && let Some(unit) = threads.queue.retire()
        {
            threads.note(outlet.take(unit));
        }
        if saving.is_terminated() && (std::mem::take(&mut is_due) || journal.is_full()) {
            outlet.note_cursor();
            saving = journal.save().boxed().fuse();
        }
        threads.note(context.check_stop());
        // What is at hand is taken first, so that no thread goes back for want of a row that is there.
        while threads.wants_more()
            && let Ok(units) = feed.try_recv()
        {
            units.into_iter().for_each(|unit| threads.queue.push(unit));
        }
        if threads.queue.ready() > 0 && journal.host.is_aborted() {
            threads.note(Err(Error::new("the run was aborted; whatever runs next goes on from here")));
        }
        threads.hand_out();
        let is_through = !has_more && threads.queue.ready() == 0;
        if threads.working.is_empty() && saving.is_terminated() && (is_through || threads.halt.is_some()) {
            break;
        }
        tokio::select! {
            Some((turn, unit, thread, began)) = threads.working.next() => {
                let was_pressed = threads.queue.ready() > 0 && threads.working.len() + 1 >= journal.host.row_limit();
                journal.host.row_finished(began.elapsed(), was_pressed);
                outlet.count(&unit);
                threads.note(unit.halt.clone().or(unit.halt_after.clone()).map_or(Ok(()), Err));
                threads.queue.finish(turn, unit);
                threads.idle.push(thread);
            }
            Some(loan) = threads.asked.next() => threads.idle.push(match std::mem::take(&mut threads.lacks_own) {
                true => Thread::Own(FirstThread::Borrowed(loan, Instant::now())),
                false => Thread::Borrowed(loan),
            }),
            units = feed.recv(), if has_more && threads.wants_more() => {
                has_more = units.is_some();
                units.into_iter().flatten().for_each(|unit| threads.queue.push(unit));
            }
            saved = &mut saving, if !saving.is_terminated() => {
                // The journal stays full, and no later save would succeed.
                if let Err(error) = saved {
                    threads.asked.clear();
                    while threads.working.next().await.is_some() {}
                    return Err(error);
                }
            }
            _ = ticks.tick() => is_due = true,
            () = context.stop.cancelled(), if threads.halt.is_none() => {}
        }
    }
    outlet.close(threads.queue.into_stranded());
    threads.halt.map_or(Ok(()), Err)
}

impl Threads<'_> {
    fn note(&mut self, outcome: Result<()>) {
        self.halt = self.halt.take().or(outcome.err());
    }

    fn limit(&self) -> usize {
        self.limit.min(self.route.journal.host.row_limit())
    }

    fn wants_more(&self) -> bool {
        self.halt.is_none() && self.queue.has_room(self.limit())
    }

    /// How many more units could start now, if there were threads for them.
    fn wanted(&self) -> usize {
        let is_held = self.halt.is_some() || !self.working.is_empty() && self.queue.is_swollen();
        if is_held { 0 } else { self.queue.ready().min(self.limit().saturating_sub(self.working.len())) }
    }

    fn hand_out(&mut self) {
        self.idle.retain(|thread| match thread {
            Thread::Own(FirstThread::Given) => true,
            Thread::Own(FirstThread::Borrowed(loan, since)) => {
                self.lacks_own = loan.is_recalled() && since.elapsed() >= SHORTEST_TURN;
                !self.lacks_own
            }
            Thread::Borrowed(loan) => !loan.is_recalled(),
        });
        self.idle.sort_by_key(|thread| matches!(thread, Thread::Own(_)));
        while self.wanted() > 0
            && let Some(thread) = self.idle.pop()
            && let Some((turn, unit)) = self.queue.start()
        {
            let began = Instant::now();
            self.working.push(unit.work(self.route).map(move |unit| (turn, unit, thread, began)).boxed());
        }
        self.idle.retain(|thread| matches!(thread, Thread::Own(_)));
        let wanted = self.wanted().min(MAX_ASKED);
        if wanted == 0 && !self.asked.is_empty() {
            self.asked.clear();
        }
        while self.asked.len() < wanted {
            self.asked.push(self.route.journal.host.borrow_thread());
        }
        self.route.context.count(|progress| progress.busy_threads = self.working.len() as u32);
    }
}
