//! Reads a sheet of an Excel workbook as if it were a CSV file, with each cell spelled as programs spell its value.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::panic::{AssertUnwindSafe, catch_unwind};

use calamine::{Cell, Data, ExcelDateTime, Reader, SheetType, SheetVisible, Sheets, Xls, Xlsb, Xlsx};
use heddle_model::Origin;

use super::delimited::{Header, SAMPLE_LINES};
use super::layout::Layout;
use super::record::Record;
use crate::context::Context;
use crate::error::{Error, Result, excerpt, listed};
use crate::rows::{MAX_COLUMNS, MAX_ROW_BYTES, Output, position, row_too_large};

/// Of what is held in memory: shared text and styles, or all of an `.xls` file.
const MAX_HELD_BYTES: u64 = 128 << 20;
const MAX_UNPACKED_BYTES: u64 = 4 << 30;
const DAY_MILLIS: f64 = 86_400_000.0;
/// Below this, a float holds every integer.
const EXACT_INTEGERS: f64 = (1u64 << 53) as f64;

type Workbook<'a> = Sheets<BufReader<&'a File>>;
type Cells<'a> = Box<dyn Iterator<Item = Result<((u32, u32), Data)>> + 'a>;

/// A workbook is read from its end, so one from a stream is kept in a file first.
pub(super) fn spooled(input: impl Read) -> Result<File> {
    let mut file = tempfile::tempfile()?;
    io::copy(&mut input.take(MAX_UNPACKED_BYTES), &mut file)?;
    Ok(file)
}

pub(super) fn read(file: &File, origin: &Origin, output: &mut Output) -> Result<()> {
    let read = || {
        let mut workbook = open(file, &output.context)?;
        let sheet = choose(&mut workbook, origin)?;
        let rows = Rows {
            cells: cells(&mut workbook, &sheet)?.peekable(),
            mark: origin.decimal,
            context: output.context.clone(),
        };
        read_rows(rows, origin, output).map_err(|error| error.within(format!("sheet {}", excerpt(&sheet))))
    };
    // The library indexes by numbers from the file.
    catch_unwind(AssertUnwindSafe(read)).unwrap_or_else(|_| Err(damaged("its parts do not fit together")))
}

fn damaged(problem: impl std::fmt::Display) -> Error {
    Error::new(format!("the workbook cannot be read: {problem}"))
}

fn too_large(what: &str, limit: u64) -> Error {
    Error::new(format!("{what} larger than the limit of {} MiB; save the sheet as CSV", limit >> 20))
}

fn open<'a>(mut file: &'a File, context: &Context) -> Result<Workbook<'a>> {
    file.rewind()?;
    let mut input = BufReader::new(file);
    match input.fill_buf()? {
        [b'P', b'K', ..] => {
            let is_binary = check_sizes(&mut input, context)?;
            input.rewind()?;
            if is_binary {
                Xlsb::new(input).map(Sheets::Xlsb).map_err(damaged)
            } else {
                Xlsx::new(input).map(Sheets::Xlsx).map_err(damaged)
            }
        }
        [0xd0, 0xcf, ..] if file.metadata()?.len() > MAX_HELD_BYTES => Err(too_large("the file is", MAX_HELD_BYTES)),
        [0xd0, 0xcf, ..] => {
            Xls::new(input).map(Sheets::Xls).map_err(|error| damaged(format!("{error}; has it a password?")))
        }
        _ => Err(Error::new("it is not an Excel workbook; if it is text, set `format`")),
    }
}

