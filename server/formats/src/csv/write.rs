//! Writes rows as CSV: for a data file, or for a spreadsheet.

use std::io::{Read, Write};

use encoding_rs_io::DecodeReaderBytesBuilder;
use heddle_connector::Encoding;
use heddle_model::ColumnType;
use heddle_rows::{Error, InputColumn, Kind, Result, RowSet, Value, excerpt, listed, number, position};

use super::record::Syntax;
use crate::format_writer::{FormatWriter, OldFile, end_last_line};
use crate::lines::Lines;

pub(crate) struct CsvWriter {
    pub delimiter: u8,
    pub null: String,
    pub line_end: &'static str,
}

impl FormatWriter for CsvWriter {
    fn begin(&mut self, rows: &RowSet, old: Option<&dyn OldFile>, out: &mut dyn Write) -> Result<Vec<InputColumn>> {
        let mut columns = rows.columns.clone();
        match old.map(|old| csv_header(old.content()?, self.delimiter)).transpose()?.flatten() {
            Some((header, has_crlf)) => {
                columns = in_order_of(&header, rows)?;
                self.line_end = if has_crlf { "\r\n" } else { "\n" };
            }
            None if columns.is_empty() => {}
            None => out.write_all(&self.header(&columns))?,
        }
        end_last_line(old, self.line_end, out).map(|()| columns)
    }
}

impl CsvWriter {
    fn header(&self, columns: &[InputColumn]) -> Vec<u8> {
        let mut line = Vec::new();
        for (index, column) in columns.iter().enumerate() {
            line.extend((index > 0).then_some(self.delimiter));
            csv_cell(Value::new(Kind::Text, column.name()), self.delimiter, "", &mut line);
        }
        line.extend(self.line_end.bytes());
        line
    }
}

impl Encoding for CsvWriter {
    fn value(&self, column: usize, value: Value<'_>, out: &mut Vec<u8>) -> Result<(), String> {
        out.extend((column > 0).then_some(self.delimiter));
        csv_cell(value, self.delimiter, &self.null, out);
        Ok(())
    }

    fn end_row(&self, _: usize, out: &mut Vec<u8>) -> Result<(), String> {
        out.extend(self.line_end.bytes());
        Ok(())
    }
}

/// The names in the first record of a CSV file, and whether its line ends in CRLF. Nothing if the input is empty.
fn csv_header(input: impl Read, delimiter: u8) -> Result<Option<(Vec<String>, bool)>> {
    let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
    let (mut lines, mut record) = (Lines::new(text), Syntax::of(delimiter).record());
    while let Some(line) = lines.next()? {
        if record.feed(line)? {
            let names = record.cells().map(|cell| cell.text.trim().to_owned()).collect();
            return Ok(Some((names, line.text.ends_with("\r\n"))));
        }
    }
    record.check_closed().map(|()| None)
}

pub(crate) fn in_order_of(header: &[String], rows: &RowSet) -> Result<Vec<InputColumn>> {
    let names = header.iter().map(String::as_str);
    if let Some(new) = rows.columns.iter().find(|column| position(names.clone(), column.name().trim()).is_none()) {
        let (shown, names) = (excerpt(new.name()), listed(names));
        let message = format!("its header has no column {shown}, only {names}; check `columns` and `delimiter`");
        return Err(Error::of_column(new.name(), message));
    }
    let own = rows.columns.iter().map(|column| column.name().trim());
    let column = |name| match position(own.clone(), name) {
        Some(index) => Ok(rows.columns[index].clone()),
        None if rows.from_json => Ok(InputColumn::constant(name, ColumnType::Text, None)),
        None => Err(rows.lacks(name, "its header has")),
    };
    names.map(column).collect()
}

/// A cell of a data file, which keeps every character. Quotes tell text from `null`, the spelling of NULL.
fn csv_cell(value: Value<'_>, delimiter: u8, null: &str, out: &mut Vec<u8>) {
    let is_special = |byte: u8| byte == delimiter || matches!(byte, b'"' | b'\r' | b'\n');
    match value.non_null() {
        None => out.extend(null.bytes()),
        Some(text) if text.trim().is_empty() || text.trim_ascii() == null || text.bytes().any(is_special) => {
            out.push(b'"');
            out.extend(text.replace('"', "\"\"").bytes());
            out.push(b'"');
        }
        Some(text) => out.extend_from_slice(text.as_bytes()),
    }
}

/// For a spreadsheet, so formulas are neutralised. NULL is nothing, and empty text is `""`.
pub fn csv_row<'a>(values: impl IntoIterator<Item = Value<'a>>, out: &mut String) {
    for (index, Value { kind, text }) in values.into_iter().enumerate() {
        if index > 0 {
            out.push(',');
        }
        let is_formula = text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@']);
        let guard = if is_formula && kind.is_text() && number::plain_kind(text).is_none() { "'" } else { "" };
        // Some spreadsheets also split at semicolons and tabs, after which a formula could start.
        if text.contains([',', '"', '\r', '\n', ';', '\t']) || text.is_empty() && kind != Kind::Null {
            out.extend(["\"", guard, &text.replace('"', "\"\""), "\""]);
        } else {
            out.extend([guard, text]);
        }
    }
    out.push_str("\r\n");
}
