//! Requests that have timed out. An API goes on with them and does not say for how long, so their threads stay unused
//! for a while, which grows for as long as they keep timing out.

use heddle_model::{Span, Time};

/// In lengths of the timeout.
const FIRST_WAIT: f64 = 8.0;
const GROWTH: f64 = 1.25;
const LONGEST_WAIT: Span = Span(600_000);

#[derive(Default)]
pub(super) struct BackOff {
    /// Each number of threads, after the time at which it comes back.
    abandoned: Vec<(Time, u32)>,
    /// The last timeout, and the wait that followed.
    last: Option<(Time, Span)>,
}

impl BackOff {
    pub fn threads(&self) -> u32 {
        self.abandoned.iter().map(|(_, threads)| threads).sum()
    }

    pub fn next_end(&self) -> Option<Time> {
        self.abandoned.iter().map(|(until, _)| *until).min()
    }

    pub fn pass_time(&mut self, now: Time) {
        self.abandoned.retain(|(until, _)| *until > now);
    }

    pub fn timed_out(&mut self, threads: u32, timeout: Span, now: Time) {
        let first = Span::from_seconds(timeout.seconds() * FIRST_WAIT);
        let wait = match self.last {
            // It began before the last timeout, and so shows nothing new.
            Some((then, wait)) if now - then < timeout => wait,
            Some((then, wait)) if now < then + wait + wait => Span::from_seconds(wait.seconds() * GROWTH),
            _ => first,
        };
        let wait = wait.max(first).min(LONGEST_WAIT);
        self.abandoned.push((now + wait, threads));
        self.last = Some((now, wait));
    }
}
