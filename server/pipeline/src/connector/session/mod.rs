//! Connections, each lent out inside a transaction. Dropping one does not stop its query, so a stop is sent from another.

mod endpoint;
mod keepalive;
mod tunnel;

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use futures_util::FutureExt;
use sqlx::{ConnectOptions, Connection};
use tokio::time::{Instant, sleep, timeout};
use url::Url;

pub(super) use self::endpoint::{Endpoint, Target};
pub(super) use self::keepalive::Finding;
use crate::Environment;
use crate::context::Context;
use crate::error::{Cause, Error, Result};
use crate::rows::Output;
use crate::sql::{Dialect, Query};
use crate::thread::lock;

/// How long to try to end a query on a server that may be unreachable.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);
const STOP_POLL: Duration = Duration::from_millis(10);
/// How long a commit that is under way may go on after a stop.
const COMMIT_GRACE: Duration = Duration::from_secs(5);
const IDLE: Duration = Duration::from_secs(10);

/// A session as its server knows it.
pub(crate) struct SessionId {
    pub number: i64,
    /// Tells the server from others behind the same address, on which that number is somebody else's.
    pub server: String,
}

pub(crate) struct Address {
    pub host: String,
    pub port: u16,
    pub is_tcp: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    Query { read_only: bool },
    Load,
}

/// A connection to one kind of database server.
pub(crate) trait Backend: Connection + Sized + 'static {
    const DIALECT: Dialect;
    const COMMIT: &str;
    const ROLLBACK: &str;

    fn options(url: &Url) -> Result<(Self::Options, Address)>;

    /// The same login with unverified TLS over a socket in this folder, and that socket's path.
    fn through_socket(options: Self::Options, folder: &Path) -> (Self::Options, PathBuf);

    /// Readies a new connection for work.
    fn configure(&mut self, _: &Endpoint) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    /// Begins a transaction.
    fn start(&mut self, purpose: Purpose) -> impl Future<Output = Result<SessionId>> + Send;

    fn check_other(&mut self, id: &SessionId) -> impl Future<Output = Result<Finding>> + Send;

    /// Tells another session to end, and returns false once it has. One whose transaction is younger than `age` is left
    /// alone, since a pooler has handed it to another client.
    fn end_other(&mut self, id: &SessionId, age: Duration) -> impl Future<Output = Result<bool>> + Send;

    fn read(&mut self, query: &Query, output: Output) -> impl Future<Output = Result<()>> + Send;

    /// Drops its record too.
    fn drop_table(&mut self, table: &str) -> impl Future<Output = Result<()>> + Send;

    /// Returns how many rows the statements changed.
    fn run(&mut self, sql: String) -> impl Future<Output = sqlx::Result<u64>> + Send;
}

/// With the time at which it was given back.
type Idle<C> = (C, Instant);

/// The idle connections of each endpoint, the latest last. How many are in use is the thread manager's business.
pub(crate) struct Pools<C> {
    idle: Mutex<HashMap<Arc<Endpoint>, Vec<Idle<C>>>>,
    /// Held during a check of a quiet session, so that all checks together add one connection.
    checking: tokio::sync::Mutex<()>,
}

impl<C> Default for Pools<C> {
    fn default() -> Self {
        Self { idle: Mutex::default(), checking: tokio::sync::Mutex::default() }
    }
}

impl<C: Backend> Pools<C> {
    fn take(&self, endpoint: &Arc<Endpoint>) -> Option<C> {
        lock(&self.idle).get_mut(endpoint)?.pop().map(|(connection, _)| connection)
    }

    fn give_back(self: &Arc<Self>, endpoint: &Arc<Endpoint>, connection: C) {
        let mut pools = lock(&self.idle);
        if !pools.contains_key(endpoint) {
            tokio::spawn(Self::close_when_idle(Arc::downgrade(self), endpoint.clone()));
        }
        pools.entry(endpoint.clone()).or_default().push((connection, Instant::now()));
    }

    async fn close_when_idle(pools: Weak<Self>, endpoint: Arc<Endpoint>) {
        loop {
            sleep(IDLE / 2).await;
            let Some(pools) = pools.upgrade() else { return };
            let stale: Vec<_> = {
                let mut pools = lock(&pools.idle);
                let Some(idle) = pools.get_mut(&endpoint).filter(|idle| !idle.is_empty()) else {
                    pools.remove(&endpoint);
                    return;
                };
                idle.extract_if(.., |(_, since)| since.elapsed() >= IDLE).collect()
            };
            close_all(stale).await;
        }
    }

