//! JSON pointers into unparsed JSON, in which numbers keep their digits.

use std::collections::HashMap;

use heddle_rows::{Cell, Kind};
use serde_json::value::RawValue;

use crate::json::read::read_value;

pub fn find<'a>(json: &'a RawValue, pointer: &str) -> Option<&'a RawValue> {
    pointer.split('/').skip(1).try_fold(json, |json, step| {
        if json.get().starts_with('[') {
            return serde_json::from_str::<Vec<&RawValue>>(json.get()).ok()?.get(step.parse::<usize>().ok()?).copied();
        }
        let mut members: HashMap<String, &RawValue> = serde_json::from_str(json.get()).ok()?;
        members.remove(&step.replace("~1", "/").replace("~0", "~"))
    })
}

/// A string, a number or a boolean becomes a value of that kind.
pub fn to_cell(json: &RawValue) -> Cell {
    let (kind, text) = read_value(json.get()).unwrap_or((Kind::Json, json.get().into()));
    Cell { kind, text: text.into_owned() }
}

/// The members of an object, in their order.
pub fn members(json: &str) -> Option<Vec<(String, &RawValue)>> {
    struct InOrder;
    impl<'de> serde::de::Visitor<'de> for InOrder {
        type Value = Vec<(String, &'de RawValue)>;

        fn expecting(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            formatter.write_str("an object")
        }

        fn visit_map<A: serde::de::MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            std::iter::from_fn(|| map.next_entry().transpose()).collect()
        }
    }
    serde::Deserializer::deserialize_map(&mut serde_json::Deserializer::from_str(json), InOrder).ok()
}

/// The items of a list.
pub fn items(json: &str) -> Option<Vec<&RawValue>> {
    serde_json::from_str(json).ok()
}

/// The step of a pointer that leads to a member.
pub fn step(key: &str) -> String {
    format!("/{}", key.replace('~', "~0").replace('/', "~1"))
}
