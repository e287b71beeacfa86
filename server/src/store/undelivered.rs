//! The failed rows that are still owed to their destinations.

use anyhow::Result;
use heddle_engine::ElementId;
use heddle_model::{Kind, Run, RunId};

use super::Store;

/// The failed rows of one element of one run.
#[derive(Clone)]
pub struct Undelivered {
    pub id: ElementId,
    pub element: String,
    pub run: Run,
    /// Without those that have been run again.
    pub rows: u64,
}

impl Undelivered {
    /// The job or the pipeline whose trouble they are.
    pub fn owner(&self) -> (Kind, &str) {
        self.run.job.as_ref().map_or((Kind::Pipelines, &self.element), |job| (Kind::Jobs, &job.name))
    }
}

impl Store {
    pub async fn note_undelivered(&self, add: &[ElementId], remove: &[ElementId]) -> Result<()> {
        if add.is_empty() && remove.is_empty() {
            return Ok(());
        }
        let insert = "insert into undelivered select id, $2 from runs where id = $1 on conflict do nothing";
        let delete = "delete from undelivered where run_id = $1 and place = $2";
        let mut transaction = self.writer.begin().await?;
        for (sql, id) in add.iter().map(|id| (insert, id)).chain(remove.iter().map(|id| (delete, id))) {
            sqlx::query(sql).bind(id.run).bind(id.index as i64).execute(&mut *transaction).await?;
        }
        Ok(transaction.commit().await?)
    }

    /// Oldest first.
    pub async fn undelivered(&self) -> Result<Vec<Undelivered>> {
        let select = sqlx::query_as(
            "select u.run_id, u.place, e.name, r.body,
                 (select count(*) from failed_rows f where f.run_id = u.run_id and f.element = e.name and rerun_by is null)
             from undelivered u cross join elements e cross join runs r
             where e.run_id = u.run_id and e.place = u.place and r.id = u.run_id order by u.run_id",
        );
        let rows: Vec<(RunId, i64, String, String, i64)> = select.fetch_all(&self.readers).await?;
        let entry = |(run, place, element, body, rows): (RunId, i64, String, String, i64)| {
            let id = ElementId { run, index: place.try_into()? };
            Ok(Undelivered { id, element, run: serde_json::from_str(&body)?, rows: rows.unsigned_abs() })
        };
        rows.into_iter().map(entry).collect()
    }

    /// Each run and element that has failed rows which have not been run again, with their number. Oldest first.
    pub async fn not_run_again(&self) -> Result<Vec<(RunId, String, i64)>> {
        let select =
            "select run_id, element, count(*) from failed_rows where rerun_by is null group by 1, 2 order by 1, 2";
        Ok(sqlx::query_as(select).fetch_all(&self.readers).await?)
    }

    /// Deletes these failed rows, and returns how many there were.
    pub async fn discard(&self, chosen: impl IntoIterator<Item = &Undelivered>) -> Result<u64> {
        let (chosen, mut rows) = (Vec::from_iter(chosen), 0);
        let mut transaction = self.writer.begin().await?;
        for one in chosen {
            let delete = sqlx::query("delete from failed_rows where run_id = $1 and element = $2 and rerun_by is null");
            rows += delete.bind(one.id.run).bind(&one.element).execute(&mut *transaction).await?.rows_affected();
        }
        transaction.commit().await?;
        Ok(rows)
    }
}
