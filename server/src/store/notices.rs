//! The notices that wait to be delivered.

use anyhow::Result;
use heddle_model::Notice;

use super::Store;

impl Store {
    /// The first notice in a notifier's queue, with its ID.
    pub async fn next_notice(&self, notifier: &str) -> Result<Option<(i64, Notice)>> {
        let select = sqlx::query_as("select id, body from notices where notifier = $1 order by id limit 1");
        let row: Option<(i64, String)> = select.bind(notifier).fetch_optional(&self.readers).await?;
        row.map(|(id, body)| Ok((id, serde_json::from_str(&body)?))).transpose()
    }

    pub async fn queued_notices(&self, notifier: &str) -> Result<u64> {
        let count = sqlx::query_scalar("select count(*) from notices where notifier = $1");
        Ok(i64::unsigned_abs(count.bind(notifier).fetch_one(&self.readers).await?))
    }

    /// Deletes a notifier's notices up to and including the ID `up_to`.
    pub async fn delete_notices(&self, notifier: &str, up_to: i64) -> Result<()> {
        let delete = sqlx::query("delete from notices where notifier = $1 and id <= $2");
        delete.bind(notifier).bind(up_to).execute(&self.writer).await?;
        Ok(())
    }
}
