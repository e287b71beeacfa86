//! Looks at tables, changes their shape, and keeps the books. A change of shape commits, so it comes before the rows.

use heddle_model::ColumnType;
use sqlx::{AssertSqlSafe, MySqlConnection};

use super::types::{HOLDS_JSON, column};
use crate::connector::session::Backend;
use crate::context::Context;
use crate::error::{Cause, Error, Result};
use crate::sql::{Dialect, joined, quoted};
use crate::table::{Existing, LOADS, Load, Plan, RECEIPT_MILLIS, Record, RowChange, State, TABLES, TableColumn};

const DENIED: [u16; 2] = [1044, 1142];
const NO_SUCH_TABLE: u16 = 1146;
/// Binds what [`split`] gives.
const IS_TABLE: &str = "table_schema = coalesce(?, database()) AND table_name = ?";
/// How much of a long value an index holds.
const PREFIX_CHARS: usize = 100;

/// The database, if the name has one, and the table.
pub(super) fn split(table: &str) -> (Option<&str>, &str) {
    table.split_once('.').map_or((None, table), |(database, name)| (Some(database), name))
}

/// Text compares exactly, as in the other databases: `a`, `A` and `a ` are three keys.
async fn table_options(connection: &mut MySqlConnection) -> Result<String> {
    let version: String = sqlx::query_scalar("SELECT version()").fetch_one(connection).await?;
    let collation = if version.contains("MariaDB") { "utf8mb4_nopad_bin" } else { "utf8mb4_0900_bin" };
    Ok(format!("ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE {collation}"))
}

/// Makes Heddle's loads of one table take turns, in every process, until the commit. Returns the name under which
/// that table is built when it is new.
pub(super) async fn take_turn(connection: &mut MySqlConnection, table: &str) -> Result<String> {
    let sql = "SELECT CAST(coalesce(get_lock(concat('heddle:', hash), 31536000), 0) AS signed), hash \
               FROM (SELECT sha2(concat(coalesce(?, database(), ''), '.', ?), 224) AS hash) AS hashed";
    let (database, name) = split(table);
    let (locked, hash): (i64, String) = sqlx::query_as(sql).bind(database).bind(name).fetch_one(connection).await?;
    if locked != 1 {
        return Err(Error::new("the server refused the lock by which loads take turns"));
    }
    let stage = format!("_heddle_new_{}", hash.get(..32).unwrap_or(&hash));
    Ok(database.map_or(stage.clone(), |database| format!("{database}.{stage}")))
}

/// Whether the bookkeeping tables are there for this user.
pub(super) async fn has_books(connection: &mut MySqlConnection) -> Result<bool> {
    match connection.run(format!("SELECT 1 FROM {TABLES}, {LOADS} LIMIT 0")).await.map_err(Error::from) {
        Err(Error { cause: Cause::Mysql(number), .. }) if number == NO_SUCH_TABLE || DENIED.contains(&number) => {
            Ok(false)
        }
        probed => probed.map(|_| true),
    }
}

