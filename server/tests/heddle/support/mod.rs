//! What the tests and the benchmarks share.
#![allow(dead_code, unused_imports, reason = "each uses a part")]

mod collector;
mod database;
mod far_end;
mod gateway;
mod inbox;
mod postgres;
mod process;
mod project;
mod proxy;
mod server;
mod service;
pub mod topology;
mod traffic;

use std::path::Path;
use std::process::{Command, Output};
use std::time::{Duration, Instant};

pub use collector::{Collector, RawCollector};
pub use database::{Database, Engine};
pub use far_end::FarEnd;
pub use gateway::events;
pub use heddle_conformance::{Broker, BrokerKind};
pub use inbox::{Delivery, Inbox};
pub use postgres::{OwnPostgres, Postgres};
pub use process::Usage;
pub use project::Project;
pub use proxy::Proxy;
pub use server::{Server, StoreKind, TOKEN};
pub use service::{Model, Served, Service};
pub use traffic::Traffic;

/// Only a test that is failing waits this long.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// Runs a test once with each store.
#[macro_export]
macro_rules! on_both_stores {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            #[tokio::test(flavor = "multi_thread")]
            async fn sqlite() {
                super::$test($crate::support::StoreKind::Sqlite).await;
            }

            #[tokio::test(flavor = "multi_thread")]
            async fn postgres() {
                super::$test($crate::support::StoreKind::Postgres).await;
            }
        }
    )+};
}

/// Waits for a condition, and returns what it found.
pub async fn until<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = probe().await {
            return found;
        }
        assert!(started.elapsed() < LONGEST_WAIT, "gave up waiting for {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// The one that was just built, unless `HEDDLE_BIN` names another, such as a release's.
pub fn binary() -> String {
    std::env::var("HEDDLE_BIN").unwrap_or(env!("CARGO_BIN_EXE_heddle").to_owned())
}

/// The binary, in a folder and without the caller's own Heddle settings.
pub fn heddle(folder: &Path) -> Command {
    let mut command = Command::new(binary());
    for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("HEDDLE_")) {
        command.env_remove(name);
    }
    command.current_dir(folder);
    command
}

/// What a command left behind.
#[derive(Debug)]
pub struct Finished {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Finished {
    pub fn of(command: &mut Command) -> Self {
        tokio::task::block_in_place(|| command.output().unwrap().into())
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.out).unwrap_or_else(|_| panic!("no JSON: {self:?}"))
    }
}

impl From<Output> for Finished {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code().unwrap_or(-1), out: text(output.stdout), err: text(output.stderr) }
    }
}

/// The first value of a query on a SQLite file.
pub fn sqlite_value<T: rusqlite::types::FromSql>(path: &Path, query: &str) -> T {
    rusqlite::Connection::open(path).unwrap().query_row(query, [], |row| row.get(0)).unwrap()
}

/// Serves a router on loopback, and returns its URL.
pub async fn serve(router: axum::Router) -> String {
    use axum::serve::ListenerExt;

    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener.tap_io(|connection| _ = connection.set_nodelay(true)), router).into_future());
    url
}

/// A port for a program that cannot pick its own.
pub fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}
