//! JSON objects by dotted key, in which null stands for a key that is left out, and a number for an item of a list.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

pub fn get<'a>(object: &'a Value, key: &str) -> &'a Value {
    key.split('.').fold(object, |value, segment| match segment.parse::<usize>() {
        Ok(index) if value.is_array() => &value[index],
        _ => &value[segment],
    })
}

/// Tables that become empty go too, so that clearing a field gives back the object as it was stored.
pub fn set(object: &mut Value, key: &str, value: Value) {
    if let Value::Array(items) = object {
        return set_in_item(items, key, value);
    }
    let Some(table) = object.as_object_mut() else { return };
    let (first, value) = match key.split_once('.') {
        None => (key, value),
        Some((first, rest)) => {
            let inner = table.remove(first).filter(|inner| inner.is_object() || inner.is_array());
            let mut inner = inner.unwrap_or_else(|| Map::new().into());
            set(&mut inner, rest, value);
            (first, inner)
        }
    };
    if is_blank(&value) {
        table.remove(first);
    } else {
        table.insert(first.to_owned(), value);
    }
}

/// An item keeps its last key, empty, since that key says what kind of item it is.
fn set_in_item(items: &mut [Value], key: &str, value: Value) {
    let Some((index, rest)) = key.split_once('.') else { return };
    let Some(item) = index.parse().ok().and_then(|index: usize| items.get_mut(index)) else { return };
    let emptied =
        |(key, value): (&String, &Value)| (key.clone(), if value.is_string() { "".into() } else { Map::new().into() });
    let shell: Map<String, Value> = item.as_object().into_iter().flatten().map(emptied).collect();
    set(item, rest, value);
    if is_blank(item) {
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