    pub async fn close(&self) {
        let idle: Vec<_> = lock(&self.idle).drain().flat_map(|(_, idle)| idle).collect();
        close_all(idle).await;
    }
}

async fn close_all(idle: Vec<(impl Connection, Instant)>) {
    for (connection, _) in idle {
        _ = timeout(STOP_TIMEOUT, connection.close()).await;
    }
}

pub(crate) struct Server<C> {
    endpoint: Arc<Endpoint>,
    pools: Arc<Pools<C>>,
}

impl<C> Clone for Server<C> {
    fn clone(&self) -> Self {
        Self { endpoint: self.endpoint.clone(), pools: self.pools.clone() }
    }
}

pub(super) struct Session<'a, C> {
    pub connection: C,
    pub watch: Watch<'a, C>,
}

/// Looks after a session from outside, while its connection is lent to some work.
pub(super) struct Watch<'a, C> {
    server: &'a Server<C>,
    context: &'a Context,
    id: SessionId,
}

impl<C: Backend> Server<C> {
    pub fn new(url: Url, environment: &Environment, pools: Arc<Pools<C>>) -> Result<Self> {
        Ok(Self { endpoint: Arc::new(Endpoint::new(url, C::DIALECT, environment)?), pools })
    }

    pub async fn read(&self, query: Query, output: Output) -> Result<()> {
        let context = output.context.clone();
        let mut session = self.begin(Purpose::Query { read_only: query.read_only }, &context).await?;
        let read = session.watch.run(session.connection.read(&query, output)).await;
        session.end(read).await
    }

    pub async fn drop_table(&self, table: &str, context: &Context) -> Result<()> {
        let mut session = self.begin(Purpose::Load, context).await?;
        let dropped = session.watch.run(session.connection.drop_table(table)).await;
        session.end(dropped).await
    }

    /// Logs in.
    async fn open(&self, options: C::Options, address: &Address) -> sqlx::Result<C> {
        let endpoint = &*self.endpoint;
        let open = async {
            match endpoint.authority.as_ref().filter(|_| address.is_tcp) {
                Some(authority) => tunnel::connect(options, (&address.host, address.port), endpoint, authority).await,
                None => options.connect().await,
            }
        };
        let opened = timeout(endpoint.connect_timeout, open.boxed()).await;
        opened.map_err(|_| io::Error::new(ErrorKind::TimedOut, self.no_answer().message))?
    }

    fn no_answer(&self) -> Error {
        Error::of(Cause::Network, format!("no answer in {} s", self.endpoint.connect_timeout.as_secs()))
    }

    /// Opens a new connection, and begins a transaction on it.
    async fn connect(&self, purpose: Purpose) -> Result<(C, SessionId)> {
        let (options, address) = C::options(&self.endpoint.url)?;
        let ready = async |mut connection: C| {
            keepalive::enable_for(address.port, self.endpoint.keepalive);
            connection.configure(&self.endpoint).await?;
            connection.start(purpose).await.map(|id| (connection, id))
        };
        match self.open(options, &address).await {
            Ok(connection) => timeout(self.endpoint.connect_timeout, ready(connection))
                .await
                .unwrap_or_else(|_| Err(self.no_answer())),
            // A refused certificate, which no retry mends.
            Err(sqlx::Error::Io(error)) if error.kind() == ErrorKind::InvalidData => {
                Err(Error::new(format!("TLS failed: {error}; check `sslrootcert` and the host's name in the URL")))
            }
            Err(sqlx::Error::Io(error)) => Err(Error::of(Cause::Network, error.to_string())),
            Err(error) => Err(error.into()),
        }
        .map_err(|error| error.within(format!("cannot connect to {}:{}", address.host, address.port)))
    }

    pub(super) async fn begin<'a>(&'a self, purpose: Purpose, context: &'a Context) -> Result<Session<'a, C>> {
        let begin = async {
            // The server may have closed an idle connection. If one is silent, the others would be too.
            while let Some(mut connection) = self.pools.take(&self.endpoint) {
                match timeout(STOP_TIMEOUT, connection.start(purpose)).await {
                    Ok(Ok(id)) => return Ok((connection, id)),
                    Ok(Err(_)) => {}
                    Err(_) => _ = lock(&self.pools.idle).get_mut(&self.endpoint).map(Vec::clear),
                }
            }
            Box::pin(self.connect(purpose)).await
        };
        let (connection, id) = context.until_stopped(begin).await?;
        Ok(Session { connection, watch: Watch { server: self, context, id } })
    }
}

