//! Leaves out the rows that earlier runs have copied, and works out the cursor that follows the others.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::path::Path;

use heddle_connector::Context;
use heddle_model::ColumnType;
use heddle_rows::{Error, Fingerprints, Provenance, Result, Row, RowSet, Spooler, Tally, excerpt};

use super::floor::{Bound, OVERLAP_ROWS};
use super::key::{Class, Key, Point};
use super::past::Past;
use super::resume::FAR_AHEAD_MILLIS;
use super::window::{Blank, Remembered};
use super::{Bookmark, Marker, Window};
use crate::Cursor;

#[derive(Default)]
pub(crate) struct Deduplicated {
    /// The cursor once all new rows are written. Nothing if there is no cursor yet, and no row to make one of.
    pub end: Option<Cursor>,
    /// For rows that are written one by one.
    pub window: Option<Window>,
}

/// The rows that a run has read, for the several passes that its cursor makes over them.
#[derive(Clone, Copy)]
pub(super) struct Scan<'a> {
    pub rows: &'a RowSet,
    pub marker: &'a Marker,
    context: &'a Context,
}

impl Scan<'_> {
    pub fn each_row(self, mut visit: impl FnMut(Row<'_>) -> Result<()>) -> Result<()> {
        let mut batches = self.rows.spool.batches();
        batches.try_for_each(|batch| self.context.check_stop().and(batch)?.rows().try_for_each(&mut visit))
    }
}

/// How the cursor column's values are distributed.
#[derive(Default)]
struct Spread {
    is_unsorted: bool,
    /// The highest that is not in the future, where a row that is dated wrongly cannot hold up the others.
    highest: Option<Point>,
    /// The highest that is in the future by no more than a time zone.
    shown: Option<Point>,
    /// Where the last [`OVERLAP_ROWS`] begin. Nothing if there are no more than those.
    overlap: Option<Point>,
}

fn raise(highest: &mut Option<Point>, point: &Point) {
    if highest.as_ref().is_none_or(|highest| point.key > highest.key) {
        *highest = Some(point.clone());
    }
}

impl Spread {
    fn of(scan @ Scan { marker, .. }: Scan<'_>, now: i64) -> Result<Self> {
        let (present, near) = (Key::at(now), Key::at(now + FAR_AHEAD_MILLIS));
        let (mut spread, mut last, mut previous) = (Self::default(), BinaryHeap::new(), None);
        let mut passed = None;
        scan.each_row(|row| {
            let Some(point) = marker.point(row)? else { return Ok(()) };
            spread.is_unsorted |= previous.replace(point.key.clone()).is_some_and(|previous| point.key < previous);
            if marker.class != Class::Time || point.key <= present {
                last.push(Reverse(point));
                if let Some(Reverse(point)) = (last.len() > OVERLAP_ROWS).then(|| last.pop()).flatten() {
                    passed = passed.take().max(Some(point.key));
                }
            } else if point.key <= near {
                raise(&mut spread.shown, &point);
            }
            Ok(())
        })?;
        let last: Vec<Point> = last.into_iter().map(|Reverse(point)| point).collect();
        spread.highest = last.iter().max().cloned();
        spread.shown = spread.shown.or(spread.highest.clone());
        // A value that very many rows share is left behind as soon as there is a higher one.
        let first_above =
            |passed: Key| last.iter().filter(|point| point.key > passed).min().or(last.iter().max()).cloned();
        spread.overlap = passed.and_then(first_above);
        Ok(spread)
    }
}

