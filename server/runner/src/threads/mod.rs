//! Row threads: hands work items to the threads that the host grants, and saves checkpoints beside them.

pub(crate) mod feed;
pub(crate) mod progress;
mod reorder;
mod work;
pub(crate) mod work_item;

use std::time::Duration;

use futures_util::future::{BoxFuture, Fuse, FusedFuture};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use heddle_rows::{Error, Result};
use tokio::sync::mpsc;
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use self::progress::Downstream;
use self::reorder::{ReorderBuffer, Sequence};
use self::work_item::{Route, WorkItem};
use crate::ThreadPermit;
use crate::recovery::position::Totals;

const CHECKPOINT_EVERY: Duration = Duration::from_secs(1);
/// This many threads are asked for at once, so that a large Thread Count is reached quickly.
const MAX_ASKED: usize = 64;

/// A stream's first thread works this long before it can be preempted, or it might never get any work done.
const SHORTEST_HOLD: Duration = Duration::from_secs(1);

pub(crate) enum Thread {
    /// The first thread of a finite run, which comes with it.
    Given,
    /// The first thread of a stream, and when it was acquired. It too is kept while there is no row for it.
    First(Box<dyn ThreadPermit>, Instant),
    Extra(Box<dyn ThreadPermit>),
}

struct Threads<'a> {
    route: &'a Route,
    limit: usize,
    queue: ReorderBuffer,
    /// After `hand_out`, only the first thread can be here.
    idle: Vec<Thread>,
    working: FuturesUnordered<BoxFuture<'a, (Sequence, WorkItem, Thread, Instant)>>,
    asked: FuturesUnordered<BoxFuture<'a, Box<dyn ThreadPermit>>>,
    /// Why no more rows are handed out.
    halt: Option<Error>,
    /// The first thread was preempted, and the next permit takes its place.
    lacks_first: bool,
}

/// Returns once no thread works any more. What has become of the rows is then in the journal, perhaps unsaved.
pub(crate) async fn run_on_threads(
    route: &Route,
    first: Thread,
    limit: usize,
    mut feed: mpsc::Receiver<Vec<WorkItem>>,
    downstream: &mut Downstream<'_>,
) -> Result<()> {
    let (journal, context) = (&route.journal, &route.context);
    let (queue, working, asked) = Default::default();
    let mut threads =
        Threads { route, limit, queue, idle: vec![first], working, asked, halt: None, lacks_first: false };
    let mut ticks = interval_at(Instant::now() + CHECKPOINT_EVERY, CHECKPOINT_EVERY);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut saving: Fuse<BoxFuture<'_, Result<()>>> = Fuse::terminated();
    let (mut is_due, mut has_more) = (false, true);
    loop {
        while !journal.is_full()
            && let Some(work_item) = threads.queue.retire()
        {
            threads.note(downstream.take(work_item));
        }
        if saving.is_terminated() && (std::mem::take(&mut is_due) || journal.is_full()) {
            downstream.note(Totals::default(), false);
            saving = journal.save().boxed().fuse();
        }
        threads.note(context.check_stop());
        // What is at hand is taken first, so that no thread goes back for want of a row that is there.
        while threads.wants_more()
            && let Ok(work_items) = feed.try_recv()
        {
            work_items.into_iter().for_each(|work_item| threads.queue.push(work_item));
        }
        if threads.queue.ready() > 0 && route.can_abort && route.host.is_aborted() {
            threads.note(Err(Error::new("the run was aborted; whatever runs next goes on from here")));
        }
        threads.hand_out();
        let is_through = !has_more && threads.queue.ready() == 0;
        if threads.working.is_empty() && saving.is_terminated() && (is_through || threads.halt.is_some()) {
            break;
        }
        tokio::select! {
            Some((sequence, work_item, thread, began)) = threads.working.next() => {
                let was_pressed = threads.queue.ready() > 0 && threads.working.len() + 1 >= route.host.row_limit();
                route.host.row_finished(began.elapsed(), was_pressed);
                downstream.count(&work_item);
                threads.note(work_item.halt.clone().or(work_item.halt_after.clone()).map_or(Ok(()), Err));
                threads.queue.finish(sequence, work_item);
                threads.idle.push(thread);
            }
            Some(permit) = threads.asked.next() => threads.idle.push(match std::mem::take(&mut threads.lacks_first) {
                true => Thread::First(permit, Instant::now()),
                false => Thread::Extra(permit),
            }),
            work_items = feed.recv(), if has_more && threads.wants_more() => {
                has_more = work_items.is_some();
                work_items.into_iter().flatten().for_each(|work_item| threads.queue.push(work_item));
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
    downstream.close(threads.queue.into_stranded());
    threads.halt.map_or(Ok(()), Err)
}

impl Threads<'_> {
    fn note(&mut self, outcome: Result<()>) {
        self.halt = self.halt.take().or(outcome.err());
    }

    fn limit(&self) -> usize {
        self.limit.min(self.route.host.row_limit())
    }

    fn wants_more(&self) -> bool {
        self.halt.is_none() && self.queue.has_room(self.limit())
    }

    /// How many more work items could start now, if there were threads for them.
    fn wanted(&self) -> usize {
        let is_held = self.halt.is_some() || !self.working.is_empty() && self.queue.is_swollen();
        if is_held { 0 } else { self.queue.ready().min(self.limit().saturating_sub(self.working.len())) }
    }

    fn hand_out(&mut self) {
        self.idle.retain(|thread| match thread {
            Thread::Given => true,
            Thread::First(permit, since) => {
                self.lacks_first = permit.is_preempted() && since.elapsed() >= SHORTEST_HOLD;
                !self.lacks_first
            }
            Thread::Extra(permit) => !permit.is_preempted(),
        });
        self.idle.sort_by_key(|thread| !matches!(thread, Thread::Extra(_)));
        while self.wanted() > 0
            && let Some(thread) = self.idle.pop()
            && let Some((sequence, work_item)) = self.queue.start()
        {
            let began = Instant::now();
            self.working.push(work_item.work(self.route).map(move |done| (sequence, done, thread, began)).boxed());
        }
        self.idle.retain(|thread| !matches!(thread, Thread::Extra(_)));
        let wanted = self.wanted().min(MAX_ASKED);
        if wanted == 0 && !self.asked.is_empty() {
            self.asked.clear();
        }
        while self.asked.len() < wanted {
            self.asked.push(self.route.host.acquire_thread());
        }
        self.route.context.count(|progress| progress.busy_threads = self.working.len() as u32);
    }
}
