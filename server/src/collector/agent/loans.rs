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
pub(super) struct Loans(watch::Sender<Books>);

#[derive(Default)]
struct Books {
    last: u64,
    wanted: BTreeSet<u64>,
    granted: BTreeSet<u64>,
    recalled: BTreeSet<u64>,
    /// Those that are not in use, and since when.
    spare: BTreeMap<u64, Instant>,
}

impl Books {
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
        self.0.send_modify(|books| {
            books.last += 1;
            number = books.spare.pop_last().map_or(books.last, |(spare, _)| spare);
            books.wanted.insert(number);
        });
        let lent = Lent(self.clone(), number);
        _ = self.0.subscribe().wait_for(|books| books.granted.contains(&number)).await;
        lent
    }

    pub fn update(&self, granted: &BTreeSet<u64>, recalled: &BTreeSet<u64>) {
        self.0.send_modify(|books| {
            (books.granted, books.recalled) = (granted.clone(), recalled.clone());
            books.give_back(|books, number, _| !books.may_keep(number));
        });
    }

    /// Called when the server has just been heard, so that none is given up on a connection that is dead.
    pub fn return_idle(&self) {
        self.0.send_if_modified(|books| books.give_back(|_, _, since| since.elapsed() > LINGER));
    }

    /// Tells each connection what is wanted, and then each change of that.
    pub async fn keep_told(&self, agent: &Agent, epoch: Epoch) {
        let mut books = self.0.subscribe();
        loop {
            let (line, mut told) = (agent.line().await, None);
            let tell = async {
                loop {
                    let wanted = books.borrow_and_update().wanted.clone();
                    if told.as_ref() != Some(&wanted) {
                        line.send(&Up::Loans { epoch, wanted: wanted.clone() }).await?;
                        told = Some(wanted);
                    }
                    books.changed().await.ok()?;
                }
            };
            let _: Option<Option<()>> = line.closed.run_until_cancelled(tell).await;
        }
    }
}

impl Lent {
    pub fn is_recalled(&self) -> bool {
        !self.0.0.borrow().may_keep(self.1)
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        self.0.0.send_modify(|books| match books.may_keep(self.1) {
            true => _ = books.spare.insert(self.1, Instant::now()),
            false => _ = books.wanted.remove(&self.1),
        });
    }
}
