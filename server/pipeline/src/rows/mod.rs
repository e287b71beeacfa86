//! Rows on their way from an origin: values, batches of them, and the spool that holds the batches.

mod batch;
mod output;
mod spool;
mod value;

pub(crate) use batch::{Batch, Row};
pub(crate) use output::{Chunk, Field, Output, Shape, Typing};
pub(crate) use spool::{Position, Spool};
pub(crate) use value::{Kind, Value};

use crate::error::{Cause, Error};

pub(crate) const MAX_ROW_BYTES: usize = 16 << 20;
/// The most that PostgreSQL allows in a table.
pub(crate) const MAX_COLUMNS: usize = 1_600;

pub(crate) fn row_too_large() -> Error {
    Error::of(Cause::Row, format!("the row is larger than the limit of {} MiB", MAX_ROW_BYTES >> 20))
}

/// Finds a column by its exact name, or else in another letter case.
pub(crate) fn position<'a>(mut names: impl Iterator<Item = &'a str> + Clone, wanted: &str) -> Option<usize> {
    names.clone().position(|name| name == wanted).or_else(|| {
        let wanted = wanted.to_lowercase();
        names.position(|name| name.to_lowercase() == wanted)
    })
}
