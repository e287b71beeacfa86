//! Which part of a run that has ended may run again.

use std::collections::BTreeSet;

use anyhow::Result;
use heddle_engine::{NewRun, Target};
use heddle_model::{Cause, Config, ElementStatus, Method, RerunRequest, Run, RunId, SourceKind, WriteMode};

use crate::store::Store;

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
    Ok(only.map(|only| NewRun {
        target: Target::of(&run),
        cause: Cause::Rerun,
        scheduled_time: Some(run.scheduled_time),
        params: run.params,
        threads: threads.or(run.threads),
        repeats: Some(repeats),
        job: run.job,
        only,
    }))
}

/// The elements whose failed rows are all that their destination lacks, or else why there is none.
async fn with_rows_to_run(run: RunId, store: &Store, config: &Config) -> Result<Result<BTreeSet<String>, String>> {
    let (mut chosen, mut obstacle) = (BTreeSet::new(), format!("Run {run} has no failed rows"));
    let (names, elements) = (store.elements_with_failed_rows(run).await?, store.all_elements(run).await?);
    for element in elements.into_iter().filter(|element| names.contains(&element.name)) {
        let Some(pipeline) = config.pipelines.get(&element.name) else { continue };
        let row_by_row = pipeline.is_endless() || config.source_kind(pipeline.to.source()) == Some(SourceKind::Http);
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

/// Why these failed rows could overwrite newer ones. Nobody has noted which rows a later run wrote, so the user decides.
pub async fn overtaken(new: &NewRun, store: &Store, config: &Config) -> Result<Option<String>> {
    let Some(repeats) = new.repeats.filter(|repeats| repeats.failed_rows) else { return Ok(None) };
    for name in new.only.iter().flatten() {
        let overwrites = config.pipelines.get(name).is_some_and(|pipeline| {
            let by_key = pipeline.mode().needs_key() && pipeline.mode() != WriteMode::InsertMissing;
            !pipeline.is_endless() && (by_key || pipeline.to.method.is_some_and(|method| method != Method::Post))
        });
        if overwrites && let Some(later) = store.later_run(repeats.run, name, |later| later.rows_written > 0).await? {
            return Ok(Some(format!("run {later} has written rows of `{name}` since, which these may overwrite")));
        }
    }
    Ok(None)
}
