//! Finds the delimiter and the header of a CSV from its first lines.

use std::collections::BTreeMap;

use heddle_model::{Format, Origin};

use super::lines::Line;
use super::record::Record;
use crate::values::number;

/// Where two fit equally well the later wins: a comma is the likelier to be part of a value.
const DELIMITERS: [u8; 4] = *b",|;\t";

pub(super) struct Layout {
    pub delimiter: u8,
    pub header_line: u64,
    /// Whether lines with text above the header were found to be a title.
    pub skips_title: bool,
    /// The columns in which some row below the header has a value.
    pub filled: Vec<bool>,
}

impl Layout {
    /// `sample` starts at `header_row`, if that is set. Nothing if it holds no text.
    pub fn detect(sample: &[Line<'_>], format: Format, origin: &Origin) -> Option<Self> {
        // Excel's way to name the delimiter.
        let announced = sample.first()?.content().trim_matches('"').strip_prefix("sep=").filter(|mark| mark.len() == 1);
        let sample = &sample[usize::from(announced.is_some())..];
        let usual = if format == Format::Tsv { b'\t' } else { b',' };
        let best = || {
            let scored = DELIMITERS
                .into_iter()
                .filter_map(|mark| Some((score(&records(sample, mark))?, mark == usual && usual != b',', mark)));
            scored.max_by_key(|(score, is_usual, _)| (*score, *is_usual)).map_or(usual, |(_, _, mark)| mark)
        };
        let set = origin.delimiter.and_then(|mark| u8::try_from(mark).ok()).filter(u8::is_ascii);
        let delimiter = set.or(announced.and_then(|mark| mark.bytes().next())).unwrap_or_else(best);

        let records = records(sample, delimiter);
        let header = if origin.header_row.is_some() { 0 } else { header_index(&records) };
        let first_text = sample.iter().find(|line| !line.content().trim().is_empty())?.number;
        // A first line that cannot be split is left for the reader to report.
        let header_line = records.get(header).filter(|_| header > 0 || !is_broken(sample, delimiter));
        Some(Self {
            delimiter,
            header_line: header_line.map_or(first_text, |record| record.line),
            ..Self::at(header, &records)
        })
    }

    /// From the first of a sheet's rows that hold something, all of one width.
    pub fn of_sheet(records: &[Record], origin: &Origin) -> Self {
        Self::at(if origin.header_row.is_some() { 0 } else { header_index(records) }, records)
    }

    fn at(header: usize, records: &[Record]) -> Self {
        let has_value = |column| {
            records.iter().skip(header + 1).any(|record| column < record.len() && !record.cell(column).is_blank())
        };
        Self {
            delimiter: b',',
            header_line: records.get(header).map_or(0, |record| record.line),
            skips_title: header > 0,
            filled: (0..records.get(header).map_or(0, Record::len)).map(has_value).collect(),
        }
    }
}

fn is_broken(sample: &[Line<'_>], delimiter: u8) -> bool {
    let first = sample.iter().find(|line| !line.content().trim().is_empty());
    first.is_some_and(|line| Record::new(delimiter).feed(*line).is_err())
}

/// The records that hold something and can be read with a delimiter.
fn records(sample: &[Line<'_>], delimiter: u8) -> Vec<Record> {
    let mut record = Record::new(delimiter);
    let complete = |line: &Line<'_>| (record.feed(*line).ok()? && record.filled_len() > 0).then(|| record.clone());
    sample.iter().filter_map(complete).collect()
}

/// The commonest width and how often it occurs. The greater wins a tie.
fn commonest(widths: impl Iterator<Item = usize>) -> Option<(usize, usize)> {
    let mut counts = BTreeMap::new();
    widths.for_each(|width| *counts.entry(width).or_insert(0) += 1);
    counts.into_iter().max_by_key(|(_, count)| *count)
}

/// How well a delimiter explains the lines: how many it gives the same number of cells, and how many cells those are.
fn score(records: &[Record]) -> Option<(usize, usize)> {
    // Title lines, of which there may be more than rows, have no delimiter.
    let table = &records[records.iter().position(|record| record.len() > 1)?..];
    let (width, count) = commonest(table.iter().map(Record::len))?;
    let is_a_table = table.len() == records.len()
        || width > 1 && (count > 1 || records.len() == 2 && is_names(&table[0]) && table[0].len() > 2);
    is_a_table.then_some(if width > 1 { (count, width) } else { (1, table[0].len()) })
}

fn is_names(record: &Record) -> bool {
    record.cells().all(|cell| number::plain_kind(cell.text.trim()).is_none())
}

/// The header is the first record that is as wide as the table. Narrower ones above it are a title.
fn header_index(records: &[Record]) -> usize {
    let wide = || records.iter().filter(|record| record.filled_len() > 1);
    let (Some((width, _)), Some((filled, _))) =
        (commonest(wide().map(Record::len)), commonest(wide().map(Record::filled_len)))
    else {
        return 0;
    };
    let first_wide = records.iter().position(|record| record.filled_len() > 1).unwrap_or(0);
    if first_wide > 0 && score(records).is_none() {
        return 0;
    }
    let full = records.iter().position(|record| record.len() >= width.min(filled + 1) && record.filled_len() >= filled);
    // A record that lacks only one cell, or above one with numbers, is more likely a faulty header than a title.
    let is_header = |index: &usize| {
        let is_set_apart = *index > 0 && records[*index].line > records[*index - 1].line + 1;
        is_names(&records[*index]) && (is_set_apart || records[first_wide].filled_len() + 1 < filled)
    };
    full.filter(is_header).unwrap_or(first_wide)
}
