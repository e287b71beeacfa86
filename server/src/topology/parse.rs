//! Reads a bulk's JSON. An item that cannot be read spoils only itself.

use std::collections::HashMap;

use heddle_model::check::decode;
use heddle_model::{Bulk, CiChange, ItemFault, RelationshipChange};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;
use serde_json::value::RawValue;

use super::check::Unreadable;
use super::wording::{Fault, shortened};

const MAX_PROBLEM_CHARS: usize = 300;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Envelope<T> {
    cis: Option<Vec<T>>,
    relationships: Option<Vec<T>>,
    strict: Option<bool>,
}

/// What is known of a bulk without parsing its items.
pub struct Outline {
    pub size: usize,
    pub strict: bool,
}

/// Checks a body's shape and counts its items, keeping none of them.
pub fn outline(body: &str) -> Result<Outline, String> {
    if !body.trim_start().starts_with('{') {
        return Err("it must be a JSON object with `cis` and `relationships`".to_owned());
    }
    let envelope: Envelope<IgnoredAny> =
        serde_json::from_str(body).map_err(|error| shortened(&error.to_string(), MAX_PROBLEM_CHARS))?;
    let size = [envelope.cis, envelope.relationships].iter().flatten().map(Vec::len).sum();
    Ok(Outline { size, strict: envelope.strict.unwrap_or_default() })
}

/// Parses a body that has passed [`outline`].
pub fn parse(body: &str) -> serde_json::Result<(Bulk, Unreadable)> {
    if let Ok(bulk) = serde_json::from_str(body) {
        return Ok((bulk, Unreadable::default()));
    }
    let envelope: Envelope<&RawValue> = serde_json::from_str(body)?;
    let text = |item: &Value, key: &str| item.get(key).and_then(Value::as_str).map(str::to_owned);
    let (cis, bad_cis) = items(envelope.cis, |item| CiChange {
        handle: text(item, "ref"),
        kind: text(item, "type"),
        ..CiChange::default()
    });
    let (relationships, bad_links) = items(envelope.relationships, |item| {
        let [kind, from, to] = ["type", "from", "to"].map(|key| text(item, key).unwrap_or_default());
        RelationshipChange { kind, from, to, ..RelationshipChange::default() }
    });
    Ok((Bulk { cis, relationships, strict: envelope.strict.unwrap_or_default() }, [bad_cis, bad_links]))
}

/// `salvage` keeps enough of an unreadable item to name it.
fn items<T: DeserializeOwned>(
    raw: Option<Vec<&RawValue>>,
    salvage: impl Fn(&Value) -> T,
) -> (Vec<T>, HashMap<usize, Fault>) {
    let mut faults = HashMap::new();
    let read = |(place, raw): (usize, &RawValue)| {
        if raw.get().starts_with('{')
            && let Ok(item) = serde_json::from_str(raw.get())
        {
            return item;
        }
        let (value, mut problems) = (serde_json::from_str(raw.get()).unwrap_or(Value::Null), Vec::new());
        if value.is_object() {
            decode::<T>("", &value, &mut problems);
        }
        let problem = problems.first().map_or("is not a JSON object with each key once".to_owned(), |problem| {
            format!("is wrong: `{}` {}", problem.key, problem.message)
        });
        faults.insert(place, Fault::new(ItemFault::Malformed, shortened(&problem, MAX_PROBLEM_CHARS)));
        salvage(&value)
    };
    (raw.unwrap_or_default().into_iter().enumerate().map(read).collect(), faults)
}
