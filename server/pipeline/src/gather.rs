//! The first half of a run: reads an origin into a spool, and watches the values of each column.

use std::path::PathBuf;
use std::sync::Arc;

use heddle_model::ColumnType;
use tokio::sync::mpsc;

use crate::collect::{Collected, columns_so_far};
use crate::context::Context;
use crate::error::Result;
use crate::herald::Herald;
use crate::rows::{Chunk, Output, Shape, Spool, Typing};
use crate::thread::on_thread;
use crate::values::Profile;

/// So few rows are dealt with sooner than a thread could be woken for them.
const FEW_BYTES: usize = 16 << 10;

/// How to collect.
pub(crate) struct Collector {
    pub spool_folder: PathBuf,
    /// The origin is stopped once it has given this many rows.
    pub max_rows: Option<usize>,
    /// Whether the rows count as read by the run.
    pub counts: bool,
    pub herald: Herald,
}

impl Collector {
    /// Returns only when `read` has, so that nothing of the origin's work is left.
    pub async fn collect<F>(self, context: &Context, read: impl FnOnce(Output) -> F) -> Result<Collected>
    where
        F: Future<Output = Result<()>>,
    {
        let (origin, spool) = (context.child(), Spool::new(self.spool_folder.clone()));
        let (output, chunks) = Output::new(origin.clone(), self.max_rows.unwrap_or(usize::MAX));
        let heap = Heap { how: self, context: context.clone(), spool, shape: Arc::default(), profiles: Vec::new() };
        let gather = async {
            let heap = heap.fill(chunks).await;
            if heap.as_ref().map_or(true, Heap::has_enough) {
                origin.stop.cancel();
            }
            heap
        };
        let (read, heap) = tokio::join!(read(output), gather);
        context.check_stop()?;
        let heap = heap?;
        if !heap.has_enough() {
            read?;
        }
        let Heap { spool, shape, profiles, .. } = heap;
        Ok(Collected { columns: columns_so_far(&shape, &profiles), spool, from_json: shape.from_json })
    }
}

/// What has been read so far.
struct Heap {
    how: Collector,
    context: Context,
    spool: Spool,
    shape: Arc<Shape>,
    profiles: Vec<Profile>,
}

impl Heap {
    fn has_enough(&self) -> bool {
        self.how.max_rows.is_some_and(|max| self.spool.rows() >= max as u64)
    }

    async fn fill(mut self, mut chunks: mpsc::Receiver<Chunk>) -> Result<Self> {
        let mut bytes = 0;
        while !self.has_enough()
            && let Some(chunk) = chunks.recv().await
        {
            bytes += chunk.batch.bytes();
            if bytes > FEW_BYTES {
                return on_thread(move || self.fill_blocking(chunk, chunks)).await;
            }
            self.add(chunk)?;
        }
        Ok(self)
    }

    fn fill_blocking(mut self, first: Chunk, mut rest: mpsc::Receiver<Chunk>) -> Result<Self> {
        self.add(first)?;
        while !self.has_enough()
            && let Some(chunk) = rest.blocking_recv()
        {
            self.add(chunk)?;
        }
        Ok(self)
    }

    fn add(&mut self, Chunk { shape, batch }: Chunk) -> Result<()> {
        self.profiles.resize_with(shape.fields.len(), Profile::default);
        for (index, (field, profile)) in shape.fields.iter().zip(&mut self.profiles).enumerate() {
            if !matches!(field.typing, Typing::Fixed(kind) if kind != ColumnType::Text) {
                batch.rows().for_each(|row| profile.observe(row.get(index), field.typing, shape.notation));
            }
        }
        self.spool.push(batch)?;
        self.how.herald.note(&self.spool, shape.from_json, || columns_so_far(&shape, &self.profiles));
        self.shape = shape;
        if self.how.counts {
            self.context.count(|progress| progress.rows_read = self.spool.rows());
        }
        Ok(())
    }
}
