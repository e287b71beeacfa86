//! An attempt's load of a table or file, and what it notes so that a later attempt neither repeats nor misses it.

use super::Attempt;
use super::position::{Position, Totals};
use crate::Job;
use crate::collect::Collected;
use crate::cursor::Bookmark;
use crate::destination::DestinationState;
use crate::error::{Cause, Error, Result};
use crate::host::Cursor;
use crate::table::{ALREADY_LOADED, OUTDATED};

/// The cursor that follows a load's rows.
pub(super) struct CursorEnd<'a> {
    pub bookmark: &'a Bookmark,
    pub destination: &'a DestinationState,
    pub cursor: Cursor,
}

impl Attempt<'_> {
    pub(super) async fn destination(&self) -> Result<DestinationState> {
        let Self { runner, job, context, .. } = self;
        match self.round.is_some() || job.forwards() {
            true => Ok(job.destination.clone().unwrap_or_default()),
            false => runner.ask_destination(job, context).await,
        }
    }

    /// Whether an earlier attempt's load was committed. Its rows then count as this attempt's.
    pub(super) async fn has_loaded(&self, destination: &DestinationState) -> Result<bool> {
        let Self { runner, job, journal, context, .. } = self;
        let Some((id, totals)) = journal.resume().load_in_doubt(job).zip(journal.position().landing) else {
            return Ok(false);
        };
        let has_landed = match self.round {
            Some(_) => self.with_patience(|| runner.has_landed(job, &id, context)).await?,
            None => destination.landed.contains(&id),
        };
        if !has_landed {
            // This collector has sent it since the server asked the warehouse.
            let may_be_on_its_way = self.round.is_none() && job.destination.is_some();
            return if may_be_on_its_way { Err(Error::new(OUTDATED)) } else { Ok(false) };
        }
        context.info(ALREADY_LOADED);
        context.count(|progress| {
            (progress.rows_read, progress.rows_written) = (totals.rows, totals.passed());
            (progress.rows_failed, progress.rows_filtered) = (totals.failed, totals.filtered);
        });
        if job.pipeline.from.cursor.is_some() {
            // Rows may have come since, and are numbered on from these.
            journal.record(Some(Position::at(Totals { number: totals.rows, ..totals })), Vec::new(), None);
        }
        Ok(true)
    }

    pub(super) async fn load(&self, rows: Collected, cursor: Option<CursorEnd<'_>>) -> Result<()> {
        // A load holds locks and a plan of its table, neither of which is to last as long as a slow origin.
        rows.spool.growth().inspect(|growth| growth.limit_waiting());
        let (landed, before) = (self.land(rows, cursor).await, self.journal.position().base.passed());
        self.context.count(|progress| {
            progress.rows_written = match &landed {
                Ok(written) => before + written,
                // An enrichment has sent all but the groups that are too large.
                Err(error) if error.is_final() => progress.rows_written,
                Err(_) => before,
            };
            // Such as a calendar's period that ends before it starts.
            progress.rows_failed =
                progress.rows_failed.max(landed.as_ref().is_err_and(|error| error.cause == Cause::Row).into());
        });
        landed.map(drop)
    }

    /// Returns how many rows were written.
    async fn land(&self, rows: Collected, end: Option<CursorEnd<'_>>) -> Result<u64> {
        let Self { runner, job, journal, context, .. } = self;
        let (before, has_rows) = (context.progress(), rows.spool.rows() > 0);
        let position = end.as_ref().map(|end| end.bookmark.position(job, end.cursor.clone(), has_rows));
        // Where every row has failed, a replace must leave the old ones. A cursor still has to pass them.
        let has_failed = before.rows_failed > 0 && position.as_ref().is_none_or(|position| position.replaces);
        if !has_rows && (has_failed || job.only_failed_rows || self.round.is_some()) {
            return Ok(0);
        }
        let mut job = Job::clone(job);
        job.pipeline.from.types.clear();
        if let Some((end, position)) = end.as_ref().zip(position.as_ref()) {
            job.load_id.clone_from(&position.to.load_id);
            if job.appends() && !end.destination.holds_positions && !job.forwards() {
                journal.record(None, Vec::new(), Some(end.bookmark.during_load(&job, end.destination, &position.to)));
            }
        } else if job.pipeline.from.cursor.is_some() {
            // It has no rows and no cursor, and so leaves no receipt that a later attempt could take for its own.
            job.load_id.clear();
        }
        let must_be_asked_about =
            self.round.is_none() && (job.appends() || position.is_some()) && !job.load_id.is_empty();
        let totals =
            Totals { number: 0, rows: before.rows_read, failed: before.rows_failed, filtered: before.rows_filtered };
        journal.begin_landing(totals, must_be_asked_about.then(|| job.load_id.clone()));
        journal.save().await?;
        context.count(|progress| progress.busy_threads = 1);
        let load = || runner.land_at(job.clone(), None, rows.clone(), position.clone(), context);
        let written = self.with_patience(load).await?;
        if let Some(position) = position.filter(|position| written > 0 || !position.replaces || !has_rows) {
            let cursor = position.to.cursor.having_written(written > 0 || position.needs_old_rows);
            journal.record(None, Vec::new(), Some(cursor));
        }
        Ok(written)
    }
}
