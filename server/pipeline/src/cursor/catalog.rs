//! What a cursor asks an origin's catalog: true names, keys, and the transactions that are open.

use std::time::Duration;

use heddle_model::TextRow;

use super::outline::unquoted;
use crate::error::{Cause, Result};
use crate::params::{Bindings, Param};
use crate::sql::{Dialect, Query};
use crate::warehouse::Reader;

/// Each gives the table's true name, and a row for each column of each unique index, the primary key's first: the
/// index, the column, and whether that cannot be NULL.
const POSTGRES_KEYS: &str = "SELECT n.nspname || '.' || c.relname, i.indexrelid::text, a.attname::text, a.attnotnull::int \
     FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace \
     LEFT JOIN pg_index i ON i.indrelid = c.oid AND i.indisunique AND i.indisvalid AND i.indpred IS NULL AND i.indexprs IS NULL \
     LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = ANY ((i.indkey::int2[])[0:i.indnkeyatts - 1]) \
     WHERE c.oid = to_regclass(:written) ORDER BY i.indisprimary DESC, i.indexrelid";
const MYSQL_KEYS: &str = "SELECT CAST(concat(if(t.table_schema = database(), '', t.table_schema), '.', t.table_name) AS char), \
     CAST(s.index_name AS char), CAST(s.column_name AS char), CAST(s.nullable = '' AS char) \
     FROM information_schema.tables AS t LEFT JOIN information_schema.statistics AS s \
     ON s.table_schema = coalesce(:database, database()) AND s.table_name = :name AND s.non_unique = 0 \
     WHERE t.table_schema = coalesce(:database, database()) AND t.table_name = :name \
     ORDER BY s.index_name <> 'PRIMARY', s.index_name";
const SQLITE_KEYS: &str = "SELECT lower(s.name), k.* FROM sqlite_schema AS s LEFT JOIN (\
     SELECT ' ' AS id, name, 1 FROM pragma_table_info(:name) WHERE pk > 0 UNION ALL \
     SELECT l.name, i.name, t.\"notnull\" FROM pragma_index_list(:name) AS l, pragma_index_info(l.name) AS i \
     LEFT JOIN pragma_table_info(:name) AS t ON t.name = i.name WHERE l.\"unique\" AND NOT l.partial) AS k \
     WHERE s.name = :name COLLATE NOCASE AND s.type IN ('table', 'view') ORDER BY k.id";

/// Each transaction holds a lock on its virtual ID, which any user can see, from before it has written anything. Only
/// some users see when it began. A standby knows the primary's transactions by its snapshot alone.
const POSTGRES_TRANSACTIONS: &str = "SELECT l.pid || ' ' || l.virtualtransaction, \
     (bool_or(l.mode = 'RowExclusiveLock') OR a.backend_xid IS NOT NULL)::int, \
     (extract(epoch FROM clock_timestamp() - a.xact_start) * 1000)::int8 \
     FROM pg_locks l JOIN pg_stat_activity a USING (pid) \
     WHERE a.datname = current_database() AND a.usesysid IS NOT NULL AND l.pid <> pg_backend_pid() \
     AND (a.application_name <> 'heddle' OR a.backend_xid IS NOT NULL) AND NOT pg_is_in_recovery() \
     GROUP BY l.pid, l.virtualtransaction, a.xact_start, a.backend_xid IS NOT NULL HAVING bool_or(l.locktype = 'virtualxid') \
     UNION ALL SELECT 'xid ' || transaction::text, 1, NULL FROM pg_prepared_xacts WHERE database = current_database() \
     UNION ALL SELECT 'xid ' || xid, 1, NULL FROM txid_current_snapshot() AS snapshot, \
     generate_series(txid_snapshot_xmin(snapshot), least(txid_snapshot_xmax(snapshot) - 1, txid_snapshot_xmin(snapshot) + 100000)) AS xid \
     WHERE pg_is_in_recovery() AND NOT txid_visible_in_snapshot(xid, snapshot)";

const SETTLE_POLL: Duration = Duration::from_millis(50);
const SETTLE_POLLS: u32 = 20;

