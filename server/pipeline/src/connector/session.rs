//! Connections, each lent out inside a transaction. Dropping one does not stop its query, so a stop is sent from another.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use sqlx::Connection;
use tokio::time::{Instant, sleep, timeout};
use url::Url;

use crate::context::Context;
use crate::error::{Cause, Error, Result};
use crate::rows::Output;
use crate::sql::Query;
use crate::thread::lock;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// How long to try to end a query on a server that may be unreachable.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);
const STOP_POLL: Duration = Duration::from_millis(10);
const IDLE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    Query { read_only: bool },
    Load,
}

/// A connection to one kind of database server.
pub(crate) trait Backend: Connection + Sized + 'static {
    const COMMIT: &str;
    const ROLLBACK: &str;

    /// The host and port, and the attempt to connect to them.
    fn open(url: &Url) -> Result<(String, impl Future<Output = sqlx::Result<Self>> + Send)>;

    /// Begins a transaction, and returns the server's ID of this session.
    fn start(&mut self, purpose: Purpose) -> impl Future<Output = Result<i64>> + Send;

    /// Tells another session to end. False once it has.
    fn end_other(&mut self, id: i64) -> impl Future<Output = Result<bool>> + Send;

    fn read(&mut self, query: &Query, output: Output) -> impl Future<Output = Result<()>> + Send;

    /// Drops its record too.
    fn drop_table(&mut self, table: &str) -> impl Future<Output = Result<()>> + Send;

    /// Returns how many rows the statements changed.
    fn run(&mut self, sql: String) -> impl Future<Output = sqlx::Result<u64>> + Send;
}

/// The idle connections of each URL, the latest last. How many are in use is the thread manager's business.
pub(crate) struct Pools<C>(Mutex<HashMap<Url, Vec<(C, Instant)>>>);

impl<C> Default for Pools<C> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<C: Backend> Pools<C> {
    fn take(&self, url: &Url) -> Option<C> {
        lock(&self.0).get_mut(url)?.pop().map(|(connection, _)| connection)
    }

    fn give_back(self: &Arc<Self>, url: &Url, connection: C) {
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

async fn close_all(idle: Vec<(impl Connection, Instant)>) {
    for (connection, _) in idle {
        _ = timeout(STOP_TIMEOUT, connection.close()).await;
    }
}

pub(crate) struct Server<C> {
    url: Url,
    pools: Arc<Pools<C>>,
}

impl<C> Clone for Server<C> {
    fn clone(&self) -> Self {
        Self { url: self.url.clone(), pools: self.pools.clone() }
    }
}

pub(super) struct Session<'a, C> {
    pub connection: C,
    server: &'a Server<C>,
    id: i64,
}

impl<C: Backend> Server<C> {
    pub fn new(url: Url, pools: Arc<Pools<C>>) -> Self {
        Self { url, pools }
    }

    pub async fn read(&self, query: Query, output: Output) -> Result<()> {
        let context = output.context.clone();
        let mut session = self.begin(Purpose::Query { read_only: query.read_only }, &context).await?;
        let read = context.until_stopped(session.connection.read(&query, output)).await;
        session.end(read).await
    }

    pub async fn drop_table(&self, table: &str, context: &Context) -> Result<()> {
        let mut session = self.begin(Purpose::Load, context).await?;
        let dropped = context.until_stopped(session.connection.drop_table(table)).await;
        session.end(dropped).await
    }

    async fn connect(&self) -> Result<C> {
        let (place, connecting) = C::open(&self.url)?;
        match timeout(CONNECT_TIMEOUT, Box::pin(connecting)).await {
            Ok(Ok(connection)) => Ok(connection),
            // A refused certificate, which no retry mends.
            Ok(Err(sqlx::Error::Io(error))) if error.kind() == std::io::ErrorKind::InvalidData => {
                Err(Error::new(format!("TLS failed: {error}; check `sslrootcert` and the host's name in the URL")))
            }
            Ok(Err(sqlx::Error::Io(error))) => Err(Error::of(Cause::Network, error.to_string())),
            Ok(Err(error)) => Err(error.into()),
            Err(_) => Err(Error::of(Cause::Network, format!("no answer in {} s", CONNECT_TIMEOUT.as_secs()))),
        }
        .map_err(|error| error.within(format!("cannot connect to {place}")))
    }

    pub(super) async fn begin(&self, purpose: Purpose, context: &Context) -> Result<Session<'_, C>> {
        let begin = async {
            // The server may have closed an idle connection.
            while let Some(mut connection) = self.pools.take(&self.url) {
                if let Ok(Ok(id)) = timeout(STOP_TIMEOUT, connection.start(purpose)).await {
                    return Ok(Session { connection, server: self, id });
                }
            }
            let mut connection = self.connect().await?;
            Ok(Session { id: connection.start(purpose).await?, connection, server: self })
        };
        context.until_stopped(begin).await
    }

    /// Returns when the server no longer lists the session. It is ended, not cancelled, since a cancel is lost if it
    /// arrives between two statements, and a function can catch it.
    async fn terminate(&self, id: i64) -> Result<()> {
        let mut connection = self.connect().await?;
        while connection.end_other(id).await? {
            sleep(STOP_POLL).await;
        }
        Ok(connection.close().await?)
    }
}

impl<C: Backend> Session<'_, C> {
    /// Commits if the work succeeded. A commit is not stopped, since its outcome would be unknown.
    pub async fn end<T>(self, outcome: Result<T>) -> Result<T> {
        self.end_with(outcome, C::COMMIT.to_owned()).await
    }

    pub async fn end_with<T>(mut self, outcome: Result<T>, commit: String) -> Result<T> {
        let server = self.server;
        match &outcome {
            Ok(_) | Err(Error { cause: Cause::NothingTaken, .. }) => {
                self.connection.run(if outcome.is_ok() { commit } else { C::ROLLBACK.to_owned() }).await?;
                self.connection.shrink_buffers();
                server.pools.give_back(&server.url, self.connection);
            }
            // The server itself ended the statement, and closing ends the transaction.
            Err(Error { cause: Cause::Postgres(_) | Cause::Mysql(_) | Cause::Network, .. }) => {
                _ = timeout(STOP_TIMEOUT, self.connection.close()).await;
            }
            // Kept open meanwhile, so that a pooler does not hand the session to another client.
            Err(_) => _ = timeout(STOP_TIMEOUT, server.terminate(self.id)).await,
        }
        outcome
    }
}
