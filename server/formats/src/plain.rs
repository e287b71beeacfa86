//! Plain text, in which each line is a row of one column.

use std::io::{Read, Write};

use heddle_connector::{Encoding, Output};
use heddle_model::ColumnType;
use heddle_rows::{Error, Field, InputColumn, Kind, Result, RowSet, Typing, Value, listed};

use crate::format_writer::{FormatWriter, OldFile, end_last_line};
use crate::lines::{Line, Lines};

pub(crate) fn read_plain_lines(mut lines: Lines<impl Read>, output: &mut Output) -> Result<()> {
    add_line_field(output)?;
    while let Some(line) = lines.next()? {
        write_plain_line(line, output)?;
    }
    Ok(())
}

pub(crate) fn add_line_field(output: &mut Output) -> Result<()> {
    if output.fields().is_empty() {
        output.add_field(Field::new("line", Typing::Fixed(ColumnType::Text)))?;
    }
    Ok(())
}

pub(crate) fn write_plain_line(line: Line<'_>, output: &mut Output) -> Result<()> {
    output.push(Value::new(Kind::Text, line.content()))?;
    output.end_row_blocking(Some(line.number))
}

pub(crate) struct PlainWriter {
    pub null: String,
}

impl FormatWriter for PlainWriter {
    fn begin(&mut self, rows: &RowSet, old: Option<&dyn OldFile>, out: &mut dyn Write) -> Result<Vec<InputColumn>> {
        if rows.columns.len() != 1 && !rows.is_shapeless() {
            let names = listed(rows.columns.iter().map(InputColumn::name));
            return Err(Error::new(format!("`lines` takes one column; choose it in `columns` from {names}")));
        }
        end_last_line(old, "\n", out).map(|()| rows.columns.clone())
    }
}

impl Encoding for PlainWriter {
    fn value(&self, _: usize, value: Value<'_>, out: &mut Vec<u8>) -> Result<(), String> {
        match value.non_null() {
            None if self.null.is_empty() => return Err("a line cannot be NULL, unless `null` is set".to_owned()),
            Some(text) if text.contains(['\r', '\n']) => return Err("a line cannot hold a line break".to_owned()),
            text => out.extend(text.unwrap_or(&self.null).bytes()),
        }
        Ok(())
    }

    fn end_row(&self, _: usize, out: &mut Vec<u8>) -> Result<(), String> {
        out.push(b'\n');
        Ok(())
    }
}
