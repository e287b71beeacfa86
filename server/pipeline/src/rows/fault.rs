//! Why one row cannot go on.

use super::Row;
use crate::error::{Cause, Error};

#[derive(Clone, Debug)]
pub(crate) struct Fault {
    /// The column at fault, if one is.
    pub column: Option<String>,
    pub error: Error,
}

impl Fault {
    pub fn new(column: Option<&str>, problem: impl Into<String>) -> Self {
        Self { column: column.map(str::to_owned), error: Error::of(Cause::Row, problem) }
    }

    /// Says in which step it happened.
    pub fn within(self, place: &str) -> Self {
        Self { error: self.error.within(place), ..self }
    }

    /// The whole message, which names the row and the column.
    pub fn at(&self, row: Row<'_>) -> Error {
        let column = self.column.as_ref().map(|column| format!(", column `{column}`")).unwrap_or_default();
        self.error.clone().within(row.place() + &column)
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self { column: None, error }
    }
}
