//! Reads JSON one row at a time, so that a document may be larger than memory. Numbers keep their digits.

use std::borrow::Cow;
use std::cell::Cell;
use std::collections::HashMap;
use std::fmt;
use std::io::{self, BufReader, Read};
use std::rc::Rc;

use heddle_connector::Output;
use heddle_rows::{
    Cause, Error, Fault, Field, Kind, MAX_COLUMNS, MAX_ROW_BYTES, Result, Typing, Value, listed, number, row_too_large,
};
use serde::Deserialize;
use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use crate::lines::{BUFFER_BYTES, Line, Lines, not_utf8};

const MAX_DEPTH: usize = 128;
/// The column for an item that is not an object.
const SCALAR_COLUMN: &str = "value";

/// Reads one document, or several in a row.
pub(crate) fn read_documents(input: impl Read, pointer: &str, output: &mut Output) -> Result<()> {
    let mut rows = Rows::new(pointer, output);
    let input = BufReader::with_capacity(BUFFER_BYTES, Metered { input, allowance: rows.allowance.clone() });
    let mut documents = serde_json::Deserializer::from_reader(input);
    loop {
        rows.read(&mut documents)?;
        match documents.end() {
            Err(error) if error.is_syntax() => {}
            end => return end.map_err(|error| io::Error::from(error).into()),
        }
    }
}

pub(crate) fn read_lines(mut lines: Lines<impl Read>, pointer: &str, output: &mut Output) -> Result<()> {
    let mut rows = Rows::new(pointer, output);
    while let Some(line) = lines.next()? {
        rows.read_line(line)?;
    }
    Ok(())
}

/// Fails once a row has taken more than its allowance of input, before that row fills the memory.
struct Metered<R> {
    input: R,
    allowance: Rc<Cell<usize>>,
}

impl<R: Read> Read for Metered<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.input.read(buffer)?;
        let too_large =
            || Error::of(Cause::Row, format!("{}; if it holds the rows, point `rows` at them", row_too_large()));
        self.allowance.set(self.allowance.get().checked_sub(length).ok_or_else(|| io::Error::other(too_large()))?);
        Ok(length)
    }
}

pub(crate) struct Rows<'a> {
    pointer: &'a str,
    steps: Vec<String>,
    pub output: &'a mut Output,
    columns: HashMap<String, usize>,
    /// How many more bytes of input the current row may take.
    allowance: Rc<Cell<usize>>,
    /// The line of JSON Lines that is being read.
    line: Option<u64>,
    /// Serde's errors hold only text, so one of ours waits here while the parser unwinds.
    failure: Option<Error>,
}

impl<'a> Rows<'a> {
    pub fn new(pointer: &'a str, output: &'a mut Output) -> Self {
        output.shape_mut().from_json = true;
        let steps = pointer.split('/').skip(1).map(|step| step.replace("~1", "/").replace("~0", "~")).collect();
        let columns = output.fields().iter().map(|field| field.name.clone()).zip(0..).collect();
        Self { pointer, steps, output, columns, allowance: Rc::default(), line: None, failure: None }
    }

    pub fn read_line(&mut self, line: Line<'_>) -> Result<()> {
        if line.text.trim().is_empty() {
            return Ok(());
        }
        self.line = Some(line.number);
        let mut document = serde_json::Deserializer::from_str(line.content());
        let first_row = self.output.next_row_number();
        match self.read(&mut document).and_then(|()| document.end().map_err(|error| self.explain(error))) {
            // A line that has given no row can be left out, and the next is read afresh.
            Err(error) if error.cause == Cause::Row && self.output.next_row_number() == first_row => {
                self.output.reject_blocking([("line", line.content())], self.line, &error.into())
            }
            read => read,
        }
    }

    pub fn read_object(&mut self, text: &str) -> Result<()> {
        self.write_item(serde_json::from_str(text).map_err(|error| self.row_error("", &error))?)
    }

    fn read<'de, D: Deserializer<'de, Error = serde_json::Error>>(&mut self, document: D) -> Result<()> {
        self.renew_allowance();
        Seek { rows: self, depth: 0 }.deserialize(document).map_err(|error| self.explain(error))
    }

    fn renew_allowance(&self) {
        self.allowance.set(MAX_ROW_BYTES + BUFFER_BYTES);
    }

