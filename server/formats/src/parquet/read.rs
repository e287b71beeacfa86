//! Reads a Parquet file. Lists, structs and maps become JSON.

use std::fs::File;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use heddle_connector::Output;
use heddle_model::ColumnType;
use heddle_rows::{Error, Field, MAX_ROW_BYTES, Result, Typing, Value, excerpt, number, row_too_large};
use parquet::basic::{ConvertedType, Repetition};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::schema::types::Type;
use serde::de::IgnoredAny;

use super::column::Leaf;
use super::spelling::Spelling;

/// About so much is decoded at a time.
const CHUNK_BYTES: i64 = 1 << 20;
const MAX_CHUNK_ROWS: i64 = 2_048;
const MAX_DEPTH: usize = 64;

struct Node {
    /// Below this definition level it is NULL.
    definition: i16,
    leaves: Range<usize>,
    content: Content,
}

enum Content {
    Leaf,
    /// Each name is in JSON's spelling.
    Struct(Vec<(String, Node)>),
    /// With the repetition level of its items.
    List(i16, Box<Node>),
    Map(i16, Box<[Node; 2]>),
}

fn damaged(problem: impl std::fmt::Display) -> Error {
    Error::new(format!("it cannot be read as Parquet, and may be damaged or cut short: {problem}"))
}

/// Turns the file's schema into nodes, and numbers its leaves on the way.
#[derive(Default)]
struct Builder {
    leaves: usize,
    depth: usize,
}

impl Builder {
    fn field(&mut self, field: &Type, definition: i16, repetition: i16) -> Result<Node> {
        match field.get_basic_info().repetition() {
            Repetition::REPEATED => {
                let item = self.value(field, definition + 1, repetition + 1)?;
                Ok(Node {
                    definition,
                    leaves: item.leaves.clone(),
                    content: Content::List(repetition + 1, item.into()),
                })
            }
            own => self.value(field, definition + i16::from(own == Repetition::OPTIONAL), repetition),
        }
    }

    fn value(&mut self, field: &Type, definition: i16, repetition: i16) -> Result<Node> {
        let (first, inner) = (self.leaves, (definition + 1, repetition + 1));
        self.depth += 1;
        let is_repeated = |field: &Type| field.get_basic_info().repetition() == Repetition::REPEATED;
        let fields = |field: &'_ Type| if field.is_group() { field.get_fields().to_vec() } else { Vec::new() };
        let content = match (field.get_basic_info().converted_type(), &fields(field)[..]) {
            _ if self.depth > MAX_DEPTH => {
                return Err(Error::new(format!("its columns are nested more than {MAX_DEPTH} deep")));
            }
            _ if field.is_primitive() => {
                self.leaves += 1;
                Content::Leaf
            }
            (_, []) => return Err(damaged("a struct has no fields")),
            (ConvertedType::MAP | ConvertedType::MAP_KEY_VALUE, [pair])
                if is_repeated(pair)
                    && let [key, value] = &fields(pair)[..] =>
            {
                Content::Map(inner.1, [self.field(key, inner.0, inner.1)?, self.field(value, inner.0, inner.1)?].into())
            }
            (ConvertedType::LIST, [list]) if is_repeated(list) => {
                // Old writers have the item itself in the place of the group around it.
                let item = match &fields(list)[..] {
                    [item] if list.name() != "array" && !list.name().ends_with("_tuple") => {
                        self.field(item, inner.0, inner.1)
                    }
                    _ => self.value(list, inner.0, inner.1),
                };
                Content::List(inner.1, item?.into())
            }
            (_, fields) => {
                let named = |field: &Type| {
                    Ok((serde_json::Value::from(field.name()).to_string(), self.field(field, definition, repetition)?))
                };
                Content::Struct(fields.iter().map(AsRef::as_ref).map(named).collect::<Result<_>>()?)
            }
        };
        self.depth -= 1;
        Ok(Node { definition, leaves: first..self.leaves, content })
    }
}

impl Node {
    fn write_json(&self, leaves: &mut [Leaf], out: &mut String) -> Result<()> {
        let (first, start) = (self.leaves.start, out.len());
        let (definition, is_map) = (leaves[first].definition(), matches!(self.content, Content::Map(..)));
        match &self.content {
            _ if start > MAX_ROW_BYTES => return Err(row_too_large()),
            _ if definition < self.definition => self.skip("null", leaves, out),
            Content::Leaf => {
                take(&mut leaves[first], out)?;
                match leaves[first].spelling.column_type() {
                    ColumnType::Boolean | ColumnType::Integer | ColumnType::Decimal | ColumnType::Json => {}
                    ColumnType::Float if number::is_finite(&out[start..]) => {}
                    ColumnType::Timestamp | ColumnType::Timestamptz => {
                        let text = out.split_off(start).replace(' ', "T");
                        out.extend(["\"", &text, "\""]);
                    }
                    _ => quote(start, out),
                }
            }
            Content::Struct(fields) => {
                for (index, (name, field)) in fields.iter().enumerate() {
                    out.extend([if index == 0 { "{" } else { "," }, name, ":"]);
                    field.write_json(leaves, out)?;
                }
                out.push('}');
            }
            _ if definition == self.definition => self.skip(if is_map { "{}" } else { "[]" }, leaves, out),
            Content::List(repetition, _) | Content::Map(repetition, _) => {
                while out.len() == start || leaves[first].repetition() == *repetition {
                    out.push(if out.len() > start {
                        ','
                    } else if is_map {
                        '{'
                    } else {
                        '['
                    });
                    self.write_item(leaves, out)?;
                }
                out.push(if is_map { '}' } else { ']' });
            }
        }
        Ok(())
    }

