//! Rate limits, kept as a log of recent requests. A token bucket would let a burst and a refill
//! add up to twice the rate within one period.

use std::collections::{BTreeMap, VecDeque};

use heddle_model::{Config, Rate, Span, Time};

use crate::Ticket;

#[derive(Default)]
pub(crate) struct Rates(BTreeMap<String, Window>);

#[derive(Default)]
struct Window {
    rates: Vec<Rate>,
    sent: VecDeque<Time>,
    paused_until: Option<Time>,
    /// Requests of work that is already running.
    waiting: VecDeque<Ticket>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Blocked {
    /// The rate that is used up, or `None` for a pause that the source asked for.
    pub by: Option<Rate>,
    pub until: Time,
}

impl Window {
    fn blocked(&self, now: Time) -> Option<Blocked> {
        // Times are rounded down to the millisecond, so a full period takes one more.
        let used_up = |rate: &Rate| {
            let oldest = self.sent.len().checked_sub(rate.requests as usize)?;
            Some(Blocked { by: Some(*rate), until: self.sent[oldest] + rate.per + Span(1) })
        };
        let pause = self.paused_until.map(|until| Blocked { by: None, until });
        let blocks = self.rates.iter().filter_map(used_up).chain(pause);
        blocks.filter(|blocked| blocked.until > now).max_by_key(|blocked| blocked.until)
    }

    fn record(&mut self, now: Time) {
        let longest = self.rates.iter().map(|rate| rate.per).max().unwrap_or_default();
        while self.sent.pop_front_if(|sent| *sent + longest < now).is_some() {}
        self.sent.push_back(now);
    }
}

impl Rates {
    /// An edited limit keeps its log. A removed one lets its waiting requests go at the next [`Self::serve`].
    pub fn configure(&mut self, config: &Config) {
        self.0.values_mut().for_each(|window| window.rates.clear());
        for (name, source) in config.sources.iter().filter(|(_, source)| !source.rate_limit.is_blank()) {
            self.0.entry(name.clone()).or_default().rates.clone_from(&source.rate_limit.0);
        }
        self.0.retain(|name, window| {
            config.sources.contains_key(name) && (!window.rates.is_empty() || window.paused_until.is_some())
                || !window.waiting.is_empty()
        });
    }

    pub fn limits(&self, source: &str) -> bool {
        self.0.get(source).is_some_and(|window| !window.rates.is_empty())
    }

    pub fn pause(&mut self, source: &str, until: Time) {
        let paused_until = &mut self.0.entry(source.to_owned()).or_default().paused_until;
        *paused_until = Some(until).max(*paused_until);
    }

    pub fn blocked(&self, source: &str, now: Time) -> Option<Blocked> {
        self.0.get(source)?.blocked(now)
    }

    /// The sources that are paused or for which requests of running work wait, and why.
    pub fn awaited(&self, now: Time) -> BTreeMap<&str, Blocked> {
        let awaited = self.0.iter().filter(|(_, window)| !window.waiting.is_empty() || window.paused_until > Some(now));
        awaited.filter_map(|(source, window)| Some((source.as_str(), window.blocked(now)?))).collect()
    }

    pub fn record(&mut self, source: &str, now: Time) {
        if let Some(window) = self.0.get_mut(source) {
            window.record(now);
        }
    }

    pub fn enqueue(&mut self, source: &str, ticket: Ticket) {
        self.0.entry(source.to_owned()).or_default().waiting.push_back(ticket);
    }

    pub fn withdraw(&mut self, ticket: Ticket) {
        self.0.values_mut().for_each(|window| window.waiting.retain(|waiting| *waiting != ticket));
    }

    /// Counts and returns the waiting requests that may go now.
    pub fn serve(&mut self, now: Time) -> Vec<Ticket> {
        let mut served = Vec::new();
        for window in self.0.values_mut() {
            while window.blocked(now).is_none()
                && let Some(ticket) = window.waiting.pop_front()
            {
                window.record(now);
                served.push(ticket);
            }
        }
        served
    }

    pub fn next_deadline(&self, now: Time) -> Option<Time> {
        let awaited = self.0.values().filter(|window| !window.waiting.is_empty());
        awaited.filter_map(|window| window.blocked(now)).map(|blocked| blocked.until).min()
    }
}
