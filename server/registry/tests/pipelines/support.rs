//! A scratch folder with a runner in it, and direct connections by which tests see what it did.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

pub use crate::recorder::Recorder;
use heddle_model::{Config, Preview, Time};
use heddle_runner::{Connectors, Environment, Error, RunSpec, Runner};
use heddle_warehouse::Warehouse;
use rusqlite::types::ValueRef;
use serde_json::{Value, json};
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection, Row};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

pub const SCHEDULED_TIME: &str = "2026-03-01T02:00:00Z";

fn unique() -> String {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    format!("{}_{}", std::process::id(), NEXT.fetch_add(1, Ordering::Relaxed))
}

/// Has the sources `files`, `shell` and `local` (SQLite), and perhaps `pg`. Each pipeline is called `t`.
pub struct Bench {
    pub runner: Runner,
    pub config: Config,
    folder: tempfile::TempDir,
}

impl Bench {
    pub fn new() -> Self {
        Self::allowing(None)
    }

    /// With `Some`, it is a collector.
    pub fn allowing(allowed_paths: Option<Vec<PathBuf>>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir(folder.path().join("files")).unwrap();
        let (base_dir, data_dir) = (folder.path().into(), folder.path().join("data"));
        let environment = Environment { base_dir, data_dir, allow_commands: true, allowed_paths };
        let mut bench = Self {
            runner: Runner::new(Connectors::new(heddle_registry::REGISTRY, environment)),
            config: Config::default(),
            folder,
        };
        bench.source("files", json!({"kind": "folder", "path": "files"}));
        bench.source("shell", json!({"kind": "command"}));
        bench.source("local", json!({"kind": "sqlite", "path": "local.db"}));
        bench
    }

    /// With a database of its own.
    pub async fn with_postgres() -> Self {
        let server = std::env::var("HEDDLE_TEST_POSTGRES").expect("run the tests through scripts/with-servers");
        let name = format!("pipeline_{}", unique());
        let mut connection = PgConnection::connect(&server).await.unwrap();
        connection.execute(AssertSqlSafe(format!("CREATE DATABASE {name}"))).await.unwrap();
        let mut bench = Self::new();
        let url = format!("{}/{name}", server.rsplit_once('/').unwrap().0);
        bench.source("pg", json!({"kind": "postgres", "url": url}));
        bench
    }

