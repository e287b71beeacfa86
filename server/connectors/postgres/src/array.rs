//! Spells a JSON list as an array.

use heddle_sql::joined;
use serde_json::value::RawValue;

/// PostgreSQL's own limit.
const MAX_DIMENSIONS: u32 = 6;

/// Nothing if the text is no JSON list. The elements of an array of JSON stay JSON.
pub(crate) fn from_json(text: &str, holds_json: bool) -> Option<String> {
    list(text, holds_json, MAX_DIMENSIONS)
}

fn list(text: &str, holds_json: bool, dimensions: u32) -> Option<String> {
    let items: Vec<&RawValue> = serde_json::from_str(Some(text).filter(|_| dimensions > 0)?).ok()?;
    let quoted = |text: &str| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""));
    let element = |item: &&RawValue| match item.get() {
        "null" => Some("NULL".to_owned()),
        json if holds_json => Some(quoted(json)),
        json if json.starts_with('[') => list(json, false, dimensions - 1),
        json if json.starts_with('"') => Some(quoted(&serde_json::from_str::<String>(json).ok()?)),
        json => Some(quoted(json)),
    };
    Some(format!("{{{}}}", joined(items.iter().map(element).collect::<Option<Vec<_>>>()?, ",")))
}
