//! What Heddle remembers, in SQLite or PostgreSQL. Each statement here runs unchanged on both.

mod audit;
mod backfills;
mod checkpoints;
mod deliveries;
mod edge;
mod events;
mod identities;
mod lease;
mod notices;
mod objects;
mod parts;
mod people;
mod pipeline_runs;
mod retention;
mod rows;
mod runs;
mod sources;
mod sql;
pub mod topology;
mod troubles;
mod tuning;
mod undelivered;

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use heddle_engine::Changes;
use sqlx::any::AnyPoolOptions;
use sqlx::{AnyConnection, AnyPool, Connection};

pub use audit::AuditFilter;
pub use deliveries::{Delivery, Takeover};
pub use events::{Entry, Failure, Finished, Hold, Queued, Replayable, Totals};
pub use lease::{Candidate, Lease, Standing};
pub use objects::ObjectRows;
pub use parts::{PARTS, check_age};
pub use people::Account;
pub use rows::{CursorKey, SavedCursor};
pub use runs::{LogPlaces, RunFilter};
pub use sql::next_id;
pub use troubles::{ALERTS, RESULTS, TROUBLES, TroubleChanges, alert_key};
pub use undelivered::Undelivered;

use self::parts::{MAIN, Part};
use self::sql::{Cell, containing, insert, parse_all, set_meta};
use crate::vault::random_token;

const READERS: u32 = 4;
const TESTED_AFTER: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub struct Store {
    /// One connection, so that SQLite never finds its file locked.
    writer: AnyPool,
    readers: AnyPool,
    checkpoints: checkpoints::Waiting,
    /// Random, and made when the store was.
    pub id: Arc<str>,
    /// With PostgreSQL.
    pub lease: Option<Lease>,
}

/// All that one step of the engine has to store.
pub struct Batch<'a> {
    pub objects: &'a [ObjectRows],
    pub changes: &'a Changes,
    /// Where each run's new log lines begin.
    pub log_places: &'a LogPlaces,
    pub standalone: bool,
    /// As it is after the batch.
    pub config: &'a heddle_model::Config,
}

impl Store {
    /// Opens the PostgreSQL that is leased, or else the SQLite file in the data folder, and brings it up to date.
    /// [`check_age`] comes first.
    pub async fn open(data_dir: &Path, lease: Option<&Lease>) -> Result<Self> {
        let mut store = Self::part(&MAIN, data_dir, lease).await?;
        MAIN.migrate(&store.writer, str::to_owned).await?;
        sqlx::query("insert into meta (name, value) values ('id', $1) on conflict do nothing")
            .bind(&random_token()[..16])
            .execute(&store.writer)
            .await?;
        store.id = store.meta("id").await?.unwrap_or_default().into();
        Ok(store)
    }

    /// Stands for this store, and for no copy of it in another place.
    pub fn home(&self, data_dir: &Path) -> u64 {
        let place = match self.lease.as_ref().and_then(|lease| url::Url::parse(&lease.database).ok()) {
            Some(url) => format!("{:?}", (url.host_str(), url.port(), url.path())),
            // Not its path, which is the same in every container.
            None => format!("{:?}", data_dir.metadata().ok().map(|folder| (folder.ino(), folder.created().ok()))),
        };
        xxhash_rust::xxh3::xxh3_64(format!("{} {place}", self.id).as_bytes())
    }

    pub fn exists_in(data_dir: &Path) -> bool {
        MAIN.file(data_dir).exists()
    }

    /// Opens a data folder's store for reading, beside whatever holds it. `None` if there is none.
    pub async fn peek(data_dir: &Path) -> Result<Option<Self>> {
        Ok(if Self::exists_in(data_dir) { Some(Self::sqlite(&MAIN.file(data_dir), "ro").await?) } else { None })
    }

    /// Opens a PostgreSQL store for reading, without its lease.
    pub async fn onlooker(url: &str) -> Result<Self> {
        lease::connect(url).await.context("cannot use the database that --database names")?.close().await?;
        Self::with_pools(url, None)
    }

    async fn part(part: &Part, data_dir: &Path, lease: Option<&Lease>) -> Result<Self> {
        match lease {
            Some(lease) => Self::with_pools(&lease.database, Some(lease)),
            None => Self::sqlite(&part.file(data_dir), "rwc").await,
        }
    }

    async fn sqlite(file: &Path, mode: &str) -> Result<Self> {
        let path = std::path::absolute(file)?;
        let encoded = percent_encoding::utf8_percent_encode(
            path.to_str().context("the data folder's path is not UTF-8")?,
            percent_encoding::NON_ALPHANUMERIC,
        );
        let url = format!("sqlite:{encoded}?mode={mode}");
        if mode != "ro" {
            crate::data_dir::prepare_database(&path).with_context(|| format!("cannot open {}", path.display()))?;
        }
        sqlx::any::install_default_drivers();
        // A pool would retry until its timeout, and then report that rather than the cause.
        AnyConnection::connect(&url).await.with_context(|| format!("cannot open {}", path.display()))?.close().await?;
        let store = Self::with_pools(&url, None)?;
        if mode != "ro" {
            // `synchronous` is FULL by default, so a commit is on the disk when it returns.
            sqlx::raw_sql("pragma journal_mode = wal").execute(&store.writer).await?;
        }
        Ok(store)
    }

    fn with_pools(url: &str, lease: Option<&Lease>) -> Result<Self> {
        let pool = |size| {
            let (options, lease) = (AnyPoolOptions::new().max_connections(size), lease.cloned());
            options.acquire_timeout(Duration::from_secs(10)).after_connect(move |connection, _| {
                let lease = lease.clone();
                Box::pin(async move { if let Some(lease) = lease { lease.admit(connection).await } else { Ok(()) } })
            })
        };
        // A connection that is in steady use is not tested, which would cost each commit a round trip.
        let writer = pool(1).test_before_acquire(false).before_acquire(|connection, about| {
            Box::pin(async move { Ok(about.idle_for < TESTED_AFTER || connection.ping().await.is_ok()) })
        });
        let (writer, readers) = (writer.connect_lazy(url)?, pool(READERS).connect_lazy(url)?);
        Ok(Self { writer, readers, checkpoints: Arc::default(), id: "".into(), lease: lease.cloned() })
    }

    /// Stores a batch in one transaction. Storing it twice does no harm, so a commit in doubt can be repeated.
    pub async fn commit(&self, batch: &Batch<'_>) -> Result<()> {
        let changes = batch.changes;
        let states = batch.objects.len() + changes.firings.len() + changes.job_states.len() + changes.tunings.len();
        if states + changes.budgets.len() + changes.backfills.len() == 0
            && !changes.runs.iter().any(|run| run.must_store)
        {
            return Ok(());
        }
        let mut transaction = self.writer.begin().await?;
        for rows in batch.objects {
            objects::write(&mut transaction, rows).await?;
        }
        runs::write(&mut transaction, batch).await?;
        backfills::write(&mut transaction, batch).await?;
        edge::write(&mut transaction, &changes.job_states).await?;
        tuning::write(&mut transaction, &changes.tunings).await?;
        sources::write(&mut transaction, &changes.budgets).await?;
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
