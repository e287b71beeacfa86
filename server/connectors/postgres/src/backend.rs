//! Opens, starts and ends PostgreSQL sessions.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use heddle_connector::{Context, Load, Output, Owner};
use heddle_model::Signal;
use heddle_rows::{Error, Result};
use heddle_sql::{Dialect, Query, Script};
use heddle_sqlx::{Address, Backend, CopyTable, Endpoint, Finding, Purpose, SessionId, UrlRules, relay};
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use sqlx::{AssertSqlSafe, ConnectOptions, Executor, PgConnection, Row};
use tokio::net::{TcpStream, UnixStream};
use tracing::subscriber::NoSubscriber;
use url::Url;

use crate::copy_table::copy_table;
use crate::dialect::DIALECT;
use crate::error::{Classify, classify};
use crate::lock::progress_sql;
use crate::read::read;
use crate::session::PgSession;
use crate::url::URL_RULES;

/// Differs between servers, and between the lives of one.
const SERVER: &str = "extract(epoch FROM pg_postmaster_start_time())::text";

pub(crate) struct Postgres;

impl Backend for Postgres {
    type Connection = PgConnection;

    const DIALECT: &Dialect = &DIALECT;
    const URL_RULES: UrlRules = URL_RULES;
    const COPY: Option<CopyTable<Self>> =
        Some(|from, table, to, load, context| Box::pin(copy_table(from, table, to, load, context)));
    const COMMIT: &str = "COMMIT";
    const ROLLBACK: &str = "ROLLBACK";

    fn classify(error: sqlx::Error) -> Error {
        classify(error)
    }

    fn options(url: &Url) -> Result<(PgConnectOptions, Address)> {
        // The library logs the lines of a `.pgpass` that it cannot read.
        let options =
            tracing::subscriber::with_default(NoSubscriber::new(), || PgConnectOptions::from_url(url)).classify()?;
        // A cached statement would outlive the shape of its tables, and poolers such as PgBouncer lose them.
        // They also refuse a login that sets the digits of floats, so each transaction does that.
        let mut options = options.statement_cache_capacity(0).extra_float_digits(None).disable_statement_logging();
        if options.get_application_name().is_none() {
            options = options.application_name("heddle");
        }
        let host =
            options.get_socket().map_or_else(|| options.get_host().to_owned(), |folder| folder.display().to_string());
        let (port, is_tcp) = (options.get_port(), options.get_socket().is_none() && !host.starts_with('/'));
        Ok((options, Address { host, port, is_tcp }))
    }

    fn through_socket(options: PgConnectOptions, folder: &Path) -> (PgConnectOptions, PathBuf) {
        let socket = folder.join(format!(".s.PGSQL.{}", options.get_port()));
        (options.socket(folder).ssl_mode(PgSslMode::Require), socket)
    }

    async fn relay_request_for_tls(driver: &mut UnixStream, server: &mut TcpStream) -> io::Result<bool> {
        relay(driver, server, 8).await?;
        relay(server, driver, 1).await.map(|_| true)
    }

    async fn configure(connection: &mut PgConnection, endpoint: &Endpoint) -> Result<()> {
        // These free the locks of a client that is cut off or killed. Servers before version 14, and those on Windows,
        // refuse the last.
        let period = endpoint.keepalive.as_secs();
        _ = Self::run(
            connection,
            format!("SET tcp_keepalives_idle = {period}; SET tcp_keepalives_interval = {period}"),
        )
        .await;
        _ = connection.execute("SET client_connection_check_interval = 500").await;
        Ok(())
    }

    fn is_full(error: &Error) -> bool {
        error.has_code("53300")
    }

    async fn start(connection: &mut PgConnection, purpose: Purpose<'_>, owner: Option<Owner>) -> Result<SessionId> {
        let mark = |Owner { home, process }| format!(", pg_try_advisory_xact_lock_shared({home}, {process})");
        let access = match purpose {
            Purpose::Query => "READ COMMITTED READ ONLY".to_owned(),
            Purpose::Snapshot(None) => "REPEATABLE READ READ ONLY".to_owned(),
            Purpose::Snapshot(Some(id)) => {
                let id = id.replace(|c: char| !c.is_ascii_hexdigit() && c != '-', "");
                format!("REPEATABLE READ READ ONLY; SET TRANSACTION SNAPSHOT '{id}'")
            }
            Purpose::Load => "READ COMMITTED".to_owned(),
        };
        // A cursor is read to its end, and a scan starts at the table's start so that pages of rows do not shift. In
        // another style, an interval's text would mean something else to the next server.
        let sql = format!(
            "BEGIN ISOLATION LEVEL {access}; SET LOCAL bytea_output = hex; \
             SET LOCAL standard_conforming_strings = on; SET LOCAL cursor_tuple_fraction = 1; \
             SET LOCAL synchronize_seqscans = off; SET LOCAL intervalstyle = postgres; SET LOCAL extra_float_digits = 2; \
             SELECT pg_backend_pid()::int8, {SERVER}{}",
            owner.map(mark).unwrap_or_default()
        );
        let rows = connection.fetch_all(AssertSqlSafe(sql)).await.classify()?;
        let row = rows.first().ok_or(sqlx::Error::RowNotFound).classify()?;
        Ok(SessionId { number: row.try_get(0).classify()?, server: row.try_get(1).classify()? })
    }

