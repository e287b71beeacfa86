//! Parquet. The library has the file's pages and encodings; lists and structs are put together and taken apart here.

mod column;
pub(crate) mod read;
mod shape;
mod spelling;
pub(crate) mod write;
