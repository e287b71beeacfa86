//! Reads only the rows that earlier runs have not copied.
//!
//! The origin is asked for everything from a floor on, which is a little behind the cursor. Which of those rows are new
//! is then decided here, at full precision, by the boundary state: fingerprints ("prints") of the rows copied above it.

mod boundary;
mod dedup;
mod first_load;
mod floor;
mod identity;
mod key;
mod new_columns;
mod past;
mod prints;
mod resume;
mod whole_table;
mod window;

use heddle_connector::{CURSOR, Content, Context, CursorRange, Description, Param, PositionChange, Reader};
use heddle_model::connectors::groups;
use heddle_model::{ColumnType, CursorAnswer, Span, WriteMode};
use heddle_rows::temporal::{Moment, write_timestamp};
use heddle_rows::{Error, Kind, Result, RowSet, Value, excerpt};
use jiff::civil::DateTime;
use xxhash_rust::xxh3::xxh3_64;

use self::boundary::{BoundaryState, Copied, Progress};
use self::floor::Reading;
use self::identity::{OriginId, binds};
use self::key::{Class, Key};
use self::resume::{Resumption, Situation};
use crate::recovery::destination::{HeldCursor, UNKNOWN_OUTCOME};
use crate::{Cursor, DestinationState, RunSpec};

pub(crate) use dedup::Deduplicated;
pub(crate) use first_load::start_of_first_load;
pub use identity::origin_params;
pub(crate) use prints::{Print, decode as decode_prints, encode as encode_prints};
pub(crate) use window::{Mark, Marker, Window};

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
    /// Nothing for a value that a user set.
    copied: Option<Copied>,
    resumed: Resumption,
}

impl Cursor {
    /// The load that must be asked about before this cursor can be used, and the file that it went to.
    pub(crate) fn load_in_doubt(&self) -> Option<(String, Option<String>)> {
        if let BoundaryState::Loading { load_id, file, .. } = BoundaryState::of(self)? {
            Some((load_id, file))
        } else {
            None
        }
    }

    pub(crate) fn having_written(self, has_written: bool) -> Self {
        let differs = |copied: &Copied| copied.lineage().is_some_and(|lineage| lineage.has_written != has_written);
        let Some(mut copied) = Copied::of(&self).filter(differs) else { return self };
        copied.progress.iter_mut().for_each(|progress| progress.lineage.has_written = has_written);
        Self { details: copied.json(), ..self }
    }

    /// The cursor once a load in doubt is settled. For a load without a receipt, the user is asked first.
    fn settled(&self, destination: &DestinationState) -> Option<Self> {
        let Some(BoundaryState::Loading { load_id, before, after, has_no_receipt, .. }) = BoundaryState::of(self)
        else {
            return Some(self.clone());
        };
        let may_have_rows = has_no_receipt && destination.sink.content == Content::Rows;
        if may_have_rows || destination.committed.contains(&load_id) { Some(after) } else { before }
    }
}

impl Bookmark {
    /// Nothing if the pipeline has no cursor.
    pub async fn new(
        spec: &RunSpec,
        origin: &dyn Reader,
        destination: &DestinationState,
        context: &Context,
    ) -> Result<Option<Self>> {
        let Some(mut bookmark) = Self::resume(spec, origin, destination, context).await? else { return Ok(None) };
        bookmark.reading.open = origin.open_transactions(bookmark.progress().is_none(), context).await?;
        bookmark.reading.at = now_millis();
        // A row that has changed since its page was saved must still come, as must one of a transaction that old.
        if let Some(since) = origin.unfinished_since(spec.id()).await {
            let age_millis = Some(bookmark.reading.at - since);
            bookmark.reading.open = Some(vec![heddle_connector::OpenTransaction {
                id: "saved pages".to_owned(),
                has_written: false,
                age_millis,
            }]);
        }
        Ok(Some(bookmark))
    }

    /// For a reading from the origin's start, whatever has been copied.
    pub async fn for_preview(spec: &RunSpec, origin: &dyn Reader, context: &Context) -> Result<Option<Self>> {
        Self::resume(&RunSpec { cursor: None, ..spec.clone() }, origin, &DestinationState::default(), context).await
    }

    async fn resume(
        spec: &RunSpec,
        origin: &dyn Reader,
        destination: &DestinationState,
        context: &Context,
    ) -> Result<Option<Self>> {
        let (from, to) = (&spec.pipeline.from, &spec.pipeline.to);
        let groups::Cursor { column: Some(column), look_back } = from.keys() else { return Ok(None) };
        let description = origin.describe(context).await?;
        let (id, is_bound) = (OriginId::of(spec, &description), binds(from, CURSOR));
        let Description { key, is_limited, is_database: is_sql, .. } = description;
        let can_overlap = !is_bound || !is_limited;
        if let Some(cursor) = &spec.cursor
            && let Some(BoundaryState::Loading { has_no_receipt: true, .. }) = BoundaryState::of(cursor)
            && (destination.sink.content == Content::Rows && spec.answer.is_none())
        {
            let why = format!(
                "{UNKNOWN_OUTCOME}. The saved cursor, {}, is past them; if they are missing, set it to the first of them",
                excerpt(&cursor.value)
            );
            return Err(Error::new(CursorAnswer::question(&why, &[CursorAnswer::Keep, CursorAnswer::Replace])));
        }
        let stored = spec.cursor.as_ref().and_then(|cursor| cursor.settled(destination));
        let situation = Situation { spec, column: &column, stored, origin: &id, destination, now: now_millis() };
        let resumed = situation.resume()?;
        resumed.note.iter().for_each(|note| context.warn(note));
        let copied = resumed.saved.as_ref().and_then(Copied::of);
        let adds = spec.pipeline.mode() == WriteMode::Append && !to.overwrites_by_method();
        let reading = Reading { at: now_millis(), look_back, open: None, can_overlap };
        Ok(Some(Self { column, is_sql, is_bound, key, adds, reading, copied, resumed }))
    }

