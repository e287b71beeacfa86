//! One attempt at the rows between two checkpoints.

use std::sync::{Arc, Mutex};

use heddle_connector::{AttemptError, Context, Load, Progress, Retries, SpeculativeSchema, on_thread};
use heddle_model::Expect;
use heddle_rows::{Cause, Error, Result, RowSet, lock};

use super::Flow;
use super::commit::CursorEnd;
use super::start::PreparedRows;
use crate::RunSpec;
use crate::cursor::Bookmark;
use crate::expect::{self, Breach};
use crate::field::of_origin;
use crate::recovery::failed_rows::collect_failed;
use crate::recovery::journal::Journal;
use crate::recovery::position::Position;
use crate::sinks::Writer;
use crate::sources::origin::OriginRead;
use crate::sources::{Input, Portion};
use crate::threads::Thread;

pub(super) struct Attempt<'a> {
    pub flow: &'a Flow,
    pub spec: &'a RunSpec,
    pub portion: &'a Portion,
    pub journal: Arc<Journal>,
    pub context: Context,
    /// The first row thread, while no stage uses it.
    pub thread: Mutex<Option<Thread>>,
}

impl<'a> Attempt<'a> {
    pub fn new(flow: &'a Flow, portion: &'a Portion, context: &Context) -> Self {
        let journal = Journal::new(&flow.plan, portion.resume.as_deref(), portion.store.clone());
        let mut context = context.for_next_rows().keeping(journal.clone());
        context.retries_forever = matches!(portion.rows, Input::MicroBatch(_));
        Self { flow, spec: &flow.plan.spec, portion, journal, context, thread: Mutex::default() }
    }

    /// Returns once all is durable, with the [refusal](super::Outcome::refusal) if there is one.
    pub async fn run(&self) -> Result<Option<Error>> {
        let moved = match self.move_rows().await {
            Err(error) if error.cause == Cause::NothingToRead => {
                self.context.info(&format!("{}, so nothing was written", error.message));
                Ok(())
            }
            moved => moved,
        };
        lock(&self.thread).take();
        self.context.count(|progress| progress.busy_threads = 0);
        let saved = self.journal.save().await;
        let refusal = match moved {
            Err(error) if error.is_final() => saved.map(|()| Some(error)),
            moved => moved.and(saved).and(check_counts(self.context.progress())).map(|()| None),
        }?;
        self.settle_own_claim().await.map(|()| refusal)
    }

    pub fn is_micro_batch(&self) -> bool {
        matches!(self.portion.rows, Input::MicroBatch(_))
    }

    async fn move_rows(&self) -> Result<()> {
        let Self { flow, spec, journal, context, .. } = self;
        if let Input::Forwarded { rows, origin, position } = &self.portion.rows
            && let Some(loader) = flow.writer.loader()
        {
            context.origin().get_or_init(|| origin.clone());
            context.count(|progress| progress.rows_read = rows.spool.rows());
            let (id, position) = (self.portion.load_id.clone(), position.clone());
            let load = Load { id, position, ..loader.target.load(RowSet::clone(rows)) };
            return self.count_written(self.commit(loader, load).await);
        }
        let destination = Box::pin(self.ask_destination()).await?;
        if self.has_loaded(&destination)? && spec.pipeline.from.cursor().is_none() {
            return Ok(());
        }
        let mut bookmark = None;
        if let Input::Origin(reader) = &self.portion.rows {
            if Box::pin(self.settle_old_claims(&**reader)).await? {
                return Ok(());
            }
            bookmark = Box::pin(Bookmark::new(spec, &**reader, &destination, context)).await.map_err(of_origin)?;
            if reader.is_quick() && Box::pin(self.passed_through(&**reader, bookmark.as_ref(), &destination)).await? {
                return Ok(());
            }
            if let Some(loader) = self.may_start_early(&**reader) {
                return Box::pin(self.overlapped(loader)).await;
            }
            if let Writer::Rows(sink) = &flow.writer
                && self.may_relay(&**reader)
            {
                return Box::pin(self.relayed(sink)).await;
            }
        }
        let mut rows = Box::pin(self.read(bookmark.as_ref(), SpeculativeSchema::default())).await;
        while let (Ok(read), Some(bookmark), true) = (&rows, &mut bookmark, destination.sink.is_table)
            && bookmark.note_columns(spec, read, context).map_err(of_origin)?
        {
            context.forget_unreadable();
            rows = Box::pin(self.read(Some(bookmark), SpeculativeSchema::default())).await;
        }
        let mut start = self.start(rows, bookmark.clone()).await?;
        let end = start.cursor.end.take();
        match &flow.writer {
            Writer::Bulk(loader) => {
                let end_at = |(bookmark, cursor)| CursorEnd { bookmark, destination: &destination, cursor };
                self.deliver(loader, start, bookmark.as_ref().zip(end).map(end_at)).await
            }
            Writer::Rows(sink) => {
                self.require_expected(&start.rows).await?;
                self.send(sink, start).await?;
                if end.is_some() {
                    journal.record(Some(Position::at(journal.position().reached)), Vec::new(), end);
                }
                Ok(())
            }
        }
    }

