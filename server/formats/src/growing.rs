//! Reads a stretch of a file that is still being written. Each record stands alone: one that cannot be read is a failed
//! row, whatever is wrong with it, since the file cannot be mended and read again.

use std::borrow::Cow;

use encoding_rs::Encoding;
use heddle_connector::Output;
use heddle_model::{FileFormat, Format};
use heddle_rows::{Cause, Error, Result};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::csv::header::Header;
use crate::csv::layout::{Layout, SAMPLE_LINES};
use crate::csv::record::{Record, Syntax};
use crate::json::read::Rows;
use crate::lines::{Line, not_utf8};
use crate::parser::encoding;
use crate::plain::{add_line_field, write_plain_line};

pub const MAX_LINE_BYTES: usize = 1 << 20;
/// A CSV file's header is looked for in so many of its first bytes.
pub const HEAD_BYTES: usize = 128 << 10;
/// A quote that is still open after so many lines is taken for a mistake.
const MAX_RECORD_LINES: u64 = 1_000;
/// How much of an overlong line its failed row keeps.
const SHOWN_BYTES: usize = 4 << 10;
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// A place between two records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Spot {
    pub offset: u64,
    /// How many lines are before it.
    pub lines: u64,
    /// It is in a line that was too long, whose rest is passed over.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub in_long_line: bool,
}

/// A range of a file's bytes.
pub struct Stretch {
    pub file: String,
    /// Tells the file from others that have had its name.
    pub file_id: u64,
    /// The first bytes of a CSV file.
    pub head: Vec<u8>,
    pub start: Spot,
    pub bytes: Vec<u8>,
}

/// A record, or bytes that cannot be read as one.
struct Piece<'a> {
    start: Spot,
    bytes: &'a [u8],
    text: Result<Cow<'a, str>>,
}

/// Finds the whole records in a [`Stretch`], and reads them.
#[derive(Clone)]
pub struct Cutter {
    keys: FileFormat,
    format: Format,
    encoding: Option<&'static Encoding>,
}

impl Cutter {
    pub fn new(format: Format, keys: &FileFormat) -> Result<Self> {
        let encoding = encoding(keys)?;
        if let Some(wide) = encoding.filter(|encoding| !encoding.is_ascii_compatible()) {
            let message = format!("`tail` cannot find the lines of {} text; `directory` reads it", wide.name());
            return Err(Error::new(message));
        }
        Ok(Self { keys: keys.clone(), format, encoding })
    }

    pub fn needs_head(&self) -> bool {
        matches!(self.format, Format::Csv | Format::Tsv)
    }

    /// Cuts a stretch down to its whole records, up to so many, and returns where they end and how many they are. With
    /// `is_last`, nothing more will be written, and so no record waits for its end.
    pub fn cut(&self, stretch: &mut Stretch, max_records: usize, is_last: bool) -> (Spot, usize) {
        let mut pieces = self.pieces(stretch, self.layout(&stretch.head).map(|layout| layout.syntax), is_last);
        let count = pieces.by_ref().take(max_records).count();
        let end = pieces.at;
        stretch.bytes.truncate((end.offset - stretch.start.offset) as usize);
        // What comes later must not change how the stretch is read.
        stretch.head.truncate(end.offset.try_into().unwrap_or(usize::MAX));
        (end, count)
    }

    /// Reads a stretch that has been cut. It blocks.
    pub fn read(&self, stretch: &Stretch, output: &mut Output) -> Result<()> {
        output.start_file(&stretch.file)?;
        output.shape_mut().notation.apply(&self.keys.hints);
        match self.format {
            Format::Csv | Format::Tsv => self.read_delimited(stretch, output),
            Format::Jsonl => {
                let mut rows = Rows::new(self.keys.rows.as_deref().unwrap_or_default(), output);
                self.pieces(stretch, None, true).try_for_each(|piece| {
                    let read = piece.begin(stretch, rows.output).and_then(|line| rows.read_line(line));
                    piece.end(read, rows.output)
                })
            }
            Format::Json | Format::Xlsx | Format::Parquet => Err(Error::new("`tail` reads csv, tsv, jsonl or lines")),
            Format::Lines => {
                add_line_field(output)?;
                self.pieces(stretch, None, true).try_for_each(|piece| {
                    let read = piece.begin(stretch, output).and_then(|line| write_plain_line(line, output));
                    piece.end(read, output)
                })
            }
        }
    }

