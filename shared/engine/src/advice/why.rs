//! Which limit cost a finished run the most time. Its own durations are replayed with each limit changed in turn.

use heddle_model::Suggestion;
use heddle_model::{Advice, Config, Element, ElementStatus, History, Reason, Run, RunStatus, Span, Wait};

use super::learn::history_of;
use super::suggest::{SHORTEST_RUN, SMALLEST_GAIN, close_to, is_faster, least};
use super::{CLOSE_ENOUGH, Limits, Observed, WhatIf};

/// Only the sources with most work for each thread can be the limit.
const SOURCES_TRIED: usize = 6;

/// A run is a usual one if its length differs from that by at most this part.
const ALIKE: f64 = 0.1;
const PAST: &str = "cost this run";
const USUAL: &str = "costs a run";

struct Trial {
    limit: Reason,
    source: Option<usize>,
    limits: Limits,
    length: Span,
}

/// The last attempt of each of a run's elements, so that a large run need not be held whole.
#[derive(Default)]
pub struct Timings {
    observed: Vec<Observed>,
    seconds: f64,
    longest: Option<(Span, String)>,
}

impl Extend<Element> for Timings {
    fn extend<I: IntoIterator<Item = Element>>(&mut self, elements: I) {
        for Element { name, source, status, attempts, .. } in elements {
            let Some(attempt) = attempts.last() else { continue };
            let Some((whole, length)) = attempt.length().zip(attempt.working_time()) else { continue };
            self.seconds += whole.seconds();
            self.longest = self.longest.take().max(Some((whole, name.clone())));
            // All are of one run, whichever that is.
            let observed = Observed { run: 0, name, source, started_at: attempt.started_at, length };
            self.observed.extend((status != ElementStatus::Skipped).then_some(observed));
        }
    }
}

/// `history` says how the sources slow down.
pub fn why(config: &Config, run: &Run, timings: Timings, history: &History) -> Advice {
    let said = |message: String| Advice { message, ..Advice::default() };
    if !matches!(run.status, RunStatus::Succeeded | RunStatus::Failed) {
        return said("Only a run that has gone to its end can tell which limit cost it time.".to_owned());
    }
    let replayed = replay_of(config, run, timings.observed, history);
    let alone = replayed.as_ref().map(|(model, limits)| model.length(limits));
    let own = replayed.as_ref().and_then(|(model, limits)| own_limit(model, limits, || model.smallest(limits), PAST));

    let unexplained = run.seconds - alone.map_or(timings.seconds, Span::seconds);
    let cost = |wait: &Wait| wait.seconds.min(if wait.while_running { run.seconds } else { unexplained });
    let longest = run.waits.iter().max_by(|a, b| cost(a).total_cmp(&cost(b)));
    let noticeable = (run.seconds * (CLOSE_ENOUGH - 1.0)).max(SMALLEST_GAIN.seconds());
    let own_cost = own.as_ref().and_then(|own| own.cost_seconds).unwrap_or(noticeable);
    // More threads do not help a run that mostly waits for its requests to be let through.
    let outweighs = |wait: &&Wait| cost(wait) > own_cost || wait.while_running && cost(wait) > run.seconds / 2.0;
    if let Some(wait) = longest.filter(outweighs).filter(|_| run.seconds >= SHORTEST_RUN.seconds()) {
        return timed_wait(wait, cost(wait));
    }
    own.unwrap_or_else(|| {
        said(match timings.longest.filter(|_| run.trigger.is_some()) {
            Some((length, name)) => {
                format!("No limit slowed this run. Its longest element, {name}, took {}.", words(length.seconds()))
            }
            None => "No limit of a data source held this run up.".to_owned(),
        })
    })
}

impl WhatIf {
    /// What [`why`] would say of a usual run.
    pub fn costliest(&self, limits: &Limits) -> Option<Advice> {
        own_limit(self, limits, || self.smallest(limits), USUAL)
    }

    /// The same, or else which threads can be saved. Saving them comes second, since it
    /// would make lasting what another limit costs.
    pub fn advise(&self, limits: &Limits, smallest: &Limits) -> Option<Advice> {
        own_limit(self, limits, || smallest.clone(), USUAL).or_else(|| {
            let suggestion = self.saving(limits, smallest)?;
            let message = format!(
                "Fewer threads would do. With {} a run would take {}.{}",
                suggestion.in_words(),
                words(suggestion.predicted_seconds),
                caveat(&suggestion)
            );
            Some(Advice { suggestion: Some(suggestion), message, ..Advice::default() })
        })
    }
}

/// The run's elements and durations, with the limits that it had.
fn replay_of(config: &Config, run: &Run, observed: Vec<Observed>, history: &History) -> Option<(WhatIf, Limits)> {
    let own = history_of(&observed, history);
    drop(observed);
    let pipelines: Vec<_> = own.seconds.keys().filter_map(|name| Some((name, config.pipeline_of(name)?))).collect();
    let model = |history| WhatIf::of(config, run.trigger.as_ref()?, pipelines.clone(), history);
    let (by_itself, as_usual) = (model(&own)?, model(history));
    let mut limits = by_itself.limits(config, run.created_at).with_max(run.limits.max);
    for (source, own) in by_itself.sources.iter().zip(&mut limits.sources) {
        if let Some(plan) = run.limits.sources.iter().find(|plan| plan.source == source.name) {
            (own.threads, own.is_auto) = (plan.threads(), plan.auto);
            own.max_threads = if own.windows.is_some() { own.max_threads } else { plan.max_threads };
            own.is_open &= !plan.auto;
        }
        // They may have been set since.
        let held_it_up = |wait: &Wait| wait.source.as_ref() == Some(&source.name) && !wait.while_running;
        own.windows.take_if(|_| !run.waits.iter().any(held_it_up));
    }
    // A run that went as usual gets the same advice as its trigger.
    let length = by_itself.length(&limits).seconds();
    let is_alike = |usual: &WhatIf| (usual.length(&limits).seconds() - length).abs() <= length * ALIKE;
    Some((as_usual.filter(is_alike).unwrap_or(by_itself), limits))
}

