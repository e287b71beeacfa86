//! The end of an origin into which it puts its rows.

use std::sync::Arc;

use heddle_model::ColumnType;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use super::{Batch, Fault, Kind, MAX_COLUMNS, Place, Value};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::thread::with_heartbeat;
use crate::values::Notation;

const BATCHES_AHEAD: usize = 2;

/// What is known of a column's type before its values are seen.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Typing {
    Inferred,
    /// Declared by an origin that does not enforce it, as SQLite does not.
    Hinted(ColumnType),
    /// Enforced by the origin.
    Fixed(ColumnType),
    /// Asked for by the user, who thereby accepts that `007` becomes 7.
    Requested(ColumnType),
}

impl Typing {
    pub fn stated(self) -> Option<ColumnType> {
        match self {
            Self::Inferred => None,
            Self::Hinted(kind) | Self::Fixed(kind) | Self::Requested(kind) => Some(kind),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Field {
    pub name: String,
    pub typing: Typing,
    /// A PostgreSQL type that says more than the column type does, such as `uuid`.
    pub postgres_type: Option<String>,
}

impl Field {
    pub fn new(name: &str, typing: Typing) -> Self {
        Self { name: name.to_owned(), typing, postgres_type: None }
    }
}

/// The columns so far. Later rows may add more, but never move or remove one.
#[derive(Clone, Debug, Default)]
pub(crate) struct Shape {
    pub fields: Vec<Field>,
    pub notation: Notation,
    /// The rows are JSON objects, which may leave out keys.
    pub from_json: bool,
}

pub(crate) struct Chunk {
    pub shape: Arc<Shape>,
    pub batch: Batch,
}

pub(crate) struct Output {
    pub context: Context,
    shape: Arc<Shape>,
    batch: Batch,
    max_batch_rows: usize,
    sender: mpsc::Sender<Chunk>,
    /// That of the next row, if the origin tells its rows apart itself.
    occurrence: Option<u64>,
    has_halted: bool,
}

impl Output {
    /// An origin that sends to a dropped receiver fails as if it had been stopped.
    pub fn new(context: Context, max_batch_rows: usize) -> (Self, mpsc::Receiver<Chunk>) {
        let (sender, receiver) = mpsc::channel(BATCHES_AHEAD);
        let (shape, batch) = Default::default();
        (Self { context, shape, batch, max_batch_rows, sender, occurrence: None, has_halted: false }, receiver)
    }

    pub fn fields(&self) -> &[Field] {
        &self.shape.fields
    }

    pub fn shape_mut(&mut self) -> &mut Shape {
        Arc::make_mut(&mut self.shape)
    }

    /// Returns the new column's position.
    pub fn add_field(&mut self, field: Field) -> Result<usize> {
        let fields = &mut self.shape_mut().fields;
        if fields.len() == MAX_COLUMNS {
            return Err(Error::new(format!("the rows have more columns than the limit of {MAX_COLUMNS}")));
        }
        fields.push(field);
        Ok(fields.len() - 1)
    }

    pub fn max_batch_rows(&self) -> usize {
        self.max_batch_rows
    }

    pub fn next_row_number(&self) -> u64 {
        self.batch.next_number()
    }

    /// To be called before the first row, which then has the next number.
    pub fn number_after(&mut self, number: u64) {
        self.batch.skip_numbers(number);
    }

    /// Says where the next rows are from, as a hash that is the same whenever they are read. Their idempotency keys
    /// then rest on that, and not on the equal rows before them. Either all of an origin's rows have one, or none.
    pub fn identify(&mut self, place: u64) {
        self.occurrence = Some(place / 2 + 1);
    }

    /// Whether a row was rejected, and the pipeline does not go on after one.
    pub fn has_halted(&self) -> bool {
        self.has_halted
    }

    pub fn start_file(&mut self, name: &str) -> Result<()> {
        self.flush_blocking()?;
        self.batch.set_file(name);
        Ok(())
    }

    #[inline]
    pub fn push(&mut self, value: Value<'_>) -> Result<()> {
        self.batch.push(value)
    }

    pub async fn end_row(&mut self) -> Result<()> {
        self.batch.end_row(None);
        if self.is_full() {
            self.flush().await?;
            // A quick origin never has to wait, and would keep this task from the load beside it.
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    pub fn end_row_blocking(&mut self, line: Option<u64>) -> Result<()> {
        self.batch.end_row(line);
        if let Some(occurrence) = &mut self.occurrence {
            self.batch.identify_last(*occurrence);
            *occurrence += 1;
        }
        if self.is_full() { self.flush_blocking() } else { Ok(()) }
    }

    /// Takes the place of a row that cannot be read, given as much of it as there is to show. On `Ok` the row will be
    /// kept as failed, and the reader goes on with the next.
    pub fn reject_blocking<'a>(
        &mut self,
        shown: impl IntoIterator<Item = (&'a str, &'a str)>,
        line: Option<u64>,
        fault: &Fault,
    ) -> Result<()> {
        self.batch.abandon_row();
        self.flush_blocking()?;
        self.keep_as_failed(shown, line, fault)
    }

    pub async fn reject(&mut self, shown: &[(String, String)], fault: &Fault) -> Result<()> {
        self.batch.abandon_row();
        self.flush().await?;
        self.keep_as_failed(shown.iter().map(|(name, text)| (&name[..], &text[..])), None, fault)
    }

    fn keep_as_failed<'a>(
        &mut self,
        shown: impl IntoIterator<Item = (&'a str, &'a str)>,
        line: Option<u64>,
        fault: &Fault,
    ) -> Result<()> {
        let (names, texts): (Vec<_>, Vec<_>) = shown.into_iter().unzip();
        let line = line.and_then(|line| line.try_into().ok()).unwrap_or(0);
        let place = Place { number: self.next_row_number(), occurrence: 0, file: self.batch.file(), line };
        let row = Batch::of(place, texts.into_iter().map(|text| Value::new(Kind::Text, text)))?;
        self.batch.skip_numbers(1);
        self.context.reject_unreadable(row.row(0), &names, fault).inspect_err(|_| self.has_halted = true)
    }

    fn is_full(&self) -> bool {
        self.batch.is_full() || self.batch.len() >= self.max_batch_rows
    }

    /// Every origin ends with a flush, which delivers the columns even when there are no rows.
    pub async fn flush(&mut self) -> Result<()> {
        let chunk = self.take()?;
        with_heartbeat(self.sender.send(chunk)).await.map_err(|_| Error::stopped())
    }

    pub fn flush_blocking(&mut self) -> Result<()> {
        let chunk = self.take()?;
        self.sender.blocking_send(chunk).map_err(|_| Error::stopped())
    }

    fn take(&mut self) -> Result<Chunk> {
        self.context.check_stop()?;
        Ok(Chunk { shape: self.shape.clone(), batch: self.batch.take() })
    }
}
