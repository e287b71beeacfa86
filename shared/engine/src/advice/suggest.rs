//! The smallest limits that come close to the best time.

use heddle_model::{Change, Span, Suggestion};

use super::calibrate::agree;
use super::{Limits, WhatIf};

/// A time that is at most this many times the best is as good as the best.
pub const CLOSE_ENOUGH: f64 = 1.05;
/// What a suggestion aims for, and from where on one is made. Both leave a prediction room to be a little off.
const AIM: f64 = 1.02;
const WORTH_A_CHANGE: f64 = 1.035;
/// A source is never offered more than this many times the load that it has been seen under, or else these threads.
const REACH: (f64, u32) = (4.0, 16);
/// Each source's number takes several replays, so only so many get them: those with most work.
const SOURCES_SEARCHED: usize = 24;

/// Times below these are noise: a run's length, and what a change gains.
pub(super) const SHORTEST_RUN: Span = Span(500);
pub(super) const SMALLEST_GAIN: Span = Span(100);

pub(super) fn is_faster(length: Span, than: Span) -> bool {
    length.0 as f64 * WORTH_A_CHANGE < than.0 as f64 && than >= SHORTEST_RUN && length.0 + SMALLEST_GAIN.0 <= than.0
}

pub(super) fn close_to(best: Span) -> Span {
    Span((best.0 as f64 * AIM) as u64)
}

/// The least of `low..=high` that is enough, given that `high` is. It mostly lies near `low`.
pub(super) fn least(mut low: u32, mut high: u32, is_enough: impl Fn(u32) -> bool) -> u32 {
    let mut stride = 0;
    while low < high {
        let tried = low.saturating_add(stride).min(low.midpoint(high));
        if is_enough(tried) {
            high = tried
        } else {
            low = tried + 1
        }
        stride = stride.saturating_mul(2).max(1);
    }
    high
}

/// Numbers from 1 to `most` that are about a fifth apart.
pub(super) fn ladder(most: u32) -> impl Iterator<Item = u32> {
    std::iter::successors(Some(1), move |last: &u32| (*last < most).then(|| (last + (last / 5).max(1)).min(most)))
}

impl WhatIf {
    /// The most threads that are worth trying on a source, whatever its Max Threads.
    pub(super) fn reach(&self, source: usize) -> u32 {
        let source = &self.sources[source];
        let tried = source.slowdown.map_or(1.0, |slowdown| slowdown.most_load);
        ((tried * REACH.0).round() as u32).max(REACH.1).min(source.readers).max(1)
    }

    fn most(&self, limits: &Limits, source: usize) -> u32 {
        let own = &limits.sources[source];
        self.reach(source).max(self.usable(limits, source)).min(own.most_threads().unwrap_or(u32::MAX))
    }

    /// The most threads that a chart of one source needs to show.
    pub fn most_threads(&self, limits: &Limits, source: &str) -> Option<u32> {
        self.number(source).filter(|source| self.sources[*source].readers > 0).map(|source| self.most(limits, source))
    }

    pub(super) fn slows_down(&self, source: usize) -> bool {
        let own = &self.sources[source];
        own.slowdown.is_some_and(|slowdown| !slowdown.is_flat()) || !agree(&own.tried)
    }

    /// The threads of one source that make the shortest run, and its length.
    pub(super) fn fastest(&self, limits: &Limits, source: usize) -> (u32, Span) {
        let most = self.most(limits, source);
        let tried = ladder(most).filter(|threads| *threads == most || self.slows_down(source));
        let timed = tried.map(|threads| (threads, self.length(&limits.with_threads(source, threads))));
        timed.min_by_key(|(_, length)| *length).unwrap_or_default()
    }

    /// The fewest threads of one source, up to those that it has, with which a run is within the target.
    pub(super) fn fewest(&self, limits: &Limits, source: usize, target: Span) -> u32 {
        let (work, high) = (self.sources[source].work.iter().sum::<f64>(), limits.sources[source].threads);
        let low = ((work / target.0.max(1) as f64).ceil() as u32).clamp(1, high);
        least(low, high, |threads| self.length(&limits.with_threads(source, threads)) <= target)
    }

    /// The lowest Max with which a run is within the target, or blank if it takes all that the sources give.
    pub(super) fn lowest_max(&self, limits: &Limits, target: Span) -> Option<u32> {
        let work: f64 = self.sources.iter().flat_map(|source| source.work).sum();
        let total = self.total(limits).max(1);
        let low = ((work / target.0.max(1) as f64).ceil() as u32).clamp(1, total);
        Some(least(low, total, |max| self.length(&limits.with_max(Some(max))) <= target)).filter(|max| *max < total)
    }

