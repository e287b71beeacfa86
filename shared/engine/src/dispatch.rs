//! Decides what starts next.
//!
//! Work stands in lines, each of which needs the same threads, so only the head of each line is looked at.
//! The heads that their own run has room for then contend for the sources, in a fair order.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use heddle_model::{Rate, RunId, Time};

use crate::ledger::{Ledger, Limit, Need, Owner};
use crate::rate::Rates;
use crate::{Action, ElementId, Engine, Ticket};

/// Why work may not start.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Refusal {
    Stage,
    Full(Need),
    Reserved(Need, Owner),
    Rate(Rate, Time),
}

/// What a line or an errand needs in order to start, and how it last fared.
#[derive(Clone, Debug)]
pub(crate) struct Demand {
    pub origin: Arc<str>,
    /// The limits of its own run.
    pub own: Vec<Need>,
    /// The limits that it shares with everything else.
    pub shared: Vec<Need>,
    pub refusal: Option<Refusal>,
    /// Threads that come free at these limits are held for it. They are only those that have refused it,
    /// so that waiting for a full source does not hold up an idle one.
    refused_by: BTreeSet<Limit>,
}

impl Demand {
    pub fn new(origin: Arc<str>, own: Vec<Need>, shared: Vec<Need>) -> Self {
        Self { origin, own, shared, refusal: None, refused_by: BTreeSet::new() }
    }

    fn capped(&self) -> impl Iterator<Item = &Need> {
        self.shared.iter().filter(|need| need.capacity.is_some())
    }

    /// The sources at which it competes with other work.
    fn contested<'a>(&'a self, rates: &Rates) -> impl Iterator<Item = &'a Limit> {
        let origin = rates.limits(&self.origin).then(|| Limit::Source(self.origin.clone()));
        let is_contested = move |need: &&Need| need.capacity.is_some() || Some(&need.limit) == origin.as_ref();
        self.shared.iter().filter(is_contested).map(|need| &need.limit)
    }

    pub fn take(&mut self, owner: Owner, ledger: &mut Ledger) {
        ledger.take(owner, &self.own);
        ledger.take(owner, &self.shared);
        self.refused_by.clear();
    }
}

/// When a run last took or returned a thread of each source, counted in tickets.
pub(crate) struct Turns {
    arrived: Ticket,
    served: BTreeMap<Limit, Ticket>,
}

impl Turns {
    pub fn new(arrived: Ticket) -> Self {
        Self { arrived, served: BTreeMap::new() }
    }

    pub fn serve(&mut self, demand: &Demand, at: Ticket) {
        self.served.extend(demand.shared.iter().map(|need| (need.limit.clone(), at)));
    }

    fn waiting_since(&self, demand: &Demand, rates: &Rates) -> Ticket {
        demand.contested(rates).filter_map(|limit| self.served.get(limit)).max().copied().unwrap_or(self.arrived)
    }
}

#[derive(Clone, Copy)]
enum Place {
    Line(RunId, usize),
    Errand(Ticket),
}

struct Contender<'a> {
    place: Place,
    head: Owner,
    demand: &'a mut Demand,
    /// What its run holds of the capped sources that it needs. The run that holds least goes first.
    share: u32,
    /// Among equal shares, the one that has waited longest goes first.
    turn: Ticket,
    /// Its head's place in the order of its run.
    rank: usize,
}

/// What the contenders that have had their say are owed.
#[derive(Default)]
struct Owed {
    threads: BTreeMap<Limit, (u32, Owner)>,
    requests: BTreeSet<Arc<str>>,
}

