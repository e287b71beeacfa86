//! CSV and TSV, and what a workbook's sheet has in common with them.

mod class;
mod footer;
pub(crate) mod header;
pub(crate) mod layout;
pub(crate) mod read;
pub(crate) mod record;
pub(crate) mod table;
pub(crate) mod write;
