//! Decides what starts next.
//!
//! Work stands in lines, each of which needs the same threads, so only the head of each line is looked at.
//! The heads that their own run has room for then contend for the sources, in a fair order.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use heddle_model::{ElementType, RunId, Time, Tuned};

use crate::edge::Candidates;
use crate::ledger::{Ledger, Limit, Need, Owner};
use crate::preempt::Refused;
use crate::rate::{Blocked, Rates};
use crate::{Action, ElementId, Engine, Ticket};

/// Why work may not start.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Refusal {
    /// An earlier group than this one has not ended.
    Stage(ElementType),
    /// With why none takes it.
    Collector(String),
    Full(Need),
    Reserved(Need, Owner),
    Rate(Arc<str>, Blocked),
}

/// What a line or a permit needs in order to start, and why it last could not.
#[derive(Clone, Debug)]
pub(crate) struct Demand {
    /// The source to which it sends a request as it starts.
    pub origin: Option<Arc<str>>,
    /// The limits of its own run.
    pub own: Vec<Need>,
    /// The limits that it shares with everything else.
    pub shared: Vec<Need>,
    /// Unless there are none, it needs room on a collector that has them.
    pub labels: Vec<String>,
    /// Not so for the test of a connection, by which users find out why a health check fails.
    pub heeds_health: bool,
    pub refusal: Option<Refusal>,
    /// Threads that come free at these limits are held for it. They are only those that have refused it,
    /// so that waiting for a full source does not hold up an idle one.
    refused_by: BTreeSet<Limit>,
}

impl Demand {
    pub fn new(origin: Option<Arc<str>>, own: Vec<Need>, shared: Vec<Need>) -> Self {
        Self { origin, own, shared, labels: Vec::new(), heeds_health: true, refusal: None, refused_by: BTreeSet::new() }
    }

    pub fn capped(&self) -> impl Iterator<Item = &Need> {
        self.shared.iter().filter(|need| need.capacity.is_some())
    }

    pub fn sources(&self) -> impl Iterator<Item = &Arc<str>> {
        self.shared.iter().filter_map(|need| if let Limit::Source(source) = &need.limit { Some(source) } else { None })
    }

    /// A need that the limit in force could not meet even if all of its threads were free.
    fn out_of_reach(&self) -> Option<&Need> {
        self.capped().find(|need| Some(need.threads) > need.capacity)
    }

    /// The most that a run holds of any of the capped sources that this needs.
    fn share(&self, run: RunId, ledger: &Ledger) -> u32 {
        self.capped().map(|need| ledger.in_use_by(&need.limit, run)).max().unwrap_or(0)
    }

    /// The sources at which it competes with other work.
    fn contested<'a>(&'a self, rates: &Rates) -> impl Iterator<Item = &'a Limit> {
        let origin = self.origin.clone().filter(|origin| rates.limits(origin)).map(Limit::Source);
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
pub(crate) struct Fairness {
    arrived: Ticket,
    served: BTreeMap<Limit, Ticket>,
}

impl Fairness {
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
enum Candidate {
    WaitingLine(RunId, usize),
    Permit(Ticket),
}

struct Contender<'a> {
    place: Candidate,
    head: Owner,
    demand: &'a mut Demand,
    /// It stands behind all other work.
    is_backfill: bool,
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
        demand.refusal = demand.out_of_reach().cloned().map(Refusal::Full);
        if demand.refusal.is_some() {
            // It may wait for hours, so nothing is held for it.
            demand.refused_by.clear();
            return false;
        }
        for need in demand.shared.iter().filter(|need| need.capacity.is_some()) {
            let refusal = match self.threads.get(&need.limit) {
                _ if !ledger.has_room(need, 0) => Refusal::Full(need.clone()),
                Some((owed, first)) if !ledger.has_room(need, *owed) => Refusal::Reserved(need.clone(), *first),
                _ => continue,
            };
            demand.refusal.get_or_insert(refusal);
            // A row thread takes what is free, so nothing is held for it. Nor does the pool idle for an event.
            if !matches!(contender.head, Owner::RowThread(..)) && need.limit != Limit::Pool {
                demand.refused_by.insert(need.limit.clone());
            }
        }
        if demand.refusal.is_none()
            && let Some(origin) = &demand.origin
            && let Some(blocked) = rates.blocked(origin, now)
        {
            // Holding threads through what may be hours would starve work that needs no request there.
            demand.refusal = Some(Refusal::Rate(origin.clone(), blocked));
            return false;
        }
        let admitted = demand.refusal.is_none()
            && demand
                .origin
                .as_ref()
                .is_none_or(|origin| !rates.limits(origin) || self.requests.insert(origin.clone()));
        for need in demand.capped().filter(|need| admitted || demand.refused_by.contains(&need.limit)) {
            self.threads.entry(need.limit.clone()).or_insert((0, contender.head)).0 += need.threads;
        }
        admitted
    }
}

