//! Which limit cost a finished run the most time. Its own durations are replayed with each limit changed in turn.

use std::collections::BTreeMap;

use heddle_model::{Advice, Config, Element, ElementStatus, History, Reason, Run, RunStatus, Span, Wait};

use super::learn::Loads;
use super::suggest::{close_to, least};
use super::{CLOSE_ENOUGH, Limits, Observed, WhatIf};

/// Only the sources with most work for each thread can be the limit.
const SOURCES_TRIED: usize = 6;

struct Trial {
    limit: Reason,
    source: Option<usize>,
    limits: Limits,
    length: Span,
}

/// `history` says how the sources slow down.
pub fn why(config: &Config, run: &Run, elements: &[Element], history: &History) -> Advice {
    let said = |message: String| Advice { message, ..Advice::default() };
    if !matches!(run.status, RunStatus::Succeeded | RunStatus::Failed) {
        return said("Only a run that has gone to its end can tell which limit cost it time.".to_owned());
    }
    let replayed = replay_of(config, run, elements, history);
    let alone = replayed.as_ref().map(|(model, limits)| model.length(limits));
    let own = replayed.as_ref().and_then(|(model, limits)| own_limit(model, limits));

    let worked: f64 = elements.iter().filter_map(|element| element.attempts.last()?.length()).map(Span::seconds).sum();
    let unexplained = run.seconds - alone.map_or(worked, Span::seconds);
    let cost = |wait: &Wait| wait.seconds.min(if wait.while_running { run.seconds } else { unexplained });
    let longest = run.waits.iter().max_by(|a, b| cost(a).total_cmp(&cost(b)));
    let noticeable = run.seconds * (CLOSE_ENOUGH - 1.0);
    let own_cost = own.as_ref().and_then(|own| own.cost_seconds).unwrap_or(noticeable);
    // More threads do not help a run that mostly waits for its requests to be let through.
    let outweighs = |wait: &&Wait| cost(wait) > own_cost || wait.while_running && cost(wait) > run.seconds / 2.0;
    if let Some(wait) = longest.filter(outweighs) {
        return shared_limit(wait, cost(wait));
    }
    own.unwrap_or_else(|| {
        let timed = elements.iter().filter_map(|element| Some((element.attempts.last()?.length()?, &element.name)));
        said(match timed.max().filter(|_| run.trigger.is_some()) {
            Some((length, name)) => {
                format!("No limit cost this run time. Its longest element, {name}, took {}.", words(length.seconds()))
            }
            None => "No limit of a data source held this run up.".to_owned(),
        })
    })
}

/// The run's own elements and durations, with the limits that it had.
fn replay_of(config: &Config, run: &Run, elements: &[Element], history: &History) -> Option<(WhatIf, Limits)> {
    let observe = |element: &Element| {
        let attempt = element.attempts.last().filter(|_| element.status != ElementStatus::Skipped)?;
        let (name, source) = (element.name.clone(), element.source.clone());
        Some(Observed { run: run.id, name, source, started_at: attempt.started_at, length: attempt.length()? })
    };
    let observed: Vec<Observed> = elements.iter().filter_map(observe).collect();
    let mut sources: BTreeMap<&str, Vec<&Observed>> = BTreeMap::new();
    observed.iter().for_each(|one| sources.entry(&one.source).or_default().push(one));
    let mut own = History { sources: history.sources.clone(), ..History::default() };
    for (source, observed) in sources {
        let alone = Loads::of(&observed).alone(&observed, &history.sources.get(source).copied().unwrap_or_default());
        own.seconds.extend(observed.iter().map(|one| one.name.clone()).zip(alone));
    }
    let pipelines = own.seconds.keys().filter_map(|name| config.pipelines.get_key_value(name)).collect();
    let model = WhatIf::of(config, run.trigger.as_ref()?, pipelines, &own)?;
    let mut limits = model.limits(config).with_max(run.limits.max);
    for plan in &run.limits.sources {
        let Some(source) = model.number(&plan.source) else { continue };
        let own = &mut limits.sources[source];
        (own.threads, own.is_auto, own.max_threads) = (plan.threads(), plan.auto, plan.max_threads);
        own.is_open &= !plan.auto;
    }
    Some((model, limits))
}

