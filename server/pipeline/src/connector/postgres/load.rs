//! Applies a load to a table in one transaction.
//!
//! A replace deletes and copies instead of swapping or truncating: the table keeps its views, indexes and grants, and
//! its readers never wait.

use std::sync::Arc;

use sqlx::{AssertSqlSafe, PgConnection};

use super::clear::clear;
use super::metadata;
use super::passage::Passage;
use super::schema::{self, execute};
use super::turns::take_turn;
use super::write::write;
use crate::context::Context;
use crate::error::Result;
use crate::sql::Dialect;
use crate::table::{ALREADY_LOADED, Load, NO_RECEIPT, Plan, RowChange, SNAPSHOT_TIME, Write};

pub(super) async fn load(
    connection: &mut PgConnection,
    load: Arc<Load>,
    passage: Option<Passage<'_>>,
    context: &Context,
) -> Result<u64> {
    let table = Dialect::Postgres.table(&load.table);
    let mut found = metadata::find(connection).await?;
    let is_new_table = !found.has_records && schema::inspect(connection, &load.table, false).await?.is_none();
    if found.lacks_for(&load, is_new_table) {
        found = metadata::create(connection, &load).await?;
    }
    let has_metadata = found.has_records;
    take_turn(connection, &table).await?;
    if load.needs_receipt() && !has_metadata {
        context.warn(NO_RECEIPT);
    } else if load.needs_receipt() && !metadata::write_receipt(connection, &load).await? {
        context.info(ALREADY_LOADED);
        return Ok(load.rows.spool.rows());
    }
    let existing = schema::inspect(connection, &load.table, has_metadata).await?;
    let plan = Plan::new(&load, existing.as_ref(), Dialect::Postgres)?;
    plan.announce(context);
    schema::reshape(connection, &table, &plan, existing.is_some()).await?;
    if found.has_positions && !metadata::write_position(connection, &load, &plan).await? {
        context.info(ALREADY_LOADED);
        return Ok(load.rows.spool.rows());
    }

    let mut change = RowChange::default();
    match &load.write {
        _ if plan.creates => {}
        Write::Replace => clear(connection, &table, &plan, context).await?,
        Write::Snapshot { time, .. } => change.deleted += delete_snapshots(connection, &table, "=", time).await?,
        Write::Append | Write::Keyed { .. } => {}
    }
    if let Some(passage) = passage {
        change += passage.write(connection, &table, &plan, context).await?;
    } else if !plan.targets.is_empty() && load.rows.spool.rows() > 0 {
        change += write(connection, &table, &load, &plan, context).await?;
    }
    load.review(&plan, change, context)?;
    // Without its record, the snapshots that came before are not known.
    if let Some(oldest) = plan.state.snapshots.last().filter(|_| has_metadata) {
        change.deleted += delete_snapshots(connection, &table, "<", oldest).await?;
    }
    if let Some(columns) = plan.lookup_columns(&load.write).filter(|_| plan.creates) {
        execute(connection, format!("CREATE INDEX ON {table} ({columns})")).await?;
    }
    if has_metadata && plan.is_recorded(&load) {
        metadata::write_record(connection, &load, &plan, change).await?;
    }
    Ok(change.taken)
}

async fn delete_snapshots(connection: &mut PgConnection, table: &str, operator: &str, time: &str) -> Result<u64> {
    let sql = AssertSqlSafe(format!("DELETE FROM {table} WHERE {SNAPSHOT_TIME} {operator} $1::timestamptz"));
    Ok(sqlx::query(sql).bind(time).execute(connection).await?.rows_affected())
}
