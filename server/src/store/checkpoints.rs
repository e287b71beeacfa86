//! How far the elements of runs have got. Checkpoints that wait together share a statement, and so one flush to disk.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use heddle_model::{RunId, Time};
use heddle_runner::Checkpoint;
use tokio::sync::oneshot;

use super::rows::{put_cursor, put_failed};
use super::sql::signed;
use super::{Cell, CursorKey, Store, insert};
use crate::lock;

/// Those that have only a position, each with the way to say that it is durable.
pub(super) type Waiting = Arc<Mutex<Vec<([Cell; 3], oneshot::Sender<()>)>>>;

const COLUMNS: [&str; 3] = ["run_id", "element", "body"];

impl Store {
    /// Saves a checkpoint of the run's element that `key.pipeline` names, with its failed rows and its cursor.
    pub async fn save(&self, run: RunId, key: &CursorKey, checkpoint: Checkpoint, now: Time) -> Result<()> {
        let (Checkpoint { position, failed, forget_failed_above, cursor }, element) = (checkpoint, &*key.pipeline);
        // Stored as JSON, which can escape the NUL that PostgreSQL refuses in text.
        let row = [run.into(), element.into(), Cell::from(serde_json::to_string(&position)?)];
        if failed.is_empty() && forget_failed_above.is_none() && cursor.is_none() {
            let (done, saved) = oneshot::channel();
            if self.enqueue(row.clone(), done) {
                tokio::spawn(self.clone().save_waiting());
            }
            // After a failure each is tried by itself, and so gets its own error.
            if saved.await.is_ok() {
                return Ok(());
            }
        }
        let mut transaction = self.writer.begin().await?;
        if let Some(number) = forget_failed_above {
            let forget = sqlx::query("delete from failed_rows where run_id = $1 and element = $2 and number > $3");
            forget.bind(run).bind(element).bind(signed(number)).execute(&mut *transaction).await?;
        }
        put_failed(&mut transaction, run, element, failed).await?;
        insert(&mut transaction, "checkpoints", COLUMNS, 2, [row]).await?;
        if let Some(cursor) = &cursor {
            put_cursor(&mut transaction, key.clone(), cursor, now).await?;
        }
        Ok(transaction.commit().await?)
    }

    /// Returns whether it is the first of its group.
    fn enqueue(&self, row: [Cell; 3], done: oneshot::Sender<()>) -> bool {
        let mut waiting = lock(&self.checkpoints);
        waiting.push((row, done));
        waiting.len() == 1
    }

    /// The group is all that have come by the time that the connection is free.
    async fn save_waiting(self) -> Result<()> {
        let connection = self.writer.acquire().await;
        let (rows, waiters): (Vec<_>, Vec<_>) = std::mem::take(&mut *lock(&self.checkpoints)).into_iter().unzip();
        insert(&mut *connection?, "checkpoints", COLUMNS, 2, rows).await?;
        waiters.into_iter().for_each(|done| _ = done.send(()));
        Ok(())
    }

    /// Where an element of a run may go on from.
    pub async fn position(&self, run: RunId, element: &str) -> Result<Option<String>> {
        let select = sqlx::query_scalar("select body from checkpoints where run_id = $1 and element = $2");
        let body: Option<String> = select.bind(run).bind(element).fetch_optional(&self.readers).await?;
        Ok(body.map_or(Ok(None), |body| serde_json::from_str(&body))?)
    }
}
