//! Deletes a table's rows for a replace, and none of another table.

use heddle_rows::Result;
use heddle_sql::would_cascade;
use sqlx::{AssertSqlSafe, MySqlConnection};

use crate::dialect::DIALECT;
use crate::error::Classify;
use crate::schema::{IS_TABLE, run};

const MAX_TABLES_BEHIND_A_VIEW: usize = 200;
/// With one of these on all databases, the catalog shows every foreign key.
const SEES_ALL: &str = "EXISTS (SELECT 1 FROM information_schema.user_privileges \
     WHERE privilege_type IN ('INSERT', 'UPDATE', 'DELETE', 'REFERENCES') AND CAST(replace(grantee, '''', '') AS binary) \
     = CAST(current_user() AS binary))";

pub(crate) async fn clear(connection: &mut MySqlConnection, table: &str) -> Result<()> {
    let delete = format!("DELETE FROM {}", DIALECT.table(table));
    let sql = match check_no_cascade(connection, table).await? {
        true => delete,
        // The first delete only shows that no foreign key forbids it. The second, without checks, cannot cascade.
        false => format!(
            "SAVEPOINT heddle_clear; {delete}; ROLLBACK TO SAVEPOINT heddle_clear; \
             SET SESSION foreign_key_checks = 0; {delete}; SET SESSION foreign_key_checks = 1"
        ),
    };
    run(connection, sql).await.map(drop)
}

/// Refuses a cascade that the catalog shows. Returns false if there may be one that it hides from this user.
async fn check_no_cascade(connection: &mut MySqlConnection, table: &str) -> Result<bool> {
    let (database, name) = DIALECT.split(table);
    let (mut tables, mut is_sure) = (vec![(database.map(str::to_owned), name.to_owned())], true);
    for index in 0..MAX_TABLES_BEHIND_A_VIEW {
        let Some((database, name)) = tables.get(index).cloned() else { break };
        let sql = format!(
            "SELECT (SELECT CAST(coalesce(view_definition, '') AS char) FROM information_schema.views WHERE {IS_TABLE}), \
             CAST(EXISTS (SELECT 1 FROM information_schema.statistics WHERE {IS_TABLE}) AS signed), CAST({SEES_ALL} AS signed)"
        );
        let query = sqlx::query_as(AssertSqlSafe(sql)).bind(&database).bind(&name).bind(&database).bind(&name);
        let (view, has_index, sees_all): (Option<String>, i64, i64) =
            query.fetch_one(&mut *connection).await.classify()?;
        if let Some(definition) = view {
            tables.extend(tables_in(&definition));
            is_sure = false;
        // A foreign key can only refer to an index.
        } else if has_index == 1 {
            let sql = "SELECT CAST(if(constraint_schema = database(), table_name, concat(constraint_schema, '.', table_name)) AS char) \
                       FROM information_schema.referential_constraints \
                       WHERE unique_constraint_schema = coalesce(?, database()) AND referenced_table_name = ? \
                       AND (? OR constraint_schema <> unique_constraint_schema OR table_name <> referenced_table_name) \
                       AND delete_rule NOT IN ('RESTRICT', 'NO ACTION') LIMIT 1";
            // Through a view, a key of the table to itself may reach rows outside that view.
            let query = sqlx::query_scalar::<_, String>(sql).bind(&database).bind(&name).bind(index > 0);
            if let Some(child) = query.fetch_optional(&mut *connection).await.classify()? {
                return Err(would_cascade(&child));
            }
            is_sure &= sees_all == 1;
        }
    }
    Ok(is_sure)
}

/// The server keeps a view's definition with each table as `` `database`.`name` ``.
fn tables_in(definition: &str) -> Vec<(Option<String>, String)> {
    let parts: Vec<&str> = definition.split('`').collect();
    let starts_a_table =
        |sql: &str| ["from", "join"].iter().any(|word| sql.trim_end_matches([' ', '(']).ends_with(word));
    let tables = parts.array_windows().filter(|[before, _, between, _]| starts_a_table(before) && *between == ".");
    tables.map(|[_, database, _, name]| (Some((*database).to_owned()), (*name).to_owned())).collect()
}
