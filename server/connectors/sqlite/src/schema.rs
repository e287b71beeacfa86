//! Looks at tables, and changes their shape. All of it runs inside the writer's transaction.

use std::sync::atomic::{AtomicU64, Ordering};

use heddle_rows::{Error, Result};
use heddle_sql::{Existing, OLD_ROWS_STAY, TableColumn, TablePlan, quoted, quoted_list};
use rusqlite::{Connection, Row};
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};

use crate::error::Classify;
use crate::types::column;

const STAGE_PREFIX: &str = "_heddle_stage_";

/// Runs statements that bind nothing.
pub(crate) fn run(connection: &Connection, sql: &str) -> Result<()> {
    connection.execute_batch(sql).classify()
}

/// The first column of a query that binds one value.
fn texts(connection: &Connection, sql: &str, value: &str) -> Result<Vec<String>> {
    connection.prepare(sql).and_then(|mut query| query.query_map([value], |row| row.get(0))?.collect()).classify()
}

pub(crate) fn has_table(connection: &Connection, name: &str) -> Result<bool> {
    connection.table_exists(None::<&str>, name).classify()
}

pub(crate) fn inspect(connection: &Connection, table: &str) -> Result<Option<Existing>> {
    let mut columns = Vec::new();
    let add_column = |row: &Row<'_>| {
        // With `ON CONFLICT REPLACE` it would get its default.
        let replaces_null = row.get::<_, bool>("notnull")?
            && row.get::<_, i64>("pk")? == 0
            && row.get::<_, Option<String>>("dflt_value")?.is_some();
        let column = column(&row.get::<_, String>("name")?, &row.get::<_, String>("type")?);
        // 1 is a hidden column of a virtual table, and what is above that is generated.
        let hidden: i64 = row.get("hidden")?;
        columns.extend((hidden != 1).then_some(TableColumn { replaces_null, is_generated: hidden > 1, ..column }));
        Ok(())
    };
    connection.pragma(None::<&str>, "table_xinfo", table, add_column).classify()?;
    if columns.is_empty() {
        return Ok(None);
    }
    if !has_table(connection, table)? {
        return Err(Error::new("it is a view, which cannot be written"));
    }
    Ok(Some(Existing::new(columns)))
}

/// Whether a table's definition says no more than Heddle's would, so that a rebuild loses nothing.
pub(crate) fn is_plain(connection: &Connection, table: &str, existing: &Existing) -> Result<bool> {
    let sql = "SELECT sql FROM sqlite_schema WHERE name = ?1 COLLATE NOCASE AND type = 'table'";
    let definition: String = connection.query_row(sql, [table], |row| row.get(0)).classify()?;
    Ok(definition.ends_with(&TableColumn::definitions(&existing.columns)))
}

/// Whether a statement may leave out rows without an error, by `ON CONFLICT IGNORE` or a trigger's `RAISE(IGNORE)`.
pub(crate) fn may_skip_rows(connection: &Connection, table: &str) -> Result<bool> {
    let sql = "SELECT 1 FROM sqlite_schema WHERE tbl_name = ?1 COLLATE NOCASE AND sql LIKE '%ignore%'";
    connection.prepare_cached(sql).classify()?.exists([table]).classify()
}

/// Deletes a table's rows for a replace.
pub(crate) fn clear(connection: &Connection, table: &str) -> Result<()> {
    let (table, before) = (quoted(table), connection.total_changes());
    let deleted = connection.execute(&format!("DELETE FROM {table}"), []).classify()? as u64;
    let left: i64 = connection.query_row(&format!("SELECT count(*) FROM {table}"), [], |row| row.get(0)).classify()?;
    // A trigger may mark rows instead of letting them go.
    let is_marked = deleted == 0 && connection.total_changes() - before >= left.unsigned_abs();
    if left == 0 || is_marked { Ok(()) } else { Err(Error::new(OLD_ROWS_STAY)) }
}

pub(crate) fn drop_if_there(connection: &Connection, table: &str) -> Result<()> {
    run(connection, &format!("DROP TABLE IF EXISTS {}", quoted(table)))
}

