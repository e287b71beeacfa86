//! The history by element: all runs of one pipeline, and the cells of a trigger's grid.

use anyhow::Result;
use heddle_model::{Element, Page, Run, RunId};
use sqlx::AssertSqlSafe;

use super::Store;
use super::sql::signed;

/// `cross join` makes SQLite go through the runs, and look each element up by its index.
const OF_PIPELINE: &str = "runs cross join elements e
    where e.run_id = runs.id and e.name = $1 and (runs.kind <> 'pipeline' or runs.name = $1)";

impl Store {
    /// The runs that a pipeline was in, newest first, each with its element there.
    pub async fn pipeline_runs(&self, pipeline: &str, offset: u64, limit: u64) -> Result<Page<(Run, Element)>> {
        let count = sqlx::query_scalar(AssertSqlSafe(format!("select count(*) from {OF_PIPELINE}")));
        let total: i64 = count.bind(pipeline).fetch_one(&self.readers).await?;
        let select = format!("select runs.body, e.body from {OF_PIPELINE} order by runs.id desc limit $2 offset $3");
        let select = sqlx::query_as(AssertSqlSafe(select)).bind(pipeline).bind(signed(limit)).bind(signed(offset));
        let rows: Vec<(String, String)> = select.fetch_all(&self.readers).await?;
        let items = rows.iter().map(|(run, element)| Ok((serde_json::from_str(run)?, serde_json::from_str(element)?)));
        Ok(Page::new(items.collect::<Result<_>>()?, offset, total.unsigned_abs()))
    }

    /// The elements of these names in these runs.
    pub async fn elements_in(&self, runs: &[RunId], names: &[String]) -> Result<Vec<(RunId, Element)>> {
        let runs = runs.iter().fold("0".to_owned(), |list, id| format!("{list}, {id}"));
        let places = (1..=names.len()).fold("''".to_owned(), |list, place| format!("{list}, ${place}"));
        let select = format!("select run_id, body from elements where run_id in ({runs}) and name in ({places})");
        let select = names.iter().fold(sqlx::query_as(AssertSqlSafe(select)), |select, name| select.bind(name));
        let rows: Vec<(RunId, String)> = select.persistent(false).fetch_all(&self.readers).await?;
        rows.into_iter().map(|(run, body)| Ok((run, serde_json::from_str(&body)?))).collect()
    }
}
