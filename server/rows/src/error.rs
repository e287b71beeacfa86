//! The one error type: a message in a user's words, and a cause from which the retry class follows.

use std::{fmt, io};

use rustix::io::Errno;

use crate::Row;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why work failed. The message holds no secret once it has left the runner.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub cause: Cause,
    pub message: String,
    pub stage: Option<Stage>,
    /// Set if a data source's own keys are at fault, and not those of the pipeline.
    pub source_fault: Option<SourceFault>,
}

/// Where in a pipeline an error arose.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    Origin,
    /// Counted from 0.
    Step(u16),
    Expect,
    Destination,
    Task,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SourceFault {
    /// Its URL or its path, with the login where that is a part of it.
    Address,
    Login,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Cause {
    Stopped,
    NotFound,
    Invalid,
    /// One row cannot be read or written.
    Row,
    /// All rows have been dealt with, and some were kept as failed.
    RowsFailed,
    /// A destination rejected every row of a load.
    NothingTaken,
    /// A replace has no rows, and was not made, since it might empty a table by mistake.
    NoRows,
    /// An origin has no file, and its pipeline takes that for no work.
    NothingToRead,
    /// A destination has no place for the column of this name.
    Column(String),
    /// A streaming origin has given rows that must not count, and is to be read again.
    ReadAgain,
    /// Work that began before the origin had ended must begin again once it has.
    TooEarly,
    Network,
    /// The connection was lost during a commit, which may therefore have happened.
    InDoubt,
    /// Nothing was written, since this login cannot keep the load's receipt.
    NoReceipts,
    /// A disk is full or read-only, or no more files can be opened.
    Exhausted,
    /// The source itself said no, with its own code for why: a SQLSTATE, an error number or an HTTP status.
    Refused(Refusal, String),
    Other,
}

/// What follows from a source's own error. Each connector has one function that maps its codes to these.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refusal {
    Permanent,
    /// A table is not there, or this login may not use it.
    Inaccessible,
    /// It may pass, but may also be what one row does to the source, like HTTP's 500.
    Flaky,
    /// The source is down or out of resources, or the work has lost a race for a lock.
    Unavailable,
    /// A database takes no writes for now, as during a failover.
    ReadOnly,
    /// The source has too much to do.
    Overloaded,
    /// This client has used up its quota.
    RateLimited,
}

impl Error {
    pub fn refused(refusal: Refusal, code: impl ToString, message: impl Into<String>) -> Self {
        Self::of(Cause::Refused(refusal, code.to_string()), message)
    }

    pub fn of(cause: Cause, message: impl Into<String>) -> Self {
        Self { cause, message: message.into(), stage: None, source_fault: None }
    }

    pub fn new(message: impl Into<String>) -> Self {
        Self::of(Cause::Other, message)
    }

    pub fn of_column(name: &str, message: impl Into<String>) -> Self {
        Self::of(Cause::Column(name.to_owned()), message)
    }

    pub fn stopped() -> Self {
        Self::of(Cause::Stopped, "stopped before it had finished")
    }

    pub fn too_early() -> Self {
        Self::of(Cause::TooEarly, "the origin has not ended yet")
    }

    /// Says where it happened.
    pub fn within(self, place: impl fmt::Display) -> Self {
        if self.is_stopped() { self } else { Self { message: format!("{place}: {}", self.message), ..self } }
    }

    /// The first stage that is named stays, since it is the nearest to the error.
    pub fn at_stage(self, stage: Stage) -> Self {
        Self { stage: self.stage.or(Some(stage)), ..self }
    }

    pub fn of_source(self, fault: SourceFault) -> Self {
        Self { source_fault: Some(fault), ..self }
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

    /// Nothing unless the source itself has reported it.
    pub fn refusal(&self) -> Option<Refusal> {
        if let Cause::Refused(refusal, _) = self.cause { Some(refusal) } else { None }
    }

    pub fn has_code(&self, code: impl ToString) -> bool {
        matches!(&self.cause, Cause::Refused(_, own) if *own == code.to_string())
    }

    /// For the error of a query that may only read. If it has tried to write, waiting does not help.
    pub fn of_reading(self) -> Self {
        if self.refusal() == Some(Refusal::ReadOnly) { Self::new(self.message) } else { self }
    }

    /// Whether the source is at fault, and would treat any row so.
    pub fn is_outage(&self) -> bool {
        self.is_transient() && self.refusal() != Some(Refusal::Flaky)
    }

    /// Whether the same work may succeed later with nothing changed.
    pub fn is_transient(&self) -> bool {
        match &self.cause {
            Cause::Network | Cause::InDoubt | Cause::Exhausted => true,
            Cause::Refused(refusal, _) => !matches!(refusal, Refusal::Permanent | Refusal::Inaccessible),
            Cause::Stopped
            | Cause::NotFound
            | Cause::Invalid
            | Cause::Row
            | Cause::RowsFailed
            | Cause::NothingTaken
            | Cause::NoRows
            | Cause::NothingToRead
            | Cause::Column(_)
            | Cause::ReadAgain
            | Cause::TooEarly
            | Cause::NoReceipts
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

/// Why one row cannot go on.
#[derive(Clone, Debug)]
pub struct Fault {
    /// The column at fault, if one is.
    pub column: Option<String>,
    pub error: Error,
}

impl Fault {
    pub fn new(column: Option<&str>, problem: impl Into<String>) -> Self {
        Self { column: column.map(str::to_owned), error: Error::of(Cause::Row, problem) }
    }

    /// Says in which step it happened.
    pub fn within(self, place: &str) -> Self {
        Self { error: self.error.within(place), ..self }
    }

    pub fn at_stage(self, stage: Stage) -> Self {
        Self { error: self.error.at_stage(stage), ..self }
    }

    /// The whole message, which names the row and the column.
    pub fn at(&self, row: Row<'_>) -> Error {
        let column = self.column.as_ref().map(|column| format!(", column `{column}`")).unwrap_or_default();
        self.error.clone().within(row.place() + &column)
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self { column: None, error }
    }
}
