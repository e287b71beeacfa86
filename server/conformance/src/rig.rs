//! One connection in a scratch folder, under a supervisor whose Rate Limit a check can close.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::future::BoxFuture;
use heddle_connector::{
    Connection, Connector, Context, Environment, RowSource, Secrets, Sink, SinkOptions, Site, Supervisor, Surroundings,
};
use heddle_model::{Config, Destination, Source};
use heddle_rows::{Error, Result};
use serde_json::Value;
use tempfile::TempDir;

/// A password or a token for a source that cannot be used.
pub const SECRET: &str = "Zq9-very-secret";
const NAME: &str = "tested";
const LONGEST_WAIT: Duration = Duration::from_secs(60);

pub struct Rig {
    pub(crate) connection: Arc<dyn Connection>,
    source: Option<Source>,
    folder: TempDir,
}

/// Counts requests, and with `is_closed` lets none through.
#[derive(Default)]
pub(crate) struct Limit {
    is_closed: bool,
    pub requests: AtomicUsize,
}

impl Supervisor for Limit {
    fn request<'a>(&'a self, source: &'a str) -> BoxFuture<'a, ()> {
        assert_eq!(source, NAME);
        self.requests.fetch_add(1, SeqCst);
        if self.is_closed { Box::pin(std::future::pending()) } else { Box::pin(async {}) }
    }
}

impl Rig {
    /// Relative paths start in its folder.
    pub fn new(connector: &dyn Connector, source: Value) -> Self {
        let (folder, source): (_, Source) = (TempDir::new().unwrap(), serde_json::from_value(source).unwrap());
        let (base_dir, data_dir) = (folder.path().into(), folder.path().join("data"));
        let environment = Environment { base_dir, data_dir, allow_commands: true, allowed_paths: None }.into();
        let site = Site {
            name: NAME.to_owned(),
            source: source.clone(),
            environment,
            is_warehouse: false,
            owner: None,
            keyring: None,
        };
        Self { connection: connector.connect(site).unwrap(), source: Some(source), folder }
    }

    pub fn built_in(connection: Arc<dyn Connection>) -> Self {
        Self { connection, source: None, folder: TempDir::new().unwrap() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn context(&self) -> Context {
        self.limited(false).1
    }

    pub(crate) fn limited(&self, is_closed: bool) -> (Arc<Limit>, Context) {
        let limit = Arc::new(Limit { is_closed, ..Limit::default() });
        (limit.clone(), Context::new(limit, Secrets::of(&self.source), Default::default()))
    }

    pub(crate) fn source(&self, from: &Value) -> RowSource {
        let surroundings = Surroundings { config: &Config::default(), to: &Destination::default(), replaces: true };
        self.connection.clone().source(&serde_json::from_value(from.clone()).unwrap(), surroundings).unwrap()
    }

    pub(crate) fn sink(&self, to: &Value) -> Sink {
        let options = SinkOptions { table: to["table"].as_str().unwrap_or_default(), is_step: false };
        self.connection.clone().sink(&serde_json::from_value(to.clone()).unwrap(), options).unwrap()
    }

    /// Work waits while the source's Rate Limit is used up, and ends when it is stopped there.
    pub(crate) async fn waits_for_the_limit<T>(&self, work: impl AsyncFnOnce(&Context) -> Result<T>) {
        let (limit, context) = self.limited(true);
        stops(&context, work(&context), async || limit.requests.load(SeqCst) > 0).await;
    }

    /// For a source with [`SECRET`] in it that cannot be used. Not even an error that nobody has scrubbed shows that.
    pub async fn hides_its_secret(&self) -> Error {
        assert!(serde_json::to_string(&self.source).unwrap().contains(SECRET));
        let error = self.connection.test(&self.context()).await.unwrap_err();
        assert!(!format!("{error:?}").contains(SECRET), "{error}");
        error
    }

    pub async fn test(&self) -> Result<String> {
        self.connection.test(&self.context()).await
    }
}

/// Stops work once it has begun. It must then end, and say why.
pub(crate) async fn stops<T>(
    context: &Context,
    work: impl Future<Output = Result<T>>,
    mut has_begun: impl AsyncFnMut() -> bool,
) {
    let mut work = std::pin::pin!(work);
    tokio::select! {
        outcome = &mut work => panic!("it ended before it was stopped: {:?}", outcome.err()),
        () = until("the work to begin", async || has_begun().await.then_some(())) => context.stop.cancel(),
    }
    let outcome = tokio::time::timeout(LONGEST_WAIT, work).await.expect("it went on after the stop");
    assert!(outcome.as_ref().is_err_and(Error::is_stopped), "{:?}", outcome.err());
}

pub async fn until<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let wait = async {
        loop {
            match probe().await {
                Some(found) => return found,
                None => tokio::time::sleep(Duration::from_millis(5)).await,
            }
        }
    };
    tokio::time::timeout(LONGEST_WAIT, wait).await.unwrap_or_else(|_| panic!("waited in vain for {what}"))
}

/// A port on loopback that refuses connections for as long as the socket is kept.
pub fn closed_port() -> (tokio::net::TcpSocket, u16) {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let port = socket.local_addr().unwrap().port();
    (socket, port)
}
