//! One assignment, from the orders that first name it until they no longer do.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use anyhow::Result;
use heddle_engine::{Assignment, Epoch, Outcome, RowCounts, SATURATED_PERCENT};
use heddle_model::{Decision, Span, Threads};
use heddle_runner::{RunSpec, Stalls};
use serde::Deserialize;
use tokio::sync::SetOnce;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::Agent;
use super::loans::Loans;
use crate::collector::protocol::{Definition, End, Order, Up, WorkReport};
use crate::lock;
use crate::runtime::{RowTuner, attempt};

/// For so long after a request, work counts as having rows to send.
const SENDING_MEMORY: Duration = Duration::from_secs(10);
const LONGEST_DELAY: u64 = 400 * Span::DAY.0;
const MAX_STALL_CHARS: usize = 500;
const DISK_RETRY: Duration = Duration::from_secs(5);

pub(super) struct Work {
    pub agent: Arc<Agent>,
    pub epoch: Epoch,
    pub leased: bool,
    pub is_aborted: AtomicBool,
    pub spec: SetOnce<Result<RunSpec, String>>,
    pub loans: Loans,
    /// Set if its row threads are `auto`.
    pub tuner: OnceLock<RowTuner>,
    pub rows: Mutex<Option<RowCounts>>,
    pub stalls: Stalls,
    /// The key that the runner has blamed for its failure.
    pub field: Mutex<Option<String>>,
    /// By source.
    pub requests: Mutex<BTreeMap<String, Requests>>,
    /// The server no longer knows it, so nothing more is to be said of it.
    abandoned: CancellationToken,
    /// It stops without an outcome of its own.
    pub halted: CancellationToken,
    /// It stops, and says so.
    pub stop: CancellationToken,
}

pub(super) struct Requests {
    pub last: Instant,
    /// The time between two while the server is away, if it has a share of the rate.
    pub pace: Option<Duration>,
    pub next_alone: Instant,
    /// Its share is used up until then.
    pub not_before: Instant,
    /// How many it has sent while the server was away, and has yet to tell.
    pub untold: u32,
}

impl Work {
    pub fn begin(agent: &Arc<Agent>, Assignment { epoch, leased, .. }: Assignment) -> Arc<Self> {
        let (halted, (loans, tuner, rows, requests, abandoned)) = (agent.closing.child_token(), Default::default());
        let (spec, stop) = (SetOnce::new(), halted.child_token());
        let work = Arc::new(Self {
            agent: agent.clone(),
            epoch,
            leased,
            is_aborted: false.into(),
            spec,
            loans,
            tuner,
            rows,
            stalls: Stalls::default(),
            field: Mutex::default(),
            requests,
            abandoned,
            halted,
            stop,
        });
        tokio::spawn(work.clone().see_through());
        work
    }

    pub fn follow(&self, order: Order) {
        if order.assignment.abort && !self.is_aborted.swap(true, Ordering::Relaxed) {
            tracing::info!("Run {} is aborted", self.epoch.element.run);
        }
        if order.assignment.stop {
            self.stop.cancel();
        }
        for (source, requests) in lock(&self.requests).iter_mut() {
            requests.pace = order.paces.get(source).copied().map(Duration::from_millis);
            requests.not_before = Instant::now()
                + Duration::from_millis(order.delays.get(source).copied().unwrap_or(0).min(LONGEST_DELAY));
        }
        self.loans.return_idle();
    }

    /// Tells a server that is back what was sent without it.
    pub fn tell_requests(&self) {
        for (source, requests) in lock(&self.requests).iter_mut().filter(|(_, requests)| requests.untold > 0) {
            self.agent.note(&Up::Sent {
                epoch: self.epoch,
                source: source.clone(),
                requests: std::mem::take(&mut requests.untold),
            });
        }
    }

    /// The first definition holds: an edit reaches running work through Synchronize.
    pub fn define(&self, definition: &serde_json::Value) {
        let spec = Definition::deserialize(definition).map(|definition| {
            let (auto_from, spec) = (definition.auto_from(), definition.into_spec(&self.agent.name));
            auto_from
                .into_iter()
                .for_each(|threads| _ = self.tuner.set(RowTuner::new(threads, self.most_threads(&spec))));
            spec
        });
        _ = self.spec.set(spec.map_err(|error| format!("the collector is too old for this pipeline: {error}")));
    }

    fn most_threads(&self, spec: &RunSpec) -> u32 {
        let caps =
            spec.pipeline.thread_sources().filter_map(|source| self.agent.limits(source).to_source().most_threads());
        caps.fold(Threads::MOST_AUTO, u32::min)
    }

    /// Gives its tuner some news, and the server the decision that follows.
    pub fn tune(&self, news: impl FnOnce(&RowTuner) -> Option<Decision>) {
        if let Some(decision) = self.tuner.get().and_then(news) {
            self.agent.note(&Up::Tuned { epoch: self.epoch, decision });
        }
    }

    pub fn heed(&self, cpu_load: f32) {
        if let Some(Ok(spec)) = self.spec.get() {
            self.tune(|tuner| tuner.surroundings(self.most_threads(spec), cpu_load >= SATURATED_PERCENT));
        }
    }

