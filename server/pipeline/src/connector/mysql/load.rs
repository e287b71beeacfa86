//! Applies a load to a table in one transaction.
//!
//! A replace deletes and inserts, so the table keeps its indexes, triggers and grants. Creating a table cannot be
//! undone, so a new one is filled under another name, and renamed after the commit.

use std::sync::Arc;

use sqlx::{AssertSqlSafe, MySqlConnection};

use super::clear::clear;
use super::{metadata, schema, write};
use crate::connector::session::Backend;
use crate::context::Context;
use crate::error::Result;
use crate::sql::Dialect;
use crate::table::{ALREADY_LOADED, Load, Metadata, NO_RECEIPT, Plan, RowChange, SNAPSHOT_TIME, State, Write};

/// Returns how many rows were written, and the statements that commit them.
pub(super) async fn load(
    connection: &mut MySqlConnection,
    load: Arc<Load>,
    context: &Context,
) -> Result<(u64, String)> {
    let unpublished = schema::take_turn(connection, &load.table).await?;
    let mut found = metadata::find(connection).await?;
    let existing = schema::inspect(connection, &load.table, found.has_records).await?;
    if found.lacks_for(&load, existing.is_none()) {
        found = metadata::create(connection, &load).await?;
    }
    let plan = Plan::new(&load, existing.as_ref(), Dialect::Mysql)?;
    plan.announce(context);
    let table = Dialect::Mysql.table(&load.table);
    if !plan.creates {
        let record = existing.and_then(|table| table.record);
        if let (true, Some(record)) = (schema::reshape(connection, &load, &plan, context).await?, record) {
            let state = State { snapshots: record.state.snapshots, ..plan.state.clone() };
            metadata::commit_columns(connection, &load.table, state).await?;
        }
        let rows = fill(connection, &table, &load, &plan, found, context).await?;
        return Ok((rows, MySqlConnection::COMMIT.to_owned()));
    }
    schema::create(connection, &unpublished, &load, &plan).await?;
    let unpublished = Dialect::Mysql.table(&unpublished);
    let filled = fill(connection, &unpublished, &load, &plan, found, context).await;
    if filled.is_err() {
        _ = connection.run(format!("ROLLBACK; DROP TABLE {unpublished}")).await;
    }
    // The table that is there has only the placeholder for columns.
    let drop = if existing.is_some() { format!("DROP TABLE {table};") } else { String::new() };
    Ok((filled?, format!("COMMIT; {drop} RENAME TABLE {unpublished} TO {table}; {}", MySqlConnection::COMMIT)))
}

async fn fill(
    connection: &mut MySqlConnection,
    table: &str,
    load: &Arc<Load>,
    plan: &Plan,
    Metadata { has_records: has_metadata, has_positions }: Metadata,
    context: &Context,
) -> Result<u64> {
    if load.needs_receipt() && !has_metadata {
        context.warn(NO_RECEIPT);
    // A receipt without a table is from an attempt that ended before its rename.
    } else if load.needs_receipt() && !metadata::write_receipt(connection, load).await? && !plan.creates {
        context.info(ALREADY_LOADED);
        return Ok(load.rows.spool.rows());
    }
    if has_positions && !metadata::write_position(connection, load, plan).await? {
        context.info(ALREADY_LOADED);
        return Ok(load.rows.spool.rows());
    }
    let mut change = RowChange::default();
    match &load.write {
        Write::Replace if plan.creates => {}
        Write::Replace => clear(connection, &load.table).await?,
        Write::Snapshot { time, .. } => change.deleted += delete_snapshots(connection, table, "=", time).await?,
        Write::Append | Write::Keyed { .. } => {}
    }
    if !plan.targets.is_empty() && load.rows.spool.rows() > 0 {
        change += write::write(connection, table, load, plan, context).await?;
    }
    load.review(plan, change, context)?;
    // Without its record, the snapshots that came before are not known.
    if let Some(oldest) = plan.state.snapshots.last().filter(|_| has_metadata) {
        change.deleted += delete_snapshots(connection, table, "<", oldest).await?;
    }
    if has_metadata && plan.is_recorded(load) {
        metadata::write_record(connection, load, plan, change).await?;
    }
    Ok(change.taken)
}

async fn delete_snapshots(connection: &mut MySqlConnection, table: &str, operator: &str, time: &str) -> Result<u64> {
    let sql = AssertSqlSafe(format!("DELETE FROM {table} WHERE {SNAPSHOT_TIME} {operator} ?"));
    Ok(sqlx::query(sql).bind(Dialect::Mysql.instant(time)).execute(connection).await?.rows_affected())
}
