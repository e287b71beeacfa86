//! Looks at tables, and changes their shape. A change of shape commits, so it comes before the rows.

use heddle_model::ColumnType;
use sqlx::{AssertSqlSafe, MySqlConnection};

use super::metadata;
use super::types::{HOLDS_JSON, column};
use crate::connector::session::Backend;
use crate::context::Context;
use crate::error::{Error, Result};
use crate::sql::{Dialect, joined, quoted};
use crate::table::{Existing, Load, Plan, TABLES, TableColumn};

/// Binds what [`split`] gives.
pub(super) const IS_TABLE: &str = "table_schema = coalesce(?, database()) AND table_name = ?";
/// How much of a long value an index holds.
const PREFIX_CHARS: usize = 100;

/// The database, if the name has one, and the table.
pub(super) fn split(table: &str) -> (Option<&str>, &str) {
    table.split_once('.').map_or((None, table), |(database, name)| (Some(database), name))
}

/// Text compares exactly, as in the other databases: `a`, `A` and `a ` are three keys.
pub(super) async fn table_options(connection: &mut MySqlConnection) -> Result<String> {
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

pub(super) async fn columns(connection: &mut MySqlConnection, table: &str) -> Result<Vec<TableColumn>> {
    let (database, name) = split(table);
    // MariaDB's `JSON` is a name for this type and collation.
    let sql = format!(
        "SELECT CAST(column_name AS char), CAST(column_type AS char), CAST(if(version() LIKE '%MariaDB%' \
         AND column_type = 'longtext' AND collation_name = 'utf8mb4_bin' /*M! AND column_name IN \
         (SELECT constraint_name FROM information_schema.check_constraints WHERE constraint_schema = c.table_schema \
         AND table_name = c.table_name AND check_clause LIKE 'json_valid(%') */, '{HOLDS_JSON}', column_comment) AS char), \
         CAST(is_nullable AS char) \
         FROM information_schema.columns AS c WHERE {IS_TABLE} ORDER BY ordinal_position"
    );
    let found: Vec<(String, String, String, String)> =
        sqlx::query_as(AssertSqlSafe(sql)).bind(database).bind(name).fetch_all(connection).await?;
    let columns = found.iter().map(|(name, declaration, comment, is_nullable)| TableColumn {
        // Even a strict server may store the current time.
        replaces_null: declaration.starts_with("timestamp") && is_nullable == "NO",
        ..column(name, declaration, comment)
    });
    Ok(columns.collect())
}

pub(super) async fn inspect(
    connection: &mut MySqlConnection,
    table: &str,
    has_metadata: bool,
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
    let record = if has_metadata { metadata::record(connection, table).await? } else { None };
    Ok(Some(Existing::new(columns(connection, table).await?, record)))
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

pub(super) async fn drop_table(connection: &mut MySqlConnection, table: &str) -> Result<()> {
    take_turn(connection, table).await?;
    connection.run(format!("DROP TABLE IF EXISTS {}", Dialect::Mysql.table(table))).await?;
    sqlx::query(AssertSqlSafe(format!("DELETE FROM {TABLES} WHERE identifier = ?")))
        .bind(table)
        .execute(connection)
        .await?;
    Ok(())
}
