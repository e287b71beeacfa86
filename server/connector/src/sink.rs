//! Where rows go: all at once, or one by one.

use std::sync::Arc;

use async_trait::async_trait;
use heddle_rows::{Cell, Fault, Field, Result};
use serde::{Deserialize, Serialize};

use crate::{Context, Load, Output, Reader, Retries, TablePosition};

#[derive(Clone)]
pub enum Sink {
    Bulk(Arc<dyn BulkSink>),
    Rows(Arc<dyn RowSink>),
}

#[derive(Clone, Copy)]
pub struct SinkOptions<'a> {
    /// The destination's `table`, or its default.
    pub table: &'a str,
    /// The sink is for a `write` step.
    pub is_step: bool,
}

/// A table, a file or the like.
#[async_trait]
pub trait BulkSink: Send + Sync {
    /// Commits all of the load or none of it, with its receipt and its position, and returns how many rows that were.
    /// An append whose receipt is there already adds nothing.
    async fn load(&self, load: Load, context: &Context) -> Result<u64>;

    /// Whether an append with this ID was committed.
    async fn has_receipt(&self, _load_id: &str, _: &Context) -> Result<bool> {
        Ok(false)
    }

    /// What it has, as far as a cursor depends on that.
    async fn state(&self, _: &Context) -> Result<SinkState> {
        Ok(SinkState::default())
    }

    /// The highest value of one of its columns.
    async fn latest(&self, _column: &str, _: &Context) -> Result<Option<String>> {
        Ok(None)
    }

    /// Whether it can take a load whose spool is still being filled, and undo it if that turns out too early.
    fn loads_early(&self) -> bool {
        false
    }

    /// A fast path: makes a load of the origin's rows without reading their values. Nothing if it cannot, and all is
    /// as it was.
    async fn copy(&self, _origin: &dyn Reader, _: &dyn MakeLoad, _: &Context) -> Result<Option<u64>> {
        Ok(None)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SinkState {
    /// A hash of where it is.
    pub id: u64,
    pub is_table: bool,
    pub content: Content,
    /// Changes when the table is dropped and made again, as far as the database shows that.
    pub table_id: Option<String>,
    /// Heddle made the table.
    pub is_own: bool,
    /// The pipeline that wrote the table last, if that is on record.
    pub writer: Option<String>,
    /// Nothing if it can hold none.
    pub positions: Option<Vec<TablePosition>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Content {
    /// It cannot be asked, like an API.
    #[default]
    Unknown,
    Missing,
    Empty,
    Rows,
}

/// An API or the like.
#[async_trait]
pub trait RowSink: Send + Sync {
    /// What it does with a message, such as `POST`.
    fn method(&self) -> &str;
    /// Whether a body must be JSON.
    fn takes_json(&self) -> bool;
    /// An error is for all of the message's rows.
    async fn send(&self, message: Message, retries: &Retries, context: &Context) -> Result<Answer>;
}

/// One row, or one batch of rows.
#[derive(Default)]
pub struct Message {
    pub path: String,
    pub body: String,
    /// The same whenever these rows are sent again.
    pub idempotency_key: String,
    /// For each row: the value by which the reply knows it, if `results.match` names one.
    pub rows: Vec<Option<String>>,
}

/// For each row of a message: its item or else the reply, which is NULL unless it is kept; or why the row has failed.
pub type Answer = Vec<Result<Cell, Fault>>;

/// Makes a load for rows of these columns, which are not in its spool. Before that it may look at their table.
#[async_trait]
pub trait MakeLoad: Sync {
    async fn make(&self, fields: Vec<Field>, table: &mut dyn HeldTable) -> Result<Load>;
}

/// An origin's table, in the snapshot from which it is about to be copied.
#[async_trait]
pub trait HeldTable: Send {
    async fn read(&mut self, column: &str, rows: TopRows, output: Output) -> Result<()>;
}

pub enum TopRows {
    /// The column alone, with so many of its highest values.
    Highest(usize),
    /// The whole rows from this value on, and those without a value.
    From(String),
}
