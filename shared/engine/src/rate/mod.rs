//! Rate limits, kept as a log of recent requests. A token bucket would let a burst and a refill
//! add up to twice the rate within one period.

mod budget;
mod log;

use std::collections::{BTreeMap, VecDeque};

use heddle_model::{Config, Kind, Rate, RateLimit, Rename, Span, Time};

pub use self::budget::Budget;
use self::budget::Credit;
use self::log::RequestLog;
use crate::{ElementId, Ticket};

/// All of a rate, in the parts in which it is shared out.
pub(crate) const WHOLE: u64 = 1_000_000;

#[derive(Default)]
pub(crate) struct Rates {
    /// By source.
    limiters: BTreeMap<String, Limiter>,
    /// By ID: the budgets of sources that are not in the configuration now, and may come back.
    dormant: BTreeMap<String, Budget>,
    is_durable: bool,
}

#[derive(Default)]
struct Limiter {
    /// Those that are in force.
    rates: Vec<Rate>,
    /// Those of the whole week.
    all_rates: Vec<Rate>,
    /// How much of them is kept for collectors that are cut off.
    reserved: u64,
    sent: RequestLog,
    credit: Credit,
    paused_until: Option<Time>,
    /// Requests of work that is already running. `None` is the turn of work that waits to start.
    waiting: VecDeque<Option<(Ticket, Sender)>>,
}

/// Who waits to send a request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Sender {
    Element(ElementId),
    /// Work that holds a permit.
    Other,
    HealthCheck,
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

impl Limiter {
    fn blocked(&self, now: Time) -> Option<Blocked> {
        self.blocked_beside(self.reserved, now)
    }

    fn blocked_beside(&self, reserved: u64, now: Time) -> Option<Blocked> {
        let used_up = |rate: &Rate| {
            let requests = u64::from(rate.requests) * WHOLE.saturating_sub(reserved) / WHOLE;
            let oldest = self.sent.start_of_latest(requests.max(1))?;
            Some(Blocked { by: Some(*rate), until: oldest + with_margin(rate.per) })
        };
        let pause = self.paused_until.map(|until| Blocked { by: None, until });
        let blocks = self.rates.iter().filter_map(used_up).chain(pause);
        blocks.filter(|blocked| blocked.until > now).max_by_key(|blocked| blocked.until)
    }

    /// For how long a request counts.
    fn memory(&self) -> Span {
        with_margin(self.all_rates.iter().map(|rate| rate.per).max().unwrap_or_default())
    }

    fn record(&mut self, requests: u64, now: Time) {
        self.sent.forget(self.memory(), now);
        self.sent.add(now, if self.all_rates.is_empty() { 0 } else { requests });
        self.credit.note_use(now);
    }

    /// If it has not, one is asked for.
    fn claim_allowance(&mut self, now: Time) -> bool {
        let has_allowance = self.has_allowance(now);
        self.credit.is_awaited |= !has_allowance && !self.credit.is_settled;
        has_allowance
    }

    fn senders(&self) -> impl Iterator<Item = Sender> {
        self.waiting.iter().flatten().map(|(_, sender)| *sender).filter(|sender| *sender != Sender::HealthCheck)
    }
}

impl Rates {
    /// An edited limit keeps its log. A removed one lets its waiting requests go at the next [`Self::serve`].
    pub fn configure(&mut self, before: &Config, config: &Config, now: Time) {
        for (name, limiter) in &mut self.limiters {
            let (old, new) = (before.sources.get(name), config.sources.get(name));
            if old.is_some() && new.is_none() {
                self.dormant.insert(before.id(Kind::Sources, name).to_owned(), limiter.budget(old, now));
                *limiter = Limiter { waiting: std::mem::take(&mut limiter.waiting), ..Limiter::default() };
            }
            // Another address or login has a quota of its own.
            if old.zip(new).is_some_and(|(old, new)| old.connection() != new.connection()) {
                limiter.credit.is_outdated |= limiter.paused_until.take().is_some();
            }
        }
        self.dormant.retain(|_, budget| budget.expires_at > now);
        for (name, source) in &config.sources {
            let budget = self.dormant.remove(config.id(Kind::Sources, name));
            if source.has_rate_limit() || budget.is_some() || self.limiters.contains_key(name) {
                self.limit(name, &source.rate_limit, source.rates().collect());
            }
            if let Some((limiter, budget)) = self.limiters.get_mut(name).zip(budget) {
                limiter.restore(budget, source, now);
            }
        }
        self.limiters.retain(|name, limiter| config.sources.contains_key(name) || !limiter.waiting.is_empty());
    }

    /// Gives a source its own rates, until a window brings others of the week's into force.
    pub fn limit(&mut self, source: &str, own: &RateLimit, all_rates: Vec<Rate>) {
        let limiter = self.limiters.entry(source.to_owned()).or_default();
        limiter.rates.clone_from(&own.0);
        if limiter.all_rates != all_rates {
            limiter.all_rates = all_rates;
            if limiter.all_rates.is_empty() {
                limiter.sent = RequestLog::default();
            }
            limiter.credit.revoke();
        }
    }

    pub fn bring_into_force(&mut self, source: &str, rates: Vec<Rate>) {
        if let Some(limiter) = self.limiters.get_mut(source) {
            limiter.rates = rates;
        }
    }

