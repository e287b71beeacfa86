//! Deletes a table's rows for a replace: all of them, and none of another table.

use heddle_connector::Context;
use heddle_rows::{Error, Result};
use heddle_sql::merge::Effect;
use heddle_sql::{Hooks, OLD_ROWS_STAY, would_cascade};
use sqlx::{AssertSqlSafe, PgConnection};

use crate::error::Classify;
use crate::schema::execute;
use crate::skips::{Before, family_sql};

pub(crate) async fn clear(connection: &mut PgConnection, table: &str, hooks: Hooks, context: &Context) -> Result<()> {
    // A foreign key within the family does no harm, unless a view stands for only some of its rows. An heir's rows are
    // the table's own only if something routes them there, as a trigger, a rule or TimescaleDB does.
    let sql = format!(
        "{} SELECT (SELECT conrelid::regclass::text FROM pg_constraint \
           WHERE confrelid IN (TABLE family) AND confdeltype IN ('c', 'n', 'd') AND (conrelid NOT IN (TABLE family) \
           OR EXISTS (SELECT FROM pg_rewrite WHERE ev_class = to_regclass($1) AND ev_type IN ('1', '4'))) LIMIT 1), \
         (SELECT inhrelid::regclass::text FROM pg_inherits JOIN pg_class heir ON heir.oid = inhrelid \
           WHERE inhparent IN (TABLE family) AND NOT relispartition AND relnamespace::regnamespace::text !~ '^_timescaledb' \
           AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid IN (to_regclass($1), inhparent) AND tgtype & 4 > 0 \
                           AND NOT tgisinternal) \
           AND NOT EXISTS (SELECT FROM pg_rewrite WHERE ev_class IN (to_regclass($1), inhparent) AND ev_type = '3') LIMIT 1), \
         has_any_column_privilege(to_regclass($1), 'SELECT')",
        family_sql(1)
    );
    let (child, heir, may_count): (Option<String>, Option<String>, bool) =
        sqlx::query_as(AssertSqlSafe(sql)).bind(table).fetch_one(&mut *connection).await.classify()?;
    if let Some(child) = child {
        return Err(would_cascade(&child));
    } else if let Some(heir) = heir {
        let problem =
            format!("replacing its rows would delete those of `{heir}`, which inherits from it; use an upsert");
        return Err(Error::new(problem));
    }
    let delete = format!("DELETE FROM {table}");
    if !hooks.on_delete || !may_count {
        return execute(connection, delete).await.map(drop);
    }
    let before = Before::count(connection, table, &format!("SELECT count(*) FROM {table}"), &[]).await.classify()?;
    let deleted = execute(connection, delete).await?;
    let is_cleared = before.is_met(connection, table, (Effect::Delete, deleted), context).await?;
    if is_cleared { Ok(()) } else { Err(Error::new(OLD_ROWS_STAY)) }
}