fn trials(model: &WhatIf, limits: &Limits) -> Vec<Trial> {
    let trial = |limit, source, limits: Limits| Trial { limit, source, length: model.length(&limits), limits };
    let mut trials = vec![trial(Reason::MaxConcurrentThreads, None, limits.with_max(None))];
    trials.extend(
        model.may_overlap.then(|| trial(Reason::Stage, None, Limits { overlap_stages: true, ..limits.clone() })),
    );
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
    for source in
        (0..limits.sources.len()).filter(|source| limits.sources[*source].windows.is_some()).take(SOURCES_TRIED)
    {
        let mut limits = limits.clone();
        limits.sources[source].windows = None;
        trials.push(trial(Reason::Window, Some(source), limits));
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

/// Gives back to each source the threads whose loss gains nothing. They may be idle for a limit that can be raised next.
fn without_needless_cuts(model: &WhatIf, before: &Limits, mut better: Limits) -> Limits {
    let (target, cut) = (model.length(&better), better.clone());
    for source in model.origins().filter(|source| !model.slows_down(*source)) {
        better.sources[source].threads = cut.sources[source].threads.max(before.sources[source].threads);
    }
    // A blank Max may stand for all that the cut sources give.
    better.max = cut.max.or(before.max.map(|_| model.total(&cut)));
    if model.length(&better) <= target { better } else { cut }
}

/// `costs` is the verb with its object.
fn own_limit(model: &WhatIf, limits: &Limits, smallest: impl FnOnce() -> Limits, costs: &str) -> Option<Advice> {
    let actual = model.length(limits);
    let single =
        trials(model, limits).into_iter().min_by_key(|trial| trial.length).filter(|one| is_faster(one.length, actual));
    // Several limits may hold at once, so that each gains little or nothing alone.
    let to_beat = single.as_ref().map_or(actual, |trial| trial.length);
    let gains = |better: &Limits| is_faster(model.length(better), to_beat);
    let together = Some(smallest())
        .filter(gains)
        .or_else(|| single.is_none().then(|| past_max_threads(model, limits)).filter(gains));
    let (limit, source, better) = match together.map(|better| without_needless_cuts(model, limits, better)) {
        Some(better) => {
            let changed = model.origins().filter(|source| better.sources[*source] != limits.sources[*source]);
            let source = changed.max_by(|a, b| pressure(model, limits, *a).total_cmp(&pressure(model, limits, *b)));
            (source.map_or(Reason::MaxConcurrentThreads, |_| Reason::ThreadsPerTrigger), source, better)
        }
        None => match single {
            Some(trial) => (trial.limit, trial.source, trimmed(model, limits, trial)),
            None => return model.worth_a_try(limits).filter(|_| actual >= SHORTEST_RUN).map(trial_run),
        },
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
        (Reason::Window, ..) => format!("A window of {of}"),
        (Reason::Stage, ..) => "Waiting for each group to end".to_owned(),
        _ => format!("Max Concurrent Threads of {}", limits.max.unwrap_or_default()),
    };
    let with = if suggestion.changes.is_empty() {
        "Without that limit".to_owned()
    } else {
        format!("With {}", suggestion.in_words())
    };
    let caveat = caveat(&suggestion);
    let message = format!(
        "{subject} {costs} {}. {with} it would take {}.{caveat}",
        words(cost),
        words(suggestion.predicted_seconds)
    );
    let suggestion = Some(suggestion).filter(|suggestion| !suggestion.changes.is_empty());
    Some(Advice { limit: Some(limit), source: name, cost_seconds: Some(cost), suggestion, message })
}

fn trial_run((source, suggestion): (String, Suggestion)) -> Advice {
    let message = format!(
        "{source} slows down under load, but the runs so far do not show from where on. With {} a run may take as little as {}.{}",
        suggestion.in_words(),
        words(suggestion.predicted_seconds),
        caveat(&suggestion)
    );
    let (limit, source) = (Some(Reason::ThreadsPerTrigger), Some(source));
    Advice { limit, source, cost_seconds: None, suggestion: Some(suggestion), message }
}

fn caveat(suggestion: &Suggestion) -> &'static str {
    if suggestion.extrapolated.is_empty() { "" } else { " That is extrapolated: no run has tried such a load." }
}

fn timed_wait(wait: &Wait, cost: f64) -> Advice {
    let of = wait.source.as_deref().unwrap_or_default();
    let (limit, raised) = (wait.limit.unwrap_or_default(), "It was changed during the run.");
    let (subject, help) = match wait.reason {
        Reason::MaxConcurrentThreads => (format!("Max Concurrent Threads of {limit}"), raised),
        Reason::ThreadsPerTrigger => (format!("Threads per Trigger execution of {limit} on {of}"), raised),
        Reason::Stage => ("Waiting for each group to end".to_owned(), raised),
        Reason::Window => (format!("A window of {of}"), "Run it at another time, or change the window."),
        Reason::Health => (format!("The health of {of}"), "Run it when the source is quieter, or raise the maximum."),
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
