//! What is known of the columns of an origin's rows.

use heddle_model::ColumnType;
use serde::{Deserialize, Serialize};

use crate::Notation;

const INT32: &str = "int4";

/// What is known of a column's type before its values are seen.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Typing {
    Inferred,
    /// Declared by an origin that does not enforce it, as SQLite does not.
    Hinted(ColumnType),
    /// Enforced by the origin.
    Fixed(ColumnType),
    /// Asked for by the user, who thereby accepts that `007` becomes 7.
    Requested(ColumnType),
}

impl Typing {
    pub fn stated(self) -> Option<ColumnType> {
        match self {
            Self::Inferred => None,
            Self::Hinted(kind) | Self::Fixed(kind) | Self::Requested(kind) => Some(kind),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Field {
    pub name: String,
    pub typing: Typing,
    /// The origin's own type as PostgreSQL names it, where that says more than the column type does, such as `uuid`.
    #[serde(rename = "postgres_type")]
    pub native_type: Option<String>,
}

impl Field {
    pub fn new(name: &str, typing: Typing) -> Self {
        Self { name: name.to_owned(), typing, native_type: None }
    }

    /// An integer that the origin keeps within 32 bits.
    pub fn int32(name: &str) -> Self {
        Self { native_type: Some(INT32.to_owned()), ..Self::new(name, Typing::Fixed(ColumnType::Integer)) }
    }

    pub fn is_int32(&self) -> bool {
        self.typing == Typing::Fixed(ColumnType::Integer) && self.native_type.as_deref() == Some(INT32)
    }
}

/// The columns so far. Later rows may add more, but never move or remove one.
#[derive(Clone, Debug, Default)]
pub struct Shape {
    pub fields: Vec<Field>,
    pub notation: Notation,
    /// The rows are JSON objects, which may leave out keys.
    pub from_json: bool,
}
