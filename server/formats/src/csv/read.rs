//! Reads CSV and TSV.

use std::io::Read;

use heddle_connector::Output;
use heddle_model::{FileFormat, FileLayout, Format};
use heddle_rows::{Error, Result};

use super::layout::{Layout, SAMPLE_LINES};
use super::table::Table;
use crate::lines::Lines;

pub(crate) fn read_delimited(
    mut lines: Lines<impl Read>,
    format: Format,
    keys: &FileFormat,
    output: &mut Output,
) -> Result<()> {
    let no_header = || match keys.header_row {
        Some(line @ 1..) => Error::new(format!("there is no header on line {line}, which `header_row` names")),
        _ => Error::new("there is no header: the input is empty"),
    };
    for _ in 1..keys.header_row.unwrap_or(1) {
        lines.next()?.ok_or_else(no_header)?;
    }
    let layout = Layout::detect(&lines.peek(SAMPLE_LINES)?, format, keys).ok_or_else(no_header)?;
    output.shape_mut().notation.doubts_point |= layout.doubts_point();
    let delimiter = Some(layout.syntax.delimiter.into());
    output.context.layout().get_or_init(|| FileLayout { header_row: layout.header_row(), delimiter, sheet: None });

    let (mut record, mut table) = (layout.syntax.record(), Table::new(&layout, keys, output));
    while let Some(line) = lines.next()? {
        if line.number >= layout.first_line && record.feed(line)? {
            table.take(&record)?;
        }
    }
    record.check_closed()?;
    table.finish()
}
