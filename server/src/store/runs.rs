//! Runs with their elements and logs, and what is remembered of each trigger's firings.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use futures_util::{Stream, StreamExt, TryStreamExt};
use heddle_engine::Firings;
use heddle_model::{Element, ElementStatus, LogLine, Page, Params, Run, RunId, RunStatus, Time};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::to_string;
use sqlx::any::AnyArguments;
use sqlx::{AnyConnection, Arguments, AssertSqlSafe};

use super::retention::IS_UNNEEDED;
use super::sql::words;
use super::{Batch, Cell, Store, containing, insert, parse_all};

/// Later lines of a run are dropped.
const MAX_LOG_LINES: i64 = 100_000;

/// How many log lines each run that is under way has.
pub type LogPlaces = BTreeMap<RunId, i64>;

#[derive(Default, Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
pub struct RunFilter {
    pub trigger: Option<String>,
    /// Runs of this pipeline on its own.
    pub pipeline: Option<String>,
    /// Runs that are instances of this job.
    pub job: Option<String>,
    pub status: Option<RunStatus>,
    /// Words, each of which is part of the trigger's, pipeline's or job's name, or the run's number, as in `load #7`.
    pub search: Option<String>,
}

pub(super) async fn write(connection: &mut AnyConnection, batch: &Batch<'_>) -> Result<()> {
    let (mut runs, mut log_lines, mut firings) = (Vec::new(), Vec::new(), Vec::new());
    let changed = || batch.changes.runs.iter().filter(|change| change.must_store);
    for change in changed() {
        let run = &change.run;
        runs.push([
            run.id.into(),
            run.owner().0.noun().into(),
            run.owner().1.into(),
            run.status.name().into(),
            i64::from(batch.standalone).into(),
            Cell::Number(run.ended_at.map(|time| time.0)),
            Cell::Number(run.repeats.map(|repeats| repeats.run)),
            to_string(run)?.into(),
        ]);
        for (place, line) in (batch.log_places.get(&run.id).copied().unwrap_or(0)..MAX_LOG_LINES).zip(&change.log) {
            log_lines.push([run.id.into(), place.into(), Cell::Text(line.element.clone()), to_string(line)?.into()]);
        }
    }
    insert(connection, "runs", ["id", "kind", "name", "status", "standalone", "ended_at", "repeats", "body"], 1, runs)
        .await?;
    let all = Vec::from_iter(changed().flat_map(|change| change.elements.iter().map(|one| (&change.run, one))));
    // A new run may have 100,000, whose text need not be in memory all at once.
    for chunk in all.chunks(1_000) {
        let mut elements = Vec::new();
        for (run, (place, element)) in chunk {
            let success = element.attempts.last().filter(|_| element.status == ElementStatus::Succeeded);
            let success = success.filter(|_| run.failed_rows_of().is_none() && !run.verifies());
            elements.push([
                run.id.into(),
                (*place as i64).into(),
                element.name.as_str().into(),
                element.source.as_str().into(),
                Cell::Number(success.map(|attempt| attempt.started_at.0)),
                Cell::Number(success.and_then(|attempt| attempt.working_time()).map(|length| length.0 as i64)),
                to_string(element)?.into(),
            ]);
        }
        insert(
            connection,
            "elements",
            ["run_id", "place", "name", "source", "started_at", "milliseconds", "body"],
            2,
            elements,
        )
        .await?;
    }
    insert(connection, "log_lines", ["run_id", "place", "element", "body"], 2, log_lines).await?;

    for change in changed() {
        let Some(earlier) = change.run.failed_rows_of() else { continue };
        for (_, element) in change.elements.iter().filter(|(_, element)| element.reached_end) {
            let settle = sqlx::query(
                "update failed_rows set rerun_by = $1 where run_id = $2 and element = $3 and rerun_by is null",
            );
            settle.bind(change.run.id).bind(earlier).bind(&element.name).execute(&mut *connection).await?;
        }
    }

    let ended = changed().map(|change| &change.run).filter(|run| run.status.has_ended());
    for (kind, name) in ended.map(Run::owner).collect::<BTreeSet<_>>() {
        let prune = sqlx::query(AssertSqlSafe(format!(
            "delete from runs where kind = $1 and name = $2 and ended_at is not null and id <= (
                 select id from runs where kind = $1 and name = $2 order by id desc limit 1 offset $3)
             and {IS_UNNEEDED} and (judged = 1 or standalone = 1 or status = 'succeeded')
             and (not exists (select 1 from failed_rows where run_id = runs.id and rerun_by is null) or id <= (
                 select id from runs where kind = $1 and name = $2 order by id desc limit 1 offset $4))",
        )));
        let keep = i64::from(batch.config.settings.keep_runs());
        prune.bind(kind.noun()).bind(name).bind(keep).bind(2 * keep).execute(&mut *connection).await?;
    }

    for (trigger, state) in &batch.changes.firings {
        match state {
            Some(state) => firings.push([trigger.as_str().into(), to_string(state)?.into()]),
            None => {
                sqlx::query("delete from firings where trigger_name = $1")
                    .bind(trigger)
                    .execute(&mut *connection)
                    .await?;
            }
        }
    }
    insert(connection, "firings", ["trigger_name", "body"], 1, firings).await
}

