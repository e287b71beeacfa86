//! Tells the rows that earlier runs have copied from those that they have not.

use std::collections::HashMap;

use heddle_model::CursorAnswer;
use heddle_rows::{Error, Fingerprints, Result, Row, excerpt};

use super::dedup::Scan;
use super::key::Key;
use super::prints::{Print, Prints, counted, decode, encode, print};
use super::{Bookmark, Mark};

pub(super) struct Past {
    /// All rows below this count as copied.
    pub floor: Option<Key>,
    /// No row above this has been copied.
    top: Option<Key>,
    top_key: Option<i64>,
    rule: Rule,
    /// Over the columns that the boundary state knows.
    fingerprints: Fingerprints,
    /// The prints of the cursor values whose rows are all old, whatever their content is now.
    edited: HashMap<Print, bool>,
    /// Whether a row without a value counts as copied, if the boundary state does not cover such rows.
    nulls: Option<bool>,
    /// How many such rows have been left out on that guess.
    pub guessed_nulls: u64,
    /// Copied rows that earlier readings lacked, oldest first, as a boundary state lists them.
    absent: Vec<(String, HashMap<Print, u64>)>,
    /// The value under which the rows that this reading lacks join them. Nothing if those are forgotten.
    absent_top: Option<String>,
}

/// The limits on remembered absent rows, and on the lists that hold them. The latest are kept.
const MAX_ABSENT: (usize, usize) = (50_000, 100);

enum Rule {
    /// How many more rows with each print have been copied.
    Copied(HashMap<Print, u64>),
    /// How many more rows with each print have not.
    Late(HashMap<Print, u64>),
}

fn is_day(key: &Key, text: &str) -> bool {
    matches!(key, Key::Time(_)) && text.len() <= "2026-01-31".len()
}

fn take(counts: &mut HashMap<Print, u64>, print: Print) -> bool {
    counts.get_mut(&print).filter(|left| **left > 0).map(|left| *left -= 1).is_some()
}

impl Past {
    pub fn is_below(&self, mark: &Mark) -> bool {
        mark.point.as_ref().zip(self.floor.as_ref()).is_some_and(|(point, floor)| point.key < *floor)
    }

    /// Whether the boundary state has to be asked about this row.
    fn covers(&self, mark: &Mark) -> bool {
        let is_in_range = match &mark.point {
            Some(point) => !self.is_below(mark) && self.top.as_ref().is_some_and(|top| point.key <= *top),
            None => self.nulls.is_none(),
        };
        is_in_range && mark.key.zip(self.top_key).is_none_or(|(key, top)| key <= top)
    }

    /// For a row that is not below the floor. To be asked once for each.
    pub fn is_copied(&mut self, row: Row<'_>, mark: &Mark) -> bool {
        if let (None, Some(is_copied)) = (&mark.point, self.nulls) {
            self.guessed_nulls += u64::from(is_copied);
            return is_copied;
        }
        let (is_covered, print) = (self.covers(mark), print(self.fingerprints.of(row)));
        let is_known = match &mut self.rule {
            Rule::Copied(copied) => is_covered && take(copied, print),
            Rule::Late(late) => is_covered && !take(late, print),
        };
        is_known
            || self.absent.iter_mut().any(|(_, rows)| take(rows, print))
            || is_covered && mark.value.is_some_and(|value| self.edited.get(&value) == Some(&true))
    }

    /// The copied rows that it has not been asked about, as a boundary state lists them.
    pub fn absent(&self) -> Vec<(String, String)> {
        let lacked = match &self.rule {
            Rule::Copied(copied) => self.absent_top.as_ref().map(|top| (top, copied)),
            Rule::Late(_) => None,
        };
        let (mut lists, mut room) = (Vec::new(), MAX_ABSENT.0);
        for (top, rows) in self.absent.iter().map(|(top, rows)| (top, rows)).chain(lacked).rev() {
            let all = rows.iter().flat_map(|(print, count)| (0..*count).map(|_| *print));
            let prints: Vec<Print> = all.take(room).collect();
            room -= prints.len();
            lists.extend((!prints.is_empty() && lists.len() < MAX_ABSENT.1).then(|| (top.clone(), encode(&prints))));
        }
        lists.reverse();
        lists
    }
}

