//! Gives loads to a sink.

use std::path::PathBuf;
use std::sync::Arc;

use heddle_connector::{BulkSink, Context, Load, Write, on_thread};
use heddle_model::ElementType;
use heddle_rows::{Cause, Error, Result, RowSet, Spooler};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::target::Target;

pub(crate) struct Loader {
    pub sink: Arc<dyn BulkSink>,
    pub target: Target,
    /// The sink passes rows on as they are: to the server, or to the topology.
    pub is_relay: bool,
    pub spool_folder: PathBuf,
}

impl Loader {
    /// Takes what [`Target::load`] has made, and returns how many rows were written.
    pub async fn load(&self, mut load: Load, context: &Context) -> Result<u64> {
        if self.is_relay {
            return self.sink.load(load, context).await;
        }
        if !self.target.is_streaming {
            return self.shape_and_load(load, context).await;
        }
        // One line with a stray key must not stop a stream for good.
        loop {
            match self.shape_and_load(load.clone(), context).await {
                Err(Error { cause: Cause::Column(name), message, .. }) => {
                    let (rows, folder, context) = (load.rows, self.spool_folder.clone(), context.clone());
                    load.rows = on_thread(move || without_column(rows, &name, &message, folder, &context)).await?;
                }
                loaded => return loaded,
            }
            if load.rows.spool.rows() == 0 {
                return Ok(0);
            }
        }
    }

    /// The load as its sink is to get it.
    pub async fn shape(&self, load: Load) -> Result<Load> {
        let target = self.target.clone();
        let reads_rows = matches!(target.element, ElementType::Calendar | ElementType::Metric)
            || load.replica.as_ref().is_some_and(|replica| replica.is_unsure());
        let shape = move || {
            let mut load = target.shape(load)?;
            load.replica = load.replica.map(|replica| replica.fitted(&load.rows).map(Arc::new)).transpose()?;
            Ok(load)
        };
        if reads_rows { on_thread(shape).await } else { shape() }
    }

    async fn shape_and_load(&self, load: Load, context: &Context) -> Result<u64> {
        let load = self.shape(load).await?;
        let is_empty = load.rows.spool.rows() == 0 && load.rows.spool.open_spool().is_none();
        if is_empty
            && load.write == Write::Replace
            && load.replica.as_ref().is_some_and(|replica| replica.refuses_no_rows)
        {
            return Err(Error::of(Cause::NoRows, "the origin has no rows"));
        }
        let loaded = match load.rows.spool.open_spool() {
            // In the origin's task, each of its statements would wait for the origin's next batch.
            Some(_) => {
                let (sink, context) = (self.sink.clone(), context.clone());
                let task = tokio::spawn(async move { sink.load(load, &context).await }.in_current_span());
                AbortOnDropHandle::new(task).await.unwrap_or_else(|error| Err(Error::new(error.to_string())))
            }
            None => self.sink.load(load, context).await,
        };
        loaded.or_else(|error| if error.cause == Cause::NothingTaken { Ok(0) } else { Err(error) })
    }
}

/// Rejects the rows that have a value in a column for which the destination has no place. It blocks.
fn without_column(mut rows: RowSet, name: &str, problem: &str, folder: PathBuf, context: &Context) -> Result<RowSet> {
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
                true => others.add(row.provenance(), row.values())?,
                false => context.reject(row, Some(name), problem)?,
            }
        }
    }
    // Or one row with a thousand stray keys would cost a thousand loads.
    let mut users = users.into_iter();
    rows.columns.retain(|_| users.next() != Some([true, false]));
    context.save_rejected_blocking()?;
    Ok(RowSet { spool: others.finish()?, ..rows })
}
