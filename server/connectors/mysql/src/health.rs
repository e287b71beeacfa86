//! The ready-made readings of the health of MySQL and MariaDB.

use heddle_connector::reading;
use heddle_model::Signal;
use heddle_rows::{Error, Result};
use sqlx::{Column, Executor, MySqlConnection, Row};

use crate::error::Classify;

pub(crate) async fn signal(connection: &mut MySqlConnection, signal: Signal) -> Result<f64> {
    match signal {
        // Any login may read this, unlike other users' rows in the list of processes. The check itself is one of them.
        Signal::ActiveQueries => {
            let running = shown(connection, "SHOW GLOBAL STATUS LIKE 'Threads_running'", "Value").await?;
            Ok(running.ok_or_else(|| Error::new("the server does not tell `Threads_running`"))? - 1.0)
        }
        // MySQL's column ends in `Source`, and MariaDB's in `Master`.
        Signal::ReplicaLag => (shown(connection, "SHOW REPLICA STATUS", "Seconds_Behind_").await?)
            .ok_or_else(|| Error::new("the server is no replica, or its replication has stopped")),
    }
}

/// The highest number in the column whose name begins so, unless there is none or one is NULL.
async fn shown(connection: &mut MySqlConnection, sql: &'static str, column: &str) -> Result<Option<f64>> {
    let mut highest = None;
    for row in connection.fetch_all(sql).await.classify()? {
        let Some(place) = row.columns().iter().position(|own| own.name().starts_with(column)) else { return Ok(None) };
        let Some(text) = row.try_get_unchecked::<Option<&str>, _>(place).classify()? else { return Ok(None) };
        highest = Some(reading(text)?.max(highest.unwrap_or(f64::MIN)));
    }
    Ok(highest)
}
