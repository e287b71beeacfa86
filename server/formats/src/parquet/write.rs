//! Writes rows as Parquet.

use std::io::{self, Write};

use heddle_connector::{Context, Encoding};
use heddle_model::ColumnType;
use heddle_rows::temporal::{Moment, time_of_day};
use heddle_rows::{InputColumn, Result, RowSet, Value, excerpt, read_bytes};
use jiff::SignedDuration;
use jiff::civil::Time;
use parquet::basic::Compression;
use parquet::column::writer::ColumnWriter;
use parquet::data_type::ByteArray;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::Type;
use serde_json::value::RawValue;
use tokio_util::bytes::Bytes;

use super::shape::{Members, Shape, digits};
use super::spelling::EPOCH;
use crate::format_writer::{Entries, FormatWriter, OldFile, push_entry};

/// A row group is held in memory until it has so many bytes.
const GROUP_BYTES: usize = 24 << 20;
/// So many entries go to the library at a time.
const CHUNK_ENTRIES: usize = 4_096;
/// Beside a definition level: the entry has a value.
const HAS_VALUE: u8 = 0x80;

/// The entries of one leaf column.
#[derive(Default)]
struct Leaf {
    levels: Vec<[u8; 2]>,
    values: Vec<u8>,
    lengths: Vec<u32>,
}

#[derive(Default)]
pub(crate) struct ParquetWriter {
    /// Of each column, with its first leaf.
    shapes: Vec<(Shape, u32)>,
    leaves: Vec<Leaf>,
    held_bytes: usize,
    file: Option<SerializedFileWriter<Vec<u8>>>,
}

/// Where an entry belongs.
#[derive(Clone, Copy)]
struct Place {
    leaf: u32,
    definition: u8,
    repetition: u8,
    /// How many lists are above it.
    lists: u8,
}

impl Place {
    fn push(self, value: Option<&[u8]>, out: &mut Vec<u8>) {
        let definition = if value.is_some() { (self.definition + 1) | HAS_VALUE } else { self.definition };
        push_entry(self.leaf, [definition, self.repetition], value.unwrap_or_default(), out);
    }

    fn push_nothing(self, shape: &Shape, out: &mut Vec<u8>) {
        (self.leaf..).take(shape.leaves()).for_each(|leaf| Self { leaf, ..self }.push(None, out));
    }
}

fn micros(length: Option<SignedDuration>, text: &str) -> Result<[u8; 8], String> {
    match (length, text) {
        (_, "infinity") => Ok(i64::MAX),
        (_, "-infinity") => Ok(-i64::MAX),
        (Some(length), _) if length.subsec_nanos() % 1_000 == 0 => Ok(length.as_micros() as i64),
        _ => Err(format!("{} is finer than a microsecond, or out of range", excerpt(text))),
    }
    .map(i64::to_le_bytes)
}

fn push_leaf(shape: &Shape, text: &str, place: Place, out: &mut Vec<u8>) -> Result<(), String> {
    let unfit = || format!("{} does not fit its column in Parquet", excerpt(text));
    let since_epoch = || Some(Moment::iso(text)?.utc()?.duration_since(EPOCH));
    let mut push = |bytes: &[u8]| place.push(Some(bytes), out);
    match shape {
        Shape::Leaf(ColumnType::Integer) => push(&text.parse::<i64>().map_err(|_| unfit())?.to_le_bytes()),
        Shape::Leaf(ColumnType::Float) => push(&text.parse::<f64>().map_err(|_| unfit())?.to_le_bytes()),
        Shape::Leaf(ColumnType::Boolean) => push(&[u8::from(text == "true")]),
        Shape::Leaf(ColumnType::Bytes) => push(&read_bytes(text).ok_or_else(unfit)?),
        Shape::Leaf(ColumnType::Timestamp | ColumnType::Timestamptz) => push(&micros(since_epoch(), text)?),
        Shape::Leaf(ColumnType::Time) => {
            push(&micros(time_of_day(text).map(|time| time.duration_since(Time::midnight())), text)?)
        }
        Shape::Leaf(ColumnType::Date) => {
            let days = i64::from_le_bytes(micros(since_epoch(), text)?)
                / if text.ends_with("infinity") { 1 } else { 86_400_000_000 };
            push(&(days.clamp((-i32::MAX).into(), i32::MAX.into()) as i32).to_le_bytes());
        }
        Shape::Decimal(_, scale) => {
            let (whole, fraction) = digits(text).ok_or_else(unfit)?;
            push(&format!("{whole}{fraction:0<scale$}").parse::<i128>().map_err(|_| unfit())?.to_be_bytes());
        }
        _ => push(text.as_bytes()),
    }
    Ok(())
}

