//! Reads only the rows that earlier runs have not copied.
//!
//! The origin is asked for everything from a floor on, which is a little behind the cursor. Which of those rows are new
//! is then decided here, at full precision, by the cursor's memo of the rows that were copied above that floor.

mod catalog;
mod floor;
mod identity;
mod key;
mod memo;
mod outline;
mod past;
mod prints;
mod resume;
mod sift;
mod window;

use heddle_model::{ColumnType, Method, Span, WriteMode};
pub use identity::origin_params;
use jiff::civil::DateTime;
pub(crate) use prints::{Print, decode as decode_prints, encode as encode_prints};
pub(crate) use sift::Sifted;
pub(crate) use window::{Mark, Marker, Window};
use xxhash_rust::xxh3::xxh3_64;

use self::floor::Reading;
use self::identity::OriginFacts;
use self::key::{Class, Key};
use self::memo::{Copied, Lineage, Memo};
use self::resume::{Resumption, Situation};
use crate::collect::Collected;
use crate::context::Context;
use crate::destination::DestinationState;
use crate::error::Result;
use crate::host::Cursor;
use crate::params::{CURSOR, Param};
use crate::sql::Dialect;
use crate::table::{PositionChange, TablePosition};
use crate::values::temporal::{Moment, write_timestamp};
use crate::{Job, Runner};

/// Where a run with a cursor starts.
#[derive(Clone)]
pub(crate) struct Bookmark {
    column: String,
    is_sql: bool,
    /// The origin's query or path has `cursor`, and so does the narrowing itself.
    is_bound: bool,
    /// The columns of the origin's key.
    key: Vec<String>,
    /// A row that is copied twice is there twice.
    adds: bool,
    reading: Reading,
    pub saved: Option<Cursor>,
    /// Nothing for a value that a user set.
    copied: Option<Copied>,
    lineage: Lineage,
    follows: Option<String>,
    emptied: Vec<String>,
    replaces: bool,
    is_kept: bool,
}

impl Cursor {
    /// The load that must be asked about before this cursor can be used.
    pub(crate) fn load_in_doubt(&self) -> Option<String> {
        match Memo::of(self)? {
            Memo::Landing { load_id, .. } => Some(load_id),
            Memo::Copied(_) | Memo::Set { .. } | Memo::Reset { .. } => None,
        }
    }

    pub(crate) fn having_written(self, has_written: bool) -> Self {
        let differs = |copied: &Copied| copied.lineage().is_some_and(|lineage| lineage.has_written != has_written);
        let Some(mut copied) = Copied::of(&self).filter(differs) else { return self };
        copied.progress.iter_mut().for_each(|progress| progress.lineage.has_written = has_written);
        Self { memo: Memo::Copied(Box::new(copied)).json(), ..self }
    }

    fn settled(&self, destination: &DestinationState) -> Option<Self> {
        match Memo::of(self) {
            Some(Memo::Landing { load_id, after, .. }) if destination.landed.contains(&load_id) => Some(after),
            Some(Memo::Landing { before, .. }) => before,
            _ => Some(self.clone()),
        }
    }
}

impl Runner {
    /// Nothing if the pipeline has no cursor.
    pub(crate) async fn bookmark(
        &self,
        job: &Job,
        destination: &DestinationState,
        context: &Context,
    ) -> Result<Option<Bookmark>> {
        let Some(mut bookmark) = self.resumed(job, destination, context).await? else { return Ok(None) };
        if bookmark.is_sql {
            let is_first = bookmark.copied.as_ref().is_none_or(|copied| copied.progress.is_none());
            let origin = self.reader(&job.config, &job.pipeline.from.source, context)?;
            bookmark.reading.open = origin.open_transactions(is_first).await?;
            bookmark.reading.at = now_millis();
        }
        Ok(Some(bookmark))
    }

    async fn resumed(&self, job: &Job, destination: &DestinationState, context: &Context) -> Result<Option<Bookmark>> {
        let (from, to) = (&job.pipeline.from, &job.pipeline.to);
        let Some(column) = from.cursor.clone() else { return Ok(None) };
        let OriginFacts { id, key, is_bound, can_overlap } = self.origin_facts(job, context).await?;
        let stored = job.cursor.as_ref().and_then(|cursor| cursor.settled(destination));
        let situation = Situation { job, column: &column, stored, origin: &id, destination, now: now_millis() };
        let Resumption { saved, lineage, follows, emptied, replaces, is_kept, note } = situation.resume()?;
        note.iter().for_each(|note| context.warn(note));
        let (copied, is_sql) = (saved.as_ref().and_then(Copied::of), job.is_sql(&from.source));
        Ok(Some(Bookmark {
            column,
            is_sql,
            is_bound,
            key,
            adds: job.pipeline.mode() == WriteMode::Append && to.method.is_none_or(|method| method == Method::Post),
            reading: Reading { at: now_millis(), look_back: from.look_back, open: None, can_overlap },
            saved,
            copied,
            lineage,
            follows,
            emptied,
            replaces,
            is_kept,
        }))
    }

    /// For a reading from the origin's start, whatever has been copied.
    pub(crate) async fn preview_bookmark(&self, job: &Job, context: &Context) -> Result<Option<Bookmark>> {
        self.resumed(&Job { cursor: None, ..job.clone() }, &DestinationState::default(), context).await
    }
}

fn now_millis() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

