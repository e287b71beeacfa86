//! The steps of a load in PostgreSQL, where all of them are one transaction.

use std::sync::Arc;

use heddle_connector::{Bindings, Context, Load, Param, RowChange, Write};
use heddle_model::ColumnType;
use heddle_rows::{Error, Result};
use heddle_sql::placeholders::{self, Piece};
use heddle_sql::{
    Dialect, Existing, LOADS, Metadata, POSITIONS, Receipt, Session, TABLES, TableColumn, TablePlan, positions_sql,
    quoted, quoted_list, records_sql,
};
use heddle_sqlx::pair;
use sqlx::postgres::PgArguments;
use sqlx::{Arguments, AssertSqlSafe, PgConnection};

use crate::clear::clear;
use crate::dialect::DIALECT;
use crate::error::Classify;
use crate::lock::lock_table;
use crate::passthrough::Passthrough;
use crate::schema::{self, execute};
use crate::sequences;
use crate::swap::Swap;
use crate::write::TableWriter;

pub(crate) struct PgSession<'a, 'o> {
    pub connection: &'a mut PgConnection,
    /// If set, the rows come from this and not from the load's spool.
    passthrough: Option<Passthrough<'o>>,
    /// Set while a replace has left the old rows, and means to swap the table.
    swap: Option<Swap>,
}

impl<'a, 'o> PgSession<'a, 'o> {
    pub fn new(connection: &'a mut PgConnection, passthrough: Option<Passthrough<'o>>) -> Self {
        Self { connection, passthrough, swap: None }
    }
}

impl Session for PgSession<'_, '_> {
    const DIALECT: &'static Dialect = &DIALECT;

    async fn execute(&mut self, sql: &str, bindings: &Bindings) -> Result<u64> {
        Ok(bind(sql, bindings)?.execute(&mut *self.connection).await.classify()?.rows_affected())
    }

    async fn run_as_written(&mut self, sql: &str, bindings: &Bindings) -> Result<u64> {
        crate::read::execute(self.connection, sql, bindings).await
    }

    async fn pairs(&mut self, sql: &str, bindings: &Bindings) -> Result<Vec<[String; 2]>> {
        let rows = bind(sql, bindings)?.fetch_all(&mut *self.connection).await.classify()?;
        rows.iter().map(|row| pair(row).classify()).collect()
    }

    async fn lock(&mut self, table: &str) -> Result<()> {
        lock_table(self.connection, &DIALECT.table(table)).await
    }

    async fn find_metadata(&mut self) -> Result<Metadata> {
        let sql = "SELECT coalesce(has_table_privilege(to_regclass($1), 'INSERT') AND has_table_privilege(to_regclass($2), 'INSERT'), false), \
               coalesce(has_table_privilege(to_regclass($3), 'SELECT') AND has_table_privilege(to_regclass($3), 'INSERT'), false)";
        let query = sqlx::query_as(sql).bind(TABLES).bind(LOADS).bind(POSITIONS);
        let (has_records, has_positions) = query.fetch_one(&mut *self.connection).await.classify()?;
        Ok(Metadata { has_records, has_positions })
    }

    async fn inspect(&mut self, table: &str) -> Result<Option<Existing>> {
        schema::inspect(self.connection, &DIALECT.table(table)).await
    }

    async fn create_metadata(&mut self, with_positions: bool) -> Result<()> {
        lock_table(self.connection, TABLES).await?;
        let sql = "SELECT coalesce(has_schema_privilege(current_schema(), 'CREATE'), false) AND NOT EXISTS \
               (SELECT FROM pg_tables WHERE schemaname = current_schema() AND tablename = $1)";
        let positions = with_positions.then(|| (POSITIONS, positions_sql()));
        for (table, definition) in [(TABLES, records_sql())].into_iter().chain(positions) {
            if sqlx::query_scalar(sql).bind(table).fetch_one(&mut *self.connection).await.classify()? {
                execute(self.connection, definition).await?;
            }
        }
        // At once, so that other loads need not wait for this one. Nothing else has been written yet.
        execute(self.connection, "COMMIT AND CHAIN; SET LOCAL extra_float_digits = 2".to_owned()).await.map(drop)
    }

