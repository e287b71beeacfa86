//! Looks at tables, and changes their shape. All of it runs inside the writer's transaction.

use std::sync::atomic::{AtomicU64, Ordering};

use rusqlite::Connection;
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};

use super::metadata;
use super::types::column;
use crate::connector::sift::OLD_ROWS_STAY;
use crate::error::{Error, Result};
use crate::sql::{quoted, quoted_list};
use crate::table::{Existing, Plan, TABLES, TableColumn};

const STAGE_PREFIX: &str = "_heddle_stage_";

pub(super) fn has_table(connection: &Connection, name: &str) -> Result<bool> {
    Ok(connection.table_exists(None::<&str>, name)?)
}

/// SQLite's names ignore the case of ASCII letters.
pub(super) fn identifier(table: &str) -> String {
    table.to_ascii_lowercase()
}

/// It takes the table to be [plain](is_plain), since finding that out costs time for each table in the file.
pub(super) fn inspect(connection: &Connection, table: &str) -> Result<Option<Existing>> {
    let mut columns = Vec::new();
    connection.pragma(None::<&str>, "table_info", table, |row| {
        // With `ON CONFLICT REPLACE` it would get its default.
        let replaces_null = row.get::<_, bool>("notnull")?
            && row.get::<_, i64>("pk")? == 0
            && row.get::<_, Option<String>>("dflt_value")?.is_some();
        let column = column(&row.get::<_, String>("name")?, &row.get::<_, String>("type")?);
        columns.push(TableColumn { replaces_null, ..column });
        Ok(())
    })?;
    if columns.is_empty() {
        return Ok(None);
    }
    if !has_table(connection, table)? {
        return Err(Error::new("it is a view, which cannot be written"));
    }
    Ok(Some(Existing::new(columns, metadata::record(connection, table)?)))
}

/// Whether a table's definition says no more than Heddle's would, so that a rebuild loses nothing.
pub(super) fn is_plain(connection: &Connection, table: &str, existing: &Existing) -> Result<bool> {
    let sql = "SELECT sql FROM sqlite_schema WHERE name = ?1 COLLATE NOCASE AND type = 'table'";
    let definition: String = connection.query_row(sql, [table], |row| row.get(0))?;
    Ok(definition.ends_with(&TableColumn::definitions(&existing.columns)))
}

/// Whether a statement may leave out rows without an error, by `ON CONFLICT IGNORE` or a trigger's `RAISE(IGNORE)`.
pub(super) fn may_skip_rows(connection: &Connection, table: &str) -> Result<bool> {
    let sql = "SELECT 1 FROM sqlite_schema WHERE tbl_name = ?1 COLLATE NOCASE AND sql LIKE '%ignore%'";
    Ok(connection.prepare_cached(sql)?.exists([table])?)
}

/// Deletes a table's rows for a replace.
pub(super) fn clear(connection: &Connection, table: &str) -> Result<()> {
    let (table, before) = (quoted(table), connection.total_changes());
    let deleted = connection.execute(&format!("DELETE FROM {table}"), [])? as u64;
    let left: i64 = connection.query_row(&format!("SELECT count(*) FROM {table}"), [], |row| row.get(0))?;
    // A trigger may mark rows instead of letting them go.
    let is_marked = deleted == 0 && connection.total_changes() - before >= left.unsigned_abs();
    if left == 0 || is_marked { Ok(()) } else { Err(Error::new(OLD_ROWS_STAY)) }
}

pub(super) fn drop_table(connection: &Connection, table: &str) -> Result<()> {
    drop_if_there(connection, table)?;
    connection.execute(&format!("DELETE FROM {TABLES} WHERE identifier = ?1"), [identifier(table)])?;
    Ok(())
}

pub(super) fn drop_if_there(connection: &Connection, table: &str) -> Result<()> {
    Ok(connection.execute_batch(&format!("DROP TABLE IF EXISTS {}", quoted(table)))?)
}

