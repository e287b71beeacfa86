//! The JSON Schema of a struct of keys.

use serde_json::{Value, json};
use utoipa::PartialSchema;
use utoipa::openapi::{RefOr, Schema};

use super::{Key, KeyType, Keys, Part, Type};
use crate::connectors::Connector;
use crate::{Positive, Span, Threads};

pub fn of_value<T: KeyType>() -> RefOr<Schema> {
    typed(value(&T::kind()))
}

pub fn of_table<T: Keys>(about: &str) -> RefOr<Schema> {
    let mut schema = table(T::declared());
    for (part, key) in T::PART.into_iter().flat_map(|part| part.keys().iter().map(move |key| (part, key))) {
        // What one connector requires, the others leave out.
        let blank = if key.kind.has_empty_value() { key.blank.clone() } else { Value::Null };
        schema["properties"][key.name] = property(&Key { blank, ..key.clone() }, &doc_by_connector(part, key.name));
    }
    schema["description"] = about.trim().into();
    typed(schema)
}

fn typed(schema: Value) -> RefOr<Schema> {
    serde_json::from_value(schema).expect("the schemas here are all ones that utoipa reads")
}

/// A paragraph for each meaning that a key has, after the connectors in which it has that.
fn doc_by_connector(part: Part, name: &str) -> String {
    let mut meanings: Vec<(String, Vec<&str>)> = Vec::new();
    for connector in Connector::all() {
        for doc in connector.keys(part).iter().filter(|key| key.name == name).map(Key::description) {
            match meanings.iter_mut().find(|(known, _)| *known == doc) {
                Some((_, connectors)) => connectors.push(connector.name),
                None => meanings.push((doc, vec![connector.name])),
            }
        }
    }
    Vec::from_iter(meanings.iter().map(|(doc, connectors)| format!("{}: {doc}", connectors.join(", ")))).join("\n\n")
}

fn table(keys: &[Key]) -> Value {
    let properties = Value::from_iter(keys.iter().map(|key| (key.name, property(key, &key.description()))));
    let required = Vec::from_iter(keys.iter().filter(|key| key.is_tag).map(|key| key.name));
    json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
}

fn property(key: &Key, description: &str) -> Value {
    let mut schema = match (&key.kind, &key.blank) {
        (Type::Text | Type::Character, Value::Null) => json!({"type": ["string", "null"]}),
        (Type::Number, Value::Null) => json!({"type": ["integer", "null"], "format": "int32", "minimum": 0}),
        (kind, Value::Null) => json!({"oneOf": [value(kind), {"type": "null"}]}),
        (kind, _) => value(kind),
    };
    schema["description"] = description.into();
    if !key.is_tag {
        schema["default"] = key.blank.clone();
    }
    schema
}

fn value(kind: &Type) -> Value {
    let text = json!({"type": "string"});
    match kind {
        Type::Text | Type::Character => text,
        Type::Flag => json!({"type": "boolean"}),
        Type::Number => json!(u32::schema()),
        Type::Positive => json!(Positive::schema()),
        Type::Decimal => json!({"type": "number"}),
        Type::Span => json!(Span::schema()),
        Type::Threads => json!(Threads::schema()),
        Type::Rates => json!({"oneOf": [text, {"type": "array", "items": text}]}),
        Type::Choice(choices) => {
            json!({"type": "string", "enum": Vec::from_iter(choices.iter().map(|(word, _)| word))})
        }
        Type::List(item) => json!({"type": "array", "items": value(item)}),
        Type::Map(item) => json!({"type": "object", "propertyNames": text, "additionalProperties": value(item)}),
        Type::Table(keys) => table(keys),
    }
}
