//! JSON pointers into unparsed JSON, in which numbers keep their digits.

use std::collections::HashMap;

use serde_json::value::RawValue;

use crate::format::compact;
use crate::rows::{Cell, Kind};
use crate::values::number;

pub(crate) fn find<'a>(json: &'a RawValue, pointer: &str) -> Option<&'a RawValue> {
    pointer.split('/').skip(1).try_fold(json, |json, step| {
        if json.get().starts_with('[') {
            return serde_json::from_str::<Vec<&RawValue>>(json.get()).ok()?.get(step.parse::<usize>().ok()?).copied();
        }
        let mut members: HashMap<String, &RawValue> = serde_json::from_str(json.get()).ok()?;
        members.remove(&step.replace("~1", "/").replace("~0", "~"))
    })
}

impl Cell {
    /// A string, a number or a boolean becomes a value of that kind.
    pub fn from_json(json: &RawValue) -> Self {
        let text = json.get();
        let kind = match text.as_bytes().first() {
            None | Some(b'n') => return Self::NULL,
            Some(b'"') if let Ok(text) = serde_json::from_str(text) => return Self { kind: Kind::Text, text },
            Some(b'"' | b'{' | b'[') => {
                return Self { kind: Kind::Json, text: compact(text).unwrap_or_else(|_| text.to_owned()) };
            }
            Some(b't' | b'f') => Kind::Boolean,
            Some(_) => number::plain_kind(text).unwrap_or(Kind::Decimal),
        };
        Self { kind, text: text.to_owned() }
    }
}
