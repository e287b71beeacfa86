//! What a saved cursor holds beside its value.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::floor::Horizon;
use super::identity::OriginId;
use super::key::Class;
use crate::Cursor;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum BoundaryState {
    Copied(Box<Copied>),
    /// The cursor is `after` if the load of this ID was committed, and otherwise `before`.
    #[serde(rename = "landing")]
    Loading {
        load_id: String,
        before: Option<Cursor>,
        after: Cursor,
        /// The load could leave no receipt, so only the user can tell whether it was committed.
        #[serde(default)]
        has_no_receipt: bool,
        /// The file that it went to, since the next run's may have another name.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        file: Option<String>,
    },
    /// A user has set the value. The time tells this request from an equal, earlier one.
    Set {
        class: Option<Class>,
        at: i64,
    },
    /// A user has asked for all rows to be read again.
    Reset {
        at: i64,
    },
}

/// Which rows have been copied: all below a floor, and of the others those that have a print here.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Copied {
    pub class: Class,
    /// How far the floor is behind the value. Used only without `progress`.
    pub reach_millis: u64,
    /// Hashes of the columns that the prints cover. A column that is added later must not make the rows look new.
    pub columns: Vec<u64>,
    pub is_sketch: bool,
    pub words: String,
    /// Missing in format version 1, which also does not cover rows whose value is NULL.
    #[serde(default)]
    pub progress: Option<Progress>,
    /// For format version 1: the pipeline's origin or destination has changed since.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_moved: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Progress {
    /// The next run reads from this value on. Nothing: all rows.
    pub floor: Option<String>,
    /// No row that has a print is above this value.
    pub top: Option<String>,
    /// For rows without a key: a print of each one's cursor value, which tells an edited row from a new one.
    pub values: String,
    /// For rows whose key is one whole number: the highest that has a print. A sketch need not tell those above it.
    pub top_key: Option<i64>,
    /// Prints of copied rows that the origin has since left out, and may give again. Each list has a value that none
    /// of its rows is above.
    pub absent: Vec<(String, String)>,
    pub horizon: Horizon,
    pub lineage: Lineage,
}

/// Between which origin and destination a cursor holds.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Lineage {
    /// Identifies its position among those that the table holds.
    pub owner: String,
    pub origin: OriginId,
    /// A hash of the steps and the way of writing. Another pipeline may take the position over only if that is the
    /// same.
    pub steps: u64,
    pub destination: u64,
    /// Changes when the table is dropped and made again, as far as the database shows that.
    pub table_id: Option<String>,
    pub has_written: bool,
    /// The user has said that something else takes the rows out of the table.
    pub is_drained: bool,
    /// The users' sets, resets and answers that have been applied, so that none is applied twice.
    pub orders: Vec<String>,
    /// For a table: hashes of the columns that its old rows have been given.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub columns: BTreeSet<u32>,
    /// When rows were last read that an earlier cursor had passed.
    pub began_at: i64,
}

impl BoundaryState {
    pub fn of(cursor: &Cursor) -> Option<Self> {
        serde_json::from_str(cursor.details.as_deref()?).ok()
    }

    pub fn json(&self) -> Option<String> {
        serde_json::to_string(self).ok()
    }
}

impl Copied {
    pub fn of(cursor: &Cursor) -> Option<Self> {
        match BoundaryState::of(cursor)? {
            BoundaryState::Copied(copied) => Some(*copied),
            BoundaryState::Loading { before, .. } => Self::of(&before?),
            BoundaryState::Set { .. } | BoundaryState::Reset { .. } => None,
        }
    }

    pub fn json(self) -> Option<String> {
        BoundaryState::Copied(Box::new(self)).json()
    }

    pub fn lineage(&self) -> Option<&Lineage> {
        self.progress.as_ref().map(|progress| &progress.lineage)
    }
}

impl Cursor {
    /// A user's order to read from a value on. The error says what kind of value `saved` shows that the column needs.
    pub fn set(column: &str, value: &str, saved: Option<&Self>, now_millis: i64) -> Result<Self, String> {
        let saved = saved.filter(|saved| saved.column.eq_ignore_ascii_case(column) && !saved.value.is_empty());
        let class = saved.and_then(|saved| match BoundaryState::of(saved) {
            Some(BoundaryState::Set { class, .. }) => class,
            _ => Copied::of(saved).map(|copied| copied.class),
        });
        let value = value.trim();
        if let Some(class) = class.filter(|class| class.key(value).is_none()) {
            return Err(format!("must be {}, as the values of `{column}` are", class.noun()));
        }
        let details = BoundaryState::Set { class, at: now_millis }.json();
        Ok(Self { column: column.to_owned(), value: value.to_owned(), details })
    }

    /// A user's order to read all rows. It is saved, and the cursor not just deleted, since a table has its own copy.
    pub fn reset(now_millis: i64) -> Self {
        Self { column: String::new(), value: String::new(), details: BoundaryState::Reset { at: now_millis }.json() }
    }

    /// Whether a user has set or reset it, and no run has saved it since.
    pub fn is_order(&self) -> bool {
        matches!(BoundaryState::of(self), None | Some(BoundaryState::Set { .. } | BoundaryState::Reset { .. }))
    }

    /// When a run last read rows that an earlier one may have read too.
    pub fn began_at(&self) -> Option<i64> {
        Some(Copied::of(self)?.lineage()?.began_at)
    }

    /// Notes that the pipeline's origin or destination has changed. Only format version 1 cannot tell that by itself.
    pub fn moved(self) -> Self {
        let details = match BoundaryState::of(&self) {
            Some(BoundaryState::Copied(old)) if old.progress.is_none() => Copied { has_moved: true, ..*old }.json(),
            Some(BoundaryState::Loading { load_id, before, after, has_no_receipt, file }) => {
                let (before, after) = (before.map(Self::moved), after.moved());
                BoundaryState::Loading { load_id, before, after, has_no_receipt, file }.json()
            }
            _ => return self,
        };
        Self { details, ..self }
    }

    pub(super) fn order_id(&self) -> String {
        format!("{:x}", xxh3_64(format!("{}\0{}", self.value, self.details.as_deref().unwrap_or_default()).as_bytes()))
    }
}
