//! Reads only the rows that earlier runs have not copied.
//!
//! The origin is asked for everything from a little before the cursor on. Which of those rows are new is then decided
//! here, at full precision, by their values and by the cursor's memo of the rows that were copied near it.

mod key;
mod memo;
mod sift;
mod window;

use heddle_model::{ColumnType, Span};
use jiff::civil::DateTime;
pub(crate) use sift::Sifted;
pub(crate) use window::{Mark, Marker, Window};

use self::key::{Class, Key};
use self::memo::{Copied, Memo};
use crate::collect::Collected;
use crate::context::Context;
use crate::error::Result;
use crate::host::Cursor;
use crate::params::{CURSOR, Param, mentioned};
use crate::rows::{Kind, Value};
use crate::sql::Dialect;
use crate::values::temporal::{Moment, write_timestamp};
use crate::{Job, Runner};

/// Where a run with a cursor starts.
#[derive(Clone)]
pub(crate) struct Bookmark {
    column: String,
    look_back: Span,
    is_sql: bool,
    /// The origin's query has `:cursor`, and so does the narrowing itself.
    is_bound: bool,
    pub saved: Option<Cursor>,
    /// Nothing for a value that a user set.
    copied: Option<Copied>,
}

impl Runner {
    /// Nothing if the pipeline has no cursor.
    pub(crate) async fn bookmark(&self, job: &Job, context: &Context) -> Result<Option<Bookmark>> {
        let from = &job.pipeline.from;
        let Some(column) = from.cursor.clone() else { return Ok(None) };
        let mut saved = job.cursor.clone();
        if let Some(Memo::Landing { load_id, before, after }) = saved.as_ref().and_then(Memo::of) {
            saved = if self.has_landed(job, &load_id, context).await? { Some(after) } else { before };
        }
        if let Some(other) = saved.take_if(|saved| !saved.column.eq_ignore_ascii_case(&column)) {
            context.warn(&format!(
                "the saved cursor is for `{}` and not for `{column}`, so all rows are read",
                other.column
            ));
        }
        let copied = match saved.as_ref().and_then(Memo::of) {
            Some(Memo::Copied(copied)) => Some(copied),
            _ => None,
        };
        if let Some(typed) = saved.as_mut().filter(|_| copied.is_none()) {
            typed.value = typed.value.trim().to_owned();
        }
        Ok(Some(Bookmark {
            column,
            look_back: from.look_back.unwrap_or_default(),
            is_sql: job.is_sql(&from.source),
            is_bound: from.query.as_deref().is_some_and(|query| mentioned(query).any(|name| name == CURSOR)),
            saved: saved.filter(|saved| copied.is_some() || !saved.value.is_empty()),
            copied,
        }))
    }
}

impl Bookmark {
    /// What to save before a load that cannot be repeated. Whoever reads it asks the destination how that load ended.
    pub fn during_load(&self, load_id: &str, after: Cursor) -> Cursor {
        let value = self.saved.as_ref().map(|saved| saved.value.clone()).unwrap_or_default();
        let memo = Memo::Landing { load_id: load_id.to_owned(), before: self.saved.clone(), after };
        Cursor { column: self.column.clone(), value, memo: memo.json() }
    }

    fn class(&self, value: &str) -> Class {
        self.copied
            .as_ref()
            .map_or_else(|| Class::of(Value::new(Kind::Untyped, value), self.is_sql), |copied| copied.class)
    }

    /// The value of `cursor` in the origin's query or path.
    pub fn start(&self) -> Param {
        let Some(Cursor { value, .. }) = &self.saved else { return Param::Null };
        match self.class(value).key(value).map(|key| key.back(self.look_back)) {
            Some(Key::Time(floor)) if self.is_sql && !self.is_bound => {
                // Times that are kept as text sort by the clock of their own zone, which may be behind.
                let is_utc =
                    self.copied.is_some() && Moment::iso(value).is_some_and(|at| at.offset_seconds.unwrap_or(0) == 0);
                Param::Text(earliest_spelling(if is_utc { floor } else { floor.yesterday().unwrap_or(floor) }))
            }
            Some(Key::Time(floor)) if self.look_back > Span(0) && self.is_sql => Param::Text(earliest_spelling(floor)),
            Some(Key::Time(floor)) if self.look_back > Span(0) => Param::Instant(floor),
            Some(Key::Number(_)) => value.parse().map_or_else(|_| Param::Decimal(value.clone()), Param::Integer),
            _ => Param::Text(value.clone()),
        }
    }

    /// On the first run `updated_at >= :cursor` finds nothing, but shows the column's type. This is its lowest value.
    pub fn start_instead_of_null(&self, rows: &Collected) -> Option<Param> {
        if !self.is_bound || self.saved.is_some() || rows.spool.rows() > 0 {
            return None;
        }
        Some(match rows.columns[rows.position(&self.column)?].kind {
            Some(ColumnType::Date | ColumnType::Timestamp | ColumnType::Timestamptz) => {
                Param::Text("0001-01-01".into())
            }
            Some(ColumnType::Text) => Param::Text(String::new()),
            _ => Param::Integer(i64::MIN),
        })
    }

    /// Has a query give its rows from `:cursor` on, in the cursor's order.
    pub fn narrow(&self, sql: &str, dialect: Dialect) -> String {
        let column = format!("heddle_rows.{}", dialect.quoted(&self.column));
        // Text that a user typed may be a slip, which only the column's values can show.
        let is_trusted = |saved: &Cursor| self.copied.is_some() || self.class(&saved.value) != Class::Text;
        let (filter, nulls) = match &self.saved {
            Some(saved) if !self.is_bound && is_trusted(saved) => (format!(" WHERE {column} >= :{CURSOR}"), ""),
            None if dialect == Dialect::Postgres => (String::new(), " NULLS FIRST"),
            _ => (String::new(), ""),
        };
        let sql = sql.trim_end_matches(|c: char| c == ';' || c.is_whitespace());
        format!("SELECT * FROM ({sql}\n) AS heddle_rows{filter} ORDER BY {column}{nulls}")
    }
}

/// As text, it sorts before every ISO spelling of this time and of later ones. Each database also reads it as a time.
fn earliest_spelling(time: DateTime) -> String {
    let mut text = String::new();
    write_timestamp(time, &mut text);
    let whole_seconds = text.split('.').next().unwrap_or_default();
    whole_seconds.strip_suffix(" 00:00:00").or(whole_seconds.strip_suffix(":00")).unwrap_or(whole_seconds).to_owned()
}