fn trials(model: &WhatIf, limits: &Limits) -> Vec<Trial> {
    let trial = |limit, source, limits: Limits| Trial { limit, source, length: model.length(&limits), limits };
    let mut trials = vec![
        trial(Reason::MaxConcurrentThreads, None, limits.with_max(None)),
        trial(Reason::Stage, None, Limits { overlap_stages: true, ..limits.clone() }),
    ];
    let mut origins: Vec<usize> = model.origins().filter(|source| limits.sources[*source].is_open).collect();
    origins.sort_by(|a, b| pressure(model, limits, *b).total_cmp(&pressure(model, limits, *a)));
    for source in origins.into_iter().take(SOURCES_TRIED) {
        let (threads, _) = model.fastest(limits, source);
        trials.push(trial(Reason::ThreadsPerTrigger, Some(source), limits.with_threads(source, threads)));
    }
    let capped = (0..limits.sources.len()).filter(|source| limits.sources[*source].max_threads.is_some());
    trials.extend(
        capped
            .take(SOURCES_TRIED)
            .map(|source| trial(Reason::MaxThreads, Some(source), capped_at(limits, source, u32::MAX))),
    );
    let paced = model.origins().filter(|source| !limits.sources[*source].rate_limit.is_blank());
    for source in paced.take(SOURCES_TRIED) {
        let mut limits = limits.clone();
        limits.sources[source].rate_limit.0.clear();
        trials.push(trial(Reason::RateLimit, Some(source), limits));
    }
    trials
}

fn pressure(model: &WhatIf, limits: &Limits, source: usize) -> f64 {
    let (touched, threads) = (&model.sources[source], model.usable(limits, source));
    touched.work.iter().sum::<f64>() * touched.slowdown.unwrap_or_default().factor(threads) / f64::from(threads)
}

fn capped_at(limits: &Limits, source: usize, max: u32) -> Limits {
    let mut limits = limits.clone();
    limits.sources[source].max_threads = Some(max);
    limits
}

/// The smallest value of the trial's limit that gains about as much.
fn trimmed(model: &WhatIf, before: &Limits, Trial { limit, source, limits, length }: Trial) -> Limits {
    let target = close_to(length);
    match (limit, source) {
        (Reason::MaxConcurrentThreads, _) => limits.with_max(model.lowest_max(&limits, target)),
        (Reason::ThreadsPerTrigger, Some(source)) => limits.with_threads(source, model.fewest(&limits, source, target)),
        (Reason::MaxThreads, Some(source)) => {
            // An element takes two threads of one source at most.
            let (low, high) = (before.sources[source].max_threads.unwrap_or(1), 2 * model.total(&limits));
            capped_at(
                &limits,
                source,
                least(low, high.max(low), |max| model.length(&capped_at(&limits, source, max)) <= target),
            )
        }
        _ => limits,
    }
}

/// The smallest limits if no Max Threads were in the way, with each of those raised just so far.
fn past_max_threads(model: &WhatIf, limits: &Limits) -> Limits {
    let mut uncapped = limits.clone();
    uncapped.sources.iter_mut().for_each(|source| source.max_threads = None);
    let mut better = model.smallest(&uncapped);
    for (source, before) in better.sources.iter_mut().zip(&limits.sources) {
        source.max_threads = before.max_threads.map(|max| max.max(source.threads));
    }
    better
}

