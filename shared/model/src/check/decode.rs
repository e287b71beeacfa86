//! Reads JSON into a type, going on past each wrong key so that all of them are reported.

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Problem, nearest};
use crate::keys::serial::locate;

/// Each problem costs one more pass over the object.
const MAX_PROBLEMS_PER_OBJECT: usize = 50;

/// Reads an object as far as it can be read. `key` is put before the key of each problem.
pub fn decode<T: DeserializeOwned>(key: &str, object: &Value, problems: &mut Vec<Problem>) -> Option<T> {
    let dotted = |path: &[String]| {
        let segments = std::iter::once(key).chain(path.iter().map(String::as_str));
        segments.filter(|segment| !segment.is_empty()).collect::<Vec<_>>().join(".")
    };
    if !object.is_object() {
        problems.push(Problem::error(if key.is_empty() { "body" } else { key }, "must be a table of keys and values"));
        return None;
    }
    let mut object = object.clone();
    drop_nulls(&mut object);
    let first = problems.len();
    while problems.len() - first < MAX_PROBLEMS_PER_OBJECT {
        let error = match serde_path_to_error::deserialize(&object) {
            Ok(read) => return Some(read),
            Err(error) => error,
        };
        let (segments, message) = locate(&error);
        let mut path =
            Vec::from_iter(segments.iter().map(|key| key.as_str().map_or_else(|| key.to_string(), Into::into)));
        if let Some(field) = message.strip_prefix("missing field `") {
            path.push(field.trim_end_matches('`').to_owned());
            let key = dotted(&path);
            if !problems[first..].iter().any(|problem| problem.is_within(&key)) {
                problems.push(Problem::error(key, "is required"));
            }
            path.pop();
        } else {
            problems.push(Problem::error(dotted(&path), reworded(&message)));
        }
        // An item of a list goes with its whole list, since taking it out would renumber those after it.
        let is_item = segments.last().is_some_and(Value::is_number);
        let (last, parents) = path[..path.len().saturating_sub(is_item.into())].split_last()?;
        parents.iter().try_fold(&mut object, |value, key| child(value, key))?.as_object_mut()?.remove(last)?;
    }
    None
}

fn child<'a>(value: &'a mut Value, key: &str) -> Option<&'a mut Value> {
    match value {
        Value::Array(items) => items.get_mut(key.parse::<usize>().ok()?),
        table => table.get_mut(key),
    }
}

/// Null is another way to leave a key blank.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(table) => {
            table.retain(|_, value| !value.is_null());
            table.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

pub(super) fn unknown_key(key: &str, known: &[&str]) -> String {
    match nearest(key, known) {
        _ if key == "query_file" && known.contains(&"query") => {
            "can only stand in a file, in the place of `query`".to_owned()
        }
        Some(near) => format!("is not a known key; did you mean `{near}`?"),
        None => format!("is not a known key; the keys here are {}", known.join(", ")),
    }
}

/// Serde's message in the user's terms. It never repeats a value, which might be a secret.
fn reworded(message: &str) -> String {
    let (found, expected) = message.rsplit_once(", expected ").unwrap_or((message, ""));
    let choices: Vec<&str> = expected.split('`').skip(1).step_by(2).collect();
    if let Some(key) = found.strip_prefix("unknown field `") {
        unknown_key(key.trim_end_matches('`'), &choices)
    } else if found.starts_with("unknown variant") {
        format!("must be one of {}", choices.join(", "))
    } else if found.starts_with("invalid ") {
        let wanted = match expected {
            "a string" => "text",
            "a boolean" => "true or false",
            "a sequence" => "a list, such as [\"a\", \"b\"]",
            "a character" => "a single character",
            "u32" | "u64" => "a whole number of 0 or more",
            "a JSON number" => "a number",
            "string or map" | "map with a single key" | "unit" => "one word, as text",
            _ => "a table of keys and values",
        };
        format!("must be {wanted}")
    } else {
        message.to_owned()
    }
}
