//! Why a run took as long as it did, and what changes of limits would do, from what the store holds.

use std::sync::Arc;

use anyhow::Result;
use futures_util::TryStreamExt;
use heddle_engine::WhatIf;
use heddle_model::{Advice, Change, Checked, Config, History, Problem, Run, TriggerEffect};

use crate::store::Store;

pub async fn of(run: Run, store: &Store, config: Arc<Config>) -> Result<Advice> {
    let history = match &run.trigger {
        Some(trigger) => store.history(trigger).await?,
        None => History::default(),
    };
    let timings = store.each_element(run.id).try_collect().await?;
    // In place, since another thread could not use the memory that this one has freed.
    Ok(tokio::task::block_in_place(|| heddle_engine::why(&config, &run, timings, &history)))
}

/// The configuration with a suggestion's changes for a trigger.
pub fn changed(config: &Config, trigger: &str, changes: &[Change]) -> Result<Config, Vec<Problem>> {
    let mut checked = Checked::from(config.clone());
    for (kind, name, key, value) in changes.iter().map(|change| change.edit(trigger)) {
        let missing =
            || vec![Problem::error("changes", format!("name `{name:.100}`, but there is no such {}", kind.noun()))];
        let mut object = checked.config.object(kind, name).ok_or_else(missing)?;
        object[key] = value;
        checked.put(kind, name, &object);
    }
    let Checked { config, mut problems, .. } = checked.validated();
    problems.retain(Problem::is_error);
    if problems.is_empty() { Ok(config) } else { Err(problems) }
}

/// For the trigger itself, and then for the others that use a source which is changed.
pub async fn effects(
    own: &str,
    changes: &[Change],
    configs: [Arc<Config>; 2],
    store: &Store,
) -> Result<Vec<TriggerEffect>> {
    let config = &configs[1];
    let is_changed =
        |source: &str| changes.iter().any(|change| change.source().map(|own| config.resolve(own)) == Some(source));
    let concerned =
        config.pipelines.values().filter(|pipeline| config.threads_needed(pipeline).into_keys().any(is_changed));
    let others = std::collections::BTreeSet::from_iter(concerned.filter_map(|pipeline| pipeline.trigger.as_deref()));
    let mut effects = Vec::new();
    for trigger in [own].into_iter().chain(others.into_iter().filter(|other| *other != own)) {
        let (history, trigger, configs) = (store.history(trigger).await?, trigger.to_owned(), configs.clone());
        let predict = move || {
            let model = WhatIf::new(&configs[1], &trigger, &history);
            let [seconds_before, seconds_after] = configs
                .map(|config| model.as_ref().map(|model| model.length(&model.limits(&config, crate::now())).seconds()));
            TriggerEffect { trigger, seconds_before, seconds_after }
        };
        effects.push(tokio::task::spawn_blocking(predict).await?);
    }
    Ok(effects)
}
