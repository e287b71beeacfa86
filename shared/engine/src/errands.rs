//! Threads that are taken outside a run's lines: for a preview, a `when` query or an event, or as further row threads.
//! They count against a source's limits like any other.

use std::collections::BTreeSet;
use std::sync::Arc;

use heddle_model::{Time, Waiting};

use crate::dispatch::Demand;
use crate::ledger::{Limit, Need, Owner};
use crate::{Action, ElementId, Engine, Ticket};

pub(crate) struct Errand {
    pub purpose: Purpose,
    /// It takes one thread of each.
    sources: Vec<String>,
    pub demand: Demand,
    pub started: bool,
    /// For a loan: it has been asked back.
    pub recalled: bool,
}

#[derive(Clone)]
pub(crate) enum Purpose {
    /// With what it is shown as.
    Other(String),
    /// A trigger's `when` query, for the firing that was due at that time.
    Ask(String, Time),
    Loan(ElementId),
    /// With the name of its gateway.
    Event(String),
}

impl Errand {
    pub fn owner(&self, ticket: Ticket) -> Owner {
        match self.purpose {
            Purpose::Loan(element) => Owner::Loan(element, ticket),
            _ => Owner::Errand(ticket),
        }
    }

    pub fn gateway(&self) -> Option<&str> {
        match &self.purpose {
            Purpose::Event(gateway) => Some(gateway),
            _ => None,
        }
    }

    pub fn borrower(&self) -> Option<ElementId> {
        match self.purpose {
            Purpose::Loan(element) => Some(element),
            _ => None,
        }
    }
}

impl Engine {
    /// Asks for one thread of each source, and one request to the first. [`Action::Proceed`] follows when all are there.
    pub fn errand(&mut self, sources: Vec<String>, label: String) -> Ticket {
        self.add_errand(sources, Purpose::Other(label))
    }

    /// Asks for one more row thread for a running element: a thread of each of these sources.
    /// [`Action::Proceed`] follows when they are free, and [`Action::Recall`] when others have the better claim.
    pub fn borrow(&mut self, element: ElementId, sources: Vec<String>) -> Option<Ticket> {
        let is_running = self.runs.get(&element.run).is_some_and(|run| run.is_running(element.index));
        is_running.then(|| self.add_errand(sources, Purpose::Loan(element)))
    }

    /// Asks for one more request to a source, for work that is running. [`Action::Proceed`] follows.
    pub fn request(&mut self, source: &str) -> Ticket {
        let ticket = self.ticket();
        self.rates.enqueue(self.config.resolve(source), ticket);
        ticket
    }

    /// A source has asked for quiet. Until then nothing that reads it starts, and no request to it proceeds.
    pub fn pause(&mut self, source: &str, until: Time) {
        self.rates.pause(self.config.resolve(source), until);
    }

    /// An errand or a loan has ended, or it or a request is no longer wanted.
    pub fn release(&mut self, ticket: Ticket) {
        match self.errands.remove(&ticket) {
            Some(errand) => self.ledger.release(errand.owner(ticket)),
            None => self.rates.withdraw(ticket),
        }
    }

    pub(crate) fn release_loans_of(&mut self, element: ElementId) {
        for (ticket, loan) in self.errands.extract_if(.., |_, errand| errand.borrower() == Some(element)) {
            self.ledger.release(loan.owner(ticket));
        }
    }

    /// Why an errand has not started.
    pub fn errand_waits_for(&self, ticket: Ticket) -> Option<Waiting> {
        let errand = self.errands.get(&ticket).filter(|errand| !errand.started)?;
        self.explain_demand(&errand.demand)
    }

    pub(crate) fn add_errand(&mut self, sources: Vec<String>, purpose: Purpose) -> Ticket {
        let (ticket, demand) = (self.ticket(), self.errand_demand(&sources, &purpose));
        self.errands.insert(ticket, Errand { purpose, sources, demand, started: false, recalled: false });
        ticket
    }

    pub(crate) fn configure_errands(&mut self) {
        let mut errands = std::mem::take(&mut self.errands);
        errands.values_mut().for_each(|errand| errand.demand = self.errand_demand(&errand.sources, &errand.purpose));
        self.errands = errands;
    }

    fn errand_demand(&self, sources: &[String], purpose: &Purpose) -> Demand {
        let resolved = || sources.iter().map(|source| Arc::<str>::from(self.config.resolve(source)));
        let need = |source: Arc<str>| Need {
            capacity: self.config.max_threads(&source),
            limit: Limit::Source(source),
            threads: 1,
        };
        // A row thread pays for each request when it has one to send.
        let first_request = resolved().next().filter(|_| !matches!(purpose, Purpose::Loan(_)));
        let needs = resolved().collect::<BTreeSet<_>>().into_iter().map(need).collect();
        let mut demand = Demand::new(first_request, Vec::new(), needs);
        if let Purpose::Event(gateway) = purpose {
            self.add_pool_needs(gateway, &mut demand);
        }
        demand
    }

    pub(crate) fn start_errand(&mut self, ticket: Ticket) {
        let Some(errand) = self.errands.get_mut(&ticket) else { return };
        errand.started = true;
        errand.demand.take(errand.owner(ticket), &mut self.ledger);
        errand.demand.origin.iter().for_each(|origin| self.rates.record(origin, self.now));
        self.actions.push(match errand.purpose.clone() {
            Purpose::Ask(trigger, due) => Action::Ask { ticket, trigger, due },
            _ => Action::Proceed(ticket),
        });
    }
}
