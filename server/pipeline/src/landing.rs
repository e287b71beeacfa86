//! Writes collected rows to a table, a file or the topology.

use std::path::PathBuf;

use heddle_model::ElementType;

use crate::collect::Collected;
use crate::connector::Site;
use crate::context::Context;
use crate::error::{Cause, Error, Result};
use crate::rows::{Spool, Spooler};
use crate::table::{Load, PositionChange, Write};
use crate::thread::on_thread;
use crate::{Job, Runner};

impl Runner {
    /// Returns how many rows were written. `step` is the `write` step that they are from, if any.
    pub(crate) async fn land(&self, job: Job, step: Option<usize>, rows: Collected, context: &Context) -> Result<u64> {
        self.land_at(job, step, rows, None, context).await
    }

    /// The same with the cursor that follows the rows.
    pub(crate) async fn land_at(
        &self,
        job: Job,
        step: Option<usize>,
        mut rows: Collected,
        position: Option<PositionChange>,
        context: &Context,
    ) -> Result<u64> {
        if job.forwards() {
            return self.forward(&job, step, rows, position, context).await;
        }
        if job.pipeline.to.is_topology() {
            return self.enrich(&job, rows, context).await;
        }
        if let Some(mut position) = position {
            let none = Collected {
                spool: Spool::new(self.spool_folder()),
                columns: rows.columns.clone(),
                from_json: rows.from_json,
            };
            let (has_rows, written) =
                (rows.spool.rows() > 0, self.load(job.clone(), rows, Some(position.clone()), context).await?);
            // A load that takes no row is rolled back. Its rows have been kept as failed, so the cursor must pass them.
            if has_rows && written == 0 && !position.replaces {
                position.to.cursor = position.to.cursor.having_written(position.needs_old_rows);
                self.load(job, none, Some(position), context).await?;
            }
            return Ok(written);
        }
        if !job.pipeline.is_endless() {
            return self.load(job, rows, None, context).await;
        }
        // One line with a stray key must not stop an endless job for good.
        loop {
            match self.load(job.clone(), rows.clone(), None, context).await {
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

    async fn load(
        &self,
        job: Job,
        rows: Collected,
        position: Option<PositionChange>,
        context: &Context,
    ) -> Result<u64> {
        let site = Site::named(self, &job.config, job.pipeline.destination_source())?;
        let mut load = match job.pipeline.element {
            ElementType::Calendar | ElementType::Metric => {
                let job = job.clone();
                on_thread(move || Load::new(&job, rows)).await?
            }
            _ => Load::new(&job, rows)?,
        };
        if position.as_ref().is_some_and(|position| position.replaces) {
            load.write = Write::Replace;
        }
        load.position = position;
        let landed = site.connector().load(site, &job, load, context).await;
        landed.or_else(|error| if error.cause == Cause::NothingTaken { Ok(0) } else { Err(error) })
    }

    /// Whether the pipeline's destination has the receipt of a round's append.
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
