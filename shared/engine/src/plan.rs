//! Total against Max: how many threads a run may use.

use std::collections::BTreeMap;

use heddle_model::{Config, Plan, Positive, SourcePlan};

/// The limits of a run of this trigger.
pub fn plan(config: &Config, trigger: &str) -> Plan {
    let mut readers = BTreeMap::new();
    for (_, pipeline) in config.elements(trigger) {
        *readers.entry(config.resolve(&pipeline.from.source)).or_default() += 1;
    }
    plan_for(config, Some(trigger), readers)
}

/// `readers` has the number of elements that read each source.
pub(crate) fn plan_for<'a>(
    config: &Config,
    trigger: Option<&str>,
    readers: impl IntoIterator<Item = (&'a str, u32)>,
) -> Plan {
    let source_plan = |(source, elements): (&str, u32)| SourcePlan {
        source: source.to_owned(),
        elements,
        threads_per_trigger: config.threads_per_trigger(source),
        max_threads: config.max_threads(source),
        active: 0,
    };
    let sources: Vec<SourcePlan> = readers.into_iter().map(source_plan).collect();
    let total = sources.iter().map(|source| u64::from(source.threads())).sum();
    let max = trigger.and_then(|name| config.triggers.get(name)?.max_concurrent_threads).map(Positive::get);
    let threads = max.map_or(total, |max| u64::from(max).min(total));
    Plan { total, max, threads, standby: total - threads, sources }
}
