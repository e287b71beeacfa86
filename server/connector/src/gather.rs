//! Reads an origin into a spool, and watches the values of each column.

use std::path::PathBuf;
use std::sync::Arc;

use heddle_model::ColumnType;
use heddle_rows::{Profile, Result, RowSet, Shape, Spool, Typing, columns_so_far};
use tokio::sync::mpsc;

use crate::{Chunk, Context, Output, SpeculativeSchema, on_thread};

/// Up to this size, spooling in place is quicker than waking a thread.
const FEW_BYTES: usize = 16 << 10;

/// How an origin's rows are put into a spool.
pub struct Spooling {
    pub spool_folder: PathBuf,
    /// The origin is stopped once it has given this many rows.
    pub max_rows: Option<usize>,
    /// Whether the rows count as read by the run.
    pub counts: bool,
    pub speculation: SpeculativeSchema,
}

impl Spooling {
    /// For all rows, which count as read by the run.
    pub fn new(spool_folder: PathBuf) -> Self {
        Self { spool_folder, max_rows: None, counts: true, speculation: SpeculativeSchema::default() }
    }

    /// Returns only when `read` has, so that nothing of the origin's work is left.
    pub async fn collect<F>(self, context: &Context, read: impl FnOnce(Output) -> F) -> Result<RowSet>
    where
        F: Future<Output = Result<()>>,
    {
        let (origin, mut spool) = (context.child(), Spool::new(self.spool_folder.clone()));
        if self.speculation.is_rolling() {
            spool.spill()?;
        }
        let (output, chunks) = Output::new(origin.clone(), self.max_rows.unwrap_or(usize::MAX));
        let so_far =
            ReadSoFar { how: self, context: context.clone(), spool, shape: Arc::default(), profiles: Vec::new() };
        let gather = async {
            let so_far = so_far.fill(chunks).await;
            if so_far.as_ref().map_or(true, ReadSoFar::has_enough) {
                origin.stop.cancel();
            }
            so_far
        };
        let (read, so_far) = tokio::join!(read(output), gather);
        context.check_stop()?;
        let so_far = so_far?;
        if !so_far.has_enough() {
            read?;
        }
        let ReadSoFar { spool, shape, profiles, .. } = so_far;
        Ok(RowSet { columns: columns_so_far(&shape, &profiles), spool, from_json: shape.from_json })
    }
}

struct ReadSoFar {
    how: Spooling,
    context: Context,
    spool: Spool,
    shape: Arc<Shape>,
    profiles: Vec<Profile>,
}

impl ReadSoFar {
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
        self.how.speculation.note(&self.spool, shape.from_json, || columns_so_far(&shape, &self.profiles));
        self.shape = shape;
        if self.how.counts {
            self.context.count(|progress| progress.rows_read = self.spool.rows());
        }
        Ok(())
    }
}