/// False if this user may not create them.
pub(super) async fn create_books(connection: &mut MySqlConnection) -> Result<bool> {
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

pub(super) async fn columns(connection: &mut MySqlConnection, table: &str) -> Result<Vec<TableColumn>> {
    let (database, name) = split(table);
    // MariaDB's `JSON` is a name for this type and collation.
    let sql = format!(
        "SELECT CAST(column_name AS char), CAST(column_type AS char), CAST(if(version() LIKE '%MariaDB%' \
         AND column_type = 'longtext' AND collation_name = 'utf8mb4_bin' /*M! AND column_name IN \
         (SELECT constraint_name FROM information_schema.check_constraints WHERE constraint_schema = c.table_schema \
         AND table_name = c.table_name AND check_clause LIKE 'json_valid(%') */, '{HOLDS_JSON}', column_comment) AS char) \
         FROM information_schema.columns AS c WHERE {IS_TABLE} ORDER BY ordinal_position"
    );
    let found: Vec<(String, String, String)> =
        sqlx::query_as(AssertSqlSafe(sql)).bind(database).bind(name).fetch_all(connection).await?;
    Ok(found.iter().map(|(name, declaration, comment)| column(name, declaration, comment)).collect())
}

pub(super) async fn inspect(
    connection: &mut MySqlConnection,
    table: &str,
    has_books: bool,
) -> Result<Option<Existing>> {
    let (database, name) = split(table);
    let sql = format!(
        "SELECT CAST(engine AS char), CAST((SELECT transactions FROM information_schema.engines AS e \
         WHERE e.engine = t.engine) AS char) FROM information_schema.tables AS t WHERE {IS_TABLE}"
    );
    let found: Option<(Option<String>, Option<String>)> =
        sqlx::query_as(AssertSqlSafe(sql)).bind(database).bind(name).fetch_optional(&mut *connection).await?;
    match found {
        None => return Ok(None),
        Some((Some(engine), Some(transactions))) if transactions != "YES" => {
            return Err(Error::new(format!("its engine {engine} cannot undo a failed load; change it to InnoDB")));
        }
        Some(_) => {}
    }
    let mut record = None;
    if has_books {
        let sql = AssertSqlSafe(format!("SELECT row_count, state FROM {TABLES} WHERE identifier = ?"));
        let row: Option<(i64, String)> = sqlx::query_as(sql).bind(table).fetch_optional(&mut *connection).await?;
        record = row.map(|(rows, state)| Record { row_count: rows.unsigned_abs(), state: State::parse(&state) });
    }
    Ok(Some(Existing { columns: columns(connection, table).await?, record, may_retype: true }))
}

/// Refuses a replace that would delete or change the rows of another table.
pub(super) async fn check_no_cascade(connection: &mut MySqlConnection, table: &str) -> Result<()> {
    let (database, name) = split(table);
    let sql = "SELECT CAST(table_name AS char) FROM information_schema.referential_constraints \
               WHERE constraint_schema = coalesce(?, database()) AND unique_constraint_schema = constraint_schema \
               AND referenced_table_name = ? AND table_name <> referenced_table_name \
               AND delete_rule NOT IN ('RESTRICT', 'NO ACTION') LIMIT 1";
    let other: Option<String> = sqlx::query_scalar(sql).bind(database).bind(name).fetch_optional(connection).await?;
    other.map_or(Ok(()), |other| Err(crate::table::would_cascade(&other)))
}

fn index(columns: &[&TableColumn]) -> String {
    let part = |column: &&TableColumn| match column.declaration.starts_with("long") {
        true => format!("{}({PREFIX_CHARS})", quoted(&column.name)),
        false => quoted(&column.name),
    };
    format!("INDEX ({})", joined(columns.iter().map(part), ", "))
}

pub(super) async fn create(connection: &mut MySqlConnection, table: &str, load: &Load, plan: &Plan) -> Result<()> {
    let (table, options, lookup) =
        (Dialect::Mysql.table(table), table_options(connection).await?, plan.lookup(&load.write));
    let parts = plan.columns.iter().map(TableColumn::definition).chain((!lookup.is_empty()).then(|| index(&lookup)));
    connection
        .run(format!("DROP TABLE IF EXISTS {table}; CREATE TABLE {table} ({}) {options}", joined(parts, ", ")))
        .await?;
    Ok(())
}

/// Gives the table the plan's columns, and one of Heddle's own an index on the key. False if nothing had to change.
pub(super) async fn reshape(
    connection: &mut MySqlConnection,
    load: &Load,
    plan: &Plan,
    context: &Context,
) -> Result<bool> {
    let change = |verb: &str, index: &usize| format!("{verb} COLUMN {}", plan.columns[*index].definition());
    let added = plan.added.iter().map(|index| change("ADD", index));
    let mut changes: Vec<String> = added.chain(plan.retyped.iter().map(|index| change("MODIFY", index))).collect();
    let lookup = plan.lookup(&load.write);
    if !lookup.is_empty() {
        let (database, name) = split(&load.table);
        let sql = format!(
            "SELECT CAST(column_name AS char) FROM information_schema.statistics WHERE {IS_TABLE} AND seq_in_index = 1"
        );
        let leading: Vec<Option<String>> =
            sqlx::query_scalar(AssertSqlSafe(sql)).bind(database).bind(name).fetch_all(&mut *connection).await?;
        let is_indexed = lookup.iter().any(|column| leading.iter().flatten().any(|name| *name == column.name));
        let is_indexable = lookup.iter().all(|column| column.kind != Some(ColumnType::Json));
        if !is_indexed && is_indexable && plan.state.own_columns.is_some() {
            changes.push(format!("ADD {}", index(&lookup)));
        } else if !is_indexed {
            context.warn(&format!("the table `{}` has no index on the key, which makes a large load slow", load.table));
        }
    }
    if changes.is_empty() {
        return Ok(false);
    }
    connection.run(format!("ALTER TABLE {} {}", Dialect::Mysql.table(&load.table), changes.join(", "))).await?;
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

pub(super) async fn drop_table(connection: &mut MySqlConnection, table: &str) -> Result<()> {
    take_turn(connection, table).await?;
    connection.run(format!("DROP TABLE IF EXISTS {}", Dialect::Mysql.table(table))).await?;
    sqlx::query(AssertSqlSafe(format!("DELETE FROM {TABLES} WHERE identifier = ?")))
        .bind(table)
        .execute(connection)
        .await?;
    Ok(())
}
