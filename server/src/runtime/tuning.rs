//! Keeps the engine's histories up to date, and the tuner of an element's row threads beside its rows.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Result;
use heddle_engine::Tuner;
use heddle_model::{Decision, RequestOutcome};
use tokio::sync::mpsc;

use super::{Command, Runtime};
use crate::lock;

impl Runtime {
    /// Has the trigger's later runs ordered by what the store holds of its earlier ones.
    pub async fn learn(&self, trigger: String) -> Result<()> {
        let history = self.shared.store.history(&trigger).await?.into();
        self.shared.inbox.send(Command::Learn { trigger, history });
        Ok(())
    }

    /// Learns of every trigger, and then again of each whose run has `ended`.
    pub(super) async fn keep_learning(self, mut ended: mpsc::UnboundedReceiver<String>) {
        let mut triggers = Vec::from_iter(self.catalog().config.triggers.keys().cloned());
        loop {
            for trigger in BTreeSet::from_iter(triggers.drain(..)) {
                if let Some(Err(error)) = self.shared.draining.run_until_cancelled(self.learn(trigger.clone())).await {
                    tracing::warn!("Cannot read the history of {trigger}, so its order stays as it is: {error:#}");
                }
            }
            self.has_learnt.store(true, Relaxed);
            if ended.recv_many(&mut triggers, 1_000).await == 0 {
                return;
            }
        }
    }
}

/// For row threads that are `auto`. Each piece of news returns the decision that it has led to, if any.
pub struct RowTuner {
    tuner: Mutex<Tuner>,
    limit: AtomicUsize,
    /// Failures before this are the origin's, which row threads have no part in.
    is_at_work: AtomicBool,
    started: Instant,
}

impl RowTuner {
    pub fn new(threads: u32, most: u32) -> Self {
        let tuner = Tuner::new(Some(threads), most);
        let limit = AtomicUsize::new(tuner.limit() as usize);
        Self { tuner: tuner.into(), limit, is_at_work: false.into(), started: Instant::now() }
    }

    pub fn limit(&self) -> usize {
        self.is_at_work.store(true, Relaxed);
        self.limit.load(Relaxed)
    }

    pub fn finished(&self, took: Duration, was_pressed: bool) -> Option<Decision> {
        self.tell(|tuner, now| tuner.finished(took.as_secs_f64(), 1.0, was_pressed, now))
    }

    pub fn request_failed(&self, outcome: RequestOutcome) -> Option<Decision> {
        self.tell(|tuner, now| if outcome == RequestOutcome::Refused { tuner.refused(now) } else { tuner.failed(now) })
    }

    pub fn surroundings(&self, most: u32, is_saturated: bool) -> Option<Decision> {
        self.tell(|tuner, now| {
            tuner.cap(most, now);
            tuner.saturated(is_saturated);
        })
    }

    fn tell(&self, news: impl FnOnce(&mut Tuner, f64)) -> Option<Decision> {
        let mut tuner = self.is_at_work.load(Relaxed).then(|| lock(&self.tuner))?;
        news(&mut tuner, self.started.elapsed().as_secs_f64());
        self.limit.store(tuner.limit() as usize, Relaxed);
        tuner.take_decision()
    }
}
