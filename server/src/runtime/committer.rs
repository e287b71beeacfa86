//! Stores what the engine has decided, one transaction for each batch, and only then shows and acknowledges it.

use std::sync::Arc;
use std::time::Duration;

use heddle_engine::Changes;
use heddle_model::Level;
use tokio::sync::{mpsc, watch};

use super::Board;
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
    pub board: watch::Sender<Board>,
    pub standalone: bool,
    pub log_places: LogPlaces,
    /// How many batches are done.
    pub committed: watch::Sender<u64>,
    /// Takes the name of each trigger whose run has ended.
    pub ended: mpsc::UnboundedSender<String>,
}

impl Committer {
    pub async fn run(mut self, mut batches: mpsc::UnboundedReceiver<Decided>) {
        while let Some(decided) = batches.recv().await {
            self.commit(&decided).await;
            self.log(&decided.changes);
            self.board.send_if_modified(|board| board.update(decided.changes, decided.catalog));
            decided.replies.into_iter().for_each(|reply| reply());
            self.committed.send_modify(|count| *count += 1);
        }
    }

    /// Tries until it succeeds.
    async fn commit(&self, decided: &Decided) {
        let batch = Batch {
            objects: &decided.objects,
            changes: &decided.changes,
            log_places: &self.log_places,
            standalone: self.standalone,
            keep_runs: decided.catalog.as_ref().unwrap_or(&self.board.borrow().catalog).config.settings.keep_runs(),
        };
        loop {
            let error = self.store.commit(&batch).await.err().map(|error| format!("{error:#}"));
            if self.board.borrow().store_error != error {
                match &error {
                    Some(error) => {
                        tracing::error!("Cannot write to the store, so no work starts until that mends: {error}")
                    }
                    None => tracing::info!("The store takes writes again"),
                }
                self.board.send_modify(|board| board.store_error.clone_from(&error));
            }
            if error.is_none() {
                return;
            }
            tokio::time::sleep(RETRY).await;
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
