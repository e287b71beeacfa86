//! The steps of a load in SQLite. They run on the writer's thread, inside its transaction, and never have to wait.

use std::sync::Arc;

use futures_util::FutureExt;
use heddle_connector::{Bindings, Context, Load, RowChange, SNAPSHOT_TIME, Write};
use heddle_rows::{Error, Result};
use heddle_sql::{
    Dialect, Existing, LOADS, Metadata, POSITIONS, Receipt, Session, TABLES, TablePlan, positions_sql, records_sql,
};
use rusqlite::types::ValueRef;
use rusqlite::{CachedStatement, Connection};

use crate::dialect::DIALECT;
use crate::error::Classify;
use crate::insert::Inserter;
use crate::read::bind;
use crate::schema;

/// Runs a future that never waits, as all of this session's are.
pub(crate) fn at_once<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    work.now_or_never().unwrap_or_else(|| Err(Error::new("the SQLite writer cannot wait")))
}

pub(crate) struct SqliteSession<'a> {
    connection: &'a Connection,
    /// It has the load's rows already, and takes the place of the load's table.
    pub stage: Option<&'a Stage>,
}

/// A table that is filled in many short transactions.
pub(crate) struct Stage {
    pub name: String,
    pub plan: TablePlan,
    pub change: RowChange,
}

impl<'a> SqliteSession<'a> {
    pub fn new(connection: &'a Connection) -> Self {
        Self { connection, stage: None }
    }

    fn prepare(&self, sql: &str, bindings: &Bindings) -> Result<CachedStatement<'a>> {
        let mut statement = self.connection.prepare_cached(sql).classify()?;
        bind(&mut statement, bindings).map(|()| statement)
    }
}

impl Session for SqliteSession<'_> {
    const DIALECT: &'static Dialect = &DIALECT;

    async fn execute(&mut self, sql: &str, bindings: &Bindings) -> Result<u64> {
        Ok(self.prepare(sql, bindings)?.raw_execute().classify()? as u64)
    }

    async fn run_as_written(&mut self, sql: &str, bindings: &Bindings) -> Result<u64> {
        let mut statement = self.prepare(sql, bindings)?;
        let mut rows = statement.raw_query();
        while rows.next().classify()?.is_some() {}
        Ok(self.connection.changes())
    }

    async fn pairs(&mut self, sql: &str, bindings: &Bindings) -> Result<Vec<[String; 2]>> {
        let text = |row: &rusqlite::Row<'_>, index| match row.get_ref(index)? {
            ValueRef::Integer(number) => Ok(number.to_string()),
            _ => row.get(index),
        };
        let mut statement = self.prepare(sql, bindings)?;
        statement.raw_query().mapped(|row| Ok([text(row, 0)?, text(row, 1)?])).collect::<Result<_, _>>().classify()
    }

    /// The transaction has locked the whole file.
    async fn lock(&mut self, _: &str) -> Result<()> {
        Ok(())
    }

    async fn find_metadata(&mut self) -> Result<Metadata> {
        let has = |table| schema::has_table(self.connection, table);
        Ok(Metadata { has_records: has(TABLES)? && has(LOADS)?, has_positions: has(POSITIONS)? })
    }

    async fn inspect(&mut self, table: &str) -> Result<Option<Existing>> {
        schema::inspect(self.connection, table)
    }

    async fn create_metadata(&mut self, with_positions: bool) -> Result<()> {
        let mut definitions = [records_sql()].into_iter().chain(with_positions.then(positions_sql));
        definitions.try_for_each(|sql| self.connection.execute_batch(&sql)).classify()
    }

    async fn may_retype(&mut self, table: &str, existing: &Existing) -> Result<bool> {
        // The definition of a copy is made anew from its record.
        let is_copy =
            existing.record.as_ref().is_some_and(|record| record.state.columns.len() == existing.columns.len());
        Ok(is_copy || schema::is_plain(self.connection, table, existing)?)
    }

    /// The writer's connection heeds none.
    async fn suspend_foreign_keys(&mut self, _: &str) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn reshape(&mut self, load: &Load, plan: &TablePlan, _: &Context) -> Result<()> {
        let Some(stage) = self.stage else {
            schema::reshape(self.connection, &load.table, plan)?;
            return match load.write {
                Write::Snapshot { .. } => {
                    schema::ensure_index(self.connection, &load.table, SNAPSHOT_TIME, &format!("{SNAPSHOT_TIME} = ?1"))
                }
                Write::Replace | Write::Append | Write::Keyed { .. } => Ok(()),
            };
        };
        let is_as_it_was = match (&plan.existing, &stage.plan.existing) {
            (Some(now), Some(then)) => now.columns == then.columns && self.may_retype(&load.table, now).await?,
            (now, _) => now.is_none(),
        };
        match is_as_it_was && plan.columns == stage.plan.columns {
            true => Ok(()),
            false => Err(Error::new("something else created it or changed its columns during the load")),
        }
    }

    async fn write_receipt(&mut self, receipt: Receipt<'_>) -> Result<bool> {
        let expired = format!("DELETE FROM {LOADS} WHERE loaded_at < ?1 OR id = ?2");
        self.connection.prepare_cached(&expired).classify()?.execute((receipt.oldest, receipt.replaces)).classify()?;
        let insert = format!("INSERT OR IGNORE INTO {LOADS} VALUES (?1, ?2)");
        Ok(self.connection.prepare_cached(&insert).classify()?.execute((receipt.id, receipt.time)).classify()? == 1)
    }

    async fn clear(&mut self, Load { table, .. }: &Load, _: &TablePlan, _: &Context) -> Result<()> {
        if self.stage.is_some() { Ok(()) } else { schema::clear(self.connection, table) }
    }

    async fn write(&mut self, load: &Arc<Load>, plan: &TablePlan, context: &Context) -> Result<RowChange> {
        if let Some(stage) = self.stage {
            return schema::swap(self.connection, &stage.name, &load.table).map(|()| stage.change);
        }
        let mut inserter = Inserter::new(self.connection, &load.table, plan, &load.write)?;
        let mut change = RowChange::default();
        for batch in load.rows.spool.batches() {
            change += inserter.write(&*context.check_stop().and(batch)?, context)?;
            load.report(change, context);
        }
        Ok(change)
    }
}