fn own_limit(model: &WhatIf, limits: &Limits) -> Option<Advice> {
    let actual = model.length(limits);
    let single = trials(model, limits).into_iter().min_by_key(|trial| trial.length);
    let (limit, source, better) = match single.filter(|trial| close_to(trial.length) < actual) {
        Some(trial) => (trial.limit, trial.source, trimmed(model, limits, trial)),
        // Several limits may hold at once, so that none gains alone.
        None => {
            let gains = |better: &Limits| close_to(model.length(better)) < actual;
            let better = Some(model.smallest(limits))
                .filter(gains)
                .or_else(|| Some(past_max_threads(model, limits)).filter(gains))?;
            let changed = model.origins().filter(|source| better.sources[*source] != limits.sources[*source]);
            let source = changed.max_by(|a, b| pressure(model, limits, *a).total_cmp(&pressure(model, limits, *b)));
            (source.map_or(Reason::MaxConcurrentThreads, |_| Reason::ThreadsPerTrigger), source, better)
        }
    };
    let suggestion = model.suggestion(limits, &better);
    let cost = actual.seconds() - suggestion.predicted_seconds;
    let (name, own) = source.map(|source| (model.sources[source].name.clone(), &limits.sources[source])).unzip();
    let of = name.as_deref().unwrap_or_default();
    let subject = match (limit, own, source) {
        (Reason::ThreadsPerTrigger, Some(own), Some(source)) if better.sources[source].threads < own.threads => {
            format!("{of} slows down under load, so its Threads per Trigger execution of {}", own.threads)
        }
        (Reason::ThreadsPerTrigger, Some(own), Some(source))
            if better.sources[source].max_threads != own.max_threads =>
        {
            let max = own.max_threads.unwrap_or_default();
            format!("Threads per Trigger execution of {} and Max Threads of {max} on {of}", own.threads)
        }
        (Reason::ThreadsPerTrigger, Some(own), _) => {
            format!("Threads per Trigger execution of {} on {of}", own.threads)
        }
        (Reason::MaxThreads, Some(own), _) => format!("Max Threads of {} on {of}", own.max_threads.unwrap_or_default()),
        (Reason::RateLimit, ..) => format!("The Rate Limit of {of}"),
        (Reason::Stage, ..) => "Waiting for each group to end".to_owned(),
        _ => format!("Max Concurrent Threads of {}", limits.max.unwrap_or_default()),
    };
    let with = if suggestion.changes.is_empty() {
        "Without that limit".to_owned()
    } else {
        format!("With {}", suggestion.in_words())
    };
    let caveat =
        if suggestion.extrapolated.is_empty() { "" } else { " That is extrapolated: no run has tried such a load." };
    let message = format!(
        "{subject} cost this run {}. {with} it would take {}.{caveat}",
        words(cost),
        words(suggestion.predicted_seconds)
    );
    let suggestion = Some(suggestion).filter(|suggestion| !suggestion.changes.is_empty());
    Some(Advice { limit: Some(limit), source: name, cost_seconds: Some(cost), suggestion, message })
}

fn shared_limit(wait: &Wait, cost: f64) -> Advice {
    let of = wait.source.as_deref().unwrap_or_default();
    let (subject, help) = match wait.reason {
        Reason::MaxThreads if wait.while_running => {
            (format!("Max Threads on {of} kept row threads back, and"), "Raise it if the source can take more.")
        }
        Reason::MaxThreads => {
            (format!("Max Threads on {of}, which other work shares,"), "Raise it, or run the two at different times.")
        }
        Reason::RateLimit => (format!("The Rate Limit of {of}"), "Only a higher one, or fewer requests, would help."),
        Reason::Paused => {
            (format!("The pauses that {of} asked for"), "Give it fewer threads, `auto`, or a Rate Limit.")
        }
        Reason::Collector => ("Waiting for a collector".to_owned(), "Add one, or raise their thresholds."),
        Reason::Retry => ("Waiting to retry".to_owned(), "Mend what fails, or shorten `retry_delay`."),
        _ => ("Waiting for another run of the same pipeline".to_owned(), "Run the two at different times."),
    };
    Advice {
        limit: Some(wait.reason),
        source: wait.source.clone(),
        cost_seconds: Some(cost),
        suggestion: None,
        message: format!("{subject} cost this run up to {}. {help}", words(cost)),
    }
}

fn words(seconds: f64) -> String {
    match seconds.round() as u64 {
        _ if seconds < 0.995 => format!("{:.0} ms", seconds * 1_000.0),
        0..60 => format!("{seconds:.1} s"),
        whole @ 60..3_600 => format!("{} min {} s", whole / 60, whole % 60),
        whole => format!("{} h {} min", whole / 3_600, whole % 3_600 / 60),
    }
}
