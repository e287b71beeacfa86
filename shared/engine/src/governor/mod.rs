//! The limits that change by themselves: with the clock, with a source's health, and after timeouts.
//!
//! Before each dispatch, the limit in force becomes the capacity of every need for that source. So starts, reasons and
//! the preemption of row threads treat it like any Max Threads. An element that is running cannot give its first thread
//! back, and has its requests suspended instead.

mod back_off;
mod limit;
mod monitor;
mod throttle;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use heddle_model::{Config, Kind, Level, Positive, Rename, SourceKind, SourceStatus, Span, Time, Waiting};

use self::limit::Governor;
use self::monitor::Monitor;
use self::throttle::Load;
use crate::dispatch::Demand;
use crate::ledger::{Ledger, Limit, Need, Owner};
use crate::rate::Sender;
use crate::{Action, ElementId, Engine, Ticket};

/// For so long after a limit changes, rows that were suspended in flight go on only as far as it has room for them.
/// No longer, since a row that seems to be in flight may be waiting for one of them.
const RESUMING: Span = Span(10_000);

#[derive(Default)]
pub(crate) struct Governors {
    by_source: BTreeMap<String, Governor>,
    /// The running elements whose requests are held back: by which source, and since when.
    suspended: BTreeMap<ElementId, (String, Time)>,
}

impl Governors {
    pub fn rename(&mut self, rename: &Rename) {
        rename.move_entry(Kind::Sources, &mut self.by_source);
    }

    fn of(&self, need: &Need) -> Option<&Governor> {
        if let Limit::Source(source) = &need.limit { self.by_source.get(&**source) } else { None }
    }

    fn closes(&self, demand: &Demand) -> bool {
        let is_closed =
            |need: &Need| self.of(need).and_then(Governor::by_window).is_some_and(|most| most < need.threads);
        demand.shared.iter().any(is_closed)
    }

    fn apply(&self, demand: &mut Demand) {
        // Work that waits for a window has no source's health read meanwhile, and must not be said to wait for that.
        let heeds_health = demand.heeds_health && !self.closes(demand);
        for need in &mut demand.shared {
            need.capacity = self.of(need).map(|governor| governor.capacity(heeds_health)).or(need.capacity);
        }
    }

    /// Whether the limit in force has no room for this sender at all. The earliest elements have what there is.
    fn excludes(&self, source: &str, sender: Sender, ledger: &Ledger) -> bool {
        match (self.variable_limit(source), sender) {
            (None, _) | (_, Sender::HealthCheck) => false,
            (Some(0), _) => true,
            (Some(limit), Sender::Element(element)) => {
                let (mut earlier, source) = (0, Limit::Source(source.into()));
                let reached = ledger.holders(&source).find(|(owner, threads)| {
                    earlier += if *owner < Owner::Element(element) { *threads } else { 0 };
                    *owner >= Owner::Element(element)
                });
                reached.is_some_and(|(owner, _)| owner == Owner::Element(element)) && earlier >= limit
            }
            (Some(_), Sender::Other) => false,
        }
    }

    /// By its windows and its health, for a source that has either.
    pub fn variable_limit(&self, source: &str) -> Option<u32> {
        self.by_source.get(source).filter(|governor| governor.is_variable())?.allowed()
    }

    /// `waiting` counts the sender's requests that wait.
    fn suspends(&self, source: &str, sender: Sender, waiting: &dyn Fn() -> usize, ledger: &Ledger, now: Time) -> bool {
        let (Some(limit), Sender::Element(element)) = (self.variable_limit(source), sender) else {
            return self.excludes(source, sender, ledger);
        };
        let (is_recent, key) = (now < self.by_source[source].told.1 + RESUMING, Limit::Source(source.into()));
        let is_own_row = |(owner, _): &(Owner, u32)| matches!(owner, Owner::RowThread(own, _) if *own == element);
        let rows_in_flight = || ledger.holders(&key).filter(is_own_row).count().saturating_sub(waiting());
        ledger.in_use(&key) > limit && is_recent && rows_in_flight() >= limit as usize
            || self.excludes(source, sender, ledger)
    }

    /// Why work that needs so many threads of a source has to wait, unless that is just its Max Threads.
    pub fn explain(&self, source: &str, needed: u32, now: Time) -> Option<Waiting> {
        self.by_source.get(source)?.explain(source, needed, now)
    }

    /// The threads that are left to requests which have timed out, and when the first comes back.
    pub fn abandoned(&self, source: &str) -> Option<(u32, Time)> {
        let back_off = &self.by_source.get(source)?.back_off;
        Some((back_off.threads(), back_off.next_end()?))
    }

    /// The running elements whose requests are held back, and why.
    pub fn suspended(&self, now: Time) -> impl Iterator<Item = (ElementId, Waiting)> {
        self.suspended.iter().filter_map(move |(id, (source, _))| Some((*id, self.explain(source, 1, now)?)))
    }

    pub fn is_suspended(&self, element: ElementId) -> bool {
        self.suspended.contains_key(&element)
    }

