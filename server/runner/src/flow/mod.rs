//! The one loop: read to a checkpoint, run the steps, write, commit, acknowledge.
//!
//! A finite run, its failed rows, a gateway's events and a collector's batch each have one checkpoint, and a stream has
//! many. An [`Attempt`] takes the rows from one to the next.

mod attempt;
mod claims;
mod commit;
mod families;
mod overlap;
mod passthrough;
mod relay;
mod start;
mod transform;

use std::sync::Arc;

use heddle_connector::{Context, Progress};
use heddle_rows::{Cause, Error, Result};

use self::attempt::Attempt;
use crate::Host;
use crate::field::of_destination;
use crate::plan::Plan;
use crate::sinks::Writer;
use crate::sources::Portions;

/// A plan with its destination open.
pub(crate) struct Flow {
    pub plan: Arc<Plan>,
    pub writer: Writer,
    host: Arc<dyn Host>,
}

/// What has become of a portion whose rows have all been dealt with.
#[derive(Default)]
pub(crate) struct Outcome {
    pub progress: Progress,
    /// The error of the first failed row.
    first_error: Option<String>,
    /// Where the first row failed that did so after it was read.
    first_fault: Option<Error>,
    /// Says what the destination has left out, although it took the load.
    pub refusal: Option<Error>,
}

impl Flow {
    /// `step` is the `write` step that the rows are for, if they are not for the pipeline's destination.
    pub fn new(plan: Arc<Plan>, step: Option<usize>, host: Arc<dyn Host>) -> Result<Self> {
        Ok(Self { writer: Writer::new(&plan, step)?, plan, host })
    }

    /// Returns the outcome of the last portion.
    pub async fn run(&self, portions: &mut dyn Portions, context: &Context) -> Result<Outcome> {
        let mut outcome = Outcome::default();
        while let Some(portion) = portions.next().await? {
            let attempt = Attempt::new(self, &portion, context);
            // The origin and the steps have marked their own errors by now.
            let refusal = Box::pin(attempt.run()).await.map_err(of_destination)?.map(of_destination);
            let (first_error, first_fault) =
                (attempt.journal.first_error(), attempt.journal.first_fault().map(of_destination));
            outcome = Outcome { progress: attempt.context.progress(), first_error, first_fault, refusal };
            portions.acknowledge(outcome.progress, outcome.failure().is_some()).await?;
        }
        Ok(outcome)
    }
}

impl Outcome {
    /// A [final](Error::is_final) error, unless every row was written or filtered.
    pub fn failure(&self) -> Option<Error> {
        let message = match (self.progress.rows_failed, &self.first_error) {
            _ if self.refusal.is_some() => return self.refusal.clone(),
            (0, _) => return None,
            (1, Some(error)) => format!("1 row failed and was kept: {error}"),
            (1, None) => "1 row failed and was kept".to_owned(),
            (count, Some(error)) => format!("{count} rows failed and were kept, such as {error}"),
            (count, None) => format!("{count} rows failed and were kept"),
        };
        let (stage, source_fault) =
            self.first_fault.as_ref().map_or((None, None), |first| (first.stage, first.source_fault));
        Some(Error { stage, source_fault, ..Error::of(Cause::RowsFailed, message) })
    }
}
