//! Writes rows as JSON objects: in an array, or one on each line.

use std::io::{self, Read, Write};

use heddle_connector::Encoding;
use heddle_rows::{Cell, Error, InputColumn, Kind, Result, RowSet, Value, number};

use crate::format_writer::{FormatWriter, OldFile, end_last_line};

#[derive(Default)]
pub(crate) struct JsonWriter {
    pub is_array: bool,
    pub names: Vec<String>,
    pub has_items: bool,
}

impl FormatWriter for JsonWriter {
    fn begin(&mut self, rows: &RowSet, old: Option<&dyn OldFile>, out: &mut dyn Write) -> Result<Vec<InputColumn>> {
        self.names = rows.columns.iter().map(|column| column.name().to_owned()).collect();
        match old {
            _ if !self.is_array => end_last_line(old, "\n", out)?,
            Some(old) => self.has_items = copy_open_array(old.content()?, out)?,
            None => out.write_all(b"[")?,
        }
        Ok(rows.columns.clone())
    }

    fn write(&mut self, rows: &[u8], out: &mut dyn Write) -> io::Result<()> {
        let needless_comma = self.is_array && !rows.is_empty() && !std::mem::replace(&mut self.has_items, true);
        out.write_all(&rows[usize::from(needless_comma)..])
    }

    fn finish(&mut self, out: &mut dyn Write) -> std::io::Result<()> {
        out.write_all(if self.is_array { b"\n]\n" } else { b"" })
    }

    fn rewrites(&self) -> bool {
        self.is_array
    }

    fn shows_types(&self) -> bool {
        true
    }
}

impl JsonWriter {
    /// An item of an array starts with the comma that parts it from the one before.
    fn object_start(&self) -> &'static [u8] {
        if self.is_array { b",\n{" } else { b"{" }
    }
}

impl Encoding for JsonWriter {
    fn value(&self, column: usize, value: Value<'_>, out: &mut Vec<u8>) -> Result<(), String> {
        out.extend(if column == 0 { self.object_start() } else { b"," });
        json_member(&self.names[column], value, out);
        Ok(())
    }

    fn end_row(&self, start: usize, out: &mut Vec<u8>) -> Result<(), String> {
        out.extend(if out.len() == start { self.object_start() } else { b"" });
        out.extend(if self.is_array { "}" } else { "}\n" }.bytes());
        Ok(())
    }
}

/// Copies a JSON array up to its last item, and says whether it has one.
fn copy_open_array(mut array: impl Read, out: &mut dyn Write) -> Result<bool> {
    const HELD_BYTES: usize = 4 << 10;
    let mut held = Vec::new();
    while array.by_ref().take(64 << 10).read_to_end(&mut held)? > 0 {
        out.write_all(held.drain(..held.len().saturating_sub(HELD_BYTES)).as_slice())?;
    }
    let open = held.trim_ascii_end().strip_suffix(b"]").map(<[u8]>::trim_ascii_end).filter(|open| !open.is_empty());
    let open = open.ok_or_else(|| Error::new("it is not a JSON array, so no rows can be added to it"))?;
    out.write_all(open)?;
    Ok(!open.ends_with(b"["))
}

pub fn json_row<'a>(members: impl IntoIterator<Item = (&'a str, Value<'a>)>, out: &mut String) {
    let mut object = Vec::new();
    for (name, value) in members {
        object.extend((!object.is_empty()).then_some(b','));
        json_member(name, value, &mut object);
    }
    out.extend(["{", &String::from_utf8_lossy(&object), "}\n"]);
}

fn json_member(name: &str, Value { kind, text }: Value<'_>, out: &mut Vec<u8>) {
    let string = |text: &str, out: &mut Vec<u8>| _ = serde_json::to_writer(out, text);
    string(name, out);
    out.push(b':');
    match kind {
        Kind::Null => out.extend(b"null"),
        Kind::Integer | Kind::Decimal | Kind::Float | Kind::Boolean if number::is_finite(text) => {
            out.extend(text.bytes())
        }
        // In valid JSON a line break is only ever white space.
        Kind::Json => out.extend(text.bytes().filter(|byte| !matches!(byte, b'\r' | b'\n'))),
        Kind::Timestamp | Kind::Timestamptz if text.as_bytes().get(10) == Some(&b' ') => {
            string(&text.replacen(' ', "T", 1), out)
        }
        _ => string(text, out),
    }
}

pub fn json_object<'a>(names: impl Iterator<Item = &'a str>, cells: &'a [Cell]) -> String {
    let mut json = String::new();
    json_row(names.zip(cells.iter().map(Cell::value)), &mut json);
    json.truncate(json.trim_end().len());
    json
}