impl Engine {
    /// Starts work until nothing more fits. Each line is left with the reason why its head does not.
    pub(crate) fn dispatch(&mut self) {
        loop {
            match self.next_to_start() {
                Ok(Candidate::WaitingLine(run, line)) => self.start_head(run, line),
                Ok(Candidate::Permit(ticket)) => self.start_permit(ticket),
                Err(refused) => break self.preempt_row_threads(&refused),
            }
        }
        self.runs.values_mut().for_each(|run| run.note_full_sources(&self.ledger));
        let sources: Vec<_> = self.waiting_for_rates().map(|(source, _)| source).collect();
        sources.iter().for_each(|source| self.rates.save_turn(source));
    }

    /// What may start, or else those whom a source's Max Threads has refused.
    fn next_to_start(&mut self) -> Result<Candidate, Vec<Refused>> {
        let ledger = &self.ledger;
        let (mut contenders, mut highest_shares) = (Vec::new(), BTreeMap::new());
        // While the server shuts down, running work still gets its row threads.
        let backfills =
            BTreeSet::from_iter(self.runs.values().filter_map(|one| one.run.backfill.and(Some(one.run.id))));
        for (&id, run) in self.runs.iter_mut().filter(|_| !self.draining) {
            let numbers = run.contenders(ledger, |source| self.rates.blocked(source, self.now).is_some());
            let (mut lines, mut passed) = (run.lines.iter_mut(), 0);
            for number in numbers {
                let Some(line) = lines.nth(number - std::mem::replace(&mut passed, number + 1)) else { break };
                let Some(&(rank, index)) = line.ready.first() else { continue };
                let demand = &mut line.demand;
                if !demand.labels.is_empty()
                    && let candidates = Candidates::matching(&demand.labels, &self.fleet, &self.config, ledger)
                    && candidates.best().is_none()
                {
                    let soon = candidates
                        .await_reading()
                        .then(|| "A collector takes it once it has sent a fresh reading".to_owned());
                    demand.refusal =
                        Some(Refusal::Collector(soon.unwrap_or_else(|| candidates.warning(&demand.labels))));
                } else {
                    let share = demand.share(id, ledger);
                    highest_shares.entry(id).and_modify(|highest| *highest = share.max(*highest)).or_insert(share);
                    let turn = run.fairness.waiting_since(demand, &self.rates);
                    let head = Owner::Element(ElementId { run: id, index });
                    contenders.push(Contender {
                        place: Candidate::WaitingLine(id, number),
                        head,
                        demand,
                        is_backfill: backfills.contains(&id),
                        share,
                        turn,
                        rank,
                    });
                }
            }
        }
        for (&ticket, permit) in self.permits.iter_mut().filter(|(_, permit)| !permit.started) {
            let (place, head) = (Candidate::Permit(ticket), permit.owner(ticket));
            if let Some(full) = permit.demand.own.iter().find(|need| !ledger.has_room(need, 0)) {
                permit.demand.refusal = Some(Refusal::Full(full.clone()));
                continue;
            }
            // A run's row threads stand behind its own elements.
            let share_of = |run| permit.demand.share(run, ledger).max(highest_shares.get(&run).copied().unwrap_or(0));
            let of_gateway = permit.demand.own.first().map_or(0, |own| ledger.in_use(&own.limit));
            let share = head.run().map_or(of_gateway, share_of);
            contenders.push(Contender {
                place,
                head,
                demand: &mut permit.demand,
                is_backfill: head.run().is_some_and(|run| backfills.contains(&run)),
                share,
                turn: ticket,
                rank: usize::MAX,
            });
        }
        contenders.sort_by_key(|one| {
            (one.is_backfill, one.share, matches!(one.head, Owner::RowThread(..)), one.turn, one.rank)
        });

        let mut owed = Owed::default();
        let refused: Vec<_> =
            contenders.extract_if(.., |one| !owed.admits(one, ledger, &self.rates, self.now)).collect();
        // Where a request must wait a moment for the store, so does all that is behind it, or the order would change.
        let origins = contenders.iter().filter_map(|contender| contender.demand.origin.as_deref());
        if origins.filter(|origin| !self.rates.claim_allowance(origin, self.now)).count() > 0 {
            return Err(Vec::new());
        }
        // Fairness picks the run; the run's own order picks among its lines.
        let run = contenders.first().map(|first| first.head.run());
        let of_that_run = contenders.iter().filter(|contender| Some(contender.head.run()) == run);
        of_that_run.min_by_key(|contender| contender.rank).map(|contender| contender.place).ok_or_else(|| {
            let for_threads = refused.into_iter().filter(|one| !matches!(one.demand.refusal, Some(Refusal::Rate(..))));
            for_threads
                .filter(|one| !one.is_backfill && !one.demand.waits_for_pool() && one.demand.out_of_reach().is_none())
                .map(|one| Refused { head: one.head, share: one.share, needs: one.demand.shared.clone() })
                .collect()
        })
    }

