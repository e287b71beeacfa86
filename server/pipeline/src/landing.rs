//! Writes collected rows to a table or a file.

use heddle_model::ElementType;

use crate::collect::Collected;
use crate::context::Context;
use crate::error::{Cause, Result};
use crate::table::Load;
use crate::thread::on_thread;
use crate::{Job, Runner};

impl Runner {
    /// Returns how many rows were written.
    pub(crate) async fn land(&self, job: Job, rows: Collected, context: &Context) -> Result<u64> {
        let destination = job.config.resolve(job.pipeline.destination_source()).to_owned();
        let database = self.database(&job.config, &destination)?;
        let load = match job.pipeline.element {
            ElementType::Calendar => on_thread(move || Load::new(&job, rows)).await?,
            _ => Load::new(&job, rows)?,
        };
        context.request(&destination).await?;
        match database.load(load, context).await {
            Err(error) if error.cause == Cause::NothingTaken => Ok(0),
            loaded => loaded,
        }
    }
}
