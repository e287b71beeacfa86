//! Which part of a run that has ended may run again.

use std::collections::BTreeSet;

use anyhow::Result;
use heddle_engine::{NewRun, Target};
use heddle_model::connectors::http;
use heddle_model::schedule::day_of;
use heddle_model::{
    Cause, Config, Destination, Element, ElementStatus, ElementType, Pipeline, Repeats, RerunRequest, Run, RunId,
    SCHEDULED_TIME, Step, WriteMode,
};

use crate::store::{CursorKey, Store};

/// The prefix of the scope of a delivery that resends failed rows.
pub const FAILED_ROWS: &str = "failed rows";

/// The run to request, or why there is none.
pub async fn plan(run: Run, request: RerunRequest, store: &Store, config: &Config) -> Result<Result<NewRun, String>> {
    let (RerunRequest { failed_elements, failed_rows, threads, .. }, id) = (request, run.id);
    // To repeat a run of failed rows is to take the same rows again, not the whole origin.
    let of_the_same_rows = run.repeats.filter(|repeats| repeats.failed_rows && !failed_rows);
    let mut unsuccessful = if failed_elements { store.all_elements(id).await? } else { Vec::new() };
    unsuccessful.retain(|one| one.status != ElementStatus::Succeeded);
    // To read the origin again would bring none of the rows that a cursor has passed.
    let has_passed_its_rows = |one: &mut Element| {
        let has_cursor =
            config.pipelines.get(&one.name).is_some_and(|own| own.from.cursor().is_some() && !own.has_tables());
        has_cursor && one.reached_end && one.rows_failed > 0 && !run.verifies()
    };
    let passed = unsuccessful.extract_if(.., has_passed_its_rows).count();
    let repeats = of_the_same_rows.unwrap_or(run.repeated(failed_rows || passed > 0 && unsuccessful.is_empty()));
    let only = match &run.job {
        _ if !run.status.has_ended() => Err(format!("Run {id} has not ended")),
        _ if repeats.failed_rows && run.verifies() => {
            Err(format!("Run {id} has only compared rows; run the pipeline to mend them"))
        }
        _ if repeats.failed_rows => with_rows_to_run(repeats.run, store, config).await?.map(Some),
        Some(job) => Err(format!("Run {id} is an instance of the job `{}`; start that again", job.name)),
        None if let Some(backfill) = run.backfill => {
            Err(format!("Run {id} is a part of backfill {backfill}; repeat the failed days of that, or start another"))
        }
        None if !failed_elements => Ok(None),
        None if run.elements.succeeded == run.elements.total => Err(format!("Every element of run {id} succeeded")),
        None => Ok(Some(unsuccessful.into_iter().map(|one| one.name).collect())),
    };
    let (mut only, mut target) = match only {
        Ok(only) => (only, Target::of(&run)),
        Err(why) => return Ok(Err(why)),
    };
    // The rows of a pipeline that has left its trigger run by themselves, once those of the others have.
    if let Some(names) = only.as_mut().filter(|_| repeats.failed_rows && run.trigger.is_some())
        && !target.pipelines(config).any(|(name, _)| names.contains(name))
        && let Some(moved) = names.iter().find(|name| config.pipelines.contains_key(*name)).cloned()
    {
        names.retain(|name| *name == moved);
        target = Target::Pipeline(moved);
    }
    let all: BTreeSet<&String> = target.pipelines(config).map(|(name, _)| name).collect();
    let mut partial = false;
    if let Some(only) = &only {
        if matches!(target, Target::Trigger(_))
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
        cause: if run.verifies() { Cause::Verify } else { Cause::Rerun },
        scheduled_time: Some(run.scheduled_time),
        backdated: run.backdated,
        backfill: None,
        params: run.params,
        threads,
        cursor_answer: None,
        repeats: Some(Repeats { partial, ..repeats }),
        job: run.job,
        only,
    }))
}