pub(super) fn create(connection: &Connection, table: &str, plan: &Plan) -> Result<()> {
    drop_if_there(connection, table)?;
    Ok(connection.execute_batch(&format!(
        "CREATE TABLE {} {}",
        quoted(table),
        TableColumn::definitions(&plan.columns)
    ))?)
}

/// Gives the table the plan's columns, and keeps its rows.
pub(super) fn reshape(connection: &Connection, table: &str, plan: &Plan) -> Result<()> {
    if plan.creates {
        return create(connection, table, plan);
    }
    for column in plan.added.iter().map(|index| &plan.columns[*index]) {
        connection.execute_batch(&format!("ALTER TABLE {} ADD COLUMN {}", quoted(table), column.definition()))?;
    }
    if !plan.retyped.is_empty() {
        let (stage, names) = (stage_name(), quoted_list(plan.columns.iter().map(|column| column.name.as_str())));
        create(connection, &stage, plan)?;
        connection.execute_batch(&format!("INSERT INTO {} SELECT {names} FROM {}", quoted(&stage), quoted(table)))?;
        swap(connection, &stage, table)?;
    }
    Ok(())
}

/// Puts a staged table in the place of another, with that one's indexes and triggers.
pub(super) fn swap(connection: &Connection, stage: &str, table: &str) -> Result<()> {
    let sql =
        "SELECT sql FROM sqlite_schema WHERE tbl_name = ?1 COLLATE NOCASE AND type <> 'table' AND sql IS NOT NULL";
    let attached: Vec<String> =
        connection.prepare(sql)?.query_map([table], |row| row.get(0))?.collect::<Result<_, _>>()?;
    drop_if_there(connection, table)?;
    connection.execute_batch(&format!("ALTER TABLE {} RENAME TO {}", quoted(stage), quoted(table)))?;
    attached.iter().try_for_each(|definition| Ok(connection.execute_batch(definition)?))
}

/// Adds an index unless one serves the condition already, since each row of an upsert would scan the table.
pub(super) fn ensure_index(connection: &Connection, table: &str, columns: &str, condition: &str) -> Result<()> {
    let mut explain =
        connection.prepare(&format!("EXPLAIN QUERY PLAN SELECT 1 FROM {} WHERE {condition}", quoted(table)))?;
    let step: Option<String> = explain.raw_query().next()?.map(|row| row.get("detail")).transpose()?;
    if step.is_some_and(|step| step.starts_with("SCAN")) {
        let name = quoted(&format!("_heddle_{table} by {}", columns.replace('"', "")));
        connection.execute_batch(&format!("CREATE INDEX IF NOT EXISTS {name} ON {} ({columns})", quoted(table)))?;
    }
    Ok(())
}

/// It names this process, so that another can tell whether the table is abandoned.
pub(super) fn stage_name() -> String {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    format!("{STAGE_PREFIX}{}_{}", std::process::id(), NEXT.fetch_add(1, Ordering::Relaxed))
}

/// To be called before this process stages anything in the file: in a container, a crashed one had the same ID.
pub(super) fn drop_abandoned_stages(connection: &Connection) -> Result<()> {
    let mut stages =
        connection.prepare("SELECT name FROM sqlite_schema WHERE type = 'table' AND name GLOB ?1 || '*'")?;
    let stages: Vec<String> = stages.query_map([STAGE_PREFIX], |row| row.get(0))?.collect::<Result<_, _>>()?;
    for stage in stages {
        let owner = stage[STAGE_PREFIX.len()..].split('_').next().and_then(|id| id.parse::<u32>().ok());
        let other = owner.filter(|id| *id != std::process::id()).and_then(|id| Pid::from_raw(id.try_into().ok()?));
        if other.is_none_or(|id| test_kill_process(id) == Err(Errno::SRCH)) {
            drop_if_there(connection, &stage)?;
        }
    }
    Ok(())
}
