//! An advisory lock that serialises Heddle's loads of one table, across processes.

use heddle_rows::Result;
use sqlx::{AssertSqlSafe, Executor, PgConnection};

use crate::error::Classify;

const LOCK: &str = "hashtext('heddle'), hashtext($1)";
const TIMED_OUT: &str = "55P03";
/// A load that has sent nothing for so many seconds is taken to be that of a process which is frozen or cut off.
const SILENT_SECONDS: u32 = 5;
/// From this version on, the server shows how far a `COPY` has come.
const SHOWS_COPIES: u32 = 140_000;

/// Holds the lock until the transaction ends. A dead client could keep it for hours, so a silent holder is terminated.
pub(crate) async fn lock_table(connection: &mut PgConnection, table: &str) -> Result<()> {
    let try_once = sqlx::query_scalar(AssertSqlSafe(format!("SELECT pg_try_advisory_xact_lock({LOCK})")));
    if try_once.bind(table).fetch_one(&mut *connection).await.classify()? {
        return Ok(());
    }
    let (mut last_seen, mut silent_seconds) = (None, 0);
    connection.execute("SAVEPOINT wait").await.classify()?;
    loop {
        connection.execute("SET LOCAL lock_timeout = '1s'").await.classify()?;
        let wait = sqlx::query(AssertSqlSafe(format!("SELECT pg_advisory_xact_lock({LOCK})"))).bind(table);
        match wait.execute(&mut *connection).await.classify() {
            Err(error) if error.has_code(TIMED_OUT) => connection.execute("ROLLBACK TO wait").await.classify()?,
            taken => {
                taken?;
                connection.execute("SET LOCAL lock_timeout = DEFAULT; RELEASE wait").await.classify()?;
                return Ok(());
            }
        };
        let holder = waiting_holder(connection, table).await?;
        silent_seconds = if holder.is_some() && holder == last_seen { silent_seconds + 1 } else { 1 };
        if let Some((pid, _)) = holder.as_ref().filter(|_| silent_seconds >= SILENT_SECONDS) {
            sqlx::query("SELECT pg_terminate_backend($1)").bind(pid).execute(&mut *connection).await.classify()?;
        }
        last_seen = holder;
    }
}

/// The session that holds the lock and how far it has come, if it is this user's and waits for its client.
async fn waiting_holder(connection: &mut PgConnection, table: &str) -> Result<Option<(i32, String)>> {
    let progress = progress_sql(connection, "held.pid");
    let sql = format!(
        "SELECT pid, {progress} FROM pg_locks held JOIN pg_stat_activity USING (pid) \
         WHERE locktype = 'advisory' AND granted AND (classid::int4, objid::int4) = ({LOCK}) AND objsubid = 2 \
         AND datname = current_database() AND usename = current_user AND wait_event = 'ClientRead'"
    );
    connection.execute("SELECT pg_stat_clear_snapshot()").await.classify()?;
    sqlx::query_as(AssertSqlSafe(sql)).bind(table).fetch_optional(connection).await.classify()
}

/// Text from a row of `pg_stat_activity` that changes whenever its session hears from its client.
pub(crate) fn progress_sql(connection: &PgConnection, pid: &str) -> String {
    match connection.server_version_num() >= Some(SHOWS_COPIES) {
        true => format!("concat(state_change, (SELECT bytes_processed FROM pg_stat_progress_copy WHERE pid = {pid}))"),
        false => "concat(state_change, CASE WHEN state = 'active' THEN clock_timestamp() END)".to_owned(),
    }
}
