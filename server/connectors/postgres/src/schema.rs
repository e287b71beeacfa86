//! Reads a table's columns and hooks from the catalog, inside the load's transaction.

use heddle_rows::Result;
use heddle_sql::{Existing, TableColumn};
use sqlx::{AssertSqlSafe, Executor, PgConnection};

use crate::error::Classify;
use crate::skips::family_sql;
use crate::types::{column, loss_check};

/// A column's name, type, modifier and declaration; whether it is a domain or an array; its type with the modifier;
/// whether it is generated; whether it has a default; and whether its table may have hooks.
type Attribute = (String, String, i32, String, bool, String, bool, bool, bool);

/// Returns how many rows it changed.
pub(crate) async fn execute(connection: &mut PgConnection, sql: String) -> Result<u64> {
    Ok(connection.execute(AssertSqlSafe(sql)).await.classify()?.rows_affected())
}

pub(crate) async fn inspect(connection: &mut PgConnection, identifier: &str) -> Result<Option<Existing>> {
    let sql = "SELECT a.attname::text, coalesce(base.typname, t.typname)::text, a.atttypmod, \
                      format_type(coalesce(base.oid, t.oid), -1), t.typtype = 'd' OR t.typcategory = 'A', \
                      format_type(t.oid, a.atttypmod), attgenerated <> '', atthasdef OR attidentity <> '', \
                      relhastriggers OR relhasrules OR relrowsecurity OR relhassubclass \
               FROM pg_attribute a JOIN pg_class c ON c.oid = a.attrelid JOIN pg_type t ON t.oid = a.atttypid \
               LEFT JOIN pg_type base ON base.oid = t.typbasetype \
               WHERE a.attrelid = to_regclass($1) AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum";
    let found: Vec<Attribute> = sqlx::query_as(sql).bind(identifier).fetch_all(&mut *connection).await.classify()?;
    let Some(&(.., may_have_hooks)) = found.first() else { return Ok(None) };
    let columns = found.iter().map(|(name, type_name, modifier, declaration, _, exact, ..)| TableColumn {
        declaration: declaration.clone(),
        loss_check: loss_check(type_name, *modifier, exact, false),
        ..column(name, type_name, *modifier)
    });
    let mut table = Existing::new(columns.collect());
    if found.iter().any(|(_, _, _, _, is_derived, ..)| *is_derived) {
        resolve_types(connection, identifier, &mut table.columns).await?;
    }
    for (column, &(.., is_generated, has_default, _)) in table.columns.iter_mut().zip(&found) {
        (column.is_generated, column.has_default) = (is_generated, has_default);
    }
    if may_have_hooks {
        find_hooks(connection, identifier, &mut table).await?;
    }
    Ok(Some(table))
}

/// Follows each domain and array down to the type that holds the values.
async fn resolve_types(connection: &mut PgConnection, identifier: &str, columns: &mut [TableColumn]) -> Result<()> {
    let sql = "WITH RECURSIVE step (name, type, modifier, arrays) AS ( \
                 SELECT attname, atttypid, atttypmod, 0 FROM pg_attribute WHERE attrelid = to_regclass($1) AND attnum > 0 \
                 UNION ALL SELECT name, CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END, \
                                  greatest(modifier, typtypmod), arrays + (typtype <> 'd')::int \
                 FROM step JOIN pg_type ON oid = type WHERE typtype = 'd' OR typcategory = 'A') \
               SELECT name::text, typname::text, modifier, arrays, format_type(type, -1), format_type(type, modifier) \
               FROM step JOIN pg_type ON oid = type WHERE typtype <> 'd' AND typcategory <> 'A' AND arrays < 2";
    let found: Vec<(String, String, i32, i32, String, String)> =
        sqlx::query_as(sql).bind(identifier).fetch_all(connection).await.classify()?;
    for (name, type_name, modifier, arrays, declaration, exact) in found {
        let Some(known) = columns.iter_mut().find(|column| column.name == name) else { continue };
        if arrays == 0 {
            *known = TableColumn { declaration, ..column(&name, &type_name, modifier) };
        } else if type_name == "money" {
            "money[]".clone_into(&mut known.declaration);
        }
        known.loss_check = loss_check(&type_name, modifier, &exact, arrays > 0);
    }
    Ok(())
}

async fn find_hooks(connection: &mut PgConnection, identifier: &str, table: &mut Existing) -> Result<()> {
    // The bits of a trigger's type. Only one that runs before a row or in its place can skip it.
    const BEFORE_OR_INSTEAD: i32 = 2 | 64;
    const INSERT: i32 = 4;
    const DELETE: i32 = 8;
    const UPDATE: i32 = 16;
    let sql = format!(
        "{} SELECT (SELECT coalesce(bit_or(tgtype), 0)::int4 FROM pg_trigger \
                    WHERE tgrelid IN (TABLE family) AND tgtype & {BEFORE_OR_INSTEAD} > 0 AND NOT tgisinternal), \
           relhasrules OR row_security_active(oid), row_security_active(oid) OR relkind = 'v' AND NOT EXISTS \
             (SELECT FROM pg_trigger WHERE tgrelid = pg_class.oid AND tgtype & 64 > 0 AND tgtype & {INSERT} > 0) \
         FROM pg_class WHERE oid = to_regclass($1)",
        family_sql(1)
    );
    let (events, on_all, bars_copy): (i32, bool, bool) =
        sqlx::query_as(AssertSqlSafe(sql)).bind(identifier).fetch_one(connection).await.classify()?;
    let hooks = &mut table.hooks;
    [hooks.on_insert, hooks.on_update, hooks.on_delete] =
        [INSERT, UPDATE, DELETE].map(|event| on_all || events & event > 0);
    hooks.bars_copy = bars_copy;
    Ok(())
}

/// PostgreSQL refuses to update or delete the rows of a published table that has no way to identify them.
pub(crate) async fn allow_publishing(connection: &mut PgConnection, identifier: &str) -> Result<()> {
    let sql = "SELECT FROM pg_class WHERE oid = to_regclass($1) AND relreplident = 'd' AND pg_has_role(relowner, 'USAGE') \
               AND EXISTS (SELECT FROM pg_publication) AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = pg_class.oid AND indisprimary)";
    if sqlx::query(sql).bind(identifier).fetch_optional(&mut *connection).await.classify()?.is_some() {
        execute(connection, format!("ALTER TABLE {identifier} REPLICA IDENTITY FULL")).await?;
    }
    Ok(())
}
