//! Makes a cursor of the rows that have been copied, at their end or on their way.

use heddle_rows::{ColumnReader, Error, Fingerprints, InputColumn, Result, Row, excerpt};
use xxhash_rust::xxh3::xxh3_128;

use super::boundary::{Copied, Lineage, Progress};
use super::floor::Horizon;
use super::key::{Class, Point};
use super::prints::{MAX_LISTED, Print, Prints, encode, print};
use crate::Cursor;

/// A large cursor is costly to save, so one save is skipped per this many prints.
const PRINTS_PER_SAVE: usize = 20_000;

/// A row as a cursor sees it.
pub(crate) struct Mark {
    /// Nothing if its value is NULL.
    pub(super) point: Option<Point>,
    print: Print,
    /// A print of its value alone, if it has no key.
    pub(super) value: Option<Print>,
    /// Its key, if that is one whole number.
    pub(super) key: Option<i64>,
}

#[derive(Clone)]
pub(crate) struct Marker {
    /// The cursor's column as the pipeline spells it.
    pub(super) name: String,
    pub(super) column: ColumnReader,
    pub(super) class: Class,
    /// Over all columns.
    pub(super) content: Fingerprints,
    /// Over those by which a row is known.
    pub(super) identity: Fingerprints,
    /// The key, if it is one whole number.
    pub(super) number: Option<InputColumn>,
    pub(super) counts_values: bool,
}

impl Marker {
    /// The row's value, unless it is NULL.
    pub(super) fn point(&self, row: Row<'_>) -> Result<Option<Point>> {
        let cell = self.column.cell(row).map_err(|fault| Error::new(fault.at(row).message))?;
        if cell.value().is_null() {
            return Ok(None);
        }
        let Some(key) = self.class.key(&cell.text) else {
            let problem =
                format!("{} is not {}, as the cursor's other values are", excerpt(&cell.text), self.class.noun());
            return Err(Error::new(row.error(&self.name, &problem).message));
        };
        Ok(Some(Point { key, text: cell.text }))
    }

    pub fn mark(&self, row: Row<'_>) -> Result<Mark> {
        Ok(self.mark_at(self.point(row)?, row))
    }

    pub(super) fn mark_at(&self, point: Option<Point>, row: Row<'_>) -> Mark {
        Mark {
            print: print(self.identity.of(row)),
            value: point.as_ref().filter(|_| self.counts_values).map(|point| print(xxh3_128(point.text.as_bytes()))),
            key: self.number.as_ref().and_then(|column| column.value(row).text.parse().ok()),
            point,
        }
    }
}

/// Copied rows that the next run would read again.
#[derive(Clone, Default)]
pub(super) struct Remembered {
    prints: Prints,
    values: Vec<Print>,
    count: usize,
    top: Option<Point>,
    top_key: Option<i64>,
}

impl Remembered {
    pub fn add(&mut self, mark: &Mark) {
        self.count += 1;
        self.prints.add(mark.print);
        self.values.extend(mark.value.filter(|_| self.count <= MAX_LISTED));
        self.top_key = self.top_key.max(mark.key);
        if mark.point > self.top {
            self.top.clone_from(&mark.point);
        }
    }
}

/// The parts of a run's cursor that do not depend on how far it has come.
#[derive(Clone)]
pub(super) struct Blank {
    pub marker: Marker,
    pub horizon: Horizon,
    pub lineage: Lineage,
    pub absent: Vec<(String, String)>,
}

impl Blank {
    pub fn cursor(&self, value: Option<&Point>, floor: Option<&Point>, rows: &Remembered) -> Cursor {
        let text = |point: Option<&Point>| point.map(|point| point.text.clone());
        let (is_sketch, words) = rows.prints.encode();
        let progress = Progress {
            floor: text(floor),
            top: text(rows.top.as_ref()),
            values: if is_sketch { String::new() } else { encode(&rows.values) },
            top_key: rows.top_key,
            absent: self.absent.clone(),
            horizon: self.horizon.clone(),
            lineage: self.lineage.clone(),
        };
        let (class, columns, progress) = (self.marker.class, self.marker.identity.seeds(), Some(progress));
        let copied = Copied { class, reach_millis: 0, columns, is_sketch, words, progress, has_moved: false };
        Cursor { column: self.marker.name.clone(), value: text(value).unwrap_or_default(), details: copied.json() }
    }
}

/// Follows rows as they are written one by one, so that the cursor can be saved on the way.
pub(crate) struct Window {
    pub(super) blank: Blank,
    value: Option<Point>,
    floor: Option<Point>,
    /// How far the floor may rise with the rows. Nothing if they are not in order.
    last_floor: Option<Point>,
    /// The rows at the floor while that rises. They are forgotten when it passes them.
    at_floor: Vec<Mark>,
    others: Remembered,
    skipped_saves: usize,
}

impl Window {
    pub(super) fn new(blank: Blank, value: Option<Point>, floor: Option<Point>, last_floor: Option<Point>) -> Self {
        Self { blank, value, floor, last_floor, at_floor: Vec::new(), others: Remembered::default(), skipped_saves: 0 }
    }

    pub fn marker(&self) -> &Marker {
        &self.blank.marker
    }

    /// For a row that has been dealt with, as have all before it.
    pub fn advance(&mut self, mark: Mark) {
        let Some(point) = &mark.point else { return self.remember(&mark) };
        if mark.point > self.value && !point.key.is_after(super::now_millis()) {
            self.value = Some(point.clone());
        }
        let Some(last) = &self.last_floor else { return self.remember(&mark) };
        let reached = if point.key < last.key { point } else { last };
        if self.floor.as_ref().is_none_or(|floor| floor.key < reached.key) {
            self.floor = Some(reached.clone());
            self.at_floor.clear();
        }
        if point.key < last.key && self.at_floor.len() < PRINTS_PER_SAVE {
            self.at_floor.push(mark);
        } else {
            self.remember(&mark);
        }
    }

    /// For a row that has been copied, while earlier ones may not have been.
    pub fn remember(&mut self, mark: &Mark) {
        self.others.add(mark);
    }

    /// Nothing while more rows are remembered than can be listed, or if a large cursor has been saved a moment ago.
    pub fn cursor(&mut self, is_last: bool) -> Option<Cursor> {
        self.skipped_saves += 1;
        let count = self.others.count + self.at_floor.len();
        if count > MAX_LISTED || !is_last && self.skipped_saves <= count / PRINTS_PER_SAVE {
            return None;
        }
        self.skipped_saves = 0;
        let mut rows = self.others.clone();
        self.at_floor.iter().for_each(|mark| rows.add(mark));
        Some(self.blank.cursor(self.value.as_ref(), self.floor.as_ref(), &rows))
    }
}
