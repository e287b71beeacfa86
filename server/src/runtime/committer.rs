//! Stores what the engine has decided, one transaction for each batch, and only then shows and acknowledges it.

use std::sync::Arc;
use std::time::Duration;

use heddle_engine::Changes;
use heddle_model::{Kind, Level};
use tokio::sync::{mpsc, watch};

use super::{LiveState, usage};
use crate::catalog::Catalog;
use crate::store::{Batch, LogPlaces, ObjectRows, Store};

const RETRY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Decided {
    pub changes: Changes,
    pub objects: Vec<ObjectRows>,
    pub catalog: Option<Arc<Catalog>>,
    /// Acknowledged means durable, so these wait for the commit.
    pub replies: Vec<Box<dyn FnOnce() + Send + Sync>>,
}

impl Decided {
    pub fn is_empty(&self) -> bool {
        self.changes.is_empty() && self.objects.is_empty() && self.replies.is_empty()
    }
}

pub(super) struct Committer {
    pub store: Store,
    pub live_state: watch::Sender<LiveState>,
    pub standalone: bool,
    pub log_places: LogPlaces,
    /// How many batches are done.
    pub committed: watch::Sender<u64>,
    /// Takes the name of each trigger whose run has ended.
    pub ended: mpsc::UnboundedSender<String>,
    pub usage: mpsc::UnboundedSender<usage::News>,
}

impl Committer {
    pub async fn run(mut self, mut batches: mpsc::UnboundedReceiver<Decided>) {
        while let Some(decided) = batches.recv().await {
            self.commit(&decided).await;
            self.log(&decided.changes);
            self.sample(&decided);
            self.live_state.send_if_modified(|live_state| {
                decided.objects.iter().flat_map(ObjectRows::renames).for_each(|rename| live_state.rename(&rename));
                live_state.update(decided.changes, decided.catalog)
            });
            decided.replies.into_iter().for_each(|reply| reply());
            self.committed.send_modify(|count| *count += 1);
        }
    }

    /// Tries until it succeeds.
    async fn commit(&self, decided: &Decided) {
        let catalog = decided.catalog.clone().unwrap_or_else(|| self.live_state.borrow().catalog.clone());
        let batch = Batch {
            objects: &decided.objects,
            changes: &decided.changes,
            log_places: &self.log_places,
            standalone: self.standalone,
            config: &catalog.config,
        };
        loop {
            let error = self.store.commit(&batch).await.err().map(|error| format!("{error:#}"));
            if self.live_state.borrow().store_error != error {
                match &error {
                    Some(error) => {
                        tracing::error!("Cannot write to the store, so no work starts until that mends: {error}")
                    }
                    None => tracing::info!("The store takes writes again"),
                }
                self.live_state.send_modify(|live_state| live_state.store_error.clone_from(&error));
            }
            if error.is_none() {
                return;
            }
            tokio::time::sleep(RETRY).await;
        }
    }

    fn sample(&self, decided: &Decided) {
        let before = self.live_state.borrow().catalog.clone();
        // Those that are gone come first, since a source that is renamed goes and comes under one ID.
        let (gone, present): (Vec<_>, Vec<_>) =
            decided.changes.sources.iter().partition(|(_, status)| status.is_none());
        for (name, status) in gone.into_iter().chain(present) {
            let catalog = decided.catalog.as_ref().filter(|_| status.is_some()).unwrap_or(&before);
            _ = self
                .usage
                .send((catalog.config.id(Kind::Sources, name).to_owned(), status.as_ref().map(usage::sample_of)));
        }
    }

    fn log(&mut self, changes: &Changes) {
        for change in &changes.runs {
            let run = &change.run;
            *self.log_places.entry(run.id).or_default() += change.log.len() as i64;
            if run.status.has_ended() {
                self.log_places.remove(&run.id);
                run.trigger.iter().for_each(|trigger| _ = self.ended.send(trigger.clone()));
            }
            for line in change.log.iter().filter(|_| !self.standalone) {
                let (name, id, message) = (run.name(), run.id, &line.message);
                match (&line.element, line.level) {
                    (Some(_), Level::Info) => {}
                    (Some(element), _) => tracing::warn!(run = id, element, "{name}: {message}"),
                    (None, _) => tracing::info!(run = id, "{name}: {message}"),
                }
            }
        }
    }
}
