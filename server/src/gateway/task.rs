//! One event, or one batch of them, on one thread of the pool.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use heddle_model::{Level, RequestOutcome, Span, Threads};
use heddle_runner::{Checkpoint, FailedRowRecord, Host, Progress, RunSpec, Stalls, ThreadPermit};
use tokio_util::sync::CancellationToken;

use super::Gateway;
use super::plan::GatewayPlan;
use super::queue::Queue;
use crate::runtime::{shortened, within};
use crate::store::{Entry, Failure, Finished, Queued};
use crate::{aborts, lock};

/// Between two attempts that the server's own lack of disk space or of open files has ended.
const PAUSE_FOR_ROOM: Duration = Duration::from_secs(1);

pub(super) struct Ended {
    pub ids: Vec<u64>,
    pub took: Duration,
    pub has_failures: bool,
}

/// It counts as active for as long as it is held.
struct Thread(Arc<Queue>, Box<dyn ThreadPermit>);

impl Thread {
    fn new(queue: &Arc<Queue>, permit: Box<dyn ThreadPermit>) -> Self {
        queue.count(|counts| counts.active += 1);
        Self(queue.clone(), permit)
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        self.0.count(|counts| counts.active -= 1);
    }
}

pub(super) struct Task {
    gateway: Arc<Gateway>,
    plan: Arc<GatewayPlan>,
    /// In the order of their IDs.
    events: Vec<Queued>,
    thread: Mutex<Option<Thread>>,
    limits: Arc<dyn Host>,
    /// The dispatcher's.
    stop: CancellationToken,
    interrupt: CancellationToken,
    /// Those that are on record as failed.
    failed: Mutex<BTreeSet<u64>>,
    /// How many events a filter has dropped in the last attempt.
    filtered: AtomicU64,
}

enum TaskError {
    /// The events stay in the queue.
    Interrupted,
    /// It may be the fault of one event.
    Refused(String),
    Failed(String),
}

impl Task {
    pub fn new(
        gateway: Arc<Gateway>,
        plan: Arc<GatewayPlan>,
        events: Vec<Queued>,
        thread: Box<dyn ThreadPermit>,
        stop: CancellationToken,
    ) -> Arc<Self> {
        let runtime = &gateway.commons.runtime;
        let (limits, interrupt) = (runtime.limits_for_events(plan.sources[0].clone()), runtime.until_interrupted());
        let thread = Mutex::new(Some(Thread::new(&gateway.queue, thread)));
        let (failed, filtered) = Default::default();
        Arc::new(Self { gateway, plan, events, thread, limits, stop, interrupt, failed, filtered })
    }

    /// `claim` is the load ID of a batch. It goes on record first, so that a crash adds no row twice.
    pub async fn run(self: Arc<Self>, claim: Option<String>) -> Ended {
        let events = &self.events;
        let (ids, queue): (Vec<u64>, _) = (events.iter().map(|queued| queued.id).collect(), &self.gateway.queue);
        let earlier = events.first().and_then(|queued| queued.load_id.clone());
        let is_on_record = match claim.clone().filter(|_| earlier.is_none()) {
            Some(claim) => queue.enter(Entry::Claim(ids.clone(), claim), &self.interrupt).await.is_ok(),
            None => true,
        };
        let (began, mut done) = (Instant::now(), Vec::new());
        if is_on_record {
            match self.attempt(events, earlier.or(claim)).await {
                Err(TaskError::Refused(_)) if events.len() > 1 => self.singly(events).await,
                outcome => done = self.conclude(events, outcome).await,
            }
        }
        let took = began.elapsed();
        self.tell_pool(RequestOutcome::Done(events.len() as u32));
        lock(&self.thread).take();
        self.finish(done).await;
        if self.gateway.outage.leave(self.id()) && !self.interrupt.is_cancelled() {
            tracing::info!("The gateway {} goes on", self.gateway.name());
        }
        Ended { ids, took, has_failures: !lock(&self.failed).is_empty() }
    }

    fn id(&self) -> u64 {
        self.events.first().map_or(0, |first| first.id)
    }

    /// An event's key as the store keeps it.
    fn key(&self, id: u64) -> Option<String> {
        let place = self.events.binary_search_by_key(&id, |queued| queued.id).ok()?;
        self.events[place].key.map(|key| self.plan.stored_key(key))
    }

