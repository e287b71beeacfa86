//! Writes rows to a server many at a time, and still finds the single ones that it refuses.
//!
//! The window of rows halves after a refusal and doubles after a success. So a lone bad row costs a few dozen
//! statements, and a long run of them one each.

use std::ops::Range;

use crate::context::Context;
use crate::error::{Error, Result};
use crate::table::{Encoded, Feed, Load, RowChange};
use crate::thread::{on_thread, with_heartbeat};

pub(super) const SAVE: &str = "SAVEPOINT heddle_rows";
pub(super) const UNDO: &str = "ROLLBACK TO SAVEPOINT heddle_rows";
const SAVE_AGAIN: &str = "RELEASE SAVEPOINT heddle_rows; SAVEPOINT heddle_rows";

pub(super) const ROUTED: &str =
    "the table's triggers or rules wrote to other tables in place of some rows, which count as written";
pub(super) const OLD_ROWS_STAY: &str =
    "a trigger, a rule or a policy keeps old rows from being deleted, so a replace would add to them; use an upsert";

pub(super) enum Failure {
    /// Some row is to blame, and the others may well be taken.
    Row {
        column: Option<String>,
        problem: String,
    },
    Load(Error),
}

impl Failure {
    /// The database reported no error, but it has not taken every row either.
    pub fn skipped() -> Self {
        let problem = "the database skipped the row without an error: a trigger, a rule, a policy or ON CONFLICT IGNORE \
                       of the table left it out";
        Self::Row { column: None, problem: problem.to_owned() }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Load(error)
    }
}

pub(super) trait Sink: Send {
    fn control(&mut self, sql: &'static str) -> impl Future<Output = Result<()>> + Send;

    fn write(&mut self, batch: &Encoded, rows: Range<usize>)
    -> impl Future<Output = Result<RowChange, Failure>> + Send;
}

/// The savepoint [`SAVE`] must have been set.
pub(super) async fn write(sink: &mut impl Sink, mut feed: Feed, load: &Load, context: &Context) -> Result<RowChange> {
    let written = write_batches(sink, &mut feed, load, context).await;
    let encoded = feed.finish().await;
    let change = written.and_then(|change| encoded.map(|_| change))?;
    with_heartbeat(context.save_rejected()).await.map(|()| change)
}

async fn write_batches(sink: &mut impl Sink, feed: &mut Feed, load: &Load, context: &Context) -> Result<RowChange> {
    let (mut change, mut window) = (RowChange::default(), usize::MAX);
    while let Some(batch) = feed.next().await {
        let (batch, mut next) = (std::sync::Arc::new(batch), 0);
        while next < batch.len() {
            let count = window.min(batch.len() - next);
            match sink.write(&batch, next..next + count).await {
                Ok(more) => {
                    sink.control(SAVE_AGAIN).await?;
                    change += RowChange { taken: count as u64, ..more };
                    (next, window) = (next + count, window.saturating_mul(2));
                }
                Err(Failure::Load(error)) => return Err(error),
                Err(Failure::Row { column, problem }) => {
                    sink.control(UNDO).await?;
                    window = (count / 2).max(1);
                    if count == 1 {
                        let (batch, context) = (batch.clone(), context.clone());
                        let reject = move || batch.reject(next, column.as_deref(), &problem, &context);
                        with_heartbeat(on_thread(reject)).await?;
                        next += 1;
                    }
                }
            }
        }
        load.report(change, context);
    }
    Ok(change)
}
