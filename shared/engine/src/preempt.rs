//! Asks row threads back. A row thread is kept from row to row while nobody has a better claim, which comes to the same as
//! returning it after each row, without a step of the engine for each.

use std::collections::BTreeMap;

use heddle_model::RunId;

use crate::ledger::{Limit, Need, Owner};
use crate::{Action, Engine};

/// A contender that a source's Max Threads has refused.
pub(crate) struct Refused {
    pub head: Owner,
    pub share: u32,
    pub needs: Vec<Need>,
}

impl Refused {
    /// Whether it would get a thread that a run gave back, which then held `left`. Otherwise the row thread would be
    /// made again at once. `promised` is what those before it will add to the share of its own run.
    fn outranks(&self, holder: RunId, left: u32, promised: u32) -> bool {
        match self.head {
            // Streaming work has no thread but those it takes, so it takes turns at the last one.
            Owner::RowThread(..) => self.share + promised < left.max(1),
            _ => self.share + promised <= left || self.head.run() == Some(holder),
        }
    }
}

impl Engine {
    /// `refused` is in the order in which they would be served.
    pub(crate) fn preempt_row_threads(&mut self, refused: &[Refused]) {
        let granted = self.permits.values().filter(|permit| permit.started && permit.element().is_some());
        let capacities = granted
            .flat_map(|row_permit| &row_permit.demand.shared)
            .filter_map(|need| Some((need.limit.clone(), need.capacity?)));
        for (limit, capacity) in capacities.collect::<BTreeMap<_, _>>() {
            // A limit that was lowered comes first.
            while self.staying(&limit) > capacity && self.preempt_one(&limit, |_, _| true) {}
            let (mut wanted, mut promised) = (0, BTreeMap::new());
            for waiter in refused {
                let Some(need) = waiter.needs.iter().find(|need| need.limit == limit) else { continue };
                wanted += need.threads;
                let promised = promised.entry(waiter.head.run()).or_insert(0);
                let must_yield = |run, left| waiter.outranks(run, left, *promised);
                while self.staying(&limit) + wanted > capacity && self.preempt_one(&limit, must_yield) {}
                *promised += need.threads;
            }
        }
    }

    /// The row threads of a limit: each with its run, and whether it has been asked back.
    fn row_permits(&self, limit: &Limit) -> impl Iterator<Item = (RunId, crate::Ticket, bool)> {
        self.ledger.holders(limit).filter_map(|(owner, _)| match owner {
            Owner::RowThread(element, ticket) => Some((element.run, ticket, self.permits.get(&ticket)?.preempted)),
            _ => None,
        })
    }

    /// The threads in use that are not on their way back.
    fn staying(&self, limit: &Limit) -> u32 {
        self.ledger.in_use(limit) - self.row_permits(limit).filter(|(.., preempted)| *preempted).count() as u32
    }

    /// Preempts a row thread from the run that holds most, among those that `must_yield`.
    fn preempt_one(&mut self, limit: &Limit, must_yield: impl Fn(RunId, u32) -> bool) -> bool {
        let mut holders = BTreeMap::new();
        for (run, ticket, preempted) in self.row_permits(limit) {
            let (held, latest) = holders.entry(run).or_insert((self.ledger.in_use_by(limit, run), None));
            if preempted { *held -= 1 } else { *latest = Some(ticket) }
        }
        let candidates = holders.into_iter().filter_map(|(run, (held, latest))| Some((held, run, latest?)));
        // A backfill's go first. No backfill is among those that ask.
        let is_backfill = |run: &RunId| self.runs.get(run).is_some_and(|active| active.run.backfill.is_some());
        let candidates = candidates.map(|(held, run, ticket)| (is_backfill(&run), held, run, ticket));
        let yielding = candidates.filter(|(is_backfill, held, run, _)| *is_backfill || must_yield(*run, held - 1));
        let Some((.., ticket)) = yielding.max() else {
            return false;
        };
        self.permits.entry(ticket).and_modify(|row_permit| row_permit.preempted = true);
        self.actions.push(Action::Preempt(ticket));
        true
    }
}
