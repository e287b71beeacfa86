//! Reads CSV and TSV.

use std::io::Read;

use heddle_model::{Format, Origin};

use super::layout::Layout;
use super::lines::Lines;
use super::record::{Cell, Record};
use crate::error::{Error, Result, excerpt};
use crate::rows::{Field, Kind, MAX_COLUMNS, Output, Typing, Value, position};

pub(super) const SAMPLE_LINES: usize = 100;

pub(super) fn read(mut lines: Lines<impl Read>, format: Format, origin: &Origin, output: &mut Output) -> Result<()> {
    let no_header = || match origin.header_row {
        Some(line) => Error::new(format!("there is no header on line {}, which `header_row` names", line.get())),
        None => Error::new("there is no header: the input is empty"),
    };
    for _ in 1..origin.header_row.map_or(1, |line| line.get()) {
        lines.next()?.ok_or_else(no_header)?;
    }
    let layout = Layout::detect(&lines.peek(SAMPLE_LINES)?, format, origin).ok_or_else(no_header)?;
    // Spreadsheets write semicolons where the comma is the decimal mark.
    output.shape_mut().notation.doubts_point |= layout.delimiter == b';';

    let mut record = Record::new(layout.delimiter);
    let mut header = None;
    while let Some(line) = lines.next()? {
        if line.number < layout.header_line || !record.feed(line)? {
            continue;
        }
        match &header {
            None => header = Some(Header::new(&record, &layout, output)?),
            Some(header) => header.write(&record, origin.null.as_deref(), output)?,
        }
    }
    record.check_closed()
}

pub(super) struct Header {
    record: Record,
    /// For each of the output's columns, which cell fills it.
    cells: Vec<Option<usize>>,
    /// The cells that have no name and are expected to stay empty.
    unnamed: Vec<usize>,
    /// How many cells a row must have.
    width: usize,
    /// The header has a space after each delimiter, so such a space in a row is no part of its value.
    is_spaced: bool,
    /// The header has a name without quotes, so quotes in a row mean text, even around the word for NULL.
    quotes_sparingly: bool,
}

impl Header {
    pub fn new(record: &Record, layout: &Layout, output: &mut Output) -> Result<Self> {
        if layout.skips_title {
            let line = layout.header_line;
            output.context.warn(&format!(
                "line {line} was taken as the header, and the text above it as a title; set `header_row` to confirm or change that"
            ));
        }
        let is_spaced =
            record.len() > 1 && record.cells().skip(1).all(|cell| !cell.quoted && cell.text.starts_with(' '));
        let mut header = Self {
            record: record.clone(),
            cells: vec![None; output.fields().len()],
            unnamed: Vec::new(),
            width: 0,
            is_spaced,
            quotes_sparingly: record.cells().any(|cell| !cell.quoted),
        };
        for (index, cell) in record.cells().enumerate() {
            let name = match cell.text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}') {
                name if name.contains('\0') => {
                    return Err(
                        record.error("the header is not text; if this is UTF-16, set `encoding` to \"utf-16le\"")
                    );
                }
                "" if layout.filled.get(index) == Some(&true) => format!("column_{}", index + 1),
                "" => {
                    header.unnamed.push(index);
                    continue;
                }
                name => name.to_owned(),
            };
            match position(output.fields().iter().map(|field| field.name.as_str()), &name) {
                Some(column) if header.cells[column].is_some() => {
                    return Err(record.error(&format!(
                        "the header has the column {} twice; if the header is on another line, set `header_row`",
                        excerpt(&name)
                    )));
                }
                Some(column) => header.cells[column] = Some(index),
                None => {
                    output.add_field(Field::new(&name, Typing::Inferred))?;
                    header.cells.push(Some(index));
                }
            }
            header.width = index + 1;
        }
        Ok(header)
    }

    pub fn write(&self, record: &Record, null: Option<&str>, output: &mut Output) -> Result<()> {
        // In a single column, `""` is the only way to write empty text.
        if record.cells().all(Cell::is_blank) && !(self.width == 1 && record.cell(0).quoted) {
            return Ok(());
        }
        if self.is_repeated_by(record) {
            output.context.warn("the header is repeated among the rows, and the repeats were left out");
            return Ok(());
        }
        if let Err(error) = self.check_width(record) {
            let names: Vec<String> = (0..record.len().min(MAX_COLUMNS)).map(|index| self.name(index)).collect();
            let shown = names.iter().map(String::as_str).zip(record.cells().map(|cell| cell.text));
            return output.reject_blocking(shown, Some(record.line), &error.into());
        }
        for cell in &self.cells {
            output.push(cell.map_or(Value::NULL, |index| self.value(record, index, null)))?;
        }
        output.end_row_blocking(Some(record.line))
    }

    fn name(&self, index: usize) -> String {
        let name = self.record.cells().nth(index).map(|cell| cell.text.trim()).filter(|name| !name.is_empty());
        name.map_or_else(|| format!("column_{}", index + 1), str::to_owned)
    }

    /// As when files are joined, or a report has pages.
    fn is_repeated_by(&self, record: &Record) -> bool {
        self.width > 1 && record.cells().map(|cell| cell.text).eq(self.record.cells().map(|cell| cell.text))
    }

    fn check_width(&self, record: &Record) -> Result<()> {
        if record.len() < self.width || record.len() > self.width && record.filled_len() > self.record.len() {
            let (cells, columns, header_line) = (record.len(), self.width, self.record.line);
            let advice = if cells > columns { "; a value that holds the delimiter needs quotes" } else { "" };
            let noun = if cells == 1 { "value" } else { "values" };
            return Err(
                record.error(&format!("{cells} {noun}, but the header on line {header_line} has {columns}{advice}"))
            );
        }
        match self.unnamed.iter().find(|index| **index < record.len() && !record.cell(**index).is_blank()) {
            Some(index) => Err(record.error(&format!("value {} has no name in the header", index + 1))),
            None => Ok(()),
        }
    }

    #[inline]
    fn value<'a>(&self, record: &'a Record, index: usize, null: Option<&str>) -> Value<'a> {
        let mut cell = record.cell(index);
        if self.is_spaced && index > 0 && !cell.quoted {
            cell.text = cell.text.strip_prefix(' ').unwrap_or(cell.text);
        }
        let is_null = match null {
            None | Some("") => cell.text.is_empty() && !cell.quoted,
            Some(null) => cell.text.trim_ascii() == null && !(cell.quoted && self.quotes_sparingly),
        };
        match cell {
            _ if is_null => Value::NULL,
            // Where every cell has quotes, they say nothing about its type.
            Cell { text: "", quoted: true } if !record.cells().all(|cell| cell.quoted) => Value::new(Kind::Empty, ""),
            _ if record.booleans.binary_search(&index).is_ok() => Value::new(Kind::Boolean, cell.text),
            _ => Value::new(Kind::Untyped, cell.text),
        }
    }
}
