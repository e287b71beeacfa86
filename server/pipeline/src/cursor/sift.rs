//! Leaves out the rows that earlier runs have copied, and works out the cursor that follows the others.

use std::collections::HashMap;
use std::path::Path;

use heddle_model::{ColumnType, Span};

use super::key::{Class, Key};
use super::memo::{Print, Rows, print};
use super::{Bookmark, Mark, Marker, Window};
use crate::collect::Collected;
use crate::context::Context;
use crate::error::{Error, Result, excerpt};
use crate::host::Cursor;
use crate::rows::{Fingerprints, Place, Row, Spool, Spooler, Tally};

#[derive(Default)]
pub(crate) struct Sifted {
    /// The cursor once all new rows are written. Nothing if there are none.
    pub end: Option<Cursor>,
    /// Nothing if the rows are not in the cursor's order.
    pub window: Option<Window>,
}

/// Tells the rows that were copied from those that were not.
struct Past {
    value: Key,
    /// No row below this is wanted.
    floor: Key,
    /// Rows below this count as copied, since the memo does not reach them.
    reach: Key,
    /// How many more rows with each print are the exception: copied if there is a list, and late if there is a sketch.
    exceptions: HashMap<Print, u64>,
    is_sketch: bool,
    /// Over the columns that the memo knows.
    fingerprints: Fingerprints,
}

impl Past {
    fn is_copied(&mut self, key: &Key, print: Print) -> bool {
        if *key < self.reach || self.is_sketch && *key > self.value {
            return *key < self.reach;
        }
        let is_exception = self.exceptions.get_mut(&print).filter(|left| **left > 0).map(|left| *left -= 1).is_some();
        is_exception != self.is_sketch
    }
}

