//! The limits of the sources that are local to this machine, kept by an engine of its own.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use heddle_engine::{Action, Engine, Ticket};
use heddle_model::{Config, Source, SourceKind, WAREHOUSE};
use tokio::sync::oneshot;

use crate::collector::protocol::Limits;
use crate::{lock, now};

const LONGEST_SLEEP: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(super) struct LocalLimits(Arc<Mutex<Books>>);

struct Books {
    engine: Engine,
    waiting: BTreeMap<Ticket, oneshot::Sender<()>>,
}

/// Its threads, or its place in the queue, go back when this is dropped.
pub(super) struct Held(LocalLimits, Ticket);

impl Books {
    /// Lets go whoever may, and returns how long it is until someone else might.
    fn settle(&mut self) -> Duration {
        self.engine.advance(now());
        for action in self.engine.take_actions() {
            if let Action::Proceed(ticket) = action {
                self.waiting.remove(&ticket).into_iter().for_each(|waiter| _ = waiter.send(()));
            }
        }
        self.engine.next_deadline().map_or(LONGEST_SLEEP, |due| (due - now()).duration().min(LONGEST_SLEEP))
    }
}

impl LocalLimits {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(Books { engine: Engine::new(Arc::default(), 0, now()), waiting: BTreeMap::new() })))
    }

    pub fn configure(&self, sources: &BTreeMap<String, Limits>) {
        let source = |(name, limits): (&String, &Limits)| {
            let (max_threads, rate_limit) = (limits.max_threads, limits.rate_limit.clone());
            (name.clone(), Source { max_threads, rate_limit, ..Source::new(SourceKind::Folder) })
        };
        let sources = sources.iter().filter(|(_, limits)| limits.local).map(source).collect();
        let mut books = lock(&self.0);
        books.engine.configure(Config { sources, ..Config::default() }.into(), now());
        books.settle();
    }

    /// One thread of each source.
    pub async fn threads(&self, sources: Vec<String>) -> Held {
        // An errand pays for a request to its first source, and the warehouse has no limits here.
        self.wait(|engine| engine.errand([vec![WAREHOUSE.to_owned()], sources].concat(), String::new())).await
    }

    pub async fn request(&self, source: &str) {
        self.wait(|engine| engine.request(source)).await;
    }

    async fn wait(&self, ask: impl FnOnce(&mut Engine) -> Ticket) -> Held {
        let (waiter, mut turn) = oneshot::channel();
        let held = {
            let mut books = lock(&self.0);
            let ticket = ask(&mut books.engine);
            books.waiting.insert(ticket, waiter);
            Held(self.clone(), ticket)
        };
        loop {
            let patience = lock(&self.0).settle();
            if tokio::time::timeout(patience, &mut turn).await.is_ok() {
                return held;
            }
        }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let mut books = lock(&self.0.0);
        books.waiting.remove(&self.1);
        books.engine.release(self.1);
        books.settle();
    }
}
