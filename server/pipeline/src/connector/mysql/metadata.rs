//! Heddle's metadata tables: a record of each table that it writes, the receipts of loads, and cursors' positions.

use sqlx::{AssertSqlSafe, MySqlConnection};

use super::schema::{split, table_options};
use crate::connector::session::Backend;
use crate::error::{Cause, Error, Result};
use crate::sql::Dialect;
use crate::table::{LOADS, Load, Metadata, POSITIONS, Plan, RECEIPT_MILLIS, Record, RowChange, State, TABLES};

const DENIED: [u16; 2] = [1044, 1142];
const NO_SUCH_TABLE: u16 = 1146;

pub(super) async fn record(connection: &mut MySqlConnection, table: &str) -> Result<Option<Record>> {
    let sql = AssertSqlSafe(format!("SELECT row_count, state FROM {TABLES} WHERE identifier = ?"));
    let row: Option<(i64, String)> = sqlx::query_as(sql).bind(table).fetch_optional(connection).await?;
    Ok(row.map(|(rows, state)| Record { row_count: rows.unsigned_abs(), state: State::parse(&state) }))
}

/// Which of them are there for this user.
pub(super) async fn find(connection: &mut MySqlConnection) -> Result<Metadata> {
    let has_records = may_run(connection, format!("SELECT 1 FROM {TABLES}, {LOADS} LIMIT 0")).await?;
    Ok(Metadata {
        has_records,
        has_positions: may_run(connection, format!("SELECT 1 FROM {POSITIONS} LIMIT 0")).await?,
    })
}

/// False if a table is missing, or this user may not do that.
async fn may_run(connection: &mut MySqlConnection, sql: String) -> Result<bool> {
    match connection.run(sql).await.map_err(Error::from) {
        Err(Error { cause: Cause::Mysql(number), .. }) if number == NO_SUCH_TABLE || DENIED.contains(&number) => {
            Ok(false)
        }
        ran => ran.map(|_| true),
    }
}

/// Creates those that the load needs, as far as this user may.
pub(super) async fn create(connection: &mut MySqlConnection, load: &Load) -> Result<Metadata> {
    let options = table_options(connection).await?;
    let sql = format!(
        "CREATE TABLE IF NOT EXISTS {TABLES} (identifier varchar(255) PRIMARY KEY, name text NOT NULL, \
         element text NOT NULL, pipeline text NOT NULL, row_count bigint NOT NULL, updated_at bigint NOT NULL, \
         state longtext NOT NULL) {options}; \
         CREATE TABLE IF NOT EXISTS {LOADS} (id varchar(700) PRIMARY KEY, loaded_at bigint NOT NULL, INDEX (loaded_at)) {options}"
    );
    may_run(connection, sql).await?;
    if load.position.is_some() {
        let sql = format!(
            "CREATE TABLE IF NOT EXISTS {POSITIONS} (identifier varchar(255), owner char(32), load_id text NOT NULL, \
             body longtext NOT NULL, PRIMARY KEY (identifier, owner)) {options}"
        );
        may_run(connection, sql).await?;
    }
    // The transaction that has looked for them could not read a table that is newer than its snapshot.
    connection.run("COMMIT".to_owned()).await?;
    find(connection).await
}

/// False if this load has been made already.
pub(super) async fn write_position(connection: &mut MySqlConnection, load: &Load, plan: &Plan) -> Result<bool> {
    if !load.touches_positions(plan) {
        return Ok(true);
    }
    let (database, name) = split(&load.table);
    let is_here: i64 = sqlx::query_scalar("SELECT CAST(coalesce(?, database()) <=> database() AS signed)")
        .bind(database)
        .fetch_one(&mut *connection)
        .await?;
    let identifier = if is_here == 1 { name } else { &load.table };
    // Read first and deleted by key, since a lock on a range would make the loads of other tables wait.
    let select = format!("SELECT CAST(owner AS char), CAST(load_id AS char) FROM {POSITIONS} WHERE identifier = ?");
    let all: Vec<(String, String)> =
        sqlx::query_as(AssertSqlSafe(select)).bind(identifier).fetch_all(&mut *connection).await?;
    let Some(edits) = load.position_edits(plan, all)? else { return Ok(false) };
    for (verb, owner) in edits.statements() {
        let edit = sqlx::query(AssertSqlSafe(format!("{verb} WHERE identifier = ? AND owner = ?")));
        edit.bind(identifier).bind(owner).execute(&mut *connection).await?;
    }
    if let Some(change) = &load.position {
        let insert = sqlx::query(AssertSqlSafe(format!("INSERT INTO {POSITIONS} VALUES (?, ?, ?, ?)")));
        insert
            .bind(identifier)
            .bind(&change.to.owner)
            .bind(&change.to.load_id)
            .bind(change.body())
            .execute(connection)
            .await?;
    }
    Ok(true)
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
