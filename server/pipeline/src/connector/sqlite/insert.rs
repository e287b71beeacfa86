//! Writes rows into a table.

use rusqlite::{Connection, ErrorCode, Statement};

use super::schema::ensure_index;
use super::types::{coerces_text, stored};
use crate::collect::ColumnReader;
use crate::error::{Cause, Error, Result, excerpt};
use crate::rows::{Batch, Row};
use crate::sql::{joined, quoted};
use crate::table::{Plan, Write};

pub(super) struct Inserter<'a> {
    insert: Statement<'a>,
    /// For an upsert. Unlike `ON CONFLICT`, it needs no unique index, and matches a NULL dimension.
    update: Option<Statement<'a>>,
    /// For each column: its values, and whether SQLite would turn text there into a number.
    columns: Vec<(ColumnReader, bool)>,
    pub inserted: u64,
}

impl<'a> Inserter<'a> {
    pub fn new(connection: &'a Connection, table: &str, plan: &Plan, write: &Write) -> Result<Self> {
        let compare = |index: usize, operator: &str| format!("{} {operator} ?{}", plan.target(index), index + 1);
        let all = 0..plan.targets.len();
        let update = match (write, plan.lookup_columns(write)) {
            (Write::Upsert { key }, Some(columns)) => {
                let same_key = joined(key.iter().map(|index| compare(*index, "IS")), " AND ");
                ensure_index(connection, table, &columns, &same_key)?;
                // Setting a key to itself would rewrite its index.
                let only_keys = all.clone().all(|index| key.contains(&index));
                let changed = all.clone().filter(|index| only_keys || !key.contains(index));
                let assignments = joined(changed.map(|index| compare(index, "=")), ", ");
                Some(connection.prepare(&format!("UPDATE {} SET {assignments} WHERE {same_key}", quoted(table)))?)
            }
            _ => None,
        };
        let places = joined(all.map(|index| format!("?{}", index + 1)), ", ");
        let insert = format!("INSERT INTO {} ({}) VALUES ({places})", quoted(table), plan.target_list());
        let coerces = plan.targets.iter().map(|index| coerces_text(&plan.columns[*index].declaration));
        let columns = plan.readers.iter().cloned().zip(coerces).collect();
        Ok(Self { insert: connection.prepare(&insert)?, update, columns, inserted: 0 })
    }

    pub fn write(&mut self, batch: &Batch) -> Result<()> {
        for row in batch.rows() {
            let updated = self.update.as_mut().map(|update| execute(update, &mut self.columns, row)).transpose()?;
            if updated.unwrap_or(0) == 0 {
                self.inserted += execute(&mut self.insert, &mut self.columns, row)? as u64;
            }
        }
        Ok(())
    }
}

fn execute(statement: &mut Statement<'_>, columns: &mut [(ColumnReader, bool)], row: Row<'_>) -> Result<usize> {
    for (index, (reader, coerces_text)) in columns.iter_mut().enumerate() {
        let value = reader.read(row)?;
        let Some(stored) = stored(value, *coerces_text) else {
            let problem =
                format!("SQLite would change {} in a column of this type; a TEXT column keeps it", excerpt(value.text));
            return Err(row.error(reader.column.name(), &problem));
        };
        statement.raw_bind_parameter(index + 1, stored)?;
    }
    statement.raw_execute().map_err(|error| match error.sqlite_error_code() {
        Some(ErrorCode::ConstraintViolation | ErrorCode::TypeMismatch) => {
            Error::of(Cause::Row, error.to_string()).within(row.place())
        }
        _ => error.into(),
    })
}
