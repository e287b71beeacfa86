//! Opens, starts and ends MySQL sessions.

use std::path::{Path, PathBuf};
use std::time::Duration;

use sqlx::mysql::{MySqlConnectOptions, MySqlSslMode};
use sqlx::{AssertSqlSafe, ConnectOptions, Executor, MySqlConnection, Row};
use url::Url;

use crate::connector::session::{Address, Backend, Finding, Purpose, SessionId};
use crate::error::{Cause, Error, Result};
use crate::rows::Output;
use crate::sql::{Dialect, Query};

/// Differs between servers.
const SERVER: &str = "CAST(concat(@@hostname, ':', @@port) AS char)";
/// What a session's state is while the client takes no rows, in MySQL and in MariaDB.
const WRITING: &str = "'Sending to client', 'Writing to net'";
/// Lifts the limits at which the server leaves out rows, or the end of a `group_concat`, and still reports success.
const NO_LIMITS: &str = "sql_select_limit = 18446744073709551615, group_concat_max_len = 1073741824";
/// After so many seconds without a word from a load, the server frees its locks. The default is 8 hours.
const LOAD_SILENCE: &str = "600";
const UNKNOWN_SESSION: u16 = 1094;
/// Refuses what would be cut or replaced, keeps a 0 in a counter's column, and reads names as the other databases do.
const LOAD_MODE: &str = "'STRICT_ALL_TABLES,NO_ZERO_DATE,NO_ZERO_IN_DATE,ERROR_FOR_DIVISION_BY_ZERO,\
                         NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION,ANSI_QUOTES'";

impl Backend for MySqlConnection {
    const DIALECT: Dialect = Dialect::Mysql;
    const COMMIT: &str = "COMMIT; DO release_all_locks()";
    const ROLLBACK: &str = "ROLLBACK; DO release_all_locks()";

    fn options(url: &Url) -> Result<(MySqlConnectOptions, Address)> {
        // A cached statement would outlive the shape of its tables.
        let options = MySqlConnectOptions::from_url(url)?.statement_cache_capacity(0).disable_statement_logging();
        let (host, port, is_tcp) = (options.get_host().to_owned(), options.get_port(), options.get_socket().is_none());
        Ok((options.charset("utf8mb4").timezone("+00:00".to_owned()), Address { host, port, is_tcp }))
    }

    fn through_socket(options: MySqlConnectOptions, folder: &Path) -> (MySqlConnectOptions, PathBuf) {
        let socket = folder.join("mysql");
        (options.socket(&socket).ssl_mode(MySqlSslMode::Required), socket)
    }

    async fn start(&mut self, purpose: Purpose) -> Result<SessionId> {
        // A query means what it means in the server's own client.
        let (mode, access, silence) = match purpose {
            Purpose::Query { read_only } => ("DEFAULT", if read_only { "ONLY" } else { "WRITE" }, "DEFAULT"),
            Purpose::Load => (LOAD_MODE, "WRITE", LOAD_SILENCE),
        };
        // Without autocommit, a transaction begins anew after each change of shape, which commits. The server would
        // give up after a minute on a reader whose destination is slow.
        let sql = format!(
            "SET SESSION sql_mode = {mode}, autocommit = 0, sql_notes = 1, net_write_timeout = 86400, \
             wait_timeout = {silence}, {NO_LIMITS}; SET SESSION TRANSACTION READ {access}; \
             SELECT CAST(connection_id() AS signed), {SERVER}"
        );
        let rows = self.fetch_all(AssertSqlSafe(sql)).await?;
        let row = rows.first().ok_or(sqlx::Error::RowNotFound)?;
        Ok(SessionId { number: row.try_get(0)?, server: row.try_get(1)? })
    }

    async fn check_other(&mut self, id: &SessionId) -> Result<Finding> {
        // A proxy may report a session under a number of its own. Then this one is not in the list either.
        let sql = format!(
            "SELECT (SELECT CAST(coalesce(command = 'Sleep' OR state IN ({WRITING}), 0) AS signed) \
                     FROM information_schema.processlist WHERE id = ?) \
             FROM information_schema.processlist WHERE id = connection_id() AND {SERVER} = ? LIMIT 1"
        );
        let query = sqlx::query_scalar(AssertSqlSafe(sql)).bind(id.number).bind(&id.server);
        Ok(match query.fetch_optional(self).await? {
            Some(None) => Finding::Gone,
            Some(Some(1i64)) => Finding::Waiting(String::new()),
            _ => Finding::Nothing,
        })
    }

    async fn end_other(&mut self, id: &SessionId, _: Duration) -> Result<bool> {
        // A server that has restarted gives out the same numbers again.
        let sql = format!(
            "SELECT 1 FROM information_schema.processlist WHERE id = ? AND id <> connection_id() AND {SERVER} = ? \
             AND locate(concat(user, '@'), user()) = 1 LIMIT 1"
        );
        if sqlx::query(AssertSqlSafe(sql)).bind(id.number).bind(&id.server).fetch_optional(&mut *self).await?.is_none()
        {
            return Ok(false);
        }
        match self.run(format!("KILL CONNECTION {}", id.number)).await.map_err(Error::from) {
            Err(error) if error.cause == Cause::Mysql(UNKNOWN_SESSION) => Ok(false),
            killed => killed.map(|_| true),
        }
    }

    async fn read(&mut self, query: &Query, output: Output) -> Result<()> {
        super::read::read(self, query, output).await
    }

    async fn drop_table(&mut self, table: &str) -> Result<()> {
        super::schema::drop_table(self, table).await
    }

    async fn run(&mut self, sql: String) -> sqlx::Result<u64> {
        Ok(self.execute(AssertSqlSafe(sql)).await?.rows_affected())
    }
}
