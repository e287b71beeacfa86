//! The bench with any of the three databases as its warehouse.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use heddle_model::{FailedRow, Level};
use heddle_runner::{Checkpoint, FailedRowRecord, Host, Progress, ThreadPermit};
use serde_json::{Value, json};
use sqlx::{AssertSqlSafe, Connection, Executor, MySqlConnection, Row};

use crate::support::{self, with};

/// Runs an `async fn(Bench)` once with each kind of warehouse.
macro_rules! on_all {
    ($($test:ident),* $(,)?) => {
        mod on_sqlite {
            $(#[tokio::test] async fn $test() { super::$test(super::Bench::new()).await })*
        }
        mod on_postgres {
            $(#[tokio::test] async fn $test() { super::$test(super::Bench::with_postgres().await.storing_in("pg")).await })*
        }
        mod on_mariadb {
            $(#[tokio::test] async fn $test() { super::$test(super::Bench::new().and_mysql().await.storing_in("my")).await })*
        }
        mod on_mysql8 {
            $(#[tokio::test] async fn $test() { super::$test(super::Bench::new().and_mysql8().await.storing_in("my")).await })*
        }
    };
}
pub(crate) use on_all;

/// Runs an `async fn(Bench)` with MariaDB as the source `my`, and with MySQL. Its bench may start as another.
macro_rules! on_both_mysqls {
    ($($test:ident),* $(,)?) => { crate::databases::on_both_mysqls!(super::Bench::new() => $($test),*); };
    ($bench:expr => $($test:ident),* $(,)?) => {
        mod with_mariadb {
            $(#[tokio::test] async fn $test() { super::$test($bench.and_mysql().await).await })*
        }
        mod with_mysql8 {
            $(#[tokio::test] async fn $test() { super::$test($bench.and_mysql8().await).await })*
        }
    };
}
pub(crate) use on_both_mysqls;

pub struct Bench(support::Bench);

impl Deref for Bench {
    type Target = support::Bench;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for Bench {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

pub fn setting(name: &str) -> String {
    std::env::var(name).expect("run the tests through scripts/with-servers")
}

impl Bench {
    pub fn new() -> Self {
        Self(support::Bench::new())
    }

    pub async fn with_postgres() -> Self {
        Self(support::Bench::with_postgres().await)
    }

    /// Adds the source `my`, a database of its own in MariaDB.
    pub async fn and_mysql(self) -> Self {
        self.and_database_in("HEDDLE_TEST_MYSQL").await
    }

    /// The same in MySQL.
    pub async fn and_mysql8(self) -> Self {
        self.and_database_in("HEDDLE_TEST_MYSQL8").await
    }

    async fn and_database_in(mut self, variable: &str) -> Self {
        let (server, name) = (setting(variable), format!("pipeline_{:x}", fastrand::u64(..)));
        let mut connection = MySqlConnection::connect(&server).await.unwrap();
        connection.execute(AssertSqlSafe(format!("CREATE DATABASE {name}"))).await.unwrap();
        self.source("my", json!({"kind": "mysql", "url": format!("{}/{name}", server.rsplit_once('/').unwrap().0)}));
        self
    }

    pub fn storing_in(mut self, source: &str) -> Self {
        self.config.settings.warehouse = Some(source.to_owned());
        self
    }

    pub fn url(&self, source: &str) -> String {
        self.config.sources[source].url().unwrap().to_owned()
    }

    /// Adds the source `limited`: the database of `source`, with a new user of that database's name, which it returns.
    pub async fn add_user(&mut self, source: &str) -> String {
        let url = self.url(source);
        let (place, user) = (url.rsplit_once('@').unwrap().1, url.rsplit_once('/').unwrap().1);
        let kind = if source == "pg" { "postgres" } else { "mysql" };
        match source {
            "pg" => self.postgres(&format!("create user {user} password 'limited-test'")).await,
            _ => self.mysql(&format!("create user {user} identified by 'limited-test'")).await,
        };
        self.source("limited", json!({"kind": kind, "url": format!("{kind}://{user}:limited-test@{place}")}));
        user.to_owned()
    }

    /// Adds parameters to a source's URL, under the name `other`.
    pub fn with_parameters(&mut self, source: &str, parameters: &str) {
        let other =
            json!({"kind": self.config.sources[source].kind, "url": format!("{}?{parameters}", self.url(source))});
        self.source("other", other);
    }

    /// What an origin gives, as lines of JSON.
    pub async fn exported(&self, from: Value) -> Vec<String> {
        self.run(json!({"from": from, "to": {"source": "files", "file": "exported.jsonl", "mode": "replace"}})).await;
        self.text("exported.jsonl").lines().map(str::to_owned).collect()
    }

    /// The numbers of the rows that a pipeline keeps as failed.
    pub async fn failed_numbers(&self, pipeline: Value) -> Vec<u64> {
        self.kept_rows(pipeline).await.iter().map(|row| row.number).collect()
    }

    /// Each row as its values with `|` between them, and without the zeros that fill up Heddle's decimals.
    pub async fn mysql(&self, sql: &str) -> Vec<String> {
        let mut connection = MySqlConnection::connect(&self.url("my")).await.unwrap();
        let text = |row: &sqlx::mysql::MySqlRow, index| match row.get_unchecked::<Option<&str>, _>(index) {
            Some(text) if text.split_once('.').is_some_and(|(_, places)| places.len() == 30) => {
                text.trim_end_matches('0').trim_end_matches('.').to_owned()
            }
            text => text.unwrap_or("NULL").to_owned(),
        };
        let rows = connection.fetch_all(AssertSqlSafe(sql)).await.unwrap();
        rows.iter().map(|row| (0..row.len()).map(|index| text(row, index)).collect::<Vec<_>>().join("|")).collect()
    }

    /// Asks whichever database is the warehouse.
    pub async fn sql(&self, sql: &str) -> Vec<String> {
        match self.config.settings.warehouse.as_deref() {
            Some("my") => self.mysql(sql).await,
            _ => self.0.sql(sql).await,
        }
    }

    /// A file of the source `files`.
    pub fn text(&self, file: &str) -> String {
        std::fs::read_to_string(self.path("files").join(file)).unwrap()
    }

    /// Runs a pipeline that goes on after bad rows, and returns those in order.
    pub async fn kept_rows(&self, pipeline: Value) -> Vec<FailedRow> {
        let (spec, host) = (self.spec(with(pipeline, json!({"on_error": "continue"}))), Arc::new(Keeper::default()));
        let outcome = self.runner.run(spec, host.clone(), Default::default()).await;
        let mut kept = std::mem::take(&mut *host.0.lock().unwrap());
        assert!(outcome.as_ref().map_or_else(|error| error.is_final(), |()| kept.is_empty()), "{outcome:?}");
        kept.sort_by_key(|row| row.number);
        kept
    }
}

#[derive(Default)]
struct Keeper(Mutex<Vec<FailedRow>>);

impl Host for Keeper {
    fn request<'a>(&'a self, _: &'a str) -> BoxFuture<'a, ()> {
        async {}.boxed()
    }

    fn pause(&self, _: &str, _: std::time::Duration) {}

    fn acquire_thread(&self) -> BoxFuture<'_, Box<dyn ThreadPermit>> {
        std::future::pending().boxed()
    }

    fn save(&self, checkpoint: Checkpoint) -> BoxFuture<'_, Result<(), String>> {
        self.0.lock().unwrap().extend(checkpoint.failed.into_iter().map(|row| row.shown));
        async { Ok(()) }.boxed()
    }

    fn failed_rows(&self, _: u64) -> BoxFuture<'_, Result<Vec<FailedRowRecord>, String>> {
        async { Ok(Vec::new()) }.boxed()
    }

    fn forward(&self, _: std::fs::File) -> BoxFuture<'_, Result<(), String>> {
        unreachable!("it is no collector")
    }

    fn progress(&self, _: Progress) {}

    fn log(&self, _: Level, _: String) {}
}