    fn explain(&mut self, error: serde_json::Error) -> Error {
        if let Some(failure) = self.failure.take() {
            return match self.line {
                Some(line) => failure.within(format!("line {line}")),
                None => failure,
            };
        }
        if error.is_io() {
            return io::Error::from(error).into();
        }
        let (line, text) = (self.line.unwrap_or(error.line() as u64), error.to_string());
        let problem = text.rsplit_once(" at line ").map_or(text.as_str(), |(problem, _)| problem);
        match problem {
            "invalid unicode code point" if self.line.is_none() => not_utf8(line),
            _ if error.is_eof() && error.column() == 0 && line == 1 => {
                Error::new("there is no JSON: the input is empty")
            }
            _ if error.is_data() => Error::new(format!("line {line}: {problem}")),
            _ => {
                let spans_lines = self.line.is_some() && error.is_eof();
                let advice = if spans_lines { "; if one value spans lines, set `format` to \"json\"" } else { "" };
                let message = format!("line {line}, column {}: not valid JSON: {problem}{advice}", error.column());
                Error::of(if self.line.is_some() { Cause::Row } else { Cause::Other }, message)
            }
        }
    }

    /// Stores an error in `failure`, and gives serde an empty one.
    fn keep<E: de::Error>(&mut self, result: Result<()>) -> Result<(), E> {
        result.map_err(|error| {
            self.failure = Some(error);
            E::custom("")
        })
    }

    fn write_item(&mut self, item: &RawValue) -> Result<()> {
        if !item.get().starts_with('{') {
            return self.write([(SCALAR_COLUMN, item)]);
        }
        let Members(members) = serde_json::from_str(item.get()).map_err(|error| self.row_error("", &error))?;
        // Checked before any column is added, so that one such line of a stream does not use up the limit.
        if members.len() > MAX_COLUMNS {
            return Err(Error::new(format!("the rows have more columns than the limit of {MAX_COLUMNS}")));
        }
        self.write(members.iter().map(|(Key(key), value)| (key.as_ref(), *value)))
    }

    fn write<'v>(&mut self, members: impl IntoIterator<Item = (&'v str, &'v RawValue)>) -> Result<()> {
        let mut cells: Vec<Option<&RawValue>> = vec![None; self.columns.len()];
        for (index, (key, value)) in members.into_iter().enumerate() {
            // Most rows have their keys in the order of the first.
            let in_order = self.output.fields().get(index).is_some_and(|field| field.name == key);
            match if in_order { Some(index) } else { self.columns.get(key).copied() } {
                Some(column) => cells[column] = Some(value),
                None => {
                    self.columns.insert(key.to_owned(), self.output.add_field(Field::new(key, Typing::Inferred))?);
                    cells.push(Some(value));
                }
            }
        }
        self.renew_allowance();
        for (column, cell) in cells.iter().enumerate() {
            match read_value(cell.map_or("null", RawValue::get)) {
                Ok((kind, text)) => self.output.push(Value::new(kind, &text))?,
                Err(problem) => return self.reject(&cells, column, &problem),
            }
        }
        self.output.end_row_blocking(self.line)
    }

    fn reject(&mut self, cells: &[Option<&RawValue>], column: usize, problem: &str) -> Result<()> {
        let names: Vec<String> = self.output.fields().iter().map(|field| field.name.clone()).collect();
        let fault = Fault { column: Some(names[column].clone()), error: self.row_error(&names[column], &problem) };
        let shown = names.iter().zip(cells).filter_map(|(name, cell)| Some((name.as_str(), (*cell)?.get())));
        self.output.reject_blocking(shown, self.line, &fault)
    }

    fn row_error(&self, column: &str, problem: &dyn fmt::Display) -> Error {
        let column = if column.is_empty() { String::new() } else { format!(", column `{column}`") };
        Error::of(Cause::Row, format!("row {}{column}: {problem}", self.output.next_row_number()))
    }
}

