//! Takes an attempt's rows through the steps.
//!
//! They go the cheapest of three ways. Without steps, the spool is loaded as it is. With only `set`, `filter` and
//! `flatten`, they pass through those in batches. Any other step, or an API as the destination, takes row threads.

use std::collections::HashSet;
use std::sync::Arc;

use heddle_connector::{Context, RowSink, SpeculativeSchema, on_thread};
use heddle_rows::{Error, Result, RowSet, Spool};
use tokio::sync::mpsc;

use super::attempt::Attempt;
use super::start::PreparedRows;
use crate::cursor::decode_prints;
use crate::scope::output_spool::{OutputSpool, output_columns};
use crate::scope::{Record, Scope, Slot};
use crate::sinks::api::{ApiWriter, Keys};
use crate::steps::Steps;
use crate::threads::feed::Feed;
use crate::threads::progress::Downstream;
use crate::threads::run_on_threads;
use crate::threads::work_item::Route;

impl Attempt<'_> {
    /// Takes the rows through the steps, and one by one to a sink.
    pub async fn send(&self, sink: &Arc<dyn RowSink>, start: PreparedRows) -> Result<()> {
        if start.rows.is_shapeless() {
            return Ok(());
        }
        let (steps, api) = self.route_to(sink, &start.rows)?;
        self.on_threads(start, steps, Some(api), None).await.map(drop)
    }

    fn route_to(&self, sink: &Arc<dyn RowSink>, rows: &RowSet) -> Result<(Steps, ApiWriter)> {
        let steps = Steps::new(&self.flow.plan, &rows.columns, &self.context)?;
        let keys = Keys::new(self.spec, &self.journal.resume().salt, None);
        let api = ApiWriter::new(self.spec, sink.clone(), &self.spec.pipeline.to, keys, steps.scope(steps.len()))?;
        Ok((steps, api))
    }

    /// Whether the rows have each column that the pipeline names.
    pub fn can_send(&self, sink: &Arc<dyn RowSink>, rows: &RowSet) -> bool {
        self.route_to(sink, rows).is_ok_and(|(steps, _)| {
            let has_partition =
                self.spec.pipeline.partition().iter().all(|name| steps.scope(steps.len()).find(name).is_some());
            has_partition && !steps.scope(0).asked.in_vain.load(std::sync::atomic::Ordering::Relaxed)
        })
    }

    /// The rows as a load is to get them.
    pub async fn transform(&self, start: PreparedRows, speculation: SpeculativeSchema) -> Result<RowSet> {
        let (pipeline, from_json) = (&self.spec.pipeline, start.rows.from_json);
        if pipeline.steps.is_empty() && pipeline.to.columns.is_empty() {
            return Ok(start.rows);
        }
        if start.rows.is_shapeless() {
            return Ok(RowSet { columns: Vec::new(), ..start.rows });
        }
        let steps = Steps::new(&self.flow.plan, &start.rows.columns, &self.context)?;
        let written = steps.scope(steps.len()).select(&pipeline.to.columns)?;
        if pipeline.steps.is_empty() {
            return Ok(RowSet { columns: output_columns(&written, &[]), ..start.rows });
        }
        let mut output = OutputSpool::new(self.flow.plan.spool_folder(), written, from_json);
        output.speculation = speculation;
        let context = self.context.clone();
        let output = match steps.local() == steps.len() {
            true => Some(on_thread(move || in_batches(&start.rows.spool, &steps, output, &context)).await?),
            false => self.on_threads(start, steps, None, Some(output)).await?,
        };
        output.ok_or_else(|| Error::new("the rows were lost on their way to the load"))?.finish()
    }

    /// Returns the output spool that it was given, with the rows in it.
    async fn on_threads(
        &self,
        start: PreparedRows,
        steps: Steps,
        api: Option<ApiWriter>,
        output: Option<OutputSpool>,
    ) -> Result<Option<OutputSpool>> {
        let (journal, context) = (self.journal.clone(), self.context.clone());
        let (partition, limit) = self.partition(steps.scope(steps.local()), &steps)?;
        if self.is_micro_batch() {
            // No request may go before it is on record which rows the micro-batch has.
            journal.save().await?;
        }
        let first = self.first_thread().await?;
        let PreparedRows { rows, fingerprints, tally, cursor, skip } = start;
        let window = cursor.window.filter(|_| api.is_some());
        let marker = window.as_ref().map(|window| window.marker().clone());
        let lists_rows = api.is_some() && !self.is_micro_batch() && self.spec.pipeline.from.cursor().is_none();
        let delivered = HashSet::from_iter(decode_prints(&journal.resume().sent));
        let (sent, batch_size) = (lists_rows.then(|| delivered.clone()), self.spec.pipeline.batch_size().unwrap_or(1));
        let (host, can_abort) = (self.flow.host.clone(), !self.is_micro_batch());
        let route = Arc::new(Route { steps, api, delivered, batch_size, host, can_abort, journal, context });

        let feed = Feed { route: route.clone(), fingerprints, tally, partition, marker, skip };
        let mut downstream = Downstream { route: &route, output, window, sent };
        let (sender, work_items) = mpsc::channel(1);
        let feeding = on_thread(move || feed.run(&rows.spool, sender));
        let (worked, fed) = tokio::join!(run_on_threads(&route, first, limit, work_items, &mut downstream), feeding);
        worked.and(fed).map(|()| downstream.output)
    }

    /// The values by which rows keep their order, and how many threads they may have.
    fn partition(&self, known: &Scope, steps: &Steps) -> Result<(Vec<Slot>, usize)> {
        let pipeline = &self.spec.pipeline;
        let threads = if pipeline.ordered { 1 } else { self.spec.threads.max(1) as usize };
        let mut slots = Vec::new();
        for name in &pipeline.partition() {
            // A load gets its rows in the origin's order anyway, so its key matters only to the lookups before it.
            let is_needed = !pipeline.partition_by.is_empty() || (0..steps.len()).any(|step| steps.writes(step));
            if !pipeline.partition_by.is_empty() {
                steps.scope(steps.len()).require(name, "partition_by")?;
            }
            match known.find(name) {
                Some(slot) => slots.push(slot),
                // None of this micro-batch's rows has it, so they all share NULL.
                None if known.partial.is_some() && steps.scope(steps.len()).find(name).is_none() => {
                    return Ok((Vec::new(), 1));
                }
                None if is_needed && threads > 1 => {
                    self.context.warn(&format!(
                        "rows keep their order by `{name}`, which is known only after a request, so they run on one \
                         thread; set `partition_by` to a column of the origin"
                    ));
                    return Ok((Vec::new(), 1));
                }
                None => return Ok((Vec::new(), threads)),
            }
        }
        Ok((slots, threads))
    }
}

/// Runs steps that are all local. It blocks.
fn in_batches(rows: &Spool, steps: &Steps, mut output: OutputSpool, context: &Context) -> Result<OutputSpool> {
    let mut made = Vec::new();
    context.count(|progress| progress.busy_threads = 1);
    for batch in rows.batches() {
        let (batch, done, mut filtered) = (batch?, context.progress().rows_done, 0);
        for row in batch.rows() {
            context.check_stop()?;
            made.clear();
            match steps.start(row, &mut made) {
                Ok(true) => output.add(Record { row, made: &made })?,
                Ok(false) => filtered += 1,
                Err(fault) => context.reject_for(row, &fault)?,
            }
        }
        context.count(|progress| {
            progress.rows_filtered += filtered;
            progress.rows_done = done + batch.len() as u64;
        });
    }
    Ok(output)
}
