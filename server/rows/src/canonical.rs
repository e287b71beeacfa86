//! One spelling for each value, whichever database or file it has come from.

use std::collections::BTreeMap;
use std::io::Write;

use heddle_model::ColumnType;
use serde_json::value::RawValue;

use crate::temporal::{self, Moment};
use crate::{ColumnReader, Kind, Row, Value, number};

/// Deeper JSON is compared as it is written.
const MAX_DEPTH: usize = 32;

/// Spells a row's value, which is taken to be of the given type if it can be.
#[inline]
pub fn write_canonical(reader: &mut ColumnReader, kind: ColumnType, row: Row<'_>, out: &mut Vec<u8>) {
    let Value { kind: own, text } = reader.column.value(row);
    match (own, kind) {
        (Kind::Null, _) => return,
        (Kind::Integer, ColumnType::Integer) | (_, ColumnType::Text) => {
            out.push(b'=');
            return out.extend_from_slice(text.as_bytes());
        }
        _ => {}
    }
    // A file may spell numbers and dates in its own way.
    let Some(text) = (match reader.convert(row) {
        Ok(value) => value.non_null(),
        Err(_) => return write_other(reader.column.value(row).text, kind, out),
    }) else {
        return;
    };
    write_other(text, kind, out);
}

fn write_other(text: &str, kind: ColumnType, out: &mut Vec<u8>) {
    use ColumnType::*;
    out.push(b'=');
    let number = match text {
        "true" => "1",
        "false" => "0",
        _ => text,
    };
    match kind {
        Integer | Boolean if let Some(integer) = number::to_integer(number) => _ = write!(out, "{integer}"),
        Integer | Decimal | Float | Boolean if number::is_finite(text) && text.parse::<f64>().is_ok() => {
            out.extend(number::sort_key(text));
        }
        Date | Timestamp | Timestamptz if let Some(utc) = Moment::iso(text).and_then(Moment::utc) => {
            _ = write!(out, "{utc}")
        }
        Time if let Some(time) = temporal::time_of_day(text) => _ = write!(out, "{time}"),
        Json => write_json(text.trim(), 0, out),
        _ => out.extend_from_slice(text.as_bytes()),
    }
}

/// Spaces and the order of keys do not count. Every digit of a number does.
fn write_json(json: &str, depth: usize, out: &mut Vec<u8>) {
    let mut item = |key: &str, value: &RawValue| {
        _ = write!(out, "{key:?}(");
        write_json(value.get(), depth + 1, out);
        out.push(b')');
    };
    match json.as_bytes().first().filter(|_| depth < MAX_DEPTH) {
        Some(b'{') if let Ok(object) = serde_json::from_str::<BTreeMap<String, &RawValue>>(json) => {
            object.iter().for_each(|(key, value)| item(key, value));
            out.push(b'}');
        }
        Some(b'[') if let Ok(list) = serde_json::from_str::<Vec<&RawValue>>(json) => {
            list.iter().for_each(|value| item("", value));
            out.push(b']');
        }
        Some(b'"') if let Ok(text) = serde_json::from_str::<String>(json) => _ = write!(out, "{text:?}"),
        Some(b'-' | b'0'..=b'9') if number::plain_kind(json).is_some() => out.extend(number::sort_key(json)),
        _ => out.extend_from_slice(json.as_bytes()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn are_same(kind: ColumnType, texts: [&str; 2]) -> bool {
        let [one, other] = texts.map(|text| {
            let mut out = Vec::new();
            write_other(text, kind, &mut out);
            out
        });
        one == other
    }

    #[test]
    fn spellings_do_not_count_and_digits_do() {
        use ColumnType::*;
        let cases = [
            (Decimal, "1.50", "1.5", "1.51"),
            (Decimal, "100", "1e2", "100.000000000000000000000001"),
            (Float, "0", "0.0", "1e-300"),
            (Boolean, "true", "1", "2"),
            (
                Timestamptz,
                "2026-01-31 02:00:00.12+00:00",
                "2026-01-31T03:00:00.120+01:00",
                "2026-01-31 02:00:00.120001",
            ),
            (Time, "02:00:00", "02:00:00.000", "02:00:00.001"),
            (
                Json,
                r#"{"b": [1.0, "\u00e9"], "a": 12345678901234567890123}"#,
                r#"{"a":12345678901234567890123,"b":[1,"é"]}"#,
                r#"{"a":12345678901234567890124,"b":[1,"é"]}"#,
            ),
            (Json, "[[1],2]", "[ [1], 2 ]", "[[1,2]]"),
        ];
        for (kind, text, same, other) in cases {
            assert!(are_same(kind, [text, same]) && !are_same(kind, [text, other]), "{text}");
        }
    }
}
