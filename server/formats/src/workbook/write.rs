//! Writes rows as a workbook of one sheet. What a cell of Excel cannot hold exactly is written as text.

use std::io::{self, Seek, Write};

use heddle_connector::{Context, Encoding};
use heddle_rows::temporal::{Moment, time_of_day};
use heddle_rows::{Error, InputColumn, Kind, Result, RowSet, Value, number};
use jiff::civil::{Time, date};
use rust_xlsxwriter::{Format, Workbook, XlsxError};

use crate::format_writer::{Entries, FormatWriter, OldFile, push_entry};

/// Below the header.
const MAX_ROWS: u64 = (1 << 20) - 1;
const MAX_CHARS: usize = 32_767;
/// Excel puts zeros in the place of further digits.
const MAX_DIGITS: usize = 15;

/// Each kind that is stored as a number, and how it is shown.
const FORMATS: [(Kind, &str); 7] = [
    (Kind::Integer, "0"),
    (Kind::Decimal, "General"),
    (Kind::Float, "General"),
    (Kind::Date, "yyyy-mm-dd"),
    (Kind::Time, "hh:mm:ss"),
    (Kind::Timestamp, "yyyy-mm-dd hh:mm:ss"),
    (Kind::Timestamptz, "yyyy-mm-dd hh:mm:ss \"UTC\""),
];

pub(crate) struct WorkbookWriter {
    workbook: Workbook,
    formats: [Format; FORMATS.len()],
    row: u32,
}

/// As Excel stores it, if that loses nothing.
fn as_number(Value { kind, text }: Value<'_>) -> Option<f64> {
    let days = |length: jiff::SignedDuration| {
        (length.subsec_nanos() % 1_000_000 == 0).then(|| length.as_secs_f64() / 86_400.0)
    };
    match kind {
        Kind::Integer | Kind::Decimal | Kind::Float => {
            let plain = number::without_exponent(text);
            let digits = if plain.contains('.') { plain.trim_end_matches('0') } else { &plain };
            let is_short =
                digits.trim_start_matches(['-', '0', '.']).bytes().filter(u8::is_ascii_digit).count() <= MAX_DIGITS;
            number::exact_float(text).filter(|float: &f64| float.is_finite() && (is_short || kind == Kind::Float))
        }
        Kind::Time => days(time_of_day(text)?.duration_since(Time::midnight())),
        // Excel has no earlier year, and takes that one for a leap year.
        Kind::Date | Kind::Timestamp | Kind::Timestamptz => {
            let at = Moment::iso(text)?.utc().filter(|at| at.date() >= date(1900, 3, 1))?;
            days(at.duration_since(date(1899, 12, 30).at(0, 0, 0, 0)))
        }
        _ => None,
    }
}

impl Encoding for WorkbookWriter {
    fn value(&self, column: usize, value: Value<'_>, out: &mut Vec<u8>) -> Result<(), String> {
        let mut push = |kind: Kind, bytes: &[u8]| push_entry(column as u32, [kind as u8, 0], bytes, out);
        match (as_number(value), value.kind) {
            (Some(number), kind) => push(kind, &number.to_le_bytes()),
            (_, Kind::Null | Kind::Boolean) => push(value.kind, value.text.as_bytes()),
            _ if value.text.len() > MAX_CHARS && value.text.encode_utf16().count() > MAX_CHARS => {
                return Err("it is longer than the 32,767 characters that a cell of Excel holds".to_owned());
            }
            _ => push(Kind::Text, value.text.as_bytes()),
        }
        Ok(())
    }

    fn end_row(&self, _: usize, _: &mut Vec<u8>) -> Result<(), String> {
        Ok(())
    }
}

impl WorkbookWriter {
    pub fn new() -> Self {
        Self { workbook: Workbook::new(), formats: FORMATS.map(|(_, code)| Format::new().set_num_format(code)), row: 0 }
    }

    fn write_header(&mut self, columns: &[InputColumn]) -> Result<(), XlsxError> {
        let (sheet, bold) = (self.workbook.add_worksheet_with_constant_memory()?, Format::new().set_bold());
        for (place, column) in (0..).zip(columns) {
            // A date that has too little room shows as `####`.
            let format = FORMATS[3..].iter().find(|(kind, _)| column.kind.map(Kind::from) == Some(*kind));
            let width = column.name().chars().count().min(40).max(format.map_or(15, |(_, code)| code.len())) + 2;
            sheet.set_column_width(place, width as f64)?.write_string_with_format(0, place, column.name(), &bold)?;
        }
        sheet.set_freeze_panes(1, 0).map(drop)
    }

    fn write_cells(&mut self, rows: &[u8]) -> Result<(), XlsxError> {
        let sheet = self.workbook.worksheet_from_index(0)?;
        for (column, [kind, _], bytes) in Entries(rows) {
            self.row += u32::from(column == 0);
            let (row, column, kind) = (self.row, column as u16, Kind::ALL[usize::from(kind)]);
            match (kind, FORMATS.iter().position(|(own, _)| *own == kind).zip(bytes.first_chunk())) {
                (Kind::Null, _) => continue,
                (Kind::Boolean, _) => sheet.write_boolean(row, column, bytes == b"true"),
                (_, Some((format, number))) => {
                    sheet.write_number_with_format(row, column, f64::from_le_bytes(*number), &self.formats[format])
                }
                _ => sheet.write_string(row, column, String::from_utf8_lossy(bytes)),
            }?;
        }
        Ok(())
    }
}

impl FormatWriter for WorkbookWriter {
    fn survey(&mut self, parts: &[RowSet], _: &Context) -> Result<()> {
        match parts.iter().map(|rows| rows.spool.rows()).sum::<u64>() {
            rows if rows > MAX_ROWS => Err(Error::new(format!(
                "there are {rows} rows, and a sheet of Excel holds {MAX_ROWS}; write CSV or Parquet"
            ))),
            _ => Ok(()),
        }
    }

    fn begin(&mut self, rows: &RowSet, old: Option<&dyn OldFile>, _: &mut dyn Write) -> Result<Vec<InputColumn>> {
        if old.is_some() {
            return Err(Error::new(
                "rows cannot be added to a workbook; set `mode` to replace, or give each run a file of its own",
            ));
        }
        self.write_header(&rows.columns).map_err(io::Error::other)?;
        Ok(rows.columns.clone())
    }

    fn write(&mut self, rows: &[u8], _: &mut dyn Write) -> io::Result<()> {
        self.write_cells(rows).map_err(io::Error::other)
    }

    fn finish(&mut self, out: &mut dyn Write) -> io::Result<()> {
        let mut file = tempfile::tempfile()?;
        self.workbook.save_to_writer(&mut file).map_err(io::Error::other)?;
        file.rewind().and_then(|()| io::copy(&mut file, out)).map(drop)
    }

    fn rewrites(&self) -> bool {
        true
    }

    fn shows_types(&self) -> bool {
        true
    }
}
