//! Writes a load to a file: its header, its rows, and what joins them to the rows that are there.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write as _};
use std::os::unix::fs::FileExt;

use flate2::Compression;
use flate2::write::GzEncoder;
use heddle_model::{ColumnType, Destination, Format};

use super::target::Target;
use super::{Folder, unpacked};
use crate::collect::{Collected, Incoming};
use crate::context::Context;
use crate::error::{Error, Result, excerpt, listed};
use crate::format::csv_header;
use crate::format::write::{csv_cell, json_member};
use crate::rows::{Kind, Typing, Value, position};
use crate::table::{ALREADY_LOADED, Encoder, Encoding, Load, RowChange, Write, all_rejected};

/// Blocks, and returns how many rows were written.
pub(crate) fn write(folder: &Folder, to: &Destination, load: &Load, context: &Context) -> Result<u64> {
    let name = to.file.as_deref().unwrap_or_default();
    write_file(folder, name, to, load, context).map_err(|error| error.within(format!("file `{name}`")))
}

/// Whether an append of this ID is in the file. It blocks.
pub(crate) fn has_receipt(folder: &Folder, name: &str, id: &str, context: &Context) -> Result<bool> {
    Ok(Target::lock(folder, name, context)?.has_receipt(id))
}

/// Whether the file is there and not empty. It blocks.
pub(crate) fn has_content(folder: &Folder, name: &str, context: &Context) -> Result<bool> {
    Ok(Target::lock(folder, name, context)?.existing()?.is_some())
}

fn write_file(folder: &Folder, name: &str, to: &Destination, load: &Load, context: &Context) -> Result<u64> {
    let mut spelling = Spelling::new(name, to)?;
    let target = Target::lock(folder, name, context)?;
    let is_append = load.write != Write::Replace;
    if is_append && target.has_receipt(&load.id) {
        context.info(ALREADY_LOADED);
        return Ok(load.rows.spool.rows());
    }
    let has_content = target.existing()?.is_some();
    match (load.rows.spool.rows(), is_append, has_content) {
        (0, true, true) => return Ok(0),
        (0, false, true) => context.warn("the origin gave no rows, so the file is emptied"),
        _ => {}
    }
    let is_gzipped = name.to_ascii_lowercase().ends_with(".gz");
    let old = (is_append && has_content).then_some(Old { target: &target, is_gzipped, context });
    let is_rewritten = old.is_none() || spelling.format == Format::Json;

    let mut out = Draft::new(&target.draft, is_gzipped);
    let (columns, has_rows) = begin(&mut spelling, &load.rows, old, &mut out)?;
    let written = write_rows(spelling, &columns, has_rows, load, context, &mut out)?;
    out.finish()?;
    context.save_rejected_blocking()?;
    context.check_stop()?;
    if is_rewritten { target.replace(is_append.then_some(&load.id)) } else { target.append(&load.id) }?;
    Ok(written)
}

/// Writes what comes before the rows. Returns the file's columns, and whether a JSON array has items already.
fn begin(
    spelling: &mut Spelling,
    rows: &Collected,
    old: Option<Old<'_>>,
    out: &mut Draft<'_>,
) -> Result<(Vec<Incoming>, bool)> {
    let mut columns = rows.columns.clone();
    let names = || rows.columns.iter().map(Incoming::name);
    if let Some((_, twice)) = names().enumerate().find(|(index, name)| position(names(), name) != Some(*index)) {
        let message = format!("the column {} comes twice; give each column its own name", excerpt(twice));
        return Err(Error::of_column(twice, message));
    }
    if spelling.format == Format::Lines && columns.len() != 1 && !rows.is_shapeless() {
        return Err(Error::new(format!("`lines` takes one column; choose it in `columns` from {}", listed(names()))));
    }
    if spelling.format == Format::Json {
        let has_items = match old {
            Some(old) => old.copy_open_array(out)?,
            None => out.write_all(b"[").map(|()| false)?,
        };
        return Ok((columns, has_items));
    }
    if matches!(spelling.format, Format::Csv | Format::Tsv) {
        match old.map(|old| csv_header(old.content()?, spelling.delimiter)).transpose()?.flatten() {
            Some((header, has_crlf)) => {
                columns = in_order_of(&header, rows)?;
                spelling.line_end = if has_crlf { "\r\n" } else { "\n" };
            }
            None if columns.is_empty() => {}
            None => out.write_all(&spelling.header(&columns))?,
        }
    }
    if old.map(Old::ends_in_mid_line).transpose()? == Some(true) {
        out.write_all(spelling.line_end.as_bytes())?;
    }
    Ok((columns, false))
}

