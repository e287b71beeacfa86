//! Adds to a job where earlier attempts and runs have left off.

use anyhow::{Result, bail};
use heddle_model::{CursorAnswer, Level, OnError, RunId};
use heddle_runner::{Checkpoint, Host, RunSpec};
use xxhash_rust::xxh3::xxh3_64;

use super::host::{ElementInfo, WorkHost};
use crate::now;
use crate::rerun::{FAILED_ROWS, has_rows_left};
use crate::store::{Delivery, Store, Takeover};

impl WorkHost {
    pub async fn with_saved_state(&self, mut spec: RunSpec) -> Result<RunSpec> {
        let (Some(info), store) = (&self.info, &self.shared.store) else { return Ok(spec) };
        if spec.verifies {
            return Ok(spec);
        }
        let mut may_have_position = info.may_have_position || spec.collector.is_some();
        if spec.pipeline.from.cursor().is_some() || spec.pipeline.is_streaming() {
            let mut saved = store.cursor(&info.key).await?;
            if saved.is_none() && spec.pipeline.is_streaming() {
                let is_shared =
                    spec.config.sources.get(&spec.pipeline.from.source).is_some_and(|from| from.is_common());
                store.adopt_offsets(&info.key, &spec.config, is_shared).await?;
                saved = store.cursor(&info.key).await?;
            }
            spec.cursor = saved.map(|saved| if saved.holds { saved.cursor } else { saved.cursor.moved() });
        }
        // Another run may have ended between the request for this one and its start.
        if let Some(earlier) = info.failed_rows_of
            && let Some(other) = store.rerun_by(earlier, &spec.name).await?
        {
            bail!("run {other} has taken these rows already");
        }
        let is_finite = !spec.pipeline.is_streaming() || spec.only_failed_rows;
        let is_delivery = spec.config.sends(&spec.pipeline);
        if is_finite && (is_delivery || spec.pipeline.steps.iter().any(|step| step.write.is_some())) {
            may_have_position |= self.join_delivery(info, &mut spec, store).await?;
        }
        // Its load may have been committed after all, and is then not to be made again.
        if let Some(earlier) = info.repeats.filter(|_| is_finite && !is_delivery && !spec.only_failed_rows) {
            inherit_position(earlier, info, &spec, store).await?;
            may_have_position = true;
        }
        if spec.only_failed_rows {
            // So that each row that fails again is kept again, and none is left behind in the earlier run.
            spec.pipeline.on_error = Some(OnError::Continue);
        }
        if may_have_position {
            spec.resume = store.position(info.id.run, &spec.name).await?;
        }
        if let Some(before) = info.goes_on_from.filter(|_| spec.resume.is_none()) {
            spec.resume = store.position(before, &spec.name).await?;
            // In case it moves on again before it has saved one of its own.
            let checkpoint = Checkpoint { position: spec.resume.clone(), ..Checkpoint::default() };
            store.save(info.id.run, &info.key, checkpoint, now()).await?;
        }
        Ok(spec)
    }

    /// Gives the job the keys of the delivery that it begins or goes on with. True if it may have got a position.
    async fn join_delivery(&self, info: &ElementInfo, spec: &mut RunSpec, store: &Store) -> Result<bool> {
        if let Some(own) = store.delivery(info.id.run, &spec.name).await? {
            (spec.only_failed_rows, spec.key_base) = (own.scope.starts_with(FAILED_ROWS), own.key_base);
            return Ok(true);
        }
        let mut delivery = Delivery { scope: scope(spec), key_base: spec.key_base.clone() };
        let is_delivery = spec.config.sends(&spec.pipeline);
        if let Some(earlier) = info.repeats {
            let (repeated, goes_on) = (
                store.delivery(earlier, &spec.name).await?,
                has_rows_left(earlier, &spec.name, store, &spec.config).await?,
            );
            spec.only_failed_rows &= !goes_on;
            match repeated {
                Some(repeated) if goes_on && info.failed_rows_of.is_some() => delivery = repeated,
                Some(repeated) => delivery.key_base = repeated.key_base,
                None if goes_on => inherit_position(earlier, info, spec, store).await?,
                None => {}
            }
            if spec.only_failed_rows {
                delivery.scope = format!("{FAILED_ROWS} of run {earlier}");
            }
        }
        // Rows that a user wants sent again must not look like repeats.
        let is_reset = spec.answer.is_some_and(|answer| answer != CursorAnswer::Keep)
            || spec.pipeline.from.cursor().is_some() && spec.cursor.as_ref().is_some_and(|cursor| cursor.is_order());
        let takeover = if is_reset && !spec.only_failed_rows && info.repeats.is_none() {
            Takeover::Nothing
        } else if is_delivery {
            Takeover::KeysAndPosition
        } else {
            Takeover::Keys
        };
        let (key_base, continued) = store.begin_delivery(info.id, &spec.name, delivery, takeover).await?;
        spec.key_base = key_base;
        if let Some(run) = continued {
            self.log(Level::Info, format!("going on with the delivery at which run {run} stopped short"));
        }
        Ok(continued.is_some() || info.repeats.is_some())
    }
}

/// Gives an element the position of the one that it repeats, if that stopped short.
async fn inherit_position(earlier: RunId, info: &ElementInfo, spec: &RunSpec, store: &Store) -> Result<()> {
    if store.position(info.id.run, &spec.name).await?.is_none()
        && store.position(earlier, &spec.name).await?.is_some()
        && store.element(earlier, &spec.name).await?.is_some_and(|element| !element.reached_end)
    {
        store.inherit_position(earlier, info.id.run, &spec.name).await?;
    }
    Ok(())
}

/// What makes a run's requests other ones than those of the run before, and not the same ones mended.
fn scope(spec: &RunSpec) -> String {
    let (to, uses_time) = (&spec.pipeline.to, spec.pipeline.names_schedule());
    let url = spec.config.sources.get(to.source()).map(|source| source.url());
    let params =
        Vec::from_iter(spec.params.iter().filter(|(name, value)| spec.pipeline.params.get(*name) != Some(value)));
    let parts =
        serde_json::json!((&spec.slot, params, url, to.path(), to.method(), uses_time.then_some(spec.scheduled_time)));
    format!("{:x}", xxh3_64(parts.to_string().as_bytes()))
}
