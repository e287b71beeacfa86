//! Heddle's metadata tables: a record of each table that it writes, the receipts of loads, and cursors' positions.

use rusqlite::{Connection, OptionalExtension, params};

use super::schema::{has_table, identifier};
use crate::error::Result;
use crate::sql::quoted;
use crate::table::{
    LOADS, Load, POSITIONS, Plan, RECEIPT_MILLIS, Record, RowChange, State, TABLES, bookkeeping_sql, positions_sql,
};

pub(super) fn record(connection: &Connection, table: &str) -> Result<Option<Record>> {
    if !has_table(connection, TABLES)? {
        return Ok(None);
    }
    let mut statement =
        connection.prepare_cached(&format!("SELECT row_count, state FROM {TABLES} WHERE identifier = ?1"))?;
    let found = statement.query_row([identifier(table)], |row| <(i64, String)>::try_from(row)).optional()?;
    Ok(found.map(|(rows, state)| Record { row_count: rows.unsigned_abs(), state: State::parse(&state) }))
}

fn create_bookkeeping(connection: &Connection) -> Result<()> {
    if !has_table(connection, TABLES)? || !has_table(connection, LOADS)? {
        connection.execute_batch(&bookkeeping_sql())?;
    }
    Ok(())
}

pub(super) fn write_record(connection: &Connection, load: &Load, plan: &Plan, change: RowChange) -> Result<()> {
    if !plan.is_recorded(load) {
        return Ok(());
    }
    create_bookkeeping(connection)?;
    let rows: i64 = match plan.rows_after(&load.write, change) {
        Some(rows) => rows.cast_signed(),
        None => connection.query_row(&format!("SELECT count(*) FROM {}", quoted(&load.table)), [], |row| row.get(0))?,
    };
    let (table, now) = (&load.table, jiff::Timestamp::now().as_millisecond());
    let values = params![identifier(table), table, load.element.name(), load.pipeline, rows, now, plan.state.json()];
    connection
        .prepare_cached(&format!("REPLACE INTO {TABLES} VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)"))?
        .execute(values)?;
    Ok(())
}

/// False if this load has one already.
pub(super) fn write_receipt(connection: &Connection, load: &Load) -> Result<bool> {
    create_bookkeeping(connection)?;
    let now = jiff::Timestamp::now().as_millisecond();
    connection.execute(&format!("DELETE FROM {LOADS} WHERE loaded_at < ?1"), [now - RECEIPT_MILLIS])?;
    if let Some(outdated) = load.outdated_receipt() {
        connection.execute(&format!("DELETE FROM {LOADS} WHERE id = ?1"), [outdated])?;
    }
    Ok(connection
        .execute(&format!("INSERT OR IGNORE INTO {LOADS} VALUES (?1, ?2)"), params![load.id, load.receipt_time(now)])?
        == 1)
}

/// False if this load has been made already.
pub(super) fn write_position(connection: &Connection, load: &Load, plan: &Plan) -> Result<bool> {
    if !load.touches_positions(plan) {
        return Ok(true);
    }
    match (has_table(connection, POSITIONS)?, &load.position) {
        (true, _) => {}
        (false, None) => return Ok(true),
        (false, Some(_)) => connection.execute_batch(&positions_sql())?,
    }
    let table = identifier(&load.table);
    let mut select =
        connection.prepare_cached(&format!("SELECT owner, load_id FROM {POSITIONS} WHERE identifier = ?1"))?;
    let found = select.query_map([&table], |row| row.try_into())?.collect::<Result<_, _>>()?;
    let Some(edits) = load.position_edits(plan, found)? else { return Ok(false) };
    for (verb, owner) in edits.statements() {
        connection.execute(&format!("{verb} WHERE identifier = ?1 AND owner = ?2"), [&table, &owner])?;
    }
    if let Some(change) = &load.position {
        let insert = format!("INSERT INTO {POSITIONS} VALUES (?1, ?2, ?3, ?4)");
        connection.execute(&insert, params![table, change.to.owner, change.to.load_id, change.body()])?;
    }
    Ok(true)
}
