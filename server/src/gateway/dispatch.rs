//! Takes a gateway's events from its queue, and gives each task a thread. It asks for one thread at a time, so the
//! engine decides anew among the gateways for each.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::BoxFuture;
use heddle_runner::{ThreadPermit, micro_batch_id};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::plan::{Batching, GatewayPlan};
use super::read_ahead::{ORDERED, ReadAhead};
use super::task::{Ended, Task};
use super::{Commons, Gateway};
use crate::store::Queued;
use crate::vault::random_token;

const MAX_BATCH: usize = 1_000;
/// A batch doubles after a task that was quicker than this, and halves after one that took twice as long. That keeps
/// the gateways' shares fair and a stop quick, however costly an event is.
const QUICK_TASK: Duration = Duration::from_millis(250);
const STORE_RETRY: Duration = Duration::from_secs(1);

struct Dispatcher<'a> {
    gateway: &'a Arc<Gateway>,
    plan: Arc<GatewayPlan>,
    read_ahead: ReadAhead,
    /// The batches that were under way at a crash. They run again unchanged, one at a time, before anything else.
    /// `None` until they have been read from the store.
    interrupted: Option<VecDeque<Vec<Queued>>>,
    is_recovering: bool,
    /// Each task returns its result, its events' keys, and the count of replays when it began.
    tasks: JoinSet<(Ended, Vec<u64>, u64)>,
    batch: usize,
    replays: u64,
    /// A random prefix and a counter, which together make each batch's load ID.
    stream: (String, u64),
}

/// Dispatches events until `stop` fires and the last task has ended.
pub(super) async fn run(gateway: &Arc<Gateway>, stop: &CancellationToken) {
    let Commons { runtime, store, .. } = &*gateway.commons;
    while !stop.is_cancelled() {
        let Some(plan) = GatewayPlan::new(&gateway.queue.name, &runtime.catalog(), &store.id) else {
            return stop.cancel();
        };
        dispatch(gateway, plan, &stop.child_token()).await;
    }
}

