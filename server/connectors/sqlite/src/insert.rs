//! Writes rows into a table.

use heddle_connector::{Action, Context, RowChange, Write};
use heddle_rows::{Batch, ColumnReader, Error, Result, Row, excerpt};
use heddle_sql::bisect::Failure;
use heddle_sql::{ROUTED, TablePlan, joined, quoted};
use rusqlite::{CachedStatement, Connection, ErrorCode, Statement};

use crate::error::{Classify, classify};
use crate::schema::{ensure_index, may_skip_rows};
use crate::types::{coerces_text, stored};

/// About so many values go into one statement for a stage.
const VALUES_AT_ONCE: usize = 500;

pub(crate) struct Inserter<'a> {
    connection: &'a Connection,
    /// Updates or deletes the rows with the key. Unlike `ON CONFLICT`, it needs no unique index, and matches NULL.
    change: Option<(CachedStatement<'a>, Action)>,
    /// Runs unless `change` has matched a row.
    insert: Option<CachedStatement<'a>>,
    /// That insert leaves out a row whose key is there.
    inserts_only_missing: bool,
    /// For a table that may skip rows: nothing if it lacks the key, or else whether it has the row's values already.
    probe: Option<CachedStatement<'a>>,
    /// Inserts so many rows at once.
    many: Option<(CachedStatement<'a>, usize)>,
    columns: Columns<'a>,
}

struct Columns<'a> {
    plan: &'a TablePlan,
    /// Each with whether SQLite would turn text in its column into a number.
    readers: Vec<(ColumnReader, bool)>,
}

impl<'a> Inserter<'a> {
    pub fn new(connection: &'a Connection, name: &str, plan: &'a TablePlan, write: &Write) -> Result<Self> {
        let compare = |index: usize, operator: &str| format!("{} {operator} ?{}", plan.target(index), index + 1);
        let (table, all) = (quoted(name), 0..plan.targets.len());
        let places = joined(all.clone().map(|index| format!("?{}", index + 1)), ", ");
        let into = format!("INSERT INTO {table} ({})", plan.target_list());
        let (mut change, mut insert, mut probe) = (None, Some(format!("{into} VALUES ({places})")), None);
        if let (Write::Keyed { key, action }, Some(columns)) = (write, plan.lookup_columns(write)) {
            let same_key = joined(key.iter().map(|index| compare(*index, "IS")), " AND ");
            ensure_index(connection, name, &columns, &same_key)?;
            if may_skip_rows(connection, name)? {
                let sql = format!("SELECT min(({}) IS ({places})) FROM {table} WHERE {same_key}", plan.target_list());
                probe = Some(connection.prepare_cached(&sql).classify()?);
            }
            // Setting a key to itself would rewrite its index.
            let only_keys = all.clone().all(|index| key.contains(&index));
            let changed = all.filter(|index| only_keys || !key.contains(index));
            let assignments = joined(changed.map(|index| compare(index, "=")), ", ");
            let update = format!("UPDATE {table} SET {assignments} WHERE {same_key}");
            let missing = format!("{into} SELECT {places} WHERE NOT EXISTS (SELECT 1 FROM {table} WHERE {same_key})");
            (change, insert) = match action {
                Action::Upsert => (Some((update, *action)), insert),
                Action::Update => (Some((update, *action)), None),
                Action::InsertMissing => (None, Some(missing)),
                Action::Delete => (Some((format!("DELETE FROM {table} WHERE {same_key}"), *action)), None),
            };
        }
        let change = change.map(|(sql, action)| connection.prepare_cached(&sql).map(|change| (change, action)));
        let insert = insert.map(|sql| connection.prepare_cached(&sql));
        let coerces = plan.target_columns().map(|column| coerces_text(&column.declaration));
        let columns = Columns { plan, readers: plan.readers.iter().cloned().zip(coerces).collect() };
        let inserts_only_missing = matches!(write, Write::Keyed { action: Action::InsertMissing, .. });
        let (change, insert) = (change.transpose().classify()?, insert.transpose().classify()?);
        Ok(Self { connection, change, insert, inserts_only_missing, probe, many: None, columns })
    }

    /// A stage has no constraints or triggers, so it refuses no row that could be bound.
    pub fn for_stage(connection: &'a Connection, name: &str, plan: &'a TablePlan) -> Result<Self> {
        let rows = VALUES_AT_ONCE.div_ceil(plan.targets.len());
        let tuple = format!("({})", vec!["?"; plan.targets.len()].join(", "));
        // Without `OR FAIL`, SQLite would keep a journal of each statement, in order to undo it.
        let (table, tuples) = (quoted(name), vec![tuple; rows].join(", "));
        let sql = format!("INSERT OR FAIL INTO {table} ({}) VALUES {tuples}", plan.target_list());
        let many = Some((connection.prepare_cached(&sql).classify()?, rows));
        Ok(Self { many, ..Self::new(connection, name, plan, &Write::Append)? })
    }

