//! Turns rows into the bytes that a destination reads, and rejects those that it could not hold.

use std::ops::Range;

use heddle_rows::{Batch, ColumnReader, Result, Row, Value};

use crate::Context;

/// How a destination spells a row. An error says why it cannot.
pub trait Encoding: Send + 'static {
    fn value(&self, column: usize, value: Value<'_>, out: &mut Vec<u8>) -> Result<(), String>;

    /// The row starts at `start`.
    fn end_row(&self, start: usize, out: &mut Vec<u8>) -> Result<(), String>;
}

/// The rows of a batch that could be encoded.
pub struct Encoded {
    batch: Batch,
    pub bytes: Vec<u8>,
    /// For each: its position in the batch, and where its bytes end.
    rows: Vec<(usize, usize)>,
}

impl Encoded {
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn bytes_of(&self, rows: Range<usize>) -> &[u8] {
        let start = |row: usize| row.checked_sub(1).map_or(0, |before| self.rows[before].1);
        &self.bytes[start(rows.start)..start(rows.end)]
    }

    /// It may block.
    pub fn reject(&self, index: usize, column: Option<&str>, problem: &str, context: &Context) -> Result<()> {
        context.reject(self.batch.row(self.rows[index].0), column, problem)
    }
}

pub struct Encoder<E> {
    pub readers: Vec<ColumnReader>,
    pub encoding: E,
    pub context: Context,
}

impl<E: Encoding> Encoder<E> {
    /// With `is_repeat`, the batch's bad rows have been rejected already. It may block.
    pub fn encode(&mut self, batch: Batch, is_repeat: bool) -> Result<Encoded> {
        self.context.check_stop()?;
        let (mut bytes, mut rows) = (Vec::with_capacity(batch.bytes()), Vec::with_capacity(batch.len()));
        for (index, row) in batch.rows().enumerate() {
            let start = bytes.len();
            match self.encode_row(row, &mut bytes) {
                Ok(()) => rows.push((index, bytes.len())),
                Err((column, problem)) => {
                    bytes.truncate(start);
                    if !is_repeat {
                        self.context.reject(row, column.map(|column| self.readers[column].column.name()), &problem)?;
                    }
                }
            }
        }
        Ok(Encoded { batch, bytes, rows })
    }

    fn encode_row(&mut self, row: Row<'_>, out: &mut Vec<u8>) -> Result<(), (Option<usize>, String)> {
        let start = out.len();
        for (column, reader) in self.readers.iter_mut().enumerate() {
            let value = reader.convert(row).map_err(|(_, problem)| (Some(column), problem))?;
            self.encoding.value(column, value, out).map_err(|problem| (Some(column), problem))?;
        }
        self.encoding.end_row(start, out).map_err(|problem| (None, problem))
    }
}
