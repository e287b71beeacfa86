//! Rows on their way from an origin: values, batches of them, and the spool that holds the batches.

mod batch;
mod fault;
mod fingerprint;
mod growth;
mod output;
mod oversized;
mod spool;
mod tally;
mod value;

pub(crate) use batch::{Batch, Place, Row};
pub(crate) use fault::Fault;
pub(crate) use fingerprint::Fingerprints;
pub(crate) use growth::{Growth, Lead};
pub(crate) use output::{Chunk, Field, Output, Shape, Typing};
pub(crate) use oversized::Oversized;
pub(crate) use spool::{Position, Spool, Spooler};
pub(crate) use tally::Tally;
pub(crate) use value::{Cell, Kind, Value};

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
