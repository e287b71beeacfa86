//! One attempt at a pipeline, from the origin's rows to the last checkpoint.
//!
//! Rows take the cheapest of three ways. Without steps, the spool is loaded as it is. With only `set` and `filter`,
//! they pass through those in batches. A lookup, a `write` step or an API as the destination takes row threads.
//! An endless origin goes the same ways, with an attempt for each of its [`rounds`].

mod events;
mod feed;
mod journal;
mod kept;
mod load;
mod outlet;
mod overlap;
mod position;
mod preview;
mod queue;
mod rounds;
mod start;
mod threads;
mod unit;

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

pub(crate) use events::{Catcher, Events};
use heddle_model::{ElementType, WAREHOUSE};
pub(crate) use journal::Journal;
pub(crate) use position::Resume;
pub use position::continued;
pub(crate) use rounds::Round;
use tokio::sync::mpsc;

use self::feed::Feed;
use self::load::CursorEnd;
use self::outlet::Outlet;
use self::position::Position;
use self::start::Start;
use self::threads::FirstThread;
use self::unit::Route;
use crate::collect::Collected;
use crate::connections::no_warehouse;
use crate::context::Context;
use crate::cursor::{Bookmark, decode_prints};
use crate::error::{Cause, Error, Result};
use crate::herald::Herald;
use crate::host::{Host, Progress};
use crate::retry::{Retries, Setback};
use crate::rows::Spool;
use crate::steps::{ApiWriter, Product, Record, Scope, Slot, Steps, columns};
use crate::thread::{lock, on_thread};
use crate::{Job, Runner};

struct Attempt<'a> {
    runner: &'a Runner,
    job: Arc<Job>,
    journal: Arc<Journal>,
    context: Context,
    /// Its rows, if they are some of an endless origin's.
    round: Option<&'a Round>,
    /// The borrowed first thread of an endless pipeline, between two stages.
    thread: Mutex<Option<FirstThread>>,
}

impl Runner {
    pub(crate) async fn flow(&self, mut job: Job, host: Arc<dyn Host>, context: &Context) -> Result<()> {
        if job.only_failed_rows && matches!(job.pipeline.element, ElementType::Calendar | ElementType::Report) {
            let element = job.pipeline.element.name();
            return Err(Error::new(format!("a {element} is written whole, so run all of its rows again")));
        }
        job.check_origin()?;
        job.settle_mode();
        if let Some(collector) = &job.collector {
            let mut lookups = job.pipeline.steps.iter().flat_map(|step| &step.lookup);
            if job.pipeline.from.source == WAREHOUSE || lookups.any(|lookup| lookup.source == WAREHOUSE) {
                return Err(no_warehouse());
            }
            if job.instances_share_destination {
                // Or the receipt or the key of one instance would stand for the rows of another.
                (job.load_id, job.key_base) =
                    (format!("{}/{collector}", job.load_id), format!("{}/{collector}", job.key_base));
            }
        }
        if job.pipeline.is_endless() {
            // A line has the same key in whichever run it is sent, and from any collector that reads the same origin.
            let is_common = job.config.sources.get(&job.pipeline.from.source).is_some_and(|from| from.is_common());
            job.key_base = job.collector.clone().filter(|_| !is_common).unwrap_or_default();
        }
        match job.pipeline.is_endless() && !job.only_failed_rows {
            true => Box::pin(self.in_rounds(job, host, context)).await,
            false => Box::pin(self.attempt(job, None, host, context)).await,
        }
    }

    async fn attempt(&self, job: Job, round: Option<&Round>, host: Arc<dyn Host>, context: &Context) -> Result<()> {
        let journal = Arc::new(Journal::new(&job, host, self.spool_folder()));
        let (context, thread) = (&context.keeping(journal.clone()), Mutex::default());
        let attempt = Attempt { runner: self, job: Arc::new(job), context: context.clone(), journal, round, thread };
        let outcome = attempt.run().await;
        lock(&attempt.thread).take();
        context.count(|progress| progress.busy_threads = 0);
        outcome.and(attempt.journal.save().await)?;
        if !attempt.job.pipeline.to.is_topology() {
            check_counts(context.progress())?;
        }
        let first = attempt.journal.first_error();
        let message = match (context.progress().rows_failed, first) {
            (0, _) => return Ok(()),
            (1, Some(error)) => format!("1 row failed and was kept: {error}"),
            (1, None) => "1 row failed and was kept".to_owned(),
            (count, Some(error)) => format!("{count} rows failed and were kept, such as {error}"),
            (count, None) => format!("{count} rows failed and were kept"),
        };
        Err(Error::of(Cause::RowsFailed, message))
    }
}

