//! Opens, starts and ends PostgreSQL sessions.

use sqlx::postgres::PgConnectOptions;
use sqlx::{AssertSqlSafe, ConnectOptions, Executor, PgConnection, Row};
use tracing::subscriber::NoSubscriber;
use url::Url;

use crate::connector::session::{Backend, Purpose};
use crate::error::Result;
use crate::rows::Output;
use crate::sql::Query;

impl Backend for PgConnection {
    const COMMIT: &str = "COMMIT";
    const ROLLBACK: &str = "ROLLBACK";

    fn open(url: &Url) -> Result<(String, impl Future<Output = sqlx::Result<Self>> + Send)> {
        // The library logs each parameter that it does not know with its value, which may be a secret.
        let options = tracing::subscriber::with_default(NoSubscriber::new(), || PgConnectOptions::from_url(url))?;
        // A cached statement would outlive the shape of its tables, and poolers such as PgBouncer lose them.
        let mut options = options.statement_cache_capacity(0).disable_statement_logging();
        if options.get_application_name().is_none() {
            options = options.application_name("heddle");
        }
        Ok((format!("{}:{}", options.get_host(), options.get_port()), async move {
            let mut connection = options.connect().await?;
            // Ends a query whose client was killed. Servers before version 14, and those on Windows, refuse it.
            _ = connection.execute("SET client_connection_check_interval = 500").await;
            Ok(connection)
        }))
    }

    async fn start(&mut self, purpose: Purpose) -> Result<i64> {
        let access = if purpose == (Purpose::Query { read_only: true }) { "READ ONLY" } else { "" };
        // A cursor is read to its end, and a scan starts at the table's start so that pages of rows do not shift.
        let sql = format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED {access}; SET LOCAL bytea_output = hex; \
             SET LOCAL standard_conforming_strings = on; SET LOCAL cursor_tuple_fraction = 1; \
             SET LOCAL synchronize_seqscans = off; SELECT pg_backend_pid()::int8"
        );
        let rows = self.fetch_all(AssertSqlSafe(sql)).await?;
        Ok(rows.first().ok_or(sqlx::Error::RowNotFound)?.try_get(0)?)
    }

    async fn end_other(&mut self, id: i64) -> Result<bool> {
        let sql = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE pid = $1 AND pid <> pg_backend_pid()";
        Ok(sqlx::query(sql).bind(id).fetch_optional(self).await?.is_some())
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
