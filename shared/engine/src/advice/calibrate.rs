//! Holds predictions to what was measured: no curve fits every source, but a setting that has been run needs none.

use std::collections::BTreeMap;

use heddle_model::{Slowdown, Time, Tried};

use super::{Observed, Service, median};

/// A setting is judged by its latest so many runs.
const LATEST: usize = 3;

/// `runs` are those of one source, oldest first, each with the most elements that it had at once. `work_of` gives
/// milliseconds.
pub(super) fn calibrate(runs: &[(u32, &[&Observed])], slowdown: Slowdown, work_of: impl Fn(&str) -> f64) -> Vec<Tried> {
    // A run of the few elements that had failed says little about a whole one.
    let most = runs.iter().map(|(_, run)| run.len()).max().unwrap_or(0);
    let mut ratios: BTreeMap<u32, Vec<f64>> = BTreeMap::new();
    for (threads, run) in runs.iter().rev().filter(|(threads, run)| *threads > 0 && 2 * run.len() >= most) {
        let ratios = ratios.entry(*threads).or_default();
        if ratios.len() < LATEST {
            ratios.push(ratio(run, slowdown, &work_of));
        }
    }
    let tried = |(threads, ratios)| Tried { threads, ratio: (median(ratios) * 1_000.0).round() / 1_000.0 };
    ratios.into_iter().map(tried).collect()
}

/// The time for which a run kept the source busy, against that of a replay. Each element starts in the replay as it did
/// in the run, so long after so many ends, whichever limit was the cause.
fn ratio(run: &[&Observed], slowdown: Slowdown, work_of: impl Fn(&str) -> f64) -> f64 {
    let mut starts =
        Vec::from_iter(run.iter().filter(|one| one.length.0 > 0).map(|one| (one.started_at, work_of(&one.name))));
    starts.sort_by(|a, b| a.0.cmp(&b.0).then(b.1.total_cmp(&a.1)));
    let mut ends = Vec::from_iter(run.iter().filter(|one| one.length.0 > 0).map(|one| one.started_at + one.length));
    ends.sort_unstable();
    let Some(&(first, _)) = starts.first() else { return 1.0 };

    let (mut service, mut now) = (Service::new([Some(slowdown)].into_iter(), first), first);
    let (mut replayed_ends, mut ended, mut next) = (Vec::<Time>::new(), Vec::new(), 0);
    let (mut busy, mut idle) = (0, 0);
    while replayed_ends.len() < starts.len() {
        let due =
            starts.get(next).and_then(|(start, _)| match ends.partition_point(|end| end <= start).checked_sub(1) {
                Some(last) => Some(*replayed_ends.get(last)? + (*start - ends[last])),
                None => Some(*start),
            });
        let Some(until) = service.next_end().into_iter().chain(due).min().map(|until| until.max(now)) else { break };
        *(if service.next_end().is_some() { &mut busy } else { &mut idle }) += (until - now).0;
        service.pass(until, &mut ended);
        now = until;
        replayed_ends.extend(ended.drain(..).map(|_| now));
        if due.is_some_and(|due| due <= now) {
            service.start(0, next, starts[next].1);
            next += 1;
        }
    }
    let measured = (ends[ends.len() - 1] - first).0.saturating_sub(idle);
    if busy == 0 { 1.0 } else { measured as f64 / busy as f64 }
}

/// By how much the work of a source's elements is to be scaled with so many threads.
pub(crate) fn ratio_at(tried: &[Tried], threads: u32) -> f64 {
    let place = tried.partition_point(|tried| tried.threads < threads);
    match (place.checked_sub(1).map(|below| tried[below]), tried.get(place)) {
        (Some(low), Some(high)) => {
            let way = f64::from(threads - low.threads) / f64::from(high.threads - low.threads);
            low.ratio + way * (high.ratio - low.ratio)
        }
        (Some(Tried { ratio, .. }), None) | (None, Some(&Tried { ratio, .. })) => ratio,
        (None, None) => 1.0,
    }
}

/// Whether the durations and the slowdown alone explain all runs about equally well.
pub(super) fn agree(tried: &[Tried]) -> bool {
    const MARGIN: f64 = 1.07;
    let ratios = tried.iter().map(|tried| tried.ratio);
    ratios.clone().fold(0.0, f64::max) <= MARGIN * ratios.fold(f64::MAX, f64::min)
}