    /// Gives its thread back for as long as `wait` takes. A stop meanwhile returns its events to the queue.
    async fn without_thread(&self, wait: impl Future<Output = ()>, sources: Vec<String>) {
        let (runtime, queue) = (&self.gateway.commons.runtime, &self.gateway.queue);
        lock(&self.thread).take();
        let next_thread = async {
            wait.await;
            runtime.event_thread(queue.name.clone(), sources).await
        };
        match self.stop.run_until_cancelled(next_thread).await.filter(|_| !self.stop.is_cancelled()) {
            Some(thread) => *lock(&self.thread) = Some(Thread::new(queue, thread)),
            None => self.interrupt.cancel(),
        }
    }

    fn tell_pool(&self, outcome: RequestOutcome) {
        if self.plan.spec.config.settings.gateway_threads == Some(Threads::Auto) {
            lock(&self.thread).iter().for_each(|Thread(_, permit)| permit.report(outcome));
        }
    }

    async fn singly(self: &Arc<Self>, events: &[Queued]) {
        for event in events.chunks(1) {
            if !lock(&self.failed).contains(&event[0].id) {
                // In the place of the batch's, under which a crash would have it written again.
                let claim = Entry::Claim(vec![event[0].id], self.own_load_id(&event[0]));
                if self.gateway.queue.enter(claim, &self.interrupt).await.is_err() {
                    return;
                }
                let outcome = self.attempt(event, None).await;
                self.finish(self.conclude(event, outcome).await).await;
            }
        }
    }

    fn own_load_id(&self, event: &Queued) -> String {
        format!("{}-{}-{}", self.plan.spec.key_base, event.id, event.received_at.0)
    }

    async fn attempt(self: &Arc<Self>, events: &[Queued], claim: Option<String>) -> Result<(), TaskError> {
        let (Some(first), spec) = (events.first(), &self.plan.spec) else { return Ok(()) };
        let load_id = claim.unwrap_or_else(|| self.own_load_id(first));
        let spec = RunSpec { load_id, scheduled_time: first.received_at, ..spec.clone() };
        let admitted = aborts::admit(&spec, &**self, &self.interrupt).await;
        let _admitted = admitted.map_err(|refusal| TaskError::Refused(refusal.to_owned()))?;
        let (timeout, stop) = (spec.pipeline.timeout, self.interrupt.child_token());
        let (mut outcome, own_stop) = (None, stop.clone());
        let work = async {
            let mut stall = None;
            loop {
                self.filtered.store(0, Relaxed);
                let events = events.iter().map(|queued| (queued.id, queued.event.clone())).collect();
                let runner = &self.gateway.commons.runtime.runner;
                // The runner waits for its sources by itself, so this is the server's own lack.
                match runner.handle(spec.clone(), events, self.clone(), own_stop.clone()).await {
                    Err(error) if error.is_outage() && !own_stop.is_cancelled() => {
                        stall.get_or_insert_with(|| self.gateway.stalls.raise(&error.to_string()));
                        own_stop.run_until_cancelled(self.back_off(PAUSE_FOR_ROOM)).await;
                    }
                    ended => return ended,
                }
            }
        };
        let work = AssertUnwindSafe(work).catch_unwind().map(|ended| outcome = ended.ok());
        // What has been done although its time ran out counts as done.
        within(timeout.map_or(Duration::MAX, Span::duration), stop, work).await;
        match outcome {
            Some(Ok(())) => Ok(()),
            Some(Err(_)) if self.interrupt.is_cancelled() => Err(TaskError::Interrupted),
            Some(Err(error)) if error.is_stopped() => {
                let timeout = timeout.unwrap_or_default();
                lock(&self.thread).iter().for_each(|Thread(_, permit)| permit.timed_out(timeout.duration()));
                Err(TaskError::Failed(format!("timed out after {timeout}")))
            }
            Some(Err(error)) if error.is_transient() => Err(TaskError::Failed(error.to_string())),
            Some(Err(error)) => Err(TaskError::Refused(error.to_string())),
            None => Err(TaskError::Refused("Heddle met an internal error; its log has the details".to_owned())),
        }
    }

    /// Keeps the events that an error has failed, or else returns those that are done.
    async fn conclude(&self, events: &[Queued], outcome: Result<(), TaskError>) -> Vec<u64> {
        let rest: Vec<u64> =
            events.iter().map(|queued| queued.id).filter(|id| !lock(&self.failed).contains(id)).collect();
        match outcome {
            Ok(()) => return rest,
            Err(TaskError::Interrupted) => {}
            Err(TaskError::Refused(why) | TaskError::Failed(why)) => {
                _ = self.keep(rest.into_iter().map(|id| (id, why.clone())).collect()).await
            }
        }
        Vec::new()
    }

