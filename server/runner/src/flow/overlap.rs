//! Overlaps the reading of an origin, its local steps and its load.
//!
//! Each stage starts early on a [`SpeculativeSchema`]. The origin is read once, into the spool, so if the guess was
//! wrong the work is rolled back and done again when all rows are there.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Mutex;

use heddle_connector::{Reader, SpeculativeSchema};
use heddle_model::ElementType;
use heddle_rows::{InputColumn, Result, RowSet};
use tokio::sync::oneshot;

use super::attempt::Attempt;
use super::start::PreparedRows;
use crate::sinks::loader::Loader;

impl<'a> Attempt<'a> {
    /// Whether no stage needs to know all rows before it starts.
    fn is_plain(&self) -> bool {
        self.is_plain_but_for_cursor() && self.spec.pipeline.from.cursor().is_none()
    }

    pub fn is_plain_but_for_cursor(&self) -> bool {
        let (spec, pipeline) = (self.spec, &self.spec.pipeline);
        pipeline.element == ElementType::Dataset
            && pipeline.steps.iter().all(|step| step.source().is_none() && !step.fans_out())
            && !pipeline.is_streaming()
            && !(self.flow.plan.forwards(&pipeline.to) || spec.only_failed_rows || self.portion.resume.is_some())
    }

    /// Work that is done again would use up a second request.
    pub fn has_no_rate_limit(&self, source: &str) -> bool {
        let config = &self.spec.config;
        config.sources.get(config.resolve(source)).is_none_or(|source| !source.has_rate_limit())
    }

    pub fn may_load_early(&self, loader: &Loader) -> bool {
        self.is_plain() && loader.sink.loads_early() && self.has_no_rate_limit(self.spec.pipeline.destination_source())
    }

    /// The destination, if the steps or the load can begin before the origin has ended.
    pub fn may_start_early(&self, origin: &dyn Reader) -> Option<&'a Loader> {
        let has_steps = self.is_plain() && !self.spec.pipeline.steps.is_empty();
        self.flow.writer.loader().filter(|loader| origin.is_quick() && (has_steps || self.may_load_early(loader)))
    }

    fn speculation(&self) -> (SpeculativeSchema, oneshot::Receiver<RowSet>) {
        SpeculativeSchema::new(!self.spec.pipeline.from.hints().types.is_empty())
    }

    pub async fn overlapped(&self, loader: &Loader) -> Result<()> {
        let Self { spec, journal, context, .. } = self;
        let (speculation, early) = self.speculation();
        let read = async {
            let rows = self.read(None, speculation.clone()).await;
            // Rows that could not be read are counted and kept at the usual start.
            let mut whole = rows.as_ref().ok().filter(|_| !journal.has_rows_aside());
            // With steps, it is their rows that are tested.
            if let Some(all) = whole.filter(|_| spec.pipeline.steps.is_empty()) {
                whole = match PreparedRows::early(spec, all.clone()) {
                    Ok(typed) if self.is_as_expected(&typed.rows).await => Some(all),
                    _ => None,
                };
            }
            if let Some(RowSet { columns, spool, .. }) = whole {
                context.origin().get_or_init(|| columns.iter().map(InputColumn::resolved).collect());
                context.count(|progress| progress.rows_expected = Some(spool.rows()));
            }
            speculation.end(whole);
            rows
        };
        let work = async |attempt: Self, rows| attempt.deliver(loader, PreparedRows::early(spec, rows)?, None).await;
        match self.alongside(read, early, work).await {
            Break(outcome) => outcome,
            Continue(rows) => {
                context.count(|now| (now.rows_done, now.rows_written, now.rows_filtered) = (0, 0, 0));
                self.deliver(loader, self.start(rows, None).await?, None).await
            }
        }
    }

    pub async fn load_during_steps(&self, loader: &Loader, start: PreparedRows) -> Result<()> {
        let (speculation, early) = self.speculation();
        let steps = async {
            let rows = self.transform(start, speculation.clone()).await;
            match &rows {
                Ok(all) if self.is_as_expected(all).await => speculation.end(Some(all)),
                _ => speculation.end(None),
            }
            rows
        };
        match self.alongside(steps, early, async |attempt: Self, rows| attempt.load(loader, rows, None).await).await {
            Break(outcome) => outcome,
            Continue(rows) => {
                self.context.count(|progress| progress.rows_written = 0);
                self.load(loader, rows?, None).await
            }
        }
    }

    /// Runs `work` on the rows while they are gathered. Gives its outcome if the guess held, and else the rows.
    async fn alongside<F: Future<Output = Result<()>>>(
        &self,
        gather: impl Future<Output = Result<RowSet>>,
        early: oneshot::Receiver<RowSet>,
        work: impl FnOnce(Self, RowSet) -> F,
    ) -> ControlFlow<Result<()>, Result<RowSet>> {
        let ahead = async {
            let rows = early.await.ok()?;
            let open_spool = rows.spool.open_spool()?.clone();
            let (journal, context) = (self.journal.clone(), self.context.ahead_of(open_spool.clone()));
            let attempt = Self { journal, context, thread: Mutex::default(), ..*self };
            let outcome = Box::pin(work(attempt, rows)).await;
            // The cause of a failure before the last row may be a wrong guess, or be gone by then.
            open_spool.check_confirmed().ok().map(|()| outcome)
        };
        match tokio::join!(gather, ahead) {
            (_, Some(outcome)) => Break(outcome),
            (rows, _) => Continue(rows),
        }
    }
}
