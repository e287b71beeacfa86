//! Takes a gateway's events from its queue, and gives each turn a thread. It asks for one thread at a time, so the
//! engine decides anew among the gateways for each.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::BoxFuture;
use heddle_pipeline::{Loan, round_id};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::Gateway;
use super::line::{Line, ORDERED};
use super::plan::{Batching, Plan};
use super::turn::{Ended, Turn};
use crate::store::Queued;
use crate::vault::random_token;

const MAX_BATCH: usize = 1_000;
/// A batch doubles after a turn that took less, and halves after one that took twice as long. That keeps turns fair
/// and a stop quick, however costly an event is.
const QUICK_TURN: Duration = Duration::from_millis(250);
const STORE_RETRY: Duration = Duration::from_secs(1);

struct Dispatcher<'a> {
    gateway: &'a Arc<Gateway>,
    plan: Arc<Plan>,
    line: Line,
    /// The batches that were under way at a crash, which are done again as they were: alone, and before all else.
    /// Nothing until they have been read.
    interrupted: Option<VecDeque<Vec<Queued>>>,
    is_recovering: bool,
    /// Each with its keys, and the count of replays when it began.
    turns: JoinSet<(Ended, Vec<u64>, u64)>,
    batch: usize,
    replays: u64,
    /// What its batches' load IDs are made of.
    stream: (String, u64),
}

/// Returns once it is stopped and its turns have ended.
pub(super) async fn run(gateway: &Arc<Gateway>, stop: &CancellationToken) {
    let (runtime, name) = (&gateway.commons.runtime, &gateway.queue.name);
    let Some(plan) = Plan::new(name, &runtime.catalog(), &gateway.commons.store.id) else { return stop.cancel() };
    let (line, interrupted, turns, replays) = Default::default();
    let (plan, stream) = (Arc::new(plan), (random_token(), 0));
    let mut own =
        Dispatcher { gateway, plan, line, interrupted, is_recovering: false, turns, batch: 1, replays, stream };
    let (mut changed, mut asked) = (gateway.queue.changed.subscribe(), None::<BoxFuture<'_, Box<dyn Loan>>>);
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
            Some(joined) = own.turns.join_next() => own.end(joined.ok()),
            Some(thread) = futures_util::future::OptionFuture::from(asked.as_mut()) => {
                asked = None;
                own.begin(thread, stop.clone());
            }
            _ = changed.changed() => {}
        }
    }
    drop(asked);
    while let Some(joined) = own.turns.join_next().await {
        own.end(joined.ok());
    }
}

impl Dispatcher<'_> {
    /// Returns whether the plan is a new one.
    fn follow_changes(&mut self) -> bool {
        let (commons, queue) = (&self.gateway.commons, &self.gateway.queue);
        if std::mem::replace(&mut self.replays, queue.counts().replays) != self.replays {
            self.line.rewind();
        }
        let catalog = Some(commons.runtime.catalog()).filter(|catalog| catalog.version != self.plan.version);
        let Some(plan) = catalog.and_then(|catalog| Plan::new(&queue.name, &catalog, &commons.store.id)) else {
            return false;
        };
        if plan.job.pipeline != self.plan.job.pipeline {
            self.line.rewind();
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

    /// Beside a turn that is under way, a second load is worth its cost only for a whole batch.
    fn least(&self) -> usize {
        if self.plan.batching == Batching::ByTime && !self.turns.is_empty() { self.batch } else { 1 }
    }

    async fn read_ahead(&mut self) -> Result<()> {
        let (commons, queue) = (&self.gateway.commons, &self.gateway.queue);
        if self.interrupted.is_none() {
            let mut batches: Vec<Vec<Queued>> = Vec::new();
            for queued in commons.store.claimed_events(&queue.name).await? {
                match batches.iter_mut().find(|batch| batch[0].turn == queued.turn) {
                    Some(batch) => batch.push(queued),
                    None => batches.push(vec![queued]),
                }
            }
            (self.is_recovering, self.interrupted) = (!batches.is_empty(), Some(batches.into()));
        }
        loop {
            let last = queue.counts().totals.accepted;
            let (unread, ready) = (last.saturating_sub(self.line.read_to) as usize, self.line.ready(self.batch()));
            let is_wanted = unread > 0 && ready < self.batch() && ready + unread >= self.least();
            let Some((most, bytes)) = self.line.room().filter(|_| is_wanted) else { return Ok(()) };
            let page = commons.store.queued_events(&queue.name, self.line.read_to, most, bytes).await?;
            if page.is_empty() {
                self.line.read_to = last;
            }
            let keys = self.keys(&page).await;
            for queued in page {
                self.line.push(keys.as_ref().map_or(Some(ORDERED), |keys| keys.get(&queued.id).copied()), queued);
            }
        }
    }

    /// Nothing if all events keep their order, which is also safe where their keys cannot be told.
    async fn keys(&self, page: &[Queued]) -> Option<BTreeMap<u64, u64>> {
        let job = &self.plan.job;
        if job.pipeline.ordered || job.pipeline.partition().is_empty() || page.is_empty() {
            return (!job.pipeline.ordered).then(BTreeMap::new);
        }
        let events = page.iter().map(|queued| (queued.id, queued.event.clone())).collect();
        self.gateway.commons.runtime.runner.partitions(job.clone(), events).await.ok()
    }

    fn wants_thread(&self) -> bool {
        // Turns give their threads back before they are on record, and must not pile up behind a slow store.
        let most = 2 * self.plan.job.config.settings.gateway_threads() as usize;
        match self.is_recovering {
            true => self.turns.is_empty(),
            false => self.turns.len() < most && self.line.ready(self.least()) == self.least(),
        }
    }

    fn begin(&mut self, thread: Box<dyn Loan>, stop: CancellationToken) {
        let (keys, events) = match self.interrupted.as_mut().and_then(VecDeque::pop_front) {
            Some(events) => {
                self.gateway.spend(events.len());
                (Vec::new(), events)
            }
            None => self.line.take(self.gateway.spend(self.line.ready(self.batch()))),
        };
        self.stream.1 += 1;
        let claim = (self.plan.batching != Batching::None).then(|| round_id(&self.stream.0, self.stream.1));
        let (turn, replays) = (Turn::new(self.gateway.clone(), self.plan.clone(), thread, stop), self.replays);
        self.turns.spawn(async move { (turn.run(events, claim).await, keys, replays) });
    }

    fn end(&mut self, joined: Option<(Ended, Vec<u64>, u64)>) {
        let Some((Ended { ids, took, failure }, keys, replays)) = joined else {
            return self.gateway.fail("Heddle met an internal error; its log has the details".to_owned());
        };
        self.line.release(&keys, &ids);
        self.is_recovering = self.interrupted.as_ref().is_some_and(|batches| !batches.is_empty());
        if took > 2 * QUICK_TURN {
            self.batch = self.batch.min(ids.len().div_ceil(2));
        } else if took < QUICK_TURN {
            self.batch = self.batch.max(2 * ids.len()).min(MAX_BATCH);
        }
        let Some(failure) = failure else { return };
        // A replay of its failed events was passed over while they still counted as its own.
        if replays != self.gateway.queue.counts().replays {
            self.line.rewind();
        }
        if self.plan.halts {
            self.gateway.fail(format!("an event has failed, and `on_error` is `halt`: {failure}"));
        }
        self.gateway.check_failed_events();
    }
}
