//! Decides where a run goes on from, by the saved cursor and by what the destination has. It does no I/O.
//!
//! Where rows could be lost by one reading and doubled by the other, the run fails and names the choices.

use heddle_connector::{Content, SinkState};
use heddle_model::{CursorAnswer, Pipeline, WriteMode};
use heddle_rows::{Error, Result};
use xxhash_rust::xxh3::xxh3_128;

use super::boundary::{BoundaryState, Copied, Lineage};
use super::identity::{Change, OriginId, hash};
use super::key::Class;
use crate::recovery::destination::HeldCursor;
use crate::{Cursor, DestinationState, RunSpec};

/// No time zone explains a time that is this far ahead.
pub(super) const FAR_AHEAD_MILLIS: i64 = 24 * 3_600_000;

#[derive(Clone)]
pub(super) struct Resumption {
    /// Nothing: all rows are read.
    pub saved: Option<Cursor>,
    pub lineage: Lineage,
    /// The load ID of the position in the table that this run replaces.
    pub follows: Option<String>,
    /// The load IDs of all of the table's positions, if their rows are gone.
    pub emptied: Vec<String>,
    /// The destination's rows are to be deleted.
    pub replaces: bool,
    /// The user has said that all rows below the saved value have been copied.
    pub is_kept: bool,
    /// Why all rows are read.
    pub note: Option<String>,
}

/// Why a saved cursor may no longer fit.
struct Doubt {
    why: String,
    /// Whether a table that is written by key would be right after reading all rows.
    is_mended_by_rereading: bool,
}

pub(super) struct Situation<'a> {
    pub spec: &'a RunSpec,
    pub column: &'a str,
    /// From the store, with any load that was in doubt settled.
    pub stored: Option<Cursor>,
    pub origin: &'a OriginId,
    pub destination: &'a DestinationState,
    pub now: i64,
}

fn lineage(cursor: &Cursor) -> Option<Lineage> {
    Copied::of(cursor)?.lineage().cloned()
}

