//! What Heddle remembers, in SQLite or PostgreSQL. Each statement here runs unchanged on both.

mod edge;
mod events;
mod objects;
mod people;
mod rows;
mod runs;
pub mod topology;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use heddle_engine::Changes;
use serde::de::DeserializeOwned;
use sqlx::any::{AnyArguments, AnyPoolOptions};
use sqlx::migrate::{Migration, MigrationType, Migrator};
use sqlx::{AnyConnection, AnyPool, Arguments, AssertSqlSafe, SqlStr};

pub use events::{Entry, Queued, Totals};
pub use objects::ObjectRows;
pub use rows::{CursorKey, SavedCursor};
pub use runs::{LogPlaces, RunFilter};

use crate::vault::random_token;

const FILE: &str = "heddle.db";
const MIGRATIONS: &[(&str, &str)] = &[("initial", include_str!("../../migrations/0001_initial.sql"))];
/// The PostgreSQL advisory lock that the one active server holds: "heddle" in ASCII.
const SERVER_LOCK: i64 = 0x6865_6464_6c65;
const READERS: u32 = 4;
const ROWS_PER_INSERT: usize = 200;

#[derive(Clone)]
pub struct Store {
    /// One connection, so that SQLite never finds its file locked.
    writer: AnyPool,
    readers: AnyPool,
    /// Random, and made when the store was.
    pub id: Arc<str>,
    _server_lock: Option<Arc<tokio::sync::Mutex<AnyConnection>>>,
}

/// All that one turn of the engine has to store.
pub struct Batch<'a> {
    pub objects: &'a [ObjectRows],
    pub changes: &'a Changes,
    /// Where each run's new log lines begin.
    pub log_places: &'a LogPlaces,
    pub standalone: bool,
    pub keep_runs: u32,
}

impl Store {
    /// Opens PostgreSQL at `database`, or else the SQLite file in the data folder, and brings it up to date.
    pub async fn open(data_dir: &Path, database: Option<&str>) -> Result<Self> {
        let mut store = match database {
            Some(url) => Self::postgres(url).await.context("cannot use the database that --database names")?,
            None => Self::sqlite(&data_dir.join(FILE), "rwc").await?,
        };
        let migration = |(index, (name, sql)): (usize, &(&'static str, &'static str))| {
            Migration::new(index as i64 + 1, (*name).into(), MigrationType::Simple, SqlStr::from_static(sql), false)
        };
        let migrator = Migrator::with_migrations(MIGRATIONS.iter().enumerate().map(migration).collect());
        migrator.run(&store.writer).await.context("cannot bring the store up to date; is it from a newer Heddle?")?;
        sqlx::query("insert into meta (name, value) values ('id', $1) on conflict do nothing")
            .bind(&random_token()[..16])
            .execute(&store.writer)
            .await?;
        store.id = store.meta("id").await?.unwrap_or_default().into();
        Ok(store)
    }

    pub fn exists_in(data_dir: &Path) -> bool {
        data_dir.join(FILE).exists()
    }

    /// Opens a data folder's store for reading, beside whatever holds it. `None` if there is none.
    pub async fn peek(data_dir: &Path) -> Result<Option<Self>> {
        Ok(if Self::exists_in(data_dir) { Some(Self::sqlite(&data_dir.join(FILE), "ro").await?) } else { None })
    }

    async fn sqlite(file: &Path, mode: &str) -> Result<Self> {
        let path = std::path::absolute(file)?;
        let encoded = percent_encoding::utf8_percent_encode(
            path.to_str().context("the data folder's path is not UTF-8")?,
            percent_encoding::NON_ALPHANUMERIC,
        );
        let url = format!("sqlite:{encoded}?mode={mode}");
        let store = Self::connect(&url).await.with_context(|| format!("cannot open {}", path.display()))?;
        if mode != "ro" {
            // `synchronous` is FULL by default, so a commit is on the disk when it returns.
            sqlx::raw_sql("pragma journal_mode = wal").execute(&store.writer).await?;
        }
        Ok(store)
    }

