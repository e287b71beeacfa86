//! Replaces a table's rows by filling a twin that then takes its name, which leaves no dead rows behind.
//!
//! A reader whose snapshot is older than the twin would find that empty. So its rows are written frozen, which makes
//! them visible to every snapshot.

use std::time::Duration;

use heddle_connector::{Context, with_heartbeat};
use heddle_rows::{Error, Result};
use heddle_sql::TablePlan;
use sqlx::{AssertSqlSafe, PgConnection};

use crate::clear::clear;
use crate::error::Classify;
use crate::schema::execute;

/// New readers queue behind a lock that waits, so each wait is short.
const LOCK_WAIT: Duration = Duration::from_millis(50);
const LOCK_TRIES: usize = 5;
/// Stops neither readers nor writers, but keeps autovacuum out. The server ends that once it has been in the way for
/// `deadlock_timeout`, which is usually a second.
const AGAINST_VACUUM: &str = "SHARE UPDATE EXCLUSIVE";
const VACUUM_WAIT: Duration = Duration::from_secs(2);
const TIMED_OUT: &str = "55P03";

/// No row unless a twin can have all that the table has, and nothing else knows the table by its OID.
const DEFINITION: &str = "SELECT twin, \
      format('CREATE TABLE %s (LIKE %s INCLUDING ALL EXCLUDING INDEXES); COMMENT ON TABLE %1$s IS %3$L', \
             twin, c.oid::regclass, obj_description(c.oid, 'pg_class')), \
      coalesce(indexes.build, ''), \
      format('DROP TABLE %s; ALTER TABLE %s RENAME TO %I; %s', c.oid::regclass, twin, c.relname, indexes.rename), \
      coalesce(c.relacl::text, '') \
    FROM pg_class c, format('%s._heddle_new_%s', c.relnamespace::regnamespace, c.oid) AS twin, LATERAL ( \
      SELECT string_agg(CASE WHEN k.oid IS NULL \
               THEN format('CREATE %sINDEX %s ON %s %s;', kind, draft, twin, substr(pg_get_indexdef(i.oid), \
                    length(format('CREATE %sINDEX %I ON %s.%I ', kind, i.relname, c.relnamespace::regnamespace, c.relname)) + 1)) \
               ELSE format('ALTER TABLE %s ADD CONSTRAINT %s %s;', twin, draft, pg_get_constraintdef(k.oid)) END, '' ORDER BY i.oid) AS build, \
             string_agg(format('ALTER INDEX %s.%s RENAME TO %I;', c.relnamespace::regnamespace, draft, i.relname), '' ORDER BY i.oid) AS rename, \
             bool_or(NOT indisvalid OR indisclustered OR i.reltablespace <> 0 OR k.condeferrable \
                     OR k.oid IS NOT NULL AND i.reloptions IS NOT NULL \
                     OR EXISTS (SELECT FROM pg_attribute WHERE attrelid = i.oid AND attstattarget >= 0) \
                     OR EXISTS (SELECT FROM pg_description WHERE objoid IN (i.oid, k.oid))) AS is_special \
      FROM pg_index JOIN pg_class i ON i.oid = indexrelid LEFT JOIN pg_constraint k ON conindid = i.oid AND conrelid = c.oid, \
           concat('_heddle_new_', i.oid) AS draft, concat(CASE WHEN indisunique THEN 'UNIQUE ' END) AS kind \
      WHERE indrelid = c.oid) AS indexes \
    WHERE c.oid = to_regclass($1) AND (relkind, relpersistence, relreplident, reltablespace, reloftype) = ('r', 'p', 'd', 0, 0) \
      AND reloptions IS NULL AND NOT (relhastriggers OR relhasrules OR relrowsecurity OR relforcerowsecurity) AND is_special IS NOT TRUE \
      AND pg_get_userbyid(relowner) = current_user AND has_schema_privilege(relnamespace, 'CREATE') \
      AND current_setting('default_tablespace') = '' AND current_setting('default_table_access_method', true) = 'heap' \
      AND relam = (SELECT oid FROM pg_am WHERE amname = 'heap') \
      AND NOT EXISTS (SELECT FROM pg_depend d WHERE refclassid = 'pg_class'::regclass AND refobjid = c.oid AND deptype <> 'i' \
        AND (classid, objid) NOT IN (SELECT 'pg_class'::regclass, indexrelid FROM pg_index WHERE indrelid = c.oid \
          UNION ALL SELECT 'pg_attrdef'::regclass, oid FROM pg_attrdef WHERE adrelid = c.oid \
          UNION ALL SELECT 'pg_constraint'::regclass, oid FROM pg_constraint WHERE conrelid = c.oid AND convalidated \
            AND contype IN ('c', 'n', 'p', 'u'))) \
      AND NOT EXISTS (SELECT FROM pg_depend WHERE refclassid = 'pg_type'::regclass AND deptype <> 'i' \
        AND refobjid IN (reltype, (SELECT typarray FROM pg_type WHERE oid = reltype))) \
      AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid \
        AND (deptype <> 'n' OR refclassid = 'pg_class'::regclass)) \
      AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped \
        AND (attidentity <> '' OR attacl IS NOT NULL OR attoptions IS NOT NULL OR attstattarget >= 0)) \
      AND NOT EXISTS (SELECT FROM aclexplode(relacl) WHERE grantor <> relowner) \
      AND NOT EXISTS (SELECT FROM pg_seclabel WHERE objoid = c.oid) AND NOT EXISTS (SELECT FROM pg_event_trigger) \
      AND NOT EXISTS (SELECT FROM pg_publication) AND NOT EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = c.oid) \
      AND NOT EXISTS (SELECT FROM pg_replication_slots WHERE database = current_database())";

