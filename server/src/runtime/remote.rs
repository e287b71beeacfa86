//! Work that runs on a collector, as the server sees it. It has the same host as work here, called from afar.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::future::pending;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use futures_util::future::BoxFuture;
use heddle_engine::{Epoch, Outcome, RowCounts};
use heddle_model::{Config, Decision, ElementType, Level, OnError, Span, WAREHOUSE};
use heddle_pipeline::{Checkpoint, Host, Job, KeptRow, Loan, OUTDATED, Progress};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::Command;
use super::host::{WorkHost, shortened};
use super::work::Workshop;
use crate::{lock, now};

/// Up to so many attempts, one that has found its knowledge of the warehouse outdated uses up no retry.
const MAX_RESTARTS: usize = 100;

pub struct RemoteWork {
    pub epoch: Epoch,
    job: Job,
    host: Arc<WorkHost>,
    workshop: Workshop,
    /// The row threads that it wants or has, by the collector's numbers. They outlast a connection.
    loans: Mutex<BTreeMap<u64, AbortOnDropHandle<()>>>,
    /// Those that it has, each with whether it is recalled.
    pub granted: watch::Sender<BTreeMap<u64, bool>>,
    /// Rows that the collector counts as written, and that the warehouse then refused.
    refused: AtomicU64,
    /// A delivery that comes again over a new connection waits here for the first to end.
    pub deliveries: tokio::sync::Mutex<()>,
}

impl RemoteWork {
    pub(super) fn new(epoch: Epoch, job: Job, host: Arc<WorkHost>, workshop: Workshop) -> Self {
        let (loans, granted, refused, deliveries) = Default::default();
        Self { epoch, job, host, workshop, loans, granted, refused, deliveries }
    }

    pub fn collector(&self) -> &str {
        self.job.collector.as_deref().unwrap_or_default()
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
        let named = self.job.pipeline.row_sources().chain([self.job.pipeline.from.source.as_str()]);
        named.filter(|name| *name != WAREHOUSE)
    }

    /// For how much longer a source wants quiet.
    pub fn pause_of(&self, source: &str) -> Span {
        lock(&self.workshop.pauses).get(source).map(|until| *until - now()).unwrap_or_default()
    }

    /// The job as the collector is to run it, with the secrets of its own sources and no others.
    pub async fn definition(&self) -> Result<Job> {
        let mut job = self.host.with_saved_state(self.job.clone()).await?;
        job = self.workshop.runner.with_warehouse_state(job, self.host.stop.clone()).await?;
        if job.pipeline.element == ElementType::Metric && job.pipeline.to.source() == WAREHOUSE {
            job.last_measurement_time = self.workshop.runner.last_measurement(&job, self.host.stop.clone()).await?;
        }
        let own = |name: &str| Some((name.to_owned(), self.job.config.sources.get(name)?.clone()));
        job.config = Config { sources: self.sources().filter_map(own).collect(), ..Config::default() }.into();
        Ok(job)
    }

    /// Asks for the loans that are new, and returns those that are no longer named.
    pub fn set_loans(&self, wanted: &BTreeSet<u64>) {
        let mut loans = lock(&self.loans);
        loans.retain(|number, _| wanted.contains(number));
        self.granted.send_modify(|granted| granted.retain(|number, _| wanted.contains(number)));
        for &number in wanted.iter().take(self.job.threads as usize + 1).filter(|_| !self.host.stop.is_cancelled()) {
            let (host, granted) = (self.host.clone(), self.granted.clone());
            let hold = async move {
                let permit = host.borrow(None).await;
                granted.send_modify(|granted| _ = granted.insert(number, false));
                permit.recalled.cancelled().await;
                granted.send_modify(|granted| _ = granted.insert(number, true));
                pending().await
            };
            loans.entry(number).or_insert_with(|| AbortOnDropHandle::new(tokio::spawn(hold)));
        }
    }

