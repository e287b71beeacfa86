//! JSON objects by dotted key, in which null stands for a key that is left out, and a number for an item of a list.

use std::collections::BTreeSet;

use heddle_model::CHUNK_SIZE;
use serde_json::{Map, Value};

/// The first segment of a key, and the rest. The chunk size's key is one segment, for all its dots.
fn split(key: &str) -> Option<(&str, &str)> {
    key.split_once('.').filter(|_| key != CHUNK_SIZE)
}

pub fn get<'a>(object: &'a Value, key: &str) -> &'a Value {
    let (first, rest) = split(key).map_or((key, None), |(first, rest)| (first, Some(rest)));
    let inner = match first.parse::<usize>() {
        Ok(index) if object.is_array() => &object[index],
        _ => &object[first],
    };
    rest.map_or(inner, |rest| get(inner, rest))
}

/// Tables that become empty go too, so that clearing a field gives back the object as it was stored.
pub fn set(object: &mut Value, key: &str, value: Value) {
    let Some(table) = object.as_object_mut() else { return };
    let (first, value) = match split(key) {
        None => (key, value),
        Some((first, rest)) => {
            let inner = table.remove(first).filter(|inner| inner.is_object() || inner.is_array());
            let mut inner = inner.unwrap_or_else(|| Map::new().into());
            match &mut inner {
                Value::Array(items) => set_in_item(items, rest, value, first == "steps"),
                inner => set(inner, rest, value),
            }
            (first, inner)
        }
    };
    if is_blank(&value) {
        table.remove(first);
    } else {
        table.insert(first.to_owned(), value);
    }
}

/// A step keeps its last key, empty, since that key says what kind of step it is.
fn set_in_item(items: &mut [Value], key: &str, value: Value, is_step: bool) {
    let Some((index, rest)) = key.split_once('.') else { return };
    let Some(item) = index.parse().ok().and_then(|index: usize| items.get_mut(index)) else { return };
    let emptied =
        |(key, value): (&String, &Value)| (key.clone(), if value.is_string() { "".into() } else { Map::new().into() });
    let shell: Map<String, Value> = item.as_object().into_iter().flatten().map(emptied).collect();
    set(item, rest, value);
    if is_step && is_blank(item) {
        *item = shell.into();
    }
}

fn is_blank(value: &Value) -> bool {
    value.is_null() || value.as_array().is_some_and(Vec::is_empty) || value.as_object().is_some_and(Map::is_empty)
}

/// A key whose value differs between two versions of an object.
pub struct Change {
    path: Vec<String>,
    /// `None` if the key has gone.
    pub value: Option<Value>,
}

impl Change {
    pub fn key(&self) -> String {
        self.path.join(".")
    }

    /// What an object has at this key.
    pub fn value_in<'a>(&self, object: &'a Value) -> &'a Value {
        self.path.iter().fold(object, |table, key| &table[key])
    }

    /// By path, not by dotted key, since the name of a header or a column may hold a dot.
    pub fn apply(&self, object: &mut Value) {
        fn apply_at(object: &mut Value, path: &[String], value: Option<&Value>) {
            let (Some(table), Some((first, rest))) = (object.as_object_mut(), path.split_first()) else { return };
            match (rest.is_empty(), value) {
                (true, Some(value)) => drop(table.insert(first.clone(), value.clone())),
                (true, None) => drop(table.remove(first)),
                (false, _) => {
                    apply_at(table.entry(first).or_insert_with(|| Map::new().into()), rest, value);
                    table.retain(|key, inner| key != first || !is_blank(inner));
                }
            }
        }
        apply_at(object, &self.path, self.value.as_ref());
    }
}

pub fn changes(before: &Value, after: &Value) -> Vec<Change> {
    let keys: BTreeSet<&String> =
        [before, after].into_iter().filter_map(Value::as_object).flat_map(Map::keys).collect();
    let mut found = Vec::new();
    for key in keys.into_iter().filter(|key| before.get(key) != after.get(key)) {
        if [before, after].into_iter().all(|side| side.get(key).is_none_or(Value::is_object)) {
            for mut change in changes(&before[key], &after[key]) {
                change.path.insert(0, key.clone());
                found.push(change);
            }
        } else {
            found.push(Change { path: vec![key.clone()], value: after.get(key).cloned() });
        }
    }
    found
}