    /// The position that commits with the rows up to `end`. Its load's ID is of those rows alone, so a later attempt
    /// that has read more is never taken for a repeat.
    pub fn position(&self, spec: &RunSpec, end: Cursor, has_rows: bool) -> (HeldCursor, PositionChange) {
        let Resumption { lineage, follows, emptied, replaces, .. } = &self.resumed;
        let end = end.having_written(has_rows || lineage.has_written);
        let load_id = format!("{}/{:x}", spec.load_id, xxh3_64(end.details.as_deref().unwrap_or_default().as_bytes()));
        let (owner, pipeline, slot) = (lineage.owner.clone(), spec.id().to_owned(), spec.slot.clone());
        let held = HeldCursor { owner, load_id, pipeline, slot, cursor: end };
        let (to, follows, emptied) = (held.position(), follows.clone(), emptied.clone());
        (held, PositionChange { to, follows, emptied, needs_old_rows: lineage.has_written, replaces: *replaces })
    }

    /// What to save before an append whose destination may not hold the position. Whoever reads it asks for the
    /// receipt.
    pub fn during_load(spec: &RunSpec, state: &DestinationState, end: &HeldCursor, has_no_receipt: bool) -> Cursor {
        let before = spec.cursor.as_ref().and_then(|cursor| cursor.settled(state));
        let shown = if has_no_receipt { Some(&end.cursor) } else { before.as_ref() };
        let (column, value) = (end.cursor.column.clone(), shown.map(|cursor| cursor.value.clone()).unwrap_or_default());
        let details = BoundaryState::Loading {
            load_id: end.load_id.clone(),
            before,
            after: end.cursor.clone(),
            has_no_receipt,
            file: spec.pipeline.to.file().map(str::to_owned),
        };
        Cursor { column, value, details: details.json() }
    }

    /// Whether the destination's rows are to be deleted.
    pub fn replaces(&self) -> bool {
        self.resumed.replaces
    }

    pub fn saved(&self) -> Option<&Cursor> {
        self.resumed.saved.as_ref()
    }

    fn progress(&self) -> Option<&Progress> {
        self.copied.as_ref()?.progress.as_ref()
    }

    /// A value that a user has set is taken for what it looks like.
    fn class(&self, saved: &Cursor) -> Class {
        let apparent = || Class::of(Value::new(Kind::Untyped, &saved.value), self.is_sql);
        self.copied.as_ref().map_or_else(apparent, |copied| copied.class)
    }

    /// The saved floor, with how far a time is to be taken back from it. Nothing if all rows are read.
    fn floor(&self) -> Option<(&str, Span)> {
        let (saved, is_kept) = (self.saved()?, self.resumed.is_kept);
        let (floor, reach) = match &self.copied {
            Some(Copied { progress: Some(progress), .. }) if !is_kept => (progress.floor.as_deref()?, 0),
            Some(Copied { progress: None, reach_millis, .. }) if !is_kept => (saved.value.as_str(), *reach_millis),
            Some(_) => (saved.value.as_str(), 0),
            None => (saved.value.as_str(), self.reading.look_back.map_or(0, |span| span.0)),
        };
        (!floor.is_empty()).then_some((floor, Span(reach)))
    }

    /// The value of `cursor` in the origin's query or path.
    pub fn start(&self) -> Param {
        let Some((saved, (text, reach))) = self.saved().zip(self.floor()) else { return Param::Null };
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
    pub fn start_instead_of_null(&self, rows: &RowSet) -> Option<Param> {
        if !self.is_sql || !self.is_bound || self.floor().is_some() || rows.spool.rows() > 0 {
            return None;
        }
        use ColumnType::{Date, Text, Timestamp, Timestamptz};
        Some(match rows.columns[rows.position(&self.column)?].kind {
            Some(Date | Timestamp | Timestamptz) => Param::Text("0001-01-01".into()),
            Some(Text) => Param::Text(String::new()),
            _ => Param::Integer(i64::MIN),
        })
    }

    /// The rows that the origin is asked for.
    pub fn range(&self) -> CursorRange<'_> {
        // Text that a user typed may be a slip, which only the column's values can show.
        let is_trusted = |saved: &Cursor| self.copied.is_some() || self.class(saved) != Class::Text;
        let is_filtered = !self.is_bound && self.floor().and(self.saved()).is_some_and(is_trusted);
        CursorRange { column: &self.column, is_filtered }
    }
}

/// As text, it sorts before every ISO spelling of this time and of later ones. Each database also reads it as a time.
fn earliest_spelling(time: DateTime) -> String {
    let mut text = String::new();
    write_timestamp(time, &mut text);
    let whole_seconds = text.split('.').next().unwrap_or_default();
    whole_seconds.strip_suffix(" 00:00:00").or(whole_seconds.strip_suffix(":00")).unwrap_or(whole_seconds).to_owned()
}

fn now_millis() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}
