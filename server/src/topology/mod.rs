//! The topology: enrichments' temporary caches, and DataIn, which applies their bulks to the graph.

mod cache;
mod check;
mod keys;
mod merge;
mod parse;
mod pipelines;
mod reconcile;
mod reindex;
mod wording;
mod writer;

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::{Result, bail};
use heddle_model::{
    Bulk, BulkId, BulkQueue, BulkReport, BulkStatus, ChangeTotals, CiMerge, CiTypes, MAX_BULK_CHANGES, RunId, count,
};
use tokio::sync::{Mutex, Semaphore, SemaphorePermit, watch};
use tokio_util::task::AbortOnDropHandle;

use self::writer::HeadStart;
use crate::runtime::LiveState;
use crate::store::Lease;
use crate::store::topology::{self as store, BulkLog, Graph, NewBulk, Retention};
use crate::{lock, now};

pub const MAX_BULK_BYTES: usize = 64 << 20;
const MAX_QUEUED_BULKS: u64 = 500;
const MAX_QUEUED_BYTES: u64 = 1 << 30;
/// How many bodies may be in memory on their way to the queue.
const MAX_UPLOADS: usize = 8;
const RETENTION: Retention = Retention { bulks: 100_000, details: 1_000_000 };

#[derive(Clone)]
pub struct Topology {
    data_in: Arc<DataIn>,
    /// Where caches spill.
    data_dir: PathBuf,
    writer: Arc<AbortOnDropHandle<()>>,
    /// The source of the current configuration, once [`Topology::follow`] has set it.
    live_state: Arc<OnceLock<watch::Receiver<LiveState>>>,
}

struct DataIn {
    graph: Graph,
    log: BulkLog,
    queue: watch::Sender<BulkQueue>,
    /// Held from a change of the stored queue until `queue` shows it.
    intake_lock: Mutex<()>,
    uploads: Semaphore,
    /// The early parse of the latest bulk that found the queue empty, until the reader takes it.
    head_start: std::sync::Mutex<Option<(BulkReport, HeadStart)>>,
    /// New bulks are numbered above what the graph has applied, even if the log was lost.
    floor: BulkId,
}

#[derive(Debug, thiserror::Error)]
pub enum Refused {
    #[error("The body is not a bulk: {0}")]
    Malformed(String),
    #[error("The bulk has {} CIs and relationships, and one may have at most {}. Split it, keeping connected items together",
        count(*.0 as u64), count(MAX_BULK_CHANGES as u64))]
    TooLarge(usize),
    #[error("DataIn's queue is full: it holds {MAX_QUEUED_BULKS} bulks or {} MB. Send this again in a moment", count(MAX_QUEUED_BYTES >> 20))]
    Full,
}

impl DataIn {
    /// Runs a change of the log, and publishes the state of the queue that it returns.
    async fn measured(&self, change: impl Future<Output = Result<BulkQueue>>) -> Result<()> {
        let _guard = self.intake_lock.lock().await;
        self.show(change.await?);
        Ok(())
    }

    fn show(&self, stored: BulkQueue) {
        self.queue.send_modify(|queue| {
            let is_stuck = stored.bulks > 0 && stored.last_ended == queue.last_ended;
            let (applying, error) =
                (queue.applying.filter(|id| *id > stored.last_ended), queue.error.take().filter(|_| is_stuck));
            *queue = BulkQueue { max_bulks: MAX_QUEUED_BULKS, max_bytes: MAX_QUEUED_BYTES, applying, error, ..stored };
        });
    }

    /// Gives the bulk back if the queue is full.
    async fn enqueue(self: Arc<Self>, bulk: NewBulk) -> Result<Result<BulkReport, Box<NewBulk>>> {
        let _guard = self.intake_lock.lock().await;
        if let Some(key) = &bulk.idempotency_key
            && let Some(first) = self.log.by_key(key).await?
        {
            // The first commit may have seemed to fail, in which case the writer has not heard of the bulk.
            self.show(self.log.queue().await?);
            return Ok(Ok(first));
        }
        if !has_room(&self.queue.borrow()) {
            return Ok(Err(bulk.into()));
        }
        let head_start = if self.queue.borrow().bulks == 0 { HeadStart::on(&bulk) } else { None };
        let (report, queue) = self.log.enqueue(bulk, self.floor).await?;
        if let Some(head_start) = head_start.filter(|_| queue.bulks == 1) {
            *lock(&self.head_start) = Some((report.clone(), head_start));
        }
        self.show(queue);
        Ok(Ok(report))
    }
}

fn has_room(queue: &BulkQueue) -> bool {
    queue.bulks < MAX_QUEUED_BULKS && queue.bytes < MAX_QUEUED_BYTES
}

