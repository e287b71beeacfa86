//! Works on a database's rows while the rest of them are still being read.
//!
//! It is the usual way, begun sooner. The origin is read once and into the spool, so if the work finds that it
//! [came too early](Cause::TooEarly), it is rolled back and done again when all rows are there.

use heddle_model::{ElementType, Source, SourceKind, WriteMode};
use tokio::sync::oneshot;

use super::Attempt;
use crate::collect::Collected;
use crate::connector::Database;
use crate::error::{Cause, Result};

impl Attempt<'_> {
    pub(super) fn may_overlap(&self) -> bool {
        let (job, pipeline) = (&self.job, &self.job.pipeline);
        let kind = |source| job.config.source_kind(source);
        let gains = match kind(pipeline.destination_source()) {
            Some(SourceKind::Postgres) => true,
            // Their loads need all rows, but the steps before them do not.
            Some(SourceKind::Sqlite | SourceKind::Mysql) => !pipeline.steps.is_empty(),
            _ => false,
        };
        gains
            && matches!(kind(&pipeline.from.source), Some(SourceKind::Postgres | SourceKind::Mysql))
            && pipeline.element == ElementType::Dataset
            && pipeline.steps.iter().all(|step| step.lookup.is_none() && step.write.is_none())
            && (pipeline.from.cursor.is_none() && pipeline.from.types.is_empty())
            // An append notes its number of rows before it lands.
            && !(self.appends() || job.forwards() || job.only_failed_rows || job.resume.is_some())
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
        let is_plain = pipeline.from.table.is_some() && pipeline.steps.is_empty() && pipeline.to.columns.is_empty();
        if !(is_plain && pipeline.mode() == WriteMode::Replace && ends.into_iter().all(is_free)) {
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
        let ((give, early), origin) = (oneshot::channel(), self.context.child());
        let work = async {
            let start = self.start_with(Ok(early.await.ok()?), None).await;
            self.context.count(|progress| progress.rows_expected = None);
            let done = async { self.deliver(start?, None).await }.await;
            match &done {
                Err(error) if error.cause == Cause::TooEarly => return None,
                Err(_) => origin.stop.cancel(),
                Ok(()) => {}
            }
            Some(done)
        };
        match tokio::join!(self.runner.collect_early(&self.job, give, &origin), work) {
            (Ok(rows), Some(done)) => {
                let all = rows.spool.rows();
                self.context.count(|progress| (progress.rows_read, progress.rows_expected) = (all, Some(all)));
                done
            }
            (Err(error), Some(done)) if error.is_stopped() => done.and(Err(error)),
            (rows, _) => self.deliver(self.start_with(rows, None).await?, None).await,
        }
    }
}
