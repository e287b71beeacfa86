//! Turns bytes into rows and back, whether they are a file's, a command's or an HTTP reply's.
//!
//! Each format is a module. `parser.rs` and `writer.rs` choose one, and `growing.rs` one that can be tailed.

mod csv;
mod events;
mod format_writer;
mod growing;
mod json;
mod lines;
mod parquet;
mod parser;
mod plain;
pub mod pointer;
mod timeless;
mod workbook;
mod writer;

pub use csv::write::csv_row;
pub use events::read_events;
pub use format_writer::OldFile;
pub use growing::{Cutter, HEAD_BYTES, MAX_LINE_BYTES, Spot, Stretch};
pub use json::write::{json_object, json_row};
pub use parser::Parser;
pub use timeless::Timeless;
pub use writer::FileWriter;
