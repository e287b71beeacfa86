//! Chooses the reader of a format, and decodes text for it.

use std::fs::File;
use std::io::{Read, Seek};

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;
use futures_util::{Stream, StreamExt};
use heddle_connector::{Output, on_thread};
use heddle_model::{FileFormat, Format};
use heddle_rows::{Error, Result};
use tokio_util::bytes::Bytes;
use tokio_util::io::{StreamReader, SyncIoBridge};

use crate::csv::read::read_delimited;
use crate::json::read::{read_documents, read_lines};
use crate::lines::Lines;
use crate::plain::read_plain_lines;
use crate::workbook::open::{MAX_UNPACKED_BYTES, is_workbook};
use crate::workbook::read::read as read_workbook;

/// Reads one or more inputs into the same columns.
pub struct Parser {
    pub keys: FileFormat,
    encoding: Option<&'static Encoding>,
    pub output: Output,
}

impl Parser {
    pub fn new(keys: &FileFormat, mut output: Output) -> Result<Self> {
        output.shape_mut().notation.apply(&keys.hints);
        Ok(Self { keys: keys.clone(), encoding: encoding(keys)?, output })
    }

    /// Blocks until the input ends.
    pub fn parse(&mut self, format: Format, input: impl Read) -> Result<()> {
        let mut decoder = DecodeReaderBytesBuilder::new();
        decoder.encoding(self.encoding).bom_override(true).utf8_passthru(true).strip_bom(true);
        let (pointer, output) = (self.keys.rows.as_deref().unwrap_or_default(), &mut self.output);
        match format {
            Format::Csv | Format::Tsv => read_delimited(Lines::new(decoder.build(input)), format, &self.keys, output),
            Format::Json => read_documents(decoder.build(input), pointer, output),
            Format::Jsonl => read_lines(Lines::new(decoder.build(input)), pointer, output),
            Format::Lines => read_plain_lines(Lines::new(decoder.build(input)), output),
            Format::Xlsx => return self.parse_file(format, spooled(input.take(MAX_UNPACKED_BYTES))?),
            Format::Parquet => return self.parse_file(format, spooled(input)?),
        }?;
        self.output.flush_blocking()
    }

    /// The same for a format that is read from its end, which is thus spared a copy.
    pub fn parse_file(&mut self, format: Format, file: File) -> Result<()> {
        match format {
            Format::Parquet => {
                crate::parquet::read::read(file, &mut self.output).and_then(|()| self.output.flush_blocking())
            }
            _ => self.parse_workbook(file),
        }
    }

    /// Many programs give text the name of a workbook, so that Excel opens it.
    fn parse_workbook(&mut self, mut file: File) -> Result<()> {
        let mut start = Vec::new();
        file.rewind().and_then(|()| (&file).take(1_000).read_to_end(&mut start)).and_then(|_| file.rewind())?;
        let (text, ..) = UTF_8.decode(&start);
        if text.trim_start().starts_with('<') {
            return Err(Error::new(
                "it is a web page or XML under the name of a workbook; open it in a spreadsheet program, and save it as .xlsx or .csv",
            ));
        } else if !is_workbook(&start)
            && self.keys.sheet.is_none()
            && !text.contains('\0')
            && text.contains([',', ';', '\t', '|'])
        {
            self.output
                .context
                .warn("it is text under the name of a workbook, and was read as CSV; set `format` to confirm that");
            return self.parse(Format::Csv, Box::new(file) as Box<dyn Read>);
        }
        read_workbook(&file, &self.keys, &mut self.output)?;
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
pub(crate) fn encoding(keys: &FileFormat) -> Result<Option<&'static Encoding>> {
    let Some(label) = &keys.encoding else { return Ok(None) };
    let encoding = Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(|| {
        Error::new(format!("`encoding` is `{label}`, which is not known; try windows-1252, utf-16le or the like"))
    })?;
    Ok(Some(encoding).filter(|encoding| *encoding != UTF_8))
}

/// A stream of a format that is read from its end is kept in a file first.
fn spooled(mut input: impl Read) -> Result<File> {
    let mut file = tempfile::tempfile()?;
    std::io::copy(&mut input, &mut file)?;
    Ok(file)
}
