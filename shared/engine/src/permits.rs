//! Threads that are taken outside a run's lines: for a preview, a `when` query or an event, or as further row threads.
//! They count against a source's limits like any other.

use std::collections::BTreeSet;
use std::sync::Arc;

use heddle_model::{Kind, Rename, Source, Span, Threads, Time, Waiting};

use crate::dispatch::Demand;
use crate::ledger::{Need, Owner};
use crate::rate::Sender;
use crate::{Action, ElementId, Engine, Ticket};

pub(crate) struct Permit {
    pub purpose: Purpose,
    /// It takes one thread of each.
    sources: Vec<String>,
    pub demand: Demand,
    pub started: bool,
    pub started_at: Time,
    /// For a row thread: it has been asked back.
    pub preempted: bool,
    /// For a row thread: a collector may have had it from an earlier server, and has yet to say.
    is_presumed: bool,
}

#[derive(Clone)]
pub(crate) enum Purpose {
    /// With what it is shown as.
    Other(String),
    /// The test of a connection.
    Test,
    /// A trigger's `when` query, for the firing that was due at that time.
    Ask(String, Time),
    RowThread(ElementId),
    /// With the name of its gateway.
    Event(String),
}

impl Permit {
    pub fn owner(&self, ticket: Ticket) -> Owner {
        match self.purpose {
            Purpose::RowThread(element) => Owner::RowThread(element, ticket),
            _ => Owner::Permit(ticket),
        }
    }

    pub fn gateway(&self) -> Option<&str> {
        match &self.purpose {
            Purpose::Event(gateway) => Some(gateway),
            _ => None,
        }
    }

    pub fn rename(&mut self, rename: &Rename) {
        rename.apply(Kind::Sources, &mut self.sources);
        if let Purpose::Event(gateway) = &mut self.purpose {
            rename.apply(Kind::Gateways, [gateway]);
        }
    }

    pub fn element(&self) -> Option<ElementId> {
        match self.purpose {
            Purpose::RowThread(element) => Some(element),
            _ => None,
        }
    }
}

impl Engine {
    /// Asks for one thread of each source, and one request to the first. [`Action::Proceed`] follows when all are there.
    pub fn request_permit(&mut self, sources: Vec<String>, label: String) -> Ticket {
        self.add_permit(sources, Purpose::Other(label))
    }

    /// The same for the test of a connection, which the source's health does not hold back.
    pub fn request_test(&mut self, sources: Vec<String>) -> Ticket {
        self.add_permit(sources, Purpose::Test)
    }

    /// Asks for one more row thread for a running element: a thread of each of these sources.
    /// [`Action::Proceed`] follows when they are free, and [`Action::Preempt`] when others have the better claim.
    pub fn request_row_thread(&mut self, element: ElementId, sources: Vec<String>) -> Option<Ticket> {
        let is_running = self.runs.get(&element.run).is_some_and(|run| run.is_running(element.index));
        is_running.then(|| self.add_permit(sources, Purpose::RowThread(element)))
    }

    /// Counts as many row threads for an element on a collector as it may have kept from an earlier server.
    pub(crate) fn presume_row_threads(&mut self, id: ElementId) {
        let Some((_, element)) = self.element(id) else { return };
        let Some(pipeline) = self.config.pipeline_of(&element.name) else { return };
        let sources = self.config.lent_sources(pipeline);
        if !sources.iter().filter_map(|source| self.config.sources.get(source)).any(Source::has_thread_limit) {
            return;
        }
        let wanted = if element.auto { Threads::MOST_AUTO } else { element.row_threads };
        let threads = sources.iter().filter_map(|source| self.config.max_threads(source)).fold(wanted, u32::min);
        for _ in u32::from(!pipeline.is_streaming())..threads {
            self.count_row_thread(id, sources.clone(), true);
        }
    }

    /// A collector has said how many row threads an element has. They take the place of those that were presumed, and
    /// are granted at once, beyond the limit if need be.
    pub fn resume_row_threads(&mut self, element: ElementId, sources: &[String], threads: usize) -> Vec<Ticket> {
        let is_presumed = |_: &Ticket, permit: &mut Permit| permit.is_presumed && permit.element() == Some(element);
        for (ticket, permit) in self.permits.extract_if(.., is_presumed) {
            self.ledger.release(permit.owner(ticket));
        }
        let is_running = self.runs.get(&element.run).is_some_and(|run| run.is_running(element.index));
        let threads = if is_running { threads } else { 0 };
        let tickets = Vec::from_iter((0..threads).map(|_| self.count_row_thread(element, sources.to_vec(), false)));
        self.actions.extend(tickets.iter().copied().map(Action::Proceed));
        tickets
    }

