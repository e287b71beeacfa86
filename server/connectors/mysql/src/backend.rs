//! Opens, starts and ends MySQL sessions.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use heddle_connector::{Context, Load, Output, Owner};
use heddle_model::Signal;
use heddle_rows::{Error, Result};
use heddle_sql::{Dialect, Query, Script};
use heddle_sqlx::{Address, Backend, Finding, Parameter, Purpose, SessionId, Stream, UrlRules, unknown_parameter};
use sqlx::mysql::{MySqlConnectOptions, MySqlSslMode};
use sqlx::{AssertSqlSafe, ConnectOptions, Executor, MySqlConnection, Row};
use tokio::net::{TcpStream, UnixStream};
use url::Url;

use crate::dialect::DIALECT;
use crate::error::{Classify, classify};
use crate::read::read;
use crate::relay;
use crate::session::MysqlSession;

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

pub(crate) struct Mysql;

impl Backend for Mysql {
    type Connection = MySqlConnection;

    const DIALECT: &Dialect = &DIALECT;
    const URL_RULES: UrlRules = UrlRules {
        parameter,
        tls_modes: ["disabled", "preferred", "preferred", "required", "verify_ca", "verify_identity"],
        tls_variables: &[],
    };
    const LOADS_NEED_TUNNEL: bool = true;
    const COMMIT: &str = "COMMIT; DO release_all_locks()";
    const ROLLBACK: &str = "ROLLBACK; DO release_all_locks()";

    fn classify(error: sqlx::Error) -> Error {
        classify(error)
    }

    fn options(url: &Url) -> Result<(MySqlConnectOptions, Address)> {
        // A cached statement would outlive the shape of its tables.
        let options =
            MySqlConnectOptions::from_url(url).classify()?.statement_cache_capacity(0).disable_statement_logging();
        let (host, port, is_tcp) = (options.get_host().to_owned(), options.get_port(), options.get_socket().is_none());
        Ok((options.charset("utf8mb4").timezone("+00:00".to_owned()), Address { host, port, is_tcp }))
    }

    fn through_socket(options: MySqlConnectOptions, folder: &Path) -> (MySqlConnectOptions, PathBuf) {
        let socket = folder.join("mysql");
        let mode = match options.get_ssl_mode() {
            MySqlSslMode::VerifyCa | MySqlSslMode::VerifyIdentity => MySqlSslMode::Required,
            unverified => unverified,
        };
        (options.socket(&socket).ssl_mode(mode), socket)
    }

    async fn relay_request_for_tls(driver: &mut UnixStream, server: &mut TcpStream) -> io::Result<bool> {
        relay::greeting(driver, server).await
    }

    fn relay_session(
        driver: impl Stream,
        server: impl Stream,
        has_tls: bool,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        relay::session(driver, server, has_tls)
    }

    fn is_full(error: &Error) -> bool {
        // The last is also for a quota of queries or logins an hour.
        error.has_code(1040)
            || error.has_code(1203)
            || error.has_code(1226) && error.message.contains("max_user_connections")
    }

    async fn start(connection: &mut MySqlConnection, purpose: Purpose<'_>, owner: Option<Owner>) -> Result<SessionId> {
        let mark = |Owner { home, process }| {
            let lock = |of| format!(", get_lock(concat('heddle-{of}-', connection_id()), 0)");
            lock(home) + &lock(process)
        };
        // A query means what it means in the server's own client.
        let (mode, access, silence) = match purpose {
            Purpose::Query => ("DEFAULT", "ONLY", "DEFAULT"),
            Purpose::Snapshot(_) => (
                "DEFAULT",
                "ONLY; SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; START TRANSACTION WITH CONSISTENT SNAPSHOT",
                "DEFAULT",
            ),
            Purpose::Load => (LOAD_MODE, "WRITE", LOAD_SILENCE),
        };
        // Without autocommit, a transaction begins anew after each change of shape, which commits. The server would
        // give up after a minute on a reader whose destination is slow.
        let sql = format!(
            "SET SESSION sql_mode = {mode}, autocommit = 0, sql_notes = 1, net_write_timeout = 86400, \
             wait_timeout = {silence}, sql_safe_updates = 0, foreign_key_checks = 1, sort_buffer_size = DEFAULT, {NO_LIMITS}; SET SESSION TRANSACTION READ {access}; \
             SELECT CAST(connection_id() AS signed), {SERVER}{}",
            owner.map(mark).unwrap_or_default()
        );
        let rows = connection.fetch_all(AssertSqlSafe(sql)).await.classify()?;
        let row = rows.first().ok_or(sqlx::Error::RowNotFound).classify()?;
        Ok(SessionId { number: row.try_get(0).classify()?, server: row.try_get(1).classify()? })
    }