    /// Adds the limit in force to a source's status.
    pub fn describe(&self, source: &str, status: SourceStatus, now: Time) -> SourceStatus {
        let Some(governor) = self.by_source.get(source) else { return status };
        let (limit, health) = (governor.shown_limit(), governor.reading().cloned());
        SourceStatus { limit, limited_by: governor.explain(source, 1, now), health, ..status }
    }

    pub fn next_deadline(&self, now: Time) -> Option<Time> {
        let resumed = self.by_source.values().filter(|governor| governor.is_needed && governor.is_variable());
        let resumed = resumed.map(|governor| governor.told.1 + RESUMING).filter(|end| *end > now);
        self.by_source.values().filter_map(Governor::next_deadline).chain(resumed).min()
    }
}

impl Engine {
    pub(crate) fn configure_governors(&mut self, before: &Config, now: Time) {
        let (sources, governors) = (&self.config.sources, &mut self.governors.by_source);
        for (name, source) in sources.iter().filter(|(_, source)| source.has_variable_limits()) {
            governors.entry(name.clone()).or_default().max_threads = source.max_threads.map(Positive::get);
        }
        governors.retain(|name, governor| {
            let source = sources.get(name);
            let has_moved =
                before.sources.get(name).zip(source).is_some_and(|(old, new)| old.connection() != new.connection());
            let dropped = match (source.and_then(|source| source.health.clone()), &mut governor.monitor) {
                (Some(health), Some(monitor)) if health != monitor.health || has_moved => monitor.restart(health, now),
                (Some(_), Some(_)) => None,
                (health, monitor) => std::mem::replace(monitor, health.map(|health| Monitor::new(health, now)))
                    .and_then(|gone| gone.queued()),
            };
            dropped.into_iter().for_each(|ticket| self.rates.withdraw(ticket));
            governor.max_threads = source.and_then(|source| source.max_threads).map(Positive::get);
            governor.forget_period();
            let backs_off = governor.max_threads.is_some() && governor.back_off.threads() > 0;
            source.is_some_and(|source| source.has_variable_limits()) || backs_off
        });
    }

    /// Works out each source's limits for now, and gives them to all that waits or holds a row thread.
    pub(crate) fn bring_limits_into_force(&mut self) {
        if self.governors.by_source.is_empty() {
            return;
        }
        let (now, mut failed) = (self.now, Vec::new());
        for (name, governor) in &mut self.governors.by_source {
            let before = governor.reading().cloned();
            let is_new_period = governor.follow_clock(name, &self.config, now);
            if is_new_period && let Some(source) = self.config.sources.get(name) {
                self.rates.bring_into_force(name, governor.period.rate_limit(&source.rate_limit));
            }
            governor.back_off.pass_time(now);
            governor.monitor.iter_mut().for_each(|monitor| monitor.pass_time(now));
            let has_changed = governor.told.0 != governor.allowed();
            if has_changed {
                governor.told = (governor.allowed(), now);
            }
            if is_new_period || has_changed || before.as_ref() != governor.reading() {
                self.ledger.changed_sources.insert(name.as_str().into());
            }
            failed.extend(new_failure(before, governor).map(|error| (name.clone(), error)));
        }
        failed.into_iter().for_each(|(source, error)| self.log_failed_check(&source, &error));
        let lines = self.runs.values_mut().flat_map(|run| &mut run.lines).map(|line| &mut line.demand);
        let permits = self.permits.values_mut().map(|permit| &mut permit.demand);
        lines.chain(permits).for_each(|demand| self.governors.apply(demand));
    }

    /// To be called when all has started that can. Queues the health checks that are due.
    pub(crate) fn watch_sources(&mut self) {
        if self.governors.by_source.is_empty() && self.governors.suspended.is_empty() {
            return;
        }
        let (mut awaited, mut with_work) = (BTreeSet::<Arc<str>>::new(), BTreeSet::new());
        let lines = self.runs.values().filter(|_| !self.draining).flat_map(|run| run.contending_demands(&self.ledger));
        let permits = self.permits.values().filter(|permit| !permit.started).map(|permit| &permit.demand);
        for demand in lines.chain(permits) {
            let is_work = demand.heeds_health && !self.governors.closes(demand);
            for source in demand.sources().filter(|source| self.governors.by_source.contains_key(&***source)) {
                awaited.insert(source.clone());
                with_work.extend(is_work.then(|| source.clone()));
            }
        }
        let (mut suspended, mut due) = (BTreeMap::new(), Vec::new());
        for name in self.governors.by_source.keys() {
            let excluded =
                self.rates.senders(name).filter(|sender| self.governors.excludes(name, *sender, &self.ledger));
            let elements = excluded.filter_map(|sender| if let Sender::Element(id) = sender { Some(id) } else { None });
            suspended.extend(elements.map(|id| (id, name.clone())));
        }
        for (name, governor) in &mut self.governors.by_source {
            let (in_use, senders) =
                (self.ledger.in_use(&Limit::Source(name.as_str().into())), self.rates.senders(name).count());
            let (is_in_use, most) = (in_use > 0 || senders > 0, governor.by_window());
            governor.is_needed = is_in_use || awaited.contains(name.as_str());
            let Some(monitor) = &mut governor.monitor else { continue };
            let (has_work, queued) =
                ((is_in_use || with_work.contains(name.as_str())) && most != Some(0), monitor.queued());
            let was_dormant = monitor.is_dormant();
            let idle = suspended.values().filter(|source| *source == name).count() as u32;
            let threads = in_use.saturating_sub(idle);
            let load = Load { now: threads, peak: threads, is_short: with_work.contains(name.as_str()), most };
            due.extend(monitor.note_work(has_work, load, self.now).then(|| name.clone()));
            queued.filter(|_| !has_work).into_iter().for_each(|ticket| self.rates.withdraw(ticket));
            self.ledger.changed_sources.extend((was_dormant != monitor.is_dormant()).then(|| name.as_str().into()));
        }
        for source in due {
            let ticket = self.ticket();
            self.monitor(&source).into_iter().for_each(|monitor| monitor.queue(ticket));
            self.rates.enqueue(&source, ticket, Sender::HealthCheck);
        }
        self.time_suspensions(suspended);
    }

