//! Between an expression's values, cells and JSON, with no digit lost.

use std::borrow::Cow;
use std::fmt::{self, Write};

use heddle_rows::{self as rows, Cell, Kind, number};
use minijinja::value::ValueKind;
use minijinja::{ErrorKind, Value};
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::number::{Decimal, is_number};
use crate::{Result, check_size, collection, invalid};

const MAX_DEPTH: usize = 128;

/// Dates, times and bytes are text, spelled as in JSON.
pub fn from_cell(rows::Value { kind, text }: rows::Value<'_>) -> Result<Value, String> {
    Ok(match kind {
        Kind::Null => ().into(),
        Kind::Boolean => (text == "true").into(),
        Kind::Decimal if number::is_finite(text) => Decimal::value(text),
        Kind::Integer => text.parse::<i64>().map_or_else(|_| Decimal::value(text), Value::from),
        Kind::Float | Kind::Decimal => text.parse::<f64>().map_or_else(|_| text.into(), Value::from),
        Kind::Timestamp | Kind::Timestamptz => text.replacen(' ', "T", 1).into(),
        Kind::Json => from_json(text)?,
        _ => text.into(),
    })
}

pub fn from_json(text: &str) -> Result<Value, String> {
    parse(serde_json::from_str(text).map_err(|error| format!("it is not JSON: {error}"))?, 0)
}

fn parse(json: &RawValue, depth: usize) -> Result<Value, String> {
    let (text, failed) = (json.get(), |error: serde_json::Error| format!("it is not JSON: {error}"));
    match text.as_bytes().first() {
        Some(b'[' | b'{') if depth == MAX_DEPTH => {
            Err(format!("the JSON is nested deeper than the limit of {MAX_DEPTH}"))
        }
        Some(b'[') => {
            let items: Vec<&RawValue> = serde_json::from_str(text).map_err(failed)?;
            items.into_iter().map(|item| parse(item, depth + 1)).collect::<Result<Vec<_>, _>>().map(collection::list)
        }
        Some(b'{') => {
            let members = serde_json::Deserializer::from_str(text).deserialize_map(Members).map_err(failed)?;
            let members = members.into_iter().map(|(key, value)| Ok((key, parse(value, depth + 1)?)));
            members.collect::<Result<Vec<_>, String>>().map(collection::map)
        }
        Some(b'"') => serde_json::from_str::<String>(text).map(Value::from).map_err(failed),
        Some(b't' | b'f') => Ok((text == "true").into()),
        Some(b'n') | None => Ok(().into()),
        Some(_) => from_cell(rows::Value::new(number::plain_kind(text).unwrap_or(Kind::Decimal), text)),
    }
}

/// Reads an object's members in their order.
struct Members;

impl<'de> Visitor<'de> for Members {
    type Value = Vec<(String, &'de RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| members.next_entry().transpose()).collect()
    }
}

pub(crate) fn to_cell(value: &Value) -> Result<Cell> {
    let kind = match value.kind() {
        ValueKind::None | ValueKind::Undefined => return Ok(Cell::NULL),
        ValueKind::Bool => Kind::Boolean,
        ValueKind::String => Kind::Text,
        _ if value.is_integer() && value.as_i64().is_some() => Kind::Integer,
        _ if value.is_number() && !value.is_integer() => Kind::Float,
        _ if is_number(value) => Kind::Decimal,
        _ => Kind::Json,
    };
    Ok(Cell { kind, text: text(value)?.into_owned() })
}

/// A value as a part of some text, to which NULL adds nothing.
pub(crate) fn text(value: &Value) -> Result<Cow<'_, str>> {
    Ok(match value.kind() {
        ValueKind::None => "".into(),
        ValueKind::String => value.as_str().unwrap_or_default().into(),
        ValueKind::Number if !value.is_integer() => {
            let mut text = String::new();
            number::write_float(value.clone().try_into()?, &mut text);
            text.into()
        }
        _ => to_json(value)?.into(),
    })
}

pub(crate) fn to_json(value: &Value) -> Result<String> {
    let mut json = String::new();
    write_json(value, &mut json).map(|()| json)
}

fn write_json(value: &Value, out: &mut String) -> Result<()> {
    let string = |text: &str, out: &mut String| _ = write!(out, "{}", serde_json::Value::from(text));
    match value.kind() {
        ValueKind::Undefined => return Err(ErrorKind::UndefinedError.into()),
        ValueKind::None => out.push_str("null"),
        ValueKind::Bool => out.push_str(if value.is_true() { "true" } else { "false" }),
        ValueKind::String => string(&text(value)?, out),
        ValueKind::Number if !value.is_integer() => match text(value)? {
            float if number::is_finite(&float) => out.push_str(&float),
            word => string(&word, out),
        },
        _ if is_number(value) => _ = write!(out, "{value}"),
        kind @ (ValueKind::Seq | ValueKind::Iterable | ValueKind::Map) => {
            out.push(if kind == ValueKind::Map { '{' } else { '[' });
            for (index, mut item) in value.try_iter()?.enumerate() {
                out.extend((index > 0).then_some(','));
                if kind == ValueKind::Map {
                    string(&text(&item)?, out);
                    out.push(':');
                    item = value.get_item(&item)?;
                }
                write_json(&item, out)?;
            }
            out.push(if kind == ValueKind::Map { '}' } else { ']' });
        }
        kind => return Err(invalid(format!("a {kind} is not a value that can be written"))),
    }
    check_size(out.len())
}