    async fn postgres(url: &str) -> Result<Self> {
        ensure!(url.starts_with("postgres://") || url.starts_with("postgresql://"), "it must start with postgres://");
        let mut store = Self::connect(url).await?;
        let mut connection = store.readers.acquire().await?.detach();
        // Waits a moment, since the lock of a server that was killed goes only when PostgreSQL notices.
        let lock = format!("set lock_timeout = '3s'; select pg_advisory_lock({SERVER_LOCK})");
        (sqlx::raw_sql(AssertSqlSafe(lock)).execute(&mut connection).await)
            .context("another Heddle server is using it, and two would together exceed the limits")?;
        store._server_lock = Some(Arc::new(connection.into()));
        Ok(store)
    }

    async fn connect(url: &str) -> Result<Self> {
        sqlx::any::install_default_drivers();
        // A pool would retry until its timeout, and then report that rather than the cause.
        sqlx::Connection::close(<AnyConnection as sqlx::Connection>::connect(url).await?).await?;
        let pool = |size| AnyPoolOptions::new().max_connections(size).acquire_timeout(Duration::from_secs(10));
        Ok(Self {
            // A commit that meets a dead connection is tried again.
            writer: pool(1).test_before_acquire(false).connect_lazy(url)?,
            readers: pool(READERS).connect_lazy(url)?,
            id: "".into(),
            _server_lock: None,
        })
    }

    /// Stores a batch in one transaction. Storing it twice does no harm, so a commit in doubt can be repeated.
    pub async fn commit(&self, batch: &Batch<'_>) -> Result<()> {
        let changes = batch.changes;
        let states = batch.objects.len() + changes.firings.len() + changes.job_states.len();
        if states == 0 && !changes.runs.iter().any(|run| run.must_store) {
            return Ok(());
        }
        let mut transaction = self.writer.begin().await?;
        for rows in batch.objects {
            objects::write(&mut transaction, rows).await?;
        }
        runs::write(&mut transaction, batch).await?;
        edge::write(&mut transaction, &changes.job_states).await?;
        Ok(transaction.commit().await?)
    }

    pub async fn meta(&self, name: &str) -> Result<Option<String>> {
        Ok(sqlx::query_scalar("select value from meta where name = $1")
            .bind(name)
            .fetch_optional(&self.readers)
            .await?)
    }

    pub async fn close(&self) {
        self.readers.close().await;
        self.writer.close().await;
    }
}

/// A value for [`insert`].
#[derive(Clone)]
enum Cell {
    Number(Option<i64>),
    Text(Option<String>),
}

impl From<i64> for Cell {
    fn from(number: i64) -> Self {
        Self::Number(Some(number))
    }
}

impl From<String> for Cell {
    fn from(text: String) -> Self {
        Self::Text(Some(text))
    }
}

impl From<&str> for Cell {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

/// Inserts rows, many to a statement. A row with the same first `key_columns` is overwritten.
async fn insert<const N: usize>(
    connection: &mut AnyConnection,
    table: &'static str,
    columns: [&'static str; N],
    key_columns: usize,
    rows: Vec<[Cell; N]>,
) -> Result<()> {
    let (key, rest) = columns.split_at(key_columns);
    let updates: Vec<String> = rest.iter().map(|column| format!("{column} = excluded.{column}")).collect();
    let mut rows = rows.into_iter().peekable();
    while rows.peek().is_some() {
        let (mut arguments, mut tuples) = (AnyArguments::default(), Vec::new());
        for row in rows.by_ref().take(ROWS_PER_INSERT) {
            let places: Vec<String> = (1..=N).map(|place| format!("${}", tuples.len() * N + place)).collect();
            tuples.push(format!("({})", places.join(", ")));
            for cell in row {
                match cell {
                    Cell::Number(number) => arguments.add(number),
                    Cell::Text(text) => arguments.add(text),
                }
                .map_err(anyhow::Error::from_boxed)?;
            }
        }
        let sql = format!(
            "insert into {table} ({}) values {} on conflict ({}) do update set {}",
            columns.join(", "),
            tuples.join(", "),
            key.join(", "),
            updates.join(", ")
        );
        sqlx::query_with(AssertSqlSafe(sql), arguments).execute(&mut *connection).await?;
    }
    Ok(())
}

fn parse_all<T: DeserializeOwned>(bodies: Vec<String>) -> Result<Vec<T>> {
    bodies.iter().map(|body| Ok(serde_json::from_str(body)?)).collect()
}
