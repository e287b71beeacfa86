//! Connections, each lent out inside a transaction. Dropping one does not stop its query, so a stop is sent from another.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use heddle_model::Source;
use sqlx::postgres::PgConnectOptions;
use sqlx::{ConnectOptions, Connection, Executor, PgConnection, Row};
use tokio::time::{Instant, sleep, timeout};
use tracing::subscriber::NoSubscriber;
use url::Url;

use crate::context::Context;
use crate::error::{Cause, Error, Result};
use crate::expand;
use crate::thread::lock;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// How long to try to end a query on a server that may be unreachable.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);
const STOP_POLL: Duration = Duration::from_millis(10);
const IDLE: Duration = Duration::from_secs(10);

/// The idle connections of each URL, the latest last. How many are in use is the thread manager's business.
#[derive(Default)]
pub(crate) struct Pools(Mutex<HashMap<Url, Vec<(PgConnection, Instant)>>>);

impl Pools {
    fn take(&self, url: &Url) -> Option<PgConnection> {
        lock(&self.0).get_mut(url)?.pop().map(|(connection, _)| connection)
    }

    fn give_back(self: &Arc<Self>, url: &Url, connection: PgConnection) {
        let mut pools = lock(&self.0);
        if !pools.contains_key(url) {
            tokio::spawn(Self::close_when_idle(Arc::downgrade(self), url.clone()));
        }
        pools.entry(url.clone()).or_default().push((connection, Instant::now()));
    }

    async fn close_when_idle(pools: Weak<Self>, url: Url) {
        loop {
            sleep(IDLE / 2).await;
            let Some(pools) = pools.upgrade() else { return };
            let stale: Vec<_> = {
                let mut pools = lock(&pools.0);
                let Some(idle) = pools.get_mut(&url).filter(|idle| !idle.is_empty()) else {
                    pools.remove(&url);
                    return;
                };
                idle.extract_if(.., |(_, since)| since.elapsed() >= IDLE).collect()
            };
            close_all(stale).await;
        }
    }

    pub async fn close(&self) {
        let idle: Vec<_> = lock(&self.0).drain().flat_map(|(_, idle)| idle).collect();
        close_all(idle).await;
    }
}

async fn close_all(idle: Vec<(PgConnection, Instant)>) {
    for (connection, _) in idle {
        _ = timeout(STOP_TIMEOUT, connection.close()).await;
    }
}

#[derive(Clone)]
pub(crate) struct Server {
    url: Url,
    pools: Arc<Pools>,
}

pub(super) struct Session<'a> {
    pub connection: PgConnection,
    server: &'a Server,
    backend: i32,
}

impl Server {
    pub fn new(source: &Source, pools: Arc<Pools>) -> Result<Self> {
        Ok(Self { url: expand::url(source)?, pools })
    }

    async fn connect(&self) -> Result<PgConnection> {
        // The library logs each parameter that it does not know with its value, which may be a secret.
        let options = tracing::subscriber::with_default(NoSubscriber::new(), || PgConnectOptions::from_url(&self.url))?;
        // A cached statement would outlive the shape of its tables, and poolers such as PgBouncer lose them.
        let mut options = options.statement_cache_capacity(0).disable_statement_logging();
        if options.get_application_name().is_none() {
            options = options.application_name("heddle");
        }
        let place = format!("cannot connect to {}:{}", options.get_host(), options.get_port());
        let mut connection = match timeout(CONNECT_TIMEOUT, options.connect()).await {
            Ok(Ok(connection)) => Ok(connection),
            Ok(Err(sqlx::Error::Io(error))) => Err(Error::of(Cause::Network, error.to_string())),
            Ok(Err(error)) => Err(error.into()),
            Err(_) => Err(Error::of(Cause::Network, format!("no answer in {} s", CONNECT_TIMEOUT.as_secs()))),
        }
        .map_err(|error| error.within(place))?;
        // Ends a query whose client was killed. Servers before version 14, and those on Windows, refuse it.
        _ = connection.execute("SET client_connection_check_interval = 500").await;
        Ok(connection)
    }

    pub(super) async fn begin(&self, read_only: bool, context: &Context) -> Result<Session<'_>> {
        let begin = async {
            // The server may have closed an idle connection.
            while let Some(connection) = self.pools.take(&self.url) {
                if let Ok(Ok(session)) = timeout(STOP_TIMEOUT, self.begin_on(connection, read_only)).await {
                    return Ok(session);
                }
            }
            self.begin_on(self.connect().await?, read_only).await
        };
        context.until_stopped(begin).await
    }

    async fn begin_on(&self, mut connection: PgConnection, read_only: bool) -> Result<Session<'_>> {
        let access = if read_only { "READ ONLY" } else { "" };
        // A cursor is read to its end, and a scan starts at the table's start so that pages of rows do not shift.
        let sql = format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED {access}; SET LOCAL bytea_output = hex; \
             SET LOCAL standard_conforming_strings = on; SET LOCAL cursor_tuple_fraction = 1; \
             SET LOCAL synchronize_seqscans = off; SELECT pg_backend_pid()"
        );
        let rows = connection.fetch_all(sqlx::AssertSqlSafe(sql)).await?;
        let backend = rows.first().ok_or(sqlx::Error::RowNotFound)?.try_get(0)?;
        Ok(Session { connection, server: self, backend })
    }

    /// Returns when the server no longer lists the backend. It is ended, not cancelled, since a cancel is lost if it
    /// arrives between two statements, and a function can catch it.
    async fn terminate(&self, backend: i32) -> Result<()> {
        let mut connection = self.connect().await?;
        let sql = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE pid = $1 AND pid <> pg_backend_pid()";
        while sqlx::query(sql).bind(backend).fetch_optional(&mut connection).await?.is_some() {
            sleep(STOP_POLL).await;
        }
        Ok(connection.close().await?)
    }
}

impl Session<'_> {
    /// Commits if the work succeeded. A commit is not stopped, since its outcome would be unknown.
    pub async fn end<T>(mut self, outcome: Result<T>) -> Result<T> {
        let server = self.server;
        match &outcome {
            Ok(_) => {
                self.connection.execute("COMMIT").await?;
                self.connection.shrink_buffers();
                server.pools.give_back(&server.url, self.connection);
            }
            // The server itself ended the statement, and with it the transaction.
            Err(Error { cause: Cause::Postgres(_) | Cause::Network, .. }) => {
                _ = timeout(STOP_TIMEOUT, self.connection.close()).await;
            }
            // Kept open meanwhile, so that a pooler does not hand the backend to another client.
            Err(_) => _ = timeout(STOP_TIMEOUT, server.terminate(self.backend)).await,
        }
        outcome
    }
}