    fn count_row_thread(&mut self, element: ElementId, sources: Vec<String>, is_presumed: bool) -> Ticket {
        let ticket = self.add_permit(sources, Purpose::RowThread(element));
        if let Some(permit) = self.permits.get_mut(&ticket) {
            (permit.started, permit.is_presumed) = (true, is_presumed);
            permit.demand.take(permit.owner(ticket), &mut self.ledger);
        }
        ticket
    }

    /// Asks for one more request to a source, for a running element or a permit. [`Action::Proceed`] follows.
    pub fn request(&mut self, source: &str, element: Option<ElementId>) -> Ticket {
        let ticket = self.ticket();
        self.rates.enqueue(self.config.resolve(source), ticket, element.map_or(Sender::Other, Sender::Element));
        ticket
    }

    /// Counts requests that were sent without asking, as by a collector that was cut off.
    pub fn count_requests(&mut self, source: &str, requests: u32, now: Time) {
        self.rates.record_late(source, requests.into(), now);
    }

    /// The work of a permit has reached its timeout. It is told before the permit is released.
    pub fn timed_out(&mut self, ticket: Ticket, timeout: Span, now: Time) {
        self.back_off(|owner| owner == Owner::Permit(ticket), timeout, now);
    }

    /// Until when each source has asked for quiet.
    pub fn pauses(&self) -> impl Iterator<Item = (&str, Time)> {
        self.rates.pauses()
    }

    /// A source has asked for quiet. Until then nothing that reads it starts, and no request to it proceeds.
    pub fn pause(&mut self, source: &str, until: Time) {
        self.rates.pause(self.config.resolve(source), until);
        self.tune_for_refusal(self.config.clone().resolve(source));
    }

    /// A permit has ended, or it or a request is no longer wanted.
    pub fn release(&mut self, ticket: Ticket) {
        match self.permits.remove(&ticket) {
            Some(permit) => self.ledger.release(permit.owner(ticket)),
            None => self.rates.withdraw(ticket),
        }
    }

    pub(crate) fn release_row_threads_of(&mut self, element: ElementId) {
        for (ticket, row_permit) in self.permits.extract_if(.., |_, permit| permit.element() == Some(element)) {
            self.ledger.release(row_permit.owner(ticket));
        }
    }

    /// Why a permit has not started.
    pub fn permit_waits_for(&self, ticket: Ticket) -> Option<Waiting> {
        let permit = self.permits.get(&ticket).filter(|permit| !permit.started)?;
        self.explain_demand(&permit.demand)
    }

    pub(crate) fn add_permit(&mut self, sources: Vec<String>, purpose: Purpose) -> Ticket {
        let (ticket, demand) = (self.ticket(), self.permit_demand(&sources, &purpose));
        let permit = Permit {
            purpose,
            sources,
            demand,
            started: false,
            started_at: self.now,
            preempted: false,
            is_presumed: false,
        };
        self.permits.insert(ticket, permit);
        ticket
    }

    pub(crate) fn configure_permits(&mut self) {
        let mut permits = std::mem::take(&mut self.permits);
        permits.values_mut().for_each(|permit| permit.demand = self.permit_demand(&permit.sources, &permit.purpose));
        self.permits = permits;
    }

    /// After a rename, counts the threads that are held under the new names, so that no limit is exceeded.
    pub(crate) fn recount_permits(&mut self) {
        for (ticket, permit) in self.permits.iter_mut().filter(|(_, permit)| permit.started) {
            self.ledger.release(permit.owner(*ticket));
            permit.demand.take(permit.owner(*ticket), &mut self.ledger);
        }
    }

    fn permit_demand(&self, sources: &[String], purpose: &Purpose) -> Demand {
        let resolved = || sources.iter().map(|source| Arc::<str>::from(self.config.resolve(source)));
        let need = |source: Arc<str>| Need::of_source(&source, 1, &self.config);
        // A row thread pays for each request when it has one to send.
        let first_request = resolved().next().filter(|_| !matches!(purpose, Purpose::RowThread(_)));
        let needs = resolved().collect::<BTreeSet<_>>().into_iter().map(need).collect();
        let mut demand = Demand::new(first_request, Vec::new(), needs);
        demand.heeds_health = !matches!(purpose, Purpose::Test);
        if let Purpose::Event(gateway) = purpose {
            self.add_pool_needs(gateway, &mut demand);
        }
        demand
    }

    pub(crate) fn start_permit(&mut self, ticket: Ticket) {
        let Some(permit) = self.permits.get_mut(&ticket) else { return };
        (permit.started, permit.started_at) = (true, self.now);
        permit.demand.take(permit.owner(ticket), &mut self.ledger);
        permit.demand.origin.iter().for_each(|origin| self.rates.record(origin, self.now));
        self.actions.push(match permit.purpose.clone() {
            Purpose::Ask(trigger, due) => Action::Ask { ticket, trigger, due },
            _ => Action::Proceed(ticket),
        });
    }
}
