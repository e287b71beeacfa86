//! Lists and objects that know their own size and depth.
//!
//! Items are shared, so a few operations can make a value that is too deep to drop or too large to write. Each value
//! that an expression makes therefore passes [`bounded`], which need not walk these to measure them.

use std::sync::{Arc, Mutex};

use heddle_rows::lock;
use minijinja::value::{Enumerator, Object, ObjectRepr, ValueKind};
use minijinja::{State, Value};

use crate::environment::charge;
use crate::number::{Decimal, is_number};
use crate::{Result, check_size, invalid};

/// The deepest JSON that is read fits, with room for a template to wrap it.
const MAX_DEPTH: usize = 150;
/// What an item takes in a list.
pub(crate) const ITEM_BYTES: usize = size_of::<Value>();
/// What an entry takes in an object, or an empty list or object by itself.
const ENTRY_BYTES: usize = 3 * ITEM_BYTES;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Extent {
    pub depth: usize,
    /// About the least that it takes as JSON. An item that is there twice counts twice.
    pub bytes: usize,
    /// Whether it is a number, or has one at any depth.
    pub has_number: bool,
}

impl Extent {
    const EMPTY: Self = Self { depth: 1, bytes: 1, has_number: false };

    fn with(self, item: &Value) -> Self {
        let item = extent(item);
        Self {
            depth: self.depth.max(item.depth + 1),
            bytes: self.bytes.saturating_add(item.bytes).saturating_add(1),
            has_number: self.has_number || item.has_number,
        }
    }

    fn check(self) -> Result<Self> {
        if self.depth > MAX_DEPTH {
            return Err(invalid(format!("a value is nested deeper than the limit of {MAX_DEPTH}")));
        }
        check_size(self.bytes).map(|()| self)
    }
}

#[derive(Debug)]
struct List {
    items: Vec<Value>,
    /// One of `groupby`, whose two items have names too.
    is_group: bool,
    extent: Extent,
}

impl Object for List {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Seq
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let index = match key.as_str() {
            Some(name) => ["grouper", "list"].iter().position(|known| self.is_group && *known == name),
            None => key.as_usize(),
        };
        self.items.get(index?).cloned()
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        let list = Arc::clone(self);
        Enumerator::RevIter(Box::new((0..list.items.len()).map(move |at| list.items[at].clone())))
    }

    fn enumerator_len(self: &Arc<Self>) -> Option<usize> {
        Some(self.items.len())
    }
}

#[derive(Debug)]
struct Map {
    entries: Value,
    extent: Extent,
}

impl Object for Map {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.entries.as_object()?.get_value(key)
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        self.entries.as_object().map_or(Enumerator::Empty, |entries| entries.enumerate())
    }

    fn enumerator_len(self: &Arc<Self>) -> Option<usize> {
        self.entries.len()
    }
}

/// The one value that can be changed. [`bounded`] copies it, so it never contains itself.
#[derive(Debug)]
pub(crate) struct Namespace(pub Mutex<Value>);

impl Namespace {
    fn entries(&self) -> Value {
        lock(&self.0).clone()
    }

    pub fn set(&self, state: &State, key: &str, value: Value) -> Result<()> {
        let entries = checked_map(state, pairs(&self.entries()).chain([(key.into(), value)]))?;
        *lock(&self.0) = entries;
        Ok(())
    }
}

impl Object for Namespace {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.entries().as_object()?.get_value(key)
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(pairs(&self.entries()).map(|(key, _)| key).collect())
    }
}

pub(crate) fn is_list(value: &Value) -> bool {
    matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable)
}

pub(crate) fn is_collection(value: &Value) -> bool {
    is_list(value) || value.kind() == ValueKind::Map
}

/// An object's keys and values.
pub(crate) fn pairs(map: &Value) -> impl Iterator<Item = (Value, Value)> + use<> {
    map.as_object().and_then(|map| map.try_iter_pairs()).into_iter().flatten()
}

