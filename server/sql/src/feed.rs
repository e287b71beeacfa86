//! Encodes a load's rows on a thread, while the database takes earlier ones.

use std::sync::Arc;

use heddle_connector::{Context, Encoded, Encoder, Encoding, Load, on_thread, with_heartbeat};
use heddle_rows::{Error, Result};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use crate::plan::TablePlan;

/// So many are sent together where each statement waits for its answer.
const BATCHES_AHEAD: usize = 6;
const GROUP_BYTES: usize = 1 << 20;

pub struct Feed {
    batches: mpsc::Receiver<Encoded>,
    /// Gives how many batches it has encoded.
    thread: JoinHandle<Result<usize>>,
}

impl Feed {
    /// `repeats` is how many batches an earlier feed of this load has encoded, as [`Self::finish`] returned it.
    pub fn start(
        load: &Arc<Load>,
        plan: &TablePlan,
        encoding: impl Encoding,
        repeats: usize,
        context: &Context,
    ) -> Self {
        let mut encoder = Encoder { readers: plan.readers.clone(), encoding, context: context.clone() };
        let (sender, batches) = mpsc::channel(BATCHES_AHEAD);
        let (load, runtime) = (load.clone(), tokio::runtime::Handle::current());
        let encode_all = move || {
            let mut count = 0;
            for batch in load.rows.spool.batches() {
                let encoded = encoder.encode(batch?.into_owned(), count < repeats)?;
                count += 1;
                // A batch with a large row waits until all before it are taken, so that few of those are in memory.
                let room = if encoded.bytes.len() > GROUP_BYTES { BATCHES_AHEAD } else { 1 };
                if runtime.block_on(sender.reserve_many(room)).map(drop).is_err()
                    || sender.blocking_send(encoded).is_err()
                {
                    break;
                }
            }
            Ok(count)
        };
        Self { batches, thread: tokio::spawn(on_thread(encode_all)) }
    }

    /// Nothing at the end, or after an error, which [`Self::finish`] then returns.
    pub async fn next(&mut self) -> Option<Encoded> {
        with_heartbeat(self.batches.recv()).await
    }

    /// The next batch, and those that are ready behind it.
    pub(crate) async fn next_group(&mut self) -> Option<Vec<Encoded>> {
        let mut group = vec![self.next().await?];
        while group.iter().map(|batch| batch.bytes.len()).sum::<usize>() < GROUP_BYTES
            && let Ok(batch) = self.batches.try_recv()
        {
            group.push(batch);
        }
        Some(group)
    }

    pub async fn finish(self) -> Result<usize> {
        drop(self.batches);
        with_heartbeat(self.thread).await.map_err(|_| Error::stopped())?
    }
}
