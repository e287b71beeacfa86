//! The limits of the sources that are local to this machine, kept by an engine of its own.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use heddle_engine::{Action, Budget, Engine, Ticket};
use heddle_model::{Config, WAREHOUSE};
use tokio::sync::oneshot;

use super::outbox::Outbox;
use crate::collector::protocol::Limits;
use crate::{lock, now};

const LONGEST_SLEEP: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(super) struct LocalLimits(Arc<Mutex<LimitState>>);

struct LimitState {
    engine: Engine,
    waiting: BTreeMap<Ticket, oneshot::Sender<()>>,
    outbox: Arc<Outbox>,
    unstored: Vec<(String, Budget)>,
}

/// Its threads, or its place in the queue, go back when this is dropped.
pub(super) struct Held(LocalLimits, Ticket);

impl LimitState {
    /// Lets go whoever may, and returns how long it is until someone else might.
    fn settle(&mut self) -> Duration {
        self.engine.advance(now());
        let budgets = self.engine.take_changes().budgets;
        self.unstored.extend(budgets);
        if !self.unstored.is_empty() {
            match self.outbox.save_budgets(&self.unstored) {
                Ok(()) => self.unstored.clear(),
                Err(error) => {
                    tracing::error!("Cannot store what is used of a Rate Limit, so its requests wait: {error:#}")
                }
            }
        }
        if self.unstored.is_empty() {
            self.engine.budgets_stored();
            self.engine.advance(now());
        }
        for action in self.engine.take_actions() {
            if let Action::Proceed(ticket) = action {
                self.waiting.remove(&ticket).into_iter().for_each(|waiter| _ = waiter.send(()));
            }
        }
        self.engine.next_deadline().map_or(LONGEST_SLEEP, |due| (due - now()).duration().min(LONGEST_SLEEP))
    }
}

impl LocalLimits {
    pub fn new(outbox: Arc<Outbox>) -> anyhow::Result<Self> {
        let mut engine = Engine::new(Arc::default(), 0, now());
        engine.keep_budgets(outbox.budgets()?, now());
        Ok(Self(Arc::new(Mutex::new(LimitState { engine, waiting: BTreeMap::new(), outbox, unstored: Vec::new() }))))
    }

    /// For a collector that is about to end.
    pub fn close(&self) {
        let mut state = lock(&self.0);
        state.engine.settle_budgets();
        state.settle();
    }

    pub fn configure(&self, sources: &BTreeMap<String, Limits>) {
        let source = |(name, limits): (&String, &Limits)| (name.clone(), limits.to_source());
        let sources = sources.iter().filter(|(_, limits)| limits.local).map(source).collect();
        let mut state = lock(&self.0);
        state.engine.configure(Config { sources, ..Config::default() }.into(), now());
        state.settle();
    }

    /// One thread of each source.
    pub async fn threads(&self, sources: Vec<String>) -> Held {
        // A permit pays for a request to its first source, and the warehouse has no limits here.
        self.wait(|engine| engine.request_permit([vec![WAREHOUSE.to_owned()], sources].concat(), String::new())).await
    }

    pub async fn request(&self, source: &str) {
        self.wait(|engine| engine.request(source, None)).await;
    }

    async fn wait(&self, ask: impl FnOnce(&mut Engine) -> Ticket) -> Held {
        let (waiter, mut ready) = oneshot::channel();
        let held = {
            let mut state = lock(&self.0);
            let ticket = ask(&mut state.engine);
            state.waiting.insert(ticket, waiter);
            Held(self.clone(), ticket)
        };
        loop {
            let longest_wait = lock(&self.0).settle();
            if tokio::time::timeout(longest_wait, &mut ready).await.is_ok() {
                return held;
            }
        }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let mut state = lock(&self.0.0);
        state.waiting.remove(&self.1);
        state.engine.release(self.1);
        state.settle();
    }
}