pub(crate) fn create(connection: &Connection, table: &str, plan: &TablePlan) -> Result<()> {
    drop_if_there(connection, table)?;
    let mark = if plan.is_copy { format!("/* {} */ ", heddle_sql::COPY_MARK) } else { String::new() };
    run(connection, &format!("CREATE TABLE {} {mark}{}", quoted(table), plan.definition()))
}

/// Gives the table the plan's columns, and keeps its rows.
pub(crate) fn reshape(connection: &Connection, table: &str, plan: &TablePlan) -> Result<()> {
    if plan.creates {
        return create(connection, table, plan);
    }
    // Only a table's definition can have a foreign key, or a new column whose default is the time.
    let is_copy = !plan.state.columns.is_empty();
    for column in plan.added.iter().map(|index| &plan.columns[*index]) {
        let column = TableColumn { default: None, ..column.clone() };
        run(connection, &format!("ALTER TABLE {} ADD COLUMN {}", quoted(table), column.definition()))?;
    }
    let has_new_default = plan.added.iter().any(|index| plan.columns[*index].default.is_some());
    if !plan.retyped.is_empty() || is_copy && (plan.has_new_keys || has_new_default) {
        let (stage, names) = (stage_name(), quoted_list(plan.columns.iter().map(|column| column.name.as_str())));
        create(connection, &stage, plan)?;
        run(connection, &format!("INSERT INTO {} SELECT {names} FROM {}", quoted(&stage), quoted(table)))?;
        swap(connection, &stage, table)?;
    }
    Ok(())
}

/// Puts a staged table in the place of another, with that one's indexes and triggers.
pub(crate) fn swap(connection: &Connection, stage: &str, table: &str) -> Result<()> {
    let sql =
        "SELECT sql FROM sqlite_schema WHERE tbl_name = ?1 COLLATE NOCASE AND type <> 'table' AND sql IS NOT NULL";
    let attached = texts(connection, sql, table)?;
    drop_if_there(connection, table)?;
    run(connection, &format!("ALTER TABLE {} RENAME TO {}", quoted(stage), quoted(table)))?;
    attached.iter().try_for_each(|definition| run(connection, definition))
}

/// Adds an index unless one serves the condition already, since each row of an upsert would scan the table.
pub(crate) fn ensure_index(connection: &Connection, table: &str, columns: &str, condition: &str) -> Result<()> {
    let sql = format!("EXPLAIN QUERY PLAN SELECT 1 FROM {} WHERE {condition}", quoted(table));
    let mut explain = connection.prepare(&sql).classify()?;
    let step: Option<String> = explain.raw_query().mapped(|row| row.get("detail")).next().transpose().classify()?;
    if step.is_some_and(|step| step.starts_with("SCAN")) {
        let name = quoted(&format!("_heddle_{table} by {}", columns.replace('"', "")));
        run(connection, &format!("CREATE INDEX IF NOT EXISTS {name} ON {} ({columns})", quoted(table)))?;
    }
    Ok(())
}

/// Holds this process's ID, so that another process can tell whether the table is abandoned.
pub(crate) fn stage_name() -> String {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    format!("{STAGE_PREFIX}{}_{}", std::process::id(), NEXT.fetch_add(1, Ordering::Relaxed))
}

/// To be called before this process stages anything in the file: in a container, a crashed one had the same ID.
pub(crate) fn drop_abandoned_stages(connection: &Connection) -> Result<()> {
    let sql = "SELECT name FROM sqlite_schema WHERE type = 'table' AND name GLOB ?1 || '*'";
    for stage in texts(connection, sql, STAGE_PREFIX)? {
        let owner = stage[STAGE_PREFIX.len()..].split('_').next().and_then(|id| id.parse::<u32>().ok());
        let other = owner.filter(|id| *id != std::process::id()).and_then(|id| Pid::from_raw(id.try_into().ok()?));
        if other.is_none_or(|id| test_kill_process(id) == Err(Errno::SRCH)) {
            drop_if_there(connection, &stage)?;
        }
    }
    Ok(())
}
