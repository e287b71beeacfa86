//! A server's turns as a standby and as the active one, where several share a PostgreSQL.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::note;
use crate::api::standby;
use crate::listen::Socket;
use crate::store::{Candidate, Lease, Standing, Store, check_age};
use crate::vault::Vault;

const ASK_EVERY: Duration = Duration::from_millis(250);
/// Set for a server that has lost the lease, and so waits for a database that is away.
const RETURNING: &str = "HEDDLE_RETURNING";
/// What was asked for at the first start is not done again.
const FLAGS_FOR_ONE_START: [&str; 2] = ["--reset-admin", "--forget-secrets"];

pub fn host_name() -> String {
    sysinfo::System::host_name().unwrap_or_else(|| "localhost".to_owned())
}

pub struct Turn<'a> {
    pub database: &'a str,
    pub data_dir: &'a Path,
    /// Where other machines reach this server.
    pub url: String,
    pub base_path: &'a str,
    pub socket: &'a Socket,
    /// Set unless the stored secrets are to be dropped.
    pub vault: Option<&'a Vault>,
}

impl Turn<'_> {
    /// Answers as a standby until this server has the lease.
    pub async fn wait(self) -> Result<Lease> {
        let holder = format!("{} {}", host_name(), self.data_dir.display());
        let mut candidate =
            Candidate { database: self.database.to_owned(), holder, url: self.url.clone(), connection: None };
        self.check_fitness().await?;
        let (active, closing) = (watch::Sender::new(String::new()), CancellationToken::new());
        let (_close_at_the_end, mut is_serving, mut last_error) = (closing.clone().drop_guard(), false, None);
        loop {
            match candidate.try_once().await {
                // The last server may have been a newer one.
                Ok(Standing::Active(lease)) => {
                    return check_age(self.data_dir, Some(self.database)).await.map(|_| lease);
                }
                // This server's own earlier process is no server to send anyone to.
                Ok(Standing::Standby(url)) if url == self.url => {}
                Ok(Standing::Standby(url)) => {
                    if active.send_replace(url.clone()) != url {
                        note(format!("Standing by on {}; the active server is {url}", self.url));
                    }
                    if !std::mem::replace(&mut is_serving, true) {
                        self.socket
                            .serve(standby::router(self.base_path.to_owned(), active.subscribe()), closing.clone())?;
                    }
                }
                Err(error) if !is_serving && std::env::var_os(RETURNING).is_none() => return Err(error),
                Err(error) => {
                    if last_error.replace(error.to_string()) != last_error {
                        tracing::warn!("Cannot ask for the lease, and trying again: {error:#}");
                    }
                }
            }
            tokio::time::sleep(ASK_EVERY).await;
        }
    }

    /// A standby that could not take over is refused now, and not when it is needed.
    async fn check_fitness(&self) -> Result<()> {
        if std::env::var_os(RETURNING).is_some() {
            while Store::onlooker(self.database).await.is_err() {
                tokio::time::sleep(ASK_EVERY).await;
            }
        }
        if check_age(self.data_dir, Some(self.database)).await?
            && let Some(vault) = self.vault
        {
            let store = Store::onlooker(self.database).await?;
            store.catalog(vault).await.context("servers that share a database need the same key")?;
            store.close().await;
        }
        Ok(())
    }
}

/// Once the lease is lost, this process starts anew as a standby. To its work that is the same as a crash.
pub async fn step_down_when_lost(lease: Lease) {
    lease.lost().await;
    tracing::error!("This server has lost the lease, so it drops its work and stands by");
    let mut words = std::env::args_os().filter(|word| FLAGS_FOR_ONE_START.iter().all(|flag| word != flag));
    let error = std::process::Command::new(words.next().unwrap_or_default()).args(words).env(RETURNING, "1").exec();
    tracing::error!("Cannot start anew: {error}");
    std::process::exit(1);
}