    fn write_item(&self, leaves: &mut [Leaf], out: &mut String) -> Result<()> {
        let start = out.len();
        match &self.content {
            Content::Map(_, pair) => {
                pair[0].write_json(leaves, out)?;
                if !out[start..].starts_with('"') {
                    quote(start, out);
                }
                out.push(':');
                pair[1].write_json(leaves, out)
            }
            Content::List(_, item) => item.write_json(leaves, out),
            Content::Leaf | Content::Struct(_) => self.write_json(leaves, out),
        }
    }

    fn skip(&self, spelling: &str, leaves: &mut [Leaf], out: &mut String) {
        leaves[self.leaves.clone()].iter_mut().for_each(Leaf::skip);
        out.push_str(spelling);
    }

    /// As a column of its own. False if it is NULL.
    fn write(&self, leaves: &mut [Leaf], out: &mut String) -> Result<bool> {
        match self.content {
            Content::Leaf => take(&mut leaves[self.leaves.start], out),
            _ => self.write_json(leaves, out).map(|()| out != "null"),
        }
    }
}

#[inline]
fn take(leaf: &mut Leaf, out: &mut String) -> Result<bool> {
    let start = out.len();
    let is_there = leaf.take(out).map_err(Error::new)?;
    if is_there && leaf.spelling == Spelling::Json {
        serde_json::from_str::<IgnoredAny>(&out[start..])
            .map_err(|error| Error::new(format!("its JSON is broken: {error}")))?;
    }
    Ok(is_there)
}

fn quote(start: usize, out: &mut String) {
    let text = serde_json::Value::from(out.split_off(start));
    out.push_str(&text.to_string());
}

pub(crate) fn read(file: File, output: &mut Output) -> Result<()> {
    // The library may panic on a damaged file, whose numbers it uses as indexes.
    catch_unwind(AssertUnwindSafe(|| read_groups(file, output)))
        .unwrap_or_else(|_| Err(damaged("its parts do not fit together")))
}

fn read_groups(file: File, output: &mut Output) -> Result<()> {
    let file = SerializedFileReader::new(file).map_err(damaged)?;
    let (schema, mut builder) = (file.metadata().file_metadata().schema_descr(), Builder::default());
    // For each of the output's columns. An earlier file may have had others.
    let mut columns: Vec<Option<(Node, ColumnType)>> = Vec::new();
    for field in schema.root_schema().get_fields() {
        let node = builder.field(field, 0, 0)?;
        let is_leaf = matches!(node.content, Content::Leaf);
        let kind =
            if is_leaf { Spelling::of(&schema.column(node.leaves.start)).column_type() } else { ColumnType::Json };
        let place = match output.fields().iter().position(|known| known.name == field.name()) {
            Some(place) => place,
            None => output.add_field(Field::new(field.name(), Typing::Hinted(kind)))?,
        };
        columns.resize_with(output.fields().len(), || None);
        if columns[place].replace((node, kind)).is_some() {
            return Err(Error::new(format!("it has the column {} twice", excerpt(field.name()))));
        }
    }
    let mut text = String::new();
    for group in (0..file.num_row_groups()).filter(|_| builder.leaves > 0) {
        let group = file.get_row_group(group).map_err(damaged)?;
        let leaf = |place| Ok(Leaf::new(group.get_column_reader(place).map_err(damaged)?, &schema.column(place)));
        let mut leaves = (0..builder.leaves).map(leaf).collect::<Result<Vec<_>>>()?;
        let (mut left, bytes) = (group.metadata().num_rows(), group.metadata().total_byte_size());
        let most = (CHUNK_BYTES.saturating_mul(left) / bytes.max(1)).clamp(1, MAX_CHUNK_ROWS);
        while let rows @ 1.. = left.clamp(0, most) as usize {
            for leaf in &mut leaves {
                if leaf.fill(rows).map_err(damaged)? != rows {
                    return Err(damaged("a column has too few values"));
                }
            }
            for _ in 0..rows {
                for (place, column) in columns.iter().enumerate() {
                    text.clear();
                    let written = column.as_ref().map(|(node, kind)| {
                        node.write(&mut leaves, &mut text).map(|is_there| is_there.then_some(*kind))
                    });
                    let at = |error: Error| {
                        error.within(format!(
                            "row {}, column {}",
                            output.next_row_number(),
                            excerpt(&output.fields()[place].name)
                        ))
                    };
                    let kind = written.transpose().map_err(at)?.flatten();
                    output.push(kind.map_or(Value::NULL, |kind| Value::new(kind.into(), &text)))?;
                }
                output.end_row_blocking(None)?;
            }
            left -= rows as i64;
        }
    }
    Ok(())
}