/// The statements that give a twin the grants of its table, in the place of those that new tables get.
const GRANTS: &str = "SELECT coalesce(string_agg(CASE WHEN c.oid = twin.oid THEN format('REVOKE ALL ON %s FROM %s;', $2, who) \
        ELSE format('GRANT %s ON %s TO %s%s;', privilege_type, $2, who, CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END) END, \
        '' ORDER BY c.oid <> twin.oid, place), '') \
    FROM pg_class own, pg_class twin, pg_class c, \
      aclexplode(coalesce(c.relacl, acldefault('r', c.relowner))) WITH ORDINALITY AS granted (grantor, grantee, privilege_type, is_grantable, place), \
      coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC') AS who \
    WHERE own.oid = to_regclass($1) AND twin.oid = to_regclass($2) AND c.oid IN (own.oid, twin.oid) \
      AND own.relacl::text IS DISTINCT FROM twin.relacl::text";

#[derive(PartialEq)]
pub(crate) struct Swap {
    /// As SQL.
    pub twin: String,
    create: String,
    index: String,
    rename: String,
    grants: String,
}

impl Swap {
    pub async fn plan(connection: &mut PgConnection, table: &str) -> Result<Option<Self>> {
        execute(connection, "SAVEPOINT heddle_swap".to_owned()).await?;
        let found = match sqlx::query_as(DEFINITION).bind(table).fetch_optional(&mut *connection).await.classify() {
            // A server that only speaks PostgreSQL's protocol may have another catalog.
            Err(error) if error.refusal().is_some() => None,
            found => found?,
        };
        execute(connection, "ROLLBACK TO heddle_swap; RELEASE heddle_swap".to_owned()).await?;
        Ok(found.map(|(twin, create, index, rename, grants)| Self { twin, create, index, rename, grants }))
    }

    /// Its rows can be frozen only until the next savepoint.
    pub async fn create(&self, connection: &mut PgConnection, table: &str) -> Result<()> {
        try_lock(connection, table, AGAINST_VACUUM, Duration::from_millis(1)).await?;
        execute(connection, self.create.clone()).await.map(drop)
    }

    /// Queries that follow the load need statistics. A small sample serves until autovacuum takes a full one.
    pub async fn index(&self, connection: &mut PgConnection) -> sqlx::Result<()> {
        let sql = format!("{} SET LOCAL default_statistics_target = 10; ANALYZE {}", self.index, self.twin);
        sqlx::raw_sql(AssertSqlSafe(sql)).execute(connection).await.map(drop)
    }

    /// Where the table is in use, or has got something new meanwhile, the twin's rows are moved into it instead.
    pub async fn finish(
        self,
        connection: &mut PgConnection,
        table: &str,
        plan: &TablePlan,
        context: &Context,
    ) -> Result<()> {
        let Self { twin, rename, .. } = &self;
        if lock(connection, table).await? {
            if Self::plan(connection, table).await?.as_ref() == Some(&self) {
                let grants = sqlx::query_scalar::<_, String>(GRANTS).bind(table).bind(twin);
                let grants = grants.fetch_one(&mut *connection).await.classify()?;
                return execute(connection, format!("{grants} {rename}")).await.map(drop);
            }
            execute(connection, "ROLLBACK TO heddle_lock".to_owned()).await?;
        }
        context.info("the table is in use, so its old rows are deleted, and it is not swapped");
        clear(connection, table, plan.hooks, context).await?;
        let columns = plan.target_list();
        let moved =
            execute(connection, format!("INSERT INTO {table} ({columns}) SELECT {columns} FROM {twin}")).await?;
        let staged: i64 = sqlx::query_scalar(AssertSqlSafe(format!("SELECT count(*) FROM {twin}")))
            .fetch_one(&mut *connection)
            .await
            .classify()?;
        if moved != staged.unsigned_abs() {
            return Err(Error::new(format!("it took {moved} of {staged} rows, so nothing was written")));
        }
        execute(connection, format!("DROP TABLE {twin}")).await.map(drop)
    }
}

/// False if a transaction that has used the table stays open.
async fn lock(connection: &mut PgConnection, table: &str) -> Result<bool> {
    if !try_lock(connection, table, AGAINST_VACUUM, VACUUM_WAIT).await? {
        return Ok(false);
    }
    for _ in 0..LOCK_TRIES {
        if try_lock(connection, table, "ACCESS EXCLUSIVE", LOCK_WAIT).await? {
            return Ok(true);
        }
        with_heartbeat(tokio::time::sleep(LOCK_WAIT)).await;
    }
    Ok(false)
}

async fn try_lock(connection: &mut PgConnection, table: &str, mode: &str, wait: Duration) -> Result<bool> {
    let sql = format!(
        "SAVEPOINT heddle_lock; SET LOCAL lock_timeout = {}; LOCK TABLE {table} IN {mode} MODE; SET LOCAL lock_timeout = DEFAULT",
        wait.as_millis()
    );
    match execute(connection, sql).await {
        Err(error) if error.has_code(TIMED_OUT) => {
            execute(connection, "ROLLBACK TO heddle_lock".to_owned()).await.map(|_| false)
        }
        locked => locked.map(|_| true),
    }
}
