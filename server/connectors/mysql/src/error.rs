//! Maps the errors of MySQL and MariaDB to their classes.

use heddle_rows::{Error, Refusal, Result};
use heddle_sqlx::client_error;
use sqlx::mysql::MySqlDatabaseError;

pub(crate) fn classify(error: sqlx::Error) -> Error {
    let Some(reported) = error.as_database_error().and_then(|error| error.try_downcast_ref::<MySqlDatabaseError>())
    else {
        return client_error(error);
    };
    let refusal = match reported.number() {
        // `read_only`, a read-only transaction, and `innodb_read_only` in its three spellings.
        1290 | 1792 | 1036 | 1836 | 1874 => Refusal::ReadOnly,
        1044 | 1142 | 1143 | 1146 => Refusal::Inaccessible,
        // Exhausted resources, a Galera node that is out of its cluster, shutdowns, lost connections and deadlocks.
        1021 | 1040 | 1041 | 1047 | 1053 | 1158..=1161 | 1203 | 1205 | 1213 | 1226 | 1927 => Refusal::Unavailable,
        _ => Refusal::Permanent,
    };
    Error::refused(refusal, reported.number(), reported.message())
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
