//! What a saved cursor holds beside its value.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::floor::Horizon;
use super::identity::OriginId;
use super::key::Class;
use crate::host::Cursor;
use crate::rows::{Kind, Value};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Memo {
    Copied(Box<Copied>),
    /// The cursor is `after` if the load of this ID was committed, and otherwise `before`.
    Landing {
        load_id: String,
        before: Option<Cursor>,
        after: Cursor,
    },
    /// A user has set the value. The time tells this order from an equal one before it.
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
    /// How far the floor is behind the value, in a memo without `progress`.
    pub reach_millis: u64,
    /// Those that the prints cover. A column that is added later must not make the rows look new.
    pub columns: Vec<u64>,
    pub is_sketch: bool,
    pub words: String,
    /// Nothing in a memo of format version 1, which does not cover rows whose value is NULL either.
    #[serde(default)]
    pub progress: Option<Progress>,
    /// Set on a memo of format version 1 whose pipeline has since been given another origin or destination.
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
    /// Names its position among a table's.
    pub owner: String,
    pub origin: OriginId,
    /// A hash of what is made of the rows. Another pipeline may take the position over only if that is the same.
    pub steps: u64,
    pub destination: u64,
    /// Changes when the table is dropped and made again, as far as the database shows that.
    pub table_id: Option<String>,
    pub has_written: bool,
    /// The user has said that something else takes the rows out of the table.
    pub is_drained: bool,
    /// The orders that have been carried out, so that none is carried out twice.
    pub orders: Vec<String>,
    /// When rows were last read that an earlier cursor had passed.
    pub began_at: i64,
}

impl Memo {
    pub fn of(cursor: &Cursor) -> Option<Self> {
        serde_json::from_str(cursor.memo.as_deref()?).ok()
    }

    pub fn json(&self) -> Option<String> {
        serde_json::to_string(self).ok()
    }
}

impl Copied {
    pub fn of(cursor: &Cursor) -> Option<Self> {
        match Memo::of(cursor)? {
            Memo::Copied(copied) => Some(*copied),
            Memo::Landing { before, .. } => Self::of(&before?),
            Memo::Set { .. } | Memo::Reset { .. } => None,
        }
    }

    pub fn lineage(&self) -> Option<&Lineage> {
        self.progress.as_ref().map(|progress| &progress.lineage)
    }
}

impl Cursor {
    /// A user's order to read from a value on. The error says what kind of value `saved` shows that the column needs.
    pub fn set(column: &str, value: &str, saved: Option<&Self>, now_millis: i64) -> Result<Self, String> {
        let saved = saved.filter(|saved| saved.column.eq_ignore_ascii_case(column) && !saved.value.is_empty());
        let class = saved.and_then(|saved| match Memo::of(saved) {
            Some(Memo::Set { class, .. }) => class,
            _ => Copied::of(saved).map(|copied| copied.class),
        });
        let value = value.trim();
        if let Some(class) = class.filter(|class| class.key(value).is_none()) {
            return Err(format!("must be {}, as the values of `{column}` are", class.noun()));
        }
        Ok(Self {
            column: column.to_owned(),
            value: value.to_owned(),
            memo: Memo::Set { class, at: now_millis }.json(),
        })
    }

    /// A user's order to read all rows. It is saved, and the cursor not just deleted, since a table has its own copy.
    pub fn reset(now_millis: i64) -> Self {
        Self { column: String::new(), value: String::new(), memo: Memo::Reset { at: now_millis }.json() }
    }

    /// Whether a user has set or reset it, and no run has saved it since.
    pub fn is_order(&self) -> bool {
        matches!(Memo::of(self), None | Some(Memo::Set { .. } | Memo::Reset { .. }))
    }

    /// When a run last read rows that an earlier one may have read too.
    pub fn began_at(&self) -> Option<i64> {
        Some(Copied::of(self)?.lineage()?.began_at)
    }

    /// The same cursor, for a pipeline that names another origin or destination than when it was saved. Only a memo
    /// of format version 1 needs to be told.
    pub fn moved(self) -> Self {
        let memo = match Memo::of(&self) {
            Some(Memo::Copied(copied)) if copied.progress.is_none() => {
                Memo::Copied(Box::new(Copied { has_moved: true, ..*copied }))
            }
            Some(Memo::Landing { load_id, before, after }) => {
                Memo::Landing { load_id, before: before.map(Self::moved), after: after.moved() }
            }
            _ => return self,
        };
        Self { memo: memo.json(), ..self }
    }

    pub(super) fn order_id(&self) -> String {
        format!("{:x}", xxh3_64(format!("{}\0{}", self.value, self.memo.as_deref().unwrap_or_default()).as_bytes()))
    }

    /// What a value looks like that no run has confirmed.
    pub(super) fn apparent_class(&self, is_sql: bool) -> Class {
        Class::of(Value::new(Kind::Untyped, &self.value), is_sql)
    }
}
