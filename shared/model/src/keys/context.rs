//! Where a table of keys stands, which decides the keys that apply to it.

use std::sync::LazyLock;

use serde_json::Value;

use super::{Condition, Key, Keys, Table};
use crate::connectors::{Connector, UNKNOWN};
use crate::{Config, Destination, GatewayKind, Lookup, Origin, Source, Task};

/// The tables for which a connector declares keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Part {
    Source,
    Origin,
    Destination,
    Lookup,
    Task,
}

impl Part {
    pub const ALL: [Self; 5] = [Self::Source, Self::Origin, Self::Destination, Self::Lookup, Self::Task];

    /// The keys that the table has whatever its connector.
    pub fn general_keys(self) -> &'static [Key] {
        match self {
            Self::Source => Source::declared(),
            Self::Origin => Origin::declared(),
            Self::Destination => Destination::declared(),
            Self::Lookup => Lookup::declared(),
            Self::Task => Task::declared(),
        }
    }

    /// The keys of all connectors, each name once.
    ///
    /// A table is parsed before its source is known, so keys of one name must have one type.
    pub fn keys(self) -> &'static [Key] {
        static KEYS: LazyLock<[Vec<Key>; 5]> = LazyLock::new(|| {
            Part::ALL.map(|part| {
                let mut keys: Vec<Key> = Vec::new();
                for key in Connector::all().flat_map(|connector| connector.keys(part)) {
                    if keys.iter().all(|known| known.name != key.name) {
                        keys.push(key.clone());
                    }
                }
                keys
            })
        });
        &KEYS[self as usize]
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Usage {
    Source,
    /// A pipeline's `from`.
    Origin,
    /// A gateway's `from`.
    Gateway(GatewayKind),
    /// A pipeline's `to`.
    Destination {
        is_dataset: bool,
        has_cursor: bool,
        is_streaming: bool,
        has_tables: bool,
    },
    /// A `write` step.
    Step,
    Lookup,
    Task,
}

impl Usage {
    pub fn part(self) -> Part {
        match self {
            Self::Source => Part::Source,
            Self::Origin | Self::Gateway(_) => Part::Origin,
            Self::Destination { .. } | Self::Step => Part::Destination,
            Self::Lookup => Part::Lookup,
            Self::Task => Part::Task,
        }
    }

    pub(crate) fn has_tables(self) -> bool {
        matches!(self, Self::Destination { has_tables: true, .. })
    }

    /// Whether only a part of the origin is written at a time, which rules out `replace`.
    pub(crate) fn is_incremental(self) -> bool {
        !matches!(self, Self::Destination { has_cursor: false, is_streaming: false, .. })
    }
}

/// A table with its surroundings. It may be a form's draft, with wrong values and with keys of other connectors.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub config: &'a Config,
    pub connector: &'static Connector,
    pub usage: Usage,
    pub table: &'a Table,
    /// The name of the object that it belongs to.
    pub name: &'a str,
    /// Only in a form: all of that object, and the columns that a preview has shown.
    pub draft: &'a Value,
    pub columns: &'a [String],
}

impl<'a> Context<'a> {
    /// Without a connector, only the general keys are judged.
    pub fn new(config: &'a Config, connector: Option<&'static Connector>, usage: Usage, table: &'a Table) -> Self {
        let connector = connector.unwrap_or(&UNKNOWN);
        Self { config, connector, usage, table, name: "", draft: &Value::Null, columns: &[] }
    }

    pub(crate) fn read<T: Keys>(&self) -> T {
        T::read(self.table)
    }

    /// The general keys of this table, and its connector's.
    pub(crate) fn keys(&self) -> impl Iterator<Item = &'static Key> + Clone + use<> {
        let part = self.usage.part();
        part.general_keys().iter().chain(self.connector.keys(part))
    }

    /// Those in the table that only other connectors take.
    pub(crate) fn foreign_keys(&self) -> impl Iterator<Item = &'static str> {
        let set = self.usage.part().keys().iter().map(|key| key.name).filter(|name| self.table.contains_key(*name));
        set.filter(|name| *self.connector != UNKNOWN && self.keys().all(|own| own.name != *name))
    }

    /// Whether it is an origin that never has all of its rows, or will be one when its required keys are set.
    pub fn is_streaming(&self) -> bool {
        self.keys().any(|key| key.is_streaming && (key.is_required || self.table.contains_key(key.name)))
    }

    pub(crate) fn unmet<'k>(&self, key: &'k Key) -> Option<&'k Condition> {
        key.conditions.iter().find(|condition| !(condition.holds)(self))
    }

    /// Whether one of a table's keys means anything. Until the table has its tag, no other key does.
    pub fn applies(&self, key: &Key, among: &[Key]) -> bool {
        let lacks_tag = among.iter().any(|other| other.is_tag && !self.table.contains_key(other.name));
        (key.is_tag || !lacks_tag) && self.unmet(key).is_none()
    }

    /// The table without the keys that mean nothing here: those of other connectors, and those that do not apply.
    pub fn tidied(&self) -> Table {
        let part = self.usage.part();
        let general = self.applying(part.general_keys());
        let mut table = Context { table: &general, ..*self }.applying(self.connector.keys(part));
        self.foreign_keys().for_each(|name| drop(table.remove(name)));
        table
    }

    /// The table without those of these keys that do not apply.
    pub fn applying(&self, keys: &[Key]) -> Table {
        let mut table = self.table.clone();
        for key in keys {
            let tidy = |inner: &mut Table| *inner = Context { table: inner, ..*self }.applying(key.kind.keys());
            let mut is_emptied = false;
            match table.get_mut(key.name) {
                Some(Value::Object(inner)) if !inner.is_empty() => {
                    tidy(inner);
                    is_emptied = inner.is_empty();
                }
                Some(Value::Array(items)) => items.iter_mut().filter_map(Value::as_object_mut).for_each(tidy),
                _ => {}
            }
            if is_emptied || !self.applies(key, keys) {
                table.remove(key.name);
            }
        }
        table
    }
}
