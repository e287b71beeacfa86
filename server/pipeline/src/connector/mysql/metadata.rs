//! Heddle's metadata tables: a record of each table that it writes, and the receipts of loads.

use sqlx::{AssertSqlSafe, MySqlConnection};

use super::schema::table_options;
use crate::connector::session::Backend;
use crate::error::{Cause, Error, Result};
use crate::sql::Dialect;
use crate::table::{LOADS, Load, Plan, RECEIPT_MILLIS, Record, RowChange, State, TABLES};

const DENIED: [u16; 2] = [1044, 1142];
const NO_SUCH_TABLE: u16 = 1146;

pub(super) async fn record(connection: &mut MySqlConnection, table: &str) -> Result<Option<Record>> {
    let sql = AssertSqlSafe(format!("SELECT row_count, state FROM {TABLES} WHERE identifier = ?"));
    let row: Option<(i64, String)> = sqlx::query_as(sql).bind(table).fetch_optional(connection).await?;
    Ok(row.map(|(rows, state)| Record { row_count: rows.unsigned_abs(), state: State::parse(&state) }))
}

/// Whether the bookkeeping tables are there for this user.
pub(super) async fn exists(connection: &mut MySqlConnection) -> Result<bool> {
    match connection.run(format!("SELECT 1 FROM {TABLES}, {LOADS} LIMIT 0")).await.map_err(Error::from) {
        Err(Error { cause: Cause::Mysql(number), .. }) if number == NO_SUCH_TABLE || DENIED.contains(&number) => {
            Ok(false)
        }
        probed => probed.map(|_| true),
    }
}

/// False if this user may not create them.
pub(super) async fn create(connection: &mut MySqlConnection) -> Result<bool> {
    let options = table_options(connection).await?;
    let sql = format!(
        "CREATE TABLE IF NOT EXISTS {TABLES} (identifier varchar(255) PRIMARY KEY, name text NOT NULL, \
         element text NOT NULL, pipeline text NOT NULL, row_count bigint NOT NULL, updated_at bigint NOT NULL, \
         state longtext NOT NULL) {options}; \
         CREATE TABLE IF NOT EXISTS {LOADS} (id varchar(700) PRIMARY KEY, loaded_at bigint NOT NULL, INDEX (loaded_at)) {options}"
    );
    match connection.run(sql).await.map_err(Error::from) {
        Err(Error { cause: Cause::Mysql(number), .. }) if DENIED.contains(&number) => Ok(false),
        created => created.map(|_| true),
    }
}

/// Saves what a change of shape has made Heddle's own, whatever becomes of the load.
pub(super) async fn commit_columns(connection: &mut MySqlConnection, table: &str, state: State) -> Result<()> {
    let sql = AssertSqlSafe(format!("UPDATE {TABLES} SET state = ? WHERE identifier = ?"));
    sqlx::query(sql).bind(state.json()).bind(table).execute(&mut *connection).await?;
    Ok(connection.run("COMMIT".to_owned()).await.map(drop)?)
}

pub(super) async fn write_record(
    connection: &mut MySqlConnection,
    load: &Load,
    plan: &Plan,
    change: RowChange,
) -> Result<()> {
    let rows: i64 = match plan.rows_after(&load.write, change) {
        Some(rows) => rows.cast_signed(),
        None => {
            let sql = format!("SELECT count(*) FROM {}", Dialect::Mysql.table(&load.table));
            sqlx::query_scalar(AssertSqlSafe(sql)).fetch_one(&mut *connection).await?
        }
    };
    let sql = AssertSqlSafe(format!("REPLACE INTO {TABLES} VALUES (?, ?, ?, ?, ?, ?, ?)"));
    let names = sqlx::query(sql).bind(&load.table).bind(&load.table).bind(load.element.name()).bind(&load.pipeline);
    names.bind(rows).bind(jiff::Timestamp::now().as_millisecond()).bind(plan.state.json()).execute(connection).await?;
    Ok(())
}

/// False if this load has one already. It may commit, so it comes before the rows.
pub(super) async fn write_receipt(connection: &mut MySqlConnection, load: &Load) -> Result<bool> {
    let now = jiff::Timestamp::now().as_millisecond();
    // Read first, since a delete by age would wait for the receipts of loads that are under way.
    let sql = AssertSqlSafe(format!("SELECT id FROM {LOADS} WHERE loaded_at < ? LIMIT 16"));
    let expired: Vec<String> = sqlx::query_scalar(sql).bind(now - RECEIPT_MILLIS).fetch_all(&mut *connection).await?;
    for id in expired.into_iter().chain(load.outdated_receipt()) {
        sqlx::query(AssertSqlSafe(format!("DELETE FROM {LOADS} WHERE id = ?")))
            .bind(id)
            .execute(&mut *connection)
            .await?;
        connection.run("COMMIT".to_owned()).await?;
    }
    let sql = AssertSqlSafe(format!("INSERT IGNORE INTO {LOADS} VALUES (?, ?)"));
    Ok(sqlx::query(sql).bind(&load.id).bind(load.receipt_time(now)).execute(connection).await?.rows_affected() == 1)
}
