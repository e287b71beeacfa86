//! The topology as an origin and as a destination. The graph itself is the server's.

use std::sync::Arc;

use futures_util::TryStreamExt;
use futures_util::stream::BoxStream;
use heddle_model::{Bulk, Format, Origin};
use tokio_util::sync::CancellationToken;

use crate::collect::Collected;
use crate::context::Context;
use crate::error::{Cause, Error, Result};
use crate::format::Parser;
use crate::rows::{Output, Spool};
use crate::steps::ChangeMaker;
use crate::thread::on_thread;
use crate::{Job, Runner};

pub trait GraphAccess: Send + Sync {
    /// For one attempt at an enrichment, or one round of an endless one.
    fn cache(&self, job: &Job, stop: CancellationToken) -> Box<dyn ChangeCache>;
    /// The origin's rows as one JSON array after another.
    fn read(&self, origin: &Origin) -> BoxStream<'static, Result<Vec<u8>, String>>;
}

/// An enrichment's temporary cache. Its methods block, and fail at a stop; what is queued by then stays queued.
pub trait ChangeCache: Send {
    /// In a row's changes each CI has a ref of its own, and each end is one of those.
    fn add(&mut self, row: u64, changes: &Bulk) -> Result<(), String>;
    /// Returns once all is in DataIn's durable queue.
    fn finish(self: Box<Self>) -> Result<Sent, String>;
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
        let cache = self.graph()?.cache(job, context.stop.clone());
        let maker = ChangeMaker::new(self, job, &rows.columns, context)?;
        let (is_endless, own_context) = (job.pipeline.is_endless(), context.clone());
        let sent = on_thread(move || send_all(&rows.spool, &maker, cache, is_endless, &own_context)).await;
        let (count, sent) = sent.map_err(|error| context.check_stop().err().unwrap_or(error))?;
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

/// Also returns how many rows did not fail. It blocks.
fn send_all(
    rows: &Spool,
    maker: &ChangeMaker,
    mut cache: Box<dyn ChangeCache>,
    is_endless: bool,
    context: &Context,
) -> Result<(u64, Sent)> {
    // The store may be back in a moment, and rows from a collector have no other place to go.
    let unsent = |problem| Error::of(Cause::Network, format!("cannot send to DataIn: {problem}"));
    let mut count = 0;
    for batch in rows.batches() {
        for row in context.check_stop().and(batch)?.rows() {
            match maker.changes(row) {
                Ok(changes) => {
                    let added = cache.add(row.number(), &changes);
                    added.map_err(|problem| if is_endless { unsent(problem) } else { Error::new(problem) })?;
                    count += 1;
                }
                Err(fault) => context.reject_for(row, &fault)?,
            }
        }
    }
    context.save_rejected_blocking()?;
    Ok((count, cache.finish().map_err(unsent)?))
}
