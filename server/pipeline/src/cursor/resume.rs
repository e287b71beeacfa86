//! Decides where a run goes on from, by the saved cursor and by what the destination has. It does no I/O.
//!
//! Where rows could be lost by one reading and doubled by the other, the run fails and names the choices.

use heddle_model::{CursorAnswer, Pipeline, WriteMode};
use xxhash_rust::xxh3::xxh3_128;

use super::identity::{Change, OriginId, hash};
use super::key::Class;
use super::memo::{Copied, Lineage, Memo};
use crate::Job;
use crate::destination::{Content, DestinationState};
use crate::error::{Error, Result};
use crate::host::Cursor;
use crate::table::TablePosition;

/// A time this far ahead is no matter of time zones.
pub(super) const FAR_AHEAD_MILLIS: i64 = 24 * 3_600_000;

pub(super) struct Resumption {
    /// Nothing: all rows are read.
    pub saved: Option<Cursor>,
    pub lineage: Lineage,
    /// The load's ID of the table's position that this run's takes the place of.
    pub follows: Option<String>,
    /// Those of all its positions, if their rows are gone.
    pub emptied: Vec<String>,
    /// The destination's rows are to go.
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
    pub job: &'a Job,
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
        let Self { job, destination, .. } = *self;
        let follows = self.position();

        // The table knows best, unless the store has what no run of this version has written: an order, as a rule.
        let order = self.stored.as_ref().filter(|stored| lineage(stored).is_none());
        let held = follows.map(|one| &one.cursor);
        let done = held.or(self.stored.as_ref()).and_then(lineage).map(|lineage| lineage.orders).unwrap_or_default();
        let pending = order.filter(|order| !done.contains(&order.order_id()));
        let is_reset = pending.is_some_and(|order| matches!(Memo::of(order), Some(Memo::Reset { .. })));
        let answer = job.answer.filter(|_| !done.contains(&job.load_id)).or(is_reset.then_some(CursorAnswer::Reset));
        let saved = if is_reset { held } else { pending.or(held).or(self.stored.as_ref()) };
        let saved = saved.filter(|saved| !saved.is_order() || !saved.value.trim().is_empty());