    async fn orphans(connection: &mut MySqlConnection, Owner { home, process }: Owner) -> Result<Vec<SessionId>> {
        let sql = format!(
            "SELECT CAST(id AS signed), {SERVER} FROM information_schema.processlist \
             WHERE is_used_lock(concat('heddle-{home}-', id)) = id AND is_free_lock(concat('heddle-{process}-', id))"
        );
        let found = sqlx::query_as(AssertSqlSafe(sql)).fetch_all(connection).await.classify()?;
        Ok(found.into_iter().map(|(number, server)| SessionId { number, server }).collect())
    }

    async fn check_other(connection: &mut MySqlConnection, id: &SessionId) -> Result<Finding> {
        // A proxy may report a session under a number of its own. Then this one is not in the list either.
        let sql = format!(
            "SELECT (SELECT CAST(coalesce(command = 'Sleep' OR state IN ({WRITING}), 0) AS signed) \
                     FROM information_schema.processlist WHERE id = ?) \
             FROM information_schema.processlist WHERE id = connection_id() AND {SERVER} = ? LIMIT 1"
        );
        let query = sqlx::query_scalar(AssertSqlSafe(sql)).bind(id.number).bind(&id.server);
        Ok(match query.fetch_optional(connection).await.classify()? {
            Some(None) => Finding::Gone,
            Some(Some(1i64)) => Finding::Waiting(String::new()),
            _ => Finding::Nothing,
        })
    }

    async fn end_other(connection: &mut MySqlConnection, id: &SessionId, _: Duration) -> Result<bool> {
        // A server that has restarted gives out the same numbers again.
        let sql = format!(
            "SELECT 1 FROM information_schema.processlist WHERE id = ? AND id <> connection_id() AND {SERVER} = ? \
             AND locate(concat(user, '@'), user()) = 1 LIMIT 1"
        );
        if sqlx::query(AssertSqlSafe(sql))
            .bind(id.number)
            .bind(&id.server)
            .fetch_optional(&mut *connection)
            .await
            .classify()?
            .is_none()
        {
            return Ok(false);
        }
        match Self::run(connection, format!("KILL CONNECTION {}", id.number)).await {
            Err(error) if error.has_code(UNKNOWN_SESSION) => Ok(false),
            killed => killed.map(|_| true),
        }
    }

    async fn read(connection: &mut MySqlConnection, query: &Query, output: Output) -> Result<()> {
        read(connection, query, output).await
    }

    async fn signal(connection: &mut MySqlConnection, signal: Signal) -> Result<f64> {
        crate::health::signal(connection, signal).await
    }

    async fn load(connection: &mut MySqlConnection, load: &Arc<Load>, context: &Context) -> Result<(u64, String)> {
        let mut session = MysqlSession::new(connection);
        let loaded = heddle_sql::load(&mut session, load, context).await;
        let (rows, publish) = session.finish(&load.table, loaded).await?;
        Ok((rows, publish + Self::COMMIT))
    }

    async fn run_task(connection: &mut MySqlConnection, script: &Script, context: &Context) -> Result<u64> {
        Self::run(connection, "SET SESSION sql_mode = DEFAULT".to_owned()).await?;
        heddle_sql::run_task(&mut MysqlSession::new(connection), script, context).await
    }

    async fn drop_table(connection: &mut MySqlConnection, table: &str) -> Result<()> {
        heddle_sql::drop_table(&mut MysqlSession::new(connection), table).await
    }

    async fn run(connection: &mut MySqlConnection, sql: String) -> Result<u64> {
        crate::schema::run(connection, sql).await
    }
}

fn parameter(key: String, value: String) -> Result<Parameter> {
    match (key.as_str(), value.trim().to_ascii_lowercase().as_str()) {
        ("socket" | "collation" | "tls-sni-servername", _) => Ok(Parameter::Driver(key, value)),
        // Sessions are always in these. A `+` in a URL arrives as a space.
        ("charset", "utf8" | "utf8mb4") | ("timezone" | "time-zone", "utc" | "+00:00" | "00:00") => {
            Ok(Parameter::Needless)
        }
        _ => Err(unknown_parameter(&key)),
    }
}
