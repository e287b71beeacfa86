//! The alerts that are open, and the notices that wait to be delivered.

use anyhow::Result;
use heddle_model::{Alert, Notice, Page, Run, RunId};
use sqlx::AssertSqlSafe;

use super::{Store, insert};

/// What one look at the server has changed.
#[derive(Default)]
pub struct AlertChanges {
    /// By key. `None` for one that is over.
    pub alerts: Vec<(String, Option<Alert>)>,
    /// Each with its notifier and its place in that one's queue.
    pub notices: Vec<(String, i64, Notice)>,
    pub judged: Vec<RunId>,
}

impl Store {
    pub async fn alerts(&self, offset: u64, limit: u64) -> Result<Page<Alert>> {
        self.page("alerts where 1 = 1", &[], "alert_key", offset, limit).await
    }

    /// The next of the ended runs that have had no effect on the alerts yet, each with whether `heddle run` made it.
    pub async fn runs_to_judge(&self) -> Result<Vec<(Run, bool)>> {
        let select =
            "select body, standalone from runs where judged = 0 and ended_at is not null order by id limit 200";
        let rows: Vec<(String, i64)> = sqlx::query_as(select).fetch_all(&self.readers).await?;
        rows.into_iter().map(|(body, standalone)| Ok((serde_json::from_str(&body)?, standalone != 0))).collect()
    }

    /// In one transaction, so that a crash neither loses a notice nor makes a second one.
    pub async fn change_alerts(&self, changes: &AlertChanges) -> Result<()> {
        let (mut transaction, mut open, mut notices) = (self.writer.begin().await?, Vec::new(), Vec::new());
        for (key, alert) in &changes.alerts {
            match alert {
                Some(alert) => open.push([key.as_str().into(), serde_json::to_string(alert)?.into()]),
                None => {
                    _ = sqlx::query("delete from alerts where alert_key = $1")
                        .bind(key)
                        .execute(&mut *transaction)
                        .await?
                }
            }
        }
        for (notifier, id, notice) in &changes.notices {
            notices.push([notifier.as_str().into(), (*id).into(), serde_json::to_string(notice)?.into()]);
        }
        insert(&mut transaction, "alerts", ["alert_key", "body"], 1, open).await?;
        insert(&mut transaction, "notices", ["notifier", "id", "body"], 2, notices).await?;
        let judged = changes.judged.iter().fold("0".to_owned(), |list, id| format!("{list},{id}"));
        let mark = sqlx::query(AssertSqlSafe(format!("update runs set judged = 1 where id in ({judged})")));
        mark.persistent(false).execute(&mut *transaction).await?;
        Ok(transaction.commit().await?)
    }

    /// The first in a notifier's queue, with its place.
    pub async fn next_notice(&self, notifier: &str) -> Result<Option<(i64, Notice)>> {
        let select = sqlx::query_as("select id, body from notices where notifier = $1 order by id limit 1");
        let row: Option<(i64, String)> = select.bind(notifier).fetch_optional(&self.readers).await?;
        row.map(|(id, body)| Ok((id, serde_json::from_str(&body)?))).transpose()
    }

    pub async fn queued_notices(&self, notifier: &str) -> Result<u64> {
        let count = sqlx::query_scalar("select count(*) from notices where notifier = $1");
        Ok(i64::unsigned_abs(count.bind(notifier).fetch_one(&self.readers).await?))
    }

    /// That one and all before it.
    pub async fn delete_notices(&self, notifier: &str, up_to: i64) -> Result<()> {
        let delete = sqlx::query("delete from notices where notifier = $1 and id <= $2");
        delete.bind(notifier).bind(up_to).execute(&self.writer).await?;
        Ok(())
    }
}