    pub fn warehouse(&self) -> Warehouse<'_> {
        Warehouse { connectors: self.runner.connectors(), config: &self.config }
    }

    pub fn source(&mut self, name: &str, source: Value) {
        self.config.sources.insert(name.to_owned(), serde_json::from_value(source).unwrap());
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Writes a file, and returns the origin that reads it.
    pub fn file(&self, name: &str, content: impl AsRef<[u8]>) -> Value {
        std::fs::write(self.path("files").join(name), content).unwrap();
        json!({"source": "files", "file": name})
    }

    pub fn append(&self, name: &str, content: impl AsRef<[u8]>) {
        let file = std::fs::File::options().create(true).append(true).open(self.path("files").join(name));
        std::io::Write::write_all(&mut file.unwrap(), content.as_ref()).unwrap();
    }

    pub fn rename(&self, from: &str, to: &str) {
        std::fs::rename(self.path("files").join(from), self.path("files").join(to)).unwrap();
    }

    pub fn csv(&self, content: impl AsRef<[u8]>) -> Value {
        self.file("in.csv", content)
    }

    pub fn spec(&self, pipeline: Value) -> RunSpec {
        RunSpec {
            scheduled_time: SCHEDULED_TIME.parse::<Time>().unwrap(),
            load_id: unique(),
            key_base: unique(),
            ..RunSpec::new("t", serde_json::from_value(pipeline).unwrap(), Arc::new(self.config.clone()))
        }
    }

    pub async fn run_spec(&self, spec: RunSpec) -> Result<Arc<Recorder>, Error> {
        let host = Arc::new(Recorder::default());
        self.runner.run(spec, host.clone(), CancellationToken::new()).await.map(|()| host)
    }

    pub async fn run(&self, pipeline: Value) -> Arc<Recorder> {
        self.run_spec(self.spec(pipeline)).await.unwrap()
    }

    /// Runs a pipeline that must fail with a message that has all of these parts.
    pub async fn refuse(&self, pipeline: Value, parts: &[&str]) -> Error {
        let error = self.run_spec(self.spec(pipeline)).await.expect_err(&parts.join(", "));
        parts.iter().for_each(|part| assert!(error.to_string().contains(part), "no {part:?} in: {error}"));
        error
    }

    pub fn start(&self, pipeline: Value) -> Running {
        self.start_job(self.spec(pipeline), Arc::default())
    }

    /// The job takes up what its host has saved, as the next attempt at an element does.
    pub fn start_job(&self, spec: RunSpec, host: Arc<Recorder>) -> Running {
        let saved = host.saved();
        let spec = RunSpec { resume: saved.position, cursor: saved.cursor.or(spec.cursor), ..spec };
        let stop = CancellationToken::new();
        let (runner, task_host, task_stop) = (self.runner.clone(), host.clone(), stop.clone());
        Running { host, stop, task: tokio::spawn(async move { runner.run(spec, task_host, task_stop).await }) }
    }

    pub async fn preview(&self, pipeline: Value, rows: usize) -> Result<Preview, Error> {
        let (host, stop) = (Arc::new(Recorder::default()), CancellationToken::new());
        self.runner
            .preview(self.spec(pipeline), None, rows, host, stop)
            .await
            .map_err(|failure| Error::new(failure.message))
    }

    pub async fn connect(&self) -> PgConnection {
        PgConnection::connect(self.config.sources["pg"].url().unwrap()).await.unwrap()
    }

    /// Each row as its values with `|` between them.
    pub async fn postgres(&self, sql: &str) -> Vec<String> {
        let rows = self.connect().await.fetch_all(AssertSqlSafe(sql)).await.unwrap();
        let text =
            |row: &sqlx::postgres::PgRow, index| row.get_unchecked::<Option<String>, _>(index).unwrap_or("NULL".into());
        rows.iter().map(|row| (0..row.len()).map(|index| text(row, index)).collect::<Vec<_>>().join("|")).collect()
    }

    pub fn sqlite(&self, file: &str, sql: &str) -> Vec<String> {
        std::fs::create_dir_all(self.path("data")).unwrap();
        let connection = rusqlite::Connection::open(self.path(file)).unwrap();
        if !sql.starts_with("select") {
            connection.execute_batch(sql).unwrap();
            return Vec::new();
        }
        let text = |value: ValueRef<'_>| match value {
            ValueRef::Null => "NULL".to_owned(),
            ValueRef::Integer(integer) => integer.to_string(),
            ValueRef::Real(float) => float.to_string(),
            ValueRef::Text(bytes) | ValueRef::Blob(bytes) => String::from_utf8_lossy(bytes).into_owned(),
        };
        let mut statement = connection.prepare(sql).unwrap();
        let width = statement.column_count();
        let rows = statement.query_map([], |row| {
            Ok((0..width).map(|index| text(row.get_ref_unwrap(index))).collect::<Vec<_>>().join("|"))
        });
        rows.unwrap().map(Result::unwrap).collect()
    }

    /// Asks whichever database is the warehouse.
    pub async fn sql(&self, sql: &str) -> Vec<String> {
        match self.config.settings.warehouse {
            Some(_) => self.postgres(sql).await,
            None => self.sqlite("data/warehouse.db", sql),
        }
    }
}

pub struct Running {
    pub host: Arc<Recorder>,
    pub stop: CancellationToken,
    pub task: JoinHandle<Result<(), Error>>,
}

impl Running {
    pub async fn end(self) -> (Arc<Recorder>, Result<(), Error>) {
        let ended = tokio::time::timeout(Duration::from_secs(120), self.task).await;
        (self.host, ended.expect("the run never ended").unwrap())
    }

    pub async fn succeed(self) -> Arc<Recorder> {
        let (host, outcome) = self.end().await;
        outcome.map(|()| host).unwrap()
    }

    pub async fn fail(self) -> (Arc<Recorder>, Error) {
        let (host, outcome) = self.end().await;
        (host, outcome.unwrap_err())
    }

    /// Waits until a streaming job has written and kept so many rows, and has saved that.
    pub async fn until_rows(&self, written: u64, failed: u64) {
        let rows = || {
            let position: Value = serde_json::from_str(&self.host.saved().position?).ok()?;
            let count = |key| position["base"][key].as_u64();
            Some((count("rows")? - count("failed")? - count("filtered")?, count("failed")?))
        };
        until(async || self.task.is_finished() || rows().is_some_and(|rows| rows.0 + rows.1 >= written + failed)).await;
        assert_eq!(rows(), Some((written, failed)), "{:?} {:?}", self.host.failed(), self.host.warnings);
    }

    pub async fn stop(self) -> Arc<Recorder> {
        self.stop.cancel();
        let error = self.task.await.unwrap().unwrap_err();
        assert!(error.is_stopped(), "{error}");
        self.host
    }
}

/// Adds keys to an object.
pub fn with(mut object: Value, more: Value) -> Value {
    object.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    object
}

/// Too many rows to stay in memory.
pub fn many_rows(count: usize) -> String {
    (1..=count).fold("id,name\n".to_owned(), |csv, id| csv + &format!("{id},the name of row number {id}\n"))
}

pub async fn until(mut condition: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), wait).await.expect("the condition never held");
}