fn in_order_of(header: &[String], rows: &Collected) -> Result<Vec<Incoming>> {
    let names = header.iter().map(String::as_str);
    if let Some(new) = rows.columns.iter().find(|column| position(names.clone(), column.name().trim()).is_none()) {
        let (shown, names) = (excerpt(new.name()), listed(names));
        let message = format!("its header has no column {shown}, only {names}; check `columns` and `delimiter`");
        return Err(Error::of_column(new.name(), message));
    }
    let own = rows.columns.iter().map(|column| column.name().trim());
    let column = |name| match position(own.clone(), name) {
        Some(index) => Ok(rows.columns[index].clone()),
        None if rows.from_json => Ok(Incoming::constant(name, ColumnType::Text, None)),
        None => Err(rows.lacks(name, "its header has")),
    };
    names.map(column).collect()
}

fn write_rows(
    mut spelling: Spelling,
    columns: &[Incoming],
    mut has_rows: bool,
    load: &Load,
    context: &Context,
    out: &mut Draft<'_>,
) -> Result<u64> {
    spelling.names = columns.iter().map(|column| column.name().to_owned()).collect();
    let is_array = spelling.format == Format::Json;
    // Dates that only look like dates stay as they are written.
    let reader =
        |column: &Incoming| if column.field.typing == Typing::Inferred { column.shown() } else { column.reader(None) };
    let readers = columns.iter().map(reader).collect();
    if matches!(spelling.format, Format::Json | Format::Jsonl) {
        columns.iter().filter_map(Incoming::warning).for_each(|warning| context.warn(&warning));
    }
    let mut encoder = Encoder { readers, encoding: spelling, context: context.clone() };
    let mut change = RowChange::default();
    for batch in load.rows.spool.batches() {
        let batch = encoder.encode(batch?.into_owned(), false)?;
        let needless_comma = is_array && !has_rows && batch.len() > 0;
        out.write_all(&batch.bytes[usize::from(needless_comma)..])?;
        has_rows |= batch.len() > 0;
        change.taken += batch.len() as u64;
        load.report(change, context);
    }
    if change.taken == 0 && load.rows.spool.rows() > 0 {
        return Err(all_rejected());
    }
    out.write_all(if is_array { b"\n]\n" } else { b"" })?;
    Ok(change.taken)
}

/// The file that rows are added to.
#[derive(Clone, Copy)]
struct Old<'a> {
    target: &'a Target,
    is_gzipped: bool,
    context: &'a Context,
}

impl Old<'_> {
    fn file(self) -> Result<File> {
        let file = self.target.existing()?.ok_or_else(|| Error::new("something else removed it during the load"))?;
        let mut start = [0; 2];
        file.read_at(&mut start, 0)?;
        match (start, self.is_gzipped) {
            ([0x1f, 0x8b], false) => Err(Error::new("it is gzipped, but its name does not end in .gz")),
            ([0xff, 0xfe] | [0xfe, 0xff], _) => Err(Error::new("it is UTF-16 text, and Heddle writes UTF-8")),
            (start, true) if start != [0x1f, 0x8b] => Err(Error::new("its name ends in .gz, but it is not gzipped")),
            _ => Ok(file),
        }
    }

    fn content(self) -> Result<Box<dyn Read>> {
        unpacked(self.file()?, self.context.clone())
    }

    fn ends_in_mid_line(self) -> Result<bool> {
        let mut last = [b'\n'];
        if !self.is_gzipped {
            let file = self.file()?;
            file.read_exact_at(&mut last, file.metadata()?.len().saturating_sub(1))?;
        } else if !self.target.was_appended_to() {
            self.each_chunk(|chunk| {
                last.copy_from_slice(&chunk[chunk.len() - 1..]);
                Ok(())
            })?;
        }
        Ok(!matches!(last, [b'\n' | b'\r']))
    }

    fn each_chunk(self, mut visit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let (mut content, mut buffer) = (self.content()?, vec![0; 64 << 10]);
        loop {
            self.context.check_stop()?;
            match content.read(&mut buffer)? {
                0 => return Ok(()),
                length => visit(&buffer[..length])?,
            }
        }
    }

    /// Copies a JSON array up to its last item, and says whether it has one.
    fn copy_open_array(self, out: &mut Draft<'_>) -> Result<bool> {
        const HELD_BYTES: usize = 4 << 10;
        let mut held = Vec::new();
        self.each_chunk(|chunk| {
            held.extend_from_slice(chunk);
            Ok(out.write_all(held.drain(..held.len().saturating_sub(HELD_BYTES)).as_slice())?)
        })?;
        let open = held.trim_ascii_end().strip_suffix(b"]").map(<[u8]>::trim_ascii_end).filter(|open| !open.is_empty());
        let open = open.ok_or_else(|| Error::new("it is not a JSON array, so no rows can be added to it"))?;
        out.write_all(open)?;
        Ok(!open.ends_with(b"["))
    }
}