fn push_json(shape: &Shape, json: &str, place: Place, out: &mut Vec<u8>) -> Result<(), String> {
    let (broken, inside) =
        (|error: serde_json::Error| error.to_string(), Place { definition: place.definition + 1, ..place });
    match shape {
        _ if json == "null" && place.definition > 0 => place.push_nothing(shape, out),
        Shape::Struct(fields) => {
            let (Members(members), mut place) = (serde_json::from_str(json).map_err(broken)?, inside);
            for (name, field) in fields {
                let member = members.iter().find(|(own, _)| own == name);
                push_json(field, member.map_or("null", |(_, value)| value.get()), place, out)?;
                place.leaf += field.leaves() as u32;
            }
        }
        Shape::List(shape) => {
            let items: Vec<&RawValue> = serde_json::from_str(json).map_err(broken)?;
            if items.is_empty() {
                inside.push_nothing(shape, out);
            }
            let mut place = Place { definition: inside.definition + 1, lists: place.lists + 1, ..place };
            for item in items {
                push_json(shape, item.get(), place, out)?;
                place.repetition = place.lists;
            }
        }
        Shape::Leaf(ColumnType::Text) => {
            push_leaf(shape, &serde_json::from_str::<String>(json).map_err(broken)?, place, out)?
        }
        _ => push_leaf(shape, json, place, out)?,
    }
    Ok(())
}

impl Encoding for ParquetWriter {
    fn value(&self, column: usize, value: Value<'_>, out: &mut Vec<u8>) -> Result<(), String> {
        let (shape, leaf) = &self.shapes[column];
        let place = Place { leaf: *leaf, definition: 0, repetition: 0, lists: 0 };
        match (value.non_null(), shape) {
            (None, _) => place.push_nothing(shape, out),
            (Some(json), Shape::List(_) | Shape::Struct(_)) => push_json(shape, json, place, out)?,
            (Some(text), _) => push_leaf(shape, text, place, out)?,
        }
        Ok(())
    }

    fn end_row(&self, _: usize, _: &mut Vec<u8>) -> Result<(), String> {
        Ok(())
    }
}

impl FormatWriter for ParquetWriter {
    /// The type of a decimal or of JSON depends on all of its values.
    fn survey(&mut self, parts: &[RowSet], context: &Context) -> Result<()> {
        let mut leaves = 0;
        for (place, column) in parts.last().iter().flat_map(|rows| &rows.columns).enumerate() {
            let kind = column.kind.unwrap_or(ColumnType::Text);
            let (mut shape, otherwise) =
                (Shape::Unknown, Shape::Leaf(if kind == ColumnType::Decimal { ColumnType::Text } else { kind }));
            for rows in parts.iter().filter(|_| matches!(kind, ColumnType::Decimal | ColumnType::Json)) {
                let mut reader = rows.columns[place].reader(None);
                for batch in rows.spool.batches() {
                    for row in context.check_stop().and(batch)?.rows() {
                        let Some(text) = reader.convert(row).ok().and_then(Value::non_null) else { continue };
                        shape = shape.with(
                            if kind == ColumnType::Json { Shape::of_json(text, 0) } else { Shape::of_number(text) },
                            &otherwise,
                        );
                    }
                }
            }
            match (&shape, kind) {
                (Shape::Unknown, ColumnType::Decimal) => shape = Shape::Decimal(0, 0),
                (Shape::Unknown, _) => shape = otherwise,
                (Shape::Leaf(ColumnType::Text), ColumnType::Decimal) => {
                    context.warn(&format!(
                        "the column `{}` is written as text, since no decimal of 38 digits holds its values",
                        column.name()
                    ));
                }
                _ => {}
            }
            let first = leaves as u32;
            leaves += shape.leaves();
            self.shapes.push((shape, first));
        }
        self.leaves.resize_with(leaves, Leaf::default);
        Ok(())
    }

    fn begin(&mut self, rows: &RowSet, _: Option<&dyn OldFile>, _: &mut dyn Write) -> Result<Vec<InputColumn>> {
        let start = || {
            let fields = rows.columns.iter().zip(&self.shapes).map(|(column, (shape, _))| shape.field(column.name()));
            let schema = Type::group_type_builder("schema").with_fields(fields.collect::<Result<_, _>>()?).build()?;
            let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
            SerializedFileWriter::new(Vec::new(), schema.into(), properties.into())
        };
        self.file = Some(start().map_err(io::Error::other)?);
        Ok(rows.columns.clone())
    }

