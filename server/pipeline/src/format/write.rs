//! Writes a row as a line of CSV or of JSON.

use std::fmt::Write;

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
    let string = |text: &str, out: &mut String| _ = write!(out, "{}", serde_json::Value::from(text));
    out.push('{');
    for (index, (name, Value { kind, text })) in members.into_iter().enumerate() {
        if index > 0 {
            out.push(',');
        }
        string(name, out);
        out.push(':');
        match kind {
            Kind::Null => out.push_str("null"),
            Kind::Integer | Kind::Decimal | Kind::Float | Kind::Boolean if number::is_finite(text) => {
                out.push_str(text)
            }
            // In valid JSON a line break is only ever white space.
            Kind::Json => out.extend(text.split(['\r', '\n'])),
            Kind::Timestamp | Kind::Timestamptz => string(&text.replacen(' ', "T", 1), out),
            _ => string(text, out),
        }
    }
    out.push_str("}\n");
}
