//! A file as a destination.

use std::sync::Arc;

use async_trait::async_trait;
use heddle_connector::{ALREADY_LOADED, BulkSink, Content, Context, Load, SinkState, Write, on_thread};
use heddle_model::connectors::folder::Destination;
use heddle_rows::Result;
use xxhash_rust::xxh3::xxh3_64;

use crate::draft::Draft;
use crate::folder::Folder;
use crate::target::Target;

#[derive(Clone)]
pub(crate) struct FileSink {
    pub folder: Arc<Folder>,
    pub to: Destination,
}

#[async_trait]
impl BulkSink for FileSink {
    async fn load(&self, load: Load, context: &Context) -> Result<u64> {
        let (Self { folder, to }, own) = (self.clone(), context.clone());
        context.request(&folder.name).await?;
        let written = on_thread(move || write_file(&folder, &to, &load, &own));
        written.await.map_err(|error| error.within(format!("file `{}`", self.to.file)))
    }

    async fn has_receipt(&self, load_id: &str, context: &Context) -> Result<bool> {
        context.request(&self.folder.name).await?;
        Ok(self.lock(context).await?.has_receipt(load_id))
    }

    async fn state(&self, context: &Context) -> Result<SinkState> {
        let content = if self.lock(context).await?.existing()?.is_some() { Content::Rows } else { Content::Missing };
        let id = xxh3_64(self.to.file.as_bytes()) ^ xxh3_64(self.folder.address.as_bytes());
        Ok(SinkState { id, content, ..SinkState::default() })
    }
}

impl FileSink {
    async fn lock(&self, context: &Context) -> Result<Target> {
        let (folder, name, context) = (self.folder.clone(), self.to.file.clone(), context.clone());
        on_thread(move || Target::lock(&folder, &name, &context)).await
    }
}

/// Returns how many rows were written. It blocks.
fn write_file(folder: &Folder, to: &Destination, load: &Load, context: &Context) -> Result<u64> {
    let (target, is_append) = (Target::lock(folder, &to.file, context)?, load.write != Write::Replace);
    if is_append && target.has_receipt(&load.id) {
        context.info(ALREADY_LOADED);
        return Ok(load.rows.spool.rows());
    }
    let (old, was_appended_to) = (target.existing()?, target.was_appended_to());
    let draft = Draft { to, old, was_appended_to, environment: &folder.environment, context };
    let Some(written) = draft.write(load, &target.draft)? else { return Ok(0) };
    if written.is_addition { target.append(&load.id) } else { target.replace(is_append.then_some(&load.id)) }?;
    Ok(written.rows)
}
