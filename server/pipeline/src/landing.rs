//! Writes collected rows to a table or a file.

use heddle_model::{ElementType, SourceKind};

use crate::collect::Collected;
use crate::connector::folder;
use crate::context::Context;
use crate::error::{Cause, Result};
use crate::params::Bindings;
use crate::sql::Query;
use crate::table::{LOADS, Load};
use crate::thread::on_thread;
use crate::{Job, Runner, expand};

impl Runner {
    /// Returns how many rows were written.
    pub(crate) async fn land(&self, job: Job, rows: Collected, context: &Context) -> Result<u64> {
        let destination = job.config.resolve(job.pipeline.destination_source()).to_owned();
        let landed = match job.config.sources.get(&destination).filter(|source| source.kind == SourceKind::Folder) {
            Some(source) => {
                let (path, to) = (expand::path(source, &self.environment.base_dir)?, job.pipeline.to.clone());
                let load = Load::new(&job, rows)?;
                context.request(&destination).await?;
                let context = context.clone();
                on_thread(move || folder::write(&path, &to, &load, &context)).await
            }
            None => {
                let database = self.database(&job.config, &destination)?;
                let load = match job.pipeline.element {
                    ElementType::Calendar => on_thread(move || Load::new(&job, rows)).await?,
                    _ => Load::new(&job, rows)?,
                };
                context.request(&destination).await?;
                database.load(load, context).await
            }
        };
        landed.or_else(|error| if error.cause == Cause::NothingTaken { Ok(0) } else { Err(error) })
    }

    /// Whether the pipeline's destination has the receipt of an append.
    pub(crate) async fn has_landed(&self, job: &Job, load_id: &str, context: &Context) -> Result<bool> {
        let destination = job.config.resolve(job.pipeline.destination_source());
        context.request(destination).await?;
        match job.config.sources.get(destination).map(|source| (source.kind, source)) {
            Some((SourceKind::Http, _)) => Ok(false),
            Some((SourceKind::Folder, source)) => {
                let (path, file) = (expand::path(source, &self.environment.base_dir)?, job.pipeline.to.file.clone());
                let (load_id, context) = (load_id.to_owned(), context.clone());
                on_thread(move || folder::has_receipt(&path, &file.unwrap_or_default(), &load_id, &context)).await
            }
            _ => {
                let reader = self.reader(&job.config, destination, context)?;
                let id = Bindings::default().with_text("id", load_id);
                let receipt = Query::read_only(format!("SELECT 1 FROM {LOADS} WHERE id = :id"), id);
                // MySQL names a new table only after the commit that has the receipt.
                Ok(!reader.database.is_missing()
                    && reader.has_table(job.pipeline.table(&job.name)).await?
                    && reader.has_table(LOADS).await?
                    && reader.value(receipt).await?.is_some())
            }
        }
    }
}