fn each_row(spool: &Spool, context: &Context, mut visit: impl FnMut(Row<'_>) -> Result<()>) -> Result<()> {
    spool.batches().try_for_each(|batch| context.check_stop().and(batch)?.rows().try_for_each(&mut visit))
}

impl Bookmark {
    /// It blocks. The new rows are numbered on from `last_number`, and those that are left out count in `tally`.
    pub fn sift(
        &self,
        rows: &mut Collected,
        last_number: u64,
        mut tally: Option<&mut Tally>,
        folder: &Path,
        context: &Context,
    ) -> Result<Sifted> {
        let Some(marker) = self.marker(rows, context)? else { return Ok(Sifted::default()) };
        let mut past = self.past(&marker, &rows.spool, context)?;
        let mut highest =
            past.as_ref().zip(self.saved.as_ref()).map(|(past, saved)| (past.value.clone(), saved.value.clone()));
        let mut window = Window::new(marker.clone(), highest.clone());
        let mut fresh = (past.is_some() || last_number > 0).then(|| Spooler::new(folder.into()));
        let (mut previous, mut is_sorted, mut count, mut nulls) = (None, true, 0, 0);
        each_row(&rows.spool, context, |row| {
            let value = marker.key(row)?;
            nulls += u64::from(value.is_none());
            let key = value.as_ref().map(|(key, _)| key.clone());
            is_sorted &= key >= previous;
            previous = key;
            if let Some(value) =
                value.as_ref().filter(|(key, _)| highest.as_ref().is_none_or(|(highest, _)| key > highest))
            {
                highest = Some(value.clone());
            }
            if let Some(past) = &mut past {
                let Some((key, text)) = value.filter(|(key, _)| *key >= past.floor) else { return Ok(()) };
                let fingerprint = marker.fingerprints.of(row);
                if past.is_copied(&key, print(past.fingerprints.of(row))) {
                    window.remember(Mark { key, text, print: print(fingerprint) });
                    return tally.as_mut().map_or(Ok(()), |tally| tally.count(fingerprint).map(drop));
                }
            }
            count += 1;
            let place = Place { number: last_number + count, ..row.whence() };
            fresh.as_mut().map_or(Ok(()), |fresh| fresh.add(place, row.values()))
        })?;
        if !is_sorted && self.is_sql && marker.class == Class::Text {
            return Err(Error::new(format!(
                "the database sorts the text in `{}` by rules of its own, so Heddle cannot tell which rows are new; \
                 take a number or a time as the cursor, or give the column a binary collation",
                self.column
            )));
        }
        if nulls > 0 {
            context.warn(&format!(
                "`{}` is NULL in {nulls} of the rows, and such rows are copied only while no cursor is saved",
                self.column
            ));
        }
        let end =
            highest.filter(|_| count > 0).map(|highest| end(&marker, highest, &rows.spool, context)).transpose()?;
        if let Some(fresh) = fresh {
            rows.spool = fresh.finish()?;
        }
        Ok(Sifted { end, window: is_sorted.then_some(window) })
    }

    /// Nothing if there are no rows.
    fn marker(&self, rows: &Collected, context: &Context) -> Result<Option<Marker>> {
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
        let class = shown.or(self.saved.as_ref().map(|saved| self.class(&saved.value))).unwrap_or(Class::Time);
        if class != Class::Time && self.look_back > Span(0) {
            return Err(Error::new(format!("`look_back` needs a cursor that is a time, and `{}` is not", self.column)));
        }
        if let Some(typed) = self.saved.as_ref().filter(|_| self.copied.is_none() && shown.is_none()) {
            context.warn(&format!(
                "no row has `{}` at or after {}, to which it was set",
                self.column,
                excerpt(&typed.value)
            ));
        }
        let fingerprints = Fingerprints::new(rows.columns.iter().map(|column| column.name()));
        Ok(Some(Marker { name: self.column.clone(), column: reader, class, look_back: self.look_back, fingerprints }))
    }

    fn past(&self, marker: &Marker, spool: &Spool, context: &Context) -> Result<Option<Past>> {
        let Some(saved) = &self.saved else { return Ok(None) };
        let value = marker.class.key(&saved.value).ok_or_else(|| {
            let (value, noun) = (excerpt(&saved.value), marker.class.noun());
            Error::new(format!(
                "the saved cursor is {value}, but `{}` needs {noun}; set or reset the cursor",
                self.column
            ))
        })?;
        let reach = value.back(Span(self.copied.as_ref().map_or(0, |copied| copied.reach_millis)));
        let floor = value.back(self.look_back);
        let fingerprints = marker.fingerprints.within(self.copied.as_ref().map_or(&[], |copied| &copied.columns));
        let mut past = Past { value, floor, reach, exceptions: HashMap::new(), is_sketch: false, fingerprints };
        match self.copied.as_ref().map(|copied| copied.rows()) {
            None => {}
            Some(Rows::Listed(prints)) => {
                prints.into_iter().for_each(|print| *past.exceptions.entry(print).or_default() += 1)
            }
            Some(Rows::Sketched(mut sketch)) => {
                each_row(spool, context, |row| {
                    if marker.key(row)?.is_some_and(|(key, _)| (&past.reach..=&past.value).contains(&&key)) {
                        sketch.add(print(past.fingerprints.of(row)), -1);
                    }
                    Ok(())
                })?;
                match sketch.surplus() {
                    Some(late) => (past.exceptions, past.is_sketch) = (late, true),
                    None => context.warn(
                        "so many rows at the cursor have come or changed since the last run that they cannot be told \
                         from the others, so all rows there are copied again",
                    ),
                }
            }
        }
        Ok(Some(past))
    }
}

fn end(marker: &Marker, (highest, value): (Key, String), spool: &Spool, context: &Context) -> Result<Cursor> {
    let (floor, mut copied) = (highest.back(marker.look_back), Rows::Listed(Vec::new()));
    each_row(spool, context, |row| {
        if marker.key(row)?.is_some_and(|(key, _)| key >= floor) {
            copied.add(print(marker.fingerprints.of(row)));
        }
        Ok(())
    })?;
    Ok(marker.cursor(&value, &copied))
}