impl Bookmark {
    /// The position that commits with the rows up to `end`. Its load's ID is of those rows alone, so a later attempt
    /// that has read more is never taken for a repeat.
    pub fn position(&self, job: &Job, end: Cursor, has_rows: bool) -> PositionChange {
        let end = end.having_written(has_rows || self.lineage.has_written);
        let load_id = format!("{}/{:x}", job.load_id, xxh3_64(end.memo.as_deref().unwrap_or_default().as_bytes()));
        let (owner, pipeline, slot) = (self.lineage.owner.clone(), job.name.clone(), job.slot.clone());
        PositionChange {
            to: TablePosition { owner, load_id, pipeline, slot, cursor: end },
            follows: self.follows.clone(),
            emptied: self.emptied.clone(),
            needs_old_rows: self.lineage.has_written,
            replaces: self.replaces,
        }
    }

    /// What to save before an append whose destination may not hold the position. Whoever reads it asks for the receipt.
    pub fn during_load(&self, job: &Job, destination: &DestinationState, position: &TablePosition) -> Cursor {
        let before = job.cursor.as_ref().and_then(|cursor| cursor.settled(destination));
        let value = before.as_ref().map(|before| before.value.clone()).unwrap_or_default();
        let memo = Memo::Landing { load_id: position.load_id.clone(), before, after: position.cursor.clone() };
        Cursor { column: self.column.clone(), value, memo: memo.json() }
    }

    fn class(&self, saved: &Cursor) -> Class {
        self.copied.as_ref().map_or_else(|| saved.apparent_class(self.is_sql), |copied| copied.class)
    }

    /// The saved floor, with how far a time is to be taken back from it. Nothing if all rows are read.
    fn floor(&self) -> Option<(&str, Span)> {
        let saved = self.saved.as_ref()?;
        let (floor, reach) = match &self.copied {
            Some(Copied { progress: Some(progress), .. }) if !self.is_kept => (progress.floor.as_deref()?, 0),
            Some(Copied { progress: None, reach_millis, .. }) if !self.is_kept => (saved.value.as_str(), *reach_millis),
            Some(_) => (saved.value.as_str(), 0),
            None => (saved.value.as_str(), self.reading.look_back.map_or(0, |span| span.0)),
        };
        (!floor.is_empty()).then_some((floor, Span(reach)))
    }

    /// The value of `cursor` in the origin's query or path.
    pub fn start(&self) -> Param {
        let Some((saved, (text, reach))) = self.saved.as_ref().zip(self.floor()) else { return Param::Null };
        let class = self.class(saved);
        let looked_back = self.reading.look_back.and_then(|span| Some(class.key(&saved.value)?.back(span)));
        let floor = class.key(text).map(|key| key.back(reach));
        match floor.clone().into_iter().chain(looked_back.filter(|_| class == Class::Time)).min() {
            Some(Key::Time(time)) if self.is_sql && !self.is_bound => {
                // Times that are kept as text sort by the clock of their own zone, which may be behind.
                let is_utc = self.copied.is_some()
                    && Moment::iso(&saved.value).is_some_and(|at| at.offset_seconds.unwrap_or(0) == 0);
                Param::Text(earliest_spelling(if is_utc { time } else { time.yesterday().unwrap_or(time) }))
            }
            Some(Key::Time(time)) if self.reading.look_back.is_some_and(|span| span.0 > 0) || reach.0 > 0 => {
                if self.is_sql { Param::Text(earliest_spelling(time)) } else { Param::Instant(time) }
            }
            Some(Key::Number(_)) => text.parse().map_or_else(|_| Param::Decimal(text.to_owned()), Param::Integer),
            _ => Param::Text(text.to_owned()),
        }
    }

    /// While all rows are read, `updated_at >= :cursor` finds nothing, but shows the column's type. This is its lowest
    /// value.
    pub fn start_instead_of_null(&self, rows: &Collected) -> Option<Param> {
        if !self.is_sql || !self.is_bound || self.floor().is_some() || rows.spool.rows() > 0 {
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

    /// Has a query give its rows from `:cursor` on, and those without a value, in the cursor's order.
    pub fn narrow(&self, sql: &str, dialect: Dialect) -> String {
        let column = format!("heddle_rows.{}", dialect.quoted(&self.column));
        // Text that a user typed may be a slip, which only the column's values can show.
        let is_trusted = |saved: &Cursor| self.copied.is_some() || self.class(saved) != Class::Text;
        let filter = match self.floor().and(self.saved.as_ref()) {
            Some(saved) if !self.is_bound && is_trusted(saved) => {
                format!(" WHERE {column} >= :{CURSOR} OR {column} IS NULL")
            }
            _ => String::new(),
        };
        let sql = sql.trim_end_matches(|c: char| c == ';' || c.is_whitespace());
        format!("SELECT * FROM ({sql}\n) AS heddle_rows{filter} ORDER BY {column}")
    }
}

/// As text, it sorts before every ISO spelling of this time and of later ones. Each database also reads it as a time.
fn earliest_spelling(time: DateTime) -> String {
    let mut text = String::new();
    write_timestamp(time, &mut text);
    let whole_seconds = text.split('.').next().unwrap_or_default();
    whole_seconds.strip_suffix(" 00:00:00").or(whole_seconds.strip_suffix(":00")).unwrap_or(whole_seconds).to_owned()
}