        let orders = order.map(Cursor::order_id).into_iter().chain(job.answer.map(|_| job.load_id.clone()));
        let own = self.stored.as_ref().and_then(lineage).map(|lineage| lineage.owner);
        let owner = follows.map(|one| one.owner.clone()).or(own);
        let fresh = Lineage {
            owner: owner
                .unwrap_or_else(|| format!("{:032x}", xxh3_128(format!("{}{}", job.load_id, job.slot).as_bytes()))),
            steps: self.steps(),
            origin: self.origin.clone(),
            destination: destination.id,
            table_id: destination.table_id.clone(),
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
        let would_double = self.appends() && destination.content == Content::Rows && !is_void;
        let all_again = |note: Option<String>| Resumption {
            emptied: destination.positions.iter().map(|one| one.load_id.clone()).collect(),
            ..from_start(note)
        };
        // Whoever writes first to an emptied table has to tell the others, who would then find rows in it.
        let from_start = |note| match destination.content == Content::Empty && destination.is_own && !self.is_drained()
        {
            true => all_again(note),
            false => from_start(note),
        };
        let saved = match (answer, saved) {
            (Some(CursorAnswer::Reset), _) if would_double => {
                return Err(
                    self.question("reading all rows again would add those that are there twice", saved.is_some())
                );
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
        let is_emptied = destination.is_table && destination.content == Content::Empty && has_written && self.inserts();
        let is_remade = before.is_some_and(|before| before.table_id.is_some() && before.table_id != fresh.table_id);
        let is_gone = destination.is_table && (destination.content == Content::Missing || is_void) && copied.is_some();
        let is_drained = before.is_some_and(|before| before.is_drained && before.destination == destination.id);
        if !is_kept && (is_gone || is_emptied && !is_drained && (destination.is_own || is_remade)) {
            let note = has_written.then(|| "the table is new or has been emptied".to_owned());
            return Ok(if is_void { from_start(note) } else { all_again(note) });
        }
        let doubt = self.doubt(saved, copied.as_ref(), follows.is_some());
        if let Some(Doubt { why, is_mended_by_rereading }) = doubt.as_ref().filter(|_| !is_kept) {
            let is_keyed = destination.is_table && !self.appends();
            let is_blank = matches!(destination.content, Content::Missing | Content::Empty) && !is_drained;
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
            began_at: before.map_or(if copied.is_some() { 0 } else { self.now }, |before| before.began_at),
            ..fresh.clone()
        };
        let saved = Some(Cursor { value: saved.value.trim().to_owned(), ..saved.clone() });
        Ok(Resumption { saved, lineage, is_kept, emptied: Vec::new(), ..from_start(None) })
    }

    /// The table's position that is this pipeline's, or that it can take over.
    fn position(&self) -> Option<&TablePosition> {
        let positions = &self.destination.positions;
        let is_same = |one: &&TablePosition| {
            self.change_since(one) == Some(Change::None)
                && one.cursor.column.eq_ignore_ascii_case(self.column)
                && lineage(&one.cursor).is_some_and(|lineage| lineage.steps == self.steps())
        };
        let own = self.stored.as_ref().and_then(|stored| match lineage(stored) {
            Some(lineage) => positions.iter().find(|one| one.owner == lineage.owner),
            // A user's order has taken the place of the cursor that knew.
            None => self.orphans().find(|one| one.pipeline == self.job.name),
        });
        let is_kept = self.job.answer == Some(CursorAnswer::Keep);
        // A void one may since have been made good under another name.
        (own.filter(|own| !own.load_id.is_empty()).or_else(|| self.orphans().find(is_same)).or(own))
            .or_else(|| self.orphans().find(|_| is_kept))
    }

    fn steps(&self) -> u64 {
        let Pipeline { steps, to, .. } = &self.job.pipeline;
        hash((steps, &to.columns, &to.key, self.job.pipeline.mode()))
    }

    /// Whether any user has said that something else takes the table's rows.
    fn is_drained(&self) -> bool {
        self.destination.positions.iter().filter_map(|one| lineage(&one.cursor)).any(|lineage| lineage.is_drained)
    }

    fn appends(&self) -> bool {
        self.job.pipeline.mode() == WriteMode::Append && self.destination.content != Content::Unknown
    }

    fn inserts(&self) -> bool {
        !matches!(self.job.pipeline.mode(), WriteMode::Update | WriteMode::Delete)
    }

    fn change_since(&self, position: &TablePosition) -> Option<Change> {
        Some(self.origin.since(&lineage(&position.cursor)?.origin))
    }

    /// The positions that pipelines which no longer exist have left for the same tables.
    fn orphans(&self) -> impl Iterator<Item = &TablePosition> {
        self.destination.positions.iter().filter(|one| {
            one.slot == self.job.slot
                && !one.load_id.is_empty()
                && !self.destination.other_pipelines.contains(&one.pipeline)
                && matches!(self.change_since(one), Some(Change::None | Change::Filter))
        })
    }

    /// Why a table may have this origin's rows although no cursor is saved, and whether there is one to go on from.
    fn unknown_rows(&self) -> Option<(String, bool)> {
        let DestinationState { positions, writer, other_pipelines, .. } = self.destination;
        if let Some(orphan) = self.orphans().next() {
            return Some((format!("the table has rows that `{}` copied from the same origin", orphan.pipeline), true));
        }
        let writer = writer.as_ref().filter(|name| positions.is_empty() && !other_pipelines.contains(name))?;
        self.job
            .slot
            .is_empty()
            .then(|| (format!("the table has rows from `{writer}`, and no cursor says which"), false))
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
            Change::Filter => doubt("the origin chooses other rows than when the cursor was saved", true),
            Change::None if is_in_table => None,
            Change::None if before.destination != self.destination.id => {
                doubt("the saved cursor is for another destination", true)
            }
            Change::None if self.destination.holds_positions && before.has_written => {
                doubt("the table has been replaced since the cursor was saved", true)
            }
            Change::None => None,
        }
    }

    fn question(&self, why: &str, can_keep: bool) -> Error {
        let again: &[_] = match self.destination.content {
            Content::Rows if self.appends() => &[CursorAnswer::Replace, CursorAnswer::Force],
            Content::Rows => &[CursorAnswer::Reset, CursorAnswer::Replace],
            Content::Missing | Content::Empty | Content::Unknown => &[CursorAnswer::Reset],
        };
        Error::new(CursorAnswer::question(why, can_keep.then_some(CursorAnswer::Keep).iter().chain(again)))
    }
}