/// Unpacks every part once, since the sizes that an archive states may be false. True for an `.xlsb` file.
fn check_sizes(input: impl Read + Seek, context: &Context) -> Result<bool> {
    let mut archive = zip::ZipArchive::new(input).map_err(damaged)?;
    let (mut held, mut all, mut is_binary, mut buffer) = (0, 0, false, vec![0; 64 << 10]);
    for index in 0..archive.len() {
        let mut part = archive.by_index(index).map_err(damaged)?;
        let name = String::from_utf8_lossy(part.name_raw()).to_ascii_lowercase();
        is_binary |= name.ends_with("workbook.bin");
        let is_held = ["sharedstrings", "styles", "workbook", ".rels"].iter().any(|word| name.contains(word));
        let mut since_tag = 0;
        while let length @ 1.. = part.read(&mut buffer).map_err(damaged)? {
            context.check_stop()?;
            since_tag = memchr::memrchr(b'<', &buffer[..length]).map_or(since_tag + length, |tag| length - tag);
            (held, all) = (held + if is_held { length as u64 } else { 0 }, all + length as u64);
            if held > MAX_HELD_BYTES {
                return Err(too_large("its shared text and styles are", MAX_HELD_BYTES));
            } else if all > MAX_UNPACKED_BYTES {
                return Err(too_large("unpacked, it is", MAX_UNPACKED_BYTES));
            } else if since_tag > MAX_ROW_BYTES && name.ends_with(".xml") {
                return Err(row_too_large());
            }
        }
    }
    Ok(is_binary)
}

/// The one that `sheet` names, or else the only visible one that has rows.
fn choose(workbook: &mut Workbook<'_>, origin: &Origin) -> Result<String> {
    let mut sheets = workbook.sheets_metadata().to_vec();
    sheets.retain(|sheet| sheet.typ == SheetType::WorkSheet);
    let names = sheets.iter().map(|sheet| sheet.name.as_str());
    if let Some(wanted) = &origin.sheet {
        let index = position(names.clone(), wanted)
            .ok_or_else(|| Error::new(format!("there is no sheet {}; there are {}", excerpt(wanted), listed(names))))?;
        return Ok(sheets[index].name.clone());
    }
    let mut filled = Vec::new();
    for sheet in sheets.iter().filter(|sheet| sheet.visible == SheetVisible::Visible) {
        filled.extend(cells(workbook, &sheet.name)?.next().transpose()?.map(|_| sheet.name.as_str()));
    }
    match filled[..] {
        [only] => Ok(only.to_owned()),
        [] => Err(Error::new("there is no header: no visible sheet has rows")),
        _ => Err(Error::new(format!("several sheets have rows; set `sheet` to one of {}", listed(filled)))),
    }
}

/// The cells that hold something, row by row.
fn cells<'a>(workbook: &'a mut Workbook<'_>, sheet: &str) -> Result<Cells<'a>> {
    let owned = |cell: Cell<calamine::DataRef<'_>>| (cell.get_position(), Data::from(cell.get_value().clone()));
    let all: Cells<'a> = match workbook {
        Sheets::Xlsx(workbook) => {
            let mut reader = workbook.worksheet_cells_reader(sheet).map_err(damaged)?;
            Box::new(std::iter::from_fn(move || {
                reader.next_cell().map(|cell| cell.map(owned)).map_err(damaged).transpose()
            }))
        }
        Sheets::Xlsb(workbook) => {
            let mut reader = workbook.worksheet_cells_reader(sheet).map_err(damaged)?;
            Box::new(std::iter::from_fn(move || {
                reader.next_cell().map(|cell| cell.map(owned)).map_err(damaged).transpose()
            }))
        }
        whole => {
            let range = whole.worksheet_range(sheet).map_err(damaged)?;
            let (top, left) = range.start().unwrap_or_default();
            let placed = |(row, column, data): (usize, usize, &Data)| {
                Ok(((top + row as u32, left + column as u32), data.clone()))
            };
            Box::new(range.used_cells().map(placed).collect::<Vec<_>>().into_iter())
        }
    };
    let is_blank = |data: &Data| *data == Data::Empty || matches!(data, Data::String(text) if text.is_empty());
    Ok(Box::new(all.filter(move |cell| !cell.as_ref().is_ok_and(|(_, data)| is_blank(data)))))
}

struct Rows<'a> {
    cells: std::iter::Peekable<Cells<'a>>,
    /// The origin's `decimal`, which is meant for numbers that were typed as text.
    mark: Option<char>,
    context: Context,
}