    fn monitor(&mut self, source: &str) -> Option<&mut Monitor> {
        self.governors.by_source.get_mut(source)?.monitor.as_mut()
    }

    fn time_suspensions(&mut self, present: BTreeMap<ElementId, String>) {
        for (id, (_, since)) in self.governors.suspended.extract_if(.., |id, _| !present.contains_key(id)) {
            let element = self.runs.get_mut(&id.run).and_then(|run| run.elements.get_mut(id.index));
            if let Some(attempt) = element.and_then(|element| element.attempts.last_mut()) {
                attempt.suspended_seconds += (self.now - since.max(attempt.started_at)).seconds();
            }
        }
        for (id, source) in present {
            self.governors.suspended.entry(id).or_insert((String::new(), self.now)).0 = source;
        }
    }

    /// Lets the waiting requests go that the rates and the limits in force have room for.
    pub(crate) fn serve_requests(&mut self) {
        let (governors, ledger, now) = (&self.governors, &self.ledger, self.now);
        let served =
            self.rates.serve(now, |source, sender, waiting| governors.suspends(source, sender, waiting, ledger, now));
        for (ticket, sender) in served {
            if sender != Sender::HealthCheck {
                self.actions.push(Action::Proceed(ticket));
                continue;
            }
            for (source, governor) in &mut self.governors.by_source {
                if let Some(monitor) = governor.monitor.as_mut().filter(|monitor| monitor.queued() == Some(ticket)) {
                    monitor.start(ticket, now);
                    self.actions.push(Action::Check { ticket, source: source.clone() });
                }
            }
        }
    }

    /// A health check has really ended, with a reading or with why it has none.
    pub fn checked(&mut self, ticket: Ticket, answer: Result<f64, String>, now: Time) {
        let is_checking = |governor: &Governor| governor.monitor.as_ref().is_some_and(|own| own.is_checking(ticket));
        let Some((source, governor)) = self.governors.by_source.iter_mut().find(|(_, own)| is_checking(own)) else {
            return;
        };
        let before = governor.reading().cloned();
        governor.monitor.iter_mut().for_each(|monitor| monitor.answered(answer.clone(), now));
        self.ledger.changed_sources.insert(source.as_str().into());
        if let Some((source, error)) = new_failure(before, governor).map(|error| (source.clone(), error)) {
            self.log_failed_check(&source, &error);
        }
    }

    fn log_failed_check(&mut self, source: &str, error: &str) {
        let message = format!("The health check of {source} has failed, which counts as unhealthy: {error}");
        for run in self.runs.values_mut() {
            if run.lines.iter().flat_map(|line| line.demand.sources()).any(|own| **own == *source) {
                run.log(None, Level::Warning, message.clone(), self.now);
            }
        }
    }

    /// Work that holds these threads has timed out, and the APIs among its sources may go on with its requests.
    pub(crate) fn back_off(&mut self, is_its_own: impl Fn(Owner) -> bool, timeout: Span, now: Time) {
        let apis = self.config.sources.iter().filter(|(_, source)| source.kind == SourceKind::Http);
        for (name, source) in apis.filter(|(_, source)| source.has_thread_limit()) {
            let limit = Limit::Source(name.as_str().into());
            let threads =
                self.ledger.holders(&limit).filter(|(owner, _)| is_its_own(*owner)).map(|(_, threads)| threads);
            if let threads @ 1.. = threads.sum() {
                let governor = self.governors.by_source.entry(name.clone()).or_default();
                governor.max_threads = source.max_threads.map(Positive::get);
                governor.back_off.timed_out(threads, timeout, now);
            }
        }
    }
}

/// The error of a check that has failed where the one before did not.
fn new_failure(before: Option<heddle_model::HealthReading>, governor: &Governor) -> Option<String> {
    governor.reading()?.error.clone().filter(|_| before.is_none_or(|before| before.error.is_none()))
}