/// The condition for one word of a search, and its value. A job's run is shown by its pipeline, which is its element.
fn run_has(word: &str) -> (String, String) {
    let id: RunId = word.trim_start_matches('#').parse().unwrap_or_default();
    let element = "select 1 from elements where run_id = runs.id and lower(elements.name) like ? escape '!'";
    (format!("(id = {id} or lower(name) like ? escape '!' or kind = 'job' and exists ({element}))"), containing(word))
}

impl Store {
    pub async fn last_run_id(&self) -> Result<RunId> {
        Ok(sqlx::query_scalar("select coalesce(max(id), 0) from runs").fetch_one(&self.readers).await?)
    }

    pub async fn firings(&self) -> Result<BTreeMap<String, Firings>> {
        let rows: Vec<(String, String)> =
            sqlx::query_as("select trigger_name, body from firings").fetch_all(&self.readers).await?;
        rows.into_iter().map(|(trigger, body)| Ok((trigger, serde_json::from_str(&body)?))).collect()
    }

    /// The runs that were under way when their process ended, oldest first, each with whether it is standalone.
    pub async fn unfinished_runs(&self) -> Result<Vec<(Run, bool)>> {
        let select =
            sqlx::query_as("select body, standalone from runs where status in ('queued', 'running') order by id");
        let rows: Vec<(String, i64)> = select.fetch_all(&self.readers).await?;
        rows.into_iter().map(|(body, standalone)| Ok((serde_json::from_str(&body)?, standalone != 0))).collect()
    }

    pub async fn run(&self, id: RunId) -> Result<Option<Run>> {
        let bodies =
            sqlx::query_scalar("select body from runs where id = $1").bind(id).fetch_all(&self.readers).await?;
        Ok(parse_all(bodies)?.pop())
    }

    /// Newest first.
    pub async fn runs(&self, filter: &RunFilter, offset: u64, limit: u64) -> Result<Page<Run>> {
        let mut conditions = vec![
            ("kind = 'trigger' and name = ?", filter.trigger.clone()),
            ("kind = 'pipeline' and name = ?", filter.pipeline.clone()),
            ("kind = 'job' and name = ?", filter.job.clone()),
            ("status = ?", filter.status.map(|status| status.name().to_owned())),
        ];
        let search = filter.search.as_ref().map(|search| search.replace('#', " #"));
        let searches = Vec::from_iter(words(search.as_deref()).filter(|word| *word != "#").map(run_has));
        conditions.extend(searches.iter().map(|(condition, word)| (condition.as_str(), Some(word.clone()))));
        self.page("runs where 1 = 1", &conditions, "id desc", offset, limit).await
    }

    pub async fn elements(&self, run: RunId, offset: u64, limit: u64) -> Result<Page<Element>> {
        self.page(&format!("elements where run_id = {run}"), &[], "place", offset, limit).await
    }

    /// An element of this name in each run after one that was to write, with that run, the latest first.
    pub async fn later_elements(&self, after: RunId, element: &str) -> Result<Vec<(Run, Element)>> {
        let select = sqlx::query_as(
            "select runs.body, elements.body from elements join runs on runs.id = run_id
             where run_id > $1 and elements.name = $2 order by run_id desc",
        );
        let rows: Vec<(String, String)> = select.bind(after).bind(element).fetch_all(&self.readers).await?;
        let all = rows.iter().map(|(run, element)| Ok((serde_json::from_str(run)?, serde_json::from_str(element)?)));
        all.filter(|one: &Result<(Run, _)>| !one.as_ref().is_ok_and(|(run, _)| run.verifies())).collect()
    }