impl Owed {
    /// Whether the contender may start. Either way, those after it must leave it what it is owed.
    fn admits(&mut self, contender: &mut Contender<'_>, ledger: &Ledger, rates: &Rates, now: Time) -> bool {
        let demand = &mut *contender.demand;
        demand.refusal = None;
        for need in demand.shared.iter().filter(|need| need.capacity.is_some()) {
            let refusal = match self.threads.get(&need.limit) {
                _ if !ledger.has_room(need, 0) => Refusal::Full(need.clone()),
                Some((owed, first)) if !ledger.has_room(need, *owed) => Refusal::Reserved(need.clone(), *first),
                _ => continue,
            };
            demand.refusal.get_or_insert(refusal);
            demand.refused_by.insert(need.limit.clone());
        }
        if demand.refusal.is_none()
            && let Some((rate, until)) = rates.blocked(&demand.origin, now)
        {
            // Holding threads through what may be hours would starve work that needs no request there.
            demand.refusal = Some(Refusal::Rate(rate, until));
            return false;
        }
        let admitted =
            demand.refusal.is_none() && (!rates.limits(&demand.origin) || self.requests.insert(demand.origin.clone()));
        for need in demand.capped().filter(|need| admitted || demand.refused_by.contains(&need.limit)) {
            self.threads.entry(need.limit.clone()).or_insert((0, contender.head)).0 += need.threads;
        }
        admitted
    }
}

impl Engine {
    /// Starts work until nothing more fits. Each line is left with the reason why its head does not.
    pub(crate) fn dispatch(&mut self) {
        while let Some(place) = self.next_to_start() {
            match place {
                Place::Line(run, line) => self.start_head(run, line),
                Place::Errand(ticket) => self.start_errand(ticket),
            }
        }
    }

    fn next_to_start(&mut self) -> Option<Place> {
        let ledger = &self.ledger;
        let mut contenders = Vec::new();
        for (&id, run) in &mut self.runs {
            run.park_busy_pipelines(ledger);
            let open_stage = run.open_stage();
            for (number, line) in run.lines.iter_mut().enumerate() {
                let Some(&(rank, index)) = line.ready.first() else { continue };
                let demand = &mut line.demand;
                if open_stage.is_some_and(|open| line.stage > open) {
                    demand.refusal = Some(Refusal::Stage);
                } else if let Some(full) = demand.own.iter().find(|need| !ledger.has_room(need, 0)) {
                    demand.refusal = Some(Refusal::Full(full.clone()));
                } else {
                    let share = demand.capped().map(|need| ledger.in_use_by(&need.limit, id)).sum();
                    let turn = run.turns.waiting_since(demand, &self.rates);
                    let head = Owner::Element(ElementId { run: id, index });
                    contenders.push(Contender { place: Place::Line(id, number), head, demand, share, turn, rank });
                }
            }
        }
        for (&ticket, errand) in self.errands.iter_mut().filter(|(_, errand)| !errand.started) {
            let (place, head) = (Place::Errand(ticket), Owner::Errand(ticket));
            contenders.push(Contender { place, head, demand: &mut errand.demand, share: 0, turn: ticket, rank: 0 });
        }
        contenders.sort_by_key(|contender| (contender.share, contender.turn, contender.rank));

        let mut owed = Owed::default();
        contenders.retain_mut(|contender| owed.admits(contender, ledger, &self.rates, self.now));
        // Fairness picks the run; the run's own order picks among its lines.
        let run = contenders.first()?.head.run();
        let of_that_run = contenders.iter().filter(|contender| contender.head.run() == run);
        of_that_run.min_by_key(|contender| contender.rank).map(|contender| contender.place)
    }

    fn start_head(&mut self, id: RunId, line: usize) {
        let turn = self.ticket();
        let Some(run) = self.runs.get_mut(&id) else { return };
        let Some((_, index)) = run.lines[line].ready.pop_first() else { return };
        let demand = &run.lines[line].demand;
        self.rates.record(&demand.origin, self.now);
        run.note_turn(index, turn);
        run.claim(index, &mut self.ledger);
        run.start(index, &self.config, self.now);
        self.actions.push(Action::Start(ElementId { run: id, index }));
    }

    /// When a line or an errand that waits for a rate limit may go.
    pub(crate) fn rate_deadline(&self) -> Option<Time> {
        let lines = self.runs.values().flat_map(|run| &run.lines).filter(|line| !line.ready.is_empty());
        let errands = self.errands.values().filter(|errand| !errand.started);
        let demands = lines.map(|line| &line.demand).chain(errands.map(|errand| &errand.demand));
        let until = |demand: &Demand| match demand.refusal {
            Some(Refusal::Rate(_, until)) => Some(until),
            _ => None,
        };
        demands.filter_map(until).min()
    }
}
