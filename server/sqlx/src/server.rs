//! One database server as a [`Driver`]. Each piece of work gets a connection inside a transaction.

use heddle_model::Signal;
use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use heddle_connector::{Connector, Context, Load, MakeLoad, Output, Owner, Site, expand};
use heddle_rows::{Cause, Error, Result};
use heddle_sql::{Database, Dialect, Driver, Query, Script, Snapshot};
use sqlx::Connection;
use tokio::time::{Instant, sleep, timeout};

use crate::backend::{Backend, Purpose, SessionId};
use crate::control::STOP_TIMEOUT;
use crate::endpoint::Endpoint;
use crate::keepalive;
use crate::pool::{Lent, Pool, Pools};
use crate::snapshot::HeldSnapshot;

/// How long a commit that is under way may go on after a stop.
const COMMIT_GRACE: Duration = Duration::from_secs(5);

pub struct Server<B: Backend> {
    pub(crate) endpoint: Arc<Endpoint>,
    pub(crate) pool: Arc<Pool<B::Connection>>,
    /// Whether the source has a Max Threads, at least at times.
    pub(crate) has_limit: bool,
    /// What its sessions are marked with, if it has.
    pub(crate) owner: Option<Owner>,
}

pub struct Transaction<'a, B: Backend> {
    pub connection: B::Connection,
    pub watch: Watch<'a, B>,
    /// Not so after a user's statements, which may have left settings and temporary tables in it.
    is_reusable: bool,
    _lent: Lent<'a, B::Connection>,
}

/// Looks after a session from outside, while its connection is lent to some work.
pub struct Watch<'a, B: Backend> {
    server: &'a Server<B>,
    context: &'a Context,
    id: SessionId,
}

/// The connector for one kind of database server.
pub struct Servers<B: Backend>(Pools<B::Connection>);

impl<B: Backend> Default for Servers<B> {
    fn default() -> Self {
        Self(Pools::default())
    }
}

#[async_trait]
impl<B: Backend> Connector for Servers<B> {
    fn connect(&self, site: Site) -> Result<Arc<dyn heddle_connector::Connection>> {
        let endpoint = Arc::new(Endpoint::new(expand::url(&site.source)?, &B::URL_RULES, &site.environment)?);
        let has_limit = site.source.has_thread_limit();
        let (pool, owner) = (self.0.of(&site.name, &endpoint), site.owner.filter(|_| has_limit));
        Ok(Database::connection(site, Server::<B> { endpoint, pool, has_limit, owner }))
    }

    async fn close(&self) {
        self.0.close().await
    }
}

#[async_trait]
impl<B: Backend> Driver for Server<B> {
    fn dialect(&self) -> &'static Dialect {
        B::DIALECT
    }

    async fn read(&self, query: Query, output: Output) -> Result<()> {
        let context = output.context.clone();
        let purpose = query.snapshot.as_deref().map_or(Purpose::Query, |id| Purpose::Snapshot(Some(id)));
        let mut transaction = self.begin(purpose, &context).await?;
        let read = transaction.watch.run(B::read(&mut transaction.connection, &query, output)).await;
        transaction.end(read).await
    }

    async fn snapshot<'a>(&'a self, context: &'a Context) -> Result<Box<dyn Snapshot + 'a>> {
        Ok(Box::new(HeldSnapshot::begin(self, context).await?))
    }

    async fn read_aside(&self, query: Query, output: Output) -> Result<()> {
        let context = output.context.clone();
        self.take_reading(&context, |connection| async move { B::read(connection, &query, output).await }.boxed()).await
    }

    async fn signal(&self, signal: Signal, context: &Context) -> Result<f64> {
        self.take_reading(context, |connection| B::signal(connection, signal).boxed()).await
    }

    async fn load(&self, load: Arc<Load>, context: &Context) -> Result<u64> {
        if B::LOADS_NEED_TUNNEL && !load.rows.spool.is_small() && !self.pool.takes_loads.swap(true, Relaxed) {
            while let Some(connection) = self.pool.take() {
                _ = timeout(STOP_TIMEOUT, connection.close()).await;
            }
        }
        let mut transaction = self.begin(Purpose::Load, context).await?;
        match transaction.watch.run(B::load(&mut transaction.connection, &load, context)).await {
            Ok((rows, commit)) => transaction.end_with(Ok(rows), commit).await,
            Err(error) => transaction.end(Err(error)).await,
        }
    }

    async fn run_task(&self, script: Arc<Script>, context: &Context) -> Result<u64> {
        let mut transaction = Transaction { is_reusable: script.is_own, ..self.begin(Purpose::Load, context).await? };
        let changed = transaction.watch.run(B::run_task(&mut transaction.connection, &script, context)).await;
        transaction.end(changed).await
    }

    async fn drop_table(&self, table: &str, context: &Context) -> Result<()> {
        let mut transaction = self.begin(Purpose::Load, context).await?;
        let dropped = transaction.watch.run(B::drop_table(&mut transaction.connection, table)).await;
        transaction.end(dropped).await
    }

    fn copy<'a>(
        &'a self,
        origin: &'a dyn Driver,
        table: &'a str,
        load: &'a dyn MakeLoad,
        context: &'a Context,
    ) -> Option<BoxFuture<'a, Result<Option<u64>>>> {
        Some(B::COPY?((origin as &dyn Any).downcast_ref()?, table, self, load, context))
    }
}

