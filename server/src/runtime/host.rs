//! What running work sees of the server.

use std::collections::HashMap;
use std::future::pending;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::future::BoxFuture;
use heddle_engine::{ElementId, Engine, RowCounts};
use heddle_model::{Level, RunId, Span, Time};
use heddle_pipeline::{Checkpoint, Host, KeptRow, Loan, Progress};
use tokio_util::sync::CancellationToken;

use super::work::Workshop;
use super::{Command, Permit};
use crate::now;

const MAX_LOG_LINES_PER_ATTEMPT: u32 = 200;
const MAX_MESSAGE_BYTES: usize = 4_000;

/// Until when each source has asked for quiet. The engine knows too, but only a moment later.
pub(super) type Pauses = Arc<Mutex<HashMap<String, Time>>>;

/// Which element the work is.
pub(super) struct Place {
    pub id: ElementId,
    pub name: String,
    pub row_sources: Vec<String>,
    pub failed_rows_of: Option<RunId>,
}

pub(super) struct WorkHost {
    /// `None` for an errand, which has one thread and keeps nothing.
    place: Option<Place>,
    origin: String,
    /// The engine counted the first request to the origin when it started the work.
    prepaid: AtomicBool,
    progress: Mutex<Option<Progress>>,
    log_lines: AtomicU32,
    workshop: Workshop,
    pub stop: CancellationToken,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl WorkHost {
    pub fn new(place: Option<Place>, origin: String, workshop: Workshop) -> Self {
        let stop = workshop.interrupt.child_token();
        Self { place, origin, prepaid: true.into(), progress: Mutex::default(), log_lines: 0.into(), workshop, stop }
    }

    /// Tells the engine the latest counts, unless it has them.
    pub fn report_progress(&self, id: ElementId, engine: &mut Engine) {
        let Some(progress) = lock(&self.progress).take() else { return };
        let rows = RowCounts {
            read: progress.rows_read,
            written: progress.rows_written,
            failed: progress.rows_failed,
            filtered: progress.rows_filtered,
            done: progress.rows_done,
            expected: progress.rows_expected,
            busy_threads: progress.busy_threads,
        };
        engine.progressed(id, rows);
    }

    fn has_rate_limit(&self, source: &str) -> bool {
        let board = self.workshop.board.borrow();
        board.catalog.config.sources.get(source).is_some_and(|source| !source.rate_limit.is_blank())
    }

    fn is_paused(&self, source: &str) -> bool {
        lock(&self.workshop.pauses).get(source).is_some_and(|until| *until > now())
    }
}

impl Host for WorkHost {
    fn request<'a>(&'a self, source: &'a str) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            let is_prepaid = source == self.origin && self.prepaid.swap(false, Ordering::Relaxed);
            let mut must_ask = !is_prepaid && self.has_rate_limit(source);
            // A pause may begin between the engine's answer and this task's next turn.
            while std::mem::take(&mut must_ask) || self.is_paused(source) {
                let request = |granted| Command::Request { source: source.to_owned(), granted };
                if self.workshop.inbox.ask(request).await.is_err() {
                    return pending().await;
                }
            }
        })
    }

    fn pause(&self, source: &str, length: Duration) {
        // One more, since `now` is rounded down.
        let until = now() + Span(length.as_millis() as u64 + 1);
        // Under the lock, so that whoever sees the pause asks an engine that knows of it.
        let mut pauses = lock(&self.workshop.pauses);
        pauses.entry(source.to_owned()).and_modify(|known| *known = until.max(*known)).or_insert(until);
        self.workshop.inbox.send(Command::Pause { source: source.to_owned(), until });
    }

    fn borrow_thread(&self) -> BoxFuture<'_, Box<dyn Loan>> {
        Box::pin(async move {
            let Some(place) = &self.place else { return pending().await };
            let borrow = |granted| Command::Borrow { element: place.id, sources: place.row_sources.clone(), granted };
            match self.workshop.inbox.ask(borrow).await {
                Ok(permit) => Box::new(permit) as Box<dyn Loan>,
                Err(_) => pending().await,
            }
        })
    }

    fn save(&self, checkpoint: Checkpoint) -> BoxFuture<'_, Result<(), String>> {
        Box::pin(async move {
            let Some(place) = &self.place else { return Ok(()) };
            let saved = self.workshop.store.save(place.id.run, &place.name, checkpoint, now()).await;
            saved.map_err(|error| format!("{error:#}"))
        })
    }

    fn failed_rows(&self, after: u64) -> BoxFuture<'_, Result<Vec<KeptRow>, String>> {
        Box::pin(async move {
            let Some(Place { name, failed_rows_of: Some(run), .. }) = &self.place else { return Ok(Vec::new()) };
            self.workshop.store.kept_rows(*run, name, after).await.map_err(|error| format!("{error:#}"))
        })
    }

    fn progress(&self, progress: Progress) {
        *lock(&self.progress) = Some(progress);
    }

    fn log(&self, level: Level, message: String) {
        if let Some(place) = &self.place
            && self.log_lines.fetch_add(1, Ordering::Relaxed) < MAX_LOG_LINES_PER_ATTEMPT
        {
            self.workshop.inbox.send(Command::Logged(place.id, level, shortened(message)));
        }
    }
}

impl Loan for Permit {
    fn is_recalled(&self) -> bool {
        self.recalled.is_cancelled()
    }
}

/// A source can put any amount of text into an error.
pub(super) fn shortened(mut message: String) -> String {
    if message.len() > MAX_MESSAGE_BYTES {
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        message.push('…');
    }
    message
}
