//! What the runner needs of the topology, whose graph is the server's.

use futures_util::stream::BoxStream;
use heddle_model::{Bulk, Origin};
use heddle_rows::{Provenance, Result};
use tokio_util::sync::CancellationToken;

use crate::RunSpec;

pub trait GraphAccess: Send + Sync {
    /// For one attempt at an enrichment, or one micro-batch of a streaming one.
    fn cache(&self, spec: &RunSpec, stop: CancellationToken) -> Box<dyn ChangeCache>;
    /// What DataIn would refuse of these CIs, whatever is stored: the place of each, and the rest of a sentence on it.
    fn refusals(&self, spec: &RunSpec, changes: &Bulk) -> Vec<(usize, String)>;
    /// The origin's rows as one JSON array after another.
    fn read(&self, origin: &Origin) -> BoxStream<'static, Result<Vec<u8>, String>>;
}

/// An enrichment's temporary cache. Its methods block, and fail at a stop; what is queued by then stays queued.
pub trait ChangeCache: Send {
    /// In a row's changes each CI's ref is its place among the enrichment's `cis`, and each end is one of those.
    fn add(&mut self, row: Provenance<'_>, changes: &Bulk) -> Result<(), String>;
    /// Returns once all is in DataIn's durable queue.
    fn finish(self: Box<Self>) -> Result<Sent, String>;
}

/// What a cache has handed to DataIn.
#[derive(Debug, Default)]
pub struct Sent {
    pub bulks: u64,
    /// After repeats were merged.
    pub changes: u64,
    /// About the first few connected groups that are above the chunk size.
    pub warnings: Vec<String>,
    /// One for each group that no bulk can hold.
    pub refusals: Vec<String>,
}