    /// PostgreSQL cannot retype a column on which a view depends.
    async fn may_retype(&mut self, table: &str, _: &Existing) -> Result<bool> {
        let sql = "SELECT FROM pg_depend WHERE refobjid = to_regclass(:quoted) AND classid = 'pg_rewrite'::regclass";
        Ok(self.execute(sql, &DIALECT.names(table)).await? == 0)
    }

    async fn reshape(&mut self, load: &Load, plan: &TablePlan, _: &Context) -> Result<()> {
        let (table, mut statements) = (DIALECT.table(&load.table), Vec::new());
        if plan.creates {
            statements.extend(plan.existing.is_some().then(|| format!("DROP TABLE {table}")));
            statements.push(format!("CREATE TABLE {table} {}", TableColumn::definitions(&plan.columns)));
            statements.extend(plan.is_copy.then(|| format!("COMMENT ON TABLE {table} IS '{}'", heddle_sql::COPY_MARK)));
        }
        for column in plan.added.iter().map(|index| &plan.columns[*index]) {
            statements.push(format!("ALTER TABLE {table} ADD COLUMN {}", column.definition()));
        }
        for (index, column) in plan.retyped.iter().map(|index| (index, &plan.columns[*index])) {
            let (name, kind) = (quoted(&column.name), column.type_sql());
            let alter = |change: &str| format!("ALTER TABLE {table} ALTER COLUMN {name} {change}");
            // A boolean that is widened becomes 1 or 0.
            let text = match column.kind {
                Some(ColumnType::Integer) => format!("replace(replace({name}::text, 'true', '1'), 'false', '0')"),
                _ => format!("{name}::text"),
            };
            let is_copy = column.full_type.is_some();
            if plan.widened.contains(index) {
                // The old default may not suit the new type.
                statements.extend((is_copy && !column.is_counter).then(|| alter("DROP DEFAULT")));
                statements.push(alter(&format!("TYPE {kind} USING {text}::{kind}")));
            }
            // The origin has lost the column, so new rows are to have no value in it.
            if is_copy && !plan.targets.contains(index) {
                statements.extend(["DROP IDENTITY IF EXISTS", "DROP DEFAULT"].map(alter));
            }
            statements.extend((is_copy && !column.is_required).then(|| alter("DROP NOT NULL")));
            statements.extend(column.default.as_ref().map(|value| alter(&format!("SET DEFAULT {value}"))));
        }
        for statement in statements {
            execute(self.connection, statement).await?;
        }
        // A new table is only filled, unless that is by key.
        let edits = if plan.creates { matches!(load.write, Write::Keyed { .. }) } else { load.write != Write::Append };
        if edits && plan.state.own_columns.is_some() && (plan.primary_key.is_empty() || plan.creates) {
            schema::allow_publishing(self.connection, &table).await?;
        }
        Ok(())
    }

    async fn write_receipt(&mut self, receipt: Receipt<'_>) -> Result<bool> {
        let sql = format!(
            "WITH expired AS (DELETE FROM {LOADS} WHERE id IN (SELECT id FROM {LOADS} WHERE loaded_at < $3 OR id = $4 FOR UPDATE SKIP LOCKED)) \
             INSERT INTO {LOADS} VALUES ($1, $2) ON CONFLICT DO NOTHING"
        );
        let insert = sqlx::query(AssertSqlSafe(sql)).bind(receipt.id).bind(receipt.time);
        let insert = insert.bind(receipt.oldest).bind(receipt.replaces);
        Ok(insert.execute(&mut *self.connection).await.classify()?.rows_affected() == 1)
    }

    async fn clear(&mut self, load: &Load, plan: &TablePlan, context: &Context) -> Result<()> {
        let (table, is_large) = (DIALECT.table(&load.table), load.is_passthrough || !load.rows.spool.is_small());
        let is_one_copy = !plan.targets.is_empty() && plan.target_columns().all(|column| column.loss_check.is_none());
        // A cursor would take the twin for a table that a user has made anew.
        let is_plain = load.staging.is_none() && load.position.is_none() && !load.ignores_foreign_keys;
        if is_large && is_one_copy && is_plain && plan.state.own_columns.is_some() {
            self.swap = Swap::plan(self.connection, &table).await?;
        }
        if self.swap.is_some() { Ok(()) } else { clear(self.connection, &table, plan.hooks, context).await }
    }

