//! The keys that several connectors share.

mod auth;
mod cursor;
mod events;
mod format;
mod hints;
mod mode;
pub mod sql;

pub use auth::{Auth, AuthKind};
pub use cursor::Cursor;
pub use events::{Authority, Events, Subscription};
pub(super) use events::{is_filter, is_name};
pub use format::{FileFormat, Format, Packing};
pub use hints::{ColumnType, DateOrder, TypeHints};
pub(super) use mode::mode_field;
pub use mode::{Deletes, Existing, OnChange, WriteMode};
