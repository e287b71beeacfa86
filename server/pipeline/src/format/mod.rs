//! Turns bytes into rows, whether they come from a file, a command or an HTTP reply.

mod delimited;
mod events;
mod growing;
mod json;
mod layout;
mod lines;
mod record;
mod workbook;
pub(crate) mod write;

use std::io::Read;

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;
use futures_util::{Stream, StreamExt};
use heddle_model::{ColumnType, Format, Origin};
use tokio_util::bytes::Bytes;
use tokio_util::io::{StreamReader, SyncIoBridge};

pub(crate) use self::events::read_events;
pub(crate) use self::growing::{Cutter, HEAD_BYTES, MAX_LINE_BYTES, Spot, Stretch};
pub(crate) use self::json::compact;
use self::lines::{Line, Lines};
use crate::error::{Error, Result};
use crate::rows::{Field, Kind, Output, Typing, Value};
use crate::thread::on_thread;

/// Reads one or more inputs into the same columns.
pub(crate) struct Parser {
    pub origin: Origin,
    encoding: Option<&'static Encoding>,
    pub output: Output,
}

impl Parser {
    pub fn new(origin: &Origin, mut output: Output) -> Result<Self> {
        output.shape_mut().notation = origin.into();
        Ok(Self { origin: origin.clone(), encoding: encoding(origin)?, output })
    }

    /// Blocks until the input ends.
    pub fn parse(&mut self, format: Format, input: impl Read) -> Result<()> {
        if format == Format::Xlsx {
            return self.parse_workbook(workbook::spooled(input)?);
        }
        let mut decoder = DecodeReaderBytesBuilder::new();
        let text = decoder.encoding(self.encoding).bom_override(true).utf8_passthru(true).strip_bom(true).build(input);
        let pointer = self.origin.rows.as_deref().unwrap_or_default();
        match format {
            Format::Csv | Format::Tsv => delimited::read(Lines::new(text), format, &self.origin, &mut self.output),
            Format::Json => json::read_documents(text, pointer, &mut self.output),
            Format::Jsonl => json::read_lines(Lines::new(text), pointer, &mut self.output),
            _ => read_plain_lines(Lines::new(text), &mut self.output),
        }?;
        self.output.flush_blocking()
    }

    pub fn parse_workbook(&mut self, file: std::fs::File) -> Result<()> {
        workbook::read(&file, &self.origin, &mut self.output)?;
        self.output.flush_blocking()
    }

    /// Parses bytes as they arrive. The stream has been dropped when this returns.
    pub async fn parse_stream<S>(mut self, format: Format, bytes: S) -> Result<()>
    where
        S: Stream<Item = std::io::Result<Bytes>> + Send + 'static,
    {
        let context = self.output.context.clone();
        let bytes = Box::pin(bytes.take_until(context.stop.clone().cancelled_owned()));
        let input = SyncIoBridge::new(StreamReader::new(bytes));
        let parsed = on_thread(move || self.parse(format, input)).await;
        // A stop looks like the end of the input to the parser.
        context.check_stop().and(parsed)
    }
}

/// Nothing for UTF-8, which is checked line by line, as a decoder would hide bad bytes behind a replacement character.
fn encoding(origin: &Origin) -> Result<Option<&'static Encoding>> {
    let Some(label) = &origin.encoding else { return Ok(None) };
    let encoding = Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(|| {
        Error::new(format!("`encoding` is `{label}`, which is not known; try windows-1252, utf-16le or the like"))
    })?;
    Ok(Some(encoding).filter(|encoding| *encoding != UTF_8))
}

/// The names in the first record of a CSV file, and whether its line ends in CRLF. Nothing if the input is empty.
pub(crate) fn csv_header(input: impl Read, delimiter: u8) -> Result<Option<(Vec<String>, bool)>> {
    let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
    let (mut lines, mut record) = (Lines::new(text), record::Record::new(delimiter));
    while let Some(line) = lines.next()? {
        if record.feed(line)? {
            return Ok(Some((
                record.cells().map(|cell| cell.text.trim().to_owned()).collect(),
                line.text.ends_with("\r\n"),
            )));
        }
    }
    record.check_closed().map(|()| None)
}

fn read_plain_lines(mut lines: Lines<impl Read>, output: &mut Output) -> Result<()> {
    add_line_field(output)?;
    while let Some(line) = lines.next()? {
        write_plain_line(line, output)?;
    }
    Ok(())
}

fn add_line_field(output: &mut Output) -> Result<()> {
    if output.fields().is_empty() {
        output.add_field(Field::new("line", Typing::Fixed(ColumnType::Text)))?;
    }
    Ok(())
}

fn write_plain_line(line: Line<'_>, output: &mut Output) -> Result<()> {
    output.push(Value::new(Kind::Text, line.content()))?;
    output.end_row_blocking(Some(line.number))
}
