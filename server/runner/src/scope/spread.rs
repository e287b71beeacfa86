//! The columns that `flatten` makes. Which there are shows only in the rows, so a scope knows just how their names start.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use heddle_connector::Context;
use heddle_formats::pointer;
use heddle_rows::{Cell, lock, position};

use super::{Record, Scope, Slot};

/// A value that a step has made: a JSON object of columns whose names start alike.
#[derive(Clone)]
pub(crate) struct Spread {
    prefix: String,
    made: usize,
}

impl Spread {
    fn covers(&self, name: &str) -> bool {
        name.to_lowercase().starts_with(&self.prefix)
    }

    fn members<'a>(&self, record: Record<'a>) -> Vec<(String, &'a serde_json::value::RawValue)> {
        record.made.get(self.made).and_then(|cell| pointer::members(&cell.text)).unwrap_or_default()
    }
}

/// One such column, which a later step or the destination names.
pub(crate) struct Member {
    name: String,
    spreads: Vec<Spread>,
    was_missed: AtomicBool,
    was_found: AtomicBool,
}

impl Member {
    pub fn cell(&self, record: Record<'_>) -> Cell {
        let found = self.spreads.iter().find_map(|spread| {
            let members = spread.members(record);
            position(members.iter().map(|(name, _)| name.as_str()), &self.name)
                .map(|index| pointer::to_cell(members[index].1))
        });
        if found.is_some() { &self.was_found } else { &self.was_missed }.store(true, Relaxed);
        found.unwrap_or(Cell::NULL)
    }
}

/// What has been asked of all scopes of one pipeline.
#[derive(Default)]
pub(crate) struct Asked {
    members: Mutex<Vec<Arc<Member>>>,
    /// A column that the rows do not have.
    pub in_vain: AtomicBool,
}

impl Asked {
    pub fn warn_of_misses(&self, context: &Context) {
        for member in
            lock(&self.members).iter().filter(|one| one.was_missed.load(Relaxed) && !one.was_found.load(Relaxed))
        {
            context.warn(&format!("`flatten` has given no row a column `{}`, so it was NULL", member.name));
        }
    }
}

impl Scope {
    /// The next value that a step makes takes the place of a column.
    pub fn spread(&mut self, column: &str) {
        self.columns.retain(|(name, _)| !name.eq_ignore_ascii_case(column));
        self.flattened.push(column.into());
        self.spreads.push(Spread { prefix: format!("{}_", column.to_lowercase()), made: self.made });
        self.made += 1;
    }

    pub(super) fn member(&self, name: &str) -> Option<Slot> {
        let spreads = Vec::from_iter(self.spreads.iter().rev().filter(|spread| spread.covers(name)).cloned());
        if spreads.is_empty() || self.is_flattened(name) {
            return None;
        }
        let member =
            Arc::new(Member { name: name.to_owned(), spreads, was_missed: false.into(), was_found: false.into() });
        lock(&self.asked.members).push(member.clone());
        Some(Slot::Member(member))
    }

    fn is_flattened(&self, name: &str) -> bool {
        self.flattened.iter().any(|gone| gone.eq_ignore_ascii_case(name))
    }

    /// Those that this row has, unless a later step has put another in their place.
    pub fn spread_cells(&self, record: Record<'_>) -> Vec<(String, Cell)> {
        let members = self.spreads.iter().flat_map(|spread| spread.members(record));
        let own = members.filter(|(name, _)| position(self.names(), name).is_none() && !self.is_flattened(name));
        own.map(|(name, json)| (name, pointer::to_cell(json))).collect()
    }
}