    /// The scheduled times for which an element of this name has added rows to a place, with these params, as far as
    /// history goes.
    pub async fn delivered_times(&self, element: &str, place: Option<String>, params: &Params) -> Result<Vec<Time>> {
        // A task whose earlier attempt had committed counts no rows.
        let has_added = |own: &Element| {
            own.reached_end
                && (own.rows_written > 0 || own.adds_to.is_none() && own.attempts.len() > 1)
                && (own.adds_to.is_none() || own.adds_to == place)
        };
        let all = self.later_elements(0, element).await?.into_iter();
        let added = all.filter(|(run, own)| has_added(own) && run.failed_rows_of().is_none() && run.params == *params);
        Ok(added.map(|(run, _)| run.scheduled_time).collect())
    }

    /// The last of the later runs in which an element of this name read its origin, and counts.
    pub async fn later_run(&self, after: RunId, element: &str, counts: fn(&Element) -> bool) -> Result<Option<RunId>> {
        let mut later = self.later_elements(after, element).await?.into_iter();
        Ok(later.find(|(run, element)| counts(element) && run.failed_rows_of().is_none()).map(|(run, _)| run.id))
    }

    /// A run, and those that repeat it or one another.
    pub async fn chain(&self, first: RunId) -> Result<Vec<RunId>> {
        let select = sqlx::query_scalar("select body from runs where id > $1 and repeats is not null");
        let reruns: Vec<Run> = parse_all(select.bind(first).fetch_all(&self.readers).await?)?;
        let own = reruns.iter().filter(|run| run.repeats.is_some_and(|repeats| repeats.first_run == first));
        Ok(own.map(|run| run.id).chain([first]).collect())
    }

    pub async fn element(&self, run: RunId, name: &str) -> Result<Option<Element>> {
        let select = sqlx::query_scalar("select body from elements where run_id = $1 and name = $2");
        Ok(parse_all(select.bind(run).bind(name).fetch_all(&self.readers).await?)?.pop())
    }

    pub async fn all_elements(&self, run: RunId) -> Result<Vec<Element>> {
        self.each_element(run).try_collect().await
    }

    pub fn each_element(&self, run: RunId) -> impl Stream<Item = Result<Element>> {
        let select = sqlx::query_scalar::<_, String>("select body from elements where run_id = $1 order by place");
        let read = |body: sqlx::Result<String>| {
            let mut element: Element = serde_json::from_str(&body?)?;
            element.attempts.shrink_to_fit();
            Ok(element)
        };
        select.bind(run).fetch(&self.readers).map(read)
    }

    pub async fn log(&self, run: RunId, element: Option<String>, offset: u64, limit: u64) -> Result<Page<LogLine>> {
        self.page(&format!("log_lines where run_id = {run}"), &[("element = ?", element)], "place", offset, limit).await
    }

    /// A page of bodies. Each condition that has a value applies, with that value bound in the place of its `?`.
    pub(super) async fn page<T: DeserializeOwned>(
        &self,
        from: &str,
        conditions: &[(&str, Option<String>)],
        order: &str,
        offset: u64,
        limit: u64,
    ) -> Result<Page<T>> {
        let mut from = from.to_owned();
        let (mut for_count, mut for_rows) = (AnyArguments::default(), AnyArguments::default());
        for (condition, value) in conditions.iter().filter_map(|(condition, value)| Some((condition, value.as_ref()?)))
        {
            // PostgreSQL refuses NUL in text, and no name has one.
            if value.contains('\0') {
                return Ok(Page::new(Vec::new(), offset, 0));
            }
            for_count.add(value).and_then(|()| for_rows.add(value)).map_err(anyhow::Error::from_boxed)?;
            from += &format!(" and {}", condition.replace('?', &format!("${}", for_rows.len())));
        }
        let count = AssertSqlSafe(format!("select count(*) from {from}"));
        let total: i64 = sqlx::query_scalar_with(count, for_count).persistent(false).fetch_one(&self.readers).await?;
        let [limit, skipped] = [limit, offset].map(|number| i64::try_from(number).unwrap_or(i64::MAX));
        let select = AssertSqlSafe(format!("select body from {from} order by {order} limit {limit} offset {skipped}"));
        let bodies = sqlx::query_scalar_with(select, for_rows).persistent(false).fetch_all(&self.readers).await?;
        Ok(Page::new(parse_all(bodies)?, offset, total.unsigned_abs()))
    }
}