impl Bookmark {
    /// Nothing if all rows are new. It blocks.
    pub(super) fn past(&self, scan @ Scan { marker, rows, .. }: Scan<'_>) -> Result<Option<Past>> {
        let Some(saved) = self.saved() else { return Ok(None) };
        let key = |text: &str| {
            marker.class.key(text).ok_or_else(|| {
                let (value, noun, column) = (excerpt(&saved.value), marker.class.noun(), &self.column);
                Error::new(format!("the saved cursor is {value}, but `{column}` needs {noun}; set or reset the cursor"))
            })
        };
        let floor = self.floor().map(|(text, reach)| key(text).map(|key| key.back(reach))).transpose()?;
        let progress = self.progress();
        let top = progress.map_or(Some(&saved.value), |progress| progress.top.as_ref());
        let columns = self.copied.as_ref().map_or(&[][..], |copied| &copied.columns);
        let mut past = Past {
            floor,
            top: top.map(|top| key(top)).transpose()?,
            top_key: progress.and_then(|progress| progress.top_key).filter(|_| columns == marker.identity.seeds()),
            rule: Rule::Copied(HashMap::new()),
            fingerprints: marker.content.within(columns),
            edited: HashMap::new(),
            nulls: progress.is_none().then_some(self.adds),
            guessed_nulls: 0,
            absent: Vec::new(),
            absent_top: None,
        };
        // Without a key, an equal row that comes later on the same day may well be another.
        let is_by_day = marker.counts_values && past.top.as_ref().is_some_and(|top| is_day(top, &saved.value));
        if let Some(progress) = progress.filter(|_| self.adds && !is_by_day && columns == marker.identity.seeds()) {
            let can_return = |top: &String| marker.class.key(top) >= past.floor;
            let lists = progress.absent.iter().filter(|(top, _)| can_return(top));
            past.absent = lists.map(|(top, prints)| (top.clone(), counted(decode(prints)))).collect();
            past.absent_top = Some(progress.top.clone().unwrap_or_default());
        }
        let Some(copied) = &self.copied else { return Ok(Some(past)) };
        // A JSON key that no row has is NULL, which a print leaves out.
        let is_readable = rows.from_json || past.fingerprints.seeds().len() == columns.len();
        let rule = match Prints::decode(copied.is_sketch, &copied.words) {
            _ if !is_readable => None,
            Prints::Listed(prints) => Some(Rule::Copied(counted(prints))),
            Prints::Sketched(mut sketch) => {
                scan.each_row(|row| {
                    if past.covers(&marker.mark(row)?) {
                        sketch.add(print(past.fingerprints.of(row)), -1);
                    }
                    Ok(())
                })?;
                sketch.surplus().map(Rule::Late)
            }
        };
        past.rule = match rule {
            Some(rule) => rule,
            // Writing them again does no harm.
            None if !self.adds => Rule::Copied(HashMap::new()),
            None if self.resumed.is_kept => Rule::Late(HashMap::new()),
            None => {
                let why = if is_readable {
                    "so many rows near the cursor have come or changed that they cannot be told from the others"
                } else {
                    "a column is gone by which the rows near the cursor were known"
                };
                let choices = [CursorAnswer::Keep, CursorAnswer::Replace, CursorAnswer::Force];
                return Err(Error::new(CursorAnswer::question(why, &choices)));
            }
        };
        if let Some(progress) = progress.filter(|progress| marker.counts_values && !progress.values.is_empty()) {
            past.edited = edited(counted(decode(&progress.values)), &past, scan)?;
        }
        Ok(Some(past))
    }
}

/// Without a key, an edited row looks new. But a value that has no more rows than it had has no new one. At the highest
/// value rows do come and go, so there that is trusted only of a single row, and not of a day.
fn edited(before: HashMap<Print, u64>, past: &Past, scan: Scan<'_>) -> Result<HashMap<Print, bool>> {
    let (mut left, mut edited) = (before.clone(), HashMap::new());
    scan.each_row(|row| {
        let Mark { point: Some(point), value: Some(value), .. } = scan.marker.mark(row)? else { return Ok(()) };
        if let Some(&count) = before.get(&value) {
            let is_trusted = Some(&point.key) != past.top.as_ref() || count == 1 && !is_day(&point.key, &point.text);
            edited.insert(value, take(&mut left, value) && is_trusted);
        }
        Ok(())
    })?;
    Ok(edited)
}
