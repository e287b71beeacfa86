//! Work outside a run, such as a preview or a `when` query. It counts against a source's limits like any other.

use std::sync::Arc;

use heddle_model::{Time, Waiting};

use crate::dispatch::Demand;
use crate::ledger::{Limit, Need, Owner};
use crate::{Action, Engine, Ticket};

pub(crate) struct Errand {
    pub label: String,
    pub source: String,
    /// For a `when` query: the trigger, and the time that its firing was due.
    pub asks_for: Option<(String, Time)>,
    pub demand: Demand,
    pub started: bool,
}

impl Engine {
    /// Asks for one thread of a source, and one request. [`Action::Proceed`] follows when both are there.
    pub fn errand(&mut self, source: &str, label: String) -> Ticket {
        self.add_errand(source, label, None)
    }

    /// Asks for one more request to a source, for work that is running. [`Action::Proceed`] follows.
    pub fn request(&mut self, source: &str) -> Ticket {
        let ticket = self.ticket();
        self.rates.enqueue(self.config.resolve(source), ticket);
        ticket
    }

    /// An errand has ended, or an errand or a request is no longer wanted.
    pub fn release(&mut self, ticket: Ticket) {
        match self.errands.remove(&ticket) {
            Some(_) => self.ledger.release(Owner::Errand(ticket)),
            None => self.rates.withdraw(ticket),
        }
    }

    /// Why an errand has not started.
    pub fn errand_waits_for(&self, ticket: Ticket) -> Option<Waiting> {
        let errand = self.errands.get(&ticket).filter(|errand| !errand.started)?;
        self.explain_demand(&errand.demand)
    }

    pub(crate) fn add_errand(&mut self, source: &str, label: String, asks_for: Option<(String, Time)>) -> Ticket {
        let (ticket, demand) = (self.ticket(), self.errand_demand(source));
        self.errands.insert(ticket, Errand { label, source: source.to_owned(), asks_for, demand, started: false });
        ticket
    }

    pub(crate) fn configure_errands(&mut self) {
        let mut errands = std::mem::take(&mut self.errands);
        errands.values_mut().for_each(|errand| errand.demand = self.errand_demand(&errand.source));
        self.errands = errands;
    }

    fn errand_demand(&self, source: &str) -> Demand {
        let origin: Arc<str> = self.config.resolve(source).into();
        let need = Need { limit: Limit::Source(origin.clone()), threads: 1, capacity: self.config.max_threads(source) };
        Demand::new(origin, Vec::new(), vec![need])
    }

    pub(crate) fn start_errand(&mut self, ticket: Ticket) {
        let Some(errand) = self.errands.get_mut(&ticket) else { return };
        errand.started = true;
        errand.demand.take(Owner::Errand(ticket), &mut self.ledger);
        self.rates.record(&errand.demand.origin, self.now);
        self.actions.push(match errand.asks_for.clone() {
            Some((trigger, due)) => Action::Ask { ticket, trigger, due },
            None => Action::Proceed(ticket),
        });
    }
}