impl<B: Backend> Server<B> {
    pub async fn begin<'a>(&'a self, purpose: Purpose<'_>, context: &'a Context) -> Result<Transaction<'a, B>> {
        let (connection, id) = context.until_stopped(self.session(purpose, false, context)).await?;
        Ok(Transaction {
            connection,
            watch: Watch { server: self, context, id },
            is_reusable: true,
            _lent: self.pool.lend(),
        })
    }
}

impl<B: Backend> Watch<'_, B> {
    /// Does work on the session's connection, unless it is stopped or the connection goes silent.
    pub fn run<'w, T: 'w>(
        &'w self,
        work: impl Future<Output = Result<T>> + Send + 'w,
    ) -> impl Future<Output = Result<T>> {
        // Or each layer would hold a copy of the work's large future.
        self.context.until_stopped(self.unless_silent(work.boxed()))
    }

    async fn unless_silent<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        keepalive::watch(work, self.server.endpoint.keepalive, || self.server.check(&self.id).boxed()).await
    }
}

impl<B: Backend> Transaction<'_, B> {
    /// Commits if the work succeeded. A commit whose outcome is not known gives a transient error.
    pub async fn end<T>(self, outcome: Result<T>) -> Result<T> {
        self.end_with(outcome, B::COMMIT.to_owned()).await
    }

    async fn end_with<T>(self, outcome: Result<T>, commit: String) -> Result<T> {
        match &outcome {
            Ok(_) => self.finish(commit).await.map_err(|error| match error.cause {
                Cause::Network => Error { cause: Cause::InDoubt, ..error }
                    .within("it is not known whether the transaction was committed"),
                _ => error,
            })?,
            Err(Error { cause: Cause::NothingTaken | Cause::NoReceipts, .. }) => {
                self.finish(B::ROLLBACK.to_owned()).await?
            }
            // The server itself ended the statement, and closing ends the transaction.
            Err(Error { cause: Cause::Refused(..), .. }) => {
                _ = timeout(STOP_TIMEOUT, self.connection.close()).await;
            }
            // The server may not know that a connection is lost, and would keep its locks.
            Err(_) => self.watch.server.terminate(&self.watch.id, Some(self.connection), None).boxed().await,
        }
        outcome
    }

    /// Ends the transaction with these statements, and gives the connection back.
    async fn finish(mut self, sql: String) -> Result<()> {
        let (sent, Watch { server, context, .. }) = (Instant::now(), &self.watch);
        let run = async {
            B::run(&mut self.connection, sql).await.map_err(|error| match error.refusal() {
                Some(_) => error,
                None => Error { cause: Cause::Network, ..error },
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
            Ok(_) if !self.is_reusable => _ = timeout(STOP_TIMEOUT, self.connection.close()).await,
            Ok(_) => {
                self.connection.shrink_buffers();
                server.pool.give_back(self.connection, server.has_limit);
            }
            // So that the commit cannot happen after the next attempt has looked for it.
            Err(Error { cause: Cause::Network, .. }) => {
                server.terminate(&self.watch.id, Some(self.connection), Some(sent)).boxed().await
            }
            Err(_) => {}
        }
        finished.map(drop)
    }
}