    pub fn abandon(&self) {
        self.abandoned.cancel();
        self.halted.cancel();
    }

    /// `None` until it has begun.
    pub fn report(&self) -> Option<WorkReport> {
        let requests = lock(&self.requests);
        let lately = requests.iter().filter(|(_, requests)| requests.last.elapsed() < SENDING_MEMORY);
        let sending = lately.map(|(source, _)| source.clone()).collect();
        // Cut short, since one report has those of all work.
        let stall = self.stalls.oldest().map(|why| why.chars().take(MAX_STALL_CHARS).collect());
        self.spec.get().map(|_| WorkReport { epoch: self.epoch, rows: *lock(&self.rows), sending, stall })
    }

    async fn see_through(self: Arc<Self>) {
        let running = self.agent.running.spawn(self.clone().run());
        let deliver = async {
            if let Some(rejection) = self.despite_the_disk(async || self.deliver().await).await {
                // The server's offset has not passed the rejected rows, so they are read again by the next attempt.
                self.halted.cancel();
                _ = running.await;
                let end = End { outcome: Outcome::Failed(rejection), rows: RowCounts::default(), field: None };
                self.despite_the_disk(async || self.agent.outbox.end(self.epoch, &end, true)).await;
                self.despite_the_disk(async || self.deliver().await).await;
            }
        };
        tokio::select! {
            () = deliver => {}
            () = self.loans.keep_told(&self.agent, self.epoch) => {}
            () = self.abandoned.cancelled() => {}
        }
    }

    /// A disk that is full may have room again.
    async fn despite_the_disk<T, F: Future<Output = Result<T>>>(&self, mut act: impl FnMut() -> F) -> T {
        loop {
            match act().await {
                Ok(done) => return done,
                Err(error) => tracing::error!("Cannot use the collector's outbox, and trying again: {error:#}"),
            }
            sleep(DISK_RETRY).await;
        }
    }

    async fn run(self: Arc<Self>) {
        let outcome = match self.agent.outbox.has_ended(self.epoch) {
            Ok(true) => return,
            Ok(false) => self.attempts().await,
            Err(error) => Err(error),
        };
        let outcome =
            outcome.unwrap_or_else(|error| Outcome::Failed(format!("cannot use the collector's outbox: {error:#}")));
        let is_cut_short =
            matches!(outcome, Outcome::Interrupted(_) | Outcome::Failed(_)) && self.halted.is_cancelled();
        if !is_cut_short && !self.abandoned.is_cancelled() {
            tracing::info!("Run {} has ended here: {outcome:?}", self.epoch.element.run);
            let end = End { outcome, rows: lock(&self.rows).unwrap_or_default(), field: lock(&self.field).take() };
            let record = self.despite_the_disk(async || self.agent.outbox.end(self.epoch, &end, false));
            tokio::select! { biased; () = record => {}, () = self.halted.cancelled() => {} }
        }
    }

    /// Runs the pipeline, and again from its checkpoint each time that a lease has run out and been renewed.
    async fn attempts(self: &Arc<Self>) -> Result<Outcome> {
        let stopped = || Ok(Outcome::Failed("stopped".to_owned()));
        let spec = match self.stop.run_until_cancelled(self.spec.wait()).await {
            Some(Ok(spec)) => spec,
            Some(Err(problem)) => return Ok(Outcome::Failed(problem.clone())),
            None => return stopped(),
        };
        tracing::info!("Running {} for run {}", spec.name, self.epoch.element.run);
        loop {
            let ready = async {
                self.lease().await;
                self.agent
                    .local_limits
                    .threads(spec.config.threads_needed(&spec.pipeline).into_keys().map(str::to_owned).collect())
                    .await
            };
            let Some(_threads) = self.stop.run_until_cancelled(ready).await else { return stopped() };
            let (spec, stop) = (self.agent.outbox.with_saved_state(self.epoch, spec.clone())?, self.stop.child_token());
            let _watch =
                self.leased.then(|| AbortOnDropHandle::new(tokio::spawn(self.clone().stop_with_lease(stop.clone()))));
            let has_lapsed = || (stop.is_cancelled() && !self.stop.is_cancelled()).then_some("its lease ran out");
            match attempt(&self.agent.runner, spec, self.clone(), stop.clone(), has_lapsed).await {
                Outcome::Interrupted(why) => tracing::warn!("Run {} pauses, since {why}", self.epoch.element.run),
                outcome => return Ok(outcome),
            }
        }
    }

    pub fn is_in_lease(&self) -> bool {
        !self.leased || Instant::now() < *self.agent.lease_until.borrow()
    }

    /// Waits until it may work.
    pub async fn lease(&self) {
        _ = self.agent.lease_until.subscribe().wait_for(|until| !self.leased || Instant::now() < *until).await;
    }

    async fn stop_with_lease(self: Arc<Self>, stop: CancellationToken) {
        let mut lease_until = self.agent.lease_until.subscribe();
        while self.is_in_lease() {
            let until = *lease_until.borrow_and_update();
            _ = timeout_at(until, lease_until.changed()).await;
        }
        stop.cancel();
    }
}