impl Bookmark {
    /// It blocks. The new rows are numbered on from `last_number`, and those that are left out count in `tally`.
    pub fn dedup(
        &self,
        rows: &mut RowSet,
        last_number: u64,
        mut tally: Option<&mut Tally>,
        folder: &Path,
        context: &Context,
    ) -> Result<Deduplicated> {
        let Some(marker) = self.marker(rows, context)? else {
            return Ok(Deduplicated { end: self.unchanged(), window: None });
        };
        let scan = Scan { rows, marker: &marker, context };
        let (mut past, spread) = (self.past(scan)?, Spread::of(scan, self.reading.at)?);
        if spread.is_unsorted && self.is_sql && marker.class == Class::Text {
            return Err(Error::new(format!(
                "the database sorts the text in `{}` by rules of its own, so Heddle cannot tell which rows are new; \
                 take a number or a time as the cursor, or give the column a binary collation",
                self.column
            )));
        }
        let mut horizon = self.progress().map(|progress| progress.horizon.clone()).unwrap_or_default();
        let bound = horizon.advance(&self.reading, marker.class, spread.highest.as_ref());
        let old_floor = past.as_ref().and_then(|past| past.floor.clone()).zip(self.floor());
        let old_floor = old_floor
            .map(|(key, (text, reach))| if reach.0 > 0 { spelled(key) } else { Point { key, text: text.to_owned() } });
        let floor = self.next_floor(bound, &spread, scan)?.max(old_floor.clone());
        let old_value = self.saved().and_then(|saved| marker.class.point(&saved.value));
        let old_value = old_value.filter(|value| !value.key.is_after(self.reading.at + FAR_AHEAD_MILLIS));
        let lineage = self.resumed.lineage.clone();
        let mut blank = Blank { marker: marker.clone(), horizon, lineage, absent: Vec::new() };

        let mut window = tally.is_some().then(|| {
            Window::new(blank.clone(), old_value.clone(), old_floor, floor.clone().filter(|_| !spread.is_unsorted))
        });
        let mut fresh = (past.is_some() || last_number > 0).then(|| Spooler::new(folder.into()));
        let (mut remembered, mut count) = (Remembered::default(), 0);
        scan.each_row(|row| {
            let point = marker.point(row)?;
            let is_read_again = point.as_ref().zip(floor.as_ref()).is_none_or(|(point, floor)| point.key >= floor.key);
            // Most rows of a first load need no print.
            if !is_read_again && fresh.is_none() {
                count += 1;
                return Ok(());
            }
            let mark = marker.mark_at(point, row);
            if past.as_ref().is_some_and(|past| past.is_below(&mark)) {
                return Ok(());
            }
            if is_read_again {
                remembered.add(&mark);
            }
            if past.as_mut().is_some_and(|past| past.is_copied(row, &mark)) {
                window.iter_mut().for_each(|window| window.remember(&mark));
                return tally.as_mut().map_or(Ok(()), |tally| tally.count(marker.content.of(row)).map(drop));
            }
            count += 1;
            let place = Provenance { number: last_number + count, ..row.provenance() };
            fresh.as_mut().map_or(Ok(()), |fresh| fresh.add(place, row.values()))
        })?;
        blank.absent = past.as_ref().map(Past::absent).unwrap_or_default();
        window.iter_mut().for_each(|window| window.blank.absent.clone_from(&blank.absent));
        if let Some(nulls) = past.map(|past| past.guessed_nulls).filter(|nulls| *nulls > 0) {
            context.warn(&format!(
                "`{}` is NULL in {nulls} of the rows, which are taken to be among those copied before; to copy them, \
                 reset the cursor",
                self.column
            ));
        }
        if let Some(fresh) = fresh {
            rows.spool = fresh.finish()?;
        }
        // An origin that is behind, such as a replica, will give the rows again that it now lacks.
        let is_behind =
            count == 0 && spread.shown.as_ref().map(|shown| &shown.key) < old_value.as_ref().map(|old| &old.key);
        let end = match self.unchanged().filter(|_| is_behind) {
            Some(unchanged) => unchanged,
            None => blank.cursor(spread.shown.max(old_value).as_ref(), floor.as_ref(), &remembered),
        };
        Ok(Deduplicated { end: Some(end), window })
    }

    /// The saved cursor, with what this run has found out about its origin and destination.
    fn unchanged(&self) -> Option<Cursor> {
        let (saved, mut copied) = (self.saved()?.clone(), self.copied.clone()?);
        let progress = copied.progress.as_mut()?;
        progress.lineage = self.resumed.lineage.clone();
        progress.floor = self.floor().map(|(floor, _)| floor.to_owned());
        Some(Cursor { details: copied.json(), ..saved })
    }

