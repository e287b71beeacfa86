//! The recent requests to one source.

use std::collections::VecDeque;

use heddle_model::{Span, Time};

/// A summary may show a request as later than it was by this part of its age.
const BLUR: u64 = 20;

#[derive(Default)]
pub(super) struct RequestLog {
    /// Each millisecond that had requests, with how many there had been by its end.
    totals: VecDeque<(Time, u64)>,
    forgotten: u64,
}

impl RequestLog {
    /// Of all time.
    pub fn total(&self) -> u64 {
        self.total_before(self.totals.len())
    }

    fn total_before(&self, place: usize) -> u64 {
        place.checked_sub(1).map_or(self.forgotten, |last| self.totals[last].1)
    }

    pub fn add(&mut self, time: Time, requests: u64) {
        let total = self.total().saturating_add(requests);
        match self.totals.back_mut() {
            _ if requests == 0 => {}
            Some(last) if last.0 >= time => last.1 = total,
            _ => self.totals.push_back((time, total)),
        }
    }

    pub fn forget(&mut self, older_than: Span, now: Time) {
        while let Some((_, total)) = self.totals.pop_front_if(|(time, _)| *time + older_than <= now) {
            self.forgotten = total;
        }
    }

    /// When the first of the latest so many was sent.
    pub fn start_of_latest(&self, requests: u64) -> Option<Time> {
        let earlier = self.total().checked_sub(requests).filter(|earlier| *earlier >= self.forgotten)?;
        Some(self.totals.get(self.totals.partition_point(|(_, total)| *total <= earlier))?.0)
    }

    pub fn count_within(&self, span: Span, now: Time) -> u64 {
        self.total() - self.total_before(self.totals.partition_point(|(time, _)| *time + span <= now))
    }

    /// A few hundred counts at most, oldest first. Each has the time of its last request, so none expires early.
    pub fn summary(&self, now: Time) -> Vec<(Time, u64)> {
        let (mut counts, mut end) = (Vec::new(), self.totals.len());
        while let Some(&(last, total)) = end.checked_sub(1).map(|place| &self.totals[place]) {
            let width = Span((now - last).0 / BLUR + 1);
            end = self.totals.partition_point(|(time, _)| *time + width <= last).min(end - 1);
            counts.push((last, total - self.total_before(end)));
        }
        counts.reverse();
        counts
    }
}
