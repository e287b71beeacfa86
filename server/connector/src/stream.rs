//! An origin that gives rows until it is stopped, in micro-batches.

use std::sync::Arc;

use async_trait::async_trait;
use heddle_rows::{Error, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Context, Output};

/// What one micro-batch takes at most, so that it fits in memory and is soon done again after a crash.
pub const MICRO_BATCH_BYTES: usize = 4 << 20;
pub const MICRO_BATCH_ROWS: usize = 20_000;

/// Opens a stream where it left off. It blocks.
pub type OpenStream = Box<dyn FnOnce(Start) -> Result<Box<dyn StreamSource>> + Send>;

/// For each micro-batch, the runner calls `next`, saves the `offsets`, writes the rows, calls `advance` and saves the
/// `offsets` again. So a call of `next` also says that all earlier rows are done with, and may be acknowledged.
#[async_trait]
pub trait StreamSource: Send {
    /// Waits for rows and claims them. It gives none if only the offsets have changed, or if a preview finds none.
    async fn next(&mut self, context: &Context) -> Result<Arc<dyn ClaimedRows>>;
    /// Takes the place of the first `next` if the saved offsets have a claim: those rows that are still there, in the
    /// same order, and no others.
    async fn again(&mut self, context: &Context) -> Result<Arc<dyn ClaimedRows>>;
    /// Moves past the claimed rows.
    fn advance(&mut self);
    /// How far it has come, and what it has claimed.
    fn offsets(&self) -> Result<Offsets>;

    /// Returns once nothing of it is left running.
    async fn close(&mut self) {}
}

/// The rows of one micro-batch.
pub trait ClaimedRows: Send + Sync {
    fn is_empty(&self) -> bool;
    /// Puts them out, each with an [identity](Output::identify). It blocks.
    fn read(&self, output: Output) -> Result<Output>;
}

#[derive(Clone)]
pub struct Offsets {
    /// For users.
    pub shown: String,
    pub details: serde_json::Value,
}

impl Offsets {
    pub fn new(shown: String, details: &impl Serialize) -> Result<Self> {
        Ok(Self { shown, details: serde_json::to_value(details).map_err(std::io::Error::from)? })
    }
}

pub enum Start {
    Beginning,
    /// The same, without waiting for anything.
    Preview,
    /// The `details` of its offsets.
    Saved(serde_json::Value),
    /// What a user has typed.
    Set(String),
}

impl Start {
    pub fn state<T: DeserializeOwned + Default>(&self) -> Result<T> {
        match self {
            Self::Saved(details) => T::deserialize(details).map_err(|_| damaged_cursor()),
            Self::Beginning | Self::Preview | Self::Set(_) => Ok(T::default()),
        }
    }
}

pub fn damaged_cursor() -> Error {
    Error::new("the saved cursor cannot be read; reset it to start from the beginning")
}
