//! What runs have shown, and what `auto` has decided.

use std::collections::BTreeMap;

use anyhow::Result;
use futures_util::TryStreamExt;
use heddle_engine::{Observed, learn, median};
use heddle_model::{Element, ElementStatus, History, Kind, Run, Span, Speed, Threads, Time, Tuned, Tuning};
use sqlx::AnyConnection;

use super::{Store, insert, parse_all};

/// A history rests on at most so many runs, and on fewer where those would have more elements than this in all.
const RUNS_IN_HISTORY: i64 = 20;
const ELEMENTS_IN_HISTORY: i64 = 50_000;
const RUNS_IN_SPEEDS: i64 = 100;

pub(super) async fn write(connection: &mut AnyConnection, tunings: &[(Tuned, Option<Tuning>)]) -> Result<()> {
    let mut rows = Vec::new();
    for (Tuned { kind, name, within }, tuning) in tunings {
        if let Some(tuning) = tuning {
            let body = serde_json::to_string(tuning)?;
            rows.push([kind.table().into(), name.as_str().into(), within.as_str().into(), body.into()]);
        } else {
            let delete = sqlx::query("delete from tunings where kind = $1 and name = $2 and within_name = $3");
            delete.bind(kind.table()).bind(name).bind(within).execute(&mut *connection).await?;
        }
    }
    insert(connection, "tunings", ["kind", "name", "within_name", "body"], 3, rows).await
}

/// Nothing unless it did its work, and in one attempt: a later attempt's rows include those of the earlier ones.
fn rows_per_second(element: &Element) -> Option<f64> {
    let [attempt] = element.attempts.as_slice() else { return None };
    let (is_done, rows, seconds) = match &element.tables {
        Some(totals) => (element.status == ElementStatus::Succeeded, totals.rows_written, element.seconds()),
        // A few failed rows do not change the speed, but a refusal is quicker than work.
        None => (
            element.reached_end && element.rows_failed <= element.rows_done / 10,
            element.rows_done,
            attempt.working_time()?.seconds(),
        ),
    };
    (is_done && rows > 0).then(|| rows as f64 / seconds.max(0.001))
}

impl Store {
    /// All, or those of one kind or name.
    pub async fn tunings(&self, kind: Option<Kind>, name: Option<String>) -> Result<Vec<Tuning>> {
        let conditions = [("kind = ?", kind.map(|kind| kind.table().to_owned())), ("name = ?", name)];
        Ok(self.page("tunings where 1 = 1", &conditions, "kind, name, within_name", 0, u64::MAX).await?.items)
    }

    pub async fn history(&self, trigger: &str) -> Result<History> {
        let size = sqlx::query_scalar(
            "select count(*) from elements where run_id = (select max(id) from runs where kind = 'trigger' and name = $1)",
        );
        let size: i64 = size.bind(trigger).fetch_one(&self.readers).await?;
        // Runs in which nothing succeeded do not push out those that tell something.
        let select = sqlx::query_as(
            "select run_id, name, source, started_at, milliseconds from elements
             where milliseconds is not null and run_id in (
                 select id from runs where kind = 'trigger' and name = $1 and ended_at is not null
                 and exists (select 1 from elements where run_id = runs.id and milliseconds is not null)
                 order by id desc limit $2)
             order by run_id, place",
        );
        let runs = (ELEMENTS_IN_HISTORY / size.max(1)).clamp(3, RUNS_IN_HISTORY);
        let observe = |(run, name, source, started_at, milliseconds): (_, _, _, _, i64)| Observed {
            run,
            name,
            source,
            started_at: Time(started_at),
            length: Span(milliseconds.unsigned_abs()),
        };
        let observed: Vec<_> =
            select.bind(trigger).bind(runs).fetch(&self.readers).map_ok(observe).try_collect().await?;
        let mut history = tokio::task::block_in_place(move || learn(&observed));
        let tunings = sqlx::query_scalar("select body from tunings where kind = 'sources' and within_name = $1");
        for tuning in parse_all::<Tuning>(tunings.bind(trigger).fetch_all(&self.readers).await?)? {
            history.tuned.extend(tuning.remembered().map(|threads| (tuning.of.name, threads)));
        }
        Ok(history)
    }

    /// Of the pipeline's latest runs by itself, by Thread Count, with `auto` last.
    pub async fn speeds(&self, pipeline: &str) -> Result<Vec<Speed>> {
        let select = sqlx::query_as(
            "select runs.body, elements.body from runs join elements on run_id = runs.id and place = 0
             where kind = 'pipeline' and runs.name = $1 and runs.ended_at is not null order by id desc limit $2",
        );
        let bodies: Vec<(String, String)> = select.bind(pipeline).bind(RUNS_IN_SPEEDS).fetch_all(&self.readers).await?;
        let mut rates: BTreeMap<(bool, u32), Vec<f64>> = BTreeMap::new();
        for (run, element) in bodies {
            let (run, element): (Run, Element) = (serde_json::from_str(&run)?, serde_json::from_str(&element)?);
            let rate = rows_per_second(&element).filter(|_| run.failed_rows_of().is_none() && !run.verifies());
            let threads = (element.auto, if element.auto { 0 } else { element.row_threads });
            rate.into_iter().for_each(|rate| rates.entry(threads).or_default().push(rate));
        }
        let speed = |((_, threads), rates): ((bool, u32), Vec<f64>)| Speed {
            threads: Threads::new(threads).unwrap_or(Threads::Auto),
            runs: rates.len() as u32,
            rows_per_second: median(rates),
        };
        Ok(rates.into_iter().map(speed).collect())
    }
}