    async fn export_snapshot(connection: &mut PgConnection) -> Result<Option<String>> {
        connection.fetch_one("SELECT pg_export_snapshot()").await.and_then(|row| row.try_get(0)).classify()
    }

    async fn orphans(connection: &mut PgConnection, Owner { home, process }: Owner) -> Result<Vec<SessionId>> {
        let sql = format!(
            "SELECT pid::int8, {SERVER} FROM pg_locks JOIN pg_stat_activity USING (pid) WHERE locktype = 'advisory' \
             AND mode = 'ShareLock' AND objsubid = 2 AND classid = {home} AND objid <> {process} AND usename = session_user"
        );
        let found = sqlx::query_as(AssertSqlSafe(sql)).fetch_all(connection).await.classify()?;
        Ok(found.into_iter().map(|(number, server)| SessionId { number, server }).collect())
    }

    async fn check_other(connection: &mut PgConnection, id: &SessionId) -> Result<Finding> {
        let sql = format!(
            "SELECT pid IS NOT NULL, CASE WHEN wait_event IN ('ClientRead', 'ClientWrite') THEN {} END \
             FROM (SELECT WHERE {SERVER} = $2) AS same LEFT JOIN pg_stat_activity AS session ON pid = $1",
            progress_sql(connection, "session.pid")
        );
        Ok(
            match sqlx::query_as(AssertSqlSafe(sql))
                .bind(id.number)
                .bind(&id.server)
                .fetch_optional(connection)
                .await
                .classify()?
            {
                Some((false, _)) => Finding::Gone,
                Some((true, Some(progress))) => Finding::Waiting(progress),
                _ => Finding::Nothing,
            },
        )
    }

    async fn end_other(connection: &mut PgConnection, id: &SessionId, age: Duration) -> Result<bool> {
        let sql = format!(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE pid = $1 AND pid <> pg_backend_pid() \
             AND {SERVER} = $2 AND ($3 = 0 OR xact_start <= clock_timestamp() - make_interval(secs => $3))"
        );
        let query = sqlx::query(AssertSqlSafe(sql)).bind(id.number).bind(&id.server).bind(age.as_secs_f64());
        Ok(query.fetch_optional(connection).await.classify()?.is_some())
    }

    async fn read(connection: &mut PgConnection, query: &Query, output: Output) -> Result<()> {
        read(connection, query, output).await
    }

    async fn signal(connection: &mut PgConnection, signal: Signal) -> Result<f64> {
        crate::health::signal(connection, signal).await
    }

    async fn load(connection: &mut PgConnection, load: &Arc<Load>, context: &Context) -> Result<(u64, String)> {
        let rows = heddle_sql::load(&mut PgSession::new(connection, None), load, context).await?;
        Ok((rows, Self::COMMIT.to_owned()))
    }

    async fn run_task(connection: &mut PgConnection, script: &Script, context: &Context) -> Result<u64> {
        let mut session = PgSession::new(connection, None);
        match heddle_sql::run_task(&mut session, script, context).await {
            // Such as `vacuum`, or a procedure that commits. It has no receipt then.
            Err(error) if script.statements.len() == 1 && (error.has_code("25001") || error.has_code("2D000")) => {
                Self::run(session.connection, Self::ROLLBACK.to_owned()).await?;
                let changed = heddle_sql::run_statements(&mut session, script).await;
                // The caller ends a transaction, and the server would warn if there were none.
                _ = Self::run(session.connection, "BEGIN".to_owned()).await;
                changed
            }
            outcome => outcome,
        }
    }

    async fn drop_table(connection: &mut PgConnection, table: &str) -> Result<()> {
        heddle_sql::drop_table(&mut PgSession::new(connection, None), table).await
    }

    async fn run(connection: &mut PgConnection, sql: String) -> Result<u64> {
        crate::schema::execute(connection, sql).await
    }
}