pub(crate) fn read_value(source: &str) -> Result<(Kind, Cow<'_, str>), String> {
    Ok(match source.as_bytes().first() {
        None | Some(b'n') => (Kind::Null, "".into()),
        Some(b't' | b'f') => (Kind::Boolean, source.into()),
        Some(b'"') if !source.contains('\\') => (Kind::Text, source[1..source.len() - 1].into()),
        Some(b'"') => {
            let text: String = serde_json::from_str(source).map_err(|_| "the text has half of a surrogate pair")?;
            (Kind::Text, text.into())
        }
        Some(b'{' | b'[') => (Kind::Json, compact(source)?.into()),
        Some(_) => (number::plain_kind(source).unwrap_or(Kind::Decimal), source.into()),
    })
}

/// Drops the white space of valid JSON, so that a value does not depend on how its file is indented.
fn compact(source: &str) -> Result<String, String> {
    let mut compact = String::with_capacity(source.len());
    let (mut depth, mut in_string, mut escaped) = (0, false, false);
    for c in source.chars() {
        match c {
            _ if escaped => escaped = false,
            '\\' => escaped = true,
            '"' => in_string = !in_string,
            _ if in_string => {}
            '{' | '[' if depth == MAX_DEPTH => {
                return Err(format!("the JSON is nested deeper than the limit of {MAX_DEPTH}"));
            }
            '{' | '[' => depth += 1,
            '}' | ']' => depth -= 1,
            ' ' | '\t' | '\r' | '\n' => continue,
            _ => {}
        }
        compact.push(c);
    }
    Ok(compact)
}

/// Follows the pointer from `depth` on, and reads the rows that it leads to.
struct Seek<'r, 'a> {
    rows: &'r mut Rows<'a>,
    depth: usize,
}

impl Seek<'_, '_> {
    fn not_found(&self, found: &str) -> Error {
        let (pointer, step) = (self.rows.pointer, &self.rows.steps[self.depth]);
        Error::new(format!("`rows` is {pointer}, but the JSON has no `{step}` there: {found}"))
    }
}

impl<'de> DeserializeSeed<'de> for Seek<'_, '_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Seek<'_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.rows.pointer {
            "" => f.write_str("an array of rows or one object"),
            pointer => write!(f, "an array of rows or one object at {pointer}"),
        }
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let Some(step) = self.rows.steps.get(self.depth) else {
            while let Some(item) = items.next_element::<Box<RawValue>>()? {
                let written = self.rows.write_item(&item);
                self.rows.keep(written)?;
            }
            return Ok(());
        };
        let wanted = step.parse::<usize>().ok();
        let mut count = 0;
        loop {
            let item = if Some(count) == wanted {
                self.rows.renew_allowance();
                items.next_element_seed(Seek { rows: self.rows, depth: self.depth + 1 })?
            } else {
                self.rows.allowance.set(usize::MAX);
                items.next_element::<IgnoredAny>()?.map(drop)
            };
            match item {
                Some(()) => count += 1,
                None if wanted.is_some_and(|wanted| wanted < count) => return Ok(()),
                None => {
                    let error = self.not_found(&format!("it has an array of {count}"));
                    return self.rows.keep(Err(error));
                }
            }
        }
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        if self.depth == self.rows.steps.len() {
            let members = std::iter::from_fn(|| members.next_entry::<String, Box<RawValue>>().transpose());
            let members = members.collect::<Result<Vec<_>, _>>()?;
            let written = self.rows.write(members.iter().map(|(key, value)| (key.as_str(), value.as_ref())));
            return self.rows.keep(written);
        }
        const MAX_KEYS_SHOWN: usize = 21;
        let (mut found, mut others) = (false, Vec::new());
        while let Some(key) = members.next_key::<String>()? {
            if key == self.rows.steps[self.depth] && !found {
                found = true;
                members.next_value_seed(Seek { rows: self.rows, depth: self.depth + 1 })?;
            } else {
                // What is skipped is not kept, so it may have any size.
                self.rows.allowance.set(usize::MAX);
                members.next_value::<IgnoredAny>()?;
                others.extend((others.len() < MAX_KEYS_SHOWN).then_some(key));
            }
            self.rows.renew_allowance();
        }
        if found {
            return Ok(());
        }
        let error = self.not_found(&format!("its keys are {}", listed(others.iter().map(String::as_str))));
        self.rows.keep(Err(error))
    }
}

#[derive(Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

/// An object's members in their order.
struct Members<'a>(Vec<(Key<'a>, &'a RawValue)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut members: A) -> Result<Self, A::Error> {
        while let Some(member) = members.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}
