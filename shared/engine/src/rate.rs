//! Rate limits, kept as a log of recent requests. A token bucket would let a burst and a refill
//! add up to twice the rate within one period.

use std::collections::{BTreeMap, VecDeque};

use heddle_model::{Config, Rate, RateLimit, Span, Time};

use crate::Ticket;

/// All of a rate, in the parts in which it is shared out.
pub(crate) const WHOLE: u64 = 1_000_000;

#[derive(Default)]
pub(crate) struct Rates(BTreeMap<String, Window>);

#[derive(Default)]
struct Window {
    rates: Vec<Rate>,
    /// How much of them is kept for collectors that are cut off.
    reserved: u64,
    sent: VecDeque<Time>,
    paused_until: Option<Time>,
    /// Requests of work that is already running. `None` is the turn of work that waits to start.
    waiting: VecDeque<Option<Ticket>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Blocked {
    /// The rate that is used up, or `None` for a pause that the source asked for.
    pub by: Option<Rate>,
    pub until: Time,
}

/// The source counts a request when it arrives, and an earlier one may have taken longer on its way than a later one.
fn with_margin(period: Span) -> Span {
    Span(period.0 + (period.0 / 20).clamp(1, Span::SECOND.0))
}

impl Window {
    fn blocked(&self, now: Time) -> Option<Blocked> {
        let used_up = |rate: &Rate| {
            let requests = u64::from(rate.requests) * WHOLE.saturating_sub(self.reserved) / WHOLE;
            let oldest = self.sent.len().checked_sub(requests.max(1) as usize)?;
            Some(Blocked { by: Some(*rate), until: self.sent[oldest] + with_margin(rate.per) })
        };
        let pause = self.paused_until.map(|until| Blocked { by: None, until });
        let blocks = self.rates.iter().filter_map(used_up).chain(pause);
        blocks.filter(|blocked| blocked.until > now).max_by_key(|blocked| blocked.until)
    }

    fn record(&mut self, now: Time) {
        let longest = self.rates.iter().map(|rate| rate.per).max().unwrap_or_default();
        while self.sent.pop_front_if(|sent| *sent + with_margin(longest) <= now).is_some() {}
        self.sent.push_back(now);
    }
}

impl Rates {
    pub fn of<'a>(limits: impl Iterator<Item = (&'a str, &'a RateLimit)>) -> Self {
        let window = |limit: &RateLimit| Window { rates: limit.0.clone(), ..Window::default() };
        Self(
            limits
                .filter(|(_, limit)| !limit.is_blank())
                .map(|(name, limit)| (name.to_owned(), window(limit)))
                .collect(),
        )
    }

    /// What the requests of running work wait for, if any do.
    pub fn holds_requests(&self, source: &str, now: Time) -> Option<Blocked> {
        self.0.get(source).filter(|window| window.waiting.iter().any(Option::is_some))?.blocked(now)
    }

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

    /// Whether no source is paced, or has ever been paused.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn limits(&self, source: &str) -> bool {
        self.0.get(source).is_some_and(|window| !window.rates.is_empty())
    }

    pub fn reserve(&mut self, source: &str, parts: u64) {
        if let Some(window) = self.0.get_mut(source) {
            window.reserved = parts;
        }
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
        self.0.entry(source.to_owned()).or_default().waiting.push_back(Some(ticket));
    }

    /// Gives work that waits to start a place among the requests, which would otherwise take all that comes free.
    pub fn save_turn(&mut self, source: &str) {
        if let Some(window) = self.0.get_mut(source).filter(|window| !window.waiting.contains(&None)) {
            window.waiting.push_back(None);
        }
    }

    pub fn withdraw(&mut self, ticket: Ticket) {
        self.0.values_mut().for_each(|window| window.waiting.retain(|waiting| *waiting != Some(ticket)));
    }

    /// Counts and returns the waiting requests that may go now, up to the turn of work that waits to start.
    pub fn serve(&mut self, now: Time) -> Vec<Ticket> {
        let mut served = Vec::new();
        for window in self.0.values_mut() {
            while window.blocked(now).is_none()
                && let Some(Some(ticket)) = window.waiting.pop_front()
            {
                window.record(now);
                served.push(ticket);
            }
        }
        served
    }

    pub fn next_deadline(&self, now: Time) -> Option<Time> {
        let awaited = self.0.values().filter(|window| window.waiting.iter().any(Option::is_some));
        awaited.filter_map(|window| window.blocked(now)).map(|blocked| blocked.until).min()
    }
}
