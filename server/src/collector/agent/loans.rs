//! The threads that the server has lent to one piece of work. While the server is away, the work keeps them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use heddle_engine::Epoch;
use tokio::sync::watch;
use tokio::time::Instant;

use super::Agent;
use crate::collector::protocol::Up;

/// How long a thread that is not in use is kept, since a steady trickle of rows would ask for it again at once.
const LINGER: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub(super) struct Loans(watch::Sender<LoanState>);

#[derive(Default)]
struct LoanState {
    last: u64,
    wanted: BTreeSet<u64>,
    granted: BTreeSet<u64>,
    recalled: BTreeSet<u64>,
    /// Those that are not in use, and since when.
    spare: BTreeMap<u64, Instant>,
}

impl LoanState {
    fn may_keep(&self, number: u64) -> bool {
        self.granted.contains(&number) && !self.recalled.contains(&number)
    }

    fn give_back(&mut self, is_due: impl Fn(&Self, u64, Instant) -> bool) -> bool {
        let due: Vec<u64> = self
            .spare
            .iter()
            .filter(|(number, since)| is_due(self, **number, **since))
            .map(|(number, _)| *number)
            .collect();
        due.iter().for_each(|number| _ = (self.spare.remove(number), self.wanted.remove(number)));
        !due.is_empty()
    }
}

pub(super) struct Lent(Loans, u64);

impl Loans {
    pub async fn borrow(&self) -> Lent {
        let mut number = 0;
        self.0.send_modify(|state| {
            state.last += 1;
            number = state.spare.pop_last().map_or(state.last, |(spare, _)| spare);
            state.wanted.insert(number);
        });
        let lent = Lent(self.clone(), number);
        _ = self.0.subscribe().wait_for(|state| state.granted.contains(&number)).await;
        lent
    }

    pub fn update(&self, granted: &BTreeSet<u64>, recalled: &BTreeSet<u64>) {
        self.0.send_modify(|state| {
            (state.granted, state.recalled) = (granted.clone(), recalled.clone());
            state.give_back(|state, number, _| !state.may_keep(number));
        });
    }

    /// Called when the server has just been heard, so that none is given up on a connection that is dead.
    pub fn return_idle(&self) {
        self.0.send_if_modified(|state| state.give_back(|_, _, since| since.elapsed() > LINGER));
    }

    /// Tells each connection what is wanted, and then each change of that.
    pub async fn keep_told(&self, agent: &Agent, epoch: Epoch) {
        let mut state = self.0.subscribe();
        loop {
            let (link, mut told) = (agent.link().await, None);
            let tell = async {
                loop {
                    let wanted = state.borrow_and_update().wanted.clone();
                    if told.as_ref() != Some(&wanted) {
                        let held = &state.borrow().granted & &wanted;
                        link.send(&Up::Loans { epoch, wanted: wanted.clone(), held }).await?;
                        told = Some(wanted);
                    }
                    state.changed().await.ok()?;
                }
            };
            let _: Option<Option<()>> = link.closed.run_until_cancelled(tell).await;
        }
    }
}

impl Lent {
    pub fn is_preempted(&self) -> bool {
        !self.0.0.borrow().may_keep(self.1)
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        self.0.0.send_modify(|state| match state.may_keep(self.1) {
            true => _ = state.spare.insert(self.1, Instant::now()),
            false => _ = state.wanted.remove(&self.1),
        });
    }
}
