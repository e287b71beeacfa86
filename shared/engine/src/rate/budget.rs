//! Makes a source's log of requests outlast the process, without a commit for each request.
//!
//! What is stored is the log and an allowance of requests ahead of it. No request goes beyond a stored allowance, and
//! after a crash all of it counts as used. Once the source rests, the exact log is stored with no allowance.

use heddle_model::{Kind, Source, Span, Time};
use serde::{Deserialize, Serialize};

use super::Limiter;
use crate::ledger::Limit;
use crate::{Changes, Engine};

const ALLOWANCE_LASTS: Span = Span::MINUTE;
/// An allowance is as many requests as were sent within this time, so that it is renewed every few seconds.
const RECENT: Span = Span(10_000);
/// A rate with a period up to this needs no count: after a crash, one period is waited out.
const SHORT_PERIOD: Span = Span(10_000);
const RESTS_AFTER: Span = Span(5_000);

/// What is stored of one source.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Budget {
    /// How many requests were sent by each time, since the time before.
    pub sent: Vec<(Time, u64)>,
    /// So many more may have been sent by this time.
    pub allowance: Option<(Time, u64)>,
    /// With the digest of the connection that was asked to pause.
    pub paused_until: Option<(Time, u16)>,
    /// From then on it limits nothing.
    pub expires_at: Time,
}

/// In totals of the log.
#[derive(Clone, Copy, Default)]
struct Allowance {
    renew_at: u64,
    ends_at: u64,
    until: Option<Time>,
}

#[derive(Default)]
pub(super) struct Credit {
    stored: Allowance,
    /// It is on its way to the store, so a crash may leave either.
    storing: Option<Allowance>,
    used_at: Time,
    /// A request waits for an allowance.
    pub is_awaited: bool,
    /// The budget has changed in a way that no allowance covers.
    pub is_outdated: bool,
    pub is_settled: bool,
}

impl Credit {
    /// For rates that have changed.
    pub fn revoke(&mut self) {
        self.stored.ends_at = 0;
        self.storing.iter_mut().for_each(|storing| storing.ends_at = 0);
    }

    pub fn note_use(&mut self, now: Time) {
        self.used_at = now;
    }
}

impl Limiter {
    pub(super) fn has_allowance(&self, now: Time) -> bool {
        let covers = |allowance: &Allowance| self.sent.total() < allowance.ends_at && Some(now) < allowance.until;
        self.all_rates.is_empty() || covers(&self.credit.stored) && self.credit.storing.iter().all(covers)
    }

    pub(super) fn restore(&mut self, budget: Budget, source: &Source, now: Time) {
        for (time, requests) in budget.sent.into_iter().chain(budget.allowance) {
            self.sent.add(time.min(now), requests);
        }
        let pause = budget.paused_until.filter(|(_, digest)| *digest == source.connection_digest());
        self.paused_until = self.paused_until.max(pause.map(|(until, _)| until));
    }

    /// With no allowance.
    pub(super) fn budget(&self, source: Option<&Source>, now: Time) -> Budget {
        let paused_until = self.paused_until.filter(|until| *until > now);
        let expires_at = (now + ALLOWANCE_LASTS + self.memory()).max(paused_until.unwrap_or(now));
        let paused_until = paused_until.and_then(|until| Some((until, source?.connection_digest())));
        Budget { sent: self.sent.summary(now), allowance: None, paused_until, expires_at }
    }

    /// From 1% to 10% of the smallest quota, which is the most that a crash can cost.
    fn next_allowance(&self, now: Time) -> (Allowance, u64) {
        let requests = |is_long: bool| {
            let rates = self.all_rates.iter().filter(move |rate| (rate.per > SHORT_PERIOD) == is_long);
            rates.map(|rate| u64::from(rate.requests))
        };
        let (total, until) = (self.sent.total(), Some(now + ALLOWANCE_LASTS));
        match requests(true).min() {
            Some(quota) => {
                let size = self.sent.count_within(RECENT, now).clamp(quota / 100, quota / 10).max(2);
                (Allowance { renew_at: total + size / 2 + 1, ends_at: total + size, until }, size)
            }
            None => (Allowance { renew_at: u64::MAX, ends_at: u64::MAX, until }, requests(false).max().unwrap_or(0)),
        }
    }

    /// What to store now, if anything. `has_ended` is whether the source's work is known to be over.
    fn take_budget(&mut self, source: Option<&Source>, is_in_use: bool, has_ended: bool, now: Time) -> Option<Budget> {
        let Credit { stored, storing: None, used_at, is_awaited, is_outdated, is_settled } = self.credit else {
            return None;
        };
        let (is_open, since_use) = (stored.until.is_some(), now - used_at);
        let rests = !is_in_use && (has_ended || since_use >= RESTS_AFTER) || Some(now) >= stored.until;
        let stays_open = is_awaited || is_open && !rests;
        let runs_low = self.sent.total() >= stored.renew_at
            || stored.until.is_some_and(|until| until - used_at < Span(ALLOWANCE_LASTS.0 / 2));
        if !(is_awaited || is_outdated || is_open && (rests || runs_low)) {
            return None;
        }
        let (allowance, size) = if stays_open { self.next_allowance(now) } else { Default::default() };
        let used_at = if is_awaited { now } else { used_at };
        self.credit = Credit { stored, storing: Some(allowance), used_at, is_settled, ..Credit::default() };
        Some(Budget { allowance: allowance.until.map(|until| (until, size)), ..self.budget(source, now) })
    }
}

impl Engine {
    /// Takes up the stored budgets, by the IDs of their sources. From then on, requests wait for a stored allowance:
    /// store the `budgets` of all changes, and say so with [`Self::budgets_stored`].
    pub fn keep_budgets(&mut self, stored: impl IntoIterator<Item = (String, Budget)>, now: Time) {
        self.rates.is_durable = true;
        self.rates.dormant.extend(stored);
        self.configure(self.config.clone(), now);
    }

    /// Whether the next changes have a budget that work waits for.
    pub fn awaits_budgets(&self) -> bool {
        self.rates.limiters.values().any(|limiter| limiter.credit.is_awaited)
    }

    /// All budgets that have been taken are stored.
    pub fn budgets_stored(&mut self) {
        for credit in self.rates.limiters.values_mut().map(|limiter| &mut limiter.credit) {
            credit.stored = credit.storing.take().unwrap_or(credit.stored);
        }
    }

    /// Has the next changes give up all allowances, for a process that is about to end. No request gets a new one.
    pub fn settle_budgets(&mut self) {
        for credit in self.rates.limiters.values_mut().map(|limiter| &mut limiter.credit) {
            credit.is_outdated |= credit.stored.until.take().is_some();
            (credit.is_awaited, credit.is_settled) = (false, true);
        }
    }

    pub(crate) fn take_budget_changes(&mut self, changes: &mut Changes) {
        let has_ended = changes.runs.iter().any(|change| change.run.status.has_ended());
        for (source, limiter) in self.rates.limiters.iter_mut().filter(|_| self.rates.is_durable) {
            let is_in_use = self.ledger.in_use(&Limit::Source(source.as_str().into())) > 0;
            let budget = limiter.take_budget(self.config.sources.get(source), is_in_use, has_ended, self.now);
            changes.budgets.extend(budget.map(|budget| (self.config.id(Kind::Sources, source).to_owned(), budget)));
        }
    }
}
