//! Deletes history that has grown old. `keep_runs` is applied as each run ends.

use anyhow::Result;
use heddle_model::Time;
use sqlx::AssertSqlSafe;

use super::Store;

const MAX_AUDIT_ENTRIES: i64 = 1_000_000;
/// A condition on a run: none that is under way repeats it, and it owes no rows.
pub(super) const IS_UNNEEDED: &str = "id not in (select run_id from undelivered)
    and id not in (select repeats from runs where status in ('queued', 'running') and repeats is not null)";

impl Store {
    pub async fn forget_before(&self, time: Time) -> Result<()> {
        // A few at a time, since each takes its elements and its log along. The last run stays, to number the next.
        let runs = format!(
            "delete from runs where id in (
             select id from runs where ended_at < $1 and id < (select max(id) from runs) and {IS_UNNEEDED} order by id limit 20)"
        );
        while sqlx::query(AssertSqlSafe(&*runs)).bind(time.0).execute(&self.writer).await?.rows_affected() > 0 {}
        let backfills = "delete from backfills where ended_at < $1 and id < (select max(id) from backfills)";
        sqlx::query(backfills).bind(time.0).execute(&self.writer).await?;
        let audit =
            "delete from audit where id < $1 or id <= (select id from audit order by id desc limit 1 offset $2)";
        sqlx::query(audit).bind(time.0.saturating_mul(1_000)).bind(MAX_AUDIT_ENTRIES).execute(&self.writer).await?;
        Ok(())
    }
}
