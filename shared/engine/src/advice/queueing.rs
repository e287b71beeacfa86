//! A source that has a number of workers, and lets the other elements wait in the order in which they came.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::Observed;

/// The attempts of one run on one source, in the order in which the source seems to have got them.
pub(super) struct Arrivals<'a>(Vec<(usize, &'a Observed)>);

impl<'a> Arrivals<'a> {
    /// Which of those that started together came first is told by their ends, less the seconds that each takes `alone`.
    pub fn of(run: &[&'a Observed], alone: impl Fn(&Observed) -> f64) -> Self {
        let mut arrivals = Vec::from_iter(run.iter().copied().enumerate());
        let waited = |one: &Observed| one.length.0.saturating_sub((alone(one) * 1_000.0) as u64);
        arrivals.sort_by_cached_key(|(_, one)| (one.started_at, waited(one), one.length));
        Self(arrivals)
    }

    /// For how many seconds each had a worker, in the order of the run.
    pub fn service_times(&self, workers: u32) -> Vec<f64> {
        let (mut seconds, mut latest_ends) = (vec![0.0; self.0.len()], BinaryHeap::new());
        for (place, one) in &self.0 {
            let end = one.started_at + one.length;
            let free_at = latest_ends.peek().filter(|_| latest_ends.len() >= workers as usize).map(|Reverse(end)| *end);
            seconds[*place] = (end - one.started_at.max(free_at.unwrap_or(one.started_at))).seconds();
            latest_ends.push(Reverse(end));
            if latest_ends.len() > workers as usize {
                latest_ends.pop();
            }
        }
        seconds
    }
}
