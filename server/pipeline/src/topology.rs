//! The topology as an origin and as a destination. The graph itself is the server's.

use std::sync::Arc;

use futures_util::TryStreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use heddle_model::{Bulk, Format, Origin};
use tokio::sync::mpsc;

use crate::collect::Collected;
use crate::context::Context;
use crate::error::{Cause, Error, Result};
use crate::format::Parser;
use crate::rows::{Output, Spool};
use crate::steps::ChangeMaker;
use crate::thread::on_thread;
use crate::{Job, Runner};

/// How many changes go to the cache at once.
const CHANGES_PER_STEP: usize = 2_000;

pub trait GraphAccess: Send + Sync {
    /// For one attempt at an enrichment, or one round of an endless one.
    fn cache(&self, job: &Job) -> Box<dyn ChangeCache>;
    /// The origin's rows as one JSON array after another.
    fn read(&self, origin: &Origin) -> BoxStream<'static, Result<Vec<u8>, String>>;
}

/// An enrichment's temporary cache. Either future may be dropped; the bulks that are queued by then stay queued.
pub trait ChangeCache: Send {
    /// Takes rows' numbers and changes. In a row each CI has a ref of its own, and each end is one of those.
    fn add<'a>(&'a mut self, rows: &'a [(u64, Bulk)]) -> BoxFuture<'a, Result<(), String>>;
    /// Resolves once all is in DataIn's durable queue.
    fn finish(self: Box<Self>) -> BoxFuture<'static, Result<Sent, String>>;
}

/// What a cache has handed to DataIn.
#[derive(Debug, Default)]
pub struct Sent {
    pub bulks: u64,
    /// After repeats were merged.
    pub changes: u64,
    /// Of the first few connected groups that are above the chunk size.
    pub warnings: Vec<String>,
    /// One for each group that no bulk can hold.
    pub refusals: Vec<String>,
}

impl Runner {
    /// A runner without one is a collector's.
    pub fn with_topology(self, topology: Arc<dyn GraphAccess>) -> Self {
        Self { topology: Some(topology), ..self }
    }

    fn graph(&self) -> Result<&dyn GraphAccess> {
        self.topology.as_deref().ok_or_else(|| Error::new("only the server can reach the topology"))
    }

    pub(crate) async fn read_topology(&self, origin: &Origin, output: Output) -> Result<()> {
        let pages = self.graph()?.read(origin).map_ok(Into::into);
        let pages = pages.map_err(|problem| std::io::Error::other(format!("cannot read the topology: {problem}")));
        Parser::new(origin, output)?.parse_stream(Format::Json, pages).await
    }

    /// Returns how many rows' changes were sent.
    pub(crate) async fn enrich(&self, job: &Job, rows: Collected, context: &Context) -> Result<u64> {
        let (mut cache, maker) = (self.graph()?.cache(job), ChangeMaker::new(job, &rows.columns, context)?);
        let ((sender, mut made), own_context) = (mpsc::channel(1), context.clone());
        let making = on_thread(move || make_all(&rows.spool, &maker, &sender, &own_context));
        let gathering = context.until_stopped(async move {
            while let Some(rows) = made.recv().await {
                // Only a finite one can have too many changes.
                let cause = if job.pipeline.is_endless() { Cause::Network } else { Cause::Other };
                cache.add(&rows).await.map_err(|problem| Error::of(cause, problem))?;
            }
            Ok(cache)
        });
        let (count, cache) = tokio::join!(making, gathering);
        let (cache, count) = (cache?, count?);
        context.save_rejected().await?;

        // The store may be back in a moment, and rows from a collector have no other place to go.
        let unsent = |problem| Error::of(Cause::Network, format!("cannot send to DataIn: {problem}"));
        let sent = context.until_stopped(async { cache.finish().await.map_err(unsent) }).await?;
        sent.warnings.iter().for_each(|warning| context.warn(warning));
        if !job.pipeline.is_endless() {
            let plural = if sent.bulks == 1 { "" } else { "s" };
            context.info(&format!("sent {} changes to DataIn in {} bulk{plural}", sent.changes, sent.bulks));
        }
        let Some(first) = sent.refusals.first() else { return Ok(count) };
        context.count(|progress| progress.rows_written = count);
        let more = sent.refusals.len() - 1;
        let others = if more == 0 { String::new() } else { format!(". The Reconciliation Log names {more} more") };
        Err(Error::of(Cause::RowsFailed, format!("{first}{others}")))
    }
}

/// Returns how many rows did not fail. It blocks.
fn make_all(rows: &Spool, maker: &ChangeMaker, to: &mpsc::Sender<Vec<(u64, Bulk)>>, context: &Context) -> Result<u64> {
    let (mut made, mut changes, mut count) = (Vec::new(), 0, 0);
    let send = |made| to.blocking_send(made).map_err(|_| Error::stopped());
    for batch in rows.batches() {
        for row in context.check_stop().and(batch)?.rows() {
            match maker.changes(row) {
                Ok(bulk) => {
                    (changes, count) = (changes + bulk.size(), count + 1);
                    made.push((row.number(), bulk));
                }
                Err(fault) => context.reject_for(row, &fault)?,
            }
            if changes >= CHANGES_PER_STEP {
                send(std::mem::take(&mut made))?;
                changes = 0;
            }
        }
        // Wide rows come in small batches, so this bounds the bytes.
        send(std::mem::take(&mut made))?;
        changes = 0;
    }
    Ok(count)
}
