//! Excel workbooks.

mod cell;
pub(crate) mod open;
pub(crate) mod read;
pub(crate) mod write;
