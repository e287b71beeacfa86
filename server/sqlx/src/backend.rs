//! What differs from one kind of database server to another.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use heddle_connector::{Context, Load, MakeLoad, Output, Owner};
use heddle_model::Signal;
use heddle_rows::{Cause, Error, Result};
use heddle_sql::{Dialect, Query, Script};
use sqlx::Connection;
use tokio::io::copy_bidirectional_with_sizes;
use tokio::net::{TcpStream, UnixStream};
use url::Url;

use crate::endpoint::{Endpoint, UrlRules};
use crate::keepalive::Finding;
use crate::server::Server;
use crate::tunnel::Stream;

const RELAYED_BYTES: usize = 64 << 10;

/// A session as its server knows it.
pub struct SessionId {
    pub number: i64,
    /// Tells the server from others behind the same address, on which that number is somebody else's.
    pub server: String,
}

pub struct Address {
    pub host: String,
    pub port: u16,
    pub is_tcp: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose<'a> {
    /// Read-only.
    Query,
    /// Also that, and all of its queries see the same rows: those of the snapshot with this ID, or else those of now.
    Snapshot(Option<&'a str>),
    Load,
}

pub type Options<B> = <<B as Backend>::Connection as Connection>::Options;

/// Loads a table of the first server into the second without reading its values. Nothing if all is as it was.
pub type CopyTable<C> = for<'a> fn(
    &'a Server<C>,
    &'a str,
    &'a Server<C>,
    &'a dyn MakeLoad,
    &'a Context,
) -> BoxFuture<'a, Result<Option<u64>>>;

/// One kind of database server.
pub trait Backend: Sized + 'static {
    type Connection: Connection;

    const DIALECT: &'static Dialect;
    const URL_RULES: UrlRules;
    /// Even without a private authority, since its [`Self::relay_session`] does more than pass bytes on. It would
    /// only slow a source down that is never loaded.
    const LOADS_NEED_TUNNEL: bool = false;
    const COPY: Option<CopyTable<Self>> = None;

    const COMMIT: &str;
    const ROLLBACK: &str;

    /// Maps the server's own errors to their classes, and leaves the others to [`client_error`].
    fn classify(error: sqlx::Error) -> Error;

    fn options(url: &Url) -> Result<(Options<Self>, Address)>;

    /// The same login over a socket in this folder, where TLS is not verified, and that socket's path.
    fn through_socket(options: Options<Self>, folder: &Path) -> (Options<Self>, PathBuf);

    /// Passes on the plain messages by which the driver and the server agree on TLS. False if they do without.
    fn relay_request_for_tls(
        driver: &mut UnixStream,
        server: &mut TcpStream,
    ) -> impl Future<Output = io::Result<bool>> + Send;

    /// Passes on all that follows those.
    fn relay_session(
        mut driver: impl Stream,
        mut server: impl Stream,
        _has_tls: bool,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        async move { copy_bidirectional_with_sizes(&mut driver, &mut server, RELAYED_BYTES, RELAYED_BYTES).await.map(drop) }
    }

    /// Readies a new connection for work.
    fn configure(_: &mut Self::Connection, _: &Endpoint) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    /// Whether a login was refused since the server, or this user, has all the connections that it may have.
    fn is_full(error: &Error) -> bool;

    /// Begins a transaction, and marks it as its owner's for as long as it lasts.
    fn start(
        connection: &mut Self::Connection,
        purpose: Purpose<'_>,
        owner: Option<Owner>,
    ) -> impl Future<Output = Result<SessionId>> + Send;

    /// The sessions that have the mark of this owner's home, and of another process.
    fn orphans(connection: &mut Self::Connection, owner: Owner) -> impl Future<Output = Result<Vec<SessionId>>> + Send;

    fn check_other(connection: &mut Self::Connection, id: &SessionId) -> impl Future<Output = Result<Finding>> + Send;

    /// Tells another session to end, and returns false once it has. One whose transaction is younger than `age` is left
    /// alone, since a pooler has handed it to another client.
    fn end_other(
        connection: &mut Self::Connection,
        id: &SessionId,
        age: Duration,
    ) -> impl Future<Output = Result<bool>> + Send;

    fn read(
        connection: &mut Self::Connection,
        query: &Query,
        output: Output,
    ) -> impl Future<Output = Result<()>> + Send;

    fn signal(connection: &mut Self::Connection, signal: Signal) -> impl Future<Output = Result<f64>> + Send;

    /// Returns how many rows were written, and the statements that commit them.
    fn load(
        connection: &mut Self::Connection,
        load: &Arc<Load>,
        context: &Context,
    ) -> impl Future<Output = Result<(u64, String)>> + Send;

    /// Returns how many rows were changed.
    fn run_task(
        connection: &mut Self::Connection,
        script: &Script,
        context: &Context,
    ) -> impl Future<Output = Result<u64>> + Send;

    /// Drops its record too.
    fn drop_table(connection: &mut Self::Connection, table: &str) -> impl Future<Output = Result<()>> + Send;

    /// The ID by which other sessions can share this one's snapshot, if they can.
    fn export_snapshot(_: &mut Self::Connection) -> impl Future<Output = Result<Option<String>>> + Send {
        async { Ok(None) }
    }

    /// Returns how many rows the statements changed.
    fn run(connection: &mut Self::Connection, sql: String) -> impl Future<Output = Result<u64>> + Send;
}

/// For an error that the server has not reported itself.
pub fn client_error(error: sqlx::Error) -> Error {
    match error {
        sqlx::Error::Io(error) => Error::of(Cause::Network, format!("the connection failed: {error}")),
        error => Error::new(error.to_string()),
    }
}

/// A row of two columns, each of which is text or an integer.
pub fn pair<R: sqlx::Row>(row: &R) -> sqlx::Result<[String; 2]>
where
    for<'r> i64: sqlx::Decode<'r, R::Database> + sqlx::Type<R::Database>,
    for<'r> String: sqlx::Decode<'r, R::Database>,
    usize: sqlx::ColumnIndex<R>,
{
    let text =
        |index| row.try_get::<i64, _>(index).map(|number| number.to_string()).or_else(|_| row.try_get_unchecked(index));
    Ok([text(0)?, text(1)?])
}
