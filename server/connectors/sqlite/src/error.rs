//! Maps SQLite's errors to their classes.

use heddle_rows::{Error, Refusal, Result};
use rusqlite::ErrorCode;

pub(crate) const TOO_BIG: i32 = rusqlite::ffi::SQLITE_TOOBIG;
pub(crate) const DISK_FULL: i32 = rusqlite::ffi::SQLITE_FULL;

pub(crate) fn classify(error: rusqlite::Error) -> Error {
    let message = match &error {
        rusqlite::Error::SqlInputError { msg, .. } => msg.clone(),
        rusqlite::Error::MultipleStatement => "the query must be a single statement".to_owned(),
        error => error.to_string(),
    };
    let refusal = match error.sqlite_error_code() {
        _ if message.starts_with("no such table") => Refusal::Inaccessible,
        None => return Error::new(message),
        Some(ErrorCode::OperationInterrupted) => return Error::stopped(),
        Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked | ErrorCode::DiskFull) => Refusal::Unavailable,
        Some(_) => Refusal::Permanent,
    };
    Error::refused(refusal, error.sqlite_error().map_or(0, |reported| reported.extended_code), message)
}

/// Makes the result of a call to the driver one that `?` can pass on.
pub(crate) trait Classify<T> {
    fn classify(self) -> Result<T>;
}

impl<T> Classify<T> for rusqlite::Result<T> {
    fn classify(self) -> Result<T> {
        self.map_err(classify)
    }
}
