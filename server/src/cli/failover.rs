//! Failover among servers that share a PostgreSQL: standing by, taking over and stepping down.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use heddle_model::Config;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::note;
use crate::api::standby;
use crate::listen::Socket;
use crate::store::{Candidate, Lease, Standing, Store, check_age};
use crate::vault::Vault;

const ASK_EVERY: Duration = Duration::from_millis(250);
/// An environment variable, set when a server restarts after losing the lease. It then waits for an unreachable
/// database.
const RETURNING: &str = "HEDDLE_RETURNING";
/// Flags that are dropped when the server restarts itself, so that they take effect only once.
const FLAGS_FOR_ONE_START: [&str; 2] = ["--reset-admin", "--forget-secrets"];
const SAME_KEY: &str = "servers that share a database need the same key; set HEDDLE_KEY for all";

pub fn host_name() -> String {
    sysinfo::System::host_name().unwrap_or_else(|_| "localhost".to_owned())
}

pub struct Election<'a> {
    pub database: &'a str,
    pub data_dir: &'a Path,
    /// Where other machines reach this server.
    pub url: String,
    pub base_path: &'a str,
    pub socket: &'a Socket,
    /// Set unless the stored secrets are to be dropped.
    pub vault: Option<&'a Vault>,
}

/// How a server came to be the active one.
#[derive(Default)]
pub enum Arrival {
    #[default]
    AtItsStart,
    /// It took over as a standby. Holds the last applied file as of this server's start, if there was a store.
    FromStandby(Option<Arc<Config>>),
    AfterLosingTheLease,
}

impl Election<'_> {
    /// Answers as a standby until this server has the lease.
    pub async fn wait(self) -> Result<(Lease, Arrival)> {
        let holder = format!("{} {}", host_name(), self.data_dir.display());
        let mut candidate =
            Candidate { database: self.database.to_owned(), holder, url: self.url.clone(), connection: None };
        let is_returning = std::env::var_os(RETURNING).is_some();
        while is_returning && Store::onlooker(self.database).await.is_err() {
            tokio::time::sleep(ASK_EVERY).await;
        }
        let applied = self.check_fitness().await?;
        let (active, closing) = (watch::Sender::new(String::new()), CancellationToken::new());
        let (_close_at_the_end, mut last_error) = (closing.clone().drop_guard(), None);
        let (mut has_stood_by, mut has_same_key) = (false, false);
        let lease = loop {
            match candidate.try_once().await {
                Ok(Standing::Active(lease)) => break lease,
                Ok(Standing::AwaitsItself) => {}
                Ok(Standing::Standby(url)) => {
                    let flag = FLAGS_FOR_ONE_START.iter().find(|flag| std::env::args_os().any(|word| word == **flag));
                    if let Some(flag) = flag {
                        bail!("{flag} cannot take effect while {url} is active; stop that first");
                    }
                    has_same_key = has_same_key || self.has_same_key().await?;
                    if active.send_replace(url.clone()) != url {
                        note(format!("Standing by on {}; the active server is {url}", self.url));
                    }
                    if !std::mem::replace(&mut has_stood_by, true) {
                        self.socket
                            .serve(standby::router(self.base_path.to_owned(), active.subscribe()), closing.clone())?;
                    }
                }
                Err(error) if !has_stood_by && !is_returning => return Err(error),
                Err(error) => {
                    if last_error.replace(error.to_string()) != last_error {
                        tracing::warn!("Cannot ask for the lease, and trying again: {error:#}");
                    }
                }
            }
            tokio::time::sleep(ASK_EVERY).await;
        };
        // The previous active server may have been a newer version, and have migrated the store.
        check_age(self.data_dir, Some(self.database)).await?;
        let arrival = match (is_returning, has_stood_by) {
            (true, _) => Arrival::AfterLosingTheLease,
            (false, true) => Arrival::FromStandby(applied),
            (false, false) => Arrival::AtItsStart,
        };
        Ok((lease, arrival))
    }

    /// Fails now, rather than at a failover, if this server could not read the store. Returns the last applied file.
    async fn check_fitness(&self) -> Result<Option<Arc<Config>>> {
        let is_current = check_age(self.data_dir, Some(self.database)).await?;
        let Some(vault) = self.vault.filter(|_| is_current) else { return Ok(None) };
        let store = Store::onlooker(self.database).await?;
        let catalog = store.catalog(vault).await.context(SAME_KEY)?;
        store.close().await;
        Ok(Some(catalog.applied))
    }

    /// Fails if this server's key differs from the active server's, even with no secret stored. False while unknown.
    async fn has_same_key(&self) -> Result<bool> {
        let (Ok(store), Some(vault)) = (Store::onlooker(self.database).await, self.vault) else { return Ok(false) };
        let fits = store.is_key_in_use(vault).await.ok().flatten();
        store.close().await;
        ensure!(fits != Some(false), SAME_KEY);
        Ok(fits.is_some())
    }
}

/// Once the lease is lost, restarts this process as a standby. For running work, that is the same as a crash.
pub async fn step_down_when_lost(lease: Lease, leaving: CancellationToken) {
    lease.lost().await;
    if leaving.is_cancelled() {
        tracing::error!("This server has lost the lease while it shuts down, so it drops its work");
        std::process::exit(1);
    }
    tracing::error!("This server has lost the lease, so it drops its work and stands by");
    let mut words = std::env::args_os().filter(|word| FLAGS_FOR_ONE_START.iter().all(|flag| word != flag));
    let error = std::process::Command::new(words.next().unwrap_or_default()).args(words).env(RETURNING, "1").exec();
    tracing::error!("Cannot start anew: {error}");
    std::process::exit(1);
}
