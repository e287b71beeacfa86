//! Heddle's configuration, its validation, and the types that cross the wire.
//!
//! One set of types serves the file, the API and the forms. Nothing here does I/O or reads a clock.

pub mod check;
mod config;
pub mod environment;
#[cfg(feature = "schedules")]
pub mod schedule;
pub mod secrets;
mod time;
mod wire;
mod words;

pub use check::{Checked, Problem, Severity};
pub use config::*;
pub use time::{Span, Time};
pub use wire::*;
pub use words::{count, counted};
