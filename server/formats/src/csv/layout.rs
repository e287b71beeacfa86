//! Finds the delimiter and the header of a CSV from its first lines.

use std::collections::BTreeMap;

use heddle_model::{FileFormat, Format};
use heddle_rows::{excerpt, number};

use super::class::{Class, has_two_rows, has_units, names_columns, sign_of_data};
use super::record::{Record, Syntax};
use crate::lines::Line;

/// Where two fit equally well the later wins: a comma is the likelier to be part of a value.
const DELIMITERS: [u8; 4] = *b",|;\t";

pub(crate) const SAMPLE_LINES: usize = 100;

pub(crate) struct Layout {
    pub syntax: Syntax,
    /// That of the header, or else of the first row.
    pub first_line: u64,
    pub has_header: bool,
    /// Whether lines with text above the header were found to be a title.
    pub skips_title: bool,
    pub units_line: Option<u64>,
    /// What the first rows have in each column.
    pub classes: Vec<Class>,
    /// Why it is not certain where the rows begin, and what to set.
    pub problem: Option<String>,
}

impl Layout {
    /// `sample` starts at `header_row`, if that is set. Nothing if it holds no text.
    pub fn detect(sample: &[Line<'_>], format: Format, keys: &FileFormat) -> Option<Self> {
        // Excel's way to name the delimiter.
        let announced = sample.first()?.content().trim_matches('"').strip_prefix("sep=").filter(|mark| mark.len() == 1);
        let sample = &sample[usize::from(announced.is_some())..];
        let usual = if format == Format::Tsv { b'\t' } else { b',' };
        let syntax = |delimiter| Syntax { delimiter, escape: keys.escape.filter(char::is_ascii) };
        let best = || {
            let scored = DELIMITERS.into_iter().filter_map(|mark| {
                Some((score(&records(sample, syntax(mark)))?, mark == usual && usual != b',', mark))
            });
            scored.max_by_key(|(score, is_usual, _)| (*score, *is_usual)).map_or(usual, |(_, _, mark)| mark)
        };
        let set = keys.delimiter.and_then(|mark| u8::try_from(mark).ok()).filter(u8::is_ascii);
        let syntax = syntax(set.or(announced.and_then(|mark| mark.bytes().next())).unwrap_or_else(best));

        let records = records(sample, syntax);
        let layout = Self::of_records(&records, keys);
        let first_text = sample.iter().find(|line| !line.content().trim().is_empty())?;
        // A first line that cannot be split is left for the reader to report.
        let is_readable = !records.is_empty() && (layout.skips_title || syntax.record().feed(*first_text).is_ok());
        Some(Self { syntax, first_line: if is_readable { layout.first_line } else { first_text.number }, ..layout })
    }

    /// From the first records that hold something, such as a sheet's rows.
    pub fn of_records(records: &[Record], keys: &FileFormat) -> Self {
        let (index, has_header) =
            (if keys.header_row.is_some() { 0 } else { header_index(records) }, keys.header_row != Some(0));
        let (first, rows) = (records.get(index), records.get(index + usize::from(has_header)..).unwrap_or_default());
        let units =
            rows.split_first().filter(|_| has_header).and_then(|(row, below)| Some((row.line, has_units(row, below)?)));
        let units_line = units.filter(|(_, is_certain)| *is_certain).map(|(line, _)| line);
        let (rows, first_line) = (&rows[usize::from(units_line.is_some())..], first.map_or(0, |record| record.line));
        let classes = classes(rows, first.map_or(0, Record::len));
        let problem = match (first.and_then(|first| sign_of_data(first, rows, &classes)), units) {
            _ if keys.header_row.is_some() => None,
            (Some(cell), _) => Some(format!(
                "line {first_line} has {}, and so reads as data and not as a header; set `header_row` to 0 if there is no header, \
                 or to {first_line} if that is it",
                excerpt(cell)
            )),
            (_, Some((line, false))) => Some(format!(
                "line {line} has words where the rows below have numbers or dates; set `header_row` to {first_line} if it is data, \
                 or to {line}, with `names`, if the data begins below it"
            )),
            _ if let Some((header, (next, below))) = first.zip(rows.split_first())
                && has_two_rows(header, next, below) =>
            {
                Some(format!(
                    "the header seems to go on in line {0}; set `header_row` to {0} for the names there, or to {first_line} if that is data",
                    next.line
                ))
            }
            _ => None,
        };
        Self { syntax: Syntax::of(b','), first_line, has_header, skips_title: index > 0, units_line, classes, problem }
    }

    /// As the key of that name has it.
    pub fn header_row(&self) -> u64 {
        if self.has_header { self.first_line } else { 0 }
    }

    /// Only where commas separate is a comma unlikely to be the decimal mark.
    pub fn doubts_point(&self) -> bool {
        self.syntax.delimiter != b','
    }
}

fn classes(rows: &[Record], width: usize) -> Vec<Class> {
    (0..width.min(heddle_rows::MAX_COLUMNS + 1)).map(|column| Class::of_column(rows, column)).collect()
}

/// The records that hold something and can be read with a delimiter.
fn records(sample: &[Line<'_>], syntax: Syntax) -> Vec<Record> {
    let mut record = syntax.record();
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
        let (above, own) = (&records[first_wide], &records[*index]);
        // One whose last names are blank is still a header, unless the next shows that it is.
        let may_be_title = || {
            above.len() < width || !is_names(above) || names_columns(own, &classes(&records[index + 1..], own.len()))
        };
        is_names(own) && (is_set_apart || above.filled_len() + 1 < filled && may_be_title())
    };
    full.filter(is_header).unwrap_or(first_wide)
}
