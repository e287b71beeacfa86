//! A gateway's events through its pipeline. Each call is one attempt on one thread, which the caller holds.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use heddle_model::Level;
use tokio_util::sync::CancellationToken;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Journal, Round};
use crate::endless::Arrival;
use crate::error::{Error, Result};
use crate::format::read_events;
use crate::host::{Checkpoint, Host, KeptRow, Loan, Progress};
use crate::listener::{Condition, Event, Intake};
use crate::rows::Output;
use crate::runner::job_context;
use crate::steps::{Record, Steps};
use crate::thread::on_thread;
use crate::{Job, Runner};

pub(crate) struct Events {
    /// Each with what its idempotency keys rest on.
    pub events: Vec<(u64, Event)>,
    /// That also is its row's number, and rises.
    pub are_numbered: bool,
}

impl Arrival for Events {
    fn is_empty(&self) -> bool {
        self.events.is_empty()
    }

    fn read(&self, mut output: Output) -> Result<Output> {
        read_events(&self.events, self.are_numbered, &mut output).map(|()| output)
    }
}

type Keep = Box<dyn Fn(Vec<KeptRow>) -> BoxFuture<'static, Result<(), String>> + Send + Sync>;

/// The host of rows that are only read.
pub(crate) struct Catcher {
    keep: Option<Keep>,
    warned: Option<Arc<dyn Intake>>,
}

impl Catcher {
    pub fn passing(
        keep: impl Fn(Vec<KeptRow>) -> BoxFuture<'static, Result<(), String>> + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self { keep: Some(Box::new(keep)), warned: None })
    }

    /// Shows warnings as a listener's trouble.
    pub fn warning(intake: Arc<dyn Intake>) -> Arc<Self> {
        Arc::new(Self { keep: None, warned: Some(intake) })
    }
}

impl Host for Catcher {
    fn request<'a>(&'a self, _: &'a str) -> BoxFuture<'a, ()> {
        Box::pin(async {})
    }

    fn pause(&self, _: &str, _: Duration) {}

    fn borrow_thread(&self) -> BoxFuture<'_, Box<dyn Loan>> {
        Box::pin(std::future::pending())
    }

    fn save(&self, checkpoint: Checkpoint) -> BoxFuture<'_, Result<(), String>> {
        let keep = self.keep.as_ref().filter(|_| !checkpoint.failed.is_empty());
        keep.map_or(Box::pin(async { Ok(()) }), |keep| keep(checkpoint.failed))
    }

    fn failed_rows(&self, _: u64) -> BoxFuture<'_, Result<Vec<KeptRow>, String>> {
        Box::pin(async { Ok(Vec::new()) })
    }

    fn forward(&self, _: std::fs::File) -> BoxFuture<'_, Result<(), String>> {
        Box::pin(async { Err("gateways run on the server".to_owned()) })
    }

    fn progress(&self, _: Progress) {}

    fn log(&self, level: Level, message: String) {
        if let Some(intake) = self.warned.as_ref().filter(|_| level == Level::Warning) {
            intake.report(Condition::Down(message));
        }
    }
}

impl Runner {
    /// Takes events, in the rising order of their numbers, through a pipeline that has no origin. Those that fail go to
    /// [`Host::save`] under their numbers, before a load of the others commits. After an error a table or a file has
    /// none of them. A source that is down is waited for. The caller holds their one thread, so [`Host::borrow_thread`] must answer at once.
    pub async fn handle(
        &self,
        job: Job,
        events: Vec<(u64, Event)>,
        host: Arc<dyn Host>,
        stop: CancellationToken,
    ) -> Result<(), Error> {
        let (context, round) = (
            job_context(&job, host.clone(), stop).patient(),
            Round::of(Arc::new(Events { events, are_numbered: true })),
        );
        match Box::pin(self.attempt(job, Some(&round), host, &context)).await {
            Err(error) if !error.is_final() => Err(context.scrubbed(error)),
            _ => Ok(()),
        }
    }

    /// A hash of the values by which each event keeps its order. One that will fail before a request has none.
    pub async fn partitions(&self, mut job: Job, events: Vec<(u64, Event)>) -> Result<BTreeMap<u64, u64>, Error> {
        let names = job.pipeline.partition().to_vec();
        let mut made = job.pipeline.steps.iter().flat_map(|step| &step.set).flat_map(|columns| columns.keys());
        if !made.any(|column| names.iter().any(|name| name.eq_ignore_ascii_case(column))) {
            job.pipeline.steps.clear();
        }
        let host = Catcher::passing(|_| Box::pin(async { Ok(()) }));
        let journal = Arc::new(Journal::new(&job, host.clone(), self.spool_folder()));
        let context = job_context(&job, host, CancellationToken::new()).keeping(journal);
        let round = Round::of(Arc::new(Events { events, are_numbered: true }));
        let mut rows = round.collect(self.spool_folder(), None, &context).await?;
        rows.settle_notation(&job.pipeline.from);
        rows.request_types(&job.pipeline.from.types)?;
        let steps = Steps::new(self, &job, &rows.columns, &context)?;
        on_thread(move || {
            let (known, mut partitions) = (steps.scope(steps.local()), BTreeMap::new());
            for batch in rows.spool.batches() {
                for row in batch?.rows() {
                    let mut made = Vec::new();
                    if !matches!(steps.start(row, &mut made), Ok(true)) {
                        continue;
                    }
                    // A column that only a request will make is NULL here, so such events all keep their order.
                    let cell = |name: &String| known.find(name)?.cell(Record { row, made: &made }).ok();
                    let hash = |hash, name| {
                        xxh3_64_with_seed(cell(name).map(|cell| cell.text).unwrap_or_default().as_bytes(), hash)
                    };
                    partitions.insert(row.number(), names.iter().fold(0, hash));
                }
            }
            Ok(partitions)
        })
        .await
    }
}