    /// Loads rows that the collector has forwarded into the warehouse.
    pub async fn land(self: &Arc<Self>, parcel: File) -> Result<(), heddle_pipeline::Error> {
        let (mut job, stop) = (self.job.clone(), self.host.stop.clone());
        if job.only_failed_rows {
            job.pipeline.on_error = Some(OnError::Continue);
        }
        // Finite work has held a thread of the warehouse since it started.
        let is_endless_load = job.pipeline.is_endless() && job.pipeline.row_sources().any(|source| source == WAREHOUSE);
        let warehouse = is_endless_load.then(|| vec![job.config.resolve(WAREHOUSE).to_owned()]);
        let _thread = match warehouse {
            Some(sources) => stop.run_until_cancelled(self.host.borrow(Some(sources))).await,
            None => None,
        };
        let refused = self.workshop.runner.deliver(job, parcel, Arc::new(Landing(self.clone())), stop).await?;
        self.refused.fetch_add(refused, Ordering::Relaxed);
        Ok(())
    }

    pub(super) fn corrected(&self, rows: RowCounts) -> RowCounts {
        let refused = self.refused.load(Ordering::Relaxed);
        RowCounts { written: rows.written.saturating_sub(refused), failed: rows.failed.saturating_add(refused), ..rows }
    }

    /// Returns once the end is stored.
    pub async fn end(&self, outcome: Outcome, rows: RowCounts) -> Result<()> {
        let kept = self.workshop.store.failed_rows(self.epoch.element.run, Some(self.job.name.clone()), 0, 1).await?;
        let outcome = match (outcome, kept.items.first()) {
            (Outcome::Succeeded, Some(first)) => Outcome::RowsFailed(format!(
                "the warehouse refused {} of the rows, such as {}",
                kept.total, first.error
            )),
            (Outcome::Succeeded, None) => Outcome::Succeeded,
            (Outcome::Failed(error), _) if error.contains(OUTDATED) && self.epoch.attempt < MAX_RESTARTS => {
                Outcome::Interrupted("the collector must learn what the warehouse has by now".to_owned())
            }
            (Outcome::Failed(error), _) => Outcome::Failed(shortened(error)),
            (Outcome::RowsFailed(error), _) => Outcome::RowsFailed(shortened(error)),
            (Outcome::Interrupted(why), _) => Outcome::Interrupted(shortened(why)),
        };
        let epoch = self.epoch;
        self.workshop.inbox.ask(|done| Command::Fleet(super::News::Ended { epoch, outcome, rows, done })).await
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

/// The host of a parcel's load. The counts and the position are the collector's to tell.
struct Landing(Arc<RemoteWork>);

impl Host for Landing {
    fn request<'a>(&'a self, source: &'a str) -> BoxFuture<'a, ()> {
        self.0.host.request(source)
    }

    fn pause(&self, source: &str, length: Duration) {
        self.0.host.pause(source, length);
    }

    fn borrow_thread(&self) -> BoxFuture<'_, Box<dyn Loan>> {
        Box::pin(pending())
    }

    fn save(&self, checkpoint: Checkpoint) -> BoxFuture<'_, Result<(), String>> {
        let RemoteWork { epoch, job, workshop, .. } = &*self.0;
        Box::pin(async move {
            let kept = workshop.store.keep_failed(epoch.element.run, &job.name, checkpoint.failed).await;
            kept.map_err(|error| format!("{error:#}"))
        })
    }

    fn failed_rows(&self, after: u64) -> BoxFuture<'_, Result<Vec<KeptRow>, String>> {
        self.0.host.failed_rows(after)
    }

    fn forward(&self, parcel: File) -> BoxFuture<'_, Result<(), String>> {
        self.0.host.forward(parcel)
    }

    fn progress(&self, _: Progress) {}

    fn log(&self, level: Level, message: String) {
        if level != Level::Info {
            self.0.host.log(level, message);
        }
    }
}
