//! Follows rows as they are written in the cursor's order, so that the cursor can be saved on the way.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use heddle_model::Span;

use super::key::{Class, Key};
use super::memo::{MAX_LISTED, Print, Rows, print};
use crate::collect::ColumnReader;
use crate::error::{Error, Result, excerpt};
use crate::host::Cursor;
use crate::rows::{Fingerprints, Row};

/// A row as a cursor sees it.
pub(crate) struct Mark {
    pub(super) key: Key,
    pub(super) text: String,
    pub(super) print: Print,
}

#[derive(Clone)]
pub(crate) struct Marker {
    /// The cursor's column as the pipeline spells it.
    pub(super) name: String,
    pub(super) column: ColumnReader,
    pub(super) class: Class,
    pub(super) look_back: Span,
    pub(super) fingerprints: Fingerprints,
}

impl Marker {
    /// The row's value and its text, unless it is NULL.
    pub(super) fn key(&self, row: Row<'_>) -> Result<Option<(Key, String)>> {
        let cell = self.column.cell(row).map_err(|fault| Error::new(fault.at(row).message))?;
        if cell.value().is_null() {
            return Ok(None);
        }
        let Some(key) = self.class.key(&cell.text) else {
            let problem =
                format!("{} is not {}, as the cursor's other values are", excerpt(&cell.text), self.class.noun());
            return Err(Error::new(row.error(&self.name, &problem).message));
        };
        Ok(Some((key, cell.text)))
    }

    pub fn mark(&self, row: Row<'_>) -> Result<Option<Mark>> {
        Ok(self.key(row)?.map(|(key, text)| Mark { key, text, print: print(self.fingerprints.of(row)) }))
    }

    pub(super) fn cursor(&self, value: &str, copied: &Rows) -> Cursor {
        let memo = copied.memo(self.class, self.look_back, self.fingerprints.seeds()).json();
        Cursor { column: self.name.clone(), value: value.to_owned(), memo }
    }
}

/// The copied rows that the next run would read again.
pub(crate) struct Window {
    pub marker: Marker,
    highest: Option<(Key, String)>,
    rows: BinaryHeap<Reverse<(Key, Print)>>,
    /// The highest value of a row for which there was no room.
    lost: Option<Key>,
}

impl Window {
    pub(super) fn new(marker: Marker, highest: Option<(Key, String)>) -> Self {
        Self { marker, highest, rows: BinaryHeap::new(), lost: None }
    }

    /// For a row that has been dealt with, as have all before it.
    pub fn advance(&mut self, mark: Mark) {
        if self.highest.as_ref().is_none_or(|(highest, _)| mark.key > *highest) {
            self.highest = Some((mark.key.clone(), mark.text.clone()));
        }
        self.remember(mark);
    }

    /// For a row that has been copied, while earlier ones may not have been.
    pub fn remember(&mut self, mark: Mark) {
        self.rows.push(Reverse((mark.key, mark.print)));
        let floor = self.floor();
        while self.rows.peek().is_some_and(|Reverse((key, _))| Some(key) < floor.as_ref()) {
            self.rows.pop();
        }
        if self.rows.len() > MAX_LISTED {
            self.lost = self.lost.take().max(self.rows.pop().map(|Reverse((key, _))| key));
        }
    }

    fn floor(&self) -> Option<Key> {
        self.highest.as_ref().map(|(key, _)| key.back(self.marker.look_back))
    }

    /// Nothing while there is no value yet, or more rows are near it than can be listed.
    pub fn cursor(&self) -> Option<Cursor> {
        let (_, value) = self.highest.as_ref().filter(|_| self.lost < self.floor())?;
        Some(self.marker.cursor(value, &Rows::Listed(self.rows.iter().map(|Reverse((_, print))| *print).collect())))
    }
}