impl Topology {
    /// Takes the same arguments as the store, which must be open. The writer resumes what was left in the queue.
    pub async fn open(data_dir: &Path, lease: Option<&Lease>) -> Result<Self> {
        let (graph, log) = store::open(data_dir, lease).await?;
        let (floor, queue) = (graph.last_outcome().await?.0, log.queue().await?);
        let uploads = Semaphore::new(MAX_UPLOADS);
        let data_in = Arc::new(DataIn {
            graph,
            log,
            queue: watch::Sender::default(),
            intake_lock: Mutex::new(()),
            uploads,
            head_start: None.into(),
            floor,
        });
        data_in.show(queue);
        let writer = Arc::new(AbortOnDropHandle::new(tokio::spawn(writer::run(data_in.clone()))));
        Ok(Self { data_in, data_dir: data_dir.to_owned(), writer, live_state: Arc::default() })
    }

    pub fn graph(&self) -> &Graph {
        &self.data_in.graph
    }

    pub fn log(&self) -> &BulkLog {
        &self.data_in.log
    }

    /// The state of the queue, which changes whenever a bulk is accepted, begun or ended.
    pub fn queue(&self) -> watch::Receiver<BulkQueue> {
        self.data_in.queue.subscribe()
    }

    /// Marks the report as applying if its bulk is being written, which the log stores only as queued.
    pub fn with_present_status(&self, mut report: BulkReport) -> BulkReport {
        if report.status == BulkStatus::Queued && self.data_in.queue.borrow().applying == Some(report.id) {
            report.status = BulkStatus::Applying;
        }
        report
    }

    /// Hold this while a body is read and submitted.
    pub async fn upload_permit(&self) -> Result<SemaphorePermit<'_>> {
        Ok(self.data_in.uploads.acquire().await?)
    }

    /// Queues a bulk's JSON durably, to be identified by `types`. A known idempotency `key` returns the earlier report.
    pub async fn submit(
        &self,
        body: String,
        strict: bool,
        key: Option<&str>,
        types: &CiTypes,
    ) -> Result<Result<BulkReport, Refused>> {
        let outline = match tokio::task::block_in_place(|| parse::outline(&body)) {
            Ok(outline) if outline.size > MAX_BULK_CHANGES as usize => return Ok(Err(Refused::TooLarge(outline.size))),
            Ok(outline) => outline,
            Err(why) => return Ok(Err(Refused::Malformed(why))),
        };
        let (size, strict) = (outline.size as u64, strict || outline.strict);
        let bulk = NewBulk {
            report: BulkReport { size, strict, received_at: now(), ..BulkReport::default() },
            idempotency_key: key.map(|key| format!("client {key}")),
            rules: serde_json::to_string(types)?,
            body,
        };
        Ok(self.enqueue(bulk).await?.map_err(|_| Refused::Full))
    }

    /// Queues what a user does to a single CI: a bulk, or an empty one that stands for a merge.
    pub async fn submit_edit(
        &self,
        user: String,
        bulk: &Bulk,
        merge: Option<CiMerge>,
        types: &CiTypes,
    ) -> Result<Result<BulkReport, Refused>> {
        let (size, user) = (bulk.size() as u64, Some(user));
        let report = BulkReport { size, strict: true, user, merge, received_at: now(), ..BulkReport::default() };
        let (rules, body) = (serde_json::to_string(types)?, serde_json::to_string(bulk)?);
        Ok(self.enqueue(NewBulk { report, idempotency_key: None, rules, body }).await?.map_err(|_| Refused::Full))
    }

    /// Runs in its own task, so that a cancelled caller cannot leave a stored bulk that the writer has not heard of.
    async fn enqueue(&self, bulk: NewBulk) -> Result<Result<BulkReport, Box<NewBulk>>> {
        tokio::spawn(self.data_in.clone().enqueue(bulk)).await?
    }

    async fn enqueue_when_there_is_room(&self, mut bulk: NewBulk) -> Result<BulkReport> {
        loop {
            match self.enqueue(bulk).await? {
                Ok(report) => return Ok(report),
                Err(returned) => bulk = *returned,
            }
            self.queue().wait_for(has_room).await?;
        }
    }

    /// Resolves once this bulk and all before it are applied or have failed.
    pub async fn ended(&self, bulk: BulkId) {
        _ = self.queue().wait_for(|queue| queue.last_ended >= bulk).await;
    }

    /// Resolves once all bulks that are queued now have ended. Fails while the writer cannot go on.
    pub async fn caught_up(&self) -> Result<()> {
        let mut queue = self.queue();
        let last = queue.borrow().last_received;
        let queue = queue.wait_for(|queue| queue.last_ended >= last || queue.error.is_some()).await?;
        match queue.error.as_ref().filter(|_| queue.last_ended < last) {
            Some(error) => bail!("DataIn cannot apply its queue: {error}"),
            None => Ok(()),
        }
    }

    /// `None` for a run that has sent nothing.
    pub async fn changes_of(&self, run: RunId) -> Result<Option<ChangeTotals>> {
        let totals: ChangeTotals = self.log().totals(run).await?.into_values().sum();
        Ok(Some(totals).filter(|totals| totals.bulks > 0))
    }

    /// A bulk that is being applied is rolled back, and stays at the head of the queue.
    pub async fn close(&self) {
        self.writer.abort();
        self.data_in.log.close().await;
        self.data_in.graph.close().await;
    }
}
