//! Tells rows that a trigger, a rule or a policy has dropped from rows that it has written elsewhere.
//!
//! A statement's own count leaves out both. The server also counts what a transaction writes to each table, and that
//! shows the rows which were routed.

use heddle_connector::Context;
use heddle_rows::Result;
use heddle_sql::ROUTED;
use heddle_sql::merge::Effect;
use sqlx::{AssertSqlSafe, PgConnection};

use crate::error::Classify;

/// Defines `family`: the table that a parameter names, its partitions and heirs, and the tables behind a view.
pub(crate) fn family_sql(parameter: usize) -> String {
    format!(
        "WITH RECURSIVE family (member) AS (SELECT to_regclass(${parameter})::oid UNION SELECT next FROM family, LATERAL ( \
           SELECT inhrelid FROM pg_inherits WHERE inhparent = member UNION ALL \
           SELECT refobjid FROM pg_rewrite JOIN pg_depend ON classid = 'pg_rewrite'::regclass AND objid = pg_rewrite.oid \
           WHERE ev_class = member AND ev_type IN ('1', '4') AND refclassid = 'pg_class'::regclass) AS below (next))"
    )
}

/// The state before a statement.
pub(crate) struct Before {
    /// How many rows it should write.
    pub due: u64,
    /// The rows that have been written so far to the table's family, and to any table.
    family: u64,
    all: u64,
}

impl Before {
    /// `due` is SQL for a number, and binds `values`.
    pub async fn count(
        connection: &mut PgConnection,
        table: &str,
        due: &str,
        values: &[Option<String>],
    ) -> sqlx::Result<Self> {
        let sql = format!(
            "SELECT ({due})::int8, written.* FROM ({} \
             SELECT coalesce(sum(n) FILTER (WHERE oid IN (TABLE family)), 0)::int8, coalesce(sum(n), 0)::int8 \
             FROM (SELECT oid, pg_stat_get_xact_tuples_inserted(oid) + pg_stat_get_xact_tuples_updated(oid) \
                   + pg_stat_get_xact_tuples_deleted(oid) AS n FROM pg_class WHERE relkind = 'r' \
                   AND relpersistence <> 't' AND relnamespace <> 'pg_catalog'::regnamespace) AS counts) AS written",
            family_sql(values.len() + 1)
        );
        let query = values.iter().fold(sqlx::query_as(AssertSqlSafe(sql)), |query, value| query.bind(value));
        let counts: (i64, i64, i64) = query.bind(table).fetch_one(connection).await?;
        Ok(Self { due: counts.0.unsigned_abs(), family: counts.1.unsigned_abs(), all: counts.2.unsigned_abs() })
    }

    /// Whether every row that was due has been written somewhere, given the statement's own count.
    pub async fn is_met(
        &self,
        connection: &mut PgConnection,
        table: &str,
        (effect, reported): (Effect, u64),
        context: &Context,
    ) -> Result<bool> {
        if reported >= self.due {
            return Ok(true);
        }
        let after = Self::count(connection, table, "0", &[]).await.classify()?;
        if after.family.saturating_sub(self.family) >= self.due {
            return Ok(true);
        }
        // Beside rows that the table took, writes to other tables may be an audit of those.
        let is_routed = effect == Effect::Insert && reported == 0 && after.all.saturating_sub(self.all) >= self.due;
        if is_routed {
            context.warn(ROUTED);
        }
        Ok(is_routed)
    }
}
