//! Lets a destination take an origin's rows without Heddle reading their values, where the two can do that.

use std::sync::Mutex;

use async_trait::async_trait;
use heddle_connector::{HeldTable, Load, MakeLoad, Reader};
use heddle_model::WriteMode;
use heddle_rows::{Field, Result, RowSet, Spool, lock};

use super::attempt::Attempt;
use super::commit::CursorEnd;
use crate::cursor::Bookmark;
use crate::recovery::position::Totals;
use crate::sinks::loader::Loader;
use crate::{Cursor, DestinationState};

struct Passthrough<'a> {
    attempt: &'a Attempt<'a>,
    loader: &'a Loader,
    bookmark: Option<&'a Bookmark>,
    destination: &'a DestinationState,
    /// The cursor that follows the load, once that is made.
    end: Mutex<Option<Cursor>>,
}

impl Attempt<'_> {
    fn may_pass_through(&self, loader: &Loader, bookmark: Option<&Bookmark>) -> bool {
        let pipeline = &self.spec.pipeline;
        let is_unchanged =
            pipeline.steps.is_empty() && pipeline.from.hints().types.is_empty() && pipeline.to.columns.is_empty();
        is_unchanged
            && matches!(pipeline.mode(), WriteMode::Replace | WriteMode::Append | WriteMode::Upsert)
            && self.is_plain_but_for_cursor()
            && loader.sink.loads_early()
            && self.has_no_rate_limit(&pipeline.from.source)
            && self.has_no_rate_limit(pipeline.destination_source())
            && bookmark.is_none_or(|bookmark| bookmark.takes_all_in_any_order(pipeline))
    }

    /// False if nothing was written.
    pub async fn passed_through(
        &self,
        origin: &dyn Reader,
        bookmark: Option<&Bookmark>,
        destination: &DestinationState,
    ) -> Result<bool> {
        let Some(loader) = self.flow.writer.loader().filter(|loader| self.may_pass_through(loader, bookmark)) else {
            return Ok(false);
        };
        let passthrough = Passthrough { attempt: self, loader, bookmark, destination, end: Mutex::default() };
        self.context.count(|progress| progress.busy_threads = 1);
        let passed = loader.sink.copy(origin, &passthrough, &self.context).await;
        let rows = passed.as_ref().ok().copied().flatten();
        self.context.count(|progress| {
            (progress.rows_read, progress.rows_written) = (rows.unwrap_or(0), rows.unwrap_or(0));
            (progress.rows_expected, progress.busy_threads) = (rows, 0);
        });
        if let Some(end) = lock(&passthrough.end).take().filter(|_| rows.is_some()) {
            self.journal.set_cursor(end);
        }
        passed.map(|rows| rows.is_some())
    }
}

#[async_trait]
impl MakeLoad for Passthrough<'_> {
    async fn make(&self, fields: Vec<Field>, table: &mut dyn HeldTable) -> Result<Load> {
        let Self { attempt: attempt @ Attempt { spec, journal, context, .. }, loader, destination, .. } = *self;
        let rows = RowSet::of_fields(fields, Spool::new(loader.spool_folder.clone()));
        let Some(mut bookmark) = self.bookmark.cloned() else {
            let mut load = loader.target.load(rows);
            if spec.appends() {
                (load.id, load.insists_on_receipt) = (attempt.portion.load_id.clone(), true);
                journal.begin_load(Totals::default(), Some(load.id.clone()));
            }
            return loader.target.shape(load);
        };
        bookmark.note_columns(spec, &rows, context)?;
        let cursor = bookmark.end_of_table(table, &rows, context).await?;
        let end = CursorEnd { bookmark: &bookmark, destination, cursor };
        let (load, held) = attempt.begin_load(loader, rows, true, Some(&end)).await?;
        *lock(&self.end) = held.map(|held| held.cursor);
        loader.target.shape(load)
    }
}
