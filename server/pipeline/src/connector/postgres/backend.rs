//! Opens, starts and ends PostgreSQL sessions.

use std::path::{Path, PathBuf};
use std::time::Duration;

use sqlx::postgres::{PgConnectOptions, PgSslMode};
use sqlx::{AssertSqlSafe, ConnectOptions, Executor, PgConnection, Row};
use tracing::subscriber::NoSubscriber;
use url::Url;

use crate::connector::session::{Address, Backend, Endpoint, Finding, Purpose, SessionId, Target};
use crate::error::{Cause, Error, Result};
use crate::rows::Output;
use crate::sql::{Dialect, Query};

/// Differs between servers, and between the lives of one.
const SERVER: &str = "extract(epoch FROM pg_postmaster_start_time())::text";

impl Backend for PgConnection {
    const DIALECT: Dialect = Dialect::Postgres;
    const COMMIT: &str = "COMMIT";
    const ROLLBACK: &str = "ROLLBACK";

    fn options(url: &Url) -> Result<(PgConnectOptions, Address)> {
        // The library logs the lines of a `.pgpass` that it cannot read.
        let options = tracing::subscriber::with_default(NoSubscriber::new(), || PgConnectOptions::from_url(url))?;
        // A cached statement would outlive the shape of its tables, and poolers such as PgBouncer lose them.
        let mut options = options.statement_cache_capacity(0).disable_statement_logging();
        if options.get_application_name().is_none() {
            options = options.application_name("heddle");
        }
        let (host, port) = (options.get_host().to_owned(), options.get_port());
        let is_tcp = options.get_socket().is_none() && !host.starts_with('/');
        Ok((options, Address { host, port, is_tcp }))
    }

    fn through_socket(options: PgConnectOptions, folder: &Path) -> (PgConnectOptions, PathBuf) {
        let socket = folder.join(format!(".s.PGSQL.{}", options.get_port()));
        (options.socket(folder).ssl_mode(PgSslMode::Require), socket)
    }

    async fn configure(&mut self, endpoint: &Endpoint) -> Result<()> {
        // These free the locks of a client that is cut off or killed. Servers before version 14, and those on Windows,
        // refuse the last.
        let period = endpoint.keepalive.as_secs();
        _ = self.run(format!("SET tcp_keepalives_idle = {period}; SET tcp_keepalives_interval = {period}")).await;
        _ = self.execute("SET client_connection_check_interval = 500").await;
        let read_only = "current_setting('transaction_read_only')::bool";
        let (condition, noun) = match endpoint.target {
            None => return Ok(()),
            Some(Target::ReadWrite) => (format!("NOT {read_only}"), "writable"),
            Some(Target::ReadOnly) => (read_only.to_owned(), "read-only"),
            Some(Target::Primary) => ("NOT pg_is_in_recovery()".to_owned(), "a primary"),
            Some(Target::Standby) => ("pg_is_in_recovery()".to_owned(), "a standby"),
        };
        match self.run(format!("SELECT WHERE {condition}")).await? {
            // As during a failover, so it is worth another attempt.
            0 => Err(Error::of(
                Cause::Network,
                format!("the server is not {noun}, which `target_session_attrs` asks for"),
            )),
            _ => Ok(()),
        }
    }

    async fn start(&mut self, purpose: Purpose) -> Result<SessionId> {
        let access = if purpose == (Purpose::Query { read_only: true }) { "READ ONLY" } else { "" };
        // A cursor is read to its end, and a scan starts at the table's start so that pages of rows do not shift. In
        // another style, an interval's text would mean something else to the next server.
        let sql = format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED {access}; SET LOCAL bytea_output = hex; \
             SET LOCAL standard_conforming_strings = on; SET LOCAL cursor_tuple_fraction = 1; \
             SET LOCAL synchronize_seqscans = off; SET LOCAL intervalstyle = postgres; \
             SELECT pg_backend_pid()::int8, {SERVER}"
        );
        let rows = self.fetch_all(AssertSqlSafe(sql)).await?;
        let row = rows.first().ok_or(sqlx::Error::RowNotFound)?;
        Ok(SessionId { number: row.try_get(0)?, server: row.try_get(1)? })
    }

    async fn check_other(&mut self, id: &SessionId) -> Result<Finding> {
        let sql = format!(
            "SELECT pid IS NOT NULL, CASE WHEN wait_event IN ('ClientRead', 'ClientWrite') THEN {} END \
             FROM (SELECT WHERE {SERVER} = $2) AS same LEFT JOIN pg_stat_activity AS session ON pid = $1",
            super::turns::progress_sql(self, "session.pid")
        );
        Ok(match sqlx::query_as(AssertSqlSafe(sql)).bind(id.number).bind(&id.server).fetch_optional(self).await? {
            Some((false, _)) => Finding::Gone,
            Some((true, Some(progress))) => Finding::Waiting(progress),
            _ => Finding::Nothing,
        })
    }

    async fn end_other(&mut self, id: &SessionId, age: Duration) -> Result<bool> {
        let sql = format!(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE pid = $1 AND pid <> pg_backend_pid() \
             AND {SERVER} = $2 AND ($3 = 0 OR xact_start <= clock_timestamp() - make_interval(secs => $3))"
        );
        let query = sqlx::query(AssertSqlSafe(sql)).bind(id.number).bind(&id.server).bind(age.as_secs_f64());
        Ok(query.fetch_optional(self).await?.is_some())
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