    /// Nothing if the floor cannot rise.
    fn next_floor(&self, bound: Bound, spread: &Spread, scan @ Scan { marker, .. }: Scan<'_>) -> Result<Option<Point>> {
        let has_look_back = self.reading.look_back.is_some() && marker.class == Class::Time;
        // Each row that an API gives again costs a part of a request.
        let counts_rows = self.reading.can_overlap && !has_look_back && (self.is_sql || !self.is_bound);
        let bound = match bound {
            Bound::At(bound) if counts_rows => spread.overlap.as_ref().map(|overlap| bound.min(overlap.key.clone())),
            Bound::At(bound) => Some(bound),
            Bound::Unknown => None,
        };
        match &bound {
            Some(bound) if marker.class == Class::Time && (has_look_back || !self.is_bound) => {
                return Ok(Some(spelled(bound.clone())));
            }
            None if !self.is_bound || self.floor().is_some() => return Ok(None),
            _ => {}
        }
        // A query or an API gets a value that it has given itself, in the spelling that it knows. Without one it
        // might take the run for its first.
        let (mut below, mut lowest) = (None, None::<Point>);
        scan.each_row(|row| {
            match marker.point(row)? {
                Some(point) if Some(&point.key) <= bound.as_ref() => raise(&mut below, &point),
                Some(point) if lowest.as_ref().is_none_or(|lowest| point.key < lowest.key) => lowest = Some(point),
                _ => {}
            }
            Ok(())
        })?;
        Ok(below.or(lowest.filter(|_| self.is_bound && self.floor().is_none())))
    }

    /// Nothing if there are no rows, and no columns either.
    fn marker(&self, rows: &RowSet, context: &Context) -> Result<Option<Marker>> {
        if rows.is_shapeless() {
            return Ok(None);
        }
        let column =
            &rows.columns[rows.position(&self.column).ok_or_else(|| rows.lacks(&self.column, "`cursor` names"))?];
        let (reader, mut class) = (column.shown(), None);
        for batch in rows.spool.batches() {
            let first = batch?.rows().filter_map(|row| reader.cell(row).ok()).find(|cell| !cell.value().is_null());
            if let Some(cell) = first {
                class = Some(Class::of(cell.value(), self.is_sql));
                break;
            }
        }
        let declared = match column.kind {
            Some(ColumnType::Integer | ColumnType::Decimal | ColumnType::Float) => Some(Class::Number),
            Some(ColumnType::Date | ColumnType::Timestamp | ColumnType::Timestamptz) => Some(Class::Time),
            _ => None,
        };
        let shown = class.or(declared);
        let class = shown.or(self.saved().map(|saved| self.class(saved))).unwrap_or(Class::Time);
        if let Some(typed) = self.saved().filter(|_| self.copied.is_none() && shown.is_none()) {
            let value = excerpt(&typed.value);
            context.warn(&format!("no row has `{}` at or after {value}, to which it was set", self.column));
        }
        let content = Fingerprints::new(rows.columns.iter().map(|column| column.name()));
        // Where a row is overwritten, any change is worth copying. Where it is added, only one that moves its cursor.
        let key: Option<Vec<_>> = self.key.iter().map(|name| Some(&rows.columns[rows.position(name)?])).collect();
        let key = key.filter(|key| self.adds && !key.is_empty());
        let identity = key.as_ref().map_or(content.clone(), |key| {
            content.within(&Fingerprints::new(key.iter().chain([&column]).map(|column| column.name())).seeds())
        });
        let number = key.as_deref().and_then(|key| match key {
            [only] if only.kind == Some(ColumnType::Integer) => Some((*only).clone()),
            _ => None,
        });
        let (name, counts_values) = (self.column.clone(), self.adds && key.is_none());
        Ok(Some(Marker { name, column: reader, class, content, identity, number, counts_values }))
    }
}

/// The point for a computed key, which no row has spelled.
fn spelled(key: Key) -> Point {
    let text = match &key {
        Key::Time(time) => format!("{time}Z"),
        Key::Number(number) => number.to_plain_string(),
        Key::Text(text) => text.clone(),
    };
    Point { key, text }
}
