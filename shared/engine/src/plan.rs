//! Total against Max: how many threads a run may use.

use std::collections::BTreeMap;

use heddle_model::{Config, Positive, SourcePlan, ThreadPlan, Threads};

/// The limits of a run of this trigger.
pub fn plan(config: &Config, trigger: &str) -> ThreadPlan {
    let mut readers = BTreeMap::new();
    for (_, pipeline) in config.elements(trigger) {
        *readers.entry(config.resolve(pipeline.source())).or_default() += 1;
    }
    plan_for(config, Some(trigger), readers)
}

/// `readers` has the number of elements that read each source.
pub(crate) fn plan_for<'a>(
    config: &Config,
    trigger: Option<&str>,
    readers: impl IntoIterator<Item = (&'a str, u32)>,
) -> ThreadPlan {
    let source_plan = |(source, elements): (&str, u32)| SourcePlan {
        source: source.to_owned(),
        elements,
        threads_per_trigger: config.threads_per_trigger(source).map(|threads| threads.fixed().unwrap_or(1)),
        auto: config.threads_per_trigger(source) == Some(Threads::Auto),
        max_threads: config.max_threads(source),
        active: 0,
    };
    let max = trigger.and_then(|name| config.triggers.get(name)?.max_concurrent_threads).map(Positive::get);
    let mut plan = ThreadPlan { max, sources: readers.into_iter().map(source_plan).collect(), ..ThreadPlan::default() };
    retune(&mut plan, &BTreeMap::new());
    plan
}

/// Gives the sources that are `auto` the threads that have been found for them, and adds up again.
pub fn retune(plan: &mut ThreadPlan, tuned: &BTreeMap<String, u32>) {
    for source in plan.sources.iter_mut().filter(|source| source.auto) {
        source.threads_per_trigger = tuned.get(&source.source).copied().or(source.threads_per_trigger);
    }
    plan.total = plan.sources.iter().map(|source| u64::from(source.threads())).sum();
    plan.threads = plan.max.map_or(plan.total, |max| u64::from(max).min(plan.total));
    plan.standby = plan.total - plan.threads;
}