    async fn finish(&self, ids: Vec<u64>) {
        if ids.is_empty() {
            return;
        }
        let (queue, filtered) = (&self.gateway.queue, self.filtered.load(Relaxed).min(ids.len() as u64));
        let may_overtake = queue.counts().totals.failed > 0 && filtered < ids.len() as u64;
        let keys = ids.iter().filter(|_| may_overtake).filter_map(|id| Some((self.key(*id)?, *id))).collect();
        _ = queue.enter(Entry::Finish(Finished { ids, filtered, keys }), &self.interrupt).await;
    }

    async fn keep(&self, failures: Vec<(u64, String)>) -> Result<(), String> {
        let fresh = failures.into_iter().filter(|(id, _)| !lock(&self.failed).contains(id));
        let failures: BTreeMap<u64, String> = fresh.map(|(id, why)| (id, shortened(why))).collect();
        let Some(first) = failures.values().next() else { return Ok(()) };
        let halt =
            self.plan.halts.then(|| shortened(format!("an event has failed, and `on_error` is `halt`: {first}")));
        let kept = failures.iter().map(|(id, error)| Failure { id: *id, key: self.key(*id), error: error.clone() });
        self.gateway.queue.enter(Entry::Fail(kept.collect(), halt.clone()), &self.interrupt).await?;
        lock(&self.failed).extend(failures.into_keys());
        halt.into_iter().for_each(|why| self.gateway.halt(why));
        Ok(())
    }
}

/// Also after a panic, or the gateway would wait for it for ever.
impl Drop for Task {
    fn drop(&mut self) {
        self.gateway.outage.leave(self.id());
    }
}

/// The task's own thread, as the runner borrows it.
struct AtHand;

impl ThreadPermit for AtHand {
    fn is_preempted(&self) -> bool {
        false
    }
}

impl Host for Task {
    /// A pause or a window may last for hours, during which other gateways have the thread, and a stop waits for none.
    fn request<'a>(&'a self, source: &'a str) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            let runtime = &self.gateway.commons.runtime;
            if !runtime.is_paused(source) {
                tokio::select! {
                    biased;
                    () = self.limits.request(source) => return,
                    () = runtime.until_closed(source) => {}
                }
            }
            let sources = [source.to_owned()].into_iter().chain(self.plan.sources.clone()).collect();
            self.without_thread(async {}, sources).await;
            if runtime.is_paused(source) && !self.interrupt.is_cancelled() {
                self.request(source).await;
            }
        })
    }

    fn stalls(&self) -> Option<&Stalls> {
        Some(&self.gateway.stalls)
    }

    fn back_off(&self, length: Duration) -> BoxFuture<'_, ()> {
        let Gateway { outage, stalls, queue, commons, .. } = &*self.gateway;
        if outage.join(self.id()) {
            tracing::warn!(
                "The gateway {} waits: {}",
                self.gateway.name(),
                shortened(stalls.oldest().unwrap_or_default())
            );
        }
        let wait = async move {
            outage.wait(self.id(), length).await;
            // The edit may be what mends the outage, such as a new URL.
            if self.plan.is_outdated(&queue.name, &commons.runtime.catalog()) {
                self.stop.cancel();
            }
        };
        Box::pin(self.without_thread(wait, self.plan.sources.clone()))
    }

    fn pause(&self, source: &str, length: Duration) {
        self.limits.pause(source, length);
    }

    fn acquire_thread(&self) -> BoxFuture<'_, Box<dyn ThreadPermit>> {
        Box::pin(async { Box::new(AtHand) as Box<dyn ThreadPermit> })
    }

    fn save(&self, checkpoint: Checkpoint) -> BoxFuture<'_, Result<(), String>> {
        Box::pin(self.keep(checkpoint.failed.into_iter().map(|row| (row.shown.number, row.shown.error)).collect()))
    }

    fn failed_rows(&self, after: u64) -> BoxFuture<'_, Result<Vec<FailedRowRecord>, String>> {
        self.limits.failed_rows(after)
    }

    fn forward(&self, batch: std::fs::File) -> BoxFuture<'_, Result<(), String>> {
        self.limits.forward(batch)
    }

    fn progress(&self, progress: Progress) {
        self.filtered.store(progress.rows_filtered, Relaxed);
    }

    fn request_failed(&self, outcome: RequestOutcome) {
        self.tell_pool(outcome);
    }

    fn log(&self, level: Level, message: String) {
        // `back_off` tells of an outage, once for all tasks.
        if level != Level::Info && !self.gateway.outage.is_on() {
            self.plan.warn_once(&self.gateway.name(), shortened(message));
        }
    }
}
