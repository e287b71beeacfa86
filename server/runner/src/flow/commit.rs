//! An attempt's load, and what it notes so that a later attempt neither repeats nor misses it.

use heddle_connector::{ALREADY_LOADED, Load, OUTDATED, PositionChange, SpeculativeSchema};
use heddle_rows::{Cause, Error, Result, RowSet, Spool};

use super::attempt::Attempt;
use super::start::PreparedRows;
use crate::cursor::Bookmark;
use crate::recovery::destination::{HeldCursor, UNKNOWN_OUTCOME, ask};
use crate::recovery::position::{Position, Totals};
use crate::sinks::loader::Loader;
use crate::{Cursor, DestinationState};

/// The cursor that follows a load's rows.
pub(super) struct CursorEnd<'a> {
    pub bookmark: &'a Bookmark,
    pub destination: &'a DestinationState,
    pub cursor: Cursor,
}

impl Attempt<'_> {
    /// This also waits for the attempt's first thread.
    pub async fn ask_destination(&self) -> Result<DestinationState> {
        let Self { flow, spec, journal, context, .. } = self;
        let in_doubt = journal.resume().load_in_doubt(spec, &self.portion.load_id);
        match &spec.destination {
            Some(told) => Ok(told.clone()),
            None => self.with_retries(|| ask(&flow.plan, &flow.writer, in_doubt.clone(), context)).await,
        }
    }

    /// Whether an earlier attempt's load was committed. Its rows then count as this attempt's.
    pub fn has_loaded(&self, destination: &DestinationState) -> Result<bool> {
        let Self { spec, journal, context, .. } = self;
        let resume = journal.resume();
        let Some((id, totals)) = resume.load_in_doubt(spec, &self.portion.load_id).zip(resume.position.loading) else {
            return Ok(false);
        };
        if resume.has_no_receipt {
            let why = format!("{UNKNOWN_OUTCOME}; nothing was written. If they are missing, start a new run");
            return Err(Error::new(why));
        }
        if !destination.committed.contains(&id) {
            // This collector has sent it since the server asked the warehouse, so it may be on its way.
            return if spec.destination.is_some() { Err(Error::new(OUTDATED)) } else { Ok(false) };
        }
        context.info(ALREADY_LOADED);
        context.count(|progress| {
            (progress.rows_read, progress.rows_written) = (totals.rows, totals.passed());
            (progress.rows_failed, progress.rows_filtered) = (totals.failed, totals.filtered);
        });
        if spec.pipeline.from.cursor().is_some() {
            // Rows may have come since, and are numbered on from these.
            journal.record(Some(Position::at(Totals { number: totals.rows, ..totals })), Vec::new(), None);
        }
        Ok(true)
    }

    /// Takes the rows through the steps and into a table, a file or the topology.
    pub async fn deliver(&self, loader: &Loader, start: PreparedRows, cursor: Option<CursorEnd<'_>>) -> Result<()> {
        if self.may_load_early(loader) && !start.rows.spool.is_small() && !self.spec.pipeline.steps.is_empty() {
            return Box::pin(self.load_during_steps(loader, start)).await;
        }
        self.load(loader, self.transform(start, SpeculativeSchema::default()).await?, cursor).await
    }

    pub async fn load(&self, loader: &Loader, rows: RowSet, cursor: Option<CursorEnd<'_>>) -> Result<()> {
        // A load holds locks and a plan of its table, so it must not wait long for a slow origin.
        match rows.spool.open_spool() {
            Some(open_spool) => open_spool.limit_waiting(),
            // Rows that are still coming are tested at their end, before they are confirmed.
            None => self.require_expected(&rows).await?,
        }
        self.count_written(Box::pin(self.record_and_commit(loader, rows, cursor)).await)
    }

    pub fn count_written(&self, committed: Result<u64>) -> Result<()> {
        let before = self.journal.position().base.passed();
        self.context.count(|progress| {
            progress.rows_written = match &committed {
                Ok(written) => before + written,
                // An enrichment has sent all but the groups that are too large.
                Err(error) if error.is_final() => progress.rows_written,
                Err(_) => before,
            };
            // Such as a calendar's period that ends before it starts.
            progress.rows_failed =
                progress.rows_failed.max(committed.as_ref().is_err_and(|error| error.cause == Cause::Row).into());
        });
        committed.map(drop)
    }

    /// Returns how many rows were written.
    async fn record_and_commit(&self, loader: &Loader, rows: RowSet, end: Option<CursorEnd<'_>>) -> Result<u64> {
        let Self { spec, journal, context, .. } = self;
        let has_rows = rows.spool.rows() > 0;
        // Where every row has failed, a replace must leave the old ones. A cursor still has to pass them.
        let has_failed = context.progress().rows_failed > 0 && end.as_ref().is_none_or(|end| end.bookmark.replaces());
        if !has_rows && (has_failed || spec.only_failed_rows || self.is_micro_batch()) {
            return Ok(0);
        }
        let (mut load, held) = self.begin_load(loader, rows, has_rows, end.as_ref()).await?;
        context.count(|progress| progress.busy_threads = 1);
        let (position, must_be_asked_about) = (load.position.clone(), load.insists_on_receipt);
        let note =
            |has_no_receipt| self.note_load(end.as_ref().zip(held.as_ref()), must_be_asked_about, has_no_receipt);
        let mut loaded = self.with_retries(|| self.commit(loader, load.clone())).await;
        if loaded.as_ref().is_err_and(|error| error.cause == Cause::NoReceipts) {
            load.insists_on_receipt = false;
            note(true);
            journal.save().await?;
            loaded = self.commit(loader, load).await;
            if loaded.as_ref().is_err_and(|error| error.cause != Cause::InDoubt) {
                note(false);
            }
        }
        let written = loaded?;
        if let (Some(held), Some(position)) = (held, position)
            && (written > 0 || !position.replaces || !has_rows)
        {
            journal.set_cursor(held.cursor.having_written(written > 0 || position.needs_old_rows));
        }
        Ok(written)
    }

    /// Saves what a later attempt needs to ask about a load. Returns the load, and the cursor that commits with it.
    pub async fn begin_load(
        &self,
        loader: &Loader,
        rows: RowSet,
        has_rows: bool,
        end: Option<&CursorEnd<'_>>,
    ) -> Result<(Load, Option<HeldCursor>)> {
        let Self { spec, journal, context, .. } = self;
        let (held, position) = end.map(|end| end.bookmark.position(spec, end.cursor.clone(), has_rows)).unzip();
        let id = match &held {
            Some(held) => held.load_id.clone(),
            // It has no rows and no cursor, and so leaves no receipt that a later attempt could take for its own.
            None if spec.pipeline.from.cursor().is_some() => String::new(),
            None => self.portion.load_id.clone(),
        };
        let must_be_asked_about = !self.is_micro_batch() && (spec.appends() || position.is_some()) && !id.is_empty();
        let before = context.progress();
        let totals = Totals {
            number: 0,
            rows: before.rows_read,
            failed: before.rows_failed,
            filtered: before.rows_filtered,
            added: 0,
        };
        journal.begin_load(totals, must_be_asked_about.then(|| id.clone()));
        self.note_load(end.zip(held.as_ref()), must_be_asked_about, false);
        journal.save().await?;
        Ok((Load { id, insists_on_receipt: must_be_asked_about, position, ..loader.target.load(rows) }, held))
    }

    fn note_load(&self, end: Option<(&CursorEnd<'_>, &HeldCursor)>, must_be_asked_about: bool, has_no_receipt: bool) {
        let Self { flow, spec, journal, .. } = self;
        match end {
            // Where the table may hold no position, the next run has only the store's cursor to tell it of this load.
            Some((CursorEnd { destination, .. }, held))
                if spec.appends() && !destination.holds_positions() && !flow.plan.forwards(&spec.pipeline.to) =>
            {
                journal.set_cursor(Bookmark::during_load(spec, destination, held, has_no_receipt));
            }
            None if must_be_asked_about => journal.note_no_receipt(has_no_receipt),
            _ => {}
        }
    }

    /// Returns how many rows were written.
    pub async fn commit(&self, loader: &Loader, load: Load) -> Result<u64> {
        let position = load.position.clone().filter(|position| !position.replaces && load.rows.spool.rows() > 0);
        let no_rows = position.map(|position| {
            let spool = Spool::new(loader.spool_folder.clone());
            let rows = RowSet { spool, columns: load.rows.columns.clone(), ..load.rows };
            (position, Load { id: load.id.clone(), ..loader.target.load(rows) })
        });
        let written = match self.spec.pipeline.steps.iter().any(heddle_model::Step::fans_out) {
            true => Box::pin(self.load_families(loader, load)).await?,
            false => loader.load(load, &self.context).await?,
        };
        // A load that takes no row is rolled back. Its rows have been kept as failed, so the cursor must pass them.
        if let Some((position, load)) = no_rows.filter(|_| written == 0) {
            let mut held = HeldCursor::parse(&position.to)?;
            held.cursor = held.cursor.having_written(position.needs_old_rows);
            let position = Some(PositionChange { to: held.position(), ..position });
            loader.load(Load { position, ..load }, &self.context).await?;
        }
        Ok(written)
    }
}