pub(super) struct OriginTable {
    /// The same however it is spelled.
    pub name: String,
    /// Its primary key, or else a unique index without NULLs.
    pub key: Vec<String>,
}

/// One that may yet commit rows with lower values than those that can be read now.
#[derive(Clone)]
pub(super) struct Transaction {
    pub id: String,
    pub has_written: bool,
    pub age_millis: Option<i64>,
}

impl Reader {
    /// Nothing where a server that only speaks another's protocol lacks that part of the catalog.
    async fn catalog_rows(&self, sql: &str, bindings: Bindings) -> Result<Option<Vec<TextRow>>> {
        match self.text_rows(Query::read_only(sql, bindings)).await {
            Err(error) if matches!(error.cause, Cause::Postgres(_) | Cause::Mysql(_)) && !error.is_transient() => {
                Ok(None)
            }
            rows => rows.map(Some),
        }
    }

    /// Takes the name as a query has it. Nothing if that is no table or view.
    pub(super) async fn describe_origin(&self, written: &str) -> Result<Option<OriginTable>> {
        let (database, name) = match written.split_once('.') {
            Some((database, name)) if database.matches(['"', '`']).count() != 1 => (Some(database), name),
            _ => (None, written),
        };
        let database = database.map_or(Param::Null, |database| Param::Text(unquoted(database).to_owned()));
        let bindings = Bindings::default()
            .with_text("written", written)
            .with_text("name", unquoted(name))
            .with("database", database);
        let sql = match self.database.dialect() {
            Dialect::Postgres => POSTGRES_KEYS,
            Dialect::Mysql => MYSQL_KEYS,
            Dialect::Sqlite => SQLITE_KEYS,
        };
        let rows = self.catalog_rows(sql, bindings).await?.unwrap_or_default();
        let is_usable = |index: &&[TextRow]| index.iter().all(|row| row[2].is_some() && row[3].as_deref() == Some("1"));
        let index = rows.chunk_by(|a, b| a[1] == b[1]).find(is_usable).unwrap_or_default();
        let key = index.iter().filter_map(|row| row[2].clone()).collect();
        Ok(rows.first().and_then(|row| row[0].clone()).map(|name| OriginTable { name, key }))
    }

    /// Tells a running server's database from every other.
    pub(super) async fn server_id(&self) -> Result<Option<Vec<TextRow>>> {
        let sql = match self.database.dialect() {
            Dialect::Postgres => "SELECT current_database()::text, pg_postmaster_start_time()",
            Dialect::Mysql => "SELECT database(), @@hostname, @@port, @@datadir",
            Dialect::Sqlite => return Ok(None),
        };
        self.catalog_rows(sql, Bindings::default()).await
    }

    /// Nothing if the database does not tell. `lets_short_ones_end` waits a moment, and leaves out those that begin
    /// meanwhile: a first run would otherwise have to remember all rows of a busy table.
    pub(super) async fn open_transactions(&self, lets_short_ones_end: bool) -> Result<Option<Vec<Transaction>>> {
        let Some(mut open) = self.transactions().await? else { return Ok(None) };
        for _ in (0..SETTLE_POLLS).filter(|_| lets_short_ones_end) {
            if open.is_empty() {
                break;
            }
            self.context.stop.run_until_cancelled(tokio::time::sleep(SETTLE_POLL)).await;
            let mut still = self.transactions().await?.unwrap_or_default();
            still.retain(|one| open.iter().any(|before| before.id == one.id));
            open = still;
        }
        Ok(Some(open))
    }

    async fn transactions(&self) -> Result<Option<Vec<Transaction>>> {
        if self.database.dialect() != Dialect::Postgres {
            return Ok(None);
        }
        let transaction = |row: TextRow| Transaction {
            has_written: row[1].as_deref() == Some("1"),
            age_millis: row[2].as_deref().and_then(|age| age.parse().ok()),
            id: row[0].clone().unwrap_or_default(),
        };
        let rows = self.catalog_rows(POSTGRES_TRANSACTIONS, Bindings::default()).await?;
        Ok(rows.map(|rows| rows.into_iter().map(transaction).collect()))
    }
}
