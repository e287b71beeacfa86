//! The cursor that follows all rows of a table, worked out from its highest rows alone. The others can then be copied
//! unread, from the same snapshot.

use heddle_connector::{Context, HeldTable, Spooling, TopRows, on_thread};
use heddle_model::ColumnType::{Date, Decimal, Integer, Timestamp, Timestamptz};
use heddle_model::{Pipeline, WriteMode};
use heddle_rows::{Cause, Error, Result, RowSet};

use super::Bookmark;
use super::boundary::Copied;
use super::floor::OVERLAP_ROWS;
use super::key::Class;
use crate::Cursor;

/// Leaves room for values in the future, which do not count as overlap.
const HIGHEST: usize = 2 * OVERLAP_ROWS;

fn needs_all_rows() -> Error {
    Error::of(Cause::NothingTaken, "the cursor must see every row")
}

impl Bookmark {
    /// Whether no row is to be left out, and none has to follow another. Of two with one key, the later would win.
    pub fn takes_all_in_any_order(&self, pipeline: &Pipeline) -> bool {
        let key = pipeline.to.key();
        let is_unique = !self.key.is_empty() && self.key.iter().all(|column| key.contains(column));
        self.saved().is_none() && !pipeline.ordered && (pipeline.mode() == WriteMode::Append || is_unique)
    }

    /// The same cursor as [`Self::dedup`] would give for all rows. `shape` has the table's columns.
    pub async fn end_of_table(&self, table: &mut dyn HeldTable, shape: &RowSet, context: &Context) -> Result<Cursor> {
        // Text is left out, since only all of its rows show whether the database sorts it as Heddle does.
        let column = (shape.columns.iter().find(|column| column.name() == self.column))
            .filter(|column| matches!(column.kind, Some(Integer | Decimal | Date | Timestamp | Timestamptz)))
            .ok_or_else(needs_all_rows)?;
        let mut end_of = async |rows| {
            let spooling = Spooling { counts: false, ..Spooling::new(shape.spool.folder().to_owned()) };
            let mut rows = spooling.collect(context, |output| table.read(column.name(), rows, output)).await?;
            let (bookmark, context) = (self.clone(), context.clone());
            on_thread(move || {
                let folder = rows.spool.folder().to_owned();
                let end = bookmark.dedup(&mut rows, 0, None, &folder, &context)?.end.ok_or_else(needs_all_rows)?;
                Ok((end, rows))
            })
            .await
        };
        // The highest values settle the floor. The rows are then read from below both, so that they settle it alike.
        let (draft, highest) = end_of(TopRows::Highest(HIGHEST)).await?;
        // PostgreSQL's `infinity` looks like text.
        let copied = Copied::of(&draft).filter(|copied| copied.class != Class::Text).ok_or_else(needs_all_rows)?;
        let floor = copied.progress.and_then(|progress| progress.floor).ok_or_else(needs_all_rows)?;
        let mut start = copied.class.point(&floor).ok_or_else(needs_all_rows)?;
        for batch in highest.spool.batches() {
            let lowest = batch?.rows().filter_map(|row| copied.class.point(row.get(0).text)).min();
            start = lowest.into_iter().fold(start, Ord::min);
        }
        Ok(end_of(TopRows::From(start.text)).await?.0)
    }
}
