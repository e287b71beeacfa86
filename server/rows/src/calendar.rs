//! The rows of a calendar as periods.

use heddle_model::ColumnType;

use crate::{Error, Result, RowSet, excerpt};

const MAX_PERIODS: u64 = 200_000;

/// From its start up to, but not including, its end. Both are spelled so that they sort as text.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Period {
    pub start: String,
    pub end: String,
    pub name: String,
}

/// A calendar's periods in order, which must not overlap.
pub fn periods(rows: &mut RowSet) -> Result<Vec<Period>> {
    if rows.spool.rows() > MAX_PERIODS {
        return Err(Error::new(format!("the calendar has more periods than the limit of {MAX_PERIODS}")));
    }
    let mut reader = |name, kind| {
        let index = rows.expect(name, kind, Some("a calendar"))?;
        rows.columns[index].required = true;
        Ok::<_, Error>(rows.columns[index].reader(None))
    };
    let mut names = reader("name", ColumnType::Text)?;
    let (mut starts, mut ends) = (reader("start", ColumnType::Timestamptz)?, reader("end", ColumnType::Timestamptz)?);
    let mut periods = Vec::new();
    for batch in rows.spool.batches() {
        for row in batch?.rows() {
            let (name, start, end) = (names.read(row)?.text, starts.read(row)?.text, ends.read(row)?.text);
            if end <= start {
                return Err(row.error("end", &format!("the period {} does not end after it starts", excerpt(name))));
            }
            periods.push(Period { start: start.to_owned(), end: end.to_owned(), name: name.to_owned() });
        }
    }
    periods.sort();
    match periods.array_windows().find(|[earlier, later]| later.start < earlier.end) {
        Some([earlier, later]) => Err(Error::new(format!(
            "the periods {} and {} overlap: the first ends at {}, and the second starts at {}",
            excerpt(&earlier.name),
            excerpt(&later.name),
            earlier.end,
            later.start
        ))),
        None => Ok(periods),
    }
}
