//! Reads a sheet as if it were a CSV file.

use std::fs::File;
use std::iter::{Peekable, from_fn};
use std::panic::{AssertUnwindSafe, catch_unwind};

use calamine::{Cell, Data, DataRef, Reader, SheetType, SheetVisible, Sheets};
use heddle_connector::{Context, Output};
use heddle_model::{FileFormat, FileLayout};
use heddle_rows::{Error, MAX_COLUMNS, MAX_ROW_BYTES, Result, excerpt, listed, position};

use super::cell::{Style, spell};
use super::open::{Facts, Workbook, damaged, open};
use crate::csv::layout::{Layout, SAMPLE_LINES};
use crate::csv::record::{Record, Syntax};
use crate::csv::table::Table;

const NOTE_SHEETS: [&str; 8] = ["notes", "note", "readme", "read me", "info", "about", "instructions", "hinweise"];

type Cells<'a> = Box<dyn Iterator<Item = Result<((u32, u32), Data, Style)>> + 'a>;

pub(crate) fn read(file: &File, keys: &FileFormat, output: &mut Output) -> Result<()> {
    let read = || {
        let (mut workbook, facts) = open(file, &output.context)?;
        let sheet = choose(&mut workbook, keys, &output.context)?;
        let read = check_formulas(&mut workbook, &sheet, facts, &output.context).and_then(|()| {
            let rows = Rows { cells: cells(&mut workbook, &sheet)?.peekable(), context: output.context.clone() };
            read_rows(rows, &sheet, keys, output)
        });
        read.map_err(|error| error.within(format!("sheet {}", excerpt(&sheet))))
    };
    // The library may panic on a damaged file, whose numbers it uses as indexes.
    catch_unwind(AssertUnwindSafe(read)).unwrap_or_else(|_| Err(damaged("its parts do not fit together")))
}

/// The one that `sheet` names, or else the only visible one that has rows and is not just notes.
fn choose(workbook: &mut Workbook, keys: &FileFormat, context: &Context) -> Result<String> {
    let mut sheets = workbook.sheets_metadata().to_vec();
    sheets.retain(|sheet| sheet.typ == SheetType::WorkSheet);
    let names = sheets.iter().map(|sheet| sheet.name.as_str());
    if let Some(wanted) = &keys.sheet {
        let index = position(names.clone(), wanted)
            .ok_or_else(|| Error::new(format!("there is no sheet {}; there are {}", excerpt(wanted), listed(names))))?;
        return Ok(sheets[index].name.clone());
    }
    let (mut tables, mut notes) = (Vec::new(), Vec::new());
    for sheet in sheets.iter().filter(|sheet| sheet.visible == SheetVisible::Visible) {
        let first = cells(workbook, &sheet.name)?.take(SAMPLE_LINES).collect::<Result<Vec<_>>>()?;
        let Some(((_, column), ..)) = first.first() else { continue };
        let words: usize = first.iter().map(|(_, data, _)| data.to_string().split_whitespace().count()).sum();
        let is_prose = words >= 3 * first.len() && first.iter().all(|((_, own), ..)| own == column);
        let is_notes =
            first.len() < SAMPLE_LINES && (is_prose || NOTE_SHEETS.contains(&&*sheet.name.trim().to_lowercase()));
        if is_notes { &mut notes } else { &mut tables }.push(sheet.name.as_str());
    }
    match (&tables[..], &notes[..]) {
        ([], []) => Err(Error::new("there is no header: no visible sheet has rows")),
        ([only], []) | ([], [only]) => Ok((*only).to_owned()),
        ([only], _) => {
            context.warn(&format!(
                "the sheet {} was read, and {} taken for notes; set `sheet` to confirm or change that",
                excerpt(only),
                listed(notes)
            ));
            Ok((*only).to_owned())
        }
        _ => Err(Error::new(format!(
            "several sheets have rows; set `sheet` to one of {}",
            listed([tables, notes].concat())
        ))),
    }
}

/// A program that writes a formula saves no result with it, or a 0.
fn check_formulas(workbook: &mut Workbook, sheet: &str, facts: Facts, context: &Context) -> Result<()> {
    let (Sheets::Xlsx(workbook), true) = (workbook, facts.has_formulas) else { return Ok(()) };
    let (mut reader, mut first, mut has_results) =
        (workbook.worksheet_cells_reader(sheet).map_err(damaged)?, None, false);
    while let Some(cell) = reader.next_cell_with_formula_metadata().map_err(damaged)? {
        context.check_stop()?;
        match cell.value {
            _ if cell.formula.is_none() => {}
            DataRef::Empty => {
                (first, has_results) = (Some(cell.pos), false);
                break;
            }
            DataRef::Float(0.0) if facts.is_uncalculated => first = first.or(Some(cell.pos)),
            _ => has_results = true,
        }
    }
    let Some((row, column)) = first.filter(|_| !has_results) else { return Ok(()) };
    Err(Error::new(format!(
        "line {}, column {}: its formula has no saved result; open the workbook in a spreadsheet program, and save it again",
        u64::from(row) + 1,
        u64::from(column) + 1
    )))
}

