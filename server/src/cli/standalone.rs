//! What `heddle run` and `heddle backfill` share: the engine and the store of a data folder, with no server.

use std::path::Path;
use std::sync::Arc;

use anyhow::anyhow;
use heddle_engine::Target;
use heddle_model::Config;
use heddle_runner::{Environment, Runner};

use super::signals::Signals;
use super::{Failure, Result, note, report};
use crate::catalog::Catalog;
use crate::config_file::ConfigFile;
use crate::data_dir::DataDir;
use crate::keyring::StoredTokens;
use crate::runtime::{Role, Runtime};
use crate::store::{Store, check_age};
use crate::topology::Topology;

pub struct Standalone {
    /// It is locked for as long as this is held.
    _data_dir: DataDir,
    pub runner: Runner,
    pub store: Store,
    /// With the IDs that the store has for its objects.
    pub config: Arc<Config>,
    /// Open only if the work needs it.
    pub topology: Option<Topology>,
}

impl Standalone {
    /// `command` is what another process that wants the folder is told.
    pub async fn open(command: &str, data: &Path, target: &Target, config: Config, file: &ConfigFile) -> Result<Self> {
        if let Some((name, _)) = target.pipelines(&config).find(|(_, pipeline)| !pipeline.labels.is_empty()) {
            return Err(Failure::Usage(anyhow!(
                "`{name}` has `labels`, so it needs a server with collectors; use `heddle start`"
            )));
        }
        let data_dir = DataDir::lock(data, command).map_err(Failure::Usage)?;
        check_age(&data_dir.path, None).await.map_err(Failure::Usage)?;
        let store = Store::open(&data_dir.path, None).await.map_err(Failure::Usage)?;
        let known = store.ids().await?;
        let (catalog, problems) =
            known.for_run(config, &file.renames()).unwrap_or_else(|errors| (known.clone(), errors));
        report(file, &problems)?;
        store.save_ids(&known, &catalog).await.map_err(Failure::Usage)?;
        let mut topology = None;
        if target.pipelines(&catalog.config).any(|(_, pipeline)| pipeline.uses_topology()) {
            topology = Some(Topology::open(&data_dir.path, None).await.map_err(Failure::Usage)?);
        }
        let mut runner = runner_in(file, &data_dir.path, Some(&store));
        if let Some(topology) = &topology {
            runner = runner.with_topology(Arc::new(topology.clone()));
        }
        Ok(Self { _data_dir: data_dir, runner, store, config: catalog.config, topology })
    }

    pub async fn start(&self, role: Role) -> Result<Runtime> {
        let catalog = Catalog { config: self.config.clone(), ..Catalog::default() };
        Ok(Runtime::start(role, catalog, None, self.store.clone(), self.runner.clone()).await?.0)
    }

    pub async fn close(self, has_failed: bool) {
        if has_failed && !self.config.notifiers.is_empty() {
            note("No notifier is told of this, since only a server sends alerts");
        }
        self.runner.connectors().close().await;
        self.store.close().await;
        if let Some(topology) = self.topology {
            topology.close().await;
        }
    }
}

/// Without a store, it is only for looking.
pub fn runner_in(file: &ConfigFile, data: &Path, store: Option<&Store>) -> Runner {
    let (base_dir, data_dir) = (file.folder.clone(), data.to_owned());
    let connectors = crate::connectors(Environment { base_dir, data_dir, allow_commands: true, allowed_paths: None });
    Runner::new(match store {
        Some(store) => connectors.owned_by(store.home(data)).with_keyring(StoredTokens::new(store, data)),
        None => connectors,
    })
}

/// Cancels the work at the first signal, and returns at the second.
pub async fn cancel_on_signal<T: Send + 'static>(
    mut signals: Signals,
    cancel: impl Future<Output = T> + Send + 'static,
) -> Failure {
    signals.next().await;
    note("Cancelling; signal again to leave without waiting");
    tokio::spawn(cancel);
    signals.next().await;
    anyhow!("left before all work had ended").into()
}
