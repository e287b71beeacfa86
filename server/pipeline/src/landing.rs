//! Writes collected rows to a table, a file or the topology.

use std::path::PathBuf;

use heddle_model::ElementType;

use crate::collect::Collected;
use crate::connector::Site;
use crate::context::Context;
use crate::error::{Cause, Error, Result};
use crate::rows::Spooler;
use crate::table::Load;
use crate::thread::on_thread;
use crate::{Job, Runner};

impl Runner {
    /// Returns how many rows were written. `step` is the `write` step that they are from, if any.
    pub(crate) async fn land(
        &self,
        job: Job,
        step: Option<usize>,
        mut rows: Collected,
        context: &Context,
    ) -> Result<u64> {
        if job.forwards() {
            return self.forward(&job, step, rows, context).await;
        }
        if job.pipeline.to.is_topology() {
            return self.enrich(&job, rows, context).await;
        }
        if !job.pipeline.is_endless() {
            return self.load(job, rows, context).await;
        }
        // One line with a stray key must not stop an endless job for good.
        loop {
            match self.load(job.clone(), rows.clone(), context).await {
                Err(Error { cause: Cause::Column(name), message }) => {
                    let (folder, context) = (self.spool_folder(), context.clone());
                    rows = on_thread(move || without_column(rows, &name, &message, folder, &context)).await?;
                }
                landed => return landed,
            }
            if rows.spool.rows() == 0 {
                return Ok(0);
            }
        }
    }

    async fn load(&self, job: Job, rows: Collected, context: &Context) -> Result<u64> {
        let site = Site::named(self, &job.config, job.pipeline.destination_source())?;
        let load = match job.pipeline.element {
            ElementType::Calendar => {
                let job = job.clone();
                on_thread(move || Load::new(&job, rows)).await?
            }
            _ => Load::new(&job, rows)?,
        };
        let landed = site.connector().load(site, &job, load, context).await;
        landed.or_else(|error| if error.cause == Cause::NothingTaken { Ok(0) } else { Err(error) })
    }

    /// Whether the pipeline's destination has the receipt of an append.
    pub(crate) async fn has_landed(&self, job: &Job, load_id: &str, context: &Context) -> Result<bool> {
        // The receipt is on the server, which heeds it when the parcel comes.
        if job.forwards() {
            return Ok(false);
        }
        let site = Site::named(self, &job.config, job.pipeline.destination_source())?;
        site.connector().has_receipt(site, job, load_id, context).await
    }
}

/// Rejects the rows that have a value in a column for which the destination has no place. It blocks.
fn without_column(
    mut rows: Collected,
    name: &str,
    problem: &str,
    folder: PathBuf,
    context: &Context,
) -> Result<Collected> {
    let index = rows.columns.iter().rposition(|column| column.name() == name).ok_or_else(|| Error::new(problem))?;
    let (column, mut others) = (rows.columns.remove(index), Spooler::new(folder));
    // Whether a rejected row has a value in each other column, and whether one that goes on has.
    let mut users = vec![[false; 2]; rows.columns.len()];
    for batch in rows.spool.batches() {
        for row in context.check_stop().and(batch)?.rows() {
            let goes_on = column.value(row).is_null();
            for (other, users) in rows.columns.iter().zip(&mut users) {
                users[usize::from(goes_on)] |= !other.value(row).is_null();
            }
            match goes_on {
                true => others.add(row.whence(), row.values())?,
                false => context.reject(row, Some(name), problem)?,
            }
        }
    }
    // Or one row with a thousand stray keys would cost a thousand loads.
    let mut users = users.into_iter();
    rows.columns.retain(|_| users.next() != Some([true, false]));
    context.save_rejected_blocking()?;
    Ok(Collected { spool: others.finish()?, ..rows })
}
