//! The steps of a load in MySQL.
//!
//! Creating a table cannot be undone, so a new one is filled under another name, and renamed after the commit.

use std::sync::Arc;

use heddle_connector::{Bindings, Context, Load, RowChange};
use heddle_rows::{Refusal, Result};
use heddle_sql::{Dialect, Existing, LOADS, Metadata, POSITIONS, Receipt, Session, TABLES, TablePlan, TableState};
use heddle_sqlx::pair;
use sqlx::{Arguments, AssertSqlSafe, MySqlConnection};

use crate::clear::clear;
use crate::dialect::DIALECT;
use crate::error::Classify;
use crate::read::bind;
use crate::schema::{self, run, table_options};
use crate::write::write;

pub(crate) struct MysqlSession<'a> {
    connection: &'a mut MySqlConnection,
    /// The name under which the locked table is built if it is new.
    draft: String,
    /// Set once that has been created: whether it takes the place of a table that has no real columns yet.
    replaces_placeholder: Option<bool>,
    lacks_index: bool,
    ignores_foreign_keys: bool,
}

impl<'a> MysqlSession<'a> {
    pub fn new(connection: &'a mut MySqlConnection) -> Self {
        Self {
            connection,
            draft: String::new(),
            replaces_placeholder: None,
            lacks_index: false,
            ignores_foreign_keys: false,
        }
    }

    /// Adds to a load's outcome the statements that publish a new table, which go before the last commit.
    pub async fn finish(self, table: &str, loaded: Result<u64>) -> Result<(u64, String)> {
        let Some(replaces_placeholder) = self.replaces_placeholder else { return Ok((loaded?, String::new())) };
        let (table, draft) = (DIALECT.table(table), DIALECT.table(&self.draft));
        if loaded.is_err() {
            _ = run(self.connection, format!("ROLLBACK; DROP TABLE {draft}")).await;
        }
        let drop = if replaces_placeholder { format!("DROP TABLE {table};") } else { String::new() };
        Ok((loaded?, format!("COMMIT; {drop} RENAME TABLE {draft} TO {table}; ")))
    }
}

