//! Which part of a run that has ended may run again.

use std::collections::BTreeSet;

use anyhow::Result;
use heddle_engine::{NewRun, Target};
use heddle_model::{
    Cause, Config, ElementStatus, ElementType, Method, Pipeline, Repeats, RerunRequest, Run, RunId, SourceKind,
    WriteMode,
};

use crate::store::{CursorKey, Store};

/// What the scope starts with of a delivery of failed rows.
pub const FAILED_ROWS: &str = "failed rows";

/// The run to request, or why there is none.
pub async fn plan(run: Run, request: RerunRequest, store: &Store, config: &Config) -> Result<Result<NewRun, String>> {
    let (RerunRequest { failed_elements, failed_rows, threads, .. }, id) = (request, run.id);
    // To repeat a run of failed rows is to take the same rows again, not the whole origin.
    let of_the_same_rows = run.repeats.filter(|repeats| repeats.failed_rows && !failed_rows);
    let repeats = of_the_same_rows.unwrap_or(run.repeated(failed_rows));
    let only = match &run.job {
        _ if !run.status.has_ended() => Err(format!("Run {id} has not ended")),
        _ if repeats.failed_rows => with_rows_to_run(repeats.run, store, config).await?.map(Some),
        Some(job) => Err(format!("Run {id} is an instance of the job `{}`; start that again", job.name)),
        None if !failed_elements => Ok(None),
        None if run.elements.succeeded == run.elements.total => Err(format!("Every element of run {id} succeeded")),
        None => {
            let elements = store.all_elements(id).await?.into_iter();
            Ok(Some(elements.filter(|one| one.status != ElementStatus::Succeeded).map(|one| one.name).collect()))
        }
    };
    let (only, target) = match only {
        Ok(only) => (only, Target::of(&run)),
        Err(why) => return Ok(Err(why)),
    };
    let all: BTreeSet<&String> = target.pipelines(config).map(|(name, _)| name).collect();
    let mut partial = false;
    if let Some(only) = &only {
        if run.trigger.is_some()
            && config.triggers.contains_key(run.name())
            && !only.iter().any(|name| all.contains(name))
        {
            return Ok(Err(format!("Nothing that failed in run {id} is an element of `{}` any more", run.name())));
        }
        let mut missing = all;
        for earlier in store.chain(repeats.first_run).await? {
            let elements = store.all_elements(earlier).await?.into_iter();
            elements.filter(|one| one.status == ElementStatus::Succeeded).for_each(|one| _ = missing.remove(&one.name));
        }
        partial = missing.is_empty() || !missing.iter().all(|name| only.contains(*name));
    }
    Ok(Ok(NewRun {
        target,
        cause: Cause::Rerun,
        scheduled_time: Some(run.scheduled_time),
        params: run.params,
        threads,
        cursor_answer: None,
        repeats: Some(Repeats { partial, ..repeats }),
        job: run.job,
        only,
    }))
}

pub fn sends_to_api(pipeline: &Pipeline, config: &Config) -> bool {
    config.source_kind(pipeline.to.source()) == Some(SourceKind::Http)
}

/// Whether an element stopped short of rows that no run has sent to its API since. To run its failed rows again is then
/// to go on with that delivery, which tries them again on its way.
pub async fn has_rows_left(run: RunId, name: &str, store: &Store, config: &Config) -> Result<bool> {
    let is_delivery = |pipeline: &Pipeline| sends_to_api(pipeline, config) && !pipeline.is_endless();
    if !config.pipelines.get(name).is_some_and(is_delivery)
        || store.element(run, name).await?.is_none_or(|one| one.reached_end)
    {
        return Ok(false);
    }
    Ok(match store.delivery(run, name).await? {
        Some(delivery) => !delivery.scope.starts_with(FAILED_ROWS) && store.is_unfinished(name, &delivery).await?,
        // A store of format version 1 has no deliveries.
        None => {
            let later = store.later_elements(run, name).await?;
            store.run(run).await?.is_some_and(|run| run.failed_rows_of().is_none())
                && !later.iter().any(|(_, one)| one.reached_end)
        }
    })
}