enum Draft<'a> {
    Plain(BufWriter<&'a File>),
    /// Added to another, it makes one gzip file of two members.
    Gzipped(Box<GzEncoder<&'a File>>),
}

impl<'a> Draft<'a> {
    fn new(file: &'a File, is_gzipped: bool) -> Self {
        match is_gzipped {
            true => Self::Gzipped(Box::new(GzEncoder::new(file, Compression::default()))),
            false => Self::Plain(BufWriter::new(file)),
        }
    }

    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::Plain(out) => out.write_all(bytes),
            Self::Gzipped(out) => out.write_all(bytes),
        }
    }

    fn finish(self) -> io::Result<()> {
        match self {
            Self::Plain(mut out) => out.flush(),
            Self::Gzipped(out) => out.finish().map(drop),
        }
    }
}

struct Spelling {
    format: Format,
    delimiter: u8,
    null: String,
    line_end: &'static str,
    names: Vec<String>,
}

impl Spelling {
    fn new(name: &str, to: &Destination) -> Result<Self> {
        let format = (to.format.or(Format::of_file(name)).filter(|format| *format != Format::Xlsx))
            .ok_or_else(|| Error::new("set `format` to csv, tsv, json, jsonl or lines"))?;
        let usual = if format == Format::Tsv { b'\t' } else { b',' };
        let delimiter = to.delimiter.and_then(|mark| u8::try_from(mark).ok()).filter(u8::is_ascii).unwrap_or(usual);
        let null = to.null.clone().unwrap_or_default();
        if null.contains([char::from(delimiter), '"', '\r', '\n']) {
            return Err(Error::new("`null` may not hold the delimiter, a quote or a line break"));
        }
        Ok(Self { format, delimiter, null, line_end: "\n", names: Vec::new() })
    }

    fn header(&self, columns: &[Incoming]) -> Vec<u8> {
        let mut line = Vec::new();
        for (index, column) in columns.iter().enumerate() {
            line.extend((index > 0).then_some(self.delimiter));
            csv_cell(Value::new(Kind::Text, column.name()), self.delimiter, "", &mut line);
        }
        line.extend(self.line_end.bytes());
        line
    }

    /// An item of an array starts with the comma that parts it from the one before.
    fn object_start(&self) -> &'static [u8] {
        if self.format == Format::Json { b",\n{" } else { b"{" }
    }
}

impl Encoding for Spelling {
    fn value(&self, column: usize, value: Value<'_>, out: &mut Vec<u8>) -> Result<(), String> {
        match self.format {
            Format::Json | Format::Jsonl => {
                out.extend(if column == 0 { self.object_start() } else { b"," });
                json_member(&self.names[column], value, out);
            }
            Format::Lines => match value.non_null() {
                None if self.null.is_empty() => return Err("a line cannot be NULL, unless `null` is set".to_owned()),
                Some(text) if text.contains(['\r', '\n']) => return Err("a line cannot hold a line break".to_owned()),
                text => out.extend(text.unwrap_or(&self.null).bytes()),
            },
            _ => {
                out.extend((column > 0).then_some(self.delimiter));
                csv_cell(value, self.delimiter, &self.null, out);
            }
        }
        Ok(())
    }

    fn end_row(&self, start: usize, out: &mut Vec<u8>) -> Result<(), String> {
        if matches!(self.format, Format::Json | Format::Jsonl) {
            out.extend(if out.len() == start { self.object_start() } else { b"" });
            out.push(b'}');
        }
        out.extend(if self.format == Format::Json { "" } else { self.line_end }.bytes());
        Ok(())
    }
}
