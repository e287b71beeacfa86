//! Where an origin puts the rows that it reads.

use std::sync::Arc;

use heddle_rows::{
    Batch, Error, Fault, Field, Kind, MAX_COLUMNS, Provenance, Result, Shape, Value, excerpt, row_too_large,
};
use tokio::sync::mpsc;

use crate::{Context, with_heartbeat};

const BATCHES_AHEAD: usize = 2;

pub struct Chunk {
    pub shape: Arc<Shape>,
    pub batch: Batch,
}

pub struct Output {
    pub context: Context,
    shape: Arc<Shape>,
    batch: Batch,
    max_batch_rows: usize,
    sender: mpsc::Sender<Chunk>,
    /// The next row's occurrence, if the origin tells its rows apart itself.
    occurrence: Option<u64>,
    has_halted: bool,
    /// So many of the next rows of a file are left out, readable or not.
    pub rows_to_skip: u64,
    /// Heddle has written the file, so a row that is empty or like the header is a row all the same.
    pub is_own_file: bool,
}

impl Output {
    /// An origin that sends to a dropped receiver fails as if it had been stopped.
    pub fn new(context: Context, max_batch_rows: usize) -> (Self, mpsc::Receiver<Chunk>) {
        let (sender, receiver) = mpsc::channel(BATCHES_AHEAD);
        let (shape, batch, occurrence, has_halted) = Default::default();
        (
            Self {
                context,
                shape,
                batch,
                max_batch_rows,
                sender,
                occurrence,
                has_halted,
                rows_to_skip: 0,
                is_own_file: false,
            },
            receiver,
        )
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
            // A quick origin never has to wait, and would keep this task from the steps beside it.
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    pub fn end_row_blocking(&mut self, line: Option<u64>) -> Result<()> {
        if self.skips_row() {
            return self.context.check_stop();
        }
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
        if self.skips_row() {
            return Ok(());
        }
        self.batch.abandon_row();
        self.flush_blocking()?;
        self.keep_as_failed(shown, line, fault)
    }

    fn keep_as_failed<'a>(
        &mut self,
        shown: impl IntoIterator<Item = (&'a str, &'a str)>,
        line: Option<u64>,
        fault: &Fault,
    ) -> Result<()> {
        let (names, texts): (Vec<_>, Vec<_>) = shown.into_iter().unzip();
        let line = line.and_then(|line| line.try_into().ok()).unwrap_or(0);
        let place = Provenance { number: self.next_row_number(), occurrence: 0, file: self.batch.file(), line };
        let row = Batch::of(place, texts.into_iter().map(|text| Value::new(Kind::Text, text)))?;
        self.batch.skip_numbers(1);
        self.context.reject_unreadable(row.row(0), &names, fault).inspect_err(|_| self.has_halted = true)
    }

    #[inline]
    fn skips_row(&mut self) -> bool {
        let skips = self.rows_to_skip > 0;
        if skips {
            self.rows_to_skip -= 1;
            self.batch.abandon_row();
        }
        skips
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

/// A database's row that is too large to read. It becomes a failed row, which shows the start of each value.
pub struct Oversized {
    /// Each column's name, and the start of its value.
    shown: Vec<(String, String)>,
    fault: Fault,
}

impl Oversized {
    pub const SHOWN_BYTES: usize = 200;

    /// Takes each value's size, and as much of its text as there is.
    pub fn new<T: AsRef<[u8]>>(values: impl Iterator<Item = (usize, T)>, output: &Output) -> Self {
        let (mut shown, mut largest) = (Vec::new(), (0, ""));
        for (field, (size, text)) in output.fields().iter().zip(values) {
            let start = String::from_utf8_lossy(text.as_ref().get(..Self::SHOWN_BYTES).unwrap_or(text.as_ref()));
            let shown_text =
                if size > Self::SHOWN_BYTES { format!("{start}… ({size} bytes)") } else { start.into_owned() };
            shown.push((field.name.clone(), shown_text));
            largest = largest.max((size, &field.name));
        }
        let error = row_too_large().within(format!("row {}, column {}", output.next_row_number(), excerpt(largest.1)));
        Self { shown, fault: Fault { column: Some(largest.1.to_owned()), error } }
    }

    /// On `Ok` the reader goes on with the next row.
    pub async fn reject(self, output: &mut Output) -> Result<()> {
        output.batch.abandon_row();
        output.flush().await?;
        output.keep_as_failed(self.shown.iter().map(|(name, text)| (&name[..], &text[..])), None, &self.fault)
    }

    pub fn reject_blocking(self, output: &mut Output) -> Result<()> {
        output.reject_blocking(self.shown.iter().map(|(name, text)| (&name[..], &text[..])), None, &self.fault)
    }
}