    /// The smallest Max and Threads per Trigger execution that come within 5% of the best time. What protects a
    /// source from all of its users stays as it is, and so does a source that is `auto`.
    pub fn smallest(&self, limits: &Limits) -> Limits {
        let mut free: Vec<usize> = self.origins().filter(|source| limits.sources[*source].is_open).collect();
        let mut found = limits.with_max(None);
        for &source in &free {
            // Where it would get through most, to begin with.
            let slowdown = self.sources[source].slowdown.unwrap_or_default();
            let speed = |threads: &u32| f64::from(*threads) / slowdown.factor(*threads);
            let best = (1..=self.most(limits, source)).max_by(|a, b| speed(a).total_cmp(&speed(b)));
            found.sources[source].threads = best.unwrap_or(1);
        }
        // The slack goes to the source that can give up most threads for it.
        let work = |source: &usize| self.sources[*source].work.iter().sum::<f64>();
        free.sort_by(|a, b| work(b).total_cmp(&work(a)));
        let others = free.split_off(free.len().min(SOURCES_SEARCHED));
        let mut best = self.length(&found);
        for &source in free.iter().filter(|source| self.slows_down(**source)) {
            let (threads, length) = self.fastest(&found, source);
            if length < best {
                (found.sources[source].threads, best) = (threads, length);
            }
        }
        for source in free {
            found.sources[source].threads = self.fewest(&found, source, close_to(best));
        }
        let all_at_most = |most: u32| {
            let mut capped = found.clone();
            others.iter().for_each(|other| capped.sources[*other].threads = found.sources[*other].threads.min(most));
            capped
        };
        let most = others.iter().map(|other| found.sources[*other].threads).max().unwrap_or(1);
        let found = all_at_most(least(1, most, |most| self.length(&all_at_most(most)) <= close_to(best)));
        // A Max would be a cap on what `auto` may find.
        let has_auto = self.origins().any(|source| limits.sources[source].is_auto);
        found.with_max(if has_auto { None } else { self.lowest_max(&found, close_to(best)) })
    }

    /// The way from `limits` to the `smallest`, if those are about as fast with a quarter fewer threads or more.
    pub(super) fn saving(&self, limits: &Limits, smallest: &Limits) -> Option<Suggestion> {
        let in_use = |limits: &Limits| self.total(limits).min(limits.max.unwrap_or(u32::MAX));
        let (suggestion, now) = (self.suggestion(limits, smallest), self.length(limits));
        let is_as_fast = Span::from_seconds(suggestion.predicted_seconds) <= close_to(now);
        let saves = 4 * in_use(smallest) <= 3 * in_use(limits) && !suggestion.changes.is_empty();
        (saves && is_as_fast && now >= SHORTEST_RUN).then_some(suggestion)
    }

    pub(super) fn suggestion(&self, from: &Limits, to: &Limits) -> Suggestion {
        let mut changes = Vec::new();
        for ((source, from), to) in self.sources.iter().zip(&from.sources).zip(&to.sources) {
            if from.threads != to.threads {
                changes.push(Change::ThreadsPerTrigger { source: source.name.clone(), value: to.threads });
            }
            if let Some(value) = to.max_threads.filter(|_| from.max_threads != to.max_threads) {
                changes.push(Change::MaxThreads { source: source.name.clone(), value });
            }
        }
        // A Max that is in nobody's way can stay.
        let total = self.total(to);
        if from.max.filter(|max| *max < total) != to.max.filter(|max| *max < total) {
            changes.push(Change::MaxConcurrentThreads { value: to.max.or(from.max.map(|_| total)) });
        }
        changes.extend((to.overlap_stages && !from.overlap_stages).then_some(Change::OverlapStages));
        let prediction = self.predict(to);
        Suggestion { changes, predicted_seconds: prediction.length.seconds(), extrapolated: prediction.extrapolated }
    }
}

/// The fewest Threads per Trigger execution of one source that bring each of these triggers within 5% of its best
/// time. Where they disagree, the number that is least far from it for any.
pub fn threads_for_all(triggers: &[(&WhatIf, Limits)], source: &str) -> Option<u32> {
    let readers = triggers.iter().filter(|(model, limits)| model.most_threads(limits, source).is_some());
    let own = readers.filter_map(|(model, limits)| {
        let source = model.number(source)?;
        let (threads, best) = model.fastest(limits, source);
        Some((model, limits, source, best, model.fewest(&limits.with_threads(source, threads), source, close_to(best))))
    });
    let own: Vec<_> = own.collect();
    let worst = |threads: u32| {
        let ratios = own.iter().map(|(model, limits, source, best, _)| {
            model.length(&limits.with_threads(*source, threads)).0 as f64 / best.0.max(1) as f64
        });
        ratios.fold(CLOSE_ENOUGH, f64::max)
    };
    let judged = own.iter().map(|(.., threads)| (worst(*threads), *threads));
    judged.min_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1))).map(|(_, threads)| threads)
}
