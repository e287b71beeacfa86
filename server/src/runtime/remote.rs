//! Work that runs on a collector, as the server sees it. It has the same host as work here, called from afar.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::future::pending;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use futures_util::future::BoxFuture;
use heddle_engine::{Epoch, Outcome, RowCounts};
use heddle_model::{Decision, Level, OnError, Span, WAREHOUSE};
use heddle_runner::{Checkpoint, FailedRowRecord, Host, OUTDATED, Progress, RunSpec, ThreadPermit};
use tokio::sync::{oneshot, watch};
use tokio_util::task::AbortOnDropHandle;

use super::host::{WorkHost, shortened};
use super::work::SharedState;
use super::{Command, Permit};
use crate::{lock, now};

/// Up to so many attempts, one that has found its knowledge of the warehouse outdated uses up no retry.
const MAX_RESTARTS: usize = 100;

pub struct RemoteWork {
    pub epoch: Epoch,
    spec: RunSpec,
    host: Arc<WorkHost>,
    shared: SharedState,
    /// The row threads that it wants or has, by the collector's numbers. They outlast a connection.
    loans: Mutex<BTreeMap<u64, AbortOnDropHandle<()>>>,
    has_told_loans: AtomicBool,
    /// Those that it has, each with whether it is preempted.
    pub granted: watch::Sender<BTreeMap<u64, bool>>,
    /// Rows that the collector counts as written, and that the warehouse then refused.
    refused: AtomicU64,
    /// A delivery that comes again over a new connection waits here for the first to end.
    pub deliveries: tokio::sync::Mutex<()>,
}

impl RemoteWork {
    pub(super) fn new(epoch: Epoch, spec: RunSpec, host: Arc<WorkHost>, shared: SharedState) -> Self {
        let (loans, has_told_loans, granted, refused, deliveries) = Default::default();
        Self { epoch, spec, host, shared, loans, has_told_loans, granted, refused, deliveries }
    }

    pub fn collector(&self) -> &str {
        self.spec.collector.as_deref().unwrap_or_default()
    }

    pub fn host(&self) -> &dyn Host {
        &*self.host
    }

    /// The number from which its row threads start, if they are `auto`.
    pub fn auto_from(&self) -> Option<u32> {
        self.host.tuner().map(|tuner| tuner.limit() as u32)
    }

    /// Its tuner, which is on the collector, has decided.
    pub fn tuned(&self, decision: Decision) {
        self.host.tune(|_| Some(decision));
    }

    /// The sources that its pipeline names. It may know of no others.
    pub fn sources(&self) -> impl Iterator<Item = &str> {
        let named = self.spec.pipeline.sources();
        named.filter(|name| *name != WAREHOUSE)
    }

    /// For how much longer a source wants quiet.
    pub fn pause_of(&self, source: &str) -> Span {
        lock(&self.shared.pauses).get(source).map(|until| *until - now()).unwrap_or_default()
    }

    /// The job as the collector is to run it, with the secrets of its own sources and no others.
    pub async fn definition(&self) -> Result<RunSpec> {
        let spec = self.host.with_saved_state(self.spec.clone()).await?;
        Ok(self.shared.runner.with_warehouse_state(spec, self.host.stop.clone()).await?.for_collector())
    }

    /// Asks for the loans that are new, and returns those that are no longer named. Those that the collector says at
    /// first that it `held` came from an earlier server.
    pub fn set_loans(&self, wanted: &BTreeSet<u64>, held: &BTreeSet<u64>) {
        let mut loans = lock(&self.loans);
        loans.retain(|number, _| wanted.contains(number));
        self.granted.send_modify(|granted| granted.retain(|number, _| wanted.contains(number)));
        let wanted = wanted.iter().take(self.spec.threads as usize + 1).filter(|_| !self.host.stop.is_cancelled());
        if let Some(info) = self.host.info.as_ref().filter(|_| !self.has_told_loans.swap(true, Ordering::Relaxed)) {
            let mut granted = Vec::new();
            for &number in wanted.clone().filter(|number| held.contains(number)) {
                let (sender, permit) = oneshot::channel();
                granted.push(sender);
                self.granted.send_modify(|granted| _ = granted.insert(number, false));
                loans.insert(number, self.hold(number, async { permit.await.ok() }));
            }
            self.shared.inbox.send(Command::HeldThreads {
                element: info.id,
                sources: info.row_sources.clone(),
                granted,
            });
        }
        for &number in wanted {
            let host = self.host.clone();
            loans.entry(number).or_insert_with(|| self.hold(number, async move { Some(host.acquire(None).await) }));
        }
    }

    fn hold(
        &self,
        number: u64,
        permit: impl Future<Output = Option<Permit>> + Send + 'static,
    ) -> AbortOnDropHandle<()> {
        let granted = self.granted.clone();
        AbortOnDropHandle::new(tokio::spawn(async move {
            let Some(permit) = permit.await else { return };
            granted.send_modify(|granted| _ = granted.insert(number, false));
            permit.preempted.cancelled().await;
            granted.send_modify(|granted| _ = granted.insert(number, true));
            pending().await
        }))
    }

