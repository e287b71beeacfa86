//! Where the rows of a pipeline come from. Each kind gives the loop in `flow` one [`Portion`] after another.

pub(crate) mod listener;
pub(crate) mod micro_batch;
pub(crate) mod origin;
pub(crate) mod stream;

use std::sync::Arc;

use async_trait::async_trait;
use heddle_connector::{PositionChange, Progress, Reader};
use heddle_rows::{ResolvedColumn, Result, RowSet};

use self::micro_batch::MicroBatch;
use crate::recovery::journal::{SaveCheckpoint, store_of};
use crate::{Host, RunSpec};

#[async_trait]
pub(crate) trait Portions: Send {
    /// Waits for rows. Nothing at their end.
    async fn next(&mut self) -> Result<Option<Portion>>;

    /// Each row of the last portion has been written, filtered, or kept as failed.
    async fn acknowledge(&mut self, _done: Progress, _has_failures: bool) -> Result<()> {
        Ok(())
    }
}

/// Finite work has one portion.
#[async_trait]
impl Portions for Option<Portion> {
    async fn next(&mut self) -> Result<Option<Portion>> {
        Ok(self.take())
    }
}

/// The rows from one checkpoint to the next.
pub(crate) struct Portion {
    pub rows: Input,
    /// The same whenever these rows come again.
    pub load_id: String,
    /// What an earlier attempt at them saved last.
    pub resume: Option<String>,
    pub store: SaveCheckpoint,
}

impl Portion {
    /// All of a run's rows.
    pub fn whole(spec: &RunSpec, rows: Input, host: &Arc<dyn Host>) -> Self {
        Self { rows, load_id: spec.load_id.clone(), resume: spec.resume.clone(), store: store_of(host) }
    }
}

pub(crate) enum Input {
    Origin(Box<dyn Reader>),
    /// Those that an earlier run kept as failed.
    FailedRows,
    /// A micro-batch of a stream, or of a gateway's events.
    MicroBatch(MicroBatch),
    /// They have been through their steps on a collector.
    Forwarded {
        rows: Box<RowSet>,
        origin: Vec<ResolvedColumn>,
        position: Option<PositionChange>,
    },
}
