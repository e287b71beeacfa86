//! Keeps OAuth tokens in the store, for this process and for its collectors.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use heddle_runner::{Cause, Error, Keyring, TOKEN_LEASE};

use crate::lock;
use crate::store::Store;
use crate::vault::Vault;

const POLL: Duration = Duration::from_millis(20);

pub struct StoredTokens {
    store: Store,
    /// Its key is read when it is needed, so that `heddle run` makes none otherwise.
    data_dir: PathBuf,
    /// Since when each is held.
    held: Mutex<HashMap<String, Instant>>,
}

impl StoredTokens {
    pub fn new(store: &Store, data_dir: &Path) -> Self {
        Self { store: store.clone(), data_dir: data_dir.to_owned(), held: Mutex::default() }
    }

    fn try_hold(&self, key: &str) -> bool {
        let mut held = lock(&self.held);
        held.retain(|_, since| since.elapsed() < TOKEN_LEASE);
        !held.contains_key(key) && held.insert(key.to_owned(), Instant::now()).is_none()
    }
}

fn failed(error: anyhow::Error) -> Error {
    let cause = if error.is::<sqlx::Error>() { Cause::Network } else { Cause::Other };
    Error::of(cause, format!("cannot keep the login's tokens: {error:#}"))
}

#[async_trait]
impl Keyring for StoredTokens {
    async fn take(&self, key: &str) -> Result<Option<String>, Error> {
        while !self.try_hold(key) {
            tokio::time::sleep(POLL).await;
        }
        let read = async {
            let vault = Vault::open(&self.data_dir)?;
            self.store.sealed_token(key).await?.map(|sealed| vault.unseal(key, &sealed)).transpose()
        };
        read.await.map_err(failed).inspect_err(|_| _ = lock(&self.held).remove(key))
    }

    async fn give_back(&self, key: &str, new: Option<&str>) -> Result<(), Error> {
        if let Some(new) = new {
            let save = async { self.store.save_sealed_token(key, Vault::open(&self.data_dir)?.seal(key, new)?).await };
            // It stays held after a failure, since the stored token is spent.
            save.await.map_err(failed)?;
        }
        lock(&self.held).remove(key);
        Ok(())
    }
}
