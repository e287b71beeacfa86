//! Opens, starts and ends MySQL sessions.

use sqlx::mysql::MySqlConnectOptions;
use sqlx::{AssertSqlSafe, ConnectOptions, Executor, MySqlConnection, Row};
use url::Url;

use crate::connector::session::{Backend, Purpose};
use crate::error::{Cause, Error, Result};
use crate::rows::Output;
use crate::sql::Query;

const UNKNOWN_SESSION: u16 = 1094;
/// Refuses what would be cut or replaced, keeps a 0 in a counter's column, and reads names as the other databases do.
const LOAD_MODE: &str = "'STRICT_ALL_TABLES,NO_ZERO_DATE,NO_ZERO_IN_DATE,ERROR_FOR_DIVISION_BY_ZERO,\
                         NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION,ANSI_QUOTES'";

impl Backend for MySqlConnection {
    const COMMIT: &str = "COMMIT; DO release_all_locks()";
    const ROLLBACK: &str = "ROLLBACK; DO release_all_locks()";

    fn open(url: &Url) -> Result<(String, impl Future<Output = sqlx::Result<Self>> + Send)> {
        // A cached statement would outlive the shape of its tables.
        let options = MySqlConnectOptions::from_url(url)?.statement_cache_capacity(0).disable_statement_logging();
        let options = options.charset("utf8mb4").timezone("+00:00".to_owned());
        Ok((format!("{}:{}", options.get_host(), options.get_port()), async move { options.connect().await }))
    }

    async fn start(&mut self, purpose: Purpose) -> Result<i64> {
        // A query means what it means in the server's own client.
        let (mode, access) = match purpose {
            Purpose::Query { read_only } => ("DEFAULT", if read_only { "ONLY" } else { "WRITE" }),
            Purpose::Load => (LOAD_MODE, "WRITE"),
        };
        // Without autocommit, a transaction begins anew after each change of shape, which commits. The server would
        // give up after a minute on a reader whose destination is slow.
        let sql = format!(
            "SET SESSION sql_mode = {mode}, autocommit = 0, sql_notes = 1, net_write_timeout = 86400; \
             SET SESSION TRANSACTION READ {access}; SELECT CAST(connection_id() AS signed)"
        );
        let rows = self.fetch_all(AssertSqlSafe(sql)).await?;
        Ok(rows.first().ok_or(sqlx::Error::RowNotFound)?.try_get(0)?)
    }

    async fn end_other(&mut self, id: i64) -> Result<bool> {
        match self.run(format!("KILL CONNECTION {id}")).await.map_err(Error::from) {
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
