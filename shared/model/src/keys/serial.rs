//! Reads and writes a struct of keys.

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;
use serde_path_to_error::{Path, Segment};

use super::{Key, KeyType, Keys, Table, Type};

/// Hashes of the written configuration are stored, so its order must not follow that of the forms, and never changes.
/// A new key needs no place here: it comes after these, by its name.
const WRITTEN_ORDER: &str = "kind source action ref url columns query table type cursor look_back mode key method path \
    rows paginate file tail directory settle every listen user password token token_url client_id client_secret scope \
    topic stream subject consumer allow_empty sheet run format delimiter encoding decimal date_order null header_row \
    types body batch_size results into cache cis relationships strict headers auth ca_file shared threads_per_trigger \
    max_threads rate_limit next param start match failed error id from to attributes when";

/// The part of a table that is not `T`'s own.
pub fn rest<T: Keys>(table: &Table) -> Table {
    let mut rest = table.clone();
    T::declared().iter().for_each(|key| drop(rest.remove(key.name)));
    rest
}

pub fn serialize<T: Keys, S: Serializer>(keys: &T, serializer: S) -> Result<S::Ok, S::Error> {
    in_order(&keys.to_table(), [T::declared(), T::of_connectors()], serializer)
}

fn in_order<S: Serializer>(table: &Table, keys: [&[Key]; 2], serializer: S) -> Result<S::Ok, S::Error> {
    static ORDER: std::sync::LazyLock<Vec<&str>> = std::sync::LazyLock::new(|| WRITTEN_ORDER.split(' ').collect());
    let inner = |name: &str| keys.into_iter().flatten().find(|key| key.name == name).map(|key| key.kind.keys());
    let mut entries =
        Vec::from_iter(table.iter().map(|(name, value)| (name, Ordered(value, inner(name).unwrap_or(&[])))));
    entries.sort_by_cached_key(|(name, _)| ORDER.iter().position(|known| known == name).unwrap_or(usize::MAX));
    serializer.collect_map(entries)
}

/// A value, and the keys of the tables in it.
struct Ordered<'a>(&'a Value, &'a [Key]);

impl Serialize for Ordered<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match *self {
            Self(Value::Object(table), keys @ [_, ..]) => in_order(table, [keys, &[]], serializer),
            Self(Value::Array(items), keys) => serializer.collect_seq(items.iter().map(|item| Self(item, keys))),
            Self(plain, _) => plain.serialize(serializer),
        }
    }
}

pub fn deserialize<'de, T: Keys, D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
    let table = parsed(Table::deserialize(deserializer)?, [T::declared(), T::of_connectors()]);
    Ok(T::read(&table.map_err(D::Error::custom)?))
}

/// Its errors are worded as serde's, which `check::decode` reads.
fn parsed(written: Table, keys: [&[Key]; 2]) -> Result<Table, String> {
    let (mut table, keys) = (Table::new(), keys.into_iter().flatten());
    for (name, value) in written.into_iter().filter(|(_, value)| !value.is_null()) {
        let inside = |message| format!("in {}: {message}", Value::from(name.as_str()));
        let Some(key) = keys.clone().find(|key| key.name == name) else {
            let known = Vec::from_iter(keys.map(|key| key.name)).join("`, `");
            return Err(inside(format!("unknown field `{name}`, expected one of `{known}`")));
        };
        let value = (key.canonical)(&value).map_err(inside)?;
        if !is_empty(&value, &key.kind) {
            table.insert(name, value);
        }
    }
    match keys.clone().find(|key| key.is_tag && !table.contains_key(key.name)) {
        Some(tag) => Err(format!("missing field `{}`", tag.name)),
        None => Ok(table),
    }
}

fn is_empty(value: &Value, kind: &Type) -> bool {
    kind.has_empty_value()
        && (*value == false
            || value.as_array().is_some_and(Vec::is_empty)
            || value.as_object().is_some_and(Table::is_empty))
}

pub(super) fn canonical<T: KeyType>(value: &Value) -> Result<Value, String> {
    match serde_path_to_error::deserialize::<_, T>(value) {
        Ok(read) => Ok(serde_json::to_value(read).unwrap_or_default()),
        Err(error) => {
            let place = String::from_iter(segments(error.path()).map(|segment| format!("in {segment}: ")));
            Err(format!("{place}{}", error.inner()))
        }
    }
}

/// Names as text, and positions as numbers.
fn segments(path: &Path) -> impl Iterator<Item = Value> {
    path.iter().map_while(|segment| match segment {
        Segment::Map { key } => Some(key.as_str().into()),
        Segment::Seq { index } => Some((*index).into()),
        _ => None,
    })
}

/// Where an error is, and what it says. Serde's own path ends at a struct of keys, so the message starts with the rest.
pub fn locate(error: &serde_path_to_error::Error<serde_json::Error>) -> (Vec<Value>, String) {
    let (mut path, mut message) = (Vec::from_iter(segments(error.path())), error.inner().to_string());
    while let Some(rest) = message.strip_prefix("in ") {
        let mut values = serde_json::Deserializer::from_str(rest).into_iter();
        let Some(Ok(segment)) = values.next() else { break };
        path.push(segment);
        message = rest[values.byte_offset()..].trim_start_matches([':', ' ']).to_owned();
    }
    (path, message)
}