impl Attempt<'_> {
    async fn run(&self) -> Result<()> {
        let Self { runner, job, journal, context, .. } = self;
        let thread = self.first_thread().await?;
        *lock(&self.thread) = Some(thread);
        let destination = Box::pin(self.destination()).await?;
        if Box::pin(self.has_loaded(&destination)).await? && job.pipeline.from.cursor.is_none() {
            return Ok(());
        }
        let bookmark = Box::pin(runner.bookmark(job, &destination, context)).await?;
        if self.may_start_early() {
            return Box::pin(self.overlapped()).await;
        }
        let mut start = Box::pin(self.start(bookmark.clone())).await?;
        let end = start.cursor.end.take();
        if job.is_http(job.pipeline.to.source()) {
            if !start.rows.is_shapeless() {
                let steps = Steps::new(runner, job, &start.rows.columns, context)?;
                let salted = Job { key_base: job.key_base.clone() + &journal.resume().salt, ..Job::clone(job) };
                let api = ApiWriter::new(runner, &salted, &job.pipeline.to, None, steps.scope(steps.len()))?;
                self.on_threads(start, steps, Some(api), None).await?;
            }
            if end.is_some() {
                journal.record(Some(Position::at(journal.position().reached)), Vec::new(), end);
            }
            return Ok(());
        }
        let end = bookmark.as_ref().zip(end).map(|(bookmark, cursor)| CursorEnd {
            bookmark,
            destination: &destination,
            cursor,
        });
        self.deliver(start, end).await
    }

    /// Takes the rows through the steps and into a table, a file or the topology.
    async fn deliver(&self, start: Start, cursor: Option<CursorEnd<'_>>) -> Result<()> {
        if self.may_load_early() && !start.rows.spool.is_small() && !self.job.pipeline.steps.is_empty() {
            return Box::pin(self.load_during_steps(start)).await;
        }
        self.load(self.transform(start, Herald::default()).await?, cursor).await
    }

    /// The one at hand, or else a new one.
    async fn first_thread(&self) -> Result<FirstThread> {
        let at_hand = lock(&self.thread).take();
        match at_hand {
            Some(thread) => Ok(thread),
            None if !self.job.pipeline.is_endless() => Ok(FirstThread::Given),
            None => {
                let loan = self.context.until_stopped(async { Ok(self.journal.host.borrow_thread().await) }).await?;
                Ok(FirstThread::Borrowed(loan, tokio::time::Instant::now()))
            }
        }
    }

    /// A round tries until the destination is back, and holds no thread meanwhile. Other work has its `retries`.
    async fn with_patience<T, F: Future<Output = Result<T>>>(&self, work: impl Fn() -> F) -> Result<T> {
        let attempt = || async {
            let thread = self.first_thread().await?;
            let answer = Box::pin(work()).await?;
            *lock(&self.thread) = Some(thread);
            Ok::<_, Setback>(answer)
        };
        match self.round {
            Some(_) => Retries::of(&self.job.pipeline).run(&self.context, attempt).await,
            None => attempt().await.map_err(|setback| setback.error),
        }
    }

    async fn start(&self, bookmark: Option<Bookmark>) -> Result<Start> {
        let Self { runner, job, journal, context, .. } = self;
        let folder = runner.spool_folder();
        let rows = match (self.round, job.only_failed_rows) {
            (Some(round), _) => round.collect(folder, None, context).await,
            (None, true) => kept::collect(&*journal.host, &job.pipeline.from, folder, journal, context).await,
            (None, false) => runner.collect(job, bookmark.as_ref(), None, context).await,
        };
        self.start_with(rows, bookmark).await
    }

    async fn start_with(&self, rows: Result<Collected>, bookmark: Option<Bookmark>) -> Result<Start> {
        let (job, journal, context) = (self.job.clone(), self.journal.clone(), self.context.clone());
        let folder = self.runner.spool_folder();
        match rows {
            // The reader halted at a row, which is kept.
            Err(error) if error.cause == Cause::Row => {
                if journal.has_rows_aside() && journal.halts {
                    on_thread(move || journal.start_at(Position::default())).await?;
                }
                context.count(|progress| progress.rows_failed = 1);
                Err(error)
            }
            Err(error) => Err(error),
            // Most elements have nothing to look through, and are spared a thread.
            Ok(rows) if bookmark.is_none() && job.resume.is_none() && !journal.has_rows_aside() => {
                Start::new(&job, rows, None, &folder, &journal, &context)
            }
            Ok(rows) => on_thread(move || Start::new(&job, rows, bookmark.as_ref(), &folder, &journal, &context)).await,
        }
    }

    /// The rows as a load is to get them.
    async fn transform(&self, start: Start, herald: Herald) -> Result<Collected> {
        let (pipeline, from_json) = (&self.job.pipeline, start.rows.from_json);
        if pipeline.steps.is_empty() && pipeline.to.columns.is_empty() {
            return Ok(start.rows);
        }
        if start.rows.is_shapeless() {
            return Ok(Collected { columns: Vec::new(), ..start.rows });
        }
        let steps = Steps::new(self.runner, &self.job, &start.rows.columns, &self.context)?;
        let written = steps.scope(steps.len()).select(&pipeline.to.columns)?;
        if pipeline.steps.is_empty() {
            return Ok(Collected { columns: columns(&written, &[]), ..start.rows });
        }
        let product = Product::new(self.runner.spool_folder(), written, from_json).announced_by(herald);
        let context = self.context.clone();
        let product = match steps.local() == steps.len() {
            true => Some(on_thread(move || in_batches(&start.rows.spool, &steps, product, &context)).await?),
            false => self.on_threads(start, steps, None, Some(product)).await?,
        };
        product.ok_or_else(|| Error::new("the rows were lost on their way to the load"))?.finish()
    }

    /// Returns the product that it was given, with the rows in it.
    async fn on_threads(
        &self,
        start: Start,
        steps: Steps,
        api: Option<ApiWriter>,
        product: Option<Product>,
    ) -> Result<Option<Product>> {
        let (journal, context) = (self.journal.clone(), self.context.clone());
        let (partition, limit) = self.partition(steps.scope(steps.local()), &steps)?;
        if self.round.is_some() {
            // No request may go before it is on record which rows the round has.
            journal.save().await?;
        }
        let first = self.first_thread().await?;
        let Start { rows, fingerprints, tally, cursor, skip } = start;
        let window = cursor.window.filter(|_| api.is_some());
        let marker = window.as_ref().map(|window| window.marker().clone());
        let lists_rows = api.is_some() && self.round.is_none() && self.job.pipeline.from.cursor.is_none();
        let sent = lists_rows.then(|| HashSet::from_iter(decode_prints(&journal.resume().sent)));
        let route = Arc::new(Route { steps, api, journal: journal.clone(), context: context.clone() });
        let feed = Feed {
            route: route.clone(),
            fingerprints,
            tally,
            partition,
            marker,
            skip,
            sent: sent.clone().unwrap_or_default(),
        };
        let mut outlet = Outlet { journal, context, product, window, sent };
        let (sender, units) = mpsc::channel(1);
        let feeding = on_thread(move || feed.run(rows.spool.batches(), sender));
        let (worked, fed) = tokio::join!(threads::run(&route, first, limit, units, &mut outlet), feeding);
        worked.and(fed).map(|()| outlet.product)
    }

    /// The values by which rows keep their order, and how many threads they may have.
    fn partition(&self, known: &Scope, steps: &Steps) -> Result<(Vec<Slot>, usize)> {
        let pipeline = &self.job.pipeline;
        let threads = if pipeline.ordered { 1 } else { self.job.threads.max(1) as usize };
        let mut slots = Vec::new();
        for name in pipeline.partition() {
            // A load gets its rows in the origin's order anyway, so its key matters only to the lookups before it.
            let is_needed = !pipeline.partition_by.is_empty() || (0..steps.len()).any(|step| steps.writes(step));
            if !pipeline.partition_by.is_empty() {
                steps.scope(steps.len()).require(name, "partition_by")?;
            }
            match known.find(name) {
                Some(slot) => slots.push(slot.clone()),
                // None of this round's rows has it, so they all share NULL.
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

/// The last guard against a row that has gone missing on its way.
fn check_counts(Progress { rows_read, rows_written, rows_filtered, rows_failed, .. }: Progress) -> Result<()> {
    if rows_read == rows_written + rows_filtered + rows_failed {
        return Ok(());
    }
    Err(Error::new(format!(
        "{rows_read} rows were read, but {rows_written} written, {rows_filtered} filtered and {rows_failed} kept as failed"
    )))
}

/// Runs steps that are all local. It blocks.
fn in_batches(rows: &Spool, steps: &Steps, mut product: Product, context: &Context) -> Result<Product> {
    let mut made = Vec::new();
    context.count(|progress| progress.busy_threads = 1);
    for batch in rows.batches() {
        let (batch, done, mut filtered) = (batch?, context.progress().rows_done, 0);
        for row in batch.rows() {
            context.check_stop()?;
            made.clear();
            match steps.start(row, &mut made) {
                Ok(true) => product.add(Record { row, made: &made })?,
                Ok(false) => filtered += 1,
                Err(fault) => context.reject_for(row, &fault)?,
            }
        }
        context.count(|progress| {
            progress.rows_filtered += filtered;
            progress.rows_done = done + batch.len() as u64;
        });
    }
    Ok(product)
}