/// Whether an element stopped before it had sent all rows to its API, and no run has sent them since. Rerunning its
/// failed rows then continues that delivery, which retries them on its way.
pub async fn has_rows_left(run: RunId, name: &str, store: &Store, config: &Config) -> Result<bool> {
    let is_delivery = |pipeline: &Pipeline| config.sends(pipeline) && !pipeline.is_streaming();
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

/// The elements whose failed rows can be rerun on their own, or else why there is none.
async fn with_rows_to_run(run: RunId, store: &Store, config: &Config) -> Result<Result<BTreeSet<String>, String>> {
    let (mut chosen, mut obstacle) = (BTreeSet::new(), format!("Run {run} has no failed rows"));
    let (names, elements) = (store.elements_with_failed_rows(run).await?, store.all_elements(run).await?);
    for element in elements.into_iter().filter(|element| names.contains(&element.name)) {
        let Some(pipeline) = config.pipeline_of(&element.name) else { continue };
        let row_by_row = pipeline.is_streaming() || config.sends(pipeline);
        let name = element.name;
        obstacle = if let Some(other) = store.rerun_by(run, &name).await? {
            format!("The failed rows of `{name}` were run again in run {other}, which has those that failed once more")
        } else if pipeline.task.is_some() {
            format!("The rows of `{name}` are what its assertion found; mend them at the source, and run it again")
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

/// Why a rerun could duplicate or overwrite rows. Which rows each run wrote is not recorded, so the user decides.
pub async fn hazard(new: &NewRun, store: &Store, config: &Config) -> Result<Option<String>> {
    let Some(repeats) = new.repeats.filter(|_| new.cause != Cause::Verify) else { return Ok(None) };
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
        } else if repeats.failed_rows
            && let Some(why) = rebatched(repeats.run, name, pipeline, store).await?
        {
            return Ok(Some(why));
        } else if !repeats.failed_rows && config.adds_rows(pipeline) {
            let day = |time| day_of(time, config.timezone_of(pipeline));
            let is_same = |time| {
                new.scheduled_time
                    .is_some_and(|own| own == time || day(own) == day(time) && !pipeline.mentions(SCHEDULED_TIME))
            };
            let mut later = store.later_elements(repeats.run, name).await?.into_iter();
            let has_filled = |(run, one): &(Run, Element)| {
                run.backdated && run.repeats.is_none() && one.rows_written > 0 && is_same(run.scheduled_time)
            };
            if let Some((run, _)) = later.find(has_filled) {
                return Ok(Some(format!(
                    "run {} has added the rows of `{name}` for that time since, which would then be there twice",
                    run.id
                )));
            }
        }
    }
    Ok(None)
}

/// Rows that run again are in other batches, whose idempotency keys an API has not seen.
async fn rebatched(run: RunId, name: &str, pipeline: &Pipeline, store: &Store) -> Result<Option<String>> {
    let posts_batches =
        |to: &Destination| to.keys::<http::Destination>().batch_size.is_some() && !to.overwrites_by_method();
    let Some(index) = pipeline.steps.iter().position(|step| step.write.as_ref().is_some_and(posts_batches)) else {
        return Ok(None);
    };
    let (step, has_children) =
        (format!("step {} (write)", index + 1), pipeline.steps[..index].iter().any(Step::fans_out));
    let may_have_passed = store.has_failed_row(run, name, (!has_children).then_some(&step)).await?;
    Ok(may_have_passed.then(|| {
        format!("{step} of `{name}` may have delivered some of these rows, and would send them again in other batches")
    }))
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
    // Many APIs take a `POST` for an upsert.
    let overwrites = by_key || pipeline.to.overwrites_by_method() || config.sends(pipeline) && !pipeline.is_streaming();
    // A cursor that has passed these rows does not come back to them, unless it is set back.
    let began_at =
        store.cursor(&CursorKey::of(name, pipeline, config)).await?.and_then(|saved| saved.cursor.began_at());
    let are_passed = pipeline.is_streaming()
        || pipeline.from.cursor().is_some()
            && own.reached_end
            && began_at.is_none_or(|at| own_run.ended_at.is_some_and(|end| at <= end.0));
    if !overwrites && (are_passed || pipeline.mode() == WriteMode::InsertMissing) {
        return Ok(None);
    }
    let mut later = store.later_elements(run, name).await?.into_iter();
    let later = later.find(|(later, one)| {
        one.rows_written > 0 && later.failed_rows_of().is_none_or(|of| of != run || !own.reached_end)
    });
    let may_repeat = !by_key && !pipeline.to.overwrites_by_method() && !are_passed;
    let harm =
        if may_repeat { "perhaps these too, which would then be there twice" } else { "which these may overwrite" };
    Ok(later.map(|(later, _)| format!("run {} has written rows of `{name}` since, {harm}", later.id)))
}