    pub fn write(&mut self, batch: &Batch, context: &Context) -> Result<RowChange> {
        let Some(size) = self.many.as_ref().map(|(_, size)| *size) else {
            return self.write_each(batch.rows(), context);
        };
        let (mut change, width) = (RowChange::default(), self.columns.readers.len());
        for first in (0..batch.len()).step_by(size) {
            let rows = (first..batch.len().min(first + size)).map(|index| batch.row(index));
            if let Some((many, _)) = self.many.as_mut().filter(|_| rows.len() == size)
                && rows.clone().enumerate().all(|(at, row)| bind(many, at * width, &mut self.columns, row).is_ok())
            {
                change.inserted += many.raw_execute().classify()? as u64;
                change.taken += size as u64;
            } else {
                change += self.write_each(rows, context)?;
            }
        }
        Ok(change)
    }

    fn write_each<'r>(&mut self, rows: impl Iterator<Item = Row<'r>>, context: &Context) -> Result<RowChange> {
        let mut change = RowChange::default();
        for row in rows {
            match self.write_row(row, &mut change, context) {
                Ok(()) => change.taken += 1,
                Err(Failure::Load(error)) => return Err(error),
                // The table's `ON CONFLICT ROLLBACK` or a trigger has undone the earlier rows too.
                Err(Failure::Row { problem, .. }) if self.connection.is_autocommit() => {
                    return Err(Error::new(problem).within(row.place()));
                }
                Err(Failure::Row { column, problem }) => context.reject(row, column.as_deref(), &problem)?,
            }
        }
        Ok(change)
    }

    fn write_row(&mut self, row: Row<'_>, change: &mut RowChange, context: &Context) -> Result<(), Failure> {
        let before = self.connection.total_changes();
        if let Some((statement, action)) = &mut self.change {
            let changed = execute(statement, &mut self.columns, row)?;
            let deletes = *action == Action::Delete;
            *(if deletes { &mut change.deleted } else { &mut change.updated }) += changed;
            if changed > 0 {
                return Ok(());
            }
            match self.find(row)? {
                // A trigger may well skip an update that would change nothing.
                Some(true) if !deletes => return Ok(()),
                Some(_) => return self.check_routed(before, context),
                None => {}
            }
        }
        let Some(insert) = &mut self.insert else { return Ok(()) };
        let inserted = execute(insert, &mut self.columns, row)?;
        change.inserted += inserted;
        if inserted > 0 || self.inserts_only_missing && (self.probe.is_none() || self.find(row)?.is_some()) {
            return Ok(());
        }
        self.check_routed(before, context)
    }

    fn find(&mut self, row: Row<'_>) -> Result<Option<bool>, Failure> {
        let Some(probe) = &mut self.probe else { return Ok(None) };
        bind(probe, 0, &mut self.columns, row)?;
        let found = probe.raw_query().next().and_then(|found| found.map_or(Ok(None), |found| found.get(0)));
        Ok(found.classify()?)
    }

    /// A row that the table has skipped is lost, unless a trigger has written something in its place.
    fn check_routed(&self, changes_before: u64, context: &Context) -> Result<(), Failure> {
        if self.connection.total_changes() == changes_before {
            return Err(Failure::skipped());
        }
        context.warn(ROUTED);
        Ok(())
    }
}

/// Gives the row's values to the parameters that follow the first `offset`.
#[inline]
fn bind(statement: &mut Statement<'_>, offset: usize, columns: &mut Columns<'_>, row: Row<'_>) -> Result<(), Failure> {
    let Columns { plan, readers } = columns;
    for (index, (reader, coerces_text)) in readers.iter_mut().enumerate() {
        let refuse = |problem| Failure::Row { column: Some(plan.readers[index].column.name().to_owned()), problem };
        let value = reader.convert(row).map_err(|(_, problem)| refuse(problem))?;
        let stored = stored(value, *coerces_text).ok_or_else(|| {
            let shown = excerpt(value.text);
            refuse(format!("SQLite would change {shown} in a column of this type; a TEXT column keeps it"))
        })?;
        statement.raw_bind_parameter(offset + index + 1, stored).classify()?;
    }
    Ok(())
}

fn execute(statement: &mut Statement<'_>, columns: &mut Columns<'_>, row: Row<'_>) -> Result<u64, Failure> {
    bind(statement, 0, columns, row)?;
    statement.raw_execute().map(|rows| rows as u64).map_err(|error| match error.sqlite_error_code() {
        Some(ErrorCode::ConstraintViolation | ErrorCode::TypeMismatch) => {
            // As in `NOT NULL constraint failed: orders.total`.
            let problem = error.to_string();
            let column = columns.plan.column_in(&format!("{problem}\n"), |name| format!(".{name}\n"));
            Failure::Row { column, problem }
        }
        _ => Failure::Load(classify(error)),
    })
}
