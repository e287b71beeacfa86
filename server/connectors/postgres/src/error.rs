//! Maps PostgreSQL's errors to their classes.

use heddle_rows::{Error, Refusal, Result};
use heddle_sqlx::client_error;
use sqlx::postgres::PgDatabaseError;

pub(crate) fn classify(error: sqlx::Error) -> Error {
    let Some(reported) = error.as_database_error().and_then(|error| error.try_downcast_ref::<PgDatabaseError>()) else {
        return client_error(error);
    };
    let refusal = match reported.code() {
        "25006" => Refusal::ReadOnly,
        "42501" | "42P01" => Refusal::Inaccessible,
        // Lost connections, deadlocks, exhausted resources, lock timeouts and shutdowns.
        state if ["08", "40", "53", "55P03", "57P"].iter().any(|class| state.starts_with(class)) => {
            Refusal::Unavailable
        }
        _ => Refusal::Permanent,
    };
    let notes = [reported.detail(), reported.hint()].into_iter().flatten();
    Error::refused(
        refusal,
        reported.code(),
        notes.fold(reported.message().to_owned(), |all, note| format!("{all} ({note})")),
    )
}

/// Makes the result of a call to the driver one that `?` can pass on.
pub(crate) trait Classify<T> {
    fn classify(self) -> Result<T>;
}

impl<T> Classify<T> for sqlx::Result<T> {
    #[inline]
    fn classify(self) -> Result<T> {
        self.map_err(classify)
    }
}