impl Situation<'_> {
    pub fn resume(&self) -> Result<Resumption> {
        let Self { spec, destination, .. } = *self;
        let (follows, sink) = (self.position(), &destination.sink);

        // The table's cursor wins, unless the stored one has no lineage, which usually means that a user set it.
        let order = self.stored.as_ref().filter(|stored| lineage(stored).is_none());
        let held = follows.map(|one| &one.cursor);
        let done = held.or(self.stored.as_ref()).and_then(lineage).map(|lineage| lineage.orders).unwrap_or_default();
        let pending = order.filter(|order| !done.contains(&order.order_id()));
        let is_reset =
            pending.is_some_and(|order| matches!(BoundaryState::of(order), Some(BoundaryState::Reset { .. })));
        let answer = spec.answer.filter(|_| !done.contains(&spec.load_id)).or(is_reset.then_some(CursorAnswer::Reset));
        let saved = if is_reset { held } else { pending.or(held).or(self.stored.as_ref()) };
        let saved = saved.filter(|saved| !saved.is_order() || !saved.value.trim().is_empty());

        let orders = order.map(Cursor::order_id).into_iter().chain(spec.answer.map(|_| spec.load_id.clone()));
        let own = self.stored.as_ref().and_then(lineage).map(|lineage| lineage.owner);
        let new_owner = || format!("{:032x}", xxh3_128(format!("{}{}", spec.load_id, spec.slot).as_bytes()));
        let fresh = Lineage {
            owner: follows.map(|one| one.owner.clone()).or(own).unwrap_or_else(new_owner),
            steps: self.steps(),
            origin: self.origin.clone(),
            destination: sink.id,
            table_id: sink.table_id.clone(),
            orders: orders.collect(),
            began_at: self.now,
            ..Lineage::default()
        };
        let from_start = |note: Option<String>| Resumption {
            saved: None,
            lineage: fresh.clone(),
            follows: follows.map(|one| one.load_id.clone()).filter(|id| !id.is_empty()),
            emptied: Vec::new(),
            replaces: answer == Some(CursorAnswer::Replace),
            is_kept: false,
            note: note.map(|why| format!("{why}, so all rows are read")),
        };
        let is_void = follows.is_some_and(|one| one.load_id.is_empty());
        let would_double = self.appends() && sink.content == Content::Rows && !is_void;
        let all_again = |note: Option<String>| Resumption {
            emptied: destination.positions.iter().map(|one| one.load_id.clone()).collect(),
            ..from_start(note)
        };
        // Whoever writes first to an emptied table has to tell the others, who would then find rows in it.
        let is_first = sink.content == Content::Empty && sink.is_own && !self.is_drained();
        let from_start = |note| if is_first { all_again(note) } else { from_start(note) };
        let saved = match (answer, saved) {
            (Some(CursorAnswer::Reset), _) if would_double => {
                let why = "reading all rows again would add those that are there twice";
                return Err(self.question(why, saved.is_some()));
            }
            (Some(CursorAnswer::Reset | CursorAnswer::Replace | CursorAnswer::Force), _) => {
                return Ok(from_start(None));
            }
            (_, None) if would_double && let Some((why, can_keep)) = self.unknown_rows() => {
                return Err(self.question(&why, can_keep));
            }
            (_, None) => return Ok(from_start(None)),
            (_, Some(saved)) => saved,
        };

        let (copied, is_kept) = (Copied::of(saved), answer == Some(CursorAnswer::Keep));
        let before = copied.as_ref().and_then(Copied::lineage);
        let has_written = before.map_or(copied.is_some(), |before| before.has_written);
        let is_emptied = sink.is_table && sink.content == Content::Empty && has_written && self.inserts();
        let is_remade = before.is_some_and(|before| before.table_id.is_some() && before.table_id != fresh.table_id);
        let is_gone = sink.is_table && (sink.content == Content::Missing || is_void) && copied.is_some();
        let is_drained = before.is_some_and(|before| before.is_drained && before.destination == sink.id);
        if !is_kept && (is_gone || is_emptied && !is_drained && (sink.is_own || is_remade)) {
            let note = has_written.then(|| "the table is new or has been emptied".to_owned());
            return Ok(if is_void { from_start(note) } else { all_again(note) });
        }
        let doubt = self.doubt(saved, copied.as_ref(), follows.is_some());
        if let Some(Doubt { why, is_mended_by_rereading }) = doubt.as_ref().filter(|_| !is_kept) {
            let is_keyed = sink.is_table && !self.appends();
            let is_blank = matches!(sink.content, Content::Missing | Content::Empty) && !is_drained;
            return match is_blank || *is_mended_by_rereading && is_keyed {
                true => Ok(from_start(Some(why.clone()))),
                false => Err(self.question(why, true)),
            };
        }
        if is_emptied && !is_drained && !is_kept {
            return Err(self.question("the table is empty, although earlier runs have written to it", true));
        }
        let lineage = Lineage {
            has_written: has_written && !is_gone,
            is_drained: is_drained || is_emptied && is_kept,
            columns: before.map(|before| before.columns.clone()).unwrap_or_default(),
            began_at: before.map_or(if copied.is_some() { 0 } else { self.now }, |before| before.began_at),
            ..fresh.clone()
        };
        let saved = Some(Cursor { value: saved.value.trim().to_owned(), ..saved.clone() });
        Ok(Resumption { saved, lineage, is_kept, emptied: Vec::new(), ..from_start(None) })
    }

    /// The table's position that is this pipeline's, or that it can take over.
    fn position(&self) -> Option<&HeldCursor> {
        let positions = &self.destination.positions;
        let is_same = |one: &&HeldCursor| {
            self.change_since(one) == Some(Change::None)
                && one.cursor.column.eq_ignore_ascii_case(self.column)
                && lineage(&one.cursor).is_some_and(|lineage| lineage.steps == self.steps())
        };
        let own = self.stored.as_ref().and_then(|stored| match lineage(stored) {
            Some(lineage) => positions.iter().find(|one| one.owner == lineage.owner),
            // A user's set or reset has replaced the cursor that named its owner.
            None => self.orphans().find(|one| one.pipeline == self.spec.id()),
        });
        let is_kept = self.spec.answer == Some(CursorAnswer::Keep);
        // A position whose rows are gone may have been succeeded by one under another name.
        (own.filter(|own| !own.load_id.is_empty()).or_else(|| self.orphans().find(is_same)).or(own))
            .or_else(|| self.orphans().find(|_| is_kept))
    }

    fn steps(&self) -> u64 {
        let Pipeline { steps, to, .. } = &self.spec.pipeline;
        hash((steps, &to.columns, to.key(), self.spec.pipeline.mode()))
    }

    /// Whether any user has said that something else takes the table's rows.
    fn is_drained(&self) -> bool {
        self.destination.positions.iter().filter_map(|one| lineage(&one.cursor)).any(|lineage| lineage.is_drained)
    }

    fn appends(&self) -> bool {
        self.spec.pipeline.mode() == WriteMode::Append && self.destination.sink.content != Content::Unknown
    }

    fn inserts(&self) -> bool {
        !matches!(self.spec.pipeline.mode(), WriteMode::Update | WriteMode::Delete)
    }

    fn change_since(&self, position: &HeldCursor) -> Option<Change> {
        Some(self.origin.since(&lineage(&position.cursor)?.origin))
    }

    /// The positions that pipelines which no longer exist have left for the same tables.
    fn orphans(&self) -> impl Iterator<Item = &HeldCursor> {
        self.destination.positions.iter().filter(|one| {
            one.slot == self.spec.slot
                && !one.load_id.is_empty()
                && !self.destination.other_pipelines.contains(&one.pipeline)
                && matches!(self.change_since(one), Some(Change::None | Change::Filter))
        })
    }

    /// Why a table may have this origin's rows although no cursor is saved, and whether there is one to go on from.
    fn unknown_rows(&self) -> Option<(String, bool)> {
        let DestinationState { sink: SinkState { writer, .. }, positions, other_pipelines, .. } = self.destination;
        if let Some(orphan) = self.orphans().next() {
            let name = self.spec.name_of(&orphan.pipeline);
            return Some((format!("the table has rows that `{name}` copied from the same origin"), true));
        }
        let writer = writer.as_ref().filter(|id| positions.is_empty() && !other_pipelines.contains(id))?;
        let writer = self.spec.name_of(writer);
        let why = format!("the table has rows from `{writer}`, and no cursor says which");
        self.spec.slot.is_empty().then_some((why, false))
    }

    fn doubt(&self, saved: &Cursor, copied: Option<&Copied>, is_in_table: bool) -> Option<Doubt> {
        let doubt = |why: &str, is_mended_by_rereading| Some(Doubt { why: why.to_owned(), is_mended_by_rereading });
        if !saved.column.eq_ignore_ascii_case(self.column) {
            return doubt(&format!("the saved cursor is for `{}` and not for `{}`", saved.column, self.column), true);
        }
        let copied = copied?;
        let Some(before) = copied.lineage() else {
            let is_ahead = Class::Time.key(&saved.value).is_some_and(|key| key.is_after(self.now + FAR_AHEAD_MILLIS));
            return match (copied.has_moved, is_ahead) {
                (true, _) => doubt("the saved cursor is for another origin or destination", false),
                (_, true) => doubt("the saved cursor is in the future, so rows have been passed over", true),
                _ => None,
            };
        };
        match self.origin.since(&before.origin) {
            Change::Source => doubt("the origin's source is not the one for which the cursor was saved", false),
            Change::Tables => doubt("the origin is not the table or path for which the cursor was saved", false),
            Change::Filter => {
                doubt("the conditions on the origin's rows have changed since the cursor was saved", true)
            }
            Change::None if is_in_table => None,
            Change::None if before.destination != self.destination.sink.id => {
                doubt("the saved cursor is for another destination", true)
            }
            Change::None if self.destination.holds_positions() && before.has_written => {
                doubt("the table has been replaced since the cursor was saved", true)
            }
            Change::None => None,
        }
    }

    fn question(&self, why: &str, can_keep: bool) -> Error {
        let again: &[_] = match self.destination.sink.content {
            Content::Rows if self.appends() => &[CursorAnswer::Replace, CursorAnswer::Force],
            Content::Rows => &[CursorAnswer::Reset, CursorAnswer::Replace],
            Content::Missing | Content::Empty | Content::Unknown => &[CursorAnswer::Reset],
        };
        Error::new(CursorAnswer::question(why, can_keep.then_some(CursorAnswer::Keep).iter().chain(again)))
    }
}