    fn read_delimited(&self, stretch: &Stretch, output: &mut Output) -> Result<()> {
        let layout = self.layout(&stretch.head);
        let syntax = layout.as_ref().map(|layout| layout.syntax);
        output.shape_mut().notation.doubts_point |= layout.as_ref().is_some_and(Layout::doubts_point);
        let lines_before =
            layout.as_ref().map_or(self.first_line() - 1, |layout| layout.first_line - u64::from(!layout.has_header));
        let missing = || Error::new(format!("the file has no header in its first {} KiB", HEAD_BYTES >> 10));
        let mut header = layout.ok_or_else(missing).and_then(|layout| {
            let mut pieces = Pieces { cutter: self, rest: &stretch.head, at: Spot::default(), syntax, is_last: true };
            let piece = pieces.find(|piece| piece.start.lines + 1 >= layout.first_line).ok_or_else(missing)?;
            let mut record = layout.syntax.record();
            feed(&mut record, Line { text: &piece.text?, number: layout.first_line })?;
            Header::new(&record, &layout, &self.keys, output).map_err(|error| error.within("the header"))
        });
        let mut record = syntax.unwrap_or(Syntax::of(b',')).record();
        for piece in self.pieces(stretch, syntax, true) {
            if piece.start.lines >= lines_before && !piece.bytes.trim_ascii().is_empty() {
                let read = piece.begin(stretch, output).and_then(|line| feed(&mut record, line)).and_then(|()| {
                    let header = header.as_mut().map_err(|error| error.clone())?;
                    if header.is_row(&record, output) { header.write(&record, output) } else { Ok(()) }
                });
                piece.end(read, output)?;
            }
        }
        Ok(())
    }

    fn first_line(&self) -> u64 {
        self.keys.header_row.unwrap_or(1).max(1).into()
    }

    /// Nothing unless it is a CSV file whose header has been written.
    fn layout(&self, head: &[u8]) -> Option<Layout> {
        let head = head.strip_prefix(BYTE_ORDER_MARK).unwrap_or(head);
        let whole = &head[..=memchr::memrchr(b'\n', head)?];
        let text = self.decode(whole).unwrap_or_else(|| String::from_utf8_lossy(whole));
        let lines = text.split_inclusive('\n').zip(1..).map(|(text, number)| Line { text, number });
        let sample: Vec<_> = lines.skip_while(|line| line.number < self.first_line()).take(SAMPLE_LINES).collect();
        Layout::detect(&sample, self.format, &self.keys)
    }

    fn decode<'a>(&self, bytes: &'a [u8]) -> Option<Cow<'a, str>> {
        match self.encoding {
            Some(encoding) => Some(encoding.decode_without_bom_handling(bytes).0),
            None => str::from_utf8(bytes).ok().map(Cow::Borrowed),
        }
    }

    fn pieces<'a>(&'a self, stretch: &'a Stretch, syntax: Option<Syntax>, is_last: bool) -> Pieces<'a> {
        Pieces { cutter: self, rest: &stretch.bytes, at: stretch.start, syntax, is_last }
    }
}

/// Fills a record from all of its lines.
fn feed(record: &mut Record, lines: Line<'_>) -> Result<()> {
    for (text, number) in lines.text.split_inclusive('\n').zip(lines.number..) {
        record.feed(Line { text, number })?;
    }
    record.check_closed()
}

impl Piece<'_> {
    fn begin(&self, stretch: &Stretch, output: &mut Output) -> Result<Line<'_>> {
        output.identify(xxh3_64_with_seed(&self.start.offset.to_le_bytes(), stretch.file_id));
        Ok(Line { text: self.text.as_ref().map_err(Error::clone)?, number: self.start.lines + 1 })
    }

    fn end(&self, read: Result<()>, output: &mut Output) -> Result<()> {
        match read {
            Err(error) if !error.is_stopped() && !output.has_halted() => {
                let length = if self.bytes.len() > MAX_LINE_BYTES { SHOWN_BYTES } else { self.bytes.len() };
                let shown = String::from_utf8_lossy(&self.bytes[..length]);
                let fault = Error { cause: Cause::Row, ..error }.into();
                let shown = [("line", shown.trim_end_matches(['\r', '\n']))];
                output.reject_blocking(shown, Some(self.start.lines + 1), &fault)
            }
            read => read,
        }
    }
}

