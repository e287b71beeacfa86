//! Adds to a job where earlier attempts and runs have left off.

use anyhow::{Result, bail};
use heddle_model::{CursorAnswer, Level, OnError, Pipeline, RunId};
use heddle_pipeline::{Checkpoint, Host, Job};
use xxhash_rust::xxh3::xxh3_64;

use super::host::{Place, WorkHost};
use crate::now;
use crate::rerun::{FAILED_ROWS, has_rows_left, sends_to_api};
use crate::store::{Delivery, Store};

impl WorkHost {
    pub async fn with_saved_state(&self, mut job: Job) -> Result<Job> {
        let (Some(place), store) = (&self.place, &self.workshop.store) else { return Ok(job) };
        let mut may_have_position = place.may_have_position || job.collector.is_some();
        if job.pipeline.from.cursor.is_some() || job.pipeline.is_endless() {
            let mut saved = store.cursor(&place.key).await?;
            if saved.is_none() && job.pipeline.is_endless() {
                let is_shared = job.config.sources.get(&job.pipeline.from.source).is_some_and(|from| from.is_common());
                store.adopt_offsets(&place.key, &job.config, is_shared).await?;
                saved = store.cursor(&place.key).await?;
            }
            job.cursor = saved.map(|saved| if saved.holds { saved.cursor } else { saved.cursor.moved() });
        }
        // Another run may have ended between the request for this one and its start.
        if let Some(earlier) = place.failed_rows_of
            && let Some(other) = store.rerun_by(earlier, &job.name).await?
        {
            bail!("run {other} has taken these rows already");
        }
        let is_finite = !job.pipeline.is_endless() || job.only_failed_rows;
        let is_delivery = sends_to_api(&job.pipeline, &job.config);
        if is_finite && (is_delivery || job.pipeline.steps.iter().any(|step| step.write.is_some())) {
            may_have_position |= self.join_delivery(place, &mut job, store).await?;
        }
        // Its load may have been committed after all, and is then not to be made again.
        if let Some(earlier) = place.repeats.filter(|_| is_finite && !is_delivery && !job.only_failed_rows) {
            may_have_position |= go_on_from(earlier, place, &job, store).await?;
        }
        if job.only_failed_rows {
            // So that each row that fails again is kept again, and none is left behind in the earlier run.
            job.pipeline.on_error = Some(OnError::Continue);
        }
        if may_have_position {
            job.resume = store.position(place.id.run, &job.name).await?;
        }
        if let Some(before) = place.goes_on_from.filter(|_| job.resume.is_none()) {
            job.resume = store.position(before, &job.name).await?;
            // In case it moves on again before it has saved one of its own.
            let checkpoint = Checkpoint { position: job.resume.clone(), ..Checkpoint::default() };
            store.save(place.id.run, &place.key, checkpoint, now()).await?;
        }
        Ok(job)
    }

    /// Gives the job the keys of the delivery that it begins or goes on with. True if it may have got a position.
    async fn join_delivery(&self, place: &Place, job: &mut Job, store: &Store) -> Result<bool> {
        if let Some(own) = store.delivery(place.id.run, &job.name).await? {
            (job.only_failed_rows, job.key_base) = (own.scope.starts_with(FAILED_ROWS), own.key_base);
            return Ok(true);
        }
        let mut delivery = Delivery { scope: scope(job), key_base: job.key_base.clone() };
        let is_delivery = sends_to_api(&job.pipeline, &job.config);
        if let Some(earlier) = place.repeats {
            let (repeated, goes_on) = (
                store.delivery(earlier, &job.name).await?,
                has_rows_left(earlier, &job.name, store, &job.config).await?,
            );
            job.only_failed_rows &= !goes_on;
            match repeated {
                Some(repeated) if goes_on && place.failed_rows_of.is_some() => delivery = repeated,
                Some(repeated) => delivery.key_base = repeated.key_base,
                None if goes_on => _ = go_on_from(earlier, place, job, store).await?,
                None => {}
            }
            if job.only_failed_rows {
                delivery.scope = format!("{FAILED_ROWS} of run {earlier}");
            }
        }
        // Rows that a user wants sent again must not look like repeats.
        let is_reset = job.answer.is_some_and(|answer| answer != CursorAnswer::Keep)
            || job.pipeline.from.cursor.is_some() && job.cursor.as_ref().is_some_and(|cursor| cursor.is_order());
        let starts_over = is_reset && !job.only_failed_rows && place.repeats.is_none();
        let (key_base, continued) =
            store.begin_delivery(place.id, &job.name, delivery, (!starts_over, is_delivery)).await?;
        job.key_base = key_base;
        if let Some(run) = continued {
            self.log(Level::Info, format!("going on with the delivery at which run {run} stopped short"));
        }
        Ok(continued.is_some() || place.repeats.is_some())
    }
}

/// Gives an element the position of the one that it repeats, if that stopped short.
async fn go_on_from(earlier: RunId, place: &Place, job: &Job, store: &Store) -> Result<bool> {
    if store.position(place.id.run, &job.name).await?.is_none()
        && store.position(earlier, &job.name).await?.is_some()
        && store.element(earlier, &job.name).await?.is_some_and(|element| !element.reached_end)
    {
        store.inherit_position(earlier, place.id.run, &job.name).await?;
    }
    Ok(true)
}

/// What makes a run's requests other ones than those of the run before, and not the same ones mended.
fn scope(job: &Job) -> String {
    let Pipeline { from, steps, to, .. } = &job.pipeline;
    let uses_time = serde_json::json!((from, steps, to)).to_string().contains("scheduled_time");
    let url = job.config.sources.get(to.source()).map(|source| &source.url);
    let params =
        Vec::from_iter(job.params.iter().filter(|(name, value)| job.pipeline.params.get(*name) != Some(value)));
    let parts =
        serde_json::json!((&job.slot, params, url, &to.path, to.method, uses_time.then_some(job.scheduled_time)));
    format!("{:x}", xxh3_64(parts.to_string().as_bytes()))
}
