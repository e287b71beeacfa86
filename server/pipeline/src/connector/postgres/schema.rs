//! Looks at tables, changes their shape, and keeps the books. All of it runs inside the load's transaction.

use sqlx::{AssertSqlSafe, Executor, PgConnection};

use super::turns::take_turn;
use super::types::column;
use crate::error::Result;
use crate::sql::{Dialect, quoted};
use crate::table::{
    Existing, LOADS, Load, Plan, RECEIPT_MILLIS, Record, RowChange, State, TABLES, TableColumn, bookkeeping_sql,
};

/// Returns how many rows it changed.
pub(super) async fn execute(connection: &mut PgConnection, sql: String) -> Result<u64> {
    Ok(connection.execute(AssertSqlSafe(sql)).await?.rows_affected())
}

/// Whether the bookkeeping tables are there for this user.
pub(super) async fn has_books(connection: &mut PgConnection) -> Result<bool> {
    let sql = "SELECT coalesce(has_table_privilege(to_regclass($1), 'INSERT') AND has_table_privilege(to_regclass($2), 'INSERT'), false)";
    Ok(sqlx::query_scalar(sql).bind(TABLES).bind(LOADS).fetch_one(connection).await?)
}

/// False if this user may not create them.
pub(super) async fn create_books(connection: &mut PgConnection) -> Result<bool> {
    take_turn(connection, TABLES).await?;
    let sql = "SELECT coalesce(has_schema_privilege(current_schema(), 'CREATE'), false) AND NOT EXISTS \
               (SELECT FROM pg_tables WHERE schemaname = current_schema() AND tablename = $1)";
    if sqlx::query_scalar(sql).bind(TABLES).fetch_one(&mut *connection).await? {
        execute(connection, bookkeeping_sql()).await?;
    }
    // At once, so that other loads need not wait for this one. Nothing else has been written yet.
    connection.execute("COMMIT AND CHAIN").await?;
    has_books(connection).await
}

pub(super) async fn inspect(connection: &mut PgConnection, table: &str, has_books: bool) -> Result<Option<Existing>> {
    let identifier = Dialect::Postgres.table(table);
    // A domain counts as the type that it is based on.
    let sql = "SELECT a.attname::text, coalesce(base.typname, t.typname)::text, greatest(a.atttypmod, t.typtypmod), \
                      EXISTS (SELECT FROM pg_depend WHERE refobjid = a.attrelid AND classid = 'pg_rewrite'::regclass), \
                      format_type(coalesce(base.oid, t.oid), -1) \
               FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid LEFT JOIN pg_type base ON base.oid = t.typbasetype \
               WHERE a.attrelid = to_regclass($1) AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum";
    let found: Vec<(String, String, i32, bool, String)> =
        sqlx::query_as(sql).bind(&identifier).fetch_all(&mut *connection).await?;
    let Some((.., has_views, _)) = found.first() else { return Ok(None) };
    let mut record = None;
    if has_books {
        let sql = AssertSqlSafe(format!("SELECT row_count, state FROM {TABLES} WHERE identifier = $1"));
        let row: Option<(i64, String)> = sqlx::query_as(sql).bind(&identifier).fetch_optional(connection).await?;
        record = row.map(|(rows, state)| Record { row_count: rows.unsigned_abs(), state: State::parse(&state) });
    }
    let columns = found
        .iter()
        .map(|(name, type_name, modifier, _, declaration)| TableColumn {
            declaration: declaration.clone(),
            ..column(name, type_name, *modifier)
        })
        .collect();
    Ok(Some(Existing { columns, record, may_retype: !has_views }))
}

/// Refuses a replace that would delete or change the rows of another table.
pub(super) async fn check_no_cascade(connection: &mut PgConnection, identifier: &str) -> Result<()> {
    let sql = "SELECT conrelid::regclass::text FROM pg_constraint \
               WHERE confrelid = to_regclass($1) AND conrelid <> confrelid AND confdeltype IN ('c', 'n', 'd') LIMIT 1";
    match sqlx::query_scalar::<_, String>(sql).bind(identifier).fetch_optional(connection).await? {
        Some(other) => Err(crate::table::would_cascade(&other)),
        None => Ok(()),
    }
}

/// Gives the table the plan's columns.
pub(super) async fn reshape(
    connection: &mut PgConnection,
    identifier: &str,
    plan: &Plan,
    is_there: bool,
) -> Result<()> {
    let mut statements = Vec::new();
    if plan.creates {
        statements.extend(is_there.then(|| format!("DROP TABLE {identifier}")));
        statements.push(format!("CREATE TABLE {identifier} {}", TableColumn::definitions(&plan.columns)));
    }
    for column in plan.added.iter().map(|index| &plan.columns[*index]) {
        statements.push(format!("ALTER TABLE {identifier} ADD COLUMN {}", column.definition()));
    }
    for column in plan.retyped.iter().map(|index| &plan.columns[*index]) {
        let (name, kind) = (quoted(&column.name), &column.declaration);
        statements.push(format!("ALTER TABLE {identifier} ALTER COLUMN {name} TYPE {kind} USING {name}::text::{kind}"));
    }
    for statement in statements {
        execute(connection, statement).await?;
    }
    Ok(())
}

pub(super) async fn write_record(
    connection: &mut PgConnection,
    load: &Load,
    plan: &Plan,
    change: RowChange,
) -> Result<()> {
    let identifier = Dialect::Postgres.table(&load.table);
    let rows: i64 = match plan.rows_after(&load.write, change) {
        Some(rows) => rows.cast_signed(),
        None => {
            sqlx::query_scalar(AssertSqlSafe(format!("SELECT count(*) FROM {identifier}")))
                .fetch_one(&mut *connection)
                .await?
        }
    };
    let sql = format!(
        "INSERT INTO {TABLES} VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT (identifier) \
         DO UPDATE SET (element, pipeline, row_count, updated_at, state) = ($3, $4, $5, $6, $7)"
    );
    let names = sqlx::query(AssertSqlSafe(sql))
        .bind(identifier)
        .bind(&load.table)
        .bind(load.element.name())
        .bind(&load.pipeline);
    names.bind(rows).bind(jiff::Timestamp::now().as_millisecond()).bind(plan.state.json()).execute(connection).await?;
    Ok(())
}

/// False if this load has one already.
pub(super) async fn write_receipt(connection: &mut PgConnection, load: &Load) -> Result<bool> {
    let sql = format!(
        "WITH expired AS (DELETE FROM {LOADS} WHERE id IN (SELECT id FROM {LOADS} WHERE loaded_at < $3 OR id = $4 FOR UPDATE SKIP LOCKED)) \
         INSERT INTO {LOADS} VALUES ($1, $2) ON CONFLICT DO NOTHING"
    );
    let now = jiff::Timestamp::now().as_millisecond();
    let written = sqlx::query(AssertSqlSafe(sql))
        .bind(&load.id)
        .bind(load.receipt_time(now))
        .bind(now - RECEIPT_MILLIS)
        .bind(load.outdated_receipt())
        .execute(connection)
        .await?;
    Ok(written.rows_affected() == 1)
}

pub(super) async fn drop_table(connection: &mut PgConnection, table: &str) -> Result<()> {
    let identifier = Dialect::Postgres.table(table);
    take_turn(connection, &identifier).await?;
    execute(connection, format!("DROP TABLE IF EXISTS {identifier}")).await?;
    sqlx::query(AssertSqlSafe(format!("DELETE FROM {TABLES} WHERE identifier = $1")))
        .bind(identifier)
        .execute(connection)
        .await?;
    Ok(())
}
