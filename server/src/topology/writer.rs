//! DataIn's single writer: bulks in order of arrival, one transaction each.

use std::convert::Infallible;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures_util::future::BoxFuture;
use heddle_model::{Bulk, BulkCounts, BulkReport, BulkStatus, CiTypes};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use tokio::task::spawn_blocking;

use super::check::{Checked, Unreadable, check};
use super::parse::parse;
use super::reconcile::{Found, Reconciler};
use super::reindex::reindex;
use super::wording::Wording;
use super::{DataIn, RETENTION, merge};
use crate::store::topology::{NewBulk, Pending, ci_id};
use crate::{lock, now};

/// How many bulks are parsed and checked while one is written.
const AHEAD: usize = 3;
const RETRY: Duration = Duration::from_secs(1);
/// The body sizes, in bytes, that get a [`HeadStart`]. It costs a copy of the body.
const WORTH_A_HEAD_START: Range<usize> = 16 << 10..8 << 20;

/// After a bulk with this many changes, an idle writer checkpoints SQLite's write-ahead log.
const WORTH_A_CHECKPOINT: u64 = 1_000;

struct Prepared {
    report: BulkReport,
    types: CiTypes,
    bulk: Bulk,
    checked: Checked,
}

/// A bulk that is parsed and checked while it is being queued, so that an idle writer can begin sooner.
pub(super) struct HeadStart(BoxFuture<'static, Result<Prepared>>);

impl HeadStart {
    pub fn on(NewBulk { report, rules, body, .. }: &NewBulk) -> Option<Self> {
        WORTH_A_HEAD_START.contains(&body.len()).then(|| {
            let pending = Pending { report: report.clone(), rules: rules.clone(), body: body.clone() };
            Self(Box::pin(on_own_thread("datain-parser", async { prepare(pending) })))
        })
    }
}

/// Runs CPU-heavy async work on its own thread, until the returned future is dropped. On Tokio's pool it would move
/// between threads, and the allocator would keep a bulk's worth of memory for each.
fn on_own_thread<T: Send + 'static>(
    name: &'static str,
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> impl Future<Output = Result<T>> {
    let ((mut reply, result), runtime) = (oneshot::channel(), Handle::current());
    let until_unwanted = async move {
        tokio::select! {
            biased;
            () = reply.closed() => {}
            result = work => drop(reply.send(result)),
        }
    };
    let started = std::thread::Builder::new().name(name.to_owned()).spawn(move || runtime.block_on(until_unwanted));
    async move {
        started?;
        result.await.context("Heddle met an internal error")?
    }
}

/// Never ends. After an error it begins again at the head of the queue.
pub(super) async fn run(data_in: Arc<DataIn>) {
    loop {
        let (ahead, prepared) = mpsc::channel(AHEAD);
        let reading = on_own_thread("datain-reader", read_ahead(data_in.clone(), ahead));
        // The bulks that were read before the reader failed are still written.
        let error = match on_own_thread("datain-writer", write_all(data_in.clone(), prepared)).await {
            Ok(()) => reading.await.err(),
            Err(error) => Some(error),
        };
        let error = error.map(|error| format!("{error:#}"));
        if data_in.queue.borrow().error != error {
            tracing::error!("DataIn cannot go on until this mends: {}", error.as_deref().unwrap_or_default());
        }
        data_in.queue.send_modify(|queue| (queue.applying, queue.error) = (None, error));
        tokio::time::sleep(RETRY).await;
    }
}

async fn read_ahead(data_in: Arc<DataIn>, ahead: mpsc::Sender<Prepared>) -> Result<Infallible> {
    data_in.measured(data_in.log.queue()).await?;
    let mut queue = data_in.queue.subscribe();
    let mut after = queue.borrow().last_ended;
    loop {
        let place = ahead.reserve().await?;
        let last_received = queue.wait_for(|queue| queue.last_received > after).await?.last_received;
        let head_start = lock(&data_in.head_start).take();
        if let Some((report, HeadStart(prepared))) = head_start.filter(|(report, _)| report.id > after) {
            after = report.id;
            place.send(Prepared { report, ..prepared.await? });
            continue;
        }
        match data_in.log.next_pending(after).await? {
            Some(pending) => {
                after = pending.report.id;
                place.send(prepare(pending)?);
            }
            None => after = last_received,
        }
    }
}

fn prepare(Pending { report, rules, body }: Pending) -> Result<Prepared> {
    let types = serde_json::from_str(&rules)?;
    let (bulk, unreadable) = parse(&body).with_context(|| format!("the store has spoilt bulk {}", report.id))?;
    drop(body);
    let checked = check(&bulk, &types, unreadable);
    Ok(Prepared { report, types, bulk, checked })
}

async fn write_all(data_in: Arc<DataIn>, mut ahead: mpsc::Receiver<Prepared>) -> Result<()> {
    while let Some(mut prepared) = ahead.recv().await {
        data_in.queue.send_modify(|queue| queue.applying = Some(prepared.report.id));
        if let Some(merge) = &prepared.report.merge {
            prepared.bulk = merge::bulk_of(&data_in.graph, merge).await?;
            prepared.checked = check(&prepared.bulk, &prepared.types, Unreadable::default());
            prepared.report.size = prepared.bulk.size() as u64;
        }
        let report = apply(&data_in, &prepared).await?;
        let is_large = report.size >= WORTH_A_CHECKPOINT;
        spawn_blocking(move || drop(prepared));
        data_in.measured(data_in.log.finish(report, RETENTION)).await?;
        if is_large && ahead.is_empty() {
            data_in.graph.checkpoint().await?;
        }
    }
    Ok(())
}

async fn apply(data_in: &DataIn, prepared: &Prepared) -> Result<BulkReport> {
    let Prepared { report, types, bulk, checked } = prepared;
    let (mut report, started) = (report.clone(), Instant::now());
    // A group that its enrichment refused comes through the queue only to be logged.
    if !report.errors.is_empty() {
        return Ok(ended(failed(report), started));
    }
    let mut writer = data_in.graph.write().await?;
    if writer.last_bulk >= report.id {
        // The graph has committed this bulk already, but a crash came before the log recorded that.
        let (last, outcome) = data_in.graph.last_outcome().await?;
        report.status = BulkStatus::Applied;
        return Ok(if last == report.id { serde_json::from_str(&outcome)? } else { ended(report, started) });
    }
    if reindex(&mut writer, types).await? {
        writer.commit_rules().await?;
        writer = data_in.graph.write().await?;
    }

    let rules = writer.rules.clone();
    let mut reconciler = Reconciler::run(&mut writer, bulk, checked, &rules).await?;
    record(prepared, &reconciler, &mut report);
    if report.strict && !report.errors.is_empty() {
        return Ok(ended(failed(report), started));
    }
    reconciler.write(&mut writer).await?;
    report.counts = BulkCounts { failed: report.errors.len() as u64, ..reconciler.counts };
    let mut report = ended(BulkReport { status: BulkStatus::Applied, ..report }, started);
    writer.commit_bulk(report.id, serde_json::to_string(&report)?).await?;
    report.seconds = Some(started.elapsed().as_secs_f64());
    Ok(report)
}

/// Adds each item's error, and each `ref`'s ID.
fn record(Prepared { types, bulk, checked, .. }: &Prepared, reconciler: &Reconciler<'_>, report: &mut BulkReport) {
    let shows_refs = report.element.is_none();
    let wording = Wording { id: report.id, bulk, checked, types, shows_refs };
    let mut ids = Vec::new();
    for (place, found) in reconciler.found.iter().enumerate() {
        match (found, &bulk.cis[place].handle) {
            (Found::Bad(fault), _) => report.errors.push(wording.ci_error(place, fault)),
            (Found::Ci(id), Some(handle)) if shows_refs && checked.definers[place] == place => {
                ids.push((handle.clone(), ci_id(*id)))
            }
            _ => {}
        }
    }
    report.ids = ids.into_iter().collect();
    report
        .errors
        .extend(reconciler.bad_relationships.iter().map(|(place, fault)| wording.relationship_error(*place, fault)));
}

fn failed(mut report: BulkReport) -> BulkReport {
    report.ids.clear();
    BulkReport {
        status: BulkStatus::Failed,
        counts: BulkCounts { failed: report.size, ..BulkCounts::default() },
        ..report
    }
}

fn ended(report: BulkReport, started: Instant) -> BulkReport {
    let seconds = Some(started.elapsed().as_secs_f64());
    BulkReport { ended_at: Some(now()), seconds, error_count: report.errors.len() as u64, ..report }
}
