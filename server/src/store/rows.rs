//! How far pipelines have got: checkpoints, failed rows and cursors.

use anyhow::Result;
use heddle_model::{FailedRow, Page, RunId, Time};
use heddle_pipeline::{Checkpoint, Cursor, KeptRow};
use sqlx::AnyConnection;

use super::{Cell, Store, insert};

/// Few, since a row may be megabytes long.
const KEPT_ROWS_PER_READ: i64 = 100;

fn signed(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

async fn put_cursor(connection: &mut AnyConnection, pipeline: &str, cursor: &Cursor, now: Time) -> Result<()> {
    let row = [pipeline.into(), now.0.into(), serde_json::to_string(cursor)?.into()];
    insert(connection, "cursors", ["pipeline", "saved_at", "body"], 1, vec![row]).await
}

impl Store {
    pub async fn save(&self, run: RunId, element: &str, checkpoint: Checkpoint, now: Time) -> Result<()> {
        let mut transaction = self.writer.begin().await?;
        if let Some(number) = checkpoint.forget_failed_above {
            let forget = sqlx::query("delete from failed_rows where run_id = $1 and element = $2 and number > $3");
            forget.bind(run).bind(element).bind(signed(number)).execute(&mut *transaction).await?;
        }
        let mut failed = Vec::new();
        for KeptRow { shown, payload } in checkpoint.failed {
            let (number, body) =
                (signed(shown.number), serde_json::to_string(&FailedRow { element: element.to_owned(), ..shown })?);
            failed.push([run.into(), element.into(), number.into(), body.into(), payload.into()]);
        }
        insert(&mut transaction, "failed_rows", ["run_id", "element", "number", "body", "payload"], 3, failed).await?;
        // As JSON, which has a way to write NUL.
        let place = [run.into(), element.into(), Cell::from(serde_json::to_string(&checkpoint.position)?)];
        insert(&mut transaction, "checkpoints", ["run_id", "element", "body"], 2, vec![place]).await?;
        if let Some(cursor) = &checkpoint.cursor {
            put_cursor(&mut transaction, element, cursor, now).await?;
        }
        Ok(transaction.commit().await?)
    }

    /// Where an element of a run may go on from.
    pub async fn position(&self, run: RunId, element: &str) -> Result<Option<String>> {
        let select = sqlx::query_scalar("select body from checkpoints where run_id = $1 and element = $2");
        let body: Option<String> = select.bind(run).bind(element).fetch_optional(&self.readers).await?;
        Ok(body.map_or(Ok(None), |body| serde_json::from_str(&body))?)
    }

    /// The next few of an element's failed rows.
    pub async fn kept_rows(&self, run: RunId, element: &str, after: u64) -> Result<Vec<KeptRow>> {
        let select = sqlx::query_as(
            "select body, payload from failed_rows where run_id = $1 and element = $2 and number > $3 order by number limit $4",
        );
        let select = select.bind(run).bind(element).bind(signed(after)).bind(KEPT_ROWS_PER_READ);
        let rows: Vec<(String, String)> = select.fetch_all(&self.readers).await?;
        rows.into_iter().map(|(body, payload)| Ok(KeptRow { shown: serde_json::from_str(&body)?, payload })).collect()
    }

    pub async fn failed_rows(
        &self,
        run: RunId,
        element: Option<String>,
        offset: u64,
        limit: u64,
    ) -> Result<Page<FailedRow>> {
        let conditions = [("element = ?", element)];
        self.page(&format!("failed_rows where run_id = {run}"), &conditions, "element, number", offset, limit).await
    }

    /// The elements of a run that have failed rows, in name order.
    pub async fn elements_with_failed_rows(&self, run: RunId) -> Result<Vec<String>> {
        let select = sqlx::query_scalar("select distinct element from failed_rows where run_id = $1 order by element");
        Ok(select.bind(run).fetch_all(&self.readers).await?)
    }

    /// With when it was saved.
    pub async fn cursor(&self, pipeline: &str) -> Result<Option<(Cursor, Time)>> {
        let select = sqlx::query_as("select body, saved_at from cursors where pipeline = $1");
        let row: Option<(String, i64)> = select.bind(pipeline).fetch_optional(&self.readers).await?;
        row.map(|(body, saved_at)| Ok((serde_json::from_str(&body)?, Time(saved_at)))).transpose()
    }

    pub async fn set_cursor(&self, pipeline: &str, cursor: Option<&Cursor>, now: Time) -> Result<()> {
        let mut connection = self.writer.acquire().await?;
        match cursor {
            Some(cursor) => put_cursor(&mut connection, pipeline, cursor, now).await?,
            None => drop(
                sqlx::query("delete from cursors where pipeline = $1").bind(pipeline).execute(&mut *connection).await?,
            ),
        }
        Ok(())
    }
}
