//! Applies a load to a table in one transaction.
//!
//! A replace deletes and copies instead of swapping or truncating: the table keeps its views, indexes and grants, and
//! its readers never wait.

use std::sync::Arc;

use sqlx::{AssertSqlSafe, PgConnection};

use super::copy::copy_in;
use super::schema::{self, execute};
use crate::context::Context;
use crate::error::Result;
use crate::sql::{Dialect, joined};
use crate::table::{ALREADY_LOADED, Load, Plan, RowChange, SNAPSHOT_TIME, Write};

const STAGE: &str = "pg_temp._heddle_stage";

pub(super) async fn load(connection: &mut PgConnection, load: Arc<Load>, context: &Context) -> Result<u64> {
    let table = Dialect::Postgres.table(&load.table);
    let mut has_books = schema::has_books(connection).await?;
    if !has_books && needs_books(connection, &load).await? {
        has_books = schema::create_books(connection).await?;
    }
    schema::take_turn(connection, &table).await?;
    if load.write == Write::Append && !has_books {
        context.warn("Heddle may not create its tables in this database, so an append could be repeated after a crash");
    } else if load.write == Write::Append && !schema::write_receipt(connection, &load.id).await? {
        context.info(ALREADY_LOADED);
        return Ok(load.rows.spool.rows());
    }
    let existing = schema::inspect(connection, &load.table, has_books).await?;
    let plan = Plan::new(&load, existing.as_ref(), Dialect::Postgres)?;
    plan.warnings.iter().for_each(|warning| context.warn(warning));
    schema::reshape(connection, &table, &plan, existing.is_some()).await?;

    let mut change = RowChange::default();
    match &load.write {
        _ if plan.creates => {}
        Write::Replace => {
            schema::check_no_cascade(connection, &table).await?;
            execute(connection, format!("DELETE FROM {table}")).await?;
        }
        Write::Snapshot { time, .. } => change.deleted += delete_snapshots(connection, &table, "=", time).await?,
        Write::Append | Write::Upsert { .. } => {}
    }
    let written = if plan.targets.is_empty() { 0 } else { load.rows.spool.rows() };
    change.inserted = match &load.write {
        _ if written == 0 => 0,
        Write::Upsert { key } => upsert(connection, &table, key, &load, &plan, context).await?,
        _ => copy_in(connection, &table, &load, &plan, context).await?,
    };
    // Without its record, the snapshots that came before are not known.
    if let Some(oldest) = plan.state.snapshots.last().filter(|_| has_books) {
        change.deleted += delete_snapshots(connection, &table, "<", oldest).await?;
    }
    if let Some(columns) = plan.lookup_columns(&load.write).filter(|_| plan.creates) {
        execute(connection, format!("CREATE INDEX ON {table} ({columns})")).await?;
    }
    if has_books && plan.is_recorded(&load) {
        schema::write_record(connection, &load, &plan, change).await?;
    }
    Ok(written)
}

/// A replace or an upsert into a user's own table leaves nothing else in that database.
async fn needs_books(connection: &mut PgConnection, load: &Load) -> Result<bool> {
    let always = load.to_warehouse || matches!(load.write, Write::Append | Write::Snapshot { .. });
    Ok(always || schema::inspect(connection, &load.table, false).await?.is_none())
}

async fn delete_snapshots(connection: &mut PgConnection, table: &str, operator: &str, time: &str) -> Result<u64> {
    let sql = AssertSqlSafe(format!("DELETE FROM {table} WHERE {SNAPSHOT_TIME} {operator} $1::timestamptz"));
    Ok(sqlx::query(sql).bind(time).execute(connection).await?.rows_affected())
}

/// Returns how many rows were new. Unlike `ON CONFLICT`, this needs no unique index, and matches a NULL dimension.
async fn upsert(
    connection: &mut PgConnection,
    table: &str,
    key: &[usize],
    load: &Arc<Load>,
    plan: &Plan,
    context: &Context,
) -> Result<u64> {
    let columns = plan.target_list();
    let create = format!(
        "CREATE TABLE {STAGE} AS SELECT {columns} FROM {table} WITH NO DATA; \
         ALTER TABLE {STAGE} ADD _heddle_row bigint GENERATED ALWAYS AS IDENTITY (CACHE 10000)"
    );
    execute(connection, create).await?;
    copy_in(connection, STAGE, load, plan, context).await?;
    execute(connection, format!("ANALYZE {STAGE}")).await?;

    let keys = joined(key.iter().map(|index| plan.target(*index)), ", ");
    let latest = format!("(SELECT DISTINCT ON ({keys}) * FROM {STAGE} ORDER BY {keys}, _heddle_row DESC) AS fresh");
    let same_key = key.iter().map(|index| match (plan.target(*index), load.rows.columns[*index].required) {
        (name, true) => format!("stored.{name} = fresh.{name}"),
        // Arrays compare NULLs as equal, and unlike `IS NOT DISTINCT FROM` they can be hashed.
        (name, false) => format!("ARRAY[stored.{name}] = ARRAY[fresh.{name}]"),
    });
    let same_key = joined(same_key, " AND ");
    let others = (0..plan.targets.len()).filter(|index| !key.contains(index)).map(|index| plan.target(index));
    let assignments = joined(others.map(|name| format!("{name} = fresh.{name}")), ", ");
    if !assignments.is_empty() && !plan.creates {
        execute(connection, format!("UPDATE {table} AS stored SET {assignments} FROM {latest} WHERE {same_key}"))
            .await?;
    }
    let insert = format!(
        "INSERT INTO {table} ({columns}) OVERRIDING SYSTEM VALUE SELECT {columns} FROM {latest} \
         WHERE NOT EXISTS (SELECT FROM {table} AS stored WHERE {same_key})"
    );
    let inserted = execute(connection, insert).await?;
    execute(connection, format!("DROP TABLE {STAGE}")).await?;
    Ok(inserted)
}