    pub async fn read(&self, bookmark: Option<&Bookmark>, speculation: SpeculativeSchema) -> Result<RowSet> {
        let Self { flow: Flow { plan, writer, host }, journal, context, .. } = self;
        match &self.portion.rows {
            Input::Origin(reader) => {
                let (reader, loader) = (&**reader, writer.loader());
                OriginRead {
                    plan,
                    reader,
                    loader,
                    bookmark,
                    sample: None,
                    speculation,
                    load_id: Some(&self.portion.load_id),
                }
                .collect(context)
                .await
            }
            Input::FailedRows => collect_failed(&**host, plan, journal, context).await,
            Input::MicroBatch(rows) => rows.collect(plan.spool_folder(), None, context).await,
            Input::Forwarded { .. } => Err(Error::new("forwarded rows are for a destination that takes no load")),
        }
        .map_err(of_origin)
    }

    /// Settles which of the rows that have been read are this attempt's.
    pub async fn start(&self, rows: Result<RowSet>, bookmark: Option<Bookmark>) -> Result<PreparedRows> {
        let (plan, journal, context) = (self.flow.plan.clone(), self.journal.clone(), self.context.clone());
        let to_api = matches!(self.flow.writer, Writer::Rows(_));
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
            Ok(rows) if bookmark.is_none() && self.portion.resume.is_none() && !journal.has_rows_aside() => {
                PreparedRows::new(&plan, to_api, rows, None, &journal, &context)
            }
            Ok(rows) => {
                on_thread(move || PreparedRows::new(&plan, to_api, rows, bookmark.as_ref(), &journal, &context)).await
            }
        }
        .map_err(of_origin)
    }

    async fn breach(&self, rows: &RowSet) -> Result<Option<Breach>> {
        let (expect, name) = (self.spec.pipeline.expect.clone(), self.spec.name.clone());
        if expect == Expect::default() {
            return Ok(None);
        }
        let (rows, context) = (rows.clone(), self.context.clone());
        on_thread(move || expect::test(&expect, &rows, &name, &context)).await
    }

    /// For rows that a load has begun to take. If they are not, that is undone, and the usual way then tells why.
    pub async fn is_as_expected(&self, rows: &RowSet) -> bool {
        matches!(self.breach(rows).await, Ok(None))
    }

    /// Fails unless the rows meet the pipeline's `expect`, and keeps those that do not.
    pub async fn require_expected(&self, rows: &RowSet) -> Result<()> {
        let Some(Breach { error, rows }) = self.breach(rows).await? else { return Ok(()) };
        self.context.count(|progress| progress.rows_failed += rows.len() as u64);
        self.journal.keep(rows);
        Err(error)
    }

    /// The thread that the attempt holds, or else a newly acquired one.
    pub async fn first_thread(&self) -> Result<Thread> {
        let held = lock(&self.thread).take();
        match held {
            Some(thread) => Ok(thread),
            None if !self.spec.pipeline.is_streaming() => Ok(Thread::Given),
            None => {
                let permit = self.context.until_stopped(async { Ok(self.flow.host.acquire_thread().await) }).await?;
                Ok(Thread::First(permit, tokio::time::Instant::now()))
            }
        }
    }

    /// A micro-batch tries until the destination is back, and holds no thread meanwhile. Other work has its `retries`.
    pub async fn with_retries<T, F: Future<Output = Result<T>>>(&self, work: impl Fn() -> F) -> Result<T> {
        let attempt = || async {
            let thread = self.first_thread().await?;
            let answer = Box::pin(work()).await?;
            *lock(&self.thread) = Some(thread);
            Ok::<_, AttemptError>(answer)
        };
        match self.is_micro_batch() {
            true => Retries::of(&self.spec.pipeline).run(&self.context, attempt).await,
            false => attempt().await.map_err(|failure| failure.error),
        }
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
