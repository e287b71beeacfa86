//! The ready-made readings of a PostgreSQL's health. A login sees what other users' sessions do only if it has the role
//! `pg_monitor`, so each gives NULL where it would otherwise be too low.

use heddle_model::Signal;
use heddle_rows::{Error, Result};
use sqlx::{Executor, PgConnection, Row};

use crate::error::Classify;

const ACTIVE_QUERIES: &str = "\
    SELECT CASE WHEN bool_or(query = '<insufficient privilege>' AND datid IS NOT NULL AND usesysid IS NOT NULL) THEN NULL \
           ELSE count(*) FILTER (WHERE state = 'active' AND backend_type = 'client backend' AND pid <> pg_backend_pid()) END::float8 \
    FROM pg_stat_activity";

/// A standby that has replayed all that it got has no lag, however old its last transaction is. One that has replayed
/// none yet is behind by as long as it has run.
const REPLICA_LAG: &str = "\
    SELECT CASE WHEN NOT pg_is_in_recovery() THEN \
                (SELECT CASE WHEN bool_or(state IS NULL) THEN NULL \
                        ELSE coalesce(extract(epoch FROM max(replay_lag)), 0) END FROM pg_stat_replication) \
           WHEN pg_last_wal_receive_lsn() <= pg_last_wal_replay_lsn() THEN 0 \
           ELSE extract(epoch FROM now() - coalesce(pg_last_xact_replay_timestamp(), pg_postmaster_start_time())) END::float8";

pub(crate) async fn signal(connection: &mut PgConnection, signal: Signal) -> Result<f64> {
    let sql = match signal {
        Signal::ActiveQueries => ACTIVE_QUERIES,
        Signal::ReplicaLag => REPLICA_LAG,
    };
    let value: Option<f64> = connection.fetch_one(sql).await.and_then(|row| row.try_get(0)).classify()?;
    value.ok_or_else(|| Error::new("this login cannot see other users' sessions; grant it `pg_monitor`"))
}