impl Session for MysqlSession<'_> {
    const DIALECT: &'static Dialect = &DIALECT;

    async fn execute(&mut self, sql: &str, bindings: &Bindings) -> Result<u64> {
        let (sql, arguments) = bind(sql, bindings)?;
        let query = sqlx::query_with(AssertSqlSafe(sql), arguments);
        Ok(query.execute(&mut *self.connection).await.classify()?.rows_affected())
    }

    /// Not every statement can be prepared, so one without values is sent as text.
    async fn run_as_written(&mut self, sql: &str, bindings: &Bindings) -> Result<u64> {
        match bind(sql, bindings)? {
            (_, arguments) if arguments.len() == 0 => run(self.connection, sql.to_owned()).await,
            _ => self.execute(sql, bindings).await,
        }
    }

    async fn pairs(&mut self, sql: &str, bindings: &Bindings) -> Result<Vec<[String; 2]>> {
        let (sql, arguments) = bind(sql, bindings)?;
        let rows = sqlx::query_with(AssertSqlSafe(sql), arguments).fetch_all(&mut *self.connection).await.classify()?;
        rows.iter().map(|row| pair(row).classify()).collect()
    }

    async fn lock(&mut self, table: &str) -> Result<()> {
        schema::lock_table(self.connection, table).await.map(|draft| self.draft = draft)
    }

    async fn find_metadata(&mut self) -> Result<Metadata> {
        let has_records = may_run(self.connection, format!("SELECT 1 FROM {TABLES}, {LOADS} LIMIT 0")).await?;
        let has_positions = may_run(self.connection, format!("SELECT 1 FROM {POSITIONS} LIMIT 0")).await?;
        Ok(Metadata { has_records, has_positions })
    }

    async fn inspect(&mut self, table: &str) -> Result<Option<Existing>> {
        schema::inspect(self.connection, table).await
    }

    async fn create_metadata(&mut self, with_positions: bool) -> Result<()> {
        let options = table_options(&mut *self.connection).await?;
        let sql = format!(
            "CREATE TABLE IF NOT EXISTS {TABLES} (identifier varchar(255) PRIMARY KEY, name text NOT NULL, \
             element text NOT NULL, pipeline text NOT NULL, row_count bigint NOT NULL, updated_at bigint NOT NULL, \
             state longtext NOT NULL) {options}; \
             CREATE TABLE IF NOT EXISTS {LOADS} (id varchar(700) PRIMARY KEY, loaded_at bigint NOT NULL, INDEX (loaded_at)) {options}"
        );
        may_run(self.connection, sql).await?;
        if with_positions {
            let sql = format!(
                "CREATE TABLE IF NOT EXISTS {POSITIONS} (identifier varchar(255), owner char(32), load_id text NOT NULL, \
                 body longtext NOT NULL, PRIMARY KEY (identifier, owner)) {options}"
            );
            may_run(self.connection, sql).await?;
        }
        // The transaction that has looked for them could not read a table that is newer than its snapshot.
        run(self.connection, "COMMIT".to_owned()).await.map(drop)
    }

    async fn may_retype(&mut self, _: &str, _: &Existing) -> Result<bool> {
        Ok(true)
    }

    async fn reshape(&mut self, load: &Load, plan: &TablePlan, context: &Context) -> Result<()> {
        if plan.creates {
            schema::create(self.connection, &self.draft, load, plan).await?;
            self.replaces_placeholder = Some(plan.existing.is_some());
            return Ok(());
        }
        let reshaped = schema::reshape(self.connection, load, plan, context).await?;
        self.lacks_index = reshaped.lacks_index;
        if reshaped.has_changed
            && let Some(record) = plan.existing.as_ref().and_then(|table| table.record.as_ref())
        {
            let state = TableState {
                snapshots: record.state.snapshots.clone(),
                shape: record.state.shape,
                ..plan.state.clone()
            };
            // The new columns are Heddle's own, whatever becomes of the load.
            let values = DIALECT.names(&load.table).with_text("state", &state.json());
            self.execute(&format!("UPDATE {TABLES} SET state = :state WHERE identifier = :table"), &values).await?;
            run(self.connection, "COMMIT".to_owned()).await?;
        }
        Ok(())
    }

    async fn write_receipt(&mut self, receipt: Receipt<'_>) -> Result<bool> {
        // Read first, since a delete by age would wait for the receipts of loads that are under way.
        let sql = AssertSqlSafe(format!("SELECT id FROM {LOADS} WHERE loaded_at < ? LIMIT 16"));
        let expired: Vec<String> =
            sqlx::query_scalar(sql).bind(receipt.oldest).fetch_all(&mut *self.connection).await.classify()?;
        for id in expired.into_iter().chain(receipt.replaces) {
            let delete = sqlx::query(AssertSqlSafe(format!("DELETE FROM {LOADS} WHERE id = ?")));
            delete.bind(id).execute(&mut *self.connection).await.classify()?;
            run(self.connection, "COMMIT".to_owned()).await?;
        }
        let sql = AssertSqlSafe(format!("INSERT IGNORE INTO {LOADS} VALUES (?, ?)"));
        let insert = sqlx::query(sql).bind(receipt.id).bind(receipt.time);
        Ok(insert.execute(&mut *self.connection).await.classify()?.rows_affected() == 1)
    }

    async fn clear(&mut self, Load { table, .. }: &Load, _: &TablePlan, _: &Context) -> Result<()> {
        match self.ignores_foreign_keys {
            true => run(self.connection, format!("DELETE FROM {}", DIALECT.table(table))).await.map(drop),
            false => clear(self.connection, table).await,
        }
    }

    async fn suspend_foreign_keys(&mut self, _: &str) -> Result<Vec<String>> {
        self.ignores_foreign_keys = true;
        run(self.connection, "SET SESSION foreign_key_checks = 0".to_owned()).await?;
        Ok(vec!["SET SESSION foreign_key_checks = 1".to_owned()])
    }

    async fn write(&mut self, load: &Arc<Load>, plan: &TablePlan, context: &Context) -> Result<RowChange> {
        let table = DIALECT.table(if plan.creates { &self.draft } else { &load.table });
        write(self.connection, &table, load, plan, self.lacks_index, context).await
    }
}

/// False if a table is missing, or this user may not do that.
async fn may_run(connection: &mut MySqlConnection, sql: String) -> Result<bool> {
    match run(connection, sql).await {
        Err(error) if error.refusal() == Some(Refusal::Inaccessible) => Ok(false),
        ran => ran.map(|_| true),
    }
}
