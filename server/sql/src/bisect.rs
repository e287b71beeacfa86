//! Writes rows to a server many at a time, and still finds the single ones that it refuses.
//!
//! The window of rows halves after a refusal and doubles after a success. So a lone bad row costs a few dozen
//! statements, and a long run of them one each.

use std::ops::Range;
use std::sync::Arc;

use heddle_connector::{Context, Encoded, Load, RowChange, on_thread, with_heartbeat};
use heddle_rows::{Error, Result};

use crate::feed::Feed;

pub const SAVE: &str = "SAVEPOINT heddle_rows";
pub const UNDO: &str = "ROLLBACK TO SAVEPOINT heddle_rows";
const SAVE_AGAIN: &str = "RELEASE SAVEPOINT heddle_rows; SAVEPOINT heddle_rows";

pub enum Failure {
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

pub trait RangeWriter: Send {
    fn control(&mut self, sql: &'static str) -> impl Future<Output = Result<()>> + Send;

    /// A fast path for several whole batches. Nothing if it has not taken them, and all is as at the savepoint.
    fn write_group(&mut self, _: &[Encoded]) -> impl Future<Output = Result<Option<RowChange>>> + Send {
        async { Ok(None) }
    }

    fn write(&mut self, batch: &Encoded, rows: Range<usize>)
    -> impl Future<Output = Result<RowChange, Failure>> + Send;
}

/// The savepoint [`SAVE`] must have been set.
pub async fn write(writer: &mut impl RangeWriter, mut feed: Feed, load: &Load, context: &Context) -> Result<RowChange> {
    let written = write_batches(writer, &mut feed, load, context).await;
    let encoded = feed.finish().await;
    let change = written.and_then(|change| encoded.map(|_| change))?;
    with_heartbeat(context.save_rejected()).await.map(|()| change)
}

async fn write_batches(
    writer: &mut impl RangeWriter,
    feed: &mut Feed,
    load: &Load,
    context: &Context,
) -> Result<RowChange> {
    let (mut change, mut window) = (RowChange::default(), usize::MAX);
    while let Some(group) = feed.next_group().await {
        if let Some(more) = writer.write_group(&group).await? {
            writer.control(SAVE_AGAIN).await?;
            change += RowChange { taken: group.iter().map(|batch| batch.len() as u64).sum(), ..more };
        } else {
            for batch in group {
                change += write_windows(writer, Arc::new(batch), &mut window, context).await?;
            }
        }
        load.report(change, context);
    }
    Ok(change)
}

async fn write_windows(
    writer: &mut impl RangeWriter,
    batch: Arc<Encoded>,
    window: &mut usize,
    context: &Context,
) -> Result<RowChange> {
    let (mut change, mut next) = (RowChange::default(), 0);
    while next < batch.len() {
        let count = (batch.len() - next).min(*window);
        match writer.write(&batch, next..next + count).await {
            Ok(more) => {
                writer.control(SAVE_AGAIN).await?;
                change += RowChange { taken: count as u64, ..more };
                (next, *window) = (next + count, window.saturating_mul(2));
            }
            Err(Failure::Load(error)) => return Err(error),
            Err(Failure::Row { column, problem }) => {
                writer.control(UNDO).await?;
                *window = (count / 2).max(1);
                if count == 1 {
                    let (batch, context) = (batch.clone(), context.clone());
                    let reject = move || batch.reject(next, column.as_deref(), &problem, &context);
                    with_heartbeat(on_thread(reject)).await?;
                    next += 1;
                }
            }
        }
    }
    Ok(change)
}
