//! Failed rows and cursors.

use std::collections::BTreeMap;

use anyhow::Result;
use heddle_model::{Config, FailedRow, Kind, Offset, Page, Pipeline, RunId, Time};
use heddle_runner::{Cursor, FailedRowRecord};
use sqlx::{AnyConnection, AssertSqlSafe};

use super::sql::signed;
use super::{Store, insert};

/// Few, since a row may be megabytes long.
const KEPT_ROWS_PER_READ: i64 = 100;

/// The prefix of the routes of offsets in files. Such offsets outlast their job and pipeline, as the loaded rows do.
const FILES: &str = "files ";

/// Whose cursor is meant.
#[derive(Clone, Default)]
pub struct CursorKey {
    pub pipeline: String,
    /// Blank outside a job.
    pub job: String,
    /// Who keeps the cursor, such as a collector. Blank for the pipeline's own.
    pub owner: String,
    /// The origin and the destination, with their sources' IDs.
    pub route: String,
}

impl CursorKey {
    pub fn of(name: &str, pipeline: &Pipeline, config: &Config) -> Self {
        let Pipeline { from, to, .. } = pipeline;
        let [origin, destination] = [from.source.as_str(), to.source()].map(|source| config.id(Kind::Sources, source));
        let target = to.table().or(to.file()).unwrap_or(config.first_name(Kind::Pipelines, name));
        let route = match from.watched_files() {
            Some(files) => {
                format!("{FILES}{origin}/{files} {destination}/{target}{}", to.path().unwrap_or_default())
            }
            None if pipeline.is_streaming() => String::new(),
            None => format!("{origin}/{} {destination}/{target}", from.table().unwrap_or_default()),
        };
        Self { pipeline: name.to_owned(), route, ..Self::default() }
    }
}

pub struct SavedCursor {
    pub cursor: Cursor,
    pub saved_at: Time,
    /// Whether the pipeline still has the route for which it was saved.
    pub holds: bool,
}

pub(super) async fn put_cursor(
    connection: &mut AnyConnection,
    key: CursorKey,
    cursor: &Cursor,
    now: Time,
) -> Result<()> {
    let CursorKey { pipeline, job, owner, route } = key;
    let body = serde_json::to_string(cursor)?;
    let row = [pipeline.into(), job.into(), owner.into(), route.into(), now.0.into(), body.into()];
    insert(connection, "cursors", ["pipeline", "job", "owner", "route", "saved_at", "body"], 3, vec![row]).await
}

/// A condition: the column has this name, or that of one of its tables' elements.
pub(super) fn with_tables(column: &str, name: &str) -> String {
    format!("({column} = {name} or substr({column}, 1, length({name}) + 1) = {name} || '/')")
}

pub(super) async fn delete_cursors(connection: &mut AnyConnection, kind: Kind, name: &str) -> Result<()> {
    let column = match kind {
        Kind::Pipelines => "pipeline",
        Kind::Jobs => "job",
        _ => return Ok(()),
    };
    // Offsets in files are kept for `adopt_offsets`: under a blank pipeline, with their route in the `job` column.
    let set_aside = format!(
        "insert into cursors (pipeline, job, owner, route, saved_at, body)
         select '', route, owner, route, saved_at, body from cursors as own where {column} = $1 and route like '{FILES}%'
         and not exists (select 1 from cursors where {column} = $1 and route = own.route and owner = own.owner
             and (saved_at, pipeline, job) > (own.saved_at, own.pipeline, own.job))
         on conflict (pipeline, job, owner) do update set saved_at = excluded.saved_at, body = excluded.body"
    );
    for sql in [set_aside, format!("delete from cursors where {}", with_tables(column, "$1"))] {
        sqlx::query(AssertSqlSafe(sql)).bind(name).execute(&mut *connection).await?;
    }
    Ok(())
}

pub(super) async fn put_failed(
    connection: &mut AnyConnection,
    run: RunId,
    element: &str,
    rows: Vec<FailedRowRecord>,
) -> Result<()> {
    // PostgreSQL refuses a statement that names one row twice.
    let by_number: BTreeMap<i64, FailedRowRecord> =
        rows.into_iter().map(|row| (signed(row.shown.number), row)).collect();
    let mut failed = Vec::new();
    for (number, FailedRowRecord { shown, payload }) in by_number {
        let body = serde_json::to_string(&FailedRow { element: element.to_owned(), ..shown })?;
        failed.push([run.into(), element.into(), number.into(), body.into(), payload.into()]);
    }
    insert(connection, "failed_rows", ["run_id", "element", "number", "body", "payload"], 3, failed).await
}

impl Store {
    /// Adds to an element's failed rows, and leaves its position be.
    pub async fn keep_failed(&self, run: RunId, element: &str, rows: Vec<FailedRowRecord>) -> Result<()> {
        put_failed(&mut *self.writer.acquire().await?, run, element, rows).await
    }

