//! A load of rows that steps have fanned out takes all children of a row, or none. Otherwise the failed row would
//! double the others when it is run again.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use futures_util::future::BoxFuture;
use heddle_connector::{Context, FailedRows, Load, on_thread};
use heddle_rows::{Cause, Error, Fault, Result, Row, RowSet, Spool, Spooler, lock};

use super::attempt::Attempt;
use crate::recovery::journal::Journal;
use crate::sinks::loader::Loader;

/// Keeps a load that has rejected a row from its commit.
struct Rejections {
    journal: Arc<Journal>,
    /// By the number of the origin's row, with how many of its children were rejected.
    faults: Mutex<BTreeMap<u64, (Fault, u64)>>,
}

impl Rejections {
    fn check_none(&self) -> Result<()> {
        if lock(&self.faults).is_empty() { Ok(()) } else { Err(Error::of(Cause::ReadAgain, "a child was rejected")) }
    }
}

impl FailedRows for Rejections {
    fn reject(self: Arc<Self>, row: Row<'_>, fault: &Fault, _: &Context) -> Result<()> {
        lock(&self.faults).entry(row.number()).or_insert((fault.clone(), 0)).1 += 1;
        if self.journal.halts { self.check_none() } else { Ok(()) }
    }

    fn note_unreadable(&self, _: Row<'_>, _: &[&str], _: &Fault, _: &Context) -> Result<bool> {
        Ok(false)
    }

    fn forget_unreadable(&self) {}

    fn save(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async { self.check_none().and(Journal::save(&self.journal).await) })
    }

    fn save_blocking(self: Arc<Self>) -> Result<()> {
        self.check_none().and_then(|()| self.journal.clone().save_blocking())
    }
}

impl Attempt<'_> {
    /// Returns how many rows were written.
    pub async fn load_families(&self, loader: &Loader, mut load: Load) -> Result<u64> {
        // Each failed row counts once, however many children it had.
        let mut uncounted = 0;
        let written = loop {
            let rejections = Arc::new(Rejections { journal: self.journal.clone(), faults: Mutex::default() });
            let loaded = loader.load(load.clone(), &self.context.keeping(rejections.clone())).await;
            let faults = std::mem::take(&mut *lock(&rejections.faults));
            let committed = match loaded {
                _ if faults.is_empty() => break loaded?,
                Ok(written) => Some(written).filter(|written| *written > 0),
                Err(error) if error.cause == Cause::ReadAgain => None,
                Err(error) => return Err(error),
            };
            let rejected: u64 = faults.values().map(|(_, children)| children - 1).sum();
            let (all, context, failed) = (load.rows.spool.clone(), self.context.clone(), faults.len() as u64);
            let spool = on_thread(move || without_families(&all, &faults, &context)).await?;
            // The topology has no rollback, and takes no harm from a row that comes again.
            uncounted += if committed.is_some() { rejected } else { load.rows.spool.rows() - spool.rows() - failed };
            match committed {
                Some(written) => break written,
                None if spool.rows() == 0 => break 0,
                None => load.rows = RowSet { spool, ..load.rows },
            }
        };
        self.context.count(|progress| progress.rows_read -= uncounted);
        Ok(written)
    }
}

/// Keeps the first row of each as failed. It blocks.
fn without_families(all: &Spool, faults: &BTreeMap<u64, (Fault, u64)>, context: &Context) -> Result<Spool> {
    let (mut others, mut last) = (Spooler::new(all.folder().to_owned()), None);
    for batch in all.batches() {
        for row in context.check_stop().and(batch)?.rows() {
            match faults.get(&row.number()) {
                None => others.add(row.provenance(), row.values())?,
                Some((fault, _)) if last.replace(row.number()) != Some(row.number()) => {
                    context.reject_for(row, fault)?
                }
                Some(_) => {}
            }
        }
    }
    others.finish()
}
