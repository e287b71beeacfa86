//! Heddle's configuration, its validation, and the types that cross the wire.
//!
//! One set of types serves the file, the API and the forms. Nothing here does I/O or reads a clock.

mod backfill;
pub mod check;
mod config;
pub mod connectors;
pub mod environment;
pub mod keys;
#[cfg(feature = "schedules")]
pub mod schedule;
pub mod secrets;
mod time;
mod wire;
mod words;
mod zone;

pub use check::{Checked, Problem, Severity};
pub use config::*;
pub use connectors::SourceKind;
pub use connectors::groups::{Auth, AuthKind};
pub use connectors::groups::{ColumnType, DateOrder, Deletes, FileFormat, Format, OnChange, TypeHints, WriteMode};
pub use connectors::http::{Each, Method, Paginate, PaginateKind, Results};
pub use connectors::system::SYSTEM;
pub use connectors::topology::{CiTemplate, RelationshipTemplate};
pub use time::{Day, Span, Time};
pub use wire::*;
pub use words::{clipped, count, counted};
pub use zone::Zone;
