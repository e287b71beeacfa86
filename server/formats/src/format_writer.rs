//! What each format implements in order to be written.

use std::io::{self, Read, Write};

use heddle_connector::{Context, Encoding};
use heddle_rows::{InputColumn, Result, RowSet, Value};

/// The file that rows are added to.
pub trait OldFile {
    /// Its bytes, unpacked.
    fn content(&self) -> Result<Box<dyn Read>>;
    fn ends_in_mid_line(&self) -> Result<bool>;
    /// For a format that is not text.
    fn rows(&self) -> Result<RowSet>;
}

pub(crate) trait FormatWriter: Encoding {
    /// Sees all rows that are to be written, before any is.
    fn survey(&mut self, _parts: &[RowSet], _: &Context) -> Result<()> {
        Ok(())
    }

    /// Writes what comes before the rows, and returns the file's columns.
    fn begin(&mut self, rows: &RowSet, old: Option<&dyn OldFile>, out: &mut dyn Write) -> Result<Vec<InputColumn>>;

    /// Writes rows that its [`Encoding`] has made.
    fn write(&mut self, rows: &[u8], out: &mut dyn Write) -> io::Result<()> {
        out.write_all(rows)
    }

    /// Writes what follows the last row.
    fn finish(&mut self, _: &mut dyn Write) -> io::Result<()> {
        Ok(())
    }

    /// Whether its file has an ending, and so is written anew when rows are added.
    fn rewrites(&self) -> bool {
        false
    }

    /// Whether its readers can tell text from numbers.
    fn shows_types(&self) -> bool {
        false
    }
}

impl Encoding for Box<dyn FormatWriter> {
    fn value(&self, column: usize, value: Value<'_>, out: &mut Vec<u8>) -> Result<(), String> {
        (**self).value(column, value, out)
    }

    fn end_row(&self, start: usize, out: &mut Vec<u8>) -> Result<(), String> {
        (**self).end_row(start, out)
    }
}

pub(crate) fn end_last_line(old: Option<&dyn OldFile>, line_end: &str, out: &mut dyn Write) -> Result<()> {
    if old.map(OldFile::ends_in_mid_line).transpose()? == Some(true) {
        out.write_all(line_end.as_bytes())?;
    }
    Ok(())
}

/// For a format that is not written row by row, an [`Encoding`] passes each value on with its column and two tags.
pub(crate) fn push_entry(column: u32, tags: [u8; 2], value: &[u8], out: &mut Vec<u8>) {
    let ([a, b, c, d], [e, f, g, h]) = (column.to_le_bytes(), (value.len() as u32).to_le_bytes());
    out.extend_from_slice(&[a, b, c, d, tags[0], tags[1], e, f, g, h]);
    out.extend_from_slice(value);
}

/// Those that [`push_entry`] has written.
pub(crate) struct Entries<'a>(pub &'a [u8]);

impl<'a> Iterator for Entries<'a> {
    type Item = (u32, [u8; 2], &'a [u8]);

    fn next(&mut self) -> Option<Self::Item> {
        let (&[a, b, c, d, first, second, e, f, g, h], rest) = self.0.split_first_chunk()?;
        let value;
        (value, self.0) = rest.split_at(u32::from_le_bytes([e, f, g, h]) as usize);
        Some((u32::from_le_bytes([a, b, c, d]), [first, second], value))
    }
}