/// The elements whose failed rows are all that their destination lacks, or else why there is none.
async fn with_rows_to_run(run: RunId, store: &Store, config: &Config) -> Result<Result<BTreeSet<String>, String>> {
    let (mut chosen, mut obstacle) = (BTreeSet::new(), format!("Run {run} has no failed rows"));
    let (names, elements) = (store.elements_with_failed_rows(run).await?, store.all_elements(run).await?);
    for element in elements.into_iter().filter(|element| names.contains(&element.name)) {
        let Some(pipeline) = config.pipelines.get(&element.name) else { continue };
        let row_by_row = pipeline.is_endless() || sends_to_api(pipeline, config);
        let name = element.name;
        obstacle = if let Some(other) = store.rerun_by(run, &name).await? {
            format!("The failed rows of `{name}` were run again in run {other}, which has those that failed once more")
        } else if !row_by_row && !element.reached_end {
            format!("`{name}` stopped short and wrote no rows at all, so run all of it again")
        } else if !row_by_row
            && pipeline.mode() == WriteMode::Replace
            && let Some(later) = store.later_run(run, &name, |later| later.reached_end).await?
        {
            format!("Run {later} has replaced the rows of `{name}` since")
        } else {
            chosen.insert(name);
            continue;
        };
    }
    Ok(if chosen.is_empty() { Err(obstacle) } else { Ok(chosen) })
}

/// Why a rerun could double or overwrite rows. Nobody has noted which rows each run wrote, so the user decides.
pub async fn hazard(new: &NewRun, store: &Store, config: &Config) -> Result<Option<String>> {
    let Some(repeats) = new.repeats else { return Ok(None) };
    let chosen =
        new.target.pipelines(config).filter(|(name, _)| new.only.as_ref().is_none_or(|only| only.contains(*name)));
    for (name, pipeline) in chosen {
        if pipeline.element == ElementType::Report && !repeats.failed_rows {
            let mut earlier = store.later_elements(repeats.first_run - 1, name).await?.into_iter();
            if let Some((run, _)) =
                earlier.find(|(run, one)| Some(run.scheduled_time) == new.scheduled_time && one.reached_end)
            {
                return Ok(Some(format!(
                    "run {} has taken the snapshot of `{name}` for that time, which today's figures would overwrite",
                    run.id
                )));
            }
        } else if repeats.failed_rows
            && let Some(why) = overtaken(repeats.run, name, pipeline, store, config).await?
        {
            return Ok(Some(why));
        }
    }
    Ok(None)
}

async fn overtaken(
    run: RunId,
    name: &str,
    pipeline: &Pipeline,
    store: &Store,
    config: &Config,
) -> Result<Option<String>> {
    if has_rows_left(run, name, store, config).await? {
        return Ok(None);
    }
    let (Some(own_run), Some(own)) = (store.run(run).await?, store.element(run, name).await?) else { return Ok(None) };
    let by_key = pipeline.mode().needs_key() && pipeline.mode() != WriteMode::InsertMissing;
    let overwrites = by_key || pipeline.to.method.is_some_and(|method| method != Method::Post);
    // A cursor that has passed these rows does not come back to them, unless it is set back.
    let began_at = store.cursor(&CursorKey::of(name, pipeline)).await?.and_then(|saved| saved.cursor.began_at());
    let are_passed = pipeline.is_endless()
        || pipeline.from.cursor.is_some()
            && own.reached_end
            && began_at.is_none_or(|at| own_run.ended_at.is_some_and(|end| at <= end.0));
    if !overwrites && (are_passed || pipeline.mode() == WriteMode::InsertMissing) {
        return Ok(None);
    }
    let mut later = store.later_elements(run, name).await?.into_iter();
    let later = later.find(|(later, one)| {
        one.rows_written > 0 && later.failed_rows_of().is_none_or(|of| of != run || !own.reached_end)
    });
    let harm =
        if overwrites { "which these may overwrite" } else { "perhaps these too, which would then be there twice" };
    Ok(later.map(|(later, _)| format!("run {} has written rows of `{name}` since, {harm}", later.id)))
}
