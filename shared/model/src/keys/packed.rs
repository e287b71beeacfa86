//! A few keys in little memory. A [`Table`] takes 600 bytes even for one, and a trigger may have 100,000 pipelines.

use serde_json::Value;

use super::{KeyType, Table, key};

/// In name order.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PackedTable(Box<[(Box<str>, Value)]>);

impl From<Table> for PackedTable {
    fn from(table: Table) -> Self {
        let mut entries = Vec::with_capacity(table.len());
        entries.extend(table.into_iter().map(|(name, value)| (name.into(), value)));
        Self(entries.into())
    }
}

impl PackedTable {
    pub fn to_table(&self) -> Table {
        self.0.iter().map(|(name, value)| (name.to_string(), value.clone())).collect()
    }

    pub fn get(&self, name: &str) -> Option<&Value> {
        self.0.iter().find(|(own, _)| **own == *name).map(|(_, value)| value)
    }

    pub fn get_mut(&mut self, name: &str) -> Option<&mut Value> {
        self.0.iter_mut().find(|(own, _)| **own == *name).map(|(_, value)| value)
    }

    pub fn contains_key(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    pub(crate) fn read<T: KeyType + Default>(&self, name: &'static str) -> T {
        key::read(name, &self.get(name).map(|value| (name.to_owned(), value.clone())).into_iter().collect())
    }
}
