//! Which of the servers that share a PostgreSQL is the active one.
//!
//! The lease is a row that its holder renews, timed by the database's clock. Each new holder raises the row's epoch.
//! Every connection of a holder takes a shared advisory lock on its epoch, and is used only if that epoch is still the
//! current one. A new holder first ends all connections that have the lock of an earlier epoch. So once it reads the
//! store, no earlier server has a transaction there or can begin one.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use sqlx::{AnyConnection, AssertSqlSafe, Connection, Executor};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

/// A standby takes over when the lease has not been renewed for this long.
const LASTS_SECONDS: u64 = 8;
/// The holder stops this long after sending its last successful renewal, and so before a standby can take over.
const TRUSTED_FOR: Duration = Duration::from_secs(LASTS_SECONDS - 1);
const RENEWAL: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(3);
/// The first key of the advisory locks: "hedl" in ASCII. The second is the epoch, or 0 to create the table.
const LOCKS: i32 = 0x6865_646c;

/// SQL for the advisory locks that connections to this database hold on an epoch. The epoch is their `objid`.
fn holders() -> String {
    format!(
        "pg_locks where locktype = 'advisory' and classid = {LOCKS} and objsubid = 2 and objid <> 0
         and database = (select oid from pg_database where datname = current_database())"
    )
}

pub(super) async fn connect(url: &str) -> Result<AnyConnection> {
    ensure!(url.starts_with("postgres://") || url.starts_with("postgresql://"), "it must start with postgres://");
    sqlx::any::install_default_drivers();
    Ok(AnyConnection::connect(url).await?)
}

/// A server that wants the lease.
pub struct Candidate {
    pub database: String,
    /// Names the server by its machine and its data folder, which only one process can lock.
    pub holder: String,
    /// Where clients reach it.
    pub url: String,
    pub connection: Option<AnyConnection>,
}

pub enum Standing {
    Active(Lease),
    /// With the URL of the server that has the lease.
    Standby(String),
    /// An earlier process of this same server still has the lease.
    AwaitsItself,
}

impl Candidate {
    pub async fn try_once(&mut self) -> Result<Standing> {
        timeout(3 * PATIENCE, self.ask()).await.map_err(|_| anyhow!("the database does not answer"))?
    }

    async fn ask(&mut self) -> Result<Standing> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => with_table(connect(&self.database).await?).await?,
        };
        // A server that finds its own name on the lease, with no connection left, replaces a dead process at once.
        let take = AssertSqlSafe(format!(
            "update lease set epoch = epoch + 1, holder = $1, url = $2, renewed_at = clock_timestamp()
             where renewed_at < clock_timestamp() - interval '{LASTS_SECONDS} s' or holder = $1 and not exists (select from {})
             returning epoch",
            holders()
        ));
        let asked = Instant::now();
        let taken = sqlx::query_scalar(take).bind(&self.holder).bind(&self.url).fetch_all(&mut connection).await?;
        let Some(&epoch) = taken.first() else {
            let (holder, url): (String, _) =
                sqlx::query_as("select holder, url from lease").fetch_one(&mut connection).await?;
            self.connection = Some(connection);
            return Ok(if holder == self.holder { Standing::AwaitsItself } else { Standing::Standby(url) });
        };
        let fence = format!("select pg_terminate_backend(pid) from {} and objid < {epoch}", holders());
        let ending = "cannot end the last server's connections; all servers must connect as the same user";
        while !connection.fetch_all(AssertSqlSafe(fence.clone())).await.context(ending)?.is_empty() {
            sleep(Duration::from_millis(10)).await;
        }
        let lease =
            Lease { database: self.database.as_str().into(), epoch, until: watch::Sender::new(asked + TRUSTED_FOR) };
        tokio::spawn(lease.clone().keep());
        Ok(Standing::Active(lease))
    }
}

async fn with_table(mut connection: AnyConnection) -> Result<AnyConnection> {
    let create = format!(
        "set local client_min_messages = warning; select pg_advisory_xact_lock({LOCKS}, 0);
         create table if not exists lease (
             epoch bigint not null, holder text not null, url text not null, renewed_at timestamptz not null);
         insert into lease select 0, '', '', '-infinity' where not exists (select from lease)"
    );
    sqlx::raw_sql(AssertSqlSafe(create)).execute(&mut connection).await?;
    Ok(connection)
}

#[derive(Clone)]
pub struct Lease {
    pub(super) database: Arc<str>,
    epoch: i64,
    until: watch::Sender<Instant>,
}

impl Lease {
    /// Locks the epoch on a new connection, and fails if it is not current. Every connection must pass this before use.
    pub(super) async fn admit(&self, connection: &mut AnyConnection) -> sqlx::Result<()> {
        connection.execute(AssertSqlSafe(format!("select pg_advisory_lock_shared({LOCKS}, {})", self.epoch))).await?;
        let current: i64 = sqlx::query_scalar("select epoch from lease").fetch_one(connection).await?;
        if current != self.epoch {
            self.until.send_replace(Instant::now());
            return Err(sqlx::Error::Protocol("another server has taken over".to_owned()));
        }
        Ok(())
    }

    async fn keep(self) {
        let mut connection = None;
        while self.is_held() {
            let asked = Instant::now();
            let renewal = timeout(PATIENCE, self.set_renewed_at("clock_timestamp()", connection.take())).await;
            if let Ok(Ok(open)) = renewal
                && self.is_held()
            {
                self.until.send_replace(asked + TRUSTED_FOR);
                connection = Some(open);
            }
            sleep(if connection.is_some() { RENEWAL } else { RENEWAL / 10 }).await;
        }
    }

    async fn set_renewed_at(&self, time: &str, open: Option<AnyConnection>) -> Result<AnyConnection> {
        let mut connection = match open {
            Some(connection) => connection,
            None => {
                let mut connection = connect(&self.database).await?;
                self.admit(&mut connection).await.map(|()| connection)?
            }
        };
        let update =
            format!("update lease set renewed_at = {time} where epoch = {} and isfinite(renewed_at)", self.epoch);
        ensure!(connection.execute(AssertSqlSafe(update)).await?.rows_affected() == 1, "the lease is another's");
        Ok(connection)
    }

    pub fn is_held(&self) -> bool {
        Instant::now() < *self.until.borrow()
    }

    /// Resolves as soon as another server might be active.
    pub async fn lost(&self) {
        let mut until = self.until.subscribe();
        while self.is_held() {
            let deadline = *until.borrow_and_update();
            _ = tokio::time::timeout_at(deadline, until.changed()).await;
        }
    }

    /// Lets a standby take over at once. All work must have ended.
    pub async fn release(&self) {
        _ = timeout(PATIENCE, self.set_renewed_at("'-infinity'", None)).await;
    }
}
