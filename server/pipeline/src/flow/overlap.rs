//! Overlaps the reading of an origin, its local steps and its load.
//!
//! Each is the usual work, begun sooner on the word of a [`Herald`]. The origin is read once and into the spool, so work
//! that turns out to have come too early is rolled back, and done again when all rows are there.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Mutex;

use heddle_model::{ElementType, Source, SourceKind, WriteMode};
use tokio::sync::oneshot;

use super::Attempt;
use super::start::Start;
use crate::collect::{Collected, Incoming};
use crate::connector::Database;
use crate::error::Result;
use crate::herald::Herald;

impl<'a> Attempt<'a> {
    /// Whether the rows have a plain way ahead of them, on which nothing needs to know them all at its start.
    fn is_plain(&self) -> bool {
        let (job, pipeline) = (&self.job, &self.job.pipeline);
        pipeline.element == ElementType::Dataset
            && pipeline.steps.iter().all(|step| step.lookup.is_none() && step.write.is_none())
            && (pipeline.from.cursor.is_none() && !pipeline.is_endless())
            // An append notes its number of rows before it lands.
            && !(job.appends() || job.forwards() || job.only_failed_rows || job.resume.is_some())
    }

    fn destination_kind(&self) -> Option<SourceKind> {
        self.job.config.source_kind(self.job.pipeline.destination_source())
    }

    pub(super) fn may_load_early(&self) -> bool {
        let (config, to) = (&self.job.config, self.job.pipeline.destination_source());
        self.is_plain()
            && matches!(self.destination_kind(), Some(SourceKind::Postgres | SourceKind::Sqlite))
            // A load that is done again would use up a second request.
            && config.sources.get(config.resolve(to)).is_none_or(|source| source.rate_limit.is_blank())
    }

    pub(super) fn may_start_early(&self) -> bool {
        let pipeline = &self.job.pipeline;
        let origin = self.job.config.source_kind(&pipeline.from.source);
        // MySQL's load needs all rows, but the steps before it do not.
        let has_steps_for_mysql = self.destination_kind() == Some(SourceKind::Mysql) && !pipeline.steps.is_empty();
        matches!(origin, Some(SourceKind::Postgres | SourceKind::Mysql | SourceKind::Folder))
            && (self.may_load_early() || self.is_plain() && has_steps_for_mysql)
    }

    fn herald(&self) -> (Herald, oneshot::Receiver<Collected>) {
        Herald::new(!self.job.pipeline.from.types.is_empty())
    }

    /// Quicker still, where a whole table replaces another in PostgreSQL. False if nothing was done.
    async fn passed_through(&self) -> Result<bool> {
        let Self { runner, job, context, .. } = self;
        let (pipeline, config) = (&job.pipeline, &job.config);
        let ends = [&pipeline.from.source, pipeline.destination_source()].map(|name| config.resolve(name));
        // An attempt that fails would have used up requests.
        let is_free = |name| {
            config
                .sources
                .get(name)
                .is_some_and(|one: &Source| one.kind == SourceKind::Postgres && one.rate_limit.is_blank())
        };
        let is_whole = pipeline.from.table.is_some() && pipeline.to.columns.is_empty();
        let is_unchanged = pipeline.steps.is_empty() && pipeline.from.types.is_empty();
        if !(is_whole && is_unchanged && pipeline.mode() == WriteMode::Replace && ends.into_iter().all(is_free)) {
            return Ok(false);
        }
        let [Ok(Database::Postgres(from)), Ok(Database::Postgres(to))] = ends.map(|name| runner.database(config, name))
        else {
            return Ok(false);
        };
        for name in ends {
            context.request(name).await?;
        }
        context.count(|progress| progress.busy_threads = 1);
        let passed =
            to.take_table(&from, job, |fields| Collected::of_fields(fields, runner.spool_folder()), context).await;
        let rows = passed.as_ref().ok().copied().flatten();
        context.count(|progress| {
            (progress.rows_read, progress.rows_written) = (rows.unwrap_or(0), rows.unwrap_or(0));
            (progress.rows_expected, progress.busy_threads) = (rows, 0);
        });
        passed.map(|rows| rows.is_some())
    }

    pub(super) async fn overlapped(&self) -> Result<()> {
        if Box::pin(self.passed_through()).await? {
            return Ok(());
        }
        let Self { runner, job, journal, context, .. } = self;
        let (herald, early) = self.herald();
        let read = async {
            let rows = runner.collect_early(job, herald.clone(), context).await;
            // Rows that could not be read are counted and kept at the usual start.
            let whole = rows.as_ref().ok().filter(|_| !journal.has_rows_aside());
            if let Some(Collected { columns, spool, .. }) = whole {
                context.origin().get_or_init(|| columns.iter().map(Incoming::settled).collect());
                context.count(|progress| progress.rows_expected = Some(spool.rows()));
            }
            herald.end(whole);
            rows
        };
        let work = async |attempt: Self, rows| attempt.deliver(Start::early(job, rows)?, None).await;
        match self.alongside(read, early, work).await {
            Break(outcome) => outcome,
            Continue(rows) => {
                context
                    .count(|progress| (progress.rows_done, progress.rows_written, progress.rows_filtered) = (0, 0, 0));
                self.deliver(self.start_with(rows, None).await?, None).await
            }
        }
    }

    pub(super) async fn load_during_steps(&self, start: Start) -> Result<()> {
        let (herald, early) = self.herald();
        let steps = async {
            let rows = self.transform(start, herald.clone()).await;
            herald.end(rows.as_ref().ok());
            rows
        };
        match self.alongside(steps, early, async |attempt: Self, rows| attempt.load(rows, None).await).await {
            Break(outcome) => outcome,
            Continue(rows) => {
                self.context.count(|progress| progress.rows_written = 0);
                self.load(rows?, None).await
            }
        }
    }

    /// Gives the work's outcome if it has had the right rows early, and else the rows, with which it is yet to be done.
    async fn alongside<F: Future<Output = Result<()>>>(
        &self,
        gather: impl Future<Output = Result<Collected>>,
        early: oneshot::Receiver<Collected>,
        work: impl FnOnce(Self, Collected) -> F,
    ) -> ControlFlow<Result<()>, Result<Collected>> {
        let ahead = async {
            let rows = early.await.ok()?;
            let growth = rows.spool.growth()?.clone();
            let (job, journal, context) =
                (self.job.clone(), self.journal.clone(), self.context.ahead_of(growth.clone()));
            let attempt = Self { runner: self.runner, job, journal, context, round: None, thread: Mutex::default() };
            let outcome = Box::pin(work(attempt, rows)).await;
            // The cause of a failure before the last row may be a wrong guess, or be gone by then.
            growth.check_confirmed().ok().map(|()| outcome)
        };
        match tokio::join!(gather, ahead) {
            (_, Some(outcome)) => Break(outcome),
            (rows, _) => Continue(rows),
        }
    }
}