    async fn write(&mut self, load: &Arc<Load>, plan: &TablePlan, context: &Context) -> Result<RowChange> {
        let table = DIALECT.table(&load.table);
        let is_staged = matches!(load.write, Write::Keyed { .. }) || plan.hooks.bars_copy;
        let writer = TableWriter {
            connection: self.connection,
            table: &table,
            load,
            plan,
            context,
            is_staged,
            swap: &mut self.swap,
        };
        let change = writer.write_all(self.passthrough.take()).await?;
        let table = self.swap.as_ref().map_or(table, |swap| swap.twin.clone());
        if change.inserted > 0 {
            let columns = plan.target_columns().filter(|column| column.has_default).collect();
            sequences::advance(self.connection, &table, columns, context).await?;
        }
        Ok(change)
    }

    /// Only a superuser can have foreign keys ignored. So they are dropped, and come back as not yet validated.
    async fn suspend_foreign_keys(&mut self, table: &str) -> Result<Vec<String>> {
        let sql = "SELECT format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname), \
            format('ALTER TABLE %s ADD CONSTRAINT %I %s%s', conrelid::regclass, conname, pg_get_constraintdef(oid), \
            CASE WHEN convalidated THEN ' NOT VALID' END) \
            FROM pg_constraint WHERE contype = 'f' AND conparentid = 0 AND to_regclass(:quoted) IN (conrelid, confrelid) ORDER BY oid";
        let mut restore = Vec::new();
        for [drop, add] in self.pairs(sql, &DIALECT.names(table)).await? {
            execute(self.connection, drop).await?;
            restore.push(add);
        }
        Ok(restore)
    }

    async fn complete(&mut self, load: &Load, plan: &TablePlan, context: &Context) -> Result<()> {
        let table = DIALECT.table(&load.table);
        if plan.creates && !plan.primary_key.is_empty() {
            execute(self.connection, format!("ALTER TABLE {table} ADD {}", plan.primary_key_sql())).await?;
        }
        let is_primary = |columns: &String| *columns == quoted_list(plan.primary_key.iter().map(String::as_str));
        if let Some(columns) = plan.lookup_columns(&load.write).filter(|columns| plan.creates && !is_primary(columns)) {
            execute(self.connection, format!("CREATE INDEX ON {table} ({columns})")).await?;
        }
        let declared =
            plan.columns.iter().enumerate().filter(|(index, _)| plan.creates || plan.retyped.contains(index));
        let new = Vec::from_iter(
            declared.map(|(_, column)| column).filter(|column| column.is_counter && !column.has_default),
        );
        for column in &new {
            sequences::add(self.connection, &table, column, context).await?;
        }
        let staged = plan.target_columns().filter(|column| column.has_default && load.staging.is_some());
        let columns = new.into_iter().chain(staged).collect();
        sequences::advance(self.connection, &table, columns, context).await?;
        // Last, since readers wait from here to the commit.
        match self.swap.take() {
            Some(swap) => swap.finish(self.connection, &table, plan, context).await,
            None => Ok(()),
        }
    }
}

/// For Heddle's own statements, whose values are integers or text.
fn bind(statement: &str, bindings: &Bindings) -> Result<sqlx::query::Query<'static, sqlx::Postgres, PgArguments>> {
    let (mut sql, mut arguments) = (String::new(), PgArguments::default());
    for piece in placeholders::split(statement, DIALECT.syntax) {
        match piece {
            Piece::Sql(part) => sql.push_str(part),
            Piece::Name(name) => {
                let added = match bindings.get(name)? {
                    Param::Integer(value) => arguments.add(*value),
                    other => arguments.add(other.text()),
                };
                added.map_err(|error| Error::new(error.to_string()))?;
                sql.push_str(&format!("${}", arguments.len()));
            }
        }
    }
    Ok(sqlx::query_with(AssertSqlSafe(sql), arguments))
}