/// Dispatches until `stop` fires. A task that waits out an outage fires it too after an edit, so that [`run`] reads the
/// queue again from its start.
async fn dispatch(gateway: &Arc<Gateway>, plan: GatewayPlan, stop: &CancellationToken) {
    let (runtime, name) = (&gateway.commons.runtime, &gateway.queue.name);
    let (read_ahead, interrupted, tasks, replays) = Default::default();
    let (plan, stream) = (Arc::new(plan), (random_token(), 0));
    let mut own =
        Dispatcher { gateway, plan, read_ahead, interrupted, is_recovering: false, tasks, batch: 1, replays, stream };
    let (mut changed, mut asked) = (gateway.queue.changed.subscribe(), None::<BoxFuture<'_, Box<dyn ThreadPermit>>>);
    while !stop.is_cancelled() {
        changed.mark_unchanged();
        if own.follow_changes() {
            asked = None;
        }
        if let Err(error) = own.read_ahead().await {
            tracing::error!("Cannot read the queue of the gateway {name}: {error:#}");
            asked = None;
            stop.run_until_cancelled(tokio::time::sleep(STORE_RETRY)).await;
            continue;
        }
        if !own.wants_thread() {
            asked = None;
        } else if asked.is_none() {
            asked = Some(Box::pin(runtime.event_thread(name.clone(), own.plan.sources.clone())));
        }
        tokio::select! {
            biased;
            () = stop.cancelled() => {}
            Some(joined) = own.tasks.join_next() => own.end(joined.ok()),
            Some(thread) = futures_util::future::OptionFuture::from(asked.as_mut()) => {
                asked = None;
                let _gate = gateway.active.gate.lock().await;
                // Replayed events go first, and an outage may have begun since the thread was asked for.
                if own.replays == gateway.queue.counts().replays && own.wants_thread() {
                    own.begin(thread, stop.clone());
                }
            }
            _ = changed.changed() => {}
        }
    }
    drop(asked);
    while let Some(joined) = own.tasks.join_next().await {
        own.end(joined.ok());
    }
    gateway.active.clear();
}

impl Dispatcher<'_> {
    /// Takes up replays and edits of the configuration. Returns whether the plan was replaced.
    fn follow_changes(&mut self) -> bool {
        let (commons, queue) = (&self.gateway.commons, &self.gateway.queue);
        if std::mem::replace(&mut self.replays, queue.counts().replays) != self.replays {
            self.read_ahead.rewind();
        }
        let catalog = Some(commons.runtime.catalog()).filter(|catalog| catalog.version != self.plan.version);
        let Some(plan) = catalog.and_then(|catalog| GatewayPlan::new(&queue.name, &catalog, &commons.store.id)) else {
            return false;
        };
        if plan.spec.pipeline != self.plan.spec.pipeline {
            self.read_ahead.rewind();
            self.batch = 1;
        }
        self.plan = Arc::new(plan);
        true
    }

    fn batch(&self) -> usize {
        match self.plan.batching {
            Batching::None => 1,
            Batching::UpTo(size) => size,
            Batching::ByTime => self.batch,
        }
    }

    /// The fewest events for which a task begins. Beside a running task, a second load pays only for a full batch.
    fn least(&self) -> usize {
        if self.plan.batching == Batching::ByTime && !self.tasks.is_empty() { self.batch } else { 1 }
    }

    async fn read_ahead(&mut self) -> Result<()> {
        let (commons, queue) = (&self.gateway.commons, &self.gateway.queue);
        if self.interrupted.is_none() {
            let mut batches: Vec<Vec<Queued>> = Vec::new();
            let mut claimed = commons.store.claimed_events(&queue.name).await?;
            self.find_keys(&mut claimed).await;
            for queued in claimed {
                match batches.iter_mut().find(|batch| batch[0].load_id == queued.load_id) {
                    Some(batch) => batch.push(queued),
                    None => batches.push(vec![queued]),
                }
            }
            (self.is_recovering, self.interrupted) = (!batches.is_empty(), Some(batches.into()));
        }
        loop {
            let last = queue.counts().totals.accepted;
            let (unread, ready) =
                (last.saturating_sub(self.read_ahead.read_to) as usize, self.read_ahead.ready(self.batch()));
            let is_wanted = unread > 0 && ready < self.batch() && ready + unread >= self.least();
            let Some((most, bytes)) = self.read_ahead.room().filter(|_| is_wanted) else { return Ok(()) };
            let mut page = commons.store.queued_events(&queue.name, self.read_ahead.read_to, most, bytes).await?;
            if page.is_empty() {
                self.read_ahead.read_to = last;
            }
            // If the keys cannot be computed, the safe choice is to keep all events in order.
            let is_ordered = !self.find_keys(&mut page).await || self.plan.spec.pipeline.ordered;
            for queued in page {
                self.read_ahead.push(if is_ordered { Some(ORDERED) } else { queued.key }, queued);
            }
        }
    }

    /// Gives each event its key, where one is needed. Returns whether that has worked.
    async fn find_keys(&self, page: &mut [Queued]) -> bool {
        let spec = &self.plan.spec;
        if spec.pipeline.ordered && !self.plan.overwrites || spec.pipeline.partition().is_empty() || page.is_empty() {
            return true;
        }
        let events = page.iter().map(|queued| (queued.id, queued.event.clone())).collect();
        let Ok(keys) = self.gateway.commons.runtime.runner.partitions(spec.clone(), events).await else { return false };
        page.iter_mut().for_each(|queued| queued.key = keys.get(&queued.id).copied());
        true
    }

    fn wants_thread(&self) -> bool {
        // Tasks release their threads before their results are stored, so cap them, or a slow store piles them up.
        let most = 2 * self.plan.spec.config.settings.gateway_threads() as usize;
        match self.is_recovering {
            _ if self.gateway.outage.is_on() => false,
            true => self.tasks.is_empty(),
            false => self.tasks.len() < most && self.read_ahead.ready(self.least()) == self.least(),
        }
    }

    fn begin(&mut self, thread: Box<dyn ThreadPermit>, stop: CancellationToken) {
        let (keys, events) = match self.interrupted.as_mut().and_then(VecDeque::pop_front) {
            Some(events) => {
                self.gateway.spend(events.len());
                (Vec::new(), events)
            }
            None => self.read_ahead.take(self.gateway.spend(self.read_ahead.ready(self.batch()))),
        };
        self.stream.1 += 1;
        let claim = (self.plan.batching != Batching::None).then(|| micro_batch_id(&self.stream.0, self.stream.1));
        self.gateway.active.begin(&events);
        let (task, replays) = (Task::new(self.gateway.clone(), self.plan.clone(), events, thread, stop), self.replays);
        let work = async move { (task.run(claim).await, keys, replays) };
        // Templates, and the steps after a request, would otherwise compute on the threads that answer the API.
        match self.plan.is_cpu_bound {
            true => self.tasks.spawn_blocking(|| tokio::runtime::Handle::current().block_on(work)),
            false => self.tasks.spawn(work),
        };
    }

    fn end(&mut self, joined: Option<(Ended, Vec<u64>, u64)>) {
        let Some((Ended { ids, took, has_failures }, keys, replays)) = joined else {
            return self.gateway.fail("Heddle met an internal error; its log has the details".to_owned());
        };
        self.read_ahead.release(&keys, &ids);
        self.gateway.active.end(&ids);
        self.is_recovering = self.interrupted.as_ref().is_some_and(|batches| !batches.is_empty());
        if took > 2 * QUICK_TASK {
            self.batch = self.batch.min(ids.len().div_ceil(2));
        } else if took < QUICK_TASK {
            self.batch = self.batch.max(2 * ids.len()).min(MAX_BATCH);
        }
        if !has_failures {
            return;
        }
        // A replay of this task's failed events was skipped while they still counted as in the task, so read again.
        if replays != self.gateway.queue.counts().replays {
            self.read_ahead.rewind();
        }
        self.gateway.check_failed_events();
    }
}