/// The cells that hold something, row by row.
fn cells<'a>(workbook: &'a mut Workbook, sheet: &str) -> Result<Cells<'a>> {
    let owned = |cell: Cell<DataRef<'_>>, style| (cell.get_position(), Data::from(cell.get_value().clone()), style);
    let all: Cells<'a> = match workbook {
        Sheets::Xlsx(workbook) => {
            let mut reader = workbook.worksheet_cells_reader(sheet).map_err(damaged)?;
            let formats = reader.styles().iter().map(|style| style.number_format.as_ref());
            let styles = Vec::from_iter(
                formats.map(|format| format.map(|format| Style::of(&format.format_code)).unwrap_or_default()),
            );
            let styled =
                move |(cell, id): (Cell<DataRef<'_>>, usize)| owned(cell, styles.get(id).copied().unwrap_or_default());
            Box::new(from_fn(move || {
                reader.next_cell_with_style_id().map(|cell| cell.map(&styled)).map_err(damaged).transpose()
            }))
        }
        Sheets::Xlsb(workbook) => {
            let mut reader = workbook.worksheet_cells_reader(sheet).map_err(damaged)?;
            Box::new(from_fn(move || {
                reader.next_cell().map(|cell| cell.map(|cell| owned(cell, Style::Other))).map_err(damaged).transpose()
            }))
        }
        whole => {
            let range = whole.worksheet_range(sheet).map_err(damaged)?;
            let (top, left) = range.start().unwrap_or_default();
            let placed = |(row, column, data): (usize, usize, &Data)| {
                Ok(((top + row as u32, left + column as u32), data.clone(), Style::Other))
            };
            Box::new(range.used_cells().map(placed).collect::<Vec<_>>().into_iter())
        }
    };
    let is_blank = |data: &Data| *data == Data::Empty || matches!(data, Data::String(text) if text.is_empty());
    Ok(Box::new(all.filter(move |cell| !cell.as_ref().is_ok_and(|(_, data, _)| is_blank(data)))))
}

struct Rows<'a> {
    cells: Peekable<Cells<'a>>,
    context: Context,
}

impl Rows<'_> {
    /// The next row that holds something.
    fn next(&mut self) -> Result<Option<Record>> {
        self.context.check_stop()?;
        let mut record = Syntax::of(b',').record();
        let is_in = |record: &Record, row: u32| record.len() == 0 || record.line == u64::from(row) + 1;
        while let Some(cell) =
            self.cells.next_if(|cell| cell.as_ref().map_or(true, |((row, _), ..)| is_in(&record, *row)))
        {
            let ((row, column), data, style) = cell?;
            (record.line, record.last_line) = (u64::from(row) + 1, u64::from(row) + 1);
            if column as usize >= MAX_COLUMNS {
                return Err(record.error(&format!("there is a value beyond the limit of {MAX_COLUMNS} columns")));
            } else if (column as usize) < record.len() {
                return Err(damaged("its cells are out of order"));
            }
            let (text, kind) = spell(data, style);
            record.widen(column as usize);
            record.kinds.extend(kind.map(|kind| (column as usize, kind)));
            record.push(&text)?;
        }
        Ok((record.len() > 0).then_some(record))
    }
}

fn read_rows(mut rows: Rows<'_>, sheet: &str, keys: &FileFormat, output: &mut Output) -> Result<()> {
    let first_line = u64::from(keys.header_row.unwrap_or(0));
    let (mut sample, mut bytes) = (Vec::new(), 0);
    while sample.len() < SAMPLE_LINES && bytes < MAX_ROW_BYTES {
        let Some(record) = rows.next()? else { break };
        if record.line >= first_line && record.filled_len() > 0 {
            bytes += record.bytes();
            sample.push(record);
        }
    }
    let width = sample.iter().map(Record::len).max().ok_or_else(|| Error::new("there is no header: it has no rows"))?;
    sample.iter_mut().for_each(|record| record.widen(width));
    let layout = Layout::of_records(&sample, keys);
    let sheet = Some(sheet.to_owned());
    output.context.layout().get_or_init(|| FileLayout { header_row: layout.header_row(), delimiter: None, sheet });
    sample.retain(|record| record.line >= layout.first_line);
    // A sheet has no last column, so any may get a value further down.
    sample.first_mut().filter(|_| layout.has_header).into_iter().for_each(|header| header.widen(MAX_COLUMNS));
    let mut table = Table::new(&layout, keys, output);
    for record in sample.into_iter().map(Ok).chain(from_fn(|| rows.next().transpose())) {
        let mut record = record?;
        record.widen(width);
        table.take(&record)?;
    }
    table.finish()
}
