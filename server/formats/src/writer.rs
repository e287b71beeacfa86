//! Writes a load in a format, as a new file or as what follows the rows of an old one.

use std::io::Write;

use heddle_connector::{Context, Encoder, Load, RowChange, all_rejected};
use heddle_model::connectors::folder::Destination;
use heddle_model::{ColumnType, Format};
use heddle_rows::{Error, InputColumn, Result, RowSet, Typing, excerpt, position};

use crate::csv::write::{CsvWriter, in_order_of};
use crate::format_writer::{FormatWriter, OldFile};
use crate::json::write::JsonWriter;
use crate::parquet::write::ParquetWriter;
use crate::plain::PlainWriter;
use crate::workbook::write::WorkbookWriter;

pub struct FileWriter(Box<dyn FormatWriter>, Option<Format>);

impl FileWriter {
    pub fn new(to: &Destination) -> Result<Self> {
        let format = to.format();
        let usual = if format == Some(Format::Tsv) { b'\t' } else { b',' };
        let delimiter = to.delimiter.and_then(|mark| u8::try_from(mark).ok()).filter(u8::is_ascii).unwrap_or(usual);
        let null = to.null.clone().unwrap_or_default();
        if null.contains([char::from(delimiter), '"', '\r', '\n']) {
            return Err(Error::new("`null` may not hold the delimiter, a quote or a line break"));
        }
        Ok(Self(
            match format {
                Some(Format::Csv | Format::Tsv) => Box::new(CsvWriter { delimiter, null, line_end: "\n" }),
                Some(Format::Json) => Box::new(JsonWriter { is_array: true, ..JsonWriter::default() }),
                Some(Format::Jsonl) => Box::new(JsonWriter::default()),
                Some(Format::Lines) => Box::new(PlainWriter { null }),
                Some(Format::Xlsx) => Box::new(WorkbookWriter::new()),
                Some(Format::Parquet) => Box::new(ParquetWriter::default()),
                None => return Err(Error::new("set `format` to csv, tsv, json, jsonl, lines, parquet or xlsx")),
            },
            format,
        ))
    }

    /// Whether what it writes takes the place of an old file, and does not go to its end.
    pub fn rewrites(&self) -> bool {
        self.0.rewrites()
    }

    /// Returns how many rows were written. It blocks.
    pub fn write(
        mut self,
        load: &Load,
        old: Option<&dyn OldFile>,
        out: &mut dyn Write,
        context: &Context,
    ) -> Result<u64> {
        let names = || load.rows.columns.iter().map(InputColumn::name);
        if let Some((_, twice)) = names().enumerate().find(|(index, name)| position(names(), name) != Some(*index)) {
            let message = format!("the column {} comes twice; give each column its own name", excerpt(twice));
            return Err(Error::of_column(twice, message));
        }
        let parts = match old.filter(|_| self.1 == Some(Format::Parquet)) {
            Some(old) => united(old.rows()?, load.rows.clone())?,
            None => vec![load.rows.clone()],
        };
        self.0.survey(&parts, context)?;
        let columns = self.0.begin(&parts[parts.len() - 1], old, out)?;
        if self.0.shows_types() {
            columns.iter().filter_map(InputColumn::warning).for_each(|warning| context.warn(&warning));
        }
        // Dates that only look like dates stay as they are written.
        let is_text = !matches!(self.1, Some(Format::Parquet | Format::Xlsx));
        let reader = |column: &InputColumn| {
            if column.field.typing == Typing::Inferred && is_text { column.shown() } else { column.reader(None) }
        };
        let mut encoder = Encoder { readers: Vec::new(), encoding: self.0, context: context.aside() };
        if let [old, _] = &parts[..] {
            encoder.readers = old.columns.iter().map(reader).collect();
            for batch in old.spool.batches() {
                let batch = encoder.encode(batch?.into_owned(), false)?;
                encoder.encoding.write(&batch.bytes, out)?;
            }
        }
        (encoder.readers, encoder.context) = (columns.iter().map(reader).collect(), context.clone());
        let mut change = RowChange::default();
        for batch in load.rows.spool.batches() {
            let batch = encoder.encode(batch?.into_owned(), false)?;
            encoder.encoding.write(&batch.bytes, out)?;
            change.taken += batch.len() as u64;
            load.report(change, context);
        }
        if change.taken == 0 && load.rows.spool.rows() > 0 {
            return Err(all_rejected());
        }
        encoder.encoding.finish(out)?;
        Ok(change.taken)
    }
}

/// A file's rows and those that are added, with the same columns. The file's types stay, but that integers widen.
fn united(mut old: RowSet, mut new: RowSet) -> Result<Vec<RowSet>> {
    new.columns = in_order_of(&Vec::from_iter(old.columns.iter().map(|column| column.name().to_owned())), &new)?;
    for (old, new) in old.columns.iter_mut().zip(&mut new.columns) {
        old.kind = if (old.kind, new.kind) == (Some(ColumnType::Integer), Some(ColumnType::Decimal)) {
            new.kind
        } else {
            old.kind
        };
        (new.kind, new.field.name) = (old.kind, old.field.name.clone());
    }
    Ok(vec![old, new])
}
