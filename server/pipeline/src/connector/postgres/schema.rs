//! Looks at tables, and changes their shape. All of it runs inside the load's transaction.

use sqlx::{AssertSqlSafe, Executor, PgConnection};

use super::metadata;
use super::turns::take_turn;
use super::types::column;
use crate::error::Result;
use crate::sql::{Dialect, quoted};
use crate::table::{Existing, Plan, TABLES, TableColumn};

/// Returns how many rows it changed.
pub(super) async fn execute(connection: &mut PgConnection, sql: String) -> Result<u64> {
    Ok(connection.execute(AssertSqlSafe(sql)).await?.rows_affected())
}

pub(super) async fn inspect(
    connection: &mut PgConnection,
    table: &str,
    has_metadata: bool,
) -> Result<Option<Existing>> {
    let identifier = Dialect::Postgres.table(table);
    // A domain counts as the type that it is based on.
    let sql = "SELECT a.attname::text, coalesce(base.typname, t.typname)::text, greatest(a.atttypmod, t.typtypmod), \
                      EXISTS (SELECT FROM pg_depend WHERE refobjid = a.attrelid AND classid = 'pg_rewrite'::regclass), \
                      format_type(coalesce(base.oid, t.oid), -1) \
               FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid LEFT JOIN pg_type base ON base.oid = t.typbasetype \
               WHERE a.attrelid = to_regclass($1) AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum";
    let found: Vec<(String, String, i32, bool, String)> =
        sqlx::query_as(sql).bind(&identifier).fetch_all(&mut *connection).await?;
    let Some((.., has_views, _)) = found.first() else { return Ok(None) };
    let record = if has_metadata { metadata::record(connection, &identifier).await? } else { None };
    let columns = found
        .iter()
        .map(|(name, type_name, modifier, _, declaration)| TableColumn {
            declaration: declaration.clone(),
            ..column(name, type_name, *modifier)
        })
        .collect();
    Ok(Some(Existing { columns, record, may_retype: !has_views }))
}

/// Refuses a replace that would delete or change the rows of another table.
pub(super) async fn check_no_cascade(connection: &mut PgConnection, identifier: &str) -> Result<()> {
    let sql = "SELECT conrelid::regclass::text FROM pg_constraint \
               WHERE confrelid = to_regclass($1) AND conrelid <> confrelid AND confdeltype IN ('c', 'n', 'd') LIMIT 1";
    match sqlx::query_scalar::<_, String>(sql).bind(identifier).fetch_optional(connection).await? {
        Some(other) => Err(crate::table::would_cascade(&other)),
        None => Ok(()),
    }
}

/// Gives the table the plan's columns.
pub(super) async fn reshape(
    connection: &mut PgConnection,
    identifier: &str,
    plan: &Plan,
    is_there: bool,
) -> Result<()> {
    let mut statements = Vec::new();
    if plan.creates {
        statements.extend(is_there.then(|| format!("DROP TABLE {identifier}")));
        statements.push(format!("CREATE TABLE {identifier} {}", TableColumn::definitions(&plan.columns)));
    }
    for column in plan.added.iter().map(|index| &plan.columns[*index]) {
        statements.push(format!("ALTER TABLE {identifier} ADD COLUMN {}", column.definition()));
    }
    for column in plan.retyped.iter().map(|index| &plan.columns[*index]) {
        let (name, kind) = (quoted(&column.name), &column.declaration);
        statements.push(format!("ALTER TABLE {identifier} ALTER COLUMN {name} TYPE {kind} USING {name}::text::{kind}"));
    }
    for statement in statements {
        execute(connection, statement).await?;
    }
    Ok(())
}

pub(super) async fn drop_table(connection: &mut PgConnection, table: &str) -> Result<()> {
    let identifier = Dialect::Postgres.table(table);
    take_turn(connection, &identifier).await?;
    execute(connection, format!("DROP TABLE IF EXISTS {identifier}")).await?;
    sqlx::query(AssertSqlSafe(format!("DELETE FROM {TABLES} WHERE identifier = $1")))
        .bind(identifier)
        .execute(connection)
        .await?;
    Ok(())
}
