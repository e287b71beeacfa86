//! The one error type: a message in a user's words, and a cause from which the retry class follows.

use std::{fmt, io};

use rusqlite::ErrorCode;
use rustix::io::Errno;
use sqlx::mysql::MySqlDatabaseError;

pub(crate) use crate::values::text::excerpt;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Why work failed. The message holds no secret once it has left the [`Runner`](crate::Runner).
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub(crate) cause: Cause,
    pub(crate) message: String,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Cause {
    Stopped,
    NotFound,
    Invalid,
    /// One row cannot be read or written.
    Row,
    /// All rows have been dealt with, and some were kept as failed.
    RowsFailed,
    /// A destination rejected every row of a load.
    NothingTaken,
    /// A destination has no place for the column of this name.
    Column(String),
    /// An endless origin has given rows that must not count, and is to be read again.
    ReadAgain,
    /// Work that began before the origin had ended must begin again once it has.
    TooEarly,
    Network,
    /// A disk is full or read-only, or no more files can be opened.
    Exhausted,
    Http(u16),
    /// With its SQLSTATE.
    Postgres(String),
    /// With its error number.
    Mysql(u16),
    Sqlite(ErrorCode),
    Other,
}

impl Error {
    pub(crate) fn of(cause: Cause, message: impl Into<String>) -> Self {
        Self { cause, message: message.into() }
    }

    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self::of(Cause::Other, message)
    }

    pub(crate) fn of_column(name: &str, message: impl Into<String>) -> Self {
        Self::of(Cause::Column(name.to_owned()), message)
    }

    pub(crate) fn stopped() -> Self {
        Self::of(Cause::Stopped, "stopped before it had finished")
    }

    pub(crate) fn too_early() -> Self {
        Self::of(Cause::TooEarly, "the origin has not ended yet")
    }

    /// Says where it happened.
    pub(crate) fn within(self, place: impl fmt::Display) -> Self {
        if self.is_stopped() { self } else { Self { message: format!("{place}: {}", self.message), ..self } }
    }

    /// The `stop` token fired.
    pub fn is_stopped(&self) -> bool {
        self.cause == Cause::Stopped
    }

    /// The origin was read to its end, and only the kept rows are missing. Another attempt would change nothing.
    pub fn is_final(&self) -> bool {
        self.cause == Cause::RowsFailed
    }

    /// The warehouse has no such table.
    pub fn is_not_found(&self) -> bool {
        self.cause == Cause::NotFound
    }

    /// The request does not suit the table, such as a sort by a column that it lacks.
    pub fn is_invalid(&self) -> bool {
        self.cause == Cause::Invalid
    }

    /// The database takes no writes for now, as during a failover.
    fn is_read_only(&self) -> bool {
        match &self.cause {
            Cause::Postgres(state) => state == "25006",
            // `read_only`, a read-only transaction, `innodb_read_only` in its three spellings, and a Galera node
            // that is out of its cluster.
            Cause::Mysql(number) => matches!(number, 1290 | 1792 | 1036 | 1836 | 1874 | 1047),
            _ => false,
        }
    }

    /// For the error of a query that may only read. If it has tried to write, waiting does not help.
    pub(crate) fn of_reading(self) -> Self {
        if self.is_read_only() && self.cause != Cause::Mysql(1047) { Self::new(self.message) } else { self }
    }

    /// Whether the source is at fault, and would treat any row so. A 500 may be what one row does to it.
    pub fn is_outage(&self) -> bool {
        self.is_transient() && self.cause != Cause::Http(500)
    }

    /// Whether the same work may succeed later with nothing changed.
    pub fn is_transient(&self) -> bool {
        match &self.cause {
            _ if self.is_read_only() => true,
            Cause::Network | Cause::Exhausted => true,
            Cause::Http(status) => matches!(status, 408 | 425 | 429 | 500 | 502..=504),
            // Lost connections, deadlocks, exhausted resources, lock timeouts and shutdowns.
            Cause::Postgres(state) => ["08", "40", "53", "55P03", "57P"].iter().any(|class| state.starts_with(class)),
            // The same, in MySQL's numbers.
            Cause::Mysql(number) => {
                matches!(number, 1021 | 1040 | 1041 | 1053 | 1158..=1161 | 1203 | 1205 | 1213 | 1927)
            }
            Cause::Sqlite(code) => {
                matches!(code, ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked | ErrorCode::DiskFull)
            }
            Cause::Stopped
            | Cause::NotFound
            | Cause::Invalid
            | Cause::Row
            | Cause::RowsFailed
            | Cause::NothingTaken
            | Cause::Column(_)
            | Cause::ReadAgain
            | Cause::TooEarly
            | Cause::Other => false,
        }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        // A reader that wraps a connection passes that connection's error through.
        error.downcast::<Self>().unwrap_or_else(|error| {
            let lacks_room = matches!(
                Errno::from_io_error(&error),
                Some(Errno::NOSPC | Errno::DQUOT | Errno::ROFS | Errno::MFILE | Errno::NFILE)
            );
            Self::of(if lacks_room { Cause::Exhausted } else { Cause::Other }, error.to_string())
        })
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        match (&error, error.sqlite_error_code()) {
            (rusqlite::Error::SqlInputError { msg, .. }, _) => Self::new(msg),
            (rusqlite::Error::MultipleStatement, _) => Self::new("the query must be a single statement"),
            (_, Some(ErrorCode::OperationInterrupted)) => Self::stopped(),
            (_, Some(code)) => Self::of(Cause::Sqlite(code), error.to_string()),
            (_, None) => Self::new(error.to_string()),
        }
    }
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        if let Some(reported) =
            error.as_database_error().and_then(|error| error.try_downcast_ref::<MySqlDatabaseError>())
        {
            return Self::of(Cause::Mysql(reported.number()), reported.message());
        }
        let reported = error.as_database_error().and_then(|error| error.try_downcast_ref());
        match (reported, &error) {
            (Some::<&sqlx::postgres::PgDatabaseError>(reported), _) => {
                let notes = [reported.detail(), reported.hint()].into_iter().flatten();
                let message = notes.fold(reported.message().to_owned(), |all, note| format!("{all} ({note})"));
                Self::of(Cause::Postgres(reported.code().to_owned()), message)
            }
            (None, sqlx::Error::Io(error)) => Self::of(Cause::Network, format!("the connection failed: {error}")),
            (None, _) => Self::new(error.to_string()),
        }
    }
}

impl From<reqwest::Error> for Error {
    fn from(error: reqwest::Error) -> Self {
        // The outer layers only repeat the URL, which may hold a secret.
        let error = error.without_url();
        let mut innermost: &dyn std::error::Error = &error;
        while let Some(inner) = innermost.source() {
            innermost = inner;
        }
        match &error {
            error if error.is_builder() => Self::new(format!("cannot make the request: {innermost}")),
            // It would be refused again.
            _ if innermost.to_string().starts_with("invalid peer certificate") => {
                Self::new(format!("cannot connect: {innermost}; for a private authority, set `ca_file`"))
            }
            error if error.is_connect() => Self::of(Cause::Network, format!("cannot connect: {innermost}")),
            _ => Self::of(Cause::Network, format!("the connection failed: {innermost}")),
        }
    }
}

/// The first few of some names, for a message.
pub(crate) fn listed<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    const MAX_NAMES: usize = 20;
    let mut names = names.into_iter();
    let mut shown: Vec<String> = names.by_ref().take(MAX_NAMES).map(excerpt).collect();
    shown.extend(names.next().map(|_| "…".to_owned()));
    if shown.is_empty() { "none".to_owned() } else { shown.join(", ") }
}
