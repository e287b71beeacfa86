//! Walks through the values of one of a Parquet file's leaf columns.

use heddle_rows::number;
use parquet::column::reader::ColumnReader;
use parquet::data_type::{ByteArray, FixedLenByteArray, Int96};
use parquet::errors::Result;
use parquet::schema::types::ColumnDescriptor;

use super::spelling::{Spelling, write_int96, write_single};

/// Only the list of the column's own type is used.
#[derive(Default)]
struct Values {
    booleans: Vec<bool>,
    small: Vec<i32>,
    large: Vec<i64>,
    old_times: Vec<Int96>,
    singles: Vec<f32>,
    doubles: Vec<f64>,
    bytes: Vec<ByteArray>,
    fixed: Vec<FixedLenByteArray>,
}

pub(super) struct Leaf {
    reader: ColumnReader,
    pub spelling: Spelling,
    full_definition: i16,
    values: Values,
    definitions: Vec<i16>,
    repetitions: Vec<i16>,
    /// Of the next entry among the levels, and among the values, which NULLs are not.
    level: usize,
    value: usize,
}

impl Leaf {
    pub fn new(reader: ColumnReader, column: &ColumnDescriptor) -> Self {
        let (values, definitions, repetitions, level, value) = Default::default();
        let (spelling, full_definition) = (Spelling::of(column), column.max_def_level());
        Self { reader, spelling, full_definition, values, definitions, repetitions, level, value }
    }

    /// Reads the entries of the next so many rows, and returns how many rows there were.
    pub fn fill(&mut self, rows: usize) -> Result<usize> {
        (self.values, self.level, self.value) = Default::default();
        self.definitions.clear();
        self.repetitions.clear();
        let (definitions, repetitions, values) =
            (Some(&mut self.definitions), Some(&mut self.repetitions), &mut self.values);
        let (rows, ..) = match &mut self.reader {
            ColumnReader::BoolColumnReader(own) => {
                own.read_records(rows, definitions, repetitions, &mut values.booleans)
            }
            ColumnReader::Int32ColumnReader(own) => own.read_records(rows, definitions, repetitions, &mut values.small),
            ColumnReader::Int64ColumnReader(own) => own.read_records(rows, definitions, repetitions, &mut values.large),
            ColumnReader::Int96ColumnReader(own) => {
                own.read_records(rows, definitions, repetitions, &mut values.old_times)
            }
            ColumnReader::FloatColumnReader(own) => {
                own.read_records(rows, definitions, repetitions, &mut values.singles)
            }
            ColumnReader::DoubleColumnReader(own) => {
                own.read_records(rows, definitions, repetitions, &mut values.doubles)
            }
            ColumnReader::ByteArrayColumnReader(own) => {
                own.read_records(rows, definitions, repetitions, &mut values.bytes)
            }
            ColumnReader::FixedLenByteArrayColumnReader(own) => {
                own.read_records(rows, definitions, repetitions, &mut values.fixed)
            }
        }?;
        Ok(rows)
    }

    /// How many of the optional fields above the next entry are there, itself included.
    pub fn definition(&self) -> i16 {
        self.definitions.get(self.level).copied().unwrap_or(0)
    }

    /// Which of the lists above it the next entry goes on with. 0 starts a row.
    pub fn repetition(&self) -> i16 {
        self.repetitions.get(self.level).copied().unwrap_or(0)
    }

    /// Passes an entry that has no value.
    pub fn skip(&mut self) {
        self.level += 1;
    }

    /// Adds the text of the next entry. False if that is NULL.
    #[inline]
    pub fn take(&mut self, out: &mut String) -> Result<bool, &'static str> {
        let (is_there, at, values) = (self.definition() >= self.full_definition, self.value, &self.values);
        (self.level, self.value) = (self.level + 1, at + usize::from(is_there));
        match &self.reader {
            _ if !is_there => {}
            ColumnReader::BoolColumnReader(_) => out.push_str(if values.booleans[at] { "true" } else { "false" }),
            ColumnReader::Int32ColumnReader(_) => self.spelling.write_integer(values.small[at].into(), out)?,
            ColumnReader::Int64ColumnReader(_) => self.spelling.write_integer(values.large[at], out)?,
            ColumnReader::Int96ColumnReader(_) => write_int96(values.old_times[at].data(), out)?,
            ColumnReader::FloatColumnReader(_) => write_single(values.singles[at], out),
            ColumnReader::DoubleColumnReader(_) => number::write_float(values.doubles[at], out),
            ColumnReader::ByteArrayColumnReader(_) => self.spelling.write_bytes(values.bytes[at].data(), out)?,
            ColumnReader::FixedLenByteArrayColumnReader(_) => {
                self.spelling.write_bytes(values.fixed[at].data(), out)?
            }
        }
        Ok(is_there)
    }
}