    /// Counts requests that it has sent while it could not ask.
    pub fn count_requests(&self, source: String, requests: u32) {
        self.shared.inbox.send(Command::Sent(source, requests));
    }

    /// Loads rows that the collector has forwarded into the warehouse.
    pub async fn load_forwarded(self: &Arc<Self>, batch: File) -> Result<(), heddle_runner::Error> {
        let (mut spec, stop) = (self.spec.clone(), self.host.stop.clone());
        if spec.only_failed_rows {
            spec.pipeline.on_error = Some(OnError::Continue);
        }
        // Finite work has held a thread of the warehouse since it started.
        let is_streaming_load =
            spec.pipeline.is_streaming() && spec.pipeline.row_sources().any(|source| source == WAREHOUSE);
        let warehouse = is_streaming_load.then(|| vec![spec.config.resolve(WAREHOUSE).to_owned()]);
        let _thread = match warehouse {
            Some(sources) => stop.run_until_cancelled(self.host.acquire(Some(sources))).await,
            None => None,
        };
        let refused = self.shared.runner.deliver(spec, batch, Arc::new(ForwardedHost(self.clone())), stop).await?;
        self.refused.fetch_add(refused, Ordering::Relaxed);
        Ok(())
    }

    pub(super) fn corrected(&self, rows: RowCounts) -> RowCounts {
        let refused = self.refused.load(Ordering::Relaxed);
        RowCounts { written: rows.written.saturating_sub(refused), failed: rows.failed.saturating_add(refused), ..rows }
    }

    /// Returns once the end is stored.
    pub async fn end(&self, outcome: Outcome, rows: RowCounts) -> Result<()> {
        let kept = self.shared.store.failed_rows(self.epoch.element.run, Some(self.spec.name.clone()), 0, 1).await?;
        let outcome = match (outcome, kept.items.first()) {
            (Outcome::Succeeded, Some(first)) => Outcome::RowsFailed(format!(
                "the warehouse refused {} of the rows, such as {}",
                kept.total, first.error
            )),
            (Outcome::Succeeded, None) => Outcome::Succeeded,
            (Outcome::Listed(tables), _) if self.spec.lists_tables() => Outcome::Listed(tables),
            (Outcome::Listed(_), _) => {
                Outcome::Failed("the collector has listed tables for work that has none".to_owned())
            }
            (Outcome::Failed(error), _) if error.contains(OUTDATED) && self.epoch.attempt < MAX_RESTARTS => {
                Outcome::Interrupted("the collector must learn what the warehouse has by now".to_owned())
            }
            (Outcome::Failed(error), _) => Outcome::Failed(shortened(error)),
            (Outcome::RowsFailed(error), _) => Outcome::RowsFailed(shortened(error)),
            (Outcome::Interrupted(why), _) => Outcome::Interrupted(shortened(why)),
        };
        let epoch = self.epoch;
        self.shared.inbox.ask(|done| Command::Fleet(super::News::Ended { epoch, outcome, rows, done })).await
    }

    /// The engine has ended this attempt.
    pub(super) fn close(&self) {
        self.host.stop.cancel();
        lock(&self.loans).clear();
    }

    pub fn is_closed(&self) -> bool {
        self.host.stop.is_cancelled()
    }

    pub async fn closed(&self) {
        self.host.stop.cancelled().await;
    }
}

/// The host of a forwarded batch's load. The counts and the position are the collector's to tell.
struct ForwardedHost(Arc<RemoteWork>);

impl Host for ForwardedHost {
    fn request<'a>(&'a self, source: &'a str) -> BoxFuture<'a, ()> {
        self.0.host.request(source)
    }

    fn pause(&self, source: &str, length: Duration) {
        self.0.host.pause(source, length);
    }

    fn acquire_thread(&self) -> BoxFuture<'_, Box<dyn ThreadPermit>> {
        Box::pin(pending())
    }

    fn save(&self, checkpoint: Checkpoint) -> BoxFuture<'_, Result<(), String>> {
        let RemoteWork { epoch, spec, shared, .. } = &*self.0;
        Box::pin(async move {
            let kept = shared.store.keep_failed(epoch.element.run, &spec.name, checkpoint.failed).await;
            kept.map_err(|error| format!("{error:#}"))
        })
    }

    fn failed_rows(&self, after: u64) -> BoxFuture<'_, Result<Vec<FailedRowRecord>, String>> {
        self.0.host.failed_rows(after)
    }

    fn forward(&self, batch: File) -> BoxFuture<'_, Result<(), String>> {
        self.0.host.forward(batch)
    }

    fn progress(&self, _: Progress) {}

    fn log(&self, level: Level, message: String) {
        if level != Level::Info {
            self.0.host.log(level, message);
        }
    }
}
