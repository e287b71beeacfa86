//! What a load needs to know when its table is the copy of another.

use heddle_model::ColumnType;
use heddle_rows::{ColumnSchema, Result, RowSet, SqlType, TableSchema, number};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug)]
pub struct Replica {
    pub original: Original,
    /// What the copy is to have.
    pub table: TableSchema,
    /// A hash of the original's columns. Only a load that leaves each row with all of them has it.
    pub shape: Option<u64>,
    /// A table that Heddle did not make may be written.
    pub uses_existing: bool,
    /// A replace without rows fails with [`Cause::NoRows`](heddle_rows::Cause::NoRows).
    pub refuses_no_rows: bool,
}

/// The table that a copy is of.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Original {
    /// A hash of where its database is.
    pub address: u64,
    pub table: String,
}

/// A load's place among those of a table that is copied in parts. They gather in a stage beside the table.
#[derive(Clone, Debug, PartialEq)]
pub enum Staging {
    /// It has no rows, and gives its table the shape that the parts need. That is the stage, if the table is new.
    Shape,
    /// Its rows go to the stage as they would to the load's table, and commit with a note of which part they are.
    Part { stage: String, id: String, note: String },
    /// It has the stage's rows in the place of its own.
    Publish { stage: String, rows: u64, cursor_start: Option<String> },
}

impl Replica {
    /// With columns that hold these rows, where those break the original's declarations. It blocks.
    pub fn fitted(&self, rows: &RowSet) -> Result<Self> {
        let mut fitted = self.clone();
        for column in &mut fitted.table.columns {
            let Some(given) = rows.position(&column.name).map(|place| &rows.columns[place]) else { continue };
            let is_unsigned =
                (column.sql_type.kind, given.kind) == (Some(ColumnType::Integer), Some(ColumnType::Decimal));
            let (mut has_null, mut fits) = (false, column.is_unsure && is_unsigned);
            for batch in rows.spool.batches().take(if column.is_unsure { usize::MAX } else { 0 }) {
                for row in batch?.rows() {
                    let text = given.value(row).non_null();
                    has_null |= text.is_none();
                    fits = fits && text.is_none_or(|text| number::to_integer(text).is_some());
                }
            }
            column.is_nullable |= has_null;
            if let Some(kind) = given.kind.filter(|kind| Some(*kind) != column.sql_type.kind && !fits) {
                widen(column, kind);
            }
        }
        Ok(fitted)
    }

    pub fn is_unsure(&self) -> bool {
        self.table.columns.iter().any(|column| column.is_unsure)
    }
}

/// Bytes cannot be widened to or from, so the rows decide there.
fn widen(column: &mut ColumnSchema, kind: ColumnType) {
    column.sql_type = column.sql_type.widened(&SqlType::of(kind)).unwrap_or_else(|| SqlType::of(kind));
}