fn known_extent(value: &Value) -> Option<Extent> {
    let of_list = value.downcast_object_ref::<List>().map(|list| list.extent);
    of_list.or_else(|| value.downcast_object_ref::<Map>().map(|map| map.extent))
}

pub(crate) fn extent(value: &Value) -> Extent {
    if let Some(text) = value.as_str() {
        return Extent { depth: 0, bytes: text.len(), has_number: false };
    }
    if !is_collection(value) {
        let bytes = value.downcast_object_ref::<Decimal>().map_or(1, |number| number.0.len());
        return Extent { depth: 0, bytes, has_number: is_number(value) };
    }
    known_extent(value).unwrap_or_else(|| measure(value))
}

fn measure(value: &Value) -> Extent {
    match is_list(value) {
        true => value.try_iter().into_iter().flatten().fold(Extent::EMPTY, |all, item| all.with(&item)),
        false => pairs(value).fold(Extent::EMPTY, |all, (key, item)| all.with(&key).with(&item)),
    }
}

/// For items whose size is bounded in another way, as is that of the source or of a row.
pub(crate) fn list(items: Vec<Value>) -> Value {
    Value::from_object(List { extent: items.iter().fold(Extent::EMPTY, Extent::with), is_group: false, items })
}

pub(crate) fn map<K: Into<Value>>(entries: impl IntoIterator<Item = (K, Value)>) -> Value {
    let entries = Value::from_pairs(entries);
    Value::from_object(Map { extent: measure(&entries), entries })
}

fn gather(state: &State, items: impl IntoIterator<Item = Result<Value>>) -> Result<List> {
    let mut list = List { items: Vec::new(), is_group: false, extent: Extent::EMPTY };
    for item in items {
        let item = item?;
        // The list's own check covers a text.
        let item = if item.as_str().is_some() { item } else { bounded(state, item)? };
        list.extent = list.extent.with(&item).check()?;
        list.items.push(item);
        // Paid as it grows, since a lazy list may be far too long.
        if list.items.len().is_multiple_of(64) {
            charge(state, 64 * ITEM_BYTES)?;
        }
    }
    list.items.shrink_to_fit();
    charge(state, ENTRY_BYTES + list.items.len() % 64 * ITEM_BYTES).map(|()| list)
}

pub(crate) fn checked_list(state: &State, items: impl IntoIterator<Item = Result<Value>>) -> Result<Value> {
    gather(state, items).map(Value::from_object)
}

pub(crate) fn checked_map(state: &State, entries: impl IntoIterator<Item = (Value, Value)>) -> Result<Value> {
    let entry =
        |(key, item)| charge(state, ENTRY_BYTES).and_then(|()| Ok((bounded(state, key)?, bounded(state, item)?)));
    let map = map(entries.into_iter().map(entry).collect::<Result<Vec<_>, _>>()?);
    charge(state, ENTRY_BYTES)?;
    extent(&map).check().map(|_| map)
}

/// Fails if the value is too large or too deep. Collections of other types, which may be lazy, are copied.
pub(crate) fn bounded(state: &State, value: Value) -> Result<Value> {
    if !is_collection(&value) || known_extent(&value).is_some() {
        return extent(&value).check().map(|_| value);
    }
    match value.downcast_object_ref::<Vec<Value>>() {
        Some(items) => checked_list(state, items.iter().cloned().map(Ok)),
        None => rebuilt(state, &value, &Ok),
    }
}

/// A collection with each item, or each value of an object, changed.
pub(crate) fn rebuilt(state: &State, collection: &Value, change: &dyn Fn(Value) -> Result<Value>) -> Result<Value> {
    if !is_list(collection) {
        let entries = pairs(collection).map(|(key, item)| Ok((key, change(item)?)));
        return checked_map(state, entries.collect::<Result<Vec<_>>>()?);
    }
    let is_group = collection.get_attr("grouper").is_ok_and(|key| !key.is_undefined());
    let items = collection.try_iter()?.checked().map(|item| change(item?));
    Ok(Value::from_object(List { is_group, ..gather(state, items)? }))
}