/// The whole records at the start of some bytes.
struct Pieces<'a> {
    cutter: &'a Cutter,
    rest: &'a [u8],
    at: Spot,
    /// Set for CSV, where a record may span lines.
    syntax: Option<Syntax>,
    is_last: bool,
}

impl<'a> Pieces<'a> {
    fn pass(&mut self, length: usize) -> &'a [u8] {
        let (passed, rest) = self.rest.split_at(length);
        self.rest = rest;
        self.at.offset += length as u64;
        self.at.lines += memchr::memchr_iter(b'\n', passed).count() as u64;
        passed
    }

    /// Passes over what belongs to no record.
    fn pass_filling(&mut self) {
        if self.at.in_long_line {
            let end = memchr::memchr(b'\n', self.rest);
            self.pass(end.map_or(self.rest.len(), |end| end + 1));
            self.at.in_long_line = end.is_none();
        }
        if self.at.offset == 0 && self.rest.starts_with(BYTE_ORDER_MARK) {
            self.pass(BYTE_ORDER_MARK.len());
        }
        // A program that goes on at its old offset after a truncation leaves zeros before its lines.
        self.pass(self.rest.iter().take_while(|byte| **byte == 0).count());
    }

    /// Where the line that starts at an index ends. Nothing while it is half written.
    fn line_end(&self, from: usize) -> Option<usize> {
        let end = memchr::memchr(b'\n', &self.rest[from..]).map(|end| from + end + 1);
        end.or(Some(self.rest.len()).filter(|end| self.is_last && *end > from))
    }

    /// Where the CSV record ends that starts with the first line, or why that line starts none. Nothing while its
    /// quote may yet be closed.
    fn record_end(&self, record: &mut Record, first_end: usize) -> Option<Result<usize>> {
        let (mut start, mut end, first) = (0, first_end, self.at.lines + 1);
        for number in first..first + MAX_RECORD_LINES {
            let line = &self.rest[start..end];
            let text = self.cutter.decode(line).unwrap_or_else(|| String::from_utf8_lossy(line));
            match record.feed(Line { text: &text, number }) {
                Ok(true) => return Some(Ok(end)),
                Err(error) if number == first => return Some(Err(error)),
                Err(_) => break,
                Ok(false) => {}
            }
            (start, end) = match self.line_end(end) {
                Some(next) if next <= MAX_LINE_BYTES => (end, next),
                None if !self.is_last && self.rest.len() <= MAX_LINE_BYTES => return None,
                _ => break,
            };
        }
        Some(Err(record.error("a quote is opened and never closed")))
    }
}

impl<'a> Iterator for Pieces<'a> {
    type Item = Piece<'a>;

    fn next(&mut self) -> Option<Piece<'a>> {
        self.pass_filling();
        let (start, line_end) = (self.at, self.line_end(0));
        if line_end.unwrap_or(self.rest.len()) > MAX_LINE_BYTES {
            let message = format!("line {} is longer than the limit of {} MiB", start.lines + 1, MAX_LINE_BYTES >> 20);
            let bytes = self.pass(line_end.unwrap_or(self.rest.len()));
            self.at.in_long_line = !bytes.ends_with(b"\n");
            return Some(Piece { start, bytes, text: Err(Error::new(message)) });
        }
        let mut end = Ok(line_end?);
        if let Some(syntax) = self.syntax
            && memchr::memchr(b'"', &self.rest[..line_end?]).is_some()
        {
            end = self.record_end(&mut syntax.record(), line_end?)?;
        }
        // After a broken record, the next is looked for from its second line on.
        let bytes = self.pass(*end.as_ref().unwrap_or(&line_end?));
        let text = end.and_then(|_| self.cutter.decode(bytes).ok_or_else(|| not_utf8(start.lines + 1)));
        Some(Piece { start, bytes, text })
    }
}