    pub fn rename(&mut self, rename: &Rename) {
        rename.move_entry(Kind::Sources, &mut self.limiters);
    }

    /// Whether no source is paced, or has ever been paused.
    pub fn is_empty(&self) -> bool {
        self.limiters.is_empty()
    }

    /// Whether the source has a Rate Limit at any time of the week.
    pub fn limits(&self, source: &str) -> bool {
        self.limiters.get(source).is_some_and(|limiter| !limiter.all_rates.is_empty())
    }

    pub fn reserve(&mut self, source: &str, parts: u64) {
        if let Some(limiter) = self.limiters.get_mut(source) {
            limiter.reserved = parts;
        }
    }

    /// When so many parts of each rate will be unused, if they are reserved from now on.
    pub fn room_for(&self, source: &str, parts: u64, now: Time) -> Time {
        let blocked = self.limiters.get(source).and_then(|limiter| limiter.blocked_beside(parts, now));
        blocked.map_or(now, |blocked| blocked.until)
    }

    pub fn pause(&mut self, source: &str, until: Time) {
        let limiter = self.limiters.entry(source.to_owned()).or_default();
        limiter.paused_until = Some(until).max(limiter.paused_until);
        limiter.credit.is_outdated = true;
    }

    pub fn pauses(&self) -> impl Iterator<Item = (&str, Time)> {
        self.limiters.iter().filter_map(|(source, limiter)| Some((source.as_str(), limiter.paused_until?)))
    }

    pub fn blocked(&self, source: &str, now: Time) -> Option<Blocked> {
        self.limiters.get(source)?.blocked(now)
    }

    /// What the requests of running work wait for, if any do.
    pub fn holds_requests(&self, source: &str, now: Time) -> Option<Blocked> {
        self.limiters.get(source).filter(|limiter| limiter.senders().next().is_some())?.blocked(now)
    }

    /// The running work that waits to send a request to a source, once for each request.
    pub fn senders(&self, source: &str) -> impl Iterator<Item = Sender> {
        self.limiters.get(source).into_iter().flat_map(Limiter::senders)
    }

    /// The sources that are paused or for which requests of running work wait, and why.
    pub fn awaited(&self, now: Time) -> BTreeMap<&str, Blocked> {
        let is_awaited = |limiter: &Limiter| !limiter.waiting.is_empty() || limiter.paused_until > Some(now);
        let awaited = self.limiters.iter().filter(|(_, limiter)| is_awaited(limiter));
        awaited.filter_map(|(source, limiter)| Some((source.as_str(), limiter.blocked(now)?))).collect()
    }

    /// Whether a crash would not forget one more request to the source. If it would, the store is asked to mend that.
    pub fn claim_allowance(&mut self, source: &str, now: Time) -> bool {
        !self.is_durable || self.limiters.get_mut(source).is_none_or(|limiter| limiter.claim_allowance(now))
    }

    pub fn record(&mut self, source: &str, now: Time) {
        self.limiters.get_mut(source).into_iter().for_each(|limiter| limiter.record(1, now));
    }

    /// For requests that were sent without asking.
    pub fn record_late(&mut self, source: &str, requests: u64, now: Time) {
        if let Some(limiter) = self.limiters.get_mut(source) {
            limiter.record(requests, now);
            limiter.credit.is_outdated = true;
        }
    }

    pub fn enqueue(&mut self, source: &str, ticket: Ticket, sender: Sender) {
        self.limiters.entry(source.to_owned()).or_default().waiting.push_back(Some((ticket, sender)));
    }

    /// Gives work that waits to start a place among the requests, which would otherwise take all that comes free.
    pub fn save_turn(&mut self, source: &str) {
        if let Some(limiter) = self.limiters.get_mut(source).filter(|limiter| !limiter.waiting.contains(&None)) {
            limiter.waiting.push_back(None);
        }
    }

    pub fn withdraw(&mut self, ticket: Ticket) {
        for limiter in self.limiters.values_mut() {
            limiter.waiting.retain(|waiting| waiting.is_none_or(|(own, _)| own != ticket));
        }
    }

    /// Counts and returns the waiting requests that may go now, up to the turn of work that waits to start.
    /// `is_suspended` is also told how many requests of that sender wait.
    pub fn serve(
        &mut self,
        now: Time,
        is_suspended: impl Fn(&str, Sender, &dyn Fn() -> usize) -> bool,
    ) -> Vec<(Ticket, Sender)> {
        let mut served = Vec::new();
        for (source, limiter) in &mut self.limiters {
            let mut place = 0;
            while let Some(&turn) = limiter.waiting.get(place)
                && limiter.blocked(now).is_none()
            {
                let alike = |sender| limiter.senders().filter(|other| *other == sender).count();
                if turn.is_some_and(|(_, sender)| is_suspended(source, sender, &|| alike(sender))) {
                    place += 1;
                    continue;
                }
                if self.is_durable && !limiter.claim_allowance(now) {
                    break;
                }
                let Some(Some(request)) = limiter.waiting.remove(place) else { break };
                limiter.record(1, now);
                served.push(request);
            }
        }
        served
    }

    pub fn next_deadline(&self, now: Time) -> Option<Time> {
        let awaited = self.limiters.values().filter(|limiter| limiter.waiting.iter().any(Option::is_some));
        awaited.filter_map(|limiter| limiter.blocked(now)).map(|blocked| blocked.until).min()
    }
}
