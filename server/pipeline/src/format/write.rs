//! Writes a row as a line of CSV or of JSON.

use crate::rows::{Kind, Value};
use crate::values::number;

/// For a spreadsheet, so formulas are neutralised. NULL is nothing, and empty text is `""`.
pub(crate) fn csv_row<'a>(values: impl IntoIterator<Item = Value<'a>>, out: &mut String) {
    for (index, Value { kind, text }) in values.into_iter().enumerate() {
        if index > 0 {
            out.push(',');
        }
        let is_formula = text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@']);
        let guard = if is_formula && kind.is_text() && number::plain_kind(text).is_none() { "'" } else { "" };
        // Some spreadsheets also split at semicolons and tabs, after which a formula could start.
        if text.contains([',', '"', '\r', '\n', ';', '\t']) || text.is_empty() && kind != Kind::Null {
            out.extend(["\"", guard, &text.replace('"', "\"\""), "\""]);
        } else {
            out.extend([guard, text]);
        }
    }
    out.push_str("\r\n");
}

pub(crate) fn json_row<'a>(members: impl IntoIterator<Item = (&'a str, Value<'a>)>, out: &mut String) {
    let mut object = Vec::new();
    for (name, value) in members {
        object.extend((!object.is_empty()).then_some(b','));
        json_member(name, value, &mut object);
    }
    out.extend(["{", &String::from_utf8_lossy(&object), "}\n"]);
}

pub(crate) fn json_member(name: &str, Value { kind, text }: Value<'_>, out: &mut Vec<u8>) {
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

/// A cell of a data file, which keeps every character. Quotes tell text from `null`, the spelling of NULL.
pub(crate) fn csv_cell(value: Value<'_>, delimiter: u8, null: &str, out: &mut Vec<u8>) {
    let is_special = |byte: u8| byte == delimiter || matches!(byte, b'"' | b'\r' | b'\n');
    match value.non_null() {
        None => out.extend(null.bytes()),
        Some(text) if text.trim().is_empty() || text.trim_ascii() == null || text.bytes().any(is_special) => {
            out.push(b'"');
            out.extend(text.replace('"', "\"\"").bytes());
            out.push(b'"');
        }
        Some(text) => out.extend_from_slice(text.as_bytes()),
    }
}