impl Rows<'_> {
    /// The next row that holds something.
    fn next(&mut self) -> Result<Option<Record>> {
        self.context.check_stop()?;
        let mut record = Record::new(b',');
        let is_in = |record: &Record, row: u32| record.len() == 0 || record.line == u64::from(row) + 1;
        while let Some(cell) =
            self.cells.next_if(|cell| cell.as_ref().map_or(true, |((row, _), _)| is_in(&record, *row)))
        {
            let ((row, column), data) = cell?;
            record.line = u64::from(row) + 1;
            if column as usize >= MAX_COLUMNS {
                return Err(record.error(&format!("there is a value beyond the limit of {MAX_COLUMNS} columns")));
            } else if (column as usize) < record.len() {
                return Err(damaged("its cells are out of order"));
            }
            record.widen(column as usize);
            record.booleans.extend(matches!(data, Data::Bool(_)).then_some(column as usize));
            record.push(&spell(data, self.mark))?;
        }
        Ok((record.len() > 0).then_some(record))
    }
}

fn read_rows(mut rows: Rows<'_>, origin: &Origin, output: &mut Output) -> Result<()> {
    let first_line = origin.header_row.map_or(0, |line| u64::from(line.get()));
    let (mut sample, mut bytes) = (Vec::new(), 0);
    while sample.len() < SAMPLE_LINES && bytes < MAX_ROW_BYTES {
        let Some(record) = rows.next()? else { break };
        if record.line >= first_line && record.filled_len() > 0 {
            bytes += record.cells().map(|cell| cell.text.len()).sum::<usize>();
            sample.push(record);
        }
    }
    let width = sample.iter().map(Record::len).max().ok_or_else(|| Error::new("there is no header: it has no rows"))?;
    sample.iter_mut().for_each(|record| record.widen(width));
    let layout = Layout::of_sheet(&sample, origin);
    let sampled = sample.into_iter().filter(|record| record.line >= layout.header_line).map(Ok);
    let mut header: Option<Header> = None;
    for record in sampled.chain(std::iter::from_fn(|| rows.next().transpose())) {
        let mut record = record?;
        record.widen(width);
        match &header {
            None => header = Some(Header::new(&record, &layout, output)?),
            Some(header) => header.write(&record, origin.null.as_deref(), output)?,
        }
    }
    Ok(())
}

fn spell(data: Data, mark: Option<char>) -> String {
    match data {
        Data::Float(number) if mark == Some(',') => shown(number).to_string().replace('.', ","),
        Data::Float(number) => shown(number).to_string(),
        Data::DateTime(moment) => spell_moment(moment),
        Data::String(text) => text,
        other => other.to_string(),
    }
}

/// Excel shows 15 digits, so that 0.1 + 0.2 is 0.3.
fn shown(number: f64) -> f64 {
    if number.fract() == 0.0 && number.abs() < EXACT_INTEGERS {
        return number + 0.0;
    }
    format!("{number:.14e}").parse().unwrap_or(number)
}

fn spell_moment(moment: ExcelDateTime) -> String {
    /// 1 January 10000 in the usual count of days.
    const END_OF_DAYS: f64 = 2_958_466.0;
    let clock = |hours: u64, minutes: u64, seconds: u64, millis: u64| {
        let fraction = format!(".{millis:03}");
        format!("{hours:02}:{minutes:02}:{seconds:02}{}", fraction.trim_end_matches(['0', '.']))
    };
    let days = moment.as_f64();
    if moment.is_duration() || (0.0..1.0).contains(&days) {
        let millis = (days.abs() * DAY_MILLIS).round() as u64;
        let sign = if days < 0.0 { "-" } else { "" };
        return format!("{sign}{}", clock(millis / 3_600_000, millis / 60_000 % 60, millis / 1000 % 60, millis % 1000));
    }
    if !(0.0..END_OF_DAYS).contains(&days) {
        return shown(days).to_string();
    }
    match moment.to_ymd_hms_milli() {
        (year, month, day, 0, 0, 0, 0) => format!("{year:04}-{month:02}-{day:02}"),
        (year, month, day, hours, minutes, seconds, millis) => {
            format!(
                "{year:04}-{month:02}-{day:02} {}",
                clock(hours.into(), minutes.into(), seconds.into(), millis.into())
            )
        }
    }
}
