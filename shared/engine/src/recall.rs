//! Asks row threads back. A loan is kept from row to row while nobody has a better claim, which comes to the same as
//! returning it after each row, without a turn of the engine for each.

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
    /// Whether it would get a thread that a run gave back, which then held `left`. Otherwise the loan would be
    /// made again at once. `promised` is what those before it will add to the share of its own run.
    fn outranks(&self, lender: RunId, left: u32, promised: u32) -> bool {
        match self.head {
            // Endless work has no thread but those it borrows, so it takes turns at the last one.
            Owner::Loan(..) => self.share + promised < left.max(1),
            _ => self.share + promised <= left || self.head.run() == Some(lender),
        }
    }
}

impl Engine {
    /// `refused` is in the order in which they would be served.
    pub(crate) fn recall_loans(&mut self, refused: &[Refused]) {
        let lent = self.errands.values().filter(|errand| errand.started && errand.borrower().is_some());
        let capacities =
            lent.flat_map(|loan| &loan.demand.shared).filter_map(|need| Some((need.limit.clone(), need.capacity?)));
        for (limit, capacity) in capacities.collect::<BTreeMap<_, _>>() {
            // A limit that was lowered comes first.
            while self.staying(&limit) > capacity && self.recall_one(&limit, |_, _| true) {}
            let (mut wanted, mut promised) = (0, BTreeMap::new());
            for waiter in refused {
                let Some(need) = waiter.needs.iter().find(|need| need.limit == limit) else { continue };
                wanted += need.threads;
                let promised = promised.entry(waiter.head.run()).or_insert(0);
                let must_yield = |run, left| waiter.outranks(run, left, *promised);
                while self.staying(&limit) + wanted > capacity && self.recall_one(&limit, must_yield) {}
                *promised += need.threads;
            }
        }
    }

    /// The loans of a limit: each with its run, and whether it has been asked back.
    fn loans(&self, limit: &Limit) -> impl Iterator<Item = (RunId, crate::Ticket, bool)> {
        self.ledger.holders(limit).filter_map(|(owner, _)| match owner {
            Owner::Loan(element, ticket) => Some((element.run, ticket, self.errands.get(&ticket)?.recalled)),
            _ => None,
        })
    }

    /// The threads in use that are not on their way back.
    fn staying(&self, limit: &Limit) -> u32 {
        self.ledger.in_use(limit) - self.loans(limit).filter(|(.., recalled)| *recalled).count() as u32
    }

    /// Recalls a loan from the run that holds most, among those that `must_yield`.
    fn recall_one(&mut self, limit: &Limit, must_yield: impl Fn(RunId, u32) -> bool) -> bool {
        let mut lenders = BTreeMap::new();
        for (run, ticket, recalled) in self.loans(limit) {
            let (held, latest) = lenders.entry(run).or_insert((self.ledger.in_use_by(limit, run), None));
            if recalled { *held -= 1 } else { *latest = Some(ticket) }
        }
        let candidates = lenders.into_iter().filter_map(|(run, (held, latest))| Some((held, run, latest?)));
        let Some((.., ticket)) = candidates.filter(|(held, run, _)| must_yield(*run, held - 1)).max() else {
            return false;
        };
        self.errands.entry(ticket).and_modify(|loan| loan.recalled = true);
        self.actions.push(Action::Recall(ticket));
        true
    }
}