    fn start_head(&mut self, id: RunId, line: usize) {
        let turn = self.ticket();
        let Some(run) = self.runs.get_mut(&id) else { return };
        let Some(&(_, index)) = run.lines[line].ready.first() else { return };
        run.leave_line(index);
        let demand = &run.lines[line].demand;
        demand.origin.iter().for_each(|origin| self.rates.record(origin, self.now));
        run.note_turn(index, turn);
        let labels = &run.lines[line].demand.labels;
        let candidates =
            (!labels.is_empty()).then(|| Candidates::matching(labels, &self.fleet, &self.config, &self.ledger));
        let collector = candidates.and_then(|candidates| Some(candidates.best()?.name.to_string()));
        let collector = collector.or_else(|| Some(run.run.job.as_ref()?.collector.clone()));
        run.start(index, collector, &self.config, self.now);
        if run.elements[index].auto {
            let of = Tuned::pipeline(&run.elements[index].name, run.collector(index));
            run.set_row_threads(index, self.auto.limit(&of));
        }
        run.claim(index, &mut self.ledger);
        self.actions.push(Action::Start(ElementId { run: id, index }));
    }

    /// When a line or a permit that waits for a rate limit may go.
    pub(crate) fn rate_deadline(&self) -> Option<Time> {
        self.waiting_for_rates().map(|(_, blocked)| blocked.until).min()
    }

    fn waiting_for_rates(&self) -> impl Iterator<Item = (Arc<str>, Blocked)> {
        let lines = self.runs.values().filter(|_| !self.rates.is_empty()).flat_map(|run| {
            let paced = |line: &usize| matches!(run.lines[*line].demand.refusal, Some(Refusal::Rate(..)));
            (0..run.lines.len()).filter(paced).map(|line| run.refusal(line, &self.ledger))
        });
        let permits = self.permits.values().filter(|permit| !permit.started);
        lines.chain(permits.map(|permit| permit.demand.refusal.clone())).filter_map(|refusal| match refusal? {
            Refusal::Rate(source, blocked) => Some((source, blocked)),
            _ => None,
        })
    }
}
