//! Why a run took as long as it did, from what the store holds.

use std::sync::Arc;

use anyhow::Result;
use heddle_model::{Advice, Config, History, Run};

use crate::store::Store;

pub async fn of(run: Run, store: &Store, config: Arc<Config>) -> Result<Advice> {
    let history = match &run.trigger {
        Some(trigger) => store.history(trigger).await?,
        None => History::default(),
    };
    let elements = store.all_elements(run.id).await?;
    Ok(tokio::task::spawn_blocking(move || heddle_engine::why(&config, &run, &elements, &history)).await?)
}