impl<C: Backend> Watch<'_, C> {
    /// Does work on the session's connection, unless it is stopped or the connection goes silent.
    pub fn run<'w, T: 'w>(
        &'w self,
        work: impl Future<Output = Result<T>> + Send + 'w,
    ) -> impl Future<Output = Result<T>> {
        // Or each layer would hold a copy of the work's large future.
        self.context.until_stopped(self.unless_silent(work.boxed()))
    }

    async fn unless_silent<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        keepalive::watch(work, self.server.endpoint.keepalive, || self.check()).await
    }

    async fn check(&self) -> Finding {
        let _only_one = self.server.pools.checking.lock().await;
        let Ok((options, address)) = C::options(&self.server.endpoint.url) else { return Finding::Nothing };
        let is_lost =
            |kind| matches!(kind, ErrorKind::TimedOut | ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable);
        match self.server.open(options, &address).await {
            Ok(mut connection) => {
                let ask = async {
                    let found = connection.check_other(&self.id).await;
                    _ = connection.close().await;
                    found.ok()
                };
                timeout(STOP_TIMEOUT, ask).await.ok().flatten().unwrap_or(Finding::Nothing)
            }
            Err(sqlx::Error::Io(error)) if is_lost(error.kind()) => Finding::Unreachable,
            // A server that has no room for another connection may well be at work on this one.
            Err(_) => Finding::Nothing,
        }
    }

    /// Returns when the server no longer lists the session, or cannot be told. It is ended, not cancelled, since a cancel
    /// is lost if it arrives between two statements, and a function can catch it.
    async fn terminate(&self, commit_sent: Option<Instant>) {
        let terminate = async {
            let (options, address) = C::options(&self.server.endpoint.url)?;
            let mut connection = self.server.open(options, &address).await?;
            while connection.end_other(&self.id, commit_sent.map_or(Duration::ZERO, |sent| sent.elapsed())).await? {
                sleep(STOP_POLL).await;
            }
            Ok::<_, Error>(connection.close().await?)
        };
        _ = timeout(STOP_TIMEOUT, Box::pin(terminate)).await;
    }
}

impl<C: Backend> Session<'_, C> {
    /// Commits if the work succeeded. A commit whose outcome is not known gives a transient error.
    pub async fn end<T>(self, outcome: Result<T>) -> Result<T> {
        self.end_with(outcome, C::COMMIT.to_owned()).await
    }

    pub async fn end_with<T>(self, outcome: Result<T>, commit: String) -> Result<T> {
        match &outcome {
            Ok(_) => self.finish(commit).await.map_err(|error| match error.cause {
                Cause::Network => error.within("it is not known whether the transaction was committed"),
                _ => error,
            })?,
            Err(Error { cause: Cause::NothingTaken, .. }) => self.finish(C::ROLLBACK.to_owned()).await?,
            // The server itself ended the statement, and closing ends the transaction.
            Err(Error { cause: Cause::Postgres(_) | Cause::Mysql(_), .. }) => {
                _ = timeout(STOP_TIMEOUT, self.connection.close()).await;
            }
            // The server may not know that a connection is lost, and would keep its locks. This one is kept open
            // meanwhile, so that a pooler does not hand the session to another client.
            Err(_) => self.watch.terminate(None).await,
        }
        outcome
    }

    /// Ends the transaction with these statements, and gives the connection back.
    async fn finish(mut self, sql: String) -> Result<()> {
        let (sent, Watch { server, context, .. }) = (Instant::now(), &self.watch);
        let run = async {
            self.connection.run(sql).await.map_err(|error| match error.as_database_error() {
                Some(_) => Error::from(error),
                None => Error { cause: Cause::Network, ..error.into() },
            })
        };
        let given_up = async {
            context.stop.cancelled().await;
            sleep(COMMIT_GRACE).await;
            Error::of(
                Cause::Network,
                format!("the server had not answered {} s after the stop", COMMIT_GRACE.as_secs()),
            )
        };
        let finished = tokio::select! {
            biased;
            finished = self.watch.unless_silent(run) => finished,
            error = given_up => Err(error),
        };
        match &finished {
            Ok(_) => {
                self.connection.shrink_buffers();
                server.pools.give_back(&server.endpoint, self.connection);
            }
            // So that the commit cannot happen after the next attempt has looked for it.
            Err(Error { cause: Cause::Network, .. }) => self.watch.terminate(Some(sent)).await,
            Err(_) => {}
        }
        finished.map(drop)
    }
}
