//! Heddle's metadata tables: a record of each table that it writes, and the receipts of loads.

use sqlx::{AssertSqlSafe, Executor, PgConnection};

use super::schema::execute;
use super::turns::take_turn;
use crate::error::Result;
use crate::sql::Dialect;
use crate::table::{LOADS, Load, Plan, RECEIPT_MILLIS, Record, RowChange, State, TABLES, bookkeeping_sql};

pub(super) async fn record(connection: &mut PgConnection, identifier: &str) -> Result<Option<Record>> {
    let sql = AssertSqlSafe(format!("SELECT row_count, state FROM {TABLES} WHERE identifier = $1"));
    let row: Option<(i64, String)> = sqlx::query_as(sql).bind(identifier).fetch_optional(connection).await?;
    Ok(row.map(|(rows, state)| Record { row_count: rows.unsigned_abs(), state: State::parse(&state) }))
}

/// Whether the bookkeeping tables are there for this user.
pub(super) async fn exists(connection: &mut PgConnection) -> Result<bool> {
    let sql = "SELECT coalesce(has_table_privilege(to_regclass($1), 'INSERT') AND has_table_privilege(to_regclass($2), 'INSERT'), false)";
    Ok(sqlx::query_scalar(sql).bind(TABLES).bind(LOADS).fetch_one(connection).await?)
}

/// False if this user may not create them.
pub(super) async fn create(connection: &mut PgConnection) -> Result<bool> {
    take_turn(connection, TABLES).await?;
    let sql = "SELECT coalesce(has_schema_privilege(current_schema(), 'CREATE'), false) AND NOT EXISTS \
               (SELECT FROM pg_tables WHERE schemaname = current_schema() AND tablename = $1)";
    if sqlx::query_scalar(sql).bind(TABLES).fetch_one(&mut *connection).await? {
        execute(connection, bookkeeping_sql()).await?;
    }
    // At once, so that other loads need not wait for this one. Nothing else has been written yet.
    connection.execute("COMMIT AND CHAIN").await?;
    exists(connection).await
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