    /// The next few of an element's failed rows.
    pub async fn kept_rows(&self, run: RunId, element: &str, after: u64) -> Result<Vec<FailedRowRecord>> {
        let select = sqlx::query_as(
            "select body, payload from failed_rows where run_id = $1 and element = $2 and number > $3 order by number limit $4",
        );
        let select = select.bind(run).bind(element).bind(signed(after)).bind(KEPT_ROWS_PER_READ);
        let rows: Vec<(String, String)> = select.fetch_all(&self.readers).await?;
        rows.into_iter()
            .map(|(body, payload)| Ok(FailedRowRecord { shown: serde_json::from_str(&body)?, payload }))
            .collect()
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

    /// The run that has rerun an element's failed rows, if any.
    pub async fn rerun_by(&self, run: RunId, element: &str) -> Result<Option<RunId>> {
        let select = sqlx::query_scalar("select max(rerun_by) from failed_rows where run_id = $1 and element = $2");
        Ok(select.bind(run).bind(element).fetch_one(&self.readers).await?)
    }

    /// Whether an element has one, apart from those whose error has these words.
    pub async fn has_failed_row(&self, run: RunId, element: &str, unless: Option<&str>) -> Result<bool> {
        let select =
            sqlx::query("select 1 from failed_rows where run_id = $1 and element = $2 and body not like $3 limit 1");
        let pattern = unless.map(|words| format!("%{words}%")).unwrap_or_default();
        Ok(select.bind(run).bind(element).bind(pattern).fetch_optional(&self.readers).await?.is_some())
    }

    /// The elements of a run that have failed rows, in name order.
    pub async fn elements_with_failed_rows(&self, run: RunId) -> Result<Vec<String>> {
        let select = sqlx::query_scalar("select distinct element from failed_rows where run_id = $1 order by element");
        Ok(select.bind(run).fetch_all(&self.readers).await?)
    }

    pub async fn cursor(&self, key: &CursorKey) -> Result<Option<SavedCursor>> {
        let select =
            sqlx::query_as("select body, saved_at, route from cursors where pipeline = $1 and job = $2 and owner = $3");
        let select = select.bind(&key.pipeline).bind(&key.job).bind(&key.owner);
        let row: Option<(String, i64, String)> = select.fetch_optional(&self.readers).await?;
        let Some((body, saved_at, route)) = row else { return Ok(None) };
        Ok(Some(SavedCursor {
            cursor: serde_json::from_str(&body)?,
            saved_at: Time(saved_at),
            // An offset names its own files, so it holds whatever the route.
            holds: route == key.route || key.route.is_empty() || key.route.starts_with(FILES),
        }))
    }

    /// Each pipeline that has a cursor outside a job, with its value.
    pub async fn own_cursors(&self) -> Result<Vec<(String, String)>> {
        let select =
            sqlx::query_as("select pipeline, body from cursors where job = '' and owner = '' order by pipeline");
        let rows: Vec<(String, String)> = select.fetch_all(&self.readers).await?;
        rows.into_iter().map(|(pipeline, body)| Ok((pipeline, serde_json::from_str::<Cursor>(&body)?.value))).collect()
    }

    /// Gives a key the offsets that a deleted job or pipeline has left for the same files and the same destination.
    pub async fn adopt_offsets(&self, key: &CursorKey, config: &Config, is_shared: bool) -> Result<()> {
        if !key.route.starts_with(FILES) {
            return Ok(());
        }
        let select = sqlx::query_as("select pipeline, job, owner from cursors where route = $1 order by saved_at desc");
        let mut left: Vec<(String, String, String)> = select.bind(&key.route).fetch_all(&self.readers).await?;
        left.retain(|(pipeline, job, owner)| {
            let exists = config.pipelines.contains_key(pipeline) && (job.is_empty() || config.jobs.contains_key(job));
            !exists && (is_shared || *owner == key.owner)
        });
        let mut transaction = self.writer.begin().await?;
        for (index, (pipeline, job, owner)) in left.iter().enumerate() {
            let delete = sqlx::query_as(
                "delete from cursors where pipeline = $1 and job = $2 and owner = $3 returning body, saved_at",
            );
            let row: Option<(String, i64)> =
                delete.bind(pipeline).bind(job).bind(owner).fetch_optional(&mut *transaction).await?;
            if let Some((body, saved_at)) = row.filter(|_| index == 0) {
                put_cursor(&mut transaction, key.clone(), &serde_json::from_str(&body)?, Time(saved_at)).await?;
            }
        }
        Ok(transaction.commit().await?)
    }

    pub async fn set_cursor(&self, key: CursorKey, cursor: &Cursor, now: Time) -> Result<()> {
        put_cursor(&mut *self.writer.acquire().await?, key, cursor, now).await
    }

    /// Resets the cursors of all owners. A blank `job` stands for the pipeline's own runs.
    pub async fn reset_cursors(&self, key: CursorKey, pipeline: &Pipeline, now: Time) -> Result<()> {
        let mut transaction = self.writer.begin().await?;
        if pipeline.from.cursor().is_some() || pipeline.has_tables() {
            let order = Cursor::reset(now.0);
            let update = format!("update cursors set body = $3 where {} and job = $2", with_tables("pipeline", "$1"));
            let update = sqlx::query(AssertSqlSafe(update));
            update
                .bind(&key.pipeline)
                .bind(&key.job)
                .bind(serde_json::to_string(&order)?)
                .execute(&mut *transaction)
                .await?;
            put_cursor(&mut transaction, key, &order, now).await?;
        } else {
            let delete =
                sqlx::query("delete from cursors where pipeline = $1 and job = $2 or pipeline = '' and route = $3");
            delete.bind(key.pipeline).bind(key.job).bind(key.route).execute(&mut *transaction).await?;
        }
        Ok(transaction.commit().await?)
    }

    pub async fn offsets(&self, pipeline: &str, job: &str) -> Result<Vec<Offset>> {
        let select =
            sqlx::query_as("select owner, body, saved_at from cursors where pipeline = $1 and job = $2 order by owner");
        let rows: Vec<(String, String, i64)> = select.bind(pipeline).bind(job).fetch_all(&self.readers).await?;
        let offset = |(owner, body, saved_at): (String, String, i64)| {
            Ok(Offset { owner, value: serde_json::from_str::<Cursor>(&body)?.value, saved_at: Time(saved_at) })
        };
        let is_reset = |body: &str| serde_json::from_str(body).is_ok_and(|cursor: Cursor| cursor.column.is_empty());
        rows.into_iter().filter(|(_, body, _)| !is_reset(body)).map(offset).collect()
    }
}