    fn write(&mut self, rows: &[u8], out: &mut dyn Write) -> io::Result<()> {
        for (leaf, levels, value) in Entries(rows) {
            let leaf = &mut self.leaves[leaf as usize];
            leaf.levels.push(levels);
            if levels[0] & HAS_VALUE != 0 {
                leaf.values.extend_from_slice(value);
                leaf.lengths.push(value.len() as u32);
            }
            self.held_bytes += value.len() + 6;
        }
        if self.held_bytes < GROUP_BYTES { Ok(()) } else { self.write_group(out) }
    }

    fn finish(&mut self, out: &mut dyn Write) -> io::Result<()> {
        self.write_group(out)?;
        self.file.take().map_or(Ok(()), |file| out.write_all(&file.into_inner()?))
    }

    fn rewrites(&self) -> bool {
        true
    }

    fn shows_types(&self) -> bool {
        true
    }
}

impl ParquetWriter {
    fn write_group(&mut self, out: &mut dyn Write) -> io::Result<()> {
        let Some(file) = self.file.as_mut().filter(|_| std::mem::take(&mut self.held_bytes) > 0) else { return Ok(()) };
        let mut group = file.next_row_group()?;
        for leaf in &mut self.leaves {
            let Some(mut column) = group.next_column()? else { break };
            std::mem::take(leaf).write(column.untyped())?;
            column.close()?;
        }
        group.close()?;
        out.write_all(&std::mem::take(file.inner_mut()))
    }
}

impl Leaf {
    fn write(self, column: &mut ColumnWriter<'_>) -> parquet::errors::Result<()> {
        let (mut levels, mut values, mut lengths) = (&self.levels[..], Bytes::from(self.values), &self.lengths[..]);
        while !levels.is_empty() {
            // A chunk ends with a row.
            let end = (CHUNK_ENTRIES..levels.len()).find(|at| levels[*at][1] == 0).unwrap_or(levels.len());
            let (chunk, own);
            (chunk, levels) = levels.split_at(end);
            (own, lengths) =
                lengths.split_at(chunk.iter().filter(|[definition, _]| definition & HAS_VALUE != 0).count());
            let definitions = Vec::from_iter(chunk.iter().map(|[definition, _]| i16::from(definition & !HAS_VALUE)));
            let repetitions = Vec::from_iter(chunk.iter().map(|[_, repetition]| i16::from(*repetition)));
            let (definitions, repetitions) = (Some(&definitions[..]), Some(&repetitions[..]));
            let mut bytes = values.split_to(own.iter().map(|length| *length as usize).sum());
            let (small, large) = (bytes.as_chunks::<4>().0.iter().copied(), bytes.as_chunks::<8>().0.iter().copied());
            match column {
                ColumnWriter::BoolColumnWriter(to) => {
                    to.write_batch(&Vec::from_iter(bytes.iter().map(|byte| *byte == 1)), definitions, repetitions)
                }
                ColumnWriter::Int32ColumnWriter(to) => {
                    to.write_batch(&Vec::from_iter(small.map(i32::from_le_bytes)), definitions, repetitions)
                }
                ColumnWriter::Int64ColumnWriter(to) => {
                    to.write_batch(&Vec::from_iter(large.map(i64::from_le_bytes)), definitions, repetitions)
                }
                ColumnWriter::DoubleColumnWriter(to) => {
                    to.write_batch(&Vec::from_iter(large.map(f64::from_le_bytes)), definitions, repetitions)
                }
                ColumnWriter::ByteArrayColumnWriter(to) => to.write_batch(
                    &Vec::from_iter(own.iter().map(|length| ByteArray::from(bytes.split_to(*length as usize)))),
                    definitions,
                    repetitions,
                ),
                ColumnWriter::FixedLenByteArrayColumnWriter(to) => {
                    let arrays = own.iter().map(|length| ByteArray::from(bytes.split_to(*length as usize)).into());
                    to.write_batch(&Vec::from_iter(arrays), definitions, repetitions)
                }
                _ => Err(parquet::errors::ParquetError::General("no shape has this type".to_owned())),
            }?;
        }
        Ok(())
    }
}
